//! Operators that choose elements by their indices.

use stoker_kernels::{Combine, Function};

use crate::error::{Result, bail};
use crate::interpreter::ops::SliceSpec;
use crate::interpreter::ops::attributes::AttributeType::{Choice, Exact, Flag, Int, Ints};
use crate::interpreter::ops::context::{OpContext, axes};
use crate::interpreter::ops::graph::{MAX_BYTES, Var};
use crate::interpreter::ops::op_def::{OpDef, Outputs};
use crate::interpreter::ops::type_constraint::TypeConstraint::{All, Ordered};

pub(super) static OPERATORS: &[OpDef] = &[
    OpDef::new("Slice", "data #starts? #ends? #axes? #steps?", All, slice)
        .with_attributes(&[("starts", Ints), ("ends", Ints), ("axes", Ints), ("steps", Ints)])
        .primitive()
        .keeps_quantization(),
    OpDef::new("Gather", "data @indices", All, gather).with_attributes(&[("axis", Int(Some(0)))]).keeps_quantization(),
    OpDef::new("GatherElements", "data @indices", All, gather_elements)
        .with_attributes(&[("axis", Int(Some(0)))])
        .primitive(),
    OpDef::new("ScatterElements", "data @indices updates", All, scatter_elements)
        .with_attributes(&[("axis", Int(Some(0))), ("reduction", Choice(&["none", "add", "mul", "max", "min"]))])
        .primitive(),
    OpDef::new("Pad", "data #pads? constant_value? #axes?", All, pad).with_attributes(&[
        ("mode", Choice(&["constant", "reflect", "edge", "wrap"])),
        ("pads", Ints),
        ("value", Exact),
    ]),
    OpDef::new("Trilu", "input #k?", All, trilu).with_attributes(&[("upper", Flag(true))]),
];

fn slice<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (x, starts, ends) = (ctx.x(), ctx.required_int_list(1)?, ctx.required_int_list(2)?);
    let axes = axes(&ctx.int_list(3)?.unwrap_or_else(|| (0..starts.len() as i64).collect()), x.rank())?;
    let steps = ctx.int_list(4)?.unwrap_or_else(|| vec![1; starts.len()]);
    let lengths = [starts.len(), ends.len(), axes.len(), steps.len()];
    if lengths != [starts.len(); 4] {
        bail!(Argument, "starts, ends, axes and steps must be equally long, but their lengths are {lengths:?}");
    }
    let (mut slice, mut shape) = (SliceSpec::at_origin(x.rank()), x.shape());
    for (index, &axis) in axes.iter().enumerate() {
        let (extent, step) = (shape[axis], steps[index]);
        let counted = |index: i64| if index < 0 { index + extent } else { index };
        let (start, end) = (counted(starts[index]), counted(ends[index]));
        let (start, distance) = match step {
            0 => bail!(Argument, "steps {steps:?} has a 0"),
            1.. => (start.max(0), end.clamp(0, extent) - start.clamp(0, extent)),
            _ => (start.max(0).min(extent - 1), start.max(0).min(extent - 1) - end.clamp(-1, extent)),
        };
        shape[axis] = (distance.max(0) as u64).div_ceil(step.unsigned_abs()) as i64;
        slice.starts[axis] = if shape[axis] > 0 { start } else { 0 };
        slice.steps[axis] = if shape[axis] > 1 { step } else { 1 };
    }
    Ok(vec![x.slice(slice, &shape)])
}

fn gather<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (data, indices, axis) = (ctx.x(), ctx.indices(1)?, ctx.axis()?);
    let shape = [&data.shape()[..axis], &indices.shape(), &data.shape()[axis + 1..]].concat();
    let taken = data.relabel(None).gather(axis, indices.along_axis(axis, data.rank()), false);
    Ok(vec![taken.reshape(&shape).relabel(data.description().quantization)])
}

/// Crops the data to the extents of `indices` on every axis but `axis`.
fn crop_to_indices<'g>(data: Var<'g>, indices: Var<'g>, axis: usize) -> Result<Var<'g>> {
    if indices.rank() == data.rank() {
        let shape = indices.shape_with(axis, data.shape()[axis]);
        if shape.iter().zip(data.shape()).all(|(&part, whole)| part <= whole) {
            return Ok(data.slice(SliceSpec::at_origin(data.rank()), &shape));
        }
    }
    let (indices, data) = (indices.shape().to_vec(), data.shape().to_vec());
    bail!(Argument, "indices of shape {indices:?} must fit within data of shape {data:?} on each axis but {axis}")
}

fn gather_elements<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (indices, axis) = (ctx.indices(1)?, ctx.axis()?);
    Ok(vec![crop_to_indices(ctx.x(), indices, axis)?.gather(axis, indices, false)])
}

fn scatter_elements<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (data, indices, axis) = (ctx.x(), ctx.indices(1)?, ctx.axis()?);
    ctx.input_with_shape(2, &indices.shape())?;
    let combine = match ctx.choice("reduction") {
        "add" => Combine::Add,
        "mul" => Combine::Mul,
        "max" => Combine::Max,
        "min" => Combine::Min,
        _ => Combine::Replace,
    };
    ctx.input_of_type(0, if combine == Combine::Replace { All } else { Ordered })?;
    let changed = crop_to_indices(data, indices, axis)?.scatter(axis, indices, ctx.input(2), false, combine);
    Ok(vec![data.slice_scatter(changed, SliceSpec::at_origin(data.rank()))])
}

fn pad<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (x, pads, mode) = (ctx.x(), ctx.required_int_list(1)?, ctx.choice("mode"));
    let axes = axes(&ctx.int_list(3)?.unwrap_or_else(|| (0..x.rank() as i64).collect()), x.rank())?;
    if pads.len() != 2 * axes.len() {
        bail!(Argument, "pads {pads:?} must have {} items: each axis's start, then each axis's end", 2 * axes.len());
    }
    let mut amounts = vec![(0, 0); x.rank()];
    for (index, &axis) in axes.iter().enumerate() {
        let (before, after) = (pads[index], pads[index + axes.len()]);
        if before.unsigned_abs().max(after.unsigned_abs()) > MAX_BYTES as u64 || x.shape()[axis] + before + after < 0 {
            bail!(Argument, "pads {pads:?} leave no valid extent on axis {axis} of {}", x.description());
        }
        amounts[axis] = (before, after);
    }
    if mode == "constant" {
        return Ok(vec![x.pad(&amounts, ctx.scalar_input_or(2, "value", |value| value)?.unwrap_or(x.scalar(0)))]);
    }
    let cropped = x.pad(&Vec::from_iter(amounts.iter().map(|&(before, after)| (before.min(0), after.min(0)))), 0);
    let extend = |x: Var<'g>, (axis, &(before, after)): (usize, &(i64, i64))| {
        if before <= 0 && after <= 0 {
            return x;
        }
        let extent = x.shape()[axis];
        let position = ctx.graph.positions(&[extent + before.max(0) + after.max(0)]) - before.max(0);
        let source = match mode {
            "wrap" => (position % extent + extent) % extent,
            "reflect" if extent > 1 => {
                let phase = position.unary(Function::Abs) % (2 * extent - 2);
                phase.min(-phase + (2 * extent - 2))
            }
            _ => position.max(0).min(extent - 1),
        };
        x.gather(axis, source.along_axis(axis, x.rank()), true)
    };
    Ok(vec![amounts.iter().enumerate().fold(cropped, extend)])
}

fn trilu<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (x, k) = (ctx.input_with_min_rank(0, 2)?, ctx.integer(1)?.unwrap_or(0));
    let diagonal = x.indices(x.rank() - 1) - x.indices(x.rank() - 2);
    Ok(vec![x.where_(if ctx.flag("upper") { diagonal.greater_equal(k) } else { diagonal.less_equal(k) }, 0)])
}
