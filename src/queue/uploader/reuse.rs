//! Setting a slot's reuse barrier, so that its next upload waits for the consumer's work on its previous batch.
//!
//! Without a bound stream, that means all of the device's work. On CUDA, waiting for the whole device invalidates any
//! graph that the host is capturing, even one that Stoker cannot see. A device fence is therefore begun as late as
//! possible: on the consumer's own thread, once nothing else blocks the batch that it wants.

use std::sync::Arc;

use super::Uploader;
use super::state::{Readers, ReuseBarrier, SlotState, UploaderState};
use crate::error::Result;

impl Uploader {
    /// Makes a slot's next upload wait for the work that the consumer has queued on it.
    pub(super) fn set_barrier(&self, state: &mut UploaderState, number: u32) {
        let slot = &mut state.slots[number as usize];
        let consumed = &self.events[number as usize].consumed[slot.event_index];
        match (std::mem::take(&mut slot.readers), &state.bound) {
            (Readers::None, _) => {}
            (Readers::OnBoundStream, Some(stream)) => match stream.try_record(consumed) {
                Ok(true) => slot.barrier = ReuseBarrier::ConsumedEvent,
                Ok(false) => slot.barrier = ReuseBarrier::Deferred(stream.fence()),
                Err(_) => state.set_device_barrier(number),
            },
            _ => state.set_device_barrier(number),
        }
    }

    /// Begins a device fence if the first waiting upload needs one, and returns whether it did.
    pub(super) fn fence_device_if_needed(&self, state: &mut UploaderState) -> Result<bool> {
        if state.device_fences.running.is_some() || !matches!(state.blocking_barrier(), Some(ReuseBarrier::Device(_))) {
            return Ok(false);
        }
        let fence = self.stream.device().try_fence()?;
        state.device_fences.is_deferred = fence.is_none();
        state.device_fences.begun += u64::from(fence.is_some());
        state.device_fences.running = fence.map(Arc::new);
        Ok(!state.device_fences.is_deferred)
    }

    /// Whether the first waiting upload cannot be issued until a graph capture has ended.
    pub(super) fn awaits_capture(&self, state: &UploaderState) -> bool {
        match state.blocking_barrier() {
            Some(ReuseBarrier::Deferred(fence)) => fence.awaits_capture(),
            Some(_) => state.device_fences.is_deferred,
            None => false,
        }
    }

    /// Whether the last release must begin a device fence, because an unknown stream may be reading a slot.
    pub(super) fn needs_last_fence(&self, state: &UploaderState) -> bool {
        let is_unordered = |slot: &SlotState| {
            slot.readers != Readers::None
                || matches!(slot.barrier, ReuseBarrier::Device(begun) if begun >= state.device_fences.ended)
        };
        self.stream.device().has_captures() && state.slots.iter().any(is_unordered)
    }
}
