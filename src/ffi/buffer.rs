//! Buffers and their pools, for C.

use std::ffi::{c_char, c_void};

use super::arguments::{items, output, timeout, write_optional, write_sized};
use super::device::open_device;
use super::guard::guard;
use super::handles::{self, Kind, Object, Typed, Vacancy};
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

/// Allocates a buffer on a stream's device, aligned to 256 bytes, for work queued on that stream from now on.
///
/// Earlier work on the stream may still be using the memory, and its contents are undefined. Releasing a buffer waits
/// for nothing: work that is queued on the streams that use it still sees it. Only when the pool is exhausted does
/// this wait, to coalesce and defragment; if that is not enough it fails with `STOKER_E_MEMORY` and the figures.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_buffer_allocate(
    stream: stoker_stream,
    size: usize,
    timeout_ms: i64,
    buffer: *mut stoker_buffer,
) -> stoker_status {
    guard(|| {
        // SAFETY: the caller's pointer is NULL or writable.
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
    guard(|| {
        let wait = Wait::new(timeout(timeout_ms)?);
        // SAFETY: the caller's pointers are NULL or valid.
        let (buffer, device) = unsafe { (output(buffer, "buffer")?, open_device(device)?) };
        buffer.write(handles::insert(device.allocate_pinned_buffer(size, &wait)?)?);
        Ok(())
    })
}

/// Gives a buffer's address and size. `size` may be NULL.
///
/// The buffer stays alive and in its place until `hold` is released. With a NULL `hold` it stays in its place for
/// the rest of its life, and cannot be defragmented. If the hold is released while a stream that uses the buffer is
/// capturing a graph, the memory stays in its place, and is not reused, for as long as that graph lives.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_buffer_address(
    buffer: stoker_buffer,
    address: *mut *mut c_void,
    size: *mut usize,
    hold: *mut stoker_handle,
) -> stoker_status {
    // SAFETY: the caller's pointers are NULL or writable.
    guard(|| unsafe {
        let (address, buffer) = (output(address, "address")?, handles::borrow::<Buffer>(buffer)?);
        if hold.is_null() {
            address.write(buffer.fix().cast());
        } else {
            let (vacancy, held) = (Vacancy::new()?, buffer.address());
            address.write(held.start().cast());
            write_optional(hold, vacancy.fill(Hold::new(held)));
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
    guard(|| {
        let (stream, buffer) = (handles::borrow::<StreamObject>(stream)?, handles::borrow::<Buffer>(buffer)?);
        work(&stream.object, &buffer, &stream.wait(timeout_ms)?)
    })
}

/// Says that the host will queue work that uses a buffer's address on another stream than the buffer's own.
///
/// The memory is then not reused before that work has ended. The first time, the stream waits for the work queued
/// so far on the buffer's own, as in `stoker_stream_wait`. Writes, reads, fills and copies do this themselves. All
/// queue their work and return, and need `timeout_ms` only between devices or when pinned memory is exhausted.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_buffer_use(stream: stoker_stream, buffer: stoker_buffer, timeout_ms: i64) -> stoker_status {
    on_stream(stream, buffer, timeout_ms, |stream, buffer, wait| buffer.use_on(stream, wait))
}

/// Queues a copy from host memory, which must stay valid and unchanged until the copy has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_buffer_write(
    stream: stoker_stream,
    buffer: stoker_buffer,
    offset: usize,
    source: *const c_void,
    size: usize,
    timeout_ms: i64,
) -> stoker_status {
    // SAFETY: the caller keeps its range valid until the copy has ended.
    on_stream(stream, buffer, timeout_ms, |stream, buffer, wait| unsafe {
        stream.write((buffer, offset), source.cast(), size, wait)
    })
}

/// Queues a copy to host memory, which must stay valid until the copy has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_buffer_read(
    stream: stoker_stream,
    buffer: stoker_buffer,
    offset: usize,
    destination: *mut c_void,
    size: usize,
    timeout_ms: i64,
) -> stoker_status {
    // SAFETY: the caller keeps its range valid until the copy has ended.
    on_stream(stream, buffer, timeout_ms, |stream, buffer, wait| unsafe {
        stream.read(destination.cast(), (buffer, offset), size, wait)
    })
}

/// Queues the repeating of a pattern of 1, 2, 4, 8 or 16 bytes. `offset` and `size` must be multiples of that.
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
        // SAFETY: the caller's pointer is NULL or has that many bytes.
        stream.fill((buffer, offset), size, unsafe { items(pattern.cast(), pattern_size, "pattern") }?, wait)
    })
}

/// Queues a copy between buffers. The destination is on the host or the stream's device, and the source anywhere.
///
/// Where the stream's driver cannot reach the source, the caller waits for the stream and for a copy to the host.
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
    let place = match pool {
        STOKER_POOL_DEVICE => MemoryKind::Device,
        STOKER_POOL_PINNED => MemoryKind::Pinned,
        _ => bail!(Argument, "pool is {pool}; use STOKER_POOL_DEVICE or STOKER_POOL_PINNED"),
    };
    // SAFETY: the caller's pointer is NULL or a C string.
    Ok(unsafe { open_device(device) }?.pool(place))
}

/// Gives the figures of a device's `STOKER_POOL_DEVICE` or `STOKER_POOL_PINNED`. Set `struct_size` first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_pool_get_statistics(
    device: *const c_char,
    pool: u32,
    statistics: *mut stoker_pool_statistics,
) -> stoker_status {
    // SAFETY: the caller's pointers are NULL or valid.
    guard(|| unsafe {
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

/// Bounds the bytes that a pool takes from the driver; 0 is no limit. Less than it has now gives `STOKER_E_STATE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_pool_set_limit(device: *const c_char, pool: u32, bytes: usize) -> stoker_status {
    // SAFETY: the caller's pointer is NULL or a C string.
    guard(|| unsafe { open_pool(device, pool) }?.set_limit((bytes != 0).then_some(bytes)))
}

/// Waits for the work that last used a pool's free memory, and gives its free chunks back to the driver.
///
/// `released` receives their bytes, and may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_pool_coalesce(
    device: *const c_char,
    pool: u32,
    timeout_ms: i64,
    released: *mut usize,
) -> stoker_status {
    // SAFETY: the caller's pointers are NULL or valid.
    guard(|| unsafe {
        let wait = Wait::new(timeout(timeout_ms)?);
        write_optional(released, open_pool(device, pool)?.coalesce(&wait)?);
        Ok(())
    })
}

/// Moves the buffers whose address nobody holds closer together, and coalesces.
///
/// Other threads may use the pool meanwhile. After a failure or a timeout every buffer still has its contents.
/// `moved` receives the bytes that were moved, and may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_pool_defragment(
    device: *const c_char,
    pool: u32,
    timeout_ms: i64,
    moved: *mut usize,
) -> stoker_status {
    // SAFETY: the caller's pointers are NULL or valid.
    guard(|| unsafe {
        let wait = Wait::new(timeout(timeout_ms)?);
        write_optional(moved, open_pool(device, pool)?.defragment(&wait)?);
        Ok(())
    })
}
