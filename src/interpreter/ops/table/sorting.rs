//! Operators that sort.

use crate::dtype::Dtype;
use crate::error::{Result, bail, error};
use crate::interpreter::ops::attributes::AttributeType::{Flag, Int};
use crate::interpreter::ops::attributes::Attributes;
use crate::interpreter::ops::context::{OpContext, axis};
use crate::interpreter::ops::graph::Var;
use crate::interpreter::ops::op_def::{OpDef, Outputs};
use crate::interpreter::ops::search::{Found, Search, SearchOperand, collect};
use crate::interpreter::ops::type_constraint::TypeConstraint::Ordered;

pub(super) static OPERATORS: &[OpDef] = &[
    OpDef::new("TopK", "X #K?", Ordered, top_k)
        .with_attributes(&[("axis", Int(Some(-1))), ("largest", Flag(true)), ("sorted", Flag(true)), ("k", Int(None))])
        .records_outputs(2)
        .with_direct_kernel()
        .replaceable(),
    OpDef::new("Unique", "X", Ordered, unique)
        .with_attributes(&[("axis", Int(None)), ("sorted", Flag(true))])
        .with_search(Search { prepare: keys_of_slices, operand_count: 1, find: find_unique, found_count: 3 })
        .replaceable(),
];

fn top_k<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (x, axis) = (ctx.x(), ctx.axis()?);
    let k = ctx.either(1, ctx.integer(1)?, ctx.optional_int("k"))?;
    let (k, length) = (k.ok_or_else(|| error!(Argument, "input 1 (K) is missing"))?, x.shape()[axis]);
    if !(0..=length).contains(&k) {
        bail!(Argument, "K is {k}, but axis {axis} of {} has {length} elements", x.description());
    }
    let last = x.rank() - 1;
    let lines = x.move_axis(axis, last);
    let keys = lines.reshape(&[lines.shape()[..last].iter().product(), length]).sort_keys();
    let indices = if ctx.flag("largest") { keys } else { keys.complement() }.top_k(k);
    let indices = indices.reshape(&lines.shape_with(last, k)).move_axis(last, axis);
    Ok(vec![x.gather(axis, indices, true), indices])
}

/// The input and the attribute `axis`, or without one the flattened input and 0.
pub(super) fn along_optional_axis<'g>(ctx: &OpContext<'g, '_>) -> Result<(Var<'g>, usize)> {
    let x = ctx.x();
    ctx.optional_int("axis").map_or_else(|| Ok((x.reshape(&[x.count()]), 0)), |it| Ok((x, axis(it, x.rank())?)))
}

/// A row of `int64` sort keys for each slice.
fn keys_of_slices<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (x, axis) = along_optional_axis(ctx)?;
    let slices = x.move_axis(axis, 0);
    Ok(vec![slices.reshape(&[x.shape()[axis], slices.shape()[1..].iter().product()]).sort_keys().cast(Dtype::Int64)])
}

/// The first index of each distinct row, each row's number among those, and how often each occurs.
fn find_unique(attributes: &Attributes, operands: &[SearchOperand<'_>]) -> Result<Vec<Found>> {
    let (keys, [count, width]) = (operands[0], [0, 1].map(|axis| operands[0].shape[axis] as usize));
    let rest = |row: usize| (1..width).map(move |column| keys.integer(row * width + column));
    let mut order =
        collect(count, (0..count).map(|row| (if width == 0 { 0 } else { keys.integer(row * width) }, row)))?;
    order.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| rest(a.1).cmp(rest(b.1))).then(a.1.cmp(&b.1)));
    let mut groups = collect(count, order.chunk_by(|a, b| a.0 == b.0 && rest(a.1).eq(rest(b.1))))?;
    if !attributes.flag("sorted") {
        groups.sort_unstable_by_key(|group| group[0].1);
    }
    let mut inverse = collect(count, 0..count)?;
    for (number, group) in groups.iter().enumerate() {
        group.iter().for_each(|&(_, row)| inverse[row] = number);
    }
    Ok(vec![
        Found::new(&[groups.len()], groups.iter().map(|group| group[0].1))?,
        Found::new(&[count], inverse.into_iter())?,
        Found::new(&[groups.len()], groups.iter().map(|group| group.len()))?,
    ])
}

fn unique<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (x, axis) = along_optional_axis(ctx)?;
    Ok([&[x.gather(axis, ctx.found[0].along_axis(axis, x.rank()), false)], &ctx.found[..]].concat())
}
