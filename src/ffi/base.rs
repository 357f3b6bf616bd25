//! The version, statuses, and the calls that take any handle.

use std::ffi::c_char;

use super::boundary::{self, boundary};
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

/// Returns the message of this thread's latest error or timeout, or `""`.
///
/// The library owns the string, which is valid until this thread's next error or timeout.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_last_error() -> *const c_char {
    boundary::last_error()
}

/// Releases a handle of any kind. Handles can be released on any thread and in any order.
///
/// A call that is waiting on the handle returns `STOKER_CLOSED`. Objects that were created from it stay valid.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_release(handle: stoker_handle) -> stoker_status {
    boundary(|| handles::release(handle))
}

/// Returns any object's state and statistics as a JSON object, whose `"kind"` says what the object is.
///
/// The text is valid until the caller releases `hold`. Later versions add members and remove none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_describe(
    handle: stoker_handle,
    json: *mut *const c_char,
    hold: *mut stoker_handle,
) -> stoker_status {
    boundary(|| {
        let mut description = serde_json::Map::from_iter([("kind".to_owned(), handles::kind_name(handle).into())]);
        if let serde_json::Value::Object(members) = handles::pin(handle)?.object().describe() {
            description.extend(members);
        }
        // SAFETY: `json` and `hold` are NULL or writable.
        unsafe { return_text(&serde_json::Value::Object(description).to_string(), json, "json", hold) }
    })
}
