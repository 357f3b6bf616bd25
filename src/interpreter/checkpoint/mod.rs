//! Named tensors as safetensors files. See `docs/reference/formats.md`.

mod format;
mod header;
mod load;
mod save;
mod shards;

pub(super) use format::{Checkpoint, RESERVED_PREFIX};
pub(super) use load::load;
pub use load::{LoadOptions, names};
pub(super) use save::save;
