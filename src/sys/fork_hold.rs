//! Holding `fork` off during `dlopen` and `dlclose`. A child that is forked in the middle of one inherits a lock of
//! the C library's that nobody will free, and hangs in its own first `dlopen`.
//!
//! These calls run a library's own code, which may call us or fork, so this is not `fork`'s gate: any number of
//! threads can be inside, each more than once.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use super::{Deadline, futex};

/// A library's initialiser may be waiting for the very thread that forks, so a fork waits no longer than this.
const PATIENCE: Duration = Duration::from_secs(5);

static THREADS_INSIDE: AtomicU32 = AtomicU32::new(0);
static FORKS_WAITING: AtomicU32 = AtomicU32::new(0);

thread_local! {
    static INSIDE: Cell<bool> = const { Cell::new(false) };
}

fn await_at_most(count: &AtomicU32, most: u32) {
    let deadline = Deadline::after(PATIENCE);
    while let Some(seen) = Some(count.load(SeqCst)).filter(|&seen| seen > most && !deadline.passed()) {
        futex::wait(count, seen, deadline);
    }
}

fn lower(count: &AtomicU32) {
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
        lower(&THREADS_INSIDE);
        await_at_most(&FORKS_WAITING, 0);
        THREADS_INSIDE.fetch_add(1, SeqCst);
    }
    let result = call();
    lower(&THREADS_INSIDE);
    INSIDE.set(false);
    result
}

pub(super) fn before_fork() {
    FORKS_WAITING.fetch_add(1, SeqCst);
    await_at_most(&THREADS_INSIDE, INSIDE.get().into());
}

pub(super) fn in_parent() {
    lower(&FORKS_WAITING);
}

pub(super) fn in_child() {
    FORKS_WAITING.store(0, SeqCst);
    THREADS_INSIDE.store(INSIDE.get().into(), SeqCst);
}
