//! Matrix products and convolutions of bytes that have zero points.

use stoker_kernels::{Convolution, Function, Fused, Reduction};

use super::convolution::{OF_CONV, conv, geometry};
use super::layers::product;
use super::sliding_windows::{image_shape, windows};
use crate::dtype::Dtype;
use crate::error::{Result, bail};
use crate::interpreter::ops::context::OpContext;
use crate::interpreter::ops::graph::{Var, fused, fused_list};
use crate::interpreter::ops::op_def::{OpDef, Outputs};
use crate::interpreter::ops::type_constraint::TypeConstraint::{Integers, Reals};

/// `float32` holds every sum of so many products of two differences of bytes.
const MAX_EXACT_TERMS: i64 = (1 << 24) / (255 * 255);

pub(super) static OPERATORS: &[OpDef] = &[
    OpDef::new("DynamicQuantizeLinear", "x", Reals, |ctx| Ok(quantize_dynamically(ctx.x()).into()))
        .replaceable()
        .non_differentiable()
        .with_direct_kernel(),
    OpDef::new("DynamicQuantizeMatMul", "@A @B b_scale @b_zero_point? bias?", Reals, dynamic_matmul)
        .replaceable()
        .widening()
        .with_direct_kernel(),
    OpDef::new("MatMulInteger", "@A @B @a_zero_point? @b_zero_point?", Integers, matmul_integer)
        .replaceable()
        .non_differentiable()
        .with_direct_kernel(),
    OpDef::new(
        "QLinearMatMul",
        "@a a_scale @a_zero_point @b b_scale @b_zero_point y_scale @y_zero_point",
        Reals,
        linear_matmul,
    )
    .replaceable()
    .non_differentiable()
    .with_direct_kernel(),
    OpDef::new("ConvInteger", "@x @w @x_zero_point? @w_zero_point?", Integers, |ctx| {
        let (operands, shape) = conv_operands(ctx, [1, 2, 3])?;
        Ok(vec![conv_fused(&operands, &shape)])
    })
    .replaceable()
    .with_attributes(OF_CONV)
    .non_differentiable()
    .with_direct_kernel(),
    OpDef::new(
        "QLinearConv",
        "@x x_scale @x_zero_point @w w_scale @w_zero_point y_scale @y_zero_point @B?",
        Reals,
        linear_conv,
    )
    .replaceable()
    .with_attributes(OF_CONV)
    .non_differentiable()
    .with_direct_kernel(),
];

/// A required input of bytes, with at least `rank` axes.
fn bytes<'g>(ctx: &OpContext<'g, '_>, index: usize, rank: usize) -> Result<Var<'g>> {
    let input = ctx.input_with_min_rank(index, rank)?;
    if !matches!(input.dtype(), Dtype::Int8 | Dtype::Uint8) {
        bail!(Argument, "{} is {}, but must be int8 or uint8", ctx.signature.input_name(index), input.description());
    }
    Ok(input)
}

/// An optional zero point of `x`, which must broadcast to it once `arrange` has shaped it.
fn zero_point<'g>(
    ctx: &OpContext<'g, '_>,
    index: usize,
    x: Var<'g>,
    arrange: impl Fn(Var<'g>) -> Var<'g>,
) -> Result<Var<'g>> {
    let Some(_) = ctx.inputs[index] else { return Ok(x.scalar(0)) };
    let zero = arrange(bytes(ctx, index, 0)?);
    ctx.expanded(index, zero, &x.shape()).map(|_| zero)
}

/// A parameter of the left factor. A list has an item for each row.
fn for_rows(parameter: Var<'_>) -> Var<'_> {
    if parameter.rank() == 1 && parameter.count() != 1 { parameter.along_axis(0, 2) } else { for_columns(parameter) }
}

fn for_columns(parameter: Var<'_>) -> Var<'_> {
    if parameter.count() == 1 { parameter.reshape(&[]) } else { parameter }
}

fn shifted<'g>(x: Var<'g>, zero_point: Var<'g>) -> Var<'g> {
    x.cast(Dtype::Int16) - zero_point.cast(Dtype::Int16)
}

/// Returns the bytes, their scale and their zero point. None has a gradient.
fn quantize_dynamically(x: Var<'_>) -> [Var<'_>; 3] {
    let outputs = fused(Fused::DynamicQuantize, [x.cast(Dtype::Float32)], |[x]| {
        let extreme = |reduction| x.reduce(reduction, &Vec::from_iter(0..x.rank())).reshape(&[]);
        let (least, greatest) = (extreme(Reduction::Min).min(0), extreme(Reduction::Max).max(0));
        let scale = ((greatest - least) / 255).masked_fill(greatest.equal(least), 1);
        let zero_point = (-least / scale).unary(Function::Round).cast(Dtype::Uint8);
        [((x / scale).unary(Function::Round) + zero_point.cast(x.dtype())).cast(Dtype::Uint8), scale, zero_point]
    });
    outputs.map(Var::detached)
}

/// [`Fused::QuantizedMatMul`]. The parameters, which follow `a` and `b`, may still have to be broadcast.
fn matmul_fused<'g>(a: Var<'g>, b: Var<'g>, parameters: &[Var<'g>]) -> Var<'g> {
    let (m, k, n) = (a.shape()[0], a.shape()[1], b.shape()[b.rank() - 1]);
    let lists =
        parameters.iter().enumerate().map(|(index, it)| it.along_axis(0, 1).expand(&[if index == 0 { m } else { n }]));
    fused_list(Fused::QuantizedMatMul, &Vec::from_iter([a, b].into_iter().chain(lists)), |inputs| {
        let (a, b) = (shifted(inputs[0], inputs[2].along_axis(0, 2)), shifted(inputs[1], inputs[3]));
        vec![dequantized(a.matmul_as(b.reshape(&[k, n]), Dtype::Int32), &inputs[4..])]
    })[0]
}

/// Applies a scale and a bias, if they are given.
fn dequantized<'g>(sums: Var<'g>, affine: &[Var<'g>]) -> Var<'g> {
    if let [scale, bias] = *affine { sums.cast(scale.dtype()) * scale + bias } else { sums }
}

/// NumPy's `matmul` of two factors, each with its zero point, and then [`dequantized`].
fn multiply<'g>([a, a_zero]: [Var<'g>; 2], [b, b_zero]: [Var<'g>; 2], affine: &[Var<'g>]) -> Result<Var<'g>> {
    let (last, rows) = (a.rank() - 1, a.shape_with(a.rank() - 1, 1));
    if let [k, n] = b.shape()[..]
        && a.shape()[last] == k
        && a_zero.broadcasts_to(&rows)
        && affine.iter().all(|parameter| parameter.broadcasts_to(&[n]))
        && b_zero.broadcasts_to(&[1, n])
    {
        let a_zero = if a_zero.count() == 1 { a_zero } else { a_zero.expand(&rows) };
        let y = matmul_fused(a.reshape(&[rows.iter().product(), k]), b, &[&[a_zero, b_zero], affine].concat());
        return Ok(y.reshape(&a.shape_with(last, n)));
    }
    Ok(dequantized(product([shifted(a, a_zero), shifted(b, b_zero)], Dtype::Int32)?, affine))
}

/// The inputs at these indices as a factor and its zero point.
fn factor<'g>(
    ctx: &OpContext<'g, '_>,
    [index, zero]: [usize; 2],
    arrange: fn(Var<'g>) -> Var<'g>,
) -> Result<[Var<'g>; 2]> {
    let x = bytes(ctx, index, 1)?;
    Ok([x, zero_point(ctx, zero, x, arrange)?])
}

fn matmul_integer<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    Ok(vec![multiply(factor(ctx, [0, 2], for_rows)?, factor(ctx, [1, 3], for_columns)?, &[])?])
}

fn dynamic_matmul<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    ctx.input_with_min_rank(0, 1)?;
    let ([a, a_scale, a_zero], b_scale) =
        (quantize_dynamically(ctx.input_of_type(0, Reals)?), for_columns(ctx.input(2)));
    let (b, bias) = (factor(ctx, [1, 3], for_columns)?, ctx.inputs[4].unwrap_or(b_scale.scalar(0)));
    ctx.expanded(2, b_scale, &b[0].shape())?;
    Ok(vec![multiply([a, a_zero], b, &[a_scale.cast(b_scale.dtype()) * b_scale, bias])?])
}

/// The three scales and the zero point that turn a QLinear operator's sums, which have this shape, into its output.
fn requantization<'g>(
    ctx: &OpContext<'g, '_>,
    shape: &[i64],
    [a_scale, b_scale]: [Var<'g>; 2],
) -> Result<[Var<'g>; 4]> {
    let parameters = [a_scale, b_scale, for_rows(ctx.input(6)), for_rows(bytes(ctx, 7, 0)?)];
    for (index, parameter) in [1, 4, 6, 7].into_iter().zip(parameters) {
        ctx.expanded(index, parameter, shape)?;
    }
    Ok(parameters)
}

fn requantize<'g>(sums: Var<'g>, [a_scale, b_scale, y_scale, zero_point]: [Var<'g>; 4]) -> Var<'g> {
    let multiplier = (a_scale * b_scale / y_scale).cast(Dtype::Float32);
    let steps = (sums.cast(Dtype::Float32) * multiplier).unary(Function::Round);
    (steps + zero_point.cast(Dtype::Float32)).cast(zero_point.dtype())
}

fn linear_matmul<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let sums = multiply(factor(ctx, [0, 2], for_rows)?, factor(ctx, [3, 5], for_columns)?, &[])?;
    let scales = [for_rows(ctx.input(1)), for_columns(ctx.input(4))];
    Ok(vec![requantize(sums, requantization(ctx, &sums.shape(), scales)?)])
}

/// The first four inputs of [`Fused::QuantizedConv`]. The indices are those of the weights and of the two zero points.
fn conv_operands<'g>(
    ctx: &OpContext<'g, '_>,
    [weights, x_zero, w_zero]: [usize; 3],
) -> Result<([Var<'g>; 4], Convolution)> {
    let (x, weights) = (bytes(ctx, 0, 3)?, bytes(ctx, weights, 3)?);
    let shape = geometry(ctx, weights)?;
    ctx.scalar_input(x_zero)?;
    let x_zero = zero_point(ctx, x_zero, x, for_columns)?.reshape(&[1]);
    let w_zero = zero_point(ctx, w_zero, weights, |zero| zero.along_axis(0, x.rank()))?;
    Ok(([x, weights, x_zero, w_zero.along_axis(0, 1).expand(&weights.shape()[..1])], shape))
}

fn conv_fused<'g>(inputs: &[Var<'g>], shape: &Convolution) -> Var<'g> {
    fused_list(Fused::QuantizedConv(shape.clone()), inputs, |inputs| {
        let sums = convolve([inputs[0], inputs[2].reshape(&[])], [inputs[1], inputs[3]], shape);
        let Some(&lists) = inputs[4..].first_chunk::<5>() else { return vec![sums] };
        let [bias, parameters @ ..] = lists.map(|list| list.along_axis(1, sums.rank()));
        vec![requantize(sums.cast(Dtype::Float32) + bias.cast(Dtype::Float32), parameters)]
    })[0]
}

/// The `int32` convolution of an image and weights, each with its zero point.
fn convolve<'g>([x, x_zero]: [Var<'g>; 2], [weights, w_zero]: [Var<'g>; 2], shape: &Convolution) -> Var<'g> {
    let (rank, depth) = (x.rank(), weights.shape()[1..].iter().product());
    if shape.groups > 1 || x_zero.dtype() != x.dtype() {
        // The kernels for reals are exact here, and much faster than a matrix product for each group.
        let is_short = weights.shape()[1] == 1 && depth <= MAX_EXACT_TERMS;
        let real = |x: Var<'g>| x.cast(if is_short { Dtype::Float32 } else { Dtype::Float64 });
        let weights = shifted(weights, w_zero.along_axis(0, rank));
        return conv(real(shifted(x, x_zero)), real(weights), shape).cast(Dtype::Int32);
    }
    // This is im2col with the channels last, so that it copies whole pixels.
    let patches = windows(x, &shape.axes, x_zero).move_axis(1, 2 * rank - 3);
    let mut output = image_shape([x.shape()[0], weights.shape()[0]], &shape.axes, |window| window.count);
    if x.graph.check().is_err() {
        return x.graph.scalar(Dtype::Int32, 0).expand(&output);
    }
    let rows = patches.reshape(&[patches.shape()[..rank - 1].iter().product(), depth]);
    let y = matmul_fused(rows, weights.move_axis(1, rank - 1).move_axis(0, rank - 1), &[x_zero, w_zero]);
    output[1..].rotate_left(1);
    y.reshape(&output).move_axis(rank - 1, 1)
}

fn linear_conv<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (operands @ [x, weights, ..], shape) = conv_operands(ctx, [3, 2, 5])?;
    let filters = weights.shape()[0];
    let bias = match ctx.input_with_shape(8, &[filters])? {
        Some(_) => ctx.input_of_type(8, Integers)?.cast(Dtype::Int32),
        None => ctx.graph.scalar(Dtype::Int32, 0),
    };
    [1, 6, 7].into_iter().try_for_each(|index| ctx.scalar_input(index).map(drop))?;
    let output = image_shape([x.shape()[0], filters], &shape.axes, |window| window.count);
    let scales = [for_columns(ctx.input(1)), ctx.input(4).along_axis(1, x.rank())];
    let [scales @ .., zero_point] = requantization(ctx, &output, scales)?;
    let [x_scale, w_scale, y_scale] = scales.map(|scale| scale.cast(Dtype::Float32));
    let lists = [bias, x_scale, w_scale, y_scale].map(|list| list.along_axis(0, 1).expand(&[filters]));
    Ok(vec![conv_fused(&[&operands[..], &lists, &[zero_point.reshape(&[1])]].concat(), &shape)])
}
