//! How a process finds another's shared memory by name.
//!
//! The owner listens on two abstract Unix sockets, both named after the user, the namespace and the name. One address
//! also has the device, which makes the name unique on that device. The other has a small number, for clients that do
//! not know the device. Each client gets a one-message handshake, JSON with the memory's descriptor attached, so the
//! owner never waits for a client.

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
const MAX_DEVICES_PER_NAME: u32 = 64;
/// The least time that a client gives an existing owner to answer, even if the client only polls.
const MIN_ANSWER_TIMEOUT: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(100);

/// A number that no other call, in any process, is likely to return.
pub(in crate::queue) fn unique_number() -> u64 {
    // A forked child has its parent's keys, so the pid and the time tell them apart.
    RandomState::new().hash_one((process::id(), Instant::now()))
}

/// A shared object's name, within its user and namespace.
pub(in crate::queue) struct SharedName<'a> {
    pub(in crate::queue) kind: &'static str,
    pub(in crate::queue) namespace: &'a str,
    pub(in crate::queue) name: &'a str,
}

impl SharedName<'_> {
    /// The name is hashed, because a socket's address is short and any user can list it.
    fn address(&self, suffix: Value) -> String {
        let digest = blake3::hash(serde_json::json!([self.namespace, self.name, suffix]).to_string().as_bytes());
        format!("stoker/{}/{}/{}", user(), self.kind, &digest.to_hex()[..32])
    }

    /// Connects to the owner of this name on `device`, or to its owners on every device.
    pub(in crate::queue) fn connect(&self, device: Option<&str>, deadline: Deadline) -> Result<Vec<Handshake>> {
        let deadline = if deadline.remaining().is_some_and(|left| left < MIN_ANSWER_TIMEOUT) {
            Deadline::after(MIN_ANSWER_TIMEOUT)
        } else {
            deadline
        };
        let suffixes: Vec<Value> =
            device.map_or_else(|| (0..MAX_DEVICES_PER_NAME).map(Value::from).collect(), |device| vec![device.into()]);
        suffixes.into_iter().filter_map(|suffix| Handshake::new(&self.address(suffix), deadline).transpose()).collect()
    }
}

/// An owner's answer to a client.
pub(in crate::queue) struct Handshake {
    pub(in crate::queue) message: Value,
    pub(in crate::queue) owner: u32,
    socket: Socket,
}

impl Handshake {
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
        // An owner that closes the connection is releasing its name.
        let mut buffer = [0; 4096];
        let text = match socket.peek(&mut buffer) {
            Ok([]) => return Ok(None),
            Err(cause) if cause.kind() == ErrorKind::ConnectionReset => return Ok(None),
            text => text.map_err(failed)?,
        };
        let message = serde_json::from_slice(text).map_err(|_| {
            error!(Unsupported, "process {} answers in a format that this version of Stoker does not know", owner.pid)
        })?;
        Ok(Some(Self { message, owner: owner.pid, socket }))
    }

    /// Opens the memory's descriptor. Closing it drops every lock that this process has on that file.
    pub(in crate::queue) fn file(&self) -> Result<SharedFile> {
        let file = self.socket.receive_fd().and_then(SharedFile::adopt);
        file.map_err(|cause| {
            Error::io(format_args!("cannot take its shared memory from process {}", self.owner), &cause)
        })
    }
}

/// Calls `attempt` with exponential backoff, until it returns a value or the deadline passes.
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

/// The object behind a published name. Its methods are called on the publication's thread.
pub(in crate::queue) trait SharedObject: Send + 'static {
    /// Whether `tick` has anything to do.
    const TICKS: bool = false;

    fn file(&self) -> &SharedFile;

    /// The JSON object to send to the process whose pid is `client`.
    fn handshake_message(&mut self, client: u32) -> Value;

    /// Called ten times a second once a client has connected, with the time since the last call.
    fn tick(&mut self, _elapsed: Duration) {}
}

struct Listeners {
    sockets: [Socket; 2],
    closed: AtomicBool,
    waker: Waker,
}

/// Holds a name until it is dropped.
pub(in crate::queue) struct Publication {
    listeners: Option<Arc<Listeners>>,
    thread: Joinable,
}

impl Publication {
    pub(in crate::queue) fn new(name: &SharedName<'_>, device: &str, object: impl SharedObject) -> Result<Self> {
        let failed = |cause| Error::io("cannot publish its name", &cause);
        let listen = |address: &str| match Socket::listen(address) {
            Err(cause) if cause.kind() == ErrorKind::AddrInUse => Ok(None),
            socket => socket.map(Some).map_err(failed),
        };
        let address = name.address(device.into());
        // An address that is taken but refuses connections will soon be free: a newly forked child still has it open.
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
        let numbered = (0..MAX_DEVICES_PER_NAME).find_map(|number| listen(&name.address(number.into())).transpose());
        let numbered =
            numbered.ok_or_else(|| error!(Limit, "{MAX_DEVICES_PER_NAME} devices have that name already"))??;

        let waker = Waker::new().map_err(failed)?;
        let listeners = Arc::new(Listeners { sockets: [exact, numbered], closed: AtomicBool::new(false), waker });
        let (served, what) = (listeners.clone(), format!("{} {:?}", name.kind, name.name));
        let thread = Joinable::start(c"stoker-share", move || serve(&served, &what, object)).map_err(failed)?;
        Ok(Self { listeners: Some(listeners), thread })
    }
}

impl Drop for Publication {
    fn drop(&mut self) {
        if let Some(listeners) = self.listeners.take() {
            listeners.closed.store(true, SeqCst);
            listeners.sockets.iter().for_each(Socket::shut_down);
            listeners.waker.wake();
        }
        self.thread.wait(Deadline::after(Duration::from_secs(1)));
    }
}

fn serve<T: SharedObject>(listeners: &Listeners, what: &str, mut object: T) {
    log::never_wait_on_this_thread();
    let mut last_tick: Option<Instant> = None;
    let mut warned = false;
    while !listeners.closed.load(SeqCst) {
        let next_tick = Deadline::after(last_tick.map(|last| TICK.saturating_sub(last.elapsed())));
        poll([&listeners.sockets[0], &listeners.sockets[1], &listeners.waker], next_tick);
        if listeners.closed.load(SeqCst) {
            break;
        }
        for listener in &listeners.sockets {
            match listener.accept().and_then(|socket| Ok((socket.peer()?, socket))) {
                Ok((client, socket)) if client.user == user() => {
                    // A client that gets no message tries again.
                    let _ =
                        socket.send(object.handshake_message(client.pid).to_string().as_bytes(), object.file().as_fd());
                    last_tick = last_tick.or(T::TICKS.then(Instant::now));
                }
                Ok((client, _)) if !std::mem::replace(&mut warned, true) => {
                    log::emit!(Warn, "{what}: refused process {}, which belongs to user {}", client.pid, client.user);
                }
                // Without a free descriptor the client stays in the backlog, and `poll` would return at once.
                Err(cause) if cause.kind() != ErrorKind::WouldBlock && !listeners.closed.load(SeqCst) => {
                    thread::sleep(TICK / 10)
                }
                _ => {}
            }
        }
        if let Some(elapsed) = last_tick.map(|last| last.elapsed()).filter(|&elapsed| elapsed >= TICK) {
            last_tick = Some(Instant::now());
            // Time for which this process was stopped does not count as a producer's stall.
            object.tick(elapsed.min(2 * TICK));
        }
    }
}
