//! Devices: the CPU, CUDA and plug-ins, with their memory, streams and kernels.
//!
//! `backend` is the interface that `cpu`, `cuda` and `plugin` implement. The other modules build [`Stream`], [`Event`],
//! [`Buffer`] and [`Module`] on top of it.
//!
//! State that only CUDA or a plug-in has is locked with parking_lot, since a forked child cannot use its parent's
//! drivers. State that the CPU shares, or that the exit handler reads, is locked with `sys::lock`.

#![allow(unsafe_code)]

mod backend;
mod backend_stream;
mod buffer;
mod buffer_copy;
mod capture;
pub mod conformance;
mod cpu;
mod cuda;
mod current;
mod event;
mod fence;
mod first_launch;
mod kind;
mod memory;
mod module;
mod name;
mod plugin;
mod pool;
mod registry;
mod stream;
mod sync;
mod task_queue;
mod timing;
mod wait;

use std::{fmt, ptr};

pub use backend::{Argument, Compiled, Direction, Grid, MemoryKind, Properties, Source};
pub use buffer::{Address, Buffer};
pub(crate) use capture::CAPTURE_POLL;
#[cfg(feature = "eager")]
pub(crate) use cuda::entry_points;
pub(crate) use cuda::nvrtc;
pub use current::forget_current;
pub use event::Event;
pub use memory::{ALIGNMENT, Allocation, Pinned};
pub use module::{Kernel, Module};
pub use name::DeviceName;
pub use plugin::load_plugin;
pub use pool::{Pool, PoolStatistics};
pub use registry::{count, describe};
pub use stream::Stream;
pub use wait::Wait;

use self::backend::{Backend, Streams};
use self::kind::DeviceKind;
use self::sync::SyncState;
use crate::error::{Error, Result, Status, bail};
use crate::sys::adaptive_lock::AdaptiveLock;
use crate::sys::fork;

/// One device. It stays open for as long as the process lives; a forked child must open its own.
#[derive(Clone)]
pub struct Device(&'static DeviceState);

struct DeviceState {
    kind: &'static DeviceKind,
    index: u32,
    epoch: u32,
    backend: Box<dyn Backend>,
    sync_state: SyncState,
    known_streams: capture::KnownStreams,
    pools: [AdaptiveLock<pool::PoolState>; 2],
}

impl Device {
    fn new(kind: &'static DeviceKind, index: u32, backend: Box<dyn Backend>) -> Self {
        Self(Box::leak(Box::new(DeviceState {
            kind,
            index,
            epoch: fork::epoch(),
            backend,
            sync_state: SyncState::new(),
            known_streams: capture::KnownStreams::default(),
            pools: ["pool", "pinned pool"]
                .map(|pool| AdaptiveLock::new(pool::PoolState::new(format!("{}{index} {pool}", kind.name)))),
        })))
    }

    /// The device that a name means on this thread. Its driver is started if need be.
    pub fn open(name: &DeviceName) -> Result<Self> {
        let kind = name.kind().map_or_else(|| Ok(registry::best()), registry::find)?;
        let devices = kind.devices().map_err(|error| error.on(name))?;
        let index =
            name.index().or_else(|| current::index_of(kind.name)).or_else(|| kind.driver.current()).unwrap_or(0);
        match (devices.get(index as usize), devices.last()) {
            (Some(device), _) => Ok(device.clone()),
            (None, Some(last)) => bail!(NotFound, "there is no {}{index}: the last of its type is {last}", kind.name),
            (None, None) => bail!(Unavailable, "{name}: its driver found no devices"),
        }
    }

    /// Its type, such as `gpu`.
    pub fn kind(&self) -> &str {
        self.0.kind.name
    }

    /// Its number among those of its type.
    pub fn index(&self) -> u32 {
        self.0.index
    }

    /// Whether it is the CPU, whose memory is the host's.
    pub fn is_cpu(&self) -> bool {
        ptr::eq(self.0.kind, &kind::CPU)
    }

    /// Its name, architecture, memory and the like.
    pub fn properties(&self) -> Result<Properties> {
        self.label_error(self.backend().properties())
    }

    /// The bytes that its driver could still allocate, if the driver reports that.
    pub fn free_memory(&self) -> Result<Option<u64>> {
        self.label_error(self.backend().free_memory())
    }

    /// Binds the calling thread to this device for the rest of its life. It must be one of the library's threads, never
    /// the host's.
    pub(crate) fn bind_to_thread(&self) -> Result<()> {
        self.label_error(self.backend().bind_to_thread())
    }

    /// Whether one stream may write part of an allocation while another stream uses a different part.
    pub(crate) fn shares_allocations(&self) -> bool {
        self.backend().shares_allocations()
    }

    /// Makes this the driver's current device during `calls`. cuBLAS needs that, and it saves our own calls a context
    /// switch each.
    pub(crate) fn while_current(&self, calls: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        self.label_error(self.backend().while_current(calls))
    }

    /// Its properties and pools, as JSON.
    pub fn describe(&self) -> serde_json::Value {
        let device = self.to_string();
        match self.properties() {
            Ok(properties) => serde_json::json!({
                "device": device,
                "name": properties.name,
                "architecture": properties.architecture,
                "driver_version": properties.driver_version,
                "language": properties.language,
                "memory": properties.memory,
                "compute_units": properties.compute_units,
                "emulated": properties.emulated,
                "lacks_f64": properties.lacks_f64,
                "pool": self.pool(MemoryKind::Device).describe(),
                "pinned_pool": self.pool(MemoryKind::Pinned).describe(),
            }),
            Err(error) => serde_json::json!({ "device": device, "problem": error.to_string() }),
        }
    }

    #[inline]
    fn backend(&self) -> &'static dyn Backend {
        &*self.0.backend
    }

    /// Whether this is a parent process's device, whose driver must not be called even to free something.
    #[inline]
    pub(crate) fn is_inherited(&self) -> bool {
        self.0.epoch != fork::epoch()
    }

    fn live_streams(&self) -> Option<&'static dyn Streams> {
        self.backend().streams().filter(|_| !self.is_inherited())
    }

    /// Names the device in an error. A timeout names it already, since a second message would cost an allocation.
    #[inline]
    fn label_error<T>(&self, result: Result<T>) -> Result<T> {
        let is_named =
            |error: &Error| error.status() == Status::Timeout || error.message().starts_with(&format!("{self}:"));
        result.map_err(|error| if is_named(&error) { error } else { error.on(self) })
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self.0, other.0)
    }
}

impl Eq for Device {}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.kind(), self.index())
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
