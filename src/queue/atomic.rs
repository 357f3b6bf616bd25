//! The atomics of `ring` and `event_count`. `tests/loom.rs` compiles those two files against loom's instead.

pub(super) use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::atomic::{Ordering::SeqCst, compiler_fence, fence};
pub(super) use std::thread::yield_now;

/// A full fence for use directly after a read-modify-write. On x86 that instruction is already a full fence.
#[inline(always)]
pub(super) fn fence_after_update() {
    if cfg!(target_arch = "x86_64") { compiler_fence(SeqCst) } else { fence(SeqCst) }
}
