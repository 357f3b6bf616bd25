//! Operators that change the type of elements.

use stoker_kernels::Function;

use crate::dtype::{Dtype, Quantization};
use crate::error::{Result, bail, error};
use crate::interpreter::ops::attributes::AttributeType::{Choice, Flag, Float, Int, Required, Type};
use crate::interpreter::ops::context::OpContext;
use crate::interpreter::ops::graph::Var;
use crate::interpreter::ops::op_def::{OpDef, Outputs};
use crate::interpreter::ops::type_constraint::TypeConstraint::{All, Integers, Numbers, Reals};

// ONNX's `saturate` and `round_mode` concern only 8-bit floats.
pub(super) static OPERATORS: &[OpDef] = &[
    OpDef::new("Cast", "input", All, cast)
        .with_attributes(&[
            ("to", Required(&Type(None))),
            ("scale", Float(None)),
            ("zero_point", Int(None)),
            ("saturate", Flag(true)),
            ("round_mode", Choice(&["up", "down", "nearest"])),
        ])
        .primitive()
        .keeps_quantization(),
    OpDef::new("QuantizeLinear", "x @y_scale @y_zero_point?", Numbers, quantize)
        .with_attributes(&[
            ("axis", Int(Some(1))),
            ("block_size", Int(Some(0))),
            ("output_dtype", Type(None)),
            ("precision", Type(None)),
            ("saturate", Flag(true)),
        ])
        .non_differentiable(),
    OpDef::new("DequantizeLinear", "x @x_scale @x_zero_point?", Integers, dequantize)
        .with_attributes(&[("axis", Int(Some(1))), ("block_size", Int(Some(0))), ("output_dtype", Type(None))])
        .keeps_quantization(),
];

fn cast<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let to = ctx.dtype("to").expect("the attribute is required");
    let x = ctx.x().dequantized(if to == Dtype::Float64 { to } else { Dtype::Float32 });
    let (scale, zero_point) = match (ctx.optional_float("scale"), ctx.optional_int("zero_point")) {
        (None, None) => return Ok(vec![x.cast(to)]),
        (None, Some(_)) => bail!(Argument, "a zero_point needs a scale"),
        (Some(scale), zero_point) => (scale as f32, zero_point.unwrap_or(0)),
    };
    let narrow = zero_point.try_into().map_err(|_| error!(Argument, "{to} cannot have the zero point {zero_point}"))?;
    let quantization = Quantization::new(to, scale, narrow)?;
    let real = if x.dtype() == Dtype::Float64 { x } else { x.cast(Dtype::Float32) };
    Ok(vec![((real / f64::from(scale)).unary(Function::Round) + zero_point).cast(to).relabel(Some(quantization))])
}

/// Shapes a per-tensor, per-axis or blocked scale or zero point, so that it broadcasts to the first input.
fn broadcast_parameter<'g>(ctx: &OpContext<'g, '_>, index: usize) -> Result<Var<'g>> {
    let (x, given, block) = (ctx.x(), ctx.input(index), ctx.int("block_size"));
    if block < 0 {
        bail!(Argument, "block_size {block} is negative");
    }
    if given.count() == 1 && (block == 0 || given.rank() == 0) {
        return Ok(given.reshape(&[]));
    }
    let axis = ctx.axis()?;
    let extent = x.shape()[axis];
    if block == 0 {
        ctx.input_with_shape(index, &[extent])?;
        return Ok(given.along_axis(axis, x.rank()));
    }
    ctx.input_with_shape(index, &x.shape_with(axis, (extent as u64).div_ceil(block as u64) as i64))?;
    Ok(given.gather(axis, x.indices(axis) / block, true))
}

fn zero_point<'g>(ctx: &OpContext<'g, '_>) -> Result<Option<Var<'g>>> {
    ctx.inputs[2].map(|_| ctx.input_of_type(2, Integers).and_then(|_| broadcast_parameter(ctx, 2))).transpose()
}

fn quantize<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let precision = ctx.dtype("precision").unwrap_or(ctx.input_of_type(1, Reals)?.dtype());
    Reals.check("precision", precision)?;
    let zero_point = zero_point(ctx)?;
    let to = match (ctx.dtype("output_dtype"), zero_point.map(Var::dtype)) {
        (Some(asked), Some(given)) if asked != given => {
            bail!(Argument, "output_dtype is {asked}, but y_zero_point is {given}")
        }
        (asked, given) => asked.or(given).unwrap_or(Dtype::Uint8),
    };
    Integers.check("output_dtype", to)?;
    let steps =
        (ctx.x().cast(precision) / broadcast_parameter(ctx, 1)?.cast(precision)).widened().unary(Function::Round);
    Ok(vec![zero_point.map_or(steps, |zero_point| steps + zero_point.cast(steps.dtype())).cast(to)])
}

fn dequantize<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let to = ctx.dtype("output_dtype").unwrap_or(ctx.input_of_type(1, Reals)?.dtype());
    Reals.check("output_dtype", to)?;
    let working = to.promote(Dtype::Float32)?;
    let x = ctx.x().relabel(None).cast(working);
    let steps = zero_point(ctx)?.map_or(x, |zero_point| x - zero_point.cast(working));
    Ok(vec![(steps * broadcast_parameter(ctx, 1)?.cast(working)).cast(to)])
}
