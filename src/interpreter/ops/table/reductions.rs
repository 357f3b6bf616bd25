//! Operators that combine the elements along axes.

use stoker_kernels::{Function, Reduction};

use crate::dtype::Dtype;
use crate::error::bail;
use crate::interpreter::ops::attributes::Attribute;
use crate::interpreter::ops::attributes::AttributeType::{Flag, Int, Ints};
use crate::interpreter::ops::context::{OpContext, axes, axis};
use crate::interpreter::ops::graph::Var;
use crate::interpreter::ops::op_def::{OpDef, Outputs};
use crate::interpreter::ops::products::{prefix_product, scan};
use crate::interpreter::ops::type_constraint::TypeConstraint::{Arithmetic, Numbers, Ordered, Reals};

const REDUCE: &[Attribute] = &[("axes", Ints), ("keepdims", Flag(true)), ("noop_with_empty_axes", Flag(false))];
const ARG_REDUCE: &[Attribute] =
    &[("axis", Int(Some(0))), ("keepdims", Flag(true)), ("select_last_index", Flag(false))];
const CUMULATIVE: &[Attribute] = &[("exclusive", Flag(false)), ("reverse", Flag(false))];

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
    OpDef::new("ReduceL1", "data #axes?", Numbers, |ctx| over_axes(ctx, |x, axes| x.unary(Function::Abs).sum(axes)))
        .with_attributes(REDUCE)
        .widening()
        .replaceable(),
    OpDef::new("ReduceSumSquare", "data #axes?", Numbers, |ctx| over_axes(ctx, |x, axes| (x * x).sum(axes)))
        .with_attributes(REDUCE)
        .widening()
        .replaceable(),
    OpDef::new("ReduceL2", "data #axes?", Numbers, |ctx| over_axes(ctx, |x, axes| as_real(x, |x| norm(x, axes))))
        .with_attributes(REDUCE)
        .widening()
        .replaceable(),
    OpDef::new("ReduceLogSum", "data #axes?", Numbers, |ctx| {
        over_axes(ctx, |x, axes| as_real(x, |x| x.sum(axes).unary(Function::Log)))
    })
    .with_attributes(REDUCE)
    .widening()
    .replaceable(),
    OpDef::new("ReduceLogSumExp", "data #axes?", Numbers, |ctx| {
        over_axes(ctx, |x, axes| as_real(x, |x| log_sum_exp(x, axes)))
    })
    .with_attributes(REDUCE)
    .widening()
    .replaceable(),
    OpDef::new("ArgMax", "data", Ordered, |ctx| arg_reduce(ctx, |last| Reduction::ArgMax { last }))
        .with_attributes(ARG_REDUCE)
        .primitive()
        .non_differentiable(),
    OpDef::new("ArgMin", "data", Ordered, |ctx| arg_reduce(ctx, |last| Reduction::ArgMin { last }))
        .with_attributes(ARG_REDUCE)
        .primitive()
        .non_differentiable(),
    OpDef::new("CumSum", "x #axis", Arithmetic, |ctx| cumulative(ctx, 0, Var::scan))
        .with_attributes(CUMULATIVE)
        .primitive(),
    OpDef::new("CumProd", "x #axis", Numbers, |ctx| cumulative(ctx, 1, prefix_product))
        .with_attributes(CUMULATIVE)
        .widening()
        .replaceable(),
    OpDef::new("LogCumSumExp", "X", Reals, |ctx| {
        Ok(scan([ctx.x()], [f64::NEG_INFINITY], ctx.axis()?, |[a], [b]| [log_add_exp(a, b)]).to_vec())
    })
    .with_attributes(&[("axis", Int(Some(0)))])
    .widening()
    .replaceable(),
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

/// Applies a real function. Integers go through `float64`, and the result is rounded towards zero.
fn as_real<'g>(x: Var<'g>, function: impl FnOnce(Var<'g>) -> Var<'g>) -> Var<'g> {
    if x.dtype().is_integer() { function(x.cast(Dtype::Float64)).cast(x.dtype()) } else { function(x) }
}

fn norm<'g>(x: Var<'g>, axes: &[usize]) -> Var<'g> {
    let y = (x * x).sum(axes).unary(Function::Sqrt);
    // At zero the primitives' rules would give NaN, and PyTorch gives 0.
    y.with_rule(x, |x, y, dy| x * (dy / y.masked_fill(y.equal(0), 1))).requiring_rule()
}

fn log_sum_exp<'g>(x: Var<'g>, axes: &[usize]) -> Var<'g> {
    let greatest = x.reduce(Reduction::Max, axes);
    let shift = greatest.where_(greatest.unary(Function::Abs).less(f64::INFINITY), 0).detached();
    ((x - shift).exp().sum(axes).unary(Function::Log) + shift).with_rule(x, |x, y, dy| dy * (x - y).exp())
}

fn log_add_exp<'g>(a: Var<'g>, b: Var<'g>) -> Var<'g> {
    // `max` and `min` would both give a tie's gradient to `a`.
    let is_rising = a.less(b);
    let (high, low) = (b.where_(is_rising, a), a.where_(is_rising, b));
    let gap = (low - high).masked_fill(a.equal(b) & a.unary(Function::Abs).equal(f64::INFINITY), 0);
    high + gap.exp().unary(Function::Log1p)
}

fn arg_reduce<'g>(ctx: &OpContext<'g, '_>, reduction: fn(bool) -> Reduction) -> Outputs<'g> {
    let (x, axis) = (ctx.x(), ctx.axis()?);
    if x.shape()[axis] == 0 {
        bail!(Argument, "axis {axis} of {} has no element to choose", x.description());
    }
    let found = x.reduce(reduction(ctx.flag("select_last_index")), &[axis]);
    Ok(vec![if ctx.flag("keepdims") { found } else { found.squeeze(&[axis]) }])
}

fn cumulative<'g>(ctx: &OpContext<'g, '_>, identity: i64, scan: fn(Var<'g>, usize) -> Var<'g>) -> Outputs<'g> {
    let axis = axis(ctx.integer(1)?.unwrap_or_default(), ctx.x().rank())?;
    let oriented = |x: Var<'g>| if ctx.flag("reverse") { x.reversed(axis) } else { x };
    let x = oriented(ctx.x());
    Ok(vec![oriented(scan(if ctx.flag("exclusive") { x.shifted(axis, 1, identity) } else { x }, axis))])
}

fn global_average<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let x = ctx.input_with_min_rank(0, 2)?;
    Ok(vec![x.mean(&Vec::from_iter(2..x.rank()))])
}
