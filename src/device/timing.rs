//! Device time for the profiler: a pair of events around a stream's work, read once they are seen to be done.
//!
//! Nothing waits and no thread is started. Events are read when their stream is next timed, when a wait for their
//! device ends, and when the recording stops.
//!
//! A device tells only the time from one event to another. A span is therefore put as early on the host's clock as
//! these allow: it began after it was queued, it ended after it was last seen unfinished, and it lies a known time
//! after the span before it. One span that is queued on an idle stream thus fixes all that follow.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use super::lane::Lane;
use super::{Device, Event, Stream};
use crate::error::Result;
use crate::profile::{self, Label, Track, Unplaced};
use crate::sys::clock;
use crate::sys::fork::PerProcess;
use crate::sys::lock::Mutex;

/// A stream with this many spans unfinished has later ones dropped.
const MAX_PENDING: usize = 4096;
/// The device's clock may gain one part in this many on the host's, which must not add up from span to span.
const DRIFT: u64 = 10_000;

/// The timelines that hold events.
static TIMELINES: PerProcess<Mutex<Vec<Arc<Timeline>>>> = PerProcess::new();

/// The timed spans of one stream.
pub(super) struct Timeline {
    device: Device,
    lane: Weak<Lane>,
    number: u32,
    state: Mutex<State>,
}

struct State {
    track: Track,
    is_listed: bool,
    has_open_span: bool,
    pending: VecDeque<Pending>,
    /// The end of the latest span that was placed, and its time.
    latest: Option<(Event, u64)>,
    spare: Vec<Event>,
}

struct Pending {
    span: Unplaced,
    start: Event,
    end: Event,
    starts_after: u64,
    ends_after: u64,
}

/// Records the device's time for the work that is queued on a stream until this is dropped.
#[must_use]
pub struct TimedSpan<'a>(Option<Box<Open<'a>>>);

struct Open<'a> {
    lane: &'a Lane,
    timeline: &'a Timeline,
    pending: Pending,
}

impl Stream {
    /// Opens a span on the stream's own track of the profile; the arguments are those of [`profile::span_with`].
    ///
    /// `describe` must not call the device. This never waits or fails. While one is open on a stream it stands for
    /// all of that stream's work, and further ones, such as those of copies and launches, record nothing.
    #[inline]
    pub fn timed_span(&self, name: &'static str, describe: impl FnOnce(&mut Label) -> &mut Label) -> TimedSpan<'_> {
        TimedSpan(if profile::is_on() { open(self.lane(), name, describe) } else { None })
    }

    /// Spans for both the caller's time in queueing some work, and the device's in doing it.
    #[inline]
    pub(crate) fn spans(&self, name: &'static str, describe: impl Fn(&mut Label) -> &mut Label) -> impl Sized {
        profile::is_on().then(|| {
            let on_host = profile::span_with(name, |label| describe(label).text("device", self.device()));
            (self.timed_span(name, &describe), on_host)
        })
    }
}

#[inline(never)]
fn open<'a>(
    lane: &'a Arc<Lane>,
    name: &'static str,
    describe: impl FnOnce(&mut Label) -> &mut Label,
) -> Option<Box<Open<'a>>> {
    let timeline = lane.timeline.get_or_init(|| Timeline::new(lane));
    let mut state = timeline.state.lock();
    if state.has_open_span || lane.is_capturing() {
        return None;
    }
    let title = format_args!("{} stream {}", timeline.device, timeline.number);
    let span = state.track.span_with(title, name, describe)?;
    let pending = timeline.begin(&mut state, lane, span)?;
    state.has_open_span = true;
    Some(Box::new(Open { lane, timeline, pending }))
}

impl Drop for TimedSpan<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(open) = self.0.take() {
            open.close();
        }
    }
}

impl Open<'_> {
    #[inline(never)]
    fn close(mut self) {
        let mut state = self.timeline.state.lock();
        state.has_open_span = false;
        self.pending.ends_after = clock::nanoseconds();
        if self.lane.is_capturing() || self.lane.record(&self.pending.end).is_err() {
            return;
        }
        state.pending.push_back(self.pending);
        let is_listed = std::mem::replace(&mut state.is_listed, true);
        drop(state);
        if !is_listed {
            TIMELINES.get().lock().extend(self.lane.timeline.get().cloned());
        }
    }
}

impl Timeline {
    fn new(lane: &Arc<Lane>) -> Arc<Self> {
        static STREAMS: AtomicU32 = AtomicU32::new(0);
        profile::before_stop(gather_for_good);
        let state = State {
            track: Track::new(),
            is_listed: false,
            has_open_span: false,
            pending: VecDeque::new(),
            latest: None,
            spare: Vec::new(),
        };
        let number = STREAMS.fetch_add(1, Relaxed) + 1;
        Arc::new(Self { device: lane.device.clone(), lane: Arc::downgrade(lane), number, state: Mutex::new(state) })
    }

    fn begin(&self, state: &mut State, lane: &Lane, span: Unplaced) -> Option<Pending> {
        self.gather(state);
        if state.pending.len() >= MAX_PENDING {
            return None;
        }
        let mut event = || state.spare.pop().or_else(|| self.device.create_timed_event().ok());
        let pending =
            Pending { span, start: event()?, end: event()?, starts_after: clock::nanoseconds(), ends_after: 0 };
        lane.record(&pending.start).ok().map(|()| pending)
    }

    /// Places the spans that have ended.
    fn gather(&self, state: &mut State) {
        while let Some(oldest) = state.pending.front_mut() {
            let asked = clock::nanoseconds();
            if oldest.end.is_done().is_ok_and(|done| !done) {
                oldest.ends_after = asked;
                break;
            }
            // Work that failed has no time. Whoever queued it hears of the failure.
            let _ = state.pending.pop_front().map(|ended| state.place(ended));
        }
    }
}

impl State {
    fn place(&mut self, Pending { span, start, end, starts_after, ends_after }: Pending) -> Result<()> {
        let duration = end.elapsed_since(&start)?.as_nanos() as u64;
        let (mut earliest, mut free_from) = (starts_after.max(ends_after.saturating_sub(duration)), 0);
        if let Some((event, time)) = self.latest.take() {
            let gap = start.elapsed_since(&event)?.as_nanos() as u64;
            earliest = earliest.max(time + gap - (gap + duration) / DRIFT);
            free_from = time;
            self.spare.push(event);
        }
        let now = clock::nanoseconds();
        let from = earliest.min(now.saturating_sub(duration)).max(free_from);
        let to = (from + duration).min(now);
        span.place(from, to);
        self.latest = Some((end, to));
        self.spare.push(start);
        Ok(())
    }
}

impl Device {
    /// Hands the profiler the times of this device's work that has ended. It waits for nothing.
    #[inline]
    pub(crate) fn gather_times(&self) {
        if profile::is_on() {
            TIMELINES.get().lock().retain(|timeline| {
                let mut state = timeline.state.lock();
                if timeline.device == *self && !state.pending.is_empty() {
                    timeline.gather(&mut state);
                }
                timeline.lane.strong_count() > 0 || !state.pending.is_empty()
            });
        }
    }
}

/// Takes the last times, and frees the events.
fn gather_for_good() {
    for timeline in std::mem::take(&mut *TIMELINES.get().lock()) {
        let mut state = timeline.state.lock();
        timeline.gather(&mut state);
        (state.pending, state.latest, state.spare, state.is_listed) = Default::default();
    }
}
