//! The changes that wait for a tier's outage to end, oldest first and within a bound on memory.
//!
//! A key has at most one, its latest. A put that finds no room becomes a removal, which is small, so that the value
//! that it replaced does not come back. A forked child starts with none: its parent sends them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, Ordering::*};

use super::changes::{Scope, Sequence};
use super::entry::{Digest, Entry, Key};
use super::tier::Write;
use crate::error::Result;
use crate::sys::fork::PerProcess;
use crate::sys::lock::{Mutex, MutexGuard};

/// What the tables take for each change.
const OVERHEAD: u64 = 160;

#[derive(Clone)]
pub(super) enum Operation {
    Put(Entry, Write),
    /// The entry has the key, and no value.
    Remove(Entry),
    Clear(Option<String>),
}

impl Operation {
    pub fn removal(scope: Scope<'_>) -> Result<Self> {
        match scope {
            Scope::Key(key) => Entry::new(key, b"").map(Self::Remove),
            Scope::Category(category) => Ok(Self::Clear(category.map(str::to_owned))),
        }
    }

    pub fn scope(&self) -> Scope<'_> {
        self.key().map_or(Scope::Category(self.category()), Scope::Key)
    }

    pub fn key(&self) -> Option<Key<'_>> {
        match self {
            Self::Put(entry, _) | Self::Remove(entry) => Some(entry.key()),
            Self::Clear(_) => None,
        }
    }

    /// Whether it is a clear that takes in this category, where `None` is all of them.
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
    pub operation: Operation,
    pub sequence: Sequence,
}

#[derive(Default)]
struct Queue {
    /// By number, which rises.
    changes: BTreeMap<u64, Change>,
    by_key: HashMap<Digest, u64>,
    puts: BTreeSet<u64>,
    clears: BTreeSet<u64>,
    next_number: u64,
    bytes: u64,
    dropped: u64,
    has_sender: bool,
}

impl Queue {
    fn insert(&mut self, number: u64, change: Change) {
        if self.by_key.try_reserve(1).is_err() {
            self.dropped += 1;
            return;
        }
        match change.operation {
            Operation::Put(..) => _ = self.puts.insert(number),
            Operation::Clear(_) => _ = self.clears.insert(number),
            Operation::Remove(_) => {}
        }
        self.by_key.extend(change.operation.key().map(|key| (key.digest(), number)));
        self.bytes += change.operation.cost();
        self.changes.insert(number, change);
    }

    fn remove(&mut self, number: u64) -> Option<Change> {
        let change = self.changes.remove(&number)?;
        self.puts.remove(&number);
        self.clears.remove(&number);
        change.operation.key().map(|key| self.by_key.remove(&key.digest()));
        self.bytes -= change.operation.cost();
        Some(change)
    }

    fn drop_change(&mut self, number: u64) {
        let Some(Change { operation, sequence }) = self.remove(number) else { return };
        self.dropped += 1;
        if let Operation::Put(entry, Write::Replace) = &operation
            && let Ok(operation) = Operation::removal(Scope::Key(entry.key()))
        {
            self.insert(number, Change { operation, sequence });
        }
    }
}

#[derive(Default)]
struct State {
    queue: Mutex<Queue>,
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

    fn with_queue<T>(&self, work: impl FnOnce(&mut Queue) -> T) -> T {
        let state = self.state.get();
        let mut queue = state.queue.lock();
        let result = work(&mut queue);
        state.has_changes.store(!queue.changes.is_empty(), Release);
        result
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.max_bytes == 0 || !self.state.get().has_changes.load(Acquire)
    }

    pub fn len(&self) -> usize {
        self.with_queue(|queue| queue.changes.len())
    }

    /// Returns whether the caller is to start a thread that sends the changes.
    pub fn push(&self, change: Change) -> bool {
        self.with_queue(|queue| {
            let replaced: Vec<u64> = match change.operation.key() {
                Some(key) => queue.by_key.get(&key.digest()).copied().into_iter().collect(),
                None => {
                    let is_cleared = |(_, old): &(&u64, &Change)| change.operation.clears(old.operation.category());
                    queue.changes.iter().filter(is_cleared).map(|(&number, _)| number).collect()
                }
            };
            replaced.into_iter().for_each(|number| _ = queue.remove(number));
            let (number, fits) = (queue.next_number, change.operation.cost() <= self.max_bytes);
            queue.next_number += 1;
            queue.insert(number, change);
            if !fits {
                queue.drop_change(number);
            }
            while queue.bytes > self.max_bytes {
                let Some(&oldest) = queue.puts.first().or(queue.changes.keys().next()) else { break };
                queue.drop_change(oldest);
            }
            !std::mem::replace(&mut queue.has_sender, true)
        })
    }

    /// The latest change that bears on a key.
    pub fn latest(&self, key: Key<'_>) -> Option<Change> {
        self.with_queue(|queue| {
            let own = queue.by_key.get(&key.digest()).map(|number| &queue.changes[number]);
            let mut clears = queue.clears.iter().rev().map(|number| &queue.changes[number]);
            own.or_else(|| clears.find(|clear| clear.operation.clears(Some(key.category)))).cloned()
        })
    }

    /// Shows `visitor` each value that waits.
    pub fn each_put(&self, mut visitor: impl FnMut(&Entry) -> Result<()>) -> Result<()> {
        self.with_queue(|queue| {
            queue.changes.values().try_for_each(|change| match &change.operation {
                Operation::Put(entry, _) => visitor(entry),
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
        self.with_queue(|queue| queue.changes.first_key_value().map(|(&number, change)| (number, change.clone())))
    }

    pub fn finish(&self, number: u64, dropped: bool) {
        self.with_queue(|queue| queue.dropped += u64::from(queue.remove(number).is_some() && dropped));
    }

    /// Gives up on the changes that wait, and returns how many there were.
    pub fn abandon(&self) -> usize {
        self.with_queue(|queue| {
            let empty = Queue { next_number: queue.next_number, has_sender: queue.has_sender, ..Queue::default() };
            std::mem::replace(queue, empty).changes.len()
        })
    }

    /// For the sending thread, which may end if this returns true.
    pub fn retire_sender(&self, even_with_changes: bool) -> bool {
        self.with_queue(|queue| {
            queue.has_sender = !even_with_changes && !queue.changes.is_empty();
            !queue.has_sender
        })
    }

    /// How many changes have been dropped. The count starts again once nothing waits.
    pub fn take_dropped(&self) -> u64 {
        self.with_queue(
            |queue| if queue.changes.is_empty() { std::mem::take(&mut queue.dropped) } else { queue.dropped },
        )
    }
}
