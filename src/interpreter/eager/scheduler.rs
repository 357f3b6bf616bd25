//! Which thread runs a channel's queued operators, and how other threads wait for them.
//!
//! The worker thread runs them, unless a caller that waits for them takes the executor first and so saves two thread
//! switches. The invariant: while operators are pending and no thread holds the executor, the worker is awake, is
//! polling or has been woken, or else a [`Deferral`] is open.

use std::cell::Cell;
use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering::Acquire};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::executor::QueuedOp;
use super::op_queue::OpQueue;
use super::state::{Core, State, WorkerState};
use super::task::TaskEnv;
use super::thread_pool::CpuThreads;
use crate::device::Wait;
use crate::error::{Error, Result, bail};
use crate::profile;
use crate::sys::adaptive_lock::AdaptiveGuard;
use crate::sys::{Deadline, exit, futex, thread};

/// How long an idle worker stays. The next operator that needs one starts another.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
/// How often the worker looks at the queue while the channel is in use.
const POLL_INTERVAL: Duration = Duration::from_millis(1);
/// A caller that waits with a timeout runs an operator of up to this cost itself, while it has this much time left.
const MAX_TIMED_COST: usize = 8 << 20;
const MIN_TIME_LEFT: Duration = Duration::from_millis(40);
/// How often a waiting thread checks whether a graph capture has stalled the worker.
const CAPTURE_CHECK_INTERVAL: Duration = Duration::from_millis(25);

thread_local! {
    /// The channel whose executor this thread holds.
    static EXECUTING: Cell<*const Core> = const { Cell::new(std::ptr::null()) };
}

/// Starts the worker if there is none. This is the only part of queueing that can fail, so it comes first.
pub(super) fn ensure_worker(core: &Arc<Core>, worker: &mut WorkerState) -> Result<()> {
    if *worker == WorkerState::NotRunning {
        exit::arm_once();
        let (weak, wakeups) = (Arc::downgrade(core), core.worker_wakeups.clone());
        thread::spawn(c"stoker-eager", move || run_worker(&weak, &wakeups))
            .map_err(|cause| Error::io(format_args!("{core}: cannot start its worker"), &cause))?;
        *worker = WorkerState::Awake;
    }
    Ok(())
}

/// Queues an operator. [`ensure_worker`] comes before it, and [`unlock_and_wake_worker`] after it.
pub(super) fn enqueue(core: &Arc<Core>, state: &mut State, op: QueuedOp) {
    state.keep_alive.get_or_insert_with(|| core.clone());
    state.queue.push(op);
}

/// A little work is left for the worker's next poll, since the caller often waits for it and runs it before then.
pub(super) fn unlock_and_wake_worker(core: &Core, state: AdaptiveGuard<'_, State>) {
    if !(state.is_deferring || (state.worker == WorkerState::Polling && state.queue.is_light())) {
        unlock_and_wake_worker_now(core, state);
    }
}

fn unlock_and_wake_worker_now(core: &Core, mut state: AdaptiveGuard<'_, State>) {
    state.is_deferring = false;
    if matches!(state.worker, WorkerState::Asleep | WorkerState::Polling) && state.queue.next_runnable().is_some() {
        state.worker = WorkerState::Awake;
        drop(state);
        core.wake_worker();
    }
}

/// Keeps the worker from starting while a series of operators is queued, until this is dropped or anyone waits.
///
/// The executor then sees whole chains, and the worker's kernels do not compete with the caller for processors.
pub(crate) struct Deferral<'a>(&'a Core);

impl<'a> Deferral<'a> {
    pub(super) fn begin(core: &'a Core) -> Self {
        let mut state = core.state.lock();
        // A thread that is waiting already must not be held up.
        state.is_deferring = core.default_context.is_none() && core.progress.is_done(state.queue.last_ticket);
        Self(core)
    }
}

impl Drop for Deferral<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.is_deferring = false;
        unlock_and_wake_worker(self.0, state);
    }
}

#[inline]
pub(super) fn is_full(core: &Core, queue: &OpQueue) -> bool {
    let (count, bytes) = queue.pending(&core.progress);
    count >= core.options.max_pending as u64 || (count != 0 && bytes >= core.options.max_pending_bytes)
}

/// Back-pressure: if the queue is full, waits until half of it has run.
pub(super) fn wait_for_capacity(core: &Core, wait: &Wait<'_>) -> Result<()> {
    let mut outcome = Ok(());
    loop {
        let state = core.state.lock();
        if !is_full(core, &state.queue) {
            return Ok(());
        }
        outcome?;
        let half = state.queue.last_ticket - state.queue.pending(&core.progress).0 / 2;
        drop(state);
        outcome = wait_for_ticket(core, half, format_args!("room among the pending operators of {core}"), wait);
    }
}

/// Waits until a ticket is done. The thread runs the CPU's kernels itself, unless they might outlast its timeout.
#[cold]
pub(super) fn wait_for_ticket(core: &Core, ticket: u64, what: impl fmt::Display, wait: &Wait<'_>) -> Result<()> {
    if core.progress.is_done(ticket) {
        return Ok(());
    }
    if EXECUTING.get() == std::ptr::from_ref(core) {
        bail!(State, "a callback of {core} cannot wait for {what}: that comes only after it has returned");
    }
    let is_outermost = EXECUTING.get().is_null();
    let fits = |op: &QueuedOp| wait.time_left().is_none_or(|left| op.cost <= MAX_TIMED_COST && left >= MIN_TIME_LEFT);
    let may_run = |op: &QueuedOp| is_outermost && !op.needs_worker && fits(op);
    let _span = profile::span("channel.wait");
    while !core.progress.is_done(ticket) {
        check_not_stalled_by_capture(core, &what)?;
        // A caller that only polls must not have to wait for the worker's poll too.
        let deadline = wait.next_poll(&what).inspect_err(|_| unlock_and_wake_worker_now(core, core.state.lock()))?;
        let deadline = deadline.at_most(CAPTURE_CHECK_INTERVAL);
        let state = core.state.lock();
        if state.queue.next_runnable().is_some_and(may_run) {
            let should_run = |op: &QueuedOp| may_run(op) && !core.progress.is_done(ticket) && !wait.is_interrupted();
            unlock_and_wake_worker_now(core, run_window(core, state, false, should_run));
        } else {
            unlock_and_wake_worker_now(core, state);
            core.progress.sleep_until_done(ticket, deadline);
        }
    }
    Ok(())
}

/// Only the host can end a graph capture, so its wait for a worker that a capture has stalled might never end.
fn check_not_stalled_by_capture(core: &Core, what: impl fmt::Display) -> Result<()> {
    if let Some(context) = core.contexts.lock().iter().find(|context| context.is_stalled_by_capture()) {
        bail!(
            State,
            "cannot wait for {what}: the channel's stream on {} is capturing a graph, and its operators run only \
             after that; end the capture first",
            context.device()
        );
    }
    Ok(())
}

/// Takes the executor, runs one window of operators for as long as `should_run` allows, and puts the executor back.
fn run_window<'a>(
    core: &'a Core,
    mut state: AdaptiveGuard<'a, State>,
    is_worker: bool,
    should_run: impl Fn(&QueuedOp) -> bool,
) -> AdaptiveGuard<'a, State> {
    let (threads, fuses) = (CpuThreads(state.settings.threads), state.settings.fuses);
    let env = TaskEnv { host: &core.host, errors: &core.errors, counters: &core.counters, threads };
    let (mut executor, is_refilled) = state.queue.take_executor(is_worker);
    drop(state);

    EXECUTING.set(core);
    if is_refilled && fuses {
        executor.fuse(&core.counters);
    }
    while let Some(op) = executor.window.pop_front_if(|op| should_run(op)) {
        exit::pause_point();
        let bytes = op.bytes;
        // SAFETY: this thread holds the executor, whose window has the oldest operators that have not run, in order.
        unsafe { op.run(&env) };
        core.progress.advance(bytes);
    }
    EXECUTING.set(std::ptr::null());

    let mut state = core.state.lock();
    state.queue.return_executor(executor);
    if core.progress.is_done(state.queue.last_ticket) {
        // This is never the last reference, since the caller has one.
        state.keep_alive = None;
    }
    state
}

/// The worker thread. It ends with the channel, or after [`IDLE_TIMEOUT`] without work.
fn run_worker(core: &Weak<Core>, wakeups: &AtomicU32) {
    if let Some(context) = core.upgrade().and_then(|core| core.default_context.clone()) {
        // This only makes calls to the device faster. If the device is unusable, those calls report it.
        let _ = context.device().bind_to_thread();
    }
    let mut last_seen_ticket = 0;
    loop {
        let seen = wakeups.load(Acquire);
        let Some(is_polling) = core.upgrade().map(|core| drain(&core, &mut last_seen_ticket)) else { return };
        if is_polling {
            futex::wait(wakeups, seen, Deadline::after(POLL_INTERVAL));
            continue;
        }
        let idle = thread::IdleWait::begin(IDLE_TIMEOUT);
        futex::wait(wakeups, seen, idle.deadline);
        let has_timed_out = wakeups.load(Acquire) == seen && idle.deadline.passed();
        if has_timed_out && core.upgrade().is_none_or(|core| try_stop_worker(&core)) {
            return;
        }
    }
}

/// Runs operators until there are none, or another thread holds the executor. Returns whether to go on polling, which
/// the worker does for as long as new operators come.
fn drain(core: &Core, last_seen_ticket: &mut u64) -> bool {
    let (mut state, mut delayed_at) = (core.state.lock(), 0);
    state.worker = WorkerState::Awake;
    while !state.is_deferring && state.queue.next_runnable().is_some() {
        let may_delay = state.settings.fuses && delayed_at != state.queue.last_ticket;
        let Some(delay) = state.queue.fusion_delay().filter(|_| may_delay) else {
            state = run_window(core, state, true, |_| true);
            continue;
        };
        delayed_at = state.queue.last_ticket;
        drop(state);
        let start = Instant::now();
        while start.elapsed() < delay && !core.progress.has_waiters() {
            std::thread::yield_now();
        }
        state = core.state.lock();
    }
    let is_in_use = std::mem::replace(last_seen_ticket, state.queue.last_ticket) != state.queue.last_ticket;
    state.worker = if is_in_use { WorkerState::Polling } else { WorkerState::Asleep };
    is_in_use
}

/// Marks the worker as gone, unless an operator is pending.
fn try_stop_worker(core: &Core) -> bool {
    let mut state = core.state.lock();
    let is_idle = core.progress.is_done(state.queue.last_ticket);
    if is_idle {
        state.worker = WorkerState::NotRunning;
    }
    is_idle
}
