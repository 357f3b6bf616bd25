//! Events, for C.

use std::ffi::c_char;

use super::arguments::{known_flags, output};
use super::device::open_device;
use super::guard::guard;
use super::handles::{self, Kind, Object, Typed};
use super::stream::{Awaited, StreamObject};
use crate::abi::{STOKER_EVENT_TIMED, stoker_event, stoker_status, stoker_stream};
use crate::device::Event;

type EventObject = Awaited<Event>;

impl Object for EventObject {
    fn describe(&self) -> serde_json::Value {
        self.object.describe()
    }

    fn released(&self) {
        self.abandon();
    }
}

// SAFETY: no other type has this kind.
unsafe impl Typed for EventObject {
    const KIND: Kind = Kind::Event;
}

/// Creates an event for a device's streams. `flags` is 0 or `STOKER_EVENT_TIMED`. It is done until it is recorded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_event_create(
    device: *const c_char,
    flags: u32,
    event: *mut stoker_event,
) -> stoker_status {
    guard(|| {
        known_flags(flags, STOKER_EVENT_TIMED, "flags")?;
        // SAFETY: the caller's pointers are NULL or valid.
        let (event, device) = unsafe { (output(event, "event")?, open_device(device)?) };
        let created = if flags == STOKER_EVENT_TIMED { device.create_timed_event() } else { device.create_event() };
        event.write(handles::insert(Awaited::new(created?))?);
        Ok(())
    })
}

/// Makes an event stand for the work queued so far on a stream of its device. It can be recorded again.
///
/// If the stream is capturing a graph, the event serves only `stoker_stream_wait`, within that capture.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_stream_record(stream: stoker_stream, event: stoker_event) -> stoker_status {
    guard(|| handles::borrow::<StreamObject>(stream)?.object.record(&handles::borrow::<EventObject>(event)?.object))
}

/// Makes a stream's later work wait for what an event of any device stands for now.
///
/// The caller does not wait if the event is of the stream's device, or both are CUDA's. Otherwise it may have to
/// wait in the stream's place, for at most `timeout_ms`. It does so too if the stream is capturing a graph, and the
/// event is from outside that.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_stream_wait(stream: stoker_stream, event: stoker_event, timeout_ms: i64) -> stoker_status {
    guard(|| {
        let (stream, event) = (handles::borrow::<StreamObject>(stream)?, handles::borrow::<EventObject>(event)?);
        stream.object.wait_within(&event.object, &stream.wait(timeout_ms)?)
    })
}

/// Waits until the event's work has ended, and fails if that did. With a `timeout_ms` of 0 it is a query.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_event_sync(event: stoker_event, timeout_ms: i64) -> stoker_status {
    guard(|| {
        let event = handles::borrow::<EventObject>(event)?;
        event.object.sync_within(&event.wait(timeout_ms)?)
    })
}

/// Gives the device's time between two of its timed events, or 0 if `end` came first.
///
/// Never waits: fails with `STOKER_E_STATE` unless both have been recorded and are done.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_event_elapsed(
    start: stoker_event,
    end: stoker_event,
    nanoseconds: *mut u64,
) -> stoker_status {
    guard(|| {
        let (start, end) = (handles::borrow::<EventObject>(start)?, handles::borrow::<EventObject>(end)?);
        // SAFETY: the caller's pointer is NULL or writable.
        unsafe { output(nanoseconds, "nanoseconds") }?
            .write(end.object.elapsed_since(&start.object)?.as_nanos() as u64);
        Ok(())
    })
}
