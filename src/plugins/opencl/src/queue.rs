//! Streams, which are in-order command queues, and events, which stand for the latest marker recorded in them.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use cl3::command_queue::*;
use cl3::event::*;
use cl3::types::cl_int;
use parking_lot::Mutex;

use crate::abi::*;
use crate::device::Device;
use crate::failure::{EntryError, Result, entry};

/// One reference to an OpenCL object, with the function that gives it up.
pub struct Owned(pub *mut c_void, pub unsafe fn(*mut c_void) -> std::result::Result<(), cl_int>);

// SAFETY: OpenCL's objects can be used from any thread. A kernel's arguments, the exception, are set under a lock.
unsafe impl Send for Owned {}
// SAFETY: a shared reference only passes the handle to OpenCL, which is thread-safe.
unsafe impl Sync for Owned {}

impl Owned {
    /// Events can be timed only if their queue was made for it.
    pub fn queue(device: &Device) -> Result<Self> {
        let properties = [CL_QUEUE_PROPERTIES.into(), CL_QUEUE_PROFILING_ENABLE, 0];
        // SAFETY: the list ends with 0.
        let queue = unsafe { create_command_queue_with_properties(device.context()?, device.id, properties.as_ptr()) };
        Ok(Self(queue?, release_command_queue))
    }

    pub fn event(event: *mut c_void) -> Self {
        Self(event, release_event)
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the reference is ours.
        let _ = unsafe { self.1(self.0) };
    }
}

/// Flushes the queue, and takes over the command's event. Until a flush the command need not start, and other queues
/// cannot wait for it.
pub fn submit(queue: *mut c_void, event: *mut c_void) -> Result<Owned> {
    let event = Owned::event(event);
    flush(queue)?;
    Ok(event)
}

type Event = Mutex<Option<Arc<Owned>>>;

/// `event` came from `event_create`.
unsafe fn marker(event: *mut c_void) -> Arc<Owned> {
    // SAFETY: `event` is a boxed `Event` from `event_create` that has not been destroyed.
    unsafe { &*event.cast::<Event>() }.lock().clone().expect("only recorded events are used")
}

/// Priorities are an extension that few drivers have, and only a hint.
pub unsafe extern "C" fn stream_create(device: u32, _priority: i32, stream: *mut *mut c_void) -> stoker_status {
    entry(|| {
        let queue = std::mem::ManuallyDrop::new(Owned::queue(Device::numbered(device))?);
        // SAFETY: the result is writable.
        unsafe { *stream = queue.0 };
        Ok(())
    })
}

pub unsafe extern "C" fn stream_wrap(device: u32, host: *mut c_void, stream: *mut *mut c_void) -> stoker_status {
    entry(|| {
        let context = isize::from(get_command_queue_info(host, CL_QUEUE_CONTEXT)?);
        let properties = u64::from(get_command_queue_info(host, CL_QUEUE_PROPERTIES)?);
        if context != Device::numbered(device).context()? as isize
            || properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE != 0
        {
            let why = "the queue must be in order, and made in the context of one of this device's raw streams";
            return Err(EntryError(STOKER_E_ARGUMENT, why.to_owned()));
        }
        // SAFETY: the queue is live, and the result is writable.
        unsafe {
            retain_command_queue(host)?;
            *stream = host;
        }
        Ok(())
    })
}

pub unsafe extern "C" fn stream_destroy(_device: u32, stream: *mut c_void) {
    drop(Owned(stream, release_command_queue));
}

pub unsafe extern "C" fn stream_wait(_device: u32, stream: *mut c_void, event: *mut c_void) -> stoker_status {
    // SAFETY: both are live.
    entry(|| unsafe { submit(stream, enqueue_barrier_with_wait_list(stream, 1, &marker(event).0)?) }.map(drop))
}

pub unsafe extern "C" fn event_create(_device: u32, _flags: u32, event: *mut *mut c_void) -> stoker_status {
    // SAFETY: the result is writable.
    unsafe { *event = Box::into_raw(Box::<Event>::default()).cast() };
    STOKER_OK
}

pub unsafe extern "C" fn event_destroy(_device: u32, event: *mut c_void) {
    // SAFETY: it came from `event_create`.
    drop(unsafe { Box::from_raw(event.cast::<Event>()) });
}

pub unsafe extern "C" fn event_record(_device: u32, stream: *mut c_void, event: *mut c_void) -> stoker_status {
    // SAFETY: both are live.
    entry(|| unsafe {
        let marker = submit(stream, enqueue_marker_with_wait_list(stream, 0, ptr::null())?)?;
        *(*event.cast::<Event>()).lock() = Some(Arc::new(marker));
        Ok(())
    })
}

pub unsafe extern "C" fn event_query(_device: u32, event: *mut c_void) -> stoker_status {
    // SAFETY: the event is live.
    entry(|| unsafe {
        let marker = marker(event);
        match get_event_info(marker.0, CL_EVENT_COMMAND_EXECUTION_STATUS)?.into() {
            // Only a wait makes the work's writes visible to the host and to other queues. This one returns at once.
            CL_COMPLETE => Ok(wait_for_events(&[marker.0])?),
            error @ ..0 => Err(error.into()),
            _ => Err(EntryError(STOKER_TIMEOUT, String::new())),
        }
    })
}

pub unsafe extern "C" fn event_sync(_device: u32, event: *mut c_void) -> stoker_status {
    // SAFETY: the event is live.
    entry(|| Ok(wait_for_events(&[unsafe { marker(event) }.0])?))
}

pub unsafe extern "C" fn event_elapsed(
    _device: u32,
    start: *mut c_void,
    end: *mut c_void,
    nanoseconds: *mut u64,
) -> stoker_status {
    // SAFETY: the events are live, and the result is writable.
    entry(|| unsafe {
        let time = |event| get_event_profiling_info(marker(event).0, CL_PROFILING_COMMAND_END).map(u64::from);
        *nanoseconds = time(end)?.saturating_sub(time(start)?);
        Ok(())
    })
}
