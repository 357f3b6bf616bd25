//! Blocking signals on one thread for a while. The host's handlers are never changed.

use std::mem::MaybeUninit;
use std::ptr;

fn set_of(signals: &[i32]) -> libc::sigset_t {
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initialises the set before anything reads it.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for &signal in signals {
            libc::sigaddset(set.as_mut_ptr(), signal);
        }
        set.assume_init()
    }
}

/// Restores the thread's signal mask when dropped.
struct MaskGuard(libc::sigset_t);

impl MaskGuard {
    fn new(signals: &libc::sigset_t) -> Self {
        let mut before = set_of(&[]);
        // SAFETY: both sets are initialised.
        unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, signals, &mut before) };
        Self(before)
    }
}

impl Drop for MaskGuard {
    fn drop(&mut self) {
        // SAFETY: the set was initialised by `pthread_sigmask` in `new`.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, ptr::null_mut()) };
    }
}

/// Runs `work` with every signal blocked but those that a fault raises. Threads that it starts inherit that.
pub fn with_all_blocked<R>(work: impl FnOnce() -> R) -> R {
    let mut all = set_of(&[]);
    // SAFETY: the set is initialised.
    unsafe {
        libc::sigfillset(&mut all);
        // Blocking these would only bypass the host's crash handler.
        for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE] {
            libc::sigdelset(&mut all, fault);
        }
    }
    let _blocked = MaskGuard::new(&all);
    work()
}

/// Runs `work` so that a closed pipe or a file size limit gives it an error, without a SIGPIPE or SIGXFSZ.
pub fn without_write_signals<R>(work: impl FnOnce() -> R) -> R {
    const RAISED_BY_WRITES: [i32; 2] = [libc::SIGPIPE, libc::SIGXFSZ];
    let pending = || {
        let mut set = set_of(&[]);
        // SAFETY: the set is initialised.
        unsafe {
            libc::sigpending(&mut set);
            RAISED_BY_WRITES.map(|signal| libc::sigismember(&set, signal) == 1)
        }
    };
    let _blocked = MaskGuard::new(&set_of(&RAISED_BY_WRITES));
    let pending_before = pending();
    let result = work();
    for ((signal, now), before) in RAISED_BY_WRITES.into_iter().zip(pending()).zip(pending_before) {
        if now && !before {
            // `work` raised this signal, so it is consumed before the mask is restored.
            // SAFETY: the set and the timeout outlive the call, and the signal's details may be NULL.
            unsafe {
                libc::sigtimedwait(&set_of(&[signal]), ptr::null_mut(), &libc::timespec { tv_sec: 0, tv_nsec: 0 })
            };
        }
    }
    result
}
