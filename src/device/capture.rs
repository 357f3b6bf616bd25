//! Detecting the host's CUDA graph captures, so that Stoker does not invalidate them.
//!
//! Work on a capturing stream goes into a graph and does not run. Waiting for such a stream, or for its whole device,
//! invalidates the capture. So a call that may fail is refused during a capture, and one that may not is deferred.
//!
//! CUDA reports only whether a given stream is capturing. Stoker can therefore see a capture on a stream that the host
//! shares with it, or on a blocking stream, which shows on the default stream. Since it can miss others, it waits for
//! the whole device only where nothing less is safe, and from within the host's own call wherever the driver allows
//! that.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::Device;
use super::backend::{Capture, Raw, Streams};
use super::backend_stream::BackendStream;
use crate::error::{Result, Status};
use crate::sys::Deadline;

/// How often a deferred call checks whether the capture has ended.
pub(crate) const CAPTURE_POLL: Duration = Duration::from_millis(2);
/// Hosts capture several graphs in a row, so a thread of ours waits for the device only after this long without one.
const QUIET_TIME: Duration = Duration::from_millis(50);

/// The streams of one device that supports graph capture.
#[derive(Default)]
pub(super) struct KnownStreams {
    all: Mutex<Vec<Weak<BackendStream>>>,
    /// The streams that we created, by the address of the driver's handle.
    created: Mutex<BTreeMap<usize, Weak<BackendStream>>>,
    /// Streams of ours that have been released, and are kept until their captures end.
    capturing: Mutex<Vec<Arc<BackendStream>>>,
}

impl Device {
    /// Whether its streams can capture graphs.
    pub(crate) fn has_captures(&self) -> bool {
        self.backend().streams().is_some_and(Streams::has_captures)
    }

    pub(super) fn register_stream(&self, stream: &Arc<BackendStream>) {
        let (mut all, mut created) = (self.0.known_streams.all.lock(), self.0.known_streams.created.lock());
        if all.len() == all.capacity() {
            all.retain(|stream| stream.strong_count() > 0);
            created.retain(|_, stream| stream.strong_count() > 0);
        }
        all.push(Arc::downgrade(stream));
        if !stream.is_wrapped() {
            created.insert(stream.raw().0.addr(), Arc::downgrade(stream));
        }
    }

    /// The live stream that we created with this driver handle, if there is one.
    pub(super) fn created_stream(&self, raw: Raw) -> Option<Arc<BackendStream>> {
        self.0.known_streams.created.lock().get(&raw.0.addr()).and_then(Weak::upgrade)
    }

    pub(super) fn known_streams(&self) -> Vec<Arc<BackendStream>> {
        self.0.known_streams.capturing.lock().retain(|stream| stream.capture() != Capture::None);
        self.0.known_streams.all.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// Whether any stream that is still valid is in a capture that `matches`.
    pub(super) fn any_stream_captures(&self, matches: impl Fn(Capture) -> bool) -> bool {
        let mut any = false;
        for stream in self.known_streams() {
            if stream.if_valid(|| stream.capture()).is_some_and(&matches) {
                // The caller may defer work, so the capture must stay visible even if the stream's handle is released.
                stream.keep_capture_visible();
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

    /// Whether a released stream of ours is being kept in this capture.
    pub(super) fn keeps_stream_in(&self, capture: Capture) -> bool {
        self.0.known_streams.capturing.lock().iter().any(|stream| stream.capture() == capture)
    }

    pub(super) fn keep_until_capture_ends(&self, stream: Arc<BackendStream>) {
        let mut capturing = self.0.known_streams.capturing.lock();
        capturing.retain(|stream| stream.capture() != Capture::None);
        capturing.push(stream);
    }
}
