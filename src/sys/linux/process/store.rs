//! Holding the pidfds of many processes at the cost of two descriptors.

use std::collections::VecDeque;
use std::io;
use std::os::fd::AsFd;

use rustix::process::{Pid, Resource, getrlimit};

use super::Process;
use crate::sys::linux::socket::Socket;

/// Keeps pidfds queued in a socket pair as `SCM_RIGHTS` messages, where they take no entry in the descriptor table.
///
/// Once a process has been reaped, which is at once if its parent ignores SIGCHLD, only a pidfd opened
/// earlier still tells how it ended.
pub struct ProcessStore {
    sockets: [Socket; 2],
    pids: VecDeque<Option<Pid>>,
    capacity: usize,
}

impl ProcessStore {
    /// An empty store.
    pub fn new() -> io::Result<Self> {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        // A user cannot have more descriptors in flight than this limit, and the host may want to pass some.
        Ok(Self { sockets: Socket::pair()?, pids: VecDeque::new(), capacity: (limit / 8).min(256) as usize })
    }

    /// Adds a process, unless the store is full.
    pub fn keep(&mut self, process: &Process) {
        let has_space = self.pids.len() < self.capacity;
        if has_space && process.fd.as_ref().is_some_and(|fd| self.sockets[0].send(&[0], fd.as_fd()).is_ok()) {
            self.pids.push_back(process.pid);
        }
    }

    /// Keeps only the processes for which `wanted` returns true.
    pub fn retain(&mut self, mut wanted: impl FnMut(&Process) -> bool) {
        for pid in std::mem::take(&mut self.pids) {
            let process = Process { pid, fd: self.sockets[1].receive_fd().ok() };
            if wanted(&process) {
                self.keep(&process);
            }
        }
    }
}
