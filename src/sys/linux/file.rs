//! Files and folders. Each kind of call has a fault site, `sys.file.*`, and none raises SIGXFSZ or waits on a pipe.

use std::ffi::{CStr, CString, OsString};
use std::fs;
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, Stat, Timestamps, UTIME_NOW, XattrFlags};
use rustix::io::Errno;
use rustix::process::{Resource, geteuid, getrlimit};
use rustix::time::{ClockId, Timespec, clock_gettime};

use super::errno::{checked, is_one_of, uninterrupted};
use super::private_fd::{PrivateFd, TryAsFd};
use crate::sys::{fallible, fault};

/// The result of `stat`.
#[derive(Clone, Copy, Debug)]
pub struct Metadata {
    /// In bytes.
    pub size: u64,
    /// Its `mtime`, in nanoseconds from 1970.
    pub modified: i128,
    /// Its `ctime`, in nanoseconds from 1970. Any change to the file sets it, and no program can choose it.
    pub changed: i128,
    /// Its device and inode.
    pub identity: (u64, u64),
    mode: u32,
    owner: u32,
}

impl Metadata {
    fn from_call(call: impl Fn() -> Result<Stat, Errno>) -> io::Result<Self> {
        fault::check("sys.file.stat")?;
        let stat = uninterrupted(call)?;
        Ok(Self {
            size: stat.st_size.unsigned_abs(),
            modified: i128::from(stat.st_mtime) * 1_000_000_000 + i128::from(stat.st_mtime_nsec),
            changed: i128::from(stat.st_ctime) * 1_000_000_000 + i128::from(stat.st_ctime_nsec),
            identity: (stat.st_dev, stat.st_ino),
            mode: stat.st_mode,
            owner: stat.st_uid,
        })
    }

    fn at(path: &Path, flags: AtFlags) -> io::Result<Self> {
        let path = c_path(path)?;
        Self::from_call(|| rustix::fs::statat(CWD, &path, flags))
    }

    /// Does not follow a symbolic link, like `lstat`.
    pub fn of(path: &Path) -> io::Result<Self> {
        Self::at(path, AtFlags::SYMLINK_NOFOLLOW)
    }

    /// Follows a symbolic link, like `stat`.
    pub fn of_target(path: &Path) -> io::Result<Self> {
        Self::at(path, AtFlags::empty())
    }

    /// Whether it is an ordinary file.
    pub fn is_file(&self) -> bool {
        FileType::from_raw_mode(self.mode) == FileType::RegularFile
    }

    /// Whether it is an ordinary file that someone may run.
    pub fn is_executable(&self) -> bool {
        self.is_file() && self.mode & 0o111 != 0
    }

    /// Whether it is a folder.
    pub fn is_folder(&self) -> bool {
        FileType::from_raw_mode(self.mode) == FileType::Directory
    }

    /// Whether anyone but this user and root may change it.
    pub fn others_can_write(&self) -> bool {
        self.mode & 0o022 != 0 || ![0, geteuid().as_raw()].contains(&self.owner)
    }

    /// The umask that gives a new file the same permissions.
    pub(in crate::sys) fn umask(&self) -> Umask {
        Umask(!self.mode & 0o777)
    }

    /// Whole seconds since `modified`, negative if that is in the future.
    pub fn age_seconds(&self) -> i64 {
        now().tv_sec.saturating_sub((self.modified / 1_000_000_000) as i64)
    }
}

/// Who may use a new file or folder, as the permission bits to withhold. The process's own umask does not widen or
/// narrow what this grants to others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Umask(pub u32);

impl Umask {
    /// For the owner alone.
    pub const PRIVATE: Self = Self(0o077);
}

fn c_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

fn now() -> Timespec {
    clock_gettime(ClockId::Realtime)
}

/// The wall clock in nanoseconds from 1970, for comparing with files' timestamps.
pub fn clock() -> i128 {
    nanoseconds(now())
}

/// When a file was created, by [`clock`] and up to a tick early. `None` unless a local file system recorded it.
pub fn birth_time(path: &Path) -> Option<i128> {
    let file = File::open(path).ok().filter(File::is_local)?;
    let born = std::fs::File::from(file.0).metadata().ok()?.created().ok()?;
    born.duration_since(std::time::UNIX_EPOCH).ok()?.as_nanos().try_into().ok()
}

fn nanoseconds(time: Timespec) -> i128 {
    i128::from(time.tv_sec) * 1_000_000_000 + i128::from(time.tv_nsec)
}

/// A time that separates the timestamps of files changed before this call from those of files changed after it.
///
/// The kernel stamps files with a coarse clock that lags by up to a tick, so this waits for that clock to catch up.
pub fn timestamp_boundary() -> i128 {
    let boundary = clock();
    // The loop is bounded in case the clock is set back meanwhile.
    for _ in 0..50 {
        if nanoseconds(clock_gettime(ClockId::RealtimeCoarse)) > boundary {
            break;
        }
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    boundary
}

/// Sets a file's times to the exact time. Only its owner may do that, so others fall back on the kernel's coarse clock.
fn touch_with(set_times: impl Fn(&Timestamps) -> Result<(), Errno>) -> io::Result<()> {
    fault::check("sys.file.touch")?;
    let set = |time| set_times(&Timestamps { last_access: time, last_modification: time });
    Ok(set(now()).or_else(|_| set(Timespec { tv_sec: 0, tv_nsec: UTIME_NOW }))?)
}

fn open(path: &Path, flags: OFlags, mode: u32) -> io::Result<OwnedFd> {
    fault::check("sys.file.open")?;
    let (path, flags) = (c_path(path)?, flags | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY);
    // SAFETY: the path is a C string, and `open` returns a new descriptor, which nothing else owns.
    uninterrupted(|| unsafe {
        checked(libc::open(path.as_ptr(), flags.bits().cast_signed(), mode)).map(|fd| OwnedFd::from_raw_fd(fd))
    })
}

fn create(path: &Path, umask: Umask) -> io::Result<OwnedFd> {
    create_with(path, OFlags::CREATE | OFlags::EXCL, Some(umask))
}

fn create_with(path: &Path, flags: OFlags, umask: Option<Umask>) -> io::Result<OwnedFd> {
    let mode = 0o666 & !umask.map_or(0, |umask| umask.0);
    let fd = open(path, OFlags::RDWR | flags, mode)?;
    if umask.is_some_and(|umask| umask != Umask::PRIVATE) {
        // A file system without permissions refuses this, which does no harm.
        // SAFETY: `fd` is open, and the call takes only integers.
        unsafe { libc::fchmod(fd.as_raw_fd(), mode) };
    }
    Ok(fd)
}

fn open_or_create(path: &Path, umask: Umask) -> io::Result<OwnedFd> {
    let existing = || open(path, OFlags::RDWR | OFlags::NOFOLLOW, 0);
    match existing() {
        Err(cause) if cause.kind() == ErrorKind::NotFound => match create(path, umask) {
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => existing(),
            created => created,
        },
        opened => opened,
    }
}

/// Refuses a size past `RLIMIT_FSIZE`, as the kernel would but without its signal.
fn check_size_limit(size: u64) -> io::Result<()> {
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| size > limit) { Err(Errno::FBIG.into()) } else { Ok(()) }
}

/// An open file. It has no position, so threads and forked children can share it.
#[derive(Debug)]
pub struct File<Fd = OwnedFd>(Fd);

impl File {
    /// Wraps a descriptor.
    pub(super) fn from_fd(fd: OwnedFd) -> Self {
        Self(fd)
    }

    /// Opens a file or folder for reading.
    pub fn open(path: &Path) -> io::Result<Self> {
        open(path, OFlags::RDONLY, 0).map(Self)
    }

    /// As `open`, but refuses a symbolic link, and does not update the access time if this user may prevent that.
    pub fn open_no_follow(path: &Path) -> io::Result<Self> {
        match open(path, OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NOATIME, 0) {
            Err(cause) if is_one_of(&cause, &[Errno::PERM]) => open(path, OFlags::RDONLY | OFlags::NOFOLLOW, 0),
            opened => opened,
        }
        .map(Self)
    }

    /// Makes a file that must not exist yet.
    pub fn create(path: &Path, umask: Umask) -> io::Result<Self> {
        create(path, umask).map(Self)
    }

    /// As `create`. With no `umask`, the process's umask applies.
    pub(in crate::sys) fn create_named(path: &Path, umask: Option<Umask>) -> io::Result<Self> {
        create_with(path, OFlags::CREATE | OFlags::EXCL, umask).map(Self)
    }

    /// Makes an `O_TMPFILE` file, which is deleted on closing unless `link_as` is called. Some file systems refuse.
    pub(in crate::sys) fn create_unnamed(folder: &Path, umask: Option<Umask>) -> io::Result<Self> {
        fault::check("file.unnamed")?;
        let file = Self(create_with(folder, OFlags::TMPFILE, umask)?);
        Metadata::of_target(&file.path_in_proc()).map(|_| file)
    }

    /// An unprivileged `linkat` can reach an unnamed file only through this path.
    fn path_in_proc(&self) -> PathBuf {
        format!("/proc/thread-self/fd/{}", self.0.as_raw_fd()).into()
    }

    /// Gives a file of `create_unnamed` an unused name in its folder.
    pub(in crate::sys) fn link_as(&self, path: &Path) -> io::Result<()> {
        fault::check("sys.file.link")?;
        let (from, to) = (c_path(&self.path_in_proc())?, c_path(path)?);
        Ok(rustix::fs::linkat(CWD, &from, CWD, &to, AtFlags::SYMLINK_FOLLOW)?)
    }

    /// Opens a file for reading and writing, and makes it if need be.
    pub fn open_or_create(path: &Path, umask: Umask) -> io::Result<Self> {
        open_or_create(path, umask).map(Self)
    }

    /// Closes the file. NFS reports a failed write only now.
    pub fn close(self) -> io::Result<()> {
        fault::check("sys.file.close")?;
        // SAFETY: the descriptor is open, and `into_raw_fd` gives up its ownership.
        Ok(unsafe { rustix::io::try_close(self.0.into_raw_fd()) }?)
    }
}

/// A lock file's descriptor. Forked children do not inherit it, and dropping it releases the lock.
#[derive(Debug)]
pub struct LockFd(Option<PrivateFd>);

impl TryAsFd for LockFd {
    fn try_as_fd(&self) -> Result<BorrowedFd<'_>, Errno> {
        self.0.as_ref().ok_or(Errno::BADF)?.try_as_fd()
    }
}

impl Drop for LockFd {
    fn drop(&mut self) {
        if let Some(file) = self.0.take().map(File) {
            file.unlock();
            file.0.close_blocking();
        }
    }
}

impl File<LockFd> {
    /// As `open_or_create`, for a file whose lock a forked child must not keep.
    pub fn open_or_create_private(path: &Path, umask: Umask) -> io::Result<Self> {
        PrivateFd::open_blocking(|| open_or_create(path, umask)).map(|fd| Self(LockFd(Some(fd))))
    }
}

impl<Fd: TryAsFd> File<Fd> {
    /// As `fstat`.
    pub fn metadata(&self) -> io::Result<Metadata> {
        Metadata::from_call(|| rustix::fs::fstat(self.0.try_as_fd()?))
    }

    /// Reads once, and returns the start of `buffer` that was filled.
    pub fn read_some<'a>(&self, offset: u64, buffer: &'a mut [MaybeUninit<u8>]) -> io::Result<&'a [u8]> {
        fault::check("sys.file.read")?;
        let fd = self.0.try_as_fd()?;
        let count = uninterrupted(|| rustix::io::pread(fd, &mut *buffer, offset).map(|(filled, _)| filled.len()))?;
        // SAFETY: `pread` initialised the first `count` bytes.
        Ok(unsafe { buffer[..count].assume_init_ref() })
    }

    /// Reads `size` bytes, or those that come before the file's end.
    pub fn read(&self, offset: u64, size: usize) -> io::Result<Vec<u8>> {
        let mut bytes = fallible::with_capacity(size)?;
        let count = self.read_into(offset, &mut bytes.spare_capacity_mut()[..size])?;
        // SAFETY: `read_into` initialised the first `count` bytes, within the capacity.
        unsafe { bytes.set_len(count) };
        Ok(bytes)
    }

    /// Fills `buffer`, unless the file ends first, and returns how many bytes that was.
    pub fn read_into(&self, offset: u64, buffer: &mut [MaybeUninit<u8>]) -> io::Result<usize> {
        let mut done = 0;
        while done < buffer.len() {
            match self.read_some(offset + done as u64, &mut buffer[done..])?.len() {
                0 => break,
                count => done += count,
            }
        }
        Ok(done)
    }

    /// Maps the first `size` bytes for reading. Processes that map one file share its pages.
    #[cfg(feature = "eager")]
    pub fn map(&self, size: usize) -> io::Result<super::map::Map> {
        super::map::Map::read_only(self.0.try_as_fd()?, size)
    }

    /// Writes all of `bytes`.
    pub fn write(&self, mut offset: u64, mut bytes: &[u8]) -> io::Result<()> {
        /// A write sets `mtime` when it starts, so one long write would make the file look abandoned.
        const MAX_WRITE_BYTES: usize = 8 << 20;
        check_size_limit(offset + bytes.len() as u64)?;
        while !bytes.is_empty() {
            fault::check("sys.file.write")?;
            let part = &bytes[..bytes.len().min(MAX_WRITE_BYTES)];
            match uninterrupted(|| rustix::io::pwrite(self.0.try_as_fd()?, part, offset))? {
                0 => return Err(ErrorKind::WriteZero.into()),
                count => (offset, bytes) = (offset + count as u64, &bytes[count..]),
            }
        }
        Ok(())
    }

    /// Truncates or extends the file.
    pub fn resize(&self, size: u64) -> io::Result<()> {
        fault::check("sys.file.resize")?;
        check_size_limit(size)?;
        uninterrupted(|| rustix::fs::ftruncate(self.0.try_as_fd()?, size))
    }

    /// Sets its times to now.
    pub fn touch(&self) -> io::Result<()> {
        touch_with(|times| rustix::fs::futimens(self.0.try_as_fd()?, times))
    }

    /// Whether it is on one of the usual file systems that no other machine can change.
    pub fn is_local(&self) -> bool {
        // ext4, XFS, Btrfs, F2FS, ZFS, tmpfs and overlayfs.
        const LOCAL: [u32; 7] = [0xef53, 0x5846_5342, 0x9123_683e, 0xf2f5_2010, 0x2fc1_2fc1, 0x0102_1994, 0x794c_7630];
        self.0.try_as_fd().and_then(rustix::fs::fstatfs).is_ok_and(|status| LOCAL.contains(&(status.f_type as u32)))
    }

    /// An extended attribute that holds one number. A file system that has none gives `ErrorKind::Unsupported`.
    pub fn attribute(&self, name: &CStr) -> io::Result<Option<u64>> {
        fault::check("sys.file.attribute")?;
        let mut bytes = [0u8; 8];
        match rustix::fs::fgetxattr(self.0.try_as_fd()?, name, &mut bytes) {
            Err(Errno::NODATA | Errno::RANGE) => Ok(None),
            size => Ok((size? == 8).then_some(u64::from_le_bytes(bytes))),
        }
    }

    /// Sets what `attribute` reads.
    pub fn set_attribute(&self, name: &CStr, number: u64) -> io::Result<()> {
        fault::check("sys.file.attribute")?;
        Ok(rustix::fs::fsetxattr(self.0.try_as_fd()?, name, &number.to_le_bytes(), XattrFlags::empty())?)
    }

    /// Waits until the file, or the folder's list of names, is on the disk.
    pub fn sync(&self) -> io::Result<()> {
        fault::check("sys.file.sync")?;
        uninterrupted(|| rustix::fs::fsync(self.0.try_as_fd()?))
    }

    /// Waits until all of the file system that holds it is on the disk.
    pub fn sync_file_system(&self) -> io::Result<()> {
        fault::check("sys.file.sync")?;
        let fd = self.0.try_as_fd()?;
        // SAFETY: `fd` is open, and is the call's only argument.
        checked(unsafe { libc::syncfs(fd.as_raw_fd()) }).map(drop)
    }

    /// Tries to take an open file description (OFD) lock. Returns false if another opening of the file holds it, in any
    /// process. The kernel releases it when its holder dies.
    ///
    /// The fault site `sys.file.exclusion` makes every lock succeed, as some network file systems do.
    pub fn try_lock(&self) -> io::Result<bool> {
        if fault::skipped("sys.file.exclusion") {
            return Ok(true);
        }
        match fault::check("sys.file.lock").and_then(|()| self.set_lock(libc::F_WRLCK)) {
            Err(cause) if is_one_of(&cause, &[Errno::AGAIN, Errno::ACCESS]) => Ok(false),
            locked => locked.map(|()| true),
        }
    }

    /// Unlocks the file. Closing it would not, while a forked child has a copy of the descriptor.
    pub fn unlock(&self) {
        let _ = self.set_lock(libc::F_UNLCK);
    }

    fn set_lock(&self, kind: i32) -> io::Result<()> {
        let whole = libc::flock { l_type: kind as i16, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };
        let fd = self.0.try_as_fd()?;
        // SAFETY: `fd` is open, and `F_OFD_SETLK` takes a pointer to a `flock`.
        uninterrupted(|| checked(unsafe { libc::fcntl(fd.as_raw_fd(), libc::F_OFD_SETLK, &whole) })).map(drop)
    }
}

/// Sets a file's times to now.
pub fn touch(path: &Path) -> io::Result<()> {
    let path = c_path(path)?;
    touch_with(|times| rustix::fs::utimensat(CWD, &path, times, AtFlags::SYMLINK_NOFOLLOW))
}

/// Moves a file, atomically replacing any at `to`.
pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    fault::check("sys.file.rename")?;
    fs::rename(from, to)
}

/// Makes a hard link. `to` must not exist.
pub fn link(from: &Path, to: &Path) -> io::Result<()> {
    fault::check("sys.file.link")?;
    fs::hard_link(from, to)
}

/// Unlinks a file.
pub fn remove(path: &Path) -> io::Result<()> {
    fault::check("sys.file.remove")?;
    fs::remove_file(path)
}

/// Makes a folder, and those above it, unless they exist.
pub fn make_folder(path: &Path, umask: Umask) -> io::Result<()> {
    fault::check("sys.file.mkdir")?;
    let mode = 0o777 & !umask.0;
    let make = || fs::DirBuilder::new().mode(mode).create(path);
    let made = match (make(), path.parent()) {
        (Err(cause), Some(parent)) if cause.kind() == ErrorKind::NotFound => {
            make_folder(parent, umask).and_then(|()| make())
        }
        (made, _) => made,
    };
    match made {
        Ok(()) if umask != Umask::PRIVATE => {
            // Keeps the set-group-ID bit, through which a shared folder passes its group on.
            let inherited = Metadata::of(path)?.mode & Mode::SGID.bits();
            let _ = fs::set_permissions(path, fs::Permissions::from_mode(mode | inherited));
            Ok(())
        }
        Err(_) if Metadata::of_target(path).is_ok_and(|metadata| metadata.is_folder()) => Ok(()),
        made => made,
    }
}

/// The names in a folder. The list is empty if the folder does not exist.
pub fn names(folder: &Path) -> io::Result<Vec<OsString>> {
    match fault::check("sys.file.list").and_then(|()| fs::read_dir(folder)) {
        Ok(items) => items.map(|item| Ok(item?.file_name())).collect(),
        Err(cause) if is_gone(&cause) => Ok(Vec::new()),
        Err(cause) => Err(cause),
    }
}

/// Whether an error means that a whole file system is out of reach, as NFS is when a soft mount times out.
pub fn is_outage(cause: &io::Error) -> bool {
    let network = [Errno::CONNREFUSED, Errno::HOSTDOWN, Errno::HOSTUNREACH, Errno::NETDOWN, Errno::NETUNREACH];
    is_one_of(cause, &network)
        || is_one_of(cause, &[Errno::NOTCONN, Errno::TIMEDOUT, Errno::IO, Errno::NOTDIR, Errno::STALE])
}

/// Whether an error means that the file is not there, or on NFS no longer is.
pub fn is_gone(cause: &io::Error) -> bool {
    matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::StaleNetworkFileHandle)
}
