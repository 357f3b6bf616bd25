//! Streams: work that runs in order, while the caller carries on.

use std::ffi::c_void;
use std::sync::{Arc, OnceLock};

use super::backend::{Capture, Direction, Raw, Transfer};
use super::lane::Lane;
use super::pool::Arena;
use super::worker::Worker;
use super::{Device, Event, MemoryKind, Wait};
use crate::error::{Result, bail};

/// A queue of work on one device. Dropping the last clone waits for nothing, and queued work still runs.
#[derive(Clone)]
pub struct Stream(Arc<Shared>);

struct Shared {
    lane: Arc<Lane>,
    priority: i32,
    /// Its part of the pool, from its first buffer on.
    arena: OnceLock<Arena>,
    /// A driver's own callbacks may not call it, and are skipped after an error, so ours have a thread.
    callbacks: Arc<Worker>,
}

impl Device {
    /// A stream that no other orders, the driver's default stream included.
    pub fn create_stream(&self) -> Result<Stream> {
        self.create_stream_with_priority(0)
    }

    /// As `create_stream`. A greater priority is more urgent, and 0 is the usual one. It is a hint.
    pub fn create_stream_with_priority(&self, priority: i32) -> Result<Stream> {
        Ok(Stream::new(Lane::create(self, priority)?, priority))
    }

    /// Wraps a stream that the host made. On CUDA, null is the default stream; without a driver's streams, a new one.
    ///
    /// # Safety
    /// `raw` is a stream of this device's driver, and outlives the result and the buffers used on it.
    pub unsafe fn wrap_stream(&self, raw: *mut c_void) -> Result<Stream> {
        // SAFETY: the caller says so.
        Ok(Stream::new(unsafe { Lane::wrap(self, Raw(raw)) }?, 0))
    }
}

impl Stream {
    fn new(lane: Arc<Lane>, priority: i32) -> Self {
        Self(Arc::new(Shared { lane, priority, arena: OnceLock::new(), callbacks: Worker::new(c"stoker-callback") }))
    }

    #[inline]
    pub(super) fn lane(&self) -> &Arc<Lane> {
        &self.0.lane
    }

    #[inline]
    pub(super) fn arena(&self) -> Arena {
        *self.0.arena.get_or_init(|| self.device().pool(MemoryKind::Device).ledger().open_arena(self.lane()))
    }

    /// Where its work runs.
    #[inline]
    pub fn device(&self) -> &Device {
        &self.lane().device
    }

    /// The driver's handle, or `None` if the stream is a thread of ours.
    pub fn raw(&self) -> Option<*mut c_void> {
        self.lane().expose();
        self.raw_for_library()
    }

    /// As `raw`, for a library of the driver's that we call, and that captures no graph on it.
    pub(crate) fn raw_for_library(&self) -> Option<*mut c_void> {
        self.lane().is_native().then(|| self.lane().raw().0)
    }

    /// Queues a copy. Host memory need not be pinned, and is read or written only when the copy's turn comes.
    ///
    /// # Safety
    /// Both ranges lie where `direction` says, and stay valid until the copy has ended.
    pub unsafe fn copy(&self, to: *mut u8, from: *const u8, size: usize, direction: Direction) -> Result<()> {
        if size == 0 {
            return Ok(());
        }
        let device = self.device();
        for (what, start) in [("source", from), ("destination", to.cast_const())] {
            if start.is_null() || start.addr().checked_add(size).is_none() {
                bail!(Argument, "{device}: cannot copy {size} bytes with the {what} {start:p}: no memory lies there");
            }
        }
        let one_space = device.is_cpu() || matches!(direction, Direction::OnHost | Direction::OnDevice);
        if one_space && to.addr().abs_diff(from.addr()) < size {
            bail!(Argument, "{device}: the source and destination of a copy of {size} bytes overlap");
        }
        let transfer = Transfer { to, from, size };
        let _spans =
            self.spans("device.copy", |label| label.number("bytes", size as u64).text("direction", direction.name()));
        // SAFETY: the caller keeps the ranges valid, and they do not overlap.
        self.lane().submit(move |backend, stream| unsafe { backend.copy(stream, transfer, direction) })
    }

    /// Queues a copy from the host.
    ///
    /// # Safety
    /// As for `copy`.
    pub unsafe fn copy_to_device(&self, to: *mut u8, from: *const u8, size: usize) -> Result<()> {
        // SAFETY: the caller says so.
        unsafe { self.copy(to, from, size, Direction::ToDevice) }
    }

    /// As `copy_to_device`, without the checks.
    ///
    /// # Safety
    /// As for `copy`. The source is pinned, and the destination is the device's own memory.
    pub(crate) unsafe fn upload_pinned(&self, to: *mut u8, from: *const u8, size: usize) -> Result<()> {
        if size == 0 {
            return Ok(());
        }
        let transfer = Transfer { to, from, size };
        // SAFETY: the caller keeps the ranges valid.
        self.lane().submit(move |backend, stream| unsafe { backend.upload_pinned(stream, transfer) })
    }

    /// Makes the event stand for the work queued so far.
    pub fn record(&self, event: &Event) -> Result<()> {
        self.lane().record(event)
    }

    /// A new event at the end of the work queued so far.
    pub fn tail(&self) -> Result<Event> {
        self.lane().tail()
    }

    /// As `record`, or false during a graph capture. The event then stands for nothing.
    pub(crate) fn try_record(&self, event: &Event) -> Result<bool> {
        self.lane().try_record(event)
    }

    /// As `tail`, for callers that cannot fail. During a graph capture it is put off until that has ended.
    pub(crate) fn fence(&self) -> Event {
        self.lane().fence()
    }

    /// As `wait`, or false if the caller would have to wait.
    pub(crate) fn try_wait(&self, event: &Event) -> Result<bool> {
        self.lane().try_wait(event)
    }

    /// Whether a capture would take or forbid its work: its own, or for the default stream a blocking stream's.
    #[cfg(feature = "eager")]
    pub(crate) fn is_blocked_by_capture(&self) -> bool {
        self.lane().is_capturing()
    }

    /// Whether its work goes into a graph.
    pub(crate) fn is_capturing(&self) -> bool {
        matches!(self.lane().capture(), Capture::Active(_))
    }

    /// Keeps a capture on it visible to waits for the whole device, should the stream be dropped during that.
    pub(crate) fn stay_visible(&self) {
        self.lane().stay_visible();
    }

    /// Makes later work wait for what the event stands for now.
    ///
    /// If the event is of a device that this one's driver cannot wait for, or from outside the graph that this stream
    /// is capturing, the caller waits instead.
    pub fn wait(&self, event: &Event) -> Result<()> {
        self.wait_within(event, &Wait::forever())
    }

    /// As `wait`, with an end to the caller's own waiting.
    pub fn wait_within(&self, event: &Event, wait: &Wait<'_>) -> Result<()> {
        self.lane().wait(event, wait)
    }

    /// Calls back on a thread of ours, with the outcome of the work queued so far, once that has ended.
    ///
    /// A stream's callbacks run in order. Later work does not wait for them.
    pub fn then(&self, callback: impl FnOnce(Result<()>) + Send + 'static) -> Result<()> {
        let tail = self.lane().tail()?;
        self.device().blame(self.0.callbacks.push(move || {
            callback(tail.device().bind_to_thread().and(tail.sync()));
            Ok(())
        }))
    }

    /// Blocks until the work and the callbacks queued so far have ended. A callback waits for the work alone.
    pub fn sync(&self) -> Result<()> {
        self.sync_within(&Wait::forever())
    }

    /// As `sync`, with an end.
    pub fn sync_within(&self, wait: &Wait<'_>) -> Result<()> {
        self.lane().sync(wait)?;
        let callbacks = &self.0.callbacks;
        if callbacks.is_idle()? || callbacks.is_current() {
            return Ok(());
        }
        let what = format_args!("a callback on {}", self.device());
        wait.next_poll(what).and_then(|_| callbacks.mark().wait(what, wait))
    }

    /// The stream's state, as JSON.
    pub fn describe(&self) -> serde_json::Value {
        serde_json::json!({
            "device": self.device().to_string(),
            "priority": self.0.priority,
            "idle": self.lane().is_idle().ok(),
        })
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.lane.close();
        let device = &self.lane.device;
        if let Some(&arena) = self.arena.get().filter(|_| !device.is_inherited()) {
            device.pool(MemoryKind::Device).ledger().close_arena(arena);
        }
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
