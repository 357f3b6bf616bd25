//! Streams, for C.

use std::ffi::{c_char, c_void};

use super::arguments::{UserData, output, timeout};
use super::boundary::boundary;
use super::device::open_device;
use super::handles::{self, Kind, Object, Typed};
use crate::abi::{stoker_status, stoker_stream, stoker_stream_fn};
use crate::device::{Device, Direction, Stream, Wait};
use crate::error::{Result, bail};
use crate::sys::Interrupt;

/// An object whose waits are interrupted when its handle is released.
pub(super) struct Interruptible<T> {
    pub(super) object: T,
    released: Interrupt,
}

impl<T> Interruptible<T> {
    pub(super) fn new(object: T) -> Self {
        Self { object, released: Interrupt::default() }
    }

    #[inline]
    pub(super) fn wait(&self, timeout_ms: i64) -> Result<Wait<'_>> {
        Ok(self.until_released(Wait::new(timeout(timeout_ms)?)))
    }

    #[inline]
    pub(super) fn until_released<'a>(&'a self, wait: Wait<'a>) -> Wait<'a> {
        wait.with_interrupt(&self.released)
    }

    pub(super) fn interrupt(&self) {
        self.released.raise();
    }
}

pub(super) type StreamObject = Interruptible<Stream>;

impl Object for StreamObject {
    fn describe(&self) -> serde_json::Value {
        self.object.describe()
    }

    fn released(&self) {
        self.interrupt();
    }
}

// SAFETY: no other type has this kind.
unsafe impl Typed for StreamObject {
    const KIND: Kind = Kind::Stream;
}

/// The stream behind a handle, for objects that keep one.
pub(super) fn borrow_stream(handle: stoker_stream) -> Result<Stream> {
    Ok(handles::borrow::<StreamObject>(handle)?.object.clone())
}

/// As `borrow_stream`, where 0 is none.
pub(super) fn optional_stream(handle: stoker_stream) -> Result<Option<Stream>> {
    (handle != 0).then(|| borrow_stream(handle)).transpose()
}

unsafe fn return_stream(
    device: *const c_char,
    stream: *mut stoker_stream,
    make: impl FnOnce(&Device) -> Result<Stream>,
) -> stoker_status {
    boundary(|| {
        // SAFETY: `device` is NULL or a C string; `stream` is NULL or writable.
        let (stream, device) = unsafe { (output(stream, "stream")?, open_device(device)?) };
        stream.write(handles::insert(Interruptible::new(make(&device)?))?);
        Ok(())
    })
}

/// Creates a stream that does not synchronise with any other, CUDA's default stream included. On the CPU it is a
/// thread.
///
/// A greater `priority` is more urgent, and 0 is the default; the device uses the nearest that it supports. Releasing a
/// stream does not wait, and its queued work still runs.
///
/// Only CUDA and some plug-ins use the priority. A CPU stream's thread exists only while it has work.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_stream_create(
    device: *const c_char,
    priority: i32,
    stream: *mut stoker_stream,
) -> stoker_status {
    // SAFETY: `device` is NULL or a C string; `stream` is NULL or writable.
    unsafe { return_stream(device, stream, |device| device.create_stream_with_priority(priority)) }
}

/// Creates a handle for a stream that the host owns, such as a `CUstream` or `cudaStream_t`. Stoker never destroys it.
///
/// On CUDA, a NULL `raw` is the default stream; on the CPU it creates a stream. The host's stream must stay valid until
/// its handles, the buffers used on it and the consumers bound to it have all been released.
///
/// If `raw` came from `stoker_stream_raw` on CUDA, Stoker keeps that stream alive for as long as the new handle needs
/// it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_stream_wrap(
    device: *const c_char,
    raw: *mut c_void,
    stream: *mut stoker_stream,
) -> stoker_status {
    // SAFETY: `device` is NULL or a C string; `stream` is NULL or writable; `raw` is NULL or a stream of that device,
    // which outlives every use of the handle.
    unsafe { return_stream(device, stream, |device| device.wrap_stream(raw)) }
}

/// Returns this thread's current stream on a device, creating it on first use. The caller releases the new handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_stream_get_current(device: *const c_char, stream: *mut stoker_stream) -> stoker_status {
    // SAFETY: `device` is NULL or a C string; `stream` is NULL or writable.
    unsafe { return_stream(device, stream, Device::current_stream) }
}

/// Makes a stream this thread's current stream on its device. The thread keeps the stream alive until it sets another,
/// or exits.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_stream_set_current(stream: stoker_stream) -> stoker_status {
    boundary(|| borrow_stream(stream)?.make_current())
}

/// Returns the driver's handle for a stream: a `CUstream` or a `cl_command_queue`. It is valid as long as the stream.
///
/// Fails with `STOKER_E_UNSUPPORTED` where streams are threads of the library, as on the CPU.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_stream_raw(stream: stoker_stream, raw: *mut *mut c_void) -> stoker_status {
    boundary(|| {
        let stream = borrow_stream(stream)?;
        let Some(handle) = stream.raw() else {
            bail!(Unsupported, "{}: its streams are threads of Stoker's, and have no raw handle", stream.device());
        };
        // SAFETY: `raw` is NULL or writable.
        unsafe { output(raw, "raw") }?.write(handle);
        Ok(())
    })
}

/// Queues a copy between raw addresses, such as a batch's columns. `direction` is one of `STOKER_COPY_*`.
///
/// It does not wait. The ranges must not overlap. They are accessed only after the stream's earlier work, and must stay
/// valid until the copy has finished: see `stoker_stream_sync`. Any host memory works, and pinned memory is faster.
///
/// On CUDA, pageable memory goes through a 4 MiB pinned buffer without blocking the caller, in overlapping pieces if it
/// is above 512 KiB. One such buffer is kept for each stream that copies at the same time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_stream_copy(
    stream: stoker_stream,
    destination: *mut c_void,
    source: *const c_void,
    size: usize,
    direction: u32,
) -> stoker_status {
    boundary(|| {
        let known = [Direction::OnHost, Direction::ToDevice, Direction::ToHost, Direction::OnDevice];
        let Some(direction) = known.into_iter().find(|&known| known as u32 == direction) else {
            bail!(Argument, "direction is {direction}; use one of STOKER_COPY_*");
        };
        let stream = handles::borrow::<StreamObject>(stream)?;
        // SAFETY: both ranges have `size` bytes, do not overlap, and stay valid until the copy has finished.
        unsafe { stream.object.copy(destination.cast(), source.cast(), size, direction) }
    })
}

/// Calls `callback` once, on a thread of the library, when the work queued so far has finished or failed.
///
/// `user` must stay valid until then. A stream's callbacks run in order, even after its release, and may call the
/// library and the driver. Later work does not wait for them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_stream_add_callback(
    stream: stoker_stream,
    callback: stoker_stream_fn,
    user: *mut c_void,
) -> stoker_status {
    let user = UserData::new(user);
    boundary(|| {
        let Some(callback) = callback else { bail!(Argument, "callback is NULL") };
        // SAFETY: the host keeps `callback` and `user` valid until this one call.
        borrow_stream(stream)?.then(move |outcome| unsafe { callback(user.get(), boundary(|| outcome)) })
    })
}

/// Waits until the work and the callbacks queued so far have finished. A `timeout_ms` of 0 polls.
///
/// If any of the work failed, it returns that error. Called from one of the stream's callbacks, it waits only for the
/// work.
///
/// A wait with a deadline polls the driver, so it can return late by a sixteenth of its length, at most 2 ms. Waits
/// sleep whatever the flags of CUDA's context, which Stoker never changes. While a blocking stream captures a graph,
/// calls on CUDA's default stream are refused.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_stream_sync(stream: stoker_stream, timeout_ms: i64) -> stoker_status {
    boundary(|| {
        let stream = handles::borrow::<StreamObject>(stream)?;
        stream.object.sync_within(&stream.wait(timeout_ms)?)
    })
}
