//! Puts and removals. They go to the farthest tier first, so that a nearer one is never ahead of its source.

use std::cell::OnceCell;
use std::sync::atomic::Ordering::Relaxed;

use super::Cache;
use super::backlog::Mutation;
use super::coherence::{self, FreshnessStamp, WriteScope};
use super::entry::{Entry, Key, Version};
use super::store::{BaseVersion, Purpose, ReadResult, WriteContext, WriteMode};
use super::tier::Tier;
use crate::error::{Error, Result};
use crate::profile;

/// Invalidates the machine's copies when it is dropped, since even a call that fails may have changed some tiers.
struct Invalidation<'a>(Option<WriteScope<'a>>);

impl Drop for Invalidation<'_> {
    fn drop(&mut self) {
        match self.0 {
            Some(WriteScope::Key(key)) => coherence::advance(Some(key.hash())),
            Some(WriteScope::Category(_)) => coherence::advance(None),
            None => {}
        }
    }
}

/// The state of one put as it goes from the farthest tier to the nearest.
struct Put<'a> {
    cache: &'a Cache,
    /// What the next nearer tier has behind it. `None` at the farthest.
    behind: Option<BaseVersion>,
    /// It becomes valid when this put advances the generation, unless another change advances it too.
    stamp: FreshnessStamp,
    /// Whether a persistent tier has the value, or will be sent it.
    is_persisted: bool,
    _invalidation: Invalidation<'a>,
}

impl<'a> Put<'a> {
    fn begin(cache: &'a Cache, key: Key<'a>) -> Self {
        let (invalidation, mut stamp) = (cache.invalidate_on_drop(WriteScope::Key(key)), FreshnessStamp::default());
        if cache.tiers().len() > 1 {
            stamp = FreshnessStamp::take(key.hash(), cache.shared.max_stale_ms);
            stamp.generation = stamp.generation.wrapping_add(1);
        }
        Self { cache, behind: None, stamp, is_persisted: false, _invalidation: invalidation }
    }

    /// Writes to one tier, after whatever waits for it. Returns whether the entry was written.
    fn write(&mut self, index: usize, entry: &Entry, write: WriteMode) -> Result<bool> {
        let (cache, tier) = (self.cache, &self.cache.tiers()[index]);
        let recorded = OnceCell::new();
        let record = || _ = recorded.get_or_init(|| tier.record(WriteScope::Key(entry.key()), entry.version()));
        let base = self.behind.unwrap_or(BaseVersion::Unknown);
        let context = WriteContext { base, stamp: self.stamp, unless_changed: None, on_stored: Some(&record) };
        cache.shared.send_backlog(index, &cache.interrupt)?;
        let written = tier.write(entry, write, context, &cache.interrupt)?;
        // The memory tier's copies are judged by their base alone.
        let is_copy = context.base == BaseVersion::Known(entry.version());
        if written && (tier.persistent || (self.behind.is_some() && !is_copy)) {
            record();
        }
        Ok(written)
    }

    fn stored_in(&mut self, tier: &Tier, entry: &Entry) {
        self.is_persisted |= tier.persistent;
        self.behind = Some(BaseVersion::Known(entry.version()));
    }

    /// Notes what a tier that has not taken the value has instead, if a nearer tier is going to need that.
    fn skip(&mut self, index: usize, key: Key<'_>) {
        let (nearer, tier) = (&self.cache.tiers()[..index], &self.cache.tiers()[index]);
        if nearer.iter().any(|tier| !tier.options.read_only) {
            self.behind = Some(match tier.store.probe(key, Purpose::Inspect, &self.cache.interrupt) {
                Ok(Some(stored)) => BaseVersion::Known(stored.version),
                Ok(None) => self.behind.unwrap_or(BaseVersion::Known(Version::ABSENT)),
                Err(_) => BaseVersion::Unknown,
            });
        }
    }

    fn replace_in(&mut self, index: usize, entry: &Entry) -> Result<()> {
        let (tier, key) = (&self.cache.tiers()[index], entry.key());
        let written = self.write(index, entry, WriteMode::Replace);
        if tier.should_queue(&written) {
            let sequence = tier.record_unapplied(WriteScope::Key(key), entry.version());
            self.cache.queue(index, Mutation::Put(entry.clone(), WriteMode::Replace), sequence);
            (self.is_persisted, self.behind) = (true, Some(BaseVersion::Unknown));
        } else if written.is_ok() {
            self.stored_in(tier, entry);
        } else {
            if tier.persistent {
                self.record_refusal(tier, entry);
            }
            self.skip(index, key);
        }
        tier.tolerate(written).map(drop)
    }

    /// A tier that refuses a value is asked to remove the older one. If it has kept that, it is hidden.
    fn record_refusal(&self, tier: &Tier, entry: &Entry) {
        let (key, scope) = (entry.key(), WriteScope::Key(entry.key()));
        // The caller of a required tier is told that the put has failed.
        let kept = (!tier.options.required).then(|| tier.store.probe(key, Purpose::Inspect, &self.cache.interrupt));
        match kept {
            None if tier.has_unapplied_write(key) => {}
            None | Some(Ok(None)) => _ = tier.record(scope, Version::ABSENT),
            Some(Ok(Some(kept))) if kept.version == entry.version() => _ = tier.record(scope, kept.version),
            Some(kept) => {
                tier.record_unapplied(scope, entry.version());
                kept.iter().flatten().for_each(|kept| tier.history(key).observe(kept.version));
            }
        }
    }

    /// Offers the winner so far to one tier. Returns false if the tier could not decide, and notes if it is down.
    fn decide(&mut self, index: usize, winner: &mut Winner, down: &mut Vec<usize>) -> Result<bool> {
        let (cache, offer) = (self.cache, winner.entry.clone());
        let (tier, key) = (&cache.tiers()[index], offer.key());
        if self.behind.is_some() || tier.has_unapplied_write(key) {
            // This drops a copy that is outdated and identifies a hidden value, either of which would otherwise win.
            cache.locate(index, key)?;
        }
        // The existing entry may turn out to be damaged, or be evicted before it is read.
        for _ in 0..4 {
            let written = self.write(index, &offer, WriteMode::IfAbsent);
            if tier.should_queue(&written) {
                tier.tolerate(written)?;
                if let Some(Some(existing)) = tier.pending_value(key) {
                    (winner.entry, winner.ours) = (existing, false);
                }
                down.push(index);
                (self.is_persisted, self.behind) = (true, Some(BaseVersion::Unknown));
                return Ok(false);
            }
            let written = tier.tolerate(written)?;
            if written != Some(true) {
                let history = tier.history(key);
                match tier.read(key, Purpose::Use, &cache.interrupt)?.and_then(ReadResult::entry) {
                    Some(hidden) if tier.hides(key, &history, hidden.version()) => {
                        let _ = tier.store.remove_version(key, hidden.version(), &cache.interrupt);
                        continue;
                    }
                    Some(existing) => (winner.entry, winner.ours) = (existing, false),
                    None if written.is_none() => break,
                    None => continue,
                }
            }
            self.stored_in(tier, &winner.entry);
            return Ok(true);
        }
        self.skip(index, key);
        Ok(false)
    }

    fn finish(self) {
        if !self.is_persisted && self.cache.writable().any(|tier| tier.persistent) {
            self.cache.shared.lost_puts.fetch_add(1, Relaxed);
        }
    }
}

/// The result of [`Cache::put_if_absent`].
#[derive(Debug)]
pub struct Winner {
    /// What is stored under the key now.
    pub entry: Entry,
    /// Whether that is the value that this call offered.
    pub ours: bool,
    /// Whether the deciding tier was unavailable, so that other callers may have a different winner.
    pub only_local: bool,
}

impl Cache {
    fn invalidate_on_drop<'a>(&self, scope: WriteScope<'a>) -> Invalidation<'a> {
        let is_private = matches!(self.tiers(), [only] if !only.persistent);
        if !is_private {
            coherence::reattach();
        }
        Invalidation((!is_private).then_some(scope))
    }

    /// The tiers that serve a key, with their indexes, farthest first.
    fn serving(&self, key: Key<'_>) -> impl Iterator<Item = (usize, &Tier)> {
        self.tiers().iter().enumerate().rev().filter(move |(_, tier)| tier.serves(key))
    }

    /// Stores a value in every writable tier.
    #[doc(hidden)]
    pub fn put(&self, category: &str, key: &[u8], value: &[u8]) -> Result<()> {
        self.replace(&self.new_entry(Key { category, bytes: key }, value)?)
    }

    pub(super) fn new_entry(&self, key: Key<'_>, value: &[u8]) -> Result<Entry> {
        Entry::with_lifetime(key, value, self.shared.fixed_lifetime)
    }

    pub(super) fn replace(&self, entry: &Entry) -> Result<()> {
        let (_span, key) = (put_span(entry), entry.key());
        let mut put = Put::begin(self, key);
        for (index, tier) in self.serving(key) {
            if tier.options.read_only {
                put.skip(index, key);
            } else {
                put.replace_in(index, entry)?;
            }
        }
        put.finish();
        Ok(())
    }

    /// Stores a value unless the key has one. The farthest writable tier decides, so all who share it agree.
    #[doc(hidden)]
    pub fn put_if_absent(&self, category: &str, key: &[u8], value: &[u8]) -> Result<Winner> {
        self.offer(self.new_entry(Key { category, bytes: key }, value)?)
    }

    pub(super) fn offer(&self, offer: Entry) -> Result<Winner> {
        let (_span, key) = (put_span(&offer), offer.key());
        let mut put = Put::begin(self, key);
        let mut winner = Winner { entry: offer.clone(), ours: true, only_local: false };
        // A get could return what a read-only tier holds, so that is offered in place of the caller's value.
        for (index, tier) in self.tiers().iter().enumerate() {
            if tier.options.read_only
                && tier.serves(key)
                && let Some(entry) = tier.read(key, Purpose::Use, &self.interrupt)?.and_then(ReadResult::entry)
                && self.locate(index, key)?.is_some_and(|(current, _)| current == index)
            {
                (winner.entry, winner.ours) = (entry, false);
                break;
            }
        }
        let (mut decided, mut down) = (false, Vec::new());
        for (index, tier) in self.tiers().iter().enumerate().rev() {
            match (tier.serves(key), tier.options.read_only) {
                (false, _) => {}
                (true, true) => put.skip(index, key),
                (true, false) if decided => put.replace_in(index, &winner.entry)?,
                (true, false) => decided = put.decide(index, &mut winner, &mut down)?,
            }
            winner.only_local |= !decided && !tier.options.read_only;
        }
        winner.only_local |= !decided && winner.ours;
        // Another's value may be a copy of one that has since been removed, and is not sent back.
        for index in down.into_iter().filter(|_| winner.ours) {
            // Where a removal waits, the key is known to be free.
            let write =
                if self.tiers()[index].pending_value(key).is_some() { WriteMode::Replace } else { WriteMode::IfAbsent };
            self.queue(index, Mutation::Put(offer.clone(), write), coherence::Sequence::next());
        }
        put.finish();
        Ok(winner)
    }

    /// Removes an entry from every writable tier, and returns whether any had it.
    ///
    /// If a tier fails, the entry may still be there, so the call fails once it has tried the others. A tier that is
    /// down is sent the removal when it is back.
    #[doc(hidden)]
    pub fn remove(&self, category: &str, key: &[u8]) -> Result<bool> {
        let (key, mut found) = (Key { category, bytes: key }, false);
        let removed = self.remove_from_each(WriteScope::Key(key), |tier| {
            tier.store.remove(key, &self.interrupt).map(|had| found |= had)
        });
        removed.map(|()| found).map_err(|error| error.on(format_args!("{key} may still be stored")))
    }

    /// Tries every writable tier, and gives the first failure.
    pub(super) fn remove_from_each(
        &self,
        scope: WriteScope<'_>,
        mut remove: impl FnMut(&Tier) -> Result<()>,
    ) -> Result<()> {
        let (_invalidation, mut outcome) = (self.invalidate_on_drop(scope), Ok(()));
        for (index, tier) in self.tiers().iter().enumerate().rev().filter(|(_, tier)| !tier.options.read_only) {
            let removed = self.shared.send_backlog(index, &self.interrupt).and_then(|()| {
                // A get may have read a farther tier before the removal there, and be about to copy the value here. The
                // record stops that copy unless it has begun, and the wait lets one that has begun finish first.
                if tier.persistent && index + 1 < self.tiers().len() {
                    tier.record(scope, Version::ABSENT);
                    tier.store.await_writers(&self.interrupt);
                }
                tier.note_removal(remove(tier))
            });
            let queued = tier.should_queue(&removed).then(|| tier.record_unapplied(scope, Version::ABSENT));
            if let Some(sequence) = queued {
                self.queue(index, Mutation::removal(scope)?, sequence);
            } else if tier.persistent && removed.is_ok() {
                tier.record(scope, Version::ABSENT);
            }
            let explain = |error: Error| match queued {
                Some(_) => error.on("it will be removed when this tier is back, if the cache is still open"),
                None => error,
            };
            outcome = outcome.and(tier.require(removed).map_err(explain));
        }
        outcome
    }
}

fn put_span(entry: &Entry) -> profile::Span {
    profile::span_with("cache.put", |label| {
        label.text("category", entry.key().category).number("bytes", entry.value().len() as u64)
    })
}
