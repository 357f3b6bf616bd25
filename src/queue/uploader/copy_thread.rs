//! The copy thread, which takes committed batches from the ring, issues their uploads, and wakes the consumer.
//!
//! It polls an upload's event and never blocks on it. An upload can be stuck behind a long kernel of the consumer's,
//! and the next batch must still be issued at once, or a consumer with a bound stream would have to wait.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use super::Uploader;
use super::state::{ReuseBarrier, UploaderState};
use super::uploads::SMALL_UPLOAD_BYTES;
use crate::error::{Result, error};
use crate::queue::event_count::Wake;
use crate::sys::Deadline;
use crate::{flags, log, profile};

/// For this long after it issues a small upload the thread only yields, since that upload ends sooner than a sleep.
const YIELD_TIME: Duration = Duration::from_micros(60);
/// After that it sleeps for an eighth of the time since its last progress, up to this.
const MAX_SLEEP: Duration = Duration::from_millis(1);

pub(super) fn run(uploader: &Uploader) {
    let outcome = catch_unwind(AssertUnwindSafe(|| serve(uploader)));
    if let Err(error) = outcome.unwrap_or_else(|_| Err(error!(Internal, "a bug in Stoker stopped it"))) {
        uploader.fail(&mut uploader.state.lock(), error);
    }
    let failure = uploader.state.lock().error.clone();
    if let Some(error) = failure {
        log::emit!(Error, "{error}");
        while sleep_unless_stopping(uploader) {}
    }
    wait_for_last_work(uploader);
}

/// Returns when the queue stops or fails.
fn serve(uploader: &Uploader) -> Result<()> {
    let (segment, device) = (&uploader.host.segment, uploader.stream.device());
    device.bind_to_thread()?;
    let (filled, spins) = (&segment.header().filled, flags::QUEUE_SPIN.get());
    let (mut last_progress, mut yield_until) = (Instant::now(), Instant::now());
    let mut epoch = filled.epoch();
    loop {
        let armed = (Instant::now() >= yield_until).then(|| filled.prepare_wait(Wake::All));
        let was_notified = std::mem::replace(&mut epoch, filled.epoch()) != epoch;
        let mut state = uploader.state.lock();
        if state.stopping || state.error.is_some() {
            return Ok(());
        }
        let dequeued = state.dequeued.len();
        uploader.dequeue_all(&mut state);
        let mut progressed = state.dequeued.len() > dequeued;
        progressed |= state.polled_by_thread > 0 && uploader.poll_uploads(&mut state);
        progressed |= state.poll_barrier()?;
        let (mut state, issued) = uploader.issue(state, u64::MAX);
        if let Some(bytes) = issued {
            state.polled_by_thread = state.in_flight.len();
            progressed = true;
            if spins && bytes <= SMALL_UPLOAD_BYTES {
                yield_until = Instant::now() + YIELD_TIME;
            }
        }
        if !device.has_captures() {
            uploader.fence_device_if_needed(&mut state)?;
        }
        let fence = state.device_fences.running.clone().filter(|_| state.in_flight.is_empty() && state.is_blocked());
        let polls = must_poll(&state);
        drop(state);
        // Other processes can wake the consumer only through this thread.
        if progressed || was_notified {
            uploader.wake_consumer();
        }
        match (armed, fence) {
            _ if progressed => last_progress = Instant::now(),
            (_, Some(fence)) => {
                let _span =
                    profile::span_with("queue.wait_for_device", |label| label.text("queue", &segment.label.name));
                fence.sync()?;
            }
            (None, _) => std::thread::yield_now(),
            (Some(armed), _) if !polls => {
                segment.sleep(filled, armed, Deadline::NEVER);
                last_progress = Instant::now();
            }
            (Some(armed), _) => {
                segment.sleep(filled, armed, Deadline::after((last_progress.elapsed() / 8).min(MAX_SLEEP)));
            }
        }
    }
}

/// Whether the thread waits for something that sends no notification.
fn must_poll(state: &UploaderState) -> bool {
    state.polled_by_thread > 0
        || state.device_fences.running.is_some()
        || matches!(state.blocking_barrier(), Some(ReuseBarrier::Deferred(_)))
}

fn sleep_unless_stopping(uploader: &Uploader) -> bool {
    let segment = &uploader.host.segment;
    let armed = segment.header().filled.prepare_wait(Wake::All);
    let stopping = uploader.state.lock().stopping;
    uploader.wake_consumer();
    if !stopping {
        segment.sleep(&segment.header().filled, armed, Deadline::NEVER);
    }
    !stopping
}

/// Waits for the uploads, and for the consumer's work that may still read the slots.
fn wait_for_last_work(uploader: &Uploader) {
    let mut state = uploader.state.lock();
    let (slots, fence) = (std::mem::take(&mut state.slots), state.last_fence.take());
    drop(state);
    let by_events = || {
        uploader.stream.sync()?;
        fence.transpose()?.map_or(Ok(()), |fence| fence.sync())?;
        slots.iter().zip(&uploader.events).try_for_each(|(slot, events)| match &slot.barrier {
            ReuseBarrier::ConsumedEvent => events.consumed[slot.event_index].sync(),
            ReuseBarrier::Deferred(fence) => fence.sync(),
            ReuseBarrier::None | ReuseBarrier::Device(_) => Ok(()),
        })
    };
    let device = uploader.stream.device();
    if !device.has_captures() || by_events().is_err() {
        let _ = device.sync_after_captures();
    }
}
