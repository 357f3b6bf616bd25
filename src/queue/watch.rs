//! For hosts that run their own worker processes: learning that one has failed, and preparing one.

use std::time::Duration;

use serde_json::{Value, json};

use crate::error::{Error, Result, bail, error};
use crate::sys::lock::{Condvar, Mutex};
pub use crate::sys::process::Exit;
use crate::sys::process::{Process, worker};
use crate::sys::{Deadline, Timeout};

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// A process that ended in any way but by exiting with code 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProcessFailure {
    /// Its process id.
    pub pid: u32,
    /// How it ended.
    pub exit: Exit,
}

#[derive(Default)]
struct WatchState {
    /// Each with its exit, once that has been seen.
    processes: Vec<(Process, Option<Exit>)>,
    interrupted: bool,
}

impl WatchState {
    fn first_failure(&mut self) -> Option<ProcessFailure> {
        // Poll every process, since an old kernel forgets the exit status of one that the host then reaps.
        self.processes.iter_mut().for_each(|(process, exit)| *exit = exit.or_else(|| process.exit()));
        let ended = self
            .processes
            .iter()
            .filter_map(|(process, exit)| Some(ProcessFailure { pid: process.pid(), exit: (*exit)? }));
        ended.into_iter().find(|failure| failure.exit != Exit::Code(0))
    }
}

/// A set of processes, which need not be children. None is ever reaped.
#[derive(Default)]
pub struct Watch {
    state: Mutex<WatchState>,
    changed: Condvar,
}

impl Watch {
    /// Starts watching a process.
    pub fn add(&self, pid: u32) -> Result<()> {
        let process = Process::open(pid);
        let mut state = self.state.lock();
        if state.processes.iter().any(|(known, _)| known.pid() == pid) {
            bail!(Exists, "process {pid} is being watched already");
        }
        if !process.exists() {
            bail!(NotFound, "there is no process {pid} to watch; it may have ended and been reaped");
        }
        state.processes.push((process, None));
        Ok(())
    }

    /// Stops watching a process.
    pub fn remove(&self, pid: u32) -> Result<()> {
        let removed = self.state.lock().processes.extract_if(.., |(known, _)| known.pid() == pid).count();
        if removed > 0 { Ok(()) } else { bail!(NotFound, "process {pid} is not being watched") }
    }

    /// Waits for a process to fail. The same one is returned until it is removed.
    pub fn wait(&self, timeout: Timeout) -> Result<ProcessFailure> {
        let deadline = Deadline::after(timeout);
        let mut state = self.state.lock();
        loop {
            match state.first_failure() {
                Some(failure) => return Ok(failure),
                None if state.interrupted => bail!(Closed, "the watch was released"),
                None if deadline.passed() => {
                    bail!(Timeout, "none of the {} watched processes has failed", state.processes.len())
                }
                None => state = self.changed.wait(state, deadline.at_most(POLL_INTERVAL)),
            }
        }
    }

    /// Makes this and every later wait end with `Closed`.
    pub fn interrupt(&self) {
        self.state.lock().interrupted = true;
        self.changed.notify_all();
    }

    /// Each process, with how it ended if it has.
    pub fn describe(&self) -> Value {
        let mut state = self.state.lock();
        state.first_failure();
        let describe = |(process, exit): &(Process, Option<Exit>)| json!({ "pid": process.pid(), "ended": exit.map(|exit| exit.to_string()) });
        json!({ "processes": state.processes.iter().map(describe).collect::<Value>() })
    }
}

/// Called in a worker process. It can make the worker report a fatal signal, and exit with `parent` (by default, the
/// process that started it).
pub fn prepare_worker(name_signal: bool, end_with_parent: bool, parent: Option<u32>) -> Result<()> {
    if parent == Some(std::process::id()) {
        return Err(error!(Argument, "a worker cannot be its own parent"));
    }
    if name_signal {
        worker::report_fatal_signals()
            .map_err(|cause| Error::io("cannot install the worker's signal handlers", &cause))?;
    }
    if end_with_parent {
        worker::exit_with_parent(parent).map_err(|cause| Error::io("cannot watch the worker's parent", &cause))?;
    }
    Ok(())
}
