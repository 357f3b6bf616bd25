//! Tasks that run in order on a thread which exists only while there are some.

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
const LINGER: Duration = Duration::from_millis(250);

/// A moment that can be waited for, and how the work before it ended.
#[derive(Default)]
pub(super) struct Mark {
    reached: Mutex<Option<Result<Instant>>>,
    changed: Condvar,
}

impl Mark {
    pub(super) fn reach(&self, outcome: Result<()>) {
        *self.reached.lock() = Some(outcome.map(|()| Instant::now()));
        self.changed.notify_all();
    }

    pub(super) fn reached(&self) -> Result<Option<Instant>> {
        self.reached.lock().clone().transpose()
    }

    pub(super) fn is_reached(&self) -> bool {
        self.reached.lock().is_some()
    }

    pub(super) fn wait(&self, what: impl fmt::Display, wait: &Wait<'_>) -> Result<()> {
        let mut reached = self.reached.lock();
        loop {
            match &*reached {
                Some(outcome) => return outcome.clone().map(drop),
                None => reached = self.changed.wait(reached, wait.next_poll(&what)?),
            }
        }
    }
}

struct Task {
    run: Option<Box<dyn FnOnce() -> Result<()> + Send>>,
    /// Reached when the task ends.
    marks: Vec<Arc<Mark>>,
}

#[derive(Default)]
struct State {
    /// The first stays here while it runs.
    tasks: VecDeque<Task>,
    has_thread: bool,
    thread: Option<u32>,
    /// The first failure. Later tasks are dropped, since they may depend on the one that failed.
    failure: Option<Error>,
}

impl State {
    fn outcome(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }
}

pub(super) struct Worker {
    name: &'static CStr,
    state: Mutex<State>,
    has_work: Condvar,
}

impl Worker {
    pub(super) fn new(name: &'static CStr) -> Arc<Self> {
        Arc::new(Self { name, state: Mutex::default(), has_work: Condvar::new() })
    }

    pub(super) fn push(self: &Arc<Self>, task: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
        let mut state = self.state.lock();
        state.outcome()?;
        if !state.has_thread {
            let worker = self.clone();
            thread::spawn(self.name, move || worker.serve())
                .map_err(|cause| Error::io("cannot start a thread", &cause))?;
            state.has_thread = true;
        } else if state.tasks.is_empty() {
            self.has_work.notify_all();
        }
        state.tasks.push_back(Task { run: Some(Box::new(task)), marks: Vec::new() });
        Ok(())
    }

    /// The end of the tasks pushed so far.
    pub(super) fn mark(&self) -> Arc<Mark> {
        let mark = Arc::<Mark>::default();
        let mut state = self.state.lock();
        match state.tasks.back_mut() {
            Some(last) => {
                last.marks.retain(|earlier| Arc::strong_count(earlier) > 1);
                last.marks.push(mark.clone());
            }
            None => mark.reach(state.outcome()),
        }
        mark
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
                let idle = thread::IdleWait::begin(LINGER);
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
            // Under the lock, so that nobody sees the worker idle and one of its marks not yet reached.
            for mark in state.tasks.pop_front().into_iter().flat_map(|task| task.marks) {
                mark.reach(state.outcome());
            }
        }
        (state.has_thread, state.thread) = (false, None);
    }
}
