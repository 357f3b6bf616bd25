//! Matrix multiplication and dropout.

use stoker_kernels::Function;

use crate::dtype::Dtype;
use crate::error::{Result, bail};
use crate::interpreter::ops::attributes::AttributeType::{Flag, Float, Int};
use crate::interpreter::ops::context::OpContext;
use crate::interpreter::ops::graph::Var;
use crate::interpreter::ops::number::Number;
use crate::interpreter::ops::op_def::{OpDef, Outputs};
use crate::interpreter::ops::type_constraint::TypeConstraint::{Arithmetic, Ordered, Reals};
use crate::interpreter::ops::{Description, Primitive};

pub(super) static OPERATORS: &[OpDef] = &[
    OpDef::new("MatMul", "A B", Arithmetic, matmul).primitive(),
    OpDef::new("Gemm", "A B C?", Arithmetic, gemm)
        .with_attributes(&[
            ("alpha", Float(Some(1.0))),
            ("beta", Float(Some(1.0))),
            ("transA", Flag(false)),
            ("transB", Flag(false)),
        ])
        .widening_for_scalars(),
    OpDef::new("Dropout", "data #ratio? #training_mode?", Reals, dropout)
        .with_attributes(&[("seed", Int(None)), ("ratio", Float(None))])
        .records_outputs(2),
];

/// Checks two matrices, or stacks of them, which were made from the `given` inputs.
fn check_inner(a: Var<'_>, b: Var<'_>, given: [Var<'_>; 2]) -> Result<()> {
    let (columns, rows) = (a.shape()[a.rank() - 1], b.shape()[b.rank() - 2]);
    if columns != rows {
        let [a, b] = given.map(Var::description);
        bail!(Argument, "A is {a} and B is {b}, so rows of {columns} elements meet columns of {rows}");
    }
    Ok(())
}

fn matmul<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    Ok(vec![product([ctx.input_with_min_rank(0, 1)?, ctx.input_with_min_rank(1, 1)?], ctx.x().dtype())?])
}

/// NumPy's `matmul`.
pub(super) fn product<'g>([a, b]: [Var<'g>; 2], dtype: Dtype) -> Result<Var<'g>> {
    let left = if a.rank() == 1 { a.along_axis(1, 2) } else { a };
    let right = if b.rank() == 1 { b.along_axis(0, 2) } else { b };
    check_inner(left, right, [a, b])?;
    let product = if right.rank() == 2 {
        // Fold the batch into the rows: one tall multiplication is faster than many, and the weight's gradient needs no
        // sum.
        let (last, shape) = (left.rank() - 1, left.shape());
        let tall = left.reshape(&[shape[..last].iter().product(), shape[last]]);
        tall.matmul_as(right, dtype).reshape(&left.shape_with(last, right.shape()[1]))
    } else {
        left.matmul_as(right, dtype)
    };
    let added = [(a, product.rank() - 2), (b, product.rank() - 1)].into_iter().filter(|(input, _)| input.rank() == 1);
    Ok(product.squeeze(&Vec::from_iter(added.map(|(_, axis)| axis))))
}

fn gemm<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let matrix = |index, flag| match ctx.input(index) {
        input if input.rank() == 2 => Ok(if ctx.flag(flag) { input.matrix_transpose() } else { input }),
        input => {
            bail!(Argument, "{} is {}, but must be a matrix", ctx.signature.input_name(index), input.description())
        }
    };
    let (a, b) = (matrix(0, "transA")?, matrix(1, "transB")?);
    check_inner(a, b, [ctx.x(), ctx.input(1)])?;
    let (alpha, beta) = (ctx.float("alpha"), ctx.float("beta"));
    // Integers are scaled by whole factors exactly, and by others as reals.
    let is_unsigned = matches!(a.dtype(), Dtype::Uint8 | Dtype::Uint16 | Dtype::Uint32 | Dtype::Uint64);
    let whole = if is_unsigned { 0.0..128.0 } else { -128.0..128.0 };
    let is_exact = !a.dtype().is_integer() || [alpha, beta].iter().all(|it| it.fract() == 0.0 && whole.contains(it));
    // The product may fit its type only once it is scaled.
    let working = if is_exact { a.widened().dtype() } else { Dtype::Float64 };
    let [left, right] = [a, b].map(|factor| if is_exact { factor } else { factor.cast(working) });
    let product = left.matmul_as(right, working).scaled(alpha);
    let bias = ctx.inputs[2].map(|c| c.expand(&product.shape())).filter(|_| beta != 0.0);
    Ok(vec![bias.map_or(product, |c| product + c.cast(working).scaled(beta)).cast(a.dtype())])
}

fn dropout<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (x, graph) = (ctx.x(), ctx.graph);
    let ratio = ctx.number(1, Reals)?.map_or(0.5, Number::real);
    if ctx.number(2, Ordered)?.is_none_or(|training| training.real() == 0.0) || ratio == 0.0 {
        return Ok(vec![x, graph.scalar(Dtype::Bool, 1).expand(&x.shape())]);
    }
    if !(0.0..1.0).contains(&ratio) {
        bail!(Argument, "ratio is {ratio}, but must be at least 0 and below 1");
    }
    let seed = graph.apply(Primitive::Seed(ctx.optional_int("seed")), &[], Description::new(Dtype::Uint64, &[]));
    let mask = seed.binary(Function::Random, graph.positions(&x.shape())).greater_equal(ratio);
    Ok(vec![(x.widened() * (1.0 / (1.0 - ratio))).cast(x.dtype()).where_(mask, 0), mask])
}
