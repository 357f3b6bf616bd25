//! An operator: a type and its attributes.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::attributes::{self, Attributes};
use super::backward::Memo;
use super::graph::Graph;
use super::operator::Operator;
use super::term::Term;
use super::{Argument, Custom, Lowered, Node, Policy, registry, table};
use crate::error::{Result, bail};

/// The most outputs that one application gives.
const MAX_OUTPUTS: usize = 1 << 16;

/// A type of operator with its attributes. Two are equal if they compute the same, however they were spelt.
#[derive(Clone)]
pub struct Op(Arc<Inner>);

struct Inner {
    type_name: String,
    attributes: Arc<str>,
    fingerprint: u64,
    kind: Kind,
    /// The host's type that this comes from, then its gradient's, and so on. They outlive their registrations here.
    family: Vec<Arc<dyn Custom>>,
    /// Used if there is a family, which the shared memo would keep alive.
    memo: Memo,
}

enum Kind {
    Builtin {
        operator: &'static Operator,
        attributes: Attributes,
        read_values: u64,
        /// The places of the inputs that are scalars.
        scalars: Vec<usize>,
    },
    Custom,
    /// A backward operator, which is made for inputs of given descriptions.
    Gradient(Lowered),
}

/// Whether a decomposition may use direct kernels.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kernels {
    Used,
    /// By the user's policy.
    Declined,
    Absent,
}

impl Op {
    /// The operator of this type. `attributes` is a JSON object.
    pub fn new(type_name: &str, attributes: Option<&str>) -> Result<Self> {
        Self::among(&[], type_name, attributes.unwrap_or_default())
    }

    /// An operator whose type is looked for in this one's family first.
    pub(super) fn relative(&self, type_name: &str, attributes: &str) -> Result<Self> {
        Self::among(&self.0.family, type_name, attributes)
    }

    fn among(known: &[Arc<dyn Custom>], type_name: &str, text: &str) -> Result<Self> {
        let given = || attributes::object(text).map_err(|error| error.on(type_name));
        let Some(operator) = table::find(type_name) else {
            let family = registry::family(known, type_name)?;
            let mut given = serde_json::Value::Object(given()?);
            given.sort_all_objects();
            return Ok(Self::assemble(type_name.to_owned(), given.to_string(), Kind::Custom, family));
        };
        let attributes = Attributes::parse(operator.attributes, given()?).map_err(|error| error.on(type_name))?;
        let text = attributes.to_json().to_string();
        let kind = Kind::Builtin { operator, attributes, read_values: operator.read_values(), scalars: Vec::new() };
        Ok(Self::assemble(type_name.to_owned(), text, kind, Vec::new()))
    }

    /// This operator for inputs of which those at these places are scalars. A host's operator sees no difference.
    pub(crate) fn with_scalars(&self, scalars: Vec<usize>) -> Self {
        match self.0.kind {
            Kind::Builtin { operator, ref attributes, read_values, .. } if !scalars.is_empty() => {
                let mut text = attributes.to_json();
                text["scalar_inputs"] = scalars.clone().into();
                let kind = Kind::Builtin { operator, attributes: attributes.clone(), read_values, scalars };
                Self::assemble(self.0.type_name.clone(), text.to_string(), kind, Vec::new())
            }
            _ => self.clone(),
        }
    }

    pub(super) fn gradient_op(&self, attributes: String, graph: Lowered) -> Self {
        Self::assemble(format!("{}Grad", self.type_name()), attributes, Kind::Gradient(graph), self.0.family.clone())
    }

    fn assemble(type_name: String, attributes: String, kind: Kind, family: Vec<Arc<dyn Custom>>) -> Self {
        let fingerprint = xxhash_rust::xxh3::xxh3_64(format!("{type_name}\0{attributes}").as_bytes());
        let (attributes, memo) = (attributes.into(), Memo::default());
        Self(Arc::new(Inner { type_name, attributes, fingerprint, kind, family, memo }))
    }

    /// Such as `"Add"`. A backward operator's is its forward one's, followed by `Grad`.
    #[inline]
    pub fn type_name(&self) -> &str {
        &self.0.type_name
    }

    /// A JSON object, with defaults filled in.
    pub fn attributes(&self) -> String {
        self.0.attributes.to_string()
    }

    /// A hash of the type and the attributes, which is the same in every process.
    #[inline]
    pub fn fingerprint(&self) -> u64 {
        self.0.fingerprint
    }

    /// Whether [`Op::lower`] needs this input's elements.
    #[inline]
    #[doc(hidden)]
    pub fn reads_value(&self, input: usize) -> bool {
        match self.0.kind {
            Kind::Builtin { read_values, .. } => input < 64 && read_values >> input & 1 == 1,
            Kind::Custom => self.0.family[0].reads_value(input),
            Kind::Gradient(_) => false,
        }
    }

    /// How many outputs a tape asks for when the caller wants `asked`, so that the gradient has what it reads.
    #[inline]
    #[doc(hidden)]
    pub fn recorded_outputs(&self, asked: usize) -> usize {
        match self.0.kind {
            Kind::Builtin { operator, .. } if asked > 0 => asked.max(operator.recorded_outputs),
            _ => asked,
        }
    }

    /// The primitives that give the first `output_count` outputs. Every argument error is found here.
    ///
    /// Without `direct_kernels` there is no [`super::Primitive::Rows`].
    #[doc(hidden)]
    pub fn lower(
        &self,
        inputs: &[Option<Argument>],
        output_count: usize,
        policy: &Policy,
        direct_kernels: bool,
    ) -> Result<Lowered> {
        let kernels = match direct_kernels {
            false => Kernels::Absent,
            true if policy.forward && !policy.forward_blacklist.contains(self.type_name()) => Kernels::Declined,
            true => Kernels::Used,
        };
        let graph = Graph::default();
        let inputs = graph.arguments(inputs);
        let outputs =
            self.expand(&graph, &inputs, output_count, kernels).map_err(|error| error.on(self.type_name()))?;
        Ok(graph.extract(&inputs, &outputs))
    }

    /// Adds this operator's nodes to a graph.
    pub(super) fn expand<'g>(
        &self,
        graph: &'g Graph,
        inputs: &[Option<Term<'g>>],
        output_count: usize,
        kernels: Kernels,
    ) -> Result<Vec<Term<'g>>> {
        graph.check()?;
        if !(1..=MAX_OUTPUTS).contains(&output_count) {
            bail!(Argument, "{output_count} outputs were asked for; ask for 1 to {MAX_OUTPUTS}");
        }
        let outputs = match &self.0.kind {
            Kind::Builtin { operator, attributes, scalars, .. } => {
                operator.expand(graph, attributes, inputs, scalars, output_count, kernels)
            }
            Kind::Custom => self.expand_custom(graph, inputs, output_count),
            Kind::Gradient(lowered) => check_saved(lowered, inputs).map(|()| graph.splice(lowered, inputs)),
        };
        // A mistake that the graph noted came first, and may be the cause of the other.
        graph.check()?;
        let mut outputs = outputs?;
        if output_count > outputs.len() {
            bail!(Argument, "{output_count} outputs were asked for, but it gives {}", outputs.len());
        }
        outputs.truncate(output_count);
        Ok(outputs)
    }

    /// The host's definition of its type, unless that is built in.
    pub fn custom(&self) -> Option<&dyn Custom> {
        matches!(self.0.kind, Kind::Custom).then(|| &*self.0.family[0])
    }

    /// Whether it is of a type that a host brought, or is the backward operator of one.
    pub(crate) fn has_host_type(&self) -> bool {
        !self.0.family.is_empty()
    }

    /// Whether it keeps a type alive, its own or a gradient's, whose registration has been dropped.
    pub(crate) fn has_unregistered_type(&self) -> bool {
        !self.0.family.iter().all(registry::contains)
    }

    fn expand_custom<'g>(&self, graph: &'g Graph, inputs: &[Option<Term<'g>>], count: usize) -> Result<Vec<Term<'g>>> {
        let (custom, attributes) = (self.0.family[0].clone(), self.0.attributes.clone());
        let mut arguments = Vec::new();
        for (place, input) in inputs.iter().enumerate() {
            let value = input.filter(|_| custom.reads_value(place)).map(|input| graph.known(input.value));
            if value == Some(None) {
                bail!(Argument, "its shape rule reads the elements of input {place}, which were not given");
            }
            arguments.push(input.map(|input| Argument { description: input.description(), value: value.flatten() }));
        }
        let outputs: Vec<Term> =
            custom.describe(&attributes, &arguments, count)?.into_iter().map(|output| graph.value(output)).collect();
        let inputs = inputs.iter().map(|input| input.map(|input| input.value)).collect();
        graph.push(Node::Custom { custom, attributes, inputs, outputs: outputs.iter().map(|it| it.value).collect() });
        Ok(outputs)
    }

    pub(super) fn builtin_name(&self) -> Option<&'static str> {
        if let Kind::Builtin { operator, .. } = self.0.kind { Some(operator.name) } else { None }
    }

    pub(super) fn graph(&self) -> Option<&Lowered> {
        if let Kind::Gradient(graph) = &self.0.kind { Some(graph) } else { None }
    }

    pub(super) fn own_memo(&self) -> Option<&Memo> {
        self.has_host_type().then_some(&self.0.memo)
    }
}

fn check_saved(lowered: &Lowered, inputs: &[Option<Term<'_>>]) -> Result<()> {
    if inputs.len() != lowered.inputs.len() {
        bail!(Argument, "it takes the {} saved tensors, but was given {}", lowered.inputs.len(), inputs.len());
    }
    for (place, (input, &value)) in inputs.iter().zip(lowered.inputs.iter().flatten()).enumerate() {
        match (input.map(Term::description), &lowered.values[value]) {
            (Some(given), needed) if given == *needed => {}
            (Some(given), needed) => bail!(Argument, "input {place} is {given}, but it was made for {needed}"),
            (None, needed) => bail!(Argument, "input {place}, which is {needed}, cannot be omitted"),
        }
    }
    Ok(())
}

impl PartialEq for Op {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        let (a, b) = (&*self.0, &*other.0);
        let origin = |op: &Inner| op.family.first().map(|custom| Arc::as_ptr(custom).cast::<()>());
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
