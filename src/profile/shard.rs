//! The part of a recording that one thread writes, in pages that never move.
//!
//! Touching fresh memory is the largest cost of a span, so a record is small and a repeated label is stored once.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use xxhash_rust::xxh3::xxh3_64;

use super::label::{self, EncodedLabel, HostTexts};
use crate::sys::fallible;

const RECORDS_IN_PAGE: usize = 256;
const TEXT_PAGE: usize = 2 * label::MAX_BYTES;
const RECENT_LABELS: usize = 256;

/// The `end` of a record that has none yet.
pub(super) const OPEN: u64 = 0;

#[derive(Clone, Copy, Debug)]
pub(super) struct RawEvent {
    pub start: u64,
    pub end: u64,
    pub track: u32,
    /// Its offset in [`LabelStore`].
    pub label: u32,
}

/// The events that did not fit.
#[derive(Clone, Copy, Debug)]
pub(super) struct Overflow {
    /// When the first came: in ticks while recording, and in nanoseconds afterwards.
    pub since: u64,
    pub events: u64,
}

/// The bytes that a recording may still allocate.
#[derive(Default)]
pub(super) struct ByteBudget(pub AtomicUsize);

impl ByteBudget {
    #[cold]
    fn page<T>(&self, items: usize) -> Option<Vec<T>> {
        self.0.fetch_update(Relaxed, Relaxed, |budget| budget.checked_sub(items * size_of::<T>())).ok()?;
        fallible::with_capacity(items).ok()
    }
}

/// Labels, each after its size.
#[derive(Debug, Default)]
pub(super) struct LabelStore(Vec<Vec<u8>>);

impl LabelStore {
    #[inline]
    pub fn get(&self, offset: u32) -> EncodedLabel<'_> {
        let text = &self.0[offset as usize / TEXT_PAGE][offset as usize % TEXT_PAGE..];
        EncodedLabel(&text[2..][..u16::from_ne_bytes([text[0], text[1]]).into()])
    }

    /// `write` appends a label of `size` bytes.
    #[inline(always)]
    fn add(&mut self, size: usize, budget: &ByteBudget, write: impl FnOnce(&mut Vec<u8>)) -> Option<u32> {
        if self.0.last().is_none_or(|page| page.len() + 2 + size > TEXT_PAGE) {
            self.0.push(budget.page(TEXT_PAGE)?);
        }
        let number = self.0.len() - 1;
        let page = &mut self.0[number];
        let offset = number * TEXT_PAGE + page.len();
        page.extend_from_slice(&(size as u16).to_ne_bytes());
        write(page);
        debug_assert_eq!(offset + 2 + size, number * TEXT_PAGE + page.len());
        Some(offset as u32)
    }

    /// Appends another store's labels, and returns what must be added to their offsets.
    pub fn append(&mut self, mut other: Self) -> u32 {
        let shift = self.0.len() * TEXT_PAGE;
        self.0.append(&mut other.0);
        shift as u32
    }
}

#[derive(Default)]
pub(super) struct Shard {
    pub pages: Vec<Vec<RawEvent>>,
    pub texts: LabelStore,
    pub overflow: Option<Overflow>,
    recent: Recent,
    recent_of_host: Recent,
}

/// A direct-mapped cache of labels' offsets. Each line keeps more of the hash, so a new label is seldom compared with
/// any.
#[derive(Default)]
struct Recent(Vec<(u32, u32)>);

impl Recent {
    #[inline(always)]
    fn find(&self, hash: u64) -> Option<u32> {
        let &(mark, offset) = self.0.get(hash as usize % RECENT_LABELS)?;
        (mark == (hash >> 32) as u32).then_some(offset)
    }

    #[inline(always)]
    fn note(&mut self, hash: u64, offset: u32) {
        let line = ((hash >> 32) as u32, offset);
        match self.0.get_mut(hash as usize % RECENT_LABELS) {
            Some(old) => *old = line,
            None => self.0 = vec![line; RECENT_LABELS],
        }
    }
}

impl Shard {
    /// Interns a label and returns its offset, or `None` if the budget is spent.
    #[inline]
    pub fn store(&mut self, label: &[u8], budget: &ByteBudget) -> Option<u32> {
        let hash = xxh3_64(label);
        self.recent.find(hash).filter(|&offset| self.texts.get(offset).0 == label).or_else(|| {
            let offset = self.texts.add(label.len(), budget, |page| page.extend_from_slice(label));
            offset.inspect(|&offset| self.recent.note(hash, offset))
        })
    }

    /// As `store`, for the host's texts, whose label has `size` bytes. The label is encoded only if it is new, and
    /// directly into its page.
    #[inline(always)]
    pub fn store_host_label(&mut self, texts: HostTexts<'_>, size: usize, budget: &ByteBudget) -> Option<u32> {
        let hash = xxh3_64(texts.name);
        let hash = texts.detail.map_or(hash, |detail| xxh3_64(detail) ^ hash.rotate_left(1));
        self.recent_of_host.find(hash).filter(|&offset| texts.matches(size, self.texts.get(offset))).or_else(|| {
            let offset = self.texts.add(size, budget, |page| texts.write(page));
            offset.inspect(|&offset| self.recent_of_host.note(hash, offset))
        })
    }

    /// The new record's number. Its start is read last, so that a span does not include the cost of recording it.
    #[inline]
    pub fn add(&mut self, label: u32, track: u32, budget: &ByteBudget, start: impl FnOnce() -> u64) -> Option<usize> {
        if self.pages.last().is_none_or(|page| page.len() == RECORDS_IN_PAGE) {
            self.pages.push(budget.page(RECORDS_IN_PAGE)?);
        }
        let number = self.pages.len() - 1;
        let page = &mut self.pages[number];
        page.push(RawEvent { start: start(), end: OPEN, track, label });
        Some(number * RECORDS_IN_PAGE + page.len() - 1)
    }

    #[inline]
    pub fn open_record(&mut self, number: usize) -> Option<&mut RawEvent> {
        let record = self.pages.get_mut(number / RECORDS_IN_PAGE)?.get_mut(number % RECORDS_IN_PAGE)?;
        (record.end == OPEN).then_some(record)
    }
}
