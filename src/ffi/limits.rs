//! The most that a caller may pass, where nothing else sets a bound. `docs/limits.md` lists these with all the others.
//!
//! Each is checked before the caller's memory is read, so a count that was never set is an error and not a crash.

use crate::error::{Result, bail};

/// Of a name, a path or a word of a command. It is Linux's bound on the last.
pub(super) const TEXT_BYTES: usize = 128 << 10;
/// Of an operator's attributes.
#[cfg(feature = "eager")]
pub(super) const ATTRIBUTE_BYTES: usize = 16 << 20;
/// Of a value in a scope's metadata, and of a random state, which is often kept as one.
#[cfg(feature = "eager")]
pub(super) const METADATA_BYTES: usize = 64 << 20;
/// Of a key, in a cache or for tuning.
pub(super) const KEY_BYTES: usize = 64 << 20;
/// Of a timed function's input.
pub(super) const INPUT_BYTES: usize = 4 << 30;
/// Of one value that is passed to a kernel.
pub(super) const KERNEL_VALUE_BYTES: usize = 64 << 10;
/// In a list of words, headers, candidates or a kernel's arguments, and in an operator's inputs or outputs.
pub(super) const ITEMS: usize = 1 << 16;
/// That a tape watches, or that are packed together. One handle may be all of them, and can be pinned 2^25 times.
#[cfg(feature = "eager")]
pub(super) const TENSORS: usize = 1 << 20;
/// Of one candidate's timed runs.
pub(super) const REPEATS: usize = 1 << 20;

/// `number`, which `what` names, unless it is above `most`.
#[inline]
pub(super) fn at_most(number: usize, most: usize, what: &str) -> Result<usize> {
    if number > most {
        bail!(Limit, "{what} is {number}, but the most is {most}");
    }
    Ok(number)
}
