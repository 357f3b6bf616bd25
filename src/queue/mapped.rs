//! Batches of a shared queue that are read through a mapping of their slot alone.
//!
//! Such a batch needs no other part of the queue. It can therefore outlive the other slots, and a forked child can
//! inherit it.

#![allow(unsafe_code)]

use std::sync::{Arc, Weak};

use super::batch::Batch;
use super::held::TakenBatch;
use super::pipeline::Pipeline;
use super::ring::Claim;
use crate::abi::stoker_array;
use crate::array::Array;
use crate::device::{Device, Stream};
use crate::error::{Result, bail};
use crate::sys::fork;
use crate::sys::fork_copy::ForkCopy;
use crate::sys::shared_range::SharedRange;

/// A copy of a batch's column descriptions, which can outlive the queue.
struct OwnedColumns {
    arrays: Box<[stoker_array]>,
    /// What the arrays' shapes point into.
    _extents: Vec<i64>,
    on_host: Box<[bool]>,
}

// SAFETY: nothing changes it once it is made, and it only passes its pointers on.
unsafe impl Send for OwnedColumns {}
// SAFETY: a shared reference only reads.
unsafe impl Sync for OwnedColumns {}

impl OwnedColumns {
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
    pipeline: Weak<Pipeline>,
    /// Set if the batch has any memory outside `range`, or a stream may read it after it is dropped.
    keep_alive: Option<Arc<Pipeline>>,
    slot: u32,
    sequence: u64,
    device: Device,
    columns: OwnedColumns,
    range: Option<SharedRange>,
    /// For host columns in a driver's pinned memory, which cannot be mapped again.
    fork_copies: Vec<ForkCopy>,
    fork_epoch: u32,
}

impl MappedBatch {
    /// Takes over a slot, unless it fails. It calls `on_column` with each column at its new address.
    pub(super) fn new(
        pipeline: &Arc<Pipeline>,
        claim: Claim,
        mut on_column: impl FnMut(usize, stoker_array),
    ) -> Result<Self> {
        let (host, segment, slot) = (&pipeline.host, &pipeline.host.segment, claim.slot);
        let (views, extents) = (host.views.get(slot), &segment.layout.slots.columns);
        let is_in_slot = |index: usize| views[index].data.addr() == segment.slot(slot).addr() + extents[index].offset;
        let in_slot = || (0..views.len()).filter(|&index| host.on_host[index] && is_in_slot(index));
        let filled = || in_slot().filter(|&index| views[index].size > 0);
        let (mut columns, mut range, mut fork_copies) = (OwnedColumns::copy_of(views, &host.on_host), None, Vec::new());
        if let Some(mappings) = host.mappings.as_ref().filter(|_| filled().next().is_some()) {
            let range = range.insert(mappings.take(segment, slot)?);
            range.snapshot_on_fork(
                filled().map(|index| extents[index].offset..extents[index].offset + views[index].size),
            );
            for index in in_slot() {
                columns.arrays[index].data = range.start().wrapping_add(extents[index].offset).cast();
            }
        } else if !pipeline.device.is_cpu() {
            // SAFETY: `keep_alive` keeps the slots' memory, and `drop` clears these first.
            let register = |index: usize| unsafe { ForkCopy::new(views[index].data.cast(), views[index].size) };
            fork_copies.extend(filled().map(register));
        }
        columns.arrays.iter().enumerate().for_each(|(index, &column)| on_column(index, column));
        let is_self_contained = range.is_some() && in_slot().count() == views.len() && !pipeline.uses_streams();
        Ok(Self {
            pipeline: Arc::downgrade(pipeline),
            keep_alive: (!is_self_contained).then(|| pipeline.clone()),
            slot,
            sequence: claim.sequence,
            device: pipeline.device.clone(),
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
        let uploader = self.keep_alive.as_deref().and_then(Pipeline::uploader);
        uploader.map_or(Ok(()), |uploader| uploader.order_after_upload(self.slot, stream))
    }
}

impl Drop for MappedBatch {
    fn drop(&mut self) {
        self.fork_copies.clear();
        let mut range = self.range.take();
        if self.fork_epoch != fork::epoch() {
            // This is a forked child, which must not touch the parent's locks and threads.
            return std::mem::forget((range, self.keep_alive.take()));
        }
        let is_shared = range.as_mut().is_some_and(SharedRange::cancel_snapshot);
        let Some(pipeline) = self.pipeline.upgrade() else {
            // If the mapping is private, a child may be reading the file's pages.
            return range.filter(|_| is_shared).map_or((), SharedRange::discard);
        };
        match range.zip(pipeline.host.mappings.as_ref()) {
            Some((range, mappings)) if is_shared => mappings.put_back(self.slot, range),
            Some((range, _)) => pipeline.cpu_stream.drop_after_work(range),
            None => {}
        }
        pipeline.release_slot(self.slot);
    }
}
