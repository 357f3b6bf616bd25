//! The profiler's handle, options and limits.

use super::stoker_handle;

/// A recording that has ended. Any thread may use it, and so may a forked child.
pub type stoker_profile = stoker_handle;

/// The profiler cuts a longer name or detail after this many bytes.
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
    /// The most memory that the recording takes. Later events are dropped and counted. 0 is the flag
    /// `STOKER_PROFILE_BYTES`, which is 64 MiB unless it is set.
    pub max_bytes: usize,
}
