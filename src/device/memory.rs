//! Memory straight from a driver. Most users want the pool's buffers instead.

use super::Device;
use super::backend::{MemoryKind, Raw};
use crate::error::{Error, Result, error};
use crate::sys::map::{HUGE_PAGE, Map};

/// Every allocation starts at a multiple of this.
pub const ALIGNMENT: usize = 256;

/// One allocation, freed on drop. No queued work may use it by then.
pub struct Allocation {
    device: Device,
    origin: Origin,
}

enum Origin {
    Kernel(Map),
    Driver(MemoryKind, Raw),
}

/// Host pages that a device can copy from directly, until this is dropped.
pub struct Pinned {
    device: Device,
    start: Raw,
}

impl Device {
    /// Device memory that no pool manages.
    pub fn allocate_raw(&self, size: usize) -> Result<Allocation> {
        Allocation::new(self, MemoryKind::Device, size)
    }

    /// Pinned host memory of exactly this size, which no pool manages.
    pub fn allocate_pinned(&self, size: usize) -> Result<Allocation> {
        Allocation::new(self, MemoryKind::Pinned, size)
    }

    /// Pins host memory that exists already.
    ///
    /// # Safety
    /// The range stays mapped until the result is dropped, and no queued work uses it by then.
    pub unsafe fn pin(&self, start: *mut u8, size: usize) -> Result<Pinned> {
        // SAFETY: the range stays mapped until the returned `Pinned` unpins it.
        let pinned = unsafe { self.backend().pin(start, size) };
        pinned.map_err(|error| error.on(format_args!("{self}: cannot pin {size} bytes")))?;
        Ok(Pinned { device: self.clone(), start: Raw(start.cast()) })
    }
}

impl Allocation {
    pub(super) fn new(device: &Device, kind: MemoryKind, size: usize) -> Result<Self> {
        let _span = crate::profile::span_with("device.allocate", |label| {
            label
                .text("device", device)
                .number("bytes", size as u64)
                .number("pinned", (kind == MemoryKind::Pinned).into())
        });
        let attempt = |size: usize| {
            if size > isize::MAX as usize {
                return Err(error!(Memory, "no memory is that large"));
            }
            let origin = match device.backend().allocate(kind, size)? {
                Some(base) => Origin::Driver(kind, Raw(base.cast())),
                None => {
                    // A pool asks for whole huge pages, which save most TLB misses in a kernel that streams through
                    // them.
                    let map = if size.is_multiple_of(HUGE_PAGE) { Map::huge(size) } else { Map::anonymous(size) };
                    Origin::Kernel(map.map_err(|cause| Error::io("mmap", &cause))?)
                }
            };
            Ok(Self { device: device.clone(), origin })
        };
        // If the driver's address is not aligned enough, allocate again with space for padding.
        let memory = attempt(size.max(1)).and_then(|memory| {
            if memory.start() == memory.base() {
                return Ok(memory);
            }
            drop(memory);
            attempt(size + ALIGNMENT)
        });
        let adjective = if kind == MemoryKind::Pinned { "pinned " } else { "" };
        memory.map_err(|error| error.on(format_args!("{device}: cannot allocate {size} bytes of {adjective}memory")))
    }

    fn base(&self) -> *mut u8 {
        match &self.origin {
            Origin::Kernel(map) => map.start(),
            Origin::Driver(_, base) => base.0.cast(),
        }
    }

    /// The first byte. The host can touch it only if it is pinned or the device is the CPU.
    pub fn start(&self) -> *mut u8 {
        self.base().map_addr(|base| base.next_multiple_of(ALIGNMENT))
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Origin::Driver(kind, base) = self.origin
            && !self.device.is_inherited()
        {
            // SAFETY: the memory came from this backend, and its owner is done with it.
            unsafe { self.device.backend().free(kind, base.0.cast()) };
        }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        if !self.device.is_inherited() {
            // SAFETY: this backend pinned the range, and its owner is done with it.
            unsafe { self.device.backend().unpin(self.start.0.cast()) };
        }
    }
}
