//! Fences: events at the end of a stream's work, for callers that cannot fail, such as destructors.
//!
//! No event can be recorded on a stream while it captures a graph. Its fence is then deferred until the capture ends.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::backend::Capture;
use super::backend_stream::BackendStream;
use super::capture::CAPTURE_POLL;
use super::task_queue::Completion;
use super::{Device, Event};
use crate::error::{Result, Status};

impl Device {
    /// A fence on each stream on which we have launched a kernel. A released stream was fenced by
    /// `BackendStream::close`.
    pub(super) fn fence_launches(&self) -> Vec<Event> {
        let streams = self.known_streams().into_iter().filter(|stream| stream.capture_state.has_launched.load(Relaxed));
        streams
            .filter_map(|stream| stream.if_valid(|| stream.checked_tail()).map(|tail| stream.fence_from(tail)))
            .collect()
    }
}

impl BackendStream {
    /// As `try_tail`, but also gives `None` if a whole capture began and ended during the call, which invalidates the
    /// event.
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
            self.join_capture_with_own_stream();
        }
        self.fence_from(tail)
    }

    fn fence_from(self: &Arc<Self>, tail: Result<Option<Event>>) -> Event {
        let fence = match tail {
            Ok(Some(event)) => Ok(event),
            Ok(None) => self.deferred_fence(),
            Err(_) => self.device.fence(),
        };
        // If no thread can be started either, the fence never ends. Its memory leaks, which is safer than reusing it.
        fence.unwrap_or_else(|_| Event::at(&self.device, Arc::default()))
    }

    #[cold]
    fn deferred_fence(self: &Arc<Self>) -> Result<Event> {
        self.keep_capture_visible();
        let (stream, completion) = (self.clone(), Arc::<Completion>::default());
        let fence = Event::at(&self.device, completion.clone());
        self.device.after(Vec::new(), move || {
            completion.complete(loop {
                match stream.if_valid(|| stream.checked_tail()) {
                    Some(Ok(Some(tail))) if tail.sync().is_ok() => break Ok(()),
                    Some(Ok(None)) => std::thread::sleep(CAPTURE_POLL),
                    _ => break stream.device.sync_after_captures(),
                }
            });
        })?;
        Ok(fence)
    }

    /// Keeps the stream's capture visible, although the host may destroy the stream as soon as the capture has ended.
    ///
    /// A stream of ours forks from the capture and joins it again. That adds no node to the graph, and the stream
    /// then counts as capturing until the capture ends.
    #[cold]
    fn join_capture_with_own_stream(&self) {
        let capture @ Capture::Active(_) = self.capture() else { return };
        if !self.is_owned_by_host() || self.device.keeps_stream_in(capture) {
            return;
        }
        if let Ok(member) = BackendStream::create(&self.device, 0) {
            let _ = member.wait_for_stream_in_capture(self).and_then(|()| self.wait_for_stream_in_capture(&member));
            self.device.keep_until_capture_ends(member);
        }
    }

    /// Ends the stream's use. It first records the fences that need the stream, since the host may then destroy it.
    pub(super) fn close(self: &Arc<Self>) {
        if self.device.is_inherited() {
            return self.set_closed();
        }
        if self.capture_state.has_launched.load(Relaxed) {
            // A module that is released later is unloaded by the same thread, and so after this fence.
            let _ = self.device.after(vec![self.fence()], || {});
        }
        if !self.is_wrapped() && self.is_capturing() {
            self.device.keep_until_capture_ends(self.clone());
        } else if self.capture_state.keeps_capture_visible.load(Relaxed) {
            self.join_capture_with_own_stream();
        }
        let _closing = self.capture_state.closing.lock();
        self.set_closed();
    }
}
