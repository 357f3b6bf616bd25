//! Softmax and the losses.

use stoker_kernels::{Function, Fused, Reduction, RowFunction};

use crate::error::Result;
use crate::interpreter::ops::attributes::Attribute;
use crate::interpreter::ops::attributes::AttributeType::{Choice, Int};
use crate::interpreter::ops::context::OpContext;
use crate::interpreter::ops::graph::{Var, fused};
use crate::interpreter::ops::op_def::{OpDef, Outputs};
use crate::interpreter::ops::type_constraint::TypeConstraint::Reals;

const LAST_AXIS: Attribute = ("axis", Int(Some(-1)));
const OF_LOSS: &[Attribute] = &[("ignore_index", Int(None)), ("reduction", Choice(&["mean", "sum", "none"]))];

pub(super) static OPERATORS: &[OpDef] = &[
    OpDef::new("Softmax", "input", Reals, |ctx| Ok(vec![softmax(ctx.x(), ctx.axis()?)]))
        .with_attributes(&[LAST_AXIS])
        .widening()
        .with_direct_kernel(),
    OpDef::new("LogSoftmax", "input", Reals, |ctx| Ok(vec![log_softmax(ctx.x(), ctx.axis()?)]))
        .with_attributes(&[LAST_AXIS])
        .widening()
        .with_direct_kernel(),
    OpDef::new("SoftmaxCrossEntropyLoss", "scores @labels weights?", Reals, cross_entropy)
        .with_attributes(OF_LOSS)
        .records_outputs(2)
        .with_direct_kernel(),
    OpDef::new("NegativeLogLikelihoodLoss", "input @target weight?", Reals, |ctx| {
        Ok(vec![loss(ctx, ctx.x().widened(), |picked, _| picked)?])
    })
    .replaceable()
    .with_attributes(OF_LOSS),
];

fn rows<'g, const COUNT: usize>(
    function: RowFunction,
    axis: usize,
    inputs: [Var<'g>; COUNT],
    decomposition: impl for<'a> FnOnce([Var<'a>; COUNT]) -> Var<'a>,
) -> Var<'g> {
    fused(Fused::Rows(function, axis), inputs, |inputs| [decomposition(inputs)])[0]
}

/// Subtracts the maximum along `axis`. That does not change a softmax, and keeps its exponentials from overflowing.
fn subtract_max(x: Var<'_>, axis: usize) -> Var<'_> {
    x - x.reduce(Reduction::Max, &[axis])
}

pub(super) fn softmax(x: Var<'_>, axis: usize) -> Var<'_> {
    let y = rows(RowFunction::Softmax, axis, [x], |[x]| {
        let powers = subtract_max(x, axis).exp();
        powers / powers.sum(&[axis])
    });
    y.with_rule(x, move |_, y, dy| {
        rows(RowFunction::SoftmaxGradient, axis, [y, dy], |[y, dy]| y * (dy - (dy * y).sum(&[axis])))
    })
}

fn log_softmax(x: Var<'_>, axis: usize) -> Var<'_> {
    let y = rows(RowFunction::LogSoftmax, axis, [x], |[x]| {
        let shifted = subtract_max(x, axis);
        shifted - shifted.exp().sum(&[axis]).unary(Function::Log)
    });
    y.with_rule(x, move |_, y, dy| {
        rows(RowFunction::LogSoftmaxGradient, axis, [y, dy], |[y, dy]| dy - y.exp() * dy.sum(&[axis]))
    })
}

fn cross_entropy<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let scores = ctx.input_with_min_rank(0, 2)?.widened();
    let log_prob = log_softmax(scores, 1);
    let loss = loss(ctx, log_prob, |picked, labels| {
        let saved = (log_prob.id, labels.id);
        picked.with_rule(scores, move |x, _, dy| {
            let (log_prob, labels) = (x.graph.var(saved.0), x.graph.var(saved.1));
            rows(RowFunction::LogLikelihoodGradient, 1, [log_prob, labels, dy], |[y, labels, dy]| {
                (y.indices(1).equal(labels).cast(y.dtype()) - y.exp()) * dy
            })
        })
    })?;
    Ok(vec![loss, log_prob.cast(ctx.x().dtype())])
}

/// The negative log-likelihood. `with_rule` is given each sample's log-probability and its label.
fn loss<'g>(
    ctx: &OpContext<'g, '_>,
    log_prob: Var<'g>,
    with_rule: impl FnOnce(Var<'g>, Var<'g>) -> Var<'g>,
) -> Result<Var<'g>> {
    let (classes, shape) = (ctx.input_with_min_rank(0, 2)?.shape()[1], log_prob.shape_with(1, 1));
    let samples = [&shape[..1], &shape[2..]].concat();
    ctx.input_with_shape(1, &samples)?;
    let labels = ctx.indices(1)?.reshape(&shape);
    let ignored = ctx.optional_int("ignore_index").map(|index| labels.equal(index));
    let kept = |x: Var<'g>| ignored.map_or(x, |ignored| x.masked_fill(ignored, 0));
    let labels = kept(labels);
    // A negative label is an error, so it is moved out of range instead of counting from the end.
    let checked = labels.masked_fill(labels.less(0), classes);

    let picked = with_rule(log_prob.gather(1, checked, false), labels);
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
    Ok(loss.cast(ctx.x().dtype()))
}
