//! Constant folding: nodes whose inputs are all known are computed once, at load.

use std::collections::HashMap;

use serde_json::json;

use super::graph::{Graph, Kind, Node, SequenceOp, ValueId};
use super::opsets::built_in;
use super::weight::Constants;
use crate::device::Wait;
use crate::error::{Result, Status};
use crate::interpreter::eager::Channel;
use crate::interpreter::ops::{self, Op, OpInput, Primitive};

/// A node is folded only if its outputs have at most this many bytes, or `MAX_GROWTH` times as many as its inputs.
/// That admits dequantising and widening, and leaves a large `Expand` the view that it is.
const MAX_FREE_BYTES: usize = 1 << 20;
const MAX_GROWTH: usize = 4;

pub(super) struct Folder<'a> {
    constants: &'a mut Constants,
    cpu: &'a Channel,
    /// Values that are only other names for earlier ones.
    aliases: HashMap<ValueId, ValueId>,
    /// The type of the nodes that are kept even if their inputs are known.
    spared: Option<&'static str>,
}

impl<'a> Folder<'a> {
    pub fn new(constants: &'a mut Constants, cpu: &'a Channel) -> Self {
        Self { constants, cpu, aliases: HashMap::new(), spared: None }
    }

    pub fn sparing(self, type_name: &'static str) -> Self {
        Self { spared: Some(type_name), ..self }
    }

    pub fn fold(&mut self, graph: &mut Graph) -> Result<()> {
        let mut kept = Vec::new();
        std::mem::take(&mut graph.nodes).into_iter().try_for_each(|node| self.add(node, &mut kept))?;
        graph.nodes = kept;
        graph.outputs.iter_mut().for_each(|value| self.resolve(value));
        Ok(())
    }

    fn resolve(&self, value: &mut ValueId) {
        *value = self.aliases.get(value).copied().unwrap_or(*value);
    }

    /// Folds a node, or else keeps it.
    fn add(&mut self, mut node: Node, kept: &mut Vec<Node>) -> Result<()> {
        node.inputs.iter_mut().flatten().for_each(|value| self.resolve(value));
        let (input, output) = (node.input(0), node.outputs.first().copied().flatten());
        match (&node.kind, input.zip(output)) {
            (Kind::Sequence(SequenceOp::Identity), Some((input, output))) => _ = self.aliases.insert(output, input),
            (Kind::If, _) if let Some(condition) = input.and_then(|it| self.constants.plain(it)?.number()) => {
                let Graph { nodes, outputs, .. } = node.bodies.swap_remove(usize::from(condition == 0.0));
                nodes.into_iter().try_for_each(|node| self.add(node, kept))?;
                for (output, mut result) in node.outputs.iter().zip(outputs) {
                    self.resolve(&mut result);
                    self.aliases.extend(output.map(|output| (output, result)));
                }
            }
            (_, Some((input, output))) if self.transposes_known_matrix(&node) => {
                self.constants.set_transposed(output, input)
            }
            (Kind::Op(op), _) if op.builtin_name() != self.spared && self.evaluate(op, &node)? => {}
            _ if let Some(nodes) = self.batch_normalization(&node, kept.last())? => {
                nodes.into_iter().try_for_each(|node| self.add(node, kept))?
            }
            _ => {
                node.bodies.iter_mut().try_for_each(|body| self.fold(body))?;
                kept.push(node);
            }
        }
        Ok(())
    }

    fn transposes_known_matrix(&self, node: &Node) -> bool {
        let swaps = |op: &Op| [json!(null), json!([1, 0])].contains(&op.attribute("perm"));
        node.op_of_type("Transpose").is_some_and(swaps)
            && node.input(0).and_then(|it| self.constants.description(it)).is_some_and(|it| it.shape.len() == 2)
    }

    /// Computes a node's outputs, if it can be folded. A node that fails is kept, since it may never run.
    fn evaluate(&mut self, op: &Op, node: &Node) -> Result<bool> {
        let (cpu, wait) = (self.cpu, Wait::forever());
        if op.builtin_name().is_none() || !node.inputs.iter().flatten().all(|&value| self.constants.is_known(value)) {
            return Ok(false);
        }
        let (mut inputs, mut arguments) = (Vec::new(), Vec::new());
        for (index, input) in node.inputs.iter().enumerate() {
            let tensor = input.map(|it| cpu.constant(&self.constants.get(it, cpu)?, None, &wait)).transpose()?;
            let read = tensor.as_ref().filter(|_| op.reads_value(index));
            let value = read.map(|it| -> Result<_> { Ok(it.on_host()?.value(&wait)?.data().to_vec()) }).transpose()?;
            arguments.push(tensor.as_ref().map(|it| OpInput { description: it.description().clone(), value }));
            inputs.push(tensor);
        }
        let Ok(lowered) = op.lower(&arguments, node.outputs.len()) else { return Ok(false) };
        let input_bytes: usize = arguments.iter().flatten().map(|input| input.description.bytes()).sum();
        let limit = MAX_FREE_BYTES.max(MAX_GROWTH * input_bytes);
        let is_random = |node: &ops::Node| matches!(node, ops::Node::Primitive(Primitive::Seed(_), ..));
        if lowered.values.iter().any(|value| value.bytes() > 2 * limit)
            || lowered.outputs.iter().any(|&output| lowered.values[output].bytes() > limit)
            || lowered.nodes.iter().any(is_random)
        {
            return Ok(false);
        }
        let outputs = cpu.apply_within(op, inputs.iter().map(Option::as_ref), node.outputs.len(), &wait);
        match outputs.and_then(|all| all.map(|output| output.into_constant(&wait)).collect::<Result<Vec<_>>>()) {
            Ok(results) => {
                let named = node.outputs.iter().zip(results).filter_map(|(value, result)| Some(((*value)?, result)));
                named.for_each(|(value, result)| self.constants.set(value, result));
                Ok(true)
            }
            Err(error) if error.status() == Status::Memory => Err(error),
            Err(_) => Ok(false),
        }
    }

    /// A batch normalisation with known statistics, just after a convolution, as one factor and one term for each
    /// channel. Those join the convolution's kernel, so its weights need no second copy.
    fn batch_normalization(&mut self, node: &Node, previous: Option<&Node>) -> Result<Option<Vec<Node>>> {
        let (Some(op), &[Some(x), Some(scale), Some(bias), Some(mean), Some(variance)], &[Some(y)]) =
            (node.op_of_type("BatchNormalization"), &node.inputs[..], &node.outputs[..])
        else {
            return Ok(None);
        };
        let convolution = previous.filter(|it| it.op_of_type("Conv").is_some() && it.outputs == [Some(x)]);
        let weights = convolution.and_then(|it| self.constants.description(it.input(1)?));
        let Some(weights) = weights.filter(|it| it.dtype == crate::dtype::Dtype::Float32 && it.shape.len() > 2) else {
            return Ok(None);
        };
        let each_channel = Some(ops::Description::new(weights.dtype, &weights.shape[..1]));
        if op.attribute("training_mode") != 0
            || [scale, bias, mean, variance].iter().any(|&it| self.constants.description(it) != each_channel)
        {
            return Ok(None);
        }
        let mut nodes = Vec::new();
        let mut apply = |type_name: &str, attributes, inputs: &[ValueId], output: Option<ValueId>| -> Result<ValueId> {
            let output = output.unwrap_or_else(|| self.constants.new_value());
            nodes.push(Node::new(&node.label, Kind::Op(built_in(type_name, attributes)?), inputs, output));
            Ok(output)
        };
        // The normalisation is affine. Its term is its value at 0, and its factor is that of 1 without the shifts.
        let shape = |shape: &[i64]| json!({"shape": shape});
        let zeros = apply("Clip", json!({"min": 0, "max": 0}), &[scale], None)?;
        let ones = apply("Clip", json!({"min": 1, "max": 1}), &[scale], None)?;
        let (settings, mut column) = (json!({"epsilon": op.attribute("epsilon")}), vec![1; weights.shape.len() - 1]);
        column[0] = weights.shape[0];
        let mut at = |point, [bias, mean]: [ValueId; 2]| {
            let row = apply("Reshape", shape(&[1, -1]), &[point], None)?;
            let value = apply("BatchNormalization", settings.clone(), &[row, scale, bias, mean, variance], None)?;
            apply("Reshape", shape(&column), &[value], None)
        };
        let (factor, term) = (at(ones, [zeros, zeros])?, at(zeros, [bias, mean])?);
        let scaled = apply("Mul", json!({}), &[x, factor], None)?;
        apply("Add", json!({}), &[scaled, term], Some(y))?;
        Ok(Some(nodes))
    }
}
