//! The counters of what a queue has done and where its time went. They are in shared memory, so any process can read
//! them.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::ring::CachePadded;

/// The stage that a waiting thread is held up by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Bottleneck {
    Producers,
    Copy,
    Consumer,
}

impl Bottleneck {
    pub(super) const ALL: [Self; 3] = [Self::Producers, Self::Copy, Self::Consumer];

    pub(super) fn name(self) -> &'static str {
        ["producers", "copy", "consumer"][self as usize]
    }
}

/// A counter that only one thread at a time adds to, so it needs no locked instruction.
#[repr(transparent)]
pub(super) struct SingleWriterCounter(AtomicU64);

impl SingleWriterCounter {
    #[inline(always)]
    pub(super) fn add(&self, amount: u64) {
        self.0.store(self.get().wrapping_add(amount), Relaxed);
    }

    #[inline(always)]
    pub(super) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// The waits of the producers, or of the consumer, that outlasted the first spin.
#[repr(C)]
pub(super) struct WaitStatistics {
    pub(super) count: AtomicU64,
    pub(super) nanoseconds: AtomicU64,
    /// Wall-clock time for each `Bottleneck`. A wait's time is divided by the number of threads that may share it.
    by_bottleneck: [AtomicU64; 3],
}

impl WaitStatistics {
    pub(super) fn begin(&self) {
        self.count.fetch_add(1, Relaxed);
    }

    pub(super) fn add(&self, bottleneck: Bottleneck, time: Duration, concurrent_waiters: u32) {
        let nanoseconds = time.as_nanos() as u64;
        self.nanoseconds.fetch_add(nanoseconds, Relaxed);
        self.by_bottleneck[bottleneck as usize].fetch_add(nanoseconds / u64::from(concurrent_waiters.max(1)), Relaxed);
    }
}

#[repr(C)]
pub(super) struct DeliveryStatistics {
    /// Tickets below this are no longer in the queue.
    pub(super) oldest: AtomicU64,
    pub(super) batches: SingleWriterCounter,
    pub(super) bytes: SingleWriterCounter,
    pub(super) skipped: SingleWriterCounter,
    pub(super) lost: SingleWriterCounter,
    pub(super) waits: WaitStatistics,
}

#[repr(C)]
pub(super) struct CopyStatistics {
    pub(super) batches: SingleWriterCounter,
    pub(super) bytes: SingleWriterCounter,
    pub(super) nanoseconds: SingleWriterCounter,
    /// 1 while a slot that the consumer has released is waiting for its upload to end.
    pub(super) late: AtomicU32,
}

#[repr(C)]
pub(super) struct QueueStatistics {
    pub(super) producer_waits: CachePadded<WaitStatistics>,
    pub(super) delivery: CachePadded<DeliveryStatistics>,
    pub(super) copies: CachePadded<CopyStatistics>,
    pub(super) discarded: SingleWriterCounter,
    pub(super) deaths: SingleWriterCounter,
    pub(super) redone: SingleWriterCounter,
}

impl QueueStatistics {
    /// Why no slot is free.
    pub(super) fn bottleneck_when_full(&self) -> Bottleneck {
        if self.copies.0.late.load(Relaxed) != 0 { Bottleneck::Copy } else { Bottleneck::Consumer }
    }

    /// In nanoseconds, for both sides together.
    pub(super) fn time_held_up_by(&self, bottleneck: Bottleneck) -> u64 {
        let sides = [&self.producer_waits.0, &self.delivery.0.waits];
        sides.iter().map(|waits| waits.by_bottleneck[bottleneck as usize].load(Relaxed)).fold(0, u64::saturating_add)
    }
}
