//! How the processes of one machine tell each other of puts, removals and clears: two tables in shared memory.
//!
//! **Generations.** A writer advances its key's counter before it returns. A nearer copy carries the [`Stamp`] that was
//! taken before the farther tiers were read, and is served unchecked only while that counter stands still. Counters go by
//! the key alone, so it does not matter how a spec spells or stacks its tiers. Keys that share one cost an extra check.
//!
//! **Last writes.** For a key in a tier, what was last written there, and when in this machine's order of writes. It
//! settles what the tiers themselves cannot: which of two unrelated values is newer, and whether a copy is outdated
//! while its source is down, or an entry while the change to it has not arrived. The table is set-associative, and
//! forgets its oldest records.

use std::sync::atomic::{AtomicU64, Ordering::*};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::entry::{Key, Version};
use super::tier::Quiet;
use crate::sys::shared_words::SharedWords;
use crate::sys::{clock, file, identity};

/// "STK" and the layout's number.
const SEGMENT_KEY: i32 = 0x5354_4b02;
const TABLE: usize = 1 << 16;
/// The times of the latest writes, by their sequence. The generations and the records come before them.
const TIMES: usize = 2 * TABLE;
/// Counts clears, and is part of every key's generation. It has a cache line to itself, as every get reads it.
const EPOCH: usize = 3 * TABLE;
const SEQUENCE: usize = EPOCH + 16;
/// The records in a set, which is one cache line.
const WAYS: usize = 8;
const VERSION_MASK: u16 = 0xfff;
/// A record's flags lie in the low bits of its sequence, which advances in steps that leave them free.
const STEP: u32 = 4;
const UNAPPLIED: u32 = 1;
/// Such a record ages `SLOWER_AGING` times more slowly.
const LONG_LIVED: u32 = 2;
const SLOWER_AGING: u32 = 256;
/// Within this many writes, a set has next to no chance of forgetting a record.
const RECENT_WRITES: u32 = 4096;
const WORDS: usize = SEQUENCE + 1;
/// The coarse clock is behind by at most one tick.
const TICK_MS: u64 = 10;
/// How long a copy that could not be checked is served before the next attempt.
const UNVERIFIED_MS: u64 = 100;

static PRIVATE: [AtomicU64; WORDS] = [const { AtomicU64::new(0) }; WORDS];
static SHARED: SharedWords<WORDS> = SharedWords::new(SEGMENT_KEY, &PRIVATE);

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
    /// In [`clock::coarse_milliseconds`].
    pub expires: u64,
    /// Whether every farther tier answered, one lifetime before `expires`.
    pub verified: bool,
}

impl Stamp {
    /// For what is about to be read. Without shared memory no writer could revoke it, so it has expired already.
    pub fn take(hash: u64, lifetime_ms: u64) -> Self {
        let expires = (clock::coarse_milliseconds() + lifetime_ms).saturating_sub(TICK_MS);
        if SHARED.get().is_shared() {
            Self { generation: generation(hash), expires, verified: true }
        } else {
            Self::default()
        }
    }

    pub fn holds(self, hash: u64) -> bool {
        self.generation == generation(hash) && clock::coarse_milliseconds() < self.expires
    }

    /// For a copy that could not be checked.
    pub fn unverified(self) -> Self {
        Self { expires: self.expires.min(clock::coarse_milliseconds() + UNVERIFIED_MS), verified: false, ..self }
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
        let next = Self(word(SEQUENCE).fetch_add(STEP.into(), SeqCst) as u32 & !(STEP - 1));
        next.time().store(file::clock() as u64, Release);
        next
    }

    fn time(self) -> &'static AtomicU64 {
        word(TIMES + (self.0 / STEP) as usize % TABLE)
    }

    /// Whether all that was recorded about then is still on record.
    pub fn is_recent(self) -> bool {
        (word(SEQUENCE).load(SeqCst) as u32).wrapping_sub(self.0) / STEP < RECENT_WRITES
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

/// Names one record. Its word has 20 bits of tag, 12 of the version and 32 of the sequence and flags.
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

    /// The record of the version that a get observed under this key after the write `last`.
    ///
    /// It depends on that write, so a slow get's observation is never taken for one that follows a later write.
    fn for_observation(self, last: Option<LastWrite>) -> Self {
        let after = last.map_or(u32::MAX, |last| last.sequence.0);
        Self(xxh3_64_with_seed(&after.to_le_bytes(), self.0))
    }

    /// Its record confirms a version of which this key's own has only 12 bits.
    fn for_version(self, version: Version) -> Self {
        Self(xxh3_64_with_seed(&version.0.to_le_bytes(), self.0))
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
        let (version, flags) = ((word >> 32) as u16 & VERSION_MASK, word as u32 % STEP);
        let write = LastWrite { version, sequence: Sequence(word as u32 - flags), flags };
        (word >> 44 == self.tag()).then_some(write)
    }

    /// Stores a record in place of its own or of the set's oldest, unless its own is of a later write.
    fn store(self, write: LastWrite) {
        let encoded = self.tag() << 44 | u64::from(write.version) << 32 | u64::from(write.sequence.0 | write.flags);
        // A round is lost only to another writer, and the bound is for a process that scribbles.
        for _ in 0..16 {
            // Loaded after each record, or one that another writer has just stored would seem to be ancient.
            let now = || word(SEQUENCE).load(SeqCst) as u32;
            let age = |held: u32| now().wrapping_sub(held) / if held & LONG_LIVED == 0 { 1 } else { SLOWER_AGING };
            let rank = |held: u64| (self.decode(held).is_some(), held == 0, age(held as u32));
            let Some((word, held)) = self.set().max_by_key(|&(_, held)| rank(held)) else { return };
            let is_recent = |own: LastWrite| !own.sequence.is_after(Sequence(now()));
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
    flags: u32,
}

fn shortened(version: Version) -> u16 {
    if version == Version::ABSENT { 0 } else { (version.0 as u16 & VERSION_MASK).max(1) }
}

impl LastWrite {
    fn new(version: Version, sequence: Sequence) -> Self {
        Self { version: shortened(version), sequence, flags: 0 }
    }

    /// Whether it left the tier with this version, or was meant to.
    pub fn left(self, version: Version) -> bool {
        self.version == shortened(version)
    }

    /// Whether the tier was down or refused it, and so may still have the older value.
    pub fn is_unapplied(self) -> bool {
        self.flags & UNAPPLIED != 0
    }

    /// When it was made, by [`file::clock`]. For one that is older than most records, this is too late.
    pub fn time(self) -> i128 {
        self.sequence.time().load(SeqCst).into()
    }
}

/// Records a write to the tier with this identity.
pub(super) fn record(tier: u64, scope: Scope<'_>, version: Version) -> Sequence {
    let sequence = Sequence::next();
    record_applied(tier, scope, version, sequence);
    sequence
}

/// Records that a write has reached its tier, in the place that it has had since it began to wait.
pub(super) fn record_applied(tier: u64, scope: Scope<'_>, version: Version, sequence: Sequence) {
    Slot::new(tier, scope).store(LastWrite::new(version, sequence));
}

/// Records a write that has not reached its tier. What it was to replace is hidden from then on.
pub(super) fn record_unapplied(tier: u64, scope: Scope<'_>, version: Version) -> Sequence {
    let (slot, sequence) = (Slot::new(tier, scope), Sequence::next());
    // A clear must not outlive the records of later puts, which it would then hide.
    let flags = if matches!(scope, Scope::Key(_)) { UNAPPLIED | LONG_LIVED } else { UNAPPLIED };
    if version != Version::ABSENT {
        slot.for_version(version).store(LastWrite::new(version, sequence));
    }
    slot.store(LastWrite { flags, ..LastWrite::new(version, sequence) });
    sequence
}

/// What was on record for one key in one tier, at one moment.
pub(super) struct History {
    /// Those of all categories, of the key's category and of the key.
    slots: [Slot; 3],
    last: Option<LastWrite>,
    /// What the tier was first seen to hold after an unapplied write.
    replaced: Option<LastWrite>,
}

fn last_in<const N: usize>(slots: [Slot; N]) -> Option<LastWrite> {
    let known = slots.into_iter().flat_map(|slot| slot.set().filter_map(move |(_, held)| slot.decode(held)));
    known.reduce(|last, write| if last.sequence.is_after(write.sequence) { last } else { write })
}

impl History {
    pub fn load(tier: u64, key: Key<'_>) -> Self {
        let scopes = [Scope::Category(None), Scope::Category(Some(key.category)), Scope::Key(key)];
        let slots = scopes.map(|scope| Slot::new(tier, scope));
        let history = Self { slots, last: last_in(slots), replaced: None };
        Self { replaced: history.unapplied().and_then(|_| history.observed()), ..history }
    }

    pub fn last(&self) -> Option<LastWrite> {
        self.last
    }

    pub fn unapplied(&self) -> Option<LastWrite> {
        self.last.filter(|last| last.is_unapplied())
    }

    /// What a get has seen in the tier since the last write, if that write does not explain it.
    pub fn observed(&self) -> Option<LastWrite> {
        let observed = last_in([self.slots[2].for_observation(self.last)]);
        observed.filter(|observed| self.last.is_none_or(|last| observed.sequence.is_after(last.sequence)))
    }

    /// Notes what the tier has held since this was loaded, if that is news.
    pub fn observe(&self, version: Version) {
        let is_news = match self.unapplied() {
            Some(_) => self.observed().is_none(),
            None => self.observed().or(self.last).is_none_or(|known| !known.left(version)),
        };
        if is_news {
            self.slots[2].for_observation(self.last).store(LastWrite::new(version, Sequence::next()));
        }
    }

    /// Whether this version, read since this was loaded, is what an unapplied write was to replace.
    ///
    /// The first one that is seen is taken for it. Any that follows is another machine's later put.
    pub fn is_replaced(&self, version: Version) -> bool {
        let is_intended =
            |last: LastWrite| last.left(version) && last_in([self.slots[2].for_version(version)]).is_some();
        self.unapplied().is_some_and(|last| !is_intended(last)) && self.replaced.is_none_or(|old| old.left(version))
    }

    /// Whether no write has been recorded since this was loaded.
    pub fn is_current(&self) -> bool {
        last_in(self.slots).is_none_or(|now| self.last.is_some_and(|then| !now.sequence.is_after(then.sequence)))
    }

    /// Corrects the record with what the tier has held since this was loaded, which another machine may have put.
    pub fn correct(&self, version: Version) {
        if let Some(last) = self.last.filter(|last| !last.left(version)) {
            self.slots[2].for_observation(self.last).store(LastWrite::new(version, Sequence::next()));
            self.slots[2].store(LastWrite::new(version, last.sequence));
        }
    }
}
