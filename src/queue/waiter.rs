//! Backoff for a call that has to wait: it spins, then yields, then sleeps on an event count.

use std::time::{Duration, Instant};

use super::event_count::{EventCount, Wake};
use super::segment::Segment;
use super::statistics::{Bottleneck, WaitStatistics};
use crate::sys::{Deadline, Timeout};
use crate::{flags, profile};

/// Spin-loop pauses, of 10 to 40 ns each, before the clock is first read.
const SPIN_PAUSES: u32 = 512;
/// Each poll takes a cache line from the side that is about to write it. Polls are therefore spaced by about the time
/// that the other side needs for one lap of the ring, after which both run without contention.
const PAUSES_PER_SLOT: usize = 2;
const PAUSES_PER_SMALL_SLOT: usize = 1;
/// How long a waiter yields, if its last wait ended within that time. A sleep costs both sides some microseconds.
const YIELD_TIME: Duration = Duration::from_micros(200);
/// On a busy core a yield gives away a whole time slice, whereas a sleeper would be woken at once. After a yield that
/// takes this long, the next `WAITS_WITHOUT_YIELDING` waits do not yield.
const COSTLY_YIELD: Duration = Duration::from_millis(1);
const WAITS_WITHOUT_YIELDING: u32 = 32;

/// The backoff state that an endpoint keeps from one wait to the next.
pub(super) struct Backoff {
    spins: bool,
    waits_until_yielding: u32,
}

impl Backoff {
    pub(super) fn from_flags() -> Self {
        Self { spins: flags::QUEUE_SPIN.get(), waits_until_yielding: 0 }
    }

    pub(super) fn without_spinning() -> Self {
        Self { spins: false, waits_until_yielding: 0 }
    }
}

/// How a pause ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pause {
    Brief,
    Slept,
    Expired,
}

/// Where a wait's time is recorded.
pub(super) struct WaitRecorder<'a> {
    pub(super) waits: &'a WaitStatistics,
    pub(super) span: &'static str,
    /// Whether every producer may be waiting for the same thing.
    pub(super) among_producers: bool,
}

struct WaitClock {
    deadline: Deadline,
    started: Instant,
    counted_until: Instant,
    bottleneck: Bottleneck,
    _span: Option<profile::Span>,
}

/// One call's wait. The caller polls for what it wants, and calls `pause` after each poll that fails.
pub(super) struct Waiter<'a> {
    segment: &'a Segment,
    event_count: &'a EventCount,
    backoff: &'a mut Backoff,
    recorder: Option<WaitRecorder<'a>>,
    timeout: Timeout,
    wake: Wake,
    pauses_left: u32,
    slept: bool,
    clock: Option<WaitClock>,
    armed: Option<u32>,
    max_sleep: Timeout,
}

impl<'a> Waiter<'a> {
    pub(super) fn new(
        segment: &'a Segment,
        event_count: &'a EventCount,
        backoff: &'a mut Backoff,
        recorder: Option<WaitRecorder<'a>>,
        timeout: Timeout,
    ) -> Self {
        let pauses_left = if backoff.spins && timeout != Some(Duration::ZERO) { SPIN_PAUSES } else { 0 };
        Self {
            segment,
            event_count,
            backoff,
            recorder,
            timeout,
            wake: Wake::All,
            pauses_left,
            slept: false,
            clock: None,
            armed: None,
            max_sleep: None,
        }
    }

    /// Lets a notification wake this waiter alone. It is for a producer that can use any free slot.
    pub(super) fn allow_single_wake(&mut self) {
        self.wake = Wake::One;
    }

    /// Whether the next pause sleeps, unless the deadline has passed.
    pub(super) fn is_about_to_sleep(&self) -> bool {
        self.armed.is_some()
    }

    /// Bounds each sleep, for a caller that waits for something that sends no notification.
    pub(super) fn sleep_at_most(&mut self, time: Timeout) {
        self.max_sleep = time;
    }

    /// `bottleneck` is the stage that holds the caller up just now.
    pub(super) fn pause(&mut self, bottleneck: impl FnOnce() -> Bottleneck) -> Pause {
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
        let (now, bottleneck) = (Instant::now(), bottleneck());
        let clock = self.clock.get_or_insert_with(|| {
            let span = self.recorder.as_ref().map(|recorder| {
                recorder.waits.begin();
                profile::span_with(recorder.span, |label| label.text("queue", &self.segment.label.name))
            });
            WaitClock {
                deadline: Deadline::after(self.timeout),
                started: now,
                counted_until: now,
                bottleneck,
                _span: span,
            }
        });
        if self.backoff.spins && self.backoff.waits_until_yielding == 0 && now - clock.started < YIELD_TIME {
            std::thread::yield_now();
            if now.elapsed() >= COSTLY_YIELD {
                self.backoff.waits_until_yielding = WAITS_WITHOUT_YIELDING;
            }
            return Pause::Brief;
        }
        let deadline = clock.deadline;
        if deadline.passed() {
            return Pause::Expired;
        }
        let Some(armed) = self.armed.take() else {
            self.armed = Some(self.event_count.prepare_wait(self.wake));
            return Pause::Brief;
        };
        clock.bottleneck = bottleneck;
        self.segment.sleep(self.event_count, armed, self.max_sleep.map_or(deadline, |time| deadline.at_most(time)));
        self.slept = true;
        self.record_time();
        Pause::Slept
    }

    fn record_time(&mut self) {
        let Some(clock) = &mut self.clock else { return };
        let now = Instant::now();
        if let Some(recorder) = &self.recorder {
            let concurrent_waiters = if recorder.among_producers { self.segment.producers() } else { 1 };
            recorder.waits.add(clock.bottleneck, now - clock.counted_until, concurrent_waiters);
        }
        clock.counted_until = now;
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.record_time();
        if let Some(clock) = &self.clock {
            let long = clock.counted_until - clock.started >= YIELD_TIME;
            self.backoff.waits_until_yielding = self.backoff.waits_until_yielding.saturating_sub(1).max(long.into());
        }
        if self.slept && self.wake == Wake::One {
            self.event_count.prepare_wait(Wake::One);
            if self.segment.ring().has_free() {
                self.segment.notify(self.event_count);
            }
        }
    }
}
