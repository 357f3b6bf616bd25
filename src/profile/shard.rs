//! The part of a recording that one thread writes, in pages that never move.
//!
//! Touching fresh memory is the largest cost of a span, so a record is small and a repeated label is stored once.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use xxhash_rust::xxh3::xxh3_64;

use super::label::{self, HostTexts, Stored};

const RECORDS_IN_PAGE: usize = 256;
const TEXT_PAGE: usize = 2 * label::LONGEST;
const RECENT_LABELS: usize = 256;
/// A prime, since addresses are often aligned.
const HOST_LABELS: usize = 251;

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
        let mut page = Vec::new();
        page.try_reserve_exact(items).ok().map(|()| page)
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

    fn add(&mut self, label: &[u8], room: &Room) -> Option<u32> {
        if self.0.last().is_none_or(|page| page.len() + 2 + label.len() > TEXT_PAGE) {
            self.0.push(room.page(TEXT_PAGE)?);
        }
        let number = self.0.len() - 1;
        let page = &mut self.0[number];
        let place = number * TEXT_PAGE + page.len();
        page.extend_from_slice(&(label.len() as u16).to_ne_bytes());
        page.extend_from_slice(label);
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
    /// Places of labels, by hash. Each is some label's, so a look-up needs only to compare.
    recent: Vec<u32>,
    /// Likewise of the host's labels, by the addresses of their texts.
    recent_of_host: Vec<u32>,
}

impl Shard {
    /// The label's place, if there is room for it.
    #[inline]
    pub fn store(&mut self, label: &[u8], room: &Room) -> Option<u32> {
        let slot = xxh3_64(label) as usize % RECENT_LABELS;
        if let Some(&place) = self.recent.get(slot).filter(|&&place| self.texts.get(place).0 == label) {
            return Some(place);
        }
        let place = self.texts.add(label, room)?;
        self.recent.resize(RECENT_LABELS, place);
        self.recent[slot] = place;
        Some(place)
    }

    /// As `store`. The host's texts mostly say what they did last time, and comparing costs less than making a label.
    #[inline]
    pub fn store_hosts(&mut self, texts: HostTexts<'_>, store: impl FnOnce(&mut Self) -> Option<u32>) -> Option<u32> {
        let slot = (texts.name.as_ptr().addr() + texts.detail.map_or(0, |text| text.as_ptr().addr())) % HOST_LABELS;
        if let Some(&place) = self.recent_of_host.get(slot).filter(|&&place| texts.made(self.texts.get(place))) {
            return Some(place);
        }
        let place = store(self)?;
        self.recent_of_host.resize(HOST_LABELS, place);
        self.recent_of_host[slot] = place;
        Some(place)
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
