//! Limits on arguments that nothing else bounds. `docs/limits.md` lists these with all the others.
//!
//! Each is checked before the caller's memory is read, so an uninitialised count is an error and not a crash.

use crate::error::{Result, bail};

/// A name, a path or one argument of a command. Linux has the same limit on the last.
pub(super) const MAX_TEXT_BYTES: usize = 128 << 10;
/// An operator's attributes.
#[cfg(feature = "eager")]
pub(super) const MAX_ATTRIBUTE_BYTES: usize = 16 << 20;
/// A value in a scope's metadata, or a random state, which is often stored as one.
#[cfg(feature = "eager")]
pub(super) const MAX_METADATA_BYTES: usize = 64 << 20;
/// A key, in a cache or for tuning.
pub(super) const MAX_KEY_BYTES: usize = 64 << 20;
/// A timed function's input.
pub(super) const MAX_INPUT_BYTES: usize = 4 << 30;
/// One argument that is passed to a kernel by value.
pub(super) const MAX_KERNEL_VALUE_BYTES: usize = 64 << 10;
/// The length of a list of strings, headers, candidates or kernel arguments, or of an operator's inputs or outputs.
pub(super) const MAX_ITEMS: usize = 1 << 16;
/// The tensors that a tape watches, or that are packed together. They may all be one handle, whose slot can count 2^25
/// pins.
#[cfg(feature = "eager")]
pub(super) const MAX_TENSORS: usize = 1 << 20;
/// One candidate's timed runs.
pub(super) const MAX_REPEATS: usize = 1 << 20;

/// Returns `number`, or an error that names `what` if it is above `max`.
#[inline]
pub(super) fn check_limit(number: usize, max: usize, what: &str) -> Result<usize> {
    if number > max {
        bail!(Limit, "{what} is {number}, but the most is {max}");
    }
    Ok(number)
}
