//! Operators that keep or pad a region which their arguments describe.

use stoker_kernels::Function;

use crate::error::bail;
use crate::interpreter::ops::SliceSpec;
use crate::interpreter::ops::attributes::AttributeType::{Choice, Exact, Flag, Ints};
use crate::interpreter::ops::context::{OpContext, axes};
use crate::interpreter::ops::graph::{MAX_BYTES, Var};
use crate::interpreter::ops::op_def::{OpDef, Outputs};
use crate::interpreter::ops::type_constraint::TypeConstraint::All;

pub(super) static OPERATORS: &[OpDef] = &[
    OpDef::new("Slice", "data #starts? #ends? #axes? #steps?", All, slice)
        .with_attributes(&[("starts", Ints), ("ends", Ints), ("axes", Ints), ("steps", Ints)])
        .primitive()
        .keeps_quantization(),
    OpDef::new("Pad", "data #pads? constant_value? #axes?", All, pad).with_attributes(&[
        ("mode", Choice(&["constant", "reflect", "edge", "wrap"])),
        ("pads", Ints),
        ("value", Exact),
    ]),
    OpDef::new("CenterCropPad", "input_data #shape", All, center).with_attributes(&[("axes", Ints)]).replaceable(),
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
    let borders = Vec::from_iter(amounts.iter().enumerate().flat_map(|(axis, &(before, after))| {
        Border::both(mode, axis, cropped.shape()[axis], before.max(0), after.max(0))
    }));
    if Border::are_views(&borders, &cropped.shape()) {
        return Ok(vec![with_borders(cropped, borders)]);
    }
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

/// The padding at one end of an axis, as a view of the data.
#[derive(Clone, Copy)]
struct Border {
    axis: usize,
    is_before: bool,
    length: i64,
    /// The index in the data of its first element, and the step to the next, which is 0 for a repeated edge.
    source: i64,
    step: i64,
}

impl Border {
    /// Those that are not empty.
    fn both(mode: &str, axis: usize, extent: i64, before: i64, after: i64) -> impl Iterator<Item = Self> + use<> {
        let (first, last, step) = match mode {
            "wrap" => (extent - before, 0, 1),
            "reflect" => (before, extent - 2, -1),
            _ => (0, extent - 1, 0),
        };
        let ends = [(true, before, first), (false, after, last)].into_iter().filter(|&(_, length, _)| length > 0);
        ends.map(move |(is_before, length, source)| Self { axis, is_before, length, source, step })
    }

    /// Whether the borders of each axis repeat separate parts of the data, and are few enough to copy one by one.
    fn are_views(borders: &[Self], shape: &[i64]) -> bool {
        let fits = |axis: &[Self]| axis.iter().map(|border| border.length).sum::<i64>() + 2 <= shape[axis[0].axis];
        let axes = borders.chunk_by(|a, b| a.axis == b.axis);
        (1..=3).contains(&axes.clone().count()) && axes.clone().all(fits)
    }

    /// The part of the data that it repeats.
    fn slice(self, rank: usize) -> SliceSpec {
        SliceSpec::along(rank, self.axis, self.source, if self.step == 0 { 1 } else { self.step })
    }

    fn source_of(self, x: Var<'_>) -> Var<'_> {
        x.slice(self.slice(x.rank()), &x.shape_with(self.axis, if self.step == 0 { 1 } else { self.length }))
    }

    /// Where it starts on its padded axis.
    fn start(self, padded_extent: i64) -> i64 {
        if self.is_before { 0 } else { padded_extent - self.length }
    }
}

/// How much padding one axis's borders put before the data, and how much in all.
fn margins(borders: &[Border]) -> (i64, i64) {
    (if borders[0].is_before { borders[0].length } else { 0 }, borders.iter().map(|border| border.length).sum())
}

/// Pads in one pass, which copies the data, each side and each corner to its place.
fn with_borders(x: Var<'_>, borders: Vec<Border>) -> Var<'_> {
    let (mut parts, mut shape) = (vec![(x, SliceSpec::at_origin(x.rank()))], x.shape());
    for borders in borders.chunk_by(|a, b| a.axis == b.axis) {
        let (axis, (before, total)) = (borders[0].axis, margins(borders));
        shape[axis] += total;
        for (part, mut place) in std::mem::take(&mut parts) {
            let sides = borders.iter().map(|border| {
                (border.source_of(part).expand(&part.shape_with(axis, border.length)), border.start(shape[axis]))
            });
            for (part, start) in [(part, before)].into_iter().chain(sides) {
                place.starts[axis] = start;
                parts.push((part, place.clone()));
            }
        }
    }
    // The primitives' rules would pad the gradient of every part to the whole shape.
    Var::assemble(parts, &shape)
        .with_rule(x, move |_, _, dy| borders.chunk_by(|a, b| a.axis == b.axis).fold(dy, fold_borders))
}

/// Crops one axis of a gradient, and adds each border to the elements that it repeated.
fn fold_borders<'g>(dy: Var<'g>, borders: &[Border]) -> Var<'g> {
    let (axis, (before, total)) = (borders[0].axis, margins(borders));
    let extent = dy.shape()[axis];
    let inside = dy.narrow(axis, before, extent - total);
    let sums = borders.iter().map(|border| {
        let own = dy.narrow(axis, border.start(extent), border.length);
        (border.source_of(inside) + if border.step == 0 { own.sum(&[axis]) } else { own }, border.slice(dy.rank()))
    });
    Var::assemble([(inside, SliceSpec::at_origin(dy.rank()))].into_iter().chain(sums).collect(), &inside.shape())
}

fn center<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (x, extents) = (ctx.x(), ctx.required_int_list(1)?);
    let axes = ctx.ints("axes").map_or_else(|| Ok(Vec::from_iter(0..x.rank())), |given| axes(given, x.rank()))?;
    if extents.len() != axes.len() || extents.iter().any(|extent| !(0..=MAX_BYTES).contains(extent)) {
        bail!(Argument, "shape {extents:?} must have a valid extent for each of the axes {axes:?}");
    }
    let mut amounts = vec![(0, 0); x.rank()];
    for (axis, extent) in axes.into_iter().zip(extents) {
        let growth = extent - x.shape()[axis];
        amounts[axis] = (growth / 2, growth - growth / 2);
    }
    Ok(vec![x.pad(&amounts, 0)])
}

fn trilu<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (x, k) = (ctx.input_with_min_rank(0, 2)?, ctx.integer(1)?.unwrap_or(0));
    if x.count() == 0 {
        return Ok(vec![x]);
    }
    // The mask is constant along each diagonal, so its rows are windows of one flag for each diagonal.
    let (rows, columns) = (x.shape()[x.rank() - 2], x.shape()[x.rank() - 1]);
    let diagonal = ctx.graph.positions(&[rows + columns - 1]) - (rows - 1);
    let is_kept = if ctx.flag("upper") { diagonal.greater_equal(k) } else { diagonal.less_equal(k) };
    Ok(vec![x.where_(is_kept.windows(0, rows, columns, 1, 1).reversed(0), 0)])
}
