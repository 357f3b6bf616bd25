//! One connection to one server.
//!
//! The `redis` crate parses the replies, over a socket of ours. Its own sockets time each system call and not the
//! command, cannot be interrupted, stay open in forked children, and allocate for a large value infallibly.

use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use redis::{Parser, ServerError, Value};
use rustls::{ClientConfig, ClientConnection};

use super::{Node, Settings};
use crate::sys::net::{Patience, Stream};
use crate::sys::{Deadline, Interrupt};

/// Moving this many bytes restarts the clock, so that a large value is not taken for an outage.
const PROGRESS: usize = 1 << 20;

/// Why a command has no result.
#[derive(Debug)]
pub enum Fault {
    /// The connection is in an unknown state, and is never used again: a late reply would answer the next command.
    Broken(io::Error),
    /// The server said no.
    Refused(ServerError),
}

impl From<io::Error> for Fault {
    fn from(cause: io::Error) -> Self {
        Self::Broken(cause)
    }
}

/// A socket under one command's deadline.
struct Timed<'a> {
    stream: &'a Stream,
    patience: Patience<'a>,
    timeout: Duration,
    moved: usize,
}

impl Timed<'_> {
    fn count(&mut self, moved: io::Result<usize>) -> io::Result<usize> {
        let moved = moved.map_err(|cause| explain_timeout(cause, self.timeout))?;
        self.moved += moved;
        if self.moved >= PROGRESS {
            (self.moved, self.patience.deadline) = (0, Deadline::after(self.timeout));
        }
        Ok(moved)
    }
}

impl Read for Timed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.count(self.stream.receive(buffer, self.patience))
    }
}

impl Write for Timed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.count(self.stream.send(bytes, self.patience))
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

fn send(to: impl Write, command: &[&[u8]]) -> io::Result<()> {
    let mut to = BufWriter::new(to);
    let mut write = || {
        write!(to, "*{}\r\n", command.len())?;
        for word in command {
            write!(to, "${}\r\n", word.len())?;
            to.write_all(word)?;
            to.write_all(b"\r\n")?;
        }
        to.flush()
    };
    let written = write();
    // Dropping the writer would try once more to send what is left.
    let _ = to.into_parts();
    written
}

fn receive(from: impl Read) -> io::Result<Value> {
    let not_redis =
        || io::Error::other("its answer is not in Redis's protocol; check the port, and redis:// or rediss://");
    let mut from = BufReader::new(from);
    match from.fill_buf()?.first() {
        None => return Err(io::Error::other("the server hung up; if it needs TLS, the scheme is rediss://")),
        Some(b'$') => {}
        Some(b'+' | b'-' | b':' | b'*') => return Parser::new().parse_value(from).map_err(io::Error::other),
        Some(_) => return Err(not_redis()),
    }
    let mut line = String::new();
    from.by_ref().take(24).read_line(&mut line)?;
    let size: usize = match line[1..].strip_suffix("\r\n") {
        Some("-1") => return Ok(Value::Nil),
        size => size.and_then(|size| size.parse::<u32>().ok()).ok_or_else(not_redis)? as usize,
    };
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(size + 2)?;
    from.take(size as u64 + 2).read_to_end(&mut bytes)?;
    if bytes.get(size..) != Some(b"\r\n") {
        return Err(io::Error::other("the server hung up in the middle of an answer"));
    }
    bytes.truncate(size);
    Ok(Value::BulkString(bytes))
}

/// A connection that has signed in and chosen its database.
pub(super) struct Connection {
    stream: Stream,
    tls: Option<Box<ClientConnection>>,
    timeout: Duration,
    /// Whether it is TCP and nothing has been answered yet, so that the scheme may be the wrong one.
    unproven: bool,
}

impl Connection {
    pub fn open(
        node: &Node,
        settings: &Settings,
        tls: Option<Arc<ClientConfig>>,
        interrupt: &Interrupt,
    ) -> Result<Self, Fault> {
        let patience = Patience { deadline: Deadline::after(settings.timeout), interrupt };
        let (stream, tls) = match node {
            Node::Unix(path) => (Stream::unix(path, patience), None),
            Node::Tcp(host, port) => {
                let start = |config| {
                    let name = host.clone().try_into().map_err(io::Error::other)?;
                    ClientConnection::new(config, name).map(Box::new).map_err(io::Error::other)
                };
                (Stream::tcp(host, *port, patience), tls.map(start).transpose()?)
            }
        };
        let stream = stream.map_err(|cause| explain_timeout(cause, settings.timeout))?;
        let mut connection = Self { stream, tls, timeout: settings.timeout, unproven: matches!(node, Node::Tcp(..)) };
        let mut prepare = |command: &[&[u8]], what: &str| match connection.run(command, interrupt) {
            // Only the code is kept: a server that does not know a command repeats its arguments.
            Err(Fault::Refused(refusal)) => {
                Err(io::Error::other(format!("it refused {what} ({})", refusal.code())).into())
            }
            done => done.map(drop),
        };
        let password = settings.password.as_deref().unwrap_or_default().as_bytes();
        match &settings.user {
            Some(user) => prepare(&[b"AUTH", user.as_bytes(), password], "the user and password")?,
            None if !password.is_empty() => prepare(&[b"AUTH", password], "the password")?,
            None => {}
        }
        if settings.database != 0 {
            prepare(&[b"SELECT", settings.database.to_string().as_bytes()], "the database's number")?;
        }
        Ok(connection)
    }

    pub fn run(&mut self, command: &[&[u8]], interrupt: &Interrupt) -> Result<Value, Fault> {
        let patience = Patience { deadline: Deadline::after(self.timeout), interrupt };
        let mut socket = Timed { stream: &self.stream, patience, timeout: self.timeout, moved: 0 };
        let reply = match &mut self.tls {
            None => send(&mut socket, command).and_then(|()| receive(socket)),
            Some(tls) => {
                let mut socket = rustls::Stream::new(&mut **tls, &mut socket);
                send(&mut socket, command).and_then(|()| receive(socket))
            }
        };
        let reply = reply.map_err(|cause| self.with_remedy(cause))?;
        self.unproven = false;
        match reply {
            Value::ServerError(refusal) => Err(Fault::Refused(refusal)),
            value => Ok(value),
        }
    }

    fn with_remedy(&self, cause: io::Error) -> io::Error {
        use ErrorKind::{BrokenPipe, ConnectionReset, TimedOut, UnexpectedEof};
        let unanswered =
            self.unproven && matches!(cause.kind(), BrokenPipe | ConnectionReset | TimedOut | UnexpectedEof);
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
