//! A serial task queue, whose thread exists only while it has tasks.

use std::collections::VecDeque;
use std::ffi::CStr;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Wait;
use crate::error::{Error, Result, error};
use crate::sys::lock::{Condvar, Mutex};
use crate::sys::thread;

/// How long an idle thread stays, in case more work comes.
const IDLE_TIMEOUT: Duration = Duration::from_millis(250);

/// A one-shot signal that threads can wait for. It has the outcome of the work before it, and the time at which that
/// ended.
#[derive(Default)]
pub(super) struct Completion {
    outcome: Mutex<Option<Result<Instant>>>,
    changed: Condvar,
}

impl Completion {
    pub(super) fn complete(&self, outcome: Result<()>) {
        *self.outcome.lock() = Some(outcome.map(|()| Instant::now()));
        self.changed.notify_all();
    }

    pub(super) fn outcome(&self) -> Result<Option<Instant>> {
        self.outcome.lock().clone().transpose()
    }

    pub(super) fn is_complete(&self) -> bool {
        self.outcome.lock().is_some()
    }

    pub(super) fn wait(&self, what: impl fmt::Display, wait: &Wait<'_>) -> Result<()> {
        let mut outcome = self.outcome.lock();
        loop {
            match &*outcome {
                Some(outcome) => return outcome.clone().map(drop),
                None => outcome = self.changed.wait(outcome, wait.next_poll(&what)?),
            }
        }
    }
}

struct Task {
    run: Option<Box<dyn FnOnce() -> Result<()> + Send>>,
    /// Completed when the task ends.
    completions: Vec<Arc<Completion>>,
}

#[derive(Default)]
struct TaskQueueState {
    /// The first stays here while it runs.
    tasks: VecDeque<Task>,
    has_thread: bool,
    thread: Option<u32>,
    /// The first failure. Later tasks are dropped, since they may depend on the one that failed.
    failure: Option<Error>,
}

impl TaskQueueState {
    fn outcome(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }
}

pub(super) struct TaskQueue {
    name: &'static CStr,
    state: Mutex<TaskQueueState>,
    has_work: Condvar,
}

impl TaskQueue {
    pub(super) fn new(name: &'static CStr) -> Arc<Self> {
        Arc::new(Self { name, state: Mutex::default(), has_work: Condvar::new() })
    }

    pub(super) fn push(self: &Arc<Self>, task: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
        let mut state = self.state.lock();
        state.outcome()?;
        if !state.has_thread {
            let queue = self.clone();
            thread::spawn(self.name, move || queue.serve())
                .map_err(|cause| Error::io("cannot start a thread", &cause))?;
            state.has_thread = true;
        } else if state.tasks.is_empty() {
            self.has_work.notify_all();
        }
        state.tasks.push_back(Task { run: Some(Box::new(task)), completions: Vec::new() });
        Ok(())
    }

    /// A completion at the end of the tasks pushed so far.
    pub(super) fn completion(&self) -> Arc<Completion> {
        let completion = Arc::<Completion>::default();
        let mut state = self.state.lock();
        match state.tasks.back_mut() {
            Some(last) => {
                last.completions.retain(|earlier| Arc::strong_count(earlier) > 1);
                last.completions.push(completion.clone());
            }
            None => completion.complete(state.outcome()),
        }
        completion
    }

    pub(super) fn is_idle(&self) -> Result<bool> {
        let state = self.state.lock();
        if state.tasks.is_empty() { state.outcome().map(|()| true) } else { Ok(false) }
    }

    /// Whether the caller is one of the tasks.
    pub(super) fn is_current(&self) -> bool {
        self.state.lock().thread.is_some_and(|thread| thread == thread::id())
    }

    fn serve(&self) {
        let mut state = self.state.lock();
        state.thread = Some(thread::id());
        loop {
            if state.tasks.is_empty() {
                let idle = thread::IdleWait::begin(IDLE_TIMEOUT);
                state = self.has_work.wait(state, idle.deadline);
            }
            let Some(run) = state.tasks.front_mut().and_then(|task| task.run.take()) else { break };
            let failed = state.failure.is_some();
            drop(state);
            let outcome = catch_unwind(AssertUnwindSafe(move || if failed { Ok(()) } else { run() }));
            state = self.state.lock();
            if let Err(failure) = outcome.unwrap_or_else(|_| Err(error!(Internal, "a bug in Stoker: a task panicked")))
            {
                state.failure = Some(failure);
            }
            // This is under the lock, so that no thread sees the queue idle while one of its completions is pending.
            for completion in state.tasks.pop_front().into_iter().flat_map(|task| task.completions) {
                completion.complete(state.outcome());
            }
        }
        (state.has_thread, state.thread) = (false, None);
    }
}
