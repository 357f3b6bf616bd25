//! A second mapping of part of a shared file, which forked children inherit as a snapshot.
//!
//! A child must not inherit a shared mapping: it would see later writes, and its own would reach the parent. So just
//! before a fork, each registered range is mapped again at the same address as copy-on-write, which keeps its
//! contents and loses no concurrent write. If the file may be written again, the pages are then copied, once for all
//! children. Otherwise nothing is copied.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use rustix::fs::{FallocateFlags, fallocate};
use rustix::mm::{MapFlags, ProtFlags, mmap};
use rustix::param::page_size;

use super::fork::{ForkHooks, Inherited};
use super::map::Map;
use super::shared_file::SharedFile;

/// A range that is still shared, and that the next fork must snapshot. Its `SharedRange` keeps the mapping and
/// the descriptor valid.
struct PendingSnapshot {
    address: usize,
    size: usize,
    fd: RawFd,
    /// Where in the file the mapping starts.
    offset: usize,
    /// The parts of the file that the range's user reads.
    used: Vec<Range<usize>>,
    /// Whether the file may be written again, so that a fork must copy those parts.
    must_copy: bool,
}

static PENDING: Inherited<Vec<PendingSnapshot>> = Inherited::new(Vec::new());

/// Some bytes of a file, mapped along with the rest of their first and last pages.
pub struct SharedRange {
    map: Map,
    file: Arc<SharedFile>,
    bytes: Range<usize>,
    page_offset: usize,
    is_registered: bool,
}

impl SharedRange {
    /// Maps `bytes`, which lie within the file and are not empty.
    pub fn new(file: Arc<SharedFile>, bytes: Range<usize>) -> io::Result<Self> {
        let page_offset = bytes.start % page_size();
        let map = Map::shared_from(file.as_fd(), bytes.start - page_offset, page_offset + bytes.len())?;
        Ok(Self { map, file, bytes, page_offset, is_registered: false })
    }

    /// The address of the first byte.
    pub fn start(&self) -> *mut u8 {
        self.map.start().wrapping_add(self.page_offset)
    }

    /// From here on, forked children inherit a snapshot of the `used` parts, which are counted from `start`.
    pub fn snapshot_on_fork(&mut self, used: impl Iterator<Item = Range<usize>>) {
        let (address, size, first) = (self.map.start().expose_provenance(), self.map.size(), self.bytes.start);
        let used = used.map(|part| first + part.start..self.bytes.end.min(first + part.end)).collect();
        let pending =
            PendingSnapshot { address, size, fd: self.fd(), offset: first - self.page_offset, used, must_copy: true };
        PENDING.with_hooks(|all| all.push(pending));
        self.is_registered = true;
    }

    /// Ends `snapshot_on_fork`. False if a fork has made the mapping private, so that it no longer shows the file.
    pub fn cancel_snapshot(&mut self) -> bool {
        let address = self.map.start().addr();
        self.is_registered = false;
        PENDING.with(|all| {
            all.iter().position(|pending| pending.address == address).map(|at| all.swap_remove(at)).is_some()
        })
    }

    /// Frees the file's pages that lie wholly within the range.
    pub fn discard(self) {
        discard(&self.file, self.bytes.clone());
    }

    fn fd(&self) -> RawFd {
        self.file.as_fd().as_raw_fd()
    }
}

impl Drop for SharedRange {
    fn drop(&mut self) {
        if self.is_registered {
            self.cancel_snapshot();
        }
    }
}

/// Frees the pages of `bytes`, except for those that a snapshot needs. Nobody may write through the file again.
pub fn discard_except_snapshots(file: &SharedFile, bytes: Range<usize>) {
    let (fd, mut kept) = (file.as_fd().as_raw_fd(), Vec::new());
    PENDING.with(|all| {
        for pending in all.iter_mut().filter(|pending| pending.fd == fd) {
            pending.must_copy = false;
            kept.extend_from_slice(&pending.used);
        }
    });
    kept.sort_by_key(|range| range.start);
    let mut start = bytes.start;
    for range in kept {
        discard(file, start..range.start);
        start = range.end;
    }
    discard(file, start..bytes.end);
}

fn discard(file: &SharedFile, bytes: Range<usize>) {
    let page = page_size();
    let (start, end) = (bytes.start.next_multiple_of(page), bytes.end - bytes.end % page);
    if start < end {
        let mode = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        // Pages that were copied on write are not affected. If the kernel refuses, the memory is only freed later.
        let _ = fallocate(file, mode, start as u64, (end - start) as u64);
    }
}

impl ForkHooks for Vec<PendingSnapshot> {
    /// Makes every registered range private to this process and its future children.
    fn before_fork(&mut self) {
        for PendingSnapshot { address, size, fd, offset, used, must_copy } in self.drain(..) {
            let (start, page) = (std::ptr::with_exposed_provenance_mut::<u8>(address), page_size());
            let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::FIXED);
            // SAFETY: a range leaves this list before it is unmapped or its file is closed, and the new mapping has the
            // same size and contents.
            let remapped =
                unsafe { mmap(start.cast(), size, access, flags, BorrowedFd::borrow_raw(fd), offset as u64) };
            for part in used.into_iter().filter(|_| remapped.is_ok() && must_copy) {
                let (from, to) = (part.start - part.start % page - offset, part.end - offset);
                // SAFETY: `snapshot_on_fork` kept the part within the mapping. Exchanging a byte with itself copies its
                // page and changes nothing, even while another thread writes.
                unsafe {
                    if libc::madvise(start.add(from).cast(), to - from, libc::MADV_POPULATE_WRITE) != 0 {
                        for byte in (from..to).step_by(page).map(|at| AtomicU8::from_ptr(start.add(at))) {
                            let seen = byte.load(Relaxed);
                            let _ = byte.compare_exchange(seen, seen, Relaxed, Relaxed);
                        }
                    }
                }
            }
        }
    }
}
