//! The queue of operators that wait to run, and the counters by which threads wait for them.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::*};
use std::time::Duration;

use super::executor::{Executor, QueuedOp};
use crate::sys::{Deadline, futex};

/// The most operators that are looked at together for fusion.
const MAX_WINDOW: usize = 256;
/// The worker waits for more of an elementwise chain until it has this many operators.
const LONG_CHAIN: usize = 32;
/// The longest that it waits for each of them.
const MAX_FUSION_DELAY: Duration = Duration::from_micros(250);
/// So many operators, of at most this total cost, are too little work to wake a polling worker for.
const MAX_LIGHT_COUNT: usize = 8;
const MAX_LIGHT_COST: usize = 8 << 20;
/// The value of [`Progress::awaited`] while no thread waits.
const NO_WAITER: u64 = u64::MAX;

/// The pending operators of one channel, which its lock guards.
pub(super) struct OpQueue {
    waiting: VecDeque<QueuedOp>,
    /// `None` while a thread holds it.
    executor: Option<Box<Executor>>,
    /// The ticket of the newest operator. Tickets start at 1.
    pub(super) last_ticket: u64,
    /// The total of all operators' `bytes`, which wraps.
    pushed_bytes: usize,
    /// The size of the tensors that have been put since the last push. The next operator is charged for them.
    uncharged_bytes: usize,
}

impl Default for OpQueue {
    fn default() -> Self {
        let executor = Some(Box::default());
        Self { waiting: VecDeque::new(), executor, last_ticket: 0, pushed_bytes: 0, uncharged_bytes: 0 }
    }
}

impl OpQueue {
    /// Adds the operator whose ticket is `last_ticket + 1`.
    pub(super) fn push(&mut self, mut op: QueuedOp) {
        // The cap keeps the total of the pending operators from wrapping.
        op.bytes = op.bytes.saturating_add(std::mem::take(&mut self.uncharged_bytes)).min(usize::MAX >> 16);
        self.last_ticket += 1;
        self.pushed_bytes = self.pushed_bytes.wrapping_add(op.bytes);
        self.waiting.push_back(op);
    }

    /// Counts a new tensor towards the limit on pending bytes.
    pub(super) fn charge(&mut self, bytes: usize) {
        self.uncharged_bytes = self.uncharged_bytes.saturating_add(bytes);
    }

    /// The number of operators that have not run, and their bytes.
    #[inline]
    pub(super) fn pending(&self, progress: &Progress) -> (u64, usize) {
        let count = self.last_ticket - progress.done.load(Acquire);
        (count, self.pushed_bytes.wrapping_sub(progress.done_bytes.load(Relaxed)))
    }

    /// The operator that runs next, or `None` while a thread holds the executor.
    pub(super) fn next_runnable(&self) -> Option<&QueuedOp> {
        self.executor.as_ref()?.window.front().or(self.waiting.front())
    }

    /// Whether the waiting operators would be finished about as soon as the worker had woken and reported back.
    pub(super) fn is_light(&self) -> bool {
        self.waiting.len() <= MAX_LIGHT_COUNT
            && self.waiting.iter().map(|op| op.cost).fold(0, usize::saturating_add) <= MAX_LIGHT_COST
    }

    /// How long the worker should wait for the rest of a chain: a small part of the time to run its start unfused.
    pub(super) fn fusion_delay(&self) -> Option<Duration> {
        let may_grow = self.executor.as_ref()?.window.is_empty()
            && self.waiting.len() < LONG_CHAIN
            && self.waiting.iter().all(|op| op.fusable_elements().is_some());
        let elements = self.waiting.back().filter(|_| may_grow)?.fusable_elements()?;
        Some(Duration::from_nanos(elements as u64 / 16).min(MAX_FUSION_DELAY))
    }

    /// Takes the executor, and refills its window if that is empty. The flag says whether it was refilled.
    ///
    /// The worker leaves an elementwise chain at the end of the queue for a later window, since it may still grow.
    pub(super) fn take_executor(&mut self, is_worker: bool) -> (Box<Executor>, bool) {
        let mut executor = self.executor.take().expect("no thread holds the executor");
        let is_refilled = executor.window.is_empty();
        if is_refilled {
            let most = self.waiting.len().min(MAX_WINDOW);
            let last_unfusable = self.waiting.range(..most).rposition(|op| op.fusable_elements().is_none());
            let count = last_unfusable.filter(|_| is_worker).map_or(most, |last| last + 1);
            executor.window.extend(self.waiting.drain(..count));
        }
        (executor, is_refilled)
    }

    pub(super) fn return_executor(&mut self, executor: Box<Executor>) {
        self.executor = Some(executor);
    }
}

/// How far a queue has run. It needs no lock, and is an event count on which threads wait for a ticket.
pub(super) struct Progress {
    /// The ticket of the latest operator that has run.
    done: AtomicU64,
    done_bytes: AtomicUsize,
    /// The earliest ticket that a thread sleeps for.
    awaited: AtomicU64,
    /// The futex word on which those threads sleep.
    wakeups: AtomicU32,
}

impl Default for Progress {
    fn default() -> Self {
        Self { done: 0.into(), done_bytes: 0.into(), awaited: NO_WAITER.into(), wakeups: 0.into() }
    }
}

impl Progress {
    #[inline]
    pub(super) fn is_done(&self, ticket: u64) -> bool {
        ticket == 0 || self.done.load(Acquire) >= ticket
    }

    pub(super) fn has_waiters(&self) -> bool {
        self.awaited.load(Relaxed) != NO_WAITER
    }

    /// Publishes that the next operator has run.
    pub(super) fn advance(&self, bytes: usize) {
        self.done_bytes.fetch_add(bytes, Relaxed);
        if self.done.fetch_add(1, SeqCst) + 1 >= self.awaited.load(SeqCst) {
            // Threads that wait for later tickets wake too, and set `awaited` again.
            self.awaited.store(NO_WAITER, SeqCst);
            self.wakeups.fetch_add(1, SeqCst);
            futex::wake_all(&self.wakeups);
        }
    }

    /// Sleeps until the ticket is done or the deadline passes. It may return early.
    pub(super) fn sleep_until_done(&self, ticket: u64, deadline: Deadline) {
        let wakeups = self.wakeups.load(SeqCst);
        self.awaited.fetch_min(ticket, SeqCst);
        if self.done.load(SeqCst) < ticket {
            futex::wait(&self.wakeups, wakeups, deadline);
        }
    }
}
