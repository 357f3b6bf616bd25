//! Waking a thread that waits for descriptors.
//!
//! Shutting a listener down wakes those who poll it on Linux, but not in sandboxes such as gVisor.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use super::checked;
use super::fork::PrivateFd;

/// An eventfd that can be read for ever after `wake`. Forked children do not have it.
#[derive(Debug)]
pub struct Waker(pub(super) PrivateFd);

impl Waker {
    /// One that has not been woken.
    pub fn new() -> io::Result<Self> {
        let flags = libc::EFD_CLOEXEC | libc::EFD_NONBLOCK;
        // SAFETY: a new descriptor is ours alone.
        PrivateFd::open(|| unsafe { Ok(OwnedFd::from_raw_fd(checked(libc::eventfd(0, flags))?)) }).map(Self)
    }

    /// Ends present and future waits that include it.
    pub fn wake(&self) {
        // SAFETY: the call takes no pointers. It fails only if the count is full, which also wakes.
        unsafe { libc::eventfd_write(self.0.as_raw_fd(), 1) };
    }
}

impl AsRawFd for Waker {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}
