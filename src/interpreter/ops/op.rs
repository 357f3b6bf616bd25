//! An operator: a type and its attributes.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::attributes::{self, Attributes};
use super::autodiff::{self, BackwardGraph, BackwardRequest, Forward};
use super::backward_cache::BackwardCache;
use super::graph::{Graph, Var};
use super::op_def::OpDef;
use super::search::{Found, Search, SearchOperand, Stage};
use super::{Custom, Lowered, Node, OpInput, Policy, Schema, record_decomposed, registry, table};
use crate::error::{Result, bail};

/// The most outputs that one application gives.
const MAX_OUTPUTS: usize = 1 << 16;

/// A type of operator with its attributes. Two are equal if they compute the same, however they were spelt.
#[derive(Clone)]
pub struct Op(Arc<OpInner>);

struct OpInner {
    type_name: String,
    attributes: Arc<str>,
    fingerprint: u64,
    kind: OpKind,
    /// For a custom operator or its backward operator: the custom type, then its gradient's type, and so on. Holding
    /// them here lets the operator outlive their registrations. Empty for a built-in type.
    custom_types: Vec<Arc<dyn Custom>>,
    /// Used only if there are custom types, which the shared cache would keep alive.
    backward_cache: Backwards,
}

enum OpKind {
    Builtin {
        operator: &'static OpDef,
        attributes: Attributes,
        read_values: u64,
        /// The indices of the inputs that are scalars, in the sense of `promotion`.
        scalars: Vec<usize>,
        stage: Stage,
    },
    Custom,
    /// A backward operator, which is made for inputs of given descriptions.
    Gradient(Lowered),
}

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

/// See `search.rs`. `before` gives the operands of `find`, whose results `after` takes after the operator's inputs.
pub(crate) struct SearchSteps<'a> {
    pub before: Op,
    pub operand_count: usize,
    search: &'static Search,
    attributes: &'a Attributes,
    pub after: Op,
}

impl SearchSteps<'_> {
    pub fn find(&self, operands: &[SearchOperand<'_>]) -> Result<Vec<Found>> {
        (self.search.find)(self.attributes, operands).map_err(|error| error.on(self.after.type_name()))
    }
}

/// The key holds the forward operator, except in that operator's own cache, where it would be a reference cycle.
type Backwards = BackwardCache<(Option<Op>, BackwardRequest), Option<Arc<Backward>>>;

/// The backward operators of built-in types.
static BUILTIN_BACKWARDS: Backwards = Backwards::new();

impl Op {
    /// The operator of this type. `attributes` is a JSON object.
    pub fn new(type_name: &str, attributes: Option<&str>) -> Result<Self> {
        Self::resolve(&[], type_name, attributes.unwrap_or_default())
    }

    /// Looks for the type among the built-in ones that are not replaced, then in `known`, and then in the registry.
    fn resolve(known: &[Arc<dyn Custom>], type_name: &str, text: &str) -> Result<Self> {
        let given = || attributes::object(text).map_err(|error| error.on(type_name));
        let Some(operator) = table::find(type_name).filter(|operator| !registry::is_replaced(known, operator)) else {
            let custom_types = registry::gradient_chain(known, type_name)?;
            let mut given = serde_json::Value::Object(given()?);
            given.sort_all_objects();
            return Ok(Self::from_parts(type_name.to_owned(), given.to_string(), OpKind::Custom, custom_types));
        };
        Self::builtin(Schema(operator), text)
    }

    /// As [`Op::new`], but a registered type never takes the built-in one's place.
    pub fn builtin(Schema(operator): Schema, text: &str) -> Result<Self> {
        let type_name = operator.name;
        let attributes = attributes::object(text).and_then(|given| Attributes::parse(operator.attributes, given));
        let attributes = attributes.map_err(|error| error.on(type_name))?;
        let text = attributes.to_json().to_string();
        let kind = OpKind::Builtin {
            operator,
            attributes,
            read_values: operator.signature.read_values(),
            scalars: Vec::new(),
            stage: Stage::Whole,
        };
        Ok(Self::from_parts(type_name.to_owned(), text, kind, Vec::new()))
    }

    /// As [`Op::builtin`], by name. It also finds the types that only the model loader makes.
    pub(crate) fn builtin_named(type_name: &str, attributes: &str) -> Result<Self> {
        let found = table::find(type_name).or_else(|| super::panels::OPERATORS.iter().find(|it| it.name == type_name));
        let Some(operator) = found else { bail!(NotFound, "there is no operator {type_name:?}") };
        Self::builtin(Schema(operator), attributes)
    }

    /// Whether a type of this name is registered or, if `may_be_builtin`, is built in.
    pub(crate) fn exists(type_name: &str, may_be_builtin: bool) -> bool {
        (may_be_builtin && table::find(type_name).is_some()) || registry::has(type_name)
    }

    /// This operator, with the inputs at these indices marked as scalars. A custom operator ignores the marks.
    pub(crate) fn with_scalars(&self, scalars: Vec<usize>) -> Self {
        match self.0.kind {
            OpKind::Builtin { stage, .. } if !scalars.is_empty() => self.variant(scalars, stage),
            _ => self.clone(),
        }
    }

    fn variant(&self, scalars: Vec<usize>, stage: Stage) -> Self {
        let OpKind::Builtin { operator, ref attributes, read_values, .. } = self.0.kind else { return self.clone() };
        let mut text = attributes.to_json();
        if !scalars.is_empty() {
            text["scalar_inputs"] = scalars.clone().into();
        }
        if stage != Stage::Whole {
            text["after_search"] = (stage == Stage::AfterSearch).into();
        }
        let kind = OpKind::Builtin { operator, attributes: attributes.clone(), read_values, scalars, stage };
        Self::from_parts(self.0.type_name.clone(), text.to_string(), kind, Vec::new())
    }

    /// The steps in which it is applied, if its inputs' elements decide its shape. Such an operator cannot be lowered.
    #[inline]
    pub(crate) fn search_steps(&self) -> Option<SearchSteps<'_>> {
        let OpKind::Builtin { operator, attributes, stage: Stage::Whole, .. } = &self.0.kind else { return None };
        let search = operator.search.as_ref()?;
        Some(SearchSteps {
            before: self.variant(Vec::new(), Stage::BeforeSearch),
            operand_count: search.operand_count,
            search,
            attributes,
            after: self.variant(Vec::new(), Stage::AfterSearch),
        })
    }

    fn from_parts(type_name: String, attributes: String, kind: OpKind, custom_types: Vec<Arc<dyn Custom>>) -> Self {
        let fingerprint = xxhash_rust::xxh3::xxh3_64(format!("{type_name}\0{attributes}").as_bytes());
        let (attributes, backward_cache) = (attributes.into(), Backwards::new());
        Self(Arc::new(OpInner { type_name, attributes, fingerprint, kind, custom_types, backward_cache }))
    }

    /// Such as `"Add"`. A backward operator's is its forward one's, followed by `Grad`.
    #[inline]
    pub fn type_name(&self) -> &str {
        &self.0.type_name
    }

    /// The type, if that is built in.
    pub fn builtin_name(&self) -> Option<&'static str> {
        if let OpKind::Builtin { operator, .. } = self.0.kind { Some(operator.name) } else { None }
    }

    /// A JSON object, with defaults filled in.
    pub fn attributes(&self) -> String {
        self.0.attributes.to_string()
    }

    /// One attribute of a built-in operator, or null.
    pub(crate) fn attribute(&self, name: &str) -> serde_json::Value {
        let OpKind::Builtin { attributes, .. } = &self.0.kind else { return serde_json::Value::Null };
        attributes.to_json()[name].take()
    }

    /// A hash of the type and the attributes, which is the same in every process.
    #[inline]
    pub fn fingerprint(&self) -> u64 {
        self.0.fingerprint
    }

    /// Whether [`Op::lower`] needs this input's elements.
    #[inline]
    pub fn reads_value(&self, input: usize) -> bool {
        match self.0.kind {
            OpKind::Builtin { read_values, .. } => input < 64 && read_values >> input & 1 == 1,
            OpKind::Custom => self.0.custom_types[0].reads_value(input),
            OpKind::Gradient(_) => false,
        }
    }

    /// How many outputs a tape asks for when the caller wants `asked`, so that the gradient has what it reads.
    #[inline]
    pub fn recorded_outputs(&self, asked: usize) -> usize {
        match self.0.kind {
            OpKind::Builtin { operator, .. } if asked > 0 => asked.max(operator.recorded_outputs),
            _ => asked,
        }
    }

    /// Decomposes the operator into the primitives that compute its first `output_count` outputs. Every argument error
    /// is found here.
    pub fn lower(&self, inputs: &[Option<OpInput>], output_count: usize) -> Result<Lowered> {
        let graph = Graph::default();
        let inputs = graph.arguments(inputs);
        let outputs = self.expand(&graph, &inputs, output_count).map_err(|error| error.on(self.type_name()))?;
        Ok(graph.extract(&inputs, &outputs))
    }

    /// The backward operator for these inputs, or `None` if no gradient reaches any that needs one.
    ///
    /// `has_gradient` has an item for each output. Only real types carry gradients. With `primitives_only`, the
    /// gradient is derived from the decomposition alone, unless the policy's backward blacklist has this type.
    pub fn backward(
        &self,
        inputs: &[Option<OpInput>],
        needs_gradient: &[bool],
        has_gradient: &[bool],
        primitives_only: bool,
        policy: &Policy,
    ) -> Result<Option<Arc<Backward>>> {
        let (cache, forward) = match self.has_custom_type() {
            true => (&self.0.backward_cache, None),
            false => (&BUILTIN_BACKWARDS, Some(self.clone())),
        };
        let request = BackwardRequest {
            inputs: inputs.to_vec(),
            needs_gradient: needs_gradient.to_vec(),
            has_gradient: has_gradient.to_vec(),
            primitives_only: primitives_only && !policy.backward_blacklist.contains(self.type_name()),
        };
        let backward = cache.get_or_derive((forward, request), |(_, request)| self.derive_backward(request))?;
        if let Some(graph) = backward.as_ref().and_then(|backward| backward.op.graph()) {
            record_decomposed(&graph.decomposed);
        }
        Ok(backward)
    }

    fn derive_backward(&self, request: &BackwardRequest) -> Result<Option<Arc<Backward>>> {
        let graph = autodiff::differentiate(self, request).map_err(|error| error.on(self.type_name()))?;
        Ok(graph.map(|BackwardGraph { lowered, saved_inputs, saved_outputs, saved_gradients, input_gradients }| {
            let (type_name, attributes) = (format!("{}Grad", self.type_name()), request.attributes(&self.0.attributes));
            let op = Self::from_parts(type_name, attributes, OpKind::Gradient(lowered), self.0.custom_types.clone());
            Arc::new(Backward { op, saved_inputs, saved_outputs, saved_gradients, input_gradients })
        }))
    }

    /// Adds this operator's nodes to a graph.
    fn expand<'g>(&self, graph: &'g Graph, inputs: &[Option<Var<'g>>], output_count: usize) -> Result<Vec<Var<'g>>> {
        graph.check()?;
        if !(1..=MAX_OUTPUTS).contains(&output_count) {
            bail!(Argument, "{output_count} outputs were asked for; ask for 1 to {MAX_OUTPUTS}");
        }
        let outputs = match &self.0.kind {
            OpKind::Builtin { operator, attributes, scalars, stage, .. } => {
                operator.expand(graph, attributes, inputs, scalars, output_count, *stage)
            }
            OpKind::Custom => self.expand_custom(graph, inputs, output_count),
            OpKind::Gradient(lowered) => check_saved(lowered, inputs).map(|()| graph.inline(lowered, inputs)),
        };
        // An error that the graph recorded came first, and may have caused the one in `outputs`.
        graph.check()?;
        let mut outputs = outputs?;
        if output_count > outputs.len() {
            bail!(Argument, "{output_count} outputs were asked for, but it gives {}", outputs.len());
        }
        outputs.truncate(output_count);
        Ok(outputs)
    }

    /// The definition of its type, if that is a custom one.
    pub fn custom(&self) -> Option<&dyn Custom> {
        matches!(self.0.kind, OpKind::Custom).then(|| &*self.0.custom_types[0])
    }

    /// Whether it is a custom operator, or the backward operator of one.
    pub(crate) fn has_custom_type(&self) -> bool {
        !self.0.custom_types.is_empty()
    }

    /// Whether it keeps a type alive, its own or a gradient's, whose registration has been dropped.
    pub(crate) fn has_unregistered_type(&self) -> bool {
        !self.0.custom_types.iter().all(registry::contains)
    }

    fn expand_custom<'g>(&self, graph: &'g Graph, inputs: &[Option<Var<'g>>], count: usize) -> Result<Vec<Var<'g>>> {
        let (custom, attributes) = (self.0.custom_types[0].clone(), self.0.attributes.clone());
        let mut arguments = Vec::new();
        for (index, input) in inputs.iter().enumerate() {
            let value = input.filter(|_| custom.reads_value(index)).map(|input| graph.known_elements(input.id));
            if value == Some(None) {
                bail!(Argument, "its shape rule reads the elements of input {index}, which were not given");
            }
            arguments.push(input.map(|input| OpInput { description: input.description(), value: value.flatten() }));
        }
        let outputs: Vec<Var> =
            custom.describe(&attributes, &arguments, count)?.into_iter().map(|output| graph.new_var(output)).collect();
        let inputs = inputs.iter().map(|input| input.map(|input| input.id)).collect();
        graph.push(Node::Custom { custom, attributes, inputs, outputs: outputs.iter().map(|it| it.id).collect() });
        Ok(outputs)
    }

    /// The graph of a backward operator.
    pub(super) fn graph(&self) -> Option<&Lowered> {
        if let OpKind::Gradient(graph) = &self.0.kind { Some(graph) } else { None }
    }
}

impl Forward for Op {
    fn builtin_name(&self) -> Option<&'static str> {
        self.builtin_name()
    }

    fn decompose<'g>(&self, graph: &'g Graph, inputs: &[Option<Var<'g>>], count: usize) -> Result<Vec<Var<'g>>> {
        self.expand(graph, inputs, count)
    }

    fn custom_gradient(&self, type_name: &str, attributes: &str) -> Result<Self> {
        Self::resolve(&self.0.custom_types, type_name, attributes)
    }
}

/// Checks that a backward operator is given the tensors that it was derived for.
fn check_saved(lowered: &Lowered, inputs: &[Option<Var<'_>>]) -> Result<()> {
    if inputs.len() != lowered.inputs.len() {
        bail!(Argument, "it takes the {} saved tensors, but was given {}", lowered.inputs.len(), inputs.len());
    }
    for (index, (input, &value)) in inputs.iter().zip(lowered.inputs.iter().flatten()).enumerate() {
        match (input.map(Var::description), &lowered.values[value]) {
            (Some(given), needed) if given == *needed => {}
            (Some(given), needed) => bail!(Argument, "input {index} is {given}, but it was made for {needed}"),
            (None, needed) => bail!(Argument, "input {index}, which is {needed}, cannot be omitted"),
        }
    }
    Ok(())
}

impl PartialEq for Op {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        let (a, b) = (&*self.0, &*other.0);
        let origin = |op: &OpInner| op.custom_types.first().map(|custom| Arc::as_ptr(custom).cast::<()>());
        std::ptr::eq(a, b)
            || (a.fingerprint == b.fingerprint
                && (&a.type_name, &a.attributes, origin(a)) == (&b.type_name, &b.attributes, origin(b)))
    }
}

impl Eq for Op {}

impl Hash for Op {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.fingerprint);
    }
}

impl fmt::Debug for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.0.type_name, self.0.attributes)
    }
}
