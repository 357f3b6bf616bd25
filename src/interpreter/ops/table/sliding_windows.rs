//! The geometry of windows that slide over the spatial axes of `[batch, channels, spatial...]`.

use stoker_kernels::WindowAxis;

use crate::error::{Result, bail};
use crate::interpreter::ops::Description;
use crate::interpreter::ops::attributes::Attribute;
use crate::interpreter::ops::attributes::AttributeType::{Choice, Int, Ints};
use crate::interpreter::ops::autodiff::pull_back;
use crate::interpreter::ops::context::OpContext;
use crate::interpreter::ops::graph::{MAX_BYTES, Var};
use crate::interpreter::ops::math::IntoVar;

pub(super) const AUTO_PAD: Attribute = ("auto_pad", Choice(&["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]));
pub(super) const DILATIONS: Attribute = ("dilations", Ints);
pub(super) const GROUP: Attribute = ("group", Int(Some(1)));
pub(super) const KERNEL: Attribute = ("kernel_shape", Ints);
pub(super) const PADS: Attribute = ("pads", Ints);
pub(super) const STRIDES: Attribute = ("strides", Ints);

/// The number of elements from the start of the first of `count` windows to the end of the last.
pub(super) fn span(window: &WindowAxis, count: i64) -> i64 {
    let (within, between) =
        ((window.length - 1).saturating_mul(window.dilation), (count - 1).saturating_mul(window.stride));
    within.saturating_add(between).min(2 * MAX_BYTES) + 1
}

/// The padding at the end that the last window needs.
pub(super) fn end_padding(window: &WindowAxis) -> i64 {
    (span(window, window.count) - window.extent - window.before).max(0)
}

/// An attribute with `count` items, which are `least` if it is absent.
pub(super) fn per_axis(ctx: &OpContext<'_, '_>, name: &str, count: usize, least: i64) -> Result<Vec<i64>> {
    let items = ctx.ints(name).map_or(vec![least; count], <[i64]>::to_vec);
    if items.len() != count || !items.iter().all(|item| (least..=i32::MAX.into()).contains(item)) {
        let (x, most) = (ctx.x().description(), i32::MAX);
        bail!(Argument, "{name} is {items:?}, but for {x} it must have {count} items from {least} to {most}");
    }
    Ok(items)
}

/// The geometry that the attributes give, with `count` left at 0 and before automatic padding.
pub(super) fn explicit_window_axes(
    ctx: &OpContext<'_, '_>,
    extents: &[i64],
    kernel: &[i64],
) -> Result<Vec<WindowAxis>> {
    let axes = kernel.len();
    let (strides, dilations) = (per_axis(ctx, "strides", axes, 1)?, per_axis(ctx, "dilations", axes, 1)?);
    let pads = per_axis(ctx, "pads", 2 * axes, 0)?;
    if !matches!(ctx.choice("auto_pad"), "NOTSET" | "") && pads.iter().any(|&pad| pad != 0) {
        bail!(Argument, "pads and auto_pad were both given; leave one out");
    }
    let window = |axis: usize| WindowAxis {
        extent: extents[axis],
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
pub(super) fn window_axes(ctx: &OpContext<'_, '_>, extents: &[i64], kernel: &[i64]) -> Result<Vec<WindowAxis>> {
    let (mut geometry, mode) = (explicit_window_axes(ctx, extents, kernel)?, ctx.choice("auto_pad"));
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

fn pad_spatial<'g>(x: Var<'g>, amounts: impl Iterator<Item = (i64, i64)>, fill: impl IntoVar<'g>) -> Var<'g> {
    x.pad(&Vec::from_iter([(0, 0); 2].into_iter().chain(amounts)), fill)
}

/// Pads with `fill`, and views the result as `[batch, channels, output..., window...]`.
pub(super) fn windows<'g>(x: Var<'g>, geometry: &[WindowAxis], fill: impl IntoVar<'g>) -> Var<'g> {
    let padded = pad_spatial(x, geometry.iter().map(|window| (window.before, end_padding(window))), fill);
    let slide =
        |x: Var<'g>, (axis, it): (usize, &WindowAxis)| x.windows(axis + 2, it.count, it.length, it.stride, it.dilation);
    geometry.iter().enumerate().fold(padded, slide)
}

/// Swaps `[batch, channels, a..., b...]` to `[batch, channels, b..., a...]`, where `a` and `b` each have `axes` axes.
pub(super) fn swap_axis_groups(x: Var<'_>, axes: usize) -> Var<'_> {
    x.transpose(&Vec::from_iter((0..2).chain(2 + axes..2 + 2 * axes).chain(2..2 + axes)))
}

pub(super) fn image_shape(leading: [i64; 2], axes: &[WindowAxis], extent: fn(&WindowAxis) -> i64) -> Vec<i64> {
    leading.into_iter().chain(axes.iter().map(extent)).collect()
}

/// Applies the adjoint of a linear function, whose input has this shape. That input itself is never read.
pub(super) fn adjoint<'g>(shape: &[i64], dy: Var<'g>, linear: impl FnOnce(Var<'g>) -> Var<'g>) -> Var<'g> {
    let x = dy.graph.new_var(Description::new(dy.dtype(), shape));
    pull_back(&[x], dy, || linear(x))[0]
}
