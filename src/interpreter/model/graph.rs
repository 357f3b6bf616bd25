//! A model's graph. Each value has one number in the whole model, so a body reads the values around it directly.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};
use std::sync::Arc;

use super::fused::FusedNodes;
use super::signature::ValueInfo;
use crate::error::{Result, bail};
use crate::interpreter::ops::Op;

pub(super) type ValueId = usize;

#[derive(Clone, Default)]
pub(super) struct Graph {
    pub inputs: Vec<ValueId>,
    /// In topological order.
    pub nodes: Vec<Node>,
    pub outputs: Vec<ValueId>,
}

#[derive(Clone)]
pub(super) struct Node {
    /// How messages name it.
    pub label: Arc<str>,
    pub kind: Kind,
    /// `None` is an omitted input, or an output that nothing names.
    pub inputs: Vec<Option<ValueId>>,
    pub outputs: Vec<Option<ValueId>>,
    pub bodies: Vec<Graph>,
    /// The values that no later node reads.
    pub last_uses: Vec<ValueId>,
}

#[derive(Clone)]
pub(super) enum Kind {
    Op(Op),
    /// `Softmax` and its like before opset 13, which treat all the axes from `axis` on as one.
    Flattening {
        op: Op,
        axis: i64,
    },
    /// A faster equivalent of its body, which runs instead if the inputs turn out not to suit it.
    Fused(Arc<FusedNodes>),
    /// Its bodies are for true and for false.
    If,
    /// With the declared type of each output of its body, for when that never runs.
    Loop(Arc<[ValueInfo]>),
    Scan(Arc<Scan>),
    Sequence(SequenceOp),
}

pub(super) struct Scan {
    /// The axis of each scanned input and of each stacked output, and whether it is walked backwards.
    pub inputs: Vec<(i64, bool)>,
    pub outputs: Vec<(i64, bool)>,
    /// In opset 8, everything has a batch axis in front, and the first input is the sequences' lengths.
    pub is_batched: bool,
    pub declared: Arc<[ValueInfo]>,
}

/// The operators on sequences and optionals.
#[derive(Clone, Copy)]
pub(super) enum SequenceOp {
    Construct,
    Insert,
    Erase,
    At,
    Length,
    Split {
        axis: i64,
        keeps_axis: bool,
    },
    Concat {
        axis: i64,
        is_new_axis: bool,
    },
    Map,
    /// Also `Optional`, since an optional that has a value is that value.
    Identity,
    HasElement,
    GetElement,
}

impl Node {
    pub fn new(label: &Arc<str>, kind: Kind, inputs: &[ValueId], output: ValueId) -> Self {
        let (inputs, outputs) = (inputs.iter().copied().map(Some).collect(), vec![Some(output)]);
        Self { label: label.clone(), kind, inputs, outputs, bodies: Vec::new(), last_uses: Vec::new() }
    }

    /// Its operator, if that is of this built-in type.
    pub fn op_of_type(&self, type_name: &str) -> Option<&Op> {
        if let Kind::Op(op) = &self.kind { Some(op).filter(|op| op.builtin_name() == Some(type_name)) } else { None }
    }

    /// If it is a `Gemm` that neither scales nor transposes `A`, whether it transposes `B`.
    pub fn plain_gemm_transposes(&self) -> Option<bool> {
        let op = self.op_of_type("Gemm")?;
        let is_plain = op.attribute("alpha") == 1.0 && op.attribute("beta") == 1.0 && op.attribute("transA") == 0;
        is_plain.then(|| op.attribute("transB") == 1)
    }

    pub fn input(&self, index: usize) -> Option<ValueId> {
        *self.inputs.get(index)?
    }

    /// Its inputs, and every value that its bodies read.
    pub fn reads(&self) -> Vec<ValueId> {
        let mut reads = Vec::from_iter(self.inputs.iter().flatten().copied());
        reads.extend(self.bodies.iter().flat_map(Graph::reads));
        reads
    }

    pub fn writes(&self) -> impl Iterator<Item = ValueId> {
        self.outputs.iter().flatten().copied()
    }
}

impl Graph {
    /// Each value that a node reads or that is an output, as often as that happens.
    pub fn reads(&self) -> Vec<ValueId> {
        self.nodes.iter().flat_map(Node::reads).chain(self.outputs.iter().copied()).collect()
    }

    /// How often each value is read.
    pub fn use_counts(&self) -> HashMap<ValueId, usize> {
        let mut counts = HashMap::new();
        self.reads().into_iter().for_each(|value| *counts.entry(value).or_default() += 1);
        counts
    }

    /// The index of the node that writes each value.
    pub fn producers(&self) -> HashMap<ValueId, usize> {
        self.nodes.iter().enumerate().flat_map(|(index, node)| node.writes().map(move |value| (value, index))).collect()
    }

    /// Calls `visit` on each body, innermost first, and then on this graph.
    pub fn for_each_graph(&mut self, visit: &mut dyn FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.nodes.iter_mut().flat_map(|node| &mut node.bodies).try_for_each(|body| body.for_each_graph(visit))?;
        visit(self)
    }

    /// Puts the nodes in topological order, which some tools do not write. Nodes that are in order stay so.
    pub fn sort(&mut self) -> Result<()> {
        let producers = self.producers();
        let (mut readers, mut unmet) = (vec![Vec::new(); self.nodes.len()], vec![0; self.nodes.len()]);
        for (index, node) in self.nodes.iter().enumerate() {
            for &producer in node.reads().iter().filter_map(|value| producers.get(value)) {
                readers[producer].push(index);
                unmet[index] += 1;
            }
        }
        let mut ready = BinaryHeap::from_iter((0..unmet.len()).filter(|&index| unmet[index] == 0).map(Reverse));
        let mut waiting = Vec::from_iter(self.nodes.drain(..).map(Some));
        while let Some(Reverse(index)) = ready.pop() {
            self.nodes.extend(waiting[index].take());
            for &reader in &readers[index] {
                unmet[reader] -= 1;
                ready.extend((unmet[reader] == 0).then_some(Reverse(reader)));
            }
        }
        if let Some(node) = waiting.iter().flatten().next() {
            bail!(Argument, "the graph has a cycle, on which {} depends", node.label);
        }
        Ok(())
    }

    /// Drops the nodes that no output depends on, and notes where each of this graph's own values is last read. It
    /// does so in each body too.
    pub fn prune(&mut self) {
        self.nodes.iter_mut().flat_map(|node| &mut node.bodies).for_each(Self::prune);
        let own = HashSet::<_>::from_iter(self.producers().into_keys().chain(self.inputs.iter().copied()));
        let mut needed = HashSet::<_>::from_iter(self.outputs.iter().copied());
        self.nodes.reverse();
        self.nodes.retain_mut(|node| {
            let is_needed = node.writes().any(|value| needed.contains(&value));
            if is_needed {
                let used = node.writes().chain(node.reads());
                node.last_uses = used.filter(|value| own.contains(value) && needed.insert(*value)).collect();
            }
            is_needed
        });
        self.nodes.reverse();
    }
}
