//! Memory that the kernel leaves out of a forked child, such as a driver's pinned pages, given to it as a copy.
//!
//! The pages cannot be remapped in the parent, where a device or another process is using them. So they are copied just
//! before each fork, and the child moves the copy to their address.

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::fork::Inherited;
use super::shared_range::page_size;

/// Whole pages, which their `ForkCopy` keeps readable.
pub(super) struct Pages {
    id: u64,
    address: usize,
    size: usize,
    /// The copy's address, during a fork.
    copy: Option<usize>,
}

pub(super) static REGISTERED: Inherited<Vec<Pages>> = Inherited::new(Vec::new());

/// While it lives, each forked child can read a range at the same address, with the bytes that it had at the fork.
pub struct ForkCopy(u64);

impl ForkCopy {
    /// # Safety
    /// The `size` bytes at `start` stay readable until the result is dropped.
    pub unsafe fn new(start: *const u8, size: usize) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (id, page) = (NEXT_ID.fetch_add(1, Relaxed), page_size());
        if size > 0 {
            let lead = start.addr() % page;
            let (address, size) = (start.expose_provenance() - lead, (lead + size).next_multiple_of(page));
            REGISTERED.with(|all| all.push(Pages { id, address, size, copy: None }));
        }
        Self(id)
    }
}

impl Drop for ForkCopy {
    fn drop(&mut self) {
        REGISTERED.with(|all| all.iter().rposition(|pages| pages.id == self.0).map(|at| all.swap_remove(at)));
    }
}

fn pointer(address: usize) -> *mut c_void {
    ptr::with_exposed_provenance_mut(address)
}

/// Whether every page of a range is mapped.
pub fn is_mapped(start: *const u8, size: usize) -> bool {
    let lead = start.addr() % page_size();
    // SAFETY: with `MS_ASYNC` the call only looks the range up, and reads and writes none of it.
    size == 0 || unsafe { libc::msync(start.wrapping_sub(lead).cast_mut().cast(), lead + size, libc::MS_ASYNC) } == 0
}

pub(super) fn before_fork(all: &mut [Pages]) {
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    for pages in all {
        // SAFETY: registered pages are readable, and the copy is a new mapping of the same size.
        unsafe {
            let copy = libc::mmap(ptr::null_mut(), pages.size, access, flags, -1, 0);
            if copy != libc::MAP_FAILED {
                pages.copy = Some(libc::memcpy(copy, pointer(pages.address), pages.size).expose_provenance());
            }
        }
    }
}

pub(super) fn in_parent(all: &mut [Pages]) {
    for pages in all {
        if let Some(copy) = pages.copy.take() {
            // SAFETY: `before_fork` made this mapping, and nothing in this process refers to it.
            unsafe { libc::munmap(pointer(copy), pages.size) };
        }
    }
}

/// Afterwards the ranges are ordinary memory, which this process's own children inherit.
pub(super) fn in_child(all: &mut Vec<Pages>) {
    for Pages { address, size, copy, .. } in all.drain(..) {
        let (place, Some(copy)) = (pointer(address), copy.map(pointer)) else { continue };
        // SAFETY: `before_fork` made the copy. It replaces only pages that the fork left out, or copies of them. A range
        // that is all mapped is left alone, since its pages may hold other objects too.
        unsafe {
            if is_mapped(place.cast(), size) {
                libc::munmap(copy, size);
            } else {
                libc::mremap(copy, size, size, libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED, place);
            }
        }
    }
}
