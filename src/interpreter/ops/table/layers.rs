//! Matrix multiplication, softmax, normalisation, dropout and the loss.

use stoker_kernels::{Function, Reduction, RowFunction};

use crate::dtype::Dtype;
use crate::error::{Result, bail};
use crate::interpreter::ops::attributes::Attribute;
use crate::interpreter::ops::attributes::AttributeType::{Choice, Flag, Float, Int, Type};
use crate::interpreter::ops::context::OpContext;
use crate::interpreter::ops::graph::Var;
use crate::interpreter::ops::number::Number;
use crate::interpreter::ops::op_def::{OpDef, Outputs};
use crate::interpreter::ops::type_constraint::TypeConstraint::{Arithmetic, Ordered, Reals};
use crate::interpreter::ops::{Description, Primitive};

const LAST_AXIS: Attribute = ("axis", Int(Some(-1)));
const EPSILON: Attribute = ("epsilon", Float(Some(1e-5)));
const NORMALIZE: &[Attribute] = &[LAST_AXIS, EPSILON, ("stash_type", Type(Some(Dtype::Float32)))];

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
    OpDef::new("Softmax", "input", Reals, softmax).with_attributes(&[LAST_AXIS]).widening().with_direct_kernel(),
    OpDef::new("LogSoftmax", "input", Reals, |ctx| Ok(vec![log_softmax(ctx, ctx.x(), ctx.axis()?)]))
        .with_attributes(&[LAST_AXIS])
        .widening()
        .with_direct_kernel(),
    OpDef::new("SoftmaxCrossEntropyLoss", "scores @labels weights?", Reals, cross_entropy)
        .with_attributes(&[("ignore_index", Int(None)), ("reduction", Choice(&["mean", "sum", "none"]))])
        .records_outputs(2)
        .with_direct_kernel(),
    OpDef::new("LayerNormalization", "X Scale B?", Reals, layer_norm)
        .with_attributes(NORMALIZE)
        .widening()
        .with_direct_kernel(),
    OpDef::new("RMSNormalization", "X scale", Reals, rms_norm)
        .with_attributes(NORMALIZE)
        .widening()
        .with_direct_kernel(),
    OpDef::new("BatchNormalization", "X @scale @B @input_mean @input_var", Reals, batch_norm)
        .with_attributes(&[
            EPSILON,
            ("momentum", Float(Some(0.9))),
            ("training_mode", Flag(false)),
            ("spatial", Flag(true)),
        ])
        .widening(),
    OpDef::new("Dropout", "data #ratio? #training_mode?", Reals, dropout)
        .with_attributes(&[("seed", Int(None)), ("ratio", Float(None))])
        .records_outputs(2),
];

fn check_inner(a: Var<'_>, b: Var<'_>, ctx: &OpContext<'_, '_>) -> Result<()> {
    let (columns, rows) = (a.shape()[a.rank() - 1], b.shape()[b.rank() - 2]);
    if columns != rows {
        let (a, b) = (ctx.x().description(), ctx.input(1).description());
        bail!(Argument, "A is {a} and B is {b}, so rows of {columns} elements meet columns of {rows}");
    }
    Ok(())
}

fn matmul<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (a, b) = (ctx.input_with_min_rank(0, 1)?, ctx.input_with_min_rank(1, 1)?);
    let left = if a.rank() == 1 { a.along_axis(1, 2) } else { a };
    let right = if b.rank() == 1 { b.along_axis(0, 2) } else { b };
    check_inner(left, right, ctx)?;
    let product = if right.rank() == 2 {
        // Fold the batch into the rows: one tall multiplication is faster than many, and the weight's gradient needs no
        // sum.
        let (last, shape) = (left.rank() - 1, left.shape());
        let tall = left.reshape(&[shape[..last].iter().product(), shape[last]]);
        tall.matmul(right).reshape(&left.shape_with(last, right.shape()[1]))
    } else {
        left.matmul(right)
    };
    let added = [(a, product.rank() - 2), (b, product.rank() - 1)].into_iter().filter(|(input, _)| input.rank() == 1);
    Ok(vec![product.squeeze(&Vec::from_iter(added.map(|(_, axis)| axis)))])
}

fn gemm<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let matrix = |index, flag| match ctx.input(index) {
        input if input.rank() == 2 => Ok(if ctx.flag(flag) { input.matrix_transpose() } else { input }),
        input => {
            bail!(Argument, "{} is {}, but must be a matrix", ctx.signature.input_name(index), input.description())
        }
    };
    let (a, b) = (matrix(0, "transA")?, matrix(1, "transB")?);
    check_inner(a, b, ctx)?;
    let (alpha, beta) = (ctx.float("alpha"), ctx.float("beta"));
    // Integers are scaled by whole factors exactly, and by others as reals.
    let is_unsigned = matches!(a.dtype(), Dtype::Uint8 | Dtype::Uint16 | Dtype::Uint32 | Dtype::Uint64);
    let whole = if is_unsigned { 0.0..128.0 } else { -128.0..128.0 };
    let is_exact = !a.dtype().is_integer() || [alpha, beta].iter().all(|it| it.fract() == 0.0 && whole.contains(it));
    // The product may fit its type only once it is scaled.
    let working = if is_exact { a.widened().dtype() } else { Dtype::Float64 };
    let product = a.cast(working).matmul(b.cast(working)).scaled(alpha);
    let bias = ctx.inputs[2].map(|c| c.expand(&product.shape())).filter(|_| beta != 0.0);
    Ok(vec![bias.map_or(product, |c| product + c.cast(working).scaled(beta)).cast(a.dtype())])
}

/// Applies a direct kernel to the axes from `first` on, flattened into rows. Returns `None` if the decomposition is to
/// be used.
fn direct_rows<'g>(ctx: &OpContext<'g, '_>, x: Var<'g>, first: usize, function: RowFunction) -> Option<Var<'g>> {
    (x.count() > 0 && ctx.use_direct_kernel()).then(|| {
        let shape = x.shape();
        let rows = x.reshape(&[&shape[..first], &[shape[first..].iter().product()]].concat());
        ctx.graph.apply(Primitive::Rows(function), &[rows], rows.description()).reshape(&shape)
    })
}

/// As `direct_rows`, for one axis. The kernel suits it only if every later axis has extent 1.
fn direct_axis<'g>(ctx: &OpContext<'g, '_>, x: Var<'g>, axis: usize, function: RowFunction) -> Option<Var<'g>> {
    x.shape()[axis + 1..].iter().all(|&extent| extent == 1).then(|| direct_rows(ctx, x, axis, function))?
}

/// Subtracts the maximum along `axis`. That does not change a softmax, and keeps its exponentials from overflowing.
fn subtract_max(x: Var<'_>, axis: usize) -> Var<'_> {
    let greatest = x.reduce(Reduction::Max, &[axis]);
    x - if greatest.id == x.id { greatest } else { greatest.detached() }
}

fn softmax<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (x, axis) = (ctx.x(), ctx.axis()?);
    Ok(vec![direct_axis(ctx, x, axis, RowFunction::Softmax).unwrap_or_else(|| {
        let powers = subtract_max(x, axis).exp();
        (powers / powers.sum(&[axis])).with_rule(x, move |_, y, dy| y * (dy - (dy * y).sum(&[axis])))
    })])
}

fn log_softmax<'g>(ctx: &OpContext<'g, '_>, x: Var<'g>, axis: usize) -> Var<'g> {
    direct_axis(ctx, x, axis, RowFunction::LogSoftmax).unwrap_or_else(|| {
        let shifted = subtract_max(x, axis);
        let y = shifted - shifted.exp().sum(&[axis]).unary(Function::Log);
        y.with_rule(x, move |_, y, dy| dy - y.exp() * dy.sum(&[axis]))
    })
}

fn cross_entropy<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (scores, dtype) = (ctx.input_with_min_rank(0, 2)?.widened(), ctx.x().dtype());
    let (classes, shape) = (scores.shape()[1], scores.shape_with(1, 1));
    let samples = [&shape[..1], &shape[2..]].concat();
    ctx.input_with_shape(1, &samples)?;
    let labels = ctx.indices(1)?.reshape(&shape);
    let ignored = ctx.optional_int("ignore_index").map(|index| labels.equal(index));
    let kept = |x: Var<'g>| ignored.map_or(x, |ignored| x.masked_fill(ignored, 0));
    let labels = kept(labels);
    // A negative label is an error, so it is moved out of range instead of counting from the end.
    let checked = labels.masked_fill(labels.less(0), classes);

    let log_prob = log_softmax(ctx, scores, 1);
    let saved = (log_prob.id, labels.id);
    let picked = log_prob.gather(1, checked, false).with_rule(scores, move |x, _, dy| {
        let (log_prob, labels) = (x.graph.var(saved.0), x.graph.var(saved.1));
        (x.indices(1).equal(labels).cast(x.dtype()) - log_prob.exp()) * dy
    });
    let label_weights = |weights: Var<'g>| weights.widened().gather(0, checked.reshape(&[checked.count()]), false);
    let weights = ctx.input_with_shape(2, &[classes])?.map(|weights| label_weights(weights).reshape(&shape));
    let log_likelihood = kept(weights.map_or(picked, |weights| picked * weights));

    let total = |x: Var<'g>| x.sum(&Vec::from_iter(0..x.rank())).reshape(&[]);
    let loss = match ctx.choice("reduction") {
        "none" => -log_likelihood.reshape(&samples),
        "sum" => -total(log_likelihood),
        _ if weights.is_none() && ignored.is_none() => total(log_likelihood) / -log_likelihood.count(),
        _ => -total(log_likelihood) / total(kept(weights.unwrap_or(picked.full_like(1)))),
    };
    Ok(vec![loss.cast(dtype), log_prob.cast(dtype)])
}

/// A tensor scaled to a mean square of 1 over some axes, with the statistics that did it.
struct Normalized<'g> {
    y: Var<'g>,
    mean: Var<'g>,
    variance: Var<'g>,
    deviation: Var<'g>,
}

fn normalize<'g>(x: Var<'g>, axes: Vec<usize>, center: bool, epsilon: f64) -> Normalized<'g> {
    let mean = x.mean(&axes);
    let centered = if center { x - mean } else { x };
    let variance = (centered * centered).mean(&axes);
    let deviation = (variance + epsilon).unary(Function::Sqrt);
    let saved = deviation.id;
    let y = (centered / deviation).with_rule(x, move |x, y, dy| {
        let across = dy - y * (dy * y).mean(&axes);
        (if center { across - dy.mean(&axes) } else { across }) / x.graph.var(saved)
    });
    Normalized { y, mean, variance, deviation }
}

/// Normalises over the axes from `axis` on, and multiplies by the scale, input 1.
fn normalize_rows<'g>(ctx: &OpContext<'g, '_>, center: bool) -> Result<Normalized<'g>> {
    let (first, epsilon, dtype) = (ctx.axis()?, ctx.float("epsilon"), ctx.x().dtype());
    let stash = ctx.dtype("stash_type").unwrap_or(dtype);
    Reals.check("stash_type", stash)?;
    let x = ctx.x().cast(dtype.promote(stash)?);
    let plain = normalize(x, Vec::from_iter(first..x.rank()), center, epsilon);
    let function = RowFunction::Normalize { center, epsilon_f32_bits: (epsilon as f32).to_bits() };
    let y = direct_rows(ctx, x, first, function).unwrap_or(plain.y).cast(dtype);
    Ok(Normalized { y: y * ctx.input(1).expand(&x.shape()), ..plain })
}

fn layer_norm<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let Normalized { y, mean, deviation, .. } = normalize_rows(ctx, true)?;
    Ok(vec![ctx.inputs[2].map_or(y, |bias| y + bias.expand(&y.shape())), mean, deviation.scalar(1) / deviation])
}

fn rms_norm<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    Ok(vec![normalize_rows(ctx, false)?.y])
}

fn batch_norm<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    if !ctx.flag("spatial") {
        bail!(Unsupported, "spatial=0 is not supported; flatten each sample into the channel axis");
    }
    let given = ctx.input_with_min_rank(0, 1)?;
    let x = if given.rank() == 1 { given.along_axis(0, 2) } else { given };
    let (channels, epsilon) = (x.shape()[1], ctx.float("epsilon"));
    let x = x.cast(ctx.present_inputs().try_fold(x.dtype(), |dtype, input| dtype.promote(input.dtype()))?);
    let parameter = |index| {
        ctx.input_with_shape(index, &[channels])?;
        ctx.input_of_type(index, Reals).map(|parameter| parameter.cast(x.dtype()).along_axis(1, x.rank()))
    };
    let (scale, bias, mean, variance) = (parameter(1)?, parameter(2)?, parameter(3)?, parameter(4)?);
    if !ctx.flag("training_mode") {
        let y = (x - mean) * (scale / (variance + epsilon).unary(Function::Sqrt)) + bias;
        return Ok(vec![y.reshape(&given.shape())]);
    }
    let batch = normalize(x, (0..x.rank()).filter(|&axis| axis != 1).collect(), true, epsilon);
    let momentum = ctx.float("momentum");
    let running = |old: Var<'g>, new: Var<'g>, index| {
        (old * momentum + new * (1.0 - momentum)).reshape(&[channels]).cast(ctx.input(index).dtype())
    };
    let y = (batch.y * scale + bias).reshape(&given.shape());
    Ok(vec![y, running(mean, batch.mean, 3), running(variance, batch.variance, 4)])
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
