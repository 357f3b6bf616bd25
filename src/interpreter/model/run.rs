//! Running a program: each node in turn is applied on the channel, and each value is released after its last use.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::{Value as Json, json};
use smallvec::SmallVec;

use super::graph::{Graph, Kind, Node, ValueId};
use super::opsets::built_in;
use super::program::Program;
use crate::array::Array;
use crate::device::Wait;
use crate::dtype::Dtype;
use crate::error::{Result, bail, error};
use crate::interpreter::eager::{Channel, Tensor};
use crate::interpreter::ops::{Number, Op};

/// What a model takes and gives.
#[derive(Clone, Default)]
pub enum Value {
    /// An optional without a value.
    #[default]
    Absent,
    /// A tensor.
    Tensor(Tensor),
    /// A list of tensors.
    Sequence(Arc<Vec<Tensor>>),
}

impl Value {
    /// What it is, for a message.
    pub(super) fn kind_name(&self) -> &'static str {
        match self {
            Self::Absent => "an empty optional",
            Self::Tensor(_) => "a tensor",
            Self::Sequence(_) => "a sequence",
        }
    }

    /// Its tensors.
    pub fn tensors(&self) -> &[Tensor] {
        match self {
            Self::Absent => &[],
            Self::Tensor(tensor) => std::slice::from_ref(tensor),
            Self::Sequence(tensors) => tensors,
        }
    }

    /// Fails unless it is a tensor.
    pub fn into_tensor(self) -> Result<Tensor> {
        match self {
            Self::Tensor(tensor) => Ok(tensor),
            other => bail!(Argument, "it needs a tensor, but has {}", other.kind_name()),
        }
    }
}

/// The values of one run.
pub(super) struct Frame<'a> {
    pub channel: &'a Channel,
    pub wait: &'a Wait<'a>,
    program: &'a Program,
    values: Vec<Value>,
}

type Inputs<'a> = SmallVec<[Option<Cow<'a, Tensor>>; 5]>;

impl<'a> Frame<'a> {
    pub fn new(program: &'a Program, channel: &'a Channel, wait: &'a Wait<'a>) -> Self {
        Self { channel, wait, program, values: vec![Value::Absent; program.constants.len()] }
    }

    pub fn set(&mut self, id: ValueId, value: Value) {
        self.values[id] = value;
    }

    /// An omitted input is absent.
    pub fn get(&self, id: Option<ValueId>) -> Result<Value> {
        match id.map(|id| (&self.program.constants[id], &self.values[id])) {
            Some((Some(constant), _)) => self.channel.constant(constant, None, self.wait).map(Value::Tensor),
            Some((None, value)) => Ok(value.clone()),
            None => Ok(Value::Absent),
        }
    }

    pub fn tensor(&self, id: Option<ValueId>) -> Result<Tensor> {
        self.get(id)?.into_tensor()
    }

    /// Runs a graph on these inputs, and leaves none of its values behind.
    pub fn call(&mut self, graph: &Graph, inputs: impl IntoIterator<Item = Value>) -> Result<Vec<Value>> {
        graph.inputs.iter().zip(inputs).for_each(|(&id, value)| self.values[id] = value);
        for node in &graph.nodes {
            self.run(node).map_err(|error| error.on(&node.label))?;
            node.last_uses.iter().for_each(|&id| self.values[id] = Value::Absent);
        }
        let outputs = graph.outputs.iter().map(|&id| self.get(Some(id))).collect();
        let own = graph.nodes.iter().flat_map(Node::writes).chain(graph.inputs.iter().copied());
        own.for_each(|id| self.values[id] = Value::Absent);
        outputs
    }

    fn inputs(&self, node: &Node) -> Result<Inputs<'_>> {
        let input = |&id: &Option<ValueId>| match id.map(|id| &self.values[id]) {
            None => Ok(None),
            Some(Value::Tensor(tensor)) => Ok(Some(Cow::Borrowed(tensor))),
            Some(_) => self.tensor(id).map(|tensor| Some(Cow::Owned(tensor))),
        };
        node.inputs.iter().map(input).collect()
    }

    fn run(&mut self, node: &Node) -> Result<()> {
        let outputs: SmallVec<[Value; 1]> = match &node.kind {
            Kind::Op(op) => {
                let inputs = self.inputs(node)?;
                let inputs = inputs.iter().map(Option::as_deref);
                self.channel.apply_within(op, inputs, node.outputs.len(), self.wait)?.map(Value::Tensor).collect()
            }
            Kind::Flattening { op, axis } => [Value::Tensor(self.flattening(op, *axis, node)?)].into(),
            Kind::Fused(fused) => {
                let inputs = self.inputs(node)?;
                let output = fused.apply(self.channel, &Vec::from_iter(inputs.iter().map(Option::as_deref)), self.wait);
                drop(inputs);
                match output? {
                    Some(output) => [Value::Tensor(output)].into(),
                    None => self.call(&node.bodies[0], [])?.into(),
                }
            }
            Kind::If => {
                let is_true = self.integer(&self.tensor(node.input(0))?)? != 0;
                self.call(&node.bodies[usize::from(!is_true)], [])?.into()
            }
            Kind::Loop(declared) => self.run_loop(node, declared)?.into(),
            Kind::Scan(scan) => self.run_scan(node, scan)?.into(),
            Kind::Sequence(op) => self.run_on_sequences(node, *op)?.into(),
        };
        for (id, output) in node.outputs.iter().zip(outputs) {
            id.map(|id| self.values[id] = output);
        }
        Ok(())
    }

    fn flattening(&self, op: &Op, axis: i64, node: &Node) -> Result<Tensor> {
        let x = self.tensor(node.input(0))?;
        let shape = &x.description().shape[..];
        if axis == shape.len() as i64 - 1 {
            return self.channel.apply_one(op, &[&x], self.wait);
        }
        let rows =
            self.apply(op.type_name(), json!({"axis": 1}), &[&self.apply("Flatten", json!({"axis": axis}), &[&x])?])?;
        self.apply("Reshape", json!({"shape": shape, "allowzero": 1}), &[&rows])
    }

    pub fn apply(&self, type_name: &str, attributes: Json, inputs: &[&Tensor]) -> Result<Tensor> {
        self.channel.apply_one(&built_in(type_name, attributes)?, inputs, self.wait)
    }

    /// Waits for the elements of a tensor of integers or flags.
    pub fn integers(&self, tensor: &Tensor) -> Result<Vec<i64>> {
        let (on_host, dtype) = (tensor.on_host()?, tensor.description().dtype);
        let integer = |element| match Number::decode(dtype, element) {
            Some(Number::Integer(integer)) => Ok(integer as i64),
            _ => Err(error!(Argument, "it needs integers or flags, but has {}", tensor.description())),
        };
        on_host.value(self.wait)?.data().chunks(dtype.size()).map(integer).collect()
    }

    pub fn integer(&self, tensor: &Tensor) -> Result<i64> {
        if tensor.description().count() != 1 {
            bail!(Argument, "it needs a single element, but has {}", tensor.description());
        }
        Ok(self.integers(tensor)?[0])
    }

    /// An `int64` or a `bool` with no axes.
    pub fn scalar(&self, dtype: Dtype, integer: i64) -> Result<Tensor> {
        let bytes = integer.to_le_bytes();
        self.channel.put_within(Array::new(&bytes[..dtype.size()], dtype, &[]), &Default::default(), self.wait)
    }
}
