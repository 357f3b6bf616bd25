//! The queue in host memory, as the owner's process sees it: taking committed batches from the ring, and giving their
//! slots back to the producers. `recovery` has the slow paths.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::batch::{Batch, ColumnViews};
use super::borrowed::{BorrowedBatches, Release};
use super::incidents::IncidentLog;
use super::ring::{Claim, Next, RingOwner};
use super::segment::Segment;
use super::slot_mappings::SlotMappings;
use crate::abi::{STOKER_BATCH_LAST, STOKER_BATCH_SKIP};
use crate::error::{Error, Result};
use crate::sys::lock::Mutex;
use crate::sys::prefetch;
use crate::sys::shared_file::SharedFile;

/// A ticket that has left the ring. Whoever has it must release its slot.
#[derive(Clone, Copy)]
pub(super) struct Dequeued {
    pub(super) claim: Claim,
    pub(super) payload: Payload,
    pub(super) ends_epoch: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Payload {
    Batch {
        bytes: u64,
    },
    Skipped,
    /// The incident log has the reason.
    Lost,
}

/// The handles, the copy thread and the peer monitor share this, so it can outlive the last handle.
pub(super) struct HostQueue {
    pub(super) segment: Segment,
    pub(super) ring_owner: RingOwner,
    pub(super) views: ColumnViews,
    /// For each column, whether the consumer reads it in host memory.
    pub(super) on_host: Box<[bool]>,
    pub(super) borrowed: BorrowedBatches,
    pub(super) incidents: Mutex<IncidentLog>,
    /// These two mirror the incident log, so that the consumer need not lock it when it is empty.
    pub(super) has_death_notices: AtomicBool,
    pub(super) has_voided_writers: AtomicBool,
    /// The first ticket after the latest reset.
    pub(super) reset_ticket: AtomicU64,
    /// Tells the caller that the memory that it supplied is no longer in use.
    pub(super) on_drop: Mutex<Option<Release>>,
    /// These two are set only for a shared queue.
    pub(super) file: Option<Arc<SharedFile>>,
    pub(super) mappings: Option<SlotMappings>,
}

impl HostQueue {
    pub(super) fn new(segment: Segment, file: Option<SharedFile>, on_host: Box<[bool]>) -> Result<Self> {
        let file = file.map(Arc::new);
        Ok(Self {
            mappings: file.clone().map(|file| SlotMappings::new(&segment, file)),
            ring_owner: RingOwner::new(segment.ring(), segment.layout.capacity as u32),
            views: ColumnViews::new(&segment)?,
            segment,
            on_host,
            borrowed: BorrowedBatches::default(),
            incidents: Mutex::default(),
            has_death_notices: AtomicBool::new(false),
            has_voided_writers: AtomicBool::new(false),
            reset_ticket: AtomicU64::new(0),
            on_drop: Mutex::new(None),
            file,
        })
    }

    /// Where a column of a filled slot is in host memory.
    #[inline(always)]
    pub(super) fn host_address(&self, slot: u32, column: usize) -> *mut u8 {
        let borrowed = if self.borrowed.any() { self.borrowed.address(slot, column) } else { None };
        borrowed
            .unwrap_or_else(|| self.segment.slot(slot).wrapping_add(self.segment.layout.slots.columns[column].offset))
    }

    /// Takes the oldest ticket if it is committed or lost. `address_of` gives the address at which the consumer will
    /// read a slot's column: `host_address` on the CPU, or a device address.
    pub(super) fn take(&self, address_of: impl Fn(u32, usize) -> *mut u8) -> Next<Dequeued> {
        self.ring_owner.take(self.segment.ring()).map(|(claim, flags)| match flags {
            Some(flags) => self.load_record(claim, flags, address_of),
            None => Dequeued { claim, payload: Payload::Lost, ends_epoch: false },
        })
    }

    /// The fast path of `take`, for a committed ticket on the CPU.
    #[inline(always)]
    pub(super) fn take_ready(&self) -> Option<Dequeued> {
        let (claim, flags) = self.ring_owner.take_ready(self.segment.ring())?;
        self.segment.prefetch(claim, prefetch::to_read);
        Some(self.load_record(claim, flags, |slot, column| self.host_address(slot, column)))
    }

    /// Copies a committed slot's record into `views`. A record that fails its check makes the batch a lost one.
    #[inline(always)]
    fn load_record(&self, claim: Claim, flags: u32, address_of: impl Fn(u32, usize) -> *mut u8) -> Dequeued {
        let payload = if flags & STOKER_BATCH_SKIP != 0 {
            Payload::Skipped
        } else {
            match self.views.load(&self.segment, claim.slot, |column| address_of(claim.slot, column)) {
                Ok(bytes) => Payload::Batch { bytes },
                Err(why) => {
                    self.record_damage(claim.ticket, claim.sequence, why);
                    Payload::Lost
                }
            }
        };
        Dequeued { claim, payload, ends_epoch: flags & STOKER_BATCH_LAST != 0 }
    }

    #[cold]
    fn record_damage(&self, ticket: u64, sequence: u64, why: Error) {
        let description = format!("sequence {sequence} was damaged in shared memory ({why})");
        self.incidents.lock().record_loss(ticket, description);
    }

    /// The batch in a slot that has been taken and not yet released.
    #[inline(always)]
    pub(super) fn batch(&self, claim: Claim) -> Batch<'_> {
        Batch { sequence: claim.sequence, columns: self.views.get(claim.slot), on_host: &self.on_host }
    }

    /// Gives the producers a slot that nothing reads any more.
    #[inline(always)]
    pub(super) fn offer(&self, slot: u32) {
        self.ring_owner.offer(self.segment.ring(), slot);
        self.segment.notify(&self.segment.header().freed);
    }

    /// As `offer`, for a slot that may have a borrowed batch. That runs the release callback, so hold no lock.
    #[inline(always)]
    pub(super) fn recycle(&self, slot: u32) {
        let release = if self.borrowed.any() { self.borrowed.remove(slot) } else { None };
        self.offer(slot);
        if let Some(release) = release {
            release();
        }
    }
}

impl Drop for HostQueue {
    fn drop(&mut self) {
        if let Some(release) = self.on_drop.get_mut().take() {
            release();
        }
    }
}
