//! Where the memory tier keeps its entries, laid out so that a get waits for main memory only once.
//!
//! Small entries lie in cells, on one dense shelf for each size, and are copied out. That leaves the index four
//! bytes an entry, so that it stays in the processor's cache, and lets a full shelf use huge pages. A larger entry
//! is shared with its readers, and its cell holds only its tag.

use allocator_api2::vec::Vec as VecIn;

use crate::cache::changes::Stamp;
use crate::cache::entry::{self, Entry, Key, Version, field};
use crate::cache::tier::Base;
use crate::sys::huge_pages::HugePageAllocator;

const CACHE_LINE: usize = 64;
/// Shelf `n` has cells of `n` cache lines, and shelf 0 is for the entries that fit none.
const SHELVES: usize = 16;
const TAG_SIZE: usize = 32;
const UNKNOWN_BASE: u64 = u64::MAX;

/// A cell: its number on its shelf, and the shelf's number below that.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Cell(u32);

impl Cell {
    fn new(shelf: usize, number: usize) -> Option<Self> {
        u32::try_from(number * SHELVES + shelf).ok().map(Self)
    }

    #[inline]
    fn place(self) -> (usize, usize) {
        (self.0 as usize % SHELVES, self.0 as usize / SHELVES)
    }
}

/// What the tier knows of an entry.
#[derive(Clone, Copy)]
pub(super) struct Tag {
    pub hash: u64,
    /// When the farther tiers should next hear of a use.
    pub report_use_at: u32,
    /// Whether it has been used since the clock hand last passed.
    pub used: bool,
    pub base: Base,
    pub stamp: Stamp,
}

pub(super) struct Shelves {
    cells: [VecIn<u8, HugePageAllocator>; SHELVES],
    /// The entries of shelf 0, in the order of its cells.
    large: Vec<Entry>,
}

impl Default for Shelves {
    fn default() -> Self {
        Self { cells: std::array::from_fn(|_| VecIn::new_in(HugePageAllocator)), large: Vec::new() }
    }
}

#[inline]
fn cell_size(shelf: usize) -> usize {
    TAG_SIZE.max(shelf * CACHE_LINE)
}

fn shelf_for(entry: &Entry) -> usize {
    Some((TAG_SIZE + entry.encoded().len()).div_ceil(CACHE_LINE)).filter(|&shelf| shelf < SHELVES).unwrap_or(0)
}

/// The memory that an entry takes, with the allocator's overhead.
pub(super) fn cost(entry: &Entry) -> u64 {
    match shelf_for(entry) {
        0 => (entry.encoded().len() + 2 * CACHE_LINE) as u64,
        shelf => cell_size(shelf) as u64,
    }
}

impl Shelves {
    #[inline]
    fn bytes(&self, cell: Cell) -> &[u8] {
        let (shelf, number) = cell.place();
        &self.cells[shelf][number * cell_size(shelf)..][..cell_size(shelf)]
    }

    #[inline]
    pub fn tag(&self, cell: Cell) -> Tag {
        let bytes = self.bytes(cell);
        let [hash, base, expires] = [0, 8, 16].map(|offset| u64::from_ne_bytes(field(bytes, offset)));
        let [generation, usage] = [24, 28].map(|offset| u32::from_ne_bytes(field(bytes, offset)));
        let base = if base == UNKNOWN_BASE { Base::Unknown } else { Base::Known(Version(base)) };
        let stamp = Stamp { generation, expires, verified: usage & 2 != 0 };
        Tag { hash, report_use_at: usage >> 2, used: usage & 1 != 0, base, stamp }
    }

    #[inline]
    pub fn set_tag(&mut self, cell: Cell, tag: Tag) {
        let (shelf, number) = cell.place();
        let bytes = &mut self.cells[shelf][number * cell_size(shelf)..][..TAG_SIZE];
        let base = if let Base::Known(version) = tag.base { version.0 } else { UNKNOWN_BASE };
        let usage = tag.report_use_at << 2 | u32::from(tag.stamp.verified) << 1 | u32::from(tag.used);
        bytes[..24].copy_from_slice([tag.hash, base, tag.stamp.expires].map(u64::to_ne_bytes).as_flattened());
        bytes[24..].copy_from_slice([tag.stamp.generation, usage].map(u32::to_ne_bytes).as_flattened());
    }

    #[inline]
    pub fn holds(&self, cell: Cell, hash: u64, key: Key<'_>) -> bool {
        // Asking for all of the cell's lines now makes their misses overlap.
        std::hint::black_box(self.bytes(cell).iter().step_by(CACHE_LINE).fold(0, |all, byte| all | byte));
        u64::from_ne_bytes(field(self.bytes(cell), 0)) == hash
            && match cell.place() {
                (0, number) => self.large[number].has_key(key),
                _ => entry::has_key(&self.bytes(cell)[TAG_SIZE..], key),
            }
    }

    pub fn version(&self, cell: Cell) -> Option<Version> {
        match cell.place() {
            (0, number) => Some(self.large[number].version()),
            _ => entry::Header::read(&self.bytes(cell)[TAG_SIZE..]).map(|header| header.version),
        }
    }

    #[inline]
    pub fn entry(&self, cell: Cell) -> Entry {
        match cell.place() {
            (0, number) => self.large[number].clone(),
            _ => Entry::copy_of(&self.bytes(cell)[TAG_SIZE..]),
        }
    }

    /// `None` if there is no memory for it.
    pub fn add(&mut self, entry: &Entry, tag: Tag) -> Option<Cell> {
        let shelf = shelf_for(entry);
        let (start, size) = (self.cells[shelf].len(), cell_size(shelf));
        let cell = Cell::new(shelf, start / size)?;
        self.cells[shelf].try_reserve(size).ok()?;
        self.large.try_reserve(usize::from(shelf == 0)).ok()?;
        self.cells[shelf].resize(start + size, 0);
        match shelf {
            0 => self.large.push(entry.clone()),
            _ => self.cells[shelf][start + TAG_SIZE..][..entry.encoded().len()].copy_from_slice(entry.encoded()),
        }
        self.set_tag(cell, tag);
        Some(cell)
    }

    /// The cell whose entry `remove` would move into this one, to keep their shelf dense.
    pub fn last_beside(&self, cell: Cell) -> Cell {
        let (shelf, _) = cell.place();
        Cell::new(shelf, self.cells[shelf].len() / cell_size(shelf) - 1).expect("the cell exists")
    }

    pub fn remove(&mut self, cell: Cell) -> Entry {
        let (shelf, number) = cell.place();
        let entry = if shelf == 0 { self.large.swap_remove(number) } else { self.entry(cell) };
        let (cells, size) = (&mut self.cells[shelf], cell_size(shelf));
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
