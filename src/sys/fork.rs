//! State that stays usable in a forked child, where every other thread has vanished mid-step.
//!
//! | The child should | Use |
//! |---|---|
//! | inherit it, always | [`Inherited`], for short sections that never nest |
//! | inherit it if nobody was changing it, else start afresh | [`Resettable`] |
//! | start afresh | [`PerProcess`] |
//! | not keep a descriptor open | [`PrivateFd`] |

use std::cell::UnsafeCell;
use std::io;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};
use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering::*};

use super::{Deadline, fork_copy, fork_hold, futex, shared_range};

static EPOCH: AtomicU32 = AtomicU32::new(0);
/// How many forks this process has begun. It changes only under `GATE`.
static FORKS: AtomicU32 = AtomicU32::new(0);

/// How many forks lie between the process that loaded the library and this one.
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
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = register;

extern "C" fn register() {
    static FORKING: AtomicU32 = AtomicU32::new(0);
    extern "C" fn before() {
        fork_hold::before_fork();
        GATE.lock();
        // SAFETY: `GATE` is held, and this thread is in no section.
        shared_range::before_fork(unsafe { &mut *shared_range::LENT.0.get() });
        // SAFETY: `GATE` is held, and this thread is in no section.
        fork_copy::before_fork(unsafe { &mut *fork_copy::REGISTERED.0.get() });
        FORKS.fetch_add(1, Relaxed);
        FORKING.store(std::process::id(), Relaxed);
    }
    extern "C" fn in_parent() {
        // SAFETY: `before` left `GATE` held, and this thread is in no section.
        fork_copy::in_parent(unsafe { &mut *fork_copy::REGISTERED.0.get() });
        GATE.unlock();
        fork_hold::in_parent();
    }
    extern "C" fn in_child() {
        // SAFETY: `before` left `GATE` held, and this thread is in no section.
        fork_copy::in_child(unsafe { &mut *fork_copy::REGISTERED.0.get() });
        fork_hold::in_child();
        EPOCH.fetch_add(1, Relaxed);
        FORKED_BY.store(FORKING.load(Relaxed), Relaxed);
        GATE.unlock();
        // SAFETY: each descriptor is open and ours, and its `PrivateFd` sees the new epoch and leaves it alone.
        PRIVATE_FDS.with(|fds| fds.drain(..).for_each(|fd| _ = unsafe { libc::close(fd) }));
    }
    // SAFETY: the handlers are plain functions of a library that is never unloaded.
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

struct Held<'a>(&'a EpochLock);

impl Drop for Held<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.unlock();
    }
}

/// Held across every `fork`, and by every [`Inherited`] section.
static GATE: EpochLock = EpochLock::new();

/// A value that no `fork` can catch half-changed. All such values share one lock.
pub struct Inherited<T>(UnsafeCell<T>);

// SAFETY: the value is reached only under `GATE`.
unsafe impl<T: Send> Sync for Inherited<T> {}

impl<T> Inherited<T> {
    /// Wraps the value.
    pub const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    /// Runs `section`, which must be short and must not wait, log, read a flag or enter another such section.
    pub fn with<R>(&self, section: impl FnOnce(&mut T) -> R) -> R {
        GATE.lock();
        let _held = Held(&GATE);
        // SAFETY: `GATE` is held, and it is not re-entrant.
        section(unsafe { &mut *self.0.get() })
    }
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

    /// Waits for the value.
    #[inline]
    pub fn lock(&self) -> ResettableGuard<'_, T> {
        if !self.lock.lock() {
            // SAFETY: the lock is held. The old value may be torn, so it is leaked and not dropped.
            unsafe { self.value.get().write(T::default()) };
        }
        // SAFETY: the lock is held until the guard is dropped.
        ResettableGuard { value: unsafe { &mut *self.value.get() }, _held: Held(&self.lock) }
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
    _held: Held<'a>,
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
            self.renew(seen);
        }
    }

    /// Publishes a value for this process, unless another thread has replaced `seen` first.
    #[cold]
    #[inline(never)]
    fn renew(&self, seen: *mut (u32, T)) {
        let fresh = Box::into_raw(Box::new((epoch(), T::default())));
        if self.current.compare_exchange(seen, fresh, AcqRel, Acquire).is_err() {
            // SAFETY: `fresh` was never published.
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

static PRIVATE_FDS: Inherited<Vec<RawFd>> = Inherited::new(Vec::new());

/// A descriptor that forked children do not keep, so that they cannot prolong a name, a lock or a segment.
#[derive(Debug)]
pub struct PrivateFd {
    fd: RawFd,
    epoch: u32,
}

impl PrivateFd {
    /// Opens a descriptor with `fork` held off, so `open` must not block.
    pub fn open(open: impl FnOnce() -> io::Result<OwnedFd>) -> io::Result<Self> {
        Self::open_several(|| Ok([open()?])).map(|[fd]| fd)
    }

    /// As `open`, for a call that may block, as on a network file system. If a fork came meanwhile, the child has
    /// a copy that nothing will close, so that descriptor is given up and `open` is called again.
    pub fn open_slowly(mut open: impl FnMut() -> io::Result<OwnedFd>) -> io::Result<Self> {
        for _ in 0..8 {
            let forks = PRIVATE_FDS.with(|_| FORKS.load(Relaxed));
            let fd = open()?;
            if PRIVATE_FDS.with(|fds| (FORKS.load(Relaxed) == forks).then(|| fds.push(fd.as_raw_fd()))).is_some() {
                return Ok(Self { fd: fd.into_raw_fd(), epoch: epoch() });
            }
        }
        Self::open(open)
    }

    /// Closes it without holding off `fork`. A child may get a copy, so whatever it locks must be unlocked first.
    pub fn close_slowly(self) {
        let this = std::mem::ManuallyDrop::new(self);
        if this.epoch == epoch() {
            PRIVATE_FDS.with(|fds| fds.retain(|&fd| fd != this.fd));
            // SAFETY: the descriptor is ours, and this is its one close.
            unsafe { libc::close(this.fd) };
        }
    }

    /// As `open`, for calls that make several descriptors at once.
    pub fn open_several<const N: usize>(open: impl FnOnce() -> io::Result<[OwnedFd; N]>) -> io::Result<[Self; N]> {
        PRIVATE_FDS.with(|fds| {
            let opened = open()?.map(IntoRawFd::into_raw_fd);
            fds.extend(opened);
            Ok(opened.map(|fd| Self { fd, epoch: epoch() }))
        })
    }
}

impl AsRawFd for PrivateFd {
    /// In a child this is -1, since the number may belong to another file by now.
    fn as_raw_fd(&self) -> RawFd {
        if self.epoch == epoch() { self.fd } else { -1 }
    }
}

impl AsFd for PrivateFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        assert_eq!(self.epoch, epoch(), "a descriptor of the parent process was used after fork");
        // SAFETY: in this process the descriptor stays open until `self` is dropped.
        unsafe { BorrowedFd::borrow_raw(self.fd) }
    }
}

impl Drop for PrivateFd {
    fn drop(&mut self) {
        if self.epoch == epoch() {
            PRIVATE_FDS.with(|fds| {
                fds.retain(|&fd| fd != self.fd);
                // SAFETY: the descriptor is ours, and this is its one close.
                unsafe { libc::close(self.fd) };
            });
        }
    }
}
