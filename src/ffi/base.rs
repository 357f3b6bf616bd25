//! Calls that belong to no one part.

use std::ffi::c_char;

use super::guard::{self, guard};
use super::handles;
use super::hold::return_text;
use crate::abi::{STOKER_VERSION, stoker_handle, stoker_status};
use crate::error::Status;

/// Returns the library's version as `major * 10000 + minor * 100 + patch`. Compare it with `STOKER_VERSION`.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_version() -> u32 {
    STOKER_VERSION
}

/// Returns the name of a status's constant, such as `"STOKER_TIMEOUT"`. The string is static and never NULL.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_status_name(status: stoker_status) -> *const c_char {
    Status::from_number(status).map_or(c"unknown status", Status::name).as_ptr()
}

/// Returns the message of this thread's latest error or timeout, or `""`. It lasts until the thread's next one.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_last_error() -> *const c_char {
    guard::last_error()
}

/// Ends any handle, on any thread, in any order.
///
/// A call that is waiting on the handle returns `STOKER_CLOSED`. Objects made from it stay valid.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_release(handle: stoker_handle) -> stoker_status {
    guard(|| handles::release(handle))
}

/// Describes any object's state and statistics as a JSON object, whose `"kind"` says what the object is.
///
/// The text lives until `hold` is released. Later versions add members and remove none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_describe(
    handle: stoker_handle,
    json: *mut *const c_char,
    hold: *mut stoker_handle,
) -> stoker_status {
    guard(|| {
        let mut description = serde_json::Map::from_iter([("kind".to_owned(), handles::kind_name(handle).into())]);
        if let serde_json::Value::Object(members) = handles::pin(handle)?.object().describe() {
            description.extend(members);
        }
        // SAFETY: the caller's pointers are NULL or writable.
        unsafe { return_text(&serde_json::Value::Object(description).to_string(), json, "json", hold) }
    })
}
