//! Backward operators, found by walking a decomposition in reverse.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::json;

use super::derivative::derivative;
use super::graph::Graph;
use super::op::Kernels;
use super::term::Term;
use super::{Argument, Custom, Node, Op, Policy, Primitive, Value, record_decomposed};
use crate::error::{Result, bail};
use crate::sys::fork::Resettable;

/// How the gradients of one application of an operator are computed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Backward {
    /// It takes the saved inputs, the saved outputs and the saved gradients, in that order. It gives a gradient, of
    /// the input's type and shape, for each of `input_gradients` that is true.
    pub op: Op,
    /// The inputs that it reads.
    pub saved_inputs: Vec<bool>,
    /// The outputs that it reads.
    pub saved_outputs: Vec<bool>,
    /// The outputs whose gradients it reads.
    pub saved_gradients: Vec<bool>,
    /// The inputs that get gradients. Those of the others are zero.
    pub input_gradients: Vec<bool>,
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Question {
    /// `None` in an operator's own memo.
    op: Option<Op>,
    inputs: Vec<Option<Argument>>,
    needs_gradient: Vec<bool>,
    has_gradient: Vec<bool>,
    primitives_only: bool,
}

pub(super) type Memo = Resettable<Option<HashMap<Question, Option<Arc<Backward>>>>>;

/// A full memo starts again. Shapes that never repeat must not grow it for ever.
const MAX_ANSWERS: usize = 4096;

static MEMO: Memo = Memo::new(None);

impl Op {
    /// The backward operator for these inputs, or `None` if no gradient reaches any that needs one.
    ///
    /// `has_gradient` has an item for each output. Only real types carry gradients. With `primitives_only`, the
    /// gradient is derived from the decomposition alone, unless the policy's backward blacklist has this type.
    pub fn backward(
        &self,
        inputs: &[Option<Argument>],
        needs_gradient: &[bool],
        has_gradient: &[bool],
        primitives_only: bool,
        policy: &Policy,
    ) -> Result<Option<Arc<Backward>>> {
        let (memo, op) = match self.own_memo() {
            Some(memo) => (memo, None),
            None => (&MEMO, Some(self.clone())),
        };
        let question = Question {
            op,
            inputs: inputs.to_vec(),
            needs_gradient: needs_gradient.to_vec(),
            has_gradient: has_gradient.to_vec(),
            primitives_only: primitives_only && !policy.backward_blacklist.contains(self.type_name()),
        };
        let remembered = memo.lock().get_or_insert_default().get(&question).cloned();
        let answer = match remembered {
            Some(answer) => answer,
            None => {
                let answer = self.differentiate(&question).map_err(|error| error.on(self.type_name()))?.map(Arc::new);
                let mut answers = memo.lock();
                let old = answers.take_if(|answers| answers.len() >= MAX_ANSWERS);
                let answer = answers.get_or_insert_default().entry(question).or_insert(answer).clone();
                // Old answers may hold the last of a host's operator, whose release must not run under the lock.
                drop(answers);
                drop(old);
                answer
            }
        };
        if let Some(graph) = answer.as_ref().and_then(|backward| backward.op.graph()) {
            record_decomposed(&graph.decomposed);
        }
        Ok(answer)
    }

    fn differentiate(&self, question: &Question) -> Result<Option<Backward>> {
        let Question { needs_gradient, has_gradient, .. } = question;
        if needs_gradient.len() != question.inputs.len() {
            bail!(Argument, "{} inputs cannot have {} marks", question.inputs.len(), needs_gradient.len());
        }
        let graph = &Graph::default();
        let inputs = graph.arguments(&question.inputs);
        let outputs = self.expand(graph, &inputs, has_gradient.len(), Kernels::Absent)?;
        let seeds =
            outputs.iter().zip(has_gradient).map(|(output, &has)| has.then(|| graph.value(output.description())));
        let seeds: Vec<Option<Term>> = seeds.collect();

        let wanted = inputs.iter().zip(needs_gradient).filter_map(|(&input, &needs)| input.filter(|_| needs));
        let mut walk = Walk::new(graph, wanted);
        outputs.iter().zip(&seeds).for_each(|(&output, &seed)| walk.add(output, seed));
        if !walk.run(self, question.primitives_only)? {
            return Ok(None);
        }
        graph.check()?;
        let gradients: Vec<_> = inputs.iter().map(|input| walk.gradients.get(&(*input)?.value).copied()).collect();
        let results: Vec<Term> = gradients.iter().flatten().copied().collect();
        if results.is_empty() {
            return Ok(None);
        }

        // Whatever else the gradients need of the forward pass is computed again from these.
        let outputs: Vec<Option<Term>> = outputs.into_iter().map(Some).collect();
        let at_hand = [inputs, outputs, seeds];
        let mut needed = graph.needed(&at_hand.iter().flatten().flatten().map(|term| term.value).collect(), &results);
        let mut saved = Vec::new();
        let [saved_inputs, saved_outputs, saved_gradients] = at_hand.map(|terms| {
            let is_read = |term: Option<Term<'_>>| term.is_some_and(|term| needed.remove(&term.value));
            let marks: Vec<bool> = terms.iter().copied().map(is_read).collect();
            saved.extend(terms.into_iter().zip(&marks).filter(|(_, read)| **read).map(|(term, _)| term));
            marks
        });
        let lowered = graph.extract(&saved, &results);
        if lowered.nodes.iter().any(|node| matches!(node, Node::Primitive(Primitive::Seed(_), ..))) {
            bail!(Argument, "its gradient needs the random mask; ask for that output too");
        }
        let op = self.gradient_op(question.attributes(self), lowered);
        let input_gradients = gradients.iter().map(Option::is_some).collect();
        Ok(Some(Backward { op, saved_inputs, saved_outputs, saved_gradients, input_gradients }))
    }
}

impl Question {
    /// All that tells one backward operator from another of its type.
    fn attributes(&self, forward: &Op) -> String {
        let input = |argument: &Argument| {
            let quantization = argument.description.quantization.map(|it| (it.scale, it.zero_point));
            json!({"type": argument.description.to_string(), "quantization": quantization, "bytes": argument.value})
        };
        let attributes = json!({
            "forward": serde_json::from_str::<serde_json::Value>(&forward.attributes()).ok(),
            "inputs": self.inputs.iter().map(|argument| argument.as_ref().map(input)).collect::<Vec<_>>(),
            "needs_gradient": self.needs_gradient,
            "has_gradient": self.has_gradient,
            "primitives_only": self.primitives_only,
        });
        attributes.to_string()
    }
}

/// One reverse pass over a graph, which it extends.
struct Walk<'g> {
    graph: &'g Graph,
    /// The real values that depend on an input that needs a gradient.
    active: HashSet<Value>,
    gradients: HashMap<Value, Term<'g>>,
}

impl<'g> Walk<'g> {
    fn new(graph: &'g Graph, wanted: impl Iterator<Item = Term<'g>>) -> Self {
        let carries = |value: &Value| graph.term(*value).dtype().is_real() && !graph.is_detached(*value);
        let mut active: HashSet<Value> = wanted.map(|term| term.value).filter(carries).collect();
        for node in graph.nodes() {
            if node.reads().iter().any(|value| active.contains(value)) {
                active.extend(node.writes().iter().copied().filter(carries));
            }
        }
        Self { graph, active, gradients: HashMap::new() }
    }

    fn add(&mut self, to: Term<'g>, gradient: Option<Term<'g>>) {
        if let Some(gradient) = gradient.filter(|_| self.active.contains(&to.value)) {
            self.gradients.entry(to.value).and_modify(|sum| *sum = *sum + gradient).or_insert(gradient);
        }
    }

    /// Gives false if a host's operator without a gradient is in the way.
    fn run(&mut self, op: &Op, primitives_only: bool) -> Result<bool> {
        let graph = self.graph;
        for node in graph.nodes().iter().rev() {
            let Some(&dy) = node.writes().iter().find_map(|value| self.gradients.get(value)) else { continue };
            match node {
                Node::Primitive(primitive, inputs, output) => {
                    let y = graph.term(*output);
                    match graph.rule(*output) {
                        Some(rule) if !(primitives_only && rule.is_shortcut) => {
                            let x = graph.term(rule.input);
                            self.add(x, Some((rule.gradient)(x, y, dy)));
                            continue;
                        }
                        Some(_) => op.builtin_name().into_iter().for_each(|name| graph.note_decomposed(name)),
                        None => {}
                    }
                    let inputs: Vec<Term> = inputs.iter().map(|&input| graph.term(input)).collect();
                    for (which, &input) in inputs.iter().enumerate() {
                        if self.active.contains(&input.value) {
                            self.add(input, derivative(primitive, &inputs, which, y, dy));
                        }
                    }
                }
                Node::Custom { custom, attributes, inputs, outputs } => {
                    if !self.through_custom(op, &**custom, attributes, inputs, outputs)? {
                        return Ok(false);
                    }
                }
            }
        }
        Ok(true)
    }

    fn through_custom(
        &mut self,
        op: &Op,
        custom: &dyn Custom,
        attributes: &str,
        inputs: &[Option<Value>],
        outputs: &[Value],
    ) -> Result<bool> {
        let (Some(rule), graph) = (custom.gradient(), self.graph) else { return Ok(false) };
        let picked = |mask: u64, count: usize| (0..count.min(64)).filter(move |place| mask >> place & 1 == 1);
        let gradient = |output: &Value| self.gradients.get(output).copied().unwrap_or(graph.term(*output).filled(0));
        let arguments: Vec<Option<Term>> = picked(rule.saved_inputs, inputs.len())
            .map(|place| inputs[place].map(|input| graph.term(input)))
            .chain(picked(rule.saved_outputs, outputs.len()).map(|place| Some(graph.term(outputs[place]))))
            .chain(outputs.iter().map(gradient).map(Some))
            .collect();
        let reals = inputs.iter().flatten().map(|&input| graph.term(input)).filter(|input| input.dtype().is_real());
        let reals: Vec<Term> = reals.collect();
        let results = op
            .relative(rule.type_name, attributes)
            .and_then(|gradient| gradient.expand(graph, &arguments, reals.len(), Kernels::Absent))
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
