//! Bytes that count against a limit for as long as anything refers to them.

use std::cell::Cell;
use std::rc::Rc;

/// The assumed overhead of an allocation and its table entry.
pub(super) const OVERHEAD: usize = 96;

/// A running total of bytes.
#[derive(Clone, Default)]
pub(super) struct Meter(Rc<Cell<usize>>);

impl Meter {
    pub fn total(&self) -> usize {
        self.0.get()
    }

    pub fn charge(&self, bytes: usize) -> Charge {
        self.0.set(self.total() + bytes);
        Charge { meter: self.clone(), bytes }
    }

    /// Wraps bytes, and charges for them and for `extra` more.
    pub fn chunk(&self, bytes: Vec<u8>, extra: usize) -> Rc<Chunk> {
        Rc::new(Chunk { _charge: self.charge(bytes.len() + extra + OVERHEAD), bytes })
    }
}

/// A share of a meter's total, until it is dropped.
pub(super) struct Charge {
    meter: Meter,
    bytes: usize,
}

impl Charge {
    pub fn set(&mut self, bytes: usize) {
        self.meter.0.set(self.meter.total() - self.bytes + bytes);
        self.bytes = bytes;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// A value or a message. All the clients that it is sent to share one copy.
pub(super) struct Chunk {
    pub bytes: Vec<u8>,
    _charge: Charge,
}
