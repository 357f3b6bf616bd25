//! The operators on sequences and optionals.

use std::sync::Arc;

use serde_json::json;

use super::graph::{Node, SequenceOp};
use super::loops::extent;
use super::opsets::built_in;
use super::run::{Frame, Value};
use crate::dtype::Dtype;
use crate::error::{Result, bail};
use crate::interpreter::eager::Tensor;

/// The most parts of one `SplitToSequence`, which is the most outputs that an operator has.
const MAX_PARTS: i64 = 1 << 16;

impl Frame<'_> {
    fn sequence(&self, node: &Node) -> Result<Arc<Vec<Tensor>>> {
        match self.get(node.input(0))? {
            Value::Sequence(tensors) => Ok(tensors),
            other => bail!(Argument, "it needs a sequence, but has {}", other.kind_name()),
        }
    }

    /// The position that an input gives, below `end`. It counts from `length` if negative, and is the last if omitted.
    fn position(&self, node: &Node, input: usize, length: usize, end: usize) -> Result<usize> {
        let given = node.input(input).map(|id| self.integer(&self.tensor(Some(id))?)).transpose()?;
        let position = given.map_or(end as i64 - 1, |given| if given < 0 { given + length as i64 } else { given });
        if !(0..end as i64).contains(&position) {
            bail!(Argument, "position {} is out of range for a sequence of {length}", given.unwrap_or(-1));
        }
        Ok(position as usize)
    }

    pub fn run_on_sequences(&mut self, node: &Node, op: SequenceOp) -> Result<Vec<Value>> {
        let sequence = |tensors| Value::Sequence(Arc::new(tensors));
        Ok(vec![match op {
            SequenceOp::Construct => sequence(node.inputs.iter().map(|&id| self.tensor(id)).collect::<Result<_>>()?),
            SequenceOp::Insert => {
                let mut tensors = Arc::unwrap_or_clone(self.take_sequence(node)?);
                tensors.insert(self.position(node, 2, tensors.len(), tensors.len() + 1)?, self.tensor(node.input(1))?);
                sequence(tensors)
            }
            SequenceOp::Erase => {
                let mut tensors = Arc::unwrap_or_clone(self.take_sequence(node)?);
                tensors.remove(self.position(node, 1, tensors.len(), tensors.len())?);
                sequence(tensors)
            }
            SequenceOp::At => {
                let tensors = self.sequence(node)?;
                Value::Tensor(tensors[self.position(node, 1, tensors.len(), tensors.len())?].clone())
            }
            SequenceOp::Length => Value::Tensor(self.scalar(Dtype::Int64, self.sequence(node)?.len() as i64)?),
            SequenceOp::Split { axis, keeps_axis } => sequence(self.split(node, axis, keeps_axis)?),
            SequenceOp::Concat { axis, is_new_axis: true } => Value::Tensor(self.stack(&self.sequence(node)?, axis)?),
            SequenceOp::Concat { axis, .. } => {
                Value::Tensor(self.apply("Concat", json!({"axis": axis}), &Vec::from_iter(&*self.sequence(node)?))?)
            }
            SequenceOp::Map => return Ok(self.map(node)?.into_iter().map(sequence).collect()),
            SequenceOp::Identity => self.get(node.input(0))?,
            SequenceOp::HasElement => {
                let has_element = !matches!(self.get(node.input(0))?, Value::Absent);
                Value::Tensor(self.scalar(Dtype::Bool, has_element.into())?)
            }
            SequenceOp::GetElement => match self.get(node.input(0))? {
                Value::Absent => bail!(Argument, "the optional is empty"),
                value => value,
            },
        }])
    }

    /// On a sequence's last use the frame gives it up, so that a loop that appends to one does not copy it each time.
    fn take_sequence(&mut self, node: &Node) -> Result<Arc<Vec<Tensor>>> {
        let tensors = self.sequence(node)?;
        node.input(0).filter(|id| node.last_uses.contains(id)).into_iter().for_each(|id| self.set(id, Value::Absent));
        Ok(tensors)
    }

    fn split(&self, node: &Node, axis: i64, keeps_axis: bool) -> Result<Vec<Tensor>> {
        let x = self.tensor(node.input(0))?;
        let (extent, given) = (extent(&x, axis)?, node.input(1).map(|id| self.tensor(Some(id))).transpose()?);
        let lengths = match &given {
            Some(lengths) if !lengths.description().shape.is_empty() => self.integers(lengths)?,
            _ => {
                let each = given.as_ref().map_or(Ok(1), |length| self.integer(length))?;
                if each < 1 || extent / each > MAX_PARTS {
                    bail!(Argument, "an axis of {extent} cannot be split into at most {MAX_PARTS} parts of {each}");
                }
                (0..extent).step_by(each as usize).map(|start| each.min(extent - start)).collect()
            }
        };
        if lengths.is_empty() {
            return Ok(Vec::new());
        }
        let split = built_in("Split", json!({"axis": axis, "split": lengths}))?;
        let parts = self.channel.apply_within(&split, [Some(&x)], lengths.len(), self.wait)?;
        if keeps_axis || given.is_some() {
            return Ok(parts.collect());
        }
        let squeeze = built_in("Squeeze", json!({"axes": [axis]}))?;
        parts.map(|part| self.channel.apply_one(&squeeze, &[&part], self.wait)).collect()
    }

    fn map(&mut self, node: &Node) -> Result<Vec<Vec<Tensor>>> {
        let (length, mut results) = (self.sequence(node)?.len(), vec![Vec::new(); node.outputs.len()]);
        let inputs = node.inputs.iter().map(|&id| self.get(id)).collect::<Result<Vec<_>>>()?;
        if inputs.iter().any(|input| matches!(input, Value::Sequence(tensors) if tensors.len() != length)) {
            bail!(Argument, "its sequences have different lengths");
        }
        for index in 0..length {
            let item = |input: &Value| match input {
                Value::Sequence(tensors) => Value::Tensor(tensors[index].clone()),
                other => other.clone(),
            };
            let outputs = self.call(&node.bodies[0], inputs.iter().map(item))?;
            results.iter_mut().zip(outputs).try_for_each(|(all, it)| it.into_tensor().map(|it| all.push(it)))?;
        }
        Ok(results)
    }
}
