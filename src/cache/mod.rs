//! A persistent cache from a category and a key to bytes, in tiers. See `docs/reference/cache.md`.
//!
//! A get returns the bytes that were last put under that key, or a miss. A tier that fails is skipped with a warning,
//! unless the spec requires it.
//!
//! A cache is a list of tiers, nearest first. Each `tier::Tier` wraps a `store::TierStore`: `memory`, `directory`,
//! `bundle` or `remote`. Gets are in `lookup`, puts and removals in `update`, and get-or-compute in `single_flight`.
//! `coherence` invalidates copies between processes, and `backlog` and `replay` carry changes through an outage.

mod backlog;
mod bundle;
mod coherence;
mod compute_lock;
pub(crate) mod contents;
mod directory;
pub(crate) mod entry;
#[cfg(feature = "faults")]
pub(crate) mod fuzz;
mod lookup;
mod memory;
#[cfg(feature = "redis")]
mod remote;
mod replay;
mod single_flight;
mod spec;
mod store;
mod tier;
mod update;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use serde_json::{Value as Json, json};

pub(crate) use contents::VerifyReport;
pub use entry::Entry;

use self::entry::Key;
use self::replay::SendOnRelease;
use self::tier::Tier;
use crate::error::{Result, bail};
use crate::log::{self, emit};
use crate::sys::Interrupt;
use crate::sys::fork::{Inherited, PerProcess};
use crate::{flags, profile};

/// How long another machine's change may go unseen, unless the spec says otherwise.
const MAX_STALE: Duration = Duration::from_secs(5);

/// An open cache. Any thread may use it, and so may a forked child.
///
/// A clone shares its tiers and counts, and is not affected when the original is closed.
pub struct Cache {
    shared: Arc<Shared>,
    interrupt: Interrupt,
    on_release: Arc<SendOnRelease>,
}

struct Shared {
    /// With absolute paths. It may hold passwords.
    spec: String,
    /// Nearest first.
    tiers: Vec<Tier>,
    fail_on_miss: bool,
    /// The lifetime of a stamp.
    max_stale_ms: u64,
    /// Whether any tier has a `ttl`. New entries are then marked as having a fixed lifetime.
    fixed_lifetime: bool,
    /// Puts since the last flush that every persistent tier refused.
    lost_puts: AtomicU64,
    computations: PerProcess<single_flight::Computations>,
}

/// Decides whether a stored value is usable.
type Accept<'a> = &'a dyn Fn(&[u8]) -> bool;

static DEFAULT: Inherited<Option<Cache>> = Inherited::new(None);

impl Clone for Cache {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), interrupt: Interrupt::default(), on_release: self.on_release.clone() }
    }
}

/// A cache equals its clones.
impl PartialEq for Cache {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared)
    }
}

impl Cache {
    /// Opens the tiers of a spec. With none, or a blank one, it takes `STOKER_CACHE`.
    pub fn open(spec: Option<&str>) -> Result<Self> {
        Self::open_tiers(spec, false)
    }

    /// As `open`, for looking at a cache: a folder that does not exist is a tier that is down, and is not made.
    #[doc(hidden)]
    pub fn open_existing(spec: Option<&str>) -> Result<Self> {
        Self::open_tiers(spec, true)
    }

    fn open_tiers(spec: Option<&str>, must_exist: bool) -> Result<Self> {
        log::report_flag_problems();
        let given = spec.filter(|spec| !spec.trim().is_empty());
        let text = given.map_or_else(|| flags::CACHE.get().0, str::to_owned);
        let mut tiers =
            spec::parse(&text).map_err(|error| if given.is_some() { error } else { error.on("STOKER_CACHE") })?;
        tiers.iter_mut().for_each(|tier| tier.options.must_exist = must_exist);
        let is_persistent = tiers.iter().any(|tier| tier.location != spec::TierLocation::Memory);
        // Memory is always nearest. Behind a shared tier, it would refill that tier with what another process removed.
        tiers.sort_by_key(|tier| tier.location != spec::TierLocation::Memory);
        let max_stale = tiers.iter().filter_map(|tier| tier.options.max_stale).min().unwrap_or(MAX_STALE);
        let (last, mut max_stale_ms) = (tiers.len() - 1, max_stale.as_millis() as u64);
        // A copy may be stamped just before the check that finds a new bundle, so each delay gets half of `max_stale`.
        if tiers.iter().any(|tier| matches!(tier.location, spec::TierLocation::Bundle(_))) {
            max_stale_ms /= 2;
        }
        let new_tier = |(index, tier)| Tier::new(tier, is_persistent, index < last, max_stale_ms);
        let shared = Arc::new(Shared {
            spec: spec::absolute(&text),
            fail_on_miss: tiers.iter().any(|tier| tier.options.fail_on_miss),
            max_stale_ms,
            fixed_lifetime: tiers.iter().any(|tier| tier.options.lifetime != spec::Lifetime::Renewed),
            tiers: tiers.into_iter().enumerate().map(new_tier).collect(),
            lost_puts: AtomicU64::new(0),
            computations: PerProcess::new(),
        });
        let on_release = Arc::new(SendOnRelease(shared.clone()));
        let cache = Self { shared, interrupt: Interrupt::default(), on_release };
        cache.tiers().iter().try_for_each(|tier| tier.open(&cache.interrupt))?;
        let live = cache.tiers().iter().filter(|tier| tier.is_live());
        let names: Vec<_> = live.map(|tier| if tier.persistent { &tier.location } else { tier.kind }).collect();
        emit!(Info, "opened a cache with the tiers [{}]", names.join("; "));
        Ok(cache)
    }

    /// A spec that opens the same tiers from any working directory. It has their passwords, so do not log it.
    pub(crate) fn spec(&self) -> &str {
        &self.shared.spec
    }

    /// The process's default cache: the one registered, else that of `STOKER_CACHE`, which is then registered.
    pub(crate) fn process_default() -> Result<Self> {
        if let Some(registered) = DEFAULT.with(|default| default.clone()) {
            return Ok(registered);
        }
        let opened = Self::open(None)?;
        Ok(DEFAULT.with(|default| default.get_or_insert_with(|| opened.clone()).clone()))
    }

    /// Registers the process's default cache, or with `None` forgets it.
    pub(crate) fn set_process_default(cache: Option<&Self>) {
        let _closed_outside_the_section = DEFAULT.with(|default| std::mem::replace(default, cache.cloned()));
    }

    /// Ends the waits of calls on this value, which return `Status::Closed`.
    pub(crate) fn close(&self) {
        self.interrupt.raise();
    }

    /// Whether `close` has been called on this value.
    pub(crate) fn is_closed(&self) -> bool {
        self.interrupt.raised()
    }

    /// Whether the spec says that a miss is an error, and that nothing is to be computed.
    pub(crate) fn fails_on_miss(&self) -> bool {
        self.shared.fail_on_miss
    }

    fn tiers(&self) -> &[Tier] {
        &self.shared.tiers
    }

    /// Farthest first.
    fn writable(&self) -> impl Iterator<Item = &Tier> {
        self.tiers().iter().rev().filter(|tier| !tier.options.read_only)
    }

    /// The entry from the nearest tier that has it, which is copied to those nearer still.
    #[inline]
    #[doc(hidden)]
    pub fn get(&self, category: &str, key: &[u8]) -> Result<Option<Entry>> {
        self.get_if(category, key, &|_| true)
    }

    /// As `get`, but skips values that `accept` refuses, such as a build whose inputs have since changed.
    #[inline]
    #[doc(hidden)]
    pub fn get_if(&self, category: &str, key: &[u8], accept: Accept<'_>) -> Result<Option<Entry>> {
        let span = profile::span_with("cache.get", |label| label.text("category", category));
        let key = Key { category, bytes: key };
        let found = self.find(key, accept, true)?;
        span.note(|label| match &found {
            Some(entry) => label.text("result", "hit").number("bytes", entry.value().len() as u64),
            None => label.text("result", "miss"),
        });
        match found {
            None if self.fails_on_miss() => {
                bail!(NotFound, "{key} is in no tier, and the cache's spec says fail_on_miss")
            }
            found => Ok(found),
        }
    }

    /// The eviction policies of each tier's servers, in the order of `describe`. It asks them.
    #[doc(hidden)]
    pub fn eviction_policies(&self) -> Vec<Vec<String>> {
        self.tiers().iter().map(|tier| tier.store.eviction_policies(&self.interrupt)).collect()
    }

    /// The tiers, with their settings and counts and without passwords.
    #[doc(hidden)]
    pub fn describe(&self) -> Json {
        let tiers: Vec<Json> = self.tiers().iter().map(Tier::describe).collect();
        json!({"fail_on_miss": self.fails_on_miss(), "tiers": tiers})
    }
}
