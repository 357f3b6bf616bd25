//! Events: points in a stream's work that the host and other streams can wait for.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::*};
use std::time::Duration;

use super::backend::{Capture, Raw, Streams};
use super::worker::Mark;
use super::{Device, Wait};
use crate::error::{Error, Result, bail, error};
use crate::sys::lock::Mutex;

/// Stands for the work that a stream held when the event was last recorded. One never recorded is done.
pub struct Event {
    device: Device,
    timed: bool,
    pub(super) body: Body,
}

pub(super) enum Body {
    Native { raw: Raw, record: Record },
    Threaded(Mutex<Option<Arc<Mark>>>),
}

/// Where a driver's event was last recorded: 0 for nowhere, 1 outside any capture, or 2 plus the number of one.
#[derive(Default)]
pub(super) struct Record(AtomicU64);

impl Record {
    pub(super) fn set(&self, capture: Capture) {
        self.0.store(if let Capture::Active(id) = capture { id.saturating_add(2) } else { 1 }, Release);
    }
}

/// What an event stands for at one moment.
pub(super) enum Point {
    Unrecorded,
    Native(&'static dyn Streams, Raw),
    /// Nodes of this capture's graph, which only the capture's own streams can wait for.
    Captured(Capture, Raw),
    Threaded(Arc<Mark>),
}

impl Device {
    /// An event that keeps no time, which makes it cheaper.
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
        let body = match device.backend().streams() {
            Some(streams) => {
                Body::Native { raw: device.blame(streams.create_event(timed))?, record: Record::default() }
            }
            None => Body::Threaded(Mutex::default()),
        };
        Ok(Self { device: device.clone(), timed, body })
    }

    pub(super) fn at(device: &Device, mark: Arc<Mark>) -> Self {
        Self { device: device.clone(), timed: false, body: Body::Threaded(Mutex::new(Some(mark))) }
    }

    /// The device on whose streams it can be recorded.
    pub fn device(&self) -> &Device {
        &self.device
    }

    pub(super) fn point(&self) -> Point {
        match (&self.body, self.device.backend().streams()) {
            (Body::Native { raw, record }, Some(streams)) => match record.0.load(Acquire) {
                0 => Point::Unrecorded,
                1 => Point::Native(streams, *raw),
                captured => Point::Captured(Capture::Active(captured - 2), *raw),
            },
            (Body::Native { .. }, _) => Point::Unrecorded,
            (Body::Threaded(mark), _) => mark.lock().clone().map_or(Point::Unrecorded, Point::Threaded),
        }
    }

    /// Whether the work has ended. Fails if the work did.
    pub fn is_done(&self) -> Result<bool> {
        self.device.blame(match self.point() {
            Point::Unrecorded => Ok(true),
            // SAFETY: the event is live and recorded.
            Point::Native(streams, raw) => unsafe { streams.is_done(raw) },
            Point::Captured(..) => Err(self.refusal()),
            Point::Threaded(mark) => mark.reached().map(|time| time.is_some()),
        })
    }

    /// The error for waiting, from outside its capture, for an event that was recorded in one.
    #[cold]
    pub(super) fn refusal(&self) -> Error {
        error!(
            State,
            "{}: the event was recorded in a graph capture, and only that capture's streams can wait for it; \
             record it again outside the capture",
            self.device
        )
    }

    /// Whether this is a fence that was put off, and cannot be done before the host ends a capture.
    pub(crate) fn awaits_capture(&self) -> bool {
        matches!(self.body, Body::Threaded(_)) && !self.has_ended() && self.device.sees_capture()
    }

    /// Whether the work has stopped using its memory, by success or failure.
    pub(super) fn has_ended(&self) -> bool {
        self.is_done().unwrap_or(true)
    }

    /// Blocks until the work has ended.
    pub fn sync(&self) -> Result<()> {
        self.sync_within(&Wait::forever())
    }

    /// As `sync`, with an end.
    pub fn sync_within(&self, wait: &Wait<'_>) -> Result<()> {
        let what = format_args!("work on {}", self.device);
        let _span = crate::profile::span_with("device.wait", |label| label.text("device", &self.device));
        let outcome = self.device.blame(match self.point() {
            Point::Unrecorded => Ok(()),
            // SAFETY: the event is live and recorded.
            Point::Native(streams, raw) => wait.poll(what, || unsafe {
                Ok(wait.is_endless() && streams.synchronize_event(raw)? || streams.is_done(raw)?)
            }),
            Point::Captured(..) => Err(self.refusal()),
            Point::Threaded(mark) => mark.wait(what, wait),
        });
        outcome.inspect(|()| self.device.gather_times())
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
        match (start.point(), self.point()) {
            (Point::Native(streams, start), Point::Native(_, end)) if done => {
                // SAFETY: both events are live, recorded, timed and done.
                device.blame(unsafe { streams.elapsed(start, end) })
            }
            (Point::Threaded(start), Point::Threaded(end))
                if let (Some(start), Some(end)) = (start.reached()?, end.reached()?) =>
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
        if let (Body::Native { raw, .. }, Some(streams)) = (&self.body, self.device.live_streams()) {
            // SAFETY: the event is ours, and this is its last use.
            unsafe { streams.destroy_event(*raw) };
        }
    }
}
