//! The graph builder that decompositions and gradient rules add nodes to.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use stoker_kernels::Fused;

use super::number::Number;
use super::{Description, Lowered, Node, OpInput, Primitive, ValueId};
use crate::dtype::Dtype;
use crate::error::{Error, Result, error};

/// The largest size of a tensor, counting each empty axis as 1. The limit lets a few extents be added without overflow,
/// and rejects an extent that has saturated.
pub(super) const MAX_BYTES: i64 = 1 << 60;

/// A symbolic tensor: a value in a [`Graph`]. Its methods, in `math` and `movement`, add nodes to that graph.
#[derive(Clone, Copy)]
pub(super) struct Var<'g> {
    pub graph: &'g Graph,
    pub id: ValueId,
}

/// Takes some inputs, an output and the output's gradient, and returns the inputs' gradients.
type Gradient = dyn for<'g> Fn(&[Var<'g>], Var<'g>, Var<'g>) -> Vec<Var<'g>>;

/// A custom VJP: one gradient rule for all the primitives between `inputs` and some output.
#[derive(Clone)]
pub(super) struct CompositeVjp {
    pub inputs: Vec<ValueId>,
    pub gradient: Rc<Gradient>,
    /// Whether the primitives' own rules give the same result, so that the user's policy may choose them instead.
    pub is_optional: bool,
}

/// A graph under construction: values, and the nodes that produce them, in topological order.
///
/// Adding a node never fails, so that formulas need no error handling. The first error is kept for [`Graph::check`],
/// and the bad value is replaced by a placeholder of the expected rank.
#[derive(Default)]
pub(super) struct Graph(RefCell<GraphState>);

#[derive(Default)]
struct GraphState {
    values: Vec<Description>,
    nodes: Vec<Node>,
    producers: HashMap<ValueId, usize>,
    known: HashMap<ValueId, Vec<u8>>,
    rules: HashMap<ValueId, CompositeVjp>,
    detached: HashSet<ValueId>,
    decomposed: Vec<&'static str>,
    failure: Option<Error>,
}

impl Node {
    pub(super) fn reads(&self) -> Vec<ValueId> {
        match self {
            Self::Primitive(_, inputs, _) | Self::Fused { inputs, .. } => inputs.clone(),
            Self::Custom { inputs, .. } => inputs.iter().flatten().copied().collect(),
        }
    }

    pub(super) fn writes(&self) -> &[ValueId] {
        match self {
            Self::Primitive(_, _, output) => std::slice::from_ref(output),
            Self::Fused { outputs, .. } | Self::Custom { outputs, .. } => outputs,
        }
    }

    fn renumbered(&self, mut number: impl FnMut(ValueId) -> ValueId) -> Self {
        let mut node = self.clone();
        let change = |value: &mut ValueId| *value = number(*value);
        match &mut node {
            Self::Primitive(_, inputs, output) => inputs.iter_mut().chain([output]).for_each(change),
            Self::Fused { inputs, outputs, .. } => inputs.iter_mut().chain(outputs).for_each(change),
            Self::Custom { inputs, outputs, .. } => inputs.iter_mut().flatten().chain(outputs).for_each(change),
        }
        node
    }
}

/// Adds a fused primitive. `decomposition` defines it, in a graph of its own, whose gradient rules are not kept.
pub(super) fn fused_list<'g>(
    primitive: Fused,
    inputs: &[Var<'g>],
    decomposition: impl for<'a> FnOnce(&[Var<'a>]) -> Vec<Var<'a>>,
) -> Vec<Var<'g>> {
    let (graph, inner) = (inputs[0].graph, Graph::default());
    let parameters = Vec::from_iter(inputs.iter().map(|input| inner.new_var(graph.description(input.id))));
    let results = decomposition(&parameters);
    inner.check().unwrap_or_else(|failure| graph.fail(failure));
    let outputs = Vec::from_iter(results.iter().map(|result| graph.new_var(inner.description(result.id))));
    let decomposition = Arc::new(inner.extract(&Vec::from_iter(parameters.into_iter().map(Some)), &results));
    let ids = |vars: &[Var<'_>]| vars.iter().map(|var| var.id).collect();
    graph.push(Node::Fused { primitive, decomposition, inputs: ids(inputs), outputs: ids(&outputs) });
    outputs
}

/// As [`fused_list`], for fixed numbers of inputs and outputs.
pub(super) fn fused<'g, const INPUTS: usize, const OUTPUTS: usize>(
    primitive: Fused,
    inputs: [Var<'g>; INPUTS],
    decomposition: impl for<'a> FnOnce([Var<'a>; INPUTS]) -> [Var<'a>; OUTPUTS],
) -> [Var<'g>; OUTPUTS] {
    let outputs = fused_list(primitive, &inputs, |inputs| decomposition(std::array::from_fn(|it| inputs[it])).into());
    std::array::from_fn(|it| outputs[it])
}

impl Graph {
    pub fn var(&self, value: ValueId) -> Var<'_> {
        Var { graph: self, id: value }
    }

    /// Adds a value that no node produces yet.
    pub fn new_var(&self, mut description: Description) -> Var<'_> {
        let size = description.dtype.size() as i64;
        let bytes = description.shape.iter().fold(size, |bytes, &extent| bytes.saturating_mul(extent.max(1)));
        if description.shape.iter().any(|&extent| extent < 0) {
            self.fail(error!(Argument, "{description} has a negative extent"));
            description.shape.fill(1);
        } else if bytes > MAX_BYTES {
            self.fail(error!(Argument, "{description} has more bytes than an address can count"));
            description.shape.fill(1);
        }
        let values = &mut self.0.borrow_mut().values;
        values.push(description);
        self.var(values.len() - 1)
    }

    /// Adds a value for each input that is not omitted.
    pub fn arguments(&self, arguments: &[Option<OpInput>]) -> Vec<Option<Var<'_>>> {
        let add = |argument: &OpInput| {
            let var = self.new_var(argument.description.clone());
            self.0.borrow_mut().known.extend(argument.value.clone().map(|bytes| (var.id, bytes)));
            var
        };
        arguments.iter().map(|argument| argument.as_ref().map(add)).collect()
    }

    pub fn push(&self, node: Node) {
        let state = &mut *self.0.borrow_mut();
        state.producers.extend(node.writes().iter().map(|&value| (value, state.nodes.len())));
        state.nodes.push(node);
    }

    pub fn apply(&self, primitive: Primitive, inputs: &[Var<'_>], output: Description) -> Var<'_> {
        let output = self.new_var(output);
        self.push(Node::Primitive(primitive, inputs.iter().map(|input| input.id).collect(), output.id));
        output
    }

    pub fn scalar(&self, dtype: Dtype, number: impl Into<Number>) -> Var<'_> {
        self.apply(Primitive::Constant(number.into().encode(dtype).into()), &[], Description::new(dtype, &[]))
    }

    pub fn positions(&self, shape: &[i64]) -> Var<'_> {
        self.apply(Primitive::Positions, &[], Description::new(Dtype::Int64, shape))
    }

    /// Copies the nodes of another graph into this one, and returns its outputs.
    pub fn inline(&self, other: &Lowered, inputs: &[Option<Var<'_>>]) -> Vec<Var<'_>> {
        let given = other.inputs.iter().zip(inputs).filter_map(|(&theirs, ours)| Some((theirs?, (*ours)?.id)));
        let mut numbers: HashMap<ValueId, ValueId> = given.collect();
        let mut number = |value| *numbers.entry(value).or_insert_with(|| self.new_var(other.values[value].clone()).id);
        other.nodes.iter().for_each(|node| self.push(node.renumbered(&mut number)));
        other.decomposed.iter().for_each(|name| self.note_decomposed(name));
        other.outputs.iter().map(|&output| self.var(number(output))).collect()
    }

    pub fn description(&self, value: ValueId) -> Description {
        self.0.borrow().values[value].clone()
    }

    /// The value's elements, if they came with its argument.
    pub fn known_elements(&self, value: ValueId) -> Option<Vec<u8>> {
        self.0.borrow().known.get(&value).cloned()
    }

    pub fn producer(&self, value: ValueId) -> Option<Node> {
        let state = self.0.borrow();
        state.producers.get(&value).map(|&node| state.nodes[node].clone())
    }

    pub fn node_count(&self) -> usize {
        self.0.borrow().nodes.len()
    }

    /// The nodes that were added after the first `skipped`.
    pub fn nodes_after(&self, skipped: usize) -> Vec<Node> {
        self.0.borrow().nodes[skipped..].to_vec()
    }

    pub fn set_rule(&self, output: ValueId, rule: CompositeVjp) {
        self.0.borrow_mut().rules.insert(output, rule);
    }

    pub fn rule(&self, output: ValueId) -> Option<CompositeVjp> {
        self.0.borrow().rules.get(&output).cloned()
    }

    pub fn detach(&self, value: ValueId) {
        self.0.borrow_mut().detached.insert(value);
    }

    pub fn is_detached(&self, value: ValueId) -> bool {
        self.0.borrow().detached.contains(&value)
    }

    /// Records that the policy bypassed this operator's gradient rule.
    pub fn note_decomposed(&self, name: &'static str) {
        let decomposed = &mut self.0.borrow_mut().decomposed;
        if !decomposed.contains(&name) {
            decomposed.push(name);
        }
    }

    pub fn fail(&self, failure: Error) {
        self.0.borrow_mut().failure.get_or_insert(failure);
    }

    /// Returns the first error, if there was one.
    pub fn check(&self) -> Result<()> {
        self.0.borrow().failure.clone().map_or(Ok(()), Err)
    }

    /// The values that `outputs` depend on. The search stops at those that are `given`.
    pub fn needed(&self, given: &HashSet<ValueId>, outputs: &[Var<'_>]) -> HashSet<ValueId> {
        let mut needed: HashSet<ValueId> = outputs.iter().map(|output| output.id).collect();
        for node in self.0.borrow().nodes.iter().rev() {
            if node.writes().iter().any(|value| needed.contains(value) && !given.contains(value)) {
                needed.extend(node.reads());
            }
        }
        needed
    }

    /// The subgraph from `inputs` to `outputs`, renumbered and without dead nodes.
    pub fn extract(&self, inputs: &[Option<Var<'_>>], outputs: &[Var<'_>]) -> Lowered {
        let given = inputs.iter().flatten().map(|input| input.id).collect();
        let needed = self.needed(&given, outputs);
        let state = self.0.borrow();
        let (mut values, mut numbers) = (Vec::new(), HashMap::new());
        let mut number = |value: ValueId| {
            *numbers.entry(value).or_insert_with(|| {
                values.push(state.values[value].clone());
                values.len() - 1
            })
        };
        let inputs = inputs.iter().map(|input| input.map(|input| number(input.id))).collect();
        let is_needed =
            |node: &&Node| node.writes().iter().any(|value| needed.contains(value) && !given.contains(value));
        let nodes = state.nodes.iter().filter(is_needed).map(|node| node.renumbered(&mut number)).collect();
        let outputs = outputs.iter().map(|output| number(output.id)).collect();
        Lowered { values, inputs, nodes, outputs, decomposed: state.decomposed.clone() }
    }
}
