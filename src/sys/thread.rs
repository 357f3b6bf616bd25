//! The library's own threads.

use std::ffi::CStr;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::*};
use std::time::Duration;

use super::fork::PerProcess;
pub use super::native_thread::{cpu, id, leave_cpu, name, spawn};
use super::{Deadline, futex};

/// A thread that can be joined with a deadline.
pub struct Joinable(Arc<AtomicU32>);

impl Joinable {
    const STARTING: u32 = u32::MAX;

    /// As [`spawn`].
    pub fn start(name: &'static CStr, body: impl FnOnce() + Send + 'static) -> io::Result<Self> {
        // The thread's id while it runs, then 0.
        let state = Arc::new(AtomicU32::new(Self::STARTING));
        let running = Self(state.clone());
        spawn(name, move || {
            state.store(id(), Relaxed);
            let _ = catch_unwind(AssertUnwindSafe(body));
            state.store(0, Release);
            futex::wake_all(&state);
        })?;
        Ok(running)
    }

    /// Waits until the body has returned and dropped all that it owned. On that thread itself, it does not wait.
    pub fn wait(&self, deadline: Deadline) {
        loop {
            let state = self.0.load(Acquire);
            if state == 0 || state == id() || deadline.passed() {
                return;
            }
            futex::wait(&self.0, state, deadline);
        }
    }
}

/// The idle timeout of a worker thread. Only a few threads at a time get a long one, so that the threads of short-lived
/// streams and channels cannot pile up.
pub struct IdleWait {
    count: &'static AtomicU32,
    /// When the thread should end.
    pub deadline: Deadline,
}

impl IdleWait {
    const MAX_LONG_WAITS: u32 = 16;
    /// Still long enough for a thread that is in steady use to be kept.
    const SHORT_WAIT: Duration = Duration::from_millis(2);

    /// Begins a wait of at most `timeout`.
    pub fn begin(timeout: Duration) -> Self {
        static COUNT: PerProcess<AtomicU32> = PerProcess::new();
        let count = COUNT.get();
        let is_over_limit = count.fetch_add(1, Relaxed) >= Self::MAX_LONG_WAITS;
        Self { count, deadline: Deadline::after(if is_over_limit { Self::SHORT_WAIT } else { timeout }) }
    }
}

impl Drop for IdleWait {
    fn drop(&mut self) {
        self.count.fetch_sub(1, Relaxed);
    }
}
