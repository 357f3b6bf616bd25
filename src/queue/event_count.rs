//! An event count on one futex word. Notifying costs a single load while no thread is asleep.
//!
//! The two low bits say who may be asleep, and the other bits count notifications. There is no count of sleepers,
//! because a killed process would leave it wrong. A notification clears the low bits, so a sleeper that is woken alone
//! must pass the wake-up on: it calls `prepare_wait` again for the other sleepers, and notifies if work is left.

use std::sync::atomic::Ordering::*;

use super::atomic::{AtomicU32, fence_after_update};

/// Which sleepers a notification must wake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wake {
    /// Any sleeper can use the new work, so waking the others would only send them back to sleep.
    One = 1,
    All = 3,
}

#[derive(Default)]
#[repr(C, align(128))]
pub(super) struct EventCount(pub(super) AtomicU32);

impl EventCount {
    /// Registers a sleeper. The caller then checks its condition once more, and sleeps while the word keeps the
    /// returned value.
    pub(super) fn prepare_wait(&self, wake: Wake) -> u32 {
        let armed = self.0.fetch_or(wake as u32, SeqCst) | wake as u32;
        fence_after_update();
        armed
    }

    /// Returns which sleepers to wake. Call it directly after the read-modify-write that they wait for.
    #[inline(always)]
    pub(super) fn notify(&self) -> Option<Wake> {
        fence_after_update();
        if self.0.load(Relaxed) & Wake::One as u32 == 0 { None } else { self.advance() }
    }

    /// A number that changes at each `notify` that finds a sleeper registered, and at each `advance`.
    pub(super) fn epoch(&self) -> u32 {
        self.0.load(SeqCst) >> 2
    }

    /// Invalidates every prepared wait. Call it after any other kind of change, and then wake every sleeper.
    #[cold]
    pub(super) fn advance(&self) -> Option<Wake> {
        let before = self.0.fetch_update(SeqCst, Relaxed, |word| Some((word | Wake::All as u32).wrapping_add(1)));
        match before.unwrap_or_default() & Wake::All as u32 {
            0 => None,
            1 => Some(Wake::One),
            _ => Some(Wake::All),
        }
    }
}
