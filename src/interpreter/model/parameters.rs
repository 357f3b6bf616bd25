//! Guesses which weights are trainable, since exporters store statistics and constants as initializers too.

use std::collections::{HashMap, HashSet};

use super::graph::{Graph, Kind, SequenceOp, ValueId};
use super::weight::Constants;
use crate::dtype::Dtype;

/// How a node reads a value. Of several uses, the greatest decides.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Use {
    Other,
    /// A single one of these is a constant, such as the scale of attention, even if it has an axis.
    Factor,
    /// A matrix, a kernel or a table of embeddings. These are most of a model's bytes, and are never masks.
    Matrix,
    /// A statistic, a bound, a fill, a scale or the like.
    Setting,
}

/// The use of an operator's input, or `None` if the operator only passes it on.
fn use_of(type_name: &str, input: usize) -> Option<Use> {
    Some(match (type_name, input) {
        ("Cast" | "CastLike" | "Expand" | "Flatten" | "Reshape" | "Slice" | "Split", 0)
        | ("Squeeze" | "Tile" | "Transpose" | "Unsqueeze", 0)
        | ("Concat", _) => return None,
        ("Where" | "Range" | "OneHot" | "NonMaxSuppression" | "QLinearConv" | "QLinearMatMul", _)
        | ("Equal" | "Greater" | "GreaterOrEqual" | "Less" | "LessOrEqual", _)
        | ("Clip" | "Dropout" | "Pad" | "Pow" | "Resize" | "RotaryEmbedding" | "STFT" | "Upsample", 1..)
        | ("QuantizeLinear" | "DequantizeLinear", 1..)
        | ("SoftmaxCrossEntropyLoss" | "NegativeLogLikelihoodLoss", 2)
        | ("BatchNormalization", 3..) => Use::Setting,
        ("MatMul" | "Gemm" | "Conv" | "ConvTranspose", ..2) | ("Gather", 0) | ("RNN" | "GRU" | "LSTM", 1..3) => {
            Use::Matrix
        }
        ("Mul" | "Div", _) => Use::Factor,
        _ => Use::Other,
    })
}

/// The use of each value that a node reads.
#[derive(Default)]
pub(super) struct Uses(HashMap<ValueId, Use>);

impl Uses {
    pub fn new(graph: &Graph) -> Self {
        let mut uses = Self::default();
        uses.add(graph);
        uses
    }

    fn add(&mut self, graph: &Graph) {
        let quantizers = graph.nodes.iter().filter(|node| node.op_of_type("DynamicQuantizeLinear").is_some());
        let scales = HashSet::<_>::from_iter(quantizers.filter_map(|node| *node.outputs.get(1)?));
        for node in graph.nodes.iter().rev() {
            node.bodies.iter().for_each(|body| self.add(body));
            let of_outputs = node.writes().filter_map(|value| self.0.get(&value).copied()).max().unwrap_or(Use::Other);
            let multiplies_scales = node.inputs.iter().flatten().any(|value| scales.contains(value));
            for (index, value) in node.inputs.iter().enumerate().filter_map(|(index, it)| Some((index, (*it)?))) {
                let found = match &node.kind {
                    _ if multiplies_scales => Use::Setting,
                    Kind::Op(op) => use_of(op.builtin_name().unwrap_or_default(), index).unwrap_or(of_outputs),
                    Kind::Sequence(SequenceOp::Identity) => of_outputs,
                    _ => Use::Other,
                };
                self.0.entry(value).and_modify(|known| *known = found.max(*known)).or_insert(found);
            }
        }
    }

    /// Whether a weight, which has not been packed yet, looks trainable.
    pub fn is_parameter(&self, value: ValueId, constants: &Constants) -> bool {
        let Some(weight) = constants.plain(value) else { return false };
        let (dtype, has_axis) = (weight.description().dtype, !weight.description().shape.is_empty());
        // A mask has either infinities or the lowest finite number, which for `bfloat16` is about -3.39e38.
        let limit = if dtype == Dtype::Float16 { 65504.0 } else { 3.38e38 };
        match self.0.get(&value).filter(|_| dtype.is_real() && has_axis) {
            None | Some(Use::Setting) => false,
            Some(Use::Matrix) => true,
            Some(Use::Factor) if weight.description().count() == 1 => false,
            Some(Use::Other | Use::Factor) => weight.numbers().flatten().all(|number| number.real().abs() < limit),
        }
    }
}
