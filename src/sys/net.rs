//! Connections to servers. No step waits past its deadline or its interrupt, and none raises SIGPIPE.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use socket2::{SockAddr, SockRef, Socket, TcpKeepalive, Type};

use super::fork::PrivateFd;
use super::lock::Mutex;
use super::{Deadline, Interrupt, fault, thread, uninterrupted};

const LONGEST_STRETCH: Duration = Duration::from_millis(250);

/// When to stop waiting.
#[derive(Clone, Copy)]
pub struct CancellableDeadline<'a> {
    /// Past this, a wait fails with `TimedOut`.
    pub deadline: Deadline,
    /// Once this is raised, a wait fails with `ConnectionAborted`.
    pub interrupt: &'a Interrupt,
}

impl CancellableDeadline<'_> {
    /// The end of the next stretch of waiting, if there may be one.
    fn next_look(self) -> io::Result<Deadline> {
        self.next_look_within(Interrupt::POLL_INTERVAL)
    }

    fn next_look_within(self, stretch: Duration) -> io::Result<Deadline> {
        match (self.interrupt.raised(), self.deadline.passed()) {
            (true, _) => Err(ErrorKind::ConnectionAborted.into()),
            (_, true) => Err(ErrorKind::TimedOut.into()),
            _ => Ok(self.deadline.at_most(stretch)),
        }
    }
}

/// The addresses of a name, or an address itself. It gives up after ten seconds.
pub fn addresses(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    let deadline = Deadline::after(Duration::from_secs(10));
    resolve(host, port, CancellableDeadline { deadline, interrupt: &Interrupt::default() })
}

/// The C library's resolver has no deadline, so it runs on a thread that can be left behind.
fn resolve(host: &str, port: u16, patience: CancellableDeadline<'_>) -> io::Result<Vec<SocketAddr>> {
    if let Ok(address) = host.parse::<IpAddr>() {
        return Ok(vec![(address, port).into()]);
    }
    let answer = Arc::new((Mutex::new(None), Interrupt::default()));
    let (name, shared) = ((host.to_owned(), port), answer.clone());
    thread::spawn(c"stoker-resolve", move || {
        let addresses = name.to_socket_addrs().map(Vec::from_iter);
        *shared.0.lock() = Some(addresses);
        shared.1.raise();
    })?;
    loop {
        if let Some(addresses) = answer.0.lock().take() {
            return addresses;
        }
        answer.1.sleep(patience.next_look()?);
    }
}

/// A connected socket. Forked children do not have it, so they can neither read its replies nor keep it open.
#[derive(Debug)]
pub struct Stream(pub(super) PrivateFd);

impl Stream {
    /// Tries the host's addresses in turn, and shares the time among them.
    pub fn tcp(host: &str, port: u16, patience: CancellableDeadline<'_>) -> io::Result<Self> {
        let addresses = resolve(host, port, patience)?;
        let mut outcome = Err(io::Error::other("the name has no address"));
        for (tried, &address) in addresses.iter().enumerate() {
            let share = patience.deadline.remaining().map(|left| left / (addresses.len() - tried) as u32);
            outcome =
                Self::connect(&address.into(), CancellableDeadline { deadline: Deadline::after(share), ..patience });
            if let Ok(stream) = &outcome {
                SockRef::from(&stream.0).set_tcp_nodelay(true)?;
                break;
            }
        }
        outcome
    }

    /// Connects to a Unix socket.
    pub fn unix(path: &Path, patience: CancellableDeadline<'_>) -> io::Result<Self> {
        Self::connect(&SockAddr::unix(path)?, patience)
    }

    fn connect(address: &SockAddr, patience: CancellableDeadline<'_>) -> io::Result<Self> {
        fault::check("sys.net.connect")?;
        let domain = address.domain();
        let stream = Self(PrivateFd::open(|| Ok(Socket::new(domain, Type::STREAM.nonblocking(), None)?.into()))?);
        let socket = SockRef::from(&stream.0);
        loop {
            match socket.connect(address) {
                Ok(()) => break,
                Err(cause) if cause.raw_os_error() == Some(libc::EINPROGRESS) => {
                    stream.wait(libc::POLLOUT, patience)?;
                    socket.take_error()?.map_or(Ok(()), Err)?;
                    break;
                }
                // A Unix socket whose queue is full gives no sign when there is room again.
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => {
                    _ = patience.interrupt.sleep(patience.next_look()?)
                }
                Err(cause) => return Err(cause),
            }
        }
        // Trying a local port that nobody listens on can, by chance, connect a socket to itself.
        if !address.is_unix() && socket.local_addr()? == *address {
            socket.set_linger(Some(Duration::ZERO))?;
            return Err(ErrorKind::ConnectionRefused.into());
        }
        Ok(stream)
    }

    /// Has the kernel end an idle TCP connection 30 s after the other machine vanishes. A stopped process's kernel
    /// still answers for it.
    pub fn keep_alive(&self) -> io::Result<()> {
        let probes = TcpKeepalive::new().with_time(Duration::from_secs(10)).with_interval(Duration::from_secs(5));
        SockRef::from(&self.0).set_tcp_keepalive(&probes.with_retries(4))
    }

    fn is_ready(&self, events: i16, within: Duration) -> bool {
        let mut watched = libc::pollfd { fd: self.0.as_raw_fd(), events, revents: 0 };
        // SAFETY: there is one writable struct. A signal makes this return early, and callers loop.
        unsafe { libc::poll(&mut watched, 1, within.as_micros().div_ceil(1000) as i32) > 0 }
    }

    fn wait(&self, events: i16, patience: CancellableDeadline<'_>) -> io::Result<()> {
        // The stretches grow, or hundreds of clients that wait for a slow server on their own machine would starve it.
        let mut stretch = Interrupt::POLL_INTERVAL;
        // The last look is for a process that was stopped past its deadline while the answer arrived.
        let time = |stretch| patience.next_look_within(stretch).ok().and_then(Deadline::remaining).unwrap_or_default();
        while !self.is_ready(events, time(stretch)) {
            patience.next_look()?;
            stretch = (stretch * 3).min(LONGEST_STRETCH);
        }
        Ok(())
    }

    fn transfer(
        &self,
        events: i16,
        patience: CancellableDeadline<'_>,
        mut call: impl FnMut(i32) -> isize,
    ) -> io::Result<usize> {
        loop {
            match uninterrupted(|| call(self.0.as_raw_fd())) {
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => self.wait(events, patience)?,
                done => return done.map(isize::unsigned_abs),
            }
        }
    }

    /// Reads what has come, waiting for at least a byte. 0 is the end.
    pub fn receive(&self, buffer: &mut [u8], patience: CancellableDeadline<'_>) -> io::Result<usize> {
        fault::check("sys.net.receive")?;
        // SAFETY: the buffer is writable for its length.
        self.transfer(libc::POLLIN, patience, |fd| unsafe {
            libc::recv(fd, buffer.as_mut_ptr().cast(), buffer.len(), 0)
        })
    }

    /// Writes what there is room for, waiting for room for at least a byte.
    pub fn send(&self, bytes: &[u8], patience: CancellableDeadline<'_>) -> io::Result<usize> {
        fault::check("sys.net.send")?;
        // SAFETY: the buffer is readable for its length.
        let send = |fd| unsafe { libc::send(fd, bytes.as_ptr().cast(), bytes.len(), libc::MSG_NOSIGNAL) };
        self.transfer(libc::POLLOUT, patience, send)
    }

    /// Waits until there is something to read, or the end. A signal makes it return false early.
    pub fn await_input(&self, within: Duration) -> bool {
        self.is_ready(libc::POLLIN, within)
    }

    /// Whether the other end has neither sent anything nor hung up.
    pub fn is_quiet(&self) -> bool {
        !self.is_ready(libc::POLLIN, Duration::ZERO)
    }
}
