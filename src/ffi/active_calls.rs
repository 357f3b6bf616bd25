//! Rundown protection for a host's callbacks: counts the calls in progress, so that the host can refuse new ones and
//! wait for the rest before it unloads the code.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use crate::device::Wait;
use crate::error::{Result, bail};
use crate::sys::fork::PerProcess;

thread_local! {
    /// How many `ActiveCall`s this thread has.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

pub(super) struct ActiveCalls {
    is_revoked: AtomicBool,
    /// Restarts from 0 in a forked child, which does not have the threads that its parent counted.
    count: PerProcess<AtomicUsize>,
}

/// Counts as one call in progress until it is dropped.
pub(super) struct ActiveCall<'a>(&'a AtomicUsize);

impl Default for ActiveCalls {
    fn default() -> Self {
        Self { is_revoked: false.into(), count: PerProcess::new() }
    }
}

impl ActiveCalls {
    pub(super) fn enter(&self) -> Result<ActiveCall<'_>> {
        // Increment before the check: then either `revoke` sees this call, or this call sees `is_revoked`.
        let call = ActiveCall(self.count.get());
        call.0.fetch_add(1, SeqCst);
        DEPTH.set(DEPTH.get() + 1);
        if self.is_revoked.load(SeqCst) {
            bail!(State, "its callbacks have been revoked");
        }
        Ok(call)
    }

    pub(super) fn revoke(&self, wait: &Wait<'_>) -> Result<()> {
        if DEPTH.get() != 0 {
            bail!(State, "it cannot be revoked from an operator's callback, which might wait for itself");
        }
        self.is_revoked.store(true, SeqCst);
        wait.poll("its callbacks to return", || Ok(self.count.get().load(SeqCst) == 0))
    }
}

impl Drop for ActiveCall<'_> {
    fn drop(&mut self) {
        DEPTH.set(DEPTH.get() - 1);
        self.0.fetch_sub(1, SeqCst);
    }
}
