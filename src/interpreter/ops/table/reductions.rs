//! Operators that combine the elements along axes.

use stoker_kernels::Reduction;

use crate::dtype::Dtype;
use crate::error::bail;
use crate::interpreter::ops::attributes::Attribute;
use crate::interpreter::ops::attributes::AttributeType::{Flag, Int, Ints};
use crate::interpreter::ops::context::{OpContext, axes, axis};
use crate::interpreter::ops::graph::Var;
use crate::interpreter::ops::op_def::{OpDef, Outputs};
use crate::interpreter::ops::type_constraint::TypeConstraint::{Arithmetic, Numbers, Ordered, Reals};

const REDUCE: &[Attribute] = &[("axes", Ints), ("keepdims", Flag(true)), ("noop_with_empty_axes", Flag(false))];
const ARG_REDUCE: &[Attribute] =
    &[("axis", Int(Some(0))), ("keepdims", Flag(true)), ("select_last_index", Flag(false))];

pub(super) static OPERATORS: &[OpDef] = &[
    OpDef::new("ReduceSum", "data #axes?", Arithmetic, |ctx| reduce(ctx, Reduction::Sum))
        .with_attributes(REDUCE)
        .primitive(),
    OpDef::new("ReduceProd", "data #axes?", Numbers, |ctx| reduce(ctx, Reduction::Product))
        .with_attributes(REDUCE)
        .primitive(),
    OpDef::new("ReduceMax", "data #axes?", Ordered, |ctx| reduce(ctx, Reduction::Max))
        .with_attributes(REDUCE)
        .primitive(),
    OpDef::new("ReduceMin", "data #axes?", Ordered, |ctx| reduce(ctx, Reduction::Min))
        .with_attributes(REDUCE)
        .primitive(),
    OpDef::new("ReduceMean", "data #axes?", Arithmetic, |ctx| over_axes(ctx, mean)).with_attributes(REDUCE).widening(),
    OpDef::new("ArgMax", "data", Ordered, |ctx| arg_reduce(ctx, |last| Reduction::ArgMax { last }))
        .with_attributes(ARG_REDUCE)
        .primitive()
        .non_differentiable(),
    OpDef::new("ArgMin", "data", Ordered, |ctx| arg_reduce(ctx, |last| Reduction::ArgMin { last }))
        .with_attributes(ARG_REDUCE)
        .primitive()
        .non_differentiable(),
    OpDef::new("CumSum", "x #axis", Arithmetic, cumsum)
        .with_attributes(&[("exclusive", Flag(false)), ("reverse", Flag(false))])
        .primitive(),
    OpDef::new("GlobalAveragePool", "X", Reals, global_average).widening(),
];

fn reduce<'g>(ctx: &OpContext<'g, '_>, reduction: Reduction) -> Outputs<'g> {
    over_axes(ctx, |x, axes| x.reduce(reduction, axes))
}

fn over_axes<'g>(ctx: &OpContext<'g, '_>, reduce: impl Fn(Var<'g>, &[usize]) -> Var<'g>) -> Outputs<'g> {
    let x = ctx.x();
    let mut axes = axes(&ctx.int_list(1)?.unwrap_or_default(), x.rank())?;
    if axes.is_empty() && !ctx.flag("noop_with_empty_axes") {
        axes.extend(0..x.rank());
    }
    axes.sort_unstable();
    let reduced = reduce(x, &axes);
    Ok(vec![if ctx.flag("keepdims") { reduced } else { reduced.squeeze(&axes) }])
}

/// The mean of integers is exact, and rounds towards zero.
fn mean<'g>(x: Var<'g>, axes: &[usize]) -> Var<'g> {
    let (dtype, count) = (x.dtype(), x.length(axes));
    if !dtype.is_integer() {
        return x.mean(axes);
    }
    let is_short = count < 1 << 31;
    if dtype.size() < 8 && is_short {
        return x.cast(Dtype::Int64).mean(axes).cast(dtype);
    }
    // No type holds the sum. But `sum - count * estimate` fits in 64 bits, so it comes out right although both wrap.
    let x = if dtype == Dtype::Uint64 { x } else { x.cast(Dtype::Int64) };
    let estimate = if is_short { (x / count).sum(axes) } else { x.cast(Dtype::Float64).mean(axes).cast(x.dtype()) };
    let residual = (x.sum(axes) - estimate * count).cast(Dtype::Int64);
    let (near, remainder) = (estimate + (residual / count).cast(x.dtype()), residual % count);
    let (is_high, is_low) = (near.greater(0) & remainder.less(0), near.less(0) & remainder.greater(0));
    (near - is_high.cast(x.dtype()) + is_low.cast(x.dtype())).cast(dtype)
}

fn arg_reduce<'g>(ctx: &OpContext<'g, '_>, reduction: fn(bool) -> Reduction) -> Outputs<'g> {
    let (x, axis) = (ctx.x(), ctx.axis()?);
    if x.shape()[axis] == 0 {
        bail!(Argument, "axis {axis} of {} has no element to choose", x.description());
    }
    let found = x.reduce(reduction(ctx.flag("select_last_index")), &[axis]);
    Ok(vec![if ctx.flag("keepdims") { found } else { found.squeeze(&[axis]) }])
}

fn cumsum<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let axis = axis(ctx.integer(1)?.unwrap_or_default(), ctx.x().rank())?;
    let oriented = |x: Var<'g>| if ctx.flag("reverse") { x.reversed(axis) } else { x };
    let mut x = oriented(ctx.x());
    if ctx.flag("exclusive") {
        let mut shift = vec![(0, 0); x.rank()];
        shift[axis] = (1, -1);
        x = x.pad(&shift, 0);
    }
    Ok(vec![oriented(x.scan(axis))])
}

fn global_average<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let x = ctx.input_with_min_rank(0, 2)?;
    Ok(vec![x.mean(&Vec::from_iter(2..x.rank()))])
}
