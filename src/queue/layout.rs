//! The offset of everything in a queue's memory. Another process recomputes these from the column sizes, the capacity
//! and the alignment.

use super::header::{ProcessSlot, SegmentHeader};
use super::ring::{MAX_PROCESSES, RingEntry};
use crate::array::MAX_RANK;
use crate::error::{Result, bail, error};

/// The most columns that a batch can have.
pub const MAX_COLUMNS: usize = 4096;
pub(super) const MAX_CAPACITY: usize = 1 << 20;
pub(super) const CPU_ALIGNMENT: usize = 64;
pub(super) const DEVICE_ALIGNMENT: usize = 256;
/// A column's record is its size, its dtype and rank, and its shape.
pub(super) const COLUMN_WORDS: usize = 2 + MAX_RANK;
/// The largest page of the platforms that we run on. Only whole pages can be pinned.
const PAGE: usize = 64 << 10;

/// Where a column lies within a slot.
#[derive(Clone, Copy, Debug)]
pub(super) struct ColumnExtent {
    pub(super) bytes: usize,
    pub(super) offset: usize,
}

/// Equal slots, one after another.
#[derive(Debug)]
pub(super) struct SlotLayout {
    pub(super) columns: Box<[ColumnExtent]>,
    pub(super) stride: usize,
    pub(super) total: usize,
}

impl SlotLayout {
    pub(super) fn new(column_bytes: impl Iterator<Item = usize>, capacity: usize, alignment: usize) -> Result<Self> {
        let mut stride = 0_usize;
        let append = |bytes: usize| {
            let column = ColumnExtent { bytes, offset: stride };
            stride = stride.checked_add(bytes.checked_next_multiple_of(alignment)?)?;
            Some(column)
        };
        let columns = column_bytes.map(append).collect::<Option<_>>();
        let total = stride.checked_mul(capacity).filter(|&total| total <= isize::MAX as usize / 2);
        let (columns, total) = columns.zip(total).ok_or_else(|| {
            error!(Limit, "{capacity} slots with those column sizes have more bytes than an address can count")
        })?;
        Ok(Self { columns, stride, total })
    }
}

/// Offsets from the start of the header. The slots follow only in a shared queue.
#[derive(Debug)]
pub(super) struct SegmentLayout {
    pub(super) capacity: usize,
    pub(super) alignment: usize,
    pub(super) slots: SlotLayout,
    pub(super) entry_count: usize,
    pub(super) entries_at: usize,
    pub(super) process_slots_at: usize,
    /// Each slot's record: one word with which a writer returns a voided slot, then `COLUMN_WORDS` for each column.
    pub(super) records_at: usize,
    pub(super) record_words: usize,
    pub(super) slots_at: usize,
    /// The prefetch distance, in batches. Only small batches gain by prefetching, and in a short ring it would take
    /// cache lines that the other side still needs.
    pub(super) lookahead: u32,
}

impl SegmentLayout {
    /// Each column's size follows the header.
    pub(super) const COLUMN_BYTES_AT: usize = size_of::<SegmentHeader>();

    pub(super) fn check_column_count(count: usize) -> Result<()> {
        match count {
            0 => bail!(Argument, "a queue needs at least one column"),
            1..=MAX_COLUMNS => Ok(()),
            _ => bail!(Limit, "{count} columns were asked for, but the most is {MAX_COLUMNS}"),
        }
    }

    pub(super) fn new(column_bytes: &[usize], capacity: usize, alignment: usize) -> Result<Self> {
        Self::check_column_count(column_bytes.len())?;
        if !(1..=MAX_CAPACITY).contains(&capacity) {
            bail!(Limit, "a capacity of {capacity} was asked for, but it must be from 1 to {MAX_CAPACITY}");
        }
        let slots = SlotLayout::new(column_bytes.iter().copied(), capacity, alignment)?;
        let entry_count = capacity.next_power_of_two();
        let entries_at = (Self::COLUMN_BYTES_AT + 8 * column_bytes.len()).next_multiple_of(128);
        let process_slots_at = entries_at + entry_count * size_of::<RingEntry>();
        let records_at = process_slots_at + MAX_PROCESSES * size_of::<ProcessSlot>();
        let record_words = (1 + COLUMN_WORDS * column_bytes.len()).next_multiple_of(8);
        let slots_at = (records_at + capacity * record_words * 8).next_multiple_of(PAGE);
        let lookahead = match (slots.stride, capacity) {
            (513.., _) | (_, ..4) => 0,
            (_, ..128) => 1,
            _ => 2,
        };
        Ok(Self {
            capacity,
            alignment,
            slots,
            entry_count,
            entries_at,
            process_slots_at,
            records_at,
            record_words,
            slots_at,
            lookahead,
        })
    }

    /// The size of a shared queue's file.
    pub(super) fn shared_bytes(&self) -> usize {
        self.slots_at + self.slots.total.next_multiple_of(PAGE)
    }
}
