//! Operators that draw random numbers, from the channel's sequence or from the one that their `seed` starts.

use std::f64::consts::TAU;

use stoker_kernels::{Function, Reduction};

use crate::dtype::Dtype;
use crate::error::{Result, bail};
use crate::interpreter::ops::attributes::Attribute;
use crate::interpreter::ops::attributes::AttributeType::{Float, Int, Ints, Required, Type};
use crate::interpreter::ops::context::OpContext;
use crate::interpreter::ops::graph::Var;
use crate::interpreter::ops::op_def::{OpDef, Outputs};
use crate::interpreter::ops::type_constraint::TypeConstraint::{All, Integers, Reals};
use crate::interpreter::ops::{Description, Primitive};

const SEED: Attribute = ("seed", Float(None));
const SHAPE: Attribute = ("shape", Required(&Ints));
const DTYPE: Attribute = ("dtype", Type(Some(Dtype::Float32)));
const DTYPE_OF_INPUT: Attribute = ("dtype", Type(None));
const LOW: Attribute = ("low", Float(Some(0.0)));
const HIGH: Attribute = ("high", Float(Some(1.0)));
const MEAN: Attribute = ("mean", Float(Some(0.0)));
const SCALE: Attribute = ("scale", Float(Some(1.0)));

pub(super) static OPERATORS: &[OpDef] = &[
    OpDef::new("RandomUniform", "", Reals, uniform)
        .with_attributes(&[SHAPE, DTYPE, SEED, LOW, HIGH])
        .non_differentiable()
        .replaceable(),
    OpDef::new("RandomUniformLike", "input", All, uniform)
        .with_attributes(&[DTYPE_OF_INPUT, SEED, LOW, HIGH])
        .non_differentiable()
        .replaceable(),
    OpDef::new("RandomNormal", "", Reals, normal)
        .with_attributes(&[SHAPE, DTYPE, SEED, MEAN, SCALE])
        .non_differentiable()
        .replaceable(),
    OpDef::new("RandomNormalLike", "input", All, normal)
        .with_attributes(&[DTYPE_OF_INPUT, SEED, MEAN, SCALE])
        .non_differentiable()
        .replaceable(),
    OpDef::new("Bernoulli", "input", Reals, bernoulli)
        .with_attributes(&[DTYPE_OF_INPUT, SEED])
        .non_differentiable()
        .replaceable(),
    OpDef::new("Multinomial", "input", Reals, multinomial)
        .with_attributes(&[("dtype", Type(Some(Dtype::Int32))), SEED, ("sample_size", Int(Some(1)))])
        .non_differentiable()
        .replaceable(),
];

/// Uniform numbers in [0, 1): multiples of 2^-48 if `dtype` is `float64`, and otherwise of 2^-24, as `float32`.
fn draw<'g>(ctx: &OpContext<'g, '_>, dtype: Dtype, shape: &[i64]) -> Var<'g> {
    // A whole seed starts the same sequence as that integer does for `Dropout`.
    let is_whole = |seed: f64| seed.fract() == 0.0 && seed.abs() < i64::MAX as f64;
    let seed = ctx.optional_float("seed").map(|seed| if is_whole(seed) { seed as i64 } else { seed.to_bits() as i64 });
    let next = || {
        let key = ctx.graph.apply(Primitive::Seed(seed), &[], Description::new(Dtype::Uint64, &[]));
        key.binary(Function::Random, ctx.graph.positions(shape))
    };
    if dtype == Dtype::Float64 { next().cast(dtype) + next().cast(dtype) * 2_f64.powi(-24) } else { next() }
}

/// The output that the attributes ask for, or else one like the input.
fn real_output(ctx: &OpContext<'_, '_>) -> Result<Description> {
    let dtype = ctx.dtype("dtype").unwrap_or_else(|| ctx.x().dtype());
    if !dtype.is_real() {
        bail!(Argument, "it cannot draw numbers of {dtype}; set the attribute \"dtype\" to a floating-point type");
    }
    Ok(ctx.ints("shape").map_or_else(|| Description::new(dtype, &ctx.x().shape()), |it| Description::new(dtype, it)))
}

fn uniform<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (Description { dtype, shape, .. }, low) = (real_output(ctx)?, ctx.float("low"));
    let unit = draw(ctx, dtype, &shape);
    // Rounding to the nearest 16-bit real could give 1.
    let truncated = |steps: f64| (unit * steps).unary(Function::Floor) * steps.recip();
    let unit = match dtype {
        Dtype::Float16 => truncated(2048.0),
        Dtype::Bfloat16 => truncated(256.0),
        _ => unit,
    };
    Ok(vec![(unit.scaled(ctx.float("high") - low) + low).cast(dtype)])
}

/// The Box-Muller transform.
fn normal<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let Description { dtype, shape, .. } = real_output(ctx)?;
    let radius = ((-draw(ctx, dtype, &shape)).unary(Function::Log1p) * -2).unary(Function::Sqrt);
    let standard = radius * (draw(ctx, dtype, &shape) * TAU).unary(Function::Cos);
    Ok(vec![(standard.scaled(ctx.float("scale")) + ctx.float("mean")).cast(dtype)])
}

fn bernoulli<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let x = ctx.x();
    Ok(vec![draw(ctx, x.dtype(), &x.shape()).less(x.widened()).cast(ctx.dtype("dtype").unwrap_or(x.dtype()))])
}

/// Inverts the cumulative distribution by binary search.
fn multinomial<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (logits, samples) = (ctx.x().widened(), ctx.int("sample_size"));
    let dtype = ctx.dtype("dtype").expect("the attribute has a default");
    let [batch, classes @ (1..)] = logits.shape()[..] else {
        bail!(Argument, "input is {}, but must be [batch, classes] with at least one class", ctx.x().description());
    };
    if !Integers.contains(dtype) || dtype.integers().is_some_and(|range| *range.end() < i128::from(classes - 1)) {
        bail!(Argument, "dtype is {dtype}, but must be an integer type that can number {classes} classes");
    }
    if samples < 0 {
        bail!(Argument, "sample_size {samples} is negative");
    }
    let cumulative = (logits - logits.reduce(Reduction::Max, &[1])).exp().scan(1);
    let target = draw(ctx, logits.dtype(), &[batch, samples]) * cumulative.narrow(1, classes - 1, 1);
    let mut class = ctx.graph.scalar(Dtype::Int64, 0).expand(&[batch, samples]);
    for power in (0..classes.cast_unsigned().next_power_of_two().ilog2()).rev() {
        let later = (class + (1_i64 << power)).min(classes - 1);
        class = later.where_(cumulative.gather(1, later - 1, true).less_equal(target), class);
    }
    Ok(vec![class.cast(dtype)])
}
