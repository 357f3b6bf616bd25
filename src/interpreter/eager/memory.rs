//! Blocks of memory: where they come from, and when they are freed.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::device::{Address, Buffer, MemoryKind, Stream, Wait};
use crate::error::{Error, Result};
use crate::interpreter::planning::HEAP_BYTES;
use crate::sys::lock::Mutex;
use crate::sys::{fallible, memory};

const CACHE_LINE: usize = 64;
/// From this size on, asking whether the machine has the memory takes no time compared with filling it.
const CHECK_AVAILABLE_BYTES: usize = 256 << 20;

/// Keeps memory that is not ours alive, and gives it back when the last clone is dropped.
pub(super) type KeepAlive = Arc<dyn Send + Sync>;

/// What owns the memory of an [`Allocation`].
#[derive(Default)]
pub(super) enum Backing {
    /// There is no memory yet, or it lies within the storage itself.
    #[default]
    None,
    Heap(#[allow(dead_code)] Vec<u8>),
    Pool(Buffer),
    Foreign(KeepAlive),
}

/// A block of memory. `start` is null while there is none, and for a device's buffer, which may move.
pub(super) struct Allocation {
    pub(super) start: *mut u8,
    pub(super) backing: Backing,
}

impl Default for Allocation {
    fn default() -> Self {
        Self { start: ptr::null_mut(), backing: Backing::None }
    }
}

impl Allocation {
    /// A buffer that the host can read and write.
    pub(super) fn fixed(buffer: Buffer) -> Self {
        Self { start: buffer.fix(), backing: Backing::Pool(buffer) }
    }

    /// A device's buffer, which defragmenting may move.
    pub(super) fn movable(buffer: Buffer) -> Self {
        Self { start: ptr::null_mut(), backing: Backing::Pool(buffer) }
    }

    pub(super) fn buffer(&self) -> Option<&Buffer> {
        if let Backing::Pool(buffer) = &self.backing { Some(buffer) } else { None }
    }

    pub(super) fn exists(&self) -> bool {
        !self.start.is_null() || self.buffer().is_some()
    }

    /// The block's address, which is valid until what this pushes to `holds` is dropped.
    pub(super) fn hold(&self, holds: &mut Vec<Address>) -> *mut u8 {
        let Some(address) = self.buffer().map(Buffer::address) else { return self.start };
        let start = address.start();
        holds.push(address);
        start
    }
}

/// Allocates one channel's host memory.
pub(super) struct HostAllocator {
    /// A stream of the CPU, which serves only to allocate from its pool.
    pub(super) stream: Stream,
    pub(super) free_list: Arc<FreeList>,
}

impl HostAllocator {
    pub(super) fn allocate(&self, size: usize) -> Result<Allocation> {
        if size <= HEAP_BYTES {
            let mut heap = fallible::with_capacity::<u8>(size + CACHE_LINE)?;
            let start = heap.as_mut_ptr().map_addr(|start| start.next_multiple_of(CACHE_LINE));
            return Ok(Allocation { start, backing: Backing::Heap(heap) });
        }
        let largest_free_block = || self.stream.device().pool(MemoryKind::Device).statistics().largest_free_block;
        if size >= CHECK_AVAILABLE_BYTES && size > largest_free_block() {
            memory::check_available(size)
                .map_err(|cause| Error::io(format_args!("cannot allocate {size} bytes"), &cause))?;
        }
        self.stream.allocate(size, &Wait::forever()).map(Allocation::fixed)
    }
}

/// Buffers past their last use, which go back to their pools together once they reach `STOKER_EAGER_FREE_BYTES`.
#[derive(Default)]
pub(super) struct FreeList {
    /// With 0, each buffer is freed at once.
    threshold: AtomicUsize,
    /// The buffers, and their total size.
    pending: Mutex<(Vec<Buffer>, usize)>,
}

impl FreeList {
    pub(super) fn set_threshold(&self, bytes: usize) {
        self.threshold.store(bytes, Relaxed);
    }

    pub(super) fn push(&self, buffer: Buffer) {
        let threshold = self.threshold.load(Relaxed);
        if threshold != 0 {
            let (buffers, bytes) = &mut *self.pending.lock();
            *bytes += buffer.size();
            buffers.push(buffer);
            if *bytes >= threshold {
                buffers.clear();
                *bytes = 0;
            }
        }
    }

    pub(super) fn flush(&self) {
        let pending = std::mem::take(&mut *self.pending.lock());
        drop(pending);
    }
}
