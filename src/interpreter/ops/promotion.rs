//! The one type that an operator's inputs are promoted to.
//!
//! A *scalar* is a tensor that stands for a number in the host's language. It has a type like any other, but beside
//! 16-bit reals it gives way: `half * 65536.0f` is a `float16`, as in PyTorch.

use crate::dtype::Dtype;
use crate::error::Result;

pub(super) fn is_half(dtype: Dtype) -> bool {
    matches!(dtype, Dtype::Float16 | Dtype::Bfloat16)
}

/// Each input is its place and its type. `scalars` has the places of those that are scalars.
pub(super) fn common_type(inputs: &[(usize, Dtype)], scalars: &[usize]) -> Result<Option<Dtype>> {
    let promote = |common: Option<Dtype>, &(_, dtype): &(usize, Dtype)| {
        common.map_or(Ok(dtype), |common| common.promote(dtype)).map(Some)
    };
    let mut tensors = inputs.iter().filter(|(place, dtype)| !scalars.contains(place) || dtype.is_complex());
    match tensors.try_fold(None, promote) {
        Ok(Some(half)) if is_half(half) => Ok(Some(half)),
        _ => inputs.iter().try_fold(None, promote),
    }
}
