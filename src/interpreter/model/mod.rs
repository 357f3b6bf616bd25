//! ONNX models: loaded once, and run on any number of channels.
//!
//! | Step | Where |
//! |---|---|
//! | Decode the file, skipping the weights' elements | `source.rs`, `proto.rs` |
//! | Build a graph of today's operators, and list what is missing | `import/`, `opsets.rs` |
//! | Read the weights straight into place | `tensors.rs` |
//! | Fold constants, recognise patterns and pack weights, which gives a *program* | `program.rs` |
//! | Apply the program's nodes on a channel | `run.rs` |
//!
//! A program treats the weights as constants. If a run replaces some, or a tape watches them, it gets another program
//! in which those are variables.

mod fold;
mod fused;
mod graph;
mod import;
mod loops;
mod opsets;
mod packing;
mod parameters;
mod patterns;
mod program;
mod proto;
mod quantized;
mod run;
mod sequences;
mod signature;
mod source;
mod tensors;
mod weight;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use serde_json::json;

use self::import::Imported;
use self::program::{Program, ProgramKey};
use self::proto::{ModelProto, NodeProto};
use self::run::Frame;
pub use self::run::Value;
pub use self::signature::{Extent, ValueInfo};
use self::source::Source;
use self::tensors::TensorReader;
use super::eager::{Channel, ChannelOptions, Tensor, WeakChannel};
use super::ops::Op;
use crate::device::{Device, DeviceName, Wait};
use crate::error::{Error, Result, Status, bail, error};
use crate::flags::near;
use crate::log;
use crate::sys::lock::Mutex;

/// How many programs a model keeps. The one that has been unused for longest goes first.
const MAX_PROGRAMS: usize = 8;

/// How a model is loaded.
#[derive(Clone, Copy, Default)]
pub struct ModelOptions<'a> {
    /// Where its external weights are, if not beside its file.
    pub folder: Option<&'a Path>,
    /// Whether its nodes run exactly as they are written.
    pub is_unoptimized: bool,
}

/// A graph and its weights. Any number of threads may run it at once.
pub struct Model {
    imported: Imported,
    about: serde_json::Value,
    optimizes: bool,
    /// The index of each name among the inputs, followed by the weights.
    indices: HashMap<String, usize>,
    /// Where constants are computed.
    cpu: Channel,
    programs: Mutex<Vec<(ProgramKey, Arc<Program>)>>,
    /// For each channel, the tensor ids of the weights that it has been given, by their indices.
    weight_ids: Mutex<Vec<(WeakChannel, BTreeMap<usize, u64>)>>,
}

fn cpu_channel() -> Result<Channel> {
    Channel::new(&Device::open(&DeviceName::parse(Some("cpu0"))?)?, ChannelOptions::default())
}

/// The operator of one serialised `NodeProto`, in a model that imports this version of the standard operators.
pub fn op_of_node(bytes: &[u8], opset: i64) -> Result<Op> {
    let (source, cpu) = (Source::Memory(bytes), cpu_channel()?);
    let node: NodeProto = source.decode()?;
    let attributes = opsets::attributes(&node, &mut TensorReader::new(&cpu, &source, None))?;
    let op = opsets::operator(&node, attributes, opset)?;
    match op {
        None if opsets::is_standard(&node.domain) => Op::new(&node.op_type, None),
        _ => op.ok_or_else(|| {
            error!(Unsupported, "no operator is registered for {} of the domain {:?}", node.op_type, node.domain)
        }),
    }
}

impl Model {
    /// Loads an ONNX file.
    pub fn load(path: &Path, options: ModelOptions<'_>) -> Result<Self> {
        let options = ModelOptions { folder: options.folder.or(path.parent()), ..options };
        let model = Source::open(path).and_then(|source| Self::read(&source, options));
        model.map_err(|error| error.on(format_args!("cannot load the model {path:?}")))
    }

    /// Loads the bytes of an ONNX file, which it copies.
    pub fn from_bytes(bytes: &[u8], options: ModelOptions<'_>) -> Result<Self> {
        Self::read(&Source::Memory(bytes), options).map_err(|error| error.on("cannot load the model"))
    }

    fn read(source: &Source<'_>, options: ModelOptions<'_>) -> Result<Self> {
        let (proto, cpu): (ModelProto, _) = (source.decode()?, cpu_channel()?);
        let opset = opsets::standard_version(&proto.opset_import);
        if let Some(opset) = opset.filter(|&opset| opset > opsets::LATEST_OPSET) {
            log::emit!(Warn, "the model has opset {opset}, and runs with the meanings of {}", opsets::LATEST_OPSET);
        }
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let metadata = proto.metadata_props.iter().map(|entry| (text(&entry.key), text(&entry.value)));
        let producer = format!("{} {}", proto.producer_name, proto.producer_version);
        let about =
            json!({"producer": producer.trim(), "opset": opset, "metadata": serde_json::Value::from_iter(metadata)});
        let imported = import::import(proto, TensorReader::new(&cpu, source, options.folder))?;
        let indices = imported.inputs.iter().chain(&imported.weights).map(|it| it.name.clone()).zip(0..).collect();
        let (programs, weight_ids) = Default::default();
        let model = Self { imported, about, optimizes: !options.is_unoptimized, indices, cpu, programs, weight_ids };
        model.program(ProgramKey { variables: Vec::new(), is_for_cpu: true })?;
        Ok(model)
    }

    /// What a run must be given, unless it is optional.
    pub fn inputs(&self) -> &[ValueInfo] {
        &self.imported.inputs
    }

    /// What a run gives.
    pub fn outputs(&self) -> &[ValueInfo] {
        &self.imported.outputs
    }

    /// The initializers of its main graph.
    pub fn weights(&self) -> &[ValueInfo] {
        &self.imported.weights
    }

    fn program(&self, key: ProgramKey) -> Result<Arc<Program>> {
        let find = |all: &mut Vec<(ProgramKey, Arc<Program>)>| {
            let index = all.iter().position(|(known, _)| *known == key)?;
            all[..=index].rotate_right(1);
            Some(all[0].1.clone())
        };
        if let Some(program) = find(&mut self.programs.lock()) {
            return Ok(program);
        }
        let Imported { graph, constants, .. } = &self.imported;
        let program = Arc::new(Program::new(graph.clone(), constants.clone(), &key, self.optimizes, &self.cpu)?);
        let mut programs = self.programs.lock();
        if let Some(first) = find(&mut programs) {
            drop(programs);
            return Ok(first);
        }
        programs.insert(0, (key, program.clone()));
        let evicted = (programs.len() > MAX_PROGRAMS).then(|| programs.pop());
        drop((programs, evicted));
        Ok(program)
    }

    /// A weight as the file has it. A tape that watches the tensor sees the runs on this channel use it.
    pub fn weight(&self, channel: &Channel, name: &str, wait: &Wait<'_>) -> Result<Tensor> {
        let index = self.indices.get(name).and_then(|index| index.checked_sub(self.inputs().len()));
        let missing = || error!(NotFound, "the model has no weight {name:?}{}", suggestion(name, self.weights()));
        let index = index.ok_or_else(missing)?;
        let (new_id, mut all) = (channel.new_tensor_id(), self.weight_ids.lock());
        all.retain(|(owner, _)| owner.is_alive());
        let position = all.iter().position(|(owner, _)| owner.is(channel)).unwrap_or_else(|| {
            all.push((channel.downgrade(), BTreeMap::new()));
            all.len() - 1
        });
        let id = *all[position].1.entry(index).or_insert(new_id);
        drop(all);
        self.weight_with_id(channel, index, id, wait)
    }

    fn weight_with_id(&self, channel: &Channel, index: usize, id: u64, wait: &Wait<'_>) -> Result<Tensor> {
        channel.constant(&self.imported.constants.get(self.imported.weight_values[index], &self.cpu)?, Some(id), wait)
    }

    /// Applies the model's nodes on a channel, and gives its outputs before they are computed.
    ///
    /// `given` has a value for each input, and may replace weights.
    pub fn run<'n>(
        &self,
        channel: &Channel,
        given: impl IntoIterator<Item = (&'n str, Value)>,
        wait: &Wait<'_>,
    ) -> Result<Vec<Value>> {
        let (mut inputs, mut variables) = (vec![None; self.inputs().len()], BTreeMap::new());
        for (name, value) in given {
            let Some(&index) = self.indices.get(name) else {
                let names = Vec::from_iter(self.inputs().iter().map(|input| &input.name));
                let guess = suggestion(name, self.inputs().iter().chain(self.weights()));
                bail!(Argument, "the model has no input or weight {name:?}, and its inputs are {names:?}{guess}");
            };
            let replaced = match index.checked_sub(inputs.len()) {
                Some(index) => variables.insert(index, conform(channel, &self.weights()[index], value, wait)?),
                None => inputs[index].replace(conform(channel, &self.inputs()[index], value, wait)?),
            };
            if replaced.is_some() {
                bail!(Argument, "{name:?} is given twice");
            }
        }
        if let Some((missing, _)) =
            self.inputs().iter().zip(&inputs).find(|(it, given)| !it.is_optional && given.is_none())
        {
            bail!(Argument, "the model needs the input {:?}, which is {missing}", missing.name);
        }

        let ids = self.weight_ids.lock().iter().find(|(owner, _)| owner.is(channel)).map(|(_, ids)| ids.clone());
        let mut ids = ids.unwrap_or_default();
        ids.retain(|index, _| !variables.contains_key(index));
        for (index, id) in ids.extract_if(.., |_, id| channel.is_recording(*id)) {
            variables.insert(index, Value::Tensor(self.weight_with_id(channel, index, id, wait)?));
        }
        let values = Vec::from_iter(variables.keys().map(|&index| self.imported.weight_values[index]));
        let program = self.program(ProgramKey { variables: values.clone(), is_for_cpu: channel.device().is_cpu() })?;

        let (_deferral, mut frame) = (channel.defer_execution(), Frame::new(&program, channel, wait));
        values.into_iter().zip(variables.into_values()).for_each(|(id, value)| frame.set(id, value));
        let outputs =
            frame.call(&program.graph, inputs.into_iter().map(Option::unwrap_or_default)).map_err(abandoned)?;
        for output in outputs.iter().flat_map(Value::tensors).filter(|_| !ids.is_empty()) {
            channel.note_dependencies(output, ids.values().copied());
        }
        Ok(outputs)
    }

    /// What it is, as JSON.
    pub fn describe(&self) -> serde_json::Value {
        let Imported { constants, weight_values, operators, .. } = &self.imported;
        let weights = || weight_values.iter().filter_map(|&value| constants.description(value));
        let mut description = self.about.clone();
        description["inputs"] = self.inputs().iter().map(ValueInfo::describe).collect();
        description["outputs"] = self.outputs().iter().map(ValueInfo::describe).collect();
        description["weights"] = weight_values.len().into();
        description["parameters"] = weights().map(|weight| weight.count()).sum::<usize>().into();
        description["weight_bytes"] = weights().map(|weight| weight.bytes()).sum::<usize>().into();
        description["operators"] = json!(operators);
        let latest = self.programs.lock()[0].1.clone();
        description["recognized"] = json!(latest.recognized());
        description
    }
}

/// The end of a message about an unknown name.
fn suggestion<'a>(name: &str, known: impl IntoIterator<Item = &'a ValueInfo>) -> String {
    let guess = near(name, known.into_iter().map(|it| &*it.name)).filter(|guess| !guess.is_empty());
    guess.map(|guess| format!("; did you mean {guess:?}?")).unwrap_or_default()
}

/// Unlike other waits, a run that has timed out cannot be waited for again.
fn abandoned(error: Error) -> Error {
    if error.status() != Status::Timeout {
        return error;
    }
    let cause = error.message().trim_end_matches(Wait::ADVICE);
    error!(Timeout, "{cause}; the run was abandoned, and another starts from the beginning")
}

/// Checks a value against what the model declares, and gives its tensors the declared precision.
fn conform(channel: &Channel, declared: &ValueInfo, value: Value, wait: &Wait<'_>) -> Result<Value> {
    let name = &declared.name;
    let conform = |tensor: &Tensor| {
        channel.check_owns(tensor).map_err(|error| error.on(format_args!("{name:?}")))?;
        let given = tensor.description();
        let wanted = declared.dtype.unwrap_or(given.dtype);
        let holds = |bound: &i128| wanted.integers().is_some_and(|range| range.contains(bound));
        let converts = (wanted.is_real() && given.dtype.is_real())
            || given.dtype.integers().is_some_and(|from| holds(from.start()) && holds(from.end()));
        if !declared.allows_shape(&given.shape) || !(wanted == given.dtype || converts) {
            bail!(Argument, "{name:?} is {given}, but the model takes {declared}");
        }
        let tensor = channel.move_to(tensor, channel.device(), wait)?;
        if wanted == given.dtype {
            return Ok(tensor);
        }
        channel.apply_one(&opsets::built_in("Cast", json!({"to": wanted as u32}))?, &[&tensor], wait)
    };
    let is_declared = declared.dtype.is_some() || declared.is_sequence;
    match value {
        Value::Absent if declared.is_optional => Ok(value),
        Value::Tensor(tensor) if !declared.is_sequence => conform(&tensor).map(Value::Tensor),
        Value::Sequence(tensors) if declared.is_sequence || !is_declared => {
            Ok(Value::Sequence(Arc::new(tensors.iter().map(conform).collect::<Result<_>>()?)))
        }
        _ => bail!(Argument, "{name:?} is {}, but the model takes {declared}", value.kind_name()),
    }
}
