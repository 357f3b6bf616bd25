//! Starting and watching other processes. Reading an exit status neither reaps a process nor needs a SIGCHLD handler.

mod capture;
mod channel;
mod spawn;
mod store;
pub mod supervisor;
pub mod worker;

use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;
use std::{fmt, fs, io};

use rustix::io::Errno;
use rustix::process::{self, Pid, PidfdFlags, Signal, WaitId, WaitIdOptions};

pub use capture::Finished;
pub use channel::WorkerChannel;
pub use spawn::{Child, Command, find_program};
pub use store::ProcessStore;

use super::poll::{NO_FD, PollFlags, poll_until};
use super::private_fd::{PrivateFd, TryAsFd};
use super::socket::poll;
use crate::sys::{Deadline, fault};

/// The effective user of this process.
pub fn user() -> u32 {
    process::geteuid().as_raw()
}

/// The name of a signal that is likely to end a process.
pub fn signal_name(signal: i32) -> Option<&'static str> {
    macro_rules! names {
        ($($name:ident)*) => { match signal { $(libc::$name => Some(stringify!($name)),)* _ => None } };
    }
    names!(SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV SIGUSR2 SIGPIPE SIGALRM SIGTERM SIGXCPU SIGXFSZ SIGSYS)
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// By `exit`, with this code.
    Code(i32),
    /// By this signal.
    Signal(i32),
    /// Its parent reaped it first, and this kernel keeps no status after that.
    Unknown,
}

impl Exit {
    fn from_wait_status(status: i32) -> Self {
        if libc::WIFSIGNALED(status) {
            Self::Signal(libc::WTERMSIG(status))
        } else {
            Self::Code(libc::WEXITSTATUS(status))
        }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Code(code) => write!(f, "exited with code {code}"),
            Self::Signal(signal) => {
                write!(f, "was killed by signal {signal}")?;
                signal_name(signal).map_or(Ok(()), |name| write!(f, " ({name})"))
            }
            Self::Unknown => f.write_str("ended (the system did not say how)"),
        }
    }
}

/// A handle on a process. Where the kernel has pidfds, it stays correct even if the pid is reused.
#[derive(Debug)]
pub struct Process {
    /// `None` if the pid was 0 or out of range.
    pid: Option<Pid>,
    fd: Option<PrivateFd>,
}

impl Process {
    /// The process that has this pid now. It may have ended already.
    pub fn open(pid: u32) -> Self {
        let pid = pid.try_into().ok().and_then(Pid::from_raw);
        let open = || {
            fault::check("process.pidfd")?;
            Ok(process::pidfd_open(pid.ok_or(Errno::INVAL)?, PidfdFlags::empty())?)
        };
        Self { pid, fd: PrivateFd::open(open).ok() }
    }

    /// Its pid.
    pub fn pid(&self) -> u32 {
        Pid::as_raw(self.pid).cast_unsigned()
    }

    /// Whether the pid is in use, if only by a zombie.
    pub fn exists(&self) -> bool {
        self.pid.is_some_and(|pid| process::test_kill_process(pid) != Err(Errno::SRCH))
    }

    /// How it ended, or `None` while it runs.
    pub fn exit(&self) -> Option<Exit> {
        if self.fd.as_ref().is_some_and(|fd| !poll([fd], Deadline::after(Duration::ZERO))) {
            return None;
        }
        // It may be reaped between any two of these.
        let known = self
            .status_from_pidfd()
            .or_else(|| self.status_from_waitid())
            .or_else(|| self.status_from_proc())
            .or_else(|| self.status_from_pidfd());
        known.or_else(|| (self.fd.is_some() || !self.exists()).then_some(Exit::Unknown))
    }

    /// Blocks until it has ended.
    pub fn await_exit(&self) {
        match &self.fd {
            Some(fd) => _ = poll([fd], Deadline::NEVER),
            None => {
                while self.exit().is_none() {
                    std::thread::sleep(Duration::from_millis(100));
                }
            }
        }
    }

    /// Sleeps until it may have ended, or one of `fds` has `events`. Without a pidfd it returns every few milliseconds.
    fn wait_for_exit_or(&self, fds: [RawFd; 2], events: PollFlags, deadline: Deadline) {
        let (pidfd, deadline) = match &self.fd {
            Some(pidfd) => (pidfd.as_raw_fd(), deadline),
            None => (NO_FD, deadline.at_most(Duration::from_millis(5))),
        };
        poll_until([(pidfd, PollFlags::IN), (fds[0], events), (fds[1], events)], deadline);
    }

    /// Sends it SIGKILL.
    pub fn kill(&self) -> io::Result<()> {
        match (&self.fd, self.pid) {
            (Some(fd), _) => Ok(process::pidfd_send_signal(fd.try_as_fd()?, Signal::KILL)?),
            (None, Some(pid)) => Ok(process::kill_process(pid, Signal::KILL)?),
            (None, None) => Err(io::ErrorKind::NotFound.into()),
        }
    }

    /// The status of a reaped process, which a pidfd keeps from Linux 6.15.
    fn status_from_pidfd(&self) -> Option<Exit> {
        const PIDFD_GET_INFO: u32 = 0xC040_FF0B;
        const PIDFD_INFO_EXIT: u64 = 1 << 3;
        #[repr(C)]
        struct Info {
            mask: u64,
            others: [u32; 13],
            status: i32,
        }
        let mut info = Info { mask: PIDFD_INFO_EXIT, others: [0; 13], status: 0 };
        // SAFETY: the request encodes a size of 64 bytes, and `info` is writable and has that size.
        let answered = unsafe { libc::ioctl(self.fd.as_ref()?.as_raw_fd(), PIDFD_GET_INFO as _, &mut info) } == 0;
        (answered && info.mask & PIDFD_INFO_EXIT != 0).then(|| Exit::from_wait_status(info.status))
    }

    /// The status of our own child, which is left unreaped.
    fn status_from_waitid(&self) -> Option<Exit> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let status = process::waitid(WaitId::Pid(self.pid?), options).ok()??;
        status.exit_status().map(Exit::Code).or(status.terminating_signal().map(Exit::Signal))
    }

    /// The status of any zombie, from the fields that proc(5) numbers.
    fn status_from_proc(&self) -> Option<Exit> {
        let line = fs::read(format!("/proc/{}/stat", self.pid())).ok()?;
        let line = String::from_utf8_lossy(&line);
        let fields: Vec<&str> = line.rsplit_once(") ")?.1.split_whitespace().collect();
        let field = |number: usize| fields.get(number - 3).copied();
        // A main thread that has ended shows as a zombie while the others run.
        if !matches!((field(3)?, field(20)?), ("Z" | "X", "0" | "1")) {
            return None;
        }
        // The status reads as 0 without permission to trace the process. So does `wchan`, which tells that case apart.
        Some(if field(35)? == "0" { Exit::Unknown } else { Exit::from_wait_status(field(52)?.parse().ok()?) })
    }
}
