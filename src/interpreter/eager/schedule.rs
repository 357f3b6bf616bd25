//! Who runs a channel's calls, and how others wait for them.
//!
//! While calls are pending and nobody has the turn, the worker is awake or its bell has been rung.

use std::cell::Cell;
use std::collections::VecDeque;
use std::fmt;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::*};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::channel::{Core, State};
use super::runner::{Call, Runner};
use super::team::Threads;
use crate::device::Wait;
use crate::error::{Error, Result, bail};
use crate::profile;
use crate::sys::adaptive_lock::AdaptiveGuard;
use crate::sys::{Deadline, exit, futex, thread};

/// The most calls that are looked at together for fusion.
const WINDOW: usize = 256;
/// The worker waits for more of an elementwise chain until it has this many calls, and for this long at most for each.
const LONG_CHAIN: usize = 32;
const MAX_PATIENCE: Duration = Duration::from_micros(250);
/// How long an idle worker stays. The next call that needs one starts another.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
/// How often a waiting thread checks whether a graph capture has stalled the worker.
const CAPTURE_CHECK_INTERVAL: Duration = Duration::from_millis(25);
const NOBODY: u64 = u64::MAX;

thread_local! {
    /// The channel whose turn this thread has.
    static TURN: Cell<*const Core> = const { Cell::new(std::ptr::null()) };
}

/// The part of the schedule that needs no lock.
pub(super) struct Schedule {
    /// The ticket of the latest call that has run.
    done: AtomicU64,
    done_bytes: AtomicUsize,
    /// The earliest ticket that a thread sleeps for, on `progress`.
    awaited: AtomicU64,
    progress: AtomicU32,
    /// The worker sleeps on this, and does not keep the channel alive meanwhile.
    bell: Arc<AtomicU32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Worker {
    Unborn,
    Awake,
    Asleep,
}

/// The part of the schedule that the channel's lock guards.
pub(super) struct Backlog {
    waiting: VecDeque<Call>,
    /// `None` while a thread has the turn.
    runner: Option<Box<Runner>>,
    worker: Worker,
    /// The latest ticket.
    pub(super) submitted: u64,
    submitted_bytes: usize,
}

impl Default for Schedule {
    fn default() -> Self {
        Self { done: 0.into(), done_bytes: 0.into(), awaited: NOBODY.into(), progress: 0.into(), bell: Arc::default() }
    }
}

impl Default for Backlog {
    fn default() -> Self {
        let runner = Some(Box::default());
        Self { waiting: VecDeque::new(), runner, worker: Worker::Unborn, submitted: 0, submitted_bytes: 0 }
    }
}

impl Schedule {
    #[inline]
    pub(super) fn is_done(&self, ticket: u64) -> bool {
        ticket == 0 || self.done.load(Acquire) >= ticket
    }

    /// The calls that have not run, and their bytes.
    #[inline]
    pub(super) fn pending(&self, backlog: &Backlog) -> (u64, usize) {
        let calls = backlog.submitted - self.done.load(Acquire);
        (calls, backlog.submitted_bytes.wrapping_sub(self.done_bytes.load(Relaxed)))
    }

    fn finish(&self, bytes: usize) {
        self.done_bytes.fetch_add(bytes, Relaxed);
        if self.done.fetch_add(1, SeqCst) + 1 >= self.awaited.load(SeqCst) {
            // Those who wait for later tickets wake too, and say so again.
            self.awaited.store(NOBODY, SeqCst);
            self.progress.fetch_add(1, SeqCst);
            futex::wake_all(&self.progress);
        }
    }

    fn sleep(&self, ticket: u64, deadline: Deadline) {
        let progress = self.progress.load(SeqCst);
        self.awaited.fetch_min(ticket, SeqCst);
        if self.done.load(SeqCst) < ticket {
            futex::wait(&self.progress, progress, deadline);
        }
    }

    fn ring(&self) {
        self.bell.fetch_add(1, Release);
        futex::wake_one(&self.bell);
    }
}

impl Drop for Schedule {
    fn drop(&mut self) {
        self.ring();
    }
}

impl Backlog {
    /// The call that runs next, unless a thread has the turn.
    fn next(&self) -> Option<&Call> {
        self.runner.as_ref()?.window.front().or(self.waiting.front())
    }

    /// How long the worker should wait for the rest of a chain: a small part of what running its start alone takes.
    fn patience(&self) -> Option<Duration> {
        let is_open = self.runner.as_ref()?.window.is_empty()
            && self.waiting.len() < LONG_CHAIN
            && self.waiting.iter().all(|call| call.open_end().is_some());
        let elements = self.waiting.back().filter(|_| is_open)?.open_end()?;
        Some(Duration::from_nanos(elements as u64 / 16).min(MAX_PATIENCE))
    }

    /// How many calls make the next window. The worker leaves a chain at the end for later, since it may grow.
    fn window(&self, is_worker: bool) -> usize {
        let most = self.waiting.len().min(WINDOW);
        let closed = self.waiting.range(..most).rposition(|call| call.open_end().is_none());
        closed.filter(|_| is_worker).map_or(most, |last| last + 1)
    }
}

impl Core {
    /// Starts the worker if there is none. After this, `submit` cannot fail.
    pub(super) fn hire(self: &Arc<Self>, backlog: &mut Backlog) -> Result<()> {
        if backlog.worker == Worker::Unborn {
            exit::arm_once();
            let (core, bell) = (Arc::downgrade(self), self.schedule.bell.clone());
            thread::spawn(c"stoker-eager", move || work(&core, &bell))
                .map_err(|cause| Error::io(format_args!("{self}: cannot start its worker"), &cause))?;
            backlog.worker = Worker::Awake;
        }
        Ok(())
    }

    /// Queues the call whose ticket follows `submitted`.
    pub(super) fn submit(&self, mut state: AdaptiveGuard<'_, State>, mut call: Call) {
        // The sum of many must not wrap past the bound.
        call.bytes = call.bytes.saturating_add(std::mem::take(&mut state.unclaimed_bytes)).min(usize::MAX >> 16);
        let backlog = &mut state.backlog;
        backlog.submitted += 1;
        backlog.submitted_bytes = backlog.submitted_bytes.wrapping_add(call.bytes);
        backlog.waiting.push_back(call);
        self.unlock_and_rouse(state);
    }

    fn unlock_and_rouse(&self, mut state: AdaptiveGuard<'_, State>) {
        let backlog = &mut state.backlog;
        if backlog.worker == Worker::Asleep && backlog.next().is_some() {
            backlog.worker = Worker::Awake;
            drop(state);
            self.schedule.ring();
        }
    }

    #[inline]
    pub(super) fn is_full(&self, backlog: &Backlog) -> bool {
        let (calls, bytes) = self.schedule.pending(backlog);
        calls >= self.options.max_pending as u64 || (calls != 0 && bytes >= self.options.max_pending_bytes)
    }

    /// Waits until another call may be queued.
    pub(super) fn make_room(&self, wait: &Wait<'_>) -> Result<()> {
        let mut outcome = Ok(());
        loop {
            let state = self.state.lock();
            if !self.is_full(&state.backlog) {
                return Ok(());
            }
            outcome?;
            let half = state.backlog.submitted - self.schedule.pending(&state.backlog).0 / 2;
            drop(state);
            outcome = self.wait_for(half, format_args!("room among the pending operators of {self}"), wait);
        }
    }

    /// Waits until a ticket is done. A thread that would wait for ever runs the CPU's kernels itself, if it can.
    #[cold]
    pub(super) fn wait_for(&self, ticket: u64, what: impl fmt::Display, wait: &Wait<'_>) -> Result<()> {
        if self.schedule.is_done(ticket) {
            return Ok(());
        }
        if TURN.get() == std::ptr::from_ref(self) {
            bail!(State, "a callback of {self} cannot wait for {what}: that comes only after it has returned");
        }
        let may_work = !wait.has_deadline() && TURN.get().is_null();
        let _span = profile::span("channel.wait");
        while !self.schedule.is_done(ticket) {
            if let Some(device) = self.device_stalled_by_capture() {
                bail!(
                    State,
                    "cannot wait for {what}: the channel's stream on {device} is capturing a graph, and its operators \
                     run only after that; end the capture first"
                );
            }
            let deadline = wait.next_poll(&what)?.at_most(CAPTURE_CHECK_INTERVAL);
            let state = self.state.lock();
            if may_work && state.backlog.next().is_some_and(|call| !call.needs_worker) {
                let goes_on =
                    |call: &Call| !call.needs_worker && !self.schedule.is_done(ticket) && !wait.is_interrupted();
                self.unlock_and_rouse(self.take_turn(state, false, goes_on));
            } else {
                drop(state);
                self.schedule.sleep(ticket, deadline);
            }
        }
        Ok(())
    }

    /// Runs one window of calls, or as much of it as `goes_on` allows. Nobody has the turn before or after.
    fn take_turn<'a>(
        &'a self,
        mut state: AdaptiveGuard<'a, State>,
        is_worker: bool,
        goes_on: impl Fn(&Call) -> bool,
    ) -> AdaptiveGuard<'a, State> {
        let (threads, fuses) = (Threads(state.settings.threads), state.settings.fuses);
        let backlog = &mut state.backlog;
        let mut runner = backlog.runner.take().expect("nobody has the turn");
        let is_new = runner.window.is_empty();
        if is_new {
            runner.window.extend(backlog.waiting.drain(..backlog.window(is_worker)));
        }
        drop(state);
        TURN.set(self);
        if is_new && fuses {
            runner.fuse(self);
        }
        while let Some(call) = runner.window.pop_front_if(|call| goes_on(call)) {
            exit::pause_point();
            let bytes = call.bytes;
            // SAFETY: this thread has the turn, and calls come in order.
            unsafe { call.run(self, &threads) };
            self.schedule.finish(bytes);
        }
        TURN.set(std::ptr::null());
        let mut state = self.state.lock();
        state.backlog.runner = Some(runner);
        state
    }

    /// Runs calls until there are none, or another thread has the turn.
    fn drain(&self) {
        let (mut state, mut settled) = (self.state.lock(), 0);
        while state.backlog.next().is_some() {
            let is_fresh = state.settings.fuses && settled != state.backlog.submitted;
            let Some(patience) = state.backlog.patience().filter(|_| is_fresh) else {
                state = self.take_turn(state, true, |_| true);
                continue;
            };
            settled = state.backlog.submitted;
            drop(state);
            let start = Instant::now();
            while start.elapsed() < patience && self.schedule.awaited.load(Relaxed) == NOBODY {
                std::thread::yield_now();
            }
            state = self.state.lock();
        }
        state.backlog.worker = Worker::Asleep;
    }

    /// Whether the worker may end, as no call is pending.
    fn dismiss_worker(&self) -> bool {
        let backlog = &mut self.state.lock().backlog;
        let is_idle = self.schedule.is_done(backlog.submitted);
        if is_idle {
            backlog.worker = Worker::Unborn;
        }
        is_idle
    }
}

fn work(core: &Weak<Core>, bell: &AtomicU32) {
    if let Some(site) = core.upgrade().and_then(|core| core.home.clone()) {
        // Without this each call to the device is slower, and one that cannot work will say so itself.
        let _ = site.device().bind_to_thread();
    }
    loop {
        let rung = bell.load(Acquire);
        let Some(()) = core.upgrade().map(|core| core.drain()) else { return };
        let idle = thread::IdleWait::begin(IDLE_TIMEOUT);
        futex::wait(bell, rung, idle.deadline);
        if bell.load(Acquire) == rung && idle.deadline.passed() && core.upgrade().is_none_or(|it| it.dismiss_worker()) {
            return;
        }
    }
}
