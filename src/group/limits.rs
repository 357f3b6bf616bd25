//! The limits on a group's size, names and values.

use crate::error::{Result, bail};

/// The most members that a group can have.
pub const MAX_SIZE: u32 = 4096;
/// The most bytes in a value or a broadcast. Redis cuts off a subscriber that stays 8 MiB behind.
pub const MAX_VALUE_BYTES: usize = 4 << 20;
const MAX_NAME_BYTES: usize = 1024;

pub(super) fn check_size(bytes: &[u8]) -> Result<()> {
    if bytes.len() > MAX_VALUE_BYTES {
        bail!(Limit, "the value has {} bytes, but the most is {MAX_VALUE_BYTES}", bytes.len());
    }
    Ok(())
}

pub(super) fn check_name(what: &str, name: &str) -> Result<()> {
    if name.len() > MAX_NAME_BYTES {
        bail!(Limit, "{what} has {} bytes, but the most is {MAX_NAME_BYTES}", name.len());
    }
    Ok(())
}
