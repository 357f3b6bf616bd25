//! A small cache that any thread may use.

use std::sync::Mutex;

use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_64;

/// Values by their keys' bytes. It is emptied when it is full.
///
/// A thread that finds it locked does without, so that none waits while attached, or for a thread that a fork left out.
pub struct Lookup<V> {
    entries: Mutex<HashTable<(Box<[u8]>, V)>>,
    capacity: usize,
}

impl<V> Lookup<V> {
    pub const fn new(capacity: usize) -> Self {
        Self { entries: Mutex::new(HashTable::new()), capacity }
    }

    #[inline]
    pub fn get<R>(&self, key: &[u8], share: impl FnOnce(&V) -> R) -> Option<R> {
        self.entries.try_lock().ok()?.find(xxh3_64(key), |(known, _)| **known == *key).map(|(_, value)| share(value))
    }

    pub fn insert(&self, key: &[u8], value: V) {
        if self.entries.try_lock().is_ok_and(|entries| entries.len() >= self.capacity) {
            self.clear();
        }
        if let Ok(mut entries) = self.entries.try_lock() {
            entries.insert_unique(xxh3_64(key), (key.into(), value), |(key, _)| xxh3_64(key));
        }
    }

    pub fn clear(&self) {
        // Dropping the values may run finalizers, so it comes after the lock has been released.
        let removed = self.entries.try_lock().ok().map(|mut entries| std::mem::take(&mut *entries));
        drop(removed);
    }
}
