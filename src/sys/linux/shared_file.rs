//! Memory that processes share: a memfd, which the kernel frees when its last descriptor and mapping are gone.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use rustix::fs::{FallocateFlags, SealFlags, fallocate, fcntl_add_seals, fcntl_get_seals, fstat, ftruncate};
use rustix::io::Errno;

use super::errno::{checked, is_one_of, uninterrupted};
use super::map::Map;
use super::private_fd::PrivateFd;
use super::{memory, signal};
use crate::sys::fault;

/// Makes an empty file in memory.
pub(super) fn memfd(label: &CStr, flags: u32) -> io::Result<OwnedFd> {
    // SAFETY: the label is a C string, and the call returns a new descriptor, which nothing else owns.
    unsafe { checked(libc::memfd_create(label.as_ptr(), flags)).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

fn lock_command(fd: RawFd, command: i32, kind: i32, byte: u32) -> io::Result<libc::flock> {
    let mut lock = libc::flock { l_type: kind as i16, l_whence: 0, l_start: byte.into(), l_len: 1, l_pid: 0 };
    // SAFETY: each lock command takes a pointer to a `flock`, and `lock` is writable.
    checked(unsafe { libc::fcntl(fd, command, &mut lock) }).map(|_| lock)
}

fn holder(fd: RawFd, byte: u32) -> io::Result<Option<u32>> {
    let lock = lock_command(fd, libc::F_GETLK, libc::F_WRLCK, byte)?;
    Ok((i32::from(lock.l_type) != libc::F_UNLCK).then_some(lock.l_pid.max(0) as u32))
}

/// A file that nobody can shrink, so that touching its reserved pages never raises SIGBUS.
///
/// Its locks are POSIX record locks, because only those are released when their process dies or calls `exec`, whatever
/// its children inherited. Closing *any* descriptor of the file releases them, so a process keeps just one.
#[derive(Debug)]
pub struct SharedFile {
    fd: PrivateFd,
    size: usize,
}

impl SharedFile {
    /// Makes a file of zeroes. It is not in `/dev/shm`, so the size of that mount does not matter.
    pub fn reserve(label: &CStr, size: usize) -> io::Result<Self> {
        Self::reserve_start(label, size, size)
    }

    /// As `reserve`, but the pages after the first `reserved` bytes take memory only once they are touched.
    pub fn reserve_start(label: &CStr, size: usize, reserved: usize) -> io::Result<Self> {
        fault::check("sys.shared_file")?;
        memory::check_available(size)?;
        let length = i64::try_from(size).map_err(|_| io::ErrorKind::OutOfMemory)?.cast_unsigned();
        let fd = PrivateFd::open(|| memfd(label, libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING))?;
        let allocate = || {
            uninterrupted(|| ftruncate(&fd, length))?;
            uninterrupted(|| fallocate(&fd, FallocateFlags::empty(), 0, reserved.min(size) as u64))
        };
        // An interrupted `fallocate` frees what it has allocated, so under a profiler's timer it would never finish.
        signal::without_write_signals(|| signal::with_all_blocked(allocate)).map_err(|cause| match cause.kind() {
            kind @ io::ErrorKind::FileTooLarge => {
                io::Error::new(kind, "that is above the limit on file size (ulimit -f)")
            }
            _ => cause,
        })?;
        fcntl_add_seals(&fd, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok(Self { fd, size })
    }

    /// Takes over a file that another process sent, if it is sealed against shrinking.
    pub fn adopt(fd: PrivateFd) -> io::Result<Self> {
        let (seals, size) = (fcntl_get_seals(&fd)?, fstat(&fd)?.st_size as usize);
        if !seals.contains(SealFlags::SHRINK) {
            return Err(io::Error::other("it is not sealed against shrinking"));
        }
        Ok(Self { fd, size })
    }

    /// Duplicates the caller's descriptor if another process has this byte locked, and gives that process's pid too.
    ///
    /// The lock is checked first, because closing a duplicate of one of our own files would release our locks.
    pub fn duplicate_if_locked(fd: RawFd, byte: u32) -> io::Result<Option<(Self, u32)>> {
        let Some(pid) = holder(fd, byte)? else { return Ok(None) };
        // SAFETY: the call returns a new descriptor, which nothing else owns.
        let duplicate = || unsafe { Ok(OwnedFd::from_raw_fd(checked(libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 0))?)) };
        Ok(Some((Self::adopt(PrivateFd::open(duplicate)?)?, pid)))
    }

    /// Maps the whole file.
    pub fn map(&self) -> io::Result<Map> {
        Map::shared(self.fd.as_fd(), self.size)
    }

    /// Locks one byte for this process. False if another process has it.
    pub fn try_lock(&self, byte: u32) -> io::Result<bool> {
        fault::check("sys.lock_byte")?;
        match lock_command(self.fd.as_raw_fd(), libc::F_SETLK, libc::F_WRLCK, byte) {
            Err(cause) if is_one_of(&cause, &[Errno::AGAIN, Errno::ACCESS]) => Ok(false),
            result => result.map(|_| true),
        }
    }

    /// Unlocks one byte.
    pub fn unlock(&self, byte: u32) {
        let _ = lock_command(self.fd.as_raw_fd(), libc::F_SETLK, libc::F_UNLCK, byte);
    }

    /// The other process that has a byte locked. Its pid is 0 if it is outside our pid namespace.
    pub fn holder(&self, byte: u32) -> io::Result<Option<u32>> {
        holder(self.fd.as_raw_fd(), byte)
    }
}

impl AsFd for SharedFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
