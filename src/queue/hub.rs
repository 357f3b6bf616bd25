//! What every handle in the owner's process shares. It hides whether batches pass through a copy.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::*};
use std::time::Duration;

use super::bell::Bell;
use super::consumer::Cursor;
use super::core::{Arrival, Core};
use super::layout::Layout;
use super::options::Options;
use super::segment::{Label, Segment, SlotMemory, no_room};
use super::transfer::Transfer;
use super::waiter::Waiter;
use crate::device::{Device, Pinned, Stream};
use crate::error::{Result, bail};
use crate::flags;
use crate::sys::lock::Mutex;
use crate::sys::map::Map;
use crate::sys::thread::Joinable;
use crate::sys::{Deadline, memory};

/// Below this, a huge page would be mostly waste.
const HUGE_PAGES_FROM: usize = 1 << 20;
/// How long the last release waits for the device to let go of the slots. The copy thread frees them either way.
const TEARDOWN_TIME: Duration = Duration::from_secs(2);

pub(super) struct Hub {
    /// Before `core`, whose pages it has pinned.
    pinned: Mutex<Option<Pinned>>,
    pub(super) core: Arc<Core>,
    /// Here while there is no consumer, so that the next one continues where the last one stopped.
    pub(super) cursor: Mutex<Option<Cursor>>,
    pub(super) device: Device,
    transfer: Option<(Arc<Transfer>, Joinable)>,
    /// On the CPU: the stream that slots go back through, once there has been one.
    cpu_stream: Mutex<Option<Stream>>,
    has_cpu_stream: AtomicBool,
}

impl Hub {
    pub(super) fn new(options: &Options<'_>, device: Device, label: Label) -> Result<Self> {
        let layout = options.layout(&device)?;
        let (segment, file) = if options.shared {
            Segment::shared(label, layout, options.redo, options.lazy).map(|(segment, file)| (segment, Some(file)))?
        } else {
            let slots = host_slots(options, &device, &layout)?;
            (Segment::private(label, layout, options.redo, slots)?, None)
        };
        let on_host = options.columns.iter().map(|column| column.stays_on_host || device.is_cpu()).collect();
        let core = Arc::new(Core::new(segment, file, on_host)?);
        let transfer = if device.is_cpu() { None } else { Some(Transfer::start(&core, &device, options)?) };
        let cursor = Mutex::new(Some(Cursor::default()));
        Ok(Self {
            pinned: Mutex::new(None),
            core,
            cursor,
            device,
            transfer,
            cpu_stream: Mutex::new(None),
            has_cpu_stream: false.into(),
        })
    }

    #[inline(always)]
    pub(super) fn transfer(&self) -> Option<&Transfer> {
        self.transfer.as_ref().map(|(transfer, _)| &**transfer)
    }

    /// What the consumer and shutdown sleep on.
    pub(super) fn bell(&self) -> &Bell {
        if self.transfer.is_some() { &self.core.segment.uploaded } else { &self.core.segment.header().filled }
    }

    /// Makes sure that a waiter which is about to sleep wakes when the uploads have ended.
    pub(super) fn watch_uploads_for(&self, waiter: &mut Waiter<'_>) {
        if let Some(transfer) = self.transfer().filter(|_| waiter.is_about_to_sleep()) {
            waiter.sleep_at_most(transfer.before_sleep());
        }
    }

    /// What comes next for the consumer.
    pub(super) fn next(&self) -> Result<Arrival> {
        match self.transfer() {
            Some(transfer) => transfer.next(),
            None => Ok(self.core.take(|slot, column| self.core.host_address(slot, column))),
        }
    }

    /// Takes back a slot that `next` gave out. It is reused once the work queued on it has ended.
    #[inline(always)]
    pub(super) fn give_back(&self, slot: u32) {
        match self.transfer() {
            Some(transfer) => transfer.give_back(slot),
            None => self.give_back_on_cpu(slot),
        }
    }

    #[inline(always)]
    pub(super) fn give_back_on_cpu(&self, slot: u32) {
        if self.has_cpu_stream.load(Acquire) { self.give_back_through_stream(slot) } else { self.core.recycle(slot) }
    }

    fn give_back_through_stream(&self, slot: u32) {
        let (stream, core) = (self.cpu_stream.lock().clone(), self.core.clone());
        if stream.is_none_or(|stream| stream.then(move |_| core.recycle(slot)).is_err()) {
            // A stream that takes no more work has failed, and runs none.
            self.core.recycle(slot);
        }
    }

    /// Whether work on a stream may still read a batch that has been given back.
    pub(super) fn uses_streams(&self) -> bool {
        self.transfer.is_some() || self.has_cpu_stream.load(Acquire)
    }

    /// Drops `memory` once the work that is on the bound CPU stream has ended, or now if there is none.
    pub(super) fn drop_after_stream(&self, memory: impl Send + 'static) {
        let stream = self.cpu_stream.lock().clone();
        if let Some(stream) = stream {
            // A stream that takes no more work has failed, and runs none.
            let _ = stream.then(move |_| drop(memory));
        }
    }

    /// Pins the slots of a queue on the CPU, for copies to `device`.
    #[allow(unsafe_code)]
    pub(super) fn pin(&self, device: &Device) -> Result<()> {
        let (segment, mut pinned) = (&self.core.segment, self.pinned.lock());
        if !self.device.is_cpu() || self.core.file.is_none() || pinned.is_some() {
            bail!(State, "{}: only a shared queue on the CPU can be pinned, and only once", segment.label);
        }
        if !device.is_cpu() && segment.layout.slots.total > 0 {
            // SAFETY: the range is the segment's slots, which `core` keeps mapped until `pinned` has been dropped.
            let slots = unsafe { device.pin(segment.slot(0), segment.layout.slots.total) };
            *pinned = Some(slots.map_err(|error| error.on(&segment.label))?);
        }
        Ok(())
    }

    /// Orders batches on `stream` from now on. Batches that are out stay safe for work on the previous one.
    pub(super) fn bind(&self, stream: Option<Stream>) -> Result<()> {
        if let Some(other) = stream.as_ref().map(Stream::device).filter(|other| **other != self.device) {
            bail!(Argument, "{}: the stream is on {other}", self.core.segment.label);
        }
        let bound = match (self.transfer(), stream) {
            (Some(transfer), stream) => transfer.bind(stream),
            // Slots keep going through the old stream, whose work may still read those that are out.
            (None, None) => Ok(()),
            (None, Some(stream)) => {
                let mut bound = self.cpu_stream.lock();
                follow(bound.as_ref(), &stream).map(|()| {
                    *bound = Some(stream);
                    self.has_cpu_stream.store(true, Release);
                })
            }
        };
        bound.map_err(|error| error.on(&self.core.segment.label))
    }

    pub(super) fn reset(&self, sequence: u64) -> Result<()> {
        if i64::try_from(sequence).is_err() {
            bail!(Argument, "{}: cannot continue at {sequence}: numbers end at {}", self.core.segment.label, i64::MAX);
        }
        match self.transfer() {
            Some(transfer) => transfer.reset(sequence)?,
            None => self.core.reset(sequence, 0)?.into_iter().for_each(|slot| self.core.recycle(slot)),
        }
        self.core.segment.wake_everyone();
        Ok(())
    }
}

impl Drop for Hub {
    fn drop(&mut self) {
        if let Some((transfer, thread)) = self.transfer.take()
            && transfer.stop()
        {
            thread.wait(Deadline::after(TEARDOWN_TIME));
        }
    }
}

/// Makes later work on `next` wait for the work that is on `previous` now.
pub(super) fn follow(previous: Option<&Stream>, next: &Stream) -> Result<()> {
    let Some(previous) = previous.filter(|&previous| previous != next) else { return Ok(()) };
    if !next.try_wait(&previous.tail()?)? {
        bail!(State, "the new stream cannot wait for the old one during a graph capture; bind it before that begins");
    }
    Ok(())
}

/// The slots that an unshared queue's producers fill.
fn host_slots(options: &Options<'_>, device: &Device, layout: &Layout) -> Result<SlotMemory> {
    let bytes = layout.slots.total;
    if let Some(memory) = options.memory.as_ref().filter(|_| device.is_cpu()) {
        return Ok(SlotMemory { start: memory.place(bytes, layout.alignment)?, _owner: Box::new(()) });
    }
    memory::check_available(bytes).map_err(|cause| no_room(bytes, &cause))?;
    if !device.is_cpu() {
        let pinned = device.allocate_pinned(bytes)?;
        return Ok(SlotMemory { start: pinned.start(), _owner: Box::new(pinned) });
    }
    let huge = bytes >= HUGE_PAGES_FROM && flags::QUEUE_HUGE_PAGES.get();
    let map = if huge { Map::huge(bytes) } else { Map::anonymous(bytes.max(1)) };
    let map = map.map_err(|cause| no_room(bytes, &cause))?;
    Ok(SlotMemory { start: map.start(), _owner: Box::new(map) })
}
