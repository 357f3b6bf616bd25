//! Gives a forked child a copy of memory that the kernel leaves out of it, such as a driver's pinned pages.
//!
//! The pages cannot be remapped in the parent, where a device or another process is using them. So they are copied just
//! before each fork, and the child moves the copy to their address.

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::mm::{MapFlags, MsyncFlags, ProtFlags, mmap_anonymous, msync, munmap};
use rustix::param::page_size;

use super::fork::{ForkHooks, Inherited};

/// Whole pages, which their `ForkCopy` keeps readable.
struct Pages {
    id: u64,
    address: usize,
    size: usize,
    /// The copy's address, during a fork.
    copy: Option<usize>,
}

static REGISTERED: Inherited<Vec<Pages>> = Inherited::new(Vec::new());

/// While it lives, each forked child can read a range at the same address, with the bytes that it had at the fork.
pub struct ForkCopy(u64);

impl ForkCopy {
    /// # Safety
    /// The `size` bytes at `start` stay readable until the result is dropped.
    pub unsafe fn new(start: *const u8, size: usize) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (id, page) = (NEXT_ID.fetch_add(1, Relaxed), page_size());
        if size > 0 {
            let page_offset = start.addr() % page;
            let (address, size) =
                (start.expose_provenance() - page_offset, (page_offset + size).next_multiple_of(page));
            REGISTERED.with_hooks(|all| all.push(Pages { id, address, size, copy: None }));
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
    let page_offset = start.addr() % page_size();
    let first_page = start.wrapping_sub(page_offset).cast_mut().cast();
    // SAFETY: with `MS_ASYNC` the call only looks the range up, and reads and writes none of it.
    size == 0 || unsafe { msync(first_page, page_offset + size, MsyncFlags::ASYNC) }.is_ok()
}

impl ForkHooks for Vec<Pages> {
    fn before_fork(&mut self) {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        for pages in self {
            // SAFETY: registered pages are readable, and the copy is a new mapping of the same size.
            unsafe {
                if let Ok(copy) = mmap_anonymous(ptr::null_mut(), pages.size, access, MapFlags::PRIVATE) {
                    pages.copy = Some(libc::memcpy(copy, pointer(pages.address), pages.size).expose_provenance());
                }
            }
        }
    }

    fn in_parent(&mut self) {
        for pages in self {
            if let Some(copy) = pages.copy.take() {
                // SAFETY: `before_fork` made this mapping, and nothing in this process refers to it.
                let _ = unsafe { munmap(pointer(copy), pages.size) };
            }
        }
    }

    /// Afterwards the ranges are ordinary memory, which this process's own children inherit.
    fn in_child(&mut self) {
        for Pages { address, size, copy, .. } in self.drain(..) {
            let (original, Some(copy)) = (pointer(address), copy.map(pointer)) else { continue };
            // SAFETY: `before_fork` made the copy. It replaces only pages that the fork left out, or copies of them. A
            // range that is all mapped is left alone, since its pages may hold other objects too.
            unsafe {
                if is_mapped(original.cast(), size) {
                    let _ = munmap(copy, size);
                } else {
                    libc::mremap(copy, size, size, libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED, original);
                }
            }
        }
    }
}
