//! Living beside the host's graph captures.
//!
//! Work on a stream that captures goes into a graph and does not run. Waiting for such a stream, or for its whole
//! device, invalidates the capture. So a call that can fail is refused, and one that cannot is put off.
//!
//! CUDA tells only whether a given stream captures. The captures that we can see are those on a stream that the host
//! shares with us, and those on a blocking stream, which show on the default stream. Hence the whole device is waited
//! for only where nothing less is safe, and from within the host's own call wherever the driver allows that.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::*};
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::backend::{Capture, Raw, Streams};
use super::event::Point;
use super::lane::Lane;
use super::worker::Mark;
use super::{Device, Event};
use crate::error::{Error, Result, Status, error};
use crate::sys::Deadline;
use crate::sys::lock::Mutex;

/// How often a call that was put off asks whether the capture has ended.
pub(crate) const CAPTURE_POLL: Duration = Duration::from_millis(2);
/// Hosts capture several graphs in a row, so a thread of ours waits for the device only after this long without one.
const QUIET_TIME: Duration = Duration::from_millis(50);

/// The streams of one device that has captures.
#[derive(Default)]
pub(super) struct KnownStreams {
    all: Mutex<Vec<Weak<Lane>>>,
    /// The streams that we created, by the address of the driver's handle.
    created: Mutex<BTreeMap<usize, Weak<Lane>>>,
    /// Streams of ours that have no handle, and are kept until their captures end.
    capturing: Mutex<Vec<Arc<Lane>>>,
}

/// What is known of one stream, on a device that has captures.
#[derive(Default)]
pub(super) struct Usage {
    /// The host has the driver's handle, or has made the stream wait for a captured event. No other can capture.
    exposed: AtomicBool,
    has_launched: AtomicBool,
    /// Something may yet wait for the whole device on its account, so its capture must stay visible after its release.
    stays_visible: AtomicBool,
    /// Held while the stream is closed, and while a thread that has no handle to it uses it.
    closing: Mutex<()>,
}

impl Device {
    /// Whether its streams can capture graphs.
    pub(crate) fn has_captures(&self) -> bool {
        self.backend().streams().is_some_and(Streams::has_captures)
    }

    pub(super) fn note_stream(&self, lane: &Arc<Lane>) {
        let (mut all, mut created) = (self.0.known_streams.all.lock(), self.0.known_streams.created.lock());
        if all.len() == all.capacity() {
            all.retain(|lane| lane.strong_count() > 0);
            created.retain(|_, lane| lane.strong_count() > 0);
        }
        all.push(Arc::downgrade(lane));
        if !lane.is_wrapped() {
            created.insert(lane.raw().0.addr(), Arc::downgrade(lane));
        }
    }

    /// The live stream that we created with this driver handle, if there is one.
    pub(super) fn created_stream(&self, raw: Raw) -> Option<Arc<Lane>> {
        self.0.known_streams.created.lock().get(&raw.0.addr()).and_then(Weak::upgrade)
    }

    fn known_streams(&self) -> Vec<Arc<Lane>> {
        self.0.known_streams.capturing.lock().retain(|lane| lane.capture() != Capture::None);
        self.0.known_streams.all.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// Whether a stream that can still be asked is in a capture that `matches`.
    pub(super) fn any_stream_captures(&self, matches: impl Fn(Capture) -> bool) -> bool {
        let mut any = false;
        for lane in self.known_streams() {
            if lane.if_valid(|| lane.capture()).is_some_and(&matches) {
                // The caller may put something off, and must not find the capture gone because a handle has.
                lane.stay_visible();
                any = true;
            }
        }
        any
    }

    /// Whether any capture can be seen on the device.
    pub(super) fn sees_capture(&self) -> bool {
        self.backend().streams().filter(|streams| streams.has_captures()).is_some_and(|streams| {
            // SAFETY: null is the default stream, which is always live.
            let on_default_stream = unsafe { streams.capture(Raw::default()) };
            on_default_stream != Capture::None || self.any_stream_captures(|capture| capture != Capture::None)
        })
    }

    /// As `sync`, for a thread of ours. It waits for captures to end, where `sync` refuses.
    pub(crate) fn sync_after_captures(&self) -> Result<()> {
        let mut quiet = Deadline::after(Duration::ZERO);
        loop {
            if self.sees_capture() {
                quiet = Deadline::after(QUIET_TIME);
            } else if quiet.passed() {
                match self.sync() {
                    Err(error) if error.status() == Status::State && self.has_captures() => {
                        quiet = Deadline::after(QUIET_TIME);
                    }
                    outcome => return outcome,
                }
            }
            std::thread::sleep(CAPTURE_POLL);
        }
    }

    /// Events at the end of the kernels that we have launched. Released streams are left to `Lane::close`.
    pub(super) fn fence_launches(&self) -> Vec<Event> {
        let lanes = self.known_streams().into_iter().filter(|lane| lane.usage.has_launched.load(Relaxed));
        lanes.filter_map(|lane| lane.if_valid(|| lane.checked_tail()).map(|tail| lane.fence_from(tail))).collect()
    }

    fn keep_until_capture_ends(&self, lane: Arc<Lane>) {
        let mut capturing = self.0.known_streams.capturing.lock();
        capturing.retain(|lane| lane.capture() != Capture::None);
        capturing.push(lane);
    }
}

impl Lane {
    /// From now on the host may capture on it.
    pub(super) fn expose(&self) {
        self.usage.exposed.store(self.device.has_captures(), Relaxed);
    }

    #[inline]
    pub(super) fn is_exposed(&self) -> bool {
        self.usage.exposed.load(Relaxed)
    }

    #[inline]
    pub(super) fn capture(&self) -> Capture {
        // SAFETY: the stream is live.
        if self.is_exposed() { unsafe { self.streams().capture(self.raw()) } } else { Capture::None }
    }

    /// Whether a capture keeps the stream's work from running, and our events from being recorded on it.
    pub(super) fn is_capturing(&self) -> bool {
        self.capture() != Capture::None
    }

    /// Fails if the stream takes no work now, and otherwise says whether that would be captured.
    #[inline]
    pub(super) fn admit(&self) -> Result<Capture> {
        match self.capture() {
            Capture::Implicit => Err(self.refusal()),
            capture => Ok(capture),
        }
    }

    /// The error for a call that a capture on this stream forbids.
    #[cold]
    pub(super) fn refusal(&self) -> Error {
        let why = match self.capture() {
            Capture::Implicit => "the default stream cannot be used while a blocking stream captures a graph",
            _ => "the stream is capturing a graph, so nothing outside that can wait for it or be ordered with it",
        };
        error!(State, "{}: {why}; end the capture first", self.device)
    }

    /// Notes a launch, which the unloading of a module must wait for.
    #[inline]
    pub(super) fn note_launch(&self) {
        if !self.usage.has_launched.load(Relaxed) {
            self.usage.has_launched.store(self.device.has_captures(), Relaxed);
        }
    }

    /// Runs `release` once the graph that the stream is capturing, and every copy of it, has gone. It must not call
    /// the driver. If the driver cannot tell when that is, it never runs.
    pub(super) fn keep_in_graph(&self, release: impl FnOnce() + Send + 'static) {
        // SAFETY: the stream is live.
        unsafe { self.streams().keep_in_graph(self.raw(), Box::new(release)) };
    }

    /// Keeps a capture on the stream visible, should the stream be released during it.
    pub(super) fn stay_visible(&self) {
        self.usage.stays_visible.store(true, Relaxed);
    }

    /// Whether the host may destroy the stream once it has released what it made from it.
    fn is_the_hosts(&self) -> bool {
        self.is_wrapped() && !self.streams().is_default(self.raw())
    }

    /// Makes calls on the stream without a handle to it, unless the host may have destroyed it.
    fn if_valid<R>(&self, calls: impl FnOnce() -> R) -> Option<R> {
        let _closing = self.usage.closing.lock();
        (!(self.is_the_hosts() && self.is_closed())).then(calls)
    }

    /// As `try_tail`, for a thread that may race with a whole capture, whose event would then stand for nothing.
    fn checked_tail(&self) -> Result<Option<Event>> {
        let tail = self.try_tail()?;
        match tail.as_ref().filter(|_| self.is_exposed()).map(Event::is_done) {
            Some(Err(error)) if error.status() == Status::State => Ok(None),
            Some(Err(error)) => Err(error),
            _ => Ok(tail),
        }
    }

    /// As `tail`, for callers that cannot fail. During a capture it is recorded afterwards, by a thread of ours. If no
    /// event can be recorded, it stands for the whole device's work.
    pub(super) fn fence(self: &Arc<Self>) -> Event {
        let tail = self.checked_tail();
        if matches!(tail, Ok(None)) && self.is_closed() {
            self.leave_capture_visible();
        }
        self.fence_from(tail)
    }

    fn fence_from(self: &Arc<Self>, tail: Result<Option<Event>>) -> Event {
        let fence = match tail {
            Ok(Some(event)) => Ok(event),
            Ok(None) => self.put_off_fence(),
            Err(_) => self.device.sweep(),
        };
        // With no thread to be had either, the memory behind the fence is lost: it must not be reused in doubt.
        fence.unwrap_or_else(|_| Event::at(&self.device, Arc::default()))
    }

    #[cold]
    fn put_off_fence(self: &Arc<Self>) -> Result<Event> {
        self.stay_visible();
        let (lane, mark) = (self.clone(), Arc::<Mark>::default());
        let fence = Event::at(&self.device, mark.clone());
        self.device.after(Vec::new(), move || {
            mark.reach(loop {
                match lane.if_valid(|| lane.checked_tail()) {
                    Some(Ok(Some(tail))) if tail.sync().is_ok() => break Ok(()),
                    Some(Ok(None)) => std::thread::sleep(CAPTURE_POLL),
                    _ => break lane.device.sync_after_captures(),
                }
            });
        })?;
        Ok(fence)
    }

    /// Keeps the stream's capture in sight, though the host may destroy the stream as soon as that has ended.
    ///
    /// A stream of ours forks from the capture and joins it again. That adds no node to the graph, and the stream
    /// then counts as capturing until the capture ends.
    #[cold]
    fn leave_capture_visible(&self) {
        let capture @ Capture::Active(_) = self.capture() else { return };
        let kept = &self.device.0.known_streams.capturing;
        if !self.is_the_hosts() || kept.lock().iter().any(|lane| lane.capture() == capture) {
            return;
        }
        if let Ok(member) = Lane::create(&self.device, 0) {
            let _ = member.follow_in_capture(self).and_then(|()| self.follow_in_capture(&member));
            self.device.keep_until_capture_ends(member);
        }
    }

    /// Makes later work wait for what another stream has captured so far. This one is in no other capture.
    pub(super) fn follow_in_capture(&self, other: &Self) -> Result<()> {
        let event = other.device.create_event()?;
        other.record(&event)?;
        let Point::Captured(_, raw) = event.point() else { return Err(other.refusal()) };
        self.expose();
        // SAFETY: both are live, and the event is recorded.
        self.device.blame(unsafe { self.streams().wait(self.raw(), raw) })
    }

    /// Does what must be done while the host still vouches for the stream, and then `close`.
    pub(super) fn close_with(self: &Arc<Self>, close: impl FnOnce()) {
        if self.device.is_inherited() {
            return close();
        }
        if self.usage.has_launched.load(Relaxed) {
            // A module that is released later is unloaded by the same thread, and so after this.
            let _ = self.device.after(vec![self.fence()], || {});
        }
        if !self.is_wrapped() && self.is_capturing() {
            self.device.keep_until_capture_ends(self.clone());
        } else if self.usage.stays_visible.load(Relaxed) {
            self.leave_capture_visible();
        }
        let _closing = self.usage.closing.lock();
        close();
    }
}
