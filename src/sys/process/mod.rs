//! Other processes: how they ended, without reaping them and without a SIGCHLD handler.

mod capture;
mod channel;
mod spawn;
mod store;
pub mod supervisor;
pub mod worker;

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::time::Duration;
use std::{fmt, fs, io, ptr};

pub use capture::Finished;
pub use channel::WorkerChannel;
pub use spawn::{Child, Command, find_program};
pub use store::ProcessStore;

use super::fork::PrivateFd;
use super::socket::poll;
use super::{Deadline, checked, fault};

/// The effective user of this process.
pub fn user() -> u32 {
    // SAFETY: the call has no preconditions.
    unsafe { libc::geteuid() }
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
    /// It was reaped before we looked, on a kernel that then forgets.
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

/// A process, which a descriptor keeps from being confused with a later one of its pid where the kernel allows.
#[derive(Debug)]
pub struct Process {
    pid: i32,
    fd: Option<PrivateFd>,
}

impl Process {
    /// The process that has this pid now. It may have ended already.
    pub fn open(pid: u32) -> Self {
        let pid = pid.try_into().unwrap_or(0);
        // SAFETY: the call takes no pointers, and the new descriptor is ours alone.
        let open = || unsafe {
            fault::check("process.pidfd")?;
            checked(libc::syscall(libc::SYS_pidfd_open, pid, 0)).map(|fd| OwnedFd::from_raw_fd(fd as i32))
        };
        Self { pid, fd: PrivateFd::open(open).ok() }
    }

    /// Its number.
    pub fn pid(&self) -> u32 {
        self.pid as u32
    }

    /// Whether the pid is in use, if only by a zombie.
    pub fn exists(&self) -> bool {
        // SAFETY: signal 0 is only a question, and the pid is positive.
        self.pid > 0
            && !checked(unsafe { libc::kill(self.pid, 0) })
                .is_err_and(|cause| cause.raw_os_error() == Some(libc::ESRCH))
    }

    /// How it ended, or `None` while it runs.
    pub fn exit(&self) -> Option<Exit> {
        if self.fd.as_ref().is_some_and(|fd| !poll([fd], Deadline::after(Duration::ZERO))) {
            return None;
        }
        // It may be reaped between any two of these.
        let known =
            self.as_reaped().or_else(|| self.as_child()).or_else(|| self.as_zombie()).or_else(|| self.as_reaped());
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

    /// Sends it SIGKILL.
    pub fn kill(&self) -> io::Result<()> {
        // SAFETY: neither call is given a pointer but NULL, and the pid is positive.
        unsafe {
            match &self.fd {
                Some(fd) => {
                    let no_details = ptr::null::<libc::siginfo_t>();
                    checked(libc::syscall(libc::SYS_pidfd_send_signal, fd.as_raw_fd(), libc::SIGKILL, no_details, 0))
                        .map(drop)
                }
                None if self.pid > 0 => checked(libc::kill(self.pid, libc::SIGKILL)).map(drop),
                None => Err(io::ErrorKind::NotFound.into()),
            }
        }
    }

    /// From Linux 6.15, a process's descriptor remembers its status.
    fn as_reaped(&self) -> Option<Exit> {
        const PIDFD_GET_INFO: u32 = 0xC040_FF0B;
        const PIDFD_INFO_EXIT: u64 = 1 << 3;
        #[repr(C)]
        struct Info {
            mask: u64,
            others: [u32; 13],
            status: i32,
        }
        let mut info = Info { mask: PIDFD_INFO_EXIT, others: [0; 13], status: 0 };
        // SAFETY: the request names the 64 bytes that `Info` has.
        let answered = unsafe { libc::ioctl(self.fd.as_ref()?.as_raw_fd(), PIDFD_GET_INFO as _, &mut info) } == 0;
        (answered && info.mask & PIDFD_INFO_EXIT != 0).then(|| Exit::from_wait_status(info.status))
    }

    fn as_child(&self) -> Option<Exit> {
        // SAFETY: all zeroes is a valid `siginfo_t`, and `waitid` fills in the fields that are read.
        unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            libc::waitid(libc::P_PID, self.pid(), &mut info, libc::WEXITED | libc::WNOHANG | libc::WNOWAIT);
            match info.si_code {
                libc::CLD_EXITED => Some(Exit::Code(info.si_status())),
                libc::CLD_KILLED | libc::CLD_DUMPED => Some(Exit::Signal(info.si_status())),
                _ => None,
            }
        }
    }

    fn as_zombie(&self) -> Option<Exit> {
        let line = fs::read(format!("/proc/{}/stat", self.pid)).ok()?;
        let line = String::from_utf8_lossy(&line);
        let fields: Vec<&str> = line.rsplit_once(") ")?.1.split_whitespace().collect();
        let field = |number: usize| fields.get(number - 3).copied();
        // A first thread that has ended shows as a zombie while the others run.
        if !matches!((field(3)?, field(20)?), ("Z" | "X", "0" | "1")) {
            return None;
        }
        // The status reads 0 to those who may not trace the process, and then the wait channel does too.
        Some(if field(35)? == "0" { Exit::Unknown } else { Exit::from_wait_status(field(52)?.parse().ok()?) })
    }
}
