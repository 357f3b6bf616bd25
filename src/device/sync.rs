//! Waiting for everything on a device.

use std::sync::Arc;

use super::backend::{Capture, Streams};
use super::event::Body;
use super::lane::{GRACE, Lane};
use super::worker::{Mark, Worker};
use super::{Device, Event, Wait};
use crate::error::{Error, Result, Status, error};
use crate::sys::lock::Mutex;

/// What a device needs in order to be waited for as a whole.
pub(super) struct Sweeper {
    /// Kept only where the driver cannot wait for the device: every stream that is in use or still has work.
    lanes: Mutex<Vec<Arc<Lane>>>,
    /// Makes the calls that block, so that whoever waits for them can leave on time, and those that were put off.
    worker: Arc<Worker>,
    /// A sweep that has not begun, and so serves all who ask until it does.
    next: Mutex<Option<Arc<Mark>>>,
}

impl Sweeper {
    pub(super) fn new() -> Self {
        Self { lanes: Mutex::default(), worker: Worker::new(c"stoker-device"), next: Mutex::default() }
    }
}

impl Device {
    fn own_synchronization(&self) -> Option<&dyn Streams> {
        self.backend().streams().filter(|streams| streams.synchronizes_device())
    }

    pub(super) fn track(&self, lane: &Arc<Lane>) {
        if self.has_captures() {
            self.note_stream(lane);
        }
        if self.own_synchronization().is_none() {
            let mut lanes = self.0.sweeper.lanes.lock();
            // Looking only when the list must grow keeps the cost of each new stream constant.
            if lanes.len() == lanes.capacity() {
                lanes.retain(|lane| !lane.is_finished());
            }
            lanes.push(lane.clone());
        }
    }

    /// Blocks until the work queued so far on every stream has ended, the host's own streams included.
    ///
    /// It is refused during a graph capture, which it would invalidate.
    pub fn sync(&self) -> Result<()> {
        let _span = crate::profile::span_with("device.sync", |label| label.text("device", self));
        if let Some(streams) = self.own_synchronization() {
            return match self.record_all() {
                Err(error) if error.status() == Status::State => Err(error),
                Ok(Some(event)) if event.sync().is_ok() => Ok(()),
                // Memory is freed after this, so it must wait even if events fail. It reports the work's own failure.
                _ => self.blame(streams.synchronize_device()).inspect(|()| self.gather_times()),
            };
        }
        let lanes = {
            let mut lanes = self.0.sweeper.lanes.lock();
            lanes.retain(|lane| !lane.is_finished());
            lanes.clone()
        };
        let tails: Vec<_> = lanes.iter().map(|lane| lane.tail()).collect();
        // One stream's failure is no reason to leave the others running.
        tails.into_iter().map(|tail| tail?.sync()).fold(Ok(()), Result::and)
    }

    /// As `sync`, with an end. Drivers cannot be asked whether a device is idle, so even a poll waits briefly.
    pub fn sync_within(&self, wait: &Wait<'_>) -> Result<()> {
        if wait.is_endless() {
            return self.sync();
        }
        let sweep = self.try_sweep()?.ok_or_else(|| self.refusal())?;
        match sweep.sync_within(&Wait::new(GRACE)) {
            Err(error) if error.status() == Status::Timeout => sweep.sync_within(wait),
            outcome => outcome,
        }
    }

    #[cold]
    fn refusal(&self) -> Error {
        error!(
            State,
            "{self}: a stream is capturing a graph, so the device cannot be waited for; end the capture first"
        )
    }

    /// A driver's own event at the end of all the work queued so far, if it has such a thing.
    fn record_all(&self) -> Result<Option<Event>> {
        let Some(streams) = self.own_synchronization().filter(|streams| streams.has_captures()) else {
            return Ok(None);
        };
        if self.sees_capture() {
            return Err(self.refusal());
        }
        let Ok(event) = self.create_event() else { return Ok(None) };
        let Body::Native { raw, record } = &event.body else { return Ok(None) };
        // SAFETY: the event is live, and of this device.
        let recorded = self.blame(unsafe { streams.record_device(*raw) })?;
        record.set(Capture::None);
        Ok(recorded.then_some(event))
    }

    /// Runs `task` on a thread of ours, after the earlier ones, once the events' work has ended.
    pub(crate) fn after(&self, events: Vec<Event>, task: impl FnOnce() + Send + 'static) -> Result<()> {
        let device = self.clone();
        self.blame(self.0.sweeper.worker.push(move || {
            if events.into_iter().any(|event| event.sync().is_err()) {
                let _ = device.sync_after_captures();
            }
            task();
            Ok(())
        }))
    }

    /// An event at the end of all the work queued so far, or `None` during a graph capture.
    pub(crate) fn try_sweep(&self) -> Result<Option<Event>> {
        match self.record_all() {
            Ok(None) => self.sweep_aside().map(Some),
            Err(error) if error.status() == Status::State => Ok(None),
            recorded => recorded,
        }
    }

    /// As `try_sweep`. During a capture, the event stands for the work that is queued when that has ended.
    pub(crate) fn sweep(&self) -> Result<Event> {
        self.try_sweep().ok().flatten().map_or_else(|| self.sweep_aside(), Ok)
    }

    /// Has a thread of ours wait for the device.
    fn sweep_aside(&self) -> Result<Event> {
        let sweeper = &self.0.sweeper;
        let mut next = sweeper.next.lock();
        let mark = next.clone().unwrap_or_default();
        if next.is_none() {
            let (device, mark) = (self.clone(), mark.clone());
            self.blame(sweeper.worker.push(move || {
                sweeper.next.lock().take();
                mark.reach(device.bind_to_thread().and(device.sync_after_captures()));
                Ok(())
            }))?;
        }
        *next = Some(mark.clone());
        Ok(Event::at(self, mark))
    }
}
