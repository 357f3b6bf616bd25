//! Operators that choose elements by their indices.

use stoker_kernels::{Combine, Function};

use crate::error::{Result, bail};
use crate::interpreter::ops::Placement;
use crate::interpreter::ops::attributes::Kind::{Exact, Flag, Int, Ints, Word};
use crate::interpreter::ops::graph::MAX_BYTES;
use crate::interpreter::ops::operator::Types::{All, Ordered};
use crate::interpreter::ops::operator::{Operator, Outputs};
use crate::interpreter::ops::site::{Site, axes};
use crate::interpreter::ops::term::Term;

pub(super) static OPERATORS: &[Operator] = &[
    Operator::new("Slice", "data #starts? #ends? #axes? #steps?", All, slice)
        .with(&[("starts", Ints), ("ends", Ints), ("axes", Ints), ("steps", Ints)])
        .primitive()
        .quantized(),
    Operator::new("Gather", "data @indices", All, gather).with(&[("axis", Int(Some(0)))]).quantized(),
    Operator::new("GatherElements", "data @indices", All, gather_elements).with(&[("axis", Int(Some(0)))]).primitive(),
    Operator::new("ScatterElements", "data @indices updates", All, scatter_elements)
        .with(&[("axis", Int(Some(0))), ("reduction", Word(&["none", "add", "mul", "max", "min"]))])
        .primitive(),
    Operator::new("Pad", "data #pads? constant_value? #axes?", All, pad).with(&[
        ("mode", Word(&["constant", "reflect", "edge", "wrap"])),
        ("pads", Ints),
        ("value", Exact),
    ]),
    Operator::new("Trilu", "input #k?", All, triangle).with(&[("upper", Flag(true))]),
];

fn slice<'g>(site: &Site<'g, '_>) -> Outputs<'g> {
    let (x, starts, ends) = (site.x(), site.required_list(1)?, site.required_list(2)?);
    let axes = axes(&site.list(3)?.unwrap_or_else(|| (0..starts.len() as i64).collect()), x.rank())?;
    let steps = site.list(4)?.unwrap_or_else(|| vec![1; starts.len()]);
    let lengths = [starts.len(), ends.len(), axes.len(), steps.len()];
    if lengths != [starts.len(); 4] {
        bail!(Argument, "starts, ends, axes and steps must be equally long, but their lengths are {lengths:?}");
    }
    let (mut placement, mut shape) = (Placement::corner(x.rank()), x.shape());
    for (place, &axis) in axes.iter().enumerate() {
        let (extent, step) = (shape[axis], steps[place]);
        let counted = |index: i64| if index < 0 { index + extent } else { index };
        let (start, end) = (counted(starts[place]), counted(ends[place]));
        let (start, distance) = match step {
            0 => bail!(Argument, "steps {steps:?} has a 0"),
            1.. => (start.max(0), end.clamp(0, extent) - start.clamp(0, extent)),
            _ => (start.max(0).min(extent - 1), start.max(0).min(extent - 1) - end.clamp(-1, extent)),
        };
        shape[axis] = (distance.max(0) as u64).div_ceil(step.unsigned_abs()) as i64;
        placement.starts[axis] = if shape[axis] > 0 { start } else { 0 };
        placement.steps[axis] = if shape[axis] > 1 { step } else { 1 };
    }
    Ok(vec![x.slice(placement, &shape)])
}

fn gather<'g>(site: &Site<'g, '_>) -> Outputs<'g> {
    let (data, indices, axis) = (site.x(), site.indices(1)?, site.axis()?);
    let shape = [&data.shape()[..axis], &indices.shape(), &data.shape()[axis + 1..]].concat();
    let taken = data.relabel(None).gather(axis, indices.laid_along(axis, data.rank()), false);
    Ok(vec![taken.reshape(&shape).relabel(data.description().quantization)])
}

/// The corner of the data that `indices` covers on every other axis.
fn reached<'g>(data: Term<'g>, indices: Term<'g>, axis: usize) -> Result<Term<'g>> {
    if indices.rank() == data.rank() {
        let shape = indices.shape_with(axis, data.shape()[axis]);
        if shape.iter().zip(data.shape()).all(|(&part, whole)| part <= whole) {
            return Ok(data.slice(Placement::corner(data.rank()), &shape));
        }
    }
    let (indices, data) = (indices.shape().to_vec(), data.shape().to_vec());
    bail!(Argument, "indices of shape {indices:?} must fit within data of shape {data:?} on each axis but {axis}")
}

fn gather_elements<'g>(site: &Site<'g, '_>) -> Outputs<'g> {
    let (indices, axis) = (site.indices(1)?, site.axis()?);
    Ok(vec![reached(site.x(), indices, axis)?.gather(axis, indices, false)])
}

fn scatter_elements<'g>(site: &Site<'g, '_>) -> Outputs<'g> {
    let (data, indices, axis) = (site.x(), site.indices(1)?, site.axis()?);
    site.shaped(2, &indices.shape())?;
    let combine = match site.word("reduction") {
        "add" => Combine::Add,
        "mul" => Combine::Mul,
        "max" => Combine::Max,
        "min" => Combine::Min,
        _ => Combine::Replace,
    };
    site.typed(0, if combine == Combine::Replace { All } else { Ordered })?;
    let changed = reached(data, indices, axis)?.scatter(axis, indices, site.input(2), false, combine);
    Ok(vec![data.overlaid(changed, Placement::corner(data.rank()))])
}

fn pad<'g>(site: &Site<'g, '_>) -> Outputs<'g> {
    let (x, pads, mode) = (site.x(), site.required_list(1)?, site.word("mode"));
    let axes = axes(&site.list(3)?.unwrap_or_else(|| (0..x.rank() as i64).collect()), x.rank())?;
    if pads.len() != 2 * axes.len() {
        bail!(Argument, "pads {pads:?} must have {} items: each axis's start, then each axis's end", 2 * axes.len());
    }
    let mut amounts = vec![(0, 0); x.rank()];
    for (place, &axis) in axes.iter().enumerate() {
        let (before, after) = (pads[place], pads[place + axes.len()]);
        if before.unsigned_abs().max(after.unsigned_abs()) > MAX_BYTES as u64 || x.shape()[axis] + before + after < 0 {
            bail!(Argument, "pads {pads:?} leave no valid extent on axis {axis} of {}", x.description());
        }
        amounts[axis] = (before, after);
    }
    if mode == "constant" {
        return Ok(vec![x.pad(&amounts, site.single_or(2, "value", |value| value)?.unwrap_or(x.scalar(0)))]);
    }
    let cropped = x.pad(&Vec::from_iter(amounts.iter().map(|&(before, after)| (before.min(0), after.min(0)))), 0);
    let extend = |x: Term<'g>, (axis, &(before, after)): (usize, &(i64, i64))| {
        if before <= 0 && after <= 0 {
            return x;
        }
        let extent = x.shape()[axis];
        let place = site.graph.positions(&[extent + before.max(0) + after.max(0)]) - before.max(0);
        let source = match mode {
            "wrap" => (place % extent + extent) % extent,
            "reflect" if extent > 1 => {
                let phase = place.map(Function::Abs) % (2 * extent - 2);
                phase.min(-phase + (2 * extent - 2))
            }
            _ => place.max(0).min(extent - 1),
        };
        x.gather(axis, source.laid_along(axis, x.rank()), true)
    };
    Ok(vec![amounts.iter().enumerate().fold(cropped, extend)])
}

fn triangle<'g>(site: &Site<'g, '_>) -> Outputs<'g> {
    let (x, k) = (site.ranked(0, 2)?, site.integer(1)?.unwrap_or(0));
    let diagonal = x.indices(x.rank() - 1) - x.indices(x.rank() - 2);
    Ok(vec![x.when(if site.flag("upper") { diagonal.at_least(k) } else { diagonal.at_most(k) }, 0)])
}
