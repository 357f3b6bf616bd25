//! `Loop` and `Scan`.

use serde_json::json;

use super::graph::{Graph, Node, Scan};
use super::opsets::built_in;
use super::run::{Frame, Value};
use super::signature::{Extent, ValueInfo};
use crate::array::Array;
use crate::dtype::Dtype;
use crate::error::{Result, bail, error};
use crate::interpreter::eager::Tensor;

impl Frame<'_> {
    /// One iteration. A loop may never end, so this is where its timeout is noticed.
    fn iterate(&mut self, body: &Graph, inputs: impl IntoIterator<Item = Value>) -> Result<Vec<Value>> {
        self.wait.next_poll("the end of the loop")?;
        self.call(body, inputs)
    }

    /// Joins tensors along a new axis.
    pub fn stack(&self, tensors: &[Tensor], axis: i64) -> Result<Tensor> {
        let unsqueeze = built_in("Unsqueeze", json!({"axes": [axis]}))?;
        let slices = tensors.iter().map(|tensor| self.channel.apply_one(&unsqueeze, &[tensor], self.wait));
        self.apply("Concat", json!({"axis": axis}), &Vec::from_iter(&slices.collect::<Result<Vec<_>>>()?))
    }

    /// As `stack`. With no tensors, the result has the declared type, and 0 for the extents that are not declared.
    fn stack_or_empty(&self, tensors: &[Tensor], axis: i64, declared: Option<&ValueInfo>) -> Result<Value> {
        if !tensors.is_empty() {
            return self.stack(tensors, axis).map(Value::Tensor);
        }
        let extents = declared.and_then(|it| it.shape.as_ref()).into_iter().flatten();
        let mut shape = Vec::from_iter(extents.map(|it| if let Extent::Fixed(extent) = it { *extent } else { 0 }));
        let rank = shape.len() as i64 + 1;
        shape.insert(axis.rem_euclid(rank) as usize, 0);
        let empty = Array::new(&[], declared.and_then(|it| it.dtype).unwrap_or(Dtype::Float32), &shape);
        self.channel.put_within(empty, &Default::default(), self.wait).map(Value::Tensor)
    }

    pub fn run_loop(&mut self, node: &Node, declared: &[ValueInfo]) -> Result<Vec<Value>> {
        let limit = node.inputs[0].map(|id| self.integer(&self.tensor(Some(id))?)).transpose()?.unwrap_or(i64::MAX);
        let mut condition = node.inputs[1].map_or_else(|| self.scalar(Dtype::Bool, 1), |id| self.tensor(Some(id)))?;
        let mut carried = node.inputs[2..].iter().map(|&id| self.get(id)).collect::<Result<Vec<_>>>()?;
        let count = carried.len();
        let mut stacked = vec![Vec::new(); node.outputs.len().saturating_sub(count)];
        for iteration in 0..limit {
            if self.integer(&condition)? == 0 {
                break;
            }
            let inputs =
                [self.scalar(Dtype::Int64, iteration)?, condition].map(Value::Tensor).into_iter().chain(carried);
            let mut outputs = self.iterate(&node.bodies[0], inputs)?.into_iter();
            condition = outputs.next().unwrap_or_default().into_tensor()?;
            carried = outputs.by_ref().take(count).collect();
            stacked.iter_mut().zip(outputs).try_for_each(|(all, it)| it.into_tensor().map(|it| all.push(it)))?;
        }
        for (index, tensors) in stacked.iter().enumerate() {
            carried.push(self.stack_or_empty(tensors, 0, declared.get(1 + count + index))?);
        }
        Ok(carried)
    }

    /// The slice at one index of an axis, without that axis.
    pub fn select(&self, x: &Tensor, axis: i64, index: i64) -> Result<Tensor> {
        self.apply("Gather", json!({"axis": axis}), &[x, &self.scalar(Dtype::Int64, index)?])
    }

    pub fn run_scan(&mut self, node: &Node, scan: &Scan) -> Result<Vec<Value>> {
        let given = node.inputs[usize::from(scan.is_batched)..].iter();
        let inputs = given.map(|&id| self.tensor(id)).collect::<Result<Vec<_>>>()?;
        if !scan.is_batched {
            return self.scan_once(&node.bodies[0], scan, &inputs, None);
        }
        let lengths = node.input(0).map(|id| self.integers(&self.tensor(Some(id))?)).transpose()?;
        let (last, states) = (&inputs[inputs.len() - 1], inputs.len() - scan.inputs.len());
        let (batch, longest) = (extent(last, 0)?, extent(last, 1)?);
        let mut results = vec![Vec::new(); node.outputs.len()];
        for sample in 0..batch {
            let inputs = inputs.iter().map(|input| self.select(input, 0, sample)).collect::<Result<Vec<_>>>()?;
            let length = lengths.as_ref().and_then(|all| all.get(sample as usize).copied());
            for (index, output) in self.scan_once(&node.bodies[0], scan, &inputs, length)?.into_iter().enumerate() {
                let mut output = output.into_tensor()?;
                if let Some(length) = length.filter(|_| index >= states) {
                    let (rank, mut pads) = (output.description().shape.len(), Vec::new());
                    pads.resize(2 * rank, 0);
                    pads[rank] = longest - length.clamp(0, longest);
                    output = self.apply("Pad", json!({"pads": pads}), &[&output])?;
                }
                results[index].push(output);
            }
        }
        results.iter().map(|samples| self.stack_or_empty(samples, 0, None)).collect()
    }

    /// Scans the first `length` slices, or all of them.
    fn scan_once(&mut self, body: &Graph, scan: &Scan, inputs: &[Tensor], length: Option<i64>) -> Result<Vec<Value>> {
        let (states, scanned) = inputs.split_at(inputs.len() - scan.inputs.len());
        let lengths = scanned.iter().zip(&scan.inputs).map(|(x, &(axis, _))| extent(x, axis));
        let lengths = lengths.collect::<Result<Vec<_>>>()?;
        if lengths.iter().any(|&length| length != lengths[0]) {
            bail!(Argument, "its scanned inputs have different lengths, {lengths:?}");
        }
        let length = length.unwrap_or(lengths[0]).min(lengths[0]);
        let mut values = Vec::from_iter(states.iter().cloned().map(Value::Tensor));
        let mut stacked = vec![Vec::new(); scan.outputs.len()];
        for step in 0..length {
            for (x, &(axis, is_reversed)) in scanned.iter().zip(&scan.inputs) {
                values.push(Value::Tensor(self.select(x, axis, if is_reversed { length - 1 - step } else { step })?));
            }
            values = self.iterate(body, values)?;
            let slices = values.drain(states.len()..);
            stacked.iter_mut().zip(slices).try_for_each(|(all, it)| it.into_tensor().map(|it| all.push(it)))?;
        }
        for (mut slices, &(axis, is_reversed)) in stacked.into_iter().zip(&scan.outputs) {
            if is_reversed {
                slices.reverse();
            }
            values.push(self.stack_or_empty(&slices, axis, scan.declared.get(values.len()))?);
        }
        Ok(values)
    }
}

/// The length of an axis. A negative one counts from the end.
pub(super) fn extent(x: &Tensor, axis: i64) -> Result<i64> {
    let shape = &x.description().shape;
    let index = usize::try_from(if axis < 0 { axis + shape.len() as i64 } else { axis }).ok();
    index
        .and_then(|index| shape.get(index).copied())
        .ok_or_else(|| error!(Argument, "{} has no axis {axis}", x.description()))
}
