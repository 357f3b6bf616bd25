//! The call behind each function of `stoker.ops`.

use std::ffi::{CStr, CString, c_char};

use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyList, PyString, PyTuple};
use smallvec::SmallVec;

use crate::abi::*;
use crate::arrays;
use crate::channel::{Channel, Operand, input_handle, make_one, make_several, operand, output_count};
use crate::hooks::HOOKS;
use crate::interpreter::{call_method, call_python};
use crate::library::stoker_op_invoke;
use crate::scalars::{self, Kind, NO_OPERAND};
use crate::tensor::Tensor;

/// Owns what the operands of one call point to. Growing a vector here moves none of that.
#[derive(Default)]
struct Storage<'py> {
    integers: Vec<Vec<i64>>,
    reals: Vec<Vec<f64>>,
    texts: Vec<(Vec<CString>, Vec<*const c_char>)>,
    objects: Vec<Bound<'py, PyAny>>,
    tensors: Vec<Operand<'py>>,
}

fn list<T>(kind: u32, dtype: u32, items: &[T]) -> stoker_operand {
    stoker_operand { kind, dtype, data: items.as_ptr().cast(), count: items.len(), ..NO_OPERAND }
}

fn tensor(tensor: stoker_tensor) -> stoker_operand {
    stoker_operand { kind: STOKER_OPERAND_TENSOR, tensor, ..NO_OPERAND }
}

/// The items of a list or a tuple, if `convert` accepts each.
fn items<T>(given: &Bound<'_, PyAny>, convert: impl Fn(Bound<'_, PyAny>) -> Option<T>) -> Option<Vec<T>> {
    match given.cast_exact::<PyTuple>() {
        Ok(tuple) => tuple.iter().map(convert).collect(),
        Err(_) => given.cast_exact::<PyList>().ok()?.iter().map(convert).collect(),
    }
}

/// A name, which lives as long as its object.
fn c_name<'a>(name: &'a Bound<'_, PyAny>) -> PyResult<&'a CStr> {
    let text = name.cast::<PyString>()?.to_str()?;
    // SAFETY: Python ends a string's UTF-8 form with a NUL.
    Ok(unsafe { CStr::from_ptr(text.as_ptr().cast()) })
}

impl<'py> Storage<'py> {
    /// None, a number, or a flat list of numbers.
    fn literal(&mut self, given: &Bound<'py, PyAny>) -> Option<stoker_operand> {
        if given.is_none() {
            return Some(NO_OPERAND);
        }
        if let Some(kind) = Kind::of(given) {
            return (kind != Kind::Complex).then(|| scalars::to_operand(given, kind));
        }
        if let Some(integers) = arrays::integers(given) {
            return Some(list(STOKER_OPERAND_LIST, STOKER_DTYPE_INT64, self.integers.push_mut(integers.into_vec())));
        }
        let is_real = |item: &Bound<'_, PyAny>| matches!(Kind::of(item), Some(Kind::Int | Kind::Float));
        let reals = items(given, |item| item.extract().ok().filter(|_| is_real(&item)))?;
        Some(list(STOKER_OPERAND_LIST, STOKER_DTYPE_FLOAT64, self.reals.push_mut(reals)))
    }

    fn input(&mut self, channel: &Bound<'py, Channel>, given: &Bound<'py, PyAny>) -> PyResult<stoker_operand> {
        if let Ok(own) = given.cast::<Tensor>() {
            return Ok(tensor(input_handle(own.as_super().get())));
        }
        match self.literal(given) {
            // As in C++, it is `float32` unless a tensor decides.
            Some(literal) if given.is_exact_instance_of::<PyFloat>() => Ok(stoker_operand { dtype: 0, ..literal }),
            Some(literal) => Ok(literal),
            None => Ok(tensor(self.tensors.push_mut(operand(channel, given, |_| Ok(None))?).handle())),
        }
    }

    /// An attribute that is made of Python's own types.
    fn plain_attribute(&mut self, given: &Bound<'py, PyAny>) -> PyResult<Option<stoker_operand>> {
        if let Ok(text) = given.cast::<PyString>() {
            return Ok(Some(list(STOKER_OPERAND_TEXT, 0, text.to_str()?.as_bytes())));
        }
        if let Ok(real) = given.cast_exact::<PyFloat>() {
            return Ok(Some(stoker_operand { kind: STOKER_OPERAND_REAL, real: real.value(), ..NO_OPERAND }));
        }
        Ok(self.literal(given).or_else(|| {
            let texts = items(given, |item| CString::new(item.cast::<PyString>().ok()?.to_str().ok()?).ok())?;
            let pointers = texts.iter().map(|text| text.as_ptr()).collect();
            Some(list(STOKER_OPERAND_TEXTS, 0, &self.texts.push_mut((texts, pointers)).1))
        }))
    }

    fn attribute(&mut self, name: &CStr, given: &Bound<'py, PyAny>) -> PyResult<stoker_operand> {
        if let Some(value) = self.plain_attribute(given)? {
            return Ok(value);
        }
        let (py, hooks) = (given.py(), HOOKS.get()?);
        // One of NumPy's numbers keeps its dtype.
        if given.is_instance(hooks.scalar_types.bind(py))? && given.hasattr(intern!(py, "dtype"))? {
            let dtype = arrays::parse_dtype(&given.getattr(intern!(py, "dtype"))?)?.number;
            if let Some(number) = self.literal(&call_method(given, intern!(py, "item"), PyTuple::empty(py))?) {
                return Ok(stoker_operand { dtype, ..number });
            }
        }
        let plain = call_python(hooks.plain_attribute.bind(py), (given,))?;
        self.objects.push(plain.clone());
        let refusal = || PyTypeError::new_err(format!("the attribute {name:?} cannot be {given}"));
        self.plain_attribute(&plain)?.ok_or_else(refusal)
    }
}

/// Applies a built-in operator. Without a channel it uses the first tensor's, and without `outputs` it gives one
/// tensor instead of a tuple. `attributes` has each name followed by its value.
#[pyfunction]
pub fn invoke<'py>(
    channel: Option<Bound<'py, Channel>>,
    type_name: &Bound<'py, PyAny>,
    outputs: Option<&Bound<'py, PyAny>>,
    inputs: &Bound<'py, PyTuple>,
    attributes: &Bound<'py, PyTuple>,
) -> PyResult<Bound<'py, PyAny>> {
    let channel = match (channel, inputs.iter().find_map(|input| input.cast_into::<Tensor>().ok())) {
        (Some(channel), _) => channel,
        (None, Some(first)) => Tensor::own_channel(&first)?.clone(),
        (None, None) => {
            return Err(PyTypeError::new_err(format!("{type_name} needs a stoker.Tensor as one of its inputs")));
        }
    };
    let mut storage = Storage::default();
    let (mut operands, mut named) = (SmallVec::<[_; 4]>::new(), SmallVec::<[_; 6]>::new());
    for input in inputs {
        operands.push(storage.input(&channel, &input)?);
    }
    let mut given = attributes.iter_borrowed();
    while let (Some(name), Some(value)) = (given.next(), given.next()) {
        let name = c_name(&name)?;
        named.push(stoker_attribute { name: name.as_ptr(), value: storage.attribute(name, &value)? });
    }
    let type_name = c_name(type_name)?.as_ptr();
    // SAFETY: the arguments and `storage` own all that the arrays point to, and `outputs` is writable for `count`.
    let call = |own, outputs, count| unsafe {
        stoker_op_invoke(own, type_name, named.as_ptr(), named.len(), operands.as_ptr(), operands.len(), outputs, count)
    };
    // SAFETY: `call` uses only memory that objects keep alive.
    unsafe {
        match outputs {
            None => make_one(&channel, |own, output| call(own, output, 1)).map(Bound::into_any),
            Some(_) => make_several(&channel, output_count(outputs)?, call).map(Bound::into_any),
        }
    }
}
