//! Groups: how the ranks of a job find each other, and exchange a few bytes.
//!
//! A group lives on Redis or on the embedded [`Server`]. Its keys and its channel are named by a random id that is
//! chosen at the rendezvous, so it never sees what an earlier group of the same name left behind.
//!
//! [`Group`] has the calls. They send commands through `client` and wait on `state`, which the `membership` thread
//! keeps up to date.

mod client;
mod collective;
#[cfg(feature = "faults")]
pub mod fuzz;
mod launcher;
mod limits;
mod location;
mod membership;
mod message;
mod ranks;
mod roster;
pub mod server;
mod state;
mod timeout;

use std::sync::Arc;

use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

pub use self::limits::MAX_SIZE;
pub use self::server::{Limits, Server, ServerOptions};
pub use self::state::Seat;

use self::client::{GroupClient, VALUES};
use self::limits::{check_name, check_size};
use self::location::ServerLocation;
use self::message::{MemberInfo, Message};
use self::state::{Collective, Shared, State};
use self::timeout::CallTimeout;
use crate::error::{Error, Result, Status, bail, error};
use crate::sys::lock::{Condvar, Mutex};
use crate::sys::{Interrupt, Timeout, identity, thread};
use crate::{flags, profile};

const MAX_REASON_CHARS: usize = 1024;

/// Which group to join, and with which rank.
#[derive(Clone, Copy, Default)]
pub struct GroupOptions<'a> {
    /// Any text.
    pub name: &'a str,
    /// `HOST:PORT`, or a Redis URL. The default is `STOKER_GROUP_SERVER`, else the launcher's `MASTER_ADDR`.
    pub server: Option<&'a str>,
    /// The server's token or password. For an embedded server the default is `STOKER_GROUP_TOKEN`.
    pub token: Option<&'a str>,
    /// The default is `WORLD_SIZE`.
    pub size: Option<u32>,
    /// The default is `RANK` if the size is `WORLD_SIZE`, else a rank that nobody asks for.
    pub rank: Option<u32>,
    /// Whether this member is the root. If none is, rank 0 is.
    pub root: bool,
}

/// One member of a group. Dropping it leaves the group.
pub struct Group(Arc<Shared>);

fn value_lost(key: &str) -> Error {
    error!(Io, "{key:?} was set, but the server has evicted it or let it expire")
}

fn member_info(options: &GroupOptions<'_>) -> Result<MemberInfo> {
    let world = || launcher::number("WORLD_SIZE");
    let size = match options.size.map_or_else(world, |size| Ok(Some(size)))? {
        None | Some(0) => bail!(Argument, "it needs a size of 1 or more; give one, or set WORLD_SIZE"),
        Some(size @ ..=MAX_SIZE) => size,
        Some(size) => bail!(Limit, "its size is {size}, but the most is {MAX_SIZE}"),
    };
    let rank = match options.rank {
        None if world()? == Some(size) => launcher::number("RANK")?,
        rank => rank,
    };
    if let Some(rank) = rank.filter(|&rank| rank >= size) {
        bail!(Argument, "a group of {size} has no rank {rank}; ranks start at 0");
    }
    let who = format!("process {} on {}", std::process::id(), identity::host());
    Ok(MemberInfo { id: 0, size, rank, root: options.root, who })
}

impl Group {
    /// Starts to look for the server and the other members, and returns at once.
    pub fn open(options: &GroupOptions<'_>) -> Result<Self> {
        check_name("a group's name", options.name)?;
        Self::start(options).map_err(|error| error.on(format_args!("group {:?}", options.name)))
    }

    fn start(options: &GroupOptions<'_>) -> Result<Self> {
        let info = member_info(options)?;
        let (location, namespace) =
            (ServerLocation::find(options.server, options.token, info.rank)?, flags::namespace());
        let awaiting = format!("the server at {} has not answered", location.settings);
        let spans_world = launcher::number("WORLD_SIZE").is_ok_and(|world| world == Some(info.size));
        let is_launcher_group = location.from_launcher || spans_world;
        let attempt = launcher::attempt(is_launcher_group);
        let shared = Arc::new(Shared {
            client: GroupClient::new(&location, &namespace, &attempt, options.name),
            name: options.name.to_owned(),
            namespace,
            attempt,
            launcher: (is_launcher_group && launcher::is_under_torchrun()).then(std::os::unix::process::parent_id),
            location,
            info,
            state: Mutex::new(State { awaiting, ..State::default() }),
            changed: Condvar::new(),
            closed: Interrupt::default(),
            disconnect: Interrupt::default(),
        });
        let theirs = shared.clone();
        thread::spawn(c"stoker-group", move || membership::run(&theirs))
            .map_err(|cause| Error::io("cannot start a thread", &cause))?;
        Ok(Self(shared))
    }

    /// Runs a call under its span, and puts the group's name on its error.
    fn call<T>(&self, span: &'static str, timeout: Timeout, body: impl FnOnce(CallTimeout) -> Result<T>) -> Result<T> {
        let _span = profile::span_with(span, |label| label.text("group", &self.0.name));
        body(CallTimeout::new(timeout)).map_err(|error| error.on(format_args!("group {:?}", self.0.name)))
    }

    /// Waits until every member has come.
    pub fn join(&self, timeout: Timeout) -> Result<Seat> {
        self.call("group.join", timeout, |timeout| {
            let state = self.0.wait(timeout.deadline, |state| state.seat.is_some() || state.failure.is_some());
            if let Some(seat) = state.seat {
                return Ok(seat);
            }
            self.0.check(&state)?;
            let scope = match (self.0.namespace.as_str(), self.0.attempt.as_str()) {
                ("", "") => String::new(),
                ("", attempt) => format!(" (with {attempt})"),
                (namespace, "") => format!(" (in the namespace {namespace:?})"),
                (namespace, attempt) => format!(" (in the namespace {namespace:?}, with {attempt})"),
            };
            bail!(Timeout, "it was not complete within {timeout}: {}{scope}", state.awaiting)
        })
    }

    /// Repeats `attempt` for as long as the server does not answer.
    fn retry_while_unavailable<T>(&self, timeout: CallTimeout, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        loop {
            match attempt() {
                Err(error) if error.status() == Status::Unavailable => {
                    self.0.check(&self.0.wait(timeout.next_try(), |state| state.failure.is_some()))?;
                    if timeout.deadline.passed() {
                        bail!(Timeout, "the server did not answer within {timeout}: {error}");
                    }
                }
                done => return done,
            }
        }
    }

    /// Sets a key, which can never change afterwards. Setting the same value again does nothing.
    pub fn set(&self, key: &str, value: &[u8], timeout: Timeout) -> Result<()> {
        self.call("group.set", timeout, |timeout| {
            check_name("the key", key).and(check_size(value))?;
            let Shared { client, closed, state, .. } = &*self.0;
            let (hash, (_, route)) = (xxh3_64(key.as_bytes()), self.0.seat(&state.lock())?);
            // Members that have read the lost value would disagree with those that read this one.
            let was_set = state.lock().keys.contains(&hash);
            if was_set && self.retry_while_unavailable(timeout, || client.fetch(route.group, key, closed))?.is_none() {
                return Err(value_lost(key));
            }
            if !self.retry_while_unavailable(timeout, || client.store(route.group, key, value, closed))? {
                bail!(Exists, "{key:?} has another value already, and a key is set only once; use a new key");
            }
            self.retry_while_unavailable(timeout, || client.publish_to_group(&route, &Message::Set(hash), closed))
        })
    }

    /// Waits for a key to have a value.
    pub fn get(&self, key: &str, timeout: Timeout) -> Result<Vec<u8>> {
        self.call("group.get", timeout, |timeout| {
            check_name("the key", key)?;
            let Shared { client, closed, location, .. } = &*self.0;
            let hash = xxh3_64(key.as_bytes());
            let is_alone = |state: &State| !state.left.is_empty() && state.left.len() + 1 == state.members.len();
            let mut state = self.0.state.lock();
            loop {
                let (_, route) = self.0.seat(&state)?;
                let (was_set, was_alone, others) = (state.keys.contains(&hash), is_alone(&state), state.others());
                drop(state);
                match self.retry_while_unavailable(timeout, || client.fetch(route.group, key, closed))? {
                    Some(value) => return Ok(value),
                    None if was_set => return Err(value_lost(key)),
                    None if was_alone => bail!(Peer, "every other member has left, and none set {key:?}"),
                    None if timeout.deadline.passed() => {
                        let whom = if others.is_empty() { "this member".to_owned() } else { ranks::named(&others) };
                        bail!(Timeout, "nobody set {key:?} within {timeout}; it is awaited from {whom}")
                    }
                    None => {}
                }
                state = self.0.wait(timeout.deadline.at_most(location.renewal_period()), |state| {
                    state.keys.contains(&hash) || state.failure.is_some() || state.leaving || is_alone(state)
                });
            }
        })
    }

    /// Waits until every member has made this call. After a timeout, the next call resumes the same barrier.
    pub fn barrier(&self, timeout: Timeout) -> Result<()> {
        let step = |timeout| collective::run(&self.0, Collective::Barrier, &[], timeout).map(drop);
        self.call("group.barrier", timeout, step)
    }

    /// A barrier that gives every member the root's `value`. On other members, `value` is ignored.
    pub fn broadcast(&self, value: &[u8], timeout: Timeout) -> Result<Vec<u8>> {
        self.call("group.broadcast", timeout, |timeout| collective::run(&self.0, Collective::Broadcast, value, timeout))
    }

    /// Leaves the group, and waits until the others have too, so that this process's server can then stop.
    pub fn leave(&self, timeout: Timeout) -> Result<()> {
        self.call("group.leave", timeout, |timeout| {
            if self.0.state.lock().seat.is_none() {
                self.end();
                return Ok(());
            }
            self.0.update(|state| state.leaving = true);
            loop {
                let published = match self.publish_left(&self.0.closed) {
                    Err(error) if error.status() != Status::Unavailable => return Err(error),
                    published => published,
                };
                let is_over = |state: &State| state.disconnected || (published.is_ok() && state.others().is_empty());
                let state = self.0.wait(if published.is_ok() { timeout.deadline } else { timeout.next_try() }, is_over);
                match &published {
                    _ if is_over(&state) => return Ok(()),
                    _ if self.0.closed.raised() => bail!(Closed, "it was released"),
                    _ if !timeout.deadline.passed() => {}
                    Ok(()) => bail!(Timeout, "{} did not leave within {timeout}", ranks::named(&state.others())),
                    Err(error) => bail!(Timeout, "the server did not answer within {timeout}: {error}"),
                }
            }
        })
    }

    /// Fails the group for every member, unless it has failed or this member has left.
    pub fn fail(&self, reason: &str) {
        let Shared { client, closed, state, .. } = &*self.0;
        let known = state.lock();
        if self.0.check(&known).is_err() {
            return;
        }
        let reason: String = reason.chars().take(MAX_REASON_CHARS).collect();
        let why = known.seat.map(|seat| format!("{} failed: {reason}", known.name_of(seat.rank)));
        let failure = why.zip(known.route.clone());
        drop(known);
        match failure.filter(|(why, route)| client.publish_last(route, &Message::Failed(why.clone()), closed).is_ok()) {
            Some((why, _)) => self.0.update(|state| state.fail(error!(Peer, "{why}"))),
            // The others take a disconnection without `Left` for a death, which also fails the group.
            None => {
                state.lock().published_left = true;
                self.end();
            }
        }
    }

    fn publish_left(&self, interrupt: &Interrupt) -> Result<()> {
        const LEFT: &str = "left";
        let state = self.0.state.lock();
        let Some(route) = state.route.clone().filter(|_| !state.published_left && !state.disconnected) else {
            return Ok(());
        };
        let (seat, passed, dead, client) = (state.seat, state.passed, state.dead.len() as u32, &self.0.client);
        drop(state);
        // The last member to leave deletes the group's keys. Any that it fails to delete expire.
        let clean_up = |seat: Seat| -> Result<()> {
            if collective::count_bits(&client.set_bit(route.group, LEFT, seat.rank, interrupt)?) + dead >= seat.size {
                let keys = [passed.saturating_sub(1).to_string(), passed.to_string(), VALUES.into(), LEFT.into()];
                keys.iter().try_for_each(|key| client.delete(route.group, key, interrupt))?;
            }
            Ok(())
        };
        let _ = seat.map(clean_up);
        client.publish_last(&route, &Message::Left(route.member), interrupt)?;
        self.0.state.lock().published_left = true;
        Ok(())
    }

    /// Ends the waits of other threads, and makes later calls return `Status::Closed`.
    pub fn close(&self) {
        self.0.update(|_| self.0.closed.raise());
    }

    fn end(&self) {
        self.close();
        let _ = self.publish_left(&Interrupt::default());
        self.0.disconnect.raise();
    }

    /// The group's server and state, as JSON.
    pub fn describe(&self) -> serde_json::Value {
        let state = self.0.state.lock();
        let phase = match state.seat {
            _ if state.leaving || self.0.closed.raised() => "left",
            _ if state.failure.is_some() => "failed",
            Some(_) => "joined",
            None => "joining",
        };
        json!({
            "name": self.0.name,
            "namespace": self.0.namespace,
            "server": self.0.location.settings.to_string(),
            "serves": self.0.location.hosted.is_some() && !state.port_is_taken,
            "state": phase,
            "awaiting": (phase == "joining").then_some(&state.awaiting),
            "failure": state.failure.as_ref().map(Error::message),
            "size": self.0.info.size,
            "rank": state.seat.map(|seat| seat.rank),
            "root": state.seat.map(|seat| seat.root),
            "barriers": state.passed,
            "values": state.keys.len(),
            "left": state.left,
            "dead": state.dead,
        })
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.end();
    }
}
