//! The fixed structures at the start of a queue's memory. Changing any of them needs a new `FORMAT` in `segment`.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use super::event_count::EventCount;
use super::failure::FailureMessages;
use super::ring::RingControl;
use super::statistics::QueueStatistics;
use crate::error::{Result, bail};
use crate::sys::fault;

/// The first bytes of every shared segment, in every version of Stoker.
#[repr(C)]
pub(super) struct FormatTag {
    magic: AtomicU64,
    format: AtomicU32,
}

impl FormatTag {
    pub(super) fn write(&self, magic: u64, format: u32) {
        self.magic.store(magic, Relaxed);
        self.format.store(format + u32::from(fault::skipped("segment.format")), Relaxed);
    }

    pub(super) fn check(&self, magic: u64, format: u32) -> Result<()> {
        match (self.magic.load(Relaxed) == magic, self.format.load(Relaxed)) {
            (false, _) => bail!(Peer, "its shared memory is damaged, or is not Stoker's"),
            (true, theirs) if theirs == format => Ok(()),
            (true, theirs) => bail!(
                Unsupported,
                "its shared memory has format version {theirs}, but this library reads version {format}; \
                 use one version of Stoker in all of a job's processes"
            ),
        }
    }
}

#[repr(C)]
pub(super) struct SegmentHeader {
    pub(super) format_tag: FormatTag,
    pub(super) capacity: AtomicU32,
    pub(super) column_count: AtomicU32,
    pub(super) alignment: AtomicU32,
    pub(super) redo: AtomicU32,
    /// No process slot with this index or a higher one has ever been used.
    pub(super) process_slots_used: AtomicU32,
    pub(super) control: RingControl,
    /// Wakes producers.
    pub(super) freed: EventCount,
    /// Wakes the owner's side: the consumer, the copy thread and shutdown.
    pub(super) filled: EventCount,
    pub(super) statistics: QueueStatistics,
    pub(super) failures: FailureMessages,
}

/// One process that has producers. While it lives, it holds a lock on the file's byte whose offset is this slot's
/// index.
#[repr(C)]
pub(super) struct ProcessSlot {
    /// `pid << 32 | generation`. The generation is odd while the process slot is occupied.
    pub(super) occupant: AtomicU64,
    pub(super) producers: AtomicU32,
    /// How many of those producers are waiting in `reserve_at`.
    pub(super) waiting_for_sequence: AtomicU32,
}
