//! The memory behind tensors.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::channel::Core;
use super::failure::Failure;
use super::site::Site;
use crate::device::{Address, Buffer, Wait};
use crate::error::{Error, Result};
use crate::sys::{fallible, memory};

const INLINE_BYTES: usize = 64;
/// A tensor up to this size that comes from the host keeps its value there, whatever its device.
pub(super) const HOST_VALUE_BYTES: usize = 256;
/// Host memory up to this size comes from `malloc`, which never waits, and the rest from the pool.
pub(super) const HEAP_BYTES: usize = 64 << 10;
const CACHE_LINE: usize = 64;
/// From this size on, the time to ask whether the machine has room is nothing beside the time to fill it.
const DOUBTFUL_BYTES: usize = 256 << 20;

/// Keeps memory that is not ours alive, and gives it back when the last clone is dropped.
pub(super) type Keeper = Arc<dyn Send + Sync>;

#[derive(Default)]
pub(super) enum Owner {
    #[default]
    Nobody,
    Heap(#[allow(dead_code)] Vec<u8>),
    Pool(Buffer),
    Foreign(Keeper),
}

/// A range of memory. `start` is null while there is none, and for a device's buffer, which may move.
pub(super) struct Memory {
    pub(super) start: *mut u8,
    pub(super) owner: Owner,
}

impl Default for Memory {
    fn default() -> Self {
        Self { start: ptr::null_mut(), owner: Owner::Nobody }
    }
}

impl Memory {
    pub(super) fn on_host(core: &Core, size: usize) -> Result<Self> {
        if size <= HEAP_BYTES {
            let mut heap = fallible::with_capacity::<u8>(size + CACHE_LINE)?;
            let start = heap.as_mut_ptr().map_addr(|start| start.next_multiple_of(CACHE_LINE));
            return Ok(Self { start, owner: Owner::Heap(heap) });
        }
        if size >= DOUBTFUL_BYTES
            && size > core.host.device().pool(crate::device::MemoryKind::Device).statistics().largest_free_block
        {
            memory::check_available(size)
                .map_err(|cause| Error::io(format_args!("cannot allocate {size} bytes"), &cause))?;
        }
        core.host.allocate(size, &Wait::forever()).map(Self::fixed)
    }

    /// A buffer that the host can touch.
    pub(super) fn fixed(buffer: Buffer) -> Self {
        Self { start: buffer.fix(), owner: Owner::Pool(buffer) }
    }

    pub(super) fn movable(buffer: Buffer) -> Self {
        Self { start: ptr::null_mut(), owner: Owner::Pool(buffer) }
    }

    pub(super) fn buffer(&self) -> Option<&Buffer> {
        if let Owner::Pool(buffer) = &self.owner { Some(buffer) } else { None }
    }

    pub(super) fn exists(&self) -> bool {
        !self.start.is_null() || self.buffer().is_some()
    }

    /// Its address, which holds until what is pushed to `holds` is dropped.
    pub(super) fn hold(&self, holds: &mut Vec<Address>) -> *mut u8 {
        let Some(address) = self.buffer().map(Buffer::address) else { return self.start };
        let start = address.start();
        holds.push(address);
        start
    }
}

/// What one task writes, once, and any number of tensors show.
///
/// Until its ticket is done only the thread with the channel's turn touches the cells. Afterwards they are only read,
/// but for the device's copy of a host value, which stays that thread's.
pub(super) struct Storage {
    pub(super) core: Arc<Core>,
    /// `None` is the CPU.
    pub(super) site: Option<Arc<Site>>,
    pub(super) size: usize,
    /// That of the call that fills it, or 0 if it was born filled.
    pub(super) ticket: u64,
    /// Whether a stream other than its site's may read it, so that it must not be overwritten.
    is_shared: AtomicBool,
    host: UnsafeCell<Memory>,
    remote: UnsafeCell<Memory>,
    failure: UnsafeCell<Option<Arc<Failure>>>,
    inline: UnsafeCell<MaybeUninit<[u128; INLINE_BYTES / 16]>>,
}

// SAFETY: the cells are used as the type's comment says, and tickets are published with release and acquire.
unsafe impl Send for Storage {}
// SAFETY: as above.
unsafe impl Sync for Storage {}

impl Storage {
    /// One without memory.
    #[inline(always)]
    pub(super) fn new(core: &Arc<Core>, site: Option<&Arc<Site>>, size: usize, ticket: u64) -> Arc<Self> {
        Arc::new(Self {
            core: core.clone(),
            site: site.cloned(),
            size,
            ticket,
            is_shared: false.into(),
            host: UnsafeCell::default(),
            remote: UnsafeCell::default(),
            failure: None.into(),
            inline: MaybeUninit::uninit().into(),
        })
    }

    /// One that is born with a copy of these bytes in host memory.
    pub(super) fn holding(core: &Arc<Core>, site: Option<&Arc<Site>>, bytes: &[u8]) -> Result<Arc<Self>> {
        let storage = Self::new(core, site, bytes.len(), 0);
        // SAFETY: nobody else has it yet, and its new memory has that size.
        unsafe { storage.allocate_on_host()?.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(storage)
    }

    #[inline]
    pub(super) fn is_ready(&self) -> bool {
        self.core.schedule.is_done(self.ticket)
    }

    /// Whether its elements are in host memory, or will be when it is ready.
    #[inline]
    pub(super) fn is_on_host(&self) -> bool {
        // SAFETY: one that was born filled is ready.
        self.site.is_none() || (self.ticket == 0 && !unsafe { self.host() }.start.is_null())
    }

    pub(super) fn share(&self) {
        self.is_shared.store(true, Relaxed);
    }

    /// # Safety
    /// It is ready, or the caller fills it or has the turn.
    #[inline]
    pub(super) unsafe fn host(&self) -> &Memory {
        // SAFETY: so nobody else writes it.
        unsafe { &*self.host.get() }
    }

    /// # Safety
    /// It is ready and has no host value, or the caller has the turn.
    pub(super) unsafe fn remote(&self) -> &Memory {
        // SAFETY: so nobody else writes it.
        unsafe { &*self.remote.get() }
    }

    /// # Safety
    /// As for `host`.
    #[inline]
    pub(super) unsafe fn failure(&self) -> Option<&Arc<Failure>> {
        // SAFETY: so nobody else writes it.
        unsafe { &*self.failure.get() }.as_ref()
    }

    /// # Safety
    /// The caller is the one who fills it.
    #[inline(always)]
    pub(super) unsafe fn allocate_on_host(&self) -> Result<*mut u8> {
        // SAFETY: the caller says so.
        unsafe {
            match self.size {
                ..=INLINE_BYTES => (*self.host.get()).start = self.inline.get().cast(),
                size => self.set_host(Memory::on_host(&self.core, size)?),
            }
            Ok(self.host().start)
        }
    }

    /// # Safety
    /// The caller is the one who fills it, and it has no host memory yet.
    #[inline]
    pub(super) unsafe fn set_host(&self, memory: Memory) {
        // SAFETY: so nobody else looks.
        unsafe { self.host.get().write(memory) };
    }

    /// # Safety
    /// The caller is the one who fills it, or has the turn and finds a host value without a copy on the device.
    pub(super) unsafe fn set_remote(&self, memory: Memory) {
        // SAFETY: so nobody else looks.
        unsafe { *self.remote.get() = memory };
    }

    /// # Safety
    /// The caller is the one who fills it.
    pub(super) unsafe fn fail(&self, failure: &Arc<Failure>) {
        // SAFETY: so nobody else looks.
        unsafe { *self.failure.get() = Some(failure.clone()) };
    }

    /// Gives up the memory on its own device, if that is ours to overwrite.
    pub(super) fn surrender(&mut self) -> Option<Memory> {
        let memory = if self.site.is_some() { self.remote.get_mut() } else { self.host.get_mut() };
        let is_ours = matches!(memory.owner, Owner::Heap(_) | Owner::Pool(_)) && !*self.is_shared.get_mut();
        is_ours.then(|| std::mem::take(memory))
    }

    #[cold]
    fn retire(&mut self) {
        for memory in [self.host.get_mut(), self.remote.get_mut()] {
            match (std::mem::take(&mut memory.owner), &self.site) {
                (Owner::Pool(buffer), _) => self.core.discard(buffer),
                (Owner::Foreign(keeper), Some(site)) => site.keep_until_idle(keeper),
                _ => {}
            }
        }
    }
}

impl Drop for Storage {
    #[inline]
    fn drop(&mut self) {
        if self.site.is_some() || self.size > HEAP_BYTES {
            self.retire();
        }
    }
}
