//! Writing the standard nodes that stand for one node of a model.

use serde_json::{Value as Json, json};

use crate::dtype::Dtype;
use crate::error::{Error, Result};
use crate::interpreter::model::graph::{Graph, Kind, Node, ValueId};
use crate::interpreter::model::import::{Importer, listed};
use crate::interpreter::model::opsets::{Attributes, built_in};
use crate::interpreter::model::proto::TensorFields;

/// `None` is an omitted input.
pub(super) type Value = Option<ValueId>;

/// It keeps the first error for [`Builder::finish`], so that an expansion reads as a formula.
pub(super) struct Builder<'b, 'a> {
    importer: &'b mut Importer<'a>,
    pub original: &'b Node,
    /// Those that the expansion has not taken. Any that remain are lacking.
    pub attributes: Attributes,
    nodes: Vec<Node>,
    error: Option<Error>,
}

impl<'b, 'a> Builder<'b, 'a> {
    pub fn new(importer: &'b mut Importer<'a>, original: &'b Node, attributes: Attributes) -> Self {
        Self { importer, original, attributes, nodes: Vec::new(), error: None }
    }

    pub fn finish(self) -> Result<Vec<Node>> {
        self.error.map_or(Ok(self.nodes), Err)
    }

    pub fn inputs<const N: usize>(&self) -> [Value; N] {
        std::array::from_fn(|index| self.original.input(index))
    }

    /// Takes an attribute, if `read` accepts it.
    pub fn take<T>(&mut self, name: &str, read: impl FnOnce(&Json) -> Option<T>) -> Option<T> {
        read(self.attributes.get(name)?).inspect(|_| _ = self.attributes.remove(name))
    }

    pub fn flag(&mut self, name: &str) -> bool {
        self.take(name, Json::as_i64).is_some_and(|number| number != 0)
    }

    pub fn float(&mut self, name: &str, default: f64) -> f64 {
        self.take(name, Json::as_f64).unwrap_or(default)
    }

    /// Takes those of these attributes that are there, to pass them on.
    pub fn pass(&mut self, names: &str) -> Json {
        Json::Object(names.split(' ').filter_map(|name| self.attributes.remove_entry(name)).collect())
    }

    fn push<const N: usize>(&mut self, kind: Kind, inputs: &[Value], bodies: Vec<Graph>) -> [Value; N] {
        let outputs = [(); N].map(|()| Some(self.importer.constants.new_value()));
        let mut inputs = inputs.to_vec();
        while inputs.pop_if(|input| input.is_none()).is_some() {}
        self.nodes.push(Node { kind, inputs, outputs: outputs.to_vec(), bodies, ..self.original.clone() });
        outputs
    }

    pub fn several<const N: usize>(&mut self, type_name: &str, attributes: Json, inputs: &[Value]) -> [Value; N] {
        let op = built_in(type_name, attributes).map_err(|error| _ = self.error.get_or_insert(error));
        let Ok(op) = op.map(|op| self.importer.shared(op)) else { return [None; N] };
        self.push(Kind::Op(op), inputs, Vec::new())
    }

    pub fn with(&mut self, type_name: &str, attributes: Json, inputs: &[Value]) -> Value {
        self.several::<1>(type_name, attributes, inputs)[0]
    }

    pub fn apply(&mut self, type_name: &str, inputs: &[Value]) -> Value {
        self.with(type_name, json!({}), inputs)
    }

    /// Makes the last node treat all the axes from `axis` on as one.
    pub fn flatten_from(&mut self, axis: i64) {
        if let Some(Node { kind, .. }) = self.nodes.last_mut()
            && let Kind::Op(op) = kind
        {
            *kind = Kind::Flattening { op: op.clone(), axis };
        }
    }

    /// An `If` node. Its branches are for true and for false.
    pub fn choose(&mut self, condition: Value, branches: [&dyn Fn(&mut Self) -> Value; 2]) -> Value {
        let bodies = branches.map(|branch| {
            let start = self.nodes.len();
            let outputs = Vec::from_iter(branch(self));
            Graph { inputs: Vec::new(), nodes: self.nodes.split_off(start), outputs }
        });
        self.push::<1>(Kind::If, &[condition], bodies.into())[0]
    }

    fn constant(&mut self, dtype: Dtype, dims: &[i64], elements: TensorFields) -> Value {
        let value = self.importer.constants.new_value();
        self.importer.store(value, listed(dtype, dims, elements));
        Some(value)
    }

    pub fn integers(&mut self, dims: &[i64], elements: &[i64]) -> Value {
        self.constant(Dtype::Int64, dims, TensorFields { int64_data: elements.to_vec(), ..Default::default() })
    }

    /// A scalar of the type of `like`.
    pub fn scalar(&mut self, number: f64, like: Value) -> Value {
        let elements = TensorFields { float_data: vec![number as f32], ..Default::default() };
        let number = self.constant(Dtype::Float32, &[], elements);
        self.apply("CastLike", &[number, like])
    }

    pub fn scaled(&mut self, x: Value, factor: f64) -> Value {
        if factor == 1.0 {
            return x;
        }
        let factor = self.scalar(factor, x);
        self.apply("Mul", &[x, factor])
    }

    /// The sum of the terms that are not omitted.
    pub fn sum(&mut self, terms: &[Value]) -> Value {
        terms.iter().copied().filter(Option::is_some).reduce(|sum, term| self.apply("Add", &[sum, term]))?
    }

    /// Moves axes as an `Einsum` equation says. Unlike `Transpose`, that needs no rank.
    pub fn permuted(&mut self, x: Value, equation: &str) -> Value {
        self.with("Einsum", json!({"equation": equation}), &[x])
    }

    /// The extent of an axis, as a list of one.
    pub fn extent(&mut self, x: Value, axis: i64) -> Value {
        self.with("Shape", json!({"start": axis, "end": (axis != -1).then_some(axis + 1)}), &[x])
    }

    /// The indices along an axis.
    pub fn positions(&mut self, x: Value, axis: i64) -> Value {
        let (zero, one, extent) = (self.integers(&[], &[0]), self.integers(&[], &[1]), self.extent(x, axis));
        let limit = self.apply("Squeeze", &[extent]);
        self.apply("Range", &[zero, limit, one])
    }
}
