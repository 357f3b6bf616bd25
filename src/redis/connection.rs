//! One connection to one server.
//!
//! The `redis` crate parses the replies, over a socket of ours. Its own sockets time each system call and not the
//! command, cannot be interrupted, stay open in forked children, and allocate for a large value infallibly.

use std::fmt;
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use redis::{Parser, ServerError, Value};
use rustls::{ClientConfig, ClientConnection};

use super::{Node, Settings};
use crate::sys::net::{CancellableDeadline, Stream};
use crate::sys::{Deadline, Interrupt, fallible};

/// Moving this many bytes restarts the clock, so that a large value is not taken for an outage.
const PROGRESS: usize = 1 << 20;
const LONGEST_LINE: u64 = 1 << 16;
const TOO_MANY_CLIENTS: &str = "max number of clients";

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

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Broken(cause) => cause.fmt(f),
            Self::Refused(refusal) => write!(f, "it said {} {}", refusal.code(), refusal.details().unwrap_or_default()),
        }
    }
}

/// A socket under one command's deadline.
struct Timed<'a> {
    stream: &'a Stream,
    patience: CancellableDeadline<'a>,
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

fn send(to: impl Write, commands: &[&[&[u8]]]) -> io::Result<()> {
    let mut to = BufWriter::new(to);
    let mut write = || {
        for command in commands {
            write!(to, "*{}\r\n", command.len())?;
            for word in *command {
                write!(to, "${}\r\n", word.len())?;
                to.write_all(word)?;
                to.write_all(b"\r\n")?;
            }
        }
        to.flush()
    };
    let written = write();
    // Dropping the writer would try once more to send what is left.
    let _ = to.into_parts();
    written
}

/// The last of `count` replies, or the first that is a refusal. Only the last may be an array.
pub(super) fn receive(from: impl Read, count: usize) -> io::Result<Value> {
    let mut from = BufReader::new(from);
    for _ in 1..count {
        if let refusal @ Value::ServerError(_) = receive_one(&mut from)? {
            return Ok(refusal);
        }
    }
    receive_one(&mut from)
}

fn receive_one(from: &mut impl BufRead) -> io::Result<Value> {
    let not_redis =
        || io::Error::other("its answer is not in Redis's protocol; check the port, and redis:// or rediss://");
    match from.fill_buf()?.first() {
        None => return Err(io::Error::other("the server hung up; if it needs TLS, the scheme is rediss://")),
        Some(b'$') => {}
        Some(b'+' | b'-' | b':') => {
            // The parser reads ahead, and would take the next reply with it.
            let mut line = Vec::new();
            from.take(LONGEST_LINE).read_until(b'\n', &mut line)?;
            let number = str::from_utf8(&line).ok().and_then(|line| line.strip_prefix(':')?.strip_suffix("\r\n"));
            return match number.and_then(|number| number.parse().ok()) {
                Some(number) => Ok(Value::Int(number)),
                None => redis::parse_redis_value(&line).map_err(io::Error::other),
            };
        }
        Some(b'*') => return Parser::new().parse_value(from).map_err(io::Error::other),
        Some(_) => return Err(not_redis()),
    }
    let mut line = String::new();
    from.by_ref().take(24).read_line(&mut line)?;
    let size: usize = match line[1..].strip_suffix("\r\n") {
        Some("-1") => return Ok(Value::Nil),
        size => size.and_then(|size| size.parse::<u32>().ok()).ok_or_else(not_redis)? as usize,
    };
    let mut bytes = fallible::with_capacity(size + 2)?;
    from.take(size as u64 + 2).read_to_end(&mut bytes)?;
    if bytes.get(size..) != Some(b"\r\n") {
        return Err(io::Error::other("the server hung up in the middle of an answer"));
    }
    bytes.truncate(size);
    Ok(Value::BulkString(bytes))
}

trait Duplex: Read + Write {}

impl<T: Read + Write> Duplex for T {}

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
        let patience = CancellableDeadline { deadline: Deadline::after(settings.timeout), interrupt };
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
        // A gateway forgets a silent connection without telling either end. A Unix socket refuses this.
        let _ = stream.keep_alive();
        let mut connection = Self { stream, tls, timeout: settings.timeout, unproven: matches!(node, Node::Tcp(..)) };
        let mut prepare = |command: &[&[u8]], what: &str| match connection.run(command, interrupt) {
            // Only the code is kept: a server that does not know a command repeats its arguments.
            Err(Fault::Refused(refusal)) if refusal.code() != "BUSY" => {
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

    /// Lends the socket, inside TLS if there is any, for one command's time.
    fn with_socket<T>(
        &mut self,
        interrupt: &Interrupt,
        work: impl FnOnce(&mut dyn Duplex) -> io::Result<T>,
    ) -> io::Result<T> {
        let patience = CancellableDeadline { deadline: Deadline::after(self.timeout), interrupt };
        let mut socket = Timed { stream: &self.stream, patience, timeout: self.timeout, moved: 0 };
        match &mut self.tls {
            None => work(&mut socket),
            Some(tls) => work(&mut rustls::Stream::new(&mut **tls, &mut socket)),
        }
    }

    /// Sends a command whose reply `read_some` will bring.
    pub fn send(&mut self, command: &[&[u8]], interrupt: &Interrupt) -> io::Result<()> {
        self.with_socket(interrupt, |socket| send(socket, &[command]))
    }

    /// Reads what the server has pushed, or `None` if nothing comes in time. 0 is the end.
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

    pub fn run(&mut self, command: &[&[u8]], interrupt: &Interrupt) -> Result<Value, Fault> {
        self.run_all(&[command], interrupt)
    }

    /// Sends the commands together, and gives the last one's reply.
    pub fn run_all(&mut self, commands: &[&[&[u8]]], interrupt: &Interrupt) -> Result<Value, Fault> {
        let reply = self.with_socket(interrupt, |socket| {
            send(&mut *socket, commands).and_then(|()| receive(socket, commands.len()))
        });
        self.judge(reply)
    }

    /// Sends a query and a command together, and reads both replies even if one is a refusal.
    pub fn run_after(
        &mut self,
        query: &[&[u8]],
        answer: &mut Value,
        command: &[&[u8]],
        interrupt: &Interrupt,
    ) -> Result<Value, Fault> {
        let reply = self.with_socket(interrupt, |socket| {
            send(&mut *socket, &[query, command])?;
            let mut from = BufReader::new(socket);
            *answer = receive_one(&mut from)?;
            receive_one(&mut from)
        });
        self.judge(reply)
    }

    fn judge(&mut self, reply: io::Result<Value>) -> Result<Value, Fault> {
        let reply = reply.map_err(|cause| self.with_remedy(cause))?;
        self.unproven = false;
        match reply {
            // This comes in place of any command's reply, and the server then hangs up.
            Value::ServerError(refusal) if refusal.details().is_some_and(|why| why.starts_with(TOO_MANY_CLIENTS)) => {
                Err(io::Error::other(Fault::Refused(refusal).to_string()).into())
            }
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
