//! Cancelling other threads' waits.

use std::sync::atomic::{AtomicU32, Ordering::*};
use std::time::Duration;

use super::{Deadline, futex};

/// A cancellation token. It is raised once, when the object that owns it closes.
#[derive(Debug, Default)]
pub struct Interrupt(AtomicU32);

impl Interrupt {
    /// How often a thread that waits for something else checks the token.
    pub const POLL_INTERVAL: Duration = Duration::from_millis(25);

    /// Ends present and future sleeps.
    pub fn raise(&self) {
        self.0.store(1, Release);
        futex::wake_all(&self.0);
    }

    /// As `raise`, without its system call, for a token that no thread sleeps on.
    #[inline]
    pub fn raise_for_pollers(&self) {
        self.0.store(1, Release);
    }

    /// Whether `raise` has been called.
    pub fn raised(&self) -> bool {
        self.0.load(Acquire) != 0
    }

    /// Sleeps until the deadline. Returns false if it was interrupted.
    pub fn sleep(&self, deadline: Deadline) -> bool {
        while !self.raised() && !deadline.passed() {
            futex::wait(&self.0, 0, deadline);
        }
        !self.raised()
    }
}
