//! A server's side of TCP: one thread serves many connections, and only [`Poller::wait`] blocks.

use std::io::{self, ErrorKind};
use std::net::{Shutdown, SocketAddr};
use std::time::Duration;

use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};
use rustix::net::{SocketFlags, accept_with};
use socket2::Domain;

use super::private_fd::{PrivateFd, TryAsFd};
use super::stream_socket::StreamSocket;
use super::waker::Waker;

/// A listening socket, which forked children do not inherit.
pub struct Listener(StreamSocket);

impl Listener {
    /// Listens, even if connections to an earlier server on this port are still closing.
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let listener = Self(StreamSocket::new(Domain::for_address(address))?);
        let socket = listener.0.options();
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
        self.0.options().local_addr()?.as_socket().ok_or_else(|| ErrorKind::InvalidData.into())
    }

    /// The next pending connection, or `WouldBlock`.
    pub fn accept(&self) -> io::Result<Accepted> {
        let accept = || Ok(accept_with(self.0.0.try_as_fd()?, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK)?);
        let socket = StreamSocket(PrivateFd::open(accept)?);
        socket.options().set_tcp_nodelay(true)?;
        socket.keep_alive()?;
        Ok(Accepted(socket))
    }

    /// Refuses further connections, if the kernel supports that. It may not wake a [`Poller`].
    pub fn shut_down(&self) {
        let _ = self.0.options().shutdown(Shutdown::Both);
    }
}

/// A client's connection. Its calls give `WouldBlock` where they would wait.
pub struct Accepted(StreamSocket);

impl Accepted {
    /// Reads the bytes that have arrived. 0 means that the client has closed.
    pub fn receive(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.receive(buffer)
    }

    /// Writes as much as the send buffer takes.
    pub fn send(&self, parts: &[io::IoSlice<'_>]) -> io::Result<usize> {
        self.0.options().send_vectored_with_flags(parts, libc::MSG_NOSIGNAL)
    }

    /// Shuts down the writing half, so that the client reads the end of the stream.
    pub fn finish(&self) {
        let _ = self.0.options().shutdown(Shutdown::Write);
    }
}

/// An epoll set. It reports each ready socket by the token with which it was added.
pub struct Poller(PrivateFd);

impl Poller {
    /// An empty set.
    pub fn new() -> io::Result<Self> {
        PrivateFd::open(|| Ok(epoll::create(CreateFlags::CLOEXEC)?)).map(Self)
    }

    fn register(&self, fd: &PrivateFd, token: u64, events: EventFlags) -> io::Result<()> {
        Ok(epoll::add(self.0.try_as_fd()?, fd.try_as_fd()?, EventData::new_u64(token), events)?)
    }

    /// The listener is edge-triggered, so that a connection that cannot be accepted yet does not make the server spin.
    pub fn add_listener(&self, listener: &Listener, token: u64) -> io::Result<()> {
        self.register(&listener.0.0, token, EventFlags::IN | EventFlags::ET)
    }

    /// Reports the waker once it has been woken.
    pub fn add_waker(&self, waker: &Waker, token: u64) -> io::Result<()> {
        self.register(&waker.0, token, EventFlags::IN)
    }

    /// Reports the connection whenever it is readable, until it is dropped.
    pub fn add(&self, client: &Accepted, token: u64) -> io::Result<()> {
        self.register(&client.0.0, token, EventFlags::IN)
    }

    /// Sets whether the connection is also reported when it is writable.
    pub fn watch_writable(&self, client: &Accepted, token: u64, wanted: bool) -> io::Result<()> {
        let events = if wanted { EventFlags::IN | EventFlags::OUT } else { EventFlags::IN };
        Ok(epoll::modify(self.0.try_as_fd()?, client.0.0.try_as_fd()?, EventData::new_u64(token), events)?)
    }

    /// The tokens of the sockets that are ready, as soon as any is. The timeout is rounded down to milliseconds.
    pub fn wait(&self, within: Duration) -> impl Iterator<Item = u64> + use<> {
        let mut events = [Event { flags: EventFlags::empty(), data: EventData::new_u64(0) }; 256];
        let timeout = Timespec { tv_sec: within.as_secs() as _, tv_nsec: (within.subsec_millis() * 1_000_000).into() };
        let count = self.0.try_as_fd().and_then(|fd| epoll::wait(fd, &mut events, Some(&timeout))).unwrap_or(0);
        events.into_iter().take(count).map(|event| { event.data }.u64())
    }
}
