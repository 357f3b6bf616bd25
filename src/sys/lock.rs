//! The standard library's futex mutex and condition variable, with deadlines and without poisoning.
//!
//! # Why not parking_lot
//!
//! parking_lot queues waiting threads in one hash table for the whole process, whose buckets have locks of their own,
//! and it registers no `fork` handler. A child can therefore inherit a locked bucket, or queue entries for threads that
//! it does not have. Even a mutex that the child makes itself may then hang, if its address hashes to that bucket.
//!
//! The standard library's locks keep all their state in their own futex word, so a child can use any that it makes. For
//! those that it inherits, see `sys::fork`. parking_lot is only for the state of accelerators and plug-ins, which
//! a forked child cannot use anyway.

use std::sync::{self, PoisonError};

pub use std::sync::MutexGuard;

use super::{Deadline, wait_hook};

/// A mutex that ignores poisoning.
#[derive(Debug, Default)]
pub struct Mutex<T>(sync::Mutex<T>);

impl<T> Mutex<T> {
    /// Wraps the value.
    pub const fn new(value: T) -> Self {
        Self(sync::Mutex::new(value))
    }

    /// Locks the mutex.
    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Locks the mutex, unless it is locked already.
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            Err(sync::TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(sync::TryLockError::WouldBlock) => None,
        }
    }

    /// Borrows the value without locking.
    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A condition variable for [`Mutex`].
#[derive(Debug, Default)]
pub struct Condvar(sync::Condvar);

impl Condvar {
    /// A condition variable with no waiters.
    pub const fn new() -> Self {
        Self(sync::Condvar::new())
    }

    /// Sleeps until a notification or the deadline. It may return early, so callers loop.
    pub fn wait<'a, T>(&self, guard: MutexGuard<'a, T>, deadline: Deadline) -> MutexGuard<'a, T> {
        wait_hook::run();
        match deadline.remaining() {
            None => self.0.wait(guard).unwrap_or_else(PoisonError::into_inner),
            Some(left) => self.0.wait_timeout(guard, left).unwrap_or_else(PoisonError::into_inner).0,
        }
    }

    /// Wakes every waiter.
    pub fn notify_all(&self) {
        self.0.notify_all();
    }
}
