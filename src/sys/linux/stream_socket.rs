//! One end of a TCP or Unix stream connection. Its calls give `WouldBlock` where they would wait.

use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};
use socket2::{Domain, SockAddr, SockRef, Socket, TcpKeepalive, Type};

use super::errno::{is_one_of, uninterrupted};
use super::poll::{PollFlags, poll_once};
use super::private_fd::{PrivateFd, TryAsFd};

/// The state of a socket that a caller waits for.
#[derive(Clone, Copy)]
pub enum Readiness {
    Readable,
    Writable,
}

/// A non-blocking socket that forked children do not inherit.
#[derive(Debug)]
pub struct StreamSocket(pub(super) PrivateFd);

impl StreamSocket {
    /// A socket that is not yet connected or bound.
    pub fn new(domain: Domain) -> io::Result<Self> {
        PrivateFd::open(|| Ok(Socket::new(domain, Type::STREAM.nonblocking(), None)?.into())).map(Self)
    }

    /// Gives access to its options and addresses.
    pub fn options(&self) -> SockRef<'_> {
        SockRef::from(&self.0)
    }

    /// Returns true if it connected at once. Otherwise it becomes writable when the attempt ends.
    pub fn start_connect(&self, address: &SockAddr) -> io::Result<bool> {
        match self.options().connect(address) {
            Err(cause) if is_one_of(&cause, &[Errno::INPROGRESS]) => Ok(false),
            result => result.map(|()| true),
        }
    }

    /// Has the kernel close an idle TCP connection 30 s after the other machine stops answering. A peer that is only
    /// stopped is not affected, since its kernel still answers.
    pub fn keep_alive(&self) -> io::Result<()> {
        let probes = TcpKeepalive::new().with_time(Duration::from_secs(10)).with_interval(Duration::from_secs(5));
        self.options().set_tcp_keepalive(&probes.with_retries(4))
    }

    /// Waits until it is ready, for at most `within`. A signal makes it return false early.
    pub fn is_ready(&self, readiness: Readiness, within: Duration) -> bool {
        let events = match readiness {
            Readiness::Readable => PollFlags::IN,
            Readiness::Writable => PollFlags::OUT,
        };
        poll_once([(self.0.as_raw_fd(), events)], within.as_micros().div_ceil(1000) as i32)
    }

    /// Reads the bytes that have arrived. 0 means that the peer has closed.
    pub fn receive(&self, buffer: &mut [u8]) -> io::Result<usize> {
        uninterrupted(|| net::recv(self.0.try_as_fd()?, &mut *buffer, RecvFlags::empty())).map(|(count, _)| count)
    }

    /// Writes as much as the send buffer takes.
    pub fn send(&self, bytes: &[u8]) -> io::Result<usize> {
        uninterrupted(|| net::send(self.0.try_as_fd()?, bytes, SendFlags::NOSIGNAL))
    }
}
