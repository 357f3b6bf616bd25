//! Waking a thread that waits for descriptors.
//!
//! Shutting a listener down wakes the threads that poll it on Linux, but not in sandboxes such as gVisor.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use super::errno::checked;
use super::private_fd::{PrivateFd, TryAsFd};

/// An eventfd that stays readable after `wake`. Forked children do not inherit it.
#[derive(Debug)]
pub struct Waker(pub(super) PrivateFd);

impl Waker {
    /// One that has not been woken.
    pub fn new() -> io::Result<Self> {
        let flags = libc::EFD_CLOEXEC | libc::EFD_NONBLOCK;
        // SAFETY: `eventfd` returns a new descriptor, which nothing else owns.
        PrivateFd::open(|| unsafe { Ok(OwnedFd::from_raw_fd(checked(libc::eventfd(0, flags))?)) }).map(Self)
    }

    /// Ends present and future waits that include it.
    pub fn wake(&self) {
        // The write fails only if the counter is full, and then it is readable already.
        let _ = self.0.try_as_fd().and_then(|fd| rustix::io::write(fd, &1_u64.to_ne_bytes()));
    }
}

impl AsRawFd for Waker {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}
