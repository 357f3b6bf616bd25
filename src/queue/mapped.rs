//! Batches of a shared queue that are read through a mapping of their slot alone.
//!
//! Such a batch needs nothing else of the queue, so it outlives the other slots, and a forked child can inherit it.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

use super::hub::Hub;
use super::segment::Segment;
use crate::abi::stoker_array;
use crate::error::{Error, Result};
use crate::sys::fork;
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
            shared_range::keep_only_lent(&self.file, self.slots.clone());
        }
    }
}

/// A batch that keeps its slot until it is dropped, on any thread. A forked child inherits its host columns.
pub struct Mapped {
    hub: Weak<Hub>,
    /// Set if the batch has any memory outside `range`, or a stream may read it after it is dropped.
    _kept: Option<Arc<Hub>>,
    slot: u32,
    range: Option<SharedRange>,
    fork_epoch: u32,
}

impl Mapped {
    /// Takes over a slot, unless it fails, and points its host columns at their new addresses.
    pub(super) fn new(hub: &Arc<Hub>, slot: u32, mut show: impl FnMut(usize, stoker_array)) -> Result<Self> {
        let (core, segment) = (&hub.core, &hub.core.segment);
        let (columns, places) = (core.views.get(slot), &segment.layout.slots.columns);
        let is_in_slot = |index: usize| columns[index].data.addr() == segment.slot(slot).addr() + places[index].offset;
        let in_slot = || (0..columns.len()).filter(|&index| is_in_slot(index));
        let last = in_slot().rfind(|&index| columns[index].size > 0);
        let mut range = None;
        if let Some((mappings, last)) = core.mappings.as_ref().zip(last) {
            range.insert(mappings.take(segment, slot)?).lend(places[last].offset + columns[last].size);
        }
        for (index, mut column) in columns.iter().copied().enumerate() {
            if let Some(range) = range.as_ref().filter(|_| is_in_slot(index)) {
                column.data = range.start().wrapping_add(places[index].offset).cast();
            }
            show(index, column);
        }
        let stands_alone = range.is_some() && in_slot().count() == columns.len() && !hub.uses_streams();
        let _kept = (!stands_alone).then(|| hub.clone());
        Ok(Self { hub: Arc::downgrade(hub), _kept, slot, range, fork_epoch: fork::epoch() })
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        let mut range = self.range.take();
        if self.fork_epoch != fork::epoch() {
            // The queue's locks and threads are the parent's.
            return std::mem::forget((range, self._kept.take()));
        }
        let is_shared = range.as_mut().is_some_and(SharedRange::take_back);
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
