//! The changes that wait for a tier's outage to end, oldest first and within a memory limit.
//!
//! Only a key's latest change is kept. A put that does not fit becomes a removal, which is small, so that the value
//! that it replaced does not come back. A forked child starts with an empty backlog, since its parent sends the
//! changes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, Ordering::*};

use super::coherence::{Sequence, WriteScope};
use super::entry::{Entry, Key, KeyDigest};
use super::store::WriteMode;
use crate::error::Result;
use crate::sys::fork::PerProcess;
use crate::sys::lock::{Mutex, MutexGuard};

/// The bytes that the indexes take for each change.
const OVERHEAD: u64 = 160;

#[derive(Clone)]
pub(super) enum Mutation {
    Put(Entry, WriteMode),
    /// The entry has the key, and no value.
    Remove(Entry),
    Clear(Option<String>),
}

impl Mutation {
    pub fn removal(scope: WriteScope<'_>) -> Result<Self> {
        match scope {
            WriteScope::Key(key) => Entry::new(key, b"").map(Self::Remove),
            WriteScope::Category(category) => Ok(Self::Clear(category.map(str::to_owned))),
        }
    }

    pub fn scope(&self) -> WriteScope<'_> {
        self.key().map_or(WriteScope::Category(self.category()), WriteScope::Key)
    }

    pub fn key(&self) -> Option<Key<'_>> {
        match self {
            Self::Put(entry, _) | Self::Remove(entry) => Some(entry.key()),
            Self::Clear(_) => None,
        }
    }

    /// Whether it is a clear that covers this category, where `None` is all of them.
    fn clears(&self, category: Option<&str>) -> bool {
        matches!(self, Self::Clear(cleared) if cleared.is_none() || cleared.as_deref() == category)
    }

    fn category(&self) -> Option<&str> {
        if let Self::Clear(category) = self { category.as_deref() } else { self.key().map(|key| key.category) }
    }

    fn cost(&self) -> u64 {
        let size = match self {
            Self::Put(entry, _) | Self::Remove(entry) => entry.encoded().len(),
            Self::Clear(category) => category.as_ref().map_or(0, String::len),
        };
        OVERHEAD + size as u64
    }
}

#[derive(Clone)]
pub(super) struct Change {
    pub mutation: Mutation,
    pub sequence: Sequence,
}

#[derive(Default)]
struct PendingChanges {
    /// Keyed by a number that increases with each change.
    changes: BTreeMap<u64, Change>,
    by_key: HashMap<KeyDigest, u64>,
    puts: BTreeSet<u64>,
    clears: BTreeSet<u64>,
    next_number: u64,
    bytes: u64,
    dropped: u64,
    has_sender: bool,
}

impl PendingChanges {
    fn insert(&mut self, number: u64, change: Change) {
        if self.by_key.try_reserve(1).is_err() {
            self.dropped += 1;
            return;
        }
        match change.mutation {
            Mutation::Put(..) => _ = self.puts.insert(number),
            Mutation::Clear(_) => _ = self.clears.insert(number),
            Mutation::Remove(_) => {}
        }
        self.by_key.extend(change.mutation.key().map(|key| (key.digest(), number)));
        self.bytes += change.mutation.cost();
        self.changes.insert(number, change);
    }

    fn remove(&mut self, number: u64) -> Option<Change> {
        let change = self.changes.remove(&number)?;
        self.puts.remove(&number);
        self.clears.remove(&number);
        change.mutation.key().map(|key| self.by_key.remove(&key.digest()));
        self.bytes -= change.mutation.cost();
        Some(change)
    }

    fn drop_change(&mut self, number: u64) {
        let Some(Change { mutation, sequence }) = self.remove(number) else { return };
        self.dropped += 1;
        if let Mutation::Put(entry, WriteMode::Replace) = &mutation
            && let Ok(mutation) = Mutation::removal(WriteScope::Key(entry.key()))
        {
            self.insert(number, Change { mutation, sequence });
        }
    }
}

#[derive(Default)]
struct State {
    pending: Mutex<PendingChanges>,
    has_changes: AtomicBool,
    sending: Mutex<()>,
}

pub(super) struct Backlog {
    /// 0 for a tier that keeps no backlog.
    pub max_bytes: u64,
    state: PerProcess<State>,
}

impl Backlog {
    pub fn new(max_bytes: u64) -> Self {
        Self { max_bytes, state: PerProcess::new() }
    }

    fn with_pending<T>(&self, work: impl FnOnce(&mut PendingChanges) -> T) -> T {
        let state = self.state.get();
        let mut pending = state.pending.lock();
        let result = work(&mut pending);
        state.has_changes.store(!pending.changes.is_empty(), Release);
        result
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.max_bytes == 0 || !self.state.get().has_changes.load(Acquire)
    }

    pub fn len(&self) -> usize {
        self.with_pending(|pending| pending.changes.len())
    }

    /// Returns whether the caller is to start a thread that sends the changes.
    pub fn push(&self, change: Change) -> bool {
        self.with_pending(|pending| {
            let replaced: Vec<u64> = match change.mutation.key() {
                Some(key) => pending.by_key.get(&key.digest()).copied().into_iter().collect(),
                None => {
                    let is_cleared = |(_, old): &(&u64, &Change)| change.mutation.clears(old.mutation.category());
                    pending.changes.iter().filter(is_cleared).map(|(&number, _)| number).collect()
                }
            };
            replaced.into_iter().for_each(|number| _ = pending.remove(number));
            let (number, fits) = (pending.next_number, change.mutation.cost() <= self.max_bytes);
            pending.next_number += 1;
            pending.insert(number, change);
            if !fits {
                pending.drop_change(number);
            }
            while pending.bytes > self.max_bytes {
                let Some(&oldest) = pending.puts.first().or(pending.changes.keys().next()) else { break };
                pending.drop_change(oldest);
            }
            !std::mem::replace(&mut pending.has_sender, true)
        })
    }

    /// The latest change that affects a key.
    pub fn latest(&self, key: Key<'_>) -> Option<Change> {
        self.with_pending(|pending| {
            let own = pending.by_key.get(&key.digest()).map(|number| &pending.changes[number]);
            let mut clears = pending.clears.iter().rev().map(|number| &pending.changes[number]);
            own.or_else(|| clears.find(|clear| clear.mutation.clears(Some(key.category)))).cloned()
        })
    }

    /// Calls `visitor` with each value that waits.
    pub fn each_put(&self, mut visitor: impl FnMut(&Entry) -> Result<()>) -> Result<()> {
        self.with_pending(|pending| {
            pending.changes.values().try_for_each(|change| match &change.mutation {
                Mutation::Put(entry, _) => visitor(entry),
                _ => Ok(()),
            })
        })
    }

    /// One thread at a time sends, so that the order is kept.
    pub fn lock_for_sending(&self) -> MutexGuard<'_, ()> {
        self.state.get().sending.lock()
    }

    /// The oldest change, with its number. It stays until `finish`, so that gets go on seeing it.
    pub fn oldest(&self) -> Option<(u64, Change)> {
        self.with_pending(|pending| pending.changes.first_key_value().map(|(&number, change)| (number, change.clone())))
    }

    pub fn finish(&self, number: u64, dropped: bool) {
        self.with_pending(|pending| pending.dropped += u64::from(pending.remove(number).is_some() && dropped));
    }

    /// Gives up on the changes that wait, and returns how many there were.
    pub fn abandon(&self) -> usize {
        self.with_pending(|pending| {
            let empty = PendingChanges {
                next_number: pending.next_number,
                has_sender: pending.has_sender,
                ..PendingChanges::default()
            };
            std::mem::replace(pending, empty).changes.len()
        })
    }

    /// Called by the sending thread. Returns whether it may end, which by default it may once the backlog is empty.
    pub fn retire_sender(&self, even_with_changes: bool) -> bool {
        self.with_pending(|pending| {
            pending.has_sender = !even_with_changes && !pending.changes.is_empty();
            !pending.has_sender
        })
    }

    /// How many changes have been dropped. The count starts again once nothing waits.
    pub fn take_dropped(&self) -> u64 {
        self.with_pending(|pending| {
            if pending.changes.is_empty() { std::mem::take(&mut pending.dropped) } else { pending.dropped }
        })
    }
}
