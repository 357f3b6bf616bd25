//! A small cache that any thread may use.

use std::sync::Mutex;

use hashbrown::HashTable;

/// Values by keys of a few words. It is emptied when it is full.
///
/// A thread that finds it locked does without, so that none waits while attached, or for a thread that a fork left out.
pub struct Lookup<V> {
    entries: Mutex<HashTable<(Box<[u64]>, V)>>,
    capacity: usize,
}

#[inline]
fn hash(key: &[u64]) -> u64 {
    key.iter().fold(0, |hash, word| (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(26))
}

impl<V> Lookup<V> {
    pub const fn new(capacity: usize) -> Self {
        Self { entries: Mutex::new(HashTable::new()), capacity }
    }

    #[inline]
    pub fn get<R>(&self, key: &[u64], share: impl FnOnce(&V) -> R) -> Option<R> {
        self.entries.try_lock().ok()?.find(hash(key), |(known, _)| known.iter().eq(key)).map(|(_, value)| share(value))
    }

    pub fn insert(&self, key: &[u64], value: V) {
        if self.entries.try_lock().is_ok_and(|entries| entries.len() >= self.capacity) {
            self.clear();
        }
        if let Ok(mut entries) = self.entries.try_lock() {
            entries.insert_unique(hash(key), (key.into(), value), |(key, _)| hash(key));
        }
    }

    pub fn clear(&self) {
        // Dropping the values may run finalizers, so it comes after the lock has been released.
        let removed = self.entries.try_lock().ok().map(|mut entries| std::mem::take(&mut *entries));
        drop(removed);
    }
}
