//! Length-prefixed messages between a host and a worker that it started.

use std::ffi::OsString;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::path::Path;
use std::{env, fs, io};

use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, Shutdown, SocketFlags, SocketType};

use super::spawn::{CHANNEL_FD, Child, Command};
use crate::sys::linux::poll::{PollFlags, poll_until};
use crate::sys::linux::private_fd::{PrivateFd, TryAsFd};
use crate::sys::{Deadline, fallible};

/// Holds the [`socket_id`] of the worker's end. The worker's own children inherit the variable but not that socket, so
/// they do not take themselves for workers.
const CHANNEL_VARIABLE: &str = "STOKER_WORKER_CHANNEL";

/// One end of the socket between a host and its worker. No call raises SIGPIPE.
#[derive(Debug)]
pub struct WorkerChannel(PrivateFd);

/// Called before each wait. It returns when that wait should end, or an error that cancels the transfer.
pub type NextDeadline<'a> = &'a dyn Fn() -> io::Result<Deadline>;

/// A descriptor's device and inode.
fn socket_id(fd: BorrowedFd<'_>) -> io::Result<OsString> {
    let status = rustix::fs::fstat(fd)?;
    Ok(format!("{}:{}", status.st_dev, status.st_ino).into())
}

/// Whether a descriptor is open and not close-on-exec.
fn is_inheritable(fd: RawFd) -> bool {
    // SAFETY: `F_GETFD` only reads a flag, and fails if the number is not open.
    unsafe { libc::fcntl(fd, libc::F_GETFD) == 0 }
}

impl Command {
    /// The command that started this process. It runs the same executable even if that file has been replaced.
    pub fn of_this_process() -> io::Result<Self> {
        use std::os::unix::ffi::OsStringExt;
        let line = fs::read("/proc/self/cmdline")?;
        let words = line.strip_suffix(&[0]).unwrap_or(&line).split(|&byte| byte == 0);
        let words = words.map(|word| OsString::from_vec(word.to_vec())).collect();
        // The real path is preferred: with it the program keeps its name, and an interpreter finds its files.
        let own = Path::new("/proc/self/exe");
        let program = fs::read_link(own).ok().filter(|path| path.exists()).unwrap_or_else(|| own.to_owned());
        Ok(Self { program, words, environment: Vec::new(), folder: env::current_dir().ok() })
    }

    /// Starts the program as a worker. All that it prints goes to our standard error.
    pub fn start_worker(mut self) -> io::Result<(Child, WorkerChannel)> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let open = || Ok(net::socketpair(AddressFamily::UNIX, SocketType::STREAM, flags, None)?.into());
        let [ours, theirs] = PrivateFd::open_several(open)?;
        // Without the variable, the program would not know that it is a worker, and would repeat the host's work.
        self.environment.push((CHANNEL_VARIABLE.into(), socket_id(theirs.as_fd())?));
        let (mut fds, stderr) = (vec![(theirs.as_fd(), CHANNEL_FD)], rustix::stdio::stderr());
        // If the host has closed its standard error, that number is free or is one of our close-on-exec files.
        if is_inheritable(stderr.as_raw_fd()) {
            fds.extend([(stderr, 1), (stderr, 2)]);
        }
        Ok((self.spawn(&fds)?, WorkerChannel(ours)))
    }
}

impl WorkerChannel {
    /// Whether this process was started as a worker, and has not yet taken ownership of its channel.
    pub fn is_inherited() -> bool {
        let Some(expected) = env::var_os(CHANNEL_VARIABLE).filter(|_| is_inheritable(CHANNEL_FD)) else { return false };
        // SAFETY: the descriptor is open, as just checked, and is borrowed only for one `fstat`.
        socket_id(unsafe { BorrowedFd::borrow_raw(CHANNEL_FD) }).is_ok_and(|id| id == expected)
    }

    /// Takes ownership of the worker's end. `is_inherited` must be true, and is false afterwards.
    pub(super) fn inherited() -> io::Result<Self> {
        let take = || {
            // SAFETY: `is_inherited` has shown that this is the host's socket, and that nothing owns it yet.
            let fd = unsafe { OwnedFd::from_raw_fd(CHANNEL_FD) };
            fcntl_setfd(&fd, FdFlags::CLOEXEC)?;
            Ok(fd)
        };
        PrivateFd::open(take).map(Self)
    }

    /// Repeats `call`, which gets the count of bytes so far, until it has transferred `size` bytes.
    fn transfer(
        &self,
        size: usize,
        ready: PollFlags,
        next_deadline: NextDeadline<'_>,
        mut call: impl FnMut(BorrowedFd<'_>, usize) -> Result<usize, Errno>,
    ) -> io::Result<()> {
        let mut done = 0;
        while done < size {
            match call(self.0.try_as_fd()?, done) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(count) => done += count,
                Err(Errno::AGAIN | Errno::INTR) => _ = poll_until([(self.0.as_raw_fd(), ready)], next_deadline()?),
                Err(cause) => return Err(cause.into()),
            }
        }
        Ok(())
    }

    /// Sends one message.
    pub fn send(&self, message: &[u8], next_deadline: NextDeadline<'_>) -> io::Result<()> {
        [&(message.len() as u64).to_le_bytes(), message].into_iter().try_for_each(|part| {
            self.transfer(part.len(), PollFlags::OUT, next_deadline, |fd, done| {
                net::send(fd, &part[done..], SendFlags::NOSIGNAL)
            })
        })
    }

    /// Receives one message.
    pub fn receive(&self, next_deadline: NextDeadline<'_>) -> io::Result<Vec<u8>> {
        let read = |size: usize| {
            let mut bytes = fallible::with_capacity::<u8>(size)?;
            self.transfer(size, PollFlags::IN, next_deadline, |fd, done| {
                net::recv(fd, &mut bytes.spare_capacity_mut()[done..size], RecvFlags::empty()).map(|(_, count)| count)
            })?;
            // SAFETY: `transfer` succeeded, so it initialised the first `size` bytes of the capacity.
            unsafe { bytes.set_len(size) };
            io::Result::Ok(bytes)
        };
        read(read(8)?.first_chunk().map_or(0, |size| u64::from_le_bytes(*size) as usize))
    }

    /// Shuts the socket down, at which the worker's supervisor kills the worker and its descendants.
    pub fn hang_up(&self) {
        let _ = self.0.try_as_fd().and_then(|fd| net::shutdown(fd, Shutdown::Both));
    }
}
