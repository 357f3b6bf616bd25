//! Buffers: memory from a pool. Defragmenting may move a buffer while no [`Address`] of it exists.

use std::sync::Arc;
use std::{fmt, ptr};

use super::pool::{Arena, BlockId, IDLE};
use super::{Device, MemoryKind, Pool, Stream, Wait};
use crate::error::Result;

/// Memory from a pool. Dropping it does not wait: the memory is reused only after the work queued on the streams that
/// use it.
pub struct Buffer {
    pool: Pool,
    block: BlockId,
    size: usize,
}

/// A buffer's address. The buffer stays alive and in its place until this is dropped.
pub struct Address {
    pool: Pool,
    block: BlockId,
    start: usize,
}

impl Stream {
    /// A buffer on the stream's device, for work queued on this stream from now on. Earlier work may still be
    /// using its memory. It waits only if the pool is exhausted.
    #[inline(always)]
    pub fn allocate(&self, size: usize, wait: &Wait<'_>) -> Result<Buffer> {
        Buffer::new(self.device().pool(MemoryKind::Device), self.arena(), size, wait)
    }
}

impl Device {
    /// A buffer of pinned host memory, which the host can use at once. It waits only if the pool is exhausted.
    pub fn allocate_pinned_buffer(&self, size: usize, wait: &Wait<'_>) -> Result<Buffer> {
        Buffer::new(self.pool(MemoryKind::Pinned), IDLE, size, wait)
    }
}

impl Buffer {
    #[inline(always)]
    fn new(pool: Pool, arena: Arena, size: usize, wait: &Wait<'_>) -> Result<Self> {
        Ok(Self { block: pool.allocate(arena, size, wait)?, pool, size })
    }

    /// The device that it is on, or is pinned for.
    pub fn device(&self) -> &Device {
        &self.pool.device
    }

    /// In bytes, as asked for.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Whether the host can read and write it directly.
    pub fn is_on_host(&self) -> bool {
        self.pool.kind == MemoryKind::Pinned || self.device().is_cpu()
    }

    /// Holds its address. Work that was queued with it on the streams that use the buffer is safe after the drop.
    ///
    /// If one of them is capturing a graph at the drop, the memory stays in its place for as long as that graph lives.
    pub fn address(&self) -> Address {
        let start = self.pool.state().hold(self.block);
        Address { pool: self.pool.clone(), block: self.block, start }
    }

    /// Gives its address, which stays the same for the rest of its life.
    pub fn fix(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.pool.state().fix(self.block))
    }

    /// Declares that a stream other than its own will use it, so that its memory is not reused too soon.
    ///
    /// The first time, that stream waits for the work queued so far on the buffer's own.
    pub fn use_on(&self, stream: &Stream, wait: &Wait<'_>) -> Result<()> {
        let (state, backend_stream) = (self.pool.state(), stream.backend_stream());
        if state.streams_of(self.block).any(|known| Arc::ptr_eq(known, backend_stream)) {
            return Ok(());
        }
        let own = state.own_stream(self.block).cloned();
        drop(state);
        if let Some(own) = own {
            backend_stream.wait_for_stream(&own, wait)?;
        }
        self.pool.state().add_other_stream(self.block, backend_stream);
        Ok(())
    }

    /// Its device, size and kind, as JSON.
    pub fn describe(&self) -> serde_json::Value {
        let pinned = self.pool.kind == MemoryKind::Pinned;
        serde_json::json!({ "device": self.device().to_string(), "size": self.size, "pinned": pinned })
    }
}

impl fmt::Display for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a buffer of {} bytes from {}", self.size, self.pool)
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        if !self.pool.device.is_inherited() {
            self.pool.state_unflushed().drop_buffer(self.block);
        }
    }
}

impl Address {
    /// The first byte.
    pub fn start(&self) -> *mut u8 {
        self.at(0)
    }

    pub(super) fn at(&self, offset: usize) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.start + offset)
    }
}

impl Drop for Address {
    fn drop(&mut self) {
        if !self.pool.device.is_inherited() {
            let mut state = self.pool.state_unflushed();
            state.retain_for_graphs(self.block);
            state.release_hold(self.block);
        }
    }
}
