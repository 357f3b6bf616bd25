//! Puts and removals. They go to the farthest tier first, so that a nearer one is never ahead of its source.

use std::cell::OnceCell;
use std::sync::atomic::Ordering::Relaxed;

use super::backlog::Operation;
use super::changes::{self, Scope, Stamp};
use super::entry::{Entry, Key, Version};
use super::mount::Mount;
use super::tier::{Base, Found, Origin, Purpose, Write};
use super::{Cache, Winner};
use crate::error::{Error, Result};
use crate::profile;

/// Tells the machine's other caches of a change, when it is dropped: a call that fails has still changed some tiers.
struct Announcement<'a>(Option<Scope<'a>>);

impl Drop for Announcement<'_> {
    fn drop(&mut self) {
        match self.0 {
            Some(Scope::Key(key)) => changes::advance(Some(key.hash())),
            Some(Scope::Category(_)) => changes::advance(None),
            None => {}
        }
    }
}

/// One value on its way through the tiers.
struct Put<'a> {
    cache: &'a Cache,
    /// What the next nearer tier has behind it. `None` at the farthest.
    behind: Option<Base>,
    /// It holds once this put is announced, unless another change is too.
    stamp: Stamp,
    /// Whether a lasting tier has the value, or will be sent it.
    lasts: bool,
    _announcement: Announcement<'a>,
}

impl<'a> Put<'a> {
    fn begin(cache: &'a Cache, key: Key<'a>) -> Self {
        let (announcement, mut stamp) = (cache.announce(Scope::Key(key)), Stamp::default());
        if cache.mounts().len() > 1 {
            stamp = Stamp::take(key.hash(), cache.shared.max_stale_ms);
            stamp.generation = stamp.generation.wrapping_add(1);
        }
        Self { cache, behind: None, stamp, lasts: false, _announcement: announcement }
    }

    /// Writes to one tier, after whatever waits for it. Returns whether the entry was written.
    fn write(&mut self, place: usize, entry: &Entry, write: Write) -> Result<bool> {
        let (cache, mount) = (self.cache, &self.cache.mounts()[place]);
        let recorded = OnceCell::new();
        let record = || _ = recorded.get_or_init(|| mount.record(Scope::Key(entry.key()), entry.version()));
        let base = self.behind.unwrap_or(Base::Unknown);
        let origin = Origin { base, stamp: self.stamp, unless_changed: None, on_stored: Some(&record) };
        cache.shared.send_backlog(place, &cache.interrupt)?;
        let written = mount.write(entry, write, origin, &cache.interrupt)?;
        // The memory tier's copies are judged by their base alone.
        let is_copy = origin.base == Base::Known(entry.version());
        if written && (mount.lasting || (self.behind.is_some() && !is_copy)) {
            record();
        }
        Ok(written)
    }

    fn stored_in(&mut self, mount: &Mount, entry: &Entry) {
        self.lasts |= mount.lasting;
        self.behind = Some(Base::Known(entry.version()));
    }

    /// Notes what a tier that has not taken the value has instead, if a nearer tier is going to need that.
    fn skip(&mut self, place: usize, key: Key<'_>) {
        let (nearer, mount) = (&self.cache.mounts()[..place], &self.cache.mounts()[place]);
        if nearer.iter().any(|mount| !mount.settings.read_only) {
            self.behind = Some(match mount.tier.probe(key, Purpose::Inspect, &self.cache.interrupt) {
                Ok(Some(stored)) => Base::Known(stored.version),
                Ok(None) => self.behind.unwrap_or(Base::Known(Version::ABSENT)),
                Err(_) => Base::Unknown,
            });
        }
    }

    fn replace_in(&mut self, place: usize, entry: &Entry) -> Result<()> {
        let (mount, key) = (&self.cache.mounts()[place], entry.key());
        let written = self.write(place, entry, Write::Replace);
        if mount.should_queue(&written) {
            let sequence = mount.record_unapplied(Scope::Key(key), entry.version());
            self.cache.queue(place, Operation::Put(entry.clone(), Write::Replace), sequence);
            (self.lasts, self.behind) = (true, Some(Base::Unknown));
        } else if written.is_ok() {
            self.stored_in(mount, entry);
        } else {
            if mount.lasting {
                self.record_refusal(mount, entry);
            }
            self.skip(place, key);
        }
        mount.attempt(written).map(drop)
    }

    /// A tier that refuses a value is asked to remove the older one. If it has kept that, it is hidden.
    fn record_refusal(&self, mount: &Mount, entry: &Entry) {
        let (key, scope) = (entry.key(), Scope::Key(entry.key()));
        // The caller of a required tier is told that the put has failed.
        let kept = (!mount.settings.required).then(|| mount.tier.probe(key, Purpose::Inspect, &self.cache.interrupt));
        match kept {
            None if mount.lags(key) => {}
            None | Some(Ok(None)) => _ = mount.record(scope, Version::ABSENT),
            Some(Ok(Some(kept))) if kept.version == entry.version() => _ = mount.record(scope, kept.version),
            Some(kept) => {
                mount.record_unapplied(scope, entry.version());
                kept.iter().flatten().for_each(|kept| mount.history(key).observe(kept.version));
            }
        }
    }

    /// Offers the winner so far to one tier. Returns false if the tier could not decide, and notes if it is down.
    fn decide(&mut self, place: usize, winner: &mut Winner, down: &mut Vec<usize>) -> Result<bool> {
        let (cache, offer) = (self.cache, winner.entry.clone());
        let (mount, key) = (&cache.mounts()[place], offer.key());
        if self.behind.is_some() || mount.lags(key) {
            // This drops a copy that is outdated and identifies a hidden value, either of which would otherwise win.
            cache.locate(place, key)?;
        }
        // A rival may turn out to be damaged, or be evicted before it is read.
        for _ in 0..4 {
            let written = self.write(place, &offer, Write::IfAbsent);
            if mount.should_queue(&written) {
                mount.attempt(written)?;
                if let Some(Some(rival)) = mount.waiting(key) {
                    (winner.entry, winner.ours) = (rival, false);
                }
                down.push(place);
                (self.lasts, self.behind) = (true, Some(Base::Unknown));
                return Ok(false);
            }
            let written = mount.attempt(written)?;
            if written != Some(true) {
                let history = mount.history(key);
                match mount.read(key, Purpose::Use, &cache.interrupt)?.and_then(Found::entry) {
                    Some(hidden) if mount.hides(key, &history, hidden.version()) => {
                        let _ = mount.tier.remove_version(key, hidden.version(), &cache.interrupt);
                        continue;
                    }
                    Some(rival) => (winner.entry, winner.ours) = (rival, false),
                    None if written.is_none() => break,
                    None => continue,
                }
            }
            self.stored_in(mount, &winner.entry);
            return Ok(true);
        }
        self.skip(place, key);
        Ok(false)
    }

    fn finish(self) {
        if !self.lasts && self.cache.writable().any(|mount| mount.lasting) {
            self.cache.shared.lost_puts.fetch_add(1, Relaxed);
        }
    }
}

impl Cache {
    fn announce<'a>(&self, scope: Scope<'a>) -> Announcement<'a> {
        let is_private = matches!(self.mounts(), [only] if !only.lasting);
        if !is_private {
            changes::reattach();
        }
        Announcement((!is_private).then_some(scope))
    }

    /// The tiers that serve a key, with their places, farthest first.
    fn serving(&self, key: Key<'_>) -> impl Iterator<Item = (usize, &Mount)> {
        self.mounts().iter().enumerate().rev().filter(move |(_, mount)| mount.serves(key))
    }

    /// Stores a value in every writable tier.
    pub fn put(&self, category: &str, key: &[u8], value: &[u8]) -> Result<()> {
        self.replace(&self.new_entry(Key { category, bytes: key }, value)?)
    }

    pub(super) fn new_entry(&self, key: Key<'_>, value: &[u8]) -> Result<Entry> {
        Entry::with_lifetime(key, value, self.shared.fixed_lifetime)
    }

    pub(super) fn replace(&self, entry: &Entry) -> Result<()> {
        let (_span, key) = (put_span(entry), entry.key());
        let mut put = Put::begin(self, key);
        for (place, mount) in self.serving(key) {
            if mount.settings.read_only {
                put.skip(place, key);
            } else {
                put.replace_in(place, entry)?;
            }
        }
        put.finish();
        Ok(())
    }

    /// Stores a value unless the key has one. The farthest writable tier decides, so all who share it agree.
    pub fn put_if_absent(&self, category: &str, key: &[u8], value: &[u8]) -> Result<Winner> {
        self.offer(self.new_entry(Key { category, bytes: key }, value)?)
    }

    pub(super) fn offer(&self, offer: Entry) -> Result<Winner> {
        let (_span, key) = (put_span(&offer), offer.key());
        let mut put = Put::begin(self, key);
        let mut winner = Winner { entry: offer.clone(), ours: true, only_local: false };
        // A get could return what a read-only tier holds, so that is offered in place of the caller's value.
        for (place, mount) in self.mounts().iter().enumerate() {
            if mount.settings.read_only
                && mount.serves(key)
                && let Some(entry) = mount.read(key, Purpose::Use, &self.interrupt)?.and_then(Found::entry)
                && self.locate(place, key)?.is_some_and(|(current, _)| current == place)
            {
                (winner.entry, winner.ours) = (entry, false);
                break;
            }
        }
        let (mut decided, mut down) = (false, Vec::new());
        for (place, mount) in self.mounts().iter().enumerate().rev() {
            match (mount.serves(key), mount.settings.read_only) {
                (false, _) => {}
                (true, true) => put.skip(place, key),
                (true, false) if decided => put.replace_in(place, &winner.entry)?,
                (true, false) => decided = put.decide(place, &mut winner, &mut down)?,
            }
            winner.only_local |= !decided && !mount.settings.read_only;
        }
        winner.only_local |= !decided && winner.ours;
        // Another's value may be a copy of one that has since been removed, and is not sent back.
        for place in down.into_iter().filter(|_| winner.ours) {
            // Where a removal waits, the key is known to be free.
            let write = if self.mounts()[place].waiting(key).is_some() { Write::Replace } else { Write::IfAbsent };
            self.queue(place, Operation::Put(offer.clone(), write), changes::Sequence::next());
        }
        put.finish();
        Ok(winner)
    }

    /// Removes an entry from every writable tier, and returns whether any had it.
    ///
    /// If a tier fails, the entry may still be there, so the call fails once it has tried the others. A tier that is
    /// down is sent the removal when it is back.
    pub fn remove(&self, category: &str, key: &[u8]) -> Result<bool> {
        let (key, mut found) = (Key { category, bytes: key }, false);
        let removed = self
            .remove_from_each(Scope::Key(key), |mount| mount.tier.remove(key, &self.interrupt).map(|had| found |= had));
        removed.map(|()| found).map_err(|error| error.on(format_args!("{key} may still be stored")))
    }

    /// Tries every writable tier, and gives the first failure.
    pub(super) fn remove_from_each(
        &self,
        scope: Scope<'_>,
        mut remove: impl FnMut(&Mount) -> Result<()>,
    ) -> Result<()> {
        let (_announcement, mut outcome) = (self.announce(scope), Ok(()));
        for (place, mount) in self.mounts().iter().enumerate().rev().filter(|(_, mount)| !mount.settings.read_only) {
            let removed = self.shared.send_backlog(place, &self.interrupt).and_then(|()| {
                // A get may have read a farther tier before the removal there. Its copy is refused, or is in place.
                if mount.lasting && place + 1 < self.mounts().len() {
                    mount.record(scope, Version::ABSENT);
                    mount.tier.await_writers(&self.interrupt);
                }
                mount.note_removal(remove(mount))
            });
            let queued = mount.should_queue(&removed).then(|| mount.record_unapplied(scope, Version::ABSENT));
            if let Some(sequence) = queued {
                self.queue(place, Operation::removal(scope)?, sequence);
            } else if mount.lasting && removed.is_ok() {
                mount.record(scope, Version::ABSENT);
            }
            let explain = |error: Error| match queued {
                Some(_) => error.on("it will be removed when this tier is back, if the cache is still open"),
                None => error,
            };
            outcome = outcome.and(mount.insist(removed).map_err(explain));
        }
        outcome
    }
}

fn put_span(entry: &Entry) -> profile::Span {
    profile::span_with("cache.put", |label| {
        label.text("category", entry.key().category).number("bytes", entry.value().len() as u64)
    })
}
