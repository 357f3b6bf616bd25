//! A stream's order of work, whether a driver keeps it or a thread of ours does.

use std::sync::atomic::{AtomicBool, Ordering::*};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::backend::{Backend, Capture, Raw, Streams};
use super::capture::Usage;
use super::event::{Body, Point};
use super::timing::Timeline;
use super::worker::Worker;
use super::{Device, Event, Wait};
use crate::error::{Result, Status, bail};

/// How long a poll gives a driver to answer a question that it cannot answer at once.
pub(super) const GRACE: Duration = Duration::from_millis(2);

/// The part of a stream that lives for as long as any buffer depends on it.
pub(super) struct Lane {
    pub(super) device: Device,
    order: Order,
    /// If the host has wrapped the raw handle of a stream that we created, this keeps that stream from destruction.
    _original: Option<Arc<Self>>,
    closed: AtomicBool,
    pub(super) usage: Usage,
    /// From the first span that the profiler times on it.
    pub(super) timeline: OnceLock<Arc<Timeline>>,
}

enum Order {
    Native { raw: Raw, wrapped: bool },
    Threaded(Arc<Worker>),
}

impl Lane {
    pub(super) fn create(device: &Device, priority: i32) -> Result<Arc<Self>> {
        let order = match device.backend().streams() {
            Some(streams) => Order::Native { raw: device.blame(streams.create_stream(priority))?, wrapped: false },
            None => Order::Threaded(Worker::new(c"stoker-stream")),
        };
        Ok(Self::new(device, order))
    }

    /// `host` is a live stream of the device's driver, or null.
    pub(super) unsafe fn wrap(device: &Device, host: Raw) -> Result<Arc<Self>> {
        match device.backend().streams() {
            Some(streams) => {
                // SAFETY: the caller says that the stream is live.
                let raw = device.blame(unsafe { streams.wrap_stream(host) })?;
                Ok(Self::new(device, Order::Native { raw, wrapped: true }))
            }
            None if host.0.is_null() => Self::create(device, 0),
            None => bail!(Argument, "{device} has no streams of its own to wrap; name the device that made this one"),
        }
    }

    fn new(device: &Device, order: Order) -> Arc<Self> {
        let original = match order {
            Order::Native { raw, wrapped: true } => device.created_stream(raw),
            _ => None,
        };
        let lane = Arc::new(Self {
            device: device.clone(),
            order,
            _original: original,
            closed: false.into(),
            usage: Usage::default(),
            timeline: OnceLock::new(),
        });
        if lane.is_wrapped() {
            lane.expose();
        }
        device.track(&lane);
        lane
    }

    pub(super) fn raw(&self) -> Raw {
        match self.order {
            Order::Native { raw, .. } => raw,
            Order::Threaded(_) => Raw::default(),
        }
    }

    pub(super) fn is_native(&self) -> bool {
        matches!(self.order, Order::Native { .. })
    }

    pub(super) fn is_wrapped(&self) -> bool {
        matches!(self.order, Order::Native { wrapped: true, .. })
    }

    /// Whether both are wrappers of one of the host's streams.
    pub(super) fn wraps_same_stream(&self, other: &Self) -> bool {
        self.is_wrapped() && other.is_wrapped() && self.device == other.device && self.raw() == other.raw()
    }

    pub(super) fn streams(&self) -> &'static dyn Streams {
        self.device.backend().streams().expect("only a device with streams has native lanes")
    }

    /// Queues one call of the backend.
    pub(super) fn submit(&self, work: impl FnOnce(&dyn Backend, Raw) -> Result<()> + Send + 'static) -> Result<()> {
        let backend = self.device.backend();
        self.device.blame(match &self.order {
            Order::Native { raw, .. } => self.admit().and_then(|_| work(backend, *raw)),
            Order::Threaded(worker) => worker.push(move || work(backend, Raw::default())),
        })
    }

    pub(super) fn record(&self, event: &Event) -> Result<()> {
        self.record_in(self.admit()?, event)
    }

    /// As `record`, unless a capture would take the event or forbid it. The event then stands for nothing.
    pub(super) fn try_record(&self, event: &Event) -> Result<bool> {
        if self.is_capturing() {
            return Ok(false);
        }
        let recorded = self.record_in(Capture::None, event);
        // Another thread may have begun one meanwhile, which the event does no harm to.
        if self.is_capturing() { Ok(false) } else { recorded.map(|()| true) }
    }

    fn record_in(&self, capture: Capture, event: &Event) -> Result<()> {
        match (&self.order, &event.body) {
            (Order::Native { raw: stream, .. }, Body::Native { raw, record }) if *event.device() == self.device => {
                // SAFETY: both are live, and of this device.
                self.device.blame(unsafe { self.streams().record(*stream, *raw) })?;
                record.set(capture);
            }
            (Order::Threaded(worker), Body::Threaded(mark)) if *event.device() == self.device => {
                *mark.lock() = Some(worker.mark());
            }
            _ => bail!(Argument, "an event of {} cannot be recorded on a stream of {}", event.device(), self.device),
        }
        Ok(())
    }

    /// A new event at the end of the work queued so far.
    pub(super) fn tail(&self) -> Result<Event> {
        self.try_tail()?.ok_or_else(|| self.refusal())
    }

    /// As `tail`, or `None` during a capture.
    pub(super) fn try_tail(&self) -> Result<Option<Event>> {
        let event = self.device.create_event()?;
        Ok(self.try_record(&event)?.then_some(event))
    }

    /// Makes later work wait for what is queued on another stream so far.
    pub(super) fn follow(&self, other: &Self, wait: &Wait<'_>) -> Result<()> {
        match other.capture() {
            capture @ Capture::Active(_) if capture == self.capture() => self.follow_in_capture(other),
            _ if other.device != self.device && other.is_idle()? => Ok(()),
            _ => self.wait(&other.tail()?, wait),
        }
    }

    /// No more work will be queued.
    pub(super) fn close(self: &Arc<Self>) {
        self.close_with(|| self.closed.store(true, Release));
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
        let raw = match (&self.order, event.point()) {
            (Order::Native { .. }, Point::Native(_, raw)) if reachable() && !self.is_capturing() => raw,
            (Order::Native { .. }, Point::Captured(capture, raw)) if reachable() => {
                if !self.can_join(capture, event.device()) {
                    return Err(event.refusal());
                }
                self.expose();
                raw
            }
            (Order::Threaded(_), Point::Threaded(mark)) => {
                return self.submit(move |_, _| mark.wait("", &Wait::forever())).map(|()| true);
            }
            _ => return Ok(false),
        };
        // SAFETY: both are live, and the event is recorded.
        self.device.blame(unsafe { self.streams().wait(self.raw(), raw) }).map(|()| true)
    }

    /// Whether the stream is in a capture that was seen on `device`, or can enter it.
    fn can_join(&self, capture: Capture, device: &Device) -> bool {
        match self.capture() {
            Capture::None => !self.streams().is_default(self.raw()) && device.any_stream_captures(|any| any == capture),
            own => own == capture,
        }
    }

    pub(super) fn is_idle(&self) -> Result<bool> {
        let answer = match &self.order {
            Order::Native { .. } if self.is_capturing() => Err(self.refusal()),
            // SAFETY: the stream is live.
            Order::Native { raw, .. } => unsafe { self.streams().is_idle(*raw) },
            Order::Threaded(worker) => worker.is_idle().map(Some),
        };
        match self.device.blame(answer)? {
            Some(idle) => Ok(idle),
            None => match self.tail()?.sync_within(&Wait::new(GRACE)) {
                Err(error) if error.status() == Status::Timeout => Ok(false),
                outcome => outcome.map(|()| true),
            },
        }
    }

    pub(super) fn sync(&self, wait: &Wait<'_>) -> Result<()> {
        if self.is_idle()? {
            self.device.gather_times();
            return Ok(());
        }
        // A poll ends here, before it costs an event.
        wait.next_poll(format_args!("work on {}", self.device))?;
        self.tail()?.sync_within(wait)
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        if let (Order::Native { raw, wrapped }, Some(streams)) = (&self.order, self.device.live_streams()) {
            // SAFETY: the stream is live, and this is our last use of it.
            unsafe { streams.destroy_stream(*raw, *wrapped) };
        }
    }
}
