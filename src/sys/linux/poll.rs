//! Waiting until descriptors are ready.

use std::os::fd::RawFd;

pub(super) use rustix::event::PollFlags;

use crate::sys::Deadline;

/// A descriptor and the events to wait for. `poll` ignores [`NO_FD`].
pub(super) type Interest = (RawFd, PollFlags);

/// Fills an unused entry.
pub(super) const NO_FD: RawFd = -1;

/// Whether a descriptor became ready within the time, where -1 is for ever. A signal makes it return false early.
pub(super) fn poll_once<const N: usize>(interests: [Interest; N], milliseconds: i32) -> bool {
    let mut fds = interests.map(|(fd, events)| libc::pollfd { fd, events: events.bits(), revents: 0 });
    // SAFETY: `fds` is writable and has `N` entries.
    unsafe { libc::poll(fds.as_mut_ptr(), N as _, milliseconds) > 0 }
}

/// Waits until a descriptor is ready. Returns false if the deadline came first.
pub(super) fn poll_until<const N: usize>(interests: [Interest; N], deadline: Deadline) -> bool {
    loop {
        let milliseconds = deadline.remaining().map_or(-1, |left| left.as_micros().div_ceil(1000).min(1 << 30) as i32);
        if poll_once(interests, milliseconds) {
            return true;
        }
        if deadline.passed() {
            return false;
        }
    }
}
