//! Where the memory tier keeps its entries, laid out so that a get waits for main memory only once.
//!
//! It is a slab allocator. Small entries lie in cells, in one dense array for each size class, and are copied out. The
//! index then needs only four bytes an entry, so it stays in the processor's cache, and a large array can use huge
//! pages. A larger entry is shared with its readers, and its cell holds only its tag.

use allocator_api2::vec::Vec as VecIn;

use crate::cache::coherence::FreshnessStamp;
use crate::cache::entry::{self, Entry, Key, Version, field};
use crate::cache::store::BaseVersion;
use crate::sys::huge_pages::HugePageAllocator;

const CACHE_LINE: usize = 64;
/// Class `n` has cells of `n` cache lines. Class 0 is for the entries that fit no other.
const CLASSES: usize = 16;
const TAG_SIZE: usize = 32;
const UNKNOWN_BASE: u64 = u64::MAX;

/// Identifies a cell: its size class in the low bits, and its number within the class above them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct CellId(u32);

impl CellId {
    fn new(class: usize, number: usize) -> Option<Self> {
        u32::try_from(number * CLASSES + class).ok().map(Self)
    }

    #[inline]
    fn class_and_number(self) -> (usize, usize) {
        (self.0 as usize % CLASSES, self.0 as usize / CLASSES)
    }
}

/// An entry's metadata, which is stored at the start of its cell.
#[derive(Clone, Copy)]
pub(super) struct Tag {
    pub hash: u64,
    /// When the farther tiers should next be told of a use.
    pub report_use_at: u32,
    /// Whether it has been used since the clock hand last passed.
    pub used: bool,
    pub base: BaseVersion,
    pub stamp: FreshnessStamp,
}

pub(super) struct SizeClasses {
    cells: [VecIn<u8, HugePageAllocator>; CLASSES],
    /// The entries of class 0, in the order of its cells.
    large: Vec<Entry>,
}

impl Default for SizeClasses {
    fn default() -> Self {
        Self { cells: std::array::from_fn(|_| VecIn::new_in(HugePageAllocator)), large: Vec::new() }
    }
}

#[inline]
fn cell_size(class: usize) -> usize {
    TAG_SIZE.max(class * CACHE_LINE)
}

fn class_for(entry: &Entry) -> usize {
    Some((TAG_SIZE + entry.encoded().len()).div_ceil(CACHE_LINE)).filter(|&class| class < CLASSES).unwrap_or(0)
}

/// The memory that an entry takes, with the allocator's overhead.
pub(super) fn cost(entry: &Entry) -> u64 {
    match class_for(entry) {
        0 => (entry.encoded().len() + 2 * CACHE_LINE) as u64,
        class => cell_size(class) as u64,
    }
}

impl SizeClasses {
    #[inline]
    fn bytes(&self, cell: CellId) -> &[u8] {
        let (class, number) = cell.class_and_number();
        &self.cells[class][number * cell_size(class)..][..cell_size(class)]
    }

    #[inline]
    pub fn tag(&self, cell: CellId) -> Tag {
        let bytes = self.bytes(cell);
        let [hash, base, expires] = [0, 8, 16].map(|offset| u64::from_ne_bytes(field(bytes, offset)));
        let [generation, usage] = [24, 28].map(|offset| u32::from_ne_bytes(field(bytes, offset)));
        let base = if base == UNKNOWN_BASE { BaseVersion::Unknown } else { BaseVersion::Known(Version(base)) };
        let stamp = FreshnessStamp { generation, expires, verified: usage & 2 != 0 };
        Tag { hash, report_use_at: usage >> 2, used: usage & 1 != 0, base, stamp }
    }

    #[inline]
    pub fn set_tag(&mut self, cell: CellId, tag: Tag) {
        let (class, number) = cell.class_and_number();
        let bytes = &mut self.cells[class][number * cell_size(class)..][..TAG_SIZE];
        let base = if let BaseVersion::Known(version) = tag.base { version.0 } else { UNKNOWN_BASE };
        let usage = tag.report_use_at << 2 | u32::from(tag.stamp.verified) << 1 | u32::from(tag.used);
        bytes[..24].copy_from_slice([tag.hash, base, tag.stamp.expires].map(u64::to_ne_bytes).as_flattened());
        bytes[24..].copy_from_slice([tag.stamp.generation, usage].map(u32::to_ne_bytes).as_flattened());
    }

    #[inline]
    pub fn has_key_at(&self, cell: CellId, hash: u64, key: Key<'_>) -> bool {
        // Asking for all of the cell's lines now makes their misses overlap.
        std::hint::black_box(self.bytes(cell).iter().step_by(CACHE_LINE).fold(0, |all, byte| all | byte));
        u64::from_ne_bytes(field(self.bytes(cell), 0)) == hash
            && match cell.class_and_number() {
                (0, number) => self.large[number].has_key(key),
                _ => entry::has_key(&self.bytes(cell)[TAG_SIZE..], key),
            }
    }

    pub fn version(&self, cell: CellId) -> Option<Version> {
        match cell.class_and_number() {
            (0, number) => Some(self.large[number].version()),
            _ => entry::EntryHeader::read(&self.bytes(cell)[TAG_SIZE..]).map(|header| header.version),
        }
    }

    #[inline]
    pub fn entry(&self, cell: CellId) -> Entry {
        match cell.class_and_number() {
            (0, number) => self.large[number].clone(),
            _ => Entry::copy_of(&self.bytes(cell)[TAG_SIZE..]),
        }
    }

    /// `None` if there is no memory for it.
    pub fn add(&mut self, entry: &Entry, tag: Tag) -> Option<CellId> {
        let class = class_for(entry);
        let (start, size) = (self.cells[class].len(), cell_size(class));
        let cell = CellId::new(class, start / size)?;
        self.cells[class].try_reserve(size).ok()?;
        self.large.try_reserve(usize::from(class == 0)).ok()?;
        self.cells[class].resize(start + size, 0);
        match class {
            0 => self.large.push(entry.clone()),
            _ => self.cells[class][start + TAG_SIZE..][..entry.encoded().len()].copy_from_slice(entry.encoded()),
        }
        self.set_tag(cell, tag);
        Some(cell)
    }

    /// The cell whose entry `remove` would move into this one, to keep their array dense.
    pub fn last_in_class(&self, cell: CellId) -> CellId {
        let (class, _) = cell.class_and_number();
        CellId::new(class, self.cells[class].len() / cell_size(class) - 1).expect("the cell exists")
    }

    pub fn remove(&mut self, cell: CellId) -> Entry {
        let (class, number) = cell.class_and_number();
        let entry = if class == 0 { self.large.swap_remove(number) } else { self.entry(cell) };
        let (cells, size) = (&mut self.cells[class], cell_size(class));
        let last = cells.len() - size;
        cells.copy_within(last.., number * size);
        cells.truncate(last);
        let mut smaller = VecIn::new_in(HugePageAllocator);
        if last < cells.capacity() / 4 && smaller.try_reserve_exact(2 * last).is_ok() {
            smaller.extend_from_slice(cells);
            *cells = smaller;
        }
        entry
    }
}
