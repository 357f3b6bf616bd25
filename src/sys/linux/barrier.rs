//! An asymmetric memory fence: a rare path pays for a system call, so that a hot path needs only a compiler fence.

use std::sync::atomic::{Ordering::SeqCst, fence};
use std::time::Duration;

use rustix::thread::{MembarrierCommand, membarrier};

/// Makes every thread of this process execute a full fence. It pairs with a `compiler_fence` on the other threads.
///
/// If the kernel refuses `membarrier`, this sleeps for far longer than a store stays in a processor's store buffer.
pub fn fence_all_threads() {
    let barrier = || membarrier(MembarrierCommand::PrivateExpedited).is_ok();
    if !(barrier() || (membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok() && barrier())) {
        std::thread::sleep(Duration::from_millis(1));
    }
    fence(SeqCst);
}
