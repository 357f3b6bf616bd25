//! The part of a recording that one thread writes, in pages that never move.
//!
//! Touching fresh memory is the largest cost of a span, so a record is small and a repeated label is stored once.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use xxhash_rust::xxh3::xxh3_64;

use super::label::{self, HostTexts, Stored};
use crate::sys::fallible;

const RECORDS_IN_PAGE: usize = 256;
const TEXT_PAGE: usize = 2 * label::LONGEST;
const RECENT_LABELS: usize = 256;

/// The `end` of a record that has none yet.
pub(super) const OPEN: u64 = 0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Record {
    pub start: u64,
    pub end: u64,
    pub track: u32,
    /// Its place in [`Texts`].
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
pub(super) struct Room(pub AtomicUsize);

impl Room {
    #[cold]
    fn page<T>(&self, items: usize) -> Option<Vec<T>> {
        self.0.fetch_update(Relaxed, Relaxed, |room| room.checked_sub(items * size_of::<T>())).ok()?;
        fallible::with_capacity(items).ok()
    }
}

/// Labels, each after its size.
#[derive(Debug, Default)]
pub(super) struct Texts(Vec<Vec<u8>>);

impl Texts {
    #[inline]
    pub fn get(&self, place: u32) -> Stored<'_> {
        let text = &self.0[place as usize / TEXT_PAGE][place as usize % TEXT_PAGE..];
        Stored(&text[2..][..u16::from_ne_bytes([text[0], text[1]]).into()])
    }

    /// `write` appends a label of `size` bytes.
    #[inline(always)]
    fn add(&mut self, size: usize, room: &Room, write: impl FnOnce(&mut Vec<u8>)) -> Option<u32> {
        if self.0.last().is_none_or(|page| page.len() + 2 + size > TEXT_PAGE) {
            self.0.push(room.page(TEXT_PAGE)?);
        }
        let number = self.0.len() - 1;
        let page = &mut self.0[number];
        let place = number * TEXT_PAGE + page.len();
        page.extend_from_slice(&(size as u16).to_ne_bytes());
        write(page);
        debug_assert_eq!(place + 2 + size, number * TEXT_PAGE + page.len());
        Some(place as u32)
    }

    /// Takes in another's labels, and returns what must be added to their places.
    pub fn append(&mut self, mut other: Self) -> u32 {
        let shift = self.0.len() * TEXT_PAGE;
        self.0.append(&mut other.0);
        shift as u32
    }
}

#[derive(Default)]
pub(super) struct Shard {
    pub pages: Vec<Vec<Record>>,
    pub texts: Texts,
    pub overflow: Option<Overflow>,
    recent: Recent,
    recent_of_host: Recent,
}

/// Places of labels, by hash. Each has more of its hash beside it, so that a new label is seldom compared with any.
#[derive(Default)]
struct Recent(Vec<(u32, u32)>);

impl Recent {
    #[inline(always)]
    fn find(&self, hash: u64) -> Option<u32> {
        let &(mark, place) = self.0.get(hash as usize % RECENT_LABELS)?;
        (mark == (hash >> 32) as u32).then_some(place)
    }

    #[inline(always)]
    fn note(&mut self, hash: u64, place: u32) {
        let line = ((hash >> 32) as u32, place);
        match self.0.get_mut(hash as usize % RECENT_LABELS) {
            Some(old) => *old = line,
            None => self.0 = vec![line; RECENT_LABELS],
        }
    }
}

impl Shard {
    /// The label's place, if there is room for it.
    #[inline]
    pub fn store(&mut self, label: &[u8], room: &Room) -> Option<u32> {
        let hash = xxh3_64(label);
        self.recent.find(hash).filter(|&place| self.texts.get(place).0 == label).or_else(|| {
            let place = self.texts.add(label.len(), room, |page| page.extend_from_slice(label));
            place.inspect(|&place| self.recent.note(hash, place))
        })
    }

    /// As `store`, for the host's texts, whose label has `size` bytes. It is made only if it is new, and in its place.
    #[inline(always)]
    pub fn store_hosts(&mut self, texts: HostTexts<'_>, size: usize, room: &Room) -> Option<u32> {
        let hash = xxh3_64(texts.name);
        let hash = texts.detail.map_or(hash, |detail| xxh3_64(detail) ^ hash.rotate_left(1));
        self.recent_of_host.find(hash).filter(|&place| texts.made(size, self.texts.get(place))).or_else(|| {
            let place = self.texts.add(size, room, |page| texts.write(page));
            place.inspect(|&place| self.recent_of_host.note(hash, place))
        })
    }

    /// The new record's number. Its start is read last, so that a span does not include its own making.
    #[inline]
    pub fn add(&mut self, label: u32, track: u32, room: &Room, start: impl FnOnce() -> u64) -> Option<usize> {
        if self.pages.last().is_none_or(|page| page.len() == RECORDS_IN_PAGE) {
            self.pages.push(room.page(RECORDS_IN_PAGE)?);
        }
        let number = self.pages.len() - 1;
        let page = &mut self.pages[number];
        page.push(Record { start: start(), end: OPEN, track, label });
        Some(number * RECORDS_IN_PAGE + page.len() - 1)
    }

    #[inline]
    pub fn open_record(&mut self, number: usize) -> Option<&mut Record> {
        let record = self.pages.get_mut(number / RECORDS_IN_PAGE)?.get_mut(number % RECORDS_IN_PAGE)?;
        (record.end == OPEN).then_some(record)
    }
}
