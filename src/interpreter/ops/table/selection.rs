//! Operators that keep the elements or boxes that meet a condition, so that the data decides their outputs' shapes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::sorting::along_optional_axis;
use crate::dtype::Dtype;
use crate::error::{Result, bail};
use crate::interpreter::ops::attributes::AttributeType::{Flag, Int};
use crate::interpreter::ops::attributes::Attributes;
use crate::interpreter::ops::context::OpContext;
use crate::interpreter::ops::op_def::{OpDef, Outputs};
use crate::interpreter::ops::search::{Found, Search, SearchOperand, collect};
use crate::interpreter::ops::type_constraint::TypeConstraint::{All, Bool, Reals};

pub(super) static OPERATORS: &[OpDef] = &[
    OpDef::new("NonZero", "X", All, |ctx| Ok(ctx.found.clone()))
        .with_search(Search { prepare: is_nonzero, operand_count: 1, find: find_true, found_count: 1 })
        .non_differentiable()
        .replaceable(),
    OpDef::new("Compress", "input @condition", All, compress)
        .with_attributes(&[("axis", Int(None))])
        .with_search(Search { prepare: condition, operand_count: 1, find: find_true, found_count: 1 })
        .replaceable(),
    OpDef::new(
        "NonMaxSuppression",
        "boxes scores @max_output_boxes_per_class? @iou_threshold? @score_threshold?",
        Reals,
        |ctx| Ok(ctx.found.clone()),
    )
    .with_attributes(&[("center_point_box", Flag(false))])
    .with_search(Search { prepare: detections, operand_count: 5, find: suppress, found_count: 1 })
    .non_differentiable()
    .replaceable(),
];

fn is_nonzero<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    Ok(vec![ctx.x().cast(Dtype::Bool)])
}

/// The coordinates of the true elements of a mask, as `[rank, count]`.
fn find_true(_: &Attributes, operands: &[SearchOperand<'_>]) -> Result<Vec<Found>> {
    let SearchOperand { shape, bytes: mask } = operands[0];
    let count = mask.iter().filter(|&&flag| flag != 0).count();
    let mut coordinates = collect(count * shape.len(), std::iter::repeat_n(0, count * shape.len()))?;
    if let (Some((&width, outer)), 1..) = (shape.split_last(), count) {
        let mut done = 0;
        for (mut row, flags) in mask.chunks(width as usize).enumerate() {
            let (first, columns) = (done, &mut coordinates[outer.len() * count..]);
            // Every column is written, and only a true one is kept, since a branch on the flag would be mispredicted.
            for (column, &flag) in flags.iter().enumerate() {
                let Some(next) = columns.get_mut(done) else { break };
                *next = column;
                done += usize::from(flag != 0);
            }
            for (axis, &extent) in outer.iter().enumerate().rev().take_while(|_| done > first) {
                coordinates[axis * count..][first..done].fill(row % extent as usize);
                row /= extent as usize;
            }
        }
    }
    Ok(vec![Found::new(&[shape.len(), count], coordinates.into_iter())?])
}

/// A condition that is longer than the axis is cut, as in onnxruntime.
fn condition<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let ((x, axis), condition) = (along_optional_axis(ctx)?, ctx.input_of_type(1, Bool)?);
    if condition.rank() != 1 {
        bail!(Argument, "condition is {}, but must be a list", condition.description());
    }
    Ok(vec![condition.narrow(0, 0, condition.count().min(x.shape()[axis]))])
}

fn compress<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (x, axis) = along_optional_axis(ctx)?;
    Ok(vec![x.gather(axis, ctx.found[0].along_axis(axis, x.rank()), false)])
}

/// The boxes, the scores, the limit for each class, and the two thresholds. A score threshold of NaN stands for none.
fn detections<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (boxes, scores) = (ctx.x(), ctx.input(1));
    match (&boxes.shape()[..], &scores.shape()[..]) {
        ([batch, count, 4], [images, _, scored]) if (batch, count) == (images, scored) => {}
        _ => bail!(
            Argument,
            "boxes is {} and scores is {}, but they must be [batch, boxes, 4] and [batch, classes, boxes]",
            boxes.description(),
            scores.description()
        ),
    }
    let setting = |index, dtype, default: f64| -> Result<_> {
        Ok(ctx.scalar_input(index)?.map_or_else(|| ctx.graph.scalar(dtype, default), |given| given.cast(dtype)))
    };
    let (limit, real) = (setting(2, Dtype::Int64, 0.0)?, Dtype::Float32);
    Ok(vec![boxes.cast(real), scores.cast(real), limit, setting(3, real, 0.0)?, setting(4, real, f64::NAN)?])
}

#[derive(Clone, Copy)]
struct Rectangle {
    low: [f32; 2],
    high: [f32; 2],
}

impl Rectangle {
    fn new([a, b, c, d]: [f32; 4], is_centered: bool) -> Self {
        match is_centered {
            true => Self { low: [a - c / 2.0, b - d / 2.0], high: [a + c / 2.0, b + d / 2.0] },
            false => Self { low: [a.min(c), b.min(d)], high: [a.max(c), b.max(d)] },
        }
    }

    fn area(self) -> f32 {
        (self.high[0] - self.low[0]) * (self.high[1] - self.low[1])
    }

    /// Whether the intersection over the union is above `threshold`.
    fn overlaps(self, other: Self, threshold: f32) -> bool {
        let side = |axis: usize| self.high[axis].min(other.high[axis]) - self.low[axis].max(other.low[axis]);
        let shared = side(0) * side(1);
        side(0) > 0.0 && side(1) > 0.0 && shared / (self.area() + other.area() - shared) > threshold
    }
}

/// Greedy suppression within each class of each image. It gives `[count, 3]`: the image, the class and the box.
fn suppress(attributes: &Attributes, operands: &[SearchOperand<'_>]) -> Result<Vec<Found>> {
    let &[boxes, scores, limit, overlap, threshold] = operands else { unreachable!("there are five operands") };
    let (limit, overlap, threshold) = (limit.integer(0).max(0) as usize, overlap.float(0), threshold.float(0));
    if !(0.0..=1.0).contains(&overlap) {
        bail!(Argument, "iou_threshold is {overlap}, but must be from 0 to 1");
    }
    let ([batch, classes, count], is_centered) =
        ([0, 1, 2].map(|axis| scores.shape[axis] as usize), attributes.flag("center_point_box"));
    let lines = if limit.min(count) == 0 { 0 } else { batch * classes };
    let passes = |score: f32| score > threshold || (threshold.is_nan() && !score.is_nan());
    let most = (0..lines * count).filter(|&position| passes(scores.float(position))).count();
    let mut selected = collect(most.min(lines * limit.min(count)), std::iter::empty())?;
    let mut kept = collect(most.min(limit).min(count), std::iter::empty::<Rectangle>())?;
    let mut candidates = BinaryHeap::from(collect(most.min(count), std::iter::empty())?);
    for (line, image) in (0..lines).map(|line| (line, line / classes)) {
        let scored = (0..count).map(|index| (scores.float(line * count + index), index));
        candidates
            .extend(scored.filter(|&(score, _)| passes(score)).map(|(score, index)| (rank(score), Reverse(index))));
        while let Some((_, Reverse(index))) = candidates.pop().filter(|_| kept.len() < limit) {
            let numbers = [0, 1, 2, 3].map(|number| boxes.float((image * count + index) * 4 + number));
            let candidate = Rectangle::new(numbers, is_centered);
            if !kept.iter().any(|better| better.overlaps(candidate, overlap)) {
                kept.push(candidate);
                selected.push([image, line % classes, index]);
            }
        }
        candidates.clear();
        kept.clear();
    }
    Ok(vec![Found::new(&[selected.len(), 3], selected.into_iter().flatten())?])
}

/// An integer that is ordered as the score is.
fn rank(score: f32) -> i32 {
    let size = score.abs().to_bits().cast_signed();
    if score < 0.0 { -size } else { size }
}
