//! The device's slots, and the pinned memory that copies to them read.

#![allow(unsafe_code)]

use crate::device::{self, Direction, Pinned, Stream};
use crate::error::{Result, Status};
use crate::log::{self, Level};
use crate::queue::host_queue::HostQueue;
use crate::queue::layout::SlotLayout;
use crate::queue::options::Options;
use crate::queue::segment::{Segment, SlotMemory};
use crate::sys::futex::FutexScope;

enum UploadSource {
    /// The slots that producers fill were allocated pinned.
    SlotLayout,
    /// They are shared memory, which stays pinned for as long as this is kept.
    SharedSlots { _pinned: Pinned },
    /// They could not be pinned, so each batch is first copied here.
    Staging(device::Allocation),
}

pub(super) struct DeviceSlots {
    layout: SlotLayout,
    /// One allocation for all slots, or one for each slot if the device needs that.
    allocations: Vec<SlotMemory>,
    source: UploadSource,
}

impl DeviceSlots {
    pub(super) fn new(segment: &Segment, stream: &Stream, options: &Options<'_>) -> Result<Self> {
        let device = stream.device();
        let layout = options.device_slots(&segment.layout)?;
        let allocate = |size| {
            device.allocate_raw(size).map(|memory| SlotMemory { start: memory.start(), _owner: Box::new(memory) })
        };
        let allocations = match &options.memory {
            Some(memory) => {
                let start = memory.aligned_start(layout.total, segment.layout.alignment)?;
                check_device_range(segment, stream, start, layout.total)
                    .map_err(|error| error.on("its memory is not all on the device"))?;
                vec![SlotMemory { start, _owner: Box::new(()) }]
            }
            None if device.shares_allocations() || layout.total == 0 => vec![allocate(layout.total)?],
            // One slot is uploaded while the consumer's stream reads another.
            None => (0..segment.layout.capacity).map(|_| allocate(layout.stride)).collect::<Result<_>>()?,
        };
        if segment.scope == FutexScope::Private || layout.total == 0 {
            return Ok(Self { layout, allocations, source: UploadSource::SlotLayout });
        }
        // SAFETY: the uploader keeps the segment mapped for longer than this, and waits for its uploads before it drops
        // either.
        let source = match unsafe { device.pin(segment.slot(0), segment.layout.slots.total) } {
            Ok(_pinned) => UploadSource::SharedSlots { _pinned },
            Err(why) => {
                let staging = device.allocate_pinned(layout.total)?;
                let level = if why.status() == Status::Unsupported { Level::Info } else { Level::Warn };
                let warning = format_args!(
                    "{}: {why}; each batch will take an extra copy through a staging buffer",
                    segment.label
                );
                log::write(level, log::part_of(module_path!()), file!(), line!(), warning);
                UploadSource::Staging(staging)
            }
        };
        Ok(Self { layout, allocations, source })
    }

    pub(super) fn is_staged(&self) -> bool {
        matches!(self.source, UploadSource::Staging(_))
    }

    fn offset(&self, slot: u32, column: usize) -> usize {
        slot as usize * self.layout.stride + self.layout.columns[column].offset
    }

    pub(super) fn device_address(&self, slot: u32, column: usize) -> *mut u8 {
        match &self.allocations[..] {
            [all] => all.start.wrapping_add(self.offset(slot, column)),
            each => each[slot as usize].start.wrapping_add(self.offset(0, column)),
        }
    }

    /// Queues the copies of a slot's columns. The slot must not be offered again until they have ended.
    pub(super) fn upload(&self, host: &HostQueue, slot: u32, stream: &Stream) -> Result<()> {
        for (column, array) in host.views.get(slot).iter().enumerate().filter(|&(column, _)| !host.on_host[column]) {
            let mut from = host.host_address(slot, column);
            // SAFETY: the size was checked against the column's, which fits every host, staging and device slot. The
            // source is pinned.
            unsafe {
                if let UploadSource::Staging(staging) = &self.source {
                    let staged = staging.start().add(self.offset(slot, column));
                    staged.copy_from_nonoverlapping(from, array.size);
                    from = staged;
                }
                stream.upload_pinned(array.data.cast(), from, array.size)?;
            }
        }
        Ok(())
    }
}

/// Reads both ends of the caller's memory, so that a wrong range fails now and not at the first batch.
fn check_device_range(segment: &Segment, stream: &Stream, start: *const u8, size: usize) -> Result<()> {
    let Some(last) = size.checked_sub(1) else { return Ok(()) };
    [0, last].into_iter().try_for_each(|offset| {
        // SAFETY: `CallerMemory` guarantees the range, and the destination is a host slot that no producer has seen
        // yet.
        unsafe { stream.copy(segment.slot(0), start.wrapping_add(offset), 1, Direction::ToHost) }?;
        stream.sync()
    })
}
