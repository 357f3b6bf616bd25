//! Finding a key's current value among the tiers.
//!
//! The farthest tier is believed as it is. An entry in a nearer one has a [`Base`]: the version that the tiers behind
//! it gave when it was stored. It stands while they give the same, and is dropped once they give anything else, a miss
//! included: an eviction cannot be told from a removal, and may itself hide a replacement. A value that never reached
//! them has the base "absent", so their miss leaves it alone. A [`Stamp`] spares most gets this comparison.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use super::changes::{self, History, LastWrite, Stamp};
use super::entry::{Entry, Key, Version};
use super::mount::Mount;
use super::tier::{Base, Found, Origin, Purpose, Quiet, Stored, Write};
use super::{Accept, Cache};
use crate::error::Result;
use crate::sys::clock;

/// How far a [`View`] can be relied on.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    /// No tier there serves the key.
    NoTier,
    Tier,
    /// A change that waits for a tier's outage to end.
    Backlog,
    /// Only tiers behind one that failed have answered, and they may lack what it has.
    Unreachable,
}

/// What the tiers from some place onwards give for a key.
struct View {
    /// With the place of its tier.
    found: Option<(usize, Stored)>,
    source: Source,
    stamp: Stamp,
    /// What a tier still holds although this machine has replaced or removed it.
    hidden: Option<Version>,
}

impl View {
    fn new(found: Option<(usize, Stored)>, source: Source, stamp: Stamp) -> Self {
        Self { found, source, stamp, hidden: None }
    }

    /// The base of a nearer entry that stands. It still holds once the record that hides a version is forgotten.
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
    stamp: Stamp,
}

impl Cache {
    /// A waiter looks again and again, and counts only its first miss.
    #[inline]
    pub(super) fn find(&self, key: Key<'_>, accept: Accept<'_>, count_misses: bool) -> Result<Option<Entry>> {
        let (first, alone) = (&self.mounts()[0], self.mounts().len() == 1);
        let (mut refused, mut missed) = (Version::ABSENT, false);
        if (!first.lasting || (alone && first.backlog.is_empty() && !first.lags(key))) && first.serves(key) {
            let mut found = first.read(key, Purpose::Use, &self.interrupt)?;
            if let Some(Found::Copy(entry, base, stamp)) = &found
                && self.extend_stamp(entry, *base, *stamp)
            {
                found = first.read(key, Purpose::Use, &self.interrupt)?;
            }
            if let Some(Found::HitUnseen(_)) = found {
                self.mounts()[1..].iter().for_each(|farther| farther.tier.touch(key));
            }
            match found {
                Some(Found::Hit(entry) | Found::HitUnseen(entry)) if accept(entry.value()) => {
                    first.counts.hits.fetch_add(1, Relaxed);
                    return Ok(Some(entry));
                }
                found if alone => {
                    first.counts.misses.fetch_add((count_misses && found.is_some()).into(), Relaxed);
                    return Ok(None);
                }
                Some(Found::Hit(entry) | Found::HitUnseen(entry)) => refused = entry.version(),
                Some(Found::Copy(..)) => changes::reattach(),
                _ => missed = true,
            }
        }
        let lookup = Lookup { accept, refused: refused.into(), count_misses, ..Lookup::new(self, key, Purpose::Use) };
        let view = if missed { lookup.pass_over(0, None, None, Need::Value) } else { lookup.view(0, Need::Value) };
        Ok(view?.found.and_then(|(_, stored)| stored.entry))
    }

    /// Renews a copy in memory without a look at its key, if the farther tiers can tell that nothing has changed.
    #[cold]
    fn extend_stamp(&self, entry: &Entry, base: Base, stamp: Stamp) -> bool {
        let (key, lifetime_ms) = (entry.key(), self.shared.max_stale_ms);
        let recent = clock::coarse_milliseconds().saturating_sub(lifetime_ms / 2);
        let quiet = || {
            self.mounts()[1..].iter().try_fold(Quiet { since: 0, until: u64::MAX }, |all, mount| {
                let quiet = mount.tier.quiet(key, recent)?;
                Some(Quiet { since: all.since.max(quiet.since), until: all.until.min(quiet.until) })
            })
        };
        let extended = stamp.extended(key.hash(), lifetime_ms, quiet);
        extended.inspect(|&stamp| self.mounts()[0].tier.confirm(key, entry.version(), base, stamp)).is_some()
    }

    /// The place of the tier, from `start` onwards, that has a key's current value, and that value's size.
    pub(super) fn locate(&self, start: usize, key: Key<'_>) -> Result<Option<(usize, usize)>> {
        let view = Lookup::new(self, key, Purpose::Inspect).view(start, Need::Version)?;
        Ok(view.found.map(|(place, stored)| (place, stored.value_size)))
    }
}

impl<'a> Lookup<'a> {
    fn new(cache: &'a Cache, key: Key<'a>, purpose: Purpose) -> Self {
        let (hash, refused) = (key.hash(), Version::ABSENT.into());
        let stamp = Stamp::take(hash, cache.shared.max_stale_ms);
        Self { cache, key, hash, purpose, accept: &|_| true, refused, count_misses: false, stamp }
    }

    fn mount(&self, place: usize) -> &'a Mount {
        &self.cache.mounts()[place]
    }

    /// Whether the caller will take this, which counts as a hit if its value was asked for.
    fn takes(&self, mount: &Mount, stored: &Stored, need: Need) -> bool {
        let Some(entry) = stored.entry.as_ref().filter(|_| need == Need::Value) else { return true };
        let taken = stored.version != self.refused.get() && (self.accept)(entry.value());
        if taken {
            mount.counts.hits.fetch_add(1, Relaxed);
        } else {
            self.refused.set(stored.version);
        }
        taken
    }

    #[inline(never)]
    fn view(&self, place: usize, need: Need) -> Result<View> {
        let Some(mount) = self.cache.mounts().get(place) else {
            return Ok(View::new(None, Source::NoTier, self.stamp));
        };
        if !mount.serves(self.key) {
            return self.view(place + 1, need);
        }
        if let Some(waiting) = mount.waiting(self.key) {
            let stored = waiting.map(|entry| Stored::whole(entry, Base::Unknown));
            let view = match stored.filter(|stored| self.takes(mount, stored, need)) {
                Some(stored) => View::new(Some((place, stored)), Source::Backlog, self.stamp),
                None => self.view(place + 1, need)?,
            };
            return Ok(View { source: Source::Backlog, ..view });
        }
        let history = mount.is_shared().then(|| mount.history(self.key));
        let stored = match need {
            Need::Value => mount.read(self.key, self.purpose, &self.cache.interrupt)?.map(Found::stored),
            Need::Version => mount.attempt(mount.tier.probe(self.key, self.purpose, &self.cache.interrupt))?,
        };
        let stored = match stored {
            Some(Some(stored)) => stored,
            Some(None) => {
                // Whatever arrives in an empty tier is later than the write that did not.
                history.iter().filter(|history| history.unapplied().is_some()).for_each(|h| h.observe(Version::ABSENT));
                return self.pass_over(place, None, history, need);
            }
            None => return self.behind_failed(place, need),
        };
        if history.as_ref().is_some_and(|history| mount.hides(self.key, history, stored.version)) {
            return Ok(View { hidden: Some(stored.version), ..self.pass_over(place, None, history, need)? });
        }
        history.iter().for_each(|history| history.correct(stored.version));
        let stamp = self.check(place, &stored)?;
        if let Some(stamp) = stamp.filter(|_| self.takes(mount, &stored, need)) {
            return Ok(View::new(Some((place, stored)), Source::Tier, stamp));
        }
        if stamp.is_none() && !mount.settings.read_only && !self.was_put_meanwhile(place, &stored, history.as_ref()) {
            let _ = mount.tier.remove_version(self.key, stored.version, &self.cache.interrupt);
        }
        let view = self.pass_over(place, stamp.map(|_| stored.version), history, need)?;
        // What overrides a bundle's value may itself be refused, as a build for other inputs is.
        let was_refused = view.found.is_none() && ![Version::ABSENT, stored.version].contains(&self.refused.get());
        if was_refused && stamp.is_none() && mount.settings.read_only && self.takes(mount, &stored, need) {
            return Ok(View::new(Some((place, stored)), Source::Tier, Stamp::default()));
        }
        Ok(view)
    }

    /// Whether the put of an entry was recorded only after `history` was loaded. Such an entry may look outdated, since
    /// a put publishes it before recording it, and must not be removed.
    fn was_put_meanwhile(&self, place: usize, stored: &Stored, history: Option<&History>) -> bool {
        history.is_some_and(|history| {
            self.mount(place).tier.await_writers(&self.cache.interrupt);
            !history.is_current() && self.put_of(place, stored).is_some()
        })
    }

    fn behind_failed(&self, place: usize, need: Need) -> Result<View> {
        let view = self.view(place + 1, need)?;
        // Every put goes to a writable tier, so one that answers can stand in for the tier that failed.
        let mut farther = self.cache.mounts()[place + 1..].iter();
        if view.source != Source::NoTier && farther.any(|mount| !mount.settings.read_only) {
            return Ok(view);
        }
        Ok(View { source: Source::Unreachable, stamp: view.stamp.unverified(), ..view })
    }

    /// Asks the tiers behind one that has nothing to give, and copies their value to it, in place of a `refused` one.
    fn pass_over(&self, place: usize, refused: Option<Version>, history: Option<History>, need: Need) -> Result<View> {
        let (mount, interrupt) = (self.mount(place), &self.cache.interrupt);
        mount.counts.misses.fetch_add((self.count_misses && need == Need::Value).into(), Relaxed);
        let mut view = self.view(place + 1, need)?;
        if view.source == Source::NoTier {
            view.source = Source::Tier;
        }
        let entry = view.found.as_ref().and_then(|(_, stored)| stored.entry.as_ref());
        let fills = need == Need::Value && !mount.settings.read_only && (view.source == Source::Tier || !mount.lasting);
        if let Some(entry) = entry.filter(|_| fills) {
            if let Some(refused) = refused {
                let _ = mount.tier.remove_version(self.key, refused, interrupt);
            }
            let base = Base::Known(entry.version());
            let origin = Origin { base, stamp: view.stamp, unless_changed: history.as_ref(), on_stored: None };
            // The caller has its value, whatever happens to the copy.
            let _ = mount.attempt(mount.write(entry, Write::IfAbsent, origin, interrupt));
            mount.remember(entry.version(), view.stamp);
            // A later put to the folder, through other tiers, is then known to be newer than this value.
            if let Some((source, _)) = view.found.as_ref().filter(|_| mount.lasting) {
                let history =
                    Some(self.mount(*source)).filter(|source| source.is_shared()).map(|s| s.history(self.key));
                // Where a write is on record, reading the tier has noted this version, or the write has replaced it.
                history.iter().filter(|history| history.last().is_none()).for_each(|h| h.observe(entry.version()));
            }
        }
        Ok(view)
    }

    /// Compares an entry with the tiers behind it. Gives its new stamp, or `None` if it is outdated.
    fn check(&self, place: usize, stored: &Stored) -> Result<Option<Stamp>> {
        let mount = self.mount(place);
        if place + 1 == self.cache.mounts().len() {
            return Ok(Some(self.stamp));
        }
        if stored.is_current && !mount.lasting {
            // Its stamp is not at hand, so a copy of it gets none.
            return Ok(Some(Stamp::default()));
        }
        if let Some(stamp) = mount.stamp_of(stored.version).filter(|stamp| stamp.holds(self.hash)) {
            return Ok(Some(stamp));
        }
        // A bundle is nobody's copy, and comes first because the spec says so. Only a later put overrides it.
        let is_original = mount.settings.read_only && !matches!(stored.base, Base::Known(_));
        let was_put = |last: LastWrite| !last.left(Version::ABSENT);
        if is_original && !self.last_writes_behind(place).any(was_put) {
            return Ok(Some(self.stamp));
        }
        let behind = self.view(place + 1, Need::Version)?;
        let mut learns_base = behind.source == Source::Tier;
        let stands = match behind.source {
            Source::NoTier => true,
            Source::Unreachable => !self.is_known_to_be_outdated(place, stored),
            _ if behind.version() == stored.version => true,
            _ if is_original => behind.found.is_none(),
            _ if self.outranks(place, stored, &behind) => true,
            _ => {
                // With the base "absent", it would outlive its removal from the tiers that it was put through.
                learns_base &= behind.found.is_some();
                self.was_put_through_other_tiers(place, stored, &behind)
            }
        };
        if !stands {
            return Ok(None);
        }
        let base = if learns_base { Base::Known(behind.base()) } else { stored.base };
        let is_news = base != stored.base && stored.base != Base::Unsupported && !mount.settings.read_only;
        if is_news || !mount.lasting {
            mount.tier.confirm(self.key, stored.version, base, behind.stamp);
        }
        mount.remember(stored.version, behind.stamp);
        Ok(Some(behind.stamp))
    }

    fn last_writes_behind(&self, place: usize) -> impl Iterator<Item = LastWrite> {
        self.cache.mounts()[place + 1..].iter().filter_map(|mount| mount.history(self.key).last())
    }

    /// The put that stored an entry, if it was made on this machine and is still on record.
    fn put_of(&self, place: usize, stored: &Stored) -> Option<LastWrite> {
        self.mount(place).history(self.key).last().filter(|last| last.left(stored.version))
    }

    /// Whether an entry stands although the tiers behind it give something else.
    fn outranks(&self, place: usize, stored: &Stored, behind: &View) -> bool {
        let farther = &self.cache.mounts()[place + 1..];
        // Puts never go behind it, so there is nothing odd in a value that only the nearer tier has.
        let is_overlay = farther.iter().all(|mount| mount.settings.read_only);
        let put = self.put_of(place, stored);
        let is_latest = put.map(|put| !self.last_writes_behind(place).any(|last| last.sequence.is_after(put.sequence)));
        match stored.base {
            // Nothing is ever removed from a bundle, so this came through a spec with other tiers.
            _ if behind.found.is_none() && !farther.iter().any(Mount::is_shared) && self.mount(place).lasting => true,
            Base::Known(base) => {
                base != stored.version && [behind.version(), behind.base()].contains(&base) && is_latest != Some(false)
            }
            Base::Unsupported if !is_overlay => false,
            _ => is_latest.unwrap_or_else(|| {
                let is_later = |last: LastWrite| !last.left(stored.version) && self.postdates(last, place);
                (is_overlay || behind.found.is_none()) && !self.last_writes_behind(place).any(is_later)
            }),
        }
    }

    /// Whether a write came after an entry whose own put is not on record, as one by version 1.0 is not.
    fn postdates(&self, write: LastWrite, place: usize) -> bool {
        self.mount(place).lasting && !self.mount(place).was_stored_after(self.key, write)
    }

    /// Whether the tiers behind an entry are known to have had what they have since before it was put.
    fn was_put_through_other_tiers(&self, place: usize, stored: &Stored, behind: &View) -> bool {
        // An entry that had to be observed is a copy, or another machine's.
        let is_own = self.mount(place).lasting && self.mount(place).history(self.key).observed().is_none();
        let Some(put) = self.put_of(place, stored).filter(|_| is_own) else { return false };
        let source = behind.found.as_ref().map_or(usize::MAX, |(source, _)| *source);
        let farther = self.cache.mounts().iter().enumerate().skip(place + 1);
        farther.filter(|(_, mount)| mount.is_shared() && mount.serves(self.key)).all(|(farther, mount)| {
            let history = mount.history(self.key);
            let holds = if farther == source { behind.version() } else { Version::ABSENT };
            match history.unapplied().or_else(|| history.observed()).or(history.last()) {
                Some(known) if known.sequence.is_after(put.sequence) => false,
                _ if farther > source => true,
                Some(known) => known.left(holds) || (known.is_unapplied() && farther != source),
                // A server may have been sent the put under another of its names.
                None => mount.kind == "directory" && put.sequence.is_recent() && !mount.was_stored_after(self.key, put),
            }
        })
    }

    /// Whether this machine has replaced or removed an entry in a tier that cannot be asked.
    fn is_known_to_be_outdated(&self, place: usize, stored: &Stored) -> bool {
        let is_copy = stored.base == Base::Known(stored.version);
        let put = self.put_of(place, stored);
        let down = self.cache.mounts()[place + 1..].iter().filter(|mount| !mount.is_live());
        down.filter_map(|mount| mount.history(self.key).last()).any(|last| {
            let is_later =
                || put.map_or_else(|| self.postdates(last, place), |put| last.sequence.is_after(put.sequence));
            !last.left(stored.version) && (is_copy || is_later())
        })
    }
}
