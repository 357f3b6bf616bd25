//! Storages: the memory behind tensors.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use once_cell::race::OnceBox;

use super::context::DeviceContext;
use super::failure::DeferredError;
use super::memory::{Allocation, Backing, FreeList, HostAllocator};
use super::packed_weights::PackedWeights;
use crate::error::Result;
use crate::interpreter::planning::HEAP_BYTES;

/// Up to this size, the elements lie within the storage itself.
const EMBEDDED_BYTES: usize = 64;

/// A block of memory that one task writes once, and that any number of tensors view.
///
/// Its cells have no lock. Until the storage is ready, only its *writer* touches them: the thread that creates it
/// filled, or else the one that holds the channel's executor. Afterwards they are only read, except that the thread
/// with the executor may add the device's copy of a host value.
pub(super) struct Storage {
    /// `None` is the CPU.
    pub(super) context: Option<Arc<DeviceContext>>,
    pub(super) size: usize,
    /// The ticket of the queued operator that fills it, or 0 if it was created filled.
    pub(super) ticket: u64,
    /// Whether a stream other than its context's may read it, so that it must not be overwritten in place.
    is_shared: AtomicBool,
    on_host: UnsafeCell<Allocation>,
    on_device: UnsafeCell<Allocation>,
    error: UnsafeCell<Option<Arc<DeferredError>>>,
    /// Where a large block of the CPU goes in the end. A device's goes to its context's list.
    free_list: UnsafeCell<Option<Arc<FreeList>>>,
    packed: OnceBox<PackedWeights>,
    embedded: UnsafeCell<MaybeUninit<[u128; EMBEDDED_BYTES / 16]>>,
}

// SAFETY: the cells own what they point to, and none of that is tied to a thread.
unsafe impl Send for Storage {}
// SAFETY: a cell has one writer, whose writes reach readers when the ticket is published with release and acquire.
unsafe impl Sync for Storage {}

impl Storage {
    /// A storage that has no memory yet.
    #[inline(always)]
    pub(super) fn new(context: Option<&Arc<DeviceContext>>, size: usize, ticket: u64) -> Arc<Self> {
        Arc::new(Self {
            context: context.cloned(),
            size,
            ticket,
            is_shared: false.into(),
            on_host: UnsafeCell::default(),
            on_device: UnsafeCell::default(),
            error: None.into(),
            free_list: None.into(),
            packed: OnceBox::new(),
            embedded: MaybeUninit::uninit().into(),
        })
    }

    /// A storage that is created filled, with a copy of these bytes in host memory.
    pub(super) fn from_bytes(
        host: &HostAllocator,
        context: Option<&Arc<DeviceContext>>,
        bytes: &[u8],
    ) -> Result<Arc<Self>> {
        let storage = Self::new(context, bytes.len(), 0);
        // SAFETY: no other thread has the storage yet, and its new memory has the size of `bytes`.
        unsafe { storage.allocate_on_host(host)?.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(storage)
    }

    /// Whether its elements are in host memory, or will be when it is ready.
    #[inline]
    pub(super) fn is_on_host(&self) -> bool {
        // SAFETY: a storage with ticket 0 is ready.
        self.context.is_none() || (self.ticket == 0 && !unsafe { self.on_host() }.start.is_null())
    }

    /// The accelerator that has the only copy of its elements, if one does.
    pub(super) fn only_on(&self) -> Option<&DeviceContext> {
        self.context.as_deref().filter(|_| !self.is_on_host())
    }

    pub(super) fn mark_shared(&self) {
        self.is_shared.store(true, Relaxed);
    }

    /// # Safety
    /// The storage is ready, or the caller is its writer or holds the executor.
    #[inline]
    pub(super) unsafe fn on_host(&self) -> &Allocation {
        // SAFETY: in each of those cases, no other thread writes the cell.
        unsafe { &*self.on_host.get() }
    }

    /// # Safety
    /// The storage is ready and is not a host value, or the caller holds the executor.
    pub(super) unsafe fn on_device(&self) -> &Allocation {
        // SAFETY: in each of those cases, no other thread writes the cell.
        unsafe { &*self.on_device.get() }
    }

    /// Why the storage could not be filled, if it could not.
    ///
    /// # Safety
    /// The storage is ready, or the caller is its writer or holds the executor.
    #[inline]
    pub(super) unsafe fn error(&self) -> Option<&Arc<DeferredError>> {
        // SAFETY: in each of those cases, no other thread writes the cell.
        unsafe { &*self.error.get() }.as_ref()
    }

    /// # Safety
    /// The caller is the storage's writer, and the storage has no host memory yet.
    #[inline(always)]
    pub(super) unsafe fn allocate_on_host(&self, host: &HostAllocator) -> Result<*mut u8> {
        // SAFETY: only the writer touches the cells until the storage is ready.
        unsafe {
            match self.size {
                ..=EMBEDDED_BYTES => (*self.on_host.get()).start = self.embedded.get().cast(),
                size => self.set_on_host(host.allocate(size)?, host),
            }
            Ok(self.on_host().start)
        }
    }

    /// # Safety
    /// The caller is the storage's writer, and the storage has no host memory yet.
    #[inline]
    pub(super) unsafe fn set_on_host(&self, allocation: Allocation, host: &HostAllocator) {
        // SAFETY: only the writer touches the cells until the storage is ready.
        unsafe {
            if self.size > HEAP_BYTES {
                *self.free_list.get() = Some(host.free_list.clone());
            }
            self.on_host.get().write(allocation);
        }
    }

    /// # Safety
    /// The caller is the storage's writer, or holds the executor and is uploading a host value for the first time.
    pub(super) unsafe fn set_on_device(&self, allocation: Allocation) {
        // SAFETY: in both cases, no other thread reads or writes the cell.
        unsafe { *self.on_device.get() = allocation };
    }

    /// # Safety
    /// The caller is the storage's writer.
    pub(super) unsafe fn fail(&self, error: &Arc<DeferredError>) {
        // SAFETY: only the writer touches the cells until the storage is ready.
        unsafe { *self.error.get() = Some(error.clone()) };
    }

    /// Its memory on its accelerator. A host value is uploaded the first time.
    ///
    /// # Safety
    /// The caller holds the executor, and the storage is filled and belongs to `context`.
    pub(super) unsafe fn ensure_on_device(&self, context: &DeviceContext) -> Result<&Allocation> {
        // SAFETY: the thread with the executor owns the device's cell, and a filled storage without memory there has
        // `size` bytes on the host.
        unsafe {
            if !self.on_device().exists() {
                self.set_on_device(context.upload(self.on_host(), 0, self.size)?);
            }
            Ok(self.on_device())
        }
    }

    /// The start of its bytes in host memory. If they have to be downloaded, `copies` keeps the copy.
    ///
    /// # Safety
    /// The caller holds the executor, and the storage is filled.
    pub(super) unsafe fn host_address(&self, host: &HostAllocator, copies: &mut Vec<Allocation>) -> Result<*const u8> {
        // SAFETY: the thread with the executor may read both cells, and the one that is filled has `size` bytes.
        unsafe {
            let Some(context) = self.only_on() else { return Ok(self.on_host().start) };
            copies.push(context.download(host, self.on_device(), 0, self.size)?);
        }
        Ok(copies[copies.len() - 1].start)
    }

    /// Its packed forms. Memory that code outside the channel can reach has none, in case that code changes it.
    ///
    /// # Safety
    /// The storage is filled.
    pub(super) unsafe fn packed(&self) -> Option<&PackedWeights> {
        // SAFETY: nothing writes the cell of a filled storage.
        let backing = unsafe { &self.on_host().backing };
        let is_private = matches!(backing, Backing::Heap(_) | Backing::Pool(_)) && !self.is_shared.load(Relaxed);
        is_private.then(|| self.packed.get_or_init(Box::default))
    }

    /// Makes a filled storage of the CPU one that any channel can read.
    pub(super) fn make_constant(&mut self) {
        self.ticket = 0;
        if self.size > EMBEDDED_BYTES {
            self.packed = OnceBox::with_value(Box::new(PackedWeights::of_constant()));
        }
    }

    /// Takes the memory on its own device, if that is ours to overwrite.
    pub(super) fn take_for_reuse(&mut self) -> Option<Allocation> {
        let allocation = if self.context.is_some() { self.on_device.get_mut() } else { self.on_host.get_mut() };
        let is_ours = matches!(allocation.backing, Backing::Heap(_) | Backing::Pool(_)) && !*self.is_shared.get_mut();
        is_ours.then(|| std::mem::take(allocation))
    }

    /// Hands over the memory that is not freed at once.
    #[cold]
    fn defer_free(&mut self) {
        let free_list = self.context.as_ref().map(|context| &context.free_list).or(self.free_list.get_mut().as_ref());
        for allocation in [self.on_host.get_mut(), self.on_device.get_mut()] {
            match (std::mem::take(&mut allocation.backing), free_list, &self.context) {
                (Backing::Pool(buffer), Some(free_list), _) => free_list.push(buffer),
                (Backing::Foreign(owner), _, Some(context)) => context.drop_after_queued_work(owner),
                _ => {}
            }
        }
    }
}

impl Drop for Storage {
    #[inline]
    fn drop(&mut self) {
        if self.context.is_some() || self.size > HEAP_BYTES {
            self.defer_free();
        }
    }
}
