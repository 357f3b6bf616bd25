//! From ONNX's messages to a [`Graph`]: names become numbers, and functions are inlined.

mod contrib;
mod control_flow;
mod functions;
mod operators;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use serde_json::Value as Json;

use super::graph::{Graph, Kind, Node, SequenceOp, ValueId};
use super::opsets;
use super::parameters::Uses;
use super::proto::*;
use super::signature::ValueInfo;
use super::source::{MAX_DEPTH, too_deep};
use super::tensors::{self, TensorReader};
use super::weight::Constants;
use crate::dtype::Dtype;
use crate::error::{Result, Status, bail, error};
use crate::interpreter::ops::Op;

/// The most nodes once functions are inlined, since a few of those can stand for billions.
const MAX_NODES: usize = 1 << 20;

/// A model as its file describes it.
pub(super) struct Imported {
    /// Its inputs are those without an initializer.
    pub graph: Graph,
    pub constants: Constants,
    pub inputs: Vec<ValueInfo>,
    pub outputs: Vec<ValueInfo>,
    pub weights: Vec<ValueInfo>,
    pub weight_values: Vec<ValueId>,
    /// How many nodes of each type it has.
    pub operators: BTreeMap<String, usize>,
}

/// The names that one graph or function defines. `None` is an input that a function's caller omitted.
struct Namespace<'a> {
    values: HashMap<String, Option<ValueId>>,
    outer: Option<&'a Namespace<'a>>,
    opset: i64,
    depth: usize,
}

impl Namespace<'_> {
    fn find(&self, name: &str) -> Result<Option<ValueId>> {
        match (self.values.get(name), self.outer) {
            _ if name.is_empty() => Ok(None),
            (Some(&value), _) => Ok(value),
            (None, Some(outer)) => outer.find(name),
            (None, None) => bail!(Argument, "no input, initializer or node gives the value {name:?}"),
        }
    }

    fn find_all(&self, names: &[String]) -> Result<Vec<Option<ValueId>>> {
        names.iter().map(|name| self.find(name)).collect()
    }
}

#[expect(clippy::large_enum_variant, reason = "there is one for each weight, and only while a model loads")]
enum StoredTensor {
    Dense(TensorProto),
    Sparse(SparseTensorProto),
}

impl StoredTensor {
    fn fields(&self) -> &TensorFields {
        let (Self::Dense(tensor) | Self::Sparse(SparseTensorProto { values: tensor, .. })) = self;
        &tensor.fields
    }
}

struct Importer<'a> {
    reader: TensorReader<'a>,
    functions: HashMap<[String; 3], Arc<FunctionProto>>,
    constants: Constants,
    /// They are read last, so that a model that cannot run fails at once.
    unread: Vec<(ValueId, StoredTensor)>,
    /// Equal operators are one object, which a channel compares by its address.
    ops: HashSet<Op>,
    lacking: BTreeSet<String>,
    operators: BTreeMap<String, usize>,
    node_count: usize,
}

pub(super) fn import(model: ModelProto, reader: TensorReader<'_>) -> Result<Imported> {
    // Writers put the graph first, so a file that was cut just after it has no opset.
    let Some(proto) = model.graph.filter(|graph| !graph.output.is_empty() && !model.opset_import.is_empty()) else {
        bail!(Io, "it is truncated, or is not an ONNX model: it lacks a graph with outputs, or an opset");
    };
    let key = |it: &FunctionProto| [&it.domain, &it.name, &it.overload].map(String::clone);
    let mut importer = Importer {
        reader,
        functions: model.functions.into_iter().map(|function| (key(&function), Arc::new(function))).collect(),
        constants: Constants::default(),
        unread: Vec::new(),
        ops: HashSet::new(),
        lacking: BTreeSet::new(),
        operators: BTreeMap::new(),
        node_count: 0,
    };
    let sparse = proto.sparse_initializer.iter().map(|sparse| &sparse.values);
    let weight_names = Vec::from_iter(proto.initializer.iter().chain(sparse).map(|it| it.fields.name.clone()));
    let is_weight = HashSet::<_>::from_iter(&weight_names);
    let inputs = importer.declared(proto.input.iter().filter(|input| !is_weight.contains(&input.name)));
    let outputs = importer.declared(proto.output.iter());
    let opset = opsets::standard_version(&model.opset_import).unwrap_or(opsets::LATEST_OPSET);
    let mut names = Namespace { values: HashMap::new(), outer: None, opset, depth: 0 };
    let graph = importer.graph(proto, &mut names)?;

    let Importer { mut reader, mut constants, unread, lacking, operators, .. } = importer;
    if !lacking.is_empty() {
        let list = Vec::from_iter(lacking).join(", ");
        let advice = "; the file from before onnxruntime's optimisation may load";
        let advice = if list.contains(contrib::DOMAIN) { advice } else { "" };
        bail!(Unsupported, "it needs what Stoker lacks: {list}{advice}");
    }
    reader.reserve(unread.iter().map(|(_, stored)| stored.fields()));
    for (value, stored) in unread {
        let constant = match &stored {
            StoredTensor::Dense(tensor) => reader.read(tensor),
            StoredTensor::Sparse(tensor) => reader.read_sparse(tensor),
        };
        constants.set(value, constant.map_err(|error| error.on(format_args!("tensor {:?}", stored.fields().name)))?);
    }
    let weight_values = Vec::from_iter(weight_names.iter().filter_map(|name| names.values[name]));
    let uses = Uses::new(&graph);
    let describe = |(name, &value)| {
        Some(ValueInfo::of_weight(name, &constants.description(value)?, uses.is_parameter(value, &constants)))
    };
    let weights = weight_names.into_iter().zip(&weight_values).filter_map(describe).collect();
    Ok(Imported { graph, constants, inputs, outputs, weights, weight_values, operators })
}

impl Importer<'_> {
    fn declared<'p>(&mut self, values: impl Iterator<Item = &'p ValueInfoProto>) -> Vec<ValueInfo> {
        values.filter_map(|value| ValueInfo::from_proto(value).map_err(|it| self.lacking.insert(it)).ok()).collect()
    }

    fn define(&mut self, names: &mut Namespace<'_>, name: &str) -> Result<ValueId> {
        let value = self.constants.new_value();
        if names.values.insert(name.to_owned(), Some(value)).is_some() {
            bail!(Argument, "the value {name:?} is defined twice");
        }
        Ok(value)
    }

    fn store(&mut self, value: ValueId, tensor: StoredTensor) {
        self.lacking.extend(tensors::dtype(tensor.fields().data_type.into()).err());
        self.unread.push((value, tensor));
    }

    fn graph(&mut self, proto: GraphProto, names: &mut Namespace<'_>) -> Result<Graph> {
        let mut graph = Graph::default();
        let sparse = proto.sparse_initializer.into_iter().map(StoredTensor::Sparse);
        for tensor in proto.initializer.into_iter().map(StoredTensor::Dense).chain(sparse) {
            let value = self.define(names, &tensor.fields().name)?;
            self.store(value, tensor);
        }
        // An input that has an initializer is a weight.
        let inputs = Vec::from_iter(proto.input.iter().filter(|input| !names.values.contains_key(&input.name)));
        graph.inputs = inputs.iter().map(|input| self.define(names, &input.name)).collect::<Result<_>>()?;
        self.nodes(proto.node, names, &mut graph.nodes)?;
        let output =
            |output: &ValueInfoProto| names.find(&output.name)?.ok_or(error!(Argument, "an output is omitted"));
        graph.outputs = proto.output.iter().map(output).collect::<Result<_>>()?;
        graph.sort()?;
        Ok(graph)
    }

    fn nodes(&mut self, protos: Vec<NodeProto>, names: &mut Namespace<'_>, nodes: &mut Vec<Node>) -> Result<()> {
        self.node_count += protos.len();
        if names.depth > MAX_DEPTH {
            return Err(too_deep());
        }
        if self.node_count > MAX_NODES {
            bail!(Limit, "it has more than {MAX_NODES} nodes, counting each call of a function");
        }
        for name in protos.iter().flat_map(|node| &node.output).filter(|name| !name.is_empty()) {
            self.define(names, name)?;
        }
        for (index, proto) in protos.into_iter().enumerate() {
            let label: Arc<str> = match &*proto.name {
                "" => format!("node {index} ({})", proto.op_type).into(),
                name => format!("node '{name}' ({})", proto.op_type).into(),
            };
            self.node(proto, &label, names, nodes).map_err(|error| match error.status() {
                Status::Limit => error,
                _ => error.on(&label),
            })?;
        }
        Ok(())
    }

    fn node(&mut self, proto: NodeProto, label: &Arc<str>, names: &Namespace<'_>, nodes: &mut Vec<Node>) -> Result<()> {
        let (inputs, outputs) = (names.find_all(&proto.input)?, names.find_all(&proto.output)?);
        let kind = Kind::Sequence(SequenceOp::Identity);
        let mut node = Node { label: label.clone(), kind, inputs, outputs, bodies: Vec::new(), last_uses: Vec::new() };
        if !self.functions.is_empty()
            && let Some(function) =
                self.functions.get(&[&proto.domain, &proto.op_type, &proto.overload].map(String::clone))
        {
            return self.inline(&function.clone(), &proto, &node, names, nodes);
        }
        let Some(first_output) = node.writes().next() else { return Ok(()) };
        let type_name = if opsets::is_standard(&proto.domain) { proto.op_type.clone() } else { String::new() };
        if type_name == "Constant" {
            self.store(first_output, constant(proto)?);
            return Ok(());
        }
        *self.operators.entry(proto.op_type.clone()).or_default() += 1;
        let attributes = opsets::attributes(&proto, &mut self.reader)?;
        let int = |name: &str, default| attributes.get(name).and_then(Json::as_i64).unwrap_or(default);
        node.kind = match &*type_name {
            "If" | "Loop" | "Scan" | "SequenceMap" => self.control_flow(proto, &attributes, &mut node, names)?,
            "Identity" if node.input(0).is_none() => bail!(Argument, "it has no input"),
            "Identity" | "Optional" => Kind::Sequence(SequenceOp::Identity),
            "OptionalHasElement" => Kind::Sequence(SequenceOp::HasElement),
            "OptionalGetElement" => Kind::Sequence(SequenceOp::GetElement),
            "SequenceEmpty" | "SequenceConstruct" => Kind::Sequence(SequenceOp::Construct),
            "SequenceInsert" => Kind::Sequence(SequenceOp::Insert),
            "SequenceErase" => Kind::Sequence(SequenceOp::Erase),
            "SequenceAt" => Kind::Sequence(SequenceOp::At),
            "SequenceLength" => Kind::Sequence(SequenceOp::Length),
            "SplitToSequence" => {
                Kind::Sequence(SequenceOp::Split { axis: int("axis", 0), keeps_axis: int("keepdims", 1) != 0 })
            }
            "ConcatFromSequence" => {
                Kind::Sequence(SequenceOp::Concat { axis: int("axis", 0), is_new_axis: int("new_axis", 0) != 0 })
            }
            _ => return self.operator(&proto, attributes, node, names.opset, nodes),
        };
        nodes.push(node);
        Ok(())
    }
}

fn listed(dtype: Dtype, dims: &[i64], elements: TensorFields) -> StoredTensor {
    let fields = TensorFields { data_type: dtype as i32, dims: dims.to_vec(), ..elements };
    StoredTensor::Dense(TensorProto { fields, raw_data: None })
}

/// The value of a `Constant` node.
fn constant(mut proto: NodeProto) -> Result<StoredTensor> {
    let value = proto.attribute.pop().filter(|_| proto.attribute.is_empty());
    let value = value.ok_or_else(|| error!(Argument, "it must have one attribute"))?;
    let floats = |float_data| TensorFields { float_data, ..Default::default() };
    let ints = |int64_data| TensorFields { int64_data, ..Default::default() };
    Ok(match (&*value.name, value.t, value.sparse_tensor) {
        ("value", Some(tensor), _) => StoredTensor::Dense(*tensor),
        ("sparse_value", _, Some(tensor)) => StoredTensor::Sparse(*tensor),
        ("value_float", ..) => listed(Dtype::Float32, &[], floats(vec![value.f])),
        ("value_floats", ..) => listed(Dtype::Float32, &[value.floats.len() as i64], floats(value.floats)),
        ("value_int", ..) => listed(Dtype::Int64, &[], ints(vec![value.i])),
        ("value_ints", ..) => listed(Dtype::Int64, &[value.ints.len() as i64], ints(value.ints)),
        (name, ..) => bail!(Unsupported, "a constant must be a tensor or numbers, not {name}"),
    })
}
