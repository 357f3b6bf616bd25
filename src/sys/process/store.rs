//! Remembering many processes with two descriptors.

use std::collections::VecDeque;
use std::io;
use std::os::fd::AsFd;

use super::Process;
use crate::sys::socket::Socket;

/// Keeps the descriptors of processes in flight on a socket of our own, where they take no place in the table.
///
/// Once a process has been reaped, which is at once if its parent ignores SIGCHLD, only a descriptor opened
/// earlier still tells how it ended.
pub struct ProcessStore {
    sockets: [Socket; 2],
    pids: VecDeque<i32>,
    most: usize,
}

impl ProcessStore {
    /// No process is remembered yet.
    pub fn new() -> io::Result<Self> {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: there is room for the limit.
        unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) };
        // A user cannot have more descriptors in flight than this limit, and the host may want to pass some.
        Ok(Self { sockets: Socket::pair()?, pids: VecDeque::new(), most: (limit.rlim_cur / 8).min(256) as usize })
    }

    /// Remembers a process, if there is room.
    pub fn keep(&mut self, process: &Process) {
        let room = self.pids.len() < self.most;
        if room && process.fd.as_ref().is_some_and(|fd| self.sockets[0].send(&[0], fd.as_fd()).is_ok()) {
            self.pids.push_back(process.pid);
        }
    }

    /// Shows each process to `wanted`, and forgets those for which it returns false.
    pub fn retain(&mut self, mut wanted: impl FnMut(&Process) -> bool) {
        for pid in std::mem::take(&mut self.pids) {
            let process = Process { pid, fd: self.sockets[1].receive_fd().ok() };
            if wanted(&process) {
                self.keep(&process);
            }
        }
    }
}
