//! The optimisers of ONNX's training domain, and AdamW.
//!
//! Each takes the learning rate `R`, the step `T`, and then lists of equal length: the weights, their gradients, and
//! each kind of state. It gives the lists of new weights and new state.

use stoker_kernels::{Float, Function, Fused, Optimizer};

use crate::error::bail;
use crate::interpreter::ops::attributes::Attribute;
use crate::interpreter::ops::attributes::AttributeType::{self, Choice, Required};
use crate::interpreter::ops::context::OpContext;
use crate::interpreter::ops::graph::{Var, fused_list};
use crate::interpreter::ops::op_def::{OpDef, Outputs};
use crate::interpreter::ops::type_constraint::TypeConstraint::{Numbers, Reals};

const INPUTS: &str = "@R @T @inputs*";
const fn float(name: &'static str, default: f64) -> Attribute {
    (name, AttributeType::Float(Some(default)))
}
const NEEDED: AttributeType = Required(&AttributeType::Float(None));
const DECAY: Attribute = float("norm_coefficient", 0.0);
const EPSILON: Attribute = float("epsilon", 1e-6);
const ALPHA: Attribute = float("alpha", 0.9);
const BETA: Attribute = float("beta", 0.999);

pub(super) static OPERATORS: &[OpDef] = &[
    OpDef::new("Momentum", INPUTS, Reals, momentum)
        .replaceable()
        .with_attributes(&[("alpha", NEEDED), float("beta", 1.0), ("mode", Choice(&["standard", "nesterov"])), DECAY])
        .with_direct_kernel(),
    OpDef::new("Adagrad", INPUTS, Reals, adagrad)
        .replaceable()
        .with_attributes(&[float("decay_factor", 0.0), EPSILON, DECAY])
        .with_direct_kernel(),
    OpDef::new("Adam", INPUTS, Reals, adam)
        .replaceable()
        .with_attributes(&[ALPHA, BETA, EPSILON, DECAY, float("norm_coefficient_post", 0.0)])
        .with_direct_kernel(),
    OpDef::new("AdamW", INPUTS, Reals, adam_w)
        .replaceable()
        .with_attributes(&[ALPHA, BETA, float("epsilon", 1e-8), float("weight_decay", 0.01)])
        .with_direct_kernel(),
];

fn attribute(ctx: &OpContext<'_, '_>, name: &str) -> Float {
    Float::new(ctx.optional_float(name).unwrap_or(0.0))
}

fn momentum<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (decay, alpha) = (attribute(ctx, "norm_coefficient"), attribute(ctx, "alpha"));
    let formula = Optimizer::Momentum { decay, alpha, nesterov: ctx.choice("mode") == "nesterov" };
    update_all(ctx, formula, |rate, step| vec![rate, rate.scalar(ctx.float("beta")).where_(step.greater(0), 1)])
}

fn adagrad<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    update_all(ctx, Optimizer::Adagrad { decay: attribute(ctx, "norm_coefficient") }, |rate, step| {
        vec![rate / (step * ctx.float("decay_factor") + 1), rate.scalar(ctx.float("epsilon"))]
    })
}

fn adam_formula(ctx: &OpContext<'_, '_>) -> Optimizer {
    let [decay, alpha, beta] = ["norm_coefficient", "alpha", "beta"].map(|name| attribute(ctx, name));
    Optimizer::Adam { decay, alpha, beta }
}

/// The bias corrections `1 - alpha^T` and `sqrt(1 - beta^T)`. Both are 1 at step 0.
fn corrections<'g>(ctx: &OpContext<'g, '_>, step: Var<'g>) -> [Var<'g>; 2] {
    let remaining = |name| step.scalar(ctx.float(name)).binary(Function::Pow, step);
    let [first, second] = ["alpha", "beta"].map(|name| (step.scalar(1) - remaining(name)).where_(step.greater(0), 1));
    [first, second.unary(Function::Sqrt)]
}

fn adam<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    update_all(ctx, adam_formula(ctx), |rate, step| {
        let ([first, second], keep) = (corrections(ctx, step), 1.0 - ctx.float("norm_coefficient_post"));
        vec![(rate * second / first).scaled(keep), rate.scalar(ctx.float("epsilon")), rate.scalar(keep)]
    })
}

fn adam_w<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    update_all(ctx, adam_formula(ctx), |rate, step| {
        let [first, second] = corrections(ctx, step);
        vec![rate * second / first, second * ctx.float("epsilon"), rate.scalar(1) - rate * ctx.float("weight_decay")]
    })
}

/// One tensor's update, as [`Optimizer`] describes it.
fn update<'g>(formula: Optimizer, inputs: &[Var<'g>]) -> Vec<Var<'g>> {
    let number = |value: Float| f64::from(value.get());
    let regularized = |decay| if number(decay) == 0.0 { inputs[1] } else { inputs[0] * number(decay) + inputs[1] };
    match (formula, inputs) {
        (Optimizer::Momentum { decay, alpha, nesterov }, &[x, _, v, rate, beta]) => {
            let g = regularized(decay);
            let v = v * number(alpha) + g * beta;
            vec![x - if nesterov { g + v * number(alpha) } else { v } * rate, v]
        }
        (Optimizer::Adagrad { decay }, &[x, _, h, rate, epsilon]) => {
            let g = regularized(decay);
            let h = h + g * g;
            vec![x - g * rate / (h.unary(Function::Sqrt) + epsilon), h]
        }
        (Optimizer::Adam { decay, alpha, beta }, &[x, _, v, h, rate, epsilon, keep]) => {
            let (g, alpha, beta) = (regularized(decay), number(alpha), number(beta));
            let (v, h) = (v * alpha + g * (1.0 - alpha), h * beta + g * g * (1.0 - beta));
            vec![x * keep - v * rate / (h.unary(Function::Sqrt) + epsilon), v, h]
        }
        _ => unreachable!("each formula is given its own inputs"),
    }
}

/// `numbers` computes the formula's single numbers from `R` and `T`. Each output keeps the type of its input, except
/// that 16-bit state becomes `float32`, since the squares of ordinary gradients underflow in 16 bits.
fn update_all<'g>(
    ctx: &OpContext<'g, '_>,
    formula: Optimizer,
    numbers: impl Fn(Var<'g>, Var<'g>) -> Vec<Var<'g>>,
) -> Outputs<'g> {
    let (lists, given) = (if matches!(formula, Optimizer::Adam { .. }) { 4 } else { 3 }, ctx.inputs.len() - 2);
    if given % lists != 0 {
        bail!(Argument, "after R and T it takes {lists} lists of equal length, but was given {given} tensors");
    }
    let single = |index, types| ctx.scalar_input(index).and(ctx.input_of_type(index, types)).map(|it| it.reshape(&[]));
    let (rate, step, count) = (single(0, Reals)?, single(1, Numbers)?, given / lists);
    let (mut outputs, mut known) = (vec![rate; given - count], Vec::<Vec<Var<'g>>>::new());
    for tensor in 0..count {
        let olds = (0..lists).map(|list| ctx.input_of_type(2 + list * count + tensor, Reals));
        let olds = olds.collect::<Result<Vec<_>, _>>()?;
        let shape = olds[0].shape();
        if let Some(other) = olds.iter().find(|old| !old.broadcasts_to(&shape)) {
            let [weights, other] = [olds[0], *other].map(Var::description);
            bail!(Argument, "weight {tensor} is {weights}, but its gradient or state is {other}");
        }
        let dtype = olds.iter().try_fold(olds[0].widened().dtype(), |dtype, old| dtype.promote(old.dtype()))?;
        ctx.graph.check()?;
        let index = known.iter().position(|numbers| numbers[0].dtype() == dtype).unwrap_or_else(|| {
            known.push(numbers(rate.cast(dtype), step.cast(dtype)));
            known.len() - 1
        });
        let inputs = olds.iter().map(|old| old.cast(dtype).expand(&shape)).chain(known[index].iter().copied());
        let news = fused_list(Fused::Update(formula), &Vec::from_iter(inputs), |inputs| update(formula, inputs));
        for (list, new) in news.into_iter().enumerate() {
            let like = if list == 0 { olds[0] } else { olds[list + 1].widened() };
            outputs[list * count + tensor] = new.cast(like.dtype());
        }
    }
    Ok(outputs)
}
