//! The profiler: spans of time on threads and devices, and counters, saved as a Chrome trace.
//!
//! ```
//! use stoker::internal::profile;
//!
//! profile::start(None)?;
//! let step = profile::span_with("host", |label| label.name("step").number("batch", 7));
//! profile::counter("loss", 3);
//! drop(step);
//! println!("{}", profile::stop()?.table());
//! # Ok::<(), stoker::Error>(())
//! ```
//!
//! A closure that fills a [`Label`] runs only while recording. Nothing here logs, so spans and counters may be
//! recorded under a lock.

mod chrome;
mod destination;
mod label;
mod recorder;
mod shard;
mod timeline;
mod totals;

pub use label::{Label, Value};
pub use recorder::{is_on, start, stop};
pub use timeline::{Event, Profile};

#[cfg_attr(not(feature = "eager"), allow(unused_imports))]
pub(crate) use recorder::{before_stop, may_be_on};

use label::{EventKind, HostTexts};
use recorder::SpanId;

/// Records the time until it is dropped, on the track of the thread that opened it.
#[must_use]
pub struct Span(SpanId);

/// Opens a span. Its category is its name up to the first dot. While nothing records, this costs one relaxed load.
#[inline]
pub fn span(name: &'static str) -> Span {
    span_with(name, |label| label)
}

/// As [`span`], with arguments, or a name that is known only now.
#[inline]
pub fn span_with(name: &'static str, describe: impl FnOnce(&mut Label) -> &mut Label) -> Span {
    Span(if recorder::may_be_on() { recorder::add(EventKind::Span, name, None, describe) } else { SpanId::NONE })
}

/// Opens a span of the host's. `texts` gives its name and detail, and runs only if it may be recorded.
#[inline]
pub(crate) fn host_span<'a>(texts: impl FnOnce() -> (&'a [u8], Option<&'a [u8]>)) -> Span {
    let texts = recorder::may_be_on().then(texts);
    Span(texts.map_or(SpanId::NONE, |(name, detail)| recorder::add_host_span(HostTexts { name, detail })))
}

/// Records a value, which the trace shows as a graph over time.
#[inline]
pub fn counter(name: &'static str, value: u64) {
    counters(name, |label| label.number("value", value));
}

/// As [`counter`], for each of the label's numbers.
#[inline]
pub fn counters(name: &'static str, describe: impl FnOnce(&mut Label) -> &mut Label) {
    if recorder::may_be_on() {
        recorder::add(EventKind::Counter, name, None, describe);
    }
}

impl Span {
    /// Adds arguments that were not known when it was opened, such as its outcome.
    #[inline]
    pub fn note(&self, describe: impl FnOnce(&mut Label) -> &mut Label) {
        if self.0 != SpanId::NONE {
            recorder::note(self.0, describe);
        }
    }

    /// Leaves it open, and gives the number by which C knows it. That is 0 if it is not being recorded.
    #[inline]
    pub(crate) fn into_number(self) -> u64 {
        std::mem::ManuallyDrop::new(self).0.0
    }

    /// The inverse of `into_number`. Any number is safe: dropping one that is not an open span's does nothing.
    #[inline]
    pub(crate) fn from_number(number: u64) -> Self {
        Self(SpanId(number))
    }
}

impl Drop for Span {
    #[inline]
    fn drop(&mut self) {
        if self.0 != SpanId::NONE {
            recorder::end(self.0);
        }
    }
}

/// A row of the trace that belongs to no thread, such as a stream's.
pub(crate) struct Track {
    number: u32,
    named_in: u32,
}

/// A span on a [`Track`], whose times are learnt later. If they never are, it counts as dropped.
pub(crate) struct UntimedSpan(SpanId);

impl Track {
    pub(crate) fn new() -> Self {
        Self { number: recorder::new_track(), named_in: 0 }
    }

    /// Gives `None` if the span is not recorded. `title` names the track, once in each recording.
    pub(crate) fn span_with(
        &mut self,
        title: impl std::fmt::Display,
        name: &'static str,
        describe: impl FnOnce(&mut Label) -> &mut Label,
    ) -> Option<UntimedSpan> {
        let span = recorder::add(EventKind::DeviceSpan, name, Some(self.number), describe);
        if span != SpanId::NONE && std::mem::replace(&mut self.named_in, span.recording()) != span.recording() {
            recorder::add(EventKind::TrackName, "", Some(self.number), |label| label.name(title));
        }
        (span != SpanId::NONE).then_some(UntimedSpan(span))
    }
}

impl UntimedSpan {
    /// Completes the span. Both times are `sys::clock::nanoseconds`.
    pub(crate) fn set_times(self, start: u64, end: u64) {
        recorder::set_times(self.0, start, end);
    }
}
