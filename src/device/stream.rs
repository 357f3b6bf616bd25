//! Streams: work that runs in order, while the caller carries on.

use std::ffi::c_void;
use std::sync::{Arc, OnceLock};

use super::backend::{Capture, CopyRange, Direction, Raw};
use super::backend_stream::BackendStream;
use super::pool::Arena;
use super::task_queue::TaskQueue;
use super::timing::{TimedSpan, Timeline};
use super::{Device, Event, MemoryKind, Wait};
use crate::error::{Result, bail};
use crate::profile::{self, Label};

/// A queue of work on one device. Dropping the last clone waits for nothing, and queued work still runs.
#[derive(Clone)]
pub struct Stream(Arc<StreamInner>);

struct StreamInner {
    backend_stream: Arc<BackendStream>,
    priority: i32,
    /// Its arena in the pool, set at its first buffer.
    arena: OnceLock<Arena>,
    /// A driver's own callbacks may not call the driver, and are skipped after an error, so ours run on a thread.
    callbacks: Arc<TaskQueue>,
    /// Set at the first span that the profiler times on it.
    timeline: OnceLock<Arc<Timeline>>,
}

impl Device {
    /// A stream that is not ordered with any other, not even the driver's default stream.
    pub fn create_stream(&self) -> Result<Stream> {
        self.create_stream_with_priority(0)
    }

    /// As `create_stream`. A greater priority is more urgent, and 0 is the usual one. It is a hint.
    pub fn create_stream_with_priority(&self, priority: i32) -> Result<Stream> {
        Ok(Stream::new(BackendStream::create(self, priority)?, priority))
    }

    /// Wraps a stream that the host made. On CUDA, null is the default stream; without a driver's streams, a new one.
    ///
    /// # Safety
    /// `raw` is a stream of this device's driver, and outlives the result and the buffers used on it.
    pub unsafe fn wrap_stream(&self, raw: *mut c_void) -> Result<Stream> {
        // SAFETY: `raw` is a stream of this device's driver, and outlives the result and its buffers.
        Ok(Stream::new(unsafe { BackendStream::wrap(self, Raw(raw)) }?, 0))
    }
}

impl Stream {
    fn new(backend_stream: Arc<BackendStream>, priority: i32) -> Self {
        Self(Arc::new(StreamInner {
            backend_stream,
            priority,
            arena: OnceLock::new(),
            callbacks: TaskQueue::new(c"stoker-callback"),
            timeline: OnceLock::new(),
        }))
    }

    #[inline]
    pub(super) fn backend_stream(&self) -> &Arc<BackendStream> {
        &self.0.backend_stream
    }

    #[inline]
    pub(super) fn arena(&self) -> Arena {
        *self.0.arena.get_or_init(|| self.device().pool(MemoryKind::Device).state().open_arena(self.backend_stream()))
    }

    /// Where its work runs.
    #[inline]
    pub fn device(&self) -> &Device {
        &self.backend_stream().device
    }

    /// The driver's handle, or `None` if the stream is a thread of ours.
    pub fn raw(&self) -> Option<*mut c_void> {
        self.backend_stream().expose();
        self.raw_for_library()
    }

    /// As `raw`, for a library of the driver's that we call, and that captures no graph on it.
    pub(crate) fn raw_for_library(&self) -> Option<*mut c_void> {
        self.backend_stream().is_native().then(|| self.backend_stream().raw().0)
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
        let range = CopyRange { to, from, size };
        let _spans =
            self.spans("device.copy", |label| label.number("bytes", size as u64).text("direction", direction.name()));
        // SAFETY: both ranges are valid until the copy ends, and were checked not to overlap.
        self.backend_stream().submit(move |backend, stream| unsafe { backend.copy(stream, range, direction) })
    }

    /// Queues a copy from the host.
    ///
    /// # Safety
    /// As for `copy`.
    pub unsafe fn copy_to_device(&self, to: *mut u8, from: *const u8, size: usize) -> Result<()> {
        // SAFETY: the source is on the host and the destination on the device, and both are valid until the copy ends.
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
        let range = CopyRange { to, from, size };
        // SAFETY: the source is pinned and the destination is on the device, and both are valid until the copy ends.
        self.backend_stream().submit(move |backend, stream| unsafe { backend.upload_pinned(stream, range) })
    }

    /// Makes the event stand for the work queued so far.
    pub fn record(&self, event: &Event) -> Result<()> {
        self.backend_stream().record(event)
    }

    /// A new event at the end of the work queued so far.
    pub fn tail(&self) -> Result<Event> {
        self.backend_stream().tail()
    }

    /// As `record`, but returns false during a graph capture. The event is then invalid.
    pub(crate) fn try_record(&self, event: &Event) -> Result<bool> {
        self.backend_stream().try_record(event)
    }

    /// As `tail`, for callers that cannot fail. During a graph capture it is deferred until the capture has ended.
    pub(crate) fn fence(&self) -> Event {
        self.backend_stream().fence()
    }

    /// As `wait`, or false if the caller would have to wait.
    pub(crate) fn try_wait(&self, event: &Event) -> Result<bool> {
        self.backend_stream().try_wait(event)
    }

    /// Whether a capture would take or forbid its work: its own, or for the default stream a blocking stream's.
    #[cfg(feature = "eager")]
    pub(crate) fn is_blocked_by_capture(&self) -> bool {
        self.backend_stream().is_capturing()
    }

    /// Whether its work goes into a graph.
    pub(crate) fn is_capturing(&self) -> bool {
        matches!(self.backend_stream().capture(), Capture::Active(_))
    }

    /// Keeps a capture on it visible to waits for the whole device, even if the stream is dropped during the capture.
    pub(crate) fn keep_capture_visible(&self) {
        self.backend_stream().keep_capture_visible();
    }

    /// Makes later work wait for what the event stands for now.
    ///
    /// If the event is of a device that this one's driver cannot wait for, or from outside the graph that this stream
    /// is capturing, the caller waits instead.
    pub fn wait(&self, event: &Event) -> Result<()> {
        self.wait_within(event, &Wait::forever())
    }

    /// As `wait`, with a timeout or an interrupt for the case in which the caller waits.
    pub fn wait_within(&self, event: &Event, wait: &Wait<'_>) -> Result<()> {
        self.backend_stream().wait(event, wait)
    }

    /// Calls back on a thread of ours, with the outcome of the work queued so far, once that has ended.
    ///
    /// A stream's callbacks run in order. Later work does not wait for them.
    pub fn then(&self, callback: impl FnOnce(Result<()>) + Send + 'static) -> Result<()> {
        let tail = self.backend_stream().tail()?;
        self.device().label_error(self.0.callbacks.push(move || {
            callback(tail.device().bind_to_thread().and(tail.sync()));
            Ok(())
        }))
    }

    /// Blocks until the work and the callbacks queued so far have ended. A callback waits for the work alone.
    pub fn sync(&self) -> Result<()> {
        self.sync_within(&Wait::forever())
    }

    /// As `sync`, with a timeout or an interrupt.
    pub fn sync_within(&self, wait: &Wait<'_>) -> Result<()> {
        self.backend_stream().sync(wait)?;
        let callbacks = &self.0.callbacks;
        if callbacks.is_idle()? || callbacks.is_current() {
            return Ok(());
        }
        let what = format_args!("a callback on {}", self.device());
        wait.next_poll(what).and_then(|_| callbacks.completion().wait(what, wait))
    }

    /// Opens a span on the stream's own track of the profile; the arguments are those of [`profile::span_with`].
    ///
    /// `describe` must not call the device. This never waits or fails. While one is open on a stream it stands for
    /// all of that stream's work, and further ones, such as those of copies and launches, record nothing.
    #[inline]
    pub fn timed_span(&self, name: &'static str, describe: impl FnOnce(&mut Label) -> &mut Label) -> TimedSpan<'_> {
        TimedSpan::begin(self.backend_stream(), &self.0.timeline, name, describe)
    }

    /// Spans for both the caller's time in queueing some work, and the device's in doing it.
    #[inline]
    pub(crate) fn spans(&self, name: &'static str, describe: impl Fn(&mut Label) -> &mut Label) -> impl Sized {
        profile::is_on().then(|| {
            let on_host = profile::span_with(name, |label| describe(label).text("device", self.device()));
            (self.timed_span(name, &describe), on_host)
        })
    }

    /// The stream's state, as JSON.
    pub fn describe(&self) -> serde_json::Value {
        serde_json::json!({
            "device": self.device().to_string(),
            "priority": self.0.priority,
            "idle": self.backend_stream().is_idle().ok(),
        })
    }
}

impl Drop for StreamInner {
    fn drop(&mut self) {
        self.backend_stream.close();
        let device = &self.backend_stream.device;
        if let Some(&arena) = self.arena.get().filter(|_| !device.is_inherited()) {
            device.pool(MemoryKind::Device).state().close_arena(arena);
        }
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
