//! Running a command to its end, and keeping a bounded part of what it prints.

use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};

use super::Exit;
use super::spawn::{Command, pipe};
use crate::sys::Deadline;
use crate::sys::linux::errno::uninterrupted;
use crate::sys::linux::poll::{NO_FD, PollFlags};
use crate::sys::linux::private_fd::PrivateFd;

/// How much is kept of a stream's start, and also of its end.
const KEPT_BYTES: usize = 512 << 10;

/// A command's exit status and output.
#[derive(Debug)]
pub struct Finished {
    /// `None` if it was killed at the deadline.
    pub exit: Option<Exit>,
    /// Its standard output.
    pub output: Vec<u8>,
    /// Its standard error.
    pub errors: Vec<u8>,
}

struct PipeReader {
    fd: Option<PrivateFd>,
    kept: Vec<u8>,
    left_out: usize,
}

impl PipeReader {
    fn raw(&self) -> RawFd {
        self.fd.as_ref().map_or(NO_FD, PrivateFd::as_raw_fd)
    }

    /// Reads at most a pipe's capacity, so that a writer that never pauses cannot make the caller miss its deadline.
    fn drain(&mut self) {
        let mut buffer = vec![0_u8; 64 << 10];
        for _ in 0..16 {
            let Some(fd) = &self.fd else { break };
            match uninterrupted(|| rustix::io::read(fd, &mut buffer[..])) {
                Ok(0) => self.fd = None,
                Ok(count) => self.kept.extend(&buffer[..count]),
                Err(_) => break,
            }
        }
        let excess = self.kept.len().saturating_sub(2 * KEPT_BYTES);
        if excess > 0 {
            self.kept.drain(KEPT_BYTES..KEPT_BYTES + excess);
            self.left_out += excess;
        }
    }

    fn finish(mut self) -> Vec<u8> {
        if self.left_out > 0 {
            self.kept.splice(KEPT_BYTES..KEPT_BYTES, format!("\n[{} bytes left out]\n", self.left_out).bytes());
        }
        self.kept
    }
}

impl Command {
    /// Runs until the program ends or the deadline passes, then kills whatever is left of its process group.
    pub fn run(&self, deadline: Deadline) -> io::Result<Finished> {
        let ([output, its_output], [errors, its_errors]) = (pipe()?, pipe()?);
        let child = self.spawn(&[(its_output.as_fd(), 1), (its_errors.as_fd(), 2)])?;
        drop((its_output, its_errors));
        let mut streams = [output, errors].map(|fd| PipeReader { fd: Some(fd), kept: Vec::new(), left_out: 0 });
        loop {
            // This does not wait for the pipes to close, since a daemon that the program started may keep them open.
            let exit = child.process().exit();
            streams.iter_mut().for_each(PipeReader::drain);
            if exit.is_some() || deadline.passed() {
                let [output, errors] = streams.map(PipeReader::finish);
                return Ok(Finished { exit, output, errors });
            }
            child.process().wait_for_exit_or(streams.each_ref().map(PipeReader::raw), PollFlags::IN, deadline);
        }
    }
}
