//! A TLSF allocator of address ranges, which splits and merges them in constant time. It keeps its metadata apart, so
//! it never touches the memory itself, and it calls no driver.
//!
//! Each free block is in an arena. No work uses the blocks of [`IDLE`]. Work on a stream may still use the blocks of
//! that stream's arena, so only later work on the same stream can have them.

use std::iter;
use std::ops::{Index, IndexMut};

use super::size_classes::{BlockId, FreeLists, NONE, class_of};

pub(in crate::device) type Arena = u32;
pub(in crate::device) const IDLE: Arena = 0;

/// What the pool knows of a buffer.
#[derive(Clone, Copy, Default)]
pub(super) struct BufferState {
    /// The arena of the stream that it was allocated on.
    pub arena: Arena,
    /// How many `Address`es of it exist.
    pub holds: u32,
    /// Its buffer has not been dropped.
    pub owned: bool,
    /// Its address has been given out for the rest of its life, so it cannot move.
    pub fixed: bool,
    /// Streams other than its own use it.
    pub shared: bool,
    /// It has been used since a move of it was planned.
    pub touched: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Block {
    pub address: usize,
    /// 0 while this entry is spare.
    pub size: usize,
    /// Its neighbours in its chunk.
    before: BlockId,
    after: BlockId,
    /// Its arena, if it is free.
    pub free_in: Option<Arena>,
    /// Its neighbours in its class's list, if it is free.
    previous: BlockId,
    next: BlockId,
    pub buffer: BufferState,
}

pub(super) struct Heap {
    blocks: Vec<Block>,
    spare: Vec<BlockId>,
    arenas: Vec<FreeLists>,
}

impl Default for Heap {
    fn default() -> Self {
        Self { blocks: Vec::new(), spare: Vec::new(), arenas: vec![FreeLists::default()] }
    }
}

impl Heap {
    pub(super) fn add_arena(&mut self) -> Arena {
        self.arenas.push(FreeLists::default());
        self.arenas.len() as Arena - 1
    }

    /// Adds a chunk as one block, which is taken.
    pub(super) fn add_chunk(&mut self, address: usize, size: usize) -> BlockId {
        self.add_block(address, size, NONE, NONE)
    }

    /// Forgets each chunk that is one idle block, and gives their addresses and sizes.
    pub(super) fn remove_idle_chunks(&mut self) -> Vec<(usize, usize)> {
        let whole = |&id: &BlockId| self[id].before == NONE && self[id].after == NONE;
        let chunks: Vec<_> = self.free_blocks(IDLE).filter(whole).collect();
        let remove = |id| {
            let Block { address, size, .. } = self[id];
            self.unlink_free(id);
            self.remove_block(id);
            (address, size)
        };
        chunks.into_iter().map(remove).collect()
    }

    /// Takes `size` bytes from a free block of the arena, by TLSF's good fit: nearly the smallest block that is large
    /// enough.
    #[inline]
    pub(super) fn take(&mut self, arena: Arena, size: usize) -> Option<BlockId> {
        let (free_lists, class) = (&self.arenas[arena as usize], class_of(size));
        let same_class = free_lists.first(class);
        let id = if same_class != NONE && self[same_class].size >= size {
            same_class
        } else {
            free_lists.first(free_lists.next_after(class)?)
        };
        self.carve(id, size);
        Some(id)
    }

    /// Searches the whole list of the size's own class, of which `take` checks only the first block.
    pub(super) fn take_close_fit(&mut self, arena: Arena, size: usize) -> Option<BlockId> {
        let id = self.list(arena, class_of(size)).find(|&id| self[id].size >= size)?;
        self.carve(id, size);
        Some(id)
    }

    /// Takes the first `size` bytes of a free block, which keep its id. Gives the free block of the rest, if any.
    #[inline]
    pub(super) fn carve(&mut self, id: BlockId, size: usize) -> Option<BlockId> {
        let arena = self.unlink_free(id);
        let rest = self.split(id, size)?;
        self.link_free(rest, arena);
        Some(rest)
    }

    /// Cuts a taken block down to `size`, and gives the rest as another taken block.
    #[inline]
    pub(super) fn split(&mut self, id: BlockId, size: usize) -> Option<BlockId> {
        let Block { address, size: whole, after, .. } = self[id];
        let rest = (whole > size).then(|| self.add_block(address + size, whole - size, id, after))?;
        (self[id].size, self[id].after) = (size, rest);
        if after != NONE {
            self[after].before = rest;
        }
        Some(rest)
    }

    /// Frees a taken block, and merges it with the neighbours that its arena may use.
    #[inline]
    pub(super) fn free(&mut self, mut id: BlockId, arena: Arena) {
        let joins =
            |heap: &Self, id| id != NONE && heap[id].free_in.is_some_and(|other| other == arena || other == IDLE);
        self[id].buffer = BufferState::default();
        while joins(self, self[id].after) {
            self.unlink_free(self[id].after);
            self.absorb_next(id);
        }
        while joins(self, self[id].before) {
            id = self[id].before;
            self.unlink_free(id);
            self.absorb_next(id);
        }
        self.link_free(id, arena);
    }

    /// Takes every free block of an arena.
    pub(super) fn take_all(&mut self, arena: Arena) -> Vec<BlockId> {
        let blocks: Vec<_> = self.free_blocks(arena).collect();
        blocks.iter().for_each(|&id| _ = self.unlink_free(id));
        blocks
    }

    /// Swaps the addresses of two taken blocks of one size. Each keeps its id and its buffer.
    pub(super) fn exchange(&mut self, a: BlockId, b: BlockId) {
        let swapped = |id| [(a, b), (b, a)].iter().find(|pair| pair.0 == id).map_or(id, |pair| pair.1);
        for (id, place) in [(a, self[b]), (b, self[a])] {
            let (before, after) = (swapped(place.before), swapped(place.after));
            self[id] = Block { address: place.address, before, after, ..self[id] };
            if before != NONE {
                self[before].after = id;
            }
            if after != NONE {
                self[after].before = id;
            }
        }
    }

    /// The blocks of each chunk, in order of address.
    pub(super) fn chunks(&self) -> Vec<Vec<BlockId>> {
        let firsts = (0..self.blocks.len() as BlockId).filter(|&id| self[id].size != 0 && self[id].before == NONE);
        firsts.map(|first| chain(first, |id| self[id].after).collect()).collect()
    }

    pub(super) fn largest_free_block(&self) -> usize {
        let largest_in = |arena| self.classes(arena).last().into_iter().flat_map(move |class| self.list(arena, class));
        (0..self.arenas.len() as Arena).flat_map(largest_in).map(|id| self[id].size).max().unwrap_or(0)
    }

    fn classes(&self, arena: Arena) -> impl Iterator<Item = usize> {
        let free_lists = &self.arenas[arena as usize];
        iter::successors(free_lists.next_after(0), |&class| free_lists.next_after(class))
    }

    fn list(&self, arena: Arena, class: usize) -> impl Iterator<Item = BlockId> {
        chain(self.arenas[arena as usize].first(class), |id| self[id].next)
    }

    fn free_blocks(&self, arena: Arena) -> impl Iterator<Item = BlockId> {
        self.classes(arena).flat_map(move |class| self.list(arena, class))
    }

    #[inline]
    fn link_free(&mut self, id: BlockId, arena: Arena) {
        let class = class_of(self[id].size);
        let free_lists = &mut self.arenas[arena as usize];
        let next = free_lists.first(class);
        free_lists.set_first(class, id);
        let block = &mut self[id];
        (block.free_in, block.previous, block.next) = (Some(arena), NONE, next);
        if next != NONE {
            self[next].previous = id;
        }
    }

    #[inline]
    fn unlink_free(&mut self, id: BlockId) -> Arena {
        let Block { size, previous, next, .. } = self[id];
        let arena = self[id].free_in.take().expect("only free blocks are listed");
        if previous == NONE {
            self.arenas[arena as usize].set_first(class_of(size), next);
        } else {
            self[previous].next = next;
        }
        if next != NONE {
            self[next].previous = previous;
        }
        arena
    }

    #[inline]
    fn absorb_next(&mut self, id: BlockId) {
        let next = self[id].after;
        let Block { size, after, .. } = self[next];
        self[id].size += size;
        self[id].after = after;
        if after != NONE {
            self[after].before = id;
        }
        self.remove_block(next);
    }

    #[inline]
    fn add_block(&mut self, address: usize, size: usize, before: BlockId, after: BlockId) -> BlockId {
        let buffer = BufferState::default();
        let block = Block { address, size, before, after, free_in: None, previous: NONE, next: NONE, buffer };
        let Some(id) = self.spare.pop() else {
            self.blocks.push(block);
            return self.blocks.len() as BlockId - 1;
        };
        self[id] = block;
        id
    }

    #[inline]
    fn remove_block(&mut self, id: BlockId) {
        self[id].size = 0;
        self.spare.push(id);
    }
}

fn chain(first: BlockId, next: impl Fn(BlockId) -> BlockId) -> impl Iterator<Item = BlockId> {
    let real = |id: BlockId| (id != NONE).then_some(id);
    iter::successors(real(first), move |&id| real(next(id)))
}

impl Index<BlockId> for Heap {
    type Output = Block;
    #[inline]
    fn index(&self, id: BlockId) -> &Block {
        &self.blocks[id as usize]
    }
}

impl IndexMut<BlockId> for Heap {
    #[inline]
    fn index_mut(&mut self, id: BlockId) -> &mut Block {
        &mut self.blocks[id as usize]
    }
}
