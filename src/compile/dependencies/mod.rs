//! Working out a build's inputs after its compiler has run: the compiler itself, headers, libraries and other files.

pub(super) mod assembly;
pub(super) mod includes;
pub(super) mod options;
pub(super) mod tracker;
