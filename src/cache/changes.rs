//! How the processes of one machine tell each other of puts, removals and clears: two tables in shared memory.
//!
//! **Generations.** A writer advances its key's counter before it returns. A nearer copy carries the [`Stamp`] that was
//! taken before the farther tiers were read, and is served unchecked only while that counter stands still. Counters go by
//! the key alone, so it does not matter how a spec spells or stacks its tiers. Keys that share one cost an extra check.
//!
//! **Last writes.** For a key in a tier, what was last written there, and when in this machine's order of writes. It
//! settles what the tiers themselves cannot: which of two unrelated values is newer, and whether a copy is outdated
//! while its source is down. The table is set-associative, and forgets its oldest records.

use std::sync::atomic::{AtomicU64, Ordering::*};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::entry::{Key, Version};
use super::tier::Quiet;
use crate::sys::identity;
use crate::sys::machine_words::MachineWords;

/// "STK" and the layout's number.
const SEGMENT_KEY: i32 = 0x5354_4b01;
const TABLE: usize = 1 << 16;
/// Counts clears, and is part of every key's generation. It has a cache line to itself, as every get reads it.
const EPOCH: usize = 2 * TABLE;
const SEQUENCE: usize = EPOCH + 16;
/// The records in a set, which is one cache line.
const WAYS: usize = 8;
const VERSION_MASK: u16 = 0xfff;
const WORDS: usize = SEQUENCE + 1;
/// The coarse clock is behind by at most one tick.
const TICK_MS: u64 = 10;
/// How long a copy that could not be checked is served before the next attempt.
const UNVERIFIED_MS: u64 = 100;

static PRIVATE: [AtomicU64; WORDS] = [const { AtomicU64::new(0) }; WORDS];
static SHARED: MachineWords<WORDS> = MachineWords::new(SEGMENT_KEY, &PRIVATE);

#[inline]
fn word(index: usize) -> &'static AtomicU64 {
    &SHARED.get().words[index]
}

/// Follows the segment if it was removed and made again. No stamp from the old one then holds.
pub(super) fn reattach() {
    SHARED.refresh(|words| _ = words[EPOCH].fetch_add(identity::fresh_token(), SeqCst));
}

#[inline]
fn counter(hash: u64) -> usize {
    (hash >> 32) as usize % TABLE
}

/// The generation of the key with this hash.
#[inline]
pub(super) fn generation(hash: u64) -> u32 {
    let words = SHARED.get().words;
    words[counter(hash)].load(SeqCst).wrapping_add(words[EPOCH].load(SeqCst)) as u32
}

/// Has every nearer copy of a key, or with `None` of all keys, checked before it is next served.
pub(super) fn advance(hash: Option<u64>) {
    word(hash.map_or(EPOCH, counter)).fetch_add(1, SeqCst);
}

/// How long a copy may be served without a look at the farther tiers. The default has expired.
#[derive(Clone, Copy, Default)]
pub(super) struct Stamp {
    pub generation: u32,
    /// In [`identity::coarse_milliseconds`].
    pub expires: u64,
    /// Whether every farther tier answered, one lifetime before `expires`.
    pub verified: bool,
}

impl Stamp {
    /// For what is about to be read. Without shared memory no writer could revoke it, so it has expired already.
    pub fn take(hash: u64, lifetime_ms: u64) -> Self {
        let expires = (identity::coarse_milliseconds() + lifetime_ms).saturating_sub(TICK_MS);
        if SHARED.get().is_shared() {
            Self { generation: generation(hash), expires, verified: true }
        } else {
            Self::default()
        }
    }

    pub fn holds(self, hash: u64) -> bool {
        self.generation == generation(hash) && identity::coarse_milliseconds() < self.expires
    }

    /// For a copy that could not be checked.
    pub fn unverified(self) -> Self {
        Self { expires: self.expires.min(identity::coarse_milliseconds() + UNVERIFIED_MS), verified: false, ..self }
    }

    /// A stamp that has only expired, renewed on the word of tiers that have not changed since it was taken.
    pub fn extended(self, hash: u64, lifetime_ms: u64, quiet: impl FnOnce() -> Option<Quiet>) -> Option<Self> {
        let quiet = (self.verified && self.generation == generation(hash)).then(quiet)??;
        let extended = Self { expires: (quiet.until + lifetime_ms).saturating_sub(TICK_MS), ..self };
        (quiet.since + lifetime_ms < self.expires && extended.holds(hash)).then_some(extended)
    }
}

/// A place in this machine's order of writes. It wraps around.
#[derive(Clone, Copy)]
pub(super) struct Sequence(u32);

impl Sequence {
    pub fn next() -> Self {
        Self(word(SEQUENCE).fetch_add(1, SeqCst) as u32)
    }

    pub fn is_after(self, other: Self) -> bool {
        self.0.wrapping_sub(other.0) as i32 > 0
    }
}

/// What a write covers.
#[derive(Clone, Copy)]
pub(super) enum Scope<'a> {
    Key(Key<'a>),
    /// One category, or all of them.
    Category(Option<&'a str>),
}

/// Names one record. Its word has 20 bits of tag, 12 of the version and 32 of the sequence.
#[derive(Clone, Copy)]
struct Slot(u64);

impl Slot {
    fn new(tier: u64, scope: Scope<'_>) -> Self {
        Self(match scope {
            Scope::Key(key) => xxh3_64_with_seed(&key.hash().to_le_bytes(), tier),
            Scope::Category(Some(category)) => xxh3_64_with_seed(category.as_bytes(), !tier),
            Scope::Category(None) => xxh3_64_with_seed(b"", tier),
        })
    }

    /// Each word of its set, with what that holds now.
    fn set(self) -> impl Iterator<Item = (&'static AtomicU64, u64)> {
        let start = TABLE + self.0 as usize % (TABLE / WAYS) * WAYS;
        SHARED.get().words[start..start + WAYS].iter().map(|word| (word, word.load(SeqCst)))
    }

    /// Never 0, which is an unused word.
    fn tag(self) -> u64 {
        (self.0 >> 44).max(1)
    }

    fn decode(self, word: u64) -> Option<LastWrite> {
        let write = LastWrite { version: (word >> 32) as u16 & VERSION_MASK, sequence: Sequence(word as u32) };
        (word >> 44 == self.tag()).then_some(write)
    }

    /// Stores a record in place of its own or of the set's oldest, unless its own is of a later write.
    fn store(self, write: LastWrite) {
        let encoded = self.tag() << 44 | u64::from(write.version) << 32 | u64::from(write.sequence.0);
        // A round is lost only to another writer, and the bound is for a process that scribbles.
        for _ in 0..16 {
            let now = word(SEQUENCE).load(SeqCst) as u32;
            let rank = |held: u64| (self.decode(held).is_some(), held == 0, now.wrapping_sub(held as u32));
            let Some((word, held)) = self.set().max_by_key(|&(_, held)| rank(held)) else { return };
            let is_recent = |own: LastWrite| !own.sequence.is_after(Sequence(now));
            if self.decode(held).is_some_and(|own| own.sequence.is_after(write.sequence) && is_recent(own))
                || word.compare_exchange(held, encoded, SeqCst, SeqCst).is_ok()
            {
                return;
            }
        }
    }
}

/// The last put, removal or clear of a key in a tier.
#[derive(Clone, Copy)]
pub(super) struct LastWrite {
    version: u16,
    pub sequence: Sequence,
}

fn shortened(version: Version) -> u16 {
    if version == Version::ABSENT { 0 } else { (version.0 as u16 & VERSION_MASK).max(1) }
}

impl LastWrite {
    /// Whether it left the tier with this version.
    pub fn left(self, version: Version) -> bool {
        self.version == shortened(version)
    }
}

/// Records a write to the tier with this identity.
pub(super) fn record(tier: u64, scope: Scope<'_>, version: Version) -> Sequence {
    let sequence = Sequence::next();
    Slot::new(tier, scope).store(LastWrite { version: shortened(version), sequence });
    sequence
}

/// What was on record for one key in one tier, at one moment.
pub(super) struct History {
    /// Those of all categories, of the key's category and of the key.
    slots: [Slot; 3],
    last: Option<LastWrite>,
}

fn last_in(slots: [Slot; 3]) -> Option<LastWrite> {
    let known = slots.into_iter().flat_map(|slot| slot.set().filter_map(move |(_, held)| slot.decode(held)));
    known.reduce(|last, write| if last.sequence.is_after(write.sequence) { last } else { write })
}

impl History {
    pub fn load(tier: u64, key: Key<'_>) -> Self {
        let scopes = [Scope::Category(None), Scope::Category(Some(key.category)), Scope::Key(key)];
        let slots = scopes.map(|scope| Slot::new(tier, scope));
        Self { slots, last: last_in(slots) }
    }

    pub fn last(&self) -> Option<LastWrite> {
        self.last
    }

    /// Whether no write has been recorded since this was loaded.
    pub fn is_current(&self) -> bool {
        last_in(self.slots).is_none_or(|now| self.last.is_some_and(|then| !now.sequence.is_after(then.sequence)))
    }

    /// Corrects the record with what the tier has held since this was loaded, which another machine may have put.
    pub fn correct(&self, version: Version) {
        if let Some(last) = self.last.filter(|last| !last.left(version)) {
            self.slots[2].store(LastWrite { version: shortened(version), ..last });
        }
    }
}
