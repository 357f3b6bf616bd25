//! Where a flag's value came from.

/// Nobody has set the flag.
pub const STOKER_FLAG_FROM_DEFAULT: u32 = 0;
/// The value is that of the flag's environment variable, or of its group's.
pub const STOKER_FLAG_FROM_ENVIRONMENT: u32 = 1;
/// The value was set by a call, on the flag or on its group.
pub const STOKER_FLAG_FROM_CALL: u32 = 2;
