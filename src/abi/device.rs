//! Devices, streams, events and memory.

use std::ffi::c_void;

use super::{stoker_handle, stoker_status};

/// A queue of work on one device, which runs in order while the caller carries on.
pub type stoker_stream = stoker_handle;

/// A point in a stream's work, which the host and other streams can wait for.
pub type stoker_event = stoker_handle;

/// A copy from host memory to host memory.
pub const STOKER_COPY_ON_HOST: u32 = 0;
/// A copy from host memory to the stream's device.
pub const STOKER_COPY_TO_DEVICE: u32 = 1;
/// A copy from the stream's device to host memory.
pub const STOKER_COPY_TO_HOST: u32 = 2;
/// A copy within the stream's device.
pub const STOKER_COPY_ON_DEVICE: u32 = 3;

/// The event keeps the time at which it was reached, for `stoker_event_elapsed`.
pub const STOKER_EVENT_TIMED: u32 = 1;

/// Told that a stream's earlier work has ended. If `status` is an error, `stoker_last_error` has its message.
pub type stoker_stream_fn = Option<unsafe extern "C" fn(user: *mut c_void, status: stoker_status)>;
