//! What runs in place of the nodes that `patterns.rs` has recognised.
//!
//! Shapes are symbolic at load, so whether a pattern means what it seems to is settled here, on each run's tensors.

use crate::device::Wait;
use crate::dtype::Dtype;
use crate::error::Result;
use crate::interpreter::eager::{Channel, Tensor};
use crate::interpreter::ops::Op;

pub(super) struct FusedNodes {
    pub op: Op,
    /// The greatest rank of the constants that were read as numbers. They must not have added axes to the first input.
    pub min_rank: usize,
    /// The types that the nodes cast to, or that their constants have. The first input must have them all.
    pub dtypes: Vec<Dtype>,
    /// The axes that the nodes reduce, which must all be the last.
    pub axes: Vec<i64>,
    pub operands: Operands,
}

pub(super) enum Operands {
    /// They are the operator's, of any shape.
    Any,
    /// `x`, and then vectors as long as its rows.
    Rows,
    /// The operands of `DynamicQuantizeMatMul`.
    Quantized,
    /// `q`, the transpose of `k`, `v`, and then the terms that are added to the scores.
    Attention(Box<AttentionOps>),
}

pub(super) struct AttentionOps {
    pub add: Op,
    /// These give operands of rank 3 a batch axis, and take it from the result.
    pub unsqueeze: Op,
    pub squeeze: Op,
    pub transpose: Op,
}

/// Whether a tensor of one shape can be expanded to another.
fn broadcasts(from: &[i64], to: &[i64]) -> bool {
    from.len() <= to.len() && from.iter().rev().zip(to.iter().rev()).all(|(from, to)| from == to || *from == 1)
}

impl FusedNodes {
    /// The result, or `None` if the original nodes must run.
    pub fn apply(&self, channel: &Channel, inputs: &[Option<&Tensor>], wait: &Wait<'_>) -> Result<Option<Tensor>> {
        let Some(x) = inputs[0].map(Tensor::description) else { return Ok(None) };
        let (rank, given) = (x.shape.len(), || inputs.iter().flatten().map(|input| input.description()));
        let is_uniform = given().all(|input| input.dtype == x.dtype);
        if rank < self.min_rank
            || !x.dtype.is_real()
            || self.dtypes.iter().any(|&dtype| dtype != x.dtype)
            || self.axes.iter().any(|&axis| axis != -1 && axis != rank as i64 - 1)
        {
            return Ok(None);
        }
        let suits = match &self.operands {
            Operands::Any => is_uniform,
            Operands::Rows => {
                let row = &x.shape[rank.saturating_sub(1)..];
                is_uniform && rank > 0 && given().skip(1).all(|it| it.shape.is_empty() || it.shape[..] == *row)
            }
            Operands::Quantized => {
                let weights = &given().nth(1).expect("the weights are given").shape;
                rank > 1 && weights.len() == 2 && given().skip(2).all(|it| broadcasts(&it.shape, &weights[1..]))
            }
            Operands::Attention(ops) if is_uniform => {
                return self.attend(ops, channel, &Vec::from_iter(inputs.iter().flatten().copied()), wait);
            }
            Operands::Attention(_) => false,
        };
        if suits { Ok(channel.apply_within(&self.op, inputs.iter().copied(), 1, wait)?.next()) } else { Ok(None) }
    }

    fn attend(
        &self,
        ops: &AttentionOps,
        channel: &Channel,
        inputs: &[&Tensor],
        wait: &Wait<'_>,
    ) -> Result<Option<Tensor>> {
        let (terms, [q, k, v]) = (&inputs[3..], [0, 1, 2].map(|index| &inputs[index].description().shape[..]));
        let (rank @ 3..=4, true) = (q.len(), q.len() == k.len() && q.len() == v.len()) else { return Ok(None) };
        let (lead, keys) = (rank - 2, k[rank - 1]);
        let scores = [&q[..=lead], &[keys]].concat();
        if (&q[..lead], &q[..lead], q[rank - 1], keys) != (&k[..lead], &v[..lead], k[lead], v[lead])
            || scores.contains(&0)
            || !terms.iter().all(|term| broadcasts(&term.description().shape, &scores))
        {
            return Ok(None);
        }
        let apply = |op: &Op, inputs: &[&Tensor]| channel.apply_one(op, inputs, wait);
        let with_batch = |x: &Tensor| if rank == 3 { apply(&ops.unsqueeze, &[x]) } else { Ok(x.clone()) };
        let mut operands =
            vec![with_batch(inputs[0])?, apply(&ops.transpose, &[&with_batch(inputs[1])?])?, with_batch(inputs[2])?];
        if let Some((&first, others)) = terms.split_first() {
            operands.push(others.iter().try_fold(first.clone(), |sum, term| apply(&ops.add, &[&sum, term]))?);
        }
        let y = apply(&self.op, &Vec::from_iter(&operands))?;
        if rank == 3 { apply(&ops.squeeze, &[&y]) } else { Ok(y) }.map(Some)
    }
}
