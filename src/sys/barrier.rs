//! A fence that one side pays for, so that the other side's store can be a plain one.

use std::sync::atomic::{Ordering::SeqCst, fence};
use std::time::Duration;

/// Makes every other thread of this process pass a full fence, as if at the `compiler_fence` that it has instead.
///
/// Where the kernel refuses, it sleeps for far longer than a store stays in a processor's buffer.
pub fn fence_all_threads() {
    // SAFETY: the call takes no pointers.
    let membarrier = |command: i32| unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) } == 0;
    let barrier = || membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED);
    if !(barrier() || (membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) && barrier())) {
        std::thread::sleep(Duration::from_millis(1));
    }
    fence(SeqCst);
}
