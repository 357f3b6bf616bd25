//! A tier as part of a cache: its counts, and what its failures mean for the call and for the log.

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

use serde_json::{Value as Json, json};

use super::backlog::{Backlog, Change, Operation};
use super::bundle::Bundle;
use super::changes::{self, History, LastWrite, Scope, Sequence, Stamp};
use super::directory::Directory;
use super::entry::{Entry, Key, Version};
use super::memory::Memory;
use super::spec::{Place, Settings, TierSpec, UNLIMITED};
use super::tier::{Found, Origin, Purpose, Tier, Write};
use crate::error::{Error, Result, Status};
use crate::log::emit;
use crate::sys::fork::Resettable;
use crate::sys::{Interrupt, clock};

/// Trouble that does not take a tier down is reported again only after this long.
const REPEAT_WARNING_SECONDS: u32 = 3600;
/// Forgetting a stamp costs one check.
const MAX_STAMPS: usize = 1 << 16;

/// Each kind is warned of once.
#[derive(Clone, Copy)]
enum Trouble {
    Failure,
    TooLarge,
    Damage,
    Untrusted,
}

#[derive(Default)]
pub(super) struct Counts {
    pub hits: AtomicU64,
    pub misses: AtomicU64,
    puts: AtomicU64,
    damaged: AtomicU64,
    errors: AtomicU64,
}

pub(super) struct Mount {
    pub tier: Box<dyn Tier>,
    pub settings: Settings,
    pub kind: &'static str,
    pub location: String,
    /// Whether its entries outlive the process.
    pub lasting: bool,
    /// Whether what is too large for it goes to a lasting tier, which then either has it or says why not.
    backed: bool,
    pub counts: Counts,
    pub backlog: Backlog,
    /// The stamps of its copies, if it is a lasting tier with others behind it. A new process has none.
    stamps: Option<Resettable<HashMap<Version, Stamp>>>,
    down: AtomicBool,
    /// Whether it is a server that answers and takes no change at all, as in a failover. That is an outage for writers.
    refuses_changes: AtomicBool,
    last_error: Resettable<Option<String>>,
    warn_again_at: [AtomicU32; 4],
}

impl Mount {
    /// `holds_copies` says whether there are tiers behind it.
    pub fn new(
        TierSpec { place, settings }: TierSpec,
        cache_lasts: bool,
        holds_copies: bool,
        max_stale_ms: u64,
    ) -> Self {
        let (kind, location) = place.names();
        let lasting = place != Place::Memory;
        // A folder without a name never appears, and the caller of a required tier has been told of its failure.
        let queues = !(location.is_empty() || settings.read_only || settings.required || settings.must_exist);
        let backlog = Backlog::new(if queues { settings.max_pending_bytes } else { 0 });
        let tier: Box<dyn Tier> = match place {
            Place::Memory => Box::new(Memory::new(settings.max_bytes, settings.max_entries, holds_copies)),
            Place::Directory(root) => Box::new(Directory::new(root, &settings, holds_copies)),
            Place::Bundle(path) => Box::new(Bundle::new(path, settings.trusted == Some(true), max_stale_ms)),
            #[cfg(feature = "redis")]
            Place::Redis(server) => Box::new(super::remote::Remote::new(server, &settings)),
        };
        let (counts, down, last_error, warn_again_at) = Default::default();
        Self {
            tier,
            settings,
            kind,
            location,
            lasting,
            backed: cache_lasts && !lasting,
            counts,
            backlog,
            stamps: (lasting && holds_copies).then(Resettable::default),
            down,
            refuses_changes: AtomicBool::new(false),
            last_error,
            warn_again_at,
        }
    }

    pub fn open(&self, interrupt: &Interrupt) -> Result<()> {
        if let (Some(()), Some(text)) = (self.attempt(self.tier.open(interrupt))?, &self.settings.on_success) {
            emit!(Info, "{text}");
        }
        Ok(())
    }

    pub fn is_live(&self) -> bool {
        !self.down.load(Relaxed)
    }

    /// Judges the result of a call on the tier. `None` is a failure that the job can do without hearing of.
    #[inline]
    pub fn attempt<T>(&self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Ok(value) => {
                if !self.is_live() {
                    self.recovered();
                }
                Ok(Some(value))
            }
            Err(error) => self.failed(error).map(|()| None),
        }
    }

    /// As `attempt`, for a call whose answer would be false without this tier.
    pub fn insist(&self, result: Result<()>) -> Result<()> {
        self.attempt(result.clone())?;
        result.map_err(|error| error.on(self))
    }

    #[cold]
    fn recovered(&self) {
        if self.down.swap(false, Relaxed) {
            let own = self.settings.on_success.as_ref().map(|text| format!("{text}: ")).unwrap_or_default();
            emit!(Info, "{own}{self} is in use again");
        }
    }

    #[cold]
    fn failed(&self, error: Error) -> Result<()> {
        let status = error.status();
        if status == Status::Closed {
            return Err(error);
        }
        self.counts.errors.fetch_add(1, Relaxed);
        *self.last_error.lock() = Some(error.to_string());
        let went_down = status == Status::Unavailable && !self.down.swap(true, Relaxed);
        let own = self.settings.on_failure.as_ref().map(|text| format!("{text}: ")).unwrap_or_default();
        if self.settings.required || status == Status::Memory {
            return Err(error.on(format_args!("{own}{self}")));
        }
        match status {
            Status::Unavailable if went_down => emit!(Warn, "{own}{self} is skipped until it works: {error}"),
            Status::Unavailable => {}
            Status::Limit if self.backed => emit!(Debug, "{self}: {error}"),
            Status::Limit => self.warn(Trouble::TooLarge, format_args!("{self}: {error}")),
            _ => self.warn(Trouble::Failure, format_args!("{own}{self}: {error}")),
        }
        Ok(())
    }

    fn warn(&self, trouble: Trouble, message: fmt::Arguments<'_>) {
        let now = clock::coarse_seconds();
        let postpone = |due| (due <= now).then_some(now + REPEAT_WARNING_SECONDS);
        match self.warn_again_at[trouble as usize].fetch_update(Relaxed, Relaxed, postpone) {
            Ok(_) => emit!(Warn, "{message}"),
            Err(_) => emit!(Debug, "{message}"),
        }
    }

    fn is_trusted(&self) -> bool {
        self.settings.trusted.unwrap_or_else(|| !self.tier.others_can_write())
    }

    /// Whether the tier takes part in calls on this key.
    #[inline]
    pub fn serves(&self, key: Key<'_>) -> bool {
        if !key.is_code() || self.is_trusted() {
            return true;
        }
        if self.settings.trusted.is_none() {
            let advice = "add ?trusted to its spec if all of them may supply code to this process";
            self.warn(
                Trouble::Untrusted,
                format_args!("{self} is not used for code, as other users can write it; {advice}"),
            );
        }
        false
    }

    /// Reads an entry, and removes it if it is damaged. `None` is a tier that failed.
    #[inline]
    pub fn read(&self, key: Key<'_>, purpose: Purpose, interrupt: &Interrupt) -> Result<Option<Found>> {
        let found = self.attempt(self.tier.read(key, purpose, interrupt))?;
        if let Some(Found::Damaged) = found {
            self.counts.damaged.fetch_add(1, Relaxed);
            self.warn(Trouble::Damage, format_args!("{self}: {key} is damaged, and counts as a miss"));
            if !self.settings.read_only {
                let _ = self.tier.discard(key, interrupt);
            }
        }
        Ok(found)
    }

    /// Returns whether the entry was written. The caller passes the result to `attempt`.
    pub fn write(&self, entry: &Entry, write: Write, origin: Origin<'_>, interrupt: &Interrupt) -> Result<bool> {
        let written = self.tier.write(entry, write, origin, interrupt);
        match written {
            Ok(true) => {
                self.counts.puts.fetch_add(1, Relaxed);
                self.refuses_changes.store(false, Relaxed);
            }
            // The value that this one was to replace must not go on being served.
            Err(_) if write == Write::Replace => _ = self.note_removal(self.tier.remove(entry.key(), interrupt)),
            _ => {}
        }
        written
    }

    /// Passes on the result of a removal, which even a full server takes.
    pub fn note_removal<T>(&self, removed: Result<T>) -> Result<T> {
        let refused = removed.as_ref().is_err_and(|error| error.status() == Status::Io);
        self.refuses_changes.store(refused && self.kind == "redis", Relaxed);
        removed
    }

    /// Whether other caches can change what it holds.
    pub fn is_shared(&self) -> bool {
        self.lasting && self.kind != "bundle"
    }

    pub fn record(&self, scope: Scope<'_>, version: Version) -> Sequence {
        changes::record(self.tier.identity(), scope, version)
    }

    pub fn record_unapplied(&self, scope: Scope<'_>, version: Version) -> Sequence {
        changes::record_unapplied(self.tier.identity(), scope, version)
    }

    /// Whether a change to a key has failed to reach it, so that what it holds cannot be taken as it is.
    pub fn lags(&self, key: Key<'_>) -> bool {
        self.is_shared() && self.history(key).unapplied().is_some()
    }

    /// Whether its entry is known to have been stored after a write.
    pub fn was_stored_after(&self, key: Key<'_>, write: LastWrite) -> bool {
        self.tier.stored_at(key).is_some_and(|time| time > write.time())
    }

    /// Whether this version, read since `history` was loaded, is one that this machine has failed to replace or remove.
    pub fn hides(&self, key: Key<'_>, history: &History, version: Version) -> bool {
        let Some(change) = history.unapplied() else { return false };
        let is_hidden = history.is_replaced(version) && !self.was_stored_after(key, change);
        if is_hidden {
            history.observe(version);
        }
        is_hidden
    }

    pub fn history(&self, key: Key<'_>) -> History {
        History::load(self.tier.identity(), key)
    }

    pub fn stamp_of(&self, version: Version) -> Option<Stamp> {
        self.stamps.as_ref()?.lock().get(&version).copied()
    }

    pub fn remember(&self, version: Version, stamp: Stamp) {
        let Some(mut stamps) = self.stamps.as_ref().map(Resettable::lock) else { return };
        if stamps.len() >= MAX_STAMPS {
            stamps.clear();
        }
        if stamps.try_reserve(1).is_ok() {
            stamps.insert(version, stamp);
        }
    }

    /// Whether a change with this result is to wait for the end of an outage.
    pub fn should_queue<T>(&self, result: &Result<T>) -> bool {
        let is_outage = |error: &Error| match error.status() {
            Status::Io => self.refuses_changes.load(Relaxed),
            status => status == Status::Unavailable,
        };
        self.backlog.max_bytes > 0 && result.as_ref().is_err_and(is_outage)
    }

    /// Whether another cache on this machine has written a key since a change to it began to wait.
    pub fn is_overtaken(&self, key: Key<'_>, change: &Change) -> bool {
        // Another's removal may itself be waiting, and ours does no harm after it.
        let is_put = matches!(change.operation, Operation::Put(..));
        let last = self.history(key).last().filter(|last| is_put || !last.left(Version::ABSENT));
        last.is_some_and(|last| last.sequence.is_after(change.sequence))
    }

    /// What the backlog is going to leave under a key, if that is certain.
    pub fn waiting(&self, key: Key<'_>) -> Option<Option<Entry>> {
        let change = (!self.backlog.is_empty()).then(|| self.backlog.latest(key))??;
        match change.operation {
            _ if self.is_overtaken(key, &change) => None,
            Operation::Put(_, Write::IfAbsent) => None,
            Operation::Put(entry, Write::Replace) => Some(Some(entry)),
            Operation::Remove(_) | Operation::Clear(_) => Some(None),
        }
    }

    pub fn describe(&self) -> Json {
        let (settings, counts) = (&self.settings, &self.counts);
        let last_error = self.last_error.lock().clone();
        let mut description = json!({
            "type": self.kind,
            "location": self.location,
            "live": self.is_live(),
            "required": settings.required,
            "read_only": settings.read_only,
            "trusted": self.is_trusted(),
            "needs_trust": settings.trusted.is_none() && !self.is_trusted(),
            "hits": counts.hits.load(Relaxed),
            "misses": counts.misses.load(Relaxed),
            "puts": counts.puts.load(Relaxed),
            "damaged": counts.damaged.load(Relaxed),
            "errors": counts.errors.load(Relaxed),
            "last_error": last_error,
            "pending": self.backlog.len(),
        });
        if matches!(self.kind, "memory" | "directory") {
            for (name, limit) in [("max_bytes", settings.max_bytes), ("max_entries", settings.max_entries)] {
                description[name] = (limit != UNLIMITED).then_some(limit).into();
            }
        }
        if let (Json::Object(all), Json::Object(own)) = (&mut description, self.tier.describe()) {
            all.extend(own);
        }
        description
    }
}

impl fmt::Display for Mount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let space = if self.location.is_empty() { "" } else { " " };
        write!(f, "the cache's {} tier{space}{}", self.kind, self.location)
    }
}
