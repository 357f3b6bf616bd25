//! Events: points in a stream's work that the host and other streams can wait for.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::*};
use std::time::Duration;

use super::backend::{Capture, Raw, Streams};
use super::task_queue::Completion;
use super::{Device, Wait};
use crate::error::{Error, Result, bail, error};
use crate::sys::lock::Mutex;

/// Stands for the work that a stream held when the event was last recorded. One never recorded is done.
pub struct Event {
    device: Device,
    timed: bool,
    pub(super) implementation: EventImpl,
}

pub(super) enum EventImpl {
    Native { raw: Raw, record: RecordState },
    Threaded(Mutex<Option<Arc<Completion>>>),
}

/// Where a driver's event was last recorded: 0 for nowhere, 1 outside any capture, or 2 plus the number of one.
#[derive(Default)]
pub(super) struct RecordState(AtomicU64);

impl RecordState {
    pub(super) fn set(&self, capture: Capture) {
        self.0.store(if let Capture::Active(id) = capture { id.saturating_add(2) } else { 1 }, Release);
    }
}

/// What an event stands for at one moment.
pub(super) enum EventState {
    Unrecorded,
    Native(&'static dyn Streams, Raw),
    /// Nodes of this capture's graph, which only the capture's own streams can wait for.
    Captured(Capture, Raw),
    Threaded(Arc<Completion>),
}

impl Device {
    /// An event without timing, which is cheaper.
    pub fn create_event(&self) -> Result<Event> {
        Event::new(self, false)
    }

    /// An event for [`Event::elapsed_since`].
    pub fn create_timed_event(&self) -> Result<Event> {
        Event::new(self, true)
    }
}

impl Event {
    fn new(device: &Device, timed: bool) -> Result<Self> {
        let implementation = match device.backend().streams() {
            Some(streams) => EventImpl::Native {
                raw: device.label_error(streams.create_event(timed))?,
                record: RecordState::default(),
            },
            None => EventImpl::Threaded(Mutex::default()),
        };
        Ok(Self { device: device.clone(), timed, implementation })
    }

    pub(super) fn at(device: &Device, completion: Arc<Completion>) -> Self {
        Self { device: device.clone(), timed: false, implementation: EventImpl::Threaded(Mutex::new(Some(completion))) }
    }

    /// The device on whose streams it can be recorded.
    pub fn device(&self) -> &Device {
        &self.device
    }

    pub(super) fn state(&self) -> EventState {
        match (&self.implementation, self.device.backend().streams()) {
            (EventImpl::Native { raw, record }, Some(streams)) => match record.0.load(Acquire) {
                0 => EventState::Unrecorded,
                1 => EventState::Native(streams, *raw),
                captured => EventState::Captured(Capture::Active(captured - 2), *raw),
            },
            (EventImpl::Native { .. }, _) => EventState::Unrecorded,
            (EventImpl::Threaded(completion), _) => {
                completion.lock().clone().map_or(EventState::Unrecorded, EventState::Threaded)
            }
        }
    }

    /// Whether the work has ended. Fails if the work did.
    pub fn is_done(&self) -> Result<bool> {
        self.device.label_error(match self.state() {
            EventState::Unrecorded => Ok(true),
            // SAFETY: the event is live and recorded.
            EventState::Native(streams, raw) => unsafe { streams.is_done(raw) },
            EventState::Captured(..) => Err(self.capture_error()),
            EventState::Threaded(completion) => completion.outcome().map(|time| time.is_some()),
        })
    }

    /// The error for waiting, from outside its capture, for an event that was recorded in one.
    #[cold]
    pub(super) fn capture_error(&self) -> Error {
        error!(
            State,
            "{}: the event was recorded in a graph capture, and only that capture's streams can wait for it; \
             record it again outside the capture",
            self.device
        )
    }

    /// Whether this is a deferred fence, which cannot be done before the host ends a capture.
    pub(crate) fn awaits_capture(&self) -> bool {
        matches!(self.implementation, EventImpl::Threaded(_)) && !self.has_ended() && self.device.sees_capture()
    }

    /// Whether the work has stopped using its memory, by success or failure.
    pub(super) fn has_ended(&self) -> bool {
        self.is_done().unwrap_or(true)
    }

    /// Blocks until the work has ended.
    pub fn sync(&self) -> Result<()> {
        self.sync_within(&Wait::forever())
    }

    /// As `sync`, with a timeout or an interrupt.
    pub fn sync_within(&self, wait: &Wait<'_>) -> Result<()> {
        let what = format_args!("work on {}", self.device);
        let _span = crate::profile::span_with("device.wait", |label| label.text("device", &self.device));
        let outcome = self.device.label_error(match self.state() {
            EventState::Unrecorded => Ok(()),
            // SAFETY: the event is live and recorded.
            EventState::Native(streams, raw) => wait.poll(what, || unsafe {
                Ok(wait.is_endless() && streams.synchronize_event(raw)? || streams.is_done(raw)?)
            }),
            EventState::Captured(..) => Err(self.capture_error()),
            EventState::Threaded(completion) => completion.wait(what, wait),
        });
        outcome.inspect(|()| self.device.collect_timings())
    }

    /// The device's time from `start` to this event, or zero if this came first. Both must be timed and done.
    pub fn elapsed_since(&self, start: &Self) -> Result<Duration> {
        let device = &self.device;
        if start.device != *device {
            bail!(Argument, "cannot time from an event of {} to one of {device}", start.device);
        }
        if !(start.timed && self.timed) {
            bail!(Argument, "{device}: an event keeps no time; create both with STOKER_EVENT_TIMED");
        }
        let done = start.is_done()? && self.is_done()?;
        match (start.state(), self.state()) {
            (EventState::Native(streams, start), EventState::Native(_, end)) if done => {
                // SAFETY: both events are live, recorded, timed and done.
                device.label_error(unsafe { streams.elapsed(start, end) })
            }
            (EventState::Threaded(start), EventState::Threaded(end))
                if let (Some(start), Some(end)) = (start.outcome()?, end.outcome()?) =>
            {
                Ok(end.saturating_duration_since(start))
            }
            _ => bail!(State, "{device}: an event has no time yet; record both, and wait for them"),
        }
    }

    /// The event's state, as JSON.
    pub fn describe(&self) -> serde_json::Value {
        serde_json::json!({ "device": self.device.to_string(), "timed": self.timed, "done": self.is_done().ok() })
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        if let (EventImpl::Native { raw, .. }, Some(streams)) = (&self.implementation, self.device.live_streams()) {
            // SAFETY: the event is ours, and this is its last use.
            unsafe { streams.destroy_event(*raw) };
        }
    }
}
