//! A futex word that costs its ringer one load while nobody sleeps.
//!
//! The two low bits say who may be asleep, and the rest counts rings. There is no count of sleepers, which a
//! killed process would leave wrong. A ring clears the bits, so a sleeper that is woken alone must pass the wake
//! on: before it leaves it arms the bell again for the others, and rings it if there is more to be had.

use std::sync::atomic::Ordering::*;

use super::atomic::{AtomicU32, fence_after_update};

/// Who must be woken by a ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wake {
    /// Any sleeper can use what has come, so waking the rest would only send them back to sleep.
    One = 1,
    All = 3,
}

#[derive(Default)]
#[repr(C, align(128))]
pub(super) struct Bell(pub(super) AtomicU32);

impl Bell {
    /// Announces a sleep. Look once more, then sleep for as long as the word has the returned value.
    pub(super) fn arm(&self, wake: Wake) -> u32 {
        let armed = self.0.fetch_or(wake as u32, SeqCst) | wake as u32;
        fence_after_update();
        armed
    }

    /// Call directly after the read-modify-write that a sleeper waits for.
    #[inline(always)]
    pub(super) fn ring(&self) -> Option<Wake> {
        fence_after_update();
        if self.0.load(Relaxed) & Wake::One as u32 == 0 { None } else { self.disarm() }
    }

    /// A number that changes at each ring that finds the bell armed, and at each `disarm`.
    pub(super) fn rings(&self) -> u32 {
        self.0.load(SeqCst) >> 2
    }

    /// Call after any other change, and then wake every sleeper.
    #[cold]
    pub(super) fn disarm(&self) -> Option<Wake> {
        let before = self.0.fetch_update(SeqCst, Relaxed, |word| Some((word | Wake::All as u32).wrapping_add(1)));
        match before.unwrap_or_default() & Wake::All as u32 {
            0 => None,
            1 => Some(Wake::One),
            _ => Some(Wake::All),
        }
    }
}
