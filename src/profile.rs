//! Spans of time, which every part opens around its waits, copies and look-ups.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::sys::fork::Resettable;
use crate::sys::thread;

/// A span that has ended.
#[derive(Clone, Debug)]
pub struct Event {
    /// What was being done, such as `queue.wait_for_batch`.
    pub name: &'static str,
    /// The kernel's number for the thread that did it.
    pub thread: u32,
    /// When it began.
    pub start: Instant,
    /// How long it took.
    pub duration: Duration,
}

/// The spans that ended between [`start`] and [`stop`].
#[derive(Debug, Default)]
pub struct Recording {
    /// In the order in which they ended.
    pub events: Vec<Event>,
    /// How many did not fit.
    pub dropped: u64,
    capacity: usize,
}

static RECORDING: Resettable<Recording> = Resettable::new(Recording { events: Vec::new(), dropped: 0, capacity: 0 });
static ON: AtomicBool = AtomicBool::new(false);

/// Starts a new recording of at most `capacity` spans.
pub fn start(capacity: usize) {
    *RECORDING.lock() = Recording { capacity, ..Recording::default() };
    ON.store(true, Relaxed);
}

/// Ends the recording and returns it.
pub fn stop() -> Recording {
    ON.store(false, Relaxed);
    std::mem::take(&mut RECORDING.lock())
}

/// Records the time until it is dropped.
#[must_use]
pub struct Span(Option<(&'static str, Instant)>);

/// Opens a span. While nothing is being recorded this costs one relaxed load.
#[inline]
pub fn span(name: &'static str) -> Span {
    Span(ON.load(Relaxed).then(|| (name, Instant::now())))
}

impl Drop for Span {
    #[inline]
    fn drop(&mut self) {
        if let Some((name, start)) = self.0 {
            record(name, start);
        }
    }
}

#[cold]
fn record(name: &'static str, start: Instant) {
    let event = Event { name, start, duration: start.elapsed(), thread: thread::id() };
    let mut recording = RECORDING.lock();
    if recording.events.len() < recording.capacity {
        recording.events.push(event);
    } else {
        recording.dropped += 1;
    }
}
