//! How an entry fails: a status, and a message for this thread.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use cl3::error_codes::{CL_INVALID_KERNEL_NAME, CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_HOST_MEMORY, error_text};
use cl3::types::cl_int;

use crate::abi::*;

pub struct EntryError(pub stoker_status, pub String);

pub type Result<T> = std::result::Result<T, EntryError>;

impl From<cl_int> for EntryError {
    fn from(code: cl_int) -> Self {
        let status = match code {
            CL_MEM_OBJECT_ALLOCATION_FAILURE | CL_OUT_OF_HOST_MEMORY => STOKER_E_MEMORY,
            CL_INVALID_KERNEL_NAME => STOKER_E_NOT_FOUND,
            _ => STOKER_E_DEVICE,
        };
        Self(status, format!("OpenCL error {code}, {}", error_text(code)))
    }
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Runs an entry's body, so that no panic reaches the host.
pub fn entry(body: impl FnOnce() -> Result<()>) -> stoker_status {
    let panicked = |_| Err(EntryError(STOKER_E_INTERNAL, "a bug in the OpenCL plug-in".to_owned()));
    let Err(EntryError(status, message)) = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(panicked) else {
        return STOKER_OK;
    };
    let _ = LAST_ERROR.try_with(|last| last.replace(CString::new(message.replace('\0', "")).unwrap_or_default()));
    status
}

pub extern "C" fn last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or_default()
}
