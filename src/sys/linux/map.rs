//! Memory mappings.

use std::ffi::c_void;
use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};

use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};

use super::fork;
use crate::sys::fault;

/// The size of a huge page, where the kernel has the usual ones.
pub const HUGE_PAGE: usize = 2 << 20;

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// A range of pages, unmapped on drop.
#[derive(Debug)]
pub struct Map {
    start: NonNull<u8>,
    size: usize,
    /// Set if children do not inherit the range: whatever a child has at that address is not ours to unmap.
    only_in_epoch: Option<u32>,
}

// SAFETY: any thread may unmap the range, and a `Map` itself never reads or writes it.
unsafe impl Send for Map {}
// SAFETY: a shared `Map` gives out only a raw pointer and a size.
unsafe impl Sync for Map {}

impl Map {
    /// Zeroed private memory, which takes physical pages only when it is touched.
    pub fn anonymous(size: usize) -> io::Result<Self> {
        // SAFETY: the kernel chooses the address, so no existing mapping is replaced.
        Self::new(size, || unsafe { mmap_anonymous(ptr::null_mut(), size, READ_WRITE, MapFlags::PRIVATE) })
    }

    /// As `anonymous`, on huge pages where the kernel has them. The size is rounded up to whole huge pages.
    pub fn huge(size: usize) -> io::Result<Self> {
        let size = size.checked_next_multiple_of(HUGE_PAGE).ok_or(io::ErrorKind::OutOfMemory)?;
        let mut map = Self::anonymous(size.checked_add(HUGE_PAGE).ok_or(io::ErrorKind::OutOfMemory)?)?;
        let padding = map.start.align_offset(HUGE_PAGE);
        // SAFETY: both ends lie within the range just mapped, which nothing else has seen.
        unsafe {
            let _ = munmap(map.start().cast(), padding);
            map.start = map.start.add(padding);
            map.size = size;
            let _ = munmap(map.start().add(size).cast(), HUGE_PAGE - padding);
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
        // SAFETY: the kernel chooses the address, so no existing mapping is replaced.
        let call = || unsafe { mmap(ptr::null_mut(), size, READ_WRITE, MapFlags::SHARED, file, offset as u64) };
        let mut map = Self::new(size, call)?;
        map.advise(libc::MADV_DONTFORK);
        map.only_in_epoch = Some(fork::epoch());
        Ok(map)
    }

    /// The first `size` bytes of a file, which cannot be written. Reading past the file's present end raises SIGBUS.
    #[cfg(feature = "eager")]
    pub(super) fn read_only(file: BorrowedFd<'_>, size: usize) -> io::Result<Self> {
        // SAFETY: the kernel chooses the address, so no existing mapping is replaced.
        Self::new(size, || unsafe { mmap(ptr::null_mut(), size, ProtFlags::READ, MapFlags::PRIVATE, file, 0) })
    }

    fn new(size: usize, call: impl FnOnce() -> rustix::io::Result<*mut c_void>) -> io::Result<Self> {
        fault::check("sys.map")?;
        let start = NonNull::new(call()?.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(Self { start, size, only_in_epoch: None })
    }

    /// Takes back a mapping whose `Map` was forgotten.
    ///
    /// # Safety
    /// `start` and `size` are those of a forgotten anonymous `Map`, and nothing else will unmap it.
    pub(in crate::sys) unsafe fn from_raw(start: NonNull<u8>, size: usize) -> Self {
        Self { start, size, only_in_epoch: None }
    }

    fn advise(&self, advice: i32) {
        // SAFETY: this `Map` owns the range, and neither `MADV_HUGEPAGE` nor `MADV_DONTFORK` changes its contents.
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
            // SAFETY: this `Map` owns the range, which is mapped in this process and is unmapped only here.
            let _ = unsafe { munmap(self.start().cast(), self.size) };
        }
    }
}
