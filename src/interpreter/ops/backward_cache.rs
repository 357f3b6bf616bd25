//! A bounded cache for derived backward operators.

use std::collections::HashMap;
use std::hash::Hash;

use crate::error::Result;
use crate::sys::fork::Resettable;

/// A full cache is emptied, so that shapes which never repeat cannot grow it for ever.
const MAX_ENTRIES: usize = 4096;

pub(super) struct BackwardCache<K, V>(Resettable<Option<HashMap<K, V>>>);

impl<K: Eq + Hash, V: Clone> BackwardCache<K, V> {
    pub const fn new() -> Self {
        Self(Resettable::new(None))
    }

    /// `derive` runs without the lock. If two threads race, both get the value that was stored first.
    pub fn get_or_derive(&self, key: K, derive: impl FnOnce(&K) -> Result<V>) -> Result<V> {
        let cached = self.0.lock().get_or_insert_default().get(&key).cloned();
        if let Some(value) = cached {
            return Ok(value);
        }
        let value = derive(&key)?;
        let mut entries = self.0.lock();
        let evicted = entries.take_if(|entries| entries.len() >= MAX_ENTRIES);
        let value = entries.get_or_insert_default().entry(key).or_insert(value).clone();
        // An evicted entry may hold the last reference to a custom operator, whose release must not run under the lock.
        drop(entries);
        drop(evicted);
        Ok(value)
    }
}
