//! Groups: how the ranks of a job find each other, and exchange a few bytes.
//!
//! A group lives on Redis or on the embedded [`Server`]. Its keys and its channel are named by a random id that is
//! drawn when its members meet, so nothing that an earlier group of the same name has left can reach it.

mod collective;
mod courier;
#[cfg(feature = "faults")]
#[doc(hidden)]
pub mod exercise;
mod link;
mod message;
mod place;
mod ranks;
mod roll;
pub mod server;
mod state;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

pub use self::server::{Limits, Server, ServerOptions};
pub use self::state::Seat;

use self::collective::Kind;
use self::link::{Link, VALUES};
use self::message::{Applicant, Message};
use self::place::{Place, launcher_number};
use self::state::{Shared, State};
use crate::error::{Error, Result, Status, bail, error};
use crate::sys::lock::{Condvar, Mutex};
use crate::sys::{Deadline, Interrupt, Timeout, identity, thread};
use crate::{flags, profile};

/// The most members that a group can have.
pub const MAX_SIZE: u32 = 4096;
/// The most bytes in a value or a broadcast. Redis cuts off a subscriber that stays 8 MiB behind.
pub const MAX_VALUE_BYTES: usize = 4 << 20;
const MAX_NAME_BYTES: usize = 1024;
const MAX_REASON_CHARS: usize = 1024;
const RETRY_EVERY: Duration = Duration::from_millis(100);

/// Which group to join, and as what.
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

/// A call's deadline, displayed as the time that it was given.
#[derive(Clone, Copy)]
struct Patience {
    deadline: Deadline,
    timeout: Timeout,
}

impl Patience {
    fn new(timeout: Timeout) -> Self {
        Self { deadline: Deadline::after(timeout), timeout }
    }

    fn next_try(self) -> Deadline {
        self.deadline.at_most(RETRY_EVERY)
    }
}

impl fmt::Display for Patience {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ms", self.timeout.unwrap_or_default().as_millis())
    }
}

fn renewal_period(place: &Place) -> Duration {
    (place.ttl / 4).min(Duration::from_secs(5))
}

fn check_size(bytes: &[u8]) -> Result<()> {
    if bytes.len() > MAX_VALUE_BYTES {
        bail!(Limit, "the value has {} bytes, but the most is {MAX_VALUE_BYTES}", bytes.len());
    }
    Ok(())
}

fn lost(key: &str) -> Error {
    error!(Io, "{key:?} was set, but the server has evicted it or let it expire")
}

fn check_name(what: &str, name: &str) -> Result<()> {
    if name.len() > MAX_NAME_BYTES {
        bail!(Limit, "{what} has {} bytes, but the most is {MAX_NAME_BYTES}", name.len());
    }
    Ok(())
}

fn applicant(options: &GroupOptions<'_>) -> Result<Applicant> {
    let world = || launcher_number("WORLD_SIZE");
    let size = match options.size.map_or_else(world, |size| Ok(Some(size)))? {
        None | Some(0) => bail!(Argument, "it needs a size of 1 or more; give one, or set WORLD_SIZE"),
        Some(size @ ..=MAX_SIZE) => size,
        Some(size) => bail!(Limit, "its size is {size}, but the most is {MAX_SIZE}"),
    };
    let rank = match options.rank {
        None if world()? == Some(size) => launcher_number("RANK")?,
        rank => rank,
    };
    if let Some(rank) = rank.filter(|&rank| rank >= size) {
        bail!(Argument, "a group of {size} has no rank {rank}; ranks start at 0");
    }
    let who = format!("process {} on {}", std::process::id(), identity::host());
    Ok(Applicant { token: 0, size, rank, root: options.root, who })
}

impl Group {
    /// Starts to look for the server and the other members, and returns at once.
    pub fn open(options: &GroupOptions<'_>) -> Result<Self> {
        check_name("a group's name", options.name)?;
        Self::start(options).map_err(|error| error.on(format_args!("group {:?}", options.name)))
    }

    fn start(options: &GroupOptions<'_>) -> Result<Self> {
        let applicant = applicant(options)?;
        let (place, namespace) = (Place::find(options.server, options.token, applicant.rank)?, flags::namespace());
        let awaiting = format!("the server at {} has not answered", place.settings);
        let is_the_world = launcher_number("WORLD_SIZE").is_ok_and(|world| world == Some(applicant.size));
        let is_the_launchers = place.launched || is_the_world;
        let attempt = place::attempt(is_the_launchers);
        let shared = Arc::new(Shared {
            link: Link::new(&place, &namespace, &attempt, options.name),
            name: options.name.to_owned(),
            namespace,
            attempt,
            launcher: (is_the_launchers && place::is_under_torchrun()).then(std::os::unix::process::parent_id),
            place,
            applicant,
            state: Mutex::new(State { awaiting, ..State::default() }),
            changed: Condvar::new(),
            closed: Interrupt::default(),
            hang_up: Interrupt::default(),
        });
        let theirs = shared.clone();
        thread::spawn(c"stoker-group", move || courier::run(&theirs))
            .map_err(|cause| Error::io("cannot start a thread", &cause))?;
        Ok(Self(shared))
    }

    /// Runs a call under its span, and puts the group's name on its error.
    fn call<T>(&self, span: &'static str, timeout: Timeout, body: impl FnOnce(Patience) -> Result<T>) -> Result<T> {
        let _span = profile::span_with(span, |label| label.text("group", &self.0.name));
        body(Patience::new(timeout)).map_err(|error| error.on(format_args!("group {:?}", self.0.name)))
    }

    /// Waits until every member has come.
    pub fn join(&self, timeout: Timeout) -> Result<Seat> {
        self.call("group.join", timeout, |patience| {
            let state = self.0.wait(patience.deadline, |state| state.seat.is_some() || state.failure.is_some());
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
            bail!(Timeout, "it was not complete within {patience}: {}{scope}", state.awaiting)
        })
    }

    /// Repeats `attempt` for as long as the server does not answer.
    fn insist<T>(&self, patience: Patience, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        loop {
            match attempt() {
                Err(error) if error.status() == Status::Unavailable => {
                    self.0.check(&self.0.wait(patience.next_try(), |state| state.failure.is_some()))?;
                    if patience.deadline.passed() {
                        bail!(Timeout, "the server did not answer within {patience}: {error}");
                    }
                }
                done => return done,
            }
        }
    }

    /// Gives a key its value, for good. Setting the same value again does nothing.
    pub fn set(&self, key: &str, value: &[u8], timeout: Timeout) -> Result<()> {
        self.call("group.set", timeout, |patience| {
            check_name("the key", key).and(check_size(value))?;
            let Shared { link, closed, state, .. } = &*self.0;
            let (hash, (_, route)) = (xxh3_64(key.as_bytes()), self.0.seat(&state.lock())?);
            // Members that have read the lost value would disagree with those that read this one.
            let was_set = state.lock().keys.contains(&hash);
            if was_set && self.insist(patience, || link.fetch(route.group, key, closed))?.is_none() {
                return Err(lost(key));
            }
            if !self.insist(patience, || link.store(route.group, key, value, closed))? {
                bail!(Exists, "{key:?} has another value already, and a key is set only once; use a new key");
            }
            self.insist(patience, || link.tell(&route, &Message::Set(hash), closed))
        })
    }

    /// Waits for a key to have a value.
    pub fn get(&self, key: &str, timeout: Timeout) -> Result<Vec<u8>> {
        self.call("group.get", timeout, |patience| {
            check_name("the key", key)?;
            let Shared { link, closed, place, .. } = &*self.0;
            let hash = xxh3_64(key.as_bytes());
            let is_alone = |state: &State| !state.left.is_empty() && state.left.len() + 1 == state.members.len();
            let mut state = self.0.state.lock();
            loop {
                let (_, route) = self.0.seat(&state)?;
                let (was_set, was_alone, others) = (state.keys.contains(&hash), is_alone(&state), state.others());
                drop(state);
                match self.insist(patience, || link.fetch(route.group, key, closed))? {
                    Some(value) => return Ok(value),
                    None if was_set => return Err(lost(key)),
                    None if was_alone => bail!(Peer, "every other member has left, and none set {key:?}"),
                    None if patience.deadline.passed() => {
                        let whom = if others.is_empty() { "this member".to_owned() } else { ranks::named(&others) };
                        bail!(Timeout, "nobody set {key:?} within {patience}; it is awaited from {whom}")
                    }
                    None => {}
                }
                state = self.0.wait(patience.deadline.at_most(renewal_period(place)), |state| {
                    state.keys.contains(&hash) || state.failure.is_some() || state.leaving || is_alone(state)
                });
            }
        })
    }

    /// Waits until every member has made this call. After a timeout, the next call resumes the same barrier.
    pub fn barrier(&self, timeout: Timeout) -> Result<()> {
        let step = |patience| collective::take_step(&self.0, Kind::Barrier, &[], patience).map(drop);
        self.call("group.barrier", timeout, step)
    }

    /// A barrier that gives every member the root's `value`. The others' is not read.
    pub fn broadcast(&self, value: &[u8], timeout: Timeout) -> Result<Vec<u8>> {
        self.call("group.broadcast", timeout, |patience| {
            collective::take_step(&self.0, Kind::Broadcast, value, patience)
        })
    }

    /// Leaves the group, and waits until the others have too, so that this process's server can then stop.
    pub fn leave(&self, timeout: Timeout) -> Result<()> {
        self.call("group.leave", timeout, |patience| {
            if self.0.state.lock().seat.is_none() {
                self.end();
                return Ok(());
            }
            self.0.update(|state| state.leaving = true);
            loop {
                let goodbye = match self.say_goodbye(&self.0.closed) {
                    Err(error) if error.status() != Status::Unavailable => return Err(error),
                    goodbye => goodbye,
                };
                let is_over = |state: &State| state.cut_off || (goodbye.is_ok() && state.others().is_empty());
                let state = self.0.wait(if goodbye.is_ok() { patience.deadline } else { patience.next_try() }, is_over);
                match &goodbye {
                    _ if is_over(&state) => return Ok(()),
                    _ if self.0.closed.raised() => bail!(Closed, "it was released"),
                    _ if !patience.deadline.passed() => {}
                    Ok(()) => bail!(Timeout, "{} did not leave within {patience}", ranks::named(&state.others())),
                    Err(error) => bail!(Timeout, "the server did not answer within {patience}: {error}"),
                }
            }
        })
    }

    /// Fails the group for every member, unless it has failed or this member has left.
    pub fn fail(&self, reason: &str) {
        let Shared { link, closed, state, .. } = &*self.0;
        let known = state.lock();
        if self.0.check(&known).is_err() {
            return;
        }
        let reason: String = reason.chars().take(MAX_REASON_CHARS).collect();
        let why = known.seat.map(|seat| format!("{} failed: {reason}", known.name_of(seat.rank)));
        let news = why.zip(known.route.clone());
        drop(known);
        match news.filter(|(why, route)| link.tell_last(route, &Message::Failed(why.clone()), closed).is_ok()) {
            Some((why, _)) => self.0.update(|state| state.fail(error!(Peer, "{why}"))),
            // Hanging up with no goodbye is a death, which fails the group too.
            None => {
                state.lock().said_goodbye = true;
                self.end();
            }
        }
    }

    fn say_goodbye(&self, interrupt: &Interrupt) -> Result<()> {
        const LEFT: &str = "left";
        let state = self.0.state.lock();
        let Some(route) = state.route.clone().filter(|_| !state.said_goodbye && !state.cut_off) else { return Ok(()) };
        let (seat, passed, dead, link) = (state.seat, state.passed, state.dead.len() as u32, &self.0.link);
        drop(state);
        // The last to leave clears up. What it cannot clear expires.
        let clear_up = |seat: Seat| -> Result<()> {
            if collective::count_bits(&link.mark(route.group, LEFT, seat.rank, interrupt)?) + dead >= seat.size {
                let keys = [passed.saturating_sub(1).to_string(), passed.to_string(), VALUES.into(), LEFT.into()];
                keys.iter().try_for_each(|key| link.delete(route.group, key, interrupt))?;
            }
            Ok(())
        };
        let _ = seat.map(clear_up);
        link.tell_last(&route, &Message::Left(route.member), interrupt)?;
        self.0.state.lock().said_goodbye = true;
        Ok(())
    }

    /// Ends the waits of other threads, and makes later calls return `Status::Closed`.
    pub fn close(&self) {
        self.0.update(|_| self.0.closed.raise());
    }

    fn end(&self) {
        self.close();
        let _ = self.say_goodbye(&Interrupt::default());
        self.0.hang_up.raise();
    }

    /// Where the group meets, and how it stands.
    pub fn describe(&self) -> serde_json::Value {
        let state = self.0.state.lock();
        let standing = match state.seat {
            _ if state.leaving || self.0.closed.raised() => "left",
            _ if state.failure.is_some() => "failed",
            Some(_) => "joined",
            None => "joining",
        };
        json!({
            "name": self.0.name,
            "namespace": self.0.namespace,
            "server": self.0.place.settings.to_string(),
            "serves": self.0.place.duty.is_some() && !state.is_guest,
            "state": standing,
            "awaiting": (standing == "joining").then_some(&state.awaiting),
            "failure": state.failure.as_ref().map(Error::message),
            "size": self.0.applicant.size,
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
