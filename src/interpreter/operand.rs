//! Operands: tensors, or the literals of the host's language that stand for them, and the dtypes that those take.

use serde_json::{Value as Json, json};

use super::eager::{Channel, PutOptions, Tensor};
use super::ops::Number;
use crate::array::Array;
use crate::device::Wait;
use crate::dtype::Dtype;
use crate::error::{Result, bail};

/// An operator's input, or an attribute's value.
#[derive(Clone, Copy)]
pub enum Operand<'a> {
    /// An omitted input, or an attribute's default.
    None,
    /// A tensor.
    Tensor(&'a Tensor),
    /// A number, and the dtype that it has unless a tensor decides.
    Number(Number, Dtype),
    /// The dtype and the bytes of some numbers.
    List(Dtype, &'a [u8]),
    /// A string.
    Text(&'a str),
    /// Some strings.
    Texts(&'a [&'a str]),
}

/// Orders the kinds of dtype so that each can represent those before it. The 8-bit floats count as real.
fn kind(dtype: Dtype) -> u8 {
    match dtype {
        Dtype::Bool => 0,
        _ if dtype.is_integer() => 1,
        _ if dtype.is_complex() => 3,
        _ => 2,
    }
}

/// The dtype that a literal takes beside a tensor of dtype `like`: that one, unless it is of a lower kind than `own`.
pub fn literal_dtype(numbers: impl IntoIterator<Item = Number>, own: Dtype, like: Dtype) -> Result<Dtype> {
    if kind(like) < kind(own) {
        return Ok(own);
    }
    let is_outside = |number: &Number| like.integers().is_some_and(|range| !range.contains(&number.integer()));
    match numbers.into_iter().find(is_outside) {
        Some(number) => bail!(Argument, "{like} cannot hold {}; apply Cast to the tensor first", number.integer()),
        None => Ok(like),
    }
}

/// The dtype in which a tensor meets a number. That of 16-bit floats is `float32`, so the number is not rounded first.
pub(super) fn working_dtype(tensor: &Tensor) -> Dtype {
    let description = tensor.description();
    match description.dtype {
        Dtype::Float16 | Dtype::Bfloat16 => Dtype::Float32,
        _ if description.quantization.is_some() => Dtype::Float32,
        dtype => dtype,
    }
}

fn elements(dtype: Dtype, bytes: &[u8]) -> impl Iterator<Item = Number> + Clone {
    bytes.chunks_exact(dtype.size()).filter_map(move |element| Number::decode(dtype, element))
}

impl<'a> Operand<'a> {
    /// The tensor, if it is one.
    #[inline]
    pub fn tensor(&self) -> Option<&'a Tensor> {
        if let Self::Tensor(tensor) = *self { Some(tensor) } else { None }
    }

    /// Whether it is a real number, or a list of them.
    pub(super) fn is_real(&self) -> bool {
        matches!(self, Self::Number(_, dtype) | Self::List(dtype, _) if dtype.is_real())
    }

    /// The tensor that a literal stands for beside tensors of dtype `like`, or `None` if it is not a literal.
    pub(super) fn put(&self, channel: &Channel, like: Option<Dtype>, wait: &Wait<'_>) -> Result<Option<Tensor>> {
        let like = like.filter(|&like| kind(like) != kind(Dtype::Float32) || like.is_real());
        match *self {
            Self::None | Self::Tensor(_) => Ok(None),
            Self::Number(number, own) => {
                let dtype = literal_dtype([number], own, like.unwrap_or(own))?;
                let options = PutOptions { is_scalar: true, ..Default::default() };
                channel.put_within(Array::new(&number.encode(dtype), dtype, &[]), &options, wait).map(Some)
            }
            Self::List(stored, bytes) => {
                let own = match stored {
                    Dtype::Bool => Dtype::Bool,
                    _ if stored.is_integer() => Dtype::Int64,
                    _ => Dtype::Float32,
                };
                let (numbers, shape) = (elements(stored, bytes), [(bytes.len() / stored.size()) as i64]);
                let dtype = literal_dtype(numbers.clone(), own, like.unwrap_or(own))?;
                let converted = (dtype != stored).then(|| Vec::from_iter(numbers.flat_map(|each| each.encode(dtype))));
                let array = Array::new(converted.as_deref().unwrap_or(bytes), dtype, &shape);
                channel.put_within(array, &PutOptions::default(), wait).map(Some)
            }
            Self::Text(_) | Self::Texts(_) => bail!(Argument, "it is text, which only an attribute can be"),
        }
    }

    /// The value as an attribute's JSON has it.
    pub(super) fn to_json(self) -> Result<Json> {
        let plain = |number| match number {
            Number::Integer(integer) => json!(integer),
            Number::Real(real) if real.is_finite() => json!(real),
            Number::Real(real) => json!(real.to_string()),
        };
        Ok(match self {
            Self::None => Json::Null,
            Self::Tensor(_) => bail!(Argument, "it is a tensor, which only an input can be"),
            Self::Number(number, _) => plain(number),
            Self::List(dtype, bytes) => elements(dtype, bytes).map(plain).collect(),
            Self::Text(text) => json!(text),
            Self::Texts(texts) => json!(texts),
        })
    }
}
