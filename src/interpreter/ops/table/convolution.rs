//! Convolution over the spatial axes of `[batch, channels, spatial...]`.

use stoker_kernels::{Convolution, Fused, WindowAxis};

use super::compose::Builtin;
use super::sliding_windows::{
    AUTO_PAD, DILATIONS, GROUP, KERNEL, PADS, STRIDES, adjoint, explicit_window_axes, image_shape, per_axis, span,
    swap_axis_groups, window_axes, windows,
};
use crate::error::{Result, bail, error};
use crate::interpreter::ops::attributes::Attribute;
use crate::interpreter::ops::attributes::AttributeType::{Choice, Int, Ints};
use crate::interpreter::ops::context::OpContext;
use crate::interpreter::ops::graph::{MAX_BYTES, Var, fused};
use crate::interpreter::ops::op_def::{OpDef, Outputs};
use crate::interpreter::ops::type_constraint::TypeConstraint::{Arithmetic, Reals};

pub(in crate::interpreter::ops) const OF_CONV: &[Attribute] = &[AUTO_PAD, DILATIONS, GROUP, KERNEL, PADS, STRIDES];

pub(super) static OPERATORS: &[OpDef] = &[
    OpDef::new("Conv", "X W B?", Reals, convolve).with_attributes(OF_CONV).with_direct_kernel(),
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
    OpDef::new("CausalConvWithState", "input weight bias? past_state?", Reals, convolve_causally)
        .replaceable()
        .with_attributes(&[("activation", Choice(&["none", "silu", "swish"])), ("dilation", Int(Some(1)))])
        .with_direct_kernel(),
    OpDef::new("Col2Im", "input #image_shape #block_shape", Arithmetic, col2im)
        .replaceable()
        .with_attributes(&[DILATIONS, PADS, STRIDES])
        .widening(),
];

/// The weights' window, and the number of groups.
fn kernel_and_groups(ctx: &OpContext<'_, '_>, weights: Var<'_>) -> Result<(Vec<i64>, i64)> {
    let (x, groups) = (ctx.input_with_min_rank(0, 3)?, ctx.int("group"));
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

fn check_channels(ctx: &OpContext<'_, '_>, weights: Var<'_>, expected: i64) -> Result<()> {
    let (x, weights) = (ctx.x().description(), weights.description());
    let mismatch = || error!(Argument, "X is {x}, but W, which is {weights}, takes {expected} channels");
    (x.shape[1] == expected).then_some(()).ok_or_else(mismatch)
}

pub(in crate::interpreter::ops) fn add_bias<'g>(ctx: &OpContext<'g, '_>, y: Var<'g>) -> Outputs<'g> {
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

pub(in crate::interpreter::ops) fn conv<'g>(x: Var<'g>, weights: Var<'g>, shape: &Convolution) -> Var<'g> {
    fused(Fused::Conv(shape.clone()), [x, weights], |[x, weights]| [im2col(x, weights, shape)])[0]
}

pub(in crate::interpreter::ops) fn input_gradient<'g>(dy: Var<'g>, weights: Var<'g>, shape: &Convolution) -> Var<'g> {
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

/// The convolution of the first input with these weights that the attributes describe.
pub(in crate::interpreter::ops) fn geometry(ctx: &OpContext<'_, '_>, weights: Var<'_>) -> Result<Convolution> {
    let (kernel, groups) = kernel_and_groups(ctx, weights)?;
    check_channels(ctx, weights, weights.shape()[1].saturating_mul(groups))?;
    Ok(Convolution { groups: groups as usize, axes: window_axes(ctx, &ctx.x().shape()[2..], &kernel)? })
}

fn convolve<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (x, weights, shape) = (ctx.x(), ctx.input(1), geometry(ctx, ctx.input(1))?);
    let y = conv(x, weights, &shape).with_rules(&[x, weights], move |inputs, _, dy| {
        // The weights' gradient comes first, so that the input may be freed before its gradient is allocated.
        let of_weights = weight_gradient(inputs[0], dy, &shape);
        vec![input_gradient(dy, inputs[1], &shape), of_weights]
    });
    add_bias(ctx, y)
}

/// A transposed convolution is the gradient of the input of the convolution that would give its own input.
fn convolve_transposed<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (kernel, groups) = kernel_and_groups(ctx, ctx.input(1))?;
    let (x, weights, rank, mode) = (ctx.x(), ctx.input(1), kernel.len(), ctx.choice("auto_pad"));
    check_channels(ctx, weights, weights.shape()[0])?;
    let (mut axes, extra) =
        (explicit_window_axes(ctx, &x.shape()[2..], &kernel)?, per_axis(ctx, "output_padding", rank, 0)?);
    // Some exporters put the batch and the channels first.
    let skipped = if ctx.ints("output_shape").is_some_and(|asked| asked.len() == rank + 2) { 2 } else { 0 };
    let asked = ctx.ints("output_shape").map(|_| per_axis(ctx, "output_shape", skipped + rank, 1)).transpose()?;
    for (axis, window) in axes.iter_mut().enumerate() {
        let full = span(window, window.extent.max(1));
        let same = mode.starts_with("SAME").then(|| window.extent.saturating_mul(window.stride).min(2 * MAX_BYTES));
        let (before, extent) = match asked.as_ref().map(|asked| asked[skipped + axis]).or(same) {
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

fn convolve_causally<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (x, weights) = (ctx.x(), ctx.input(1));
    let (&[batch, channels, length], &[filters, 1, window @ (1..)]) = (&x.shape()[..], &weights.shape()[..]) else {
        let [x, weights] = [x, weights].map(Var::description);
        bail!(
            Argument,
            "input is {x} and weight is {weights}, but must be [batch, channels, length] and [channels, 1, k]"
        );
    };
    ctx.input_with_shape(1, &[channels, 1, window])?;
    let dilation = ctx.int("dilation");
    if dilation < 1 {
        bail!(Argument, "dilation is {dilation}, but must be at least 1");
    }
    let kept = [batch, channels, (window - 1).saturating_mul(dilation)];
    let past = ctx.input_with_shape(3, &kept)?.unwrap_or(x.scalar(0).expand(&kept));
    ctx.graph.check()?;
    let whole = Var::concat(&[past, x], 2);
    ctx.graph.check()?;
    let mut y = x;
    if x.count() > 0 {
        let inputs = [whole, weights].into_iter().chain(ctx.input_with_shape(2, &[filters])?).map(Var::widened);
        y = Builtin::new("Conv", serde_json::json!({"group": channels, "dilations": [dilation]}))?
            .apply(&Vec::from_iter(inputs));
    }
    if ctx.choice("activation") != "none" {
        y = Builtin::new("Swish", serde_json::json!({}))?.apply(&[y]);
    }
    Ok(vec![y.cast(x.dtype()), whole.narrow(2, length, kept[2])])
}

fn col2im<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (x, image, block) = (ctx.x(), ctx.required_int_list(1)?, ctx.required_int_list(2)?);
    if image.len() != block.len() || !image.iter().chain(&block).all(|extent| (1..=i32::MAX.into()).contains(extent)) {
        bail!(
            Argument,
            "image_shape is {image:?} and block_shape is {block:?}, but both must have a positive extent for each axis"
        );
    }
    let axes = window_axes(ctx, &image, &block)?;
    let counts = Vec::from_iter(axes.iter().map(|window| window.count));
    let [size, blocks] =
        [&block, &counts].map(|extents| extents.iter().fold(1, |all: i64, &it| all.saturating_mul(it)));
    let (batch, channels) = match x.shape()[..] {
        [batch, rows, columns] if rows % size == 0 && columns == blocks => (batch, rows / size),
        _ => bail!(Argument, "input is {}, but must be [batch, channels * {size}, {blocks}]", x.description()),
    };
    let mut y = swap_axis_groups(x.reshape(&[&[batch, channels][..], &block, &counts].concat()), axes.len());
    for (axis, window) in axes.iter().enumerate().rev() {
        ctx.graph.check()?;
        y = y.overlap_add(axis + 2, window.before + window.extent + window.after, window.stride, window.dilation);
        y = y.narrow(axis + 2, window.before, window.extent);
    }
    Ok(vec![y])
}
