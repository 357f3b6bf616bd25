//! Batches of a shared queue that are read through a mapping of their slot alone.
//!
//! Such a batch needs nothing else of the queue, so it outlives the other slots, and a forked child can inherit it.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

use super::batch::Batch;
use super::consumer::TakenBatch;
use super::hub::Hub;
use super::ring::Claim;
use super::segment::Segment;
use crate::abi::stoker_array;
use crate::array::Array;
use crate::device::{Device, Stream};
use crate::error::{Error, Result, bail};
use crate::sys::fork;
use crate::sys::fork_copy::ForkCopy;
use crate::sys::lock::Mutex;
use crate::sys::shared_file::SharedFile;
use crate::sys::shared_range::{self, SharedRange};

/// The slots' own mappings. They are kept between batches, since a new one would fault on every page.
pub(super) struct SlotMappings {
    file: Arc<SharedFile>,
    slots: Range<usize>,
    /// By slot, those that no batch is using. `None` until the first is made.
    idle: Mutex<Option<HashMap<u32, SharedRange>>>,
}

impl SlotMappings {
    pub(super) fn new(segment: &Segment, file: Arc<SharedFile>) -> Self {
        Self { file, slots: segment.layout.slots_at..segment.layout.shared_bytes(), idle: Mutex::new(None) }
    }

    fn take(&self, segment: &Segment, slot: u32) -> Result<SharedRange> {
        if let Some(range) = self.idle.lock().get_or_insert_default().remove(&slot) {
            return Ok(range);
        }
        let size = segment.layout.slots.stride;
        let start = self.slots.start + slot as usize * size;
        SharedRange::new(self.file.clone(), start..start + size)
            .map_err(|cause| Error::io("cannot map the batch's slot", &cause).on(&segment.label))
    }
}

impl Drop for SlotMappings {
    fn drop(&mut self) {
        // A batch's mapping, here or in a child, keeps the whole file.
        if self.idle.get_mut().is_some() {
            shared_range::discard_except_snapshots(&self.file, self.slots.clone());
        }
    }
}

/// The descriptions of a batch's columns, which outlive the queue's own.
struct Columns {
    arrays: Box<[stoker_array]>,
    /// What the arrays' shapes point into.
    _extents: Vec<i64>,
    on_host: Box<[bool]>,
}

// SAFETY: nothing changes it once it is made, and it only passes its pointers on.
unsafe impl Send for Columns {}
// SAFETY: a shared reference only reads.
unsafe impl Sync for Columns {}

impl Columns {
    fn copy_of(columns: &[stoker_array], on_host: &[bool]) -> Self {
        let mut extents = Vec::new();
        for &column in columns {
            // SAFETY: the queue checked the column, whose shape is valid while its slot is held. No data is read.
            extents.extend_from_slice(unsafe { Array::of_raw(column) }.shape());
        }
        let (mut arrays, mut next) = (Box::<[_]>::from(columns), extents.as_ptr());
        for array in &mut arrays {
            (array.shape, next) = (next, next.wrapping_add(array.rank as usize));
        }
        Self { arrays, _extents: extents, on_host: on_host.into() }
    }
}

/// A batch that keeps its slot until it is dropped, on any thread. A forked child inherits its host columns.
pub struct MappedBatch {
    hub: Weak<Hub>,
    /// Set if the batch has any memory outside `range`, or a stream may read it after it is dropped.
    kept: Option<Arc<Hub>>,
    slot: u32,
    sequence: u64,
    device: Device,
    columns: Columns,
    range: Option<SharedRange>,
    /// For host columns in a driver's pinned memory, which cannot be mapped again.
    fork_copies: Vec<ForkCopy>,
    fork_epoch: u32,
}

impl MappedBatch {
    /// Takes over a slot, unless it fails, and points its host columns at their new addresses.
    pub(super) fn new(hub: &Arc<Hub>, claim: Claim, mut show: impl FnMut(usize, stoker_array)) -> Result<Self> {
        let (core, segment, slot) = (&hub.core, &hub.core.segment, claim.slot);
        let (found, places) = (core.views.get(slot), &segment.layout.slots.columns);
        let is_in_slot = |index: usize| found[index].data.addr() == segment.slot(slot).addr() + places[index].offset;
        let in_slot = || (0..found.len()).filter(|&index| core.on_host[index] && is_in_slot(index));
        let filled = || in_slot().filter(|&index| found[index].size > 0);
        let (mut columns, mut range, mut fork_copies) = (Columns::copy_of(found, &core.on_host), None, Vec::new());
        if let Some(mappings) = core.mappings.as_ref().filter(|_| filled().next().is_some()) {
            let range = range.insert(mappings.take(segment, slot)?);
            range
                .snapshot_on_fork(filled().map(|index| places[index].offset..places[index].offset + found[index].size));
            for index in in_slot() {
                columns.arrays[index].data = range.start().wrapping_add(places[index].offset).cast();
            }
        } else if !hub.device.is_cpu() {
            // SAFETY: `kept` keeps the slots' memory, and `drop` clears these first.
            let register = |index: usize| unsafe { ForkCopy::new(found[index].data.cast(), found[index].size) };
            fork_copies.extend(filled().map(register));
        }
        columns.arrays.iter().enumerate().for_each(|(index, &column)| show(index, column));
        let stands_alone = range.is_some() && in_slot().count() == found.len() && !hub.uses_streams();
        Ok(Self {
            hub: Arc::downgrade(hub),
            kept: (!stands_alone).then(|| hub.clone()),
            slot,
            sequence: claim.sequence,
            device: hub.device.clone(),
            columns,
            range,
            fork_copies,
            fork_epoch: fork::epoch(),
        })
    }

    /// Fails in a forked child, which may only read the host columns.
    pub(crate) fn check_process(&self) -> Result<()> {
        if self.fork_epoch != fork::epoch() {
            bail!(Forked, "the batch belongs to the parent process; borrow its host columns instead");
        }
        Ok(())
    }
}

impl TakenBatch for MappedBatch {
    fn batch(&self) -> Batch<'_> {
        Batch { sequence: self.sequence, columns: &self.columns.arrays, on_host: &self.columns.on_host }
    }

    fn device(&self) -> &Device {
        &self.device
    }

    fn order_after_upload(&self, stream: &Stream) -> Result<()> {
        let transfer = self.kept.as_deref().and_then(Hub::transfer);
        transfer.map_or(Ok(()), |transfer| transfer.order_after_upload(self.slot, stream))
    }
}

impl Drop for MappedBatch {
    fn drop(&mut self) {
        self.fork_copies.clear();
        let mut range = self.range.take();
        if self.fork_epoch != fork::epoch() {
            // The queue's locks and threads are the parent's.
            return std::mem::forget((range, self.kept.take()));
        }
        let is_shared = range.as_mut().is_some_and(SharedRange::cancel_snapshot);
        let Some(hub) = self.hub.upgrade() else {
            // If the mapping is private, a child may be reading the file's pages.
            return range.filter(|_| is_shared).map_or((), SharedRange::discard);
        };
        match range.zip(hub.core.mappings.as_ref()) {
            Some((range, mappings)) if is_shared => {
                mappings.idle.lock().get_or_insert_default().insert(self.slot, range);
            }
            Some((range, _)) => hub.drop_after_stream(range),
            None => {}
        }
        hub.give_back(self.slot);
    }
}
