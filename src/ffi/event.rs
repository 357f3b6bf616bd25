//! Events, for C.

use std::ffi::c_char;

use super::arguments::{known_flags, output};
use super::boundary::boundary;
use super::device::open_device;
use super::handles::{self, Kind, Object, Typed};
use super::stream::{Interruptible, StreamObject};
use crate::abi::{STOKER_EVENT_TIMED, stoker_event, stoker_status, stoker_stream};
use crate::device::Event;

type EventObject = Interruptible<Event>;

impl Object for EventObject {
    fn describe(&self) -> serde_json::Value {
        self.object.describe()
    }

    fn released(&self) {
        self.interrupt();
    }
}

// SAFETY: no other type has this kind.
unsafe impl Typed for EventObject {
    const KIND: Kind = Kind::Event;
}

/// Creates an event for a device's streams. `flags` is 0 or `STOKER_EVENT_TIMED`.
///
/// An event that has never been recorded counts as complete.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_event_create(
    device: *const c_char,
    flags: u32,
    event: *mut stoker_event,
) -> stoker_status {
    boundary(|| {
        known_flags(flags, STOKER_EVENT_TIMED, "flags")?;
        // SAFETY: `device` is NULL or a C string; `event` is NULL or writable.
        let (event, device) = unsafe { (output(event, "event")?, open_device(device)?) };
        let created = if flags == STOKER_EVENT_TIMED { device.create_timed_event() } else { device.create_event() };
        event.write(handles::insert(Interruptible::new(created?))?);
        Ok(())
    })
}

/// Records an event on a stream of its device: the event completes when the work queued so far has finished.
///
/// An event can be recorded again. One that is recorded during a graph capture can be used only by
/// `stoker_stream_wait`, within that capture.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_stream_record(stream: stoker_stream, event: stoker_event) -> stoker_status {
    boundary(|| handles::borrow::<StreamObject>(stream)?.object.record(&handles::borrow::<EventObject>(event)?.object))
}

/// Makes a stream's later work wait for the latest recording of an event, which may be of any device.
///
/// The call returns at once if the event is of the stream's device, or if both are CUDA's. Otherwise the calling thread
/// may have to wait for the event, for at most `timeout_ms`. It also waits if the stream is capturing a graph and the
/// event was recorded outside that capture.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_stream_wait(stream: stoker_stream, event: stoker_event, timeout_ms: i64) -> stoker_status {
    boundary(|| {
        let (stream, event) = (handles::borrow::<StreamObject>(stream)?, handles::borrow::<EventObject>(event)?);
        stream.object.wait_within(&event.object, &stream.wait(timeout_ms)?)
    })
}

/// Waits until the event's work has finished, and returns that work's error if it failed. A `timeout_ms` of 0 polls.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_event_sync(event: stoker_event, timeout_ms: i64) -> stoker_status {
    boundary(|| {
        let event = handles::borrow::<EventObject>(event)?;
        event.object.sync_within(&event.wait(timeout_ms)?)
    })
}

/// Returns the device's time between two of its timed events, or 0 if `end` came first.
///
/// Never waits: it fails with `STOKER_E_STATE` unless both have been recorded and are complete.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_event_elapsed(
    start: stoker_event,
    end: stoker_event,
    nanoseconds: *mut u64,
) -> stoker_status {
    boundary(|| {
        let (start, end) = (handles::borrow::<EventObject>(start)?, handles::borrow::<EventObject>(end)?);
        // SAFETY: `nanoseconds` is NULL or writable.
        unsafe { output(nanoseconds, "nanoseconds") }?
            .write(end.object.elapsed_since(&start.object)?.as_nanos() as u64);
        Ok(())
    })
}
