//! Sleeping until an atomic word changes.

use std::sync::atomic::AtomicU32;

use rustix::thread::futex::{self, Flags, Timespec};

use crate::sys::{Deadline, wait_hook};

/// Who may wait on a word. Waiters and wakers of one word must agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FutexScope {
    /// Threads of this process.
    Private,
    /// Any process that maps the word.
    Shared,
}

impl FutexScope {
    /// Sleeps while `word` is `expected`, until a wake or the deadline. It may return early, so callers loop.
    pub fn wait(self, word: &AtomicU32, expected: u32, deadline: Deadline) {
        wait_hook::run();
        let left = deadline.remaining().map(|left| Timespec {
            tv_sec: left.as_secs().try_into().unwrap_or(i64::MAX),
            tv_nsec: left.subsec_nanos().into(),
        });
        let _ = futex::wait(word, self.flags(), expected, left.as_ref());
    }

    /// Wakes every thread that sleeps on `word`.
    pub fn wake_all(self, word: &AtomicU32) {
        let _ = futex::wake(word, self.flags(), i32::MAX as u32);
    }

    /// Wakes one thread that sleeps on `word`.
    pub fn wake_one(self, word: &AtomicU32) {
        let _ = futex::wake(word, self.flags(), 1);
    }

    fn flags(self) -> Flags {
        if self == Self::Private { Flags::PRIVATE } else { Flags::empty() }
    }
}

/// [`FutexScope::wait`] within this process.
pub fn wait(word: &AtomicU32, expected: u32, deadline: Deadline) {
    FutexScope::Private.wait(word, expected, deadline);
}

/// [`FutexScope::wake_all`] within this process.
pub fn wake_all(word: &AtomicU32) {
    FutexScope::Private.wake_all(word);
}

/// [`FutexScope::wake_one`] within this process.
pub fn wake_one(word: &AtomicU32) {
    FutexScope::Private.wake_one(word);
}
