//! The copy thread.
//!
//! It asks an upload's event whether it is done and never blocks on one: a copy can be stuck behind the consumer's
//! long kernel, and the next batch must still be issued at once, or a consumer with a bound stream would have to wait.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use super::gate::Gate;
use super::uploads::SMALL_BYTES;
use super::{State, Transfer};
use crate::error::{Result, error};
use crate::queue::bell::Wake;
use crate::sys::Deadline;
use crate::{flags, log, profile};

/// For this long after it queues a small batch the thread only yields, since that copy ends sooner than a sleep.
const EAGER: Duration = Duration::from_micros(60);
/// Otherwise it sleeps for an eighth of the time since anything happened, up to this.
const LONGEST_NAP: Duration = Duration::from_millis(1);

pub(super) fn run(transfer: &Transfer) {
    let outcome = catch_unwind(AssertUnwindSafe(|| serve(transfer)));
    if let Err(error) = outcome.unwrap_or_else(|_| Err(error!(Internal, "a bug in Stoker stopped it"))) {
        transfer.fail(&mut transfer.state.lock(), error);
    }
    let failure = transfer.state.lock().error.clone();
    if let Some(error) = failure {
        log::emit!(Error, "{error}");
        while sleep_unless_stopping(transfer) {}
    }
    wait_for_last_work(transfer);
}

/// Returns when the queue stops or fails.
fn serve(transfer: &Transfer) -> Result<()> {
    let (segment, device) = (&transfer.core.segment, transfer.stream.device());
    device.bind_to_thread()?;
    let (bell, spins) = (&segment.header().filled, flags::QUEUE_SPIN.get());
    let (mut last_progress, mut eager_until) = (Instant::now(), Instant::now());
    let mut rings = bell.rings();
    loop {
        let armed = (Instant::now() >= eager_until).then(|| bell.arm(Wake::All));
        let was_rung = std::mem::replace(&mut rings, bell.rings()) != rings;
        let mut state = transfer.state.lock();
        if state.stopping || state.error.is_some() {
            return Ok(());
        }
        let arrivals = state.arrivals.len();
        transfer.pull(&mut state);
        let mut progressed = state.arrivals.len() > arrivals;
        progressed |= state.watched > 0 && transfer.land(&mut state);
        progressed |= state.poll_gate()?;
        let (mut state, issued) = transfer.issue(state, u64::MAX);
        if let Some(bytes) = issued {
            state.watched = state.flights.len();
            progressed = true;
            if spins && bytes <= SMALL_BYTES {
                eager_until = Instant::now() + EAGER;
            }
        }
        if !device.has_captures() {
            transfer.sweep_if_needed(&mut state)?;
        }
        let sweep = state.sweeps.running.clone().filter(|_| state.flights.is_empty() && state.is_held_up());
        let polls = must_poll(&state);
        drop(state);
        // What other processes do reaches the consumer only through this thread.
        if progressed || was_rung {
            transfer.announce();
        }
        match (armed, sweep) {
            _ if progressed => last_progress = Instant::now(),
            (_, Some(sweep)) => {
                let _span =
                    profile::span_with("queue.wait_for_device", |label| label.text("queue", &segment.label.name));
                sweep.sync()?;
            }
            (None, _) => std::thread::yield_now(),
            (Some(armed), _) if !polls => {
                segment.sleep(bell, armed, Deadline::NEVER);
                last_progress = Instant::now();
            }
            (Some(armed), _) => {
                segment.sleep(bell, armed, Deadline::after((last_progress.elapsed() / 8).min(LONGEST_NAP)));
            }
        }
    }
}

/// Whether the thread waits for something that rings no bell.
fn must_poll(state: &State) -> bool {
    state.watched > 0 || state.sweeps.running.is_some() || matches!(state.closed_gate(), Some(Gate::PutOff(_)))
}

fn sleep_unless_stopping(transfer: &Transfer) -> bool {
    let segment = &transfer.core.segment;
    let armed = segment.header().filled.arm(Wake::All);
    let stopping = transfer.state.lock().stopping;
    transfer.announce();
    if !stopping {
        segment.sleep(&segment.header().filled, armed, Deadline::NEVER);
    }
    !stopping
}

/// Waits for the uploads, and for the consumer's work that may still read the slots.
fn wait_for_last_work(transfer: &Transfer) {
    let mut state = transfer.state.lock();
    let (slots, sweep) = (std::mem::take(&mut state.slots), state.last_sweep.take());
    drop(state);
    let by_events = || {
        transfer.stream.sync()?;
        sweep.transpose()?.map_or(Ok(()), |sweep| sweep.sync())?;
        slots.iter().zip(&transfer.events).try_for_each(|(slot, events)| match &slot.gate {
            Gate::Consumed => events.consumed[slot.turn].sync(),
            Gate::PutOff(fence) => fence.sync(),
            Gate::Open | Gate::Device(_) => Ok(()),
        })
    };
    let device = transfer.stream.device();
    if !device.has_captures() || by_events().is_err() {
        let _ = device.sync_after_captures();
    }
}
