//! Waiting for all of a device's work, and fences that stand for all of it.

use std::sync::Arc;

use super::backend::{Capture, Streams};
use super::backend_stream::{BackendStream, POLL_GRACE};
use super::event::EventImpl;
use super::task_queue::{Completion, TaskQueue};
use super::{Device, Event, Wait};
use crate::error::{Error, Result, Status, error};
use crate::sys::lock::Mutex;

/// What a device needs in order to be waited for as a whole.
pub(super) struct SyncState {
    /// Kept only where the driver cannot wait for the device: every stream that is in use or still has work.
    streams: Mutex<Vec<Arc<BackendStream>>>,
    /// Runs deferred work, and the driver calls that block, so that a thread which waits for them can time out.
    tasks: Arc<TaskQueue>,
    /// A device fence whose wait has not begun. Every caller shares it until then.
    next: Mutex<Option<Arc<Completion>>>,
}

impl SyncState {
    pub(super) fn new() -> Self {
        Self { streams: Mutex::default(), tasks: TaskQueue::new(c"stoker-device"), next: Mutex::default() }
    }
}

impl Device {
    fn own_synchronization(&self) -> Option<&dyn Streams> {
        self.backend().streams().filter(|streams| streams.synchronizes_device())
    }

    pub(super) fn track(&self, stream: &Arc<BackendStream>) {
        if self.has_captures() {
            self.register_stream(stream);
        }
        if self.own_synchronization().is_none() {
            let mut streams = self.0.sync_state.streams.lock();
            // Pruning only when the list must grow keeps the amortised cost of a new stream constant.
            if streams.len() == streams.capacity() {
                streams.retain(|stream| !stream.is_finished());
            }
            streams.push(stream.clone());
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
                _ => self.label_error(streams.synchronize_device()).inspect(|()| self.collect_timings()),
            };
        }
        let tracked = {
            let mut streams = self.0.sync_state.streams.lock();
            streams.retain(|stream| !stream.is_finished());
            streams.clone()
        };
        let tails: Vec<_> = tracked.iter().map(|stream| stream.tail()).collect();
        // One stream's failure is no reason to leave the others running.
        tails.into_iter().map(|tail| tail?.sync()).fold(Ok(()), Result::and)
    }

    /// As `sync`, with a timeout or an interrupt. Drivers cannot report whether a device is idle, so even a poll waits
    /// briefly.
    pub fn sync_within(&self, wait: &Wait<'_>) -> Result<()> {
        if wait.is_endless() {
            return self.sync();
        }
        let fence = self.try_fence()?.ok_or_else(|| self.capture_error())?;
        match fence.sync_within(&Wait::new(POLL_GRACE)) {
            Err(error) if error.status() == Status::Timeout => fence.sync_within(wait),
            outcome => outcome,
        }
    }

    #[cold]
    fn capture_error(&self) -> Error {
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
            return Err(self.capture_error());
        }
        let Ok(event) = self.create_event() else { return Ok(None) };
        let EventImpl::Native { raw, record } = &event.implementation else { return Ok(None) };
        // SAFETY: the event is live, and of this device.
        let recorded = self.label_error(unsafe { streams.record_device(*raw) })?;
        record.set(Capture::None);
        Ok(recorded.then_some(event))
    }

    /// Runs `task` on a thread of ours, after the earlier ones, once the events' work has ended.
    pub(crate) fn after(&self, events: Vec<Event>, task: impl FnOnce() + Send + 'static) -> Result<()> {
        let device = self.clone();
        self.label_error(self.0.sync_state.tasks.push(move || {
            if events.into_iter().any(|event| event.sync().is_err()) {
                let _ = device.sync_after_captures();
            }
            task();
            Ok(())
        }))
    }

    /// An event at the end of all the work queued so far, or `None` during a graph capture.
    pub(crate) fn try_fence(&self) -> Result<Option<Event>> {
        match self.record_all() {
            Ok(None) => self.fence_on_thread().map(Some),
            Err(error) if error.status() == Status::State => Ok(None),
            recorded => recorded,
        }
    }

    /// As `try_fence`. During a capture, the event stands for the work that is queued when that has ended.
    pub(crate) fn fence(&self) -> Result<Event> {
        self.try_fence().ok().flatten().map_or_else(|| self.fence_on_thread(), Ok)
    }

    /// A fence that a thread of ours completes, once its blocking wait for the device has returned.
    fn fence_on_thread(&self) -> Result<Event> {
        let sync_state = &self.0.sync_state;
        let mut next = sync_state.next.lock();
        let completion = next.clone().unwrap_or_default();
        if next.is_none() {
            let (device, completion) = (self.clone(), completion.clone());
            self.label_error(sync_state.tasks.push(move || {
                sync_state.next.lock().take();
                completion.complete(device.bind_to_thread().and(device.sync_after_captures()));
                Ok(())
            }))?;
        }
        *next = Some(completion.clone());
        Ok(Event::at(self, completion))
    }
}
