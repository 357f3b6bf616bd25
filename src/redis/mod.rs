//! One Redis client for the whole library: TCP, Unix sockets, TLS and Cluster, which it detects.
//!
//! The first call to meet an outage waits for one timeout. Later ones fail at once with `Status::Unavailable`,
//! while a thread of ours finds out when the server is back. A command that the server refuses is `Status::Io`, or
//! `Status::Limit` at a limit of our own embedded server. Nothing here logs, and a forked child starts with no connection and no outage.

mod connection;
#[cfg(feature = "faults")]
pub mod fuzz;
pub mod resp;
mod routes;
mod settings;
mod subscription;
mod tls;

use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

pub use connection::CommandError;
pub use redis::Value;
pub use settings::RedisSettings;
pub use subscription::{Push, Subscription};

use self::connection::Connection;
use self::routes::Routes;
use crate::error::{Error, Result, error};
pub use crate::flags::server_url::Node;
use crate::sys::fork::PerProcess;
use crate::sys::lock::Mutex;
use crate::sys::{Deadline, Interrupt, thread};

const MAX_IDLE_CONNECTIONS: usize = 16;
const MAX_REDIRECTIONS: usize = 8;
const MIN_PROBE_INTERVAL: Duration = Duration::from_millis(100);
const MAX_PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// Error codes which mean that the server takes no command for now.
const OUTAGE_CODES: &[&str] = &["NOAUTH", "DENIED", "LOADING", "BUSY", "CLUSTERDOWN", "MASTERDOWN"];

/// A client, which any thread may use. Its clones share their connections.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    settings: RedisSettings,
    state: PerProcess<Mutex<State>>,
}

#[derive(Default)]
struct State {
    routes: Option<Routes>,
    idle: Vec<(Node, Connection)>,
    tls: Option<Arc<rustls::ClientConfig>>,
    outage: Option<Error>,
}

/// Exclusive use of one connection, for commands that belong together.
pub struct Session<'a> {
    connection: Connection,
    interrupt: &'a Interrupt,
    /// Whether the key is migrating to this node, which then serves it only after `ASKING`.
    asking: bool,
    commands: usize,
}

impl Session<'_> {
    /// Sends a command and waits for its reply.
    pub fn run(&mut self, command: &[&[u8]]) -> Result<Value, CommandError> {
        self.commands += 1;
        if self.asking {
            self.connection.run(&[b"ASKING"], self.interrupt)?;
        }
        self.connection.run(command, self.interrupt)
    }

    /// As `run`, with a query that goes first in the same round trip. Its reply goes in `answer`.
    pub fn run_after(&mut self, query: &[&[u8]], answer: &mut Value, command: &[&[u8]]) -> Result<Value, CommandError> {
        if self.asking {
            *answer = self.run(query)?;
            return self.run(command);
        }
        self.commands += 1;
        self.connection.run_after(query, answer, command, self.interrupt)
    }

    /// Sends two or more commands in one round trip, and gives the last one's reply.
    pub fn run_all(&mut self, commands: &[&[&[u8]]]) -> Result<Value, CommandError> {
        if self.asking {
            return commands.iter().try_fold(Value::Nil, |_, command| self.run(command));
        }
        self.commands += commands.len();
        self.connection.run_all(commands, self.interrupt)
    }
}

/// A subscriber that reads nothing. It shows that this process is alive: the server counts it until it is dropped or
/// the process dies.
pub struct IdleSubscriber {
    _connection: Connection,
}

/// An error, with the node that it came from.
type NodeError = (Node, CommandError);

impl Client {
    /// Connects to nothing yet.
    pub fn new(settings: RedisSettings) -> Self {
        Self(Arc::new(Shared { settings, state: PerProcess::new() }))
    }

    /// The client's settings.
    pub fn settings(&self) -> &RedisSettings {
        &self.0.settings
    }

    fn state(&self) -> &Mutex<State> {
        self.0.state.get()
    }

    /// Runs one command on the node that has `key`.
    pub fn run(&self, key: &[u8], command: &[&[u8]], interrupt: &Interrupt) -> Result<Value> {
        self.with_session(key, interrupt, |session| session.run(command))
    }

    /// Runs `work` on the node that has `key`, and again from its start if the key has moved.
    pub fn with_session<T>(
        &self,
        key: &[u8],
        interrupt: &Interrupt,
        mut work: impl FnMut(&mut Session<'_>) -> Result<T, CommandError>,
    ) -> Result<T> {
        let mut node = self.owner(key, interrupt)?;
        let mut done = self.on_node(&node, false, interrupt, &mut work);
        // After a failover the name leads to the new primary, but open connections stay with the old one.
        if matches!(&done, Err((_, CommandError::Refused(refusal))) if refusal.code() == "READONLY") {
            self.state().lock().idle.clear();
            done = self.on_node(&node, false, interrupt, &mut work);
        }
        for _ in 0..MAX_REDIRECTIONS {
            let Err((_, CommandError::Refused(refusal))) = &done else { break };
            let Some(next) = routes::redirection(refusal, &node) else { break };
            let asking = refusal.code() == "ASK";
            if let Some(routes) = self.state().lock().routes.as_mut().filter(|_| !asking) {
                routes.moved(key, next.clone());
            }
            node = next;
            done = self.on_node(&node, asking, interrupt, &mut work);
        }
        done.map_err(|failure| self.record_failure(failure, interrupt))
    }

    /// Runs one command that has no key, such as `SCAN`, on one of [`Client::primaries`].
    pub fn run_on(&self, node: &Node, command: &[&[u8]], interrupt: &Interrupt) -> Result<Value> {
        self.check_no_outage()?;
        self.run_despite_outage(node, command, interrupt)
    }

    /// As [`Client::run_on`], but tried even during an outage, which may be over. It is for a command that will not be
    /// retried.
    pub fn run_despite_outage(&self, node: &Node, command: &[&[u8]], interrupt: &Interrupt) -> Result<Value> {
        let done = self.on_node(node, false, interrupt, &mut |session| session.run(command));
        done.map_err(|failure| self.record_failure(failure, interrupt))
    }

    /// The nodes that hold keys now, each of which has just answered.
    pub fn primaries(&self, interrupt: &Interrupt) -> Result<Vec<Node>> {
        self.check_no_outage()?;
        self.discover(interrupt).map_err(|failure| self.record_failure(failure, interrupt))
    }

    /// Subscribes to a channel at the node that has `key`. `None` if this user may not subscribe.
    pub fn subscribe_idle(&self, key: &[u8], channel: &[u8], interrupt: &Interrupt) -> Result<Option<IdleSubscriber>> {
        let node = self.owner(key, interrupt)?;
        let subscribe = |mut connection: Connection| match connection.run(&[b"SUBSCRIBE", channel], interrupt) {
            Err(CommandError::Refused(_)) => Ok(None),
            reply => reply.map(|_| Some(IdleSubscriber { _connection: connection })),
        };
        self.connection(&node, interrupt)
            .and_then(subscribe)
            .map_err(|error| self.record_failure((node, error), interrupt))
    }

    /// Opens a connection for channels, at the node that has `key`. It is for callers that wait for a server to start,
    /// so it ignores a known outage and records no new one. An error that waiting will not cure is `Status::Io`.
    pub fn subscription(&self, key: &[u8], interrupt: &Interrupt) -> Result<Subscription> {
        let open = |primaries: Vec<Node>| {
            let node = self.state().lock().routes.as_ref().map_or(&primaries[0], |routes| routes.owner(key)).clone();
            let connection = self.connection(&node, interrupt).map_err(|error| (node.clone(), error))?;
            Ok(Subscription::new(node, connection))
        };
        self.discover(interrupt).and_then(open).map_err(|(node, error)| match &error {
            CommandError::Broken(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {
                error!(Io, "{node}: {error}")
            }
            CommandError::Refused(refusal) if matches!(refusal.code(), "NOAUTH" | "DENIED") => {
                error!(Io, "{node}: {error}")
            }
            _ => error!(Unavailable, "{node}: {error}"),
        })
    }

    /// Tries the server now, where an outage would otherwise last until our thread's next attempt.
    pub fn end_outage_if_over(&self, interrupt: &Interrupt) -> bool {
        let is_over = self.check_no_outage().is_ok() || self.discover(interrupt).is_ok();
        if is_over {
            self.state().lock().outage = None;
        }
        is_over
    }

    fn check_no_outage(&self) -> Result<()> {
        self.state().lock().outage.clone().map_or(Ok(()), Err)
    }

    fn owner(&self, key: &[u8], interrupt: &Interrupt) -> Result<Node> {
        loop {
            self.check_no_outage()?;
            if let Some(routes) = &self.state().lock().routes {
                return Ok(routes.owner(key).clone());
            }
            self.primaries(interrupt)?;
        }
    }

    fn connection(&self, node: &Node, interrupt: &Interrupt) -> Result<Connection, CommandError> {
        let take_idle = || {
            let idle = &mut self.state().lock().idle;
            idle.iter().rposition(|(to, _)| to == node).map(|index| idle.remove(index).1)
        };
        if let Some(connection) = std::iter::from_fn(take_idle).find(Connection::is_usable) {
            return Ok(connection);
        }
        let mut tls = self.state().lock().tls.clone();
        if self.settings().url.tls && tls.is_none() {
            tls = Some(tls::configure(self.settings())?);
            self.state().lock().tls.clone_from(&tls);
        }
        Connection::open(node, self.settings(), tls, interrupt)
    }

    fn on_node<T>(
        &self,
        node: &Node,
        asking: bool,
        interrupt: &Interrupt,
        work: &mut impl FnMut(&mut Session<'_>) -> Result<T, CommandError>,
    ) -> Result<T, NodeError> {
        let connection = self.connection(node, interrupt).map_err(|error| (node.clone(), error))?;
        let mut session = Session { connection, interrupt, asking, commands: 0 };
        let done = work(&mut session);
        // Work that failed after its first command may have left a transaction open, so its connection is not reused.
        if done.is_ok() || (matches!(done, Err(CommandError::Refused(_))) && session.commands == 1) {
            let idle = &mut self.state().lock().idle;
            if idle.len() < MAX_IDLE_CONNECTIONS {
                idle.push((node.clone(), session.connection));
            }
        }
        done.map_err(|error| (node.clone(), error))
    }

    /// Asks any node for the routes, and checks that every primary answers.
    fn discover(&self, interrupt: &Interrupt) -> Result<Vec<Node>, NodeError> {
        // A user may be denied these commands and still have all that it needs.
        let ask = |node: &Node, command: &[&[u8]]| {
            self.on_node(node, false, interrupt, &mut |session| match session.run(command) {
                Err(error) if !is_outage(&error) => Ok(None),
                reply => reply.map(Some),
            })
        };
        let ask_for_routes = |node| ask(node, &[b"CLUSTER", b"SLOTS"]).map(|slots| Routes::new(slots, node));
        let seeds = &self.settings().url.seeds;
        let known = self.state().lock().routes.as_ref().map(|routes| routes.primaries.clone()).unwrap_or_default();
        let mut routes = ask_for_routes(&seeds[0]);
        for node in seeds[1..].iter().chain(known.iter().filter(|node| !seeds.contains(node))) {
            routes = routes.or_else(|first| ask_for_routes(node).map_err(|_| first));
        }
        let primaries = self.state().lock().routes.insert(routes?).primaries.clone();
        primaries.iter().try_for_each(|node| ask(node, &[b"PING"]).map(drop))?;
        Ok(primaries)
    }

    fn record_failure(&self, (node, error): NodeError, interrupt: &Interrupt) -> Error {
        let cause = match &error {
            _ if interrupt.raised() => return error!(Closed, "closed while waiting for Redis at {node}"),
            CommandError::Broken(cause) if cause.kind() == io::ErrorKind::OutOfMemory => {
                return Error::io(&node, cause);
            }
            CommandError::Refused(refusal) if refusal.code() == "LIMIT" => return error!(Limit, "{node}: {error}"),
            _ => error.to_string(),
        };
        if !is_outage(&error) {
            return error!(Io, "{node}: {cause}");
        }
        let outage = error!(Unavailable, "{node}: {cause}");
        let mut state = self.state().lock();
        state.idle.clear();
        let client = Arc::downgrade(&self.0);
        // If the recovery thread cannot start, the outage is not recorded, and each call tries the server itself.
        if state.outage.is_none() && thread::spawn(c"stoker-redis", move || await_recovery(&client)).is_ok() {
            state.outage = Some(outage.clone());
        }
        outage
    }
}

fn is_outage(error: &CommandError) -> bool {
    match error {
        CommandError::Broken(_) => true,
        CommandError::Refused(refusal) => OUTAGE_CODES.contains(&refusal.code()),
    }
}

fn await_recovery(client: &Weak<Shared>) {
    let (never, mut pause) = (Interrupt::default(), MIN_PROBE_INTERVAL);
    while never.sleep(Deadline::after(pause)) {
        let Some(client) = client.upgrade().map(Client) else { return };
        if client.end_outage_if_over(&never) {
            return;
        }
        // A certificate may be what is wrong, and may have been renewed.
        client.state().lock().tls = None;
        pause = (pause * 2).min(MAX_PROBE_INTERVAL);
    }
}
