//! Streams, for C.

use std::ffi::{c_char, c_void};

use super::arguments::{User, output, timeout};
use super::device::open_device;
use super::guard::guard;
use super::handles::{self, Kind, Object, Typed};
use crate::abi::{stoker_status, stoker_stream, stoker_stream_fn};
use crate::device::{Device, Direction, Stream, Wait};
use crate::error::{Result, bail};
use crate::sys::Interrupt;

/// An object whose waits end when its handle is released.
pub(super) struct Awaited<T> {
    pub(super) object: T,
    released: Interrupt,
}

impl<T> Awaited<T> {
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

    pub(super) fn abandon(&self) {
        self.released.raise();
    }
}

pub(super) type StreamObject = Awaited<Stream>;

impl Object for StreamObject {
    fn describe(&self) -> serde_json::Value {
        self.object.describe()
    }

    fn released(&self) {
        self.abandon();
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
    guard(|| {
        // SAFETY: the caller's pointers are NULL or valid.
        let (stream, device) = unsafe { (output(stream, "stream")?, open_device(device)?) };
        stream.write(handles::insert(Awaited::new(make(&device)?))?);
        Ok(())
    })
}

/// Creates a stream that no other orders, CUDA's default stream included. On the CPU it is a thread.
///
/// A greater `priority` is more urgent, and 0 is the usual one; a device takes the nearest that it has. Releasing a
/// stream waits for nothing, and its queued work still runs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_stream_create(
    device: *const c_char,
    priority: i32,
    stream: *mut stoker_stream,
) -> stoker_status {
    // SAFETY: the caller's pointers are NULL or valid.
    unsafe { return_stream(device, stream, |device| device.create_stream_with_priority(priority)) }
}

/// Makes a handle for a stream that the host owns, such as a `CUstream` or `cudaStream_t`.
///
/// On CUDA, a `raw` of NULL is the default stream; on the CPU it gives a new stream. The host's stream must stay
/// valid until its handles, the buffers used on it and the consumers bound to it have all been released.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_stream_wrap(
    device: *const c_char,
    raw: *mut c_void,
    stream: *mut stoker_stream,
) -> stoker_status {
    // SAFETY: the caller's pointers are NULL or valid, and it keeps its stream alive.
    unsafe { return_stream(device, stream, |device| device.wrap_stream(raw)) }
}

/// Gives a new handle to this thread's current stream on a device, which is created on first use.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_stream_get_current(device: *const c_char, stream: *mut stoker_stream) -> stoker_status {
    // SAFETY: the caller's pointers are NULL or valid.
    unsafe { return_stream(device, stream, Device::current_stream) }
}

/// Makes a stream this thread's current one on its device. The thread keeps it until it sets another, or ends.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_stream_set_current(stream: stoker_stream) -> stoker_status {
    guard(|| borrow_stream(stream)?.make_current())
}

/// Gives the driver's own handle: a `CUstream`, or a `cl_command_queue`. It lives as long as the stream.
///
/// Fails with `STOKER_E_UNSUPPORTED` where streams are our threads, as on the CPU.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_stream_raw(stream: stoker_stream, raw: *mut *mut c_void) -> stoker_status {
    guard(|| {
        let stream = borrow_stream(stream)?;
        let Some(handle) = stream.raw() else {
            bail!(Unsupported, "{}: its streams are threads of Stoker's, and have no raw handle", stream.device());
        };
        // SAFETY: the caller's pointer is NULL or writable.
        unsafe { output(raw, "raw") }?.write(handle);
        Ok(())
    })
}

/// Queues a copy between raw addresses, such as a batch's columns. `direction` is one of `STOKER_COPY_*`.
///
/// It does not wait. The ranges must not overlap, are touched only when the copy's turn comes, and must stay valid
/// until it has ended: see `stoker_stream_sync`. Any host memory works, and pinned memory is faster.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_stream_copy(
    stream: stoker_stream,
    destination: *mut c_void,
    source: *const c_void,
    size: usize,
    direction: u32,
) -> stoker_status {
    guard(|| {
        let known = [Direction::OnHost, Direction::ToDevice, Direction::ToHost, Direction::OnDevice];
        let Some(direction) = known.into_iter().find(|&known| known as u32 == direction) else {
            bail!(Argument, "direction is {direction}; use one of STOKER_COPY_*");
        };
        let stream = handles::borrow::<StreamObject>(stream)?;
        // SAFETY: the caller keeps both ranges valid until the copy has ended.
        unsafe { stream.object.copy(destination.cast(), source.cast(), size, direction) }
    })
}

/// Calls `callback` once, on a thread of ours, when the work queued so far has ended or failed.
///
/// A stream's callbacks run in order, even after its release, and may call the library and the driver. Later work
/// does not wait for them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_stream_add_callback(
    stream: stoker_stream,
    callback: stoker_stream_fn,
    user: *mut c_void,
) -> stoker_status {
    let user = User::new(user);
    guard(|| {
        let Some(callback) = callback else { bail!(Argument, "callback is NULL") };
        // SAFETY: the host gave us this function and its argument to be called once.
        borrow_stream(stream)?.then(move |outcome| unsafe { callback(user.get(), guard(|| outcome)) })
    })
}

/// Waits until the work and the callbacks queued so far have ended. With a `timeout_ms` of 0 it is a query.
///
/// Fails if any of the work did. Within one of the stream's callbacks it waits for the work alone.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_stream_sync(stream: stoker_stream, timeout_ms: i64) -> stoker_status {
    guard(|| {
        let stream = handles::borrow::<StreamObject>(stream)?;
        stream.object.sync_within(&stream.wait(timeout_ms)?)
    })
}
