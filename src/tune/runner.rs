//! The host's side of timed calls.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use std::{env, fmt};

use serde_json::{Value as Json, json};

use super::protocol::{CallRequest, HANDSHAKE, Origin, Reply};
use super::worker::CAN_SERVE;
use crate::compile::Module;
use crate::error::{Error, Result, bail};
use crate::profile;
use crate::sys::lock::Mutex;
use crate::sys::process::{Child, Command, Exit, WorkerChannel, find_program};
use crate::sys::{self, Deadline, Interrupt, Timeout, fallible, loader};

/// Where a timed function is.
#[derive(Clone, Copy)]
pub enum Code<'a> {
    /// The worker's program has registered it.
    Registered,
    /// In a shared library.
    Library(&'a Path),
    /// In a module for the CPU.
    Module(&'a Module),
}

/// What a worker is to run.
#[derive(Clone, Copy)]
pub struct TimedCall<'a> {
    /// Where the functions are.
    pub code: Code<'a>,
    /// The one to time.
    pub function: &'a str,
    /// One that runs first, on the same input and untimed.
    pub setup: Option<&'a str>,
    /// Passed to `function` and to `setup`.
    pub input: &'a [u8],
    /// The worker is killed if `function` runs for longer.
    pub limit: Timeout,
}

impl<'a> TimedCall<'a> {
    /// Without a set-up, and with a limit of ten seconds.
    pub fn new(code: Code<'a>, function: &'a str, input: &'a [u8]) -> Self {
        Self { code, function, setup: None, input, limit: Some(Duration::from_secs(10)) }
    }
}

/// How a timed call ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// With this output, after this long by the worker's clock.
    Succeeded(Vec<u8>, Duration),
    /// The function or its set-up returned this error and message.
    Failed(i32, String),
    /// The worker ended during the function or its set-up.
    Crashed(Exit),
    /// The function passed its limit.
    TimedOut,
    /// The clock never started, for this reason.
    NotStarted(String),
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Succeeded(..) => Ok(()),
            Self::Failed(code, message) => write!(f, "it returned error {code}: {message}"),
            Self::Crashed(exit) => write!(f, "it crashed: the worker {exit}"),
            Self::TimedOut => f.write_str("it passed its time limit, and the worker was killed"),
            Self::NotStarted(why) => write!(f, "it did not start: {why}"),
        }
    }
}

/// Makes timed calls. It keeps its worker between calls, and starts another for a call that overlaps one.
pub struct Runner {
    command: Vec<OsString>,
    start_limit: Timeout,
    idle: Mutex<Vec<Worker>>,
    interrupt: Interrupt,
    started: AtomicU64,
}

struct Worker {
    child: Child,
    channel: WorkerChannel,
    handshake_done: bool,
    /// The token of the module that it has loaded.
    module: Option<u64>,
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.channel.hang_up();
        // Give its supervisor time to kill descendants that have left the process group.
        if self.handshake_done {
            self.child.wait(Deadline::after(Child::KILL_TIMEOUT));
        }
    }
}

/// How far a call has come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Loading,
    SettingUp,
    Running,
}

/// The `stoker` command that was installed with this library, else any.
fn stoker_command() -> Option<Command> {
    let library = loader::own_file().unwrap_or_default();
    let beside = |relative: &str| find_program(relative.as_ref(), None, library.parent()?);
    let on_path = || find_program("stoker".as_ref(), env::var_os("PATH").as_deref(), Path::new(""));
    let program = ["../bin/stoker", "./stoker", "../../bin/stoker"].into_iter().find_map(beside).or_else(on_path)?;
    Some(Command { program, words: vec!["stoker".into(), "worker".into()], ..Command::default() })
}

impl Default for Runner {
    fn default() -> Self {
        Self::new(Vec::new(), Some(Self::DEFAULT_START_LIMIT))
    }
}

/// Why a worker did not start. Tuning stores an outcome as its candidate's fault, so a temporary lack of resources in
/// this process is an error instead.
enum StartError {
    Outcome(String),
    Error(Error),
}

impl StartError {
    fn by(attempt: &str, cause: &io::Error) -> Self {
        if sys::is_transient(cause) {
            Self::Error(Error::io(attempt, cause))
        } else {
            format!("{attempt}: {cause}").into()
        }
    }
}

impl From<String> for StartError {
    fn from(why: String) -> Self {
        Self::Outcome(why)
    }
}

impl Runner {
    /// For starting a worker, loading the code and the set-up, together.
    pub const DEFAULT_START_LIMIT: Duration = Duration::from_secs(60);

    /// No worker starts until the first call. An empty `command` is this process's own if it has called
    /// [`super::serve`], else the `stoker` command.
    pub fn new(command: Vec<OsString>, start_limit: Timeout) -> Self {
        let (idle, interrupt, started) = Default::default();
        Self { command, start_limit, idle, interrupt, started }
    }

    /// Ends the calls in progress, which kill their workers and return `Status::Closed`.
    pub fn close(&self) {
        self.interrupt.raise();
    }

    fn start(&self) -> Result<Worker, StartError> {
        // Each such worker would start another in turn.
        if WorkerChannel::is_inherited() {
            return Err("this process is itself a worker that has not called stoker_runner_main".to_owned().into());
        }
        let mut command = match self.command.first() {
            Some(name) => {
                let program = find_program(name, env::var_os("PATH").as_deref(), Path::new(""));
                let program = program.ok_or_else(|| format!("the worker's program {name:?} was not found"))?;
                Command { program, words: self.command.clone(), ..Command::default() }
            }
            None if CAN_SERVE.load(Relaxed) => Command::of_this_process()
                .map_err(|cause| StartError::by("cannot read this process's command line", &cause))?,
            None => stoker_command().ok_or_else(|| {
                "the stoker command was not found; install it, or call stoker_runner_main early in main".to_owned()
            })?,
        };
        command.environment = env::vars_os().collect();
        let attempt = format!("cannot run {command}");
        let (child, channel) = command.start_worker().map_err(|cause| StartError::by(&attempt, &cause))?;
        self.started.fetch_add(1, Relaxed);
        Ok(Worker { child, channel, handshake_done: false, module: None })
    }

    /// Runs a function in the worker. Whatever the function does is an outcome, and no error.
    pub fn call(&self, call: &TimedCall<'_>) -> Result<Outcome> {
        let _span = profile::span_with("tune.call", |label| label.text("function", call.function));
        if call.function.is_empty() || call.setup == Some("") {
            bail!(Argument, "a timed function's name cannot be empty");
        }
        let (origin, code, token) = match call.code {
            Code::Registered => (Origin::Registered, &[][..], None),
            Code::Library(path) => (Origin::Library, path.as_os_str().as_bytes(), None),
            Code::Module(module) => module.for_worker().map(|(image, token)| (Origin::Module, image, Some(token)))?,
        };
        let idle = self.idle.lock().pop();
        let reused = idle.is_some();
        let mut worker = match idle.map_or_else(|| self.start(), Ok) {
            Ok(worker) => worker,
            Err(StartError::Outcome(why)) => return Ok(Outcome::NotStarted(why)),
            Err(StartError::Error(error)) => return Err(error),
        };
        let code = if token.is_some() && token == worker.module { &[] } else { code };
        let request = CallRequest {
            origin,
            code,
            function: call.function,
            setup: call.setup.unwrap_or_default(),
            input: call.input,
        };
        let mut stage = Stage::Loading;
        match self.exchange(&mut worker, &request, call.limit, &mut stage) {
            Ok(outcome) => {
                if token.is_some() {
                    worker.module = token.filter(|_| stage != Stage::Loading);
                }
                self.idle.lock().push(worker);
                Ok(outcome)
            }
            // It may have died while it was idle. Nothing of this call has run, so another can take it.
            Err(cause)
                if reused
                    && stage == Stage::Loading
                    && !matches!(cause.kind(), ErrorKind::Interrupted | ErrorKind::TimedOut) =>
            {
                drop(worker);
                self.call(call)
            }
            Err(cause) => self.classify_failure(&worker, stage, &cause),
        }
    }

    fn exchange(
        &self,
        worker: &mut Worker,
        request: &CallRequest<'_>,
        limit: Timeout,
        stage: &mut Stage,
    ) -> io::Result<Outcome> {
        let Worker { child, channel, handshake_done, .. } = worker;
        let (deadline, ended) = (std::cell::Cell::new(Deadline::after(self.start_limit)), std::cell::Cell::new(false));
        let next_deadline = || match deadline.get() {
            _ if self.interrupt.raised() => Err(ErrorKind::Interrupted.into()),
            deadline if deadline.passed() => Err(ErrorKind::TimedOut.into()),
            // The worker has ended, but its children may hold the channel open. Read once more, and then give up.
            _ if ended.replace(child.wait(Deadline::after(Duration::ZERO)).is_some()) => {
                Err(ErrorKind::UnexpectedEof.into())
            }
            deadline => Ok(deadline.at_most(Interrupt::POLL_INTERVAL)),
        };
        if !*handshake_done && channel.receive(&next_deadline)? != HANDSHAKE {
            return Err(ErrorKind::InvalidData.into());
        }
        *handshake_done = true;
        channel.send(&request.encode()?, &next_deadline)?;
        loop {
            match Reply::decode(&channel.receive(&next_deadline)?).ok_or(ErrorKind::InvalidData)? {
                Reply::Refused(why) => return Ok(Outcome::NotStarted(why.to_owned())),
                Reply::Found => *stage = Stage::SettingUp,
                Reply::Started => {
                    *stage = Stage::Running;
                    deadline.set(Deadline::after(limit));
                }
                Reply::Returned { code: 0, time, output } => {
                    return Ok(Outcome::Succeeded(fallible::copy_of(output)?, time));
                }
                Reply::Returned { code, output, .. } => {
                    return Ok(Outcome::Failed(code, String::from_utf8_lossy(output).into_owned()));
                }
            }
        }
    }

    /// Turns a broken exchange with the worker into an outcome or an error.
    fn classify_failure(&self, worker: &Worker, stage: Stage, cause: &io::Error) -> Result<Outcome> {
        let step = match (worker.handshake_done, stage) {
            (false, _) => "before it called stoker_runner_main",
            (true, Stage::Loading) => "while it loaded the code",
            _ => "in the set-up",
        };
        Ok(match cause.kind() {
            ErrorKind::Interrupted => bail!(Closed, "the runner was closed during a call"),
            ErrorKind::OutOfMemory => bail!(Memory, "there is no memory for a timed function's input or output"),
            _ if sys::is_transient(cause) => bail!(Io, "cannot talk to the worker: {cause}"),
            ErrorKind::TimedOut if stage == Stage::Running => Outcome::TimedOut,
            ErrorKind::TimedOut => Outcome::NotStarted(format!("the worker passed start_limit_ms {step}")),
            ErrorKind::InvalidData if !worker.handshake_done => {
                Outcome::NotStarted("the worker is of another version of Stoker".to_owned())
            }
            _ => match worker.child.wait(Deadline::after(Child::KILL_TIMEOUT)).unwrap_or(Exit::Unknown) {
                exit if stage == Stage::Loading => Outcome::NotStarted(format!("the worker {exit} {step}")),
                exit => Outcome::Crashed(exit),
            },
        })
    }

    /// How many workers it has started, and the numbers of those that are idle, as JSON.
    pub fn describe(&self) -> Json {
        let idle: Vec<u32> = self.idle.lock().iter().map(|worker| worker.child.pid()).collect();
        json!({"workers_started": self.started.load(Relaxed), "idle_workers": idle})
    }
}
