//! Files and folders. Each kind of call has a fault site, `sys.file.*`, and none raises SIGXFSZ or waits on a pipe.

use std::ffi::{CStr, CString, OsString};
use std::fs;
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::ptr;

use super::fork::PrivateFd;
use super::{checked, fallible, fault, uninterrupted};

/// What the file system says of a file.
#[derive(Clone, Copy, Debug)]
pub struct Metadata {
    /// In bytes.
    pub size: u64,
    /// Nanoseconds from 1970 to its last change or touch.
    pub modified: i128,
    /// Nanoseconds from 1970 to the last change of anything about it. No program can choose this time.
    pub changed: i128,
    /// Its device and inode.
    pub identity: (u64, u64),
    mode: u32,
    owner: u32,
}

impl Metadata {
    fn from_call(call: impl Fn(*mut libc::stat) -> i32) -> io::Result<Self> {
        fault::check("sys.file.stat")?;
        let mut stat = MaybeUninit::uninit();
        uninterrupted(|| call(stat.as_mut_ptr()))?;
        // SAFETY: the call succeeded, so it filled the struct.
        let stat = unsafe { stat.assume_init() };
        Ok(Self {
            size: stat.st_size.unsigned_abs(),
            modified: i128::from(stat.st_mtime) * 1_000_000_000 + i128::from(stat.st_mtime_nsec),
            changed: i128::from(stat.st_ctime) * 1_000_000_000 + i128::from(stat.st_ctime_nsec),
            identity: (stat.st_dev, stat.st_ino),
            mode: stat.st_mode,
            owner: stat.st_uid,
        })
    }

    fn at(folder: i32, name: &CStr, flags: i32) -> io::Result<Self> {
        // SAFETY: the name is a C string, and the struct is writable.
        Self::from_call(|stat| unsafe { libc::fstatat(folder, name.as_ptr(), stat, flags) })
    }

    /// Of the name itself, even if it is a symbolic link.
    pub fn of(path: &Path) -> io::Result<Self> {
        Self::at(libc::AT_FDCWD, &c_path(path)?, libc::AT_SYMLINK_NOFOLLOW)
    }

    /// Of what the name leads to.
    pub fn of_target(path: &Path) -> io::Result<Self> {
        Self::at(libc::AT_FDCWD, &c_path(path)?, 0)
    }

    /// Whether it is an ordinary file.
    pub fn is_file(&self) -> bool {
        self.mode & libc::S_IFMT == libc::S_IFREG
    }

    /// Whether it is an ordinary file that someone may run.
    pub fn is_executable(&self) -> bool {
        self.is_file() && self.mode & 0o111 != 0
    }

    /// Whether it is a folder.
    pub fn is_folder(&self) -> bool {
        self.mode & libc::S_IFMT == libc::S_IFDIR
    }

    /// Whether anyone but this user and root may change it.
    pub fn others_can_write(&self) -> bool {
        // SAFETY: the call has no preconditions.
        self.mode & 0o022 != 0 || ![0, unsafe { libc::geteuid() }].contains(&self.owner)
    }

    /// What gives a new file the same permissions.
    pub(super) fn umask(&self) -> Umask {
        Umask(!self.mode & 0o777)
    }

    /// Whole seconds since `modified`, negative if that is still to come.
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

fn now() -> libc::timespec {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the struct is writable.
    unsafe { libc::clock_gettime(libc::CLOCK_REALTIME, &mut now) };
    now
}

/// Nanoseconds from 1970, as files' times count them.
pub fn clock() -> i128 {
    nanoseconds(now())
}

/// When a file was made, by [`clock`] and up to a tick early. `None` unless this machine's clock recorded that.
pub fn birth_time(path: &Path) -> Option<i128> {
    let file = File::open(path).ok().filter(File::is_local)?;
    let born = std::fs::File::from(file.0).metadata().ok()?.created().ok()?;
    born.duration_since(std::time::UNIX_EPOCH).ok()?.as_nanos().try_into().ok()
}

fn nanoseconds(time: libc::timespec) -> i128 {
    i128::from(time.tv_sec) * 1_000_000_000 + i128::from(time.tv_nsec)
}

/// A time that parts earlier changes to files from later ones. Their clock lags by up to a tick, which this waits out.
pub fn timestamp_boundary() -> i128 {
    let (fence, mut coarse) = (clock(), now());
    // The bound is for a clock that is set back meanwhile.
    for _ in 0..50 {
        // SAFETY: the struct is writable.
        unsafe { libc::clock_gettime(libc::CLOCK_REALTIME_COARSE, &mut coarse) };
        if nanoseconds(coarse) > fence {
            break;
        }
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    fence
}

/// The kernel's own stamps tie for milliseconds, so the exact time is tried first. Only a file's owner may give it.
fn stamp(set_times: impl Fn(*const libc::timespec) -> i32) -> io::Result<()> {
    fault::check("sys.file.touch")?;
    checked(set_times([now(); 2].as_ptr())).or_else(|_| checked(set_times(ptr::null()))).map(drop)
}

fn open(path: &Path, flags: i32, mode: u32) -> io::Result<OwnedFd> {
    fault::check("sys.file.open")?;
    let (path, flags) = (c_path(path)?, flags | libc::O_CLOEXEC | libc::O_NONBLOCK | libc::O_NOCTTY);
    // SAFETY: the path is a C string, and a descriptor that `open` returns is ours.
    uninterrupted(|| unsafe { libc::open(path.as_ptr(), flags, mode) }).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}

fn create(path: &Path, umask: Umask) -> io::Result<OwnedFd> {
    create_with(path, libc::O_CREAT | libc::O_EXCL, Some(umask))
}

fn create_with(path: &Path, flags: i32, umask: Option<Umask>) -> io::Result<OwnedFd> {
    let mode = 0o666 & !umask.map_or(0, |umask| umask.0);
    let fd = open(path, libc::O_RDWR | flags, mode)?;
    if umask.is_some_and(|umask| umask != Umask::PRIVATE) {
        // SAFETY: the descriptor is open. A file system without modes refuses, and is none the worse.
        unsafe { libc::fchmod(fd.as_raw_fd(), mode) };
    }
    Ok(fd)
}

fn open_or_create(path: &Path, umask: Umask) -> io::Result<OwnedFd> {
    let existing = || open(path, libc::O_RDWR | libc::O_NOFOLLOW, 0);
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
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the struct is writable.
    checked(unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) })?;
    if size > limit.rlim_cur { Err(io::Error::from_raw_os_error(libc::EFBIG)) } else { Ok(()) }
}

/// An open file. It has no position, so threads and forked children can share it.
#[derive(Debug)]
pub struct File<Fd = OwnedFd>(Fd);

impl File {
    /// Opens a file or folder for reading.
    pub fn open(path: &Path) -> io::Result<Self> {
        open(path, libc::O_RDONLY, 0).map(Self)
    }

    /// As `open`, but refuses a symbolic link, and where it may leaves the time of access alone.
    pub fn open_no_follow(path: &Path) -> io::Result<Self> {
        match open(path, libc::O_RDONLY | libc::O_NOFOLLOW | libc::O_NOATIME, 0) {
            Err(cause) if cause.raw_os_error() == Some(libc::EPERM) => open(path, libc::O_RDONLY | libc::O_NOFOLLOW, 0),
            opened => opened,
        }
        .map(Self)
    }

    /// Makes a file that must not exist yet.
    pub fn create(path: &Path, umask: Umask) -> io::Result<Self> {
        create(path, umask).map(Self)
    }

    /// As `create`. With no `umask`, the file has the permissions that the process's own leaves.
    pub(super) fn create_named(path: &Path, umask: Option<Umask>) -> io::Result<Self> {
        create_with(path, libc::O_CREAT | libc::O_EXCL, umask).map(Self)
    }

    /// Makes a file that vanishes with its descriptor unless `give_name` is called. Not every file system can.
    pub(super) fn create_unnamed(folder: &Path, umask: Option<Umask>) -> io::Result<Self> {
        fault::check("file.unnamed")?;
        let file = Self(create_with(folder, libc::O_TMPFILE, umask)?);
        Metadata::of_target(&file.path_in_proc()).map(|_| file)
    }

    /// Without a privilege, this is the only way to name a descriptor's file.
    fn path_in_proc(&self) -> PathBuf {
        format!("/proc/thread-self/fd/{}", self.0.as_raw_fd()).into()
    }

    /// Gives a file of `create_unnamed` a name in its folder, which must be free.
    pub(super) fn give_name(&self, path: &Path) -> io::Result<()> {
        fault::check("sys.file.link")?;
        let (from, to, here) = (c_path(&self.path_in_proc())?, c_path(path)?, libc::AT_FDCWD);
        // SAFETY: both paths are C strings.
        checked(unsafe { libc::linkat(here, from.as_ptr(), here, to.as_ptr(), libc::AT_SYMLINK_FOLLOW) }).map(drop)
    }

    /// Opens a file for reading and writing, and makes it if need be.
    pub fn open_or_create(path: &Path, umask: Umask) -> io::Result<Self> {
        open_or_create(path, umask).map(Self)
    }

    /// Closes the file. NFS reports a failed write only now.
    pub fn close(self) -> io::Result<()> {
        fault::check("sys.file.close")?;
        // SAFETY: the descriptor is ours, and this is its one close.
        checked(unsafe { libc::close(std::os::fd::IntoRawFd::into_raw_fd(self.0)) }).map(drop)
    }
}

/// A descriptor that forked children do not keep, and whose closing frees its lock.
#[derive(Debug)]
pub struct LockFd(Option<PrivateFd>);

impl AsRawFd for LockFd {
    fn as_raw_fd(&self) -> i32 {
        self.0.as_ref().map_or(-1, PrivateFd::as_raw_fd)
    }
}

impl Drop for LockFd {
    fn drop(&mut self) {
        if let Some(file) = self.0.take().map(File) {
            file.unlock();
            file.0.close_slowly();
        }
    }
}

impl File<LockFd> {
    /// As `open_or_create`, for a file whose lock a forked child must not keep.
    pub fn open_or_create_private(path: &Path, umask: Umask) -> io::Result<Self> {
        PrivateFd::open_slowly(|| open_or_create(path, umask)).map(|fd| Self(LockFd(Some(fd))))
    }
}

impl<Fd: AsRawFd> File<Fd> {
    /// Wraps a descriptor.
    pub(super) fn from_fd(fd: Fd) -> Self {
        Self(fd)
    }

    /// What the file system says of it.
    pub fn metadata(&self) -> io::Result<Metadata> {
        // SAFETY: the struct is writable.
        Metadata::from_call(|stat| unsafe { libc::fstat(self.0.as_raw_fd(), stat) })
    }

    /// Reads once, and returns the start of `buffer` that was filled.
    pub fn read_some<'a>(&self, offset: u64, buffer: &'a mut [MaybeUninit<u8>]) -> io::Result<&'a [u8]> {
        fault::check("sys.file.read")?;
        let (fd, start) = (self.0.as_raw_fd(), buffer.as_mut_ptr());
        // SAFETY: the buffer is writable for its length, and the kernel fills as much of it as it says.
        unsafe {
            let count = uninterrupted(|| libc::pread(fd, start.cast(), buffer.len(), offset as i64))?;
            Ok(std::slice::from_raw_parts(start.cast(), count.unsigned_abs()))
        }
    }

    /// Reads `size` bytes, or those that come before the file's end.
    pub fn read(&self, offset: u64, size: usize) -> io::Result<Vec<u8>> {
        let mut bytes = fallible::with_capacity(size)?;
        while bytes.len() < size {
            let done = bytes.len();
            match self.read_some(offset + done as u64, &mut bytes.spare_capacity_mut()[..size - done])?.len() {
                0 => break,
                // SAFETY: that many more bytes were just filled.
                count => unsafe { bytes.set_len(done + count) },
            }
        }
        Ok(bytes)
    }

    /// Writes all of `bytes`.
    pub fn write(&self, mut offset: u64, mut bytes: &[u8]) -> io::Result<()> {
        /// A write stamps the file when it starts, and an old stamp makes a file look abandoned.
        const STEP: usize = 8 << 20;
        check_size_limit(offset + bytes.len() as u64)?;
        while !bytes.is_empty() {
            fault::check("sys.file.write")?;
            let (fd, size) = (self.0.as_raw_fd(), bytes.len().min(STEP));
            // SAFETY: the buffer is readable for that size.
            match uninterrupted(|| unsafe { libc::pwrite(fd, bytes.as_ptr().cast(), size, offset as i64) })? {
                0 => return Err(ErrorKind::WriteZero.into()),
                count => (offset, bytes) = (offset + count as u64, &bytes[count as usize..]),
            }
        }
        Ok(())
    }

    /// Cuts or extends the file.
    pub fn resize(&self, size: u64) -> io::Result<()> {
        fault::check("sys.file.resize")?;
        check_size_limit(size)?;
        // SAFETY: the call takes no pointer.
        uninterrupted(|| unsafe { libc::ftruncate(self.0.as_raw_fd(), size as i64) }).map(drop)
    }

    /// Sets its times to now.
    pub fn touch(&self) -> io::Result<()> {
        // SAFETY: `stamp` passes two times or NULL.
        stamp(|times| unsafe { libc::futimens(self.0.as_raw_fd(), times) })
    }

    /// Whether it is on one of the usual file systems that no other machine can change.
    pub fn is_local(&self) -> bool {
        // ext4, XFS, Btrfs, F2FS, ZFS, tmpfs and overlayfs.
        const LOCAL: [u32; 7] = [0xef53, 0x5846_5342, 0x9123_683e, 0xf2f5_2010, 0x2fc1_2fc1, 0x0102_1994, 0x794c_7630];
        let mut metadata = MaybeUninit::<libc::statfs>::uninit();
        // SAFETY: the struct is writable, and is read only if the call has filled it.
        unsafe {
            libc::fstatfs(self.0.as_raw_fd(), metadata.as_mut_ptr()) == 0
                && LOCAL.contains(&(metadata.assume_init().f_type as u32))
        }
    }

    /// An extended attribute that holds one number. A file system that has none gives `ErrorKind::Unsupported`.
    pub fn attribute(&self, name: &CStr) -> io::Result<Option<u64>> {
        fault::check("sys.file.attribute")?;
        let mut bytes = [0u8; 8];
        // SAFETY: the name is a C string, and the buffer is writable for its length.
        let size =
            unsafe { libc::fgetxattr(self.0.as_raw_fd(), name.as_ptr(), bytes.as_mut_ptr().cast(), bytes.len()) };
        match checked(size) {
            Err(cause) if matches!(cause.raw_os_error(), Some(libc::ENODATA | libc::ERANGE)) => Ok(None),
            size => Ok((size? == 8).then_some(u64::from_le_bytes(bytes))),
        }
    }

    /// Sets what `attribute` reads.
    pub fn set_attribute(&self, name: &CStr, number: u64) -> io::Result<()> {
        fault::check("sys.file.attribute")?;
        let bytes = number.to_le_bytes();
        // SAFETY: the name is a C string, and the buffer is readable for its length.
        checked(unsafe { libc::fsetxattr(self.0.as_raw_fd(), name.as_ptr(), bytes.as_ptr().cast(), bytes.len(), 0) })
            .map(drop)
    }

    /// Waits until the file, or the folder's list of names, is on the disk.
    pub fn sync(&self) -> io::Result<()> {
        fault::check("sys.file.sync")?;
        // SAFETY: the call takes no pointer.
        uninterrupted(|| unsafe { libc::fsync(self.0.as_raw_fd()) }).map(drop)
    }

    /// Waits until all of the file system that holds it is on the disk.
    pub fn sync_file_system(&self) -> io::Result<()> {
        fault::check("sys.file.sync")?;
        // SAFETY: the call takes no pointer.
        checked(unsafe { libc::syncfs(self.0.as_raw_fd()) }).map(drop)
    }

    /// Locks the file unless another opening of it has, in any process. The kernel unlocks it when its holder dies.
    ///
    /// The fault site `sys.file.exclusion` makes every lock succeed, as some network file systems do.
    pub fn try_lock(&self) -> io::Result<bool> {
        if fault::skipped("sys.file.exclusion") {
            return Ok(true);
        }
        match fault::check("sys.file.lock").and_then(|()| self.set_lock(libc::F_WRLCK)) {
            Err(cause) if matches!(cause.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => Ok(false),
            locked => locked.map(|()| true),
        }
    }

    /// Unlocks the file. Closing it would not, while a forked child has a copy of the descriptor.
    pub fn unlock(&self) {
        let _ = self.set_lock(libc::F_UNLCK);
    }

    fn set_lock(&self, kind: i32) -> io::Result<()> {
        let whole = libc::flock { l_type: kind as i16, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };
        // SAFETY: the struct is readable.
        uninterrupted(|| unsafe { libc::fcntl(self.0.as_raw_fd(), libc::F_OFD_SETLK, &whole) }).map(drop)
    }
}

/// Sets a file's times to now.
pub fn touch(path: &Path) -> io::Result<()> {
    let path = c_path(path)?;
    // SAFETY: the path is a C string, and `stamp` passes two times or NULL.
    stamp(|times| unsafe { libc::utimensat(libc::AT_FDCWD, path.as_ptr(), times, libc::AT_SYMLINK_NOFOLLOW) })
}

/// Moves a file, replacing any at `to` in one step.
pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    fault::check("sys.file.rename")?;
    fs::rename(from, to)
}

/// Gives a file a second name, which must be free.
pub fn link(from: &Path, to: &Path) -> io::Result<()> {
    fault::check("sys.file.link")?;
    fs::hard_link(from, to)
}

/// Removes a name.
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
            // A team's folder hands its group down through this bit.
            let inherited = Metadata::of(path)?.mode & libc::S_ISGID;
            let _ = fs::set_permissions(path, fs::Permissions::from_mode(mode | inherited));
            Ok(())
        }
        Err(_) if Metadata::of_target(path).is_ok_and(|metadata| metadata.is_folder()) => Ok(()),
        made => made,
    }
}

/// The names in a folder, which has none if it does not exist.
pub fn names(folder: &Path) -> io::Result<Vec<OsString>> {
    match fault::check("sys.file.list").and_then(|()| fs::read_dir(folder)) {
        Ok(items) => items.map(|item| Ok(item?.file_name())).collect(),
        Err(cause) if is_gone(&cause) => Ok(Vec::new()),
        Err(cause) => Err(cause),
    }
}

/// Whether an error means that a whole file system is out of reach, as NFS is when a soft mount times out.
pub fn is_outage(cause: &io::Error) -> bool {
    use libc::{
        ECONNREFUSED, EHOSTDOWN, EHOSTUNREACH, EIO, ENETDOWN, ENETUNREACH, ENOTCONN, ENOTDIR, ESTALE, ETIMEDOUT,
    };
    let network = [ECONNREFUSED, EHOSTDOWN, EHOSTUNREACH, ENETDOWN, ENETUNREACH, ENOTCONN, ETIMEDOUT];
    cause.raw_os_error().is_some_and(|errno| network.contains(&errno) || [EIO, ENOTDIR, ESTALE].contains(&errno))
}

/// Whether an error means that the file is not there, or on NFS no longer is.
pub fn is_gone(cause: &io::Error) -> bool {
    matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::StaleNetworkFileHandle)
}
