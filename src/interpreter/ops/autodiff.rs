//! Reverse-mode automatic differentiation of an operator's decomposition.

use std::collections::{HashMap, HashSet};

use serde_json::json;

use super::graph::{Graph, Var};
use super::vjp::vjp;
use super::{Custom, Lowered, Node, OpInput, Primitive, ValueId};
use crate::error::{Result, bail};

/// Everything besides the forward operator that decides a backward graph.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct BackwardRequest {
    pub inputs: Vec<Option<OpInput>>,
    /// Has an item for each input.
    pub needs_gradient: Vec<bool>,
    /// Has an item for each output.
    pub has_gradient: Vec<bool>,
    /// Whether to ignore the optional gradient rules of composite operators.
    pub primitives_only: bool,
}

/// What differentiation needs from the forward operator.
pub(super) trait Forward: Sized {
    /// The operator's type, if that is built in.
    fn builtin_name(&self) -> Option<&'static str>;

    /// Adds the operator's decomposition to `graph`, and returns its outputs.
    fn decompose<'g>(&self, graph: &'g Graph, inputs: &[Option<Var<'g>>], count: usize) -> Result<Vec<Var<'g>>>;

    /// Makes the operator that a custom node of the decomposition names as its gradient.
    fn custom_gradient(&self, type_name: &str, attributes: &str) -> Result<Self>;
}

/// The graph that computes the gradients. The other fields are as in [`super::Backward`].
pub(super) struct BackwardGraph {
    pub lowered: Lowered,
    pub saved_inputs: Vec<bool>,
    pub saved_outputs: Vec<bool>,
    pub saved_gradients: Vec<bool>,
    pub input_gradients: Vec<bool>,
}

/// Derives the backward graph. Returns `None` if no gradient reaches an input that needs one.
pub(super) fn differentiate(op: &impl Forward, request: &BackwardRequest) -> Result<Option<BackwardGraph>> {
    let BackwardRequest { needs_gradient, has_gradient, .. } = request;
    if needs_gradient.len() != request.inputs.len() {
        bail!(Argument, "{} inputs cannot have {} marks", request.inputs.len(), needs_gradient.len());
    }
    let graph = &Graph::default();
    let inputs = graph.arguments(&request.inputs);
    let outputs = op.decompose(graph, &inputs, has_gradient.len())?;
    let output_gradients =
        outputs.iter().zip(has_gradient).map(|(output, &has)| has.then(|| graph.new_var(output.description())));
    let output_gradients: Vec<Option<Var>> = output_gradients.collect();

    let wanted = inputs.iter().zip(needs_gradient).filter_map(|(&input, &needs)| input.filter(|_| needs));
    let mut pass = ReversePass { primitives_only: request.primitives_only, ..ReversePass::new(graph, wanted) };
    let (seeds, mut has_passed) = (Vec::from_iter(outputs.iter().copied().zip(output_gradients.clone())), Ok(true));
    pass.run(0, &seeds, &mut |pass, node| {
        if let (Ok(true), Node::Custom { custom, attributes, inputs, outputs }) = (&has_passed, node) {
            has_passed = pass.through_custom(op, &**custom, attributes, inputs, outputs);
        }
    });
    if !has_passed? {
        return Ok(None);
    }
    op.builtin_name().into_iter().filter(|_| pass.has_bypassed).for_each(|name| graph.note_decomposed(name));
    graph.check()?;
    let gradients: Vec<_> = inputs.iter().map(|input| pass.gradients.get(&(*input)?.id).copied()).collect();
    let results: Vec<Var> = gradients.iter().flatten().copied().collect();
    if results.is_empty() {
        return Ok(None);
    }

    // Only inputs, outputs and output gradients can be saved. Any other forward value is recomputed from them.
    let outputs: Vec<Option<Var>> = outputs.into_iter().map(Some).collect();
    let saveable = [inputs, outputs, output_gradients];
    let mut needed = graph.needed(&saveable.iter().flatten().flatten().map(|var| var.id).collect(), &results);
    let mut saved = Vec::new();
    let [saved_inputs, saved_outputs, saved_gradients] = saveable.map(|vars| {
        let is_read = |var: Option<Var<'_>>| var.is_some_and(|var| needed.remove(&var.id));
        let is_saved: Vec<bool> = vars.iter().copied().map(is_read).collect();
        saved.extend(vars.into_iter().zip(&is_saved).filter(|(_, read)| **read).map(|(var, _)| var));
        is_saved
    });
    let lowered = graph.extract(&saved, &results);
    if lowered.nodes.iter().any(|node| matches!(node, Node::Primitive(Primitive::Seed(_), ..))) {
        bail!(Argument, "its gradient needs the random mask; ask for that output too");
    }
    let input_gradients = gradients.iter().map(Option::is_some).collect();
    Ok(Some(BackwardGraph { lowered, saved_inputs, saved_outputs, saved_gradients, input_gradients }))
}

impl BackwardRequest {
    /// The backward operator's attributes. They hold everything that distinguishes it from another of its type.
    pub fn attributes(&self, forward_attributes: &str) -> String {
        let input = |argument: &OpInput| {
            let quantization = argument.description.quantization.map(|it| (it.scale, it.zero_point));
            json!({"type": argument.description.to_string(), "quantization": quantization, "bytes": argument.value})
        };
        let attributes = json!({
            "forward": serde_json::from_str::<serde_json::Value>(forward_attributes).ok(),
            "inputs": self.inputs.iter().map(|argument| argument.as_ref().map(input)).collect::<Vec<_>>(),
            "needs_gradient": self.needs_gradient,
            "has_gradient": self.has_gradient,
            "primitives_only": self.primitives_only,
        });
        attributes.to_string()
    }
}

/// The gradients of `inputs`, given the gradient `dy` of the tensor that `forward` computes from them. This derives the
/// decomposition of a backward primitive from that of its forward one.
pub(super) fn pull_back<'g>(inputs: &[Var<'g>], dy: Var<'g>, forward: impl FnOnce() -> Var<'g>) -> Vec<Var<'g>> {
    let (graph, skipped) = (dy.graph, dy.graph.node_count());
    let (y, mut pass) = (forward(), ReversePass::new(graph, inputs.iter().copied()));
    // After a failure, the shapes may not fit each other.
    if graph.check().is_ok() {
        pass.run(skipped, &[(y, Some(dy))], &mut |_, _| unreachable!("a fused primitive has no custom operator"));
    }
    inputs.iter().map(|input| pass.gradients.get(&input.id).copied().unwrap_or_else(|| input.full_like(0))).collect()
}

/// Visits the nodes of a graph in reverse, and appends the nodes that compute their gradients.
struct ReversePass<'g> {
    graph: &'g Graph,
    /// The real values that depend on an input that needs a gradient.
    active: HashSet<ValueId>,
    gradients: HashMap<ValueId, Var<'g>>,
    /// Whether to bypass the optional rules, and whether one was.
    primitives_only: bool,
    has_bypassed: bool,
}

impl<'g> ReversePass<'g> {
    fn new(graph: &'g Graph, wanted: impl Iterator<Item = Var<'g>>) -> Self {
        let mut pass = Self {
            graph,
            active: HashSet::new(),
            gradients: HashMap::new(),
            primitives_only: false,
            has_bypassed: false,
        };
        wanted.for_each(|var| pass.activate(var.id));
        pass
    }

    fn activate(&mut self, value: ValueId) {
        if self.graph.var(value).dtype().is_real() && !self.graph.is_detached(value) {
            self.active.insert(value);
        }
    }

    fn add(&mut self, to: Var<'g>, gradient: Option<Var<'g>>) {
        if let Some(gradient) = gradient.filter(|_| self.active.contains(&to.id)) {
            self.gradients.entry(to.id).and_modify(|sum| *sum = *sum + gradient).or_insert(gradient);
        }
    }

    /// Passes the gradients of `outputs` back through all but the first `skipped` nodes. `custom` does that for a custom
    /// operator.
    fn run(
        &mut self,
        skipped: usize,
        outputs: &[(Var<'g>, Option<Var<'g>>)],
        custom: &mut dyn FnMut(&mut Self, &Node),
    ) {
        let (graph, nodes) = (self.graph, self.graph.nodes_after(skipped));
        let vars = |values: &[ValueId]| Vec::from_iter(values.iter().map(|&value| graph.var(value)));
        for node in &nodes {
            if node.reads().iter().any(|value| self.active.contains(value)) {
                node.writes().iter().for_each(|&value| self.activate(value));
            }
        }
        outputs.iter().for_each(|&(output, gradient)| self.add(output, gradient));
        for node in nodes.iter().rev() {
            let Some(&dy) = node.writes().iter().find_map(|value| self.gradients.get(value)) else { continue };
            let y = graph.var(node.writes()[0]);
            match graph.rule(y.id) {
                Some(rule) if !(self.primitives_only && rule.is_optional) => {
                    let inputs = vars(&rule.inputs);
                    inputs.iter().zip((rule.gradient)(&inputs, y, dy)).for_each(|(&x, dx)| self.add(x, Some(dx)));
                    continue;
                }
                rule => self.has_bypassed |= rule.is_some(),
            }
            match node {
                Node::Primitive(primitive, inputs, _) => {
                    let inputs = vars(inputs);
                    for (which, &input) in inputs.iter().enumerate() {
                        if self.active.contains(&input.id) {
                            self.add(input, vjp(primitive, &inputs, which, y, dy));
                        }
                    }
                }
                Node::Fused { decomposition, inputs, outputs, .. } => {
                    let (skipped, inputs) = (graph.node_count(), Vec::from_iter(vars(inputs).into_iter().map(Some)));
                    let gradients = outputs.iter().map(|output| self.gradients.get(output).copied());
                    let outputs = Vec::from_iter(graph.inline(decomposition, &inputs).into_iter().zip(gradients));
                    self.run(skipped, &outputs, custom);
                }
                Node::Custom { .. } => custom(self, node),
            }
        }
    }

    /// Returns false if the operator has no gradient rule.
    fn through_custom(
        &mut self,
        op: &impl Forward,
        custom: &dyn Custom,
        attributes: &str,
        inputs: &[Option<ValueId>],
        outputs: &[ValueId],
    ) -> Result<bool> {
        let (Some(rule), graph) = (custom.gradient(), self.graph) else { return Ok(false) };
        let picked = |mask: u64, count: usize| (0..count.min(64)).filter(move |index| mask >> index & 1 == 1);
        let gradient =
            |output: &ValueId| self.gradients.get(output).copied().unwrap_or(graph.var(*output).full_like(0));
        let arguments: Vec<Option<Var>> = picked(rule.saved_inputs, inputs.len())
            .map(|index| inputs[index].map(|input| graph.var(input)))
            .chain(picked(rule.saved_outputs, outputs.len()).map(|index| Some(graph.var(outputs[index]))))
            .chain(outputs.iter().map(gradient).map(Some))
            .collect();
        let reals = inputs.iter().flatten().map(|&input| graph.var(input)).filter(|input| input.dtype().is_real());
        let reals: Vec<Var> = reals.collect();
        let results = op
            .custom_gradient(rule.type_name, attributes)
            .and_then(|gradient| gradient.decompose(graph, &arguments, reals.len()))
            .map_err(|error| error.on(format_args!("its gradient {}", rule.type_name)))?;
        for (input, result) in reals.into_iter().zip(results) {
            let (needed, given) = (input.description(), result.description());
            if needed != given {
                bail!(Argument, "its gradient {} gives {given} for an input that is {needed}", rule.type_name);
            }
            self.add(input, Some(result));
        }
        Ok(true)
    }
}
