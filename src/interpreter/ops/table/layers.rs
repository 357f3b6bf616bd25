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
    OpDef::new("GroupedMatMul", "input weights @group_indices bias?", Reals, grouped_matmul)
        .with_attributes(&[("transB", Flag(false))])
        .replaceable(),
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
    if ctx.input(1).rank() != 2 {
        bail!(Argument, "B is {}, but must be a matrix", ctx.input(1).description());
    }
    let oriented = |x: Var<'g>, flag| if ctx.flag(flag) && x.rank() > 1 { x.matrix_transpose() } else { x };
    let (a, b) = (oriented(ctx.input_with_min_rank(0, 1)?, "transA"), oriented(ctx.input(1), "transB"));
    check_inner(a, b, [ctx.x(), ctx.input(1)])?;
    let (alpha, beta) = (ctx.float("alpha"), ctx.float("beta"));
    // Integers are scaled by whole factors exactly, and by others as reals.
    let is_unsigned = matches!(a.dtype(), Dtype::Uint8 | Dtype::Uint16 | Dtype::Uint32 | Dtype::Uint64);
    let whole = if is_unsigned { 0.0..128.0 } else { -128.0..128.0 };
    let is_exact = !a.dtype().is_integer() || [alpha, beta].iter().all(|it| it.fract() == 0.0 && whole.contains(it));
    // The product may fit its type only once it is scaled.
    let working = if is_exact { a.widened().dtype() } else { Dtype::Float64 };
    let factors = [a, b].map(|factor| if is_exact { factor } else { factor.cast(working) });
    let product = product(factors, working)?.scaled(alpha);
    let bias = ctx.inputs[2].map(|c| c.expand(&product.shape())).filter(|_| beta != 0.0);
    Ok(vec![bias.map_or(product, |c| product + c.cast(working).scaled(beta)).cast(a.dtype())])
}

fn grouped_matmul<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (x, weights, indices) = (ctx.x(), ctx.input(1), ctx.indices(2)?);
    let oriented =
        |stack: Var<'g>| if ctx.flag("transB") && stack.rank() == 3 { stack.matrix_transpose() } else { stack };
    let (rows, choices, groups, columns) = match (&x.shape()[..], &oriented(weights).shape()[..], &indices.shape()[..])
    {
        (&[m, k], &[g, inner, n], &[tokens, s]) if (inner, tokens) == (k, m) => (m, s, g, n),
        _ => {
            let [x, weights, indices] = [x, weights, ctx.input(2)].map(Var::description);
            let stack = if ctx.flag("transB") { "[G, N, K]" } else { "[G, K, N]" };
            bail!(
                Argument,
                "input is {x}, weights is {weights} and group_indices is {indices}, but they must be [M, K], \
                 {stack} and [M, S]"
            );
        }
    };
    // A negative index is out of range, and does not count from the end.
    let (indices, dtype) = (indices.masked_fill(indices.less(0), groups), x.widened().dtype());
    let y = if indices.count() < groups {
        // Copying the few chosen matrices reads less than multiplying by all of them.
        let chosen = oriented(weights.gather(0, indices.along_axis(0, 3), false));
        let chosen = chosen.reshape(&[rows, choices, x.shape()[1], columns]);
        x.reshape(&[rows, 1, 1, x.shape()[1]]).matmul_as(chosen, dtype).reshape(&[rows, choices, columns])
    } else {
        let all = x.matmul_as(oriented(weights), dtype).transpose(&[1, 0, 2]);
        all.gather(1, indices.reshape(&[rows, choices, 1]), false)
    };
    let bias = ctx.input_with_shape(3, &[groups, columns])?.map(|bias| bias.gather(0, indices.along_axis(0, 2), false));
    Ok(vec![bias.map_or(y, |bias| y + bias.reshape(&y.shape()).cast(dtype)).cast(x.dtype())])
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
