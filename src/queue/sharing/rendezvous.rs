//! How a process finds another's shared memory by name.
//!
//! The owner listens on two abstract sockets, both named after the user, the namespace and the name: one for its
//! device, which makes the pair unique, and one with a small number, for visitors that do not know the device.
//! Each visitor gets one message, a JSON greeting with the memory's descriptor, so the owner never waits for one.

use std::hash::{BuildHasher, RandomState};
use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::*};
use std::time::{Duration, Instant};
use std::{process, thread};

use serde_json::Value;

use crate::error::{Error, Result, bail, error};
use crate::log;
use crate::sys::Deadline;
use crate::sys::process::user;
use crate::sys::shared_file::SharedFile;
use crate::sys::socket::{Socket, poll};
use crate::sys::thread::Joinable;
use crate::sys::waker::Waker;

/// How many devices can have a shared queue of one name.
const NUMBERS: u32 = 64;
/// The least that a visitor waits for an owner that exists to answer, even when it only polls.
const ANSWER_TIME: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(100);

/// A number that no other call, in any process, is likely to return.
pub(in crate::queue) fn unique_number() -> u64 {
    // A forked child has its parent's keys, so the pid and the time tell them apart.
    RandomState::new().hash_one((process::id(), Instant::now()))
}

/// A shared object's name, within its user and namespace.
pub(in crate::queue) struct Name<'a> {
    pub(in crate::queue) kind: &'static str,
    pub(in crate::queue) namespace: &'a str,
    pub(in crate::queue) name: &'a str,
}

impl Name<'_> {
    /// Hashed, because an address is short and any user can list it.
    fn address(&self, place: Value) -> String {
        let digest = blake3::hash(serde_json::json!([self.namespace, self.name, place]).to_string().as_bytes());
        format!("stoker/{}/{}/{}", user(), self.kind, &digest.to_hex()[..32])
    }

    /// Greets whoever has this name on `device`, or on any device.
    pub(in crate::queue) fn visit(&self, device: Option<&str>, deadline: Deadline) -> Result<Vec<Visit>> {
        let deadline = if deadline.remaining().is_some_and(|left| left < ANSWER_TIME) {
            Deadline::after(ANSWER_TIME)
        } else {
            deadline
        };
        let places: Vec<Value> =
            device.map_or_else(|| (0..NUMBERS).map(Value::from).collect(), |device| vec![device.into()]);
        places.into_iter().filter_map(|place| Visit::new(&self.address(place), deadline).transpose()).collect()
    }
}

/// An owner's answer.
pub(in crate::queue) struct Visit {
    pub(in crate::queue) greeting: Value,
    pub(in crate::queue) owner: u32,
    socket: Socket,
}

impl Visit {
    fn new(address: &str, deadline: Deadline) -> Result<Option<Self>> {
        let failed = |cause| Error::io("cannot reach its owner", &cause);
        let socket = match Socket::connect(address) {
            Err(cause) if matches!(cause.kind(), ErrorKind::ConnectionRefused | ErrorKind::WouldBlock) => {
                return Ok(None);
            }
            socket => socket.map_err(failed)?,
        };
        let owner = socket.peer().map_err(failed)?;
        if owner.user != user() {
            bail!(
                Peer,
                "its name is held by process {} of user {}, and this is user {}",
                owner.pid,
                owner.user,
                user()
            );
        }
        if !poll([&socket], deadline) {
            bail!(Timeout, "its owner, process {}, does not answer; it may be stopped", owner.pid);
        }
        // An owner that hangs up is going away, and its name with it.
        let mut buffer = [0; 4096];
        let text = match socket.peek(&mut buffer) {
            Ok([]) => return Ok(None),
            Err(cause) if cause.kind() == ErrorKind::ConnectionReset => return Ok(None),
            text => text.map_err(failed)?,
        };
        let greeting = serde_json::from_slice(text).map_err(|_| {
            error!(Unsupported, "process {} answers in a format that this version of Stoker does not know", owner.pid)
        })?;
        Ok(Some(Self { greeting, owner: owner.pid, socket }))
    }

    /// Opens the memory's descriptor. Closing it drops every lock that this process has on that file.
    pub(in crate::queue) fn file(&self) -> Result<SharedFile> {
        let file = self.socket.receive_fd().and_then(SharedFile::adopt);
        file.map_err(|cause| {
            Error::io(format_args!("cannot take its shared memory from process {}", self.owner), &cause)
        })
    }
}

/// Calls `attempt`, less and less often, until it gives something or the deadline passes.
pub(in crate::queue) fn retry<T>(
    deadline: Deadline,
    mut attempt: impl FnMut() -> Result<Option<T>>,
) -> Result<Option<T>> {
    let mut pause = Duration::from_micros(500);
    loop {
        let found = attempt()?;
        if found.is_some() || deadline.passed() {
            return Ok(found);
        }
        thread::sleep(deadline.at_most(pause).remaining().unwrap_or(pause));
        pause = (pause * 2).min(Duration::from_millis(50));
    }
}

/// What stands behind a published name. Its calls come on the publication's thread.
pub(in crate::queue) trait Host: Send + 'static {
    /// Whether `tick` has anything to do.
    const TICKS: bool = false;

    fn file(&self) -> &SharedFile;

    /// A JSON object for the process `visitor`.
    fn greeting(&mut self, visitor: u32) -> Value;

    /// Called ten times a second from the first visit on, with the time since the last call.
    fn tick(&mut self, _elapsed: Duration) {}
}

struct Doors {
    sockets: [Socket; 2],
    closed: AtomicBool,
    waker: Waker,
}

/// Holds a name until it is dropped.
pub(in crate::queue) struct Publication {
    doors: Option<Arc<Doors>>,
    thread: Joinable,
}

impl Publication {
    pub(in crate::queue) fn new(name: &Name<'_>, device: &str, host: impl Host) -> Result<Self> {
        let failed = |cause| Error::io("cannot publish its name", &cause);
        let listen = |address: &str| match Socket::listen(address) {
            Err(cause) if cause.kind() == ErrorKind::AddrInUse => Ok(None),
            socket => socket.map(Some).map_err(failed),
        };
        let address = name.address(device.into());
        // A name that is taken and refuses visitors is on its way out: a child that was just forked still has it.
        let exact = retry(Deadline::after(Duration::from_secs(2)), || match listen(&address)? {
            None => match Socket::connect(&address).and_then(|socket| socket.peer()) {
                Ok(owner) => {
                    bail!(Exists, "process {} has that name; choose another, or another STOKER_NAMESPACE", owner.pid)
                }
                Err(_) => Ok(None),
            },
            socket => Ok(socket),
        })?;
        let exact = exact.ok_or_else(|| error!(Exists, "another process has that name"))?;
        let numbered = (0..NUMBERS).find_map(|number| listen(&name.address(number.into())).transpose());
        let numbered = numbered.ok_or_else(|| error!(Limit, "{NUMBERS} devices have that name already"))??;

        let waker = Waker::new().map_err(failed)?;
        let doors = Arc::new(Doors { sockets: [exact, numbered], closed: AtomicBool::new(false), waker });
        let (served, what) = (doors.clone(), format!("{} {:?}", name.kind, name.name));
        let thread = Joinable::start(c"stoker-share", move || serve(&served, &what, host)).map_err(failed)?;
        Ok(Self { doors: Some(doors), thread })
    }
}

impl Drop for Publication {
    fn drop(&mut self) {
        if let Some(doors) = self.doors.take() {
            doors.closed.store(true, SeqCst);
            doors.sockets.iter().for_each(Socket::shut_down);
            doors.waker.wake();
        }
        self.thread.wait(Deadline::after(Duration::from_secs(1)));
    }
}

fn serve<H: Host>(doors: &Doors, what: &str, mut host: H) {
    log::never_wait_on_this_thread();
    let mut last_tick: Option<Instant> = None;
    let mut warned = false;
    while !doors.closed.load(SeqCst) {
        let next_tick = Deadline::after(last_tick.map(|last| TICK.saturating_sub(last.elapsed())));
        poll([&doors.sockets[0], &doors.sockets[1], &doors.waker], next_tick);
        if doors.closed.load(SeqCst) {
            break;
        }
        for door in &doors.sockets {
            match door.accept().and_then(|socket| Ok((socket.peer()?, socket))) {
                Ok((visitor, socket)) if visitor.user == user() => {
                    // A visitor that gets nothing tries again.
                    let _ = socket.send(host.greeting(visitor.pid).to_string().as_bytes(), host.file().as_fd());
                    last_tick = last_tick.or(H::TICKS.then(Instant::now));
                }
                Ok((visitor, _)) if !std::mem::replace(&mut warned, true) => {
                    log::emit!(Warn, "{what}: refused process {}, which belongs to user {}", visitor.pid, visitor.user);
                }
                // With no descriptor to spare the visitor stays in line, and `poll` would return at once.
                Err(cause) if cause.kind() != ErrorKind::WouldBlock && !doors.closed.load(SeqCst) => {
                    thread::sleep(TICK / 10)
                }
                _ => {}
            }
        }
        if let Some(elapsed) = last_tick.map(|last| last.elapsed()).filter(|&elapsed| elapsed >= TICK) {
            last_tick = Some(Instant::now());
            // Time for which this process was stopped counts against nobody.
            host.tick(elapsed.min(2 * TICK));
        }
    }
}
