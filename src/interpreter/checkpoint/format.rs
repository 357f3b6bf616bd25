//! What saving and loading share: the keys of the metadata, the dtypes and the checksum.

use std::collections::BTreeMap;

use safetensors::Dtype as Stored;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::dtype::{Dtype, Quantization};
use crate::interpreter::eager::Tensor;
use crate::interpreter::ops::Description;

/// Keys of the metadata that start with this describe one file's tensors, so they are written afresh by each save.
pub(in crate::interpreter) const RESERVED_PREFIX: &str = "stoker.";
pub(super) const FORMAT: &str = "1";
pub(super) const FORMAT_KEY: &str = "stoker.format";
pub(super) const CHECKSUM_KEY: &str = "stoker.checksum";
/// These two are followed by a tensor's name.
pub(super) const QUANTIZATION_PREFIX: &str = "stoker.quantization.";
pub(super) const SCALAR_PREFIX: &str = "stoker.scalar.";
/// Hugging Face's Accelerate refuses a file whose metadata has anything else under this key, or nothing.
pub(super) const FRAMEWORK: (&str, &str) = ("format", "pt");
/// The format's own limit.
pub(super) const MAX_HEADER_BYTES: u64 = 100_000_000;

/// Named tensors and metadata, as a file or a scope holds them.
#[derive(Default)]
pub(in crate::interpreter) struct Checkpoint {
    pub(in crate::interpreter) tensors: BTreeMap<String, Tensor>,
    /// Without the reserved keys.
    pub(in crate::interpreter) metadata: BTreeMap<String, String>,
}

pub(super) const DTYPES: &[(Dtype, Stored)] = &[
    (Dtype::Bool, Stored::BOOL),
    (Dtype::Uint8, Stored::U8),
    (Dtype::Uint16, Stored::U16),
    (Dtype::Uint32, Stored::U32),
    (Dtype::Uint64, Stored::U64),
    (Dtype::Int8, Stored::I8),
    (Dtype::Int16, Stored::I16),
    (Dtype::Int32, Stored::I32),
    (Dtype::Int64, Stored::I64),
    (Dtype::Float16, Stored::F16),
    (Dtype::Bfloat16, Stored::BF16),
    (Dtype::Float32, Stored::F32),
    (Dtype::Float64, Stored::F64),
    (Dtype::Complex64, Stored::C64),
    (Dtype::Float8E4m3fn, Stored::F8_E4M3),
    (Dtype::Float8E4m3fnuz, Stored::F8_E4M3FNUZ),
    (Dtype::Float8E5m2, Stored::F8_E5M2),
    (Dtype::Float8E5m2fnuz, Stored::F8_E5M2FNUZ),
];

/// One tensor's part of the checksum, which is their sum, so that their order in the file does not matter.
pub(super) fn checksum(name: &str, description: &Description, bytes: &[u8]) -> u64 {
    let Quantization { scale, zero_point } =
        description.quantization.unwrap_or(Quantization { scale: 0.0, zero_point: 0 });
    let fields = [description.dtype as i64, scale.to_bits().into(), zero_point.into(), description.shape.len() as i64];
    let numbers = fields.iter().chain(&description.shape).flat_map(|number| number.to_le_bytes());
    xxh3_64_with_seed(bytes, xxh3_64(&Vec::from_iter(numbers.chain(name.bytes()))))
}
