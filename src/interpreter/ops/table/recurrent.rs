//! Recurrent layers and linear attention, which are unrolled along the sequence.

use serde_json::json;
use stoker_kernels::{Cell, Fused};

use super::compose::Builtin;
use crate::dtype::Dtype;
use crate::error::{Result, bail};
use crate::interpreter::ops::Node;
use crate::interpreter::ops::attributes::Attribute;
use crate::interpreter::ops::attributes::AttributeType::{Choice, Choices, Flag, Float, Floats, Int, Required};
use crate::interpreter::ops::context::OpContext;
use crate::interpreter::ops::graph::{Var, fused_list};
use crate::interpreter::ops::op_def::{OpDef, Outputs};
use crate::interpreter::ops::type_constraint::TypeConstraint::Reals;

const MAX_STEPS: i64 = 1 << 16;
/// A sequence is cut into chunks of so many steps, and those into steps. That keeps the gradients of the slices short,
/// and lets all whole chunks share one decomposition.
const CHUNK: i64 = 16;

const ACTIVATIONS: Attribute = (
    "activations",
    Choices(&[
        "Relu",
        "Tanh",
        "Sigmoid",
        "Affine",
        "LeakyRelu",
        "ThresholdedRelu",
        "ScaledTanh",
        "HardSigmoid",
        "Elu",
        "Softsign",
        "Softplus",
    ]),
);
const ALPHAS: Attribute = ("activation_alpha", Floats);
const BETAS: Attribute = ("activation_beta", Floats);
const CLIP: Attribute = ("clip", Float(None));
const DIRECTION: Attribute = ("direction", Choice(&["forward", "reverse", "bidirectional"]));
const HIDDEN_SIZE: Attribute = ("hidden_size", Int(None));
const LAYOUT: Attribute = ("layout", Flag(false));

pub(super) static OPERATORS: &[OpDef] = &[
    OpDef::new("RNN", "X W R B? @sequence_lens? initial_h?", Reals, |ctx| layer(ctx, None))
        .replaceable()
        .with_attributes(&[ACTIVATIONS, ALPHAS, BETAS, CLIP, DIRECTION, HIDDEN_SIZE, LAYOUT]),
    OpDef::new("GRU", "X W R B? @sequence_lens? initial_h?", Reals, |ctx| layer(ctx, Some(Cell::Gru)))
        .replaceable()
        .with_attributes(&[
            ACTIVATIONS,
            ALPHAS,
            BETAS,
            CLIP,
            DIRECTION,
            HIDDEN_SIZE,
            LAYOUT,
            ("linear_before_reset", Flag(false)),
        ])
        .with_direct_kernel(),
    OpDef::new("LSTM", "X W R B? @sequence_lens? initial_h? initial_c? P?", Reals, |ctx| layer(ctx, Some(Cell::Lstm)))
        .replaceable()
        .with_attributes(&[
            ACTIVATIONS,
            ALPHAS,
            BETAS,
            CLIP,
            DIRECTION,
            HIDDEN_SIZE,
            LAYOUT,
            ("input_forget", Flag(false)),
        ])
        .with_direct_kernel(),
    OpDef::new("LinearAttention", "query key value @past_state? decay? beta?", Reals, linear_attention)
        .replaceable()
        .with_attributes(&[
            ("chunk_size", Int(Some(64))),
            ("kv_num_heads", Required(&Int(None))),
            ("q_num_heads", Required(&Int(None))),
            ("scale", Float(Some(0.0))),
            ("update_rule", Choice(&["gated_delta", "linear", "gated", "delta"])),
            ("v_num_heads", Int(Some(0))),
        ]),
];

/// Cuts `sequences` along their first axis, which is not empty, into parts of `length`. `body` takes those parts and
/// the states, and returns a part of the output and the new states. So does this, for the whole.
fn scan<'g>(
    sequences: &[Var<'g>],
    states: &[Var<'g>],
    (length, reverse): (i64, bool),
    mut body: impl FnMut(&[Var<'g>], &[Var<'g>]) -> Vec<Var<'g>>,
) -> Vec<Var<'g>> {
    let (steps, mut states, mut outputs) = (sequences[0].shape()[0], states.to_vec(), Vec::new());
    for done in (0..steps).step_by(length as usize) {
        let length = length.min(steps - done);
        let start = if reverse { steps - done - length } else { done };
        states = body(&Vec::from_iter(sequences.iter().map(|it| it.narrow(0, start, length))), &states);
        outputs.push(states.remove(0));
    }
    if reverse {
        outputs.reverse();
    }
    [vec![Var::concat(&outputs, 0)], states].concat()
}

fn check_steps(steps: i64) -> Result<()> {
    if steps > MAX_STEPS {
        bail!(Limit, "the sequence has {steps} steps, but the most is {MAX_STEPS}; split it, and pass the state on");
    }
    Ok(())
}

enum Activation {
    Affine([f64; 2]),
    ScaledTanh([f64; 2]),
    Builtin(Builtin),
}

impl Activation {
    /// Each takes the next alpha and the next beta only if it has such a parameter.
    fn all(ctx: &OpContext<'_, '_>, names: &[&str]) -> Result<Vec<Self>> {
        let [mut alphas, mut betas] = [ALPHAS, BETAS].map(|(name, _)| ctx.floats(name).unwrap_or_default().into_iter());
        let activation = |&name: &&str| {
            let attributes = match name {
                "Affine" => return Ok(Self::Affine([alphas.next().unwrap_or(1.0), betas.next().unwrap_or(0.0)])),
                "ScaledTanh" => return Ok(Self::ScaledTanh([alphas.next(), betas.next()].map(|it| it.unwrap_or(1.0)))),
                "HardSigmoid" => json!({"alpha": alphas.next(), "beta": betas.next()}),
                "LeakyRelu" | "ThresholdedRelu" | "Elu" => json!({"alpha": alphas.next()}),
                _ => json!({}),
            };
            Builtin::new(name, attributes).map(Self::Builtin)
        };
        names.iter().map(activation).collect()
    }

    fn apply<'g>(&self, x: Var<'g>) -> Var<'g> {
        match *self {
            Self::Affine([alpha, beta]) => x * alpha + beta,
            Self::ScaledTanh([alpha, beta]) => (x * beta).unary(stoker_kernels::Function::Tanh) * alpha,
            Self::Builtin(ref operator) => operator.apply(&[x]),
        }
    }
}

/// One direction of a layer. Without a cell, it is a plain RNN.
struct Direction<'a> {
    cell: Option<Cell>,
    reverse: bool,
    activations: &'a [Activation],
    clip: Option<f64>,
    /// An LSTM's `input_forget`, or a GRU's `linear_before_reset`.
    is_variant: bool,
}

impl Direction<'_> {
    /// The new states. `x` has been through the input weights. `extra` is an LSTM's peepholes, or a GRU's last bias.
    fn step<'g>(&self, x: Var<'g>, r: Var<'g>, states: &[Var<'g>], extra: Option<Var<'g>>) -> Vec<Var<'g>> {
        let (h, size) = (states[0], r.shape()[1]);
        let gate = |all: Var<'g>, index: i64| all.narrow(all.rank() - 1, index * size, size);
        let activate =
            |index: usize, x: Var<'g>| self.activations[index].apply(self.clip.map_or(x, |it| x.max(-it).min(it)));
        let through =
            |h: Var<'g>, first: i64, count: i64| h.matmul(r.narrow(0, first * size, count * size).matrix_transpose());
        match self.cell {
            None => vec![activate(0, x + through(h, 0, 1))],
            Some(Cell::Gru) => {
                let products = through(h, 0, if self.is_variant { 3 } else { 2 });
                let [update, reset] = [0, 1].map(|index| activate(0, gate(x, index) + gate(products, index)));
                let biased = |product: Var<'g>| extra.map_or(product, |bias| product + bias);
                let recurrent =
                    if self.is_variant { reset * biased(gate(products, 2)) } else { biased(through(reset * h, 2, 1)) };
                let new = activate(1, gate(x, 2) + recurrent);
                vec![new + update * (h - new)]
            }
            Some(Cell::Lstm) => {
                let (sums, c) = (x + through(h, 0, 4), states[1]);
                let open = |index, c| {
                    activate(0, extra.map_or(gate(sums, index), |it| gate(sums, index) + gate(it, index) * c))
                };
                let input = open(0, c);
                let forget = if self.is_variant { input.scalar(1) - input } else { open(2, c) };
                let c = forget * c + input * activate(1, gate(sums, 3));
                vec![open(1, c) * self.activations[2].apply(c), c]
            }
        }
    }

    /// Takes `x` and `is_active`, and returns `y` and the states, as [`Fused::Recurrent`] describes them.
    fn steps<'g>(&self, sequences: &[Var<'g>], r: Var<'g>, states: &[Var<'g>], extra: Option<Var<'g>>) -> Vec<Var<'g>> {
        scan(sequences, states, (1, self.reverse), |now, old| {
            let (new, is_active) = (self.step(now[0].squeeze(&[0]), r, old, extra), now[1].squeeze(&[0]));
            let states = Vec::from_iter(new.iter().zip(old).map(|(new, &old)| new.where_(is_active, old)));
            [vec![with_first_axis(states[0])], states].concat()
        })
    }

    /// As `steps`, by a fused primitive for each chunk.
    fn fused_steps<'g>(
        &self,
        cell: Cell,
        sequences: &[Var<'g>],
        r: Var<'g>,
        states: &[Var<'g>],
        bias: Option<Var<'g>>,
    ) -> Vec<Var<'g>> {
        let mut first: Option<Vec<Var<'g>>> = None;
        scan(sequences, states, (CHUNK, self.reverse), |chunk, states| {
            let inputs = [&[chunk[0], r, chunk[1]], states, bias.as_slice()].concat();
            if let Some(first) = first.as_ref().filter(|_| chunk[0].shape()[0] == CHUNK) {
                return repeated(first, &inputs);
            }
            let outputs = fused_list(Fused::Recurrent { cell, reverse: self.reverse }, &inputs, |inputs| {
                let (states, bias) = inputs[3..].split_at(states.len());
                self.steps(&[inputs[0], inputs[2]], inputs[1], states, bias.first().copied())
            });
            first.insert(outputs).clone()
        })
    }
}

/// Applies the fused primitive that gave `outputs` to other inputs of the same descriptions.
fn repeated<'g>(outputs: &[Var<'g>], inputs: &[Var<'g>]) -> Vec<Var<'g>> {
    let graph = inputs[0].graph;
    let Some(Node::Fused { primitive, decomposition, .. }) = graph.producer(outputs[0].id) else {
        unreachable!("a fused primitive gave the outputs")
    };
    let outputs = Vec::from_iter(outputs.iter().map(|output| graph.new_var(output.description())));
    let ids = |vars: &[Var<'_>]| vars.iter().map(|var| var.id).collect();
    graph.push(Node::Fused { primitive, decomposition, inputs: ids(inputs), outputs: ids(&outputs) });
    outputs
}

fn with_first_axis(x: Var<'_>) -> Var<'_> {
    x.reshape(&[&[1], &x.shape()[..]].concat())
}

/// Each sample's length, as `[batch, 1]`. One that is out of range fails as an index does.
fn lengths<'g>(ctx: &OpContext<'g, '_>, steps: i64, batch: i64) -> Result<Option<Var<'g>>> {
    let given = ctx.input_with_shape(4, &[batch])?.map(|_| ctx.indices(4)).transpose()?;
    let checked =
        |it: Var<'g>| ctx.graph.positions(&[steps + 1]).gather(0, it.masked_fill(it.less(0), steps + 1), false);
    Ok(given.map(|lengths| checked(lengths).along_axis(0, 2)))
}

fn layer<'g>(ctx: &OpContext<'g, '_>, cell: Option<Cell>) -> Outputs<'g> {
    let (gates, state_count, defaults): (i64, usize, &[&str]) = match cell {
        None => (1, 1, &["Tanh"]),
        Some(Cell::Gru) => (3, 1, &["Sigmoid", "Tanh"]),
        Some(Cell::Lstm) => (4, 2, &["Sigmoid", "Tanh", "Tanh"]),
    };
    if ctx.x().rank() != 3 || ctx.input(2).rank() != 3 {
        bail!(
            Argument,
            "X is {} and R is {}, but both must have rank 3",
            ctx.x().description(),
            ctx.input(2).description()
        );
    }
    let swapped = |x: Var<'g>| if ctx.flag("layout") { x.move_axis(1, 0) } else { x };
    let (x, size) = (swapped(ctx.x()), ctx.input(2).shape()[2]);
    let [steps, batch, features] = [0, 1, 2].map(|axis| x.shape()[axis]);
    let (count, width) = (if ctx.choice("direction") == "bidirectional" { 2 } else { 1 }, gates * size);
    if let Some(stated) = ctx.optional_int("hidden_size").filter(|&stated| stated != size) {
        bail!(Argument, "hidden_size is {stated}, but R is {}", ctx.input(2).description());
    }
    check_steps(steps)?;
    ctx.input_with_shape(1, &[count, width, features])?;
    ctx.input_with_shape(2, &[count, width, size])?;
    let biases = ctx.input_with_shape(3, &[count, 2 * width])?;
    let peepholes = if state_count == 2 { ctx.input_with_shape(7, &[count, 3 * size])? } else { None };
    let zeros = x.scalar(0).expand(&[count, batch, size]);
    let initial = (5..5 + state_count)
        .map(|index| Ok(ctx.input_with_shape(index, &swapped(zeros).shape())?.map_or(zeros, swapped)));
    let (initial, lengths) = (initial.collect::<Result<Vec<_>>>()?, lengths(ctx, steps, batch)?);
    let names = ctx.choices("activations").unwrap_or(defaults.repeat(count as usize));
    // An RNN's default has two items, whatever its direction.
    if names.len() != defaults.len() * count as usize && (cell, names.len()) != (None, 2) {
        bail!(Argument, "activations is {names:?}, but must have {} for each direction", defaults.len());
    }
    let (activations, clip) = (Activation::all(ctx, &names)?, ctx.optional_float("clip"));
    if let Some(clip) = clip.filter(|clip| clip.is_nan() || *clip <= 0.0) {
        bail!(Argument, "clip is {clip}, but must be above 0");
    }
    let is_variant = ["input_forget", "linear_before_reset"].iter().any(|name| ctx.optional_int(name) == Some(1));
    let is_usual = names == defaults.repeat(count as usize) && clip.is_none() && peepholes.is_none();
    let fused_cell = cell.filter(|&cell| is_usual && is_variant == (cell == Cell::Gru));
    let ends = lengths.unwrap_or(ctx.graph.scalar(Dtype::Int64, steps).expand(&[batch, 1]));
    let is_active = ctx.graph.positions(&[steps, 1, 1]).less(ends);
    ctx.graph.check()?;

    let mut outputs = vec![Vec::new(); 1 + state_count];
    for (index, activations) in (0..count).zip(activations.chunks(defaults.len())) {
        let own = |all: Var<'g>| all.narrow(0, index, 1).squeeze(&[0]).widened();
        let (r, states) = (own(ctx.input(2)), Vec::from_iter(initial.iter().copied().map(own)));
        let mut projected =
            x.widened().reshape(&[steps * batch, features]).matmul(own(ctx.input(1)).matrix_transpose());
        // A GRU adds its last bias within each step.
        let held = if cell == Some(Cell::Gru) { size } else { 0 };
        if let Some(biases) = biases.map(own) {
            projected =
                projected + (biases.narrow(0, 0, width) + biases.narrow(0, width, width - held).pad(&[(0, held)], 0));
        }
        let last_bias = || biases.map_or(r.scalar(0).expand(&[size]), |it| own(it).narrow(0, 2 * width - size, size));
        let extra = if cell == Some(Cell::Gru) { Some(last_bias()) } else { peepholes.map(own) };
        let sequences = [projected.reshape(&[steps, batch, width]), is_active];
        ctx.graph.check()?;
        let direction = Direction {
            cell,
            reverse: index == 1 || ctx.choice("direction") == "reverse",
            activations,
            clip,
            is_variant,
        };
        let mut results = match fused_cell {
            _ if steps == 0 => [vec![r.scalar(0).expand(&[0, batch, size])], states].concat(),
            Some(cell) => direction.fused_steps(cell, &sequences, r, &states, extra),
            None => scan(&sequences, &states, (CHUNK, direction.reverse), |chunk, states| {
                direction.steps(chunk, r, states, extra)
            }),
        };
        if let Some(lengths) = lengths {
            results[0] = results[0].where_(is_active, 0);
            results[1..].iter_mut().for_each(|state| *state = state.where_(lengths.greater(0), 0));
        }
        outputs.iter_mut().zip(results).for_each(|(parts, result)| parts.push(with_first_axis(result.cast(x.dtype()))));
    }
    let y = Var::concat(&Vec::from_iter(outputs[0].iter().map(|part| part.move_axis(0, 1))), 1);
    let states = outputs[1..].iter().map(|parts| swapped(Var::concat(parts, 0)));
    Ok([if ctx.flag("layout") { y.move_axis(2, 0) } else { y }].into_iter().chain(states).collect())
}

fn linear_attention<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (q_heads, heads, rule) = (ctx.int("q_num_heads"), ctx.int("kv_num_heads"), ctx.choice("update_rule"));
    if heads < 1 || q_heads < 1 || q_heads % heads != 0 {
        bail!(Argument, "q_num_heads is {q_heads}, but must be a positive multiple of kv_num_heads, which is {heads}");
    }
    let (k_heads, heads) = match ctx.int("v_num_heads") {
        0 => (heads, heads),
        given if given > 0 && given % heads == 0 && q_heads == heads => (heads, given),
        given => {
            bail!(Argument, "v_num_heads is {given}, but must be a multiple of both other counts, which must be equal")
        }
    };
    let (batch, steps, size, value_size) = match (&ctx.x().shape()[..], &ctx.input(2).shape()[..]) {
        (&[batch, steps, q], &[_, _, v]) if q % q_heads == 0 && v % heads == 0 => {
            (batch, steps, q / q_heads, v / heads)
        }
        _ => {
            let [q, v] = [ctx.x(), ctx.input(2)].map(Var::description);
            bail!(Argument, "query is {q} and value is {v}, but each must be [batch, sequence, heads * size]")
        }
    };
    check_steps(steps)?;
    for (index, is_used) in [(4, rule.contains("gated")), (5, rule.contains("delta"))] {
        if ctx.inputs[index].is_some() != is_used {
            let (verb, name) = (if is_used { "needs" } else { "takes no" }, ctx.signature.input_name(index));
            bail!(Argument, "update_rule {rule:?} {verb} {name}");
        }
    }
    // Each sequence becomes `[steps, batch, heads, rows, columns]`, by the first of these shapes that fits it.
    let split = |index: usize, shapes: &[[i64; 3]]| -> Result<Var<'g>> {
        let (input, last) =
            (ctx.input(index), |shape: &[i64; 3]| shape[0].saturating_mul(shape[1]).saturating_mul(shape[2]));
        let shape = shapes.iter().find(|shape| input.shape().last() == Some(&last(shape))).unwrap_or(&shapes[0]);
        ctx.input_with_shape(index, &[batch, steps, last(shape)])?;
        Ok(input.widened().reshape(&[&[batch, steps], &shape[..]].concat()).move_axis(1, 0))
    };
    let repeated = |x: Var<'g>| {
        let (rows, copies) = (x.shape()[3], heads / k_heads);
        let each = x.reshape(&[steps, batch, k_heads, 1, rows * size]);
        each.expand(&each.shape_with(3, copies)).reshape(&[steps, batch, heads, rows, size])
    };
    let (queries, keeps_states) = (q_heads / k_heads, ctx.output_count > 2);
    let mut sequences = vec![
        repeated(split(0, &[[k_heads, queries, size]])?),
        repeated(split(1, &[[k_heads, 1, size]])?),
        split(2, &[[heads, 1, value_size]])?,
    ];
    let decay = ctx.inputs[4].map(|_| split(4, &[[heads, 1, 1], [heads, size, 1]])).transpose()?;
    let beta = ctx.inputs[5].map(|_| split(5, &[[heads, 1, 1], [1, 1, 1]])).transpose()?;
    sequences.extend(decay.map(Var::exp).into_iter().chain(beta));
    let shape = [batch, heads, size, value_size];
    let past = ctx.input_with_shape(3, &shape)?.map(|_| ctx.input_of_type(3, Reals)).transpose()?;
    let past = past.unwrap_or(ctx.x().scalar(0).expand(&shape));
    let output = ctx.x().scalar(0).expand(&[batch, steps, q_heads.max(heads).saturating_mul(value_size)]);
    ctx.graph.check()?;
    if steps == 0 {
        return Ok(vec![output, past, past.scalar(0).expand(&[batch, 0, heads, size, value_size])]);
    }
    let step = |now: &[Var<'g>], states: &[Var<'g>]| {
        let at = |index: usize| now[index].squeeze(&[0]);
        let state = if decay.is_some() { states[0] * at(3) } else { states[0] };
        let value = if beta.is_some() { at(now.len() - 1) * (at(2) - at(1).matmul(state)) } else { at(2) };
        let state = state + at(1).matrix_transpose() * value;
        // Each step's state, if it is wanted, travels as more rows of its output.
        let y = at(0).matmul(state);
        vec![with_first_axis(if keeps_states { Var::concat(&[y, state], 2) } else { y }), state]
    };
    let state = past.cast(sequences[0].dtype());
    let results = scan(&sequences, &[state], (CHUNK, false), |chunk, states| scan(chunk, states, (1, false), step));
    let scale = Some(ctx.float("scale")).filter(|&scale| scale != 0.0).unwrap_or((size.max(1) as f64).sqrt().recip());
    let rows = results[0].move_axis(0, 1);
    let y = rows.narrow(3, 0, queries).reshape(&output.shape()).scaled(scale);
    let mut outputs = vec![y.cast(output.dtype()), results[1].cast(past.dtype())];
    outputs.extend(keeps_states.then(|| rows.narrow(3, queries, size).cast(past.dtype())));
    Ok(outputs)
}
