//! Tensors whose elements are written in place, or stay in a mapped file, for code that loads weights.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Arc;

use stoker_kernels::cpu::ThreadPool;

use super::channel::Channel;
use super::dispatch::ApplyMode;
use super::import::check_alignment;
use super::memory::Allocation;
use super::storage::Storage;
use super::tensor::Tensor;
use super::thread_pool::CpuThreads;
use super::transfer;
use crate::device::Wait;
use crate::error::Result;
use crate::interpreter::ops::Description;
use crate::interpreter::planning::{HOST_VALUE_BYTES, Layout};
use crate::sys::map::Map;

/// The host memory of a tensor that does not exist yet.
pub(crate) struct Unfilled(pub(super) Arc<Storage>);

impl Unfilled {
    /// The memory, which starts uninitialised.
    pub(crate) fn bytes(&mut self) -> &mut [MaybeUninit<u8>] {
        // SAFETY: the storage has `size` bytes of host memory, and nothing else refers to it.
        unsafe { std::slice::from_raw_parts_mut(self.0.on_host().start.cast(), self.0.size) }
    }
}

fn layout(description: Description, is_scalar: bool) -> Layout {
    if is_scalar { Layout::scalar(description) } else { Layout::dense(description) }
}

impl Channel {
    /// Grows the CPU's pool by one chunk for tensors of this size in all. A chunk for each would be rounded up to whole
    /// huge pages. If this fails, so will the allocations, with a better message.
    pub(crate) fn reserve_host_memory(&self, size: usize) {
        if self.0.default_context.is_none() {
            drop(self.0.host.allocate(size));
        }
    }

    /// Memory for a tensor of `size` bytes on the channel's device. For an accelerator it is pinned staging memory.
    pub(crate) fn allocate_unfilled(&self, size: usize, wait: &Wait<'_>) -> Result<Unfilled> {
        let (core, context) = (&self.0, self.0.default_context.as_ref());
        let staging = context.filter(|_| size > HOST_VALUE_BYTES);
        let storage = Storage::new(context.filter(|_| staging.is_none()), size, 0);
        if let Some(context) = staging {
            self.wait_for_capacity(wait)?;
            let pinned = Allocation::fixed(context.device().allocate_pinned_buffer(size, wait)?);
            // SAFETY: the storage is new, and the buffer is host memory of its size.
            unsafe { storage.set_on_host(pinned, &core.host) };
        } else {
            // SAFETY: the storage is new.
            unsafe { storage.allocate_on_host(&core.host) }?;
        }
        Ok(Unfilled(storage))
    }

    /// The tensor for memory that has been filled, on the channel's device.
    ///
    /// # Safety
    /// Every byte of the memory has been written.
    pub(crate) unsafe fn adopt_filled(
        &self,
        Unfilled(storage): Unfilled,
        description: Description,
        is_scalar: bool,
        wait: &Wait<'_>,
    ) -> Result<Tensor> {
        assert_eq!(storage.size, description.bytes());
        let (core, context) = (&self.0, self.0.default_context.as_ref());
        let tensor = core.new_tensor(storage, 0, layout(description, is_scalar));
        Ok(Tensor::new(core, transfer::move_to(core, &tensor, context, ApplyMode::Admitted, wait)?))
    }

    /// A tensor of the CPU that reads part of a mapping in place, or `None` if that is not aligned for its dtype.
    pub(crate) fn view_mapping(
        &self,
        map: &Arc<Map>,
        range: Range<usize>,
        description: Description,
        is_scalar: bool,
    ) -> Option<Tensor> {
        assert!(range.end <= map.size() && range.len() == description.bytes());
        let start = map.start().wrapping_add(range.start);
        check_alignment(start, description.dtype).ok()?;
        Some(self.wrap_foreign(None, start, range.len(), 0, layout(description, is_scalar), map.clone()))
    }

    /// Calls `part` with each index below `parts`, on the threads that run large kernels.
    pub(crate) fn run_in_parallel(&self, parts: usize, part: &(dyn Fn(usize) + Sync)) {
        self.threads().run(parts, part);
    }

    pub(super) fn threads(&self) -> CpuThreads {
        CpuThreads(self.0.lock_with_current_settings().settings.threads)
    }
}
