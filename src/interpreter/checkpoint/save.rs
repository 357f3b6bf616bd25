//! Writing a safetensors file.

use std::collections::BTreeMap;
use std::path::Path;

use safetensors::tensor::TensorInfo;

use super::format::*;
use crate::device::Wait;
use crate::dtype::Quantization;
use crate::error::{Result, bail, error};
use crate::interpreter::eager::Tensor;
use crate::interpreter::weight_file::io_error;
use crate::sys::atomic_file::AtomicFile;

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

pub(in crate::interpreter) fn save(
    Checkpoint { tensors, metadata }: &Checkpoint,
    path: &Path,
    wait: &Wait<'_>,
) -> Result<()> {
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
