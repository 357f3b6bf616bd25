//! A cache of the single-slot mappings that `take_mapped` uses, since a new mapping would fault on every page.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::segment::Segment;
use crate::error::{Error, Result};
use crate::sys::lock::Mutex;
use crate::sys::shared_file::SharedFile;
use crate::sys::shared_range::{self, SharedRange};

pub(super) struct SlotMappings {
    file: Arc<SharedFile>,
    slots: Range<usize>,
    /// The mappings that no batch is using, by slot. `None` until the first mapping is made.
    idle: Mutex<Option<HashMap<u32, SharedRange>>>,
}

impl SlotMappings {
    pub(super) fn new(segment: &Segment, file: Arc<SharedFile>) -> Self {
        Self { file, slots: segment.layout.slots_at..segment.layout.shared_bytes(), idle: Mutex::new(None) }
    }

    pub(super) fn put_back(&self, slot: u32, range: SharedRange) {
        self.idle.lock().get_or_insert_default().insert(slot, range);
    }

    pub(super) fn take(&self, segment: &Segment, slot: u32) -> Result<SharedRange> {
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
        // A batch's mapping, in this process or a child, keeps the whole file alive, so free the other pages now.
        if self.idle.get_mut().is_some() {
            shared_range::discard_except_snapshots(&self.file, self.slots.clone());
        }
    }
}
