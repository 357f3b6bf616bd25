//! The stream that a consumer binds, on which it reads its batches. On an accelerator the uploader keeps it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::*};

use super::host_queue::HostQueue;
use crate::device::Stream;
use crate::error::{Result, bail};
use crate::sys::lock::Mutex;

/// Makes later work on `next` wait for the work that is on `previous` now.
pub(super) fn order_after_previous(previous: Option<&Stream>, next: &Stream) -> Result<()> {
    let Some(previous) = previous.filter(|&previous| previous != next) else { return Ok(()) };
    if !next.try_wait(&previous.tail()?)? {
        bail!(State, "the new stream cannot wait for the old one during a graph capture; bind it before that begins");
    }
    Ok(())
}

/// The bound stream of a queue on the CPU. A released slot is reused only after the work queued on that stream.
#[derive(Default)]
pub(super) struct CpuStream {
    stream: Mutex<Option<Stream>>,
    /// Mirrors `stream`, so that a consumer without one takes no lock.
    is_bound: AtomicBool,
}

impl CpuStream {
    #[inline(always)]
    pub(super) fn is_bound(&self) -> bool {
        self.is_bound.load(Acquire)
    }

    pub(super) fn bind(&self, stream: Stream) -> Result<()> {
        let mut bound = self.stream.lock();
        order_after_previous(bound.as_ref(), &stream)?;
        *bound = Some(stream);
        self.is_bound.store(true, Release);
        Ok(())
    }

    /// Recycles a slot once the stream's work so far has ended, or now if no stream is bound.
    #[inline(always)]
    pub(super) fn release_slot(&self, host: &Arc<HostQueue>, slot: u32) {
        if self.is_bound() { self.recycle_after_work(host, slot) } else { host.recycle(slot) }
    }

    fn recycle_after_work(&self, host: &Arc<HostQueue>, slot: u32) {
        let (stream, kept) = (self.stream.lock().clone(), host.clone());
        if stream.is_none_or(|stream| stream.then(move |_| kept.recycle(slot)).is_err()) {
            // A stream that refuses a callback has failed, and runs no more work.
            host.recycle(slot);
        }
    }

    /// Drops `memory` once the stream's work so far has ended, or now if no stream is bound.
    pub(super) fn drop_after_work(&self, memory: impl Send + 'static) {
        let stream = self.stream.lock().clone();
        if let Some(stream) = stream {
            // A stream that refuses a callback has failed, and runs no more work.
            let _ = stream.then(move |_| drop(memory));
        }
    }
}
