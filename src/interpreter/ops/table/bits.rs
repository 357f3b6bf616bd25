//! Operators on the bits of elements.

use stoker_kernels::Function::{self, *};

use crate::error::bail;
use crate::interpreter::ops::attributes::AttributeType::{Choice, Required, Type};
use crate::interpreter::ops::context::OpContext;
use crate::interpreter::ops::op_def::{OpDef, Outputs};
use crate::interpreter::ops::type_constraint::TypeConstraint::{All, Integers};

pub(super) static OPERATORS: &[OpDef] = &[
    OpDef::new("BitwiseAnd", "A B", Integers, |ctx| binary(ctx, BitAnd)).primitive().non_differentiable().replaceable(),
    OpDef::new("BitwiseOr", "A B", Integers, |ctx| binary(ctx, BitOr)).primitive().non_differentiable().replaceable(),
    OpDef::new("BitwiseXor", "A B", Integers, |ctx| binary(ctx, BitXor)).primitive().non_differentiable().replaceable(),
    OpDef::new("BitwiseNot", "X", Integers, complement).non_differentiable().replaceable(),
    OpDef::new("BitShift", "X Y", Integers, shift)
        .with_attributes(&[("direction", Required(&Choice(&["LEFT", "RIGHT"])))])
        .primitive()
        .non_differentiable()
        .replaceable(),
    OpDef::new("BitCast", "input", All, reinterpret)
        .with_attributes(&[("to", Required(&Type(None)))])
        .primitive()
        .non_differentiable()
        .replaceable(),
];

fn binary<'g>(ctx: &OpContext<'g, '_>, function: Function) -> Outputs<'g> {
    Ok(vec![ctx.x().binary(function, ctx.input(1))])
}

fn complement<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    Ok(vec![ctx.x().complement()])
}

fn shift<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    binary(ctx, if ctx.choice("direction") == "LEFT" { ShiftLeft } else { ShiftRight })
}

fn reinterpret<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (from, to) = (ctx.x().dtype(), ctx.dtype("to").expect("the attribute is required"));
    if from.size() != to.size() {
        bail!(Argument, "{from} has {} bits, but {to} has {}", 8 * from.size(), 8 * to.size());
    }
    Ok(vec![ctx.x().reinterpret(to)])
}
