//! Type promotion of an operator's inputs.
//!
//! A *scalar* is a tensor that represents a number of the host's language. It has a dtype like any other, but is weakly
//! typed beside 16-bit reals: `half * 65536.0f` is a `float16`, as in PyTorch.

use crate::dtype::Dtype;
use crate::error::Result;

pub(super) fn is_half(dtype: Dtype) -> bool {
    matches!(dtype, Dtype::Float16 | Dtype::Bfloat16)
}

/// The dtype that the inputs are promoted to. Each input is given as its index and its dtype, and `scalars` has the
/// indices of those that are scalars.
pub(super) fn common_type(inputs: &[(usize, Dtype)], scalars: &[usize]) -> Result<Option<Dtype>> {
    let promote = |common: Option<Dtype>, &(_, dtype): &(usize, Dtype)| {
        common.map_or(Ok(dtype), |common| common.promote(dtype)).map(Some)
    };
    let mut tensors = inputs.iter().filter(|(index, dtype)| !scalars.contains(index) || dtype.is_complex());
    match tensors.try_fold(None, promote) {
        Ok(Some(half)) if is_half(half) => Ok(Some(half)),
        _ => inputs.iter().try_fold(None, promote),
    }
}
