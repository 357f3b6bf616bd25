//! Memory that comes straight from the kernel.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::{self, NonNull};

use super::{fault, fork};

/// The size of a huge page, where the kernel has the usual ones.
pub const HUGE_PAGE: usize = 2 << 20;

/// A readable and writable range of pages, unmapped on drop.
#[derive(Debug)]
pub struct Map {
    start: NonNull<u8>,
    size: usize,
    /// Set if children do not inherit the range: whatever a child has at that address is not ours to unmap.
    only_in_epoch: Option<u32>,
}

// SAFETY: a `Map` only owns the range. Those who use its address answer for their accesses.
unsafe impl Send for Map {}
// SAFETY: as above.
unsafe impl Sync for Map {}

impl Map {
    /// Zeroed private memory, which takes room only once it is touched.
    pub fn anonymous(size: usize) -> io::Result<Self> {
        Self::new(size, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0)
    }

    /// As `anonymous`, on huge pages where the kernel has them. The size is rounded up to whole huge pages.
    pub fn huge(size: usize) -> io::Result<Self> {
        let size = size.checked_next_multiple_of(HUGE_PAGE).ok_or(io::ErrorKind::OutOfMemory)?;
        let mut map = Self::anonymous(size.checked_add(HUGE_PAGE).ok_or(io::ErrorKind::OutOfMemory)?)?;
        let lead = map.start.align_offset(HUGE_PAGE);
        // SAFETY: both ends lie within the range just mapped, which nothing else has seen.
        unsafe {
            libc::munmap(map.start().cast(), lead);
            map.start = map.start.add(lead);
            map.size = size;
            libc::munmap(map.start().add(size).cast(), HUGE_PAGE - lead);
        }
        map.advise(libc::MADV_HUGEPAGE);
        Ok(map)
    }

    /// The first `size` bytes of a file, shared with other processes and left out of forked children.
    pub fn shared(file: BorrowedFd<'_>, size: usize) -> io::Result<Self> {
        Self::shared_from(file, 0, size)
    }

    /// As `shared`, from an offset that is a multiple of the page size.
    pub(super) fn shared_from(file: BorrowedFd<'_>, offset: usize, size: usize) -> io::Result<Self> {
        let mut map = Self::new(size, libc::MAP_SHARED, file.as_raw_fd(), offset as libc::off_t)?;
        map.advise(libc::MADV_DONTFORK);
        map.only_in_epoch = Some(fork::epoch());
        Ok(map)
    }

    fn new(size: usize, flags: i32, fd: i32, offset: libc::off_t) -> io::Result<Self> {
        fault::check("sys.map")?;
        // SAFETY: the kernel chooses the address, so nothing that exists is replaced.
        let start = unsafe { libc::mmap(ptr::null_mut(), size, libc::PROT_READ | libc::PROT_WRITE, flags, fd, offset) };
        match NonNull::new(start.cast()) {
            Some(mapped) if start != libc::MAP_FAILED => Ok(Self { start: mapped, size, only_in_epoch: None }),
            _ => Err(io::Error::last_os_error()),
        }
    }

    fn advise(&self, advice: i32) {
        // SAFETY: the range is ours, and none of our advice changes its contents. The kernel is free to refuse.
        unsafe { libc::madvise(self.start().cast(), self.size, advice) };
    }

    /// The first byte.
    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    /// In bytes.
    pub fn size(&self) -> usize {
        self.size
    }
}

impl Drop for Map {
    fn drop(&mut self) {
        if self.only_in_epoch.is_none_or(|epoch| epoch == fork::epoch()) {
            // SAFETY: the range is ours, and this is its one unmapping.
            unsafe { libc::munmap(self.start().cast(), self.size) };
        }
    }
}
