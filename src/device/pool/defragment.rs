//! Moving buffers together. Each is copied to memory of its own, and changes places only once every copy has ended
//! and if nobody has touched it meanwhile. So a failure loses nothing, and no lock is held while waiting.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ptr;
use std::sync::Arc;

use super::heap::{Block, IDLE};
use super::{BlockId, CHUNK_UNIT, Ledger, Pool};
use crate::device::backend::Transfer;
use crate::device::lane::Lane;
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
    block.tenant.owned && block.tenant.holds == 0 && !block.tenant.fixed
}

fn is_idle(block: &Block) -> bool {
    block.free_in == Some(IDLE)
}

impl Pool {
    /// Moves the buffers whose address nobody holds closer together, coalesces, and says how many bytes moved.
    pub fn defragment(&self, wait: &Wait<'_>) -> Result<usize> {
        let _span = crate::profile::span_with("device.defragment", |label| label.text("device", &self.device));
        self.coalesce(wait)?;
        let mut moved = 0;
        for _ in 0..ROUNDS {
            let moves = self.ledger().plan_compaction();
            if moves.is_empty() {
                break;
            }
            moved += self.carry_out(&moves, wait)?;
        }
        let chunks = self.ledger().chunks.len();
        for _ in 0..chunks {
            let Some(moves) = self.plan_evacuation()? else { break };
            moved += self.carry_out(&moves, wait)?;
        }
        Ok(moved)
    }

    /// Moves from a chunk that is much too large for its buffers to a new one that fits them, if there is room.
    fn plan_evacuation(&self) -> Result<Option<Vec<Move>>> {
        let Some((_, needed)) = self.ledger().emptiest_chunk() else { return Ok(None) };
        let chunk = match self.grow(needed) {
            Err(error) if error.status() == Status::Memory => return Ok(None),
            grown => grown?,
        };
        // The pool was unlocked meanwhile, so the chunk is chosen again.
        let mut ledger = self.ledger();
        let buffers = ledger.emptiest_chunk().filter(|&(_, bytes)| bytes <= needed).unwrap_or_default().0;
        let mut rest = Some(chunk);
        let plan = |buffer| {
            let (target, size) = (rest?, ledger.heap[buffer].size);
            rest = ledger.heap.split(target, size);
            Some(ledger.begin_move(buffer, target))
        };
        let moves = buffers.into_iter().map_while(plan).collect();
        if let Some(rest) = rest {
            ledger.heap.give(rest, IDLE);
        }
        Ok(Some(moves))
    }

    fn carry_out(&self, moves: &[Move], wait: &Wait<'_>) -> Result<usize> {
        let mut mover = None;
        let copied = self.copy(moves, &mut mover, wait);
        let mut ledger = self.ledger();
        let mut moved = 0;
        for &Move { buffer, target } in moves {
            if copied.is_ok() && !ledger.heap[buffer].tenant.touched {
                ledger.heap.exchange(buffer, target);
                moved += ledger.heap[buffer].size;
            }
            match mover.as_ref().filter(|_| copied.is_err()) {
                // Copies may still be running, and neither of their ends can be reused before they stop.
                Some(mover) => {
                    ledger.add_guest(buffer, mover);
                    ledger.postpone(vec![target], vec![mover.fence()]);
                }
                None => ledger.heap.give(target, IDLE),
            }
            ledger.let_go(buffer);
        }
        drop(ledger);
        mover.inspect(|mover| mover.close());
        copied?;
        self.release_idle_chunks();
        Ok(moved)
    }

    /// Waits for the buffers' queued work, and then copies them on a new stream, which it leaves in `mover`.
    fn copy(&self, moves: &[Move], mover: &mut Option<Arc<Lane>>, wait: &Wait<'_>) -> Result<()> {
        let ledger = self.ledger();
        let mut lanes: Vec<_> = moves.iter().flat_map(|step| ledger.lanes_of(step.buffer)).cloned().collect();
        let transfer = |step: &Move| Transfer {
            to: ptr::with_exposed_provenance_mut(ledger.heap[step.target].address),
            from: ptr::with_exposed_provenance(ledger.heap[step.buffer].address),
            size: ledger.heap[step.buffer].size,
        };
        let transfers: Vec<_> = moves.iter().map(transfer).collect();
        drop(ledger);

        lanes.sort_by_key(Arc::as_ptr);
        lanes.dedup_by_key(|lane| Arc::as_ptr(lane));
        if let Some(capturing) = lanes.iter().find(|lane| lane.is_capturing()) {
            return Err(capturing.refusal());
        }
        let fences: Vec<_> = lanes.iter().map(|lane| lane.fence()).collect();
        let all_ended = || Ok(fences.iter().all(|fence| fence.has_ended()));
        wait.poll(format_args!("the work on the buffers of {self}"), all_ended)?;

        let mover = mover.insert(Lane::create(&self.device, 0)?);
        let direction = if self.place == MemoryKind::Device { Direction::OnDevice } else { Direction::OnHost };
        for transfer in transfers {
            // SAFETY: the source is held and the target is taken, until the mover has passed.
            mover.submit(move |backend, stream| unsafe { backend.copy(stream, transfer, direction) })?;
        }
        mover.sync(wait)
    }
}

impl Ledger {
    fn begin_move(&mut self, buffer: BlockId, target: BlockId) -> Move {
        self.hold(buffer);
        self.heap[buffer].tenant.touched = false;
        Move { buffer, target }
    }

    fn bytes(&self, blocks: &[BlockId], counts: impl Fn(&Block) -> bool) -> usize {
        blocks.iter().map(|&id| &self.heap[id]).filter(|block| counts(block)).map(|block| block.size).sum()
    }

    fn can_empty(&self, chunk: &[BlockId]) -> bool {
        chunk.iter().all(|&id| is_movable(&self.heap[id]) || is_idle(&self.heap[id]))
    }

    /// Lines the chunks up, those that must stay and the fullest first, and moves the last buffers to earlier holes.
    fn plan_compaction(&mut self) -> Vec<Move> {
        let mut chunks = self.heap.chunks();
        chunks.sort_by_cached_key(|chunk| (self.can_empty(chunk), Reverse(self.bytes(chunk, |block| !is_idle(block)))));
        let mut line = chunks.concat();
        let idle = line.iter().enumerate().filter(|&(_, &id)| is_idle(&self.heap[id]));
        let mut holes: BTreeSet<_> = idle.map(|(place, &id)| (self.heap[id].size, place)).collect();

        let mut moves = Vec::new();
        for place in (0..line.len()).rev() {
            let (buffer, size) = (line[place], self.heap[line[place]].size);
            if holes.remove(&(size, place)) || !is_movable(&self.heap[buffer]) {
                continue;
            }
            let Some(&(room, hole)) = holes.range((size, 0)..).next() else { continue };
            holes.remove(&(room, hole));
            let target = line[hole];
            if let Some(rest) = self.heap.carve(target, size) {
                line[hole] = rest;
                holes.insert((room - size, hole));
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
