//! Everything that the uploader's lock guards.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use crate::device::{Event, Stream};
use crate::error::{Error, Result};
use crate::queue::host_queue::Dequeued;

#[derive(Default)]
pub(super) struct UploaderState {
    /// Tickets that have left the ring and have not reached the consumer.
    pub(super) dequeued: VecDeque<Dequeued>,
    /// The uploads that are `Waiting`, in order.
    pub(super) to_issue: VecDeque<Upload>,
    /// Whether an upload is `Issuing`. Only one is at a time, which keeps them in order.
    pub(super) is_issuing: bool,
    /// The uploads that are `Issued`, in the order of the copy stream.
    pub(super) in_flight: VecDeque<InFlight>,
    /// How many of `in_flight`, from the front, the copy thread must poll until they end.
    pub(super) polled_by_thread: usize,
    /// When the latest upload ended, for the statistics.
    pub(super) latest_end: Option<Instant>,
    pub(super) slots: Vec<SlotState>,
    /// How many slots the consumer has released while their uploads are unfinished.
    pub(super) released_early: usize,
    /// How many producers in this process are asleep until a slot is free.
    pub(super) sleeping_producers: usize,
    /// The consumer's stream.
    pub(super) bound: Option<Stream>,
    pub(super) device_fences: DeviceFences,
    /// A device fence that the slots' memory must outlive, if the slots' own events are not enough.
    pub(super) last_fence: Option<Result<Event>>,
    pub(super) error: Option<Error>,
    pub(super) stopping: bool,
}

#[derive(Default)]
pub(super) struct SlotState {
    pub(super) upload: UploadState,
    pub(super) barrier: ReuseBarrier,
    pub(super) readers: Readers,
    /// The consumer has released the slot, which goes back to the producers when its upload ends.
    pub(super) is_released: bool,
    /// Which of its two `consumed` events is recorded next. The upload in flight may be waiting for the other.
    pub(super) event_index: usize,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum UploadState {
    /// The upload has ended, or none is needed.
    #[default]
    Done,
    Waiting,
    /// A thread is putting it on the copy stream.
    Issuing,
    Issued,
}

/// Where the consumer's work may be reading a device slot.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Readers {
    #[default]
    None,
    OnBoundStream,
    Anywhere,
}

/// What a slot's next upload must wait for, so that it does not overwrite a batch that is still being read.
#[derive(Default)]
pub(super) enum ReuseBarrier {
    #[default]
    None,
    /// The slot's `consumed` event. The copy stream waits for it, so the upload can be issued at once.
    ConsumedEvent,
    /// A fence on the bound stream, which is recorded only once that stream's graph capture has ended.
    Deferred(Event),
    /// A device fence that begins after this many have begun.
    Device(u64),
}

/// The fences that stand for all of the device's work.
#[derive(Default)]
pub(super) struct DeviceFences {
    pub(super) begun: u64,
    pub(super) ended: u64,
    /// The latest fence, until it has ended.
    pub(super) running: Option<Arc<Event>>,
    /// A graph capture prevented the latest attempt to begin one.
    pub(super) is_deferred: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Upload {
    pub(super) slot: u32,
    pub(super) bytes: u64,
}

/// An upload that has been issued, and not yet seen to end.
pub(super) struct InFlight {
    pub(super) upload: Upload,
    /// The index of the `consumed` event that the upload waits for, until that event is seen to be done.
    pub(super) waits_for: Option<usize>,
    /// Lower bounds on when it began and ended, for the statistics.
    pub(super) begins_after: Instant,
    pub(super) ends_after: Instant,
}

impl UploaderState {
    /// Whether the first waiting upload cannot be issued yet.
    pub(super) fn is_blocked(&self) -> bool {
        self.to_issue.front().is_some_and(|upload| match &self.slots[upload.slot as usize].barrier {
            ReuseBarrier::None | ReuseBarrier::ConsumedEvent => false,
            ReuseBarrier::Deferred(_) => true,
            ReuseBarrier::Device(begun) => *begun >= self.device_fences.ended,
        })
    }

    /// The barrier of the first waiting upload, if that blocks it.
    pub(super) fn blocking_barrier(&self) -> Option<&ReuseBarrier> {
        self.to_issue.front().filter(|_| self.is_blocked()).map(|upload| &self.slots[upload.slot as usize].barrier)
    }

    /// Polls the work that blocks the first waiting upload, and returns whether any has ended.
    pub(super) fn poll_barrier(&mut self) -> Result<bool> {
        if self.device_fences.running.as_ref().map_or(Ok(false), |fence| fence.is_done())? {
            (self.device_fences.ended, self.device_fences.running) = (self.device_fences.begun, None);
            return Ok(true);
        }
        let Some(upload) = self.to_issue.front() else { return Ok(false) };
        let barrier = &mut self.slots[upload.slot as usize].barrier;
        let has_ended = if let ReuseBarrier::Deferred(fence) = barrier { fence.is_done()? } else { false };
        if has_ended {
            *barrier = ReuseBarrier::None;
        }
        Ok(has_ended)
    }

    /// Makes a slot's next upload wait for the whole device.
    pub(super) fn set_device_barrier(&mut self, slot: u32) {
        self.slots[slot as usize].barrier = ReuseBarrier::Device(self.device_fences.begun);
    }
}
