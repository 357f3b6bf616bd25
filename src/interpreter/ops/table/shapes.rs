//! Operators that change a shape, or make a tensor from one.

use crate::dtype::Dtype;
use crate::error::{bail, error};
use crate::interpreter::ops::attributes::AttributeType::{Flag, Int, Ints, Required, Scalar, Type};
use crate::interpreter::ops::context::{OpContext, axes};
use crate::interpreter::ops::graph::Var;
use crate::interpreter::ops::math::broadcast;
use crate::interpreter::ops::number::Number;
use crate::interpreter::ops::op_def::{OpDef, Outputs};
use crate::interpreter::ops::promotion::common_type;
use crate::interpreter::ops::type_constraint::TypeConstraint::{All, Numbers};
use crate::interpreter::ops::{Description, Primitive, SliceSpec};

pub(super) static OPERATORS: &[OpDef] = &[
    OpDef::new("Identity", "input", All, |ctx| Ok(vec![ctx.x()])).keeps_quantization(),
    OpDef::new("Reshape", "data #shape?", All, reshape)
        .with_attributes(&[("allowzero", Flag(false)), ("shape", Ints)])
        .primitive()
        .keeps_quantization(),
    OpDef::new("Flatten", "input", All, flatten).with_attributes(&[("axis", Int(Some(1)))]).keeps_quantization(),
    OpDef::new("Squeeze", "data #axes?", All, squeeze).with_attributes(&[("axes", Ints)]).keeps_quantization(),
    OpDef::new("Unsqueeze", "data #axes?", All, unsqueeze).with_attributes(&[("axes", Ints)]).keeps_quantization(),
    OpDef::new("Transpose", "data", All, transpose).with_attributes(&[("perm", Ints)]).primitive().keeps_quantization(),
    OpDef::new("Expand", "input #shape", All, expand).primitive().keeps_quantization(),
    OpDef::new("Tile", "input #repeats", All, tile).keeps_quantization(),
    OpDef::new("Concat", "inputs*", All, concatenate).with_attributes(&[("axis", Required(&Int(None)))]).primitive(),
    OpDef::new("Split", "input #split?", All, split)
        .with_attributes(&[("axis", Int(Some(0))), ("num_outputs", Int(None)), ("split", Ints)])
        .keeps_quantization(),
    OpDef::new("Shape", "data", All, shape)
        .with_attributes(&[("start", Int(Some(0))), ("end", Int(None))])
        .non_differentiable(),
    OpDef::new("Size", "data", All, |ctx| Ok(vec![ctx.graph.scalar(Dtype::Int64, ctx.x().count())]))
        .non_differentiable()
        .replaceable(),
    OpDef::new("EyeLike", "input", All, eye)
        .with_attributes(&[("dtype", Type(None)), ("k", Int(Some(0)))])
        .non_differentiable()
        .replaceable(),
    OpDef::new("ConstantOfShape", "#input", All, constant).with_attributes(&[("value", Scalar)]).non_differentiable(),
    OpDef::new("Range", "#start #limit #delta", Numbers, range)
        .with_attributes(&[("stash_type", Type(Some(Dtype::Float32)))])
        .non_differentiable(),
];

fn reshape<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (x, asked) = (ctx.x(), ctx.required_int_list(1)?);
    let refusal = |why: &str| error!(Argument, "{} cannot take shape {asked:?}: {why}", x.description());
    let (old, mut shape, mut free) = (x.shape(), asked.clone(), None);
    for (axis, extent) in shape.iter_mut().enumerate() {
        *extent = match *extent {
            0 if !ctx.flag("allowzero") => *old.get(axis).ok_or_else(|| refusal("a 0 has no extent to copy"))?,
            -1 if free.replace(axis).is_none() => 1,
            ..0 => return Err(refusal("only one extent may be negative, and it must be -1")),
            extent => extent,
        };
    }
    let count = shape.iter().fold(1, |count: i64, &extent| count.saturating_mul(extent));
    match free {
        Some(_) if count == 0 => return Err(refusal("beside a 0, the -1 could be any extent")),
        Some(axis) if x.count() % count == 0 => shape[axis] = x.count() / count,
        None if count == x.count() => {}
        _ => return Err(refusal(&format!("it has {} elements", x.count()))),
    }
    Ok(vec![x.reshape(&shape)])
}

fn flatten<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let shape = ctx.x().shape();
    let (outer, inner) = shape.split_at(if ctx.int("axis") == shape.len() as i64 { shape.len() } else { ctx.axis()? });
    Ok(vec![ctx.x().reshape(&[outer.iter().product(), inner.iter().product()])])
}

fn squeeze<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (x, shape) = (ctx.x(), ctx.x().shape());
    let axes = match ctx.int_list(1)?.filter(|given| !given.is_empty()) {
        Some(given) => axes(&given, x.rank())?,
        None => (0..x.rank()).filter(|&axis| shape[axis] == 1).collect(),
    };
    if let Some(axis) = axes.iter().find(|&&axis| shape[axis] != 1) {
        bail!(Argument, "axis {axis} of {} cannot be dropped, as its extent is not 1", x.description());
    }
    Ok(vec![x.squeeze(&axes)])
}

fn unsqueeze<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (mut shape, given) = (ctx.x().shape(), ctx.required_int_list(1)?);
    let mut axes = axes(&given, shape.len() + given.len())?;
    axes.sort_unstable();
    axes.into_iter().for_each(|axis| shape.insert(axis, 1));
    Ok(vec![ctx.x().reshape(&shape)])
}

fn transpose<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let x = ctx.x();
    let order = match ctx.ints("perm") {
        Some(perm) if perm.len() == x.rank() => axes(perm, x.rank())?,
        Some(perm) => bail!(Argument, "perm {perm:?} must name each axis of {}", x.description()),
        None => (0..x.rank()).rev().collect(),
    };
    Ok(vec![x.transpose(&order)])
}

fn expand<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    Ok(vec![ctx.x().expand(&broadcast(ctx.graph, &ctx.x().shape(), &ctx.required_int_list(1)?))])
}

fn tile<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (x, repeats) = (ctx.x(), ctx.required_int_list(1)?);
    if repeats.len() != x.rank() || repeats.iter().any(|&times| times < 0) {
        bail!(Argument, "repeats {repeats:?} must have a count of 0 or more for each axis of {}", x.description());
    }
    let pairs = || repeats.iter().copied().zip(x.shape());
    let spaced = x.reshape(&Vec::from_iter(pairs().flat_map(|(_, extent)| [1, extent])));
    let repeated = spaced.expand(&Vec::from_iter(pairs().flat_map(<[i64; 2]>::from)));
    Ok(vec![repeated.reshape(&Vec::from_iter(pairs().map(|(times, extent)| extent.saturating_mul(times))))])
}

fn concatenate<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (reference, axis) = (ctx.present_inputs().position(|part| part.count() > 0).unwrap_or(0), ctx.axis()?);
    let first = ctx.input(reference);
    let (mut parts, mut length) = (Vec::new(), 0);
    for (index, part) in ctx.present_inputs().enumerate() {
        // As in onnxruntime, an empty part's extents do not matter beside one that has elements.
        if part.rank() == first.rank() && part.count() == 0 && first.count() > 0 {
            continue;
        }
        if part.rank() != first.rank() || part.shape_with(axis, 0) != first.shape_with(axis, 0) {
            let (part, first) = (part.description(), first.description());
            bail!(
                Argument,
                "input {index} is {part} and input {reference} is {first}, but they may differ only on axis {axis}"
            );
        }
        parts.push((part, SliceSpec::along(first.rank(), axis, length, 1)));
        length = length.saturating_add(part.shape()[axis]);
    }
    Ok(vec![Var::assemble(parts, &first.shape_with(axis, length))])
}

fn split<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (x, axis, count) = (ctx.x(), ctx.axis()?, ctx.output_count as i64);
    let extent = x.shape()[axis];
    let each = (extent + count - 1) / count;
    let even = || (0..count).map(|part| (extent - part * each).clamp(0, each)).collect();
    let lengths = ctx.int_list(1)?.unwrap_or_else(even);
    let mut stated = ctx.optional_int("num_outputs").into_iter().chain([lengths.len() as i64]);
    if let Some(parts) = stated.find(|&parts| parts != count) {
        bail!(Argument, "it gives {parts} outputs, but {count} were asked for");
    }
    let total = lengths.iter().try_fold(0, |total: i64, &length| total.checked_add(length).filter(|_| length >= 0));
    if total != Some(extent) {
        bail!(Argument, "split {lengths:?} does not divide axis {axis} of {}", x.description());
    }
    let part = |start: &mut i64, &length: &i64| {
        *start += length;
        Some(x.narrow(axis, *start - length, length))
    };
    Ok(lengths.iter().scan(0, part).collect())
}

fn shape<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let shape = ctx.x().shape();
    let rank = shape.len() as i64;
    let clamped = |given: i64| (if given < 0 { given + rank } else { given }).clamp(0, rank) as usize;
    let (start, end) = (clamped(ctx.int("start")), clamped(ctx.optional_int("end").unwrap_or(rank)));
    let extents = shape.get(start..end).unwrap_or_default();
    let constant = Primitive::Constant(extents.iter().flat_map(|extent| extent.to_ne_bytes()).collect());
    Ok(vec![ctx.graph.apply(constant, &[], Description::new(Dtype::Int64, &[extents.len() as i64]))])
}

fn constant<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (dtype, number) = ctx.scalar("value").expect("the attribute has a default");
    Ok(vec![ctx.graph.scalar(dtype, number).expand(&ctx.required_int_list(0)?)])
}

fn eye<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let x = ctx.x();
    if x.rank() != 2 {
        bail!(Argument, "input is {}, but must be a matrix", x.description());
    }
    Ok(vec![(x.indices(1) - x.indices(0)).equal(ctx.int("k")).cast(ctx.dtype("dtype").unwrap_or(x.dtype()))])
}

fn range<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let number = |index| ctx.number(index, Numbers).map(|number| number.expect("required inputs were checked"));
    let (start, limit, delta) = (number(0)?, number(1)?, number(2)?);
    let types = Vec::from_iter(ctx.present_inputs().map(Var::dtype).enumerate());
    let dtype = common_type(&types, ctx.scalars)?.expect("there are inputs");
    if delta.real() == 0.0 || ![start, limit, delta].iter().all(|number| number.real().is_finite()) {
        let (start, limit, delta) = (start.real(), limit.real(), delta.real());
        bail!(Argument, "there is no range from {start} to {limit} in steps of {delta}");
    }
    let (count, working) = match (start, limit, delta) {
        (Number::Integer(start), Number::Integer(limit), Number::Integer(delta)) => {
            let count = (limit - start + delta - delta.signum()) / delta;
            (count.clamp(0, i64::MAX.into()) as i64, if dtype == Dtype::Uint64 { dtype } else { Dtype::Int64 })
        }
        _ => {
            let count = ((limit.real() - start.real()) / delta.real()).ceil() as i64;
            (count.max(0), dtype.promote(ctx.dtype("stash_type").unwrap_or(dtype))?)
        }
    };
    let positions = ctx.graph.positions(&[count]).cast(working);
    let is_plain = start.real() == 0.0 && delta.real() == 1.0;
    Ok(vec![if is_plain { positions } else { positions * delta + start }.cast(dtype)])
}
