//! Activation functions.

use stoker_kernels::Function::*;
use stoker_kernels::Reduction;

use crate::dtype::Dtype;
use crate::interpreter::ops::attributes::AttributeType::{Float, Int};
use crate::interpreter::ops::context::OpContext;
use crate::interpreter::ops::graph::Var;
use crate::interpreter::ops::op_def::{OpDef, Outputs};
use crate::interpreter::ops::type_constraint::TypeConstraint::{Numbers, Reals};

pub(super) static OPERATORS: &[OpDef] = &[
    OpDef::new("PRelu", "X slope", Numbers, parametric_relu).widening_for_scalars().replaceable(),
    OpDef::new("ThresholdedRelu", "X", Reals, |ctx| Ok(vec![ctx.x().where_(ctx.x().greater(ctx.float("alpha")), 0)]))
        .with_attributes(&[("alpha", Float(Some(1.0)))])
        .widening()
        .replaceable(),
    OpDef::new("Elu", "X", Reals, |ctx| Ok(vec![elu(ctx.x(), ctx.float("alpha"), 1.0)]))
        .with_attributes(&[("alpha", Float(Some(1.0)))])
        .widening()
        .replaceable(),
    OpDef::new("Selu", "X", Reals, |ctx| Ok(vec![elu(ctx.x(), ctx.float("alpha"), 1.0) * ctx.float("gamma")]))
        .with_attributes(&[("alpha", Float(Some(1.673_263_2))), ("gamma", Float(Some(1.050_701)))])
        .widening()
        .replaceable(),
    OpDef::new("Celu", "X", Reals, |ctx| Ok(vec![elu(ctx.x(), ctx.float("alpha"), ctx.float("alpha").recip())]))
        .with_attributes(&[("alpha", Float(Some(1.0)))])
        .widening()
        .replaceable(),
    OpDef::new("Mish", "X", Reals, mish).widening().replaceable(),
    OpDef::new("Softsign", "input", Reals, softsign).widening().replaceable(),
    OpDef::new("Shrink", "input", Numbers, shrink)
        .with_attributes(&[("bias", Float(Some(0.0))), ("lambd", Float(Some(0.5)))])
        .widening()
        .replaceable(),
    OpDef::new("Hardmax", "input", Reals, hardmax)
        .with_attributes(&[("axis", Int(Some(-1)))])
        .non_differentiable()
        .replaceable(),
];

fn parametric_relu<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let x = ctx.x();
    Ok(vec![x.where_(x.greater(0), x * ctx.expanded(1, ctx.input(1), &x.shape())?)])
}

/// `x` where that is positive, and `alpha * (exp(rate * x) - 1)` elsewhere.
fn elu(x: Var<'_>, alpha: f64, rate: f64) -> Var<'_> {
    let negative = x.min(0);
    let curve = if rate > 0.0 {
        // This form of `exp_m1` takes one transcendental function, and is accurate below 0.
        let half = (negative * (0.5 * rate)).unary(Tanh);
        half * (2.0 * alpha) / (half.scalar(1) - half)
    } else {
        (negative * rate).exp_m1() * alpha
    };
    x.where_(x.greater(0), curve)
        .with_rule(x, move |x, _, dy| dy.where_(x.greater(0), dy * x.min(0).scaled(rate).exp().scaled(alpha * rate)))
}

/// `x * tanh(softplus(x))`, with one exponential. Beyond 20 the gate rounds to 1.
fn mish<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let exp = ctx.x().min(20).exp();
    let numerator = exp * (exp + 2);
    Ok(vec![ctx.x() * (numerator / (numerator + 2))])
}

fn softsign<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let x = ctx.x();
    Ok(vec![(x / (x.unary(Abs) + 1)).with_rule(x, |x, _, dy| {
        let divisor = x.unary(Abs) + 1;
        dy / (divisor * divisor)
    })])
}

fn shrink<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (dtype, bias, limit) = (ctx.x().dtype(), ctx.float("bias"), ctx.float("lambd"));
    let x = if dtype.is_integer() { ctx.x().cast(Dtype::Float64) } else { ctx.x() };
    Ok(vec![(x + bias).where_(x.less(-limit), (x - bias).where_(x.greater(limit), 0)).cast(dtype)])
}

fn hardmax<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (x, axis) = (ctx.x(), ctx.axis()?);
    if x.count() == 0 {
        return Ok(vec![x]);
    }
    Ok(vec![x.reduce(Reduction::ArgMax { last: false }, &[axis]).equal(x.indices(axis)).cast(x.dtype())])
}
