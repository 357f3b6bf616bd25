//! The table's slots, and a lock-free stack of the free ones. A slot's memory is never unmapped.

use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, Ordering::*};

use super::contents::Contents;
use crate::error::{Error, Result, bail};
use crate::sys::map::Map;

pub(super) const INDEX_BITS: u32 = 26;
pub(super) const INDEX_MASK: u64 = (1 << INDEX_BITS) - 1;
/// The low bits of `Slot::lease` that hold `IDLE` or `BUSY`. They are 0 if the object is not leased.
pub(super) const LEASE_BITS: u32 = 2;

/// One cache line, to avoid false sharing between a producer's and a consumer's handles. An unused slot is all zeroes.
#[repr(align(64))]
pub(super) struct Slot {
    pub state: AtomicU64,
    /// While the slot is free, this holds the next free slot's index plus one, above `LEASE_BITS`.
    pub lease: AtomicU32,
    pub epoch: AtomicU32,
    pub contents: Contents,
}

const _: () = assert!(size_of::<Slot>() == 64);

const CHUNK_SLOTS: usize = 1 << 14;
static CHUNKS: [AtomicPtr<Slot>; (1 << INDEX_BITS) / CHUNK_SLOTS] = [const { AtomicPtr::new(ptr::null_mut()) }; _];
static NEVER_USED: AtomicU64 = AtomicU64::new(0);
/// A Treiber stack of free slots. The high half counts changes, against ABA, and the low half is the top's index plus
/// one.
static FREE: AtomicU64 = AtomicU64::new(0);

/// The slot of a handle or of an index, if there is one.
#[inline(always)]
pub(super) fn slot_of(handle: u64) -> Option<&'static Slot> {
    let index = (handle & INDEX_MASK) as usize;
    let chunk = CHUNKS[index / CHUNK_SLOTS].load(Acquire);
    // SAFETY: a published chunk has `CHUNK_SLOTS` slots, and is never unmapped.
    (!chunk.is_null()).then(|| unsafe { &*chunk.add(index % CHUNK_SLOTS) })
}

#[inline(always)]
fn with_top(stack: u64, top: u32) -> u64 {
    (stack >> 32).wrapping_add(1) << 32 | u64::from(top)
}

/// A free slot, with its index.
#[inline(always)]
pub(super) fn allocate() -> Result<(u64, &'static Slot)> {
    let mut stack = FREE.load(Acquire);
    while let Some(index) = (stack & u64::from(u32::MAX)).checked_sub(1) {
        let slot = slot_of(index).expect("a freed slot exists");
        let next = slot.lease.load(Relaxed) >> LEASE_BITS;
        match FREE.compare_exchange_weak(stack, with_top(stack, next), Acquire, Acquire) {
            Ok(_) => return Ok((index, slot)),
            Err(now) => stack = now,
        }
    }
    let index = never_used()?;
    Ok((index, slot_of(index).expect("its chunk is mapped")))
}

#[cold]
fn never_used() -> Result<u64> {
    let count = NEVER_USED.fetch_add(1, Relaxed);
    if count > INDEX_MASK {
        bail!(Limit, "all {} handles are in use; release those that are no longer needed", INDEX_MASK + 1);
    }
    // Swapping two bits keeps consecutive slots out of the pair of lines that processors fetch together.
    let index = count & !0x21 | (count & 1) << 5 | (count >> 5) & 1;
    let chunk = &CHUNKS[index as usize / CHUNK_SLOTS];
    if chunk.load(Acquire).is_null() {
        let map = Map::anonymous(CHUNK_SLOTS * size_of::<Slot>());
        let map = map.map_err(|cause| Error::io("cannot grow the table of handles", &cause))?;
        if chunk.compare_exchange(ptr::null_mut(), map.start().cast(), AcqRel, Acquire).is_ok() {
            std::mem::forget(map);
        }
    }
    Ok(index)
}

#[inline(always)]
pub(super) fn free(index: u64, slot: &Slot) {
    let _ = FREE.fetch_update(Release, Relaxed, |stack| {
        slot.lease.store((stack as u32) << LEASE_BITS, Relaxed);
        Some(with_top(stack, index as u32 + 1))
    });
}
