//! Memory, copies and fills. The host never touches shared virtual memory itself, so none of it is ever mapped.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr;
use std::sync::Mutex;

use cl3::command_queue::{enqueue_map_buffer, enqueue_svm_mem_cpy, enqueue_svm_mem_fill, enqueue_unmap_mem_object};
use cl3::device::CL_DEVICE_MAX_MEM_ALLOC_SIZE;
use cl3::memory::*;
use cl3::types::CL_BLOCKING;

use crate::abi::*;
use crate::device::Device;
use crate::failure::{Failure, Result, entry, lock};
use crate::queue::{Owned, submitted};

/// The buffer behind each pinned address.
static PINNED: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());

fn check_size(device: &Device, size: usize) -> Result<()> {
    match device.number(CL_DEVICE_MAX_MEM_ALLOC_SIZE)? {
        most if size as u64 > most => Err(Failure(STOKER_E_MEMORY, format!("one allocation has at most {most} bytes"))),
        _ => Ok(()),
    }
}

pub unsafe extern "C" fn allocate(device: u32, size: usize, address: *mut *mut c_void) -> stoker_status {
    entry(|| {
        let device = Device::numbered(device);
        check_size(device, size)?;
        let full = |_| Failure(STOKER_E_MEMORY, "the device is out of memory".to_owned());
        // SAFETY: the address is writable.
        unsafe { *address = svm_alloc(device.context()?, CL_MEM_READ_WRITE, size, 0).map_err(full)? };
        Ok(())
    })
}

pub unsafe extern "C" fn free(device: u32, address: *mut c_void) {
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
        lock(&PINNED).insert((*address).addr(), buffer.expose_provenance());
        Ok(())
    })
}

pub unsafe extern "C" fn free_pinned(device: u32, address: *mut c_void) {
    // SAFETY: `allocate_pinned` mapped this buffer. It lives until its unmapping has run.
    entry(|| unsafe {
        let Some(buffer) = lock(&PINNED).remove(&address.addr()) else { return Ok(()) };
        let (buffer, queue) = (ptr::with_exposed_provenance_mut(buffer), Owned::queue(Device::numbered(device))?);
        submitted(queue.0, enqueue_unmap_mem_object(queue.0, buffer, address, 0, ptr::null())?)?;
        Ok(release_mem_object(buffer)?)
    });
}

pub unsafe extern "C" fn copy(
    _device: u32,
    stream: *mut c_void,
    to: *mut c_void,
    from: *const c_void,
    size: usize,
    _direction: u32,
) -> stoker_status {
    // SAFETY: the ranges are valid until the copy has ended. Either may be ordinary host memory.
    entry(|| unsafe { submitted(stream, enqueue_svm_mem_cpy(stream, 0, to, from, size, 0, ptr::null())?) }.map(drop))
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
        submitted(stream, enqueue_svm_mem_fill(stream, address, pattern, pattern_size, size, 0, ptr::null())?).map(drop)
    })
}
