//! Where a flag's value came from.

/// The flag is not set, and has its default value.
pub const STOKER_FLAG_FROM_DEFAULT: u32 = 0;
/// The value is that of the flag's environment variable, or of its group's.
pub const STOKER_FLAG_FROM_ENVIRONMENT: u32 = 1;
/// The value was set by `stoker_flag_set`, on the flag or on its group.
pub const STOKER_FLAG_FROM_CALL: u32 = 2;
