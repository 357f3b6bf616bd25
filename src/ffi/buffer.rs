//! Buffers and their pools, for C.

use std::ffi::{c_char, c_void};

use super::arguments::{items, output, timeout, write_optional, write_sized};
use super::boundary::boundary;
use super::device::open_device;
use super::handles::{self, Kind, Object, ReservedHandle, Typed};
use super::hold::Hold;
use super::stream::StreamObject;
use crate::abi::{
    STOKER_POOL_DEVICE, STOKER_POOL_PINNED, stoker_buffer, stoker_handle, stoker_pool_statistics, stoker_status,
    stoker_stream,
};
use crate::device::{Buffer, MemoryKind, Pool, PoolStatistics, Stream, Wait};
use crate::error::{Result, bail};

impl Object for Buffer {
    fn describe(&self) -> serde_json::Value {
        Buffer::describe(self)
    }
}

// SAFETY: no other type has this kind.
unsafe impl Typed for Buffer {
    const KIND: Kind = Kind::Buffer;
}

/// Allocates a buffer on a stream's device, aligned to 256 bytes. Its contents are undefined.
///
/// Allocation is stream-ordered: earlier work on the stream may still be using the memory, so only work queued from now
/// on may touch it. Releasing a buffer does not wait, and its memory stays valid for the work already queued on the
/// streams that use it.
///
/// The call waits only if the pool is exhausted, to coalesce and defragment it. If that frees too little, it fails with
/// `STOKER_E_MEMORY`, and the message has the pool's statistics.
///
/// A pool takes chunks in multiples of 2 MiB, unless memory is short. Memory freed on one stream goes to another
/// stream, or back to the driver, only on coalescing, on exhaustion, or when the pool must grow although over half of
/// it and over 64 MiB is free. Memory released during a graph capture is reused elsewhere only after the capture.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_buffer_allocate(
    stream: stoker_stream,
    size: usize,
    timeout_ms: i64,
    buffer: *mut stoker_buffer,
) -> stoker_status {
    boundary(|| {
        // SAFETY: `buffer` is NULL or writable.
        let buffer = unsafe { output(buffer, "buffer") }?;
        let stream = handles::borrow::<StreamObject>(stream)?;
        buffer.write(handles::insert(stream.object.allocate(size, &stream.wait(timeout_ms)?)?)?);
        Ok(())
    })
}

/// As `stoker_buffer_allocate`, for host memory that is pinned for a device. The host can use it at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_buffer_allocate_pinned(
    device: *const c_char,
    size: usize,
    timeout_ms: i64,
    buffer: *mut stoker_buffer,
) -> stoker_status {
    boundary(|| {
        let wait = Wait::new(timeout(timeout_ms)?);
        // SAFETY: `device` is NULL or a C string; `buffer` is NULL or writable.
        let (buffer, device) = unsafe { (output(buffer, "buffer")?, open_device(device)?) };
        buffer.write(handles::insert(device.allocate_pinned_buffer(size, &wait)?)?);
        Ok(())
    })
}

/// Returns a buffer's address and size. `size` may be NULL.
///
/// The address is valid until the caller releases `hold`, which keeps the buffer alive and stops defragmentation from
/// moving it. With a NULL `hold`, the buffer is never moved again, and the address is valid until the buffer's release.
///
/// If `hold` is released while a stream that uses the buffer is capturing a graph, the memory is neither moved nor
/// reused for as long as that graph exists.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_buffer_address(
    buffer: stoker_buffer,
    address: *mut *mut c_void,
    size: *mut usize,
    hold: *mut stoker_handle,
) -> stoker_status {
    // SAFETY: `address`, `hold` and `size` are NULL or writable.
    boundary(|| unsafe {
        let (address, buffer) = (output(address, "address")?, handles::borrow::<Buffer>(buffer)?);
        if hold.is_null() {
            address.write(buffer.fix().cast());
        } else {
            let (reserved, held) = (ReservedHandle::new()?, buffer.address());
            address.write(held.start().cast());
            write_optional(hold, reserved.fill(Hold::new(held)));
        }
        write_optional(size, buffer.size());
        Ok(())
    })
}

fn on_stream(
    stream: stoker_stream,
    buffer: stoker_buffer,
    timeout_ms: i64,
    work: impl FnOnce(&Stream, &Buffer, &Wait<'_>) -> Result<()>,
) -> stoker_status {
    boundary(|| {
        let (stream, buffer) = (handles::borrow::<StreamObject>(stream)?, handles::borrow::<Buffer>(buffer)?);
        work(&stream.object, &buffer, &stream.wait(timeout_ms)?)
    })
}

/// Declares that the host will use a buffer's address on a stream other than the one that it was allocated on.
///
/// After the buffer's release, its memory is not reused until that stream's work has finished. The first call for a
/// stream also makes it wait for the work queued so far on the buffer's own stream, as `stoker_stream_wait` does.
///
/// `stoker_buffer_write`, `_read`, `_fill` and `_copy` do this themselves. All of these calls queue their work and
/// return. They wait, for at most `timeout_ms`, only between devices or when pinned memory is exhausted.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_buffer_use(stream: stoker_stream, buffer: stoker_buffer, timeout_ms: i64) -> stoker_status {
    on_stream(stream, buffer, timeout_ms, |stream, buffer, wait| buffer.use_on(stream, wait))
}

/// Queues a copy from host memory into a buffer. `source` must stay valid and unchanged until the copy has finished.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_buffer_write(
    stream: stoker_stream,
    buffer: stoker_buffer,
    offset: usize,
    source: *const c_void,
    size: usize,
    timeout_ms: i64,
) -> stoker_status {
    // SAFETY: `source` is readable for `size` bytes until the copy has finished.
    on_stream(stream, buffer, timeout_ms, |stream, buffer, wait| unsafe {
        stream.write((buffer, offset), source.cast(), size, wait)
    })
}

/// Queues a copy from a buffer to host memory. `destination` must stay valid until the copy has finished.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_buffer_read(
    stream: stoker_stream,
    buffer: stoker_buffer,
    offset: usize,
    destination: *mut c_void,
    size: usize,
    timeout_ms: i64,
) -> stoker_status {
    // SAFETY: `destination` is writable for `size` bytes until the copy has finished.
    on_stream(stream, buffer, timeout_ms, |stream, buffer, wait| unsafe {
        stream.read(destination.cast(), (buffer, offset), size, wait)
    })
}

/// Queues a fill of part of a buffer with a pattern of 1, 2, 4, 8 or 16 bytes.
///
/// `offset` and `size` must be multiples of `pattern_size`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_buffer_fill(
    stream: stoker_stream,
    buffer: stoker_buffer,
    offset: usize,
    size: usize,
    pattern: *const c_void,
    pattern_size: usize,
    timeout_ms: i64,
) -> stoker_status {
    on_stream(stream, buffer, timeout_ms, |stream, buffer, wait| {
        // SAFETY: `pattern` is NULL or points to `pattern_size` bytes.
        stream.fill((buffer, offset), size, unsafe { items(pattern.cast(), pattern_size, "pattern") }?, wait)
    })
}

/// Queues a copy between buffers. The destination must be on the host or the stream's device; the source can be
/// anywhere.
///
/// If the stream's driver cannot read the source, the data goes through the host, and the caller waits for the stream
/// and for the copy to the host.
///
/// Stoker never enables CUDA's peer access, so a copy between GPUs goes through the host unless the program has enabled
/// it.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_buffer_copy(
    stream: stoker_stream,
    destination: stoker_buffer,
    destination_offset: usize,
    source: stoker_buffer,
    source_offset: usize,
    size: usize,
    timeout_ms: i64,
) -> stoker_status {
    on_stream(stream, destination, timeout_ms, |stream, destination, wait| {
        let source = handles::borrow::<Buffer>(source)?;
        stream.copy_buffer((destination, destination_offset), (&source, source_offset), size, wait)
    })
}

unsafe fn open_pool(device: *const c_char, pool: u32) -> Result<Pool> {
    let kind = match pool {
        STOKER_POOL_DEVICE => MemoryKind::Device,
        STOKER_POOL_PINNED => MemoryKind::Pinned,
        _ => bail!(Argument, "pool is {pool}; use STOKER_POOL_DEVICE or STOKER_POOL_PINNED"),
    };
    // SAFETY: `device` is NULL or a C string.
    Ok(unsafe { open_device(device) }?.pool(kind))
}

/// Returns the statistics of a device's `STOKER_POOL_DEVICE` or `STOKER_POOL_PINNED`. Set `struct_size` first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_pool_get_statistics(
    device: *const c_char,
    pool: u32,
    statistics: *mut stoker_pool_statistics,
) -> stoker_status {
    // SAFETY: `device` is NULL or a C string; `statistics` is NULL or writable for its `struct_size`.
    boundary(|| unsafe {
        super::arguments::struct_size(statistics, "statistics")?;
        let PoolStatistics { in_use, reserved, peak, largest_free_block, limit, buffers, chunks } =
            open_pool(device, pool)?.statistics();
        let limit = limit.unwrap_or(0);
        let found = stoker_pool_statistics {
            struct_size: 0,
            in_use,
            reserved,
            peak,
            largest_free_block,
            limit,
            buffers,
            chunks,
        };
        write_sized(statistics, &found, "statistics")
    })
}

/// Limits the bytes that a pool allocates from the driver; 0 removes the limit.
///
/// Fails with `STOKER_E_STATE` if the pool has already reserved more.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_pool_set_limit(device: *const c_char, pool: u32, bytes: usize) -> stoker_status {
    // SAFETY: `device` is NULL or a C string.
    boundary(|| unsafe { open_pool(device, pool) }?.set_limit((bytes != 0).then_some(bytes)))
}

/// Waits for the work that last used a pool's free memory, and returns its wholly free chunks to the driver.
///
/// `released` receives their total size, and may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_pool_coalesce(
    device: *const c_char,
    pool: u32,
    timeout_ms: i64,
    released: *mut usize,
) -> stoker_status {
    // SAFETY: `device` is NULL or a C string; `released` is NULL or writable.
    boundary(|| unsafe {
        let wait = Wait::new(timeout(timeout_ms)?);
        write_optional(released, open_pool(device, pool)?.coalesce(&wait)?);
        Ok(())
    })
}

/// Compacts a pool by moving buffers, except those that `stoker_buffer_address` keeps in place, and then coalesces it.
///
/// Other threads may use the pool meanwhile. After a failure or a timeout every buffer still has its contents. `moved`
/// receives the number of bytes moved, and may be NULL.
///
/// A buffer moves only into a free range that holds it whole, or into a new chunk. With neither, it stays.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_pool_defragment(
    device: *const c_char,
    pool: u32,
    timeout_ms: i64,
    moved: *mut usize,
) -> stoker_status {
    // SAFETY: `device` is NULL or a C string; `moved` is NULL or writable.
    boundary(|| unsafe {
        let wait = Wait::new(timeout(timeout_ms)?);
        write_optional(moved, open_pool(device, pool)?.defragment(&wait)?);
        Ok(())
    })
}
