//! A tensor's subscript, as the library takes it.

use pyo3::exceptions::{PyOverflowError, PyTypeError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyEllipsis, PyInt, PySlice, PyTuple};
use smallvec::SmallVec;

use crate::abi::*;
use crate::channel::{input_handle, make_one};
use crate::hooks::HOOKS;
use crate::interpreter::call_python;
use crate::library::stoker_tensor_index;
use crate::tensor::Tensor;

/// An integer that needs more than 64 bits is beyond either end of any axis, as the nearest one that fits is.
fn saturated(integer: &Bound<'_, PyAny>) -> PyResult<i64> {
    match integer.extract::<i64>() {
        Err(error) if error.is_instance_of::<PyOverflowError>(integer.py()) => {
            Ok(if integer.gt(0)? { i64::MAX } else { i64::MIN })
        }
        extracted => extracted,
    }
}

fn slice(slice: &Bound<'_, PySlice>) -> PyResult<stoker_index> {
    let py = slice.py();
    let part = |name| slice.getattr(name).and_then(|part| (!part.is_none()).then(|| saturated(&part)).transpose());
    let (start, stop, step) = (part(intern!(py, "start"))?, part(intern!(py, "stop"))?, part(intern!(py, "step"))?);
    let flags = start.map_or(STOKER_INDEX_NO_START, |_| 0) | stop.map_or(STOKER_INDEX_NO_STOP, |_| 0);
    let (start, stop, step) = (start.unwrap_or(0), stop.unwrap_or(0), step.unwrap_or(1));
    Ok(stoker_index { kind: STOKER_INDEX_SLICE, flags, start, stop, step, tensor: 0 })
}

/// `tensor[key]`.
pub fn index<'py>(tensor: &Bound<'py, Tensor>, key: &Bound<'py, PyAny>) -> PyResult<Bound<'py, Tensor>> {
    let (py, channel) = (tensor.py(), Tensor::own_channel(tensor)?);
    let mut items: SmallVec<[_; 4]> = match key.cast::<PyTuple>() {
        Ok(tuple) => tuple.iter().collect(),
        Err(_) => [key.clone()].into_iter().collect(),
    };
    let mut indices = SmallVec::<[_; 4]>::new();
    for item in &mut items {
        let of_kind = |kind| stoker_index { kind, ..Default::default() };
        indices.push(if item.is_none() {
            of_kind(STOKER_INDEX_NEW_AXIS)
        } else if item.is_instance_of::<PyEllipsis>() {
            of_kind(STOKER_INDEX_ELLIPSIS)
        } else if item.is_instance_of::<PyBool>() {
            return Err(PyTypeError::new_err("a tensor's index cannot be True or False"));
        } else if let Ok(given) = item.cast::<PySlice>() {
            slice(given)?
        } else {
            if !item.is_instance_of::<PyInt>() && !item.is_instance_of::<Tensor>() {
                *item = call_python(HOOKS.get()?.to_index.bind(py), (channel, &*item))?;
            }
            match item.cast::<Tensor>() {
                Ok(own) => stoker_index { tensor: input_handle(own.as_super().get()), ..of_kind(STOKER_INDEX_TENSOR) },
                Err(_) => stoker_index { start: saturated(item)?, ..of_kind(STOKER_INDEX_POSITION) },
            }
        });
    }
    let handle = input_handle(tensor.as_super().get());
    // SAFETY: the call uses no Python object, `indices` has that many items, and `result` is writable.
    unsafe { make_one(channel, |_, result| stoker_tensor_index(handle, indices.as_ptr(), indices.len(), result)) }
}
