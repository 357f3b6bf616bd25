//! Issuing uploads on the copy stream, and polling for their end.
//!
//! The copy thread does both, unless a thread that is already awake can. A producer in this process issues its own
//! small batch. That upload is then polled by whichever thread next needs it to have ended, and is delegated to the
//! copy thread only when that thread would otherwise sleep.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::Uploader;
use super::state::{InFlight, ReuseBarrier, Upload, UploadState, UploaderState};
use crate::error::Result;
use crate::sys::fault;
use crate::sys::lock::MutexGuard;

/// An upload of up to this takes about as long as waking a thread does.
pub(super) const SMALL_UPLOAD_BYTES: u64 = 2 << 20;
/// The most uploads that one commit issues, so that other producers' batches cannot keep a producer busy.
const MAX_UPLOADS_PER_COMMIT: usize = 4;

/// Counts a producer as asleep for as long as it lives.
pub(in crate::queue) struct SleepingProducer<'a>(&'a Uploader);

impl Drop for SleepingProducer<'_> {
    fn drop(&mut self) {
        self.0.state.lock().sleeping_producers -= 1;
    }
}

impl Uploader {
    /// Issues the first waiting upload if it has at most `max_bytes`, and returns its size. The lock is released during
    /// the driver's calls.
    pub(super) fn issue<'a>(
        &'a self,
        mut state: MutexGuard<'a, UploaderState>,
        max_bytes: u64,
    ) -> (MutexGuard<'a, UploaderState>, Option<u64>) {
        if state.is_issuing || state.error.is_some() || state.is_blocked() {
            return (state, None);
        }
        let Some(upload) = state.to_issue.pop_front_if(|upload| upload.bytes <= max_bytes) else {
            return (state, None);
        };
        let slot = &mut state.slots[upload.slot as usize];
        let has_barrier = matches!(std::mem::take(&mut slot.barrier), ReuseBarrier::ConsumedEvent);
        let waits_for = (has_barrier && !fault::skipped("queue.wait_consumed")).then_some(slot.event_index);
        (slot.upload, slot.event_index) = (UploadState::Issuing, slot.event_index ^ 1);
        state.is_issuing = true;
        drop(state);

        let (begins_after, mut is_ordered) = (Instant::now(), true);
        let queued = self.stream.device().while_current(&mut || {
            let events = &self.events[upload.slot as usize];
            is_ordered = waits_for.is_none_or(|event_index| self.stream.wait(&events.consumed[event_index]).is_ok());
            if !is_ordered {
                return Ok(());
            }
            let _spans = self.stream.spans("queue.upload", |label| {
                label.text("queue", &self.host.segment.label.name).number("bytes", upload.bytes)
            });
            self.device_slots.upload(&self.host, upload.slot, &self.stream)?;
            // Waiting for an unrecorded event waits for nothing, so record it before the upload becomes `Issued`.
            self.stream.record(&events.copied)
        });

        let mut state = self.state.lock();
        state.is_issuing = false;
        match queued {
            Err(error) => self.fail(&mut state, error),
            Ok(()) if is_ordered => {
                state.slots[upload.slot as usize].upload = UploadState::Issued;
                state.in_flight.push_back(InFlight { upload, waits_for, begins_after, ends_after: Instant::now() });
            }
            // A whole graph capture began and ended around the recording of `consumed`, which made that event invalid.
            // Wait for the whole device instead.
            Ok(()) => {
                state.set_device_barrier(upload.slot);
                state.slots[upload.slot as usize].upload = UploadState::Waiting;
                state.to_issue.push_front(upload);
                if state.slots[upload.slot as usize].is_released {
                    self.cancel(&mut state, upload.slot);
                }
            }
        }
        (state, Some(upload.bytes))
    }

    /// Drops the upload of a batch that was discarded before it began. The slot's barrier stays for its next upload.
    pub(super) fn cancel(&self, state: &mut UploaderState, slot: u32) {
        state.to_issue.retain(|upload| upload.slot != slot);
        self.mark_done(state, slot);
    }

    fn mark_done(&self, state: &mut UploaderState, number: u32) {
        let slot = &mut state.slots[number as usize];
        slot.upload = UploadState::Done;
        if std::mem::take(&mut slot.is_released) {
            state.released_early -= 1;
            self.host.offer(number);
        }
    }

    /// Marks the uploads that have ended as done, and returns whether there were any.
    pub(super) fn poll_uploads(&self, state: &mut UploaderState) -> bool {
        let before = state.in_flight.len();
        if state.error.is_none()
            && let Err(error) = self.complete_ended(state)
        {
            self.fail(state, error);
        }
        // The copy is the bottleneck while producers wait for it and it is not itself waiting for the consumer.
        let late = state.released_early > 0 && state.in_flight.front().is_none_or(|oldest| oldest.waits_for.is_none());
        self.host.segment.header().statistics.copies.0.late.store(late.into(), Relaxed);
        let any = state.in_flight.len() < before;
        if any {
            self.wake_consumer();
        }
        any
    }

    fn complete_ended(&self, state: &mut UploaderState) -> Result<()> {
        let copies = &self.host.segment.header().statistics.copies.0;
        while let Some(oldest) = state.in_flight.front_mut() {
            let (events, now) = (&self.events[oldest.upload.slot as usize], Instant::now());
            if !events.copied.is_done()? {
                oldest.ends_after = now;
                if let Some(event_index) = oldest.waits_for {
                    match events.consumed[event_index].is_done()? {
                        true => oldest.waits_for = None,
                        false => oldest.begins_after = now,
                    }
                }
                break;
            }
            self.stream.device().collect_timings();
            // An upload that no thread was polling may have ended long ago.
            let ended = if state.polled_by_thread > 0 { now } else { oldest.ends_after };
            let began = state.latest_end.replace(ended).map_or(oldest.begins_after, |end| end.max(oldest.begins_after));
            let Upload { slot, bytes } = oldest.upload;
            copies.batches.add(1);
            copies.bytes.add(bytes);
            copies.nanoseconds.add(ended.saturating_duration_since(began).as_nanos() as u64);
            state.in_flight.pop_front();
            state.polled_by_thread = state.polled_by_thread.saturating_sub(1);
            self.mark_done(state, slot);
        }
        Ok(())
    }

    /// Has the copy thread poll every upload in flight until it ends.
    pub(super) fn delegate_polling(&self, state: &mut UploaderState) {
        if std::mem::replace(&mut state.polled_by_thread, state.in_flight.len()) == 0 && state.polled_by_thread > 0 {
            self.wake_copy_thread();
        }
    }

    /// Delegates polling if a producer that cannot poll, being asleep or in another process, may be waiting for an
    /// upload.
    pub(super) fn delegate_polling_if_needed(&self, state: &mut UploaderState) {
        if state.released_early > 0 && (state.sleeping_producers > 0 || self.host.file.is_some()) {
            self.delegate_polling(state);
        }
    }

    /// Whether producers in this process call `upload_committed`. It gains nothing if the stream is a thread, which
    /// would have to be woken anyway.
    pub(in crate::queue) fn lets_producers_upload(&self) -> bool {
        self.stream.raw_for_library().is_some()
    }

    /// Issues the uploads of the small batches that are next in order, and wakes the copy thread only for larger ones.
    pub(in crate::queue) fn upload_committed(&self) {
        let mut state = self.state.lock();
        self.dequeue_all(&mut state);
        for _ in 0..MAX_UPLOADS_PER_COMMIT {
            let issued;
            (state, issued) = self.issue(state, SMALL_UPLOAD_BYTES);
            if issued.is_none() {
                break;
            }
        }
        // A thread that is issuing an upload now either makes this check afterwards, or is the copy thread.
        if !state.to_issue.is_empty() && !state.is_issuing {
            self.wake_copy_thread();
        }
        self.delegate_polling_if_needed(&mut state);
        drop(state);
        self.wake_consumer();
    }

    /// Called by a producer that finds no free slot. It offers the released slots whose uploads have ended.
    pub(in crate::queue) fn reclaim_uploaded_slots(&self) {
        let state = &mut *self.state.lock();
        if state.released_early > 0 && state.polled_by_thread == 0 {
            self.poll_uploads(state);
        }
    }

    /// Called by a producer that is about to sleep until a slot is free.
    pub(in crate::queue) fn register_sleeping_producer(&self) -> SleepingProducer<'_> {
        let state = &mut *self.state.lock();
        state.sleeping_producers += 1;
        self.delegate_polling_if_needed(state);
        SleepingProducer(self)
    }
}
