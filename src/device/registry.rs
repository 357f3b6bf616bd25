//! The types of device that exist, each started on first use.

use std::path::Path;
use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use super::backend::Driver;
use super::{Device, DeviceName, cpu, cuda, plugin};
use crate::error::{Result, bail, error};
use crate::sys::exit;
use crate::sys::fork::{self, PerProcess};
use crate::sys::lock::Mutex;
use crate::{flags, log};

/// A type of device.
pub(super) struct Kind {
    pub(super) name: &'static str,
    pub(super) driver: &'static dyn Driver,
    /// One more than the fork epoch of the process that is starting the driver or has done so, else 0.
    claimed: AtomicU32,
    devices: PerProcess<Mutex<Option<&'static [Device]>>>,
}

pub(super) static CPU: Kind = Kind::new("cpu", &cpu::Cpu);
pub(super) static GPU: Kind = Kind::new("gpu", &cuda::Cuda);

impl Kind {
    pub(super) const fn new(name: &'static str, driver: &'static dyn Driver) -> Self {
        Self { name, driver, claimed: AtomicU32::new(0), devices: PerProcess::new() }
    }

    /// Starts the driver if need be. A failure is not remembered, since the host may mend its cause.
    pub(super) fn devices(&'static self) -> Result<&'static [Device]> {
        let mut devices = self.devices.get().lock();
        if let Some(devices) = *devices {
            return Ok(devices);
        }
        if self.was_started_by_a_parent() {
            bail!(
                Unavailable,
                "its driver was started before this process was forked, and cannot work in the child; \
                 use the CPU here, fork earlier, or start the process with exec"
            );
        }
        let backends = if ptr::eq(self, &CPU) {
            self.driver.start()?
        } else {
            self.claimed.store(fork::epoch() + 1, SeqCst);
            exit::while_loading(|| self.driver.start()).inspect_err(|_| self.claimed.store(0, SeqCst))?
        };
        let started =
            &*Vec::leak((0..).zip(backends).map(|(index, backend)| Device::new(self, index, backend)).collect());
        *devices = Some(started);
        drop(devices);
        log::emit!(Debug, "found {} device(s) of type {}", started.len(), self.name);
        Ok(started)
    }

    fn was_started_by_a_parent(&self) -> bool {
        ![0, fork::epoch() + 1].contains(&self.claimed.load(SeqCst))
    }

    fn is_accelerator(&'static self) -> bool {
        let first = || self.devices().ok()?.first()?.properties().ok();
        self.driver.detect() && first().is_some_and(|properties| !properties.emulated)
    }

    fn describe(&'static self, plugin: Option<&Path>) -> serde_json::Value {
        let (devices, problem) = self.devices().map_or_else(|error| (&[][..], Some(error)), |devices| (devices, None));
        serde_json::json!({
            "type": self.name,
            "plugin": plugin.map(Path::to_string_lossy),
            "detected": self.driver.detect(),
            "devices": devices.iter().map(Device::describe).collect::<Vec<_>>(),
            "problem": problem.map(|problem| problem.to_string()),
        })
    }
}

fn known() -> impl Iterator<Item = &'static Kind> {
    [&CPU, &GPU].into_iter().chain(plugin::loaded().into_iter().map(|plugin| &plugin.kind))
}

pub(super) fn find(name: &str) -> Result<&'static Kind> {
    let look = || known().find(|kind| kind.name == name);
    if let Some(kind) = look() {
        return Ok(kind);
    }
    let failures = plugin::scan();
    look().ok_or_else(|| {
        error!(
            NotFound,
            "there is no type of device called {name:?}; did you mean {}, or is its plug-in missing from {:?}?{}",
            flags::nearest(name, known().map(|kind| kind.name)),
            plugin::plugin_folders(),
            failures.iter().map(|failure| format!(" Also, {failure}.")).collect::<String>(),
        )
    })
}

/// What `xpux` means: CUDA, else the first plug-in with an accelerator, else the CPU.
pub(super) fn best() -> &'static Kind {
    if known().any(Kind::was_started_by_a_parent) {
        return &CPU;
    }
    if GPU.is_accelerator() {
        return &GPU;
    }
    plugin::scan();
    plugin::loaded().into_iter().map(|plugin| &plugin.kind).find(|kind| kind.is_accelerator()).unwrap_or(&CPU)
}

/// How many devices have the type that a name gives. A type that is unknown or cannot start has none.
pub fn count(name: &DeviceName) -> usize {
    name.kind().map_or_else(|| Ok(best()), find).and_then(Kind::devices).map_or(0, <[_]>::len)
}

/// Every type with its devices, or with why it has none, as JSON. Every driver is started.
pub fn describe() -> serde_json::Value {
    let failures: Vec<_> = plugin::scan().iter().map(ToString::to_string).collect();
    let plugins = plugin::loaded().into_iter().map(|plugin| plugin.kind.describe(Some(&plugin.path)));
    let types: Vec<_> = [&CPU, &GPU].map(|kind| kind.describe(None)).into_iter().chain(plugins).collect();
    serde_json::json!({
        "best": best().name,
        "types": types,
        "plugin_folders": plugin::plugin_folders().iter().map(|folder| folder.to_string_lossy()).collect::<Vec<_>>(),
        "plugin_failures": failures,
    })
}
