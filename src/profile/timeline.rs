//! A recording that has ended, in order and with its spans nested.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use super::label::{EncodedLabel, EventKind, Value};
use super::shard::{LabelStore, OPEN, Overflow, Shard};
use crate::error::{Result, error};
use crate::sys::clock::ClockSample;

/// Linux numbers no thread this high.
pub(super) const FIRST_OWN_TRACK: u32 = 1 << 22;
/// The most tracks that one thread's overlapping spans are spread over.
const MAX_LAYERS: usize = 64;

/// What was recorded between a start and a stop.
#[derive(Debug, Default)]
pub struct Profile {
    items: Vec<EventData>,
    texts: LabelStore,
    pub(super) tracks: BTreeMap<u32, String>,
    pub(super) process: u32,
    duration: Duration,
    pub(super) overflow: Option<Overflow>,
    pub(super) never_timed: u64,
}

#[derive(Debug)]
struct EventData {
    start: u64,
    end: u64,
    in_children: u64,
    track: u32,
    label: u32,
    unfinished: bool,
}

/// A span, or a counter's values at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Event<'a> {
    item: &'a EventData,
    label: EncodedLabel<'a>,
}

impl Profile {
    pub(super) fn new(shards: Vec<Shard>, began: ClockSample, ended: ClockSample) -> Result<Self> {
        let duration = Duration::from_nanos(ended.nanoseconds - began.nanoseconds);
        let mut profile = Self { duration, process: std::process::id(), ..Self::default() };
        let count = shards.iter().flat_map(|shard| &shard.pages).map(Vec::len).sum();
        let reserved = profile.items.try_reserve_exact(count);
        reserved.map_err(|_| error!(Memory, "no memory for a profile of {count} events; give it fewer max_bytes"))?;
        for shard in shards {
            if let Some(Overflow { since, events }) = shard.overflow {
                let since = began.time_of(since, ended);
                let all = profile.overflow.get_or_insert(Overflow { since, events: 0 });
                (all.since, all.events) = (all.since.min(since), all.events + events);
            }
            let shift = profile.texts.append(shard.texts);
            for record in shard.pages.into_iter().flatten() {
                let (label, open) = (record.label + shift, record.end == OPEN);
                let (text, start) = (profile.texts.get(label), began.time_of(record.start, ended));
                let (start, end) = match text.kind() {
                    EventKind::Span if open => (start, ended.nanoseconds),
                    EventKind::Span => (start, began.time_of(record.end, ended).max(start)),
                    EventKind::Counter => (start, start),
                    EventKind::DeviceSpan if !open => (record.start, record.end),
                    EventKind::DeviceSpan => {
                        profile.never_timed += 1;
                        continue;
                    }
                    EventKind::TrackName => {
                        profile.tracks.insert(record.track, text.name().into_owned());
                        continue;
                    }
                };
                let unfinished = open && text.kind() == EventKind::Span;
                profile.items.push(EventData { start, end, in_children: 0, track: record.track, label, unfinished });
            }
        }
        profile.items.sort_unstable_by_key(|item| (item.track, item.start, Reverse(item.end)));
        profile.nest();
        Ok(profile)
    }

    /// Finds each span's parent. A viewer discards a span that overlaps another without lying within it, as those
    /// of coroutines do, so such a span moves to an extra track.
    fn nest(&mut self) {
        let used = self.items.last().map(|item| item.track).max(self.tracks.keys().next_back().copied());
        let mut last_track = used.unwrap_or(0).max(FIRST_OWN_TRACK);
        for items in self.items.chunk_by_mut(|one, other| one.track == other.track) {
            let track = items[0].track;
            // Each layer's track, and the spans that are open on it.
            let mut layers = vec![(track, Vec::<usize>::new())];
            for at in 0..items.len() {
                let EventData { start, end, label, .. } = items[at];
                if self.texts.get(label).kind() == EventKind::Counter {
                    continue;
                }
                let fitting = layers.iter_mut().position(|(_, open)| {
                    while open.pop_if(|parent| items[*parent].end <= start).is_some() {}
                    open.last().is_none_or(|&parent| items[parent].end >= end)
                });
                if fitting.is_none() && layers.len() < MAX_LAYERS {
                    last_track += 1;
                    let name = self.tracks.get(&track).map_or("", String::as_str);
                    self.tracks.insert(last_track, format!("{name} (overlapping)"));
                    layers.push((last_track, Vec::new()));
                }
                let last = layers.len() - 1;
                let (layer, open) = &mut layers[fitting.unwrap_or(last)];
                if let (Some(_), Some(&parent)) = (fitting, open.last()) {
                    items[parent].in_children += end - start;
                }
                items[at].track = *layer;
                open.push(at);
            }
        }
    }

    /// Thread by thread and stream by stream, in the order in which they began.
    pub fn events(&self) -> impl ExactSizeIterator<Item = Event<'_>> {
        self.items.iter().map(|item| Event { item, label: self.texts.get(item.label) })
    }

    /// From the start of the recording to its stop.
    pub fn duration(&self) -> Duration {
        self.duration
    }

    /// How many events did not fit, or were spans of a device whose times were not known by the end.
    pub fn dropped(&self) -> u64 {
        self.overflow.map_or(0, |overflow| overflow.events) + self.never_timed
    }
}

impl<'a> Event<'a> {
    /// What was being done or counted, such as `queue.wait_for_batch`.
    pub fn name(self) -> Cow<'a, str> {
        self.label.name()
    }

    /// The part that recorded it, such as `queue`.
    pub fn category(self) -> Cow<'a, str> {
        self.label.category()
    }

    /// Its arguments, or a counter's values.
    pub fn arguments(self) -> impl Iterator<Item = (Cow<'a, str>, Value<'a>)> {
        self.label.arguments()
    }

    /// The kernel's number for its thread, or a greater one for a track that is no thread's.
    pub fn track(self) -> u32 {
        self.item.track
    }

    /// When it began, on the monotonic clock.
    pub fn start(self) -> Duration {
        Duration::from_nanos(self.item.start)
    }

    /// How long it took.
    pub fn duration(self) -> Duration {
        Duration::from_nanos(self.item.end - self.item.start)
    }

    /// Its duration, less that of the spans within it.
    pub fn own_time(self) -> Duration {
        self.duration().saturating_sub(Duration::from_nanos(self.item.in_children))
    }

    /// Whether it is a counter's value and not a span.
    pub fn is_counter(self) -> bool {
        self.label.kind() == EventKind::Counter
    }

    /// Whether a device's events timed it.
    pub fn is_on_device(self) -> bool {
        self.label.kind() == EventKind::DeviceSpan
    }

    /// Whether it was still open when the recording stopped, and so ends there.
    pub fn is_unfinished(self) -> bool {
        self.item.unfinished
    }
}
