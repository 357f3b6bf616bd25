//! Sleeping until a word changes.

use std::ptr;
use std::sync::atomic::AtomicU32;

use super::{Deadline, exit};

/// Who may wait on a word. Waiters and wakers of one word must agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Threads of this process.
    Private,
    /// Any process that maps the word.
    Shared,
}

impl Scope {
    /// Sleeps while `word` is `expected`, until a wake or the deadline. It may return early, so callers loop.
    pub fn wait(self, word: &AtomicU32, expected: u32, deadline: Deadline) {
        exit::before_waiting();
        let left = deadline.remaining().map(|left| libc::timespec {
            tv_sec: left.as_secs().try_into().unwrap_or(libc::time_t::MAX),
            tv_nsec: left.subsec_nanos().into(),
        });
        self.call(word, libc::FUTEX_WAIT, expected, left.as_ref());
    }

    /// Wakes every thread that sleeps on `word`.
    pub fn wake_all(self, word: &AtomicU32) {
        self.call(word, libc::FUTEX_WAKE, i32::MAX as u32, None);
    }

    /// Wakes one thread that sleeps on `word`.
    pub fn wake_one(self, word: &AtomicU32) {
        self.call(word, libc::FUTEX_WAKE, 1, None);
    }

    fn call(self, word: &AtomicU32, operation: i32, value: u32, timeout: Option<&libc::timespec>) {
        let operation = if self == Self::Private { operation | libc::FUTEX_PRIVATE_FLAG } else { operation };
        // SAFETY: both pointers are valid for the call. Every failure is an early return, which callers expect.
        unsafe {
            libc::syscall(libc::SYS_futex, word.as_ptr(), operation, value, timeout.map_or(ptr::null(), ptr::from_ref))
        };
    }
}

/// [`Scope::wait`] within this process.
pub fn wait(word: &AtomicU32, expected: u32, deadline: Deadline) {
    Scope::Private.wait(word, expected, deadline);
}

/// [`Scope::wake_all`] within this process.
pub fn wake_all(word: &AtomicU32) {
    Scope::Private.wake_all(word);
}

/// [`Scope::wake_one`] within this process.
pub fn wake_one(word: &AtomicU32) {
    Scope::Private.wake_one(word);
}
