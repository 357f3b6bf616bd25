//! Finding a key's current value among the tiers.
//!
//! The farthest tier is authoritative. An entry in a nearer tier has a [`BaseVersion`]: the version that the tiers behind it
//! had when it was stored. The entry is valid while they still have that version, and is dropped once they have any
//! other or none. A miss counts because an eviction cannot be told from a removal, and may hide a replacement. A value
//! that never reached the farther tiers has the base "absent", so their miss does not invalidate it.
//!
//! Most gets skip this comparison, because the entry's [`FreshnessStamp`] is still valid.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use super::coherence::{self, FreshnessStamp, History, LastWrite, UnchangedInterval};
use super::entry::{Entry, Key, Version};
use super::store::{BaseVersion, Purpose, ReadResult, StoredEntry, WriteContext, WriteMode};
use super::tier::Tier;
use super::{Accept, Cache};
use crate::error::Result;
use crate::sys::clock;

/// Where a [`Resolution`] came from, which says how far it can be relied on.
#[derive(Clone, Copy, PartialEq, Eq)]
enum AnsweredBy {
    /// No tier there serves the key.
    NoTier,
    Tier,
    /// A change that waits for a tier's outage to end.
    Backlog,
    /// Only tiers behind one that failed have answered, and they may lack what it has.
    Unreachable,
}

/// What the tiers from some index onwards have for a key.
struct Resolution {
    /// The entry, with the index of its tier.
    found: Option<(usize, StoredEntry)>,
    source: AnsweredBy,
    stamp: FreshnessStamp,
    /// What a tier still holds although this machine has replaced or removed it.
    hidden: Option<Version>,
}

impl Resolution {
    fn new(found: Option<(usize, StoredEntry)>, source: AnsweredBy, stamp: FreshnessStamp) -> Self {
        Self { found, source, stamp, hidden: None }
    }

    /// The base for a nearer entry that is valid. It stays correct after the record that hides a version is evicted.
    fn base(&self) -> Version {
        self.hidden.filter(|_| self.found.is_none()).unwrap_or(self.version())
    }

    fn version(&self) -> Version {
        self.found.as_ref().map_or(Version::ABSENT, |(_, stored)| stored.version)
    }
}

/// How much of an entry is needed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    Value,
    Version,
}

struct Lookup<'a> {
    cache: &'a Cache,
    key: Key<'a>,
    hash: u64,
    purpose: Purpose,
    accept: Accept<'a>,
    /// `accept` may be slow, so it is not asked about this value again.
    refused: Cell<Version>,
    count_misses: bool,
    /// Taken before any shared tier is read.
    stamp: FreshnessStamp,
}

impl Cache {
    /// Finds a key's value, with a fast path for a hit in the first tier. `count_misses` is false for a waiter that
    /// polls.
    #[inline]
    pub(super) fn find(&self, key: Key<'_>, accept: Accept<'_>, count_misses: bool) -> Result<Option<Entry>> {
        let (first, alone) = (&self.tiers()[0], self.tiers().len() == 1);
        let (mut refused, mut missed) = (Version::ABSENT, false);
        if (!first.persistent || (alone && first.backlog.is_empty() && !first.has_unapplied_write(key)))
            && first.serves(key)
        {
            let mut found = first.read(key, Purpose::Use, &self.interrupt)?;
            if let Some(ReadResult::Copy(entry, base, stamp)) = &found
                && self.extend_stamp(entry, *base, *stamp)
            {
                found = first.read(key, Purpose::Use, &self.interrupt)?;
            }
            if let Some(ReadResult::HitUnseen(_)) = found {
                self.tiers()[1..].iter().for_each(|farther| farther.store.touch(key));
            }
            match found {
                Some(ReadResult::Hit(entry) | ReadResult::HitUnseen(entry)) if accept(entry.value()) => {
                    first.counters.hits.fetch_add(1, Relaxed);
                    return Ok(Some(entry));
                }
                found if alone => {
                    first.counters.misses.fetch_add((count_misses && found.is_some()).into(), Relaxed);
                    return Ok(None);
                }
                Some(ReadResult::Hit(entry) | ReadResult::HitUnseen(entry)) => refused = entry.version(),
                Some(ReadResult::Copy(..)) => coherence::reattach(),
                _ => missed = true,
            }
        }
        let lookup = Lookup { accept, refused: refused.into(), count_misses, ..Lookup::new(self, key, Purpose::Use) };
        let resolved = if missed { lookup.on_miss(0, None, None, Need::Value) } else { lookup.resolve(0, Need::Value) };
        Ok(resolved?.found.and_then(|(_, stored)| stored.entry))
    }

    /// Renews the stamp of a copy in memory without reading the key again, if the farther tiers can tell that nothing
    /// has changed.
    #[cold]
    fn extend_stamp(&self, entry: &Entry, base: BaseVersion, stamp: FreshnessStamp) -> bool {
        let (key, lifetime_ms) = (entry.key(), self.shared.max_stale_ms);
        let recent = clock::coarse_milliseconds().saturating_sub(lifetime_ms / 2);
        let unchanged = || {
            self.tiers()[1..].iter().try_fold(UnchangedInterval { since: 0, until: u64::MAX }, |all, tier| {
                let unchanged = tier.store.unchanged(key, recent)?;
                Some(UnchangedInterval { since: all.since.max(unchanged.since), until: all.until.min(unchanged.until) })
            })
        };
        let extended = stamp.extended(key.hash(), lifetime_ms, unchanged);
        extended.inspect(|&stamp| self.tiers()[0].store.confirm(key, entry.version(), base, stamp)).is_some()
    }

    /// The index of the tier, from `start` onwards, that has a key's current value, and that value's size.
    pub(super) fn locate(&self, start: usize, key: Key<'_>) -> Result<Option<(usize, usize)>> {
        let resolved = Lookup::new(self, key, Purpose::Inspect).resolve(start, Need::Version)?;
        Ok(resolved.found.map(|(index, stored)| (index, stored.value_size)))
    }
}

impl<'a> Lookup<'a> {
    fn new(cache: &'a Cache, key: Key<'a>, purpose: Purpose) -> Self {
        let (hash, refused) = (key.hash(), Version::ABSENT.into());
        let stamp = FreshnessStamp::take(hash, cache.shared.max_stale_ms);
        Self { cache, key, hash, purpose, accept: &|_| true, refused, count_misses: false, stamp }
    }

    fn tier(&self, index: usize) -> &'a Tier {
        &self.cache.tiers()[index]
    }

    /// Whether the caller accepts this entry. If its value was asked for, that counts as a hit.
    fn accepts(&self, tier: &Tier, stored: &StoredEntry, need: Need) -> bool {
        let Some(entry) = stored.entry.as_ref().filter(|_| need == Need::Value) else { return true };
        let taken = stored.version != self.refused.get() && (self.accept)(entry.value());
        if taken {
            tier.counters.hits.fetch_add(1, Relaxed);
        } else {
            self.refused.set(stored.version);
        }
        taken
    }

    #[inline(never)]
    fn resolve(&self, index: usize, need: Need) -> Result<Resolution> {
        let Some(tier) = self.cache.tiers().get(index) else {
            return Ok(Resolution::new(None, AnsweredBy::NoTier, self.stamp));
        };
        if !tier.serves(self.key) {
            return self.resolve(index + 1, need);
        }
        if let Some(pending_value) = tier.pending_value(self.key) {
            let stored = pending_value.map(|entry| StoredEntry::whole(entry, BaseVersion::Unknown));
            let resolved = match stored.filter(|stored| self.accepts(tier, stored, need)) {
                Some(stored) => Resolution::new(Some((index, stored)), AnsweredBy::Backlog, self.stamp),
                None => self.resolve(index + 1, need)?,
            };
            return Ok(Resolution { source: AnsweredBy::Backlog, ..resolved });
        }
        let history = tier.is_shared().then(|| tier.history(self.key));
        let stored = match need {
            Need::Value => tier.read(self.key, self.purpose, &self.cache.interrupt)?.map(ReadResult::stored),
            Need::Version => tier.tolerate(tier.store.probe(self.key, self.purpose, &self.cache.interrupt))?,
        };
        let stored = match stored {
            Some(Some(stored)) => stored,
            Some(None) => {
                // The tier is empty, so any value that appears in it from now on is newer than the unapplied write.
                history.iter().filter(|history| history.unapplied().is_some()).for_each(|h| h.observe(Version::ABSENT));
                return self.on_miss(index, None, history, need);
            }
            None => return self.on_tier_failure(index, need),
        };
        if history.as_ref().is_some_and(|history| tier.hides(self.key, history, stored.version)) {
            return Ok(Resolution { hidden: Some(stored.version), ..self.on_miss(index, None, history, need)? });
        }
        history.iter().for_each(|history| history.correct(stored.version));
        let stamp = self.validate(index, &stored)?;
        if let Some(stamp) = stamp.filter(|_| self.accepts(tier, &stored, need)) {
            return Ok(Resolution::new(Some((index, stored)), AnsweredBy::Tier, stamp));
        }
        if stamp.is_none() && !tier.options.read_only && !self.was_put_meanwhile(index, &stored, history.as_ref()) {
            let _ = tier.store.remove_version(self.key, stored.version, &self.cache.interrupt);
        }
        let resolved = self.on_miss(index, stamp.map(|_| stored.version), history, need)?;
        // If the caller refused the put that overrides a bundle's value, the bundle's own value may still suit it.
        let was_refused = resolved.found.is_none() && ![Version::ABSENT, stored.version].contains(&self.refused.get());
        if was_refused && stamp.is_none() && tier.options.read_only && self.accepts(tier, &stored, need) {
            return Ok(Resolution::new(Some((index, stored)), AnsweredBy::Tier, FreshnessStamp::default()));
        }
        Ok(resolved)
    }

    /// Whether the put of an entry was recorded only after `history` was loaded. Such an entry may look outdated, since
    /// a put publishes it before recording it, and must not be removed.
    fn was_put_meanwhile(&self, index: usize, stored: &StoredEntry, history: Option<&History>) -> bool {
        history.is_some_and(|history| {
            self.tier(index).store.await_writers(&self.cache.interrupt);
            !history.is_current() && self.put_of(index, stored).is_some()
        })
    }

    fn on_tier_failure(&self, index: usize, need: Need) -> Result<Resolution> {
        let resolved = self.resolve(index + 1, need)?;
        // Every put goes to a writable tier, so one that answers can stand in for the tier that failed.
        let mut farther = self.cache.tiers()[index + 1..].iter();
        if resolved.source != AnsweredBy::NoTier && farther.any(|tier| !tier.options.read_only) {
            return Ok(resolved);
        }
        Ok(Resolution { source: AnsweredBy::Unreachable, stamp: resolved.stamp.unverified(), ..resolved })
    }

    /// Handles a miss in one tier: asks the tiers behind it, and fills it with their value in place of any `refused`
    /// one.
    fn on_miss(
        &self,
        index: usize,
        refused: Option<Version>,
        history: Option<History>,
        need: Need,
    ) -> Result<Resolution> {
        let (tier, interrupt) = (self.tier(index), &self.cache.interrupt);
        tier.counters.misses.fetch_add((self.count_misses && need == Need::Value).into(), Relaxed);
        let mut resolved = self.resolve(index + 1, need)?;
        if resolved.source == AnsweredBy::NoTier {
            resolved.source = AnsweredBy::Tier;
        }
        let entry = resolved.found.as_ref().and_then(|(_, stored)| stored.entry.as_ref());
        let fills =
            need == Need::Value && !tier.options.read_only && (resolved.source == AnsweredBy::Tier || !tier.persistent);
        if let Some(entry) = entry.filter(|_| fills) {
            if let Some(refused) = refused {
                let _ = tier.store.remove_version(self.key, refused, interrupt);
            }
            let base = BaseVersion::Known(entry.version());
            let context =
                WriteContext { base, stamp: resolved.stamp, unless_changed: history.as_ref(), on_stored: None };
            // The caller has its value, whatever happens to the copy.
            let _ = tier.tolerate(tier.write(entry, WriteMode::IfAbsent, context, interrupt));
            tier.remember_stamp(entry.version(), resolved.stamp);
            // A later put to the folder, through other tiers, is then known to be newer than this value.
            if let Some((source, _)) = resolved.found.as_ref().filter(|_| tier.persistent) {
                let history = Some(self.tier(*source)).filter(|source| source.is_shared()).map(|s| s.history(self.key));
                // Where a write is on record, reading the tier has noted this version, or the write has replaced it.
                history.iter().filter(|history| history.last().is_none()).for_each(|h| h.observe(entry.version()));
            }
        }
        Ok(resolved)
    }

    /// Compares an entry with the tiers behind it. Gives its new stamp, or `None` if it is outdated.
    fn validate(&self, index: usize, stored: &StoredEntry) -> Result<Option<FreshnessStamp>> {
        let tier = self.tier(index);
        if index + 1 == self.cache.tiers().len() {
            return Ok(Some(self.stamp));
        }
        if stored.is_current && !tier.persistent {
            // The entry's stamp is not available here, so a copy of it gets an expired one.
            return Ok(Some(FreshnessStamp::default()));
        }
        if let Some(stamp) = tier.stamp_of(stored.version).filter(|stamp| stamp.is_valid(self.hash)) {
            return Ok(Some(stamp));
        }
        // A bundle's entry is not a copy, and the spec's order gives it priority. Only a later put overrides it.
        let is_original = tier.options.read_only && !matches!(stored.base, BaseVersion::Known(_));
        let was_put = |last: LastWrite| !last.left(Version::ABSENT);
        if is_original && !self.last_writes_behind(index).any(was_put) {
            return Ok(Some(self.stamp));
        }
        let behind = self.resolve(index + 1, Need::Version)?;
        let mut learns_base = behind.source == AnsweredBy::Tier;
        let is_valid = match behind.source {
            AnsweredBy::NoTier => true,
            AnsweredBy::Unreachable => !self.is_known_to_be_outdated(index, stored),
            _ if behind.version() == stored.version => true,
            _ if is_original => behind.found.is_none(),
            _ if self.outranks(index, stored, &behind) => true,
            _ => {
                // With the base "absent", it would outlive its removal from the tiers that it was put through.
                learns_base &= behind.found.is_some();
                self.was_put_through_other_tiers(index, stored, &behind)
            }
        };
        if !is_valid {
            return Ok(None);
        }
        let base = if learns_base { BaseVersion::Known(behind.base()) } else { stored.base };
        let base_changed = base != stored.base && stored.base != BaseVersion::Unsupported && !tier.options.read_only;
        if base_changed || !tier.persistent {
            tier.store.confirm(self.key, stored.version, base, behind.stamp);
        }
        tier.remember_stamp(stored.version, behind.stamp);
        Ok(Some(behind.stamp))
    }

    fn last_writes_behind(&self, index: usize) -> impl Iterator<Item = LastWrite> {
        self.cache.tiers()[index + 1..].iter().filter_map(|tier| tier.history(self.key).last())
    }

    /// The put that stored an entry, if it was made on this machine and is still on record.
    fn put_of(&self, index: usize, stored: &StoredEntry) -> Option<LastWrite> {
        self.tier(index).history(self.key).last().filter(|last| last.left(stored.version))
    }

    /// Whether an entry is valid although the tiers behind it have something else.
    fn outranks(&self, index: usize, stored: &StoredEntry, behind: &Resolution) -> bool {
        let farther = &self.cache.tiers()[index + 1..];
        // If every farther tier is read-only, it is normal for only this tier to have a value.
        let is_overlay = farther.iter().all(|tier| tier.options.read_only);
        let put = self.put_of(index, stored);
        let is_latest = put.map(|put| !self.last_writes_behind(index).any(|last| last.sequence.is_after(put.sequence)));
        match stored.base {
            // Nothing is ever removed from a bundle, so this came through a spec with other tiers.
            _ if behind.found.is_none() && !farther.iter().any(Tier::is_shared) && self.tier(index).persistent => true,
            BaseVersion::Known(base) => {
                base != stored.version && [behind.version(), behind.base()].contains(&base) && is_latest != Some(false)
            }
            BaseVersion::Unsupported if !is_overlay => false,
            _ => is_latest.unwrap_or_else(|| {
                let is_later = |last: LastWrite| !last.left(stored.version) && self.postdates(last, index);
                (is_overlay || behind.found.is_none()) && !self.last_writes_behind(index).any(is_later)
            }),
        }
    }

    /// Whether a write came after an entry whose own put has no record, such as one that version 1.0 stored.
    fn postdates(&self, write: LastWrite, index: usize) -> bool {
        self.tier(index).persistent && !self.tier(index).was_stored_after(self.key, write)
    }

    /// Whether an entry was put through a spec with other farther tiers, and these ones have not changed since before
    /// then.
    fn was_put_through_other_tiers(&self, index: usize, stored: &StoredEntry, behind: &Resolution) -> bool {
        // An entry that had to be observed is a copy, or another machine's.
        let is_own = self.tier(index).persistent && self.tier(index).history(self.key).observed().is_none();
        let Some(put) = self.put_of(index, stored).filter(|_| is_own) else { return false };
        let source = behind.found.as_ref().map_or(usize::MAX, |(source, _)| *source);
        let farther = self.cache.tiers().iter().enumerate().skip(index + 1);
        farther.filter(|(_, tier)| tier.is_shared() && tier.serves(self.key)).all(|(farther, tier)| {
            let history = tier.history(self.key);
            let held = if farther == source { behind.version() } else { Version::ABSENT };
            match history.unapplied().or_else(|| history.observed()).or(history.last()) {
                Some(known) if known.sequence.is_after(put.sequence) => false,
                _ if farther > source => true,
                Some(known) => known.left(held) || (known.is_unapplied() && farther != source),
                // A server may have been sent the put under another of its names.
                None => tier.kind == "directory" && put.sequence.is_recent() && !tier.was_stored_after(self.key, put),
            }
        })
    }

    /// Whether this machine has replaced or removed an entry in a tier that cannot be asked.
    fn is_known_to_be_outdated(&self, index: usize, stored: &StoredEntry) -> bool {
        let is_copy = stored.base == BaseVersion::Known(stored.version);
        let put = self.put_of(index, stored);
        let down = self.cache.tiers()[index + 1..].iter().filter(|tier| !tier.is_live());
        down.filter_map(|tier| tier.history(self.key).last()).any(|last| {
            let is_later =
                || put.map_or_else(|| self.postdates(last, index), |put| last.sequence.is_after(put.sequence));
            !last.left(stored.version) && (is_copy || is_later())
        })
    }
}
