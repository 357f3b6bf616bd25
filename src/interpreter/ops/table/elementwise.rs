//! Elementwise arithmetic, comparison and logic.

use stoker_kernels::Function::{self, *};

use crate::dtype::Dtype;
use crate::interpreter::ops::attributes::AttributeType::{Choice, Exact, Flag};
use crate::interpreter::ops::context::OpContext;
use crate::interpreter::ops::number::Number;
use crate::interpreter::ops::op_def::{OpDef, Outputs};
use crate::interpreter::ops::promotion::is_half;
use crate::interpreter::ops::type_constraint::TypeConstraint::{self, All, Arithmetic, Numbers, Ordered, Reals};

pub(super) static OPERATORS: &[OpDef] = &[
    OpDef::new("Abs", "X", Numbers, |ctx| map(ctx, Abs)).primitive(),
    OpDef::new("Neg", "X", Arithmetic, |ctx| map(ctx, Neg)).primitive(),
    OpDef::new("Ceil", "X", Reals, |ctx| map(ctx, Ceil)).primitive().non_differentiable(),
    OpDef::new("Floor", "X", Reals, |ctx| map(ctx, Floor)).primitive().non_differentiable(),
    OpDef::new("Round", "X", Reals, |ctx| map(ctx, Round)).primitive().non_differentiable(),
    OpDef::new("Sqrt", "X", Reals, |ctx| map(ctx, Sqrt)).primitive(),
    OpDef::new("Exp", "input", Reals, |ctx| map(ctx, Exp)).primitive(),
    OpDef::new("Log", "input", Reals, |ctx| map(ctx, Log)).primitive(),
    OpDef::new("Expm1", "input", Reals, exp_minus_one).widening().replaceable(),
    OpDef::new("Log1p", "input", Reals, |ctx| map(ctx, Log1p)).primitive().replaceable(),
    OpDef::new("Erf", "input", Reals, |ctx| map(ctx, Erf)).primitive(),
    OpDef::new("Reciprocal", "X", Reals, |ctx| Ok(vec![ctx.x().scalar(1) / ctx.x()])),
    OpDef::new("Sign", "input", Numbers, |ctx| Ok(vec![ctx.x().sign()])).non_differentiable(),
    OpDef::new("Add", "A B", Arithmetic, |ctx| fold(ctx, Add)).primitive().widening_for_scalars(),
    OpDef::new("Sub", "A B", Arithmetic, |ctx| fold(ctx, Sub)).primitive().widening_for_scalars(),
    OpDef::new("Mul", "A B", Arithmetic, |ctx| fold(ctx, Mul)).primitive().widening_for_scalars(),
    OpDef::new("Div", "A B", Arithmetic, |ctx| fold(ctx, Div)).primitive().widening_for_scalars(),
    OpDef::new("Mod", "A B", Numbers, modulo).with_attributes(&[("fmod", Flag(false))]).widening_for_scalars(),
    OpDef::new("Pow", "X @Y", Numbers, power).primitive(),
    OpDef::new("Max", "data*", Numbers, |ctx| fold(ctx, Max)).primitive(),
    OpDef::new("Min", "data*", Numbers, |ctx| fold(ctx, Min)).primitive(),
    OpDef::new("Sum", "data*", Arithmetic, |ctx| fold(ctx, Add)).widening(),
    OpDef::new("Mean", "data*", Reals, |ctx| Ok(vec![fold(ctx, Add)?[0] / ctx.inputs.len() as i64]))
        .widening()
        .replaceable(),
    OpDef::new("CastLike", "@input @target_type", All, |ctx| Ok(vec![ctx.x().cast(ctx.input(1).dtype())]))
        .with_attributes(&[("saturate", Flag(true)), ("round_mode", Choice(&["up", "down", "nearest"]))])
        .replaceable(),
    OpDef::new("Clip", "input min? max?", Numbers, clip).with_attributes(&[("min", Exact), ("max", Exact)]),
    OpDef::new("Equal", "A B", All, |ctx| fold(ctx, Equal)).primitive().non_differentiable(),
    OpDef::new("Less", "A B", Ordered, |ctx| fold(ctx, Less)).primitive().non_differentiable(),
    OpDef::new("LessOrEqual", "A B", Ordered, |ctx| fold(ctx, LessOrEqual)).primitive().non_differentiable(),
    OpDef::new("Greater", "A B", Ordered, |ctx| Ok(vec![ctx.x().greater(ctx.input(1))])).non_differentiable(),
    OpDef::new("GreaterOrEqual", "A B", Ordered, |ctx| Ok(vec![ctx.x().greater_equal(ctx.input(1))]))
        .non_differentiable(),
    OpDef::new("IsNaN", "X", Reals, |ctx| Ok(vec![!ctx.x().equal(ctx.x())])).non_differentiable(),
    OpDef::new("IsInf", "X", Reals, is_infinite)
        .with_attributes(&[("detect_negative", Flag(true)), ("detect_positive", Flag(true))])
        .non_differentiable(),
    OpDef::new("Not", "X", TypeConstraint::Bool, |ctx| map(ctx, Not)).primitive().non_differentiable(),
    OpDef::new("And", "A B", TypeConstraint::Bool, |ctx| fold(ctx, And)).primitive().non_differentiable(),
    OpDef::new("Or", "A B", TypeConstraint::Bool, |ctx| fold(ctx, Or)).primitive().non_differentiable(),
    OpDef::new("Xor", "A B", TypeConstraint::Bool, |ctx| Ok(vec![!ctx.x().equal(ctx.input(1))])).non_differentiable(),
    OpDef::new("Where", "@condition X Y", All, select).primitive(),
];

fn map<'g>(ctx: &OpContext<'g, '_>, function: Function) -> Outputs<'g> {
    Ok(vec![ctx.x().unary(function)])
}

fn fold<'g>(ctx: &OpContext<'g, '_>, function: Function) -> Outputs<'g> {
    Ok(vec![ctx.present_inputs().skip(1).fold(ctx.x(), |result, next| result.binary(function, next))])
}

fn exp_minus_one<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (x, size) = (ctx.x(), ctx.x().unary(Abs));
    // `exp_m1` halves its argument, which would round a subnormal one.
    let near_zero = x.where_(size.less(f64::EPSILON), x.exp_m1());
    Ok(vec![near_zero.where_(size.less(1), x.exp() - 1).with_rule(x, |x, _, dy| dy * x.exp()).requiring_rule()])
}

fn modulo<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (divisor, rest) = (ctx.input(1), ctx.x() % ctx.input(1));
    if ctx.flag("fmod") {
        return Ok(vec![rest]);
    }
    let signs_differ = (rest.less(0) & divisor.greater(0)) | (rest.greater(0) & divisor.less(0));
    // Adding -0.0 changes nothing, and in this form the dividend's gradient needs no mask.
    Ok(vec![rest + divisor.where_(signs_differ, -0.0)])
}

/// The result has the base's type, as in ONNX, unless that is a scalar and the exponent a 16-bit real.
fn power<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (base, exponent) = (ctx.x(), ctx.input_of_type(1, Numbers)?);
    if ctx.scalars == [0] && is_half(exponent.dtype()) {
        return Ok(vec![base.cast(Dtype::Float32).binary(Pow, exponent.widened()).cast(exponent.dtype())]);
    }
    let common = match (base.dtype(), exponent.dtype()) {
        (a, b) if a.is_integer() && b.is_real() => Dtype::Float64,
        // A 16-bit real would round an odd exponent to an even one.
        (a, b) if a.is_real() && b.is_integer() => base.widened().dtype(),
        (a, b) => a.promote(b).unwrap_or(a),
    };
    Ok(vec![base.cast(common).binary(Pow, exponent.cast(common)).cast(base.dtype())])
}

/// For integer inputs, a bound that is given as an attribute is rounded inwards to a value of their type.
fn clip<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (lowest, highest) = (Number::lowest(ctx.x().dtype()), Number::highest(ctx.x().dtype()));
    let min = |min: Number| if min.integer() < lowest.integer() { lowest } else { min.rounded(f64::ceil) };
    let max = |max: Number| if max.integer() > highest.integer() { highest } else { max.rounded(f64::floor) };
    let raised = ctx.scalar_input_or(1, "min", min)?.map_or(ctx.x(), |min| ctx.x().max(min));
    Ok(vec![ctx.scalar_input_or(2, "max", max)?.map_or(raised, |max| raised.min(max))])
}

fn is_infinite<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let x = ctx.x();
    Ok(vec![match (ctx.flag("detect_negative"), ctx.flag("detect_positive")) {
        (true, true) => x.unary(Abs).equal(f64::INFINITY),
        (true, false) => x.equal(f64::NEG_INFINITY),
        (false, true) => x.equal(f64::INFINITY),
        (false, false) => ctx.graph.scalar(Dtype::Bool, 0).expand(&x.shape()),
    }])
}

fn select<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    Ok(vec![ctx.input(1).where_(ctx.input_of_type(0, TypeConstraint::Bool)?, ctx.input(2))])
}
