//! A program: a model's graph, optimised for one kind of device and one choice of the weights that may vary.

use std::collections::{BTreeMap, HashSet};

use super::fold::Folder;
use super::graph::{Graph, Kind, ValueId};
use super::packing::pack_weights;
use super::weight::Constants;
use super::{patterns, quantized};
use crate::error::Result;
use crate::interpreter::eager::{Channel, Constant};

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
        graph.prune();
        let mut quantized = BTreeMap::new();
        if optimizes {
            // Only the CPU multiplies bytes faster than reals.
            if key.is_for_cpu && dequantizes(&graph) {
                Folder::new(&mut constants, cpu).sparing(quantized::DEQUANTIZE).fold(&mut graph)?;
                graph.prune();
                graph.for_each_graph(&mut |graph| {
                    quantized::rewrite(graph, &mut constants, &mut quantized);
                    Ok(())
                })?;
                graph.prune();
            }
            Folder::new(&mut constants, cpu).fold(&mut graph)?;
            graph.prune();
            let read = HashSet::<_>::from_iter(graph.reads());
            (0..constants.value_count()).filter(|it| !read.contains(it)).for_each(|it| constants.forget(it));
            graph.for_each_graph(&mut |graph| patterns::recognize(graph, &mut constants, cpu))?;
            if key.is_for_cpu {
                pack_weights(&mut graph, &mut constants, cpu)?;
            }
            graph.prune();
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
