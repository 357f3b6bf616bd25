//! Delaying `fork` during `dlopen` and `dlclose`. A child that is forked in the middle of one inherits a locked mutex
//! of the C library's, and hangs in its own first `dlopen`.
//!
//! These calls run a library's initialisers, which may call Stoker or fork, so they cannot hold the fork lock. This is
//! a re-entrant readers-writer lock instead: loader calls are the readers, and forks are the writers.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use super::futex;
use crate::sys::Deadline;

/// A library's initialiser may be waiting for the very thread that forks, so a fork waits no longer than this.
const MAX_WAIT: Duration = Duration::from_secs(5);

static THREADS_INSIDE: AtomicU32 = AtomicU32::new(0);
static FORKS_WAITING: AtomicU32 = AtomicU32::new(0);

thread_local! {
    static INSIDE: Cell<bool> = const { Cell::new(false) };
}

fn wait_until_at_most(count: &AtomicU32, limit: u32) {
    let deadline = Deadline::after(MAX_WAIT);
    while let Some(seen) = Some(count.load(SeqCst)).filter(|&seen| seen > limit && !deadline.passed()) {
        futex::wait(count, seen, deadline);
    }
}

fn decrement(count: &AtomicU32) {
    count.fetch_sub(1, SeqCst);
    futex::wake_all(count);
}

/// Runs `call` while other threads' forks wait.
pub(super) fn during<R>(call: impl FnOnce() -> R) -> R {
    if INSIDE.replace(true) {
        return call();
    }
    THREADS_INSIDE.fetch_add(1, SeqCst);
    while FORKS_WAITING.load(SeqCst) > 0 {
        decrement(&THREADS_INSIDE);
        wait_until_at_most(&FORKS_WAITING, 0);
        THREADS_INSIDE.fetch_add(1, SeqCst);
    }
    let result = call();
    decrement(&THREADS_INSIDE);
    INSIDE.set(false);
    result
}

pub(super) fn before_fork() {
    FORKS_WAITING.fetch_add(1, SeqCst);
    wait_until_at_most(&THREADS_INSIDE, INSIDE.get().into());
}

pub(super) fn in_parent() {
    decrement(&FORKS_WAITING);
}

pub(super) fn in_child() {
    FORKS_WAITING.store(0, SeqCst);
    THREADS_INSIDE.store(INSIDE.get().into(), SeqCst);
}
