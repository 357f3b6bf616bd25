//! The graph that decompositions and gradient rules write into.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::number::Number;
use super::term::Term;
use super::{Argument, Description, Lowered, Node, Primitive, Value};
use crate::dtype::Dtype;
use crate::error::{Error, Result, error};

/// No tensor is larger, even with its empty axes left out. So a few extents can be added without overflow, and one
/// that has saturated is refused.
pub(super) const MAX_BYTES: i64 = 1 << 60;

/// From an input, an output and the output's gradient to the input's.
type Gradient = dyn for<'g> Fn(Term<'g>, Term<'g>, Term<'g>) -> Term<'g>;

/// A gradient rule for a whole run of primitives.
#[derive(Clone)]
pub(super) struct Rule {
    pub input: Value,
    pub gradient: Rc<Gradient>,
    /// Whether the primitives' own rules give the same, so that the user's policy may choose those.
    pub is_shortcut: bool,
}

/// Values and the nodes that make them.
///
/// Adding a node never fails, so that formulas read as formulas. The first mistake is kept for [`Graph::check`], and
/// the value that stands in for the bad one has the rank that was expected.
#[derive(Default)]
pub(super) struct Graph(RefCell<State>);

#[derive(Default)]
struct State {
    values: Vec<Description>,
    nodes: Vec<Node>,
    makers: HashMap<Value, usize>,
    known: HashMap<Value, Vec<u8>>,
    rules: HashMap<Value, Rule>,
    detached: HashSet<Value>,
    decomposed: Vec<&'static str>,
    failure: Option<Error>,
}

impl Node {
    pub(super) fn reads(&self) -> Vec<Value> {
        match self {
            Self::Primitive(_, inputs, _) => inputs.clone(),
            Self::Custom { inputs, .. } => inputs.iter().flatten().copied().collect(),
        }
    }

    pub(super) fn writes(&self) -> &[Value] {
        match self {
            Self::Primitive(_, _, output) => std::slice::from_ref(output),
            Self::Custom { outputs, .. } => outputs,
        }
    }

    fn renumbered(&self, mut number: impl FnMut(Value) -> Value) -> Self {
        let mut node = self.clone();
        let change = |value: &mut Value| *value = number(*value);
        match &mut node {
            Self::Primitive(_, inputs, output) => inputs.iter_mut().chain([output]).for_each(change),
            Self::Custom { inputs, outputs, .. } => inputs.iter_mut().flatten().chain(outputs).for_each(change),
        }
        node
    }
}

impl Graph {
    pub fn term(&self, value: Value) -> Term<'_> {
        Term { graph: self, value }
    }

    /// A value that no node makes yet.
    pub fn value(&self, mut description: Description) -> Term<'_> {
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
        self.term(values.len() - 1)
    }

    pub fn arguments(&self, arguments: &[Option<Argument>]) -> Vec<Option<Term<'_>>> {
        let add = |argument: &Argument| {
            let term = self.value(argument.description.clone());
            self.0.borrow_mut().known.extend(argument.value.clone().map(|bytes| (term.value, bytes)));
            term
        };
        arguments.iter().map(|argument| argument.as_ref().map(add)).collect()
    }

    pub fn push(&self, node: Node) {
        let state = &mut *self.0.borrow_mut();
        state.makers.extend(node.writes().iter().map(|&value| (value, state.nodes.len())));
        state.nodes.push(node);
    }

    pub fn apply(&self, primitive: Primitive, inputs: &[Term<'_>], output: Description) -> Term<'_> {
        let output = self.value(output);
        self.push(Node::Primitive(primitive, inputs.iter().map(|input| input.value).collect(), output.value));
        output
    }

    pub fn scalar(&self, dtype: Dtype, number: impl Into<Number>) -> Term<'_> {
        self.apply(Primitive::Constant(number.into().encode(dtype).into()), &[], Description::new(dtype, &[]))
    }

    pub fn positions(&self, shape: &[i64]) -> Term<'_> {
        self.apply(Primitive::Positions, &[], Description::new(Dtype::Int64, shape))
    }

    /// Copies the nodes of another graph, and gives its outputs.
    pub fn splice(&self, other: &Lowered, inputs: &[Option<Term<'_>>]) -> Vec<Term<'_>> {
        let given = other.inputs.iter().zip(inputs).filter_map(|(&theirs, ours)| Some((theirs?, (*ours)?.value)));
        let mut numbers: HashMap<Value, Value> = given.collect();
        let mut number = |value| *numbers.entry(value).or_insert_with(|| self.value(other.values[value].clone()).value);
        other.nodes.iter().for_each(|node| self.push(node.renumbered(&mut number)));
        other.decomposed.iter().for_each(|name| self.note_decomposed(name));
        other.outputs.iter().map(|&output| self.term(number(output))).collect()
    }

    pub fn description(&self, value: Value) -> Description {
        self.0.borrow().values[value].clone()
    }

    /// The value's elements, if they came with its argument.
    pub fn known(&self, value: Value) -> Option<Vec<u8>> {
        self.0.borrow().known.get(&value).cloned()
    }

    pub fn maker(&self, value: Value) -> Option<Node> {
        let state = self.0.borrow();
        state.makers.get(&value).map(|&node| state.nodes[node].clone())
    }

    pub fn nodes(&self) -> Vec<Node> {
        self.0.borrow().nodes.clone()
    }

    pub fn set_rule(&self, output: Value, rule: Rule) {
        self.0.borrow_mut().rules.insert(output, rule);
    }

    pub fn rule(&self, output: Value) -> Option<Rule> {
        self.0.borrow().rules.get(&output).cloned()
    }

    pub fn detach(&self, value: Value) {
        self.0.borrow_mut().detached.insert(value);
    }

    pub fn is_detached(&self, value: Value) -> bool {
        self.0.borrow().detached.contains(&value)
    }

    pub fn note_decomposed(&self, name: &'static str) {
        let decomposed = &mut self.0.borrow_mut().decomposed;
        if !decomposed.contains(&name) {
            decomposed.push(name);
        }
    }

    pub fn fail(&self, failure: Error) {
        self.0.borrow_mut().failure.get_or_insert(failure);
    }

    /// Gives the first mistake, if there was one.
    pub fn check(&self) -> Result<()> {
        self.0.borrow().failure.clone().map_or(Ok(()), Err)
    }

    /// The values that `outputs` are computed from, without looking behind those that are `given`.
    pub fn needed(&self, given: &HashSet<Value>, outputs: &[Term<'_>]) -> HashSet<Value> {
        let mut needed: HashSet<Value> = outputs.iter().map(|output| output.value).collect();
        for node in self.0.borrow().nodes.iter().rev() {
            if node.writes().iter().any(|value| needed.contains(value) && !given.contains(value)) {
                needed.extend(node.reads());
            }
        }
        needed
    }

    /// The part that leads from `inputs` to `outputs`.
    pub fn extract(&self, inputs: &[Option<Term<'_>>], outputs: &[Term<'_>]) -> Lowered {
        let given = inputs.iter().flatten().map(|input| input.value).collect();
        let needed = self.needed(&given, outputs);
        let state = self.0.borrow();
        let (mut values, mut numbers) = (Vec::new(), HashMap::new());
        let mut number = |value: Value| {
            *numbers.entry(value).or_insert_with(|| {
                values.push(state.values[value].clone());
                values.len() - 1
            })
        };
        let inputs = inputs.iter().map(|input| input.map(|input| number(input.value))).collect();
        let is_needed =
            |node: &&Node| node.writes().iter().any(|value| needed.contains(value) && !given.contains(value));
        let nodes = state.nodes.iter().filter(is_needed).map(|node| node.renumbered(&mut number)).collect();
        let outputs = outputs.iter().map(|output| number(output.value)).collect();
        Lowered { values, inputs, nodes, outputs, decomposed: state.decomposed.clone() }
    }
}
