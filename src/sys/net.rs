//! Connections to servers. No step waits past its deadline or its interrupt, and none raises SIGPIPE.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use socket2::SockAddr;

use super::lock::Mutex;
use super::stream_socket::{Readiness, StreamSocket};
use super::{Deadline, Interrupt, fault, thread};

/// The longest time for which a wait on a socket does not check its interrupt.
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(250);

/// A deadline, with an interrupt that can end the wait sooner.
#[derive(Clone, Copy)]
pub struct CancellableDeadline<'a> {
    /// Past this, a wait fails with `TimedOut`.
    pub deadline: Deadline,
    /// Once this is raised, a wait fails with `ConnectionAborted`.
    pub interrupt: &'a Interrupt,
}

impl CancellableDeadline<'_> {
    /// When a wait should next check the interrupt. Fails if the wait must end now.
    fn next_check(self) -> io::Result<Deadline> {
        self.next_check_within(Interrupt::POLL_INTERVAL)
    }

    fn next_check_within(self, interval: Duration) -> io::Result<Deadline> {
        match (self.interrupt.raised(), self.deadline.passed()) {
            (true, _) => Err(ErrorKind::ConnectionAborted.into()),
            (_, true) => Err(ErrorKind::TimedOut.into()),
            _ => Ok(self.deadline.at_most(interval)),
        }
    }
}

/// The addresses of a name, or an address itself. It gives up after ten seconds.
pub fn addresses(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    let deadline = Deadline::after(Duration::from_secs(10));
    resolve(host, port, CancellableDeadline { deadline, interrupt: &Interrupt::default() })
}

/// The C library's resolver has no deadline, so it runs on a thread that can be abandoned.
fn resolve(host: &str, port: u16, limit: CancellableDeadline<'_>) -> io::Result<Vec<SocketAddr>> {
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
        answer.1.sleep(limit.next_check()?);
    }
}

/// A connected socket. Forked children do not inherit it, so they can neither read its replies nor keep it open.
#[derive(Debug)]
pub struct ClientSocket(StreamSocket);

impl ClientSocket {
    /// Tries the host's addresses in turn, and shares the time among them.
    pub fn tcp(host: &str, port: u16, limit: CancellableDeadline<'_>) -> io::Result<Self> {
        let addresses = resolve(host, port, limit)?;
        let mut outcome = Err(io::Error::other("the name has no address"));
        for (tried, &address) in addresses.iter().enumerate() {
            let share = limit.deadline.remaining().map(|left| left / (addresses.len() - tried) as u32);
            outcome = Self::connect(&address.into(), CancellableDeadline { deadline: Deadline::after(share), ..limit });
            if let Ok(stream) = &outcome {
                stream.0.options().set_tcp_nodelay(true)?;
                break;
            }
        }
        outcome
    }

    /// Connects to a Unix socket.
    pub fn unix(path: &Path, limit: CancellableDeadline<'_>) -> io::Result<Self> {
        Self::connect(&SockAddr::unix(path)?, limit)
    }

    fn connect(address: &SockAddr, limit: CancellableDeadline<'_>) -> io::Result<Self> {
        fault::check("sys.net.connect")?;
        let stream = Self(StreamSocket::new(address.domain())?);
        let socket = stream.0.options();
        loop {
            match stream.0.start_connect(address) {
                Ok(true) => break,
                Ok(false) => {
                    stream.wait(Readiness::Writable, limit)?;
                    socket.take_error()?.map_or(Ok(()), Err)?;
                    break;
                }
                // A Unix socket cannot be polled for space in its listener's backlog, so this sleeps and tries again.
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => _ = limit.interrupt.sleep(limit.next_check()?),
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

    /// Turns on TCP keep-alive, so that an idle connection fails 30 s after the other machine stops answering.
    pub fn keep_alive(&self) -> io::Result<()> {
        self.0.keep_alive()
    }

    fn wait(&self, readiness: Readiness, limit: CancellableDeadline<'_>) -> io::Result<()> {
        // The interval backs off, or hundreds of clients that wait for a slow server on their machine would starve it.
        let mut interval = Interrupt::POLL_INTERVAL;
        // Past the deadline it polls once more, in case the reply arrived while this process was stopped.
        let time = |interval| limit.next_check_within(interval).ok().and_then(Deadline::remaining).unwrap_or_default();
        while !self.0.is_ready(readiness, time(interval)) {
            limit.next_check()?;
            interval = (interval * 3).min(MAX_POLL_INTERVAL);
        }
        Ok(())
    }

    fn transfer(
        &self,
        readiness: Readiness,
        limit: CancellableDeadline<'_>,
        mut call: impl FnMut() -> io::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            match call() {
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => self.wait(readiness, limit)?,
                done => return done,
            }
        }
    }

    /// Waits for at least one byte, and reads those that have arrived. 0 means that the peer has closed.
    pub fn receive(&self, buffer: &mut [u8], limit: CancellableDeadline<'_>) -> io::Result<usize> {
        fault::check("sys.net.receive")?;
        self.transfer(Readiness::Readable, limit, || self.0.receive(buffer))
    }

    /// Waits until at least one byte can be written, and writes as much as the send buffer takes.
    pub fn send(&self, bytes: &[u8], limit: CancellableDeadline<'_>) -> io::Result<usize> {
        fault::check("sys.net.send")?;
        self.transfer(Readiness::Writable, limit, || self.0.send(bytes))
    }

    /// Waits until there is something to read, or the peer has closed. A signal makes it return false early.
    pub fn await_input(&self, within: Duration) -> bool {
        self.0.is_ready(Readiness::Readable, within)
    }

    /// Whether the peer has neither sent anything nor closed.
    pub fn is_quiet(&self) -> bool {
        !self.0.is_ready(Readiness::Readable, Duration::ZERO)
    }
}
