//! A second mapping of part of a shared file, which forked children inherit as a snapshot.
//!
//! A child must not inherit a shared mapping: it would see later writes, and its own would reach the parent. So just
//! before a fork, each range that is *lent* is mapped again at the same address as copy-on-write, which keeps its
//! contents and loses no concurrent write. If the file may be written again, the pages are then copied, once for all
//! children. Otherwise nothing is copied.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use super::fork::Inherited;
use super::map::Map;
use super::shared_file::SharedFile;

/// A lent range that is still shared. Its `SharedRange` keeps the mapping and the descriptor valid.
pub(super) struct Lent {
    address: usize,
    size: usize,
    fd: RawFd,
    /// Where in the file the mapping starts.
    offset: usize,
    /// The parts of the file that the borrower reads.
    used: Vec<Range<usize>>,
    /// Whether the file may be written again, so that a fork must copy those parts.
    must_copy: bool,
}

pub(super) static LENT: Inherited<Vec<Lent>> = Inherited::new(Vec::new());

pub(super) fn page_size() -> usize {
    // SAFETY: the call takes no pointers.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Some bytes of a file, mapped along with the rest of their first and last pages.
pub struct SharedRange {
    map: Map,
    file: Arc<SharedFile>,
    bytes: Range<usize>,
    lead: usize,
    is_lent: bool,
}

impl SharedRange {
    /// Maps `bytes`, which lie within the file and are not empty.
    pub fn new(file: Arc<SharedFile>, bytes: Range<usize>) -> io::Result<Self> {
        let lead = bytes.start % page_size();
        let map = Map::shared_from(file.as_fd(), bytes.start - lead, lead + bytes.len())?;
        Ok(Self { map, file, bytes, lead, is_lent: false })
    }

    /// The address of the first byte.
    pub fn start(&self) -> *mut u8 {
        self.map.start().wrapping_add(self.lead)
    }

    /// From here on, forked children inherit a snapshot of the `used` parts, which are counted from `start`.
    pub fn snapshot_on_fork(&mut self, used: impl Iterator<Item = Range<usize>>) {
        let (address, size, first) = (self.map.start().expose_provenance(), self.map.size(), self.bytes.start);
        let used = used.map(|part| first + part.start..self.bytes.end.min(first + part.end)).collect();
        let lent = Lent { address, size, fd: self.fd(), offset: first - self.lead, used, must_copy: true };
        LENT.with(|all| all.push(lent));
        self.is_lent = true;
    }

    /// Ends `snapshot_on_fork`. False if a fork has made the mapping private, so that it does not show the file any more.
    pub fn cancel_snapshot(&mut self) -> bool {
        let address = self.map.start().addr();
        self.is_lent = false;
        LENT.with(|all| all.iter().position(|lent| lent.address == address).map(|at| all.swap_remove(at)).is_some())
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
        if self.is_lent {
            self.cancel_snapshot();
        }
    }
}

/// Frees the pages of `bytes`, except for the used parts of lent ranges. Nobody may write through the file again.
pub fn discard_except_snapshots(file: &SharedFile, bytes: Range<usize>) {
    let (fd, mut kept) = (file.as_fd().as_raw_fd(), Vec::new());
    LENT.with(|all| {
        for lent in all.iter_mut().filter(|lent| lent.fd == fd) {
            lent.must_copy = false;
            kept.extend_from_slice(&lent.used);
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
        let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
        // SAFETY: the call takes no pointers, and pages that were copied on write are not the file's. A kernel that
        // refuses only keeps the memory for longer.
        unsafe { libc::fallocate(file.as_fd().as_raw_fd(), mode, start as _, (end - start) as _) };
    }
}

/// Makes every lent range private to this process and its future children.
pub(super) fn before_fork(all: &mut Vec<Lent>) {
    for Lent { address, size, fd, offset, used, must_copy } in all.drain(..) {
        let (start, page) = (std::ptr::with_exposed_provenance_mut::<u8>(address), page_size());
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_FIXED);
        // SAFETY: a range leaves `LENT` before it is unmapped, and the new mapping has the same size and contents.
        let is_private = unsafe { libc::mmap(start.cast(), size, access, flags, fd, offset as _) } != libc::MAP_FAILED;
        for part in used.into_iter().filter(|_| is_private && must_copy) {
            let (from, to) = (part.start - part.start % page - offset, part.end - offset);
            // SAFETY: `snapshot_on_fork` kept the part within the mapping. Exchanging a byte with itself changes nothing, even
            // beside another thread's writes, and copies its page.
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
