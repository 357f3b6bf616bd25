//! A snapshot of a queue's state, and the JSON that `stoker_describe` returns for a queue.

use std::sync::atomic::Ordering::Relaxed;

use serde_json::{Value, json};

use super::ring::TicketState;
use super::segment::Segment;
use super::statistics::{Bottleneck, WaitStatistics};
use crate::abi::STOKER_BATCH_SKIP;
use crate::sys::futex::FutexScope;

/// A queue's state at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
        let waiting = |&(ticket, state): &(u64, TicketState)| {
            ticket >= oldest && matches!(state, TicketState::Ready { flags } if flags & STOKER_BATCH_SKIP == 0)
        };
        Self {
            // The scan is not atomic, so a slot can be reused during it and counted twice.
            size: ring.scan().filter(waiting).count().min(segment.layout.capacity),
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
    let waits = |waits: &WaitStatistics| json!({"count": waits.count.load(Relaxed), "seconds": seconds(waits.nanoseconds.load(Relaxed))});
    let slow = Bottleneck::ALL.into_iter().filter(|&bottleneck| statistics.time_held_up_by(bottleneck) > 0);
    let held_up_by =
        Bottleneck::ALL.map(|bottleneck| (bottleneck.name(), seconds(statistics.time_held_up_by(bottleneck))));
    let mut description = state.to_json();
    for (name, value) in [
        ("name", json!(segment.label.name)),
        ("device", json!(segment.label.device)),
        ("shared", json!(segment.scope == FutexScope::Shared)),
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
        (
            "slow_stage",
            json!(slow.max_by_key(|&bottleneck| statistics.time_held_up_by(bottleneck)).map(Bottleneck::name)),
        ),
    ] {
        description[name] = value;
    }
    description
}
