//! The upload stage of a queue on an accelerator. `docs/architecture.md` lists a batch's steps through it.
//!
//! Host slot *n* is copied to device slot *n*, so a committed batch always has a destination. Two events for each slot
//! keep that safe: the consumer's work waits for `copied`, and the slot's next upload waits for `consumed`. The host
//! slot goes back to the producers once its upload has ended and the consumer has released it.
//!
//! This file has the consumer's side. `uploads` issues the copies and polls them, `copy_thread` does that in the
//! background, and `reuse` decides what a slot's next upload waits for.

mod copy_thread;
mod device_slots;
mod reuse;
mod state;
mod uploads;

use std::sync::Arc;

use self::device_slots::DeviceSlots;
use self::state::{Readers, ReuseBarrier, SlotState, Upload, UploadState, UploaderState};
use super::bound_stream::order_after_previous;
use super::host_queue::{Dequeued, HostQueue, Payload};
use super::options::Options;
use super::ring::{Next, TicketState};
use crate::device::{CAPTURE_POLL, Device, Event, Stream};
use crate::error::{Error, Result, bail};
use crate::sys::lock::Mutex;
use crate::sys::thread::Joinable;
use crate::sys::{Timeout, fault};

struct SlotEvents {
    copied: Event,
    /// Used alternately, since an upload in flight may still be waiting for the previous one.
    consumed: [Event; 2],
}

pub(super) struct Uploader {
    state: Mutex<UploaderState>,
    events: Box<[SlotEvents]>,
    /// The copy stream.
    stream: Stream,
    /// Declared before `host`, whose slots it may have pinned.
    device_slots: DeviceSlots,
    host: Arc<HostQueue>,
}

impl Uploader {
    pub(super) fn start(
        host: &Arc<HostQueue>,
        device: &Device,
        options: &Options<'_>,
    ) -> Result<(Arc<Self>, Joinable)> {
        let capacity = host.segment.layout.capacity;
        let event = || device.create_event();
        let events = |_| Ok(SlotEvents { copied: event()?, consumed: [event()?, event()?] });
        let stream = device.create_stream()?;
        let uploader = Arc::new(Self {
            device_slots: DeviceSlots::new(&host.segment, &stream, options)?,
            state: Mutex::new(UploaderState {
                slots: (0..capacity).map(|_| SlotState::default()).collect(),
                ..UploaderState::default()
            }),
            events: (0..capacity).map(events).collect::<Result<_>>()?,
            stream,
            host: host.clone(),
        });
        let served = uploader.clone();
        let thread = Joinable::start(c"stoker-copy", move || copy_thread::run(&served));
        Ok((uploader, thread.map_err(|cause| Error::io("cannot start its copy thread", &cause))?))
    }

    /// Whether batches take an extra copy on the host, because the shared slots could not be pinned.
    pub(super) fn is_staged(&self) -> bool {
        self.device_slots.is_staged()
    }

    /// Moves every committed or lost ticket from the ring to `dequeued`, with an upload for each batch. Returns why the
    /// next ticket cannot be taken.
    fn dequeue_all(&self, state: &mut UploaderState) -> Next<Dequeued> {
        let address_of = |slot, column: usize| match self.host.on_host[column] {
            true => self.host.host_address(slot, column),
            false => self.device_slots.device_address(slot, column),
        };
        loop {
            let item = match self.host.take(address_of) {
                Next::Ready(item) => item,
                after => return after,
            };
            if let Payload::Batch { .. } = item.payload {
                let slot = item.claim.slot;
                let columns = self.host.views.get(slot).iter().zip(&self.host.on_host);
                let bytes = columns.filter(|(_, on_host)| !**on_host).map(|(array, _)| array.size as u64).sum();
                state.slots[slot as usize].upload = UploadState::Waiting;
                state.to_issue.push_back(Upload { slot, bytes });
            }
            state.dequeued.push_back(item);
        }
    }

    /// Wakes the consumer. The state's lock orders the change against the consumer's `prepare_wait`.
    fn wake_consumer(&self) {
        self.host.segment.notify(&self.host.segment.upload_progress);
    }

    /// Call this with the state locked, which orders the change against the copy thread's `prepare_wait`.
    fn wake_copy_thread(&self) {
        self.host.segment.notify(&self.host.segment.header().filled);
    }

    /// Closes the queue. The consumer is told why, and the copy thread logs it.
    #[cold]
    fn fail(&self, state: &mut UploaderState, error: Error) {
        let label = &self.host.segment.label;
        state.error.get_or_insert_with(|| error.on(format_args!("{label}: the copy to the device failed")));
        self.host.close();
    }

    /// Takes the oldest ticket for the consumer. A batch is ready once the consumer's work can safely read it.
    pub(super) fn take(&self) -> Result<Next<Dequeued>> {
        let state = &mut *self.state.lock();
        let after = self.dequeue_all(state);
        let Some(&item) = state.dequeued.front() else { return state.error.clone().map_or(Ok(after), Err) };
        if matches!(item.payload, Payload::Batch { .. }) && !self.order_readers(state, item.claim.slot)? {
            return Ok(Next::Pending(item.claim, TicketState::Uploading));
        }
        state.dequeued.pop_front();
        Ok(Next::Ready(item))
    }

    /// Whether `front` can return its batch again. It cannot if the stream was unbound before the upload ended.
    pub(super) fn is_still_readable(&self, slot: u32) -> Result<bool> {
        self.order_readers(&mut self.state.lock(), slot)
    }

    /// Orders the consumer's coming work after a slot's upload: the bound stream waits for `copied`, or the upload has
    /// ended. Returns false if the consumer's thread has to wait.
    fn order_readers(&self, state: &mut UploaderState, number: u32) -> Result<bool> {
        let (label, copied) = (&self.host.segment.label, &self.events[number as usize].copied);
        let is_ordered = match (state.slots[number as usize].upload, &state.error, &state.bound) {
            (UploadState::Done, ..) => true,
            (_, Some(_), _) | (UploadState::Issuing, ..) => false,
            (UploadState::Waiting, ..) => self.request_upload(state).map(|()| false)?,
            (UploadState::Issued, None, Some(_)) if fault::skipped("queue.wait_copied") => true,
            (UploadState::Issued, None, Some(stream))
                if stream.try_wait(copied).map_err(|error| error.on(label))? =>
            {
                true
            }
            (UploadState::Issued, ..) => {
                state.polled_by_thread == 0
                    && self.poll_uploads(state)
                    && state.slots[number as usize].upload == UploadState::Done
            }
        };
        if !is_ordered {
            return state.error.clone().map_or(Ok(false), Err);
        }
        let slot = &mut state.slots[number as usize];
        // A barrier here was left by an earlier consumer, whose stream is no longer known.
        let only_bound =
            state.bound.is_some() && slot.readers != Readers::Anywhere && matches!(slot.barrier, ReuseBarrier::None);
        slot.readers = if only_bound { Readers::OnBoundStream } else { Readers::Anywhere };
        Ok(true)
    }

    /// Called when the consumer's next batch is the first waiting upload. It fails if that upload waits for a graph
    /// capture on the consumer's own stream, which would be a deadlock.
    fn request_upload(&self, state: &mut UploaderState) -> Result<()> {
        match self.fence_device_if_needed(state) {
            Ok(true) => self.wake_copy_thread(),
            Ok(false) => {}
            Err(error) => self.fail(state, error),
        }
        if self.awaits_capture(state) && state.bound.as_ref().is_some_and(Stream::is_capturing) {
            bail!(
                State,
                "{}: its stream is capturing a graph, and the next batch cannot be uploaded before that has ended; \
                 end the capture first",
                self.host.segment.label
            );
        }
        Ok(())
    }

    /// Called by a thread that is about to sleep until an upload has ended. Returns the longest that it may sleep.
    pub(super) fn before_sleep(&self) -> Timeout {
        let state = &mut *self.state.lock();
        self.delegate_polling(state);
        (state.device_fences.is_deferred && state.is_blocked()).then_some(CAPTURE_POLL)
    }

    /// Whether the next upload waits for a graph capture to end.
    pub(super) fn is_deferred(&self) -> bool {
        self.awaits_capture(&self.state.lock())
    }

    /// Fails if the consumer's work has only been captured, since the slot would be reused before that runs.
    pub(super) fn check_pop(&self) -> Result<()> {
        if self.state.lock().bound.as_ref().is_some_and(Stream::is_capturing) {
            bail!(
                State,
                "{}: its stream is capturing a graph, whose work has not run; pop after the graph's launch, or take \
                 the batch and hold it for as long as the graph reads it",
                self.host.segment.label
            );
        }
        Ok(())
    }

    /// Makes a stream other than the bound one wait for the upload of a delivered batch.
    pub(super) fn order_after_upload(&self, slot: u32, stream: &Stream) -> Result<()> {
        let is_done = self.state.lock().slots[slot as usize].upload == UploadState::Done;
        if is_done { Ok(()) } else { stream.wait(&self.events[slot as usize].copied) }
    }

    pub(super) fn release_slot(&self, slot: u32) {
        self.release_locked(&mut self.state.lock(), slot);
    }

    fn release_locked(&self, state: &mut UploaderState, number: u32) {
        self.set_barrier(state, number);
        let slot = &mut state.slots[number as usize];
        if slot.upload == UploadState::Done {
            return self.host.offer(number);
        }
        slot.is_released = true;
        state.released_early += 1;
        match slot.upload {
            UploadState::Waiting => self.cancel(state, number),
            _ if state.polled_by_thread == 0 => _ = self.poll_uploads(state),
            _ => {}
        }
        self.delegate_polling_if_needed(state);
    }

    pub(super) fn bind(&self, stream: Option<Stream>) -> Result<()> {
        let mut state = self.state.lock();
        match &stream {
            Some(stream) => order_after_previous(state.bound.as_ref(), stream)?,
            None => {
                let UploaderState { slots, bound, .. } = &mut *state;
                for slot in slots.iter_mut().filter(|slot| slot.readers != Readers::None) {
                    slot.readers = Readers::Anywhere;
                    bound.iter().for_each(Stream::keep_capture_visible);
                }
            }
        }
        let _previous = std::mem::replace(&mut state.bound, stream);
        drop(state);
        Ok(())
    }

    /// Called when a consumer is dropped with a batch at its front, on which it can queue no more work.
    pub(super) fn end_reads_on_bound_stream(&self, slot: u32) {
        let state = &mut *self.state.lock();
        if state.slots[slot as usize].readers == Readers::OnBoundStream {
            self.set_barrier(state, slot);
        }
    }

    pub(super) fn reset(&self, sequence: u64) -> Result<()> {
        let state = &mut *self.state.lock();
        let batches = state.dequeued.iter().filter(|item| matches!(item.payload, Payload::Batch { .. })).count();
        let voided = self.host.reset(sequence, batches as u64)?;
        let taken = std::mem::take(&mut state.dequeued).into_iter().map(|item| item.claim.slot);
        state.to_issue.clear();
        taken.chain(voided).for_each(|slot| self.release_locked(state, slot));
        Ok(())
    }

    /// Polls the uploads in flight, so that the statistics count those that have ended.
    pub(super) fn update_statistics(&self) {
        self.poll_uploads(&mut self.state.lock());
    }

    /// How many committed batches are on their way to the device. Those that wait for the consumer to ask for them do
    /// not count.
    pub(super) fn copies_left(&self) -> usize {
        let state = &mut *self.state.lock();
        self.dequeue_all(state);
        self.poll_uploads(state);
        let awaits_consumer = state.is_blocked() && self.stream.device().has_captures();
        let waiting = if awaits_consumer { 0 } else { state.to_issue.len() };
        if state.error.is_some() { 0 } else { waiting + usize::from(state.is_issuing) + state.in_flight.len() }
    }

    /// Tells the copy thread to end, and to free the slots once the device has finished with them. Returns false if a
    /// graph capture must end first.
    pub(super) fn stop(self: Arc<Self>) -> bool {
        let (host, mut state) = (self.host.clone(), self.state.lock());
        state.last_fence = self.needs_last_fence(&state).then(|| self.stream.device().fence());
        let fences = state
            .slots
            .iter()
            .filter_map(|slot| if let ReuseBarrier::Deferred(fence) = &slot.barrier { Some(fence) } else { None });
        let is_deferred = fences.chain(state.last_fence.iter().flatten()).any(Event::awaits_capture);
        state.stopping = true;
        drop(state);
        drop(self);
        host.segment.notify_all(&host.segment.header().filled);
        !is_deferred
    }
}
