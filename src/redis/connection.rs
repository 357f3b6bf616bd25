//! One connection to one server.
//!
//! The `redis` crate's connections are not used. They time each system call and not the whole command, cannot be
//! interrupted, and stay open in forked children.

use std::fmt;
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use redis::{ServerError, Value};
use rustls::{ClientConfig, ClientConnection};

use super::resp::{read_value, write_commands};
use super::{Node, RedisSettings};
use crate::sys::net::{CancellableDeadline, ClientSocket};
use crate::sys::{Deadline, Interrupt};

/// The timeout restarts after this many bytes, so that a large value is not mistaken for an outage.
const BYTES_PER_TIMEOUT: usize = 1 << 20;
const TOO_MANY_CLIENTS: &str = "max number of clients";

/// Why a command has no result.
#[derive(Debug)]
pub enum CommandError {
    /// The connection is in an unknown state, and is never used again: a late reply would answer the next command.
    Broken(io::Error),
    /// The server replied with an error.
    Refused(ServerError),
}

impl From<io::Error> for CommandError {
    fn from(cause: io::Error) -> Self {
        Self::Broken(cause)
    }
}

impl fmt::Display for CommandError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Broken(cause) => cause.fmt(f),
            Self::Refused(refusal) => write!(f, "it said {} {}", refusal.code(), refusal.details().unwrap_or_default()),
        }
    }
}

/// A socket under one command's deadline.
struct TimedSocket<'a> {
    stream: &'a ClientSocket,
    wait: CancellableDeadline<'a>,
    timeout: Duration,
    transferred: usize,
}

impl TimedSocket<'_> {
    fn count(&mut self, transferred: io::Result<usize>) -> io::Result<usize> {
        let transferred = transferred.map_err(|cause| explain_timeout(cause, self.timeout))?;
        self.transferred += transferred;
        if self.transferred >= BYTES_PER_TIMEOUT {
            (self.transferred, self.wait.deadline) = (0, Deadline::after(self.timeout));
        }
        Ok(transferred)
    }
}

impl Read for TimedSocket<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.count(self.stream.receive(buffer, self.wait))
    }
}

impl Write for TimedSocket<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.count(self.stream.send(bytes, self.wait))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn explain_timeout(cause: io::Error, timeout: Duration) -> io::Error {
    if cause.kind() == ErrorKind::TimedOut {
        io::Error::new(ErrorKind::TimedOut, format!("no answer within timeout={timeout:?}"))
    } else {
        cause
    }
}

/// Reads `count` replies and returns the last. It stops at the first error reply, and returns that.
pub(super) fn receive(from: impl Read, count: usize) -> io::Result<Value> {
    let mut from = BufReader::new(from);
    for _ in 1..count {
        if let refusal @ Value::ServerError(_) = read_value(&mut from)? {
            return Ok(refusal);
        }
    }
    read_value(&mut from)
}

trait Duplex: Read + Write {}

impl<T: Read + Write> Duplex for T {}

/// A connection that has authenticated and selected its database.
pub(super) struct Connection {
    stream: ClientSocket,
    tls: Option<Box<ClientConnection>>,
    timeout: Duration,
    /// Whether it is TCP and nothing has been answered yet, so that the scheme may be the wrong one.
    is_unconfirmed: bool,
}

impl Connection {
    pub fn open(
        node: &Node,
        settings: &RedisSettings,
        tls: Option<Arc<ClientConfig>>,
        interrupt: &Interrupt,
    ) -> Result<Self, CommandError> {
        let wait = CancellableDeadline { deadline: Deadline::after(settings.timeout), interrupt };
        let (stream, tls) = match node {
            Node::Unix(path) => (ClientSocket::unix(path, wait), None),
            Node::Tcp(host, port) => {
                let start = |config| {
                    let name = host.clone().try_into().map_err(io::Error::other)?;
                    ClientConnection::new(config, name).map(Box::new).map_err(io::Error::other)
                };
                (ClientSocket::tcp(host, *port, wait), tls.map(start).transpose()?)
            }
        };
        let stream = stream.map_err(|cause| explain_timeout(cause, settings.timeout))?;
        // A NAT gateway drops an idle connection without telling either end. The option fails on a Unix socket.
        let _ = stream.keep_alive();
        let mut connection =
            Self { stream, tls, timeout: settings.timeout, is_unconfirmed: matches!(node, Node::Tcp(..)) };
        let mut prepare = |command: &[&[u8]], what: &str| match connection.run(command, interrupt) {
            // Only the code is kept: a server that does not know a command repeats its arguments.
            Err(CommandError::Refused(refusal)) if refusal.code() != "BUSY" => {
                let refusal = format!("it refused {what} ({})", refusal.code());
                Err(io::Error::new(ErrorKind::PermissionDenied, refusal).into())
            }
            done => done.map(drop),
        };
        let password = settings.url.password.as_deref().unwrap_or_default().as_encoded_bytes();
        match &settings.url.user {
            Some(user) => prepare(&[b"AUTH", user.as_encoded_bytes(), password], "the user and password")?,
            None if !password.is_empty() => prepare(&[b"AUTH", password], "the password")?,
            None => {}
        }
        if settings.url.database != 0 {
            prepare(&[b"SELECT", settings.url.database.to_string().as_bytes()], "the database's number")?;
        }
        Ok(connection)
    }

    /// Runs `work` on the socket, through TLS if that is in use, under one command's timeout.
    fn with_socket<T>(
        &mut self,
        interrupt: &Interrupt,
        work: impl FnOnce(&mut dyn Duplex) -> io::Result<T>,
    ) -> io::Result<T> {
        let wait = CancellableDeadline { deadline: Deadline::after(self.timeout), interrupt };
        let mut socket = TimedSocket { stream: &self.stream, wait, timeout: self.timeout, transferred: 0 };
        match &mut self.tls {
            None => work(&mut socket),
            Some(tls) => work(&mut rustls::Stream::new(&mut **tls, &mut socket)),
        }
    }

    /// Sends a command whose reply `read_some` will bring.
    pub fn send(&mut self, command: &[&[u8]], interrupt: &Interrupt) -> io::Result<()> {
        self.with_socket(interrupt, |socket| write_commands(socket, &[command]))
    }

    /// Reads what the server has pushed, or `None` if nothing comes in time. `Some(0)` is the end of the stream.
    pub fn read_some(&mut self, into: &mut [u8], within: Duration, interrupt: &Interrupt) -> io::Result<Option<usize>> {
        let decrypted = self.tls.as_ref().is_some_and(|tls| !tls.wants_read());
        if !decrypted && !self.stream.await_input(within) {
            return Ok(None);
        }
        match self.with_socket(interrupt, |socket| socket.read(into)) {
            Err(cause) if cause.kind() == ErrorKind::TimedOut => Ok(None),
            read => read.map(Some),
        }
    }

    pub fn run(&mut self, command: &[&[u8]], interrupt: &Interrupt) -> Result<Value, CommandError> {
        self.run_all(&[command], interrupt)
    }

    /// Sends the commands together, and gives the last one's reply.
    pub fn run_all(&mut self, commands: &[&[&[u8]]], interrupt: &Interrupt) -> Result<Value, CommandError> {
        let reply = self.with_socket(interrupt, |socket| {
            write_commands(&mut *socket, commands).and_then(|()| receive(socket, commands.len()))
        });
        self.check_reply(reply)
    }

    /// Sends a query and a command together, and reads both replies even if one is an error.
    pub fn run_after(
        &mut self,
        query: &[&[u8]],
        answer: &mut Value,
        command: &[&[u8]],
        interrupt: &Interrupt,
    ) -> Result<Value, CommandError> {
        let reply = self.with_socket(interrupt, |socket| {
            write_commands(&mut *socket, &[query, command])?;
            let mut from = BufReader::new(socket);
            *answer = read_value(&mut from)?;
            read_value(&mut from)
        });
        self.check_reply(reply)
    }

    fn check_reply(&mut self, reply: io::Result<Value>) -> Result<Value, CommandError> {
        let reply = reply.map_err(|cause| self.with_remedy(cause))?;
        self.is_unconfirmed = false;
        match reply {
            // This comes in place of any command's reply, and the server then hangs up.
            Value::ServerError(refusal) if refusal.details().is_some_and(|why| why.starts_with(TOO_MANY_CLIENTS)) => {
                Err(io::Error::other(CommandError::Refused(refusal).to_string()).into())
            }
            Value::ServerError(refusal) => Err(CommandError::Refused(refusal)),
            value => Ok(value),
        }
    }

    fn with_remedy(&self, cause: io::Error) -> io::Error {
        use ErrorKind::{BrokenPipe, ConnectionReset, TimedOut, UnexpectedEof};
        let unanswered =
            self.is_unconfirmed && matches!(cause.kind(), BrokenPipe | ConnectionReset | TimedOut | UnexpectedEof);
        let text = cause.to_string();
        io::Error::other(match self.tls {
            None if unanswered => format!("{text}; if the server needs TLS, the scheme is rediss://"),
            Some(_) if unanswered => format!("{text}; if the server does not use TLS, the scheme is redis://"),
            // rustls has no variant for this, and passes on its verifier's name for it.
            Some(_) if text.contains("CaUsedAsEndEntity") => "the server's certificate is an authority's (CA:TRUE); \
                give the server one with basicConstraints=CA:FALSE, and name its signer in ca_file"
                .to_owned(),
            Some(_) if text.contains("UnknownIssuer") => {
                "the server's certificate is signed by an unknown authority; name that one in ca_file".to_owned()
            }
            _ => return cause,
        })
    }

    /// False if the server has hung up, as it does on a restart or with an idle client.
    pub fn is_usable(&self) -> bool {
        self.stream.is_quiet()
    }
}
