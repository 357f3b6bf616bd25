//! A server's side of TCP: one thread serves many connections, and no call but `Poller::wait` blocks.

use std::io::{self, ErrorKind};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::time::Duration;

use socket2::{Domain, SockRef, Socket, Type};

use super::checked;
use super::fork::PrivateFd;
use super::net::Stream;
use super::waker::Waker;

/// A listening socket, which forked children do not have.
pub struct Listener(PrivateFd);

impl Listener {
    /// Listens, even if connections to an earlier server on this port are still closing.
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let open = || Ok(Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?.into());
        let listener = Self(PrivateFd::open(open)?);
        let socket = SockRef::from(&listener.0);
        socket.set_reuse_address(true)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.bind(&address.into())?;
        socket.listen(i32::MAX)?;
        Ok(listener)
    }

    /// Where it listens, with the port that the kernel chose.
    pub fn address(&self) -> io::Result<SocketAddr> {
        SockRef::from(&self.0).local_addr()?.as_socket().ok_or_else(|| ErrorKind::InvalidData.into())
    }

    /// A connection that is waiting, or `WouldBlock`.
    pub fn accept(&self) -> io::Result<Accepted> {
        let socket = SockRef::from(&self.0);
        let stream =
            Stream(PrivateFd::open(|| Ok(socket.accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK)?.0.into()))?);
        SockRef::from(&stream.0).set_tcp_nodelay(true)?;
        stream.keep_alive()?;
        Ok(Accepted(stream))
    }

    /// Refuses further connections, where the kernel heeds that. It need not wake a `Poller`.
    pub fn shut_down(&self) {
        let _ = SockRef::from(&self.0).shutdown(Shutdown::Both);
    }
}

/// A client's connection. Its calls give `WouldBlock` where they would wait.
pub struct Accepted(Stream);

impl Accepted {
    /// Reads what has come. 0 is the end.
    pub fn receive(&self, buffer: &mut [u8]) -> io::Result<usize> {
        // SAFETY: the buffer is writable for its length.
        checked(unsafe { libc::recv(self.0.0.as_raw_fd(), buffer.as_mut_ptr().cast(), buffer.len(), 0) })
            .map(isize::unsigned_abs)
    }

    /// Writes what there is room for.
    pub fn send(&self, parts: &[io::IoSlice<'_>]) -> io::Result<usize> {
        SockRef::from(&self.0.0).send_vectored_with_flags(parts, libc::MSG_NOSIGNAL)
    }

    /// Tells the client that nothing more will come.
    pub fn finish(&self) {
        let _ = SockRef::from(&self.0.0).shutdown(Shutdown::Write);
    }
}

/// Tells which of many sockets are ready, by the numbers that they were given.
pub struct Poller(PrivateFd);

impl Poller {
    /// Watches nothing yet.
    pub fn new() -> io::Result<Self> {
        // SAFETY: a new descriptor is ours alone.
        PrivateFd::open(|| unsafe { Ok(OwnedFd::from_raw_fd(checked(libc::epoll_create1(libc::EPOLL_CLOEXEC))?)) })
            .map(Self)
    }

    fn control(&self, operation: i32, fd: &PrivateFd, events: i32, number: u64) -> io::Result<()> {
        let mut event = libc::epoll_event { events: events as u32, u64: number };
        // SAFETY: the struct is valid for the call.
        checked(unsafe { libc::epoll_ctl(self.0.as_raw_fd(), operation, fd.as_raw_fd(), &mut event) }).map(drop)
    }

    /// Reports each new connection once, so that one which cannot be accepted yet does not make the server spin.
    pub fn add_listener(&self, listener: &Listener, number: u64) -> io::Result<()> {
        self.control(libc::EPOLL_CTL_ADD, &listener.0, libc::EPOLLIN | libc::EPOLLET, number)
    }

    /// Reports the waker once it has been woken.
    pub fn add_waker(&self, waker: &Waker, number: u64) -> io::Result<()> {
        self.control(libc::EPOLL_CTL_ADD, &waker.0, libc::EPOLLIN, number)
    }

    /// Reports the connection for as long as it has input, until it is dropped.
    pub fn add(&self, client: &Accepted, number: u64) -> io::Result<()> {
        self.control(libc::EPOLL_CTL_ADD, &client.0.0, libc::EPOLLIN, number)
    }

    /// Sets whether the connection is also reported when it has room for output.
    pub fn watch_writable(&self, client: &Accepted, number: u64, wanted: bool) -> io::Result<()> {
        let events = libc::EPOLLIN | if wanted { libc::EPOLLOUT } else { 0 };
        self.control(libc::EPOLL_CTL_MOD, &client.0.0, events, number)
    }

    /// The numbers of the sockets that are ready, as soon as any is.
    pub fn wait(&self, within: Duration) -> impl Iterator<Item = u64> + use<> {
        let mut events = [libc::epoll_event { events: 0, u64: 0 }; 256];
        let milliseconds = within.as_millis() as i32;
        // SAFETY: the array is writable for its length.
        let count = unsafe { libc::epoll_wait(self.0.as_raw_fd(), events.as_mut_ptr(), 256, milliseconds) };
        events.into_iter().take(count.max(0) as usize).map(|event| event.u64)
    }
}
