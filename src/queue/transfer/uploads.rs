//! Queueing uploads, and seeing them end. The copy thread does both, unless a thread that is awake anyway can.
//!
//! A producer in this process queues its own small batch. Such an upload is seen to end by whoever next needs that,
//! and is handed to the copy thread only when that side would otherwise sleep on it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::gate::Gate;
use super::{Copy, State, Transfer};
use crate::error::Result;
use crate::sys::fault;
use crate::sys::lock::MutexGuard;

/// An upload of up to this takes about as long as waking a thread does.
pub(super) const SMALL_BYTES: u64 = 2 << 20;
/// A producer queues no more uploads than this in one commit, so that other producers cannot keep it.
const MAX_UPLOADS_PER_COMMIT: usize = 4;

#[derive(Clone, Copy)]
pub(super) struct Upload {
    pub(super) slot: u32,
    pub(super) bytes: u64,
}

/// An upload that has been queued, and not yet seen to end.
pub(super) struct Flight {
    upload: Upload,
    /// The `consumed` event that the copy is waiting behind, until that is seen to be done.
    behind: Option<usize>,
    /// It began no sooner than the first of these, and ended no sooner than the second.
    begins_after: Instant,
    ends_after: Instant,
}

/// Counts a producer as asleep for as long as it lives.
pub(in crate::queue) struct Sleeper<'a>(&'a Transfer);

impl Drop for Sleeper<'_> {
    fn drop(&mut self) {
        self.0.state.lock().sleeping_producers -= 1;
    }
}

impl Transfer {
    /// Queues the first waiting upload if it has at most `most_bytes`, with the lock let go, and gives its bytes.
    pub(super) fn issue<'a>(
        &'a self,
        mut state: MutexGuard<'a, State>,
        most_bytes: u64,
    ) -> (MutexGuard<'a, State>, Option<u64>) {
        if state.is_issuing || state.error.is_some() || state.is_held_up() {
            return (state, None);
        }
        let Some(upload) = state.to_issue.pop_front_if(|upload| upload.bytes <= most_bytes) else {
            return (state, None);
        };
        let slot = &mut state.slots[upload.slot as usize];
        let is_gated = matches!(std::mem::take(&mut slot.gate), Gate::Consumed);
        let behind = (is_gated && !fault::skipped("queue.wait_consumed")).then_some(slot.turn);
        (slot.copy, slot.turn) = (Copy::Issuing, slot.turn ^ 1);
        state.is_issuing = true;
        drop(state);

        let (begins_after, mut is_ordered) = (Instant::now(), true);
        let queued = self.stream.device().while_current(&mut || {
            let events = &self.events[upload.slot as usize];
            is_ordered = behind.is_none_or(|turn| self.stream.wait(&events.consumed[turn]).is_ok());
            if !is_ordered {
                return Ok(());
            }
            let _spans = self.stream.spans("queue.upload", |label| {
                label.text("queue", &self.core.segment.label.name).number("bytes", upload.bytes)
            });
            self.memory.upload(&self.core, upload.slot, &self.stream)?;
            // A wait on an event that is not yet recorded waits for nothing, so it is recorded before it is published.
            self.stream.record(&events.copied)
        });

        let mut state = self.state.lock();
        state.is_issuing = false;
        match queued {
            Err(error) => self.fail(&mut state, error),
            Ok(()) if is_ordered => {
                state.slots[upload.slot as usize].copy = Copy::Issued;
                state.flights.push_back(Flight { upload, behind, begins_after, ends_after: Instant::now() });
            }
            // A whole capture can begin and end around the recording of the event, which then stands for nothing.
            Ok(()) => {
                state.gate_on_device(upload.slot);
                state.slots[upload.slot as usize].copy = Copy::Waiting;
                state.to_issue.push_front(upload);
                if state.slots[upload.slot as usize].given_back {
                    self.cancel(&mut state, upload.slot);
                }
            }
        }
        (state, Some(upload.bytes))
    }

    /// Drops the upload of a batch that was discarded before it began. The slot's gate stays for the next.
    pub(super) fn cancel(&self, state: &mut State, slot: u32) {
        state.to_issue.retain(|upload| upload.slot != slot);
        self.mark_landed(state, slot);
    }

    fn mark_landed(&self, state: &mut State, number: u32) {
        let slot = &mut state.slots[number as usize];
        slot.copy = Copy::Landed;
        if std::mem::take(&mut slot.given_back) {
            state.overdue -= 1;
            self.core.offer(number);
        }
    }

    /// Publishes the uploads that have ended, and says whether there were any.
    pub(super) fn land(&self, state: &mut State) -> bool {
        let before = state.flights.len();
        if state.error.is_none()
            && let Err(error) = self.land_ended(state)
        {
            self.fail(state, error);
        }
        // The statistics blame the copy while producers wait on it, and it does not wait on the consumer.
        let late = state.overdue > 0 && state.flights.front().is_none_or(|flight| flight.behind.is_none());
        self.core.segment.header().statistics.copies.0.late.store(late.into(), Relaxed);
        let any = state.flights.len() < before;
        if any {
            self.announce();
        }
        any
    }

    fn land_ended(&self, state: &mut State) -> Result<()> {
        let copies = &self.core.segment.header().statistics.copies.0;
        while let Some(flight) = state.flights.front_mut() {
            let (events, now) = (&self.events[flight.upload.slot as usize], Instant::now());
            if !events.copied.is_done()? {
                flight.ends_after = now;
                if let Some(turn) = flight.behind {
                    match events.consumed[turn].is_done()? {
                        true => flight.behind = None,
                        false => flight.begins_after = now,
                    }
                }
                break;
            }
            self.stream.device().gather_times();
            // An upload that nobody watched may have ended long ago.
            let ended = if state.watched > 0 { now } else { flight.ends_after };
            let began = state.latest_end.replace(ended).map_or(flight.begins_after, |end| end.max(flight.begins_after));
            let Upload { slot, bytes } = flight.upload;
            copies.batches.add(1);
            copies.bytes.add(bytes);
            copies.nanoseconds.add(ended.saturating_duration_since(began).as_nanos() as u64);
            state.flights.pop_front();
            state.watched = state.watched.saturating_sub(1);
            self.mark_landed(state, slot);
        }
        Ok(())
    }

    /// Has the copy thread see every upload in flight to its end.
    pub(super) fn hand_over(&self, state: &mut State) {
        if std::mem::replace(&mut state.watched, state.flights.len()) == 0 && state.watched > 0 {
            self.wake_copy_thread();
        }
    }

    /// Hands the uploads over if a producer that cannot look for itself may be waiting for one to end.
    pub(super) fn hand_over_if_overdue(&self, state: &mut State) {
        if state.overdue > 0 && (state.sleeping_producers > 0 || self.core.file.is_some()) {
            self.hand_over(state);
        }
    }

    /// Whether producers in this process call `upload_committed`. A stream that is a thread would be woken anyway.
    pub(in crate::queue) fn lets_producers_upload(&self) -> bool {
        self.stream.raw_for_library().is_some()
    }

    /// Queues the uploads of the small batches that are next in order, and wakes the copy thread only for others.
    pub(in crate::queue) fn upload_committed(&self) {
        let mut state = self.state.lock();
        self.pull(&mut state);
        for _ in 0..MAX_UPLOADS_PER_COMMIT {
            let issued;
            (state, issued) = self.issue(state, SMALL_BYTES);
            if issued.is_none() {
                break;
            }
        }
        // Whoever is queueing an upload just now comes here afterwards, or is the copy thread.
        if !state.to_issue.is_empty() && !state.is_issuing {
            self.wake_copy_thread();
        }
        self.hand_over_if_overdue(&mut state);
        drop(state);
        self.announce();
    }

    /// For a producer that finds no slot: frees those whose uploads have ended.
    pub(in crate::queue) fn free_slots(&self) {
        let state = &mut *self.state.lock();
        if state.overdue > 0 && state.watched == 0 {
            self.land(state);
        }
    }

    /// For a producer that is about to sleep until a slot is free.
    pub(in crate::queue) fn producer_sleeps(&self) -> Sleeper<'_> {
        let state = &mut *self.state.lock();
        state.sleeping_producers += 1;
        self.hand_over_if_overdue(state);
        Sleeper(self)
    }
}
