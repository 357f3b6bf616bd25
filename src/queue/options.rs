//! What a queue is created with.

#![allow(unsafe_code)]

use std::time::Duration;

use super::borrowed::Release;
use super::layout::{CPU_ALIGNMENT, DEVICE_ALIGNMENT, SegmentLayout, SlotLayout};
use crate::device::{Device, DeviceName};
use crate::error::{Result, bail};

const DEFAULT_CAPACITY: usize = 4;

/// One column of every batch.
#[derive(Clone, Copy, Debug, Default)]
pub struct Column {
    /// The column's maximum size.
    pub bytes: usize,
    /// Whether it is left out of the copy to the device.
    pub stays_on_host: bool,
}

/// The caller's memory, for the slots that the consumer reads.
pub struct CallerMemory {
    start: *mut u8,
    size: usize,
    pub(super) release: Release,
}

impl CallerMemory {
    /// `release` runs once the library is done with the memory, if the queue is created.
    ///
    /// # Safety
    /// The range is on the queue's device, and is valid and the library's alone until then.
    pub unsafe fn new(start: *mut u8, size: usize, release: Release) -> Self {
        Self { start, size, release }
    }

    /// Where `bytes` of slots start within the memory.
    pub(super) fn aligned_start(&self, bytes: usize, alignment: usize) -> Result<*mut u8> {
        let padding = self.start.addr().wrapping_neg() % alignment;
        if self.size < padding + bytes || self.start.addr().checked_add(self.size).is_none() {
            bail!(Argument, "its memory has {} bytes, but it needs {}", self.size, bytes + alignment);
        }
        Ok(self.start.wrapping_add(padding))
    }
}

/// How to make a queue. Start from [`Options::new`].
#[derive(Default)]
pub struct Options<'a> {
    /// Where the consumer gets its batches. `None` is the best device present.
    pub(crate) device: Option<&'a str>,
    /// `None` generates a unique one.
    pub(crate) name: Option<&'a str>,
    /// Each batch has these.
    pub(crate) columns: Vec<Column>,
    /// The number of slots. 0 is the default, 4.
    pub(crate) capacity: usize,
    /// Other processes can open it as producers.
    pub(crate) shared: bool,
    /// A shared queue's slots take memory only as they are written.
    pub(crate) lazy: bool,
    /// A shared queue is opened by its descriptor and not by its name, and its producers are not watched.
    pub(crate) unpublished: bool,
    /// If a producer dies or is dropped with a reservation, its sequence number goes to the next producer that
    /// reserves.
    pub(crate) redo: bool,
    /// In a shared queue, a producer that holds a slot for longer is named in a warning.
    pub(crate) stall_timeout: Option<Duration>,
    /// A producer that exceeds `stall_timeout` also has its process killed.
    pub(crate) kill_stalled: bool,
    /// Used in place of memory of the library's own.
    pub(crate) memory: Option<CallerMemory>,
}

impl<'a> Options<'a> {
    /// A queue on `device` whose columns hold at most `column_bytes`.
    pub fn new(device: Option<&'a str>, column_bytes: &[usize]) -> Self {
        let columns = column_bytes.iter().map(|&bytes| Column { bytes, stays_on_host: false }).collect();
        Self { device, columns, ..Self::default() }
    }

    /// The bytes of [`CallerMemory`] that this queue needs, wherever they start.
    pub(crate) fn memory_size(&self) -> Result<usize> {
        let device = self.open_device()?;
        let layout = self.layout(&device)?;
        let slots = if device.is_cpu() { layout.slots.total } else { self.device_slots(&layout)?.total };
        Ok(slots + layout.alignment)
    }

    pub(super) fn open_device(&self) -> Result<Device> {
        // Check the options first, so that wrong ones start no driver.
        self.layout_with(CPU_ALIGNMENT)?;
        Device::open(&DeviceName::parse(self.device)?)
    }

    pub(super) fn layout(&self, device: &Device) -> Result<SegmentLayout> {
        self.layout_with(if device.is_cpu() { CPU_ALIGNMENT } else { DEVICE_ALIGNMENT })
    }

    fn layout_with(&self, alignment: usize) -> Result<SegmentLayout> {
        if self.shared && self.memory.is_some() {
            bail!(Argument, "a shared queue cannot use the caller's memory");
        }
        if self.stall_timeout.is_some() && !self.shared {
            bail!(Argument, "stall_timeout_ms needs STOKER_QUEUE_SHARED");
        }
        if self.unpublished && (!self.shared || self.stall_timeout.is_some() || alignment != CPU_ALIGNMENT) {
            bail!(Argument, "STOKER_QUEUE_UNPUBLISHED needs STOKER_QUEUE_SHARED, the CPU and no stall_timeout_ms");
        }
        if self.kill_stalled && self.stall_timeout.is_none() {
            bail!(Argument, "STOKER_QUEUE_KILL_STALLED needs a stall_timeout_ms");
        }
        let bytes: Vec<usize> = self.columns.iter().map(|column| column.bytes).collect();
        let capacity = if self.capacity == 0 { DEFAULT_CAPACITY } else { self.capacity };
        SegmentLayout::new(&bytes, capacity, alignment)
    }

    /// The layout of the slots on an accelerator, where the columns that stay on the host take no space.
    pub(super) fn device_slots(&self, layout: &SegmentLayout) -> Result<SlotLayout> {
        let bytes = self.columns.iter().map(|column| if column.stays_on_host { 0 } else { column.bytes });
        SlotLayout::new(bytes, layout.capacity, layout.alignment)
    }
}
