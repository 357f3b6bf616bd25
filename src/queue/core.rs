//! The state in the owner's process, and its fast path: taking batches from the ring and giving slots back.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::batch::Views;
use super::ledger::Ledger;
use super::loan::{Loans, Release};
use super::mapped::SlotMappings;
use super::ring::{Claim, Keeper, Next, Stage};
use super::segment::Segment;
use crate::abi::{STOKER_BATCH_LAST, STOKER_BATCH_SKIP};
use crate::error::Result;
use crate::sys::lock::Mutex;
use crate::sys::prefetch;
use crate::sys::shared_file::SharedFile;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Content {
    Batch {
        bytes: u64,
    },
    Skipped,
    /// The ledger says why.
    Lost,
}

/// A ticket that has left the ring. Whoever has it must see that its slot is recycled.
#[derive(Clone, Copy)]
pub(super) struct Item {
    pub(super) claim: Claim,
    pub(super) content: Content,
    pub(super) last: bool,
}

/// What comes next for the consumer.
#[derive(Clone, Copy)]
pub(super) enum Arrival {
    Item(Item),
    /// This ticket has not been committed.
    Pending(Claim, Stage),
    /// This ticket is on its way to the device.
    Copying(Claim),
    Failed,
    Closed,
}

pub(super) struct Core {
    pub(super) segment: Segment,
    pub(super) keeper: Keeper,
    pub(super) views: Views,
    /// For each column, whether the consumer finds it in host memory.
    pub(super) on_host: Box<[bool]>,
    pub(super) loans: Loans,
    pub(super) ledger: Mutex<Ledger>,
    /// These two mirror the ledger, so that the consumer need not lock it to find nothing there.
    pub(super) has_notices: AtomicBool,
    pub(super) has_strays: AtomicBool,
    /// The first ticket after the latest reset.
    pub(super) floor: AtomicU64,
    /// Tells the caller that its memory is no longer in use.
    pub(super) on_drop: Mutex<Option<Release>>,
    pub(super) file: Option<Arc<SharedFile>>,
    pub(super) mappings: Option<SlotMappings>,
}

impl Core {
    pub(super) fn new(segment: Segment, file: Option<SharedFile>, on_host: Box<[bool]>) -> Result<Self> {
        let file = file.map(Arc::new);
        Ok(Self {
            mappings: file.clone().map(|file| SlotMappings::new(&segment, file)),
            keeper: Keeper::new(segment.ring(), segment.layout.capacity as u32),
            views: Views::new(&segment)?,
            segment,
            on_host,
            loans: Loans::default(),
            ledger: Mutex::default(),
            has_notices: AtomicBool::new(false),
            has_strays: AtomicBool::new(false),
            floor: AtomicU64::new(0),
            on_drop: Mutex::new(None),
            file,
        })
    }

    /// Where a column of a filled slot is in host memory.
    #[inline(always)]
    pub(super) fn host_address(&self, slot: u32, column: usize) -> *mut u8 {
        let lent = if self.loans.any() { self.loans.address(slot, column) } else { None };
        lent.unwrap_or_else(|| self.segment.slot(slot).wrapping_add(self.segment.layout.slots.columns[column].offset))
    }

    /// Takes the oldest ticket if it is settled. `place` says where the consumer finds a slot's column.
    pub(super) fn take(&self, place: impl Fn(u32, usize) -> *mut u8) -> Arrival {
        match self.keeper.take(self.segment.ring()) {
            Next::Batch(claim, flags) => Arrival::Item(self.unpack(claim, flags, place)),
            Next::Lost(claim) => Arrival::Item(Item { claim, content: Content::Lost, last: false }),
            Next::Pending(claim, stage) => Arrival::Pending(claim, stage),
            Next::Failed => Arrival::Failed,
            Next::Closed => Arrival::Closed,
        }
    }

    /// The usual case of `take`, on the CPU.
    #[inline(always)]
    pub(super) fn take_ready(&self) -> Option<Item> {
        let (claim, flags) = self.keeper.take_ready(self.segment.ring())?;
        self.segment.look_ahead(claim, prefetch::to_read);
        Some(self.unpack(claim, flags, |slot, column| self.host_address(slot, column)))
    }

    #[inline(always)]
    fn unpack(&self, claim: Claim, flags: u32, place: impl Fn(u32, usize) -> *mut u8) -> Item {
        let content = if flags & STOKER_BATCH_SKIP != 0 {
            Content::Skipped
        } else {
            match self.views.load(&self.segment, claim.slot, |column| place(claim.slot, column)) {
                Ok(bytes) => Content::Batch { bytes },
                Err(why) => {
                    self.note_damage(claim.ticket, claim.sequence, why);
                    Content::Lost
                }
            }
        };
        Item { claim, content, last: flags & STOKER_BATCH_LAST != 0 }
    }

    /// Gives the producers a slot that nothing reads any more.
    #[inline(always)]
    pub(super) fn offer(&self, slot: u32) {
        self.keeper.offer(self.segment.ring(), slot);
        self.segment.ring_bell(&self.segment.header().freed);
    }

    /// As `offer`, for a slot that may stand for a loan. That runs the host's callback, so hold no lock.
    #[inline(always)]
    pub(super) fn recycle(&self, slot: u32) {
        let release = if self.loans.any() { self.loans.remove(slot) } else { None };
        self.offer(slot);
        if let Some(release) = release {
            release();
        }
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        if let Some(release) = self.on_drop.get_mut().take() {
            release();
        }
    }
}
