//! The back end's side of a stream: a driver's own stream, or a task queue on a device that has none.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::*};
use std::time::Duration;

use super::backend::{Backend, Capture, Raw, Streams};
use super::event::{EventImpl, EventState};
use super::task_queue::TaskQueue;
use super::{Device, Event, Wait};
use crate::error::{Error, Result, Status, bail, error};
use crate::sys::lock::Mutex;

/// How long a poll waits for an event, where the driver has no call that answers at once.
pub(super) const POLL_GRACE: Duration = Duration::from_millis(2);

/// A [`super::Stream`] wraps one. It outlives that stream for as long as a buffer or a fence depends on it.
pub(super) struct BackendStream {
    pub(super) device: Device,
    implementation: StreamImpl,
    /// If the host has wrapped the raw handle of a stream that we created, this keeps that stream from destruction.
    _original: Option<Arc<Self>>,
    closed: AtomicBool,
    pub(super) capture_state: CaptureState,
}

enum StreamImpl {
    Native { raw: Raw, wrapped: bool },
    Threaded(Arc<TaskQueue>),
}

/// A stream's state on a device that supports graph capture.
#[derive(Default)]
pub(super) struct CaptureState {
    /// The host has the driver's handle, or has made the stream wait for a captured event. Only such a stream can
    /// capture.
    exposed: AtomicBool,
    pub(super) has_launched: AtomicBool,
    /// A wait for the whole device may still be made for this stream's work, so its capture must stay visible after its
    /// release.
    pub(super) keeps_capture_visible: AtomicBool,
    /// Held while the stream is closed, and while a thread that has no handle to it uses it.
    pub(super) closing: Mutex<()>,
}

impl BackendStream {
    pub(super) fn create(device: &Device, priority: i32) -> Result<Arc<Self>> {
        let implementation = match device.backend().streams() {
            Some(streams) => {
                StreamImpl::Native { raw: device.label_error(streams.create_stream(priority))?, wrapped: false }
            }
            None => StreamImpl::Threaded(TaskQueue::new(c"stoker-stream")),
        };
        Ok(Self::new(device, implementation))
    }

    /// `host` is a live stream of the device's driver, or null.
    pub(super) unsafe fn wrap(device: &Device, host: Raw) -> Result<Arc<Self>> {
        match device.backend().streams() {
            Some(streams) => {
                // SAFETY: `host` is null or a live stream of this device's driver.
                let raw = device.label_error(unsafe { streams.wrap_stream(host) })?;
                Ok(Self::new(device, StreamImpl::Native { raw, wrapped: true }))
            }
            None if host.0.is_null() => Self::create(device, 0),
            None => bail!(Argument, "{device} has no streams of its own to wrap; name the device that made this one"),
        }
    }

    fn new(device: &Device, implementation: StreamImpl) -> Arc<Self> {
        let original = match implementation {
            StreamImpl::Native { raw, wrapped: true } => device.created_stream(raw),
            _ => None,
        };
        let stream = Arc::new(Self {
            device: device.clone(),
            implementation,
            _original: original,
            closed: false.into(),
            capture_state: CaptureState::default(),
        });
        if stream.is_wrapped() {
            stream.expose();
        }
        device.track(&stream);
        stream
    }

    pub(super) fn raw(&self) -> Raw {
        match self.implementation {
            StreamImpl::Native { raw, .. } => raw,
            StreamImpl::Threaded(_) => Raw::default(),
        }
    }

    pub(super) fn is_native(&self) -> bool {
        matches!(self.implementation, StreamImpl::Native { .. })
    }

    pub(super) fn is_wrapped(&self) -> bool {
        matches!(self.implementation, StreamImpl::Native { wrapped: true, .. })
    }

    /// Whether both are wrappers of one of the host's streams.
    pub(super) fn wraps_same_stream(&self, other: &Self) -> bool {
        self.is_wrapped() && other.is_wrapped() && self.device == other.device && self.raw() == other.raw()
    }

    pub(super) fn streams(&self) -> &'static dyn Streams {
        self.device.backend().streams().expect("only a device with streams has native streams")
    }

    /// Queues one call of the backend.
    pub(super) fn submit(&self, work: impl FnOnce(&dyn Backend, Raw) -> Result<()> + Send + 'static) -> Result<()> {
        let backend = self.device.backend();
        self.device.label_error(match &self.implementation {
            StreamImpl::Native { raw, .. } => self.check_accepts_work().and_then(|_| work(backend, *raw)),
            StreamImpl::Threaded(tasks) => tasks.push(move || work(backend, Raw::default())),
        })
    }

    pub(super) fn record(&self, event: &Event) -> Result<()> {
        self.record_in(self.check_accepts_work()?, event)
    }

    /// As `record`, but returns false if a capture would take the event or forbid it. The event is then invalid.
    pub(super) fn try_record(&self, event: &Event) -> Result<bool> {
        if self.is_capturing() {
            return Ok(false);
        }
        let recorded = self.record_in(Capture::None, event);
        // Another thread may have begun a capture meanwhile. Recording the event does that capture no harm.
        if self.is_capturing() { Ok(false) } else { recorded.map(|()| true) }
    }

    fn record_in(&self, capture: Capture, event: &Event) -> Result<()> {
        match (&self.implementation, &event.implementation) {
            (StreamImpl::Native { raw: stream, .. }, EventImpl::Native { raw, record })
                if *event.device() == self.device =>
            {
                // SAFETY: both are live, and of this device.
                self.device.label_error(unsafe { self.streams().record(*stream, *raw) })?;
                record.set(capture);
            }
            (StreamImpl::Threaded(tasks), EventImpl::Threaded(completion)) if *event.device() == self.device => {
                *completion.lock() = Some(tasks.completion());
            }
            _ => bail!(Argument, "an event of {} cannot be recorded on a stream of {}", event.device(), self.device),
        }
        Ok(())
    }

    /// A new event at the end of the work queued so far.
    pub(super) fn tail(&self) -> Result<Event> {
        self.try_tail()?.ok_or_else(|| self.capture_error())
    }

    /// As `tail`, or `None` during a capture.
    pub(super) fn try_tail(&self) -> Result<Option<Event>> {
        let event = self.device.create_event()?;
        Ok(self.try_record(&event)?.then_some(event))
    }

    /// Makes later work wait for what is queued on another stream so far.
    pub(super) fn wait_for_stream(&self, other: &Self, wait: &Wait<'_>) -> Result<()> {
        match other.capture() {
            capture @ Capture::Active(_) if capture == self.capture() => self.wait_for_stream_in_capture(other),
            _ if other.device != self.device && other.is_idle()? => Ok(()),
            _ => self.wait(&other.tail()?, wait),
        }
    }

    pub(super) fn set_closed(&self) {
        self.closed.store(true, Release);
    }

    pub(super) fn is_closed(&self) -> bool {
        self.closed.load(Acquire)
    }

    /// Whether it has no work, and will get none.
    pub(super) fn is_finished(&self) -> bool {
        self.is_closed() && !self.is_capturing() && self.is_idle().unwrap_or(true)
    }

    /// Makes later work wait for the event. Where no driver can do that, the caller waits.
    pub(super) fn wait(&self, event: &Event, wait: &Wait<'_>) -> Result<()> {
        if self.try_wait(event)? { Ok(()) } else { event.sync_within(wait) }
    }

    /// As `wait`, or false if the caller would have to wait. A graph cannot wait for work outside it.
    pub(super) fn try_wait(&self, event: &Event) -> Result<bool> {
        let reachable = || {
            *event.device() == self.device
                || event.device().kind() == self.device.kind() && self.streams().waits_for_peers()
        };
        let raw = match (&self.implementation, event.state()) {
            (StreamImpl::Native { .. }, EventState::Native(_, raw)) if reachable() && !self.is_capturing() => raw,
            (StreamImpl::Native { .. }, EventState::Captured(capture, raw)) if reachable() => {
                if !self.can_join(capture, event.device()) {
                    return Err(event.capture_error());
                }
                self.expose();
                raw
            }
            (StreamImpl::Threaded(_), EventState::Threaded(completion)) => {
                return self.submit(move |_, _| completion.wait("", &Wait::forever())).map(|()| true);
            }
            _ => return Ok(false),
        };
        // SAFETY: both are live, and the event is recorded.
        self.device.label_error(unsafe { self.streams().wait(self.raw(), raw) }).map(|()| true)
    }

    /// Whether the stream is in a capture that was seen on `device`, or can enter it.
    fn can_join(&self, capture: Capture, device: &Device) -> bool {
        match self.capture() {
            Capture::None => !self.streams().is_default(self.raw()) && device.any_stream_captures(|any| any == capture),
            own => own == capture,
        }
    }

    pub(super) fn is_idle(&self) -> Result<bool> {
        let answer = match &self.implementation {
            StreamImpl::Native { .. } if self.is_capturing() => Err(self.capture_error()),
            // SAFETY: the stream is live.
            StreamImpl::Native { raw, .. } => unsafe { self.streams().is_idle(*raw) },
            StreamImpl::Threaded(tasks) => tasks.is_idle().map(Some),
        };
        match self.device.label_error(answer)? {
            Some(idle) => Ok(idle),
            None => match self.tail()?.sync_within(&Wait::new(POLL_GRACE)) {
                Err(error) if error.status() == Status::Timeout => Ok(false),
                outcome => outcome.map(|()| true),
            },
        }
    }

    pub(super) fn sync(&self, wait: &Wait<'_>) -> Result<()> {
        if self.is_idle()? {
            self.device.collect_timings();
            return Ok(());
        }
        // A poll ends here, before it costs an event.
        wait.next_poll(format_args!("work on {}", self.device))?;
        self.tail()?.sync_within(wait)
    }
}

// Graph capture: see `capture` for the rules.
impl BackendStream {
    /// Records that the host may capture on this stream from now on.
    pub(super) fn expose(&self) {
        self.capture_state.exposed.store(self.device.has_captures(), Relaxed);
    }

    #[inline]
    pub(super) fn is_exposed(&self) -> bool {
        self.capture_state.exposed.load(Relaxed)
    }

    #[inline]
    pub(super) fn capture(&self) -> Capture {
        // SAFETY: the stream is live.
        if self.is_exposed() { unsafe { self.streams().capture(self.raw()) } } else { Capture::None }
    }

    /// Whether a capture keeps the stream's work from running, and our events from being recorded on it.
    pub(super) fn is_capturing(&self) -> bool {
        self.capture() != Capture::None
    }

    /// Fails if a capture forbids work on the stream. Otherwise it returns the capture that the work would go into.
    #[inline]
    pub(super) fn check_accepts_work(&self) -> Result<Capture> {
        match self.capture() {
            Capture::Implicit => Err(self.capture_error()),
            capture => Ok(capture),
        }
    }

    /// The error for a call that a capture on this stream forbids.
    #[cold]
    pub(super) fn capture_error(&self) -> Error {
        let why = match self.capture() {
            Capture::Implicit => "the default stream cannot be used while a blocking stream captures a graph",
            _ => "the stream is capturing a graph, so nothing outside that can wait for it or be ordered with it",
        };
        error!(State, "{}: {why}; end the capture first", self.device)
    }

    /// Records that a kernel has been launched, so that unloading a module waits for this stream.
    #[inline]
    pub(super) fn record_launch(&self) {
        if !self.capture_state.has_launched.load(Relaxed) {
            self.capture_state.has_launched.store(self.device.has_captures(), Relaxed);
        }
    }

    /// Runs `release` once the graph that the stream is capturing, and every copy of it, has gone. It must not call
    /// the driver. If the driver cannot tell when that is, it never runs.
    pub(super) fn keep_in_graph(&self, release: impl FnOnce() + Send + 'static) {
        // SAFETY: the stream is live.
        unsafe { self.streams().keep_in_graph(self.raw(), Box::new(release)) };
    }

    /// Keeps a capture on the stream visible even if the stream is released during it.
    pub(super) fn keep_capture_visible(&self) {
        self.capture_state.keeps_capture_visible.store(true, Relaxed);
    }

    /// Whether the host may destroy the stream once it has released what it made from it.
    pub(super) fn is_owned_by_host(&self) -> bool {
        self.is_wrapped() && !self.streams().is_default(self.raw())
    }

    /// Makes calls on the stream without a handle to it, unless the host may have destroyed it.
    pub(super) fn if_valid<R>(&self, calls: impl FnOnce() -> R) -> Option<R> {
        let _closing = self.capture_state.closing.lock();
        (!(self.is_owned_by_host() && self.is_closed())).then(calls)
    }

    /// Makes later work wait for what another stream has captured so far. This one is in no other capture.
    pub(super) fn wait_for_stream_in_capture(&self, other: &Self) -> Result<()> {
        let event = other.device.create_event()?;
        other.record(&event)?;
        let EventState::Captured(_, raw) = event.state() else { return Err(other.capture_error()) };
        self.expose();
        // SAFETY: both are live, and the event is recorded.
        self.device.label_error(unsafe { self.streams().wait(self.raw(), raw) })
    }
}

impl Drop for BackendStream {
    fn drop(&mut self) {
        if let (StreamImpl::Native { raw, wrapped }, Some(streams)) = (&self.implementation, self.device.live_streams())
        {
            // SAFETY: the stream is live, and this is our last use of it.
            unsafe { streams.destroy_stream(*raw, *wrapped) };
        }
    }
}
