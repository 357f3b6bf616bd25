//! Each primitive's gradient rule, or vector-Jacobian product (VJP). The rules are written in primitives, so they can
//! be differentiated again.

use std::f64::consts::FRAC_2_SQRT_PI;

use stoker_kernels::{Combine, Function, Reduction};

use super::graph::Var;
use super::movement::inverse;
use super::{Primitive, SliceSpec, products};
use crate::dtype::Dtype;

/// The gradient of input `which`, given the output `y` and its gradient `dy`. `None` means zero.
pub(super) fn vjp<'g>(
    primitive: &Primitive,
    inputs: &[Var<'g>],
    which: usize,
    y: Var<'g>,
    dy: Var<'g>,
) -> Option<Var<'g>> {
    let x = inputs[which];
    Some(match *primitive {
        Primitive::Map(function) => return map(function, inputs, which, y, dy),
        Primitive::Reshape => dy.reshape(&x.shape()),
        Primitive::Transpose(ref order) => dy.transpose(&inverse(order)),
        Primitive::Expand => {
            let (from, to) = (x.shape(), y.shape());
            let added = to.len() - from.len();
            let repeated = (0..to.len()).filter(|&axis| axis < added || from[axis - added] != to[axis]);
            dy.sum(&repeated.collect::<Vec<_>>()).reshape(&from)
        }
        Primitive::Slice(ref slice) => x.full_like(0).slice_scatter(dy, slice.clone()),
        Primitive::Windows { axis, step, dilation } => dy.overlap_add(axis, x.shape()[axis], step, dilation),
        Primitive::Assemble(ref slices) => {
            let mut parts = vec![(dy, SliceSpec::at_origin(dy.rank()))];
            // The only overlap that decompositions make is of parts over a background, input 0, that covers the output.
            if which == 0 && x.count() == y.count() {
                let later = inputs.iter().zip(slices).skip(1);
                parts.extend(later.map(|(input, slice)| (input.full_like(0), slice.clone())));
            }
            Var::assemble(parts, &dy.shape()).slice(slices[which].clone(), &x.shape())
        }
        Primitive::Reduce { reduction, ref axes } => match reduction {
            Reduction::Sum => dy.expand(&x.shape()),
            Reduction::Product => products::of_reduction(x, axes, dy),
            Reduction::Max | Reduction::Min => extreme_gradient(x, y, dy, axes, None),
            Reduction::ArgMax { .. } | Reduction::ArgMin { .. } => return None,
        },
        Primitive::Scan { axis } => dy.reversed(axis).scan(axis).reversed(axis),
        Primitive::Gather { axis, in_bounds } => x.full_like(0).scatter(axis, inputs[1], dy, in_bounds, Combine::Add),
        Primitive::Scatter { axis, in_bounds, combine } => scatter(axis, in_bounds, combine, inputs, which, y, dy),
        Primitive::MatMul => {
            let (left, right) =
                if which == 0 { (dy, inputs[1].matrix_transpose()) } else { (inputs[0].matrix_transpose(), dy) };
            match x.producing_primitive() {
                // For a transposed weight, compute (right^T left^T)^T, so that the gradient is dense in the weight's
                // own layout.
                Some((Primitive::Transpose(_), _)) => right
                    .matrix_transpose()
                    .matmul_as(left.matrix_transpose(), y.dtype())
                    .cast(x.dtype())
                    .matrix_transpose(),
                _ => left.matmul_as(right, y.dtype()).cast(x.dtype()),
            }
        }
        Primitive::Reinterpret => return None,
        // These have no real input.
        Primitive::Constant(_) | Primitive::Positions | Primitive::Seed(_) | Primitive::Relabel => {
            return None;
        }
    })
}

fn map<'g>(function: Function, inputs: &[Var<'g>], which: usize, y: Var<'g>, dy: Var<'g>) -> Option<Var<'g>> {
    use Function::*;
    let (a, b) = (inputs[0], inputs[inputs.len() - 1]);
    Some(match (function, which) {
        (Cast, _) => dy.cast(a.dtype()),
        (Add, _) | (Sub | Rem, 0) => dy,
        (Neg | Sub, _) => -dy,
        (Abs, _) => dy * a.sign(),
        (Sqrt, _) => dy / (y + y),
        (Exp, _) => dy * y,
        (Log, _) => dy / a,
        (Log1p, _) => dy / (a + 1),
        (Sin, _) => dy * a.unary(Cos),
        (Cos, _) => -dy * a.unary(Sin),
        (Tanh, _) => dy * (y.scalar(1) - y * y),
        (Erf, _) => dy * (-a * a).exp() * FRAC_2_SQRT_PI,
        (Atan, _) => dy / (a * a + 1),
        (Mul, _) => dy * inputs[1 - which],
        (Div, 0) => dy / b,
        (Div, _) => -dy * y / b,
        (Rem, _) => -dy * ((a - y) / b).unary(Round),
        // The masks make the gradient 0 where the plain formula would multiply 0 by infinity.
        (Pow, 0) => dy * b * a.masked_fill(a.equal(0) & b.equal(0), 1).binary(Pow, b - 1),
        (Pow, _) => dy * y * a.masked_fill(a.equal(0) & b.greater_equal(0), 1).unary(Log),
        (Max, 0) => dy.masked_fill(a.less(b), 0),
        (Max, _) => dy.where_(a.less(b), 0),
        (Min, 0) => dy.masked_fill(a.greater(b), 0),
        (Min, _) => dy.where_(a.greater(b), 0),
        (Where, 1) => dy.where_(a, 0),
        (Where, _) => dy.masked_fill(a, 0),
        (Floor | Ceil | Round | Not | Equal | Less | LessOrEqual | And | Or | Random, _) => return None,
        (BitAnd | BitOr | BitXor | ShiftLeft | ShiftRight, _) => return None,
    })
}

/// A mask of the elements of `x` that equal the maximum or minimum `best`. A NaN counts, since it propagates.
pub(super) fn is_extreme<'g>(x: Var<'g>, best: Var<'g>) -> Var<'g> {
    x.equal(best) | !x.equal(x)
}

/// The gradient of `x`, whose maxima or minima over `axes` are `best`. Tied elements share it equally. `ignored` counts
/// the ties that are only padding.
pub(super) fn extreme_gradient<'g>(
    x: Var<'g>,
    best: Var<'g>,
    dy: Var<'g>,
    axes: &[usize],
    ignored: Option<Var<'g>>,
) -> Var<'g> {
    let (is_tie, share) = (is_extreme(x, best), dy.widened());
    let count = is_tie.cast(share.dtype()).sum(axes);
    (share / ignored.map_or(count, |ignored| (count - ignored).max(1))).cast(x.dtype()).where_(is_tie, 0)
}

fn scatter<'g>(
    axis: usize,
    in_bounds: bool,
    combine: Combine,
    inputs: &[Var<'g>],
    which: usize,
    y: Var<'g>,
    dy: Var<'g>,
) -> Var<'g> {
    let (data, indices, updates) = (inputs[0], inputs[1], inputs[2]);
    let take = |from: Var<'g>| from.gather(axis, indices, in_bounds);
    let put = |into: Var<'g>, what: Var<'g>, combine| into.scatter(axis, indices, what, in_bounds, combine);
    let counters = data.graph.scalar(Dtype::Int64, 0).expand(&data.shape());
    match (combine, which) {
        (Combine::Add, 0) => dy,
        (Combine::Add, _) => take(dy),
        (Combine::Replace, 0) => put(dy, updates.full_like(0), combine),
        (Combine::Replace, _) => {
            // If an index repeats, only the last update that has it gets a gradient.
            let update_number = updates.indices(axis).expand(&updates.shape());
            take(dy).where_(take(put(counters, update_number, combine)).equal(update_number), 0)
        }
        (Combine::Mul, 0) => put(dy, updates, combine),
        (Combine::Mul, _) => products::of_scatter(data, updates, dy, put, take),
        (Combine::Max | Combine::Min, _) => {
            let (data_is_tie, is_tie) = (is_extreme(data, y), is_extreme(updates, take(y)));
            let wide = dy.widened();
            let share =
                (wide / put(data_is_tie.cast(wide.dtype()), is_tie.cast(wide.dtype()), Combine::Add)).cast(y.dtype());
            if which == 0 { share.where_(data_is_tie, 0) } else { take(share).where_(is_tie, 0) }
        }
    }
}
