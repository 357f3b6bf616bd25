//! The server's keys: bitmaps and hashes that expire, under a limit on their bytes.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use super::chunk::{Charge, Chunk, Meter, OVERHEAD};
use crate::sys::Deadline;
use crate::sys::fallible::{self, AllocationFailed};

/// Why a command was not carried out.
#[derive(Clone, Copy)]
pub(super) enum RequestError {
    Full,
    WrongType,
    Syntax,
}

impl From<AllocationFailed> for RequestError {
    fn from(_: AllocationFailed) -> Self {
        Self::Full
    }
}

enum StoredValue {
    Bits(Vec<u8>),
    Fields(HashMap<Vec<u8>, Rc<Chunk>>),
}

struct StoredKey {
    value: StoredValue,
    expiry: Deadline,
    /// Covers the key and a bitmap's bytes. A hash's fields have charges of their own.
    charge: Charge,
}

pub(super) struct Store {
    items: HashMap<Vec<u8>, StoredKey>,
    meter: Meter,
    limit: usize,
}

impl Store {
    pub fn new(limit: usize) -> Self {
        Self { items: HashMap::new(), meter: Meter::default(), limit }
    }

    pub fn keys(&self) -> usize {
        self.items.len()
    }

    pub fn bytes(&self) -> usize {
        self.meter.total()
    }

    pub fn drop_expired(&mut self) {
        self.items.retain(|_, item| !item.expiry.passed());
    }

    fn find(&mut self, key: &[u8]) -> Option<&mut StoredKey> {
        if self.items.get(key)?.expiry.passed() {
            self.items.remove(key);
        }
        self.items.get_mut(key)
    }

    /// Returns the key's item, creating it if needed. Fails unless it and `growth` more bytes fit under `limit`.
    fn grow(
        &mut self,
        key: &[u8],
        growth: usize,
        limit: usize,
        empty: StoredValue,
    ) -> Result<&mut StoredKey, RequestError> {
        let for_key = if self.items.contains_key(key) { 0 } else { key.len() + OVERHEAD };
        if (self.bytes() + for_key).saturating_add(growth) > limit {
            return Err(RequestError::Full);
        }
        let new = || StoredKey { value: empty, expiry: Deadline::NEVER, charge: self.meter.charge(for_key) };
        Ok(self.items.entry(fallible::copy_of(key)?).or_insert_with(new))
    }

    pub fn bits(&mut self, key: &[u8]) -> Result<Option<&[u8]>, RequestError> {
        match self.find(key).map(|item| &item.value) {
            None => Ok(None),
            Some(StoredValue::Bits(bits)) => Ok(Some(bits)),
            Some(StoredValue::Fields(_)) => Err(RequestError::WrongType),
        }
    }

    /// Sets a bit, and tells whether it was set already.
    pub fn set_bit(&mut self, key: &[u8], bit: usize) -> Result<bool, RequestError> {
        let (index, mask) = (bit / 8, 0x80 >> (bit % 8));
        let growth = (index + 1).saturating_sub(self.bits(key)?.map_or(0, <[u8]>::len));
        let item = self.grow(key, growth, self.limit, StoredValue::Bits(Vec::new()))?;
        let StoredValue::Bits(bits) = &mut item.value else { return Err(RequestError::WrongType) };
        bits.try_reserve_exact(growth).map_err(|_| RequestError::Full)?;
        bits.resize(bits.len() + growth, 0);
        item.charge.set(key.len() + OVERHEAD + bits.len());
        let before = bits[index];
        bits[index] |= mask;
        Ok(before & mask != 0)
    }

    pub fn field(&mut self, key: &[u8], field: &[u8]) -> Result<Option<Rc<Chunk>>, RequestError> {
        match self.find(key).map(|item| &item.value) {
            None => Ok(None),
            Some(StoredValue::Fields(fields)) => Ok(fields.get(field).cloned()),
            Some(StoredValue::Bits(_)) => Err(RequestError::WrongType),
        }
    }

    /// Adds a field unless it is there, and tells whether it did.
    pub fn add_field(&mut self, key: &[u8], field: &[u8], value: &[u8]) -> Result<bool, RequestError> {
        if self.field(key, field)?.is_some() {
            return Ok(false);
        }
        // A sixteenth is reserved for bitmaps, so that barriers still work when the store is full of values.
        let (growth, limit) = (field.len() + value.len() + OVERHEAD, self.limit - self.limit / 16);
        let meter = self.meter.clone();
        let item = self.grow(key, growth, limit, StoredValue::Fields(HashMap::new()))?;
        let StoredValue::Fields(fields) = &mut item.value else { return Err(RequestError::WrongType) };
        let (field, value) = (fallible::copy_of(field)?, fallible::copy_of(value)?);
        let value = meter.chunk(value, field.len());
        fields.insert(field, value);
        Ok(true)
    }

    /// Tells whether there is such a key.
    pub fn expire(&mut self, key: &[u8], after: Duration) -> bool {
        self.find(key).map(|item| item.expiry = Deadline::after(after)).is_some()
    }

    /// Tells whether there was such a key.
    pub fn delete(&mut self, key: &[u8]) -> bool {
        self.items.remove(key).is_some_and(|item| !item.expiry.passed())
    }
}
