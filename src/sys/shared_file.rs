//! Memory that processes share: a file with no name, which the kernel frees with its last user.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use super::fork::PrivateFd;
use super::map::Map;
use super::{checked, fault, memory, signal, uninterrupted};

/// A file that nobody can shrink, so that touching its reserved pages never raises SIGBUS.
///
/// Its locks are POSIX record locks, the one kind that ends with its process, by death or `exec`, whatever its
/// children inherited. Closing *any* descriptor of the file drops them, so a process keeps just one.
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
        let length = libc::off_t::try_from(size).map_err(|_| io::ErrorKind::OutOfMemory)?;
        // SAFETY: the label is a C string, and the new descriptor is ours alone.
        let fd = PrivateFd::open(|| unsafe {
            checked(libc::memfd_create(label.as_ptr(), libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING))
                .map(|fd| OwnedFd::from_raw_fd(fd))
        })?;
        // SAFETY: the calls take no pointers.
        let allocate = || unsafe {
            uninterrupted(|| libc::ftruncate(fd.as_raw_fd(), length))?;
            uninterrupted(|| libc::fallocate(fd.as_raw_fd(), 0, 0, reserved.min(size) as libc::off_t))
        };
        // A signal undoes all of the work so far, so under a profiler's timer it would never end.
        signal::without_write_signals(|| signal::with_all_blocked(allocate)).map_err(|cause| match cause.kind() {
            kind @ io::ErrorKind::FileTooLarge => {
                io::Error::new(kind, "that is above the limit on file size (ulimit -f)")
            }
            _ => cause,
        })?;
        let seals = libc::F_SEAL_SHRINK | libc::F_SEAL_GROW | libc::F_SEAL_SEAL;
        // SAFETY: the call takes no pointers.
        checked(unsafe { libc::fcntl(fd.as_raw_fd(), libc::F_ADD_SEALS, seals) })?;
        Ok(Self { fd, size })
    }

    /// Takes over a file that another process sent, if it is sealed against shrinking.
    pub fn adopt(fd: PrivateFd) -> io::Result<Self> {
        // SAFETY: all zeroes is a valid `stat`, and both calls get valid arguments.
        let (seals, size) = unsafe {
            let mut status: libc::stat = std::mem::zeroed();
            let seals = checked(libc::fcntl(fd.as_raw_fd(), libc::F_GET_SEALS))?;
            checked(libc::fstat(fd.as_raw_fd(), &mut status))?;
            (seals, status.st_size as usize)
        };
        if seals & libc::F_SEAL_SHRINK == 0 {
            return Err(io::Error::other("it is not sealed against shrinking"));
        }
        Ok(Self { fd, size })
    }

    /// Maps the whole file.
    pub fn map(&self) -> io::Result<Map> {
        Map::shared(self.fd.as_fd(), self.size)
    }

    fn control(&self, command: i32, kind: i32, byte: u32) -> io::Result<libc::flock> {
        // SAFETY: all zeroes is a valid `flock`.
        let mut lock: libc::flock = unsafe { std::mem::zeroed() };
        (lock.l_type, lock.l_start, lock.l_len) = (kind as i16, byte.into(), 1);
        // SAFETY: the command takes a `flock`.
        checked(unsafe { libc::fcntl(self.fd.as_raw_fd(), command, &mut lock) }).map(|_| lock)
    }

    /// Locks one byte for this process. False if another process has it.
    pub fn try_lock(&self, byte: u32) -> io::Result<bool> {
        fault::check("sys.lock_byte")?;
        match self.control(libc::F_SETLK, libc::F_WRLCK, byte) {
            Err(cause) if matches!(cause.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => Ok(false),
            result => result.map(|_| true),
        }
    }

    /// Gives a byte's lock up.
    pub fn unlock(&self, byte: u32) {
        let _ = self.control(libc::F_SETLK, libc::F_UNLCK, byte);
    }

    /// The other process that has a byte locked. Its pid is 0 if it is outside our pid namespace.
    pub fn holder(&self, byte: u32) -> io::Result<Option<u32>> {
        let lock = self.control(libc::F_GETLK, libc::F_WRLCK, byte)?;
        Ok((i32::from(lock.l_type) != libc::F_UNLCK).then_some(lock.l_pid.max(0) as u32))
    }
}

impl AsFd for SharedFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
