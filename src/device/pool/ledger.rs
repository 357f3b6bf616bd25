//! Who has which block, and which streams must pass before a freed one is idle. Nothing here waits.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::PoolStatistics;
use super::bins::BlockId;
use super::heap::{Arena, Heap, IDLE, Tenant};
use crate::device::backend::Capture;
use crate::device::lane::Lane;
use crate::device::worker::Mark;
use crate::device::{Event, Memory};
use crate::profile;

/// The stream of an arena.
#[derive(Default)]
struct Owner {
    lane: Option<Arc<Lane>>,
    /// Its buffers, and one more until the stream itself is dropped.
    references: usize,
}

/// Blocks that will be idle once some events are done.
struct Pending {
    serial: u64,
    fences: Vec<Event>,
    /// Reached when the graphs that use the blocks have gone.
    graphs: Vec<Arc<Mark>>,
    blocks: Vec<BlockId>,
}

impl Pending {
    fn is_in_a_graph(&self) -> bool {
        !self.graphs.iter().all(|gone| gone.is_reached())
    }

    /// Whether only the host can end it, by ending a capture or destroying a graph, so that a wait might never end.
    fn awaits_host(&self) -> bool {
        self.is_in_a_graph() || self.fences.iter().any(Event::awaits_capture)
    }
}

/// The state of one pool.
pub(in crate::device) struct Ledger {
    /// For the profiler.
    name: String,
    pub(super) heap: Heap,
    pub(super) chunks: BTreeMap<usize, Memory>,
    pub(super) figures: PoolStatistics,
    /// By arena. `IDLE` has no stream, and counts the buffers that have none either.
    owners: Vec<Owner>,
    /// The other streams that use a buffer.
    guests: BTreeMap<BlockId, Vec<Arc<Lane>>>,
    /// The graphs that use a buffer, as in `Pending`.
    graphs: BTreeMap<BlockId, Vec<Arc<Mark>>>,
    pending: Vec<Pending>,
    serial: u64,
    /// The block that was freed last, with its arena. The heap has yet to hear of it, since the next buffer is often of
    /// the same size, and then needs no merge, search or split.
    aside: Option<(BlockId, Arena)>,
}

impl Ledger {
    pub(in crate::device) fn new(name: String) -> Self {
        Self {
            name,
            heap: Heap::default(),
            chunks: BTreeMap::new(),
            figures: PoolStatistics::default(),
            owners: vec![Owner { lane: None, references: 1 }],
            guests: BTreeMap::new(),
            graphs: BTreeMap::new(),
            pending: Vec::new(),
            serial: 0,
            aside: None,
        }
    }

    /// Tells the profiler that the figures have changed.
    #[inline(always)]
    pub(super) fn count(&self) {
        profile::counters("memory", |label| {
            let PoolStatistics { in_use, reserved, .. } = self.figures;
            label.name_bytes(self.name.as_bytes()).number("in_use", in_use as u64).number("reserved", reserved as u64)
        });
    }

    pub(in crate::device) fn open_arena(&mut self, lane: &Arc<Lane>) -> Arena {
        let arena = self.owners.iter().position(|owner| owner.references == 0).unwrap_or_else(|| {
            self.owners.push(Owner::default());
            self.heap.add_arena() as usize
        });
        self.owners[arena] = Owner { lane: Some(lane.clone()), references: 1 };
        arena as Arena
    }

    /// The arena's stream has been dropped. If it has no work left, the buffers that remain do not keep it alive.
    pub(in crate::device) fn close_arena(&mut self, arena: Arena) {
        let owner = &mut self.owners[arena as usize];
        let is_unneeded = |lane: &mut Arc<Lane>| !lane.is_wrapped() && matches!(lane.is_idle(), Ok(true));
        if owner.references > 1 && owner.lane.take_if(is_unneeded).is_some() {
            self.settle(arena);
        }
        self.leave_arena(arena);
    }

    /// Drops one reference to an arena. After the last, its memory goes to everyone once its stream has passed.
    #[inline]
    fn leave_arena(&mut self, arena: Arena) {
        let owner = &mut self.owners[arena as usize];
        owner.references -= 1;
        if owner.references == 0 {
            self.settle(arena);
            self.owners[arena as usize].lane = None;
        }
    }

    /// Gives the heap the block that was set aside.
    #[inline(always)]
    pub(super) fn put_back(&mut self) {
        if let Some((id, arena)) = self.aside.take() {
            self.heap.give(id, arena);
        }
    }

    /// Makes a buffer of free memory that the arena may use.
    #[inline(always)]
    pub(super) fn take(&mut self, arena: Arena, size: usize) -> Option<BlockId> {
        let block = match self.aside.take_if(|&mut (id, of)| of == arena && self.heap[id].size == size) {
            Some((id, _)) => id,
            None => self.take_from_heap(arena, size)?,
        };
        Some(self.occupy(block, arena))
    }

    #[inline(never)]
    fn take_from_heap(&mut self, arena: Arena, size: usize) -> Option<BlockId> {
        self.put_back();
        self.heap.take(arena, size).or_else(|| self.heap.take(IDLE, size))
    }

    /// As `take`, missing nothing.
    pub(super) fn search(&mut self, arena: Arena, size: usize) -> Option<BlockId> {
        self.take(arena, size).or_else(|| {
            let block = [arena, IDLE].into_iter().find_map(|from| self.heap.take_close_fit(from, size))?;
            Some(self.occupy(block, arena))
        })
    }

    #[inline(always)]
    pub(super) fn occupy(&mut self, id: BlockId, arena: Arena) -> BlockId {
        let block = &mut self.heap[id];
        block.tenant = Tenant { arena, owned: true, ..Tenant::default() };
        self.owners[arena as usize].references += 1;
        self.figures.buffers += 1;
        self.figures.in_use += block.size;
        self.figures.peak = self.figures.peak.max(self.figures.in_use);
        self.count();
        id
    }

    /// The buffer's owner has dropped it.
    #[inline]
    pub(in crate::device) fn disown(&mut self, id: BlockId) {
        self.heap[id].tenant.owned = false;
        self.free_if_unwanted(id);
    }

    /// Keeps a buffer alive and in its place until `let_go`, and gives its address.
    pub(in crate::device) fn hold(&mut self, id: BlockId) -> usize {
        let block = &mut self.heap[id];
        block.tenant.holds += 1;
        block.tenant.touched = true;
        block.address
    }

    pub(in crate::device) fn let_go(&mut self, id: BlockId) {
        self.heap[id].tenant.holds -= 1;
        self.free_if_unwanted(id);
    }

    /// Keeps a buffer in its place for the rest of its life, and gives its address.
    pub(in crate::device) fn fix(&mut self, id: BlockId) -> usize {
        let block = &mut self.heap[id];
        (block.tenant.fixed, block.tenant.touched) = (true, true);
        block.address
    }

    /// The stream that a buffer was allocated on, and then the others that use it.
    pub(in crate::device) fn lanes_of(&self, id: BlockId) -> impl Iterator<Item = &Arc<Lane>> {
        self.own_lane(id).into_iter().chain(self.guests.get(&id).into_iter().flatten())
    }

    pub(in crate::device) fn own_lane(&self, id: BlockId) -> Option<&Arc<Lane>> {
        self.owners[self.heap[id].tenant.arena as usize].lane.as_ref()
    }

    pub(in crate::device) fn add_guest(&mut self, id: BlockId, lane: &Arc<Lane>) {
        let tenant = &mut self.heap[id].tenant;
        (tenant.shared, tenant.touched) = (true, true);
        let guests = self.guests.entry(id).or_default();
        // A buffer that lives long must not keep every stream that it ever met, nor each wrapper of the same stream.
        guests.retain(|guest| !guest.wraps_same_stream(lane) && !guest.is_finished());
        guests.push(lane.clone());
    }

    /// Keeps a buffer's memory, in its place, for each graph that one of its streams is capturing.
    pub(in crate::device) fn lend_to_graphs(&mut self, id: BlockId) {
        let lend = |lane: &Arc<Lane>| {
            let gone = Arc::<Mark>::default();
            let told = gone.clone();
            lane.keep_in_graph(move || told.reach(Ok(())));
            gone
        };
        let capturing = self.lanes_of(id).filter(|lane| matches!(lane.capture(), Capture::Active(_)));
        let new: Vec<_> = capturing.map(lend).collect();
        if !new.is_empty() {
            let tenant = &mut self.heap[id].tenant;
            (tenant.shared, tenant.fixed, tenant.touched) = (true, true, true);
            let graphs = self.graphs.entry(id).or_default();
            graphs.retain(|gone| !gone.is_reached());
            graphs.extend(new);
        }
    }

    #[inline(always)]
    fn free_if_unwanted(&mut self, id: BlockId) {
        let (size, Tenant { arena, holds, owned, shared, .. }) = (self.heap[id].size, self.heap[id].tenant);
        if owned || holds > 0 {
            return;
        }
        self.figures.buffers -= 1;
        self.figures.in_use -= size;
        self.count();
        if shared {
            self.free_shared(id);
        } else {
            self.put_back();
            self.aside = Some((id, arena));
        }
        self.leave_arena(arena);
    }

    #[cold]
    fn free_shared(&mut self, id: BlockId) {
        let fences = self.lanes_of(id).map(|lane| lane.fence()).collect();
        self.guests.remove(&id);
        self.postpone(vec![id], fences);
        if let (Some(graphs), Some(pending)) = (self.graphs.remove(&id), self.pending.last_mut()) {
            pending.graphs = graphs;
        }
    }

    /// Frees taken blocks once the events are done.
    pub(super) fn postpone(&mut self, blocks: Vec<BlockId>, fences: Vec<Event>) {
        self.serial += 1;
        self.pending.push(Pending { serial: self.serial, fences, graphs: Vec::new(), blocks });
    }

    #[cold]
    fn settle(&mut self, arena: Arena) {
        self.put_back();
        if arena == IDLE {
            return;
        }
        let blocks = self.heap.take_all(arena);
        if !blocks.is_empty() {
            let fences = self.owners[arena as usize].lane.iter().map(|lane| lane.fence()).collect();
            self.postpone(blocks, fences);
        }
    }

    /// Starts to make all free memory idle, and gives a number for `is_settled`.
    pub(super) fn settle_all(&mut self) -> u64 {
        (0..self.owners.len() as Arena).for_each(|arena| self.settle(arena));
        self.serial
    }

    pub(super) fn is_settled(&self, serial: u64) -> bool {
        self.pending.iter().take_while(|pending| pending.serial <= serial).all(Pending::awaits_host)
    }

    /// Frees the blocks whose events are done, and says whether there were any.
    pub(super) fn collect(&mut self) -> bool {
        let before = self.pending.len();
        for ended in self
            .pending
            .extract_if(.., |pending| !pending.is_in_a_graph() && pending.fences.iter().all(Event::has_ended))
        {
            ended.blocks.into_iter().for_each(|block| self.heap.give(block, IDLE));
        }
        self.pending.len() < before
    }
}
