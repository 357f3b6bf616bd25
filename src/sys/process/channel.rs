//! The stream of messages between a host and a worker that it started.

use std::ffi::OsString;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;
use std::{env, fs, io};

use super::spawn::{CHANNEL, Child, Command};
use crate::sys::fork::PrivateFd;
use crate::sys::socket::poll_for;
use crate::sys::{Deadline, checked, fallible};

/// Names the worker's end of the channel. The worker's own children inherit the variable, but not that socket.
const MARK: &str = "STOKER_WORKER_CHANNEL";

/// One end. No call raises SIGPIPE.
#[derive(Debug)]
pub struct WorkerChannel(PrivateFd);

/// Says how long to sleep before it is asked again, or ends the wait with an error.
pub type Patience<'a> = &'a dyn Fn() -> io::Result<Deadline>;

fn identity(fd: i32) -> Option<OsString> {
    // SAFETY: all zeroes is a valid `stat`, which the call may write.
    unsafe {
        let mut status: libc::stat = std::mem::zeroed();
        (libc::fstat(fd, &mut status) == 0).then(|| format!("{}:{}", status.st_dev, status.st_ino).into())
    }
}

impl Command {
    /// What started this process, so that it can be started again. It runs the same file even if that was replaced.
    pub fn of_this_process() -> io::Result<Self> {
        use std::os::unix::ffi::OsStringExt;
        let line = fs::read("/proc/self/cmdline")?;
        let words = line.strip_suffix(&[0]).unwrap_or(&line).split(|&byte| byte == 0);
        let words = words.map(|word| OsString::from_vec(word.to_vec())).collect();
        // By its own path the program keeps its name, and an interpreter finds its files.
        let own = Path::new("/proc/self/exe");
        let program = fs::read_link(own).ok().filter(|path| path.exists()).unwrap_or_else(|| own.to_owned());
        Ok(Self { program, words, environment: Vec::new(), folder: env::current_dir().ok() })
    }

    /// Starts the program as a worker. All that it prints goes to our standard error.
    pub fn start_worker(mut self) -> io::Result<(Child, WorkerChannel)> {
        // SAFETY: there is room for both descriptors, which are then ours alone.
        let [ours, theirs] = PrivateFd::open_several(|| unsafe {
            let (mut fds, kind) = ([-1; 2], libc::SOCK_STREAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK);
            checked(libc::socketpair(libc::AF_UNIX, kind, 0, fds.as_mut_ptr()))?;
            Ok(fds.map(|fd| OwnedFd::from_raw_fd(fd)))
        })?;
        // Without the mark, the program would not know itself for a worker, and would do the host's work again.
        self.environment.push((MARK.into(), identity(theirs.as_raw_fd()).ok_or_else(io::Error::last_os_error)?));
        let mut fds = vec![(theirs.as_raw_fd(), CHANNEL)];
        // If the host has closed its standard error, that number is free or is one of our close-on-exec files.
        // SAFETY: the call takes no pointers.
        if unsafe { libc::fcntl(libc::STDERR_FILENO, libc::F_GETFD) } == 0 {
            fds.extend([(libc::STDERR_FILENO, 1), (libc::STDERR_FILENO, 2)]);
        }
        Ok((self.spawn(&fds)?, WorkerChannel(ours)))
    }
}

impl WorkerChannel {
    /// Whether this process was started as a worker, and has not taken up its channel.
    pub fn is_inherited() -> bool {
        // SAFETY: the call takes no pointers.
        let untaken = || unsafe { libc::fcntl(CHANNEL, libc::F_GETFD) } == 0;
        env::var_os(MARK).is_some_and(|mark| Some(mark) == identity(CHANNEL)) && untaken()
    }

    /// The worker's end, once `is_inherited` has said that there is one.
    pub(super) fn inherited() -> io::Result<Self> {
        // SAFETY: the host put this descriptor here for us alone.
        PrivateFd::open(|| unsafe {
            checked(libc::fcntl(CHANNEL, libc::F_SETFD, libc::FD_CLOEXEC)).map(|_| OwnedFd::from_raw_fd(CHANNEL))
        })
        .map(Self)
    }

    /// Repeats a call until `size` bytes have passed.
    fn transfer(
        &self,
        size: usize,
        ready: i16,
        patience: Patience<'_>,
        mut call: impl FnMut(usize) -> isize,
    ) -> io::Result<()> {
        let mut done = 0;
        while done < size {
            match checked(call(done)) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(count) => done += count.unsigned_abs(),
                Err(cause) if matches!(cause.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {
                    poll_for([(self.0.as_raw_fd(), ready)], patience()?);
                }
                Err(cause) => return Err(cause),
            }
        }
        Ok(())
    }

    /// Sends one message.
    pub fn send(&self, message: &[u8], patience: Patience<'_>) -> io::Result<()> {
        [&(message.len() as u64).to_le_bytes(), message].into_iter().try_for_each(|part| {
            // SAFETY: the rest of the part is readable.
            self.transfer(part.len(), libc::POLLOUT, patience, |done| unsafe {
                libc::send(self.0.as_raw_fd(), part[done..].as_ptr().cast(), part.len() - done, libc::MSG_NOSIGNAL)
            })
        })
    }

    /// Receives one message.
    pub fn receive(&self, patience: Patience<'_>) -> io::Result<Vec<u8>> {
        let read = |size: usize| {
            let mut bytes = fallible::with_capacity::<u8>(size)?;
            // SAFETY: there is room for `size` bytes, and all of them are filled before they are counted.
            unsafe {
                let start = bytes.as_mut_ptr();
                let receive = |done| libc::recv(self.0.as_raw_fd(), start.add(done).cast(), size - done, 0);
                self.transfer(size, libc::POLLIN, patience, receive)?;
                bytes.set_len(size);
            }
            io::Result::Ok(bytes)
        };
        read(read(8)?.first_chunk().map_or(0, |size| u64::from_le_bytes(*size) as usize))
    }

    /// Tells the worker to end, with all that it has started.
    pub fn hang_up(&self) {
        // SAFETY: the call takes no pointers.
        unsafe { libc::shutdown(self.0.as_raw_fd(), libc::SHUT_RDWR) };
    }
}
