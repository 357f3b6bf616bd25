//! One tier of a cache: a store with its counters and backlog, and the policy for reporting or tolerating its failures.

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

use serde_json::{Value as Json, json};

use super::backlog::{Backlog, Change, Mutation};
use super::bundle::BundleStore;
use super::coherence::{self, FreshnessStamp, History, LastWrite, Sequence, WriteScope};
use super::directory::DirectoryStore;
use super::entry::{Entry, Key, Version};
use super::memory::MemoryStore;
use super::spec::{TierLocation, TierOptions, TierSpec, UNLIMITED};
use super::store::{Purpose, ReadResult, TierStore, WriteContext, WriteMode};
use crate::error::{Error, Result, Status};
use crate::log::emit;
use crate::sys::fork::Resettable;
use crate::sys::{Interrupt, clock};

/// A problem that does not take a tier down is reported again only after this long.
const REPEAT_WARNING_SECONDS: u32 = 3600;
/// Forgetting a stamp costs one check.
const MAX_STAMPS: usize = 1 << 16;

/// Each kind of warning is rate-limited separately.
#[derive(Clone, Copy)]
enum WarningKind {
    Failure,
    TooLarge,
    Damage,
    Untrusted,
}

#[derive(Default)]
pub(super) struct TierCounters {
    pub hits: AtomicU64,
    pub misses: AtomicU64,
    puts: AtomicU64,
    damaged: AtomicU64,
    errors: AtomicU64,
}

pub(super) struct Tier {
    pub store: Box<dyn TierStore>,
    pub options: TierOptions,
    pub kind: &'static str,
    pub location: String,
    /// Whether its entries outlive the process.
    pub persistent: bool,
    /// Whether a persistent tier lies behind it. An entry that is too large for this tier then needs no warning.
    backed: bool,
    pub counters: TierCounters,
    pub backlog: Backlog,
    /// The stamps of its copies, if it is a persistent tier with others behind it. A new process has none.
    stamps: Option<Resettable<HashMap<Version, FreshnessStamp>>>,
    down: AtomicBool,
    /// Whether it is a server that answers and takes no change at all, as in a failover. That is an outage for writers.
    refuses_changes: AtomicBool,
    last_error: Resettable<Option<String>>,
    warn_again_at: [AtomicU32; 4],
}

impl Tier {
    /// `holds_copies` says whether there are tiers behind it.
    pub fn new(
        TierSpec { location: target, options }: TierSpec,
        cache_is_persistent: bool,
        holds_copies: bool,
        max_stale_ms: u64,
    ) -> Self {
        let (kind, location) = target.names();
        let persistent = target != TierLocation::Memory;
        // A folder without a name never appears, and the caller of a required tier has been told of its failure.
        let queues = !(location.is_empty() || options.read_only || options.required || options.must_exist);
        let backlog = Backlog::new(if queues { options.max_pending_bytes } else { 0 });
        let store: Box<dyn TierStore> = match target {
            TierLocation::Memory => Box::new(MemoryStore::new(options.max_bytes, options.max_entries, holds_copies)),
            TierLocation::Directory(root) => Box::new(DirectoryStore::new(root, &options, holds_copies)),
            TierLocation::Bundle(path) => Box::new(BundleStore::new(path, options.trusted == Some(true), max_stale_ms)),
            #[cfg(feature = "redis")]
            TierLocation::Redis(server) => Box::new(super::remote::RedisStore::new(server, &options)),
        };
        let (counters, down, last_error, warn_again_at) = Default::default();
        Self {
            store,
            options,
            kind,
            location,
            persistent,
            backed: cache_is_persistent && !persistent,
            counters,
            backlog,
            stamps: (persistent && holds_copies).then(Resettable::default),
            down,
            refuses_changes: AtomicBool::new(false),
            last_error,
            warn_again_at,
        }
    }

    pub fn open(&self, interrupt: &Interrupt) -> Result<()> {
        if let (Some(()), Some(text)) = (self.tolerate(self.store.open(interrupt))?, &self.options.on_success) {
            emit!(Info, "{text}");
        }
        Ok(())
    }

    pub fn is_live(&self) -> bool {
        !self.down.load(Relaxed)
    }

    /// Applies the failure policy to a store's result. A failure that is tolerated is counted and logged, and gives
    /// `None`.
    #[inline]
    pub fn tolerate<T>(&self, result: Result<T>) -> Result<Option<T>> {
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

    /// As `tolerate`, but always returns the failure. It is for calls whose result would be wrong without this tier.
    pub fn require(&self, result: Result<()>) -> Result<()> {
        self.tolerate(result.clone())?;
        result.map_err(|error| error.on(self))
    }

    #[cold]
    fn recovered(&self) {
        if self.down.swap(false, Relaxed) {
            let own = self.options.on_success.as_ref().map(|text| format!("{text}: ")).unwrap_or_default();
            emit!(Info, "{own}{self} is in use again");
        }
    }

    #[cold]
    fn failed(&self, error: Error) -> Result<()> {
        let status = error.status();
        if status == Status::Closed {
            return Err(error);
        }
        self.counters.errors.fetch_add(1, Relaxed);
        *self.last_error.lock() = Some(error.to_string());
        let went_down = status == Status::Unavailable && !self.down.swap(true, Relaxed);
        let own = self.options.on_failure.as_ref().map(|text| format!("{text}: ")).unwrap_or_default();
        if self.options.required || status == Status::Memory {
            return Err(error.on(format_args!("{own}{self}")));
        }
        match status {
            Status::Unavailable if went_down => emit!(Warn, "{own}{self} is skipped until it works: {error}"),
            Status::Unavailable => {}
            Status::Limit if self.backed => emit!(Debug, "{self}: {error}"),
            Status::Limit => self.warn(WarningKind::TooLarge, format_args!("{self}: {error}")),
            _ => self.warn(WarningKind::Failure, format_args!("{own}{self}: {error}")),
        }
        Ok(())
    }

    fn warn(&self, kind: WarningKind, message: fmt::Arguments<'_>) {
        let now = clock::coarse_seconds();
        let postpone = |due| (due <= now).then_some(now + REPEAT_WARNING_SECONDS);
        match self.warn_again_at[kind as usize].fetch_update(Relaxed, Relaxed, postpone) {
            Ok(_) => emit!(Warn, "{message}"),
            Err(_) => emit!(Debug, "{message}"),
        }
    }

    fn is_trusted(&self) -> bool {
        self.options.trusted.unwrap_or_else(|| !self.store.others_can_write())
    }

    /// Whether the tier takes part in calls on this key.
    #[inline]
    pub fn serves(&self, key: Key<'_>) -> bool {
        if !key.is_code() || self.is_trusted() {
            return true;
        }
        if self.options.trusted.is_none() {
            let advice = "add ?trusted to its spec if all of them may supply code to this process";
            self.warn(
                WarningKind::Untrusted,
                format_args!("{self} is not used for code, as other users can write it; {advice}"),
            );
        }
        false
    }

    /// Reads an entry, and removes it if it is damaged. `None` is a tier that failed.
    #[inline]
    pub fn read(&self, key: Key<'_>, purpose: Purpose, interrupt: &Interrupt) -> Result<Option<ReadResult>> {
        let found = self.tolerate(self.store.read(key, purpose, interrupt))?;
        if let Some(ReadResult::Damaged) = found {
            self.counters.damaged.fetch_add(1, Relaxed);
            self.warn(WarningKind::Damage, format_args!("{self}: {key} is damaged, and counts as a miss"));
            if !self.options.read_only {
                let _ = self.store.discard(key, interrupt);
            }
        }
        Ok(found)
    }

    /// Returns whether the entry was written. The caller passes the result to `tolerate`.
    pub fn write(
        &self,
        entry: &Entry,
        write: WriteMode,
        context: WriteContext<'_>,
        interrupt: &Interrupt,
    ) -> Result<bool> {
        let written = self.store.write(entry, write, context, interrupt);
        match written {
            Ok(true) => {
                self.counters.puts.fetch_add(1, Relaxed);
                self.refuses_changes.store(false, Relaxed);
            }
            // The value that this one was to replace must not go on being served.
            Err(_) if write == WriteMode::Replace => _ = self.note_removal(self.store.remove(entry.key(), interrupt)),
            _ => {}
        }
        written
    }

    /// Passes a removal's result through. Even a full server takes removals, so one that refuses them takes no change.
    pub fn note_removal<T>(&self, removed: Result<T>) -> Result<T> {
        let refused = removed.as_ref().is_err_and(|error| error.status() == Status::Io);
        self.refuses_changes.store(refused && self.kind == "redis", Relaxed);
        removed
    }

    /// Whether other caches can change what it holds.
    pub fn is_shared(&self) -> bool {
        self.persistent && self.kind != "bundle"
    }

    pub fn record(&self, scope: WriteScope<'_>, version: Version) -> Sequence {
        coherence::record(self.store.identity(), scope, version)
    }

    pub fn record_unapplied(&self, scope: WriteScope<'_>, version: Version) -> Sequence {
        coherence::record_unapplied(self.store.identity(), scope, version)
    }

    /// Whether a change to a key has failed to reach it, so that what it holds cannot be taken as it is.
    pub fn has_unapplied_write(&self, key: Key<'_>) -> bool {
        self.is_shared() && self.history(key).unapplied().is_some()
    }

    /// Whether its entry is known to have been stored after a write.
    pub fn was_stored_after(&self, key: Key<'_>, write: LastWrite) -> bool {
        self.store.stored_at(key).is_some_and(|time| time > write.time())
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
        History::load(self.store.identity(), key)
    }

    pub fn stamp_of(&self, version: Version) -> Option<FreshnessStamp> {
        self.stamps.as_ref()?.lock().get(&version).copied()
    }

    pub fn remember_stamp(&self, version: Version, stamp: FreshnessStamp) {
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
        let is_put = matches!(change.mutation, Mutation::Put(..));
        let last = self.history(key).last().filter(|last| is_put || !last.left(Version::ABSENT));
        last.is_some_and(|last| last.sequence.is_after(change.sequence))
    }

    /// What the key will hold once the backlog is sent, if that is certain. `Some(None)` is a pending removal.
    pub fn pending_value(&self, key: Key<'_>) -> Option<Option<Entry>> {
        let change = (!self.backlog.is_empty()).then(|| self.backlog.latest(key))??;
        match change.mutation {
            _ if self.is_overtaken(key, &change) => None,
            Mutation::Put(_, WriteMode::IfAbsent) => None,
            Mutation::Put(entry, WriteMode::Replace) => Some(Some(entry)),
            Mutation::Remove(_) | Mutation::Clear(_) => Some(None),
        }
    }

    pub fn describe(&self) -> Json {
        let (options, counters) = (&self.options, &self.counters);
        let last_error = self.last_error.lock().clone();
        let mut description = json!({
            "type": self.kind,
            "location": self.location,
            "live": self.is_live(),
            "required": options.required,
            "read_only": options.read_only,
            "trusted": self.is_trusted(),
            "needs_trust": options.trusted.is_none() && !self.is_trusted(),
            "hits": counters.hits.load(Relaxed),
            "misses": counters.misses.load(Relaxed),
            "puts": counters.puts.load(Relaxed),
            "damaged": counters.damaged.load(Relaxed),
            "errors": counters.errors.load(Relaxed),
            "last_error": last_error,
            "pending": self.backlog.len(),
        });
        if matches!(self.kind, "memory" | "directory") {
            for (name, limit) in [("max_bytes", options.max_bytes), ("max_entries", options.max_entries)] {
                description[name] = (limit != UNLIMITED).then_some(limit).into();
            }
        }
        if let (Json::Object(all), Json::Object(own)) = (&mut description, self.store.describe()) {
            all.extend(own);
        }
        description
    }
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let space = if self.location.is_empty() { "" } else { " " };
        write!(f, "the cache's {} tier{space}{}", self.kind, self.location)
    }
}
