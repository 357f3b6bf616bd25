//! The server's keys: bitmaps and hashes that expire, under a limit on their bytes.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use super::chunk::{Charge, Chunk, Meter, OVERHEAD};
use crate::sys::Deadline;
use crate::sys::fallible::{self, AllocationFailed};

/// Why a command was not carried out.
#[derive(Clone, Copy)]
pub(super) enum Refusal {
    Full,
    WrongType,
    Syntax,
}

impl From<AllocationFailed> for Refusal {
    fn from(_: AllocationFailed) -> Self {
        Self::Full
    }
}

enum Contents {
    Bits(Vec<u8>),
    Fields(HashMap<Vec<u8>, Rc<Chunk>>),
}

struct Item {
    contents: Contents,
    expiry: Deadline,
    /// For the key, and for a bitmap.
    charge: Charge,
}

pub(super) struct Store {
    items: HashMap<Vec<u8>, Item>,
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

    fn find(&mut self, key: &[u8]) -> Option<&mut Item> {
        if self.items.get(key)?.expiry.passed() {
            self.items.remove(key);
        }
        self.items.get_mut(key)
    }

    /// The item, which is made if need be, provided that it and `growth` more bytes fit under `limit`.
    fn grow(&mut self, key: &[u8], growth: usize, limit: usize, empty: Contents) -> Result<&mut Item, Refusal> {
        let for_key = if self.items.contains_key(key) { 0 } else { key.len() + OVERHEAD };
        if (self.bytes() + for_key).saturating_add(growth) > limit {
            return Err(Refusal::Full);
        }
        let new = || Item { contents: empty, expiry: Deadline::NEVER, charge: self.meter.charge(for_key) };
        Ok(self.items.entry(fallible::copy_of(key)?).or_insert_with(new))
    }

    pub fn bits(&mut self, key: &[u8]) -> Result<Option<&[u8]>, Refusal> {
        match self.find(key).map(|item| &item.contents) {
            None => Ok(None),
            Some(Contents::Bits(bits)) => Ok(Some(bits)),
            Some(Contents::Fields(_)) => Err(Refusal::WrongType),
        }
    }

    /// Sets a bit, and tells whether it was set already.
    pub fn set_bit(&mut self, key: &[u8], bit: usize) -> Result<bool, Refusal> {
        let (place, mask) = (bit / 8, 0x80 >> (bit % 8));
        let growth = (place + 1).saturating_sub(self.bits(key)?.map_or(0, <[u8]>::len));
        let item = self.grow(key, growth, self.limit, Contents::Bits(Vec::new()))?;
        let Contents::Bits(bits) = &mut item.contents else { return Err(Refusal::WrongType) };
        bits.try_reserve_exact(growth).map_err(|_| Refusal::Full)?;
        bits.resize(bits.len() + growth, 0);
        item.charge.set(key.len() + OVERHEAD + bits.len());
        let before = bits[place];
        bits[place] |= mask;
        Ok(before & mask != 0)
    }

    pub fn field(&mut self, key: &[u8], field: &[u8]) -> Result<Option<Rc<Chunk>>, Refusal> {
        match self.find(key).map(|item| &item.contents) {
            None => Ok(None),
            Some(Contents::Fields(fields)) => Ok(fields.get(field).cloned()),
            Some(Contents::Bits(_)) => Err(Refusal::WrongType),
        }
    }

    /// Adds a field unless it is there, and tells whether it did.
    pub fn add_field(&mut self, key: &[u8], field: &[u8], value: &[u8]) -> Result<bool, Refusal> {
        if self.field(key, field)?.is_some() {
            return Ok(false);
        }
        // Values leave room for bitmaps, so that barriers go on working in a store that is full.
        let (growth, limit) = (field.len() + value.len() + OVERHEAD, self.limit - self.limit / 16);
        let meter = self.meter.clone();
        let item = self.grow(key, growth, limit, Contents::Fields(HashMap::new()))?;
        let Contents::Fields(fields) = &mut item.contents else { return Err(Refusal::WrongType) };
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
