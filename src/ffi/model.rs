//! Models, for C.

use std::ffi::{CString, c_char, c_void};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use super::arguments::{
    c_text, file_path, items, known_flags, optional_os_str, output, outputs, sized, text, timeout, write_sized,
};
use super::boundary::boundary;
use super::channel::ChannelObject;
use super::handles::{self, Kind, Object, ReservedHandle, Typed};
use super::limits::{MAX_TENSORS, check_limit};
use super::op::OpObject;
use super::tensor::{TensorObject, return_tensors, with_tensors};
use crate::abi::*;
use crate::device::Wait;
use crate::error::{Result, bail, error};
use crate::interpreter::eager::Tensor;
use crate::interpreter::model::{self, Extent, Model, ModelOptions, Value, ValueInfo};

/// Protobuf's own limit.
const MAX_MODEL_BYTES: usize = i32::MAX as usize;

struct ModelObject {
    model: Model,
    /// The inputs, the outputs and the weights, as C reads them.
    lists: [OnceLock<Vec<OwnedValueInfo>>; 3],
}

impl Object for ModelObject {
    fn describe(&self) -> serde_json::Value {
        self.model.describe()
    }
}

// SAFETY: no other type has this kind.
unsafe impl Typed for ModelObject {
    const KIND: Kind = Kind::Model;
}

impl ModelObject {
    fn insert(model: Model) -> Result<stoker_model> {
        handles::insert(Self { model, lists: Default::default() })
    }

    fn list(&self, list: u32) -> Result<&[OwnedValueInfo]> {
        let values = match list {
            STOKER_MODEL_INPUTS => self.model.inputs(),
            STOKER_MODEL_OUTPUTS => self.model.outputs(),
            STOKER_MODEL_WEIGHTS => self.model.weights(),
            _ => {
                bail!(Argument, "list is {list}; use STOKER_MODEL_INPUTS, STOKER_MODEL_OUTPUTS or STOKER_MODEL_WEIGHTS")
            }
        };
        Ok(self.lists[list as usize].get_or_init(|| values.iter().map(OwnedValueInfo::new).collect()))
    }
}

/// A `stoker_value_info`, with the memory that it points to.
struct OwnedValueInfo {
    raw: stoker_value_info,
    _memory: (CString, Vec<i64>, Vec<CString>, Vec<*const c_char>),
}

// SAFETY: its pointers are to memory that it owns, and that never changes.
unsafe impl Send for OwnedValueInfo {}
// SAFETY: as for `Send`.
unsafe impl Sync for OwnedValueInfo {}

impl OwnedValueInfo {
    fn new(info: &ValueInfo) -> Self {
        let axis = |extent: &Extent| match extent {
            Extent::Fixed(extent) => (*extent, CString::default()),
            Extent::Symbolic(name) => (-1, c_text(name)),
        };
        let (shape, axis_names): (Vec<_>, Vec<_>) = info.shape.iter().flatten().map(axis).unzip();
        let (name, pointers) = (c_text(&info.name), Vec::from_iter(axis_names.iter().map(|name| name.as_ptr())));
        let flag = |is_set, flag| if is_set { flag } else { 0 };
        let raw = stoker_value_info {
            struct_size: size_of::<stoker_value_info>(),
            name: name.as_ptr(),
            shape: shape.as_ptr(),
            axis_names: pointers.as_ptr(),
            rank: shape.len(),
            dtype: info.dtype.map_or(0, |dtype| dtype as u32),
            flags: flag(info.is_sequence, STOKER_VALUE_SEQUENCE)
                | flag(info.is_optional, STOKER_VALUE_OPTIONAL)
                | flag(info.is_parameter, STOKER_VALUE_PARAMETER)
                | flag(info.shape.is_none(), STOKER_VALUE_ANY_RANK),
        };
        Self { raw, _memory: (name, shape, axis_names, pointers) }
    }
}

struct SequenceObject(Arc<Vec<Tensor>>);

impl Object for SequenceObject {
    fn describe(&self) -> serde_json::Value {
        serde_json::json!({"length": self.0.len()})
    }
}

// SAFETY: no other type has this kind.
unsafe impl Typed for SequenceObject {
    const KIND: Kind = Kind::Sequence;
}

fn value_of(handle: stoker_handle) -> Result<Value> {
    Ok(match handle {
        0 => Value::Absent,
        _ if handles::is::<SequenceObject>(handle) => {
            Value::Sequence(handles::borrow::<SequenceObject>(handle)?.0.clone())
        }
        _ => Value::Tensor(handles::borrow::<TensorObject>(handle)?.tensor.clone()),
    })
}

unsafe fn model_options<'a>(options: *const stoker_model_options) -> Result<ModelOptions<'a>> {
    if options.is_null() {
        return Ok(ModelOptions::default());
    }
    // SAFETY: `options` is readable for its `struct_size`, and its `folder` is NULL or a C string.
    unsafe {
        let given = sized(options, "options")?;
        known_flags(given.flags, STOKER_MODEL_UNOPTIMIZED.into(), "options->flags")?;
        let folder = optional_os_str(given.folder, "options->folder")?.map(Path::new);
        Ok(ModelOptions { folder, is_unoptimized: given.flags != 0 })
    }
}

/// Loads an ONNX file, and any external weights that it names. `options` may be NULL.
///
/// The files are read in full, and may change afterwards. A missing one gives `STOKER_E_NOT_FOUND`, and a damaged one
/// `STOKER_E_IO`. `STOKER_E_UNSUPPORTED` lists every operator and type that the model needs and Stoker lacks. A node of
/// another domain than ONNX's means the operator that is registered under its name when the model is loaded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_model_load(
    path: *const c_char,
    options: *const stoker_model_options,
    model: *mut stoker_model,
) -> stoker_status {
    boundary(|| {
        // SAFETY: `path` is NULL or a C string; `options` is NULL or readable; `model` is NULL or writable.
        let (path, options, model) = unsafe { (file_path(path)?, model_options(options)?, output(model, "model")?) };
        model.write(ModelObject::insert(Model::load(path, options)?)?);
        Ok(())
    })
}

/// As `stoker_model_load`, for the bytes of a file. The model keeps no pointer to them.
///
/// It can have external weights only if `options` gives their folder.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_model_load_bytes(
    data: *const c_void,
    size: usize,
    options: *const stoker_model_options,
    model: *mut stoker_model,
) -> stoker_status {
    boundary(|| {
        let size = check_limit(size, MAX_MODEL_BYTES, "size")?;
        // SAFETY: `data` is NULL or points to `size` bytes; `options` is NULL or readable; `model` is NULL or writable.
        let (bytes, options, model) =
            unsafe { (items(data.cast(), size, "data")?, model_options(options)?, output(model, "model")?) };
        model.write(ModelObject::insert(Model::from_bytes(bytes, options)?)?);
        Ok(())
    })
}

/// Returns the length of a list: `STOKER_MODEL_INPUTS`, `STOKER_MODEL_OUTPUTS` or `STOKER_MODEL_WEIGHTS`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_model_count(model: stoker_model, list: u32, count: *mut usize) -> stoker_status {
    boundary(|| {
        // SAFETY: `count` is NULL or writable.
        unsafe { output(count, "count") }?.write(handles::borrow::<ModelObject>(model)?.list(list)?.len());
        Ok(())
    })
}

/// Describes one item of a list. The lists are in the file's order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_model_get_info(
    model: stoker_model,
    list: u32,
    index: usize,
    info: *mut stoker_value_info,
) -> stoker_status {
    boundary(|| {
        let model = handles::borrow::<ModelObject>(model)?;
        let list = model.list(list)?;
        let item = list.get(index).ok_or_else(|| error!(Argument, "index is {index}, but there are {}", list.len()))?;
        // SAFETY: `info` is NULL or writable for its `struct_size`.
        unsafe { write_sized(info, &item.raw, "info") }
    })
}

/// Returns a weight as the file has it, as a tensor on a channel. The caller releases the new handle.
///
/// To a tape, it is the tensor that the model uses in its runs on that channel, unless a run replaces it. A name that is
/// not in `STOKER_MODEL_WEIGHTS` gives `STOKER_E_NOT_FOUND`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_model_get_weight(
    model: stoker_model,
    channel: stoker_channel,
    name: *const c_char,
    tensor: *mut stoker_tensor,
) -> stoker_status {
    boundary(|| {
        let (model, channel) = (handles::borrow::<ModelObject>(model)?, handles::borrow::<ChannelObject>(channel)?);
        // SAFETY: `name` is NULL or a C string; `tensor` is NULL or writable.
        let (name, destination) = unsafe { (text(name, "name")?, outputs(tensor, 1, "tensor")?) };
        let wait = channel.wait(STOKER_FOREVER)?;
        return_tensors(destination, || Ok([model.model.weight(&channel.object, name, &wait)?]))
    })
}

/// Applies a model's nodes on a channel's device, and returns all its outputs in order, before they are computed.
///
/// `values` has a tensor of that channel for each input, or a `stoker_sequence`, or 0 for an optional that is absent.
/// `names` says which input each is, and may also name weights, which are then replaced for this run. If it is NULL, the
/// values are the inputs in order. `output_count` must be the number of outputs, and the caller releases each of them.
///
/// A value must have the declared shape. It is converted if it has another floating-point type than the declared one, or
/// a narrower integer type.
///
/// `timeout_ms` limits the waits for space in the channel, and for values that decide a shape or a branch. It also ends
/// a loop. After `STOKER_TIMEOUT` there are no outputs, and another call starts from the beginning.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_model_run(
    model: stoker_model,
    channel: stoker_channel,
    names: *const *const c_char,
    values: *const stoker_handle,
    count: usize,
    timeout_ms: i64,
    outputs: *mut stoker_handle,
    output_count: usize,
) -> stoker_status {
    boundary(|| {
        let (object, channel) = (handles::borrow::<ModelObject>(model)?, handles::borrow::<ChannelObject>(channel)?);
        let (model, count) = (&object.model, check_limit(count, MAX_TENSORS, "count")?);
        if output_count != model.outputs().len() {
            bail!(Argument, "output_count is {output_count}, but the model has {} outputs", model.outputs().len());
        }
        if names.is_null() && count > model.inputs().len() {
            bail!(Argument, "count is {count}, but the model has {} inputs", model.inputs().len());
        }
        // SAFETY: `values` and `names` are NULL or point to `count` items, of which each name is NULL or a C string;
        // `outputs` is NULL or writable for `output_count` items.
        let (values, names, destinations) = unsafe {
            let names = match names.is_null() {
                true => model.inputs().iter().map(|input| &*input.name).collect(),
                false => {
                    items(names, count, "names")?.iter().map(|&it| text(it, "names")).collect::<Result<Vec<_>>>()?
                }
            };
            (items(values, count, "values")?, names, self::outputs(outputs, output_count, "outputs")?)
        };
        let values = values.iter().map(|&handle| value_of(handle)).collect::<Result<Vec<_>>>()?;
        let reserved = (0..output_count).map(|_| ReservedHandle::new()).collect::<Result<Vec<_>>>()?;
        let wait = channel.until_released(Wait::new(timeout(timeout_ms)?));
        let results = model.run(&channel.object, names.into_iter().zip(values), &wait)?;
        for ((destination, handle), result) in destinations.iter_mut().zip(reserved).zip(results) {
            destination.write(match result {
                Value::Absent => 0,
                Value::Tensor(tensor) => handle.fill(TensorObject::new(tensor)),
                Value::Sequence(tensors) => handle.fill(SequenceObject(tensors)),
            });
        }
        Ok(())
    })
}

/// Creates the operator of one serialised ONNX `NodeProto`, with the meaning that its attributes have in this opset.
///
/// Before opset 13, `Softmax`, `LogSoftmax` and `Hardmax` flattened their input from `axis` on. A model does so too, but
/// the operator alone does not.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_op_create_from_node(
    data: *const c_void,
    size: usize,
    opset: i64,
    op: *mut stoker_op,
) -> stoker_status {
    boundary(|| {
        let size = check_limit(size, MAX_MODEL_BYTES, "size")?;
        // SAFETY: `data` is NULL or points to `size` bytes; `op` is NULL or writable.
        let (bytes, op) = unsafe { (items(data.cast(), size, "data")?, output(op, "op")?) };
        op.write(handles::insert(OpObject::new(model::op_of_node(bytes, opset)?))?);
        Ok(())
    })
}

/// Creates a sequence of tensors. It keeps them alive, and the caller still releases its own handles.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_sequence_create(
    tensors: *const stoker_tensor,
    count: usize,
    sequence: *mut stoker_sequence,
) -> stoker_status {
    boundary(|| {
        let count = check_limit(count, MAX_TENSORS, "count")?;
        // SAFETY: `tensors` is NULL or points to `count` items; `sequence` is NULL or writable.
        let (tensors, sequence) = unsafe { (items(tensors, count, "tensors")?, output(sequence, "sequence")?) };
        let tensors = with_tensors(tensors, |all| Ok(all.iter().copied().cloned().collect()))?;
        sequence.write(handles::insert(SequenceObject(Arc::new(tensors)))?);
        Ok(())
    })
}

/// Returns the tensor at an index of a sequence, or `STOKER_END` past its end. The caller releases the new handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_sequence_get(
    sequence: stoker_sequence,
    index: usize,
    tensor: *mut stoker_tensor,
) -> stoker_status {
    boundary(|| {
        let sequence = handles::borrow::<SequenceObject>(sequence)?;
        let end = || error!(End, "the sequence has {} tensors", sequence.0.len());
        // SAFETY: `tensor` is NULL or writable.
        return_tensors(unsafe { outputs(tensor, 1, "tensor") }?, || {
            Ok([sequence.0.get(index).ok_or_else(end)?.clone()])
        })
    })
}
