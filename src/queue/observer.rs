//! The calls that any thread may make on an owner or an endpoint, even while another thread is using it.

use std::ffi::{CStr, CString};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::*};

use super::pipeline::Pipeline;
use super::segment::Segment;
use super::sharing::attachment::Attachment;
use super::state::{self, QueueState};
use super::uploader::Uploader;
use crate::error::{Error, Result, bail, error};

/// A reference to a queue.
#[derive(Clone)]
pub(super) enum QueueRef {
    /// This process owns the queue.
    Local(Arc<Pipeline>),
    /// Another process owns the queue.
    Remote(Arc<Attachment>),
}

impl QueueRef {
    #[inline(always)]
    pub(super) fn segment(&self) -> &Segment {
        match self {
            Self::Local(pipeline) => &pipeline.host.segment,
            Self::Remote(attachment) => &attachment.segment,
        }
    }

    /// The uploader, if the queue is local and on an accelerator.
    pub(super) fn uploader(&self) -> Option<&Uploader> {
        if let Self::Local(pipeline) = self { pipeline.uploader() } else { None }
    }
}

/// Reads a queue's state, and ends the waits of the owner or endpoint that it came from.
#[derive(Clone)]
pub struct Observer {
    pub(super) queue: QueueRef,
    handle: Arc<HandleState>,
}

/// What the clones of one observer share.
struct HandleState {
    interrupted: AtomicBool,
    name: CString,
    device: CString,
}

impl Observer {
    pub(super) fn new(queue: QueueRef) -> Self {
        let label = &queue.segment().label;
        let [name, device] = [&label.name, &label.device].map(|text| CString::new(text.as_str()).unwrap_or_default());
        Self { queue, handle: Arc::new(HandleState { interrupted: false.into(), name, device }) }
    }

    /// The queue's name.
    pub fn name(&self) -> &str {
        &self.queue.segment().label.name
    }

    /// The name and the device, as C strings.
    pub(crate) fn c_names(&self) -> (&CStr, &CStr) {
        (&self.handle.name, &self.handle.device)
    }

    /// The queue's state now.
    pub(crate) fn state(&self) -> QueueState {
        if let QueueRef::Remote(attachment) = &self.queue {
            attachment.close_if_orphaned();
        }
        QueueState::of(self.queue.segment())
    }

    /// The queue's state and statistics.
    pub(crate) fn describe(&self) -> serde_json::Value {
        if let Some(uploader) = self.queue.uploader() {
            uploader.update_statistics();
        }
        let mut description = state::describe(self.queue.segment(), self.state());
        if let QueueRef::Local(pipeline) = &self.queue {
            description["staged"] = pipeline.uploader().is_some_and(|uploader| uploader.is_staged()).into();
            description["columns_on_host"] = pipeline.host.on_host.to_vec().into();
        }
        description
    }

    /// Discards every batch that has not been delivered, those being written too, and continues at `sequence`.
    pub(crate) fn reset(&self, sequence: u64) -> Result<()> {
        match &self.queue {
            QueueRef::Local(pipeline) => pipeline.reset(sequence),
            QueueRef::Remote(attachment) => {
                bail!(Unsupported, "{}: only its owner's process can reset it", attachment.segment.label)
            }
        }
    }

    /// Makes this and every later wait end with `Closed`.
    pub(crate) fn interrupt(&self) {
        self.handle.interrupted.store(true, SeqCst);
        self.queue.segment().notify_everyone();
    }

    pub(super) fn check_interrupt(&self) -> Result<()> {
        if self.handle.interrupted.load(SeqCst) { Err(self.closed()) } else { Ok(()) }
    }

    #[cold]
    pub(super) fn closed(&self) -> Error {
        error!(Closed, "{} is closed", self.queue.segment().label)
    }
}
