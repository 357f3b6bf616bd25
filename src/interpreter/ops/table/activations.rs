//! Activation functions.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use stoker_kernels::Function::*;
use stoker_kernels::Reduction;

use crate::dtype::Dtype;
use crate::interpreter::ops::attributes::AttributeType::{Choice, Float, Int};
use crate::interpreter::ops::context::OpContext;
use crate::interpreter::ops::graph::Var;
use crate::interpreter::ops::op_def::{OpDef, Outputs};
use crate::interpreter::ops::type_constraint::TypeConstraint::{Numbers, Reals};

pub(super) static OPERATORS: &[OpDef] = &[
    OpDef::new("Relu", "X", Numbers, relu),
    OpDef::new("LeakyRelu", "X", Reals, leaky_relu).with_attributes(&[("alpha", Float(Some(0.01)))]).widening(),
    OpDef::new("Sigmoid", "X", Reals, |ctx| Ok(vec![sigmoid(ctx.x())])).widening(),
    OpDef::new("Softplus", "X", Reals, softplus).widening(),
    OpDef::new("Swish", "X", Reals, swish).with_attributes(&[("alpha", Float(Some(1.0)))]).widening(),
    OpDef::new("Gelu", "X", Reals, gelu).with_attributes(&[("approximate", Choice(&["none", "tanh"]))]).widening(),
    OpDef::new("SwiGLU", "A B", Reals, |ctx| gated(ctx, swish(ctx)?[0]))
        .with_attributes(&[("alpha", Float(Some(1.0)))])
        .widening()
        .replaceable(),
    OpDef::new("GeGLU", "A B", Reals, |ctx| gated(ctx, gelu(ctx)?[0]))
        .with_attributes(&[("approximate", Choice(&["none", "tanh"]))])
        .widening()
        .replaceable(),
    OpDef::new("HardSigmoid", "X", Reals, |ctx| Ok(vec![hard_sigmoid(ctx.x(), ctx.float("alpha"), ctx.float("beta"))]))
        .with_attributes(&[("alpha", Float(Some(0.2))), ("beta", Float(Some(0.5)))])
        .widening(),
    OpDef::new("HardSwish", "X", Reals, hard_swish).widening(),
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

fn relu<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    // The gradient reads the output instead of the input, since the next layer saves the output anyway.
    Ok(vec![ctx.x().scalar(0).max(ctx.x()).with_rule(ctx.x(), |_, y, dy| dy.where_(y.greater(0), 0))])
}

fn leaky_relu<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (x, alpha) = (ctx.x(), ctx.float("alpha"));
    Ok(vec![x.where_(x.greater(0), x * alpha).with_rule(x, move |x, _, dy| dy.where_(x.greater(0), dy * alpha))])
}

/// `exp(-|x|)`, which never overflows. At zero its gradient is that of the positive side.
fn exp_neg_abs(x: Var<'_>) -> Var<'_> {
    (-x).min(x).exp()
}

fn sigmoid(x: Var<'_>) -> Var<'_> {
    let exp_neg_abs = exp_neg_abs(x);
    (exp_neg_abs.where_(x.less(0), 1) / (exp_neg_abs + 1)).with_rule(x, |_, y, dy| dy * y * (y.scalar(1) - y))
}

fn softplus<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let x = ctx.x();
    Ok(vec![(x.max(0) + exp_neg_abs(x).unary(Log1p)).with_rule(x, |x, _, dy| dy * sigmoid(x))])
}

fn swish<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (x, alpha) = (ctx.x(), ctx.float("alpha"));
    Ok(vec![(x * sigmoid(x.scaled(alpha))).with_rule(x, move |x, _, dy| {
        let scaled = x.scaled(alpha);
        let gate = sigmoid(scaled);
        dy * gate * (scaled * (gate.scalar(1) - gate) + 1)
    })])
}

fn gelu<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    const SQRT_2_OVER_PI: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
    const CUBIC: f64 = 0.044715;
    fn odd_part(x: Var<'_>, approximate: bool) -> Var<'_> {
        if approximate {
            ((x + x * x * x * CUBIC) * SQRT_2_OVER_PI).unary(Tanh)
        } else {
            (x * FRAC_1_SQRT_2).unary(Erf)
        }
    }
    let (x, approximate) = (ctx.x(), ctx.choice("approximate") == "tanh");
    Ok(vec![(x * 0.5 * (odd_part(x, approximate) + 1)).with_rule(x, move |x, _, dy| {
        let odd = odd_part(x, approximate);
        let slope = match approximate {
            true => (odd.scalar(1) - odd * odd) * (x * x * (3.0 * CUBIC * SQRT_2_OVER_PI) + SQRT_2_OVER_PI),
            false => (x * x * -0.5).exp() * SQRT_2_OVER_PI,
        };
        dy * ((odd + 1 + x * slope) * 0.5)
    })])
}

fn gated<'g>(ctx: &OpContext<'g, '_>, gate: Var<'g>) -> Outputs<'g> {
    ctx.input_with_shape(1, &gate.shape())?;
    Ok(vec![gate * ctx.input(1)])
}

fn hard_sigmoid(x: Var<'_>, slope: f64, offset: f64) -> Var<'_> {
    let y = (x * slope + offset).max(0).min(1);
    // At a corner the primitives' rules would give the slope, and PyTorch gives 0.
    y.with_rule(x, move |_, y, dy| (dy * slope).where_(y.greater(0) & y.less(1), 0)).requiring_rule()
}

fn hard_swish<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let x = ctx.x();
    Ok(vec![(x * hard_sigmoid(x, 1.0 / 6.0, 0.5)).with_rule(x, |x, _, dy| {
        (dy * (x * (1.0 / 3.0) + 0.5)).masked_fill(x.less_equal(-3), 0).masked_fill(x.greater_equal(3), dy)
    })])
}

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
