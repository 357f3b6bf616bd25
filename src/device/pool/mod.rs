//! A stream-ordered pool. Memory that is freed on a stream serves that stream at once, with no call to the driver,
//! and any other once the first has passed the point of its freeing.

mod bins;
mod defragment;
mod heap;
mod ledger;

use std::fmt;

pub(super) use self::bins::BlockId;
pub(super) use self::heap::{Arena, IDLE};
pub(super) use self::ledger::Ledger;
use super::{ALIGNMENT, Device, Memory, MemoryKind, Wait};
use crate::error::{Error, Result, Status, bail, error};
use crate::sys::adaptive_lock::AdaptiveGuard;
use crate::sys::fault;

/// Chunks are multiples of this where there is room, since drivers map no less.
const CHUNK_UNIT: usize = 2 << 20;
/// A pool grows by an eighth of its size at a time, up to this, or by what one buffer needs.
const LARGEST_STEP: usize = 64 << 20;

/// One device's pool of its own memory, or of pinned host memory.
#[derive(Clone)]
pub struct Pool {
    pub(super) device: Device,
    pub(super) place: MemoryKind,
}

/// A pool's figures. Sizes are in bytes, and each buffer's is rounded up to [`ALIGNMENT`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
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
    pub fn pool(&self, place: MemoryKind) -> Pool {
        Pool { device: self.clone(), place }
    }
}

impl Pool {
    pub(super) fn ledger(&self) -> AdaptiveGuard<'static, Ledger> {
        let mut ledger = self.ledger_as_it_is();
        ledger.put_back();
        ledger
    }

    /// For steps that do not look at the heap's free blocks, of which one may be set aside.
    #[inline(always)]
    pub(super) fn ledger_as_it_is(&self) -> AdaptiveGuard<'static, Ledger> {
        self.device.0.pools[self.place as usize].lock()
    }

    /// Its figures now.
    pub fn statistics(&self) -> PoolStatistics {
        let mut ledger = self.ledger();
        ledger.collect();
        PoolStatistics {
            largest_free_block: ledger.heap.largest_free_block(),
            chunks: ledger.chunks.len(),
            ..ledger.figures
        }
    }

    /// Its figures, as JSON.
    pub fn describe(&self) -> serde_json::Value {
        let PoolStatistics { in_use, reserved, peak, largest_free_block, limit, buffers, chunks } = self.statistics();
        serde_json::json!({
            "in_use": in_use, "reserved": reserved, "peak": peak, "largest_free_block": largest_free_block,
            "limit": limit, "buffers": buffers, "chunks": chunks,
        })
    }

    /// Bounds what the pool takes from the driver. It cannot be less than what the pool has now.
    pub fn set_limit(&self, limit: Option<usize>) -> Result<()> {
        let figures = &mut self.ledger().figures;
        if let Some(limit) = limit.filter(|&limit| limit < figures.reserved) {
            bail!(
                State,
                "{self} has {} bytes, more than {limit}; release buffers and coalesce first",
                figures.reserved
            );
        }
        figures.limit = limit;
        Ok(())
    }

    /// Waits for the work that last used the free memory, gives every free chunk back, and says how many bytes.
    pub fn coalesce(&self, wait: &Wait<'_>) -> Result<usize> {
        self.settle(wait, || Ok(None::<()>))?;
        Ok(self.release_idle_chunks())
    }

    #[inline(always)]
    pub(super) fn allocate(&self, arena: Arena, size: usize, wait: &Wait<'_>) -> Result<BlockId> {
        if size > isize::MAX as usize {
            return Err(self.exhausted(size, "no memory is that large"));
        }
        if fault::skipped("pool.share") {
            return self.allocate_alone(arena, size.max(1));
        }
        let size = size.max(1).next_multiple_of(ALIGNMENT);
        let found = self.ledger_as_it_is().take(arena, size);
        found.map_or_else(|| self.allocate_slowly(arena, size, wait), Ok)
    }

    /// Gives a buffer a chunk of exactly its size, so that a driver that checks bounds checks the buffer's own.
    #[cold]
    fn allocate_alone(&self, arena: Arena, size: usize) -> Result<BlockId> {
        self.coalesce_without_waiting();
        let chunk = self.grow_backed(size.next_multiple_of(ALIGNMENT), size)?;
        Ok(self.ledger().occupy(chunk, arena))
    }

    #[cold]
    fn allocate_slowly(&self, arena: Arena, size: usize, wait: &Wait<'_>) -> Result<BlockId> {
        let mut refusal = None;
        let mut attempt = || loop {
            if let Some(block) = self.ledger().search(arena, size) {
                return Ok(Some(block));
            }
            self.shed_waste(size);
            match self.grow_for(size) {
                Ok(chunk) => {
                    let mut ledger = self.ledger();
                    if let Some(rest) = ledger.heap.split(chunk, size) {
                        ledger.heap.give(rest, IDLE);
                    }
                    return Ok(Some(ledger.occupy(chunk, arena)));
                }
                Err(error) if error.status() == Status::Memory => refusal = Some(error),
                Err(error) => return Err(error),
            }
            if self.release_idle_chunks() == 0 {
                return Ok(None);
            }
        };
        self.ledger().collect();
        let mut block = attempt()?;
        let hopeless = || {
            let PoolStatistics { limit, in_use, .. } = self.ledger().figures;
            limit.is_some_and(|limit| size > limit - in_use)
        };
        if block.is_none() && !hopeless() {
            block = self.settle(wait, &mut attempt)?;
            if block.is_none() {
                match self.defragment(wait) {
                    // A graph capture forbids it, and the pool stays as full as it was.
                    Err(error) if error.status() == Status::State => {}
                    outcome => _ = outcome?,
                }
                block = attempt()?;
            }
        }
        block.ok_or_else(|| self.exhausted(size, refusal.as_ref().map_or("", Error::message)))
    }

    fn exhausted(&self, size: usize, why: &str) -> Error {
        let PoolStatistics { in_use, reserved, largest_free_block, buffers, .. } = self.statistics();
        error!(
            Memory,
            "{self} has no room for {size} bytes: {in_use} are in use by {buffers} buffers, {reserved} are reserved, \
             and the largest free block has {largest_free_block}; release buffers, or holds on their addresses ({why})"
        )
    }

    /// Makes all free memory idle, unless `attempt`, which is made whenever some has become so, succeeds first.
    fn settle<T>(&self, wait: &Wait<'_>, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
        let serial = self.ledger().settle_all();
        let mut result = None;
        wait.poll(format_args!("the work that last used the free memory of {self}"), || {
            let mut ledger = self.ledger();
            let (collected, settled) = (ledger.collect(), ledger.is_settled(serial));
            drop(ledger);
            if collected || settled {
                result = attempt()?;
            }
            Ok(settled || result.is_some())
        })?;
        Ok(result)
    }

    /// Gives back, without waiting, the chunks that have proved too small, once they outweigh what is in use. A tensor
    /// that keeps growing would otherwise leave a chunk behind for each size that it has had.
    fn shed_waste(&self, size: usize) {
        let PoolStatistics { in_use, reserved, .. } = self.ledger().figures;
        if reserved - in_use > in_use.saturating_add(size).max(LARGEST_STEP) {
            self.coalesce_without_waiting();
        }
    }

    /// Gives back the free chunks whose work has ended already.
    fn coalesce_without_waiting(&self) {
        let mut ledger = self.ledger();
        ledger.settle_all();
        ledger.collect();
        drop(ledger);
        self.release_idle_chunks();
    }

    /// A new chunk with room to spare if that can be had, and else of just this size.
    fn grow_for(&self, size: usize) -> Result<BlockId> {
        let PoolStatistics { reserved, limit, .. } = self.ledger().figures;
        let roomy = size.max((reserved / 8).min(LARGEST_STEP)).next_multiple_of(CHUNK_UNIT);
        let roomy = limit.map_or(roomy, |limit| roomy.min((limit - reserved) / ALIGNMENT * ALIGNMENT).max(size));
        match self.grow(roomy) {
            Err(error) if error.status() == Status::Memory && roomy > size => self.grow(size),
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
            let figures = &mut self.ledger().figures;
            let limit = figures.limit.unwrap_or(usize::MAX);
            if size > limit - figures.reserved {
                bail!(Memory, "its limit is {limit} bytes");
            }
            figures.reserved += size;
        }
        let memory = Memory::new(&self.device, self.place, backed);
        let mut ledger = self.ledger();
        let memory = memory.inspect_err(|_| ledger.figures.reserved -= size)?;
        let address = memory.start().expose_provenance();
        ledger.chunks.insert(address, memory);
        Ok(ledger.heap.add_chunk(address, size))
    }

    fn release_idle_chunks(&self) -> usize {
        let mut ledger = self.ledger();
        let (addresses, sizes): (Vec<_>, Vec<_>) = ledger.heap.remove_idle_chunks().into_iter().unzip();
        let chunks: Vec<_> = addresses.iter().map(|address| ledger.chunks.remove(address)).collect();
        drop(ledger);
        drop(chunks);
        let bytes = sizes.iter().sum();
        let mut ledger = self.ledger();
        ledger.figures.reserved -= bytes;
        ledger.count();
        bytes
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {}pool of {}", if self.place == MemoryKind::Pinned { "pinned " } else { "" }, self.device)
    }
}

#[cfg(test)]
mod tests;
