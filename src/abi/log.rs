//! Log levels, records and the handler's type.

use std::ffi::{c_char, c_void};

/// What the library is doing, step by step.
pub const STOKER_LOG_DEBUG: i32 = 0;
/// Events worth a line in a job's log.
pub const STOKER_LOG_INFO: i32 = 1;
/// Something went wrong, but the work continues. This is the default level.
pub const STOKER_LOG_WARN: i32 = 2;
/// Something failed.
pub const STOKER_LOG_ERROR: i32 = 3;
/// As a level to set: no messages at all.
pub const STOKER_LOG_OFF: i32 = 4;

/// One message. It and its strings, which are never NULL, are valid only during the handler's call.
#[repr(C)]
#[derive(Debug)]
pub struct stoker_log_record {
    /// The size of this struct in the library, which may be newer than this header.
    pub struct_size: usize,
    /// `STOKER_LOG_DEBUG` to `STOKER_LOG_ERROR`.
    pub level: i32,
    /// The line in `file`, or 0.
    pub line: u32,
    /// UTF-8 text, without a final newline.
    pub message: *const c_char,
    /// The module that logged it, such as `stoker::queue`.
    pub target: *const c_char,
    /// The source file, or an empty string.
    pub file: *const c_char,
    /// The id of the thread that logged it, as `gettid` returns it.
    pub thread: u64,
}

/// Receives the log's messages, one at a time. It may call the library.
pub type stoker_log_fn = Option<unsafe extern "C" fn(user: *mut c_void, record: *const stoker_log_record)>;
