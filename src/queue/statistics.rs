//! What a queue has done, where its time went, and its state. Any side can read these.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use serde_json::{Value, json};

use super::ring::{Line, Stage};
use super::segment::Segment;
use crate::abi::STOKER_BATCH_SKIP;
use crate::sys::futex::Scope;

/// The stage that a wait is blamed on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Blame {
    Producers,
    Copy,
    Consumer,
}

impl Blame {
    const ALL: [Self; 3] = [Self::Producers, Self::Copy, Self::Consumer];

    pub(super) fn name(self) -> &'static str {
        ["producers", "copy", "consumer"][self as usize]
    }
}

/// A count that one thread at a time adds to, which needs no locked instruction.
#[repr(transparent)]
pub(super) struct Tally(AtomicU64);

impl Tally {
    #[inline(always)]
    pub(super) fn add(&self, amount: u64) {
        self.0.store(self.get().wrapping_add(amount), Relaxed);
    }

    #[inline(always)]
    fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// One side's waits that outlasted the first spin.
#[repr(C)]
pub(super) struct Waits {
    count: AtomicU64,
    nanoseconds: AtomicU64,
    /// Wall-clock time for each `Blame`: threads that wait side by side share it.
    blamed: [AtomicU64; 3],
}

impl Waits {
    pub(super) fn begin(&self) {
        self.count.fetch_add(1, Relaxed);
    }

    pub(super) fn add(&self, blame: Blame, time: Duration, side_by_side: u32) {
        let nanoseconds = time.as_nanos() as u64;
        self.nanoseconds.fetch_add(nanoseconds, Relaxed);
        self.blamed[blame as usize].fetch_add(nanoseconds / u64::from(side_by_side.max(1)), Relaxed);
    }
}

#[repr(C)]
pub(super) struct Delivery {
    /// Tickets below this are no longer in the queue.
    pub(super) oldest: AtomicU64,
    pub(super) batches: Tally,
    pub(super) bytes: Tally,
    pub(super) skipped: Tally,
    pub(super) lost: Tally,
    pub(super) waits: Waits,
}

#[repr(C)]
pub(super) struct Copies {
    pub(super) batches: Tally,
    pub(super) bytes: Tally,
    pub(super) nanoseconds: Tally,
    /// 1 while a slot that the consumer has given back is waiting for its copy to end.
    pub(super) late: AtomicU32,
}

#[repr(C)]
pub(super) struct Statistics {
    pub(super) producer_waits: Line<Waits>,
    pub(super) delivery: Line<Delivery>,
    pub(super) copies: Line<Copies>,
    pub(super) discarded: Tally,
    pub(super) deaths: Tally,
    pub(super) redone: Tally,
}

impl Statistics {
    /// Why no slot is free.
    pub(super) fn blame_for_full(&self) -> Blame {
        if self.copies.0.late.load(Relaxed) != 0 { Blame::Copy } else { Blame::Consumer }
    }

    fn blamed(&self, blame: Blame) -> u64 {
        let sides = [&self.producer_waits.0, &self.delivery.0.waits];
        sides.iter().map(|waits| waits.blamed[blame as usize].load(Relaxed)).fold(0, u64::saturating_add)
    }
}

/// A queue's state at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueState {
    /// Batches that are committed and not yet popped or taken.
    pub size: usize,
    /// The number of slots.
    pub capacity: usize,
    /// The columns in each batch.
    pub column_count: usize,
    /// Open producer endpoints, in all processes.
    pub producers: u32,
    /// Whether the queue has been shut down or failed.
    pub closed: bool,
}

impl QueueState {
    pub(super) fn of(segment: &Segment) -> Self {
        let ring = segment.ring();
        let oldest = segment.header().statistics.delivery.0.oldest.load(Relaxed);
        let waiting = |&(ticket, stage): &(u64, Stage)| {
            ticket >= oldest && matches!(stage, Stage::Ready { flags } if flags & STOKER_BATCH_SKIP == 0)
        };
        Self {
            // The survey takes time, in which a slot can go round and be seen twice.
            size: ring.survey().filter(waiting).count().min(segment.layout.capacity),
            capacity: segment.layout.capacity,
            column_count: segment.layout.slots.columns.len(),
            producers: segment.producers(),
            closed: ring.is_closed() || ring.failure().is_some(),
        }
    }

    pub(super) fn to_json(self) -> Value {
        json!({
            "size": self.size,
            "capacity": self.capacity,
            "column_count": self.column_count,
            "producers": self.producers,
            "closed": self.closed,
        })
    }

    pub(super) fn from_json(json: &Value) -> Option<Self> {
        let number = |name: &str| json[name].as_u64().map(|number| number as usize);
        Some(Self {
            size: number("size")?,
            capacity: number("capacity")?,
            column_count: number("column_count")?,
            producers: number("producers")? as u32,
            closed: json["closed"].as_bool()?,
        })
    }
}

pub(super) fn describe(segment: &Segment, state: QueueState) -> Value {
    let statistics = &segment.header().statistics;
    let (delivery, copies) = (&statistics.delivery.0, &statistics.copies.0);
    let seconds = |nanoseconds: u64| nanoseconds as f64 / 1e9;
    let waits = |waits: &Waits| json!({"count": waits.count.load(Relaxed), "seconds": seconds(waits.nanoseconds.load(Relaxed))});
    let slow = Blame::ALL.into_iter().filter(|&blame| statistics.blamed(blame) > 0);
    let held_up_by = Blame::ALL.map(|blame| (blame.name(), seconds(statistics.blamed(blame))));
    let mut description = state.to_json();
    for (name, value) in [
        ("name", json!(segment.label.name)),
        ("device", json!(segment.label.device)),
        ("shared", json!(segment.scope == Scope::Shared)),
        ("redo", json!(segment.redo)),
        ("column_bytes", segment.layout.slots.columns.iter().map(|column| column.bytes).collect()),
        ("batches", json!(delivery.batches.get())),
        ("bytes", json!(delivery.bytes.get())),
        ("skipped", json!(delivery.skipped.get())),
        ("discarded", json!(statistics.discarded.get())),
        ("lost", json!(delivery.lost.get())),
        ("deaths", json!(statistics.deaths.get())),
        ("redone", json!(statistics.redone.get())),
        ("producer_waits", waits(&statistics.producer_waits.0)),
        ("consumer_waits", waits(&delivery.waits)),
        (
            "copies",
            json!({"count": copies.batches.get(), "bytes": copies.bytes.get(), "seconds": seconds(copies.nanoseconds.get())}),
        ),
        ("seconds_held_up_by", held_up_by.into_iter().collect()),
        ("slow_stage", json!(slow.max_by_key(|&blame| statistics.blamed(blame)).map(Blame::name))),
    ] {
        description[name] = value;
    }
    description
}
