//! Operators that compute each element from those at the same position.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use stoker_kernels::Function::{self, *};

use crate::dtype::Dtype;
use crate::interpreter::ops::attributes::Kind::{Exact, Flag, Float, Word};
use crate::interpreter::ops::number::Number;
use crate::interpreter::ops::operator::Types::{self, All, Arithmetic, Numbers, Ordered, Reals};
use crate::interpreter::ops::operator::{Operator, Outputs};
use crate::interpreter::ops::promotion::is_half;
use crate::interpreter::ops::site::Site;
use crate::interpreter::ops::term::Term;

pub(super) static OPERATORS: &[Operator] = &[
    Operator::new("Abs", "X", Numbers, |s| map(s, Abs)).primitive(),
    Operator::new("Neg", "X", Arithmetic, |s| map(s, Neg)).primitive(),
    Operator::new("Ceil", "X", Reals, |s| map(s, Ceil)).primitive().flat(),
    Operator::new("Floor", "X", Reals, |s| map(s, Floor)).primitive().flat(),
    Operator::new("Round", "X", Reals, |s| map(s, Round)).primitive().flat(),
    Operator::new("Sqrt", "X", Reals, |s| map(s, Sqrt)).primitive(),
    Operator::new("Exp", "input", Reals, |s| map(s, Exp)).primitive(),
    Operator::new("Log", "input", Reals, |s| map(s, Log)).primitive(),
    Operator::new("Sin", "input", Reals, |s| map(s, Sin)).primitive(),
    Operator::new("Cos", "input", Reals, |s| map(s, Cos)).primitive(),
    Operator::new("Tanh", "input", Reals, |s| map(s, Tanh)).primitive(),
    Operator::new("Erf", "input", Reals, |s| map(s, Erf)).primitive(),
    Operator::new("Reciprocal", "X", Reals, |s| Ok(vec![s.x().scalar(1) / s.x()])),
    Operator::new("Sign", "input", Numbers, |s| Ok(vec![s.x().sign()])).flat(),
    Operator::new("Add", "A B", Arithmetic, |s| fold(s, Add)).primitive().widening_for_scalars(),
    Operator::new("Sub", "A B", Arithmetic, |s| fold(s, Sub)).primitive().widening_for_scalars(),
    Operator::new("Mul", "A B", Arithmetic, |s| fold(s, Mul)).primitive().widening_for_scalars(),
    Operator::new("Div", "A B", Arithmetic, |s| fold(s, Div)).primitive().widening_for_scalars(),
    Operator::new("Mod", "A B", Numbers, modulo).with(&[("fmod", Flag(false))]).widening_for_scalars(),
    Operator::new("Pow", "X @Y", Numbers, power).primitive(),
    Operator::new("Max", "data*", Numbers, |s| fold(s, Max)).primitive(),
    Operator::new("Min", "data*", Numbers, |s| fold(s, Min)).primitive(),
    Operator::new("Sum", "data*", Arithmetic, |s| fold(s, Add)).widening(),
    Operator::new("Clip", "input min? max?", Numbers, clip).with(&[("min", Exact), ("max", Exact)]),
    Operator::new("Equal", "A B", All, |s| fold(s, Equal)).primitive().flat(),
    Operator::new("Less", "A B", Ordered, |s| fold(s, Less)).primitive().flat(),
    Operator::new("LessOrEqual", "A B", Ordered, |s| fold(s, LessOrEqual)).primitive().flat(),
    Operator::new("Greater", "A B", Ordered, |s| Ok(vec![s.x().above(s.input(1))])).flat(),
    Operator::new("GreaterOrEqual", "A B", Ordered, |s| Ok(vec![s.x().at_least(s.input(1))])).flat(),
    Operator::new("IsNaN", "X", Reals, |s| Ok(vec![!s.x().equals(s.x())])).flat(),
    Operator::new("IsInf", "X", Reals, is_infinite)
        .with(&[("detect_negative", Flag(true)), ("detect_positive", Flag(true))])
        .flat(),
    Operator::new("Not", "X", Types::Bool, |s| map(s, Not)).primitive().flat(),
    Operator::new("And", "A B", Types::Bool, |s| fold(s, And)).primitive().flat(),
    Operator::new("Or", "A B", Types::Bool, |s| fold(s, Or)).primitive().flat(),
    Operator::new("Xor", "A B", Types::Bool, |s| Ok(vec![!s.x().equals(s.input(1))])).flat(),
    Operator::new("Where", "@condition X Y", All, choose).primitive(),
    Operator::new("Relu", "X", Numbers, relu),
    Operator::new("LeakyRelu", "X", Reals, leaky_relu).with(&[("alpha", Float(Some(0.01)))]).widening(),
    Operator::new("Sigmoid", "X", Reals, |s| Ok(vec![sigmoid(s.x())])).widening(),
    Operator::new("Softplus", "X", Reals, softplus).widening(),
    Operator::new("Swish", "X", Reals, swish).with(&[("alpha", Float(Some(1.0)))]).widening(),
    Operator::new("Gelu", "X", Reals, gelu).with(&[("approximate", Word(&["none", "tanh"]))]).widening(),
    Operator::new("HardSigmoid", "X", Reals, |s| Ok(vec![ramp(s.x(), s.float("alpha"), s.float("beta"))]))
        .with(&[("alpha", Float(Some(0.2))), ("beta", Float(Some(0.5)))])
        .widening(),
    Operator::new("HardSwish", "X", Reals, |s| Ok(vec![s.x() * ramp(s.x(), 1.0 / 6.0, 0.5)])).widening(),
];

fn map<'g>(site: &Site<'g, '_>, function: Function) -> Outputs<'g> {
    Ok(vec![site.x().map(function)])
}

fn fold<'g>(site: &Site<'g, '_>, function: Function) -> Outputs<'g> {
    Ok(vec![site.all().skip(1).fold(site.x(), |result, next| result.zip(function, next))])
}

fn modulo<'g>(site: &Site<'g, '_>) -> Outputs<'g> {
    let (divisor, rest) = (site.input(1), site.x() % site.input(1));
    if site.flag("fmod") {
        return Ok(vec![rest]);
    }
    let signs_differ = (rest.below(0) & divisor.above(0)) | (rest.above(0) & divisor.below(0));
    Ok(vec![rest.unless(signs_differ, rest + divisor)])
}

/// The result has the base's type, as in ONNX, unless that is a scalar and the exponent a 16-bit real.
fn power<'g>(site: &Site<'g, '_>) -> Outputs<'g> {
    let (base, exponent) = (site.x(), site.typed(1, Numbers)?);
    if site.scalars == [0] && is_half(exponent.dtype()) {
        return Ok(vec![base.cast(Dtype::Float32).zip(Pow, exponent.widened()).cast(exponent.dtype())]);
    }
    let common = match (base.dtype(), exponent.dtype()) {
        (a, b) if a.is_integer() && b.is_real() => Dtype::Float64,
        // A 16-bit real would round an odd exponent to an even one.
        (a, b) if a.is_real() && b.is_integer() => base.widened().dtype(),
        (a, b) => a.promote(b).unwrap_or(a),
    };
    Ok(vec![base.cast(common).zip(Pow, exponent.cast(common)).cast(base.dtype())])
}

/// For integers, an attribute moves inwards to the nearest one that their type has.
fn clip<'g>(site: &Site<'g, '_>) -> Outputs<'g> {
    let (lowest, highest) = (Number::lowest(site.x().dtype()), Number::highest(site.x().dtype()));
    let min = |min: Number| if min.integer() < lowest.integer() { lowest } else { min.rounded(f64::ceil) };
    let max = |max: Number| if max.integer() > highest.integer() { highest } else { max.rounded(f64::floor) };
    let raised = site.single_or(1, "min", min)?.map_or(site.x(), |min| site.x().max(min));
    Ok(vec![site.single_or(2, "max", max)?.map_or(raised, |max| raised.min(max))])
}

fn is_infinite<'g>(site: &Site<'g, '_>) -> Outputs<'g> {
    let x = site.x();
    Ok(vec![match (site.flag("detect_negative"), site.flag("detect_positive")) {
        (true, true) => x.map(Abs).equals(f64::INFINITY),
        (true, false) => x.equals(f64::NEG_INFINITY),
        (false, true) => x.equals(f64::INFINITY),
        (false, false) => site.graph.scalar(Dtype::Bool, 0).expand(&x.shape()),
    }])
}

fn choose<'g>(site: &Site<'g, '_>) -> Outputs<'g> {
    Ok(vec![site.input(1).when(site.typed(0, Types::Bool)?, site.input(2))])
}

fn relu<'g>(site: &Site<'g, '_>) -> Outputs<'g> {
    // From the output, which the next layer saves anyway.
    Ok(vec![site.x().scalar(0).max(site.x()).with_rule(site.x(), |_, y, dy| dy.when(y.above(0), 0))])
}

fn leaky_relu<'g>(site: &Site<'g, '_>) -> Outputs<'g> {
    let x = site.x();
    Ok(vec![x.when(x.above(0), x * site.float("alpha"))])
}

/// `exp(-|x|)`, which never overflows. At zero its gradient is that of the positive side.
fn decay(x: Term<'_>) -> Term<'_> {
    (-x).min(x).exp()
}

fn sigmoid(x: Term<'_>) -> Term<'_> {
    let decay = decay(x);
    (decay.when(x.below(0), 1) / (decay + 1)).with_rule(x, |_, y, dy| dy * y * (y.scalar(1) - y))
}

fn softplus<'g>(site: &Site<'g, '_>) -> Outputs<'g> {
    let x = site.x();
    Ok(vec![(x.max(0) + decay(x).map(Log1p)).with_rule(x, |x, _, dy| dy * sigmoid(x))])
}

fn swish<'g>(site: &Site<'g, '_>) -> Outputs<'g> {
    Ok(vec![site.x() * sigmoid(site.x().scaled(site.float("alpha")))])
}

fn gelu<'g>(site: &Site<'g, '_>) -> Outputs<'g> {
    let x = site.x();
    let odd = match site.word("approximate") {
        "tanh" => ((x + x * x * x * 0.044715) * (FRAC_2_SQRT_PI * FRAC_1_SQRT_2)).map(Tanh),
        _ => (x * FRAC_1_SQRT_2).map(Erf),
    };
    Ok(vec![x * 0.5 * (odd + 1)])
}

fn ramp(x: Term<'_>, slope: f64, offset: f64) -> Term<'_> {
    (x * slope + offset).max(0).min(1)
}
