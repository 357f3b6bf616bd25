//! The state behind a pool's lock: its buffers, the streams that use them, and the freed blocks that wait for those
//! streams. Nothing here blocks.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::PoolStatistics;
use super::heap::{Arena, BufferState, Heap, IDLE};
use super::size_classes::BlockId;
use crate::device::backend::Capture;
use crate::device::backend_stream::BackendStream;
use crate::device::task_queue::Completion;
use crate::device::{Allocation, Event};
use crate::profile;

/// The stream of an arena.
#[derive(Default)]
struct ArenaOwner {
    stream: Option<Arc<BackendStream>>,
    /// Its buffers, and one more until the stream itself is dropped.
    references: usize,
}

/// Blocks that will be idle once some events are done.
struct PendingFree {
    serial: u64,
    fences: Vec<Event>,
    /// Completed when the graphs that use the blocks have been destroyed.
    graphs: Vec<Arc<Completion>>,
    blocks: Vec<BlockId>,
}

impl PendingFree {
    fn is_in_a_graph(&self) -> bool {
        !self.graphs.iter().all(|destroyed| destroyed.is_complete())
    }

    /// Whether only the host can end it, by ending a capture or destroying a graph, so that a wait might never end.
    fn awaits_host(&self) -> bool {
        self.is_in_a_graph() || self.fences.iter().any(Event::awaits_capture)
    }
}

/// The state of one pool.
pub(in crate::device) struct PoolState {
    /// For the profiler.
    name: String,
    pub(super) heap: Heap,
    pub(super) chunks: BTreeMap<usize, Allocation>,
    pub(super) statistics: PoolStatistics,
    /// By arena. `IDLE` has no stream, and counts the buffers that have none either.
    owners: Vec<ArenaOwner>,
    /// The other streams that use a buffer.
    other_streams: BTreeMap<BlockId, Vec<Arc<BackendStream>>>,
    /// The graphs that use a buffer, as in `PendingFree`.
    graphs: BTreeMap<BlockId, Vec<Arc<Completion>>>,
    pending: Vec<PendingFree>,
    serial: u64,
    /// A one-entry cache: the block that was freed last, with its arena. It is not yet in the heap's free lists, since
    /// the next buffer often has the same size and then needs no merge, search or split.
    last_freed: Option<(BlockId, Arena)>,
}

impl PoolState {
    pub(in crate::device) fn new(name: String) -> Self {
        Self {
            name,
            heap: Heap::default(),
            chunks: BTreeMap::new(),
            statistics: PoolStatistics::default(),
            owners: vec![ArenaOwner { stream: None, references: 1 }],
            other_streams: BTreeMap::new(),
            graphs: BTreeMap::new(),
            pending: Vec::new(),
            serial: 0,
            last_freed: None,
        }
    }

    /// Gives the profiler the current statistics.
    #[inline(always)]
    pub(super) fn report_to_profiler(&self) {
        profile::counters("memory", |label| {
            let PoolStatistics { in_use, reserved, .. } = self.statistics;
            label.name_bytes(self.name.as_bytes()).number("in_use", in_use as u64).number("reserved", reserved as u64)
        });
    }

    pub(in crate::device) fn open_arena(&mut self, stream: &Arc<BackendStream>) -> Arena {
        let arena = self.owners.iter().position(|owner| owner.references == 0).unwrap_or_else(|| {
            self.owners.push(ArenaOwner::default());
            self.heap.add_arena() as usize
        });
        self.owners[arena] = ArenaOwner { stream: Some(stream.clone()), references: 1 };
        arena as Arena
    }

    /// The arena's stream has been dropped. If it has no work left, the buffers that remain do not keep it alive.
    pub(in crate::device) fn close_arena(&mut self, arena: Arena) {
        let owner = &mut self.owners[arena as usize];
        let is_unneeded =
            |stream: &mut Arc<BackendStream>| !stream.is_wrapped() && matches!(stream.is_idle(), Ok(true));
        if owner.references > 1 && owner.stream.take_if(is_unneeded).is_some() {
            self.make_idle(arena);
        }
        self.leave_arena(arena);
    }

    /// Drops one reference to an arena. After the last, its free memory becomes idle once its stream's work has ended.
    #[inline]
    fn leave_arena(&mut self, arena: Arena) {
        let owner = &mut self.owners[arena as usize];
        owner.references -= 1;
        if owner.references == 0 {
            self.make_idle(arena);
            self.owners[arena as usize].stream = None;
        }
    }

    /// Moves the last freed block to the heap's free lists.
    #[inline(always)]
    pub(super) fn flush_last_freed(&mut self) {
        if let Some((id, arena)) = self.last_freed.take() {
            self.heap.free(id, arena);
        }
    }

    /// Makes a buffer of free memory that the arena may use.
    #[inline(always)]
    pub(super) fn take(&mut self, arena: Arena, size: usize) -> Option<BlockId> {
        let block = match self.last_freed.take_if(|&mut (id, of)| of == arena && self.heap[id].size == size) {
            Some((id, _)) => id,
            None => self.take_from_heap(arena, size)?,
        };
        Some(self.occupy(block, arena))
    }

    #[inline(never)]
    fn take_from_heap(&mut self, arena: Arena, size: usize) -> Option<BlockId> {
        self.flush_last_freed();
        self.heap.take(arena, size).or_else(|| self.heap.take(IDLE, size))
    }

    /// As `take`, but exhaustive: it finds a block if any is large enough.
    pub(super) fn search(&mut self, arena: Arena, size: usize) -> Option<BlockId> {
        self.take(arena, size).or_else(|| {
            let block = [arena, IDLE].into_iter().find_map(|from| self.heap.take_close_fit(from, size))?;
            Some(self.occupy(block, arena))
        })
    }

    #[inline(always)]
    pub(super) fn occupy(&mut self, id: BlockId, arena: Arena) -> BlockId {
        let block = &mut self.heap[id];
        block.buffer = BufferState { arena, owned: true, ..BufferState::default() };
        self.owners[arena as usize].references += 1;
        self.statistics.buffers += 1;
        self.statistics.in_use += block.size;
        self.statistics.peak = self.statistics.peak.max(self.statistics.in_use);
        self.report_to_profiler();
        id
    }

    /// The buffer's owner has dropped it.
    #[inline]
    pub(in crate::device) fn drop_buffer(&mut self, id: BlockId) {
        self.heap[id].buffer.owned = false;
        self.free_if_unused(id);
    }

    /// Keeps a buffer alive and in its place until `release_hold`, and gives its address.
    pub(in crate::device) fn hold(&mut self, id: BlockId) -> usize {
        let block = &mut self.heap[id];
        block.buffer.holds += 1;
        block.buffer.touched = true;
        block.address
    }

    pub(in crate::device) fn release_hold(&mut self, id: BlockId) {
        self.heap[id].buffer.holds -= 1;
        self.free_if_unused(id);
    }

    /// Keeps a buffer in its place for the rest of its life, and gives its address.
    pub(in crate::device) fn fix(&mut self, id: BlockId) -> usize {
        let block = &mut self.heap[id];
        (block.buffer.fixed, block.buffer.touched) = (true, true);
        block.address
    }

    /// The stream that a buffer was allocated on, and then the others that use it.
    pub(in crate::device) fn streams_of(&self, id: BlockId) -> impl Iterator<Item = &Arc<BackendStream>> {
        self.own_stream(id).into_iter().chain(self.other_streams.get(&id).into_iter().flatten())
    }

    pub(in crate::device) fn own_stream(&self, id: BlockId) -> Option<&Arc<BackendStream>> {
        self.owners[self.heap[id].buffer.arena as usize].stream.as_ref()
    }

    pub(in crate::device) fn add_other_stream(&mut self, id: BlockId, stream: &Arc<BackendStream>) {
        let buffer = &mut self.heap[id].buffer;
        (buffer.shared, buffer.touched) = (true, true);
        let other_streams = self.other_streams.entry(id).or_default();
        // A buffer that lives long must not keep every stream that it ever met, nor each wrapper of the same stream.
        other_streams.retain(|other| !other.wraps_same_stream(stream) && !other.is_finished());
        other_streams.push(stream.clone());
    }

    /// Keeps a buffer's memory, in its place, for each graph that one of its streams is capturing.
    pub(in crate::device) fn retain_for_graphs(&mut self, id: BlockId) {
        let retain = |stream: &Arc<BackendStream>| {
            let destroyed = Arc::<Completion>::default();
            let signal = destroyed.clone();
            stream.keep_in_graph(move || signal.complete(Ok(())));
            destroyed
        };
        let capturing = self.streams_of(id).filter(|stream| matches!(stream.capture(), Capture::Active(_)));
        let new: Vec<_> = capturing.map(retain).collect();
        if !new.is_empty() {
            let buffer = &mut self.heap[id].buffer;
            (buffer.shared, buffer.fixed, buffer.touched) = (true, true, true);
            let graphs = self.graphs.entry(id).or_default();
            graphs.retain(|destroyed| !destroyed.is_complete());
            graphs.extend(new);
        }
    }

    #[inline(always)]
    fn free_if_unused(&mut self, id: BlockId) {
        let (size, BufferState { arena, holds, owned, shared, .. }) = (self.heap[id].size, self.heap[id].buffer);
        if owned || holds > 0 {
            return;
        }
        self.statistics.buffers -= 1;
        self.statistics.in_use -= size;
        self.report_to_profiler();
        if shared {
            self.free_shared(id);
        } else {
            self.flush_last_freed();
            self.last_freed = Some((id, arena));
        }
        self.leave_arena(arena);
    }

    #[cold]
    fn free_shared(&mut self, id: BlockId) {
        let fences = self.streams_of(id).map(|stream| stream.fence()).collect();
        self.other_streams.remove(&id);
        self.free_after(vec![id], fences);
        if let (Some(graphs), Some(pending)) = (self.graphs.remove(&id), self.pending.last_mut()) {
            pending.graphs = graphs;
        }
    }

    /// Frees taken blocks once the events are done.
    pub(super) fn free_after(&mut self, blocks: Vec<BlockId>, fences: Vec<Event>) {
        self.serial += 1;
        self.pending.push(PendingFree { serial: self.serial, fences, graphs: Vec::new(), blocks });
    }

    #[cold]
    fn make_idle(&mut self, arena: Arena) {
        self.flush_last_freed();
        if arena == IDLE {
            return;
        }
        let blocks = self.heap.take_all(arena);
        if !blocks.is_empty() {
            let fences = self.owners[arena as usize].stream.iter().map(|stream| stream.fence()).collect();
            self.free_after(blocks, fences);
        }
    }

    /// Starts to make all free memory idle, and returns a serial number for `is_idle_up_to`.
    pub(super) fn make_all_idle(&mut self) -> u64 {
        (0..self.owners.len() as Arena).for_each(|arena| self.make_idle(arena));
        self.serial
    }

    pub(super) fn is_idle_up_to(&self, serial: u64) -> bool {
        self.pending.iter().take_while(|pending| pending.serial <= serial).all(PendingFree::awaits_host)
    }

    /// Frees the blocks whose events are done, and returns whether there were any.
    pub(super) fn collect(&mut self) -> bool {
        let before = self.pending.len();
        for ended in self
            .pending
            .extract_if(.., |pending| !pending.is_in_a_graph() && pending.fences.iter().all(Event::has_ended))
        {
            ended.blocks.into_iter().for_each(|block| self.heap.free(block, IDLE));
        }
        self.pending.len() < before
    }
}
