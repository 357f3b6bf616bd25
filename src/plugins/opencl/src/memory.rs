//! Memory, copies and fills. The host never touches shared virtual memory itself, so none of it is ever mapped.
//!
//! Intel's and AMD's drivers have crashed on SVM copies of ordinary host memory. So each allocation is also a buffer
//! object with the same storage, and the host's memory is written to that or read from it.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr;

use cl3::command_queue::*;
use cl3::device::CL_DEVICE_MAX_MEM_ALLOC_SIZE;
use cl3::memory::*;
use cl3::types::{CL_BLOCKING, CL_NON_BLOCKING};
use parking_lot::Mutex;

use crate::abi::*;
use crate::device::Device;
use crate::failure::{EntryError, Result, entry};
use crate::queue::{Owned, submit};

/// The buffer behind each pinned address.
static PINNED: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());
/// By its start: the size of each allocation, and the buffer that shares its storage.
static ALLOCATIONS: Mutex<BTreeMap<usize, (usize, Owned)>> = Mutex::new(BTreeMap::new());

/// A copy within the host goes through a buffer of at most this size.
const PIECE_BYTES: usize = 16 << 20;

/// The buffer that holds a range of our own allocations, and the range's offset in it.
fn locate(address: *const c_void, size: usize) -> Option<(*mut c_void, usize)> {
    let allocations = ALLOCATIONS.lock();
    let (start, (length, buffer)) = allocations.range(..=address.addr()).next_back()?;
    let offset = address.addr() - start;
    (offset.checked_add(size)? <= *length).then_some((buffer.0, offset))
}

fn check_size(device: &Device, size: usize) -> Result<()> {
    match device.number(CL_DEVICE_MAX_MEM_ALLOC_SIZE)? {
        max_bytes if size as u64 > max_bytes => {
            Err(EntryError(STOKER_E_MEMORY, format!("one allocation has at most {max_bytes} bytes")))
        }
        _ => Ok(()),
    }
}

pub unsafe extern "C" fn allocate(device: u32, size: usize, address: *mut *mut c_void) -> stoker_status {
    entry(|| {
        let device = Device::numbered(device);
        check_size(device, size)?;
        let full = |_| EntryError(STOKER_E_MEMORY, "the device is out of memory".to_owned());
        let context = device.context()?;
        // SAFETY: the address is writable, and `free` releases the buffer before the memory behind it.
        unsafe {
            let start = svm_alloc(context, CL_MEM_READ_WRITE, size, 0).map_err(full)?;
            let buffer = create_buffer(context, CL_MEM_READ_WRITE | CL_MEM_USE_HOST_PTR, size, start);
            let buffer = Owned(buffer.inspect_err(|_| _ = svm_free(context, start))?, release_mem_object);
            ALLOCATIONS.lock().insert(start.addr(), (size, buffer));
            *address = start;
        }
        Ok(())
    })
}

pub unsafe extern "C" fn free(device: u32, address: *mut c_void) {
    let buffer = ALLOCATIONS.lock().remove(&address.addr());
    drop(buffer);
    // SAFETY: no work uses the memory, which matters because this call does not wait for any.
    entry(|| Ok(unsafe { svm_free(Device::numbered(device).context()?, address) }?));
}

/// Drivers pin the host's side of a buffer that is made for the host and mapped.
pub unsafe extern "C" fn allocate_pinned(device: u32, size: usize, address: *mut *mut c_void) -> stoker_status {
    // SAFETY: the address is writable, and the buffer is released only here or by `free_pinned`.
    entry(|| unsafe {
        let device = Device::numbered(device);
        check_size(device, size)?;
        let queue = Owned::queue(device)?;
        let buffer =
            create_buffer(device.context()?, CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR, size, ptr::null_mut())?;
        let access = CL_MAP_READ | CL_MAP_WRITE;
        let mapped = enqueue_map_buffer(queue.0, buffer, CL_BLOCKING, access, 0, size, &mut *address, 0, ptr::null());
        Owned::event(mapped.inspect_err(|_| _ = release_mem_object(buffer))?);
        PINNED.lock().insert((*address).addr(), buffer.expose_provenance());
        Ok(())
    })
}

pub unsafe extern "C" fn free_pinned(device: u32, address: *mut c_void) {
    // SAFETY: `allocate_pinned` mapped this buffer. It lives until its unmapping has run.
    entry(|| unsafe {
        let Some(buffer) = PINNED.lock().remove(&address.addr()) else { return Ok(()) };
        let (buffer, queue) = (ptr::with_exposed_provenance_mut(buffer), Owned::queue(Device::numbered(device))?);
        submit(queue.0, enqueue_unmap_mem_object(queue.0, buffer, address, 0, ptr::null())?)?;
        Ok(release_mem_object(buffer)?)
    });
}

pub unsafe extern "C" fn copy(
    device: u32,
    stream: *mut c_void,
    to: *mut c_void,
    from: *const c_void,
    size: usize,
    direction: u32,
) -> stoker_status {
    // SAFETY: the ranges are valid until the copy has ended, and each buffer holds the range that it was found by.
    entry(|| unsafe {
        let queued = match (locate(to, size), locate(from, size)) {
            (Some((buffer, offset)), None) if direction != STOKER_COPY_ON_DEVICE => {
                enqueue_write_buffer(stream, buffer, CL_NON_BLOCKING, offset, size, from, 0, ptr::null())
            }
            (None, Some((buffer, offset))) if direction != STOKER_COPY_ON_DEVICE => {
                enqueue_read_buffer(stream, buffer, CL_NON_BLOCKING, offset, size, to, 0, ptr::null())
            }
            (None, None) if direction == STOKER_COPY_ON_HOST => return copy_on_host(device, stream, to, from, size),
            // The host allocated the device's end by itself, so it has no buffer.
            (None, None) if direction != STOKER_COPY_ON_DEVICE => {
                enqueue_svm_mem_cpy(stream, CL_BLOCKING, to, from, size, 0, ptr::null())
            }
            _ => enqueue_svm_mem_cpy(stream, CL_NON_BLOCKING, to, from, size, 0, ptr::null()),
        };
        submit(stream, queued?).map(drop)
    })
}

/// Both ranges are host memory, valid until the stream has passed the copy.
unsafe fn copy_on_host(
    device: u32,
    stream: *mut c_void,
    to: *mut c_void,
    from: *const c_void,
    size: usize,
) -> Result<()> {
    // SAFETY: each piece lies within the ranges and the buffer, which the driver keeps until its commands have ended.
    unsafe {
        let context = Device::numbered(device).context()?;
        let buffer = create_buffer(context, CL_MEM_READ_WRITE, size.min(PIECE_BYTES), ptr::null_mut())?;
        let buffer = Owned(buffer, release_mem_object);
        let queued = (0..size).step_by(PIECE_BYTES).try_for_each(|done| {
            let (to, from, size) = (to.byte_add(done), from.byte_add(done), PIECE_BYTES.min(size - done));
            Owned::event(enqueue_write_buffer(stream, buffer.0, CL_NON_BLOCKING, 0, size, from, 0, ptr::null())?);
            let read = enqueue_read_buffer(stream, buffer.0, CL_NON_BLOCKING, 0, size, to, 0, ptr::null())?;
            submit(stream, read).map(drop)
        });
        // After a failure the caller may free its memory, so no piece may still be waiting to touch it.
        queued.inspect_err(|_| _ = finish(stream))
    }
}

pub unsafe extern "C" fn fill(
    _device: u32,
    stream: *mut c_void,
    address: *mut c_void,
    size: usize,
    pattern: *const c_void,
    pattern_size: usize,
) -> stoker_status {
    // SAFETY: the range is valid and aligned, and the pattern is copied by the call.
    entry(|| unsafe {
        submit(stream, enqueue_svm_mem_fill(stream, address, pattern, pattern_size, size, 0, ptr::null())?).map(drop)
    })
}
