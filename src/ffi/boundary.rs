//! The error boundary around every export: it catches panics, turns an error into a status, and keeps its message.

use std::cell::RefCell;
use std::ffi::c_char;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::abi::{STOKER_OK, stoker_status};
use crate::error::{Error, Result, Status};

thread_local! {
    /// Empty, or text that ends with its only NUL.
    static LAST_ERROR: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// Runs an export's body. An ordinary outcome, such as a miss, is an `Err` with that status.
#[inline(always)]
pub(super) fn boundary(body: impl FnOnce() -> Result<()>) -> stoker_status {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => STOKER_OK,
        Ok(Err(error)) => report(error),
        Err(panic) => report(Error::panicked(&*panic)),
    }
}

#[cold]
#[inline(never)]
fn report(error: Error) -> stoker_status {
    let status = error.status() as stoker_status;
    if status < 0 || error.status() == Status::Timeout {
        let _ = LAST_ERROR.try_with(|last| {
            let mut last = last.borrow_mut();
            last.clear();
            last.reserve(1024);
            last.extend(error.message().bytes().map(|byte| if byte == 0 { b'?' } else { byte }));
            last.push(0);
        });
    }
    status
}

pub(super) fn last_error() -> *const c_char {
    let text = |last: &RefCell<Vec<u8>>| match &last.borrow()[..] {
        [] => c"".as_ptr(),
        text => text.as_ptr().cast(),
    };
    LAST_ERROR.try_with(text).unwrap_or(c"no message is kept for a thread that is exiting".as_ptr())
}
