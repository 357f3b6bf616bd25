//! The profiler's handle, options and limits.

use super::stoker_handle;

/// A finished recording of the profiler. Any thread may use it, and so may a forked child.
pub type stoker_profile = stoker_handle;

/// The profiler truncates a span's name or detail to this many bytes.
pub const STOKER_PROFILE_MAX_TEXT: usize = 1024;
/// The smallest buffer that a recording can have.
pub const STOKER_PROFILE_MIN_BYTES: usize = 65536;
/// The largest buffer that a recording can have.
pub const STOKER_PROFILE_MAX_BYTES: usize = 2147483648;

/// For `stoker_profile_start`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct stoker_profile_options {
    /// The size of this struct.
    pub struct_size: usize,
    /// The limit on the recording's memory. Events beyond it are dropped and counted. 0 uses the flag
    /// `STOKER_PROFILE_BYTES`, whose default is 64 MiB.
    pub max_bytes: usize,
}
