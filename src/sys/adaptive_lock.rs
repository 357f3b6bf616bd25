//! A spin-then-sleep lock for critical sections of nanoseconds. It costs one atomic read-modify-write, where a mutex
//! costs two.
//!
//! Unlocking is a plain store, so it can miss a thread that is just going to sleep. Waiters therefore sleep with a
//! short timeout.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU32, Ordering::*};
use std::time::Duration;

use super::{Deadline, futex};

/// The longest delay that a missed wake-up causes.
const MAX_SLEEP: Duration = Duration::from_millis(1);

/// A mutex without poisoning. A forked child must not use one that it inherited.
#[derive(Default)]
pub struct AdaptiveLock<T> {
    held: AtomicU32,
    sleepers: AtomicU32,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through a guard, and at most one guard exists at a time.
unsafe impl<T: Send> Sync for AdaptiveLock<T> {}

/// Access to the value of an [`AdaptiveLock`].
pub struct AdaptiveGuard<'a, T>(&'a AdaptiveLock<T>, PhantomData<&'a mut T>);

impl<T> AdaptiveLock<T> {
    /// Wraps the value.
    pub const fn new(value: T) -> Self {
        Self { held: AtomicU32::new(0), sleepers: AtomicU32::new(0), value: UnsafeCell::new(value) }
    }

    /// Takes the lock.
    #[inline]
    pub fn lock(&self) -> AdaptiveGuard<'_, T> {
        if self.held.swap(1, Acquire) != 0 {
            self.lock_contended();
        }
        AdaptiveGuard(self, PhantomData)
    }

    /// As `lock`, but returns `None` at the deadline.
    pub fn lock_until(&self, deadline: Deadline) -> Option<AdaptiveGuard<'_, T>> {
        while self.held.swap(1, Acquire) != 0 {
            if deadline.passed() {
                return None;
            }
            futex::wait(&self.held, 1, deadline.at_most(MAX_SLEEP));
        }
        Some(AdaptiveGuard(self, PhantomData))
    }

    #[cold]
    fn lock_contended(&self) {
        loop {
            for _ in 0..100 {
                if self.held.load(Relaxed) == 0 && self.held.swap(1, Acquire) == 0 {
                    return;
                }
                std::hint::spin_loop();
            }
            self.sleepers.fetch_add(1, SeqCst);
            futex::wait(&self.held, 1, Deadline::after(MAX_SLEEP));
            self.sleepers.fetch_sub(1, Relaxed);
        }
    }
}

impl<T> Drop for AdaptiveGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.0.held.store(0, Release);
        if self.0.sleepers.load(Relaxed) != 0 {
            futex::wake_one(&self.0.held);
        }
    }
}

impl<T> Deref for AdaptiveGuard<'_, T> {
    type Target = T;
    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this guard holds the lock, so only borrows of the guard can reach the value.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for AdaptiveGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this guard holds the lock, so only borrows of the guard can reach the value.
        unsafe { &mut *self.0.value.get() }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn one_thread_at_a_time_has_the_value() {
        let lock = super::AdaptiveLock::<u64>::default();
        let count = || {
            for round in 0..20_000 {
                let mut value = lock.lock();
                let before = *value;
                if round % 1000 == 0 {
                    std::thread::yield_now();
                }
                *value = before + 1;
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(count)));
        assert_eq!(*lock.lock(), 80_000);
    }
}
