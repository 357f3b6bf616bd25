//! ONNX models. Loaded from bytes and with no folder, a model can name no file.

use std::time::Duration;

use stoker::array::Array;
use stoker::internal::device::{Device, DeviceName, Wait};
use stoker::internal::eager::{Channel, ChannelOptions, Extent, Model, ModelOptions, Value, ValueInfo};
use stoker::{Result, Status};

/// A model with a larger input is only loaded.
const MAX_INPUT_BYTES: usize = 1 << 16;
/// A valid model may loop for ever.
const TIMEOUT: Duration = Duration::from_millis(50);

fn unless_refused<T>(result: Result<T>) -> Option<T> {
    result.inspect_err(|error| assert!(error.status() != Status::Internal, "{error}")).ok()
}

/// The model with and without optimisation.
fn loaded(bytes: &[u8]) -> impl Iterator<Item = Model> {
    let load = |is_unoptimized| Model::from_bytes(bytes, ModelOptions { is_unoptimized, ..Default::default() });
    [false, true].into_iter().map_while(move |is_unoptimized| unless_refused(load(is_unoptimized)))
}

pub fn load(bytes: &[u8]) {
    for model in loaded(bytes) {
        assert_eq!(model.describe()["outputs"].as_array().unwrap().len(), model.outputs().len());
    }
}

/// Zeros of the declared type, with 2 for each symbolic extent.
fn zeros(channel: &Channel, input: &ValueInfo) -> Option<Value> {
    let length = |extent: &Extent| if let Extent::Fixed(length) = extent { *length } else { 2 };
    let (dtype, shape) = (input.dtype?, Vec::from_iter(input.shape.iter().flatten().map(length)));
    let size = dtype.bytes_of(&shape).ok().filter(|&size| size <= MAX_INPUT_BYTES)?;
    let tensor = unless_refused(channel.put(Array::new(&vec![0; size], dtype, &shape)))?;
    Some(if input.is_sequence { Value::Sequence(vec![tensor; 2].into()) } else { Value::Tensor(tensor) })
}

/// Returns how many of the model's two forms ran without being refused.
pub fn run(bytes: &[u8]) -> usize {
    let runs = |model: &Model| {
        let cpu = Device::open(&DeviceName::parse(Some("cpu")).unwrap()).unwrap();
        let (channel, wait) = (Channel::new(&cpu, ChannelOptions::default()).unwrap(), Wait::new(Some(TIMEOUT)));
        let inputs = model.inputs().iter().filter_map(|input| Some((&*input.name, zeros(&channel, input)?)));
        let outputs = model.run(&channel, inputs, &wait).inspect(|all| assert_eq!(all.len(), model.outputs().len()));
        let outcome = outputs.and_then(|_kept| channel.sync(&wait));
        outcome.as_ref().is_err_and(|error| error.status() == Status::Timeout) || unless_refused(outcome).is_some()
    };
    loaded(bytes).filter(runs).count()
}
