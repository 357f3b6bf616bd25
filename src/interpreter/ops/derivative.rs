//! The gradient rule of each primitive. Rules are written in primitives, so they can be differentiated in turn.

use std::f64::consts::FRAC_2_SQRT_PI;

use stoker_kernels::{Combine, Function, Reduction};

use super::movement::inverse;
use super::term::Term;
use super::{Placement, Primitive, product};
use crate::dtype::Dtype;

/// The gradient of input `which`, given the output `y` and its gradient `dy`. `None` stands for zero.
pub(super) fn derivative<'g>(
    primitive: &Primitive,
    inputs: &[Term<'g>],
    which: usize,
    y: Term<'g>,
    dy: Term<'g>,
) -> Option<Term<'g>> {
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
        Primitive::Slice(ref placement) => x.filled(0).overlaid(dy, placement.clone()),
        Primitive::Windows { axis, step, dilation } => dy.overlap_add(axis, x.shape()[axis], step, dilation),
        Primitive::Assemble(ref placements) => {
            let mut parts = vec![(dy, Placement::corner(dy.rank()))];
            // Decompositions lay parts over a whole background, and never over each other.
            if which == 0 && x.count() == y.count() {
                let later = inputs.iter().zip(placements).skip(1);
                parts.extend(later.map(|(input, placement)| (input.filled(0), placement.clone())));
            }
            Term::assemble(parts, &dy.shape()).slice(placements[which].clone(), &x.shape())
        }
        Primitive::Reduce { reduction, ref axes } => match reduction {
            Reduction::Sum => dy.expand(&x.shape()),
            Reduction::Product => product::of_reduction(x, axes, dy),
            Reduction::Max | Reduction::Min => shared_among_winners(x, y, dy, axes, None),
            Reduction::ArgMax { .. } | Reduction::ArgMin { .. } => return None,
        },
        Primitive::Scan { axis } => dy.reversed(axis).scan(axis).reversed(axis),
        Primitive::Gather { axis, in_bounds } => x.filled(0).scatter(axis, inputs[1], dy, in_bounds, Combine::Add),
        Primitive::Scatter { axis, in_bounds, combine } => scatter(axis, in_bounds, combine, inputs, which, y, dy),
        Primitive::MatMul => {
            let (left, right) = if which == 0 { (dy, inputs[1].flipped()) } else { (inputs[0].flipped(), dy) };
            match x.origin() {
                // The gradient of a transposed weight comes out dense in the weight's own order.
                Some((Primitive::Transpose(_), _)) => right.flipped().matmul(left.flipped()).flipped(),
                _ => left.matmul(right),
            }
        }
        // Graphs that are differentiated hold no direct kernel, and the rest have no real input.
        Primitive::Constant(_)
        | Primitive::Positions
        | Primitive::Seed(_)
        | Primitive::Relabel
        | Primitive::Rows(_) => {
            return None;
        }
    })
}

fn map<'g>(function: Function, inputs: &[Term<'g>], which: usize, y: Term<'g>, dy: Term<'g>) -> Option<Term<'g>> {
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
        (Sin, _) => dy * a.map(Cos),
        (Cos, _) => -dy * a.map(Sin),
        (Tanh, _) => dy * (y.scalar(1) - y * y),
        (Erf, _) => dy * (-a * a).exp() * FRAC_2_SQRT_PI,
        (Mul, _) => dy * inputs[1 - which],
        (Div, 0) => dy / b,
        (Div, _) => -dy * y / b,
        (Rem, _) => -dy * ((a - y) / b).map(Round),
        // Where a zero meets an infinity, the function is flat.
        (Pow, 0) => dy * b * a.unless(a.equals(0) & b.equals(0), 1).zip(Pow, b - 1),
        (Pow, _) => dy * y * a.unless(a.equals(0) & b.at_least(0), 1).map(Log),
        (Max, 0) => dy.unless(a.below(b), 0),
        (Max, _) => dy.when(a.below(b), 0),
        (Min, 0) => dy.unless(a.above(b), 0),
        (Min, _) => dy.when(a.above(b), 0),
        (Where, 1) => dy.when(a, 0),
        (Where, _) => dy.unless(a, 0),
        (Floor | Ceil | Round | Not | Equal | Less | LessOrEqual | And | Or | Random, _) => return None,
    })
}

/// Where `x` is the extreme that `best` holds. Equals share its gradient.
pub(super) fn winners<'g>(x: Term<'g>, best: Term<'g>) -> Term<'g> {
    x.equals(best) | !x.equals(x)
}

/// The gradient of `x`, whose extremes over `axes` are `best`. `ignored` counts the winners that are only padding.
pub(super) fn shared_among_winners<'g>(
    x: Term<'g>,
    best: Term<'g>,
    dy: Term<'g>,
    axes: &[usize],
    ignored: Option<Term<'g>>,
) -> Term<'g> {
    let (wins, share) = (winners(x, best), dy.widened());
    let count = wins.cast(share.dtype()).sum(axes);
    (share / ignored.map_or(count, |ignored| (count - ignored).max(1))).cast(x.dtype()).when(wins, 0)
}

fn scatter<'g>(
    axis: usize,
    in_bounds: bool,
    combine: Combine,
    inputs: &[Term<'g>],
    which: usize,
    y: Term<'g>,
    dy: Term<'g>,
) -> Term<'g> {
    let (data, indices, updates) = (inputs[0], inputs[1], inputs[2]);
    let take = |from: Term<'g>| from.gather(axis, indices, in_bounds);
    let put = |into: Term<'g>, what: Term<'g>, combine| into.scatter(axis, indices, what, in_bounds, combine);
    let counters = data.graph.scalar(Dtype::Int64, 0).expand(&data.shape());
    match (combine, which) {
        (Combine::Add, 0) => dy,
        (Combine::Add, _) => take(dy),
        (Combine::Replace, 0) => put(dy, updates.filled(0), combine),
        (Combine::Replace, _) => {
            let turn = updates.indices(axis).expand(&updates.shape());
            take(dy).when(take(put(counters, turn, combine)).equals(turn), 0)
        }
        (Combine::Mul, 0) => put(dy, updates, combine),
        (Combine::Mul, _) => product::of_scatter(data, updates, dy, put, take),
        (Combine::Max | Combine::Min, _) => {
            let (stays, wins) = (winners(data, y), winners(updates, take(y)));
            let wide = dy.widened();
            let share = (wide / put(stays.cast(wide.dtype()), wins.cast(wide.dtype()), Combine::Add)).cast(y.dtype());
            if which == 0 { share.when(stays, 0) } else { take(share).when(wins, 0) }
        }
    }
}
