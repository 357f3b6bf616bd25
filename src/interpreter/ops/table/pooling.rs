//! Pooling over the spatial axes of `[batch, channels, spatial...]`.

use stoker_kernels::{Combine, Function, Fused, Reduction, WindowAxis};

use super::sliding_windows::{
    AUTO_PAD, DILATIONS, PADS, STRIDES, adjoint, end_padding, explicit_window_axes, image_shape, per_axis, span,
    swap_axis_groups, window_axes, windows,
};
use crate::error::{Result, bail};
use crate::interpreter::ops::attributes::Attribute;
use crate::interpreter::ops::attributes::AttributeType::{Flag, Int, Ints, Required};
use crate::interpreter::ops::autodiff::pull_back;
use crate::interpreter::ops::context::OpContext;
use crate::interpreter::ops::graph::{Var, fused};
use crate::interpreter::ops::movement::SHORT_WINDOW;
use crate::interpreter::ops::number::Number;
use crate::interpreter::ops::op_def::{OpDef, Outputs};
use crate::interpreter::ops::type_constraint::TypeConstraint::{Numbers, Reals};
use crate::interpreter::ops::vjp::{extreme_gradient, is_extreme};

const CEIL_MODE: Attribute = ("ceil_mode", Flag(false));
const ORDER: Attribute = ("p", Int(Some(2)));
const WINDOW: Attribute = ("kernel_shape", Required(&Ints));

pub(super) static OPERATORS: &[OpDef] = &[
    OpDef::new("MaxPool", "X", Numbers, max_pool)
        .with_attributes(&[AUTO_PAD, CEIL_MODE, DILATIONS, WINDOW, PADS, ("storage_order", Flag(false)), STRIDES])
        .with_direct_kernel(),
    OpDef::new("AveragePool", "X", Reals, average_pool)
        .with_attributes(&[AUTO_PAD, CEIL_MODE, ("count_include_pad", Flag(false)), DILATIONS, WINDOW, PADS, STRIDES])
        .widening()
        .with_direct_kernel(),
    OpDef::new("LpPool", "X", Reals, lp_pool)
        .replaceable()
        .with_attributes(&[AUTO_PAD, CEIL_MODE, DILATIONS, WINDOW, ORDER, PADS, STRIDES])
        .widening()
        .with_direct_kernel(),
    OpDef::new("GlobalLpPool", "X", Reals, global_lp_pool).replaceable().with_attributes(&[ORDER]).widening(),
    OpDef::new("GlobalMaxPool", "X", Reals, |ctx| Ok(vec![ctx.x().reduce(Reduction::Max, &spatial_axes(ctx)?)]))
        .replaceable(),
    OpDef::new("MaxUnpool", "X @I #output_shape?", Reals, max_unpool)
        .replaceable()
        .with_attributes(&[WINDOW, PADS, STRIDES]),
];

fn pool_window_axes(ctx: &OpContext<'_, '_>) -> Result<Vec<WindowAxis>> {
    let extents = &ctx.input_with_min_rank(0, 3)?.shape()[2..];
    window_axes(ctx, extents, &per_axis(ctx, "kernel_shape", extents.len(), 1)?)
}

/// A pool's windows, in the order of axes that makes its innermost loop long. Also returns the axes within a window.
fn pool_windows<'g>(x: Var<'g>, geometry: &[WindowAxis], fill: impl Into<Number>) -> (Var<'g>, Vec<usize>) {
    let (windows, axes) = (windows(x, geometry, fill.into()), geometry.len());
    match geometry.last().is_some_and(|window| window.length <= SHORT_WINDOW.min(window.count)) {
        true => (swap_axis_groups(windows, axes), Vec::from_iter(2..2 + axes)),
        false => (windows, Vec::from_iter(2 + axes..2 + 2 * axes)),
    }
}

fn is_padded(geometry: &[WindowAxis]) -> bool {
    geometry.iter().any(|window| window.before > 0 || end_padding(window) > 0)
}

fn window_sums<'g>(x: Var<'g>, geometry: &[WindowAxis]) -> Var<'g> {
    let (values, within) = pool_windows(x, geometry, 0);
    values.sum(&within).squeeze(&within)
}

fn window_maxima<'g>(x: Var<'g>, geometry: &[WindowAxis]) -> Var<'g> {
    let (values, within) = pool_windows(x, geometry, Number::lowest(x.dtype()));
    let greatest = values.reduce(Reduction::Max, &within);
    if is_padded(geometry) && x.dtype().is_real() && greatest.id != values.id {
        // In a window of -inf the padding ties with the elements, and must not take a share of the gradient.
        let image = x.widened().scalar(0).expand(&[&[1, 1], &x.shape()[2..]].concat());
        let (padding, within) = (pool_windows(image, geometry, 1).0.sum(&within).id, within.clone());
        greatest.with_rule(values, move |values, greatest, dy| {
            let ignored = values.graph.var(padding).where_(greatest.equal(f64::NEG_INFINITY), 0);
            extreme_gradient(values, greatest, dy, &within, Some(ignored))
        });
    }
    greatest.squeeze(&within)
}

fn max_pool<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (x, geometry) = (ctx.x(), pool_window_axes(ctx)?);
    let ([y], axes) =
        (fused(Fused::MaxPool(geometry.clone()), [x], |[x]| [window_maxima(x, &geometry)]), geometry.clone());
    y.with_rule(x, move |x, _, dy| {
        fused(Fused::MaxPoolGradient(axes.clone()), [x, dy], |[x, dy]| {
            [pull_back(&[x], dy, || window_maxima(x, &axes))[0]]
        })[0]
    });
    if is_padded(&geometry) {
        y.requiring_rule();
    }
    if ctx.output_count == 1 {
        return Ok(vec![y]);
    }
    ctx.graph.check()?;
    let mut order = Vec::from_iter(0..x.rank());
    if ctx.flag("storage_order") {
        order[2..].reverse();
    }
    let (values, within) = pool_windows(x, &geometry, Number::lowest(x.dtype()));
    let offsets =
        pool_windows(ctx.graph.positions(&x.transpose(&order).shape()).transpose(&order), &geometry, i64::MAX).0;
    let mut reduced = values.shape();
    within.iter().for_each(|&axis| reduced[axis] = 1);
    let first = offsets.where_(is_extreme(values, y.reshape(&reduced)), i64::MAX).reduce(Reduction::Min, &within);
    Ok(vec![y, first.squeeze(&within)])
}

fn sum_pool<'g>(x: Var<'g>, geometry: &[WindowAxis]) -> Var<'g> {
    let ([sums], axes) =
        (fused(Fused::SumPool(geometry.into()), [x], |[x]| [window_sums(x, geometry)]), geometry.to_vec());
    sums.with_rule(x, move |x, _, dy| {
        let shape = x.shape();
        fused(Fused::SumPoolGradient(axes.clone()), [dy], |[dy]| [adjoint(&shape, dy, |x| window_sums(x, &axes))])[0]
    })
}

fn average_pool<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (x, geometry) = (ctx.x(), pool_window_axes(ctx)?);
    let sums = sum_pool(x, &geometry);
    ctx.graph.check()?;
    // The divisor is the same pooling of a tensor of ones, which covers the explicit padding too if that counts.
    let counted = |&window: &WindowAxis| match ctx.flag("count_include_pad") {
        true => WindowAxis { extent: window.extent + window.before + window.after, before: 0, ..window },
        false => window,
    };
    let counted = Vec::from_iter(geometry.iter().map(counted));
    let divisor = match is_padded(&counted) {
        true => window_sums(x.scalar(1).expand(&image_shape([1, 1], &counted, |window| window.extent)), &counted),
        false => x.scalar(counted.iter().map(|window| window.length).product::<i64>()),
    };
    Ok(vec![sums / divisor])
}

fn spatial_axes(ctx: &OpContext<'_, '_>) -> Result<Vec<usize>> {
    Ok((2..ctx.input_with_min_rank(0, 2)?.rank()).collect())
}

/// The p-norms of the elements that `sum` adds. A norm of 0 has no gradient.
fn norms<'g>(ctx: &OpContext<'g, '_>, sum: impl Fn(Var<'g>) -> Var<'g>) -> Outputs<'g> {
    let (x, p) = (ctx.x(), ctx.int("p"));
    let sums = sum(match p {
        ..1 => bail!(Argument, "p is {p}, but must be at least 1"),
        1 => return Ok(vec![sum(x.unary(Function::Abs))]),
        2 => x * x,
        _ => x.unary(Function::Abs).binary(Function::Pow, p),
    });
    let safe = sums.masked_fill(sums.equal(0), 1);
    let roots = if p == 2 { safe.unary(Function::Sqrt) } else { safe.binary(Function::Pow, 1.0 / p as f64) };
    Ok(vec![roots.masked_fill(sums.equal(0), 0)])
}

fn lp_pool<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let geometry = pool_window_axes(ctx)?;
    norms(ctx, |powers| sum_pool(powers, &geometry))
}

fn global_lp_pool<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let axes = spatial_axes(ctx)?;
    norms(ctx, |powers| powers.sum(&axes))
}

/// The indices are positions in the whole output, as `MaxPool` gives them.
fn max_unpool<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (x, given) = (ctx.input_with_min_rank(0, 3)?, ctx.x().shape());
    ctx.input_with_shape(1, &given)?;
    let axes = explicit_window_axes(ctx, &given[2..], &per_axis(ctx, "kernel_shape", given.len() - 2, 1)?)?;
    let least = image_shape([given[0], given[1]], &axes, |it| span(it, it.extent.max(1)) - it.before - it.after);
    let shape = ctx.int_list(2)?.unwrap_or(least);
    if shape.len() != given.len() || shape[..2] != given[..2] {
        bail!(Argument, "output_shape is {shape:?}, but must have the rank, batch and channels of {}", x.description());
    }
    let (zeros, flat) = (x.scalar(0).expand(&shape), |x: Var<'g>| x.along_axis(0, 1));
    ctx.graph.check()?;
    Ok(vec![flat(zeros).scatter(0, flat(ctx.indices(1)?), flat(x), false, Combine::Replace).reshape(&shape)])
}
