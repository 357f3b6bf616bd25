//! The embedded server: the few commands of Redis that groups use, on one thread.

mod chunk;
mod commands;
#[cfg(feature = "faults")]
pub mod fuzz;
mod sockets;
mod state;
mod store;

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use serde_json::json;

use self::state::ServerState;
use crate::error::{Error, Result, bail, error};
use crate::flags;
use crate::sys::listener::{Listener, Poller};
use crate::sys::thread::Joinable;
use crate::sys::waker::Waker;
use crate::sys::{Deadline, Interrupt, net};

/// How a client can tell this server from Redis.
pub(super) const SERVER_SIGNATURE: &str = "this is Stoker's group server";
const MIN_LIMIT_BYTES: usize = 4096;
const MAX_TOKEN_BYTES: usize = 255;
/// No host has a longer name.
const MAX_ADDRESS_BYTES: usize = 255;
/// How long dropping a server waits for its thread, which only the host's log handler can delay.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);

/// A server's resource limits.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The size of one command.
    pub message_bytes: usize,
    /// The number of connections. Each member has two.
    pub connections: usize,
    /// The total size of keys and values.
    pub stored_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { message_bytes: 8 << 20, connections: 16384, stored_bytes: 256 << 20 }
    }
}

impl Limits {
    /// The most bytes that may be buffered for input and output.
    fn buffered(self) -> usize {
        self.stored_bytes.saturating_add(self.message_bytes.saturating_mul(4))
    }
}

/// How to start a server.
#[derive(Clone, Copy, Default)]
pub struct ServerOptions<'a> {
    /// A name or address of this machine. The default is 127.0.0.1.
    pub address: Option<&'a str>,
    /// 0 picks one.
    pub port: u16,
    /// The token that clients must send. The default is `STOKER_GROUP_TOKEN`, and only loopback can do without.
    pub token: Option<&'a str>,
    /// Its resource limits.
    pub limits: Limits,
}

/// The given token, else the flag's.
pub(super) fn token_or_flag(given: Option<&str>) -> Result<Option<String>> {
    let token = given.map_or_else(|| flags::GROUP_TOKEN.get().0, str::to_owned);
    if token.len() > MAX_TOKEN_BYTES {
        bail!(Limit, "the token has {} bytes, but the most is {MAX_TOKEN_BYTES}", token.len());
    }
    Ok(Some(token).filter(|token| !token.is_empty()))
}

struct Shared {
    listener: Listener,
    address: SocketAddr,
    stop: Interrupt,
    waker: Waker,
    connections: AtomicUsize,
    refused: AtomicUsize,
    keys: AtomicUsize,
    stored_bytes: AtomicUsize,
}

/// A server that runs until it is dropped.
pub struct Server {
    shared: Arc<Shared>,
    thread: Joinable,
    limits: Limits,
    has_token: bool,
}

impl Server {
    /// Listens, and starts the server's thread.
    pub fn start(options: &ServerOptions<'_>) -> Result<Self> {
        let host = options.address.unwrap_or("127.0.0.1");
        match host.len() {
            0 => bail!(Argument, "a group server's address is empty; leave it out for 127.0.0.1"),
            1..=MAX_ADDRESS_BYTES => {}
            bytes => bail!(Limit, "a group server's address has {bytes} bytes, but the most is {MAX_ADDRESS_BYTES}"),
        }
        Self::start_on(host, options).map_err(|error| error.on(format_args!("group server on {host:?}")))
    }

    fn start_on(host: &str, &ServerOptions { port, token, limits, .. }: &ServerOptions<'_>) -> Result<Self> {
        if limits.message_bytes.min(limits.stored_bytes) < MIN_LIMIT_BYTES {
            bail!(Argument, "max_message_bytes and max_stored_bytes must be at least {MIN_LIMIT_BYTES}");
        }
        let token = token_or_flag(token)?;
        let addresses = net::addresses(host.trim_matches(['[', ']']), port)
            .map_err(|cause| error!(Argument, "this is not an address, or a name that has one: {cause}"))?;
        if token.is_none() && addresses.iter().any(|address| !address.ip().to_canonical().is_loopback()) {
            bail!(
                Argument,
                "other machines can reach this address, so it needs a token; give one, or set STOKER_GROUP_TOKEN"
            );
        }
        let failure = |cause: io::Error| match cause.kind() {
            ErrorKind::AddrInUse => error!(Exists, "port {port} is in use; choose another"),
            _ => Error::io(format_args!("cannot listen on port {port}"), &cause),
        };
        let mut bound = Err(ErrorKind::AddrNotAvailable.into());
        for &address in &addresses {
            // With the port taken on one address, clients of the name could end up at either server.
            bound = bound.or_else(|cause: io::Error| match cause.kind() {
                ErrorKind::AddrInUse => Err(cause),
                _ => Listener::bind(address),
            });
        }
        let listener = bound.map_err(failure)?;
        let (address, poller) = (listener.address().map_err(failure)?, Poller::new().map_err(failure)?);
        poller.add_listener(&listener, sockets::LISTENER).map_err(failure)?;
        let waker = Waker::new().map_err(failure)?;
        poller.add_waker(&waker, sockets::WAKER).map_err(failure)?;
        let [connections, refused, keys, stored_bytes] = Default::default();
        let stop = Interrupt::default();
        let shared = Arc::new(Shared { listener, address, stop, waker, connections, refused, keys, stored_bytes });
        let (theirs, has_token) = (shared.clone(), token.is_some());
        let serve = move || sockets::serve(&theirs, poller, ServerState::new(limits, token.as_deref()));
        let thread =
            Joinable::start(c"stoker-serve", serve).map_err(|cause| Error::io("cannot start a thread", &cause))?;
        Ok(Self { shared, thread, limits, has_token })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.shared.address
    }

    /// Its address, limits and load.
    pub fn describe(&self) -> serde_json::Value {
        json!({
            "address": self.address().ip().to_string(),
            "port": self.address().port(),
            "has_token": self.has_token,
            "connections": self.shared.connections.load(Relaxed),
            "refused_connections": self.shared.refused.load(Relaxed),
            "keys": self.shared.keys.load(Relaxed),
            "stored_bytes": self.shared.stored_bytes.load(Relaxed),
            "max_message_bytes": self.limits.message_bytes,
            "max_connections": self.limits.connections,
            "max_stored_bytes": self.limits.stored_bytes,
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.shared.stop.raise();
        self.shared.listener.shut_down();
        self.shared.waker.wake();
        self.thread.wait(Deadline::after(STOP_TIMEOUT));
    }
}
