//! The monotonic clock, and a cheaper count of ticks that can be turned into its time afterwards.

/// Nanoseconds on the monotonic clock, which all the processes of a machine share.
pub fn nanoseconds() -> u64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the struct is writable.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut now) };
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
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the struct is writable.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC_COARSE, &mut now) };
    now.tv_sec as u64 * 1000 + u64::from(now.tv_nsec as u32 / 1_000_000)
}

/// A source of ticks that rise at a steady rate, alike on every processor.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ticker {
    #[cfg(target_arch = "x86_64")]
    time_stamp_counter: bool,
}

/// One moment, on a [`Ticker`] and on the monotonic clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct ClockSample {
    /// As [`Ticker::ticks`].
    pub ticks: u64,
    /// As [`nanoseconds`].
    pub nanoseconds: u64,
}

impl Ticker {
    /// The processor's own counter if the kernel trusts it for its clock, and else that clock.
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
            // SAFETY: the kernel's own clock runs this instruction in every process.
            return unsafe { std::arch::x86_64::_rdtsc() };
        }
        nanoseconds()
    }

    /// Now. The thread may be interrupted between two readings, so the closest of a few pairs is taken.
    pub fn sample(self) -> ClockSample {
        let read = |_| {
            let (before, nanoseconds, after) = (self.ticks(), nanoseconds(), self.ticks());
            (after.wrapping_sub(before), ClockSample { ticks: before.midpoint(after), nanoseconds })
        };
        (0..4).map(read).min_by_key(|&(spread, _)| spread).map(|(_, moment)| moment).unwrap_or_default()
    }
}

impl ClockSample {
    /// The time of a count that was read between this moment and a later one.
    pub fn time_of(self, ticks: u64, later: Self) -> u64 {
        let all = later.ticks.saturating_sub(self.ticks).max(1);
        let part = ticks.saturating_sub(self.ticks).min(all);
        self.nanoseconds
            + (u128::from(part) * u128::from(later.nanoseconds - self.nanoseconds) / u128::from(all)) as u64
    }
}
