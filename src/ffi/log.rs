//! The log, for C.

use std::ffi::{CStr, c_char, c_void};
use std::sync::Arc;

use super::arguments::{UserData, c_text, optional_c_text, write_optional};
use super::boundary::boundary;
use crate::abi::{stoker_log_fn, stoker_log_record, stoker_status};
use crate::error::bail;
use crate::log::{self, Handler, Level, Record};

/// Sends log messages to `handler`, or with NULL to standard error. `handler` and `user` must stay valid until another
/// handler is set.
///
/// The handler is called for one message at a time, on any thread, the library's included. This call waits for a
/// running call of the old handler, which is never called again, so its data can then be freed. The caller must
/// therefore hold no lock that the old handler takes. Called from within the handler, it does not wait.
///
/// Any call may log, on the caller's thread. If the handler takes a lock that callers of the library may hold, use
/// `stoker_log_set_polling`.
///
/// What the handler itself logs is delivered after it returns, and a handler that keeps answering its own messages is
/// cut off after three replies. A thread waits at most 200 ms for another thread's call of the handler, and then leaves
/// its message in a backlog of 16,384. Messages beyond that are dropped, and a warning gives their number.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_log_set_handler(handler: stoker_log_fn, user: *mut c_void) -> stoker_status {
    let user = UserData::new(user);
    boundary(|| {
        log::set_handler(handler.map(|handler| -> Handler {
            Arc::new(move |record: &Record| {
                let [message, target, file] = [&record.message, &record.target, &record.file].map(|text| c_text(text));
                let record = stoker_log_record {
                    struct_size: size_of::<stoker_log_record>(),
                    level: record.level as i32,
                    line: record.line,
                    message: message.as_ptr(),
                    target: target.as_ptr(),
                    file: file.as_ptr(),
                    thread: log::sending_thread().into(),
                };
                // SAFETY: the host keeps the function and its argument valid until it sets another handler.
                unsafe { handler(user.get(), &record) }
            })
        }));
        Ok(())
    })
}

/// Logs messages of `level` and above from every target, overriding `STOKER_LOG`. `previous` receives the old level,
/// and may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_log_set_level(level: i32, previous: *mut i32) -> stoker_status {
    boundary(|| {
        let before = log::set_level(Level::from_number(level)?)?;
        // SAFETY: `previous` is NULL or writable.
        unsafe { write_optional(previous, before as i32) };
        Ok(())
    })
}

/// Buffers messages until `stoker_log_poll`, for hosts whose handler can run only on certain threads.
///
/// Up to `capacity` messages are kept, in order; later ones are dropped and counted. A `capacity` of 0 delivers the
/// buffered messages and turns buffering off.
///
/// A forked child inherits polling, so it must poll too, or end it.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_log_set_polling(capacity: usize) -> stoker_status {
    boundary(|| {
        log::set_polling(capacity);
        Ok(())
    })
}

/// Calls the handler on this thread for each buffered message. Never blocks.
///
/// `delivered` receives their number, and `dropped` the number lost since the last poll. Either may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_log_poll(delivered: *mut u64, dropped: *mut u64) -> stoker_status {
    boundary(|| {
        let polled = log::poll();
        // SAFETY: `delivered` and `dropped` are NULL or writable.
        unsafe {
            write_optional(delivered, polled.delivered);
            write_optional(dropped, polled.dropped);
        }
        Ok(())
    })
}

/// Writes the host's own message to the log. A NULL `target` is `"host"`; `file` may be NULL and `line` 0.
///
/// Bytes that are not UTF-8 are replaced.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_log_write(
    level: i32,
    target: *const c_char,
    file: *const c_char,
    line: u32,
    message: *const c_char,
) -> stoker_status {
    boundary(|| {
        let level = Level::from_number(level)?;
        if level == Level::Off {
            bail!(Argument, "a message cannot have the level STOKER_LOG_OFF");
        }
        // SAFETY: `text` is NULL or a C string.
        let [target, file, message] = [target, file, message].map(|text| unsafe { optional_c_text(text) });
        let Some(message) = message else { bail!(Argument, "message is NULL") };
        let [target, file] = [target.unwrap_or(c"host"), file.unwrap_or_default()].map(CStr::to_string_lossy);
        log::write(level, &target, &file, line, message.to_string_lossy());
        Ok(())
    })
}
