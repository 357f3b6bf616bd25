//! Batches that the consumer reads from the producer's own memory.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::*};

use crate::sys::lock::Mutex;

/// Tells the host that the library is done with its memory.
pub type Release = Box<dyn FnOnce() + Send>;

pub(super) struct Loan {
    /// Each column's address.
    pub(super) columns: Vec<usize>,
    pub(super) release: Release,
}

/// By slot: the loan that stands in for its contents.
#[derive(Default)]
pub(super) struct Loans {
    count: AtomicUsize,
    by_slot: Mutex<HashMap<u32, Loan>>,
}

impl Loans {
    /// Call before the commit, which then publishes the count.
    pub(super) fn insert(&self, slot: u32, loan: Loan) {
        self.by_slot.lock().insert(slot, loan);
        self.count.fetch_add(1, Relaxed);
    }

    #[inline(always)]
    pub(super) fn any(&self) -> bool {
        self.count.load(Relaxed) != 0
    }

    pub(super) fn address(&self, slot: u32, column: usize) -> Option<*mut u8> {
        self.by_slot.lock().get(&slot).map(|loan| loan.columns[column] as *mut u8)
    }

    pub(super) fn remove(&self, slot: u32) -> Option<Release> {
        let loan = self.by_slot.lock().remove(&slot)?;
        self.count.fetch_sub(1, Relaxed);
        Some(loan.release)
    }
}

impl Drop for Loans {
    fn drop(&mut self) {
        self.by_slot.get_mut().drain().for_each(|(_, loan)| (loan.release)());
    }
}
