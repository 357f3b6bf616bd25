//! The monotonic clock, and a cheaper tick counter whose readings can be converted to that clock afterwards.

use rustix::time::{ClockId, clock_gettime};

/// Nanoseconds on the monotonic clock, which all the processes of a machine share.
pub fn nanoseconds() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// The monotonic clock in whole seconds, which costs a few nanoseconds to read.
#[inline]
pub fn coarse_seconds() -> u32 {
    (coarse_milliseconds() / 1000) as u32
}

/// As `coarse_seconds`. It advances once in each of the kernel's ticks, which are at most 10 ms.
#[inline]
pub fn coarse_milliseconds() -> u64 {
    let now = clock_gettime(ClockId::MonotonicCoarse);
    now.tv_sec as u64 * 1000 + u64::from(now.tv_nsec as u32 / 1_000_000)
}

/// A counter that rises at a steady rate, and reads the same on every processor.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ticker {
    #[cfg(target_arch = "x86_64")]
    time_stamp_counter: bool,
}

/// Simultaneous readings of a [`Ticker`] and of the monotonic clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct ClockSample {
    /// As [`Ticker::ticks`].
    pub ticks: u64,
    /// As [`nanoseconds`].
    pub nanoseconds: u64,
}

impl Ticker {
    /// The time-stamp counter if it is the kernel's clock source, and otherwise the monotonic clock.
    pub fn fastest() -> Self {
        Self {
            #[cfg(target_arch = "x86_64")]
            time_stamp_counter: std::fs::read("/sys/devices/system/clocksource/clocksource0/current_clocksource")
                .is_ok_and(|source| source == b"tsc\n"),
        }
    }

    /// The count now.
    #[inline]
    pub fn ticks(self) -> u64 {
        #[cfg(target_arch = "x86_64")]
        if self.time_stamp_counter {
            // SAFETY: `rdtsc` is allowed here, since the vDSO's clock uses it in every process.
            return unsafe { std::arch::x86_64::_rdtsc() };
        }
        nanoseconds()
    }

    /// Reads both clocks. The thread may be preempted between the readings, so this keeps the closest of four pairs.
    pub fn sample(self) -> ClockSample {
        let read = |_| {
            let (before, nanoseconds, after) = (self.ticks(), nanoseconds(), self.ticks());
            (after.wrapping_sub(before), ClockSample { ticks: before.midpoint(after), nanoseconds })
        };
        (0..4).map(read).min_by_key(|&(spread, _)| spread).map(|(_, sample)| sample).unwrap_or_default()
    }
}

impl ClockSample {
    /// Interpolates the time of a count that was read between this sample and a later one.
    pub fn time_of(self, ticks: u64, later: Self) -> u64 {
        let all = later.ticks.saturating_sub(self.ticks).max(1);
        let part = ticks.saturating_sub(self.ticks).min(all);
        self.nanoseconds
            + (u128::from(part) * u128::from(later.nanoseconds - self.nanoseconds) / u128::from(all)) as u64
    }
}
