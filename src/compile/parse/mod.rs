//! Parsers for the text from which a build's inputs are learnt. None of them touches the file system.

pub(super) mod assembly;
pub(super) mod depfile;
pub(super) mod script;
pub(super) mod source;
pub(super) mod verbose;
