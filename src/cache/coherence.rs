//! Cache coherence between the processes of one machine, through two tables in shared memory.
//!
//! **Generation counters.** A writer advances its key's counter before it returns. A copy in a nearer tier carries the
//! [`FreshnessStamp`] that was taken before the farther tiers were read, and is served unchecked only while that counter is
//! unchanged. The counter is chosen by the key's hash alone, so it does not matter how a spec spells or stacks its
//! tiers. Keys that share a counter cause each other extra checks.
//!
//! **Last writes.** For each key and tier, a record has the version that was last written and its position in this
//! machine's order of writes. That answers what the tiers cannot: which of two unrelated values is newer, whether a
//! copy is outdated while its source is down, and whether an entry has a change that has not reached it. The table is
//! set-associative, and evicts its oldest records.

use std::sync::atomic::{AtomicU64, Ordering::*};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::entry::{Key, Version};
use crate::sys::shared_words::SharedWords;
use crate::sys::{clock, file, identity};

/// "STK" and the layout's number.
const SEGMENT_KEY: i32 = 0x5354_4b02;
const TABLE: usize = 1 << 16;
/// Where the times of the latest writes start, indexed by sequence number. The two tables come before them.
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
/// Within this many writes, a set is very unlikely to evict a record.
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

/// Attaches to the new segment if the old one was removed and recreated. That invalidates every stamp.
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

/// Invalidates the stamps of a key, or with `None` of all keys, so that each copy is checked before it is next served.
pub(super) fn advance(hash: Option<u64>) {
    word(hash.map_or(EPOCH, counter)).fetch_add(1, SeqCst);
}

/// An interval in which an entry has not changed, in [`clock::coarse_milliseconds`].
#[derive(Clone, Copy)]
pub(super) struct UnchangedInterval {
    pub since: u64,
    pub until: u64,
}

/// Says how long a copy may be served without checking the farther tiers. The default has expired.
#[derive(Clone, Copy, Default)]
pub(super) struct FreshnessStamp {
    pub generation: u32,
    /// In [`clock::coarse_milliseconds`].
    pub expires: u64,
    /// Whether every farther tier answered when the stamp was taken, which was one lifetime before `expires`.
    pub verified: bool,
}

impl FreshnessStamp {
    /// The stamp for a value that is about to be read. Without shared memory no writer could invalidate it, so it is
    /// then expired from the start.
    pub fn take(hash: u64, lifetime_ms: u64) -> Self {
        let expires = (clock::coarse_milliseconds() + lifetime_ms).saturating_sub(TICK_MS);
        if SHARED.get().is_shared() {
            Self { generation: generation(hash), expires, verified: true }
        } else {
            Self::default()
        }
    }

    pub fn is_valid(self, hash: u64) -> bool {
        self.generation == generation(hash) && clock::coarse_milliseconds() < self.expires
    }

    /// The short-lived stamp of a copy whose farther tiers did not answer.
    pub fn unverified(self) -> Self {
        Self { expires: self.expires.min(clock::coarse_milliseconds() + UNVERIFIED_MS), verified: false, ..self }
    }

    /// Renews an expired stamp, if its generation is current and the farther tiers have not changed since it was taken.
    pub fn extended(
        self,
        hash: u64,
        lifetime_ms: u64,
        unchanged: impl FnOnce() -> Option<UnchangedInterval>,
    ) -> Option<Self> {
        let unchanged = (self.verified && self.generation == generation(hash)).then(unchanged)??;
        let extended = Self { expires: (unchanged.until + lifetime_ms).saturating_sub(TICK_MS), ..self };
        (unchanged.since + lifetime_ms < self.expires && extended.is_valid(hash)).then_some(extended)
    }
}

/// A position in this machine's order of writes. It wraps around.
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

    /// Whether the records of that time can be assumed to be still in the table.
    pub fn is_recent(self) -> bool {
        (word(SEQUENCE).load(SeqCst) as u32).wrapping_sub(self.0) / STEP < RECENT_WRITES
    }

    pub fn is_after(self, other: Self) -> bool {
        self.0.wrapping_sub(other.0) as i32 > 0
    }
}

/// What a write covers.
#[derive(Clone, Copy)]
pub(super) enum WriteScope<'a> {
    Key(Key<'a>),
    /// One category, or all of them.
    Category(Option<&'a str>),
}

/// Identifies one record. The record's word has 20 bits of tag, 12 of the version and 32 of the sequence and flags.
#[derive(Clone, Copy)]
struct RecordId(u64);

impl RecordId {
    fn new(tier: u64, scope: WriteScope<'_>) -> Self {
        Self(match scope {
            WriteScope::Key(key) => xxh3_64_with_seed(&key.hash().to_le_bytes(), tier),
            WriteScope::Category(Some(category)) => xxh3_64_with_seed(category.as_bytes(), !tier),
            WriteScope::Category(None) => xxh3_64_with_seed(b"", tier),
        })
    }

    /// The record of the version that a get observed under this key after the write `last`.
    ///
    /// It depends on that write, so a slow get's observation is never taken for one that follows a later write.
    fn for_observation(self, last: Option<LastWrite>) -> Self {
        let after = last.map_or(u32::MAX, |last| last.sequence.0);
        Self(xxh3_64_with_seed(&after.to_le_bytes(), self.0))
    }

    /// A record that exists only for this exact version. The key's own record has only 12 bits of the version.
    fn for_version(self, version: Version) -> Self {
        Self(xxh3_64_with_seed(&version.0.to_le_bytes(), self.0))
    }

    /// Each word of the record's set, with its present value.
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

    /// Stores the record over its previous value, unless that is of a later write, or else over the set's oldest.
    fn store(self, write: LastWrite) {
        let encoded = self.tag() << 44 | u64::from(write.version) << 32 | u64::from(write.sequence.0 | write.flags);
        // The exchange fails only if another writer wins. The bound guards against a process that corrupts the table.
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

    /// When the write was made, by [`file::clock`]. For a very old write the time has been overwritten by a later one.
    pub fn time(self) -> i128 {
        self.sequence.time().load(SeqCst).into()
    }
}

/// Records a write to the tier with this identity.
pub(super) fn record(tier: u64, scope: WriteScope<'_>, version: Version) -> Sequence {
    let sequence = Sequence::next();
    record_applied(tier, scope, version, sequence);
    sequence
}

/// Records that a write has reached its tier, under the sequence number that it got when it was queued.
pub(super) fn record_applied(tier: u64, scope: WriteScope<'_>, version: Version, sequence: Sequence) {
    RecordId::new(tier, scope).store(LastWrite::new(version, sequence));
}

/// Records a write that has not reached its tier. What it was to replace is hidden from then on.
pub(super) fn record_unapplied(tier: u64, scope: WriteScope<'_>, version: Version) -> Sequence {
    let (id, sequence) = (RecordId::new(tier, scope), Sequence::next());
    // A clear must not outlive the records of later puts, which it would then hide.
    let flags = if matches!(scope, WriteScope::Key(_)) { UNAPPLIED | LONG_LIVED } else { UNAPPLIED };
    if version != Version::ABSENT {
        id.for_version(version).store(LastWrite::new(version, sequence));
    }
    id.store(LastWrite { flags, ..LastWrite::new(version, sequence) });
    sequence
}

/// What was on record for one key in one tier, at one moment.
pub(super) struct History {
    /// The records for a clear of everything, for a clear of the key's category, and for the key.
    ids: [RecordId; 3],
    last: Option<LastWrite>,
    /// What the tier was first seen to hold after an unapplied write.
    replaced: Option<LastWrite>,
}

fn last_in<const N: usize>(ids: [RecordId; N]) -> Option<LastWrite> {
    let known = ids.into_iter().flat_map(|id| id.set().filter_map(move |(_, held)| id.decode(held)));
    known.reduce(|last, write| if last.sequence.is_after(write.sequence) { last } else { write })
}

impl History {
    pub fn load(tier: u64, key: Key<'_>) -> Self {
        let scopes = [WriteScope::Category(None), WriteScope::Category(Some(key.category)), WriteScope::Key(key)];
        let ids = scopes.map(|scope| RecordId::new(tier, scope));
        let history = Self { ids, last: last_in(ids), replaced: None };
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
        let observed = last_in([self.ids[2].for_observation(self.last)]);
        observed.filter(|observed| self.last.is_none_or(|last| observed.sequence.is_after(last.sequence)))
    }

    /// Records a version that was read from the tier after this was loaded, unless the records already imply it.
    pub fn observe(&self, version: Version) {
        let is_new = match self.unapplied() {
            Some(_) => self.observed().is_none(),
            None => self.observed().or(self.last).is_none_or(|known| !known.left(version)),
        };
        if is_new {
            self.ids[2].for_observation(self.last).store(LastWrite::new(version, Sequence::next()));
        }
    }

    /// Whether this version, read since this was loaded, is what an unapplied write was to replace.
    ///
    /// The first version that is observed is assumed to be that one. Any later version is another machine's put.
    pub fn is_replaced(&self, version: Version) -> bool {
        let is_intended = |last: LastWrite| last.left(version) && last_in([self.ids[2].for_version(version)]).is_some();
        self.unapplied().is_some_and(|last| !is_intended(last)) && self.replaced.is_none_or(|old| old.left(version))
    }

    /// Whether no write has been recorded since this was loaded.
    pub fn is_current(&self) -> bool {
        last_in(self.ids).is_none_or(|now| self.last.is_some_and(|then| !now.sequence.is_after(then.sequence)))
    }

    /// Corrects the last write's record to a version that was read since this was loaded. Another machine may have put
    /// it.
    pub fn correct(&self, version: Version) {
        if let Some(last) = self.last.filter(|last| !last.left(version)) {
            self.ids[2].for_observation(self.last).store(LastWrite::new(version, Sequence::next()));
            self.ids[2].store(LastWrite::new(version, last.sequence));
        }
    }
}
