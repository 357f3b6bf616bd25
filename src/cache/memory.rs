//! The memory tier: a hash table, with a clock hand that evicts what has not been used since its last round.

use hashbrown::HashTable;
use serde_json::{Value as Json, json};

use super::entry::{Entry, Item, Key};
use super::tier::{Found, Purpose, Tier, Visitor, Write, too_large};
use crate::error::{Result, error};
use crate::sys::fork::Resettable;
use crate::sys::{Interrupt, identity};

/// How often the farther tiers hear that an entry is still in use.
const REPORT_USE_SECONDS: u32 = 60;

pub(super) struct Memory {
    max_bytes: u64,
    max_entries: u64,
    table: Resettable<Table>,
}

#[derive(Default)]
struct Table {
    slots: HashTable<Slot>,
    bytes: u64,
    hand: usize,
}

struct Slot {
    hash: u64,
    entry: Entry,
    report_use_at: u32,
    used: bool,
}

/// What an entry takes, with its share of the table and the allocator's overhead.
fn cost(entry: &Entry) -> u64 {
    (entry.encoded().len() + 2 * size_of::<Slot>()) as u64
}

impl Table {
    fn take(&mut self, hash: u64, key: Key<'_>) -> Option<Entry> {
        let (slot, _) = self.slots.find_entry(hash, |slot| slot.hash == hash && slot.entry.has_key(key)).ok()?.remove();
        self.bytes -= cost(&slot.entry);
        Some(slot.entry)
    }

    /// The table must not be empty.
    fn evict(&mut self) -> Entry {
        loop {
            // A stride spreads the holes. Emptying one stretch would crowd the rest, and lengthen every probe there.
            self.hand = self.hand.wrapping_add(0x9e37_79b9);
            let Ok(mut bucket) = self.slots.get_bucket_entry(self.hand % self.slots.num_buckets()) else { continue };
            if !std::mem::take(&mut bucket.get_mut().used) {
                let (slot, _) = bucket.remove();
                self.bytes -= cost(&slot.entry);
                return slot.entry;
            }
        }
    }
}

impl Memory {
    pub fn new(max_bytes: u64, max_entries: u64) -> Self {
        Self { max_bytes, max_entries, table: Resettable::default() }
    }
}

impl Tier for Memory {
    fn read(&self, key: Key<'_>, purpose: Purpose, _: &Interrupt) -> Result<Found> {
        let (hash, now) = (key.hash(), identity::coarse_seconds());
        let mut table = self.table.lock();
        let Some(slot) = table.slots.find_mut(hash, |slot| slot.hash == hash && slot.entry.has_key(key)) else {
            return Ok(Found::Miss);
        };
        if purpose == Purpose::Use {
            slot.used = true;
            if slot.report_use_at <= now {
                slot.report_use_at = now + REPORT_USE_SECONDS;
                return Ok(Found::HitUnseen(slot.entry.clone()));
            }
        }
        Ok(Found::Hit(slot.entry.clone()))
    }

    fn write(&self, entry: &Entry, write: Write, _: &Interrupt) -> Result<bool> {
        let (key, cost) = (entry.key(), cost(entry));
        if cost > self.max_bytes {
            return Err(too_large(entry, "max_bytes", self.max_bytes));
        }
        let hash = key.hash();
        // A fill follows a read of a farther tier, which has therefore seen this use.
        let report_use_at = if write == Write::IfAbsent { identity::coarse_seconds() + REPORT_USE_SECONDS } else { 0 };
        // Declared first so that it is freed last, outside the lock.
        let mut gone = Vec::new();
        let mut table = self.table.lock();
        if write == Write::Replace {
            gone.extend(table.take(hash, key));
        } else if table.slots.find(hash, |slot| slot.hash == hash && slot.entry.has_key(key)).is_some() {
            return Ok(false);
        }
        while table.bytes + cost > self.max_bytes || table.slots.len() as u64 >= self.max_entries {
            gone.push(table.evict());
        }
        if table.slots.len() < table.slots.capacity() / 16 {
            table.slots.shrink_to_fit(|slot| slot.hash);
        }
        table.slots.try_reserve(1, |slot| slot.hash).map_err(|_| error!(Io, "no memory for a larger table"))?;
        let slot = Slot { hash, entry: entry.clone(), report_use_at, used: false };
        table.slots.insert_unique(hash, slot, |slot| slot.hash);
        table.bytes += cost;
        Ok(true)
    }

    fn remove(&self, key: Key<'_>, _: &Interrupt) -> Result<bool> {
        let gone = self.table.lock().take(key.hash(), key);
        Ok(gone.is_some())
    }

    fn retain(&self, visitor: Visitor<'_>, interrupt: &Interrupt) -> Result<()> {
        let entries: Vec<Entry> = self.table.lock().slots.iter().map(|slot| slot.entry.clone()).collect();
        for entry in entries {
            if !visitor(Some(Item::new(entry.key(), entry.value().len())))? {
                self.remove(entry.key(), interrupt)?;
            }
        }
        Ok(())
    }

    fn describe(&self) -> Json {
        let table = self.table.lock();
        json!({"entries": table.slots.len(), "bytes": table.bytes})
    }
}
