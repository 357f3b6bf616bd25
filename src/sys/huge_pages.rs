//! An allocator for tables that are read at random, where a TLB miss costs as much as the read.

use std::alloc::Layout;
use std::ptr::NonNull;

use allocator_api2::alloc::{AllocError, Allocator, Global};

use super::map::{HUGE_PAGE, Map};

/// Maps blocks of at least one huge page on huge pages, and takes smaller ones from the heap.
#[derive(Clone, Copy, Debug, Default)]
pub struct HugePageAllocator;

fn is_large(layout: Layout) -> bool {
    layout.size() >= HUGE_PAGE && layout.align() <= HUGE_PAGE
}

// SAFETY: a block stays valid until it is deallocated, and its layout tells whether it was mapped or is on the heap.
unsafe impl Allocator for HugePageAllocator {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        if !is_large(layout) {
            return Global.allocate(layout);
        }
        let map = std::mem::ManuallyDrop::new(Map::huge(layout.size()).map_err(|_| AllocError)?);
        Ok(NonNull::slice_from_raw_parts(NonNull::new(map.start()).ok_or(AllocError)?, layout.size()))
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        // SAFETY: `allocate` returned this block for this layout, so a large one is a forgotten `Map::huge`.
        unsafe {
            if is_large(layout) {
                drop(Map::from_raw(start, layout.size().next_multiple_of(HUGE_PAGE)));
            } else {
                Global.deallocate(start, layout);
            }
        }
    }
}
