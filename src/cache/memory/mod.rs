//! The memory tier: a hash table with CLOCK eviction, which evicts what has not been used since the hand last passed.

mod size_classes;

use hashbrown::HashTable;
use serde_json::{Value as Json, json};

use self::size_classes::{CellId, SizeClasses, Tag, cost};
use super::coherence::{self, FreshnessStamp};
use super::entry::{Entry, Key, ListedEntry, Version};
use super::store::{BaseVersion, Purpose, ReadResult, TierStore, Visitor, WriteContext, WriteMode, too_large};
use crate::error::{Result, error};
use crate::sys::fallible;
use crate::sys::fork::Resettable;
use crate::sys::{Interrupt, clock, identity};

/// How often the farther tiers are told that an entry is still in use.
const REPORT_USE_SECONDS: u32 = 60;

pub(super) struct MemoryStore {
    max_bytes: u64,
    max_entries: u64,
    /// Whether there are tiers behind it.
    holds_copies: bool,
    identity: u64,
    table: Resettable<EntryTable>,
}

#[derive(Default)]
struct EntryTable {
    index: HashTable<CellId>,
    classes: SizeClasses,
    bytes: u64,
    hand: usize,
}

impl EntryTable {
    #[inline]
    fn find(&self, hash: u64, key: Key<'_>) -> Option<CellId> {
        self.index.find(hash, |&cell| self.classes.has_key_at(cell, hash, key)).copied()
    }

    fn find_version(&self, key: Key<'_>, version: Version) -> Option<CellId> {
        self.find(key.hash(), key).filter(|&cell| self.classes.version(cell) == Some(version))
    }

    fn add(&mut self, entry: &Entry, tag: Tag) -> Option<()> {
        let Self { index, classes, .. } = self;
        if index.len() < index.capacity() / 16 {
            index.shrink_to_fit(|&cell| classes.tag(cell).hash);
        }
        index.try_reserve(1, |&cell| classes.tag(cell).hash).ok()?;
        let cell = classes.add(entry, tag)?;
        index.insert_unique(tag.hash, cell, |&cell| classes.tag(cell).hash);
        self.bytes += cost(entry);
        Some(())
    }

    fn take(&mut self, cell: CellId) -> Entry {
        let moved = self.classes.last_in_class(cell);
        if let Ok(bucket) = self.index.find_entry(self.classes.tag(cell).hash, |&other| other == cell) {
            bucket.remove();
        }
        if let Some(bucket) = self.index.find_mut(self.classes.tag(moved).hash, |&other| other == moved) {
            *bucket = cell;
        }
        let entry = self.classes.remove(cell);
        self.bytes -= cost(&entry);
        entry
    }

    /// The table must not be empty.
    fn evict(&mut self) -> Entry {
        loop {
            // A stride spreads the holes. Emptying one stretch would crowd the rest, and lengthen every probe there.
            self.hand = self.hand.wrapping_add(0x9e37_79b9);
            let Some(&cell) = self.index.get_bucket(self.hand % self.index.num_buckets()) else { continue };
            match self.classes.tag(cell) {
                Tag { used: false, .. } => return self.take(cell),
                tag => self.classes.set_tag(cell, Tag { used: false, ..tag }),
            }
        }
    }
}

impl MemoryStore {
    pub fn new(max_bytes: u64, max_entries: u64, holds_copies: bool) -> Self {
        Self { max_bytes, max_entries, holds_copies, identity: identity::fresh_token(), table: Resettable::default() }
    }
}

impl TierStore for MemoryStore {
    fn read(&self, key: Key<'_>, purpose: Purpose, _: &Interrupt) -> Result<ReadResult> {
        let hash = key.hash();
        let mut table = self.table.lock();
        // Loaded first, so that its wait for memory overlaps the table's.
        let generation = self.holds_copies.then(|| coherence::generation(hash));
        let Some(cell) = table.find(hash, key) else { return Ok(ReadResult::Miss) };
        let (tag, now_ms) = (table.classes.tag(cell), clock::coarse_milliseconds());
        let (entry, now) = (table.classes.entry(cell), (now_ms / 1000) as u32);
        if generation.is_some_and(|generation| generation != tag.stamp.generation || now_ms >= tag.stamp.expires) {
            table.classes.set_tag(cell, Tag { used: tag.used || purpose == Purpose::Use, ..tag });
            return Ok(ReadResult::Copy(entry, tag.base, tag.stamp));
        }
        let unseen = tag.report_use_at <= now;
        if purpose == Purpose::Inspect || (tag.used && !unseen) {
            return Ok(ReadResult::Hit(entry));
        }
        let report_use_at = if unseen { now + REPORT_USE_SECONDS } else { tag.report_use_at };
        table.classes.set_tag(cell, Tag { report_use_at, used: true, ..tag });
        Ok(if unseen { ReadResult::HitUnseen(entry) } else { ReadResult::Hit(entry) })
    }

    fn write(&self, entry: &Entry, write: WriteMode, context: WriteContext<'_>, _: &Interrupt) -> Result<bool> {
        let (key, cost) = (entry.key(), cost(entry));
        if cost > self.max_bytes {
            return Err(too_large(entry, "max_bytes", self.max_bytes));
        }
        let hash = key.hash();
        // A fill follows a read of a farther tier, which has therefore seen this use.
        let report_use_at = if write == WriteMode::IfAbsent { clock::coarse_seconds() + REPORT_USE_SECONDS } else { 0 };
        // Declared first so that it is freed last, outside the lock.
        let mut gone = Vec::new();
        let mut table = self.table.lock();
        match table.find(hash, key) {
            Some(_) if write == WriteMode::IfAbsent => return Ok(false),
            old => gone.extend(old.map(|cell| table.take(cell))),
        }
        while table.bytes + cost > self.max_bytes || table.index.len() as u64 >= self.max_entries {
            gone.push(table.evict());
        }
        let added =
            table.add(entry, Tag { hash, report_use_at, used: false, base: context.base, stamp: context.stamp });
        added.map(|()| true).ok_or_else(|| error!(Io, "no memory for more entries; lower its max_bytes"))
    }

    fn remove(&self, key: Key<'_>, _: &Interrupt) -> Result<bool> {
        let mut table = self.table.lock();
        let gone = table.find(key.hash(), key).map(|cell| table.take(cell));
        drop(table);
        Ok(gone.is_some())
    }

    fn confirm(&self, key: Key<'_>, version: Version, base: BaseVersion, stamp: FreshnessStamp) {
        let mut table = self.table.lock();
        if let Some(cell) = table.find_version(key, version) {
            let tag = table.classes.tag(cell);
            table.classes.set_tag(cell, Tag { base, stamp, ..tag });
        }
    }

    fn remove_version(&self, key: Key<'_>, version: Version, _: &Interrupt) -> Result<()> {
        let mut table = self.table.lock();
        let _freed_outside_the_lock = table.find_version(key, version).map(|cell| table.take(cell));
        drop(table);
        Ok(())
    }

    fn identity(&self) -> u64 {
        self.identity
    }

    fn retain(&self, visitor: Visitor<'_>, interrupt: &Interrupt) -> Result<()> {
        let table = self.table.lock();
        let mut items = fallible::with_capacity(table.index.len())?;
        for entry in table.index.iter().map(|&cell| table.classes.entry(cell)) {
            items.push(ListedEntry::new(entry.key(), entry.value().len())?);
        }
        drop(table);
        for item in items {
            if !visitor(Some(ListedEntry::new(item.as_key(), item.value_size)?))? {
                self.remove(item.as_key(), interrupt)?;
            }
        }
        Ok(())
    }

    fn describe(&self) -> Json {
        let table = self.table.lock();
        json!({"entries": table.index.len(), "bytes": table.bytes})
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::with_cases(16) })]

        #[test]
        fn it_behaves_as_a_map_while_cells_move(steps in vec((0..40u8, proptest::option::of(0..1200usize)), 1..300)) {
            let (memory, interrupt) = (MemoryStore::new(u64::MAX, u64::MAX, false), Interrupt::default());
            let mut model = HashMap::new();
            for (name, size) in steps {
                let key = Key { category: "c", bytes: &[name] };
                if let Some(size) = size {
                    model.insert(name, vec![name; size]);
                    let entry = Entry::new(key, &model[&name]).unwrap();
                    memory.write(&entry, WriteMode::Replace, WriteContext::default(), &interrupt).unwrap();
                } else {
                    prop_assert_eq!(memory.remove(key, &interrupt).unwrap(), model.remove(&name).is_some());
                }
                for (&name, value) in &model {
                    let found = memory.read(Key { category: "c", bytes: &[name] }, Purpose::Use, &interrupt);
                    prop_assert!(found.unwrap().entry().is_some_and(|entry| entry.value() == value));
                }
            }
        }
    }
}
