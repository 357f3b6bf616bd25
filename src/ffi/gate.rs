//! Counts the threads that are in a host's callbacks, so that the host can end them.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use crate::device::Wait;
use crate::error::{Result, bail};
use crate::sys::fork::PerProcess;

thread_local! {
    /// How many gates this thread is inside.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

pub(super) struct Gate {
    is_closed: AtomicBool,
    /// A forked child does not have the threads that its parent counted.
    inside: PerProcess<AtomicUsize>,
}

/// A thread is inside for as long as it has one.
pub(super) struct Pass<'a>(&'a AtomicUsize);

impl Default for Gate {
    fn default() -> Self {
        Self { is_closed: false.into(), inside: PerProcess::new() }
    }
}

impl Gate {
    pub(super) fn enter(&self) -> Result<Pass<'_>> {
        // Counting comes first, so that `close` sees this thread or this thread sees that it is closed.
        let pass = Pass(self.inside.get());
        pass.0.fetch_add(1, SeqCst);
        DEPTH.set(DEPTH.get() + 1);
        if self.is_closed.load(SeqCst) {
            bail!(State, "its callbacks have been revoked");
        }
        Ok(pass)
    }

    pub(super) fn close(&self, wait: &Wait<'_>) -> Result<()> {
        if DEPTH.get() != 0 {
            bail!(State, "it cannot be revoked from an operator's callback, which might wait for itself");
        }
        self.is_closed.store(true, SeqCst);
        wait.poll("its callbacks to return", || Ok(self.inside.get().load(SeqCst) == 0))
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        DEPTH.set(DEPTH.get() - 1);
        self.0.fetch_sub(1, SeqCst);
    }
}
