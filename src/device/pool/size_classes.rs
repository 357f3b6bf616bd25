//! The free lists of a TLSF (two-level segregated fit) allocator: sixteen size classes for each power of two, and two
//! levels of bitmap that find a non-empty class in constant time.

use crate::device::ALIGNMENT;

/// The index of a block in a heap.
pub(in crate::device) type BlockId = u32;
pub(super) const NONE: BlockId = BlockId::MAX;

const STEP_BITS: u32 = 4;
const WORDS: usize = 14;

/// Never decreases as the size grows, so every block of a later class is larger.
#[inline]
pub(super) fn class_of(size: usize) -> usize {
    let units = size / ALIGNMENT;
    let shift = (units | 1 << STEP_BITS).ilog2() - STEP_BITS;
    ((shift as usize) << STEP_BITS) + (units >> shift)
}

/// The first block of each class's list.
pub(super) struct FreeLists {
    /// Which words of `occupied` are not zero.
    summary: u64,
    occupied: [u64; WORDS],
    first: [BlockId; WORDS * 64],
}

impl Default for FreeLists {
    fn default() -> Self {
        Self { summary: 0, occupied: [0; _], first: [NONE; _] }
    }
}

impl FreeLists {
    #[inline]
    pub(super) fn first(&self, class: usize) -> BlockId {
        self.first[class]
    }

    #[inline]
    pub(super) fn set_first(&mut self, class: usize, block: BlockId) {
        self.first[class] = block;
        let word = &mut self.occupied[class / 64];
        *word = *word & !(1 << (class % 64)) | u64::from(block != NONE) << (class % 64);
        self.summary = self.summary & !(1 << (class / 64)) | u64::from(*word != 0) << (class / 64);
    }

    /// The first class after this one that has a block.
    #[inline]
    pub(super) fn next_after(&self, class: usize) -> Option<usize> {
        let (mut word, mut bits) = (class / 64, self.occupied[class / 64] & (!1 << (class % 64)));
        if bits == 0 {
            word = (self.summary & (!1 << word)).trailing_zeros() as usize;
            bits = *self.occupied.get(word)?;
        }
        Some(word * 64 + bits.trailing_zeros() as usize)
    }
}
