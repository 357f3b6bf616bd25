//! Batches from `push_borrowed`, which the consumer reads in the producer's own memory.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::*};

use crate::sys::lock::Mutex;

/// Tells the host that the library is done with its memory.
pub type Release = Box<dyn FnOnce() + Send>;

pub(super) struct BorrowedBatch {
    /// Each column's address.
    pub(super) columns: Vec<usize>,
    pub(super) release: Release,
}

/// For each slot that has one, the borrowed batch that replaces the slot's contents.
#[derive(Default)]
pub(super) struct BorrowedBatches {
    count: AtomicUsize,
    by_slot: Mutex<HashMap<u32, BorrowedBatch>>,
}

impl BorrowedBatches {
    /// Call this before the commit, which makes the new count visible to the consumer.
    pub(super) fn insert(&self, slot: u32, batch: BorrowedBatch) {
        self.by_slot.lock().insert(slot, batch);
        self.count.fetch_add(1, Relaxed);
    }

    #[inline(always)]
    pub(super) fn any(&self) -> bool {
        self.count.load(Relaxed) != 0
    }

    pub(super) fn address(&self, slot: u32, column: usize) -> Option<*mut u8> {
        self.by_slot.lock().get(&slot).map(|batch| batch.columns[column] as *mut u8)
    }

    pub(super) fn remove(&self, slot: u32) -> Option<Release> {
        let batch = self.by_slot.lock().remove(&slot)?;
        self.count.fetch_sub(1, Relaxed);
        Some(batch.release)
    }
}

impl Drop for BorrowedBatches {
    fn drop(&mut self) {
        self.by_slot.get_mut().drain().for_each(|(_, batch)| (batch.release)());
    }
}
