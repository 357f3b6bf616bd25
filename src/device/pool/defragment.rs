//! Compacting a pool. Each buffer is copied to a new block, and takes that block's address only once every copy has
//! ended, and only if it has not been used meanwhile. So a failure loses nothing, and no lock is held while waiting.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ptr;
use std::sync::Arc;

use super::heap::{Block, IDLE};
use super::{BlockId, CHUNK_UNIT, Pool, PoolState};
use crate::device::backend::CopyRange;
use crate::device::backend_stream::BackendStream;
use crate::device::{Direction, MemoryKind, Wait};
use crate::error::{Result, Status};

/// Moves free the holes that later ones need, but each round gains less.
const ROUNDS: usize = 4;

/// A buffer, which is held, and the taken block that it goes to.
struct Move {
    buffer: BlockId,
    target: BlockId,
}

fn is_movable(block: &Block) -> bool {
    block.buffer.owned && block.buffer.holds == 0 && !block.buffer.fixed
}

fn is_idle(block: &Block) -> bool {
    block.free_in == Some(IDLE)
}

impl Pool {
    /// Compacts the buffers whose address is not held, coalesces, and returns how many bytes moved.
    pub fn defragment(&self, wait: &Wait<'_>) -> Result<usize> {
        let _span = crate::profile::span_with("device.defragment", |label| label.text("device", &self.device));
        self.coalesce(wait)?;
        let mut moved = 0;
        for _ in 0..ROUNDS {
            let moves = self.state().plan_compaction();
            if moves.is_empty() {
                break;
            }
            moved += self.execute_moves(&moves, wait)?;
        }
        let chunks = self.state().chunks.len();
        for _ in 0..chunks {
            let Some(moves) = self.plan_evacuation()? else { break };
            moved += self.execute_moves(&moves, wait)?;
        }
        Ok(moved)
    }

    /// Moves from a chunk that is much too large for its buffers to a new one that fits them, if there is room.
    fn plan_evacuation(&self) -> Result<Option<Vec<Move>>> {
        let Some((_, needed)) = self.state().emptiest_chunk() else { return Ok(None) };
        let chunk = match self.grow(needed) {
            Err(error) if error.status() == Status::Memory => return Ok(None),
            grown => grown?,
        };
        // The pool was unlocked meanwhile, so the chunk is chosen again.
        let mut state = self.state();
        let buffers = state.emptiest_chunk().filter(|&(_, bytes)| bytes <= needed).unwrap_or_default().0;
        let mut rest = Some(chunk);
        let plan = |buffer| {
            let (target, size) = (rest?, state.heap[buffer].size);
            rest = state.heap.split(target, size);
            Some(state.begin_move(buffer, target))
        };
        let moves = buffers.into_iter().map_while(plan).collect();
        if let Some(rest) = rest {
            state.heap.free(rest, IDLE);
        }
        Ok(Some(moves))
    }

    fn execute_moves(&self, moves: &[Move], wait: &Wait<'_>) -> Result<usize> {
        let mut copy_stream = None;
        let copied = self.copy(moves, &mut copy_stream, wait);
        let mut state = self.state();
        let mut moved = 0;
        for &Move { buffer, target } in moves {
            if copied.is_ok() && !state.heap[buffer].buffer.touched {
                state.heap.exchange(buffer, target);
                moved += state.heap[buffer].size;
            }
            match copy_stream.as_ref().filter(|_| copied.is_err()) {
                // Copies may still be running, and neither of their ends can be reused before they stop.
                Some(copy_stream) => {
                    state.add_other_stream(buffer, copy_stream);
                    state.free_after(vec![target], vec![copy_stream.fence()]);
                }
                None => state.heap.free(target, IDLE),
            }
            state.release_hold(buffer);
        }
        drop(state);
        copy_stream.inspect(|copy_stream| copy_stream.close());
        copied?;
        self.release_idle_chunks();
        Ok(moved)
    }

    /// Waits for the buffers' queued work, and then copies them on a new stream, which it leaves in `copy_stream`.
    fn copy(&self, moves: &[Move], copy_stream: &mut Option<Arc<BackendStream>>, wait: &Wait<'_>) -> Result<()> {
        let state = self.state();
        let mut streams: Vec<_> = moves.iter().flat_map(|step| state.streams_of(step.buffer)).cloned().collect();
        let range = |step: &Move| CopyRange {
            to: ptr::with_exposed_provenance_mut(state.heap[step.target].address),
            from: ptr::with_exposed_provenance(state.heap[step.buffer].address),
            size: state.heap[step.buffer].size,
        };
        let ranges: Vec<_> = moves.iter().map(range).collect();
        drop(state);

        streams.sort_by_key(Arc::as_ptr);
        streams.dedup_by_key(|stream| Arc::as_ptr(stream));
        if let Some(capturing) = streams.iter().find(|stream| stream.is_capturing()) {
            return Err(capturing.capture_error());
        }
        let fences: Vec<_> = streams.iter().map(|stream| stream.fence()).collect();
        let all_ended = || Ok(fences.iter().all(|fence| fence.has_ended()));
        wait.poll(format_args!("the work on the buffers of {self}"), all_ended)?;

        let copy_stream = copy_stream.insert(BackendStream::create(&self.device, 0)?);
        let direction = if self.kind == MemoryKind::Device { Direction::OnDevice } else { Direction::OnHost };
        for range in ranges {
            // SAFETY: the source is held and the target is taken until the copy stream has passed the copy.
            copy_stream.submit(move |backend, stream| unsafe { backend.copy(stream, range, direction) })?;
        }
        copy_stream.sync(wait)
    }
}

impl PoolState {
    fn begin_move(&mut self, buffer: BlockId, target: BlockId) -> Move {
        self.hold(buffer);
        self.heap[buffer].buffer.touched = false;
        Move { buffer, target }
    }

    fn bytes(&self, blocks: &[BlockId], counts: impl Fn(&Block) -> bool) -> usize {
        blocks.iter().map(|&id| &self.heap[id]).filter(|block| counts(block)).map(|block| block.size).sum()
    }

    fn can_empty(&self, chunk: &[BlockId]) -> bool {
        chunk.iter().all(|&id| is_movable(&self.heap[id]) || is_idle(&self.heap[id]))
    }

    /// Sorts the chunks, first those that cannot be emptied and then the fullest, and moves the last buffers to earlier
    /// holes.
    fn plan_compaction(&mut self) -> Vec<Move> {
        let mut chunks = self.heap.chunks();
        chunks.sort_by_cached_key(|chunk| (self.can_empty(chunk), Reverse(self.bytes(chunk, |block| !is_idle(block)))));
        let mut blocks = chunks.concat();
        let idle = blocks.iter().enumerate().filter(|&(_, &id)| is_idle(&self.heap[id]));
        let mut holes: BTreeSet<_> = idle.map(|(position, &id)| (self.heap[id].size, position)).collect();

        let mut moves = Vec::new();
        for position in (0..blocks.len()).rev() {
            let (buffer, size) = (blocks[position], self.heap[blocks[position]].size);
            if holes.remove(&(size, position)) || !is_movable(&self.heap[buffer]) {
                continue;
            }
            let Some(&(hole_size, hole)) = holes.range((size, 0)..).next() else { continue };
            holes.remove(&(hole_size, hole));
            let target = blocks[hole];
            if let Some(rest) = self.heap.carve(target, size) {
                blocks[hole] = rest;
                holes.insert((hole_size - size, hole));
            }
            moves.push(self.begin_move(buffer, target));
        }
        moves
    }

    /// The buffers of the chunk whose replacement by a smaller one would save the most, and their bytes.
    fn emptiest_chunk(&self) -> Option<(Vec<BlockId>, usize)> {
        let chunks = self.heap.chunks().into_iter().filter(|chunk| self.can_empty(chunk));
        let saving = |chunk: &Vec<BlockId>| match self.bytes(chunk, is_movable) {
            0 => 0,
            used => self.bytes(chunk, |_| true).saturating_sub(used.next_multiple_of(CHUNK_UNIT)),
        };
        let mut chunk = chunks.filter(|chunk| saving(chunk) > 0).max_by_key(saving)?;
        chunk.retain(|&id| is_movable(&self.heap[id]));
        let bytes = self.bytes(&chunk, is_movable);
        Some((chunk, bytes))
    }
}
