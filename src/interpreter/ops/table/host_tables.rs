//! Tables of indices or weights that are computed once, when an operator is lowered.

use crate::dtype::Dtype;
use crate::error::{Result, bail};
use crate::interpreter::ops::graph::{Graph, Var};
use crate::interpreter::ops::{Description, Primitive};

const MAX_ENTRIES: i64 = 1 << 25;

/// The number of entries in a table of this shape, if it is small enough to be made.
pub(super) fn entries(shape: &[i64]) -> Result<usize> {
    match shape.iter().fold(1, |count: i64, &extent| count.saturating_mul(extent.max(1))) {
        ..=MAX_ENTRIES if shape.iter().all(|&extent| extent >= 0) => Ok(shape.iter().product::<i64>() as usize),
        ..=MAX_ENTRIES => bail!(Argument, "the shape {shape:?} has a negative extent"),
        _ => bail!(Limit, "it needs a table of shape {shape:?}, but the most is {MAX_ENTRIES} entries"),
    }
}

/// A constant whose element at each row-major position is `entry` of that position.
pub(super) fn table<'g>(
    graph: &'g Graph,
    dtype: Dtype,
    shape: &[i64],
    entry: impl FnMut(usize) -> f64,
) -> Result<Var<'g>> {
    let values = (0..entries(shape)?).map(entry);
    let (stored, bytes): (_, Vec<u8>) = match dtype {
        Dtype::Int64 => (dtype, values.flat_map(|value| (value as i64).to_ne_bytes()).collect()),
        Dtype::Float64 => (dtype, values.flat_map(f64::to_ne_bytes).collect()),
        _ => (Dtype::Float32, values.flat_map(|value| (value as f32).to_ne_bytes()).collect()),
    };
    Ok(graph.apply(Primitive::Constant(bytes.into()), &[], Description::new(stored, shape)).cast(dtype))
}
