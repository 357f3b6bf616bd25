//! How one call waits: it spins, then yields, then sleeps on a bell.

use std::time::{Duration, Instant};

use super::bell::Bell;
use super::segment::Segment;
use super::statistics::{Blame, Waits};
use crate::sys::{Deadline, Timeout};
use crate::{flags, profile};

/// Looks before the clock is first read: a few microseconds.
const SPINS: u32 = 8;
/// Each look takes the entry's cache line from the side that is about to write it, so looks are spaced out.
const PAUSES_PER_SPIN: u32 = 8;
/// How long a waiter yields, if its last wait ended within that time. A sleep costs both sides some microseconds.
const LONG_YIELD: Duration = Duration::from_micros(200);
const SHORT_YIELD: Duration = Duration::from_micros(10);

/// What an endpoint remembers from one wait to the next.
pub(super) struct Habit {
    spins: bool,
    yields_for: Duration,
}

impl Habit {
    pub(super) fn from_flags() -> Self {
        Self { spins: flags::QUEUE_SPIN.get(), yields_for: SHORT_YIELD }
    }

    pub(super) fn sleepy() -> Self {
        Self { spins: false, yields_for: Duration::ZERO }
    }
}

/// What a pause came to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pause {
    Brief,
    Slept,
    Expired,
}

/// Where a wait's time is recorded.
pub(super) struct Account<'a> {
    pub(super) waits: &'a Waits,
    pub(super) span: &'static str,
    /// Whether every producer may be waiting for the same thing.
    pub(super) among_producers: bool,
}

struct Clock {
    deadline: Deadline,
    started: Instant,
    counted_until: Instant,
    blame: Blame,
    _span: Option<profile::Span>,
}

/// The caller looks for what it wants, and calls `pause` each time that it is not there.
pub(super) struct Waiter<'a> {
    segment: &'a Segment,
    bell: &'a Bell,
    habit: &'a mut Habit,
    account: Option<Account<'a>>,
    timeout: Timeout,
    spins: u32,
    clock: Option<Clock>,
    armed: Option<u32>,
}

impl<'a> Waiter<'a> {
    pub(super) fn new(
        segment: &'a Segment,
        bell: &'a Bell,
        habit: &'a mut Habit,
        account: Option<Account<'a>>,
        timeout: Timeout,
    ) -> Self {
        let spins = if habit.spins && timeout != Some(Duration::ZERO) { SPINS } else { 0 };
        Self { segment, bell, habit, account, timeout, spins, clock: None, armed: None }
    }

    /// `blame` is the stage that holds the caller up just now.
    pub(super) fn pause(&mut self, blame: impl FnOnce() -> Blame) -> Pause {
        if self.spins > 0 {
            self.spins -= 1;
            (0..PAUSES_PER_SPIN).for_each(|_| std::hint::spin_loop());
            return Pause::Brief;
        }
        if self.timeout == Some(Duration::ZERO) {
            return Pause::Expired;
        }
        let (now, blame) = (Instant::now(), blame());
        let clock = self.clock.get_or_insert_with(|| {
            let span = self
                .account
                .as_ref()
                .inspect(|account| account.waits.begin())
                .map(|account| profile::span(account.span));
            Clock { deadline: Deadline::after(self.timeout), started: now, counted_until: now, blame, _span: span }
        });
        if self.habit.spins && now - clock.started < self.habit.yields_for {
            std::thread::yield_now();
            return Pause::Brief;
        }
        let deadline = clock.deadline;
        if deadline.passed() {
            return Pause::Expired;
        }
        let Some(armed) = self.armed.take() else {
            self.armed = Some(self.bell.arm());
            return Pause::Brief;
        };
        clock.blame = blame;
        self.segment.sleep(self.bell, armed, deadline);
        self.count();
        Pause::Slept
    }

    fn count(&mut self) {
        let Some(clock) = &mut self.clock else { return };
        let now = Instant::now();
        if let Some(account) = &self.account {
            let side_by_side = if account.among_producers { self.segment.producers() } else { 1 };
            account.waits.add(clock.blame, now - clock.counted_until, side_by_side);
        }
        clock.counted_until = now;
        self.habit.yields_for = if now - clock.started < LONG_YIELD { LONG_YIELD } else { SHORT_YIELD };
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.count();
    }
}
