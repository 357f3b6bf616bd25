//! What a slot's next upload waits for: the consumer's work on the batch before.
//!
//! Without a bound stream that is all of the device's work. On CUDA, waiting for it would invalidate any graph that
//! the host is capturing, seen by us or not. So it is asked for last of all: by the consumer's own thread, once the
//! batch that it wants is held up by nothing else.

use std::sync::Arc;

use super::{Readers, Slot, State, Transfer};
use crate::device::Event;
use crate::error::Result;

#[derive(Default)]
pub(super) enum Gate {
    #[default]
    Open,
    /// The slot's `consumed` event, which the copy stream can wait for.
    Consumed,
    /// The bound stream's work, which could not be marked at once because a graph was being captured.
    PutOff(Event),
    /// A sweep that begins after this many have.
    Device(u64),
}

/// The waits for all of the device's work.
#[derive(Default)]
pub(super) struct Sweeps {
    begun: u64,
    ended: u64,
    /// The latest, until it has ended.
    pub(super) running: Option<Arc<Event>>,
    /// A graph capture forbade the latest that was asked for.
    pub(super) is_put_off: bool,
}

impl State {
    /// Whether the first waiting upload cannot be queued yet.
    pub(super) fn is_held_up(&self) -> bool {
        self.to_issue.front().is_some_and(|upload| match &self.slots[upload.slot as usize].gate {
            Gate::Open | Gate::Consumed => false,
            Gate::PutOff(_) => true,
            Gate::Device(begun) => *begun >= self.sweeps.ended,
        })
    }

    /// The gate of the first waiting upload, if that holds it up.
    pub(super) fn closed_gate(&self) -> Option<&Gate> {
        self.to_issue.front().filter(|_| self.is_held_up()).map(|upload| &self.slots[upload.slot as usize].gate)
    }

    /// Opens the first waiting upload's gate if the work behind it has ended, and says whether any has.
    pub(super) fn poll_gate(&mut self) -> Result<bool> {
        if self.sweeps.running.as_ref().map_or(Ok(false), |sweep| sweep.is_done())? {
            (self.sweeps.ended, self.sweeps.running) = (self.sweeps.begun, None);
            return Ok(true);
        }
        let Some(upload) = self.to_issue.front() else { return Ok(false) };
        let gate = &mut self.slots[upload.slot as usize].gate;
        let has_ended = if let Gate::PutOff(fence) = gate { fence.is_done()? } else { false };
        if has_ended {
            *gate = Gate::Open;
        }
        Ok(has_ended)
    }

    /// Makes a slot's next upload wait for the whole device.
    pub(super) fn gate_on_device(&mut self, slot: u32) {
        self.slots[slot as usize].gate = Gate::Device(self.sweeps.begun);
    }
}

impl Transfer {
    /// Makes a slot's next upload wait for the work that the consumer has queued on it.
    pub(super) fn close_gate(&self, state: &mut State, number: u32) {
        let slot = &mut state.slots[number as usize];
        let consumed = &self.events[number as usize].consumed[slot.turn];
        match (std::mem::take(&mut slot.readers), &state.bound) {
            (Readers::None, _) => {}
            (Readers::OnBoundStream, Some(stream)) => match stream.try_record(consumed) {
                Ok(true) => slot.gate = Gate::Consumed,
                Ok(false) => slot.gate = Gate::PutOff(stream.fence()),
                Err(_) => state.gate_on_device(number),
            },
            _ => state.gate_on_device(number),
        }
    }

    /// Begins a sweep if the first waiting upload needs one, and says whether it did.
    pub(super) fn sweep_if_needed(&self, state: &mut State) -> Result<bool> {
        if state.sweeps.running.is_some() || !matches!(state.closed_gate(), Some(Gate::Device(_))) {
            return Ok(false);
        }
        let sweep = self.stream.device().try_sweep()?;
        state.sweeps.is_put_off = sweep.is_none();
        state.sweeps.begun += u64::from(sweep.is_some());
        state.sweeps.running = sweep.map(Arc::new);
        Ok(!state.sweeps.is_put_off)
    }

    /// Whether the first waiting upload cannot be queued until a graph capture has ended.
    pub(super) fn awaits_capture(&self, state: &State) -> bool {
        match state.closed_gate() {
            Some(Gate::PutOff(fence)) => fence.awaits_capture(),
            Some(_) => state.sweeps.is_put_off,
            None => false,
        }
    }

    /// Whether the last release must begin a sweep, since some slot may be read on a stream that we do not know.
    pub(super) fn needs_last_sweep(&self, state: &State) -> bool {
        let is_unordered = |slot: &Slot| {
            slot.readers != Readers::None || matches!(slot.gate, Gate::Device(begun) if begun >= state.sweeps.ended)
        };
        self.stream.device().has_captures() && state.slots.iter().any(is_unordered)
    }
}
