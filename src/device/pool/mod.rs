//! A stream-ordered memory pool, like CUDA's `cudaMallocAsync`. Memory that is freed on a stream is reused by that
//! stream at once, with no driver call. Other streams reuse it once that stream has passed the point at which it was
//! freed.
//!
//! `heap` is a TLSF allocator of address ranges, `state` tracks the buffers and their streams, and this file grows and
//! shrinks the pool.

mod defragment;
mod heap;
mod size_classes;
mod state;

use std::fmt;

pub(super) use self::heap::{Arena, IDLE};
pub(super) use self::size_classes::BlockId;
pub(super) use self::state::PoolState;
use super::{ALIGNMENT, Allocation, Device, MemoryKind, Wait};
use crate::error::{Error, Result, Status, bail, error};
use crate::sys::adaptive_lock::AdaptiveGuard;
use crate::sys::fault;

/// Chunks are multiples of this unless memory is short, since drivers map no less.
const CHUNK_UNIT: usize = 2 << 20;
/// A pool grows by an eighth of its size at a time, up to this, or by what one buffer needs.
const MAX_GROWTH_BYTES: usize = 64 << 20;

/// One device's pool of its own memory, or of pinned host memory.
#[derive(Clone)]
pub struct Pool {
    pub(super) device: Device,
    pub(super) kind: MemoryKind,
}

/// A pool's statistics. Sizes are in bytes, and each buffer's is rounded up to [`ALIGNMENT`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PoolStatistics {
    /// Held by buffers.
    pub in_use: usize,
    /// Taken from the driver.
    pub reserved: usize,
    /// The most that `in_use` has been.
    pub peak: usize,
    /// The largest free range.
    pub largest_free_block: usize,
    /// The most that may be reserved.
    pub limit: Option<usize>,
    /// How many buffers there are.
    pub buffers: usize,
    /// How many of the driver's allocations make up `reserved`.
    pub chunks: usize,
}

impl Device {
    /// One of the device's two pools.
    #[inline]
    pub fn pool(&self, kind: MemoryKind) -> Pool {
        Pool { device: self.clone(), kind }
    }
}

impl Pool {
    pub(super) fn state(&self) -> AdaptiveGuard<'static, PoolState> {
        let mut state = self.state_unflushed();
        state.flush_last_freed();
        state
    }

    /// As `state`, for steps that do not read the heap's free blocks, so the last freed block need not be flushed.
    #[inline(always)]
    pub(super) fn state_unflushed(&self) -> AdaptiveGuard<'static, PoolState> {
        self.device.0.pools[self.kind as usize].lock()
    }

    /// Its current statistics.
    pub fn statistics(&self) -> PoolStatistics {
        let mut state = self.state();
        state.collect();
        PoolStatistics {
            largest_free_block: state.heap.largest_free_block(),
            chunks: state.chunks.len(),
            ..state.statistics
        }
    }

    /// Its statistics, as JSON.
    pub fn describe(&self) -> serde_json::Value {
        let PoolStatistics { in_use, reserved, peak, largest_free_block, limit, buffers, chunks } = self.statistics();
        serde_json::json!({
            "in_use": in_use, "reserved": reserved, "peak": peak, "largest_free_block": largest_free_block,
            "limit": limit, "buffers": buffers, "chunks": chunks,
        })
    }

    /// Bounds what the pool takes from the driver. It cannot be less than what the pool has now.
    pub fn set_limit(&self, limit: Option<usize>) -> Result<()> {
        let statistics = &mut self.state().statistics;
        if let Some(limit) = limit.filter(|&limit| limit < statistics.reserved) {
            bail!(
                State,
                "{self} has {} bytes, more than {limit}; release buffers and coalesce first",
                statistics.reserved
            );
        }
        statistics.limit = limit;
        Ok(())
    }

    /// Waits for the work that last used the free memory, and returns every free chunk to the driver. Gives the bytes
    /// returned.
    pub fn coalesce(&self, wait: &Wait<'_>) -> Result<usize> {
        self.make_idle(wait, || Ok(None::<()>))?;
        Ok(self.release_idle_chunks())
    }

    #[inline(always)]
    pub(super) fn allocate(&self, arena: Arena, size: usize, wait: &Wait<'_>) -> Result<BlockId> {
        if size > isize::MAX as usize {
            return Err(self.exhausted(size, "no memory is that large"));
        }
        if fault::skipped("pool.share") {
            return self.allocate_dedicated(arena, size.max(1));
        }
        let size = size.max(1).next_multiple_of(ALIGNMENT);
        let found = self.state_unflushed().take(arena, size);
        found.map_or_else(|| self.allocate_slow(arena, size, wait), Ok)
    }

    /// Gives a buffer a chunk of exactly its size, so that a driver that checks bounds checks the buffer's own.
    #[cold]
    fn allocate_dedicated(&self, arena: Arena, size: usize) -> Result<BlockId> {
        self.coalesce_without_waiting();
        let chunk = self.grow_backed(size.next_multiple_of(ALIGNMENT), size)?;
        Ok(self.state().occupy(chunk, arena))
    }

    #[cold]
    fn allocate_slow(&self, arena: Arena, size: usize, wait: &Wait<'_>) -> Result<BlockId> {
        let mut driver_error = None;
        let mut attempt = || loop {
            if let Some(block) = self.state().search(arena, size) {
                return Ok(Some(block));
            }
            self.release_small_chunks(size);
            match self.grow_for(size) {
                Ok(chunk) => {
                    let mut state = self.state();
                    if let Some(rest) = state.heap.split(chunk, size) {
                        state.heap.free(rest, IDLE);
                    }
                    return Ok(Some(state.occupy(chunk, arena)));
                }
                Err(error) if error.status() == Status::Memory => driver_error = Some(error),
                Err(error) => return Err(error),
            }
            if self.release_idle_chunks() == 0 {
                return Ok(None);
            }
        };
        self.state().collect();
        let mut block = attempt()?;
        let exceeds_limit = || {
            let PoolStatistics { limit, in_use, .. } = self.state().statistics;
            limit.is_some_and(|limit| size > limit - in_use)
        };
        if block.is_none() && !exceeds_limit() {
            block = self.make_idle(wait, &mut attempt)?;
            if block.is_none() {
                match self.defragment(wait) {
                    // A graph capture forbids it, and the pool stays as full as it was.
                    Err(error) if error.status() == Status::State => {}
                    outcome => _ = outcome?,
                }
                block = attempt()?;
            }
        }
        block.ok_or_else(|| self.exhausted(size, driver_error.as_ref().map_or("", Error::message)))
    }

    fn exhausted(&self, size: usize, why: &str) -> Error {
        let PoolStatistics { in_use, reserved, largest_free_block, buffers, .. } = self.statistics();
        error!(
            Memory,
            "{self} has no room for {size} bytes: {in_use} are in use by {buffers} buffers, {reserved} are reserved, \
             and the largest free block has {largest_free_block}; release buffers, or holds on their addresses ({why})"
        )
    }

    /// Waits until all free memory is idle. It calls `attempt` whenever more has become idle, and stops early if that
    /// succeeds.
    fn make_idle<T>(&self, wait: &Wait<'_>, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
        let serial = self.state().make_all_idle();
        let mut result = None;
        wait.poll(format_args!("the work that last used the free memory of {self}"), || {
            let mut state = self.state();
            let (collected, is_done) = (state.collect(), state.is_idle_up_to(serial));
            drop(state);
            if collected || is_done {
                result = attempt()?;
            }
            Ok(is_done || result.is_some())
        })?;
        Ok(result)
    }

    /// Gives back, without waiting, the chunks that have proved too small, once they outweigh what is in use. A tensor
    /// that keeps growing would otherwise leave a chunk behind for each size that it has had.
    fn release_small_chunks(&self, size: usize) {
        let PoolStatistics { in_use, reserved, .. } = self.state().statistics;
        if reserved - in_use > in_use.saturating_add(size).max(MAX_GROWTH_BYTES) {
            self.coalesce_without_waiting();
        }
    }

    /// Gives back the free chunks whose work has ended already.
    fn coalesce_without_waiting(&self) {
        let mut state = self.state();
        state.make_all_idle();
        state.collect();
        drop(state);
        self.release_idle_chunks();
    }

    /// A new chunk with spare capacity if possible, and otherwise of exactly this size.
    fn grow_for(&self, size: usize) -> Result<BlockId> {
        let PoolStatistics { reserved, limit, .. } = self.state().statistics;
        let generous = size.max((reserved / 8).min(MAX_GROWTH_BYTES)).next_multiple_of(CHUNK_UNIT);
        let generous =
            limit.map_or(generous, |limit| generous.min((limit - reserved) / ALIGNMENT * ALIGNMENT).max(size));
        match self.grow(generous) {
            Err(error) if error.status() == Status::Memory && generous > size => self.grow(size),
            grown => grown,
        }
    }

    /// A new chunk, as one taken block. The driver is slow, so it is called with the pool unlocked.
    fn grow(&self, size: usize) -> Result<BlockId> {
        self.grow_backed(size, size)
    }

    /// A chunk that counts as `size` bytes, of which the driver is asked for `backed`.
    fn grow_backed(&self, size: usize, backed: usize) -> Result<BlockId> {
        {
            let statistics = &mut self.state().statistics;
            let limit = statistics.limit.unwrap_or(usize::MAX);
            if size > limit - statistics.reserved {
                bail!(Memory, "its limit is {limit} bytes");
            }
            statistics.reserved += size;
        }
        let memory = Allocation::new(&self.device, self.kind, backed);
        let mut state = self.state();
        let memory = memory.inspect_err(|_| state.statistics.reserved -= size)?;
        let address = memory.start().expose_provenance();
        state.chunks.insert(address, memory);
        Ok(state.heap.add_chunk(address, size))
    }

    fn release_idle_chunks(&self) -> usize {
        let mut state = self.state();
        let (addresses, sizes): (Vec<_>, Vec<_>) = state.heap.remove_idle_chunks().into_iter().unzip();
        let chunks: Vec<_> = addresses.iter().map(|address| state.chunks.remove(address)).collect();
        drop(state);
        drop(chunks);
        let bytes = sizes.iter().sum();
        let mut state = self.state();
        state.statistics.reserved -= bytes;
        state.report_to_profiler();
        bytes
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {}pool of {}", if self.kind == MemoryKind::Pinned { "pinned " } else { "" }, self.device)
    }
}

#[cfg(test)]
mod tests;
