//! The endpoint that fills slots.

#![allow(unsafe_code)]

use std::os::fd::RawFd;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use super::borrowed::{BorrowedBatch, Release};
use super::copy::Copier;
use super::observer::{Observer, QueueRef};
use super::ring::{Claim, ClaimError, TicketState};
use super::segment::{QueueLabel, Segment};
use super::sharing::attachment::Attachment;
use super::statistics::Bottleneck;
use super::uploader::Uploader;
use super::waiter::{Backoff, Pause, WaitRecorder, Waiter};
use super::{batch, registry};
use crate::abi::{STOKER_BATCH_LAST, STOKER_BATCH_SKIP};
use crate::array::Array;
use crate::error::{Error, Result, bail, error};
use crate::log;
use crate::profile;
use crate::sys::{Timeout, fault, prefetch};

/// A smaller column takes less time to copy than to register as borrowed.
const MIN_BORROWED_BYTES: usize = 64 << 10;

/// Dropping a producer closes its endpoint, and the queue stays open for the others. A sequence number that it had
/// reserved is skipped, or redone if the queue has redo.
pub struct Producer {
    observer: Observer,
    /// The index of its process slot.
    process: u32,
    /// Whether it issues the uploads of small batches itself, in its commit.
    issues_uploads: bool,
    reserved: Option<Claim>,
    redos_seen: u32,
    /// The ticket after the latest that `reserve_at` gave.
    after_last_requested: u64,
    backoff: Backoff,
    copier: Copier,
}

/// A slot to fill in place before [`Producer::commit`].
pub struct Reservation<'a> {
    segment: &'a Segment,
    claim: Claim,
}

impl Reservation<'_> {
    /// The number of the batch that goes here.
    #[inline]
    pub fn sequence(&self) -> u64 {
        self.claim.sequence
    }

    /// Each column's memory, which still holds the slot's previous contents.
    #[inline]
    pub fn columns(&mut self) -> impl Iterator<Item = &mut [u8]> {
        let slot = self.segment.slot(self.claim.slot);
        // SAFETY: the columns lie apart within the slot, which is this producer's until it commits.
        self.segment
            .layout
            .slots
            .columns
            .iter()
            .map(move |column| unsafe { slice::from_raw_parts_mut(slot.add(column.offset), column.bytes) })
    }
}

impl Producer {
    /// Waits for the queue to exist, in this process or shared by another. No driver is touched.
    pub fn open(device: Option<&str>, name: &str, timeout: Timeout) -> Result<Self> {
        Self::new(registry::open(device, name, timeout, true)?)
    }

    /// Opens another process's unpublished queue. The caller keeps the descriptor.
    pub(crate) fn open_descriptor(descriptor: RawFd) -> Result<Self> {
        let label = QueueLabel { name: format!("descriptor {descriptor}"), device: "cpu0".to_owned() };
        let attachment = Attachment::from_descriptor(label.clone(), descriptor).map_err(|error| error.on(label))?;
        Self::new(QueueRef::Remote(Arc::new(attachment)))
    }

    fn new(queue: QueueRef) -> Result<Self> {
        let process = if let QueueRef::Remote(attachment) = &queue { attachment.process } else { 0 };
        queue.segment().process_slots()[process as usize].producers.fetch_add(1, SeqCst);
        let (backoff, copier) = (Backoff::from_flags(), Copier::new(&queue.segment().layout));
        let issues_uploads = queue.uploader().is_some_and(Uploader::lets_producers_upload);
        let producer = Self {
            observer: Observer::new(queue),
            process,
            issues_uploads,
            reserved: None,
            redos_seen: 0,
            after_last_requested: 0,
            backoff,
            copier,
        };
        if producer.segment().ring().is_closed() { Err(producer.observer.closed()) } else { Ok(producer) }
    }

    /// Gives the queue's name, state and statistics.
    pub(crate) fn observer(&self) -> &Observer {
        &self.observer
    }

    #[inline(always)]
    fn segment(&self) -> &Segment {
        self.observer.queue.segment()
    }

    /// Fails unless the queue has this many columns.
    #[inline(always)]
    pub(crate) fn check_column_count(&self, count: usize) -> Result<()> {
        batch::check_count(self.segment(), count)
    }

    /// Takes the next sequence number, or the lowest that awaits a redo, with its slot.
    #[inline(always)]
    pub(crate) fn reserve(&mut self, timeout: Timeout) -> Result<Reservation<'_>> {
        self.reserve_for(None, timeout)
    }

    /// Takes this sequence number with its slot, once the consumer is near enough for it to have one.
    pub(crate) fn reserve_at(&mut self, sequence: u64, timeout: Timeout) -> Result<Reservation<'_>> {
        self.reserve_for(Some(sequence), timeout)
    }

    #[inline(always)]
    fn reserve_for(&mut self, wanted: Option<u64>, timeout: Timeout) -> Result<Reservation<'_>> {
        let claim = self.claim(wanted, timeout)?;
        self.reserved = Some(claim);
        if wanted.is_some() {
            self.after_last_requested = claim.ticket + 1;
        }
        Ok(Reservation { segment: self.segment(), claim })
    }

    #[inline(always)]
    fn claim(&mut self, wanted: Option<u64>, timeout: Timeout) -> Result<Claim> {
        let segment = self.observer.queue.segment();
        if let Some(Claim { sequence, .. }) = self.reserved {
            bail!(State, "{}: this producer has reserved sequence {sequence}, and must commit it first", segment.label);
        }
        fault::point("queue.step.before_claim");
        let fast_claim =
            if wanted.is_none() { segment.ring().claim_at_tail(self.process, self.redos_seen) } else { None };
        let claim = match fast_claim {
            Some(claim) => claim,
            None => self.wait_for_claim(wanted, timeout)?,
        };
        fault::point("queue.step.claimed");
        if claim.slot as usize >= self.segment().layout.capacity {
            // Mark the ticket as lost, or the consumer would wait for it for ever.
            self.segment().ring().lose(claim.ticket, self.process);
            bail!(Peer, "{}: its shared memory is damaged: there is no slot {}", self.segment().label, claim.slot);
        }
        self.segment().prefetch(claim, prefetch::to_write);
        Ok(claim)
    }

    #[inline(never)]
    fn wait_for_claim(&mut self, wanted: Option<u64>, timeout: Timeout) -> Result<Claim> {
        let segment = self.observer.queue.segment();
        let (header, label) = (segment.header(), &segment.label);
        let recorder = WaitRecorder {
            waits: &header.statistics.producer_waits.0,
            span: "queue.wait_for_slot",
            among_producers: true,
        };
        let mut waiter = Waiter::new(segment, &header.freed, &mut self.backoff, Some(recorder), timeout);
        if wanted.is_none() {
            waiter.allow_single_wake();
        }
        let (mut pause, mut waiting_for_sequence, mut sleeper) = (Pause::Brief, None, None);
        let uploader = if self.issues_uploads { self.observer.queue.uploader() } else { None };
        loop {
            uploader.inspect(|uploader| uploader.reclaim_uploaded_slots());
            if let (Pause::Slept | Pause::Expired, QueueRef::Remote(attachment)) = (pause, &self.observer.queue)
                && attachment.close_if_orphaned()
            {
                log::emit!(Info, "{label}: its owner, process {}, has gone", attachment.owner);
            }
            let attempt = match wanted {
                None => segment.ring().claim(self.process, &mut self.redos_seen),
                Some(sequence) => segment.ring().claim_at(self.process, sequence),
            };
            match attempt {
                Ok(claim) => return Ok(claim),
                Err(ClaimError::Closed) => return Err(self.observer.closed()),
                Err(ClaimError::Taken) => {
                    bail!(State, "{label}: sequence {} is reserved already, or past", wanted.unwrap_or(0))
                }
                Err(ClaimError::Full) => self.observer.check_interrupt()?,
            }
            if pause == Pause::Expired {
                return Err(timed_out(segment, wanted, timeout));
            }
            if wanted.is_some() && pause == Pause::Slept {
                waiting_for_sequence.get_or_insert_with(|| {
                    CountGuard::new(&segment.process_slots()[self.process as usize].waiting_for_sequence)
                });
            }
            if let Some(uploader) = uploader.filter(|_| waiter.is_about_to_sleep()) {
                sleeper.get_or_insert_with(|| uploader.register_sleeping_producer());
            }
            pause = waiter.pause(|| header.statistics.bottleneck_when_full());
        }
    }

    /// Publishes the reserved slot. `columns` give the sizes, dtypes and shapes of what was written there.
    ///
    /// `flags` are `STOKER_BATCH_*`. A commit that is refused as wrong keeps its reservation.
    #[inline(always)]
    pub(crate) fn commit(&mut self, columns: &[Array<'_>], flags: u32) -> Result<()> {
        let segment = self.segment();
        let Some(claim) = self.reserved else {
            bail!(State, "{}: commit needs a reservation; reserve first", segment.label)
        };
        if self.check(columns, flags)? {
            let slot = segment.slot(claim.slot);
            for (index, (array, column)) in columns.iter().zip(&segment.layout.slots.columns).enumerate() {
                if !array.raw().data.is_null() && array.raw().data.cast() != slot.wrapping_add(column.offset) {
                    let why = error!(Argument, "its data is not the reserved slot's; commit does not copy, push does");
                    return Err(batch::column_error(segment, index, why));
                }
            }
            batch::record(segment, claim.slot, columns);
        }
        self.reserved = None;
        self.publish(claim, flags)
    }

    /// Checks a batch, and returns whether it has columns, which a skipped one has not.
    #[inline(always)]
    fn check(&self, columns: &[Array<'_>], flags: u32) -> Result<bool> {
        if flags & !(STOKER_BATCH_LAST | STOKER_BATCH_SKIP) != 0 {
            bail!(
                Argument,
                "{}: the batch's flags, {flags:#x}, have bits that are not STOKER_BATCH_*",
                self.segment().label
            );
        }
        if flags & STOKER_BATCH_SKIP != 0 { Ok(false) } else { batch::check(self.segment(), columns).map(|()| true) }
    }

    /// Checks a batch that is to be read from the caller's memory, and claims a slot for it.
    #[inline(always)]
    fn claim_for<'a>(
        &mut self,
        columns: &'a [Array<'a>],
        flags: u32,
        timeout: Timeout,
    ) -> Result<(Claim, &'a [Array<'a>])> {
        let segment = self.segment();
        if segment.redo {
            bail!(State, "{}: with STOKER_QUEUE_REDO, reserve says which batch is wanted; push cannot", segment.label);
        }
        let columns = if self.check(columns, flags)? { columns } else { &[] };
        if let Some(index) = columns.iter().position(|array| array.raw().data.is_null() && array.raw().size > 0) {
            return Err(batch::column_error(segment, index, error!(Argument, "its data is NULL")));
        }
        let claim = self.claim(None, timeout)?;
        batch::record(self.segment(), claim.slot, columns);
        Ok((claim, columns))
    }

    /// Copies a batch into the next slot.
    #[inline(always)]
    pub fn push(&mut self, columns: &[Array<'_>], flags: u32, timeout: Timeout) -> Result<()> {
        let (claim, columns) = self.claim_for(columns, flags, timeout)?;
        let segment = self.observer.queue.segment();
        let span = profile::span_with("queue.copy", move |label| {
            let bytes = columns.iter().map(|array| array.raw().size as u64).sum();
            label.text_bytes("queue", segment.label.name.as_bytes()).number("bytes", bytes)
        });
        let slot = segment.slot(claim.slot);
        for (array, column) in columns.iter().zip(&segment.layout.slots.columns) {
            // SAFETY: the size was checked against the column's, which is aligned. This producer holds the slot, so no
            // source overlaps it.
            unsafe { self.copier.copy(array.data(), slot.add(column.offset)) };
        }
        drop(span);
        self.publish(claim, flags)
    }

    /// As `push`, but the consumer may read the caller's memory itself.
    ///
    /// On success, `release` runs once the bytes have been read. If they were copied, it is returned for the caller to
    /// run.
    ///
    /// # Safety
    /// The columns' data stays valid and unchanged until `release` runs.
    pub(crate) unsafe fn push_borrowed(
        &mut self,
        columns: &[Array<'_>],
        flags: u32,
        timeout: Timeout,
        release: Release,
    ) -> Result<Option<Release>> {
        let aligned = |array: &Array<'_>| array.raw().data.addr().is_multiple_of(self.segment().layout.alignment);
        // The count comes first: a wrong one from C may reach past the caller's arrays, and `push` refuses it.
        let worth_borrowing = flags & STOKER_BATCH_SKIP == 0
            && self.check_column_count(columns.len()).is_ok()
            && columns.iter().all(aligned)
            && columns.iter().any(|array| array.raw().size >= MIN_BORROWED_BYTES);
        let pipeline = match &self.observer.queue {
            QueueRef::Local(pipeline) if worth_borrowing && pipeline.uploader().is_none() => pipeline.clone(),
            _ => return self.push(columns, flags, timeout).map(|()| Some(release)),
        };
        let (claim, columns) = self.claim_for(columns, flags, timeout)?;
        let columns = columns.iter().map(|array| array.raw().data.expose_provenance()).collect();
        pipeline.host.borrowed.insert(claim.slot, BorrowedBatch { columns, release });
        if self.try_publish(claim, flags) {
            return Ok(None);
        }
        let release = pipeline.host.borrowed.remove(claim.slot);
        self.discard(claim).map(|()| release)
    }

    #[inline(always)]
    fn publish(&self, claim: Claim, flags: u32) -> Result<()> {
        if self.try_publish(claim, flags) { Ok(()) } else { self.discard(claim) }
    }

    #[inline(always)]
    fn try_publish(&self, claim: Claim, flags: u32) -> bool {
        let segment = self.segment();
        fault::point("queue.step.before_commit");
        let published =
            !segment.ring().refuses(claim.ticket) && segment.ring().commit(claim.ticket, self.process, flags);
        fault::point("queue.step.committed");
        if self.issues_uploads {
            self.upload()
        } else {
            segment.notify(&segment.header().filled)
        }
        published
    }

    #[inline(never)]
    fn upload(&self) {
        self.observer.queue.uploader().inspect(|uploader| uploader.upload_committed());
    }

    /// Releases a slot whose batch will not be delivered. It is not an error if a reset discarded the batch.
    #[cold]
    fn discard(&self, claim: Claim) -> Result<()> {
        let (segment, ring) = (self.segment(), self.segment().ring());
        let refused = ring.refuses(claim.ticket);
        // A failed queue can be reset, and then needs the slot.
        if !ring.commit(claim.ticket, self.process, STOKER_BATCH_SKIP) {
            self.return_voided_slot(claim);
        }
        segment.notify_all(&segment.header().filled);
        if refused { Err(self.observer.closed()) } else { Ok(()) }
    }

    /// Tells the owner that a slot whose ticket was voided is no longer being written.
    fn return_voided_slot(&self, claim: Claim) {
        fault::point("queue.step.before_slot_return");
        self.segment().record(claim.slot).0.store(1, SeqCst);
        if let QueueRef::Local(pipeline) = &self.observer.queue {
            pipeline.host.reclaim_slots();
        }
    }

    /// Ends the queue at this producer's reservation, or else at the next number. It never waits.
    ///
    /// The consumer gets the batches before that, then `message`, and then finds the queue closed until a reset.
    pub fn fail(&mut self, message: &str) -> Result<()> {
        let reserved = self.reserved.take();
        let (segment, ring) = (self.segment(), self.segment().ring());
        let ours = reserved.filter(|claim| ring.state(claim.ticket) == TicketState::Writing { process: self.process });
        let closed = ring.is_closed();
        if !closed {
            segment.header().failures.publish(
                ring,
                ours.map_or_else(|| ring.first_unclaimed().0.max(self.after_last_requested), |claim| claim.ticket),
                message,
            );
        }
        if let Some(claim) = reserved {
            let _ = self.discard(claim);
        }
        segment.notify_everyone();
        if closed { Err(self.observer.closed()) } else { Ok(()) }
    }
}

/// Adds one to a count for as long as it lives.
struct CountGuard<'a>(&'a AtomicU32);

impl<'a> CountGuard<'a> {
    fn new(count: &'a AtomicU32) -> Self {
        count.fetch_add(1, SeqCst);
        Self(count)
    }
}

impl Drop for CountGuard<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

#[cold]
fn timed_out(segment: &Segment, wanted: Option<u64>, timeout: Timeout) -> Error {
    let (label, capacity) = (&segment.label, segment.layout.capacity);
    let milliseconds = timeout.unwrap_or(Duration::MAX).as_millis();
    let stage = match segment.header().statistics.bottleneck_when_full() {
        Bottleneck::Copy => "the copy to the device",
        _ => "the consumer",
    };
    match wanted {
        Some(sequence) if segment.ring().has_free() => error!(
            Timeout,
            "{label}: no slot for sequence {sequence} within {milliseconds} ms; the slow stage is the producers: \
             an earlier number has not been reserved"
        ),
        _ => error!(
            Timeout,
            "{label}: all {capacity} slots stayed in use for {milliseconds} ms; the slow stage is {stage}"
        ),
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        let (segment, ring) = (self.segment(), self.segment().ring());
        let mut skipped = None;
        match self.reserved {
            None => {}
            Some(claim) if segment.redo => {
                if !ring.redo(claim.ticket, self.process) {
                    self.return_voided_slot(claim);
                }
                segment.notify_all(&segment.header().freed);
            }
            Some(claim) if self.try_publish(claim, STOKER_BATCH_SKIP) => skipped = Some(claim.sequence),
            Some(claim) => _ = self.discard(claim),
        }
        fault::point("queue.step.before_close");
        segment.process_slots()[self.process as usize].producers.fetch_sub(1, SeqCst);
        segment.notify_all(&segment.header().filled);
        if let Some(sequence) = skipped {
            log::emit!(
                Warn,
                "{}: a producer was released without committing sequence {sequence}, which is skipped",
                segment.label
            );
        }
    }
}
