//! Convolution and pooling, over the spatial axes of `[batch, channels, spatial...]`.

use stoker_kernels::{Convolution, Fused, Reduction, WindowAxis};

use crate::error::{Result, bail, error};
use crate::interpreter::ops::Description;
use crate::interpreter::ops::attributes::Attribute;
use crate::interpreter::ops::attributes::AttributeType::{Choice, Flag, Int, Ints, Required};
use crate::interpreter::ops::autodiff::pull_back;
use crate::interpreter::ops::context::OpContext;
use crate::interpreter::ops::graph::{MAX_BYTES, Var, fused};
use crate::interpreter::ops::movement::SHORT_WINDOW;
use crate::interpreter::ops::number::Number;
use crate::interpreter::ops::op_def::{OpDef, Outputs};
use crate::interpreter::ops::type_constraint::TypeConstraint::{Numbers, Reals};
use crate::interpreter::ops::vjp::{extreme_gradient, is_extreme};

const AUTO_PAD: Attribute = ("auto_pad", Choice(&["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]));
const CEIL_MODE: Attribute = ("ceil_mode", Flag(false));
const DILATIONS: Attribute = ("dilations", Ints);
const GROUP: Attribute = ("group", Int(Some(1)));
const KERNEL: Attribute = ("kernel_shape", Ints);
const PADS: Attribute = ("pads", Ints);
const STRIDES: Attribute = ("strides", Ints);
const WINDOW: Attribute = ("kernel_shape", Required(&Ints));

pub(super) static OPERATORS: &[OpDef] = &[
    OpDef::new("Conv", "X W B?", Reals, convolve)
        .with_attributes(&[AUTO_PAD, DILATIONS, GROUP, KERNEL, PADS, STRIDES])
        .with_direct_kernel(),
    OpDef::new("ConvTranspose", "X W B?", Reals, convolve_transposed)
        .with_attributes(&[
            AUTO_PAD,
            DILATIONS,
            GROUP,
            KERNEL,
            ("output_padding", Ints),
            ("output_shape", Ints),
            PADS,
            STRIDES,
        ])
        .widening()
        .with_direct_kernel(),
    OpDef::new("MaxPool", "X", Numbers, max_pool)
        .with_attributes(&[AUTO_PAD, CEIL_MODE, DILATIONS, WINDOW, PADS, ("storage_order", Flag(false)), STRIDES])
        .with_direct_kernel(),
    OpDef::new("AveragePool", "X", Reals, average_pool)
        .with_attributes(&[AUTO_PAD, CEIL_MODE, ("count_include_pad", Flag(false)), DILATIONS, WINDOW, PADS, STRIDES])
        .widening()
        .with_direct_kernel(),
];

/// The number of elements from the start of the first of `count` windows to the end of the last.
fn span(window: &WindowAxis, count: i64) -> i64 {
    let (within, between) =
        ((window.length - 1).saturating_mul(window.dilation), (count - 1).saturating_mul(window.stride));
    within.saturating_add(between).min(2 * MAX_BYTES) + 1
}

/// The padding at the end that the last window needs.
fn end_padding(window: &WindowAxis) -> i64 {
    (span(window, window.count) - window.extent - window.before).max(0)
}

/// An attribute with `count` items, which are `least` if it is absent.
fn per_axis(ctx: &OpContext<'_, '_>, name: &str, count: usize, least: i64) -> Result<Vec<i64>> {
    let items = ctx.ints(name).map_or(vec![least; count], <[i64]>::to_vec);
    if items.len() != count || !items.iter().all(|item| (least..=i32::MAX.into()).contains(item)) {
        let (x, most) = (ctx.x().description(), i32::MAX);
        bail!(Argument, "{name} is {items:?}, but for {x} it must have {count} items from {least} to {most}");
    }
    Ok(items)
}

/// The geometry that the attributes give, with `count` left at 0 and before automatic padding.
fn explicit_window_axes(ctx: &OpContext<'_, '_>, kernel: &[i64]) -> Result<Vec<WindowAxis>> {
    let (shape, axes) = (ctx.x().shape(), kernel.len());
    let (strides, dilations) = (per_axis(ctx, "strides", axes, 1)?, per_axis(ctx, "dilations", axes, 1)?);
    let pads = per_axis(ctx, "pads", 2 * axes, 0)?;
    if ctx.choice("auto_pad") != "NOTSET" && pads.iter().any(|&pad| pad != 0) {
        bail!(Argument, "pads and auto_pad were both given; leave one out");
    }
    let window = |axis: usize| WindowAxis {
        extent: shape[axis + 2],
        length: kernel[axis],
        stride: strides[axis],
        dilation: dilations[axis],
        before: pads[axis],
        after: pads[axis + axes],
        count: 0,
    };
    Ok((0..axes).map(window).collect())
}

/// The complete geometry of each spatial axis.
fn window_axes(ctx: &OpContext<'_, '_>, kernel: &[i64]) -> Result<Vec<WindowAxis>> {
    let (mut geometry, mode) = (explicit_window_axes(ctx, kernel)?, ctx.choice("auto_pad"));
    for (axis, window) in geometry.iter_mut().enumerate() {
        let slack = window.extent + window.before + window.after - span(window, 1);
        if mode.starts_with("SAME") {
            window.count = (window.extent + window.stride - 1) / window.stride;
            let total = end_padding(window);
            window.before = if mode == "SAME_UPPER" { total / 2 } else { total - total / 2 };
            window.after = total - window.before;
        } else if mode == "NOTSET" && ctx.optional_int("ceil_mode") == Some(1) {
            window.count = (slack + window.stride - 1).div_euclid(window.stride) + 1;
            // No window starts in the padding at the end.
            window.count -= i64::from((window.count - 1) * window.stride >= window.extent + window.before);
        } else {
            window.count = slack.div_euclid(window.stride) + 1;
        }
        if window.count < 1 {
            let (span, axis, x) = (span(window, 1), axis + 2, ctx.x().description());
            bail!(Argument, "a window that spans {span} does not fit on axis {axis} of {x} with its padding");
        }
    }
    Ok(geometry)
}

fn pad_spatial<'g>(x: Var<'g>, amounts: impl Iterator<Item = (i64, i64)>, fill: impl Into<Number>) -> Var<'g> {
    x.pad(&Vec::from_iter([(0, 0); 2].into_iter().chain(amounts)), fill.into())
}

/// Pads with `fill`, and views the result as `[batch, channels, output..., window...]`.
fn windows<'g>(x: Var<'g>, geometry: &[WindowAxis], fill: impl Into<Number>) -> Var<'g> {
    let padded = pad_spatial(x, geometry.iter().map(|window| (window.before, end_padding(window))), fill);
    let slide =
        |x: Var<'g>, (axis, it): (usize, &WindowAxis)| x.windows(axis + 2, it.count, it.length, it.stride, it.dilation);
    geometry.iter().enumerate().fold(padded, slide)
}

/// Swaps `[batch, channels, a..., b...]` to `[batch, channels, b..., a...]`, where `a` and `b` each have `axes` axes.
fn swap_axis_groups(x: Var<'_>, axes: usize) -> Var<'_> {
    x.transpose(&Vec::from_iter((0..2).chain(2 + axes..2 + 2 * axes).chain(2..2 + axes)))
}

/// The weights' window, and the number of groups.
fn kernel_and_groups(ctx: &OpContext<'_, '_>) -> Result<(Vec<i64>, i64)> {
    let (x, weights, groups) = (ctx.input_with_min_rank(0, 3)?, ctx.input(1), ctx.int("group"));
    if weights.rank() != x.rank() {
        let [x, weights] = [x, weights].map(Var::description);
        bail!(Argument, "X is {x} and W is {weights}, but their ranks must be equal; X starts with the batch's axis");
    }
    if weights.shape()[2..].contains(&0) {
        bail!(Argument, "W is {}, but must have a window for each axis of {}", weights.description(), x.description());
    }
    let kernel = weights.shape()[2..].to_vec();
    if let Some(stated) = ctx.ints("kernel_shape").filter(|&stated| stated != kernel) {
        bail!(Argument, "kernel_shape is {stated:?}, but W is {}", weights.description());
    }
    if groups < 1 || weights.shape()[0] % groups != 0 {
        bail!(Argument, "group is {groups}, which does not divide the first axis of W, {}", weights.description());
    }
    Ok((kernel, groups))
}

fn check_channels(ctx: &OpContext<'_, '_>, expected: i64) -> Result<()> {
    let (x, weights) = (ctx.x().description(), ctx.input(1).description());
    let mismatch = || error!(Argument, "X is {x}, but W, which is {weights}, takes {expected} channels");
    (x.shape[1] == expected).then_some(()).ok_or_else(mismatch)
}

fn add_bias<'g>(ctx: &OpContext<'g, '_>, y: Var<'g>) -> Outputs<'g> {
    Ok(vec![ctx.input_with_shape(2, &[y.shape()[1]])?.map_or(y, |bias| y + bias.along_axis(1, y.rank()))])
}

/// Convolution by im2col. With `depth` as the channels of a group times the size of the window, the weights `[groups,
/// filters / groups, depth]` multiply the columns `[batch, groups, depth, output]`.
fn im2col<'g>(x: Var<'g>, weights: Var<'g>, Convolution { groups, axes }: &Convolution) -> Var<'g> {
    let (windows, groups) = (swap_axis_groups(windows(x, axes, 0), axes.len()), *groups as i64);
    let (batch, filters, depth) = (x.shape()[0], weights.shape()[0], weights.shape()[1..].iter().product());
    let output = image_shape([batch, filters], axes, |window| window.count);
    if x.graph.check().is_err() {
        return x.scalar(0).expand(&output);
    }
    let columns = windows.reshape(&[batch, groups, depth, output[2..].iter().product()]);
    weights.reshape(&[groups, filters / groups, depth]).matmul(columns).reshape(&output)
}

fn image_shape(leading: [i64; 2], axes: &[WindowAxis], extent: fn(&WindowAxis) -> i64) -> Vec<i64> {
    leading.into_iter().chain(axes.iter().map(extent)).collect()
}

/// Applies the adjoint of a linear function, whose input has this shape. That input itself is never read.
fn adjoint<'g>(shape: &[i64], dy: Var<'g>, linear: impl FnOnce(Var<'g>) -> Var<'g>) -> Var<'g> {
    let x = dy.graph.new_var(Description::new(dy.dtype(), shape));
    pull_back(&[x], dy, || linear(x))[0]
}

fn conv<'g>(x: Var<'g>, weights: Var<'g>, shape: &Convolution) -> Var<'g> {
    fused(Fused::Conv(shape.clone()), [x, weights], |[x, weights]| [im2col(x, weights, shape)])[0]
}

fn input_gradient<'g>(dy: Var<'g>, weights: Var<'g>, shape: &Convolution) -> Var<'g> {
    let channels = weights.shape()[1].saturating_mul(shape.groups as i64);
    let input = image_shape([dy.shape()[0], channels], &shape.axes, |window| window.extent);
    fused(Fused::ConvInputGradient(shape.clone()), [dy, weights], |[dy, weights]| {
        [adjoint(&input, dy, |x| im2col(x, weights, shape))]
    })[0]
}

fn weight_gradient<'g>(x: Var<'g>, dy: Var<'g>, shape: &Convolution) -> Var<'g> {
    let weights = image_shape([dy.shape()[1], x.shape()[1] / shape.groups as i64], &shape.axes, |window| window.length);
    fused(Fused::ConvWeightGradient(shape.clone()), [x, dy], |[x, dy]| {
        [adjoint(&weights, dy, |weights| im2col(x, weights, shape))]
    })[0]
}

fn convolve<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (kernel, groups) = kernel_and_groups(ctx)?;
    let (x, weights) = (ctx.x(), ctx.input(1));
    check_channels(ctx, weights.shape()[1].saturating_mul(groups))?;
    let shape = Convolution { groups: groups as usize, axes: window_axes(ctx, &kernel)? };
    let y = conv(x, weights, &shape).with_rules(&[x, weights], move |inputs, _, dy| {
        // The weights' gradient comes first, so that the input may be freed before its gradient is allocated.
        let of_weights = weight_gradient(inputs[0], dy, &shape);
        vec![input_gradient(dy, inputs[1], &shape), of_weights]
    });
    add_bias(ctx, y)
}

/// A transposed convolution is the gradient of the input of the convolution that would give its own input.
fn convolve_transposed<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (kernel, groups) = kernel_and_groups(ctx)?;
    let (x, weights, rank, mode) = (ctx.x(), ctx.input(1), kernel.len(), ctx.choice("auto_pad"));
    check_channels(ctx, weights.shape()[0])?;
    let (mut axes, extra) = (explicit_window_axes(ctx, &kernel)?, per_axis(ctx, "output_padding", rank, 0)?);
    let asked = ctx.ints("output_shape").map(|_| per_axis(ctx, "output_shape", rank, 1)).transpose()?;
    for (axis, window) in axes.iter_mut().enumerate() {
        let full = span(window, window.extent.max(1));
        let same = mode.starts_with("SAME").then(|| window.extent.saturating_mul(window.stride).min(2 * MAX_BYTES));
        let (before, extent) = match asked.as_ref().map(|asked| asked[axis]).or(same) {
            Some(extent) => {
                let total = (full + extra[axis] - extent).max(0);
                (if mode == "SAME_UPPER" { total / 2 } else { total - total / 2 }, extent)
            }
            None => (window.before, full + extra[axis] - window.before - window.after),
        };
        if extent < 1 || window.extent == 0 {
            bail!(Argument, "the padding leaves nothing of axis {} of {}", axis + 2, x.description());
        }
        *window = WindowAxis { extent, before, count: window.extent, ..*window };
    }
    let shape = Convolution { groups: groups as usize, axes };
    let y = input_gradient(x, weights, &shape).with_rules(&[x, weights], move |inputs, _, dy| {
        vec![conv(dy, inputs[1], &shape), weight_gradient(dy, inputs[0], &shape)]
    });
    ctx.graph.check()?;
    add_bias(ctx, y)
}

fn pool_window_axes(ctx: &OpContext<'_, '_>) -> Result<Vec<WindowAxis>> {
    window_axes(ctx, &per_axis(ctx, "kernel_shape", ctx.input_with_min_rank(0, 3)?.rank() - 2, 1)?)
}

/// A pool's windows, in the order of axes that makes its innermost loop long. Also returns the axes within a window.
fn pool_windows<'g>(x: Var<'g>, geometry: &[WindowAxis], fill: impl Into<Number>) -> (Var<'g>, Vec<usize>) {
    let (windows, axes) = (windows(x, geometry, fill), geometry.len());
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

fn average_pool<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (x, geometry) = (ctx.x(), pool_window_axes(ctx)?);
    let ([sums], axes) =
        (fused(Fused::SumPool(geometry.clone()), [x], |[x]| [window_sums(x, &geometry)]), geometry.clone());
    sums.with_rule(x, move |x, _, dy| {
        let shape = x.shape();
        fused(Fused::SumPoolGradient(axes.clone()), [dy], |[dy]| [adjoint(&shape, dy, |x| window_sums(x, &axes))])[0]
    });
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
