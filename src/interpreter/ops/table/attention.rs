//! Attention and rotary position embedding. Both work on `[batch, heads, sequence, size]`.

use stoker_kernels::{Attention, Float, Function, Fused, Reduction};

use super::softmax::softmax;
use crate::dtype::Dtype;
use crate::error::{Result, bail};
use crate::interpreter::ops::SliceSpec;
use crate::interpreter::ops::attributes::AttributeType::{self, Flag, Int, Type};
use crate::interpreter::ops::autodiff::pull_back;
use crate::interpreter::ops::context::OpContext;
use crate::interpreter::ops::graph::{Var, fused, fused_list};
use crate::interpreter::ops::math::broadcast;
use crate::interpreter::ops::op_def::{OpDef, Outputs};
use crate::interpreter::ops::type_constraint::TypeConstraint::{Ordered, Reals};

pub(super) static OPERATORS: &[OpDef] = &[
    OpDef::new("Attention", "Q K V @attn_mask? past_key? past_value? @nonpad_kv_seqlen?", Reals, attention)
        .replaceable()
        .with_attributes(&[
            ("is_causal", Flag(false)),
            ("kv_num_heads", Int(None)),
            ("q_num_heads", Int(None)),
            ("qk_matmul_output_mode", Int(Some(0))),
            ("scale", AttributeType::Float(None)),
            ("softcap", AttributeType::Float(Some(0.0))),
            ("softmax_precision", Type(None)),
        ])
        .with_direct_kernel(),
    OpDef::new("RotaryEmbedding", "X cos_cache sin_cache @position_ids?", Reals, rotary_embedding)
        .replaceable()
        .with_attributes(&[
            ("interleaved", Flag(false)),
            ("num_heads", Int(None)),
            ("rotary_embedding_dim", Int(Some(0))),
        ])
        .with_direct_kernel(),
];

/// Swaps the heads and the sequence.
const SWAP: [usize; 4] = [0, 2, 1, 3];

/// An input of rank 4, or one of `[batch, sequence, heads * size]`, whose heads the attribute counts.
fn split_heads<'g>(ctx: &OpContext<'g, '_>, index: usize, attribute: &str) -> Result<Var<'g>> {
    let (x, name) = (ctx.input(index), ctx.signature.input_name(index));
    match (&x.shape()[..], ctx.optional_int(attribute)) {
        ([_, _, _, _], _) => Ok(x),
        (&[batch, length, hidden], Some(heads @ 1..)) if hidden % heads == 0 => {
            Ok(x.reshape(&[batch, length, heads, hidden / heads]).transpose(&SWAP))
        }
        ([_, _, _], None) => bail!(Argument, "{name} is {}, so {attribute} must be given", x.description()),
        ([_, _, _], _) => bail!(Argument, "{name} is {}, so {attribute} must divide its last axis", x.description()),
        _ => bail!(Argument, "{name} is {}, but must have rank 3 or 4", x.description()),
    }
}

/// Gives a result the rank of the first input.
fn join_heads<'g>(ctx: &OpContext<'g, '_>, y: Var<'g>) -> Var<'g> {
    let shape = y.shape();
    if ctx.x().rank() == 4 { y } else { y.transpose(&SWAP).reshape(&[shape[0], shape[2], shape[1] * shape[3]]) }
}

/// Appends new keys or values to the past ones, input `index`.
fn append<'g>(ctx: &OpContext<'g, '_>, index: usize, new: Var<'g>, past_length: i64) -> Result<Var<'g>> {
    let Some(past) = ctx.input_with_shape(index, &new.shape_with(2, past_length))? else { return Ok(new) };
    Ok(Var::concat(&[past, new], 2))
}

/// What the mask and the lengths add to scores of this shape.
fn bias<'g>(ctx: &OpContext<'g, '_>, shape: &[i64], dtype: Dtype) -> Result<Option<Var<'g>>> {
    let (zero, keys) = (ctx.graph.scalar(dtype, 0), shape[3]);
    let from_mask = |mask: Var<'g>| {
        let mask = if mask.dtype() == Dtype::Bool { zero.where_(mask, f64::NEG_INFINITY) } else { mask.cast(dtype) };
        // A mask that is too short hides the remaining keys, unless it broadcasts.
        let mut amounts = vec![(0, 0); mask.rank()];
        if let Some(&length) = mask.shape().last().filter(|&&length| length != 1 && length < keys) {
            amounts[mask.rank() - 1].1 = keys - length;
        }
        mask.pad(&amounts, f64::NEG_INFINITY)
    };
    let mask = ctx.inputs[3].map(|_| ctx.input_of_type(3, Ordered)).transpose()?.map(from_mask);
    mask.map(|mask| ctx.expanded(3, mask, shape)).transpose()?;
    let lengths = ctx.input_with_shape(6, &shape[..1])?.map(|_| ctx.indices(6)).transpose()?;
    let is_used = lengths.map(|lengths| ctx.graph.positions(&[keys]).less(lengths.along_axis(0, 4)));
    Ok(mask.into_iter().chain(is_used.map(from_mask)).reduce(|a, b| a + b).map(|bias| bias.expand(shape)))
}

/// The scores of `q, k, v[, bias]` at each stage: scaled, capped, masked, and as probabilities.
fn scores<'g>(inputs: &[Var<'g>], options: Attention) -> [Var<'g>; 4] {
    let (q, k, softcap) = (inputs[0], inputs[1], f64::from(options.softcap.get()));
    let product = by_groups(q, k.matrix_transpose()).scaled(options.scale.get().into());
    let capped = if softcap > 0.0 { (product / softcap).unary(Function::Tanh) * softcap } else { product };
    let mut masked = inputs.get(3).map_or(capped, |&bias| capped + bias);
    if let Some(offset) = options.causal_offset {
        masked = masked.masked_fill(masked.indices(3).greater(masked.indices(2) + offset as i64), f64::NEG_INFINITY);
    }
    if inputs.len() == 3 {
        return [product, capped, masked, softmax(masked, 3)];
    }
    let sees_nothing = masked.reduce(Reduction::Max, &[3]).equal(f64::NEG_INFINITY);
    [product, capped, masked, softmax(masked.masked_fill(sees_nothing, 0), 3).masked_fill(sees_nothing, 0)]
}

/// Multiplies each head of `a` by the head of `b` that its group shares.
fn by_groups<'g>(a: Var<'g>, b: Var<'g>) -> Var<'g> {
    let (shape, heads) = (a.shape(), b.shape()[1]);
    let stacked = a.reshape(&[shape[0], heads, shape[1] / heads * shape[2], shape[3]]);
    stacked.matmul(b).reshape(&a.shape_with(3, b.shape()[3]))
}

fn decomposed<'g>(inputs: &[Var<'g>], options: Attention) -> Var<'g> {
    by_groups(scores(inputs, options)[3], inputs[2])
}

fn attend<'g>(inputs: &[Var<'g>], options: Attention) -> Var<'g> {
    let y = fused_list(Fused::Attention(options), inputs, |inputs| vec![decomposed(inputs, options)])[0];
    y.with_rules(inputs, move |inputs, _, dy| {
        let mut gradients = fused_list(Fused::AttentionGradient(options), &[&[dy], inputs].concat(), |inputs| {
            pull_back(&inputs[1..4], inputs[0], || decomposed(&inputs[1..], options))
        });
        // The bias's gradient is as large as the scores, so a kernel would save nothing.
        if inputs.len() > 3 {
            gradients.extend(pull_back(&inputs[3..], dy, || decomposed(inputs, options)));
        }
        gradients
    })
}

fn attention<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let q = split_heads(ctx, 0, "q_num_heads")?;
    let (k, v) = (split_heads(ctx, 1, "kv_num_heads")?, split_heads(ctx, 2, "kv_num_heads")?);
    let (shape, keys) = (q.shape(), k.shape());
    if [keys[0], keys[3]] != [shape[0], shape[3]]
        || v.shape()[..3] != keys[..3]
        || shape[1].checked_rem(keys[1]) != Some(0)
    {
        let [q, k, v] = [q, k, v].map(Var::description);
        bail!(
            Argument,
            "as [batch, heads, sequence, size], Q is {q}, K is {k} and V is {v}, which do not fit each other"
        );
    }
    if ctx.inputs[4].is_some() != ctx.inputs[5].is_some() {
        bail!(Argument, "give both past_key and past_value, or neither");
    }
    let past = ctx.inputs[4].and_then(|past| past.shape().get(2).copied()).unwrap_or(0);
    let (k, v) = (append(ctx, 4, k, past)?, append(ctx, 5, v, past)?);
    let (dtype, stage) = (q.widened().dtype(), ctx.int("qk_matmul_output_mode"));
    let precision = ctx.dtype("softmax_precision").unwrap_or(dtype);
    Reals.check("softmax_precision", precision)?;
    if !(0..4).contains(&stage) {
        bail!(Argument, "qk_matmul_output_mode is {stage}, but must be from 0 to 3");
    }
    let dtype = dtype.promote(precision)?;
    let mut inputs = vec![q.cast(dtype), k.cast(dtype), v.cast(dtype)];
    inputs.extend(bias(ctx, &q.shape_with(3, k.shape()[2]), dtype)?);
    ctx.graph.check()?;
    let options = Attention {
        scale: Float::new(ctx.optional_float("scale").unwrap_or((shape[3].max(1) as f64).sqrt().recip())),
        softcap: Float::new(ctx.float("softcap")),
        causal_offset: ctx.flag("is_causal").then_some(past as usize),
    };
    let mut outputs = vec![join_heads(ctx, attend(&inputs, options).cast(q.dtype())), k, v];
    if ctx.output_count > 3 {
        outputs.push(scores(&inputs, options)[stage as usize].cast(q.dtype()));
    }
    Ok(outputs)
}

fn rotate_pairs<'g>([x, cos, sin]: [Var<'g>; 3], interleaved: bool) -> Var<'g> {
    let (shape, pairs) = (x.shape(), cos.shape()[3]);
    let (step, apart) = if interleaved { (2, 1) } else { (1, pairs) };
    let [first, second, rest] =
        [(0, step), (apart, step), (2 * pairs, 1)].map(|(at, by)| SliceSpec::along(4, 3, at, by));
    let (a, b) = (x.slice(first.clone(), &cos.shape()), x.slice(second.clone(), &cos.shape()));
    let kept = x.slice(rest.clone(), &x.shape_with(3, shape[3] - 2 * pairs));
    Var::assemble(vec![(cos * a - sin * b, first), (sin * a + cos * b, second), (kept, rest)], &shape)
}

fn rotate(inputs: [Var<'_>; 3], interleaved: bool) -> Var<'_> {
    fused(Fused::Rotate { interleaved }, inputs, |inputs| [rotate_pairs(inputs, interleaved)])[0]
}

fn rotary_embedding<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (x, interleaved) = (split_heads(ctx, 0, "num_heads")?, ctx.flag("interleaved"));
    let shape = x.shape();
    let rotated = Some(ctx.int("rotary_embedding_dim")).filter(|&count| count != 0).unwrap_or(shape[3]);
    if !(0..=shape[3]).contains(&rotated) || rotated % 2 != 0 {
        bail!(Argument, "{rotated} elements of heads of {} cannot be rotated in pairs", shape[3]);
    }
    let angles = |index: usize| {
        let (mut cache, rank) = (ctx.input(index), if ctx.inputs[3].is_some() { 2 } else { 3 });
        if cache.rank() != rank || cache.shape()[rank - 1] != rotated / 2 {
            let (name, cache, pairs) = (ctx.signature.input_name(index), cache.description(), rotated / 2);
            bail!(Argument, "{name} is {cache}, but must have rank {rank} and a last axis of {pairs}");
        }
        if ctx.inputs[3].is_some() {
            let positions = ctx.indices(3)?;
            let rows = cache.gather(0, positions.along_axis(0, 2), false);
            cache = rows.reshape(&[&broadcast(ctx.graph, &positions.shape(), &[1, 1])[..], &[rotated / 2]].concat());
        }
        let each_position = cache.widened().expand(&[shape[0], shape[2], rotated / 2]);
        ctx.graph.check()?;
        Ok(each_position.reshape(&[shape[0], 1, shape[2], rotated / 2]).expand(&x.shape_with(3, rotated / 2)))
    };
    let inputs = [x.widened(), angles(1)?, angles(2)?];
    let y = rotate(inputs, interleaved).with_rules(&inputs, move |inputs, _, dy| {
        let (x, cos, sin) = (inputs[0], inputs[1], inputs[2]);
        let of_angles = pull_back(&[cos, sin], dy, || rotate_pairs([x, cos, sin], interleaved));
        // Every head has the same angles, so only one head's are negated.
        let reversed = (-sin.narrow(1, 0, sin.shape()[1].min(1))).expand(&sin.shape());
        [vec![rotate([dy, cos, reversed], interleaved)], of_angles].concat()
    });
    Ok(vec![join_heads(ctx, y.cast(x.dtype()))])
}
