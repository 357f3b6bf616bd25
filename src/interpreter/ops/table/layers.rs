//! Matrix products, normalisations, dropout and the loss.

use stoker_kernels::{Function, Reduction, RowFunction};

use crate::dtype::Dtype;
use crate::error::{Result, bail};
use crate::interpreter::ops::attributes::Attribute;
use crate::interpreter::ops::attributes::Kind::{Flag, Float, Int, Type, Word};
use crate::interpreter::ops::number::Number;
use crate::interpreter::ops::operator::Types::{Arithmetic, Ordered, Reals};
use crate::interpreter::ops::operator::{Operator, Outputs};
use crate::interpreter::ops::site::Site;
use crate::interpreter::ops::term::Term;
use crate::interpreter::ops::{Description, Primitive};

const LAST_AXIS: Attribute = ("axis", Int(Some(-1)));
const EPSILON: Attribute = ("epsilon", Float(Some(1e-5)));
const NORMALIZE: &[Attribute] = &[LAST_AXIS, EPSILON, ("stash_type", Type(Some(Dtype::Float32)))];

pub(super) static OPERATORS: &[Operator] = &[
    Operator::new("MatMul", "A B", Arithmetic, matmul).primitive(),
    Operator::new("Gemm", "A B C?", Arithmetic, gemm)
        .with(&[
            ("alpha", Float(Some(1.0))),
            ("beta", Float(Some(1.0))),
            ("transA", Flag(false)),
            ("transB", Flag(false)),
        ])
        .widening_for_scalars(),
    Operator::new("Softmax", "input", Reals, softmax).with(&[LAST_AXIS]).widening().direct(),
    Operator::new("LogSoftmax", "input", Reals, |s| Ok(vec![log_softmax(s, s.x(), s.axis()?)]))
        .with(&[LAST_AXIS])
        .widening()
        .direct(),
    Operator::new("SoftmaxCrossEntropyLoss", "scores @labels weights?", Reals, cross_entropy)
        .with(&[("ignore_index", Int(None)), ("reduction", Word(&["mean", "sum", "none"]))])
        .recording(2)
        .direct(),
    Operator::new("LayerNormalization", "X Scale B?", Reals, layer_norm).with(NORMALIZE).widening().direct(),
    Operator::new("RMSNormalization", "X scale", Reals, rms_norm).with(NORMALIZE).widening().direct(),
    Operator::new("BatchNormalization", "X @scale @B @input_mean @input_var", Reals, batch_norm)
        .with(&[EPSILON, ("momentum", Float(Some(0.9))), ("training_mode", Flag(false)), ("spatial", Flag(true))])
        .widening(),
    Operator::new("Dropout", "data #ratio? #training_mode?", Reals, dropout)
        .with(&[("seed", Int(None)), ("ratio", Float(None))])
        .recording(2),
];

fn check_inner(a: Term<'_>, b: Term<'_>, site: &Site<'_, '_>) -> Result<()> {
    let (columns, rows) = (a.shape()[a.rank() - 1], b.shape()[b.rank() - 2]);
    if columns != rows {
        let (a, b) = (site.x().description(), site.input(1).description());
        bail!(Argument, "A is {a} and B is {b}, so rows of {columns} elements meet columns of {rows}");
    }
    Ok(())
}

fn matmul<'g>(site: &Site<'g, '_>) -> Outputs<'g> {
    let (a, b) = (site.ranked(0, 1)?, site.ranked(1, 1)?);
    let left = if a.rank() == 1 { a.laid_along(1, 2) } else { a };
    let right = if b.rank() == 1 { b.laid_along(0, 2) } else { b };
    check_inner(left, right, site)?;
    let product = if right.rank() == 2 {
        // One tall product is faster than many, and a shared weight's gradient needs no sum.
        let (last, shape) = (left.rank() - 1, left.shape());
        let tall = left.reshape(&[shape[..last].iter().product(), shape[last]]);
        tall.matmul(right).reshape(&left.shape_with(last, right.shape()[1]))
    } else {
        left.matmul(right)
    };
    let added = [(a, product.rank() - 2), (b, product.rank() - 1)].into_iter().filter(|(input, _)| input.rank() == 1);
    Ok(vec![product.squeeze(&Vec::from_iter(added.map(|(_, axis)| axis)))])
}

fn gemm<'g>(site: &Site<'g, '_>) -> Outputs<'g> {
    let matrix = |place, flag| match site.input(place) {
        input if input.rank() == 2 => Ok(if site.flag(flag) { input.flipped() } else { input }),
        input => {
            bail!(Argument, "{} is {}, but must be a matrix", site.operator.input_name(place), input.description())
        }
    };
    let (a, b) = (matrix(0, "transA")?, matrix(1, "transB")?);
    check_inner(a, b, site)?;
    let (alpha, beta) = (site.float("alpha"), site.float("beta"));
    // Integers are scaled by whole factors exactly, and by others as reals.
    let is_unsigned = matches!(a.dtype(), Dtype::Uint8 | Dtype::Uint16 | Dtype::Uint32 | Dtype::Uint64);
    let whole = if is_unsigned { 0.0..128.0 } else { -128.0..128.0 };
    let is_exact = !a.dtype().is_integer() || [alpha, beta].iter().all(|it| it.fract() == 0.0 && whole.contains(it));
    // The product may fit its type only once it is scaled.
    let working = if is_exact { a.widened().dtype() } else { Dtype::Float64 };
    let product = a.cast(working).matmul(b.cast(working)).scaled(alpha);
    let bias = site.inputs[2].map(|c| c.expand(&product.shape())).filter(|_| beta != 0.0);
    Ok(vec![bias.map_or(product, |c| product + c.cast(working).scaled(beta)).cast(a.dtype())])
}

/// The direct kernel over the axes from `first` on, if it is to be used.
fn rows<'g>(site: &Site<'g, '_>, x: Term<'g>, first: usize, function: RowFunction) -> Option<Term<'g>> {
    (x.count() > 0 && site.direct()).then(|| {
        let shape = x.shape();
        let rows = x.reshape(&[&shape[..first], &[shape[first..].iter().product()]].concat());
        site.graph.apply(Primitive::Rows(function), &[rows], rows.description()).reshape(&shape)
    })
}

/// The same over one axis, which suits it only if that is in effect the last.
fn row<'g>(site: &Site<'g, '_>, x: Term<'g>, axis: usize, function: RowFunction) -> Option<Term<'g>> {
    x.shape()[axis + 1..].iter().all(|&extent| extent == 1).then(|| rows(site, x, axis, function))?
}

/// Less its greatest element, on which the result does not depend, so that no exponential overflows.
fn shifted(x: Term<'_>, axis: usize) -> Term<'_> {
    let greatest = x.reduce(Reduction::Max, &[axis]);
    x - if greatest.value == x.value { greatest } else { greatest.detached() }
}

fn softmax<'g>(site: &Site<'g, '_>) -> Outputs<'g> {
    let (x, axis) = (site.x(), site.axis()?);
    Ok(vec![row(site, x, axis, RowFunction::Softmax).unwrap_or_else(|| {
        let powers = shifted(x, axis).exp();
        (powers / powers.sum(&[axis])).with_rule(x, move |_, y, dy| y * (dy - (dy * y).sum(&[axis])))
    })])
}

fn log_softmax<'g>(site: &Site<'g, '_>, x: Term<'g>, axis: usize) -> Term<'g> {
    row(site, x, axis, RowFunction::LogSoftmax).unwrap_or_else(|| {
        let shifted = shifted(x, axis);
        let y = shifted - shifted.exp().sum(&[axis]).map(Function::Log);
        y.with_rule(x, move |_, y, dy| dy - y.exp() * dy.sum(&[axis]))
    })
}

fn cross_entropy<'g>(site: &Site<'g, '_>) -> Outputs<'g> {
    let (scores, dtype) = (site.ranked(0, 2)?.widened(), site.x().dtype());
    let (classes, shape) = (scores.shape()[1], scores.shape_with(1, 1));
    let samples = [&shape[..1], &shape[2..]].concat();
    site.shaped(1, &samples)?;
    let labels = site.indices(1)?.reshape(&shape);
    let ignored = site.optional_int("ignore_index").map(|index| labels.equals(index));
    let kept = |x: Term<'g>| ignored.map_or(x, |ignored| x.unless(ignored, 0));
    let labels = kept(labels);
    // A negative label is a mistake, and must not count from the end.
    let checked = labels.unless(labels.below(0), classes);

    let log_prob = log_softmax(site, scores, 1);
    let saved = (log_prob.value, labels.value);
    let picked = log_prob.gather(1, checked, false).with_rule(scores, move |x, _, dy| {
        let (log_prob, labels) = (x.graph.term(saved.0), x.graph.term(saved.1));
        (x.indices(1).equals(labels).cast(x.dtype()) - log_prob.exp()) * dy
    });
    let spread = |weights: Term<'g>| weights.widened().gather(0, checked.reshape(&[checked.count()]), false);
    let weights = site.shaped(2, &[classes])?.map(|weights| spread(weights).reshape(&shape));
    let gains = kept(weights.map_or(picked, |weights| picked * weights));

    let total = |x: Term<'g>| x.sum(&Vec::from_iter(0..x.rank())).reshape(&[]);
    let loss = match site.word("reduction") {
        "none" => -gains.reshape(&samples),
        "sum" => -total(gains),
        _ if weights.is_none() && ignored.is_none() => total(gains) / -gains.count(),
        _ => -total(gains) / total(kept(weights.unwrap_or(picked.filled(1)))),
    };
    Ok(vec![loss.cast(dtype), log_prob.cast(dtype)])
}

/// A tensor scaled to a mean square of 1 over some axes, with the statistics that did it.
struct Normalized<'g> {
    y: Term<'g>,
    mean: Term<'g>,
    variance: Term<'g>,
    deviation: Term<'g>,
}

fn normalize<'g>(x: Term<'g>, axes: Vec<usize>, center: bool, epsilon: f64) -> Normalized<'g> {
    let mean = x.mean(&axes);
    let centered = if center { x - mean } else { x };
    let variance = (centered * centered).mean(&axes);
    let deviation = (variance + epsilon).map(Function::Sqrt);
    let saved = deviation.value;
    let y = (centered / deviation).with_rule(x, move |x, y, dy| {
        let across = dy - y * (dy * y).mean(&axes);
        (if center { across - dy.mean(&axes) } else { across }) / x.graph.term(saved)
    });
    Normalized { y, mean, variance, deviation }
}

/// Over the axes from `axis` on, and then times input 1.
fn normalize_rows<'g>(site: &Site<'g, '_>, center: bool) -> Result<Normalized<'g>> {
    let (first, epsilon, dtype) = (site.axis()?, site.float("epsilon"), site.x().dtype());
    let stash = site.dtype("stash_type").unwrap_or(dtype);
    Reals.check("stash_type", stash)?;
    let x = site.x().cast(dtype.promote(stash)?);
    let plain = normalize(x, Vec::from_iter(first..x.rank()), center, epsilon);
    let function = RowFunction::Normalize { center, epsilon_f32_bits: (epsilon as f32).to_bits() };
    let y = rows(site, x, first, function).unwrap_or(plain.y).cast(dtype);
    Ok(Normalized { y: y * site.input(1).expand(&x.shape()), ..plain })
}

fn layer_norm<'g>(site: &Site<'g, '_>) -> Outputs<'g> {
    let Normalized { y, mean, deviation, .. } = normalize_rows(site, true)?;
    Ok(vec![site.inputs[2].map_or(y, |bias| y + bias.expand(&y.shape())), mean, deviation.scalar(1) / deviation])
}

fn rms_norm<'g>(site: &Site<'g, '_>) -> Outputs<'g> {
    Ok(vec![normalize_rows(site, false)?.y])
}

fn batch_norm<'g>(site: &Site<'g, '_>) -> Outputs<'g> {
    if !site.flag("spatial") {
        bail!(Unsupported, "spatial=0 is not supported; flatten each sample into the channel axis");
    }
    let given = site.ranked(0, 1)?;
    let x = if given.rank() == 1 { given.laid_along(0, 2) } else { given };
    let (channels, epsilon) = (x.shape()[1], site.float("epsilon"));
    let x = x.cast(site.all().try_fold(x.dtype(), |dtype, input| dtype.promote(input.dtype()))?);
    let parameter = |place| {
        site.shaped(place, &[channels])?;
        site.typed(place, Reals).map(|parameter| parameter.cast(x.dtype()).laid_along(1, x.rank()))
    };
    let (scale, bias, mean, variance) = (parameter(1)?, parameter(2)?, parameter(3)?, parameter(4)?);
    if !site.flag("training_mode") {
        let y = (x - mean) * (scale / (variance + epsilon).map(Function::Sqrt)) + bias;
        return Ok(vec![y.reshape(&given.shape())]);
    }
    let batch = normalize(x, (0..x.rank()).filter(|&axis| axis != 1).collect(), true, epsilon);
    let momentum = site.float("momentum");
    let running = |old: Term<'g>, new: Term<'g>, place| {
        (old * momentum + new * (1.0 - momentum)).reshape(&[channels]).cast(site.input(place).dtype())
    };
    let y = (batch.y * scale + bias).reshape(&given.shape());
    Ok(vec![y, running(mean, batch.mean, 3), running(variance, batch.variance, 4)])
}

fn dropout<'g>(site: &Site<'g, '_>) -> Outputs<'g> {
    let (x, graph) = (site.x(), site.graph);
    let ratio = site.number(1, Reals)?.map_or(0.5, Number::real);
    if site.number(2, Ordered)?.is_none_or(|training| training.real() == 0.0) || ratio == 0.0 {
        return Ok(vec![x, graph.scalar(Dtype::Bool, 1).expand(&x.shape())]);
    }
    if !(0.0..1.0).contains(&ratio) {
        bail!(Argument, "ratio is {ratio}, but must be at least 0 and below 1");
    }
    let seed = graph.apply(Primitive::Seed(site.optional_int("seed")), &[], Description::new(Dtype::Uint64, &[]));
    let mask = seed.zip(Function::Random, graph.positions(&x.shape())).at_least(ratio);
    Ok(vec![(x.widened() * (1.0 / (1.0 - ratio))).cast(x.dtype()).when(mask, 0), mask])
}
