//! A queue's stages in the owner's process: the host queue, followed on an accelerator by the uploader.
//!
//! The owner, the local endpoints and the held batches share one [`Pipeline`]. Dropping the last of them stops the copy
//! thread.

use std::sync::Arc;
use std::time::Duration;

use super::bound_stream::CpuStream;
use super::cursor::Cursor;
use super::event_count::EventCount;
use super::host_queue::HostQueue;
use super::layout::SegmentLayout;
use super::options::Options;
use super::segment::{QueueLabel, Segment, SlotMemory, allocation_error};
use super::uploader::Uploader;
use super::waiter::Waiter;
use crate::device::{Device, Pinned, Stream};
use crate::error::{Result, bail};
use crate::flags;
use crate::sys::lock::Mutex;
use crate::sys::map::Map;
use crate::sys::thread::Joinable;
use crate::sys::{Deadline, memory};

/// Below this, a huge page would be mostly waste.
const MIN_HUGE_PAGE_BYTES: usize = 1 << 20;
/// How long the last release waits for the device to finish with the slots. The copy thread frees them either way.
const TEARDOWN_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Pipeline {
    /// Declared before `host`, so that the slots are unpinned before they are unmapped.
    pinned: Mutex<Option<Pinned>>,
    pub(super) host: Arc<HostQueue>,
    /// Kept here while there is no consumer, so that the next one continues where the last one stopped.
    pub(super) cursor: Mutex<Option<Cursor>>,
    pub(super) device: Device,
    /// The uploader and its copy thread. `None` on the CPU.
    uploader: Option<(Arc<Uploader>, Joinable)>,
    pub(super) cpu_stream: CpuStream,
}

impl Pipeline {
    pub(super) fn new(options: &Options<'_>, device: Device, label: QueueLabel) -> Result<Self> {
        let layout = options.layout(&device)?;
        let (segment, file) = if options.shared {
            Segment::shared(label, layout, options.redo, options.lazy).map(|(segment, file)| (segment, Some(file)))?
        } else {
            let slots = host_slots(options, &device, &layout)?;
            (Segment::private(label, layout, options.redo, slots)?, None)
        };
        let on_host = options.columns.iter().map(|column| column.stays_on_host || device.is_cpu()).collect();
        let host = Arc::new(HostQueue::new(segment, file, on_host)?);
        let uploader = if device.is_cpu() { None } else { Some(Uploader::start(&host, &device, options)?) };
        let cursor = Mutex::new(Some(Cursor::default()));
        Ok(Self { pinned: Mutex::new(None), host, cursor, device, uploader, cpu_stream: CpuStream::default() })
    }

    #[inline(always)]
    pub(super) fn uploader(&self) -> Option<&Uploader> {
        self.uploader.as_ref().map(|(uploader, _)| &**uploader)
    }

    /// The event count that the consumer and shutdown sleep on.
    pub(super) fn consumer_event_count(&self) -> &EventCount {
        if self.uploader.is_some() { &self.host.segment.upload_progress } else { &self.host.segment.header().filled }
    }

    /// If the waiter is about to sleep, has the copy thread poll the uploads in flight and wake it when they end.
    pub(super) fn poll_uploads_during_sleep(&self, waiter: &mut Waiter<'_>) {
        if let Some(uploader) = self.uploader().filter(|_| waiter.is_about_to_sleep()) {
            waiter.sleep_at_most(uploader.before_sleep());
        }
    }

    /// Releases the slot of a popped, held or skipped batch. It is reused once the work queued on it has ended.
    #[inline(always)]
    pub(super) fn release_slot(&self, slot: u32) {
        match self.uploader() {
            Some(uploader) => uploader.release_slot(slot),
            None => self.cpu_stream.release_slot(&self.host, slot),
        }
    }

    /// Whether work on a stream may still read a batch whose slot has been released.
    pub(super) fn uses_streams(&self) -> bool {
        self.uploader.is_some() || self.cpu_stream.is_bound()
    }

    /// Pins the slots of a queue on the CPU, for copies to `device`.
    #[allow(unsafe_code)]
    pub(super) fn pin(&self, device: &Device) -> Result<()> {
        let (segment, mut pinned) = (&self.host.segment, self.pinned.lock());
        if !self.device.is_cpu() || self.host.file.is_none() || pinned.is_some() {
            bail!(State, "{}: only a shared queue on the CPU can be pinned, and only once", segment.label);
        }
        if !device.is_cpu() && segment.layout.slots.total > 0 {
            // SAFETY: the range is the segment's slots, which `host` keeps mapped until `pinned` has been dropped.
            let slots = unsafe { device.pin(segment.slot(0), segment.layout.slots.total) };
            *pinned = Some(slots.map_err(|error| error.on(&segment.label))?);
        }
        Ok(())
    }

    /// Orders batches on `stream` from now on. Delivered batches stay safe for work on the previous stream.
    pub(super) fn bind(&self, stream: Option<Stream>) -> Result<()> {
        if let Some(other) = stream.as_ref().map(Stream::device).filter(|other| **other != self.device) {
            bail!(Argument, "{}: the stream is on {other}", self.host.segment.label);
        }
        let bound = match (self.uploader(), stream) {
            (Some(uploader), stream) => uploader.bind(stream),
            // Released slots still wait for the old stream, whose work may be reading them.
            (None, None) => Ok(()),
            (None, Some(stream)) => self.cpu_stream.bind(stream),
        };
        bound.map_err(|error| error.on(&self.host.segment.label))
    }

    pub(super) fn reset(&self, sequence: u64) -> Result<()> {
        if i64::try_from(sequence).is_err() {
            bail!(Argument, "{}: cannot continue at {sequence}: numbers end at {}", self.host.segment.label, i64::MAX);
        }
        match self.uploader() {
            Some(uploader) => uploader.reset(sequence)?,
            None => self.host.reset(sequence, 0)?.into_iter().for_each(|slot| self.host.recycle(slot)),
        }
        self.host.segment.notify_everyone();
        Ok(())
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        if let Some((uploader, thread)) = self.uploader.take()
            && uploader.stop()
        {
            thread.wait(Deadline::after(TEARDOWN_TIMEOUT));
        }
    }
}

/// The slots that an unshared queue's producers fill.
fn host_slots(options: &Options<'_>, device: &Device, layout: &SegmentLayout) -> Result<SlotMemory> {
    let bytes = layout.slots.total;
    if let Some(memory) = options.memory.as_ref().filter(|_| device.is_cpu()) {
        return Ok(SlotMemory { start: memory.aligned_start(bytes, layout.alignment)?, _owner: Box::new(()) });
    }
    memory::check_available(bytes).map_err(|cause| allocation_error(bytes, &cause))?;
    if !device.is_cpu() {
        let pinned = device.allocate_pinned(bytes)?;
        return Ok(SlotMemory { start: pinned.start(), _owner: Box::new(pinned) });
    }
    let huge = bytes >= MIN_HUGE_PAGE_BYTES && flags::QUEUE_HUGE_PAGES.get();
    let map = if huge { Map::huge(bytes) } else { Map::anonymous(bytes.max(1)) };
    let map = map.map_err(|cause| allocation_error(bytes, &cause))?;
    Ok(SlotMemory { start: map.start(), _owner: Box::new(map) })
}
