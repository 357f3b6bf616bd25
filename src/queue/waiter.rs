//! How one call waits: it spins, then yields, then sleeps on a bell.

use std::time::{Duration, Instant};

use super::bell::{Bell, Wake};
use super::segment::Segment;
use super::statistics::{Blame, Waits};
use crate::sys::{Deadline, Timeout};
use crate::{flags, profile};

/// Spin-loop pauses, of 10 to 40 ns each, before the clock is first read.
const SPIN_PAUSES: u32 = 512;
/// Each look takes a cache line from the side that is about to write it. So looks are spaced by about the time that
/// the other side needs to go round the ring, after which both run on without meeting.
const PAUSES_PER_SLOT: usize = 2;
const PAUSES_PER_SMALL_SLOT: usize = 1;
/// How long a waiter yields, if its last wait ended within that time. A sleep costs both sides some microseconds.
const YIELD_TIME: Duration = Duration::from_micros(200);
/// On a busy core a yield gives away a whole time slice, where a sleeper would be woken at once. After a yield
/// that took this long, so many waits go without.
const COSTLY_YIELD: Duration = Duration::from_millis(1);
const WAITS_WITHOUT_YIELDING: u32 = 32;

/// What an endpoint remembers from one wait to the next.
pub(super) struct Habit {
    spins: bool,
    waits_until_yielding: u32,
}

impl Habit {
    pub(super) fn from_flags() -> Self {
        Self { spins: flags::QUEUE_SPIN.get(), waits_until_yielding: 0 }
    }

    pub(super) fn sleepy() -> Self {
        Self { spins: false, waits_until_yielding: 0 }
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
    wake: Wake,
    pauses_left: u32,
    slept: bool,
    clock: Option<Clock>,
    armed: Option<u32>,
    longest_sleep: Timeout,
}

impl<'a> Waiter<'a> {
    pub(super) fn new(
        segment: &'a Segment,
        bell: &'a Bell,
        habit: &'a mut Habit,
        account: Option<Account<'a>>,
        timeout: Timeout,
    ) -> Self {
        let pauses_left = if habit.spins && timeout != Some(Duration::ZERO) { SPIN_PAUSES } else { 0 };
        Self {
            segment,
            bell,
            habit,
            account,
            timeout,
            wake: Wake::All,
            pauses_left,
            slept: false,
            clock: None,
            armed: None,
            longest_sleep: None,
        }
    }

    /// For a producer that takes any slot, and so can be woken alone.
    pub(super) fn wake_singly(&mut self) {
        self.wake = Wake::One;
    }

    /// Whether the next pause sleeps, unless the deadline has passed.
    pub(super) fn is_about_to_sleep(&self) -> bool {
        self.armed.is_some()
    }

    /// Bounds each sleep, for a caller that waits for something that rings no bell.
    pub(super) fn sleep_at_most(&mut self, time: Timeout) {
        self.longest_sleep = time;
    }

    /// `blame` is the stage that holds the caller up just now.
    pub(super) fn pause(&mut self, blame: impl FnOnce() -> Blame) -> Pause {
        if self.pauses_left > 0 {
            let layout = &self.segment.layout;
            let each = if layout.lookahead > 0 { PAUSES_PER_SMALL_SLOT } else { PAUSES_PER_SLOT };
            let pauses = (layout.capacity * each).min(SPIN_PAUSES as usize / 2) as u32;
            self.pauses_left = self.pauses_left.saturating_sub(pauses);
            (0..pauses).for_each(|_| std::hint::spin_loop());
            return Pause::Brief;
        }
        if self.timeout == Some(Duration::ZERO) {
            return Pause::Expired;
        }
        let (now, blame) = (Instant::now(), blame());
        let clock = self.clock.get_or_insert_with(|| {
            let span = self.account.as_ref().map(|account| {
                account.waits.begin();
                profile::span_with(account.span, |label| label.text("queue", &self.segment.label.name))
            });
            Clock { deadline: Deadline::after(self.timeout), started: now, counted_until: now, blame, _span: span }
        });
        if self.habit.spins && self.habit.waits_until_yielding == 0 && now - clock.started < YIELD_TIME {
            std::thread::yield_now();
            if now.elapsed() >= COSTLY_YIELD {
                self.habit.waits_until_yielding = WAITS_WITHOUT_YIELDING;
            }
            return Pause::Brief;
        }
        let deadline = clock.deadline;
        if deadline.passed() {
            return Pause::Expired;
        }
        let Some(armed) = self.armed.take() else {
            self.armed = Some(self.bell.arm(self.wake));
            return Pause::Brief;
        };
        clock.blame = blame;
        self.segment.sleep(self.bell, armed, self.longest_sleep.map_or(deadline, |time| deadline.at_most(time)));
        self.slept = true;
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
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.count();
        if let Some(clock) = &self.clock {
            let long = clock.counted_until - clock.started >= YIELD_TIME;
            self.habit.waits_until_yielding = self.habit.waits_until_yielding.saturating_sub(1).max(long.into());
        }
        if self.slept && self.wake == Wake::One {
            self.bell.arm(Wake::One);
            if self.segment.ring().has_free() {
                self.segment.ring_bell(self.bell);
            }
        }
    }
}
