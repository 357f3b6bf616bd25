//! Reading the tensors that a model stores, from wherever it keeps their elements.

use std::collections::HashMap;
use std::path::Path;

use super::proto::{Span, SparseTensorProto, TensorFields, TensorProto};
use super::source::Source;
use crate::array::MAX_RANK;
use crate::dtype::Dtype;
use crate::error::{Result, bail, error};
use crate::interpreter::eager::{Channel, Constant};
use crate::interpreter::ops::Description;

/// The type with ONNX's number, if operators compute in it.
pub(super) fn dtype(number: i64) -> Result<Dtype, String> {
    use Dtype::*;
    match u32::try_from(number).ok().and_then(|number| Dtype::from_number(number).ok()) {
        Some(dtype) if dtype == Bool || dtype.is_integer() || dtype.is_complex() => Ok(dtype),
        Some(dtype @ (Float16 | Bfloat16 | Float32 | Float64)) => Ok(dtype),
        _ => Err(match number {
            8 => "string tensors".to_owned(),
            17..=20 | 24 => "8-bit float tensors".to_owned(),
            21..=23 => "4-bit tensors".to_owned(),
            25..=26 => "2-bit tensors".to_owned(),
            _ => format!("tensors of ONNX's type {number}"),
        }),
    }
}

fn describe(data_type: i32, dims: &[i64]) -> Result<Description> {
    let dtype = dtype(data_type.into()).map_err(|lacking| error!(Unsupported, "Stoker lacks {lacking}"))?;
    if dims.len() > MAX_RANK {
        bail!(Limit, "its rank is {}, but the most is {MAX_RANK}", dims.len());
    }
    dtype.bytes_of(dims)?;
    Ok(Description::new(dtype, dims))
}

pub(super) struct TensorReader<'a> {
    channel: &'a Channel,
    model: &'a Source<'a>,
    /// Where external weights are, if that is known.
    folder: Option<&'a Path>,
    /// The file of external weights that was used last. A model may have one for each tensor.
    external: Option<(String, Source<'static>)>,
}

impl<'a> TensorReader<'a> {
    pub fn new(channel: &'a Channel, model: &'a Source<'a>, folder: Option<&'a Path>) -> Self {
        Self { channel, model, folder, external: None }
    }

    /// Grows the pool once for all these tensors, and for the copy that packing the largest needs for a moment.
    pub fn reserve<'t>(&self, tensors: impl Iterator<Item = &'t TensorFields>) {
        let sizes = Vec::from_iter(tensors.flat_map(|it| describe(it.data_type, &it.dims)).map(|it| it.bytes()));
        self.channel
            .reserve_host_memory(sizes.iter().chain(sizes.iter().max()).copied().fold(0, usize::saturating_add));
    }

    pub fn read(&mut self, TensorProto { fields, raw_data }: &TensorProto) -> Result<Constant> {
        let (description, channel) = (describe(fields.data_type, &fields.dims)?, self.channel);
        let listed;
        let (source, offset, size) = match *raw_data {
            _ if fields.is_external => self.external(fields, description.bytes())?,
            Some(Span { from_end, size }) => (self.model, self.model.size() - from_end, size),
            None => {
                listed = listed_elements(fields, description.dtype);
                (&Source::Memory(&listed), 0, listed.len())
            }
        };
        if size != description.bytes() {
            bail!(Io, "it is damaged: {description} takes {} bytes, and it has {size}", description.bytes());
        }
        channel.fill_constant(description, |start, part| source.read_into(offset + start, part))
    }

    fn external(&mut self, fields: &TensorFields, needed: usize) -> Result<(&Source<'_>, usize, usize)> {
        let entries = fields.external_data.iter().map(|it| (&it.key[..], String::from_utf8_lossy(&it.value)));
        let entries = HashMap::<_, _>::from_iter(entries);
        let location = &**entries.get(&b"location"[..]).ok_or_else(|| error!(Io, "its external file has no name"))?;
        let number = |key: &str, default| {
            let parsed = entries.get(key.as_bytes()).map_or(Ok(default), |text| text.parse::<usize>());
            parsed.map_err(|_| error!(Io, "it is damaged: its {key} in {location:?} is not a number"))
        };
        let (offset, size) = (number("offset", 0)?, number("length", needed)?);
        let folder = self.folder.ok_or_else(|| {
            error!(
                Argument,
                "it is in the file {location:?}, so load the model by its path, or give that file's folder"
            )
        })?;
        let source = match self.external.take().filter(|(name, _)| name == location) {
            Some((_, source)) => Ok(source),
            None => Source::open_within(folder, location),
        };
        let source = source.map_err(|error| error.on(format_args!("the file {location:?}")))?;
        if offset.saturating_add(size) > source.size() {
            bail!(Io, "the file {location:?} is truncated: it has {} bytes, not {offset} + {size}", source.size());
        }
        Ok((&self.external.insert((location.to_owned(), source)).1, offset, size))
    }

    /// The dense form of a sparse tensor.
    pub fn read_sparse(&mut self, sparse: &SparseTensorProto) -> Result<Constant> {
        let description = describe(sparse.values.fields.data_type, &sparse.dims)?;
        let (values, indices) = (self.read(&sparse.values)?, self.read(&sparse.indices)?);
        let (count, size) = (values.description().count(), description.dtype.size());
        // An index is a row-major position, or else has an item for each axis.
        let extents = match indices.description().shape.len() {
            1 => &[description.count() as i64],
            _ => &sparse.dims[..],
        };
        let indices = indices.integers().filter(|all| all.len() == count * extents.len() && !extents.is_empty());
        let position = |index: &[i64]| {
            let within = |sum, (&at, &extent)| (0..extent).contains(&at).then(|| sum * extent + at);
            index.iter().zip(extents).try_fold(0, within)
        };
        let positions: Option<Vec<i64>> = indices.and_then(|all| all.chunks(extents.len()).map(position).collect());
        let positions = positions.ok_or_else(|| error!(Io, "it is damaged: its indices do not fit {description}"))?;
        self.channel.fill_constant(description, |start, part| {
            part.iter_mut().for_each(|byte| _ = byte.write(0));
            for (&position, value) in positions.iter().zip(values.bytes().chunks(size)) {
                let within = (position as usize * size).checked_sub(start).and_then(|at| part.get_mut(at..at + size));
                within.map(|element| element.write_copy_of_slice(value));
            }
            Ok(())
        })
    }
}

/// The bytes of a tensor that lists its elements as numbers. Narrow types lie in the low bits of wider numbers.
fn listed_elements(fields: &TensorFields, dtype: Dtype) -> Vec<u8> {
    let size = dtype.size();
    match dtype {
        Dtype::Float32 | Dtype::Complex64 => fields.float_data.iter().flat_map(|it| it.to_le_bytes()).collect(),
        Dtype::Float64 | Dtype::Complex128 => fields.double_data.iter().flat_map(|it| it.to_le_bytes()).collect(),
        Dtype::Int64 => fields.int64_data.iter().flat_map(|it| it.to_le_bytes()).collect(),
        Dtype::Uint32 | Dtype::Uint64 => {
            fields.uint64_data.iter().flat_map(|it| it.to_le_bytes().into_iter().take(size)).collect()
        }
        _ => fields.int32_data.iter().flat_map(|it| it.to_le_bytes().into_iter().take(size)).collect(),
    }
}
