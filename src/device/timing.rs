//! Device time for the profiler: a pair of events around a stream's work, read once they are seen to be done.
//!
//! Nothing waits and no thread is started. Events are read when their stream is next timed, when a wait for their
//! device ends, and when the recording stops.
//!
//! A device reports only the time from one event to another. A span is therefore placed as early on the host's clock as
//! these bounds allow: it began after it was queued, it ended after it was last seen unfinished, and it lies a known
//! time after the span before it. One span that is queued on an idle stream thus anchors all that follow.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use super::backend_stream::BackendStream;
use super::{Device, Event};
use crate::error::Result;
use crate::profile::{self, Label, Track, UntimedSpan};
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
    stream: Weak<BackendStream>,
    number: u32,
    state: Mutex<TimelineState>,
}

struct TimelineState {
    track: Track,
    is_listed: bool,
    has_open_span: bool,
    pending: VecDeque<PendingSpan>,
    /// The end of the latest span that was placed, and its time.
    latest: Option<(Event, u64)>,
    spare: Vec<Event>,
}

struct PendingSpan {
    span: UntimedSpan,
    start: Event,
    end: Event,
    starts_after: u64,
    ends_after: u64,
}

/// Records the device's time for the work that is queued on a stream until this is dropped.
#[must_use]
pub struct TimedSpan<'a>(Option<Box<OpenSpan<'a>>>);

struct OpenSpan<'a> {
    stream: &'a BackendStream,
    timeline: &'a Arc<Timeline>,
    pending: PendingSpan,
}

impl<'a> TimedSpan<'a> {
    /// `timeline` is the stream's own. The span records nothing unless the profiler is on.
    #[inline]
    pub(super) fn begin(
        stream: &'a Arc<BackendStream>,
        timeline: &'a OnceLock<Arc<Timeline>>,
        name: &'static str,
        describe: impl FnOnce(&mut Label) -> &mut Label,
    ) -> Self {
        Self(if profile::is_on() { open(stream, timeline, name, describe) } else { None })
    }
}

#[inline(never)]
fn open<'a>(
    stream: &'a Arc<BackendStream>,
    timeline: &'a OnceLock<Arc<Timeline>>,
    name: &'static str,
    describe: impl FnOnce(&mut Label) -> &mut Label,
) -> Option<Box<OpenSpan<'a>>> {
    let timeline = timeline.get_or_init(|| Timeline::new(stream));
    let mut state = timeline.state.lock();
    if state.has_open_span || stream.is_capturing() {
        return None;
    }
    let title = format_args!("{} stream {}", timeline.device, timeline.number);
    let span = state.track.span_with(title, name, describe)?;
    let pending = timeline.begin(&mut state, stream, span)?;
    state.has_open_span = true;
    Some(Box::new(OpenSpan { stream, timeline, pending }))
}

impl Drop for TimedSpan<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(open) = self.0.take() {
            open.close();
        }
    }
}

impl OpenSpan<'_> {
    #[inline(never)]
    fn close(mut self) {
        let mut state = self.timeline.state.lock();
        state.has_open_span = false;
        self.pending.ends_after = clock::nanoseconds();
        if self.stream.is_capturing() || self.stream.record(&self.pending.end).is_err() {
            return;
        }
        state.pending.push_back(self.pending);
        let is_listed = std::mem::replace(&mut state.is_listed, true);
        drop(state);
        if !is_listed {
            TIMELINES.get().lock().push(self.timeline.clone());
        }
    }
}

impl Timeline {
    fn new(stream: &Arc<BackendStream>) -> Arc<Self> {
        static STREAMS: AtomicU32 = AtomicU32::new(0);
        profile::before_stop(collect_at_stop);
        let state = TimelineState {
            track: Track::new(),
            is_listed: false,
            has_open_span: false,
            pending: VecDeque::new(),
            latest: None,
            spare: Vec::new(),
        };
        let number = STREAMS.fetch_add(1, Relaxed) + 1;
        Arc::new(Self {
            device: stream.device.clone(),
            stream: Arc::downgrade(stream),
            number,
            state: Mutex::new(state),
        })
    }

    fn begin(&self, state: &mut TimelineState, stream: &BackendStream, span: UntimedSpan) -> Option<PendingSpan> {
        self.collect_ended(state);
        if state.pending.len() >= MAX_PENDING {
            return None;
        }
        let mut event = || state.spare.pop().or_else(|| self.device.create_timed_event().ok());
        let pending =
            PendingSpan { span, start: event()?, end: event()?, starts_after: clock::nanoseconds(), ends_after: 0 };
        stream.record(&pending.start).ok().map(|()| pending)
    }

    /// Places the spans that have ended.
    fn collect_ended(&self, state: &mut TimelineState) {
        while let Some(oldest) = state.pending.front_mut() {
            let asked = clock::nanoseconds();
            if oldest.end.is_done().is_ok_and(|done| !done) {
                oldest.ends_after = asked;
                break;
            }
            // Work that failed has no time. The code that queued it gets the error.
            let _ = state.pending.pop_front().map(|ended| state.place(ended));
        }
    }
}

impl TimelineState {
    fn place(&mut self, PendingSpan { span, start, end, starts_after, ends_after }: PendingSpan) -> Result<()> {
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
        span.set_times(from, to);
        self.latest = Some((end, to));
        self.spare.push(start);
        Ok(())
    }
}

impl Device {
    /// Hands the profiler the times of this device's work that has ended. It waits for nothing.
    #[inline]
    pub(crate) fn collect_timings(&self) {
        if profile::is_on() {
            TIMELINES.get().lock().retain(|timeline| {
                let mut state = timeline.state.lock();
                if timeline.device == *self && !state.pending.is_empty() {
                    timeline.collect_ended(&mut state);
                }
                timeline.stream.strong_count() > 0 || !state.pending.is_empty()
            });
        }
    }
}

/// Collects the last timings when the profiler stops, and frees the events.
fn collect_at_stop() {
    for timeline in std::mem::take(&mut *TIMELINES.get().lock()) {
        let mut state = timeline.state.lock();
        timeline.collect_ended(&mut state);
        (state.pending, state.latest, state.spare, state.is_listed) = Default::default();
    }
}
