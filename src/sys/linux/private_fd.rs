//! Descriptors that are closed in a forked child, as `O_CLOEXEC` closes them at `exec`.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};

use rustix::io::Errno;

use super::fork::{ForkHooks, Inherited, epoch};

struct OpenFds {
    fds: Vec<RawFd>,
    /// How many forks have begun since the list was first used.
    forks: u32,
}

static OPEN_FDS: Inherited<OpenFds> = Inherited::new(OpenFds { fds: Vec::new(), forks: 0 });

impl ForkHooks for OpenFds {
    fn before_fork(&mut self) {
        self.forks = self.forks.wrapping_add(1);
    }

    fn in_child(&mut self) {
        // SAFETY: each descriptor is open, and its `PrivateFd` sees the new epoch and never uses it again.
        self.fds.drain(..).for_each(|fd| unsafe { rustix::io::close(fd) });
    }
}

/// Borrows a descriptor that may have been closed by a fork.
pub trait TryAsFd {
    /// Fails with `EBADF` if it has been.
    fn try_as_fd(&self) -> Result<BorrowedFd<'_>, Errno>;
}

impl TryAsFd for OwnedFd {
    fn try_as_fd(&self) -> Result<BorrowedFd<'_>, Errno> {
        Ok(self.as_fd())
    }
}

/// A descriptor that forked children close, so that they cannot keep a socket's name, a lock or shared memory alive.
#[derive(Debug)]
pub struct PrivateFd {
    fd: RawFd,
    epoch: u32,
}

impl PrivateFd {
    /// Opens a descriptor under the fork lock, so `open` must not block.
    pub(super) fn open(open: impl FnOnce() -> io::Result<OwnedFd>) -> io::Result<Self> {
        Self::open_several(|| Ok([open()?])).map(|[fd]| fd)
    }

    /// As `open`, for calls that make several descriptors at once.
    pub(super) fn open_several<const N: usize>(
        open: impl FnOnce() -> io::Result<[OwnedFd; N]>,
    ) -> io::Result<[Self; N]> {
        OPEN_FDS.with_hooks(|list| {
            let opened = open()?.map(IntoRawFd::into_raw_fd);
            list.fds.extend(opened);
            Ok(opened.map(|fd| Self { fd, epoch: epoch() }))
        })
    }

    /// As `open`, for a call that may block, as on a network file system. It runs outside the fork lock. If a fork
    /// happens meanwhile, the child has a copy that nothing will close, so this closes ours and calls `open` again.
    pub(super) fn open_blocking(mut open: impl FnMut() -> io::Result<OwnedFd>) -> io::Result<Self> {
        for _ in 0..8 {
            let forks = OPEN_FDS.with_hooks(|list| list.forks);
            let fd = open()?;
            if OPEN_FDS.with(|list| (list.forks == forks).then(|| list.fds.push(fd.as_raw_fd()))).is_some() {
                return Ok(Self { fd: fd.into_raw_fd(), epoch: epoch() });
            }
        }
        Self::open(open)
    }

    /// Closes it outside the fork lock. A child may get a copy, so release any file lock first.
    pub(super) fn close_blocking(self) {
        let this = std::mem::ManuallyDrop::new(self);
        if this.epoch == epoch() {
            OPEN_FDS.with(|list| list.fds.retain(|&fd| fd != this.fd));
            // SAFETY: in its own epoch the descriptor is open, and `drop` will not close it again.
            unsafe { rustix::io::close(this.fd) };
        }
    }
}

impl TryAsFd for PrivateFd {
    #[inline]
    fn try_as_fd(&self) -> Result<BorrowedFd<'_>, Errno> {
        // SAFETY: in its own epoch the descriptor stays open until `self` is dropped.
        if self.epoch == epoch() { Ok(unsafe { BorrowedFd::borrow_raw(self.fd) }) } else { Err(Errno::BADF) }
    }
}

impl AsRawFd for PrivateFd {
    /// In a child this is -1, since the number may belong to another file by now.
    fn as_raw_fd(&self) -> RawFd {
        if self.epoch == epoch() { self.fd } else { -1 }
    }
}

impl AsFd for PrivateFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.try_as_fd().expect("a descriptor of the parent process was used after fork")
    }
}

impl Drop for PrivateFd {
    fn drop(&mut self) {
        if self.epoch == epoch() {
            OPEN_FDS.with(|list| {
                list.fds.retain(|&fd| fd != self.fd);
                // SAFETY: in its own epoch the descriptor is open, and nothing borrows it any more.
                unsafe { rustix::io::close(self.fd) };
            });
        }
    }
}
