//! Opening a safetensors file, and checking its header.

use std::ops::Range;
use std::path::Path;

use safetensors::tensor::{Metadata, TensorInfo};

use super::format::*;
use crate::dtype::Quantization;
use crate::error::{Error, Result, bail, error};
use crate::flags::near;
use crate::interpreter::ops::Description;
use crate::interpreter::weight_file::{io_error, open};
use crate::sys::file::File;

fn damaged(how: impl std::fmt::Display) -> Error {
    error!(Io, "it is damaged, or is not a safetensors file: {how}")
}

pub(super) fn truncated(size: u64, needed: u64) -> Error {
    error!(Io, "it is truncated: it has {size} bytes, and needs {needed}; fetch or copy it again")
}

/// The error for a name that is not among `known`.
pub(super) fn no_tensor<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Error {
    let guess = near(name, known).map(|guess| format!("; did you mean {guess:?}?")).unwrap_or_default();
    error!(NotFound, "it has no tensor {name:?}{guess}")
}

/// What a file says of one tensor.
pub(super) struct Entry {
    pub(super) name: String,
    pub(super) description: Description,
    pub(super) is_scalar: bool,
    /// Where its bytes are in the file.
    pub(super) range: Range<usize>,
}

/// A file whose header is valid, and agrees with its size.
pub(super) struct SafetensorsFile {
    pub(super) file: File,
    pub(super) size: usize,
    header: Metadata,
    data_start: usize,
}

/// Why a file that starts with these bytes has no valid length of a header.
fn wrong_start(start: &[u8], size: u64, length: u64) -> Error {
    match start {
        [b'P', b'K', 3, 4, ..] => error!(Io, "it is a zip archive, as torch.save writes; convert it to safetensors"),
        [_, _, _, _, _, _, _, _, b'{', ..] if length <= MAX_HEADER_BYTES => truncated(size, 8 + length),
        [b'{', ..] => error!(Io, "it is JSON, and not a safetensors file; the name of an index must end in .json"),
        _ => damaged(format_args!("it has {size} bytes, and says that its header has {length}")),
    }
}

fn parse_quantization(text: &str) -> Result<(f32, i32)> {
    let parts = text.split_once(' ').and_then(|(scale, zero_point)| scale.parse().ok().zip(zero_point.parse().ok()));
    parts.ok_or_else(|| damaged(format_args!("{text:?} is no scale and zero point")))
}

impl SafetensorsFile {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let (file, size, start) = open(path)?;
        let length = u64::from_le_bytes(*start.first_chunk().ok_or_else(|| truncated(size, 8))?);
        if length > MAX_HEADER_BYTES.min(size.saturating_sub(8)) {
            return Err(wrong_start(&start, size, length));
        }
        let json = file.read(8, length as usize).map_err(io_error)?;
        let header: Metadata = serde_json::from_slice(&json).map_err(damaged)?;
        let (given, listed) = (size - 8 - length, header.data_len() as u64);
        if given < listed {
            return Err(truncated(size, listed.saturating_add(8 + length)));
        }
        if given > listed {
            return Err(damaged(format_args!("it has {given} bytes of data, and its header lists {listed}")));
        }
        let opened = Self { file, size: size as usize, header, data_start: 8 + length as usize };
        if let Some(format) = opened.value(FORMAT_KEY).filter(|format| *format != FORMAT) {
            bail!(Unsupported, "its format is {format:?}, and this version of Stoker reads {FORMAT:?}");
        }
        Ok(opened)
    }

    /// The value for a key of the metadata.
    pub(super) fn value(&self, key: &str) -> Option<&str> {
        self.header.metadata().as_ref()?.get(key).map(String::as_str)
    }

    /// The metadata, without the reserved keys.
    pub(super) fn metadata(&self) -> impl Iterator<Item = (String, String)> {
        let kept = self.header.metadata().iter().flatten().filter(|(key, _)| !key.starts_with(RESERVED_PREFIX));
        kept.map(|(key, value)| (key.clone(), value.clone()))
    }

    /// The tensors' names, in the file's order.
    pub(super) fn names(&self) -> Vec<String> {
        self.header.offset_keys()
    }

    pub(super) fn entry(&self, name: &str) -> Result<Entry> {
        let Some(TensorInfo { dtype, shape, data_offsets: (from, to) }) = self.header.info(name) else {
            return Err(no_tensor(name, self.names().iter().map(String::as_str)));
        };
        let Some(&(dtype, _)) = DTYPES.iter().find(|(_, stored)| stored == dtype) else {
            bail!(Unsupported, "tensor {name:?} is {dtype}, which Stoker lacks");
        };
        let describe = || {
            let shape = Vec::from_iter(shape.iter().map(|&extent| extent as i64));
            crate::array::Array::without_data(to - from, dtype, &shape).check()?;
            let quantization = self.value(&format!("{QUANTIZATION_PREFIX}{name}")).map(parse_quantization);
            let quantization = quantization.transpose()?.map(|(scale, zero)| Quantization::new(dtype, scale, zero));
            Ok(Description { quantization: quantization.transpose()?, ..Description::new(dtype, &shape) })
        };
        Ok(Entry {
            name: name.to_owned(),
            description: describe().map_err(|error: Error| error.on(format_args!("tensor {name:?}")))?,
            is_scalar: shape.is_empty() && self.value(&format!("{SCALAR_PREFIX}{name}")).is_some(),
            range: self.data_start + from..self.data_start + to,
        })
    }
}
