//! State that stays usable in a forked child. Only the forking thread survives there, so a value that another thread
//! was changing is half-changed, and a lock that it held is never released.
//!
//! | The child should | Use |
//! |---|---|
//! | always inherit the value | [`Inherited`], for short critical sections that never nest |
//! | inherit it unless a thread was changing it, and otherwise start afresh | [`Resettable`] |
//! | always start afresh | [`PerProcess`] |
//!
//! `private_fd.rs` has descriptors that a child closes.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering::*};

use super::{futex, loader_guard, run_on_load};
use crate::sys::Deadline;

static EPOCH: AtomicU32 = AtomicU32::new(0);

/// The fork generation: 0 in the process that loaded the library, and one more in each child than in its parent.
#[inline]
pub fn epoch() -> u32 {
    EPOCH.load(Relaxed)
}

static FORKED_BY: AtomicU32 = AtomicU32::new(0);

/// The process that forked this one, if the library was loaded by then.
pub fn parent() -> Option<u32> {
    (epoch() > 0).then(|| FORKED_BY.load(Relaxed))
}

// Registering on first use would miss a fork that another thread has already begun.
run_on_load!(register);

extern "C" fn register() {
    static FORKING: AtomicU32 = AtomicU32::new(0);
    extern "C" fn before() {
        loader_guard::before_fork();
        FORK_LOCK.lock();
        // SAFETY: this thread has just taken `FORK_LOCK`.
        unsafe { run_hooks(|value| value.before_fork()) };
        FORKING.store(std::process::id(), Relaxed);
    }
    extern "C" fn in_parent() {
        // SAFETY: `before` left `FORK_LOCK` held by this thread.
        unsafe { run_hooks(|value| value.in_parent()) };
        FORK_LOCK.unlock();
        loader_guard::in_parent();
    }
    extern "C" fn in_child() {
        loader_guard::in_child();
        EPOCH.fetch_add(1, Relaxed);
        FORKED_BY.store(FORKING.load(Relaxed), Relaxed);
        // SAFETY: `before` left `FORK_LOCK` held by this thread.
        unsafe { run_hooks(|value| value.in_child()) };
        FORK_LOCK.unlock();
    }
    // SAFETY: the handlers stay valid, since this library is never unloaded.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
}

/// A futex lock that remembers the epoch of its holder, so that a child can tell that the holder is gone.
struct EpochLock(AtomicU32);

impl EpochLock {
    const HELD: u32 = 1;
    const CONTENDED: u32 = 2;

    const fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    /// Returns false if the lock was taken from a thread that did not survive a fork.
    #[inline]
    fn lock(&self) -> bool {
        let held = epoch() << 2 | Self::HELD;
        self.0.compare_exchange(0, held, Acquire, Relaxed).is_ok() || self.lock_contended(held)
    }

    #[cold]
    fn lock_contended(&self, held: u32) -> bool {
        for _ in 0..100 {
            if self.0.load(Relaxed) == 0 && self.0.compare_exchange(0, held, Acquire, Relaxed).is_ok() {
                return true;
            }
            std::hint::spin_loop();
        }
        loop {
            match self.0.swap(held | Self::CONTENDED, Acquire) {
                0 => return true,
                before if before & !Self::CONTENDED != held => return false,
                _ => futex::wait(&self.0, held | Self::CONTENDED, Deadline::NEVER),
            }
        }
    }

    #[inline]
    fn unlock(&self) {
        if self.0.swap(0, Release) & Self::CONTENDED != 0 {
            futex::wake_one(&self.0);
        }
    }
}

struct EpochGuard<'a>(&'a EpochLock);

impl Drop for EpochGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.unlock();
    }
}

/// EpochGuard across every `fork`, and by every [`Inherited`] section.
static FORK_LOCK: EpochLock = EpochLock::new();

/// A value that a child never sees half-changed, because `fork` waits for its lock. All such values share that lock.
pub struct Inherited<T: ?Sized>(UnsafeCell<T>);

// SAFETY: the value is reached only under `FORK_LOCK`.
unsafe impl<T: Send + ?Sized> Sync for Inherited<T> {}

impl<T> Inherited<T> {
    /// Wraps the value.
    pub const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    /// Runs `section`, which must be short and must not wait, log, read a flag or enter another such section.
    pub fn with<R>(&self, section: impl FnOnce(&mut T) -> R) -> R {
        FORK_LOCK.lock();
        let _held = EpochGuard(&FORK_LOCK);
        // SAFETY: `FORK_LOCK` is held, and it is not re-entrant.
        section(unsafe { &mut *self.0.get() })
    }
}

/// What an [`Inherited`] value does at each `fork`, as with `pthread_atfork`. The fork lock is held throughout. The
/// hooks of different values run in no particular order.
pub(super) trait ForkHooks: Send {
    fn before_fork(&mut self);
    fn in_parent(&mut self) {}
    fn in_child(&mut self) {}
}

static HOOKED: Inherited<Vec<&'static Inherited<dyn ForkHooks>>> = Inherited::new(Vec::new());

impl<T> Inherited<T> {
    /// As `with`, and has the value's hooks run at every later `fork`.
    pub(super) fn with_hooks<R>(&'static self, section: impl FnOnce(&mut T) -> R) -> R
    where
        T: ForkHooks,
    {
        HOOKED.with(|hooked| {
            if !hooked.iter().any(|&known| ptr::addr_eq(known, self)) {
                hooked.push(self);
            }
            // SAFETY: `with` holds `FORK_LOCK`, and has borrowed only `HOOKED`, which is another value.
            section(unsafe { &mut *self.0.get() })
        })
    }
}

/// # Safety
/// The calling thread holds `FORK_LOCK`, and is not inside [`Inherited::with`].
unsafe fn run_hooks(hook: impl Fn(&mut dyn ForkHooks)) {
    // SAFETY: `FORK_LOCK` is held and no section is running, so nothing else borrows these values.
    unsafe { (*HOOKED.0.get()).iter().for_each(|value| hook(&mut *value.0.get())) };
}

/// A mutex whose value a child replaces with the default if a thread of its parent held it at the fork.
pub struct Resettable<T> {
    lock: EpochLock,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only under `lock`.
unsafe impl<T: Send> Sync for Resettable<T> {}

impl<T: Default> Resettable<T> {
    /// Wraps the value.
    pub const fn new(value: T) -> Self {
        Self { lock: EpochLock::new(), value: UnsafeCell::new(value) }
    }

    /// Locks the mutex.
    #[inline]
    pub fn lock(&self) -> ResettableGuard<'_, T> {
        if !self.lock.lock() {
            // SAFETY: the lock is held. The old value may be torn, so it is leaked and not dropped.
            unsafe { self.value.get().write(T::default()) };
        }
        // SAFETY: the lock is held until the guard is dropped.
        ResettableGuard { value: unsafe { &mut *self.value.get() }, _held: EpochGuard(&self.lock) }
    }
}

impl<T: Default> Default for Resettable<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

/// Access to the value of a [`Resettable`].
pub struct ResettableGuard<'a, T> {
    value: &'a mut T,
    _held: EpochGuard<'a>,
}

impl<T> Deref for ResettableGuard<'_, T> {
    type Target = T;
    fn deref(&self) -> &T {
        self.value
    }
}

impl<T> DerefMut for ResettableGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.value
    }
}

/// A value of which each process has its own, made on first use. A child leaks its parent's.
pub struct PerProcess<T> {
    current: AtomicPtr<(u32, T)>,
    _owns: PhantomData<T>,
}

impl<T: Default + Send + Sync> PerProcess<T> {
    /// No value is made until `get`.
    pub const fn new() -> Self {
        Self { current: AtomicPtr::new(ptr::null_mut()), _owns: PhantomData }
    }

    /// This process's value.
    #[inline(always)]
    pub fn get(&self) -> &T {
        loop {
            let seen = self.current.load(Acquire);
            // SAFETY: a published value is freed only when `self` is dropped.
            if let Some((_, value)) = unsafe { seen.as_ref() }.filter(|(made_in, _)| *made_in == epoch()) {
                return value;
            }
            self.publish_new(seen);
        }
    }

    /// Publishes a value for this process, unless another thread has replaced `seen` first.
    #[cold]
    #[inline(never)]
    fn publish_new(&self, seen: *mut (u32, T)) {
        let fresh = Box::into_raw(Box::new((epoch(), T::default())));
        if self.current.compare_exchange(seen, fresh, AcqRel, Acquire).is_err() {
            // SAFETY: `fresh` came from `Box::into_raw`, and no other thread has seen it.
            drop(unsafe { Box::from_raw(fresh) });
        }
    }
}

impl<T: Default + Send + Sync> Default for PerProcess<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        let current = *self.current.get_mut();
        // SAFETY: the pointer is null or came from `Box::into_raw`, and nothing borrows it any more.
        unsafe {
            if current.as_ref().is_some_and(|(made_in, _)| *made_in == epoch()) {
                drop(Box::from_raw(current));
            }
        }
    }
}
