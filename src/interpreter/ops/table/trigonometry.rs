//! Circular and hyperbolic functions, and their inverses. The formulas neither cancel near 0 nor overflow early.

use std::f64::consts::LN_2;

use stoker_kernels::Function::*;

use crate::interpreter::ops::graph::Var;
use crate::interpreter::ops::op_def::OpDef;
use crate::interpreter::ops::type_constraint::TypeConstraint::Reals;

/// Beyond this, `sqrt(x * x + 1)` and `sqrt(x * x - 1)` round to `x`.
const LARGE: f64 = (1 << 28) as f64;

pub(super) static OPERATORS: &[OpDef] = &[
    OpDef::new("Sin", "input", Reals, |ctx| Ok(vec![ctx.x().unary(Sin)])).primitive(),
    OpDef::new("Cos", "input", Reals, |ctx| Ok(vec![ctx.x().unary(Cos)])).primitive(),
    OpDef::new("Tanh", "input", Reals, |ctx| Ok(vec![ctx.x().unary(Tanh)])).primitive(),
    OpDef::new("Atan", "input", Reals, |ctx| Ok(vec![ctx.x().unary(Atan)])).primitive().replaceable(),
    OpDef::new("Tan", "input", Reals, |ctx| Ok(vec![tan(ctx.x())])).widening().replaceable(),
    OpDef::new("Asin", "input", Reals, |ctx| Ok(vec![asin(ctx.x())])).widening().replaceable(),
    OpDef::new("Acos", "input", Reals, |ctx| Ok(vec![acos(ctx.x())])).widening().replaceable(),
    OpDef::new("Sinh", "input", Reals, |ctx| Ok(vec![sinh(ctx.x())])).widening().replaceable(),
    OpDef::new("Cosh", "input", Reals, |ctx| Ok(vec![cosh(ctx.x())])).widening().replaceable(),
    OpDef::new("Asinh", "input", Reals, |ctx| Ok(vec![asinh(ctx.x())])).widening().replaceable(),
    OpDef::new("Acosh", "input", Reals, |ctx| Ok(vec![acosh(ctx.x())])).widening().replaceable(),
    OpDef::new("Atanh", "input", Reals, |ctx| Ok(vec![atanh(ctx.x())])).widening().replaceable(),
];

fn tan(x: Var<'_>) -> Var<'_> {
    (x.unary(Sin) / x.unary(Cos)).with_rule(x, |_, y, dy| dy * (y * y + 1))
}

fn one_minus_square(x: Var<'_>) -> Var<'_> {
    (x.scalar(1) - x) * (x + 1)
}

fn asin(x: Var<'_>) -> Var<'_> {
    (x / one_minus_square(x).unary(Sqrt)).unary(Atan).with_rule(x, |x, _, dy| dy / one_minus_square(x).unary(Sqrt))
}

fn acos(x: Var<'_>) -> Var<'_> {
    let half = ((x.scalar(1) - x) / (x + 1)).unary(Sqrt).unary(Atan);
    (half + half).with_rule(x, |x, _, dy| -dy / one_minus_square(x).unary(Sqrt))
}

fn sinh(x: Var<'_>) -> Var<'_> {
    (x.unary(Tanh) * cosh(x)).with_rule(x, |x, _, dy| dy * cosh(x))
}

fn cosh(x: Var<'_>) -> Var<'_> {
    // `exp(x)` overflows a little before the result does.
    let root = (x * 0.5).exp();
    let inverse = root.scalar(1) / root;
    (root * 0.5 * root + inverse * 0.5 * inverse).with_rule(x, |x, _, dy| dy * sinh(x))
}

/// An odd function, given its values for arguments that are not negative.
fn odd<'g>(x: Var<'g>, positive: impl FnOnce(Var<'g>) -> Var<'g>) -> Var<'g> {
    let is_negative = x.less(0);
    let size = positive(x.masked_fill(is_negative, -x));
    size.masked_fill(is_negative, -size)
}

/// `log(1 + near)`, or `log(2 * x)` for a large `x`.
fn area<'g>(x: Var<'g>, near: Var<'g>) -> Var<'g> {
    let is_large = x.greater(LARGE);
    let logarithm = (x - 1).where_(is_large, near).unary(Log1p);
    logarithm.masked_fill(is_large, logarithm + LN_2)
}

fn asinh(x: Var<'_>) -> Var<'_> {
    let y = odd(x, |x| {
        let square = x.min(LARGE) * x.min(LARGE);
        area(x, x + square / ((square + 1).unary(Sqrt) + 1))
    });
    y.with_rule(x, |x, _, dy| {
        let size = x.unary(Abs);
        dy / size.where_(size.greater(LARGE), (size.min(LARGE) * size.min(LARGE) + 1).unary(Sqrt))
    })
}

/// `sqrt(x * x - 1)` for `x` of at least 1, and NaN for any other.
fn root_of_square_minus_one(x: Var<'_>) -> Var<'_> {
    (x - 1).unary(Sqrt) * (x + 1).unary(Sqrt)
}

fn acosh(x: Var<'_>) -> Var<'_> {
    area(x, x - 1 + root_of_square_minus_one(x)).with_rule(x, |x, _, dy| dy / root_of_square_minus_one(x))
}

fn atanh(x: Var<'_>) -> Var<'_> {
    odd(x, |x| ((x + x) / (x.scalar(1) - x)).unary(Log1p) * 0.5).with_rule(x, |x, _, dy| dy / one_minus_square(x))
}
