//! The process's one recording: starting it, adding to it from any thread, and stopping it.
//!
//! A record is made when its span opens, so a full buffer keeps the parents of all that it keeps, and a span that
//! never ends is still seen.

use std::cell::Cell;
use std::panic;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::*};
use std::time::Duration;

use once_cell::race::OnceBox;

use super::destination::Destination;
use super::label::{self, EventKind, HostTexts, Label};
use super::shard::{ByteBudget, Overflow, Shard};
use super::timeline::{FIRST_OWN_TRACK, Profile};
use crate::abi::{STOKER_PROFILE_MAX_BYTES, STOKER_PROFILE_MIN_BYTES};
use crate::error::{Result, bail, error};
use crate::flags;
use crate::sys::adaptive_lock::AdaptiveLock;
use crate::sys::clock::{ClockSample, Ticker};
use crate::sys::fork::PerProcess;
use crate::sys::{Deadline, exit, thread};

/// Threads are assigned shards round-robin, so two share a lock only after this many have recorded.
const SHARDS: usize = 1 << 7;
const RECORD_BITS: u32 = 29;
const RECORDING_SHIFT: u32 = RECORD_BITS + SHARDS.ilog2();
/// A signal's handler may call `exit` on a thread that was adding a record, whose lock is then held for good.
const EXIT_TIMEOUT: Duration = Duration::from_millis(500);

/// False only if nothing records. It starts true, so that the first span, and not loading, looks at the flag.
static MAY_BE_ON: AtomicBool = AtomicBool::new(true);
/// A forked child goes on counting, so that it never takes a span of its parent's for its own.
static RECORDINGS: AtomicU32 = AtomicU32::new(0);
static RECORDER: PerProcess<Recorder> = PerProcess::new();
static BEFORE_STOP: OnceBox<fn()> = OnceBox::new();

/// Identifies a record by its recording, its shard, and its number in the shard.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct SpanId(pub u64);

impl SpanId {
    pub const NONE: Self = Self(0);

    pub fn recording(self) -> u32 {
        (self.0 >> RECORDING_SHIFT) as u32
    }

    fn shard(self) -> usize {
        (self.0 >> RECORD_BITS) as usize % SHARDS
    }

    fn record(self) -> usize {
        self.0 as usize % (1 << RECORD_BITS)
    }
}

#[derive(Default)]
#[repr(align(128))]
struct PaddedShard(AdaptiveLock<Shard>);

#[derive(Default)]
struct Recorder {
    /// The recording's number, or 0. It changes under `control`; a writer checks it under its shard's lock.
    recording: AtomicU32,
    /// Made by the first recording.
    store: OnceBox<Buffers>,
    control: AdaptiveLock<RecorderControl>,
}

struct Buffers {
    ticker: Ticker,
    budget: ByteBudget,
    threads: AtomicU32,
    shards: [PaddedShard; SHARDS],
}

#[derive(Default)]
struct RecorderControl {
    has_read_flag: bool,
    began: ClockSample,
    /// Set while the recording is the one that the flag asked for.
    destination: Option<Destination>,
}

#[derive(Clone, Copy)]
struct ThreadState {
    recording: u32,
    thread: u32,
    shard: u32,
}

thread_local! {
    static THREAD_STATE: Cell<ThreadState> = const { Cell::new(ThreadState { recording: 0, thread: 0, shard: 0 }) };
    static SPARE_LABEL: Cell<Label> = const { Cell::new(Label(Vec::new())) };
}

#[inline]
pub(crate) fn may_be_on() -> bool {
    MAY_BE_ON.load(Relaxed)
}

/// Whether a recording is under way. While none is, this costs one relaxed load.
#[inline]
pub fn is_on() -> bool {
    may_be_on() && RECORDER.get().current().is_some()
}

/// Starts recording into a buffer of `max_bytes`, or of the size that the flag `STOKER_PROFILE_BYTES` gives.
///
/// A recording that `STOKER_PROFILE` began is ended and saved first. Any other makes this fail.
pub fn start(max_bytes: Option<usize>) -> Result<()> {
    let sizes = STOKER_PROFILE_MIN_BYTES..=STOKER_PROFILE_MAX_BYTES;
    if let Some(bytes) = max_bytes.filter(|bytes| !sizes.contains(bytes)) {
        bail!(Argument, "a profile's max_bytes is {bytes}; use {} to {}", sizes.start(), sizes.end());
    }
    let recorder = RECORDER.get();
    if recorder.control.lock().destination.is_some() {
        let _ = stop();
    }
    let mut control = recorder.control.lock();
    if recorder.recording.load(Relaxed) != 0 {
        bail!(State, "the profiler is already recording; stop it first");
    }
    control.has_read_flag = true;
    recorder.begin(&mut control, max_bytes);
    Ok(())
}

/// Ends the recording and returns it. It waits for no device, so spans of work that has not ended are dropped.
///
/// A recording that `STOKER_PROFILE` began is saved as well.
pub fn stop() -> Result<Profile> {
    if is_on() {
        BEFORE_STOP.get().inspect(|gather| gather());
    }
    let stopped = RECORDER.get().finish(Deadline::NEVER);
    let (profile, destination) =
        stopped.ok_or_else(|| error!(State, "the profiler is not recording; start it first"))?;
    destination.inspect(|destination| destination.save(&profile));
    profile
}

fn register_exit_hook() {
    static IS_HOOKED: AtomicBool = AtomicBool::new(false);
    extern "C" fn at_exit() {
        let _ = panic::catch_unwind(|| stop_at_exit(Deadline::after(EXIT_TIMEOUT)));
    }

    if !IS_HOOKED.swap(true, Relaxed) {
        exit::at_exit(at_exit);
    }
}

/// Saves the recording that the flag began, if it is still under way. No driver is called: it may be gone by now.
fn stop_at_exit(deadline: Deadline) {
    let recorder = RECORDER.get();
    if recorder.control.lock_until(deadline).is_some_and(|control| control.destination.is_some())
        && let Some((profile, Some(destination))) = recorder.finish(deadline)
    {
        destination.save(&profile);
    }
}

/// Makes `stop` call `gather` first, so that the devices can complete their pending spans.
pub(crate) fn before_stop(gather: fn()) {
    BEFORE_STOP.get_or_init(|| Box::new(gather));
}

impl Recorder {
    #[inline]
    fn current(&self) -> Option<(u32, &Buffers)> {
        let recording = match self.recording.load(Acquire) {
            0 => self.read_flag()?,
            recording => recording,
        };
        Some((recording, self.store.get()?))
    }

    #[cold]
    fn read_flag(&self) -> Option<u32> {
        let mut control = self.control.lock();
        if !std::mem::replace(&mut control.has_read_flag, true) {
            control.destination = Destination::from_flag();
            if control.destination.is_some() {
                register_exit_hook();
                self.begin(&mut control, None);
            }
        }
        let recording = self.recording.load(Relaxed);
        MAY_BE_ON.store(recording != 0, Relaxed);
        (recording != 0).then_some(recording)
    }

    fn begin(&self, control: &mut RecorderControl, max_bytes: Option<usize>) {
        let store = self.store.get_or_init(|| {
            let shards = std::array::from_fn(|_| PaddedShard::default());
            Box::new(Buffers { ticker: Ticker::fastest(), budget: ByteBudget::default(), threads: 0.into(), shards })
        });
        let bytes = max_bytes.unwrap_or_else(|| flags::PROFILE_BYTES.get() as usize);
        store.budget.0.store(bytes.clamp(STOKER_PROFILE_MIN_BYTES, STOKER_PROFILE_MAX_BYTES), Relaxed);
        store.threads.store(0, Relaxed);
        control.began = store.ticker.sample();
        self.recording.store(RECORDINGS.fetch_add(1, Relaxed) % SpanId(u64::MAX).recording() + 1, Release);
        MAY_BE_ON.store(true, Relaxed);
    }

    /// Whatever is still locked at the deadline is left out.
    fn finish(&self, deadline: Deadline) -> Option<(Result<Profile>, Option<Destination>)> {
        let mut control = self.control.lock_until(deadline)?;
        let store = self.store.get().filter(|_| self.recording.swap(0, Relaxed) != 0)?;
        MAY_BE_ON.store(false, Relaxed);
        let take = |shard: &PaddedShard| Some(std::mem::take(&mut *shard.0.lock_until(deadline)?));
        let shards = store.shards.iter().filter_map(take).collect();
        let (began, ended, destination) = (control.began, store.ticker.sample(), control.destination.take());
        drop(control);
        Some((Profile::new(shards, began, ended), destination))
    }

    /// Runs `change` on a shard, unless that recording is over.
    #[inline]
    fn change<R>(
        &self,
        recording: u32,
        shard: usize,
        change: impl FnOnce(&mut Shard, &Buffers) -> Option<R>,
    ) -> Option<R> {
        let store = self.store.get()?;
        let mut shard = store.shards[shard].0.lock();
        if self.recording.load(Relaxed) == recording { change(&mut shard, store) } else { None }
    }

    #[inline]
    fn add(
        &self,
        thread_state: ThreadState,
        track: u32,
        label: impl FnOnce(&mut Shard, &ByteBudget) -> Option<u32>,
    ) -> Option<SpanId> {
        let record = self.change(thread_state.recording, thread_state.shard as usize, |shard, store| {
            let label = label(shard, &store.budget);
            let record = label.and_then(|label| shard.add(label, track, &store.budget, || store.ticker.ticks()));
            if record.is_none() {
                shard.overflow.get_or_insert_with(|| Overflow { since: store.ticker.ticks(), events: 0 }).events += 1;
            }
            record
        })?;
        Some(SpanId(
            u64::from(thread_state.recording) << RECORDING_SHIFT
                | u64::from(thread_state.shard) << RECORD_BITS
                | record as u64,
        ))
    }

    /// The calling thread's shard and track, if a recording is under way.
    #[inline]
    fn thread_state(&self) -> Option<ThreadState> {
        let ((recording, store), thread_state) = (self.current()?, THREAD_STATE.get());
        Some(if thread_state.recording == recording { thread_state } else { self.register_thread(recording, store) })
    }

    #[cold]
    fn register_thread(&self, recording: u32, store: &Buffers) -> ThreadState {
        let thread_state =
            ThreadState { recording, thread: thread::id(), shard: store.threads.fetch_add(1, Relaxed) % SHARDS as u32 };
        THREAD_STATE.set(thread_state);
        let mut label = Label::default();
        label.begin(EventKind::TrackName, "");
        self.change(recording, thread_state.shard as usize, |shard, store| {
            let label = shard.store(&label.name(thread::name()).0, &store.budget)?;
            shard.add(label, thread_state.thread, &store.budget, || 0)
        });
        thread_state
    }
}

/// Runs `body` with an empty label. No lock is held, since the code that fills the label may record spans too.
#[inline]
fn with_label<R>(body: impl FnOnce(&mut Label) -> R) -> R {
    let mut label = SPARE_LABEL.try_with(Cell::take).unwrap_or_default();
    label.0.clear();
    let result = body(&mut label);
    let _ = SPARE_LABEL.try_with(|spare| spare.set(label));
    result
}

/// Adds a record that starts now, on the calling thread's track unless another is given.
#[inline(never)]
pub(super) fn add(
    kind: EventKind,
    site: &str,
    track: Option<u32>,
    describe: impl FnOnce(&mut Label) -> &mut Label,
) -> SpanId {
    let recorder = RECORDER.get();
    let Some(thread_state) = recorder.thread_state() else { return SpanId::NONE };
    with_label(|label| {
        label.begin(kind, site);
        let label = &describe(label).0;
        recorder
            .add(thread_state, track.unwrap_or(thread_state.thread), |shard, budget| shard.store(label, budget))
            .unwrap_or(SpanId::NONE)
    })
}

/// As `add`, for a span of the host's.
#[inline(never)]
pub(super) fn add_host_span(texts: HostTexts<'_>) -> SpanId {
    let Some(size) = texts.size() else {
        return add(EventKind::Span, label::HOST_SITE, None, |label| texts.describe(label));
    };
    let recorder = RECORDER.get();
    let label = |shard: &mut Shard, budget: &ByteBudget| shard.store_host_label(texts, size, budget);
    recorder
        .thread_state()
        .and_then(|thread_state| recorder.add(thread_state, thread_state.thread, label))
        .unwrap_or(SpanId::NONE)
}

#[inline(never)]
pub(super) fn end(span: SpanId) {
    RECORDER.get().change(span.recording(), span.shard(), |shard, store| {
        let label = shard.open_record(span.record())?.label;
        // The host may pass any number, and only a thread's span is timed in ticks.
        if shard.texts.get(label).kind() == EventKind::Span {
            shard.open_record(span.record())?.end = store.ticker.ticks();
        }
        Some(())
    });
}

pub(super) fn set_times(span: SpanId, start: u64, end: u64) {
    RECORDER.get().change(span.recording(), span.shard(), |shard, _| {
        shard.open_record(span.record()).map(|record| (record.start, record.end) = (start, end))
    });
}

/// Gives a record a longer label, if the budget allows.
#[inline(never)]
pub(super) fn note(span: SpanId, describe: impl FnOnce(&mut Label) -> &mut Label) {
    with_label(|label| {
        let bytes = &mut describe(label).0;
        RECORDER.get().change(span.recording(), span.shard(), |shard, store| {
            let before = shard.open_record(span.record())?.label;
            bytes.splice(..0, shard.texts.get(before).0.iter().copied());
            let longer = shard.store(Some(&*bytes).filter(|bytes| bytes.len() <= label::MAX_BYTES)?, &store.budget)?;
            shard.open_record(span.record()).map(|record| record.label = longer)
        })
    });
}

/// Allocates a track's number, above those of all threads.
pub(super) fn new_track() -> u32 {
    static TRACKS: AtomicU32 = AtomicU32::new(0);
    FIRST_OWN_TRACK + TRACKS.fetch_add(1, Relaxed) % (1 << 30)
}
