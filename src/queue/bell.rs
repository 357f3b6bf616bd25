//! A futex word that costs its ringer one load while nobody sleeps.
//!
//! The low bit says that somebody may be asleep, and the rest counts rings. There is no count of sleepers, which
//! a killed process would leave wrong.

use std::sync::atomic::Ordering::*;

use super::atomic::{AtomicU32, fence_after_update};

#[derive(Default)]
#[repr(C, align(128))]
pub(super) struct Bell(pub(super) AtomicU32);

impl Bell {
    /// Announces a sleep. Look once more, then sleep for as long as the word has the returned value.
    pub(super) fn arm(&self) -> u32 {
        let armed = self.0.fetch_or(1, SeqCst) | 1;
        fence_after_update();
        armed
    }

    /// Call directly after the read-modify-write that a sleeper waits for. True if the sleepers must be woken.
    #[inline(always)]
    pub(super) fn ring(&self) -> bool {
        fence_after_update();
        let word = self.0.load(Relaxed);
        // Whoever else changed the word meanwhile was ringing too, and wakes them.
        word & 1 != 0 && self.0.compare_exchange(word, word.wrapping_add(1), SeqCst, Relaxed).is_ok()
    }

    /// Call after any other change, and then wake the sleepers.
    pub(super) fn ring_always(&self) {
        let _ = self.0.fetch_update(SeqCst, Relaxed, |word| Some((word | 1).wrapping_add(1)));
    }
}
