//! A program: a model's graph, optimised for one kind of device and one choice of the weights that may vary.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::json;

use super::fold::Folder;
use super::graph::{Graph, Kind, Node, ValueId};
use super::opsets::built_in;
use super::weight::Constants;
use super::{patterns, quantized};
use crate::dtype::Dtype;
use crate::error::Result;
use crate::interpreter::eager::{Channel, Constant};

/// A matrix with fewer elements is as fast without packing, and one with fewer columns would be mostly padding.
const MIN_PACKED_ELEMENTS: usize = 1 << 12;
const MIN_PACKED_COLUMNS: i64 = 48;

#[derive(Clone, PartialEq, Eq)]
pub(super) struct ProgramKey {
    /// The weights that the caller replaces or a tape watches, in order. Nothing is computed from them in advance.
    pub variables: Vec<ValueId>,
    pub is_for_cpu: bool,
}

pub(super) struct Program {
    pub graph: Graph,
    /// For each value, its elements if it is a constant that some node reads.
    pub constants: Vec<Option<Constant>>,
    /// How many products of reals became products of bytes, by the type of their new operator.
    quantized: BTreeMap<&'static str, usize>,
}

impl Program {
    /// `cpu` is a channel of the model's own, on which constants are computed.
    pub fn new(
        mut graph: Graph,
        mut constants: Constants,
        key: &ProgramKey,
        optimizes: bool,
        cpu: &Channel,
    ) -> Result<Self> {
        key.variables.iter().for_each(|&value| constants.forget(value));
        let prune = |graph: &mut Graph| {
            graph.for_each_graph(&mut |graph| {
                graph.prune();
                Ok(())
            })
        };
        prune(&mut graph)?;
        let mut quantized = BTreeMap::new();
        if optimizes {
            // Only the CPU multiplies bytes faster than reals.
            if key.is_for_cpu && dequantizes(&graph) {
                Folder::new(&mut constants, cpu).sparing(quantized::DEQUANTIZE).fold(&mut graph)?;
                prune(&mut graph)?;
                graph.for_each_graph(&mut |graph| {
                    quantized::rewrite(graph, &mut constants, &mut quantized);
                    Ok(())
                })?;
                prune(&mut graph)?;
            }
            Folder::new(&mut constants, cpu).fold(&mut graph)?;
            prune(&mut graph)?;
            let read = HashSet::<_>::from_iter(graph.reads());
            (0..constants.value_count()).filter(|it| !read.contains(it)).for_each(|it| constants.forget(it));
            graph.for_each_graph(&mut |graph| patterns::recognize(graph, &mut constants, cpu))?;
            if key.is_for_cpu {
                pack_weights(&mut graph, &mut constants, cpu)?;
            }
            prune(&mut graph)?;
        }
        let mut read = vec![None; constants.value_count()];
        for value in graph.reads() {
            if read[value].is_none() && constants.is_known(value) {
                read[value] = Some(constants.get(value, cpu)?);
            }
        }
        Ok(Self { graph, constants: read, quantized })
    }

    /// How often each pattern was recognised, by the type of the operator that runs instead.
    pub fn recognized(&self) -> BTreeMap<&str, usize> {
        let (mut counts, mut pending) = (self.quantized.clone(), vec![&self.graph]);
        while let Some(graph) = pending.pop() {
            for node in &graph.nodes {
                match &node.kind {
                    Kind::Fused(fused) => *counts.entry(fused.op.type_name()).or_default() += 1,
                    _ => pending.extend(&node.bodies),
                }
            }
        }
        counts
    }
}

fn dequantizes(graph: &Graph) -> bool {
    graph
        .nodes
        .iter()
        .any(|node| node.op_of_type(quantized::DEQUANTIZE).is_some() || node.bodies.iter().any(dequantizes))
}

/// The weights of a product that can read them packed, and whether it transposes them.
fn packable_weights(node: &Node, constants: &Constants) -> Option<(ValueId, bool)> {
    let is_transposed = match node.op_of_type("Gemm") {
        Some(op) if op.attribute("alpha") == 1.0 && op.attribute("beta") == 1.0 && op.attribute("transA") == 0 => {
            op.attribute("transB") == 1
        }
        _ => node.op_of_type("MatMul").map(|_| false)?,
    };
    let weights = node.input(1).filter(|_| node.input(0).is_some() && node.outputs.len() == 1)?;
    let matrix = constants.description(weights).filter(|it| it.dtype == Dtype::Float32 && it.shape.len() == 2)?;
    (matrix.count() >= MIN_PACKED_ELEMENTS && matrix.shape[usize::from(!is_transposed)] >= MIN_PACKED_COLUMNS)
        .then_some((weights, is_transposed))
}

/// Has matrix products read their weights as panels. Weights that nothing else reads are then kept only in that form.
fn pack_weights(graph: &mut Graph, constants: &mut Constants, cpu: &Channel) -> Result<()> {
    let mut uses = HashMap::<_, usize>::new();
    graph.reads().into_iter().filter_map(|it| constants.identity(it)).for_each(|it| *uses.entry(it).or_default() += 1);
    graph.for_each_graph(&mut |graph| {
        for node in &mut graph.nodes {
            let Some((mut weights, is_transposed)) = packable_weights(node, constants) else { continue };
            if is_transposed {
                let given = std::mem::replace(&mut weights, constants.new_value());
                constants.set_transposed(weights, given);
            }
            let remaining = constants.identity(weights).and_then(|it| uses.get_mut(&it)).expect("they were counted");
            *remaining -= 1;
            let (panels, columns) = (constants.new_value(), constants.description(weights).map(|it| it.shape[1]));
            constants.set(panels, constants.panels(weights, *remaining > 0, cpu)?);
            node.kind = Kind::Op(built_in("PanelMatMul", json!({"columns": columns}))?);
            node.inputs[1] = Some(panels);
        }
        Ok(())
    })
}
