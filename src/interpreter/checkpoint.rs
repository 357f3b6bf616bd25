//! Named tensors as a safetensors file. See `docs/reference/formats.md`.
//!
//! The file is read and never mapped, since a mapped file that shrinks or vanishes raises SIGBUS.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use safetensors::Dtype as Stored;
use safetensors::tensor::{Metadata, TensorInfo};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::eager::{Channel, PutOptions, Tensor};
use super::ops::Description;
use crate::array::Array;
use crate::device::Wait;
use crate::dtype::{Dtype, Quantization};
use crate::error::{Error, Result, Status, bail, error};
use crate::sys::atomic_file::AtomicFile;
use crate::sys::file::File;

/// Keys of the metadata that start with this describe one file's tensors, so they are written afresh by each save.
pub(super) const RESERVED_PREFIX: &str = "stoker.";
const FORMAT: &str = "1";
const FORMAT_KEY: &str = "stoker.format";
const CHECKSUM_KEY: &str = "stoker.checksum";
/// These two are followed by a tensor's name.
const QUANTIZATION_PREFIX: &str = "stoker.quantization.";
const SCALAR_PREFIX: &str = "stoker.scalar.";
/// Hugging Face's Accelerate refuses a file whose metadata has anything else under this key, or nothing.
const FRAMEWORK: (&str, &str) = ("format", "pt");
/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// Named tensors and metadata, as a file or a scope holds them.
#[derive(Default)]
pub(super) struct Checkpoint {
    pub(super) tensors: BTreeMap<String, Tensor>,
    /// Without the reserved keys.
    pub(super) metadata: BTreeMap<String, String>,
}

const DTYPES: &[(Dtype, Stored)] = &[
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
fn checksum(name: &str, description: &Description, bytes: &[u8]) -> u64 {
    let Quantization { scale, zero_point } =
        description.quantization.unwrap_or(Quantization { scale: 0.0, zero_point: 0 });
    let fields = [description.dtype as i64, scale.to_bits().into(), zero_point.into(), description.shape.len() as i64];
    let numbers = fields.iter().chain(&description.shape).flat_map(|number| number.to_le_bytes());
    xxh3_64_with_seed(bytes, xxh3_64(&Vec::from_iter(numbers.chain(name.bytes()))))
}

fn io_error(cause: io::Error) -> Error {
    let status = match cause.kind() {
        io::ErrorKind::NotFound => Status::NotFound,
        io::ErrorKind::OutOfMemory => Status::Memory,
        _ => Status::Io,
    };
    Error::new(status, cause)
}

/// The file's header: its length, then the JSON. Its size does not depend on `checksum`.
fn header(tensors: &[(&String, &Tensor)], metadata: &BTreeMap<String, String>, checksum: u64) -> Result<Vec<u8>> {
    let mut stored_metadata = serde_json::json!({ FORMAT_KEY: FORMAT, CHECKSUM_KEY: format!("{checksum:016x}") });
    stored_metadata[FRAMEWORK.0] = FRAMEWORK.1.into();
    metadata.iter().for_each(|(key, value)| stored_metadata[key] = value.as_str().into());
    let (mut entries, mut end) = (serde_json::Map::new(), 0_usize);
    for &(name, tensor) in tensors {
        let description = tensor.description();
        let Some((_, dtype)) = DTYPES.iter().find(|(dtype, _)| *dtype == description.dtype) else {
            bail!(Unsupported, "tensor {name:?} is {}, which safetensors lacks; cast it first", description.dtype);
        };
        if let Some(Quantization { scale, zero_point }) = description.quantization {
            stored_metadata[format!("{QUANTIZATION_PREFIX}{name}")] = format!("{scale:e} {zero_point}").into();
        }
        if tensor.is_scalar() {
            stored_metadata[format!("{SCALAR_PREFIX}{name}")] = "1".into();
        }
        let start = end;
        end = end.checked_add(description.bytes()).ok_or_else(|| error!(Limit, "no file is that large"))?;
        let shape = description.shape.iter().map(|&extent| extent as usize).collect();
        entries
            .insert(name.clone(), serde_json::json!(TensorInfo { dtype: *dtype, shape, data_offsets: (start, end) }));
    }
    if entries.shift_insert(0, "__metadata__".to_owned(), stored_metadata).is_some() {
        bail!(Argument, "safetensors keeps the name \"__metadata__\" for itself; rename that tensor");
    }
    let mut json = serde_json::Value::Object(entries).to_string().into_bytes();
    json.resize(json.len().next_multiple_of(8), b' ');
    if json.len() as u64 > MAX_HEADER_BYTES {
        bail!(
            Limit,
            "the names, shapes and metadata take {} bytes, but safetensors allows {MAX_HEADER_BYTES}",
            json.len()
        );
    }
    Ok([&(json.len() as u64).to_le_bytes()[..], &json].concat())
}

pub(super) fn save(Checkpoint { tensors, metadata }: &Checkpoint, path: &Path, wait: &Wait<'_>) -> Result<()> {
    let mut tensors = Vec::from_iter(tensors);
    // The widest come first, so that every element is aligned for a reader that maps the file.
    tensors.sort_by_key(|(_, tensor)| std::cmp::Reverse(tensor.description().dtype.size()));
    let (mut offset, mut sum) = (header(&tensors, metadata, 0)?.len() as u64, 0_u64);
    for (name, tensor) in &tensors {
        tensor.finish(wait).map_err(|error| error.on(format_args!("tensor {name:?}")))?;
    }
    let output = AtomicFile::create_like_existing(path).map_err(io_error)?;
    for (name, tensor) in &tensors {
        let on_host = tensor.on_host()?;
        let bytes = on_host.value(&wait.untimed())?.data();
        output.file.write(offset, bytes).map_err(io_error)?;
        offset += bytes.len() as u64;
        sum = sum.wrapping_add(checksum(name, tensor.description(), bytes));
    }
    output.file.write(0, &header(&tensors, metadata, sum)?).map_err(io_error)?;
    output.commit().map_err(io_error)
}

fn damaged(how: impl std::fmt::Display) -> Error {
    error!(Io, "it is damaged, or is not a safetensors file: {how}")
}

fn read(file: &File, offset: u64, size: usize) -> Result<Vec<u8>> {
    let bytes = file.read(offset, size).map_err(io_error)?;
    if bytes.len() == size { Ok(bytes) } else { Err(damaged("it ends too soon")) }
}

/// The header, and where the data starts.
fn read_header(file: &File) -> Result<(Metadata, u64)> {
    let status = file.metadata().map_err(io_error)?;
    if !status.is_file() {
        bail!(Io, "it is not an ordinary file");
    }
    let length = u64::from_le_bytes(read(file, 0, 8)?.as_chunks().0[0]);
    if length > MAX_HEADER_BYTES.min(status.size.saturating_sub(8)) {
        return Err(damaged(format_args!("it has {} bytes, and says that its header has {length}", status.size)));
    }
    let metadata: Metadata = serde_json::from_slice(&read(file, 8, length as usize)?).map_err(damaged)?;
    let (given, listed) = (status.size - 8 - length, metadata.data_len() as u64);
    if given != listed {
        return Err(damaged(format_args!("it has {given} bytes of data, and its header lists {listed}")));
    }
    Ok((metadata, 8 + length))
}

fn quantization(text: &str) -> Result<Quantization> {
    let parts = text.split_once(' ').and_then(|(scale, zero_point)| scale.parse().ok().zip(zero_point.parse().ok()));
    let (scale, zero_point) = parts.ok_or_else(|| damaged(format_args!("{text:?} is no scale and zero point")))?;
    Ok(Quantization { scale, zero_point })
}

pub(super) fn load(channel: &Channel, path: &Path, wait: &Wait<'_>) -> Result<Checkpoint> {
    let file = File::open(path).map_err(io_error)?;
    let (metadata, start) = read_header(&file)?;
    let metadata_value = |key: &str| metadata.metadata().as_ref()?.get(key).map(String::as_str);
    if let Some(format) = metadata_value(FORMAT_KEY).filter(|format| *format != FORMAT) {
        bail!(Unsupported, "its format is {format:?}, and this version of Stoker reads {FORMAT:?}");
    }
    let (mut tensors, mut sum) = (BTreeMap::new(), 0_u64);
    for name in metadata.offset_keys() {
        let TensorInfo { dtype, shape, data_offsets: (from, to) } =
            metadata.info(&name).expect("the header listed this name");
        let Some(&(dtype, _)) = DTYPES.iter().find(|(_, stored)| stored == dtype) else {
            bail!(Unsupported, "tensor {name:?} is {dtype}, which Stoker lacks");
        };
        let shape = Vec::from_iter(shape.iter().map(|&extent| extent as i64));
        let quantization = metadata_value(&format!("{QUANTIZATION_PREFIX}{name}")).map(quantization).transpose()?;
        let is_scalar = shape.is_empty() && metadata_value(&format!("{SCALAR_PREFIX}{name}")).is_some();
        let options = PutOptions { quantization, is_scalar, ..Default::default() };
        let bytes = read(&file, start + *from as u64, to - from)?;
        let tensor = channel.put_within(Array::new(&bytes, dtype, &shape), &options, wait);
        let tensor = tensor.map_err(|error| error.on(format_args!("tensor {name:?}")))?;
        sum = sum.wrapping_add(checksum(&name, tensor.description(), &bytes));
        tensors.insert(name, tensor);
    }
    let is_ours = metadata_value(FORMAT_KEY).or(metadata_value(CHECKSUM_KEY)).is_some();
    if is_ours && metadata_value(CHECKSUM_KEY) != Some(&format!("{sum:016x}")) {
        bail!(
            Io,
            "it is damaged: its checksum is wrong; if it was edited, take the \"stoker.*\" keys out of its metadata"
        );
    }
    let kept = metadata.metadata().iter().flatten().filter(|(key, _)| !key.starts_with(RESERVED_PREFIX));
    Ok(Checkpoint { tensors, metadata: kept.map(|(key, value)| (key.clone(), value.clone())).collect() })
}
