//! The part of `stoker.Tensor` that is used most: its properties, Python's operators, `numpy` and its release.

use std::borrow::Cow;
use std::sync::OnceLock;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFloat, PyInt, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit};

use crate::abi::*;
use crate::arrays::{self, array_over};
use crate::calls::{failure, milliseconds, wait};
use crate::channel::{Channel, Operand, apply_one, input_handle, operand};
use crate::handle::Handle;
use crate::hooks::HOOKS;
use crate::index::index;
use crate::interpreter::{call_python, instantiate};
use crate::library::{stoker_tensor_get_properties, stoker_tensor_to_device, stoker_tensor_value};
use crate::ops::Operator;
use crate::properties::Properties;

static ADD: Operator = Operator::new("Add");
static SUB: Operator = Operator::new("Sub");
static MUL: Operator = Operator::new("Mul");
static DIV: Operator = Operator::new("Div");
static MAT_MUL: Operator = Operator::new("MatMul");
static POW: Operator = Operator::new("Pow");
static LESS: Operator = Operator::new("Less");
static LESS_OR_EQUAL: Operator = Operator::new("LessOrEqual");
static GREATER: Operator = Operator::new("Greater");
static GREATER_OR_EQUAL: Operator = Operator::new("GreaterOrEqual");
static EQUAL: Operator = Operator::new("Equal");
static AND: Operator = Operator::new("And");
static OR: Operator = Operator::new("Or");
static XOR: Operator = Operator::new("Xor");
static NOT: Operator = Operator::new("Not");
static NEG: Operator = Operator::new("Neg");
static ABS: Operator = Operator::new("Abs");

/// The compiled part of `stoker.Tensor`.
#[pyclass(module = "stoker._native", extends = Handle, frozen, subclass)]
pub struct Tensor {
    channel: Option<Py<Channel>>,
    /// `None` if they could not be read, or the tensor was closed first.
    properties: OnceLock<Option<Box<Properties>>>,
}

type Applied<'py> = PyResult<Bound<'py, Tensor>>;

/// Which of an operator's two inputs the tensor is.
enum Side {
    Left,
    Right,
}

impl Tensor {
    /// A `stoker.Tensor` whose handle the library has yet to write.
    #[inline]
    pub fn unfilled<'py>(channel: &Bound<'py, Channel>) -> PyResult<Bound<'py, Self>> {
        Ok(instantiate(HOOKS.get()?.tensor_class.bind(channel.py()), channel)?.cast_into()?)
    }

    #[inline]
    pub fn properties<'a>(tensor: &'a Bound<'_, Self>) -> PyResult<&'a Properties> {
        let handle = tensor.as_super().get();
        // SAFETY: `close` waits for this cell before it releases the handle.
        let known = tensor.get().properties.get_or_init(|| unsafe { Properties::read(handle.value()) }.ok());
        known.as_deref().ok_or_else(|| {
            // SAFETY: the library checks the handle first, and refuses NULL.
            failure(tensor.py(), unsafe { stoker_tensor_get_properties(handle.value(), std::ptr::null_mut()) })
        })
    }

    #[inline]
    pub fn own_channel<'a, 'py>(tensor: &'a Bound<'py, Self>) -> PyResult<&'a Bound<'py, Channel>> {
        let channel = tensor.get().channel.as_ref().map(|channel| channel.bind(tensor.py()));
        channel.ok_or_else(|| PyTypeError::new_err("a stoker.Tensor comes from a Channel's put, borrow or apply"))
    }
}

#[inline]
fn unary<'py>(operator: &Operator, tensor: &Bound<'py, Tensor>) -> Applied<'py> {
    apply_one(Tensor::own_channel(tensor)?, operator.handle(tensor.py())?, &[input_handle(tensor.as_super().get())])
}

/// The other input of one of Python's operators.
#[inline]
fn other_operand<'py>(tensor: &Bound<'py, Tensor>, other: &Bound<'py, PyAny>) -> PyResult<Operand<'py>> {
    operand(Tensor::own_channel(tensor)?, other, |_| Tensor::properties(tensor)?.computed_in().map(Some))
}

#[inline]
fn apply_to_pair<'py>(
    operator: &Operator,
    tensor: &Bound<'py, Tensor>,
    other: &Operand<'py>,
    side: Side,
) -> Applied<'py> {
    let own = input_handle(tensor.as_super().get());
    let inputs = match side {
        Side::Left => [own, other.handle()],
        Side::Right => [other.handle(), own],
    };
    apply_one(Tensor::own_channel(tensor)?, operator.handle(tensor.py())?, &inputs)
}

fn binary<'py>(
    operator: &Operator,
    tensor: &Bound<'py, Tensor>,
    other: &Bound<'py, PyAny>,
    side: Side,
) -> Applied<'py> {
    apply_to_pair(operator, tensor, &other_operand(tensor, other)?, side)
}

fn power<'py>(
    tensor: &Bound<'py, Tensor>,
    other: &Bound<'py, PyAny>,
    modulus: &Bound<'py, PyAny>,
    side: Side,
) -> Applied<'py> {
    if !modulus.is_none() {
        return Err(PyTypeError::new_err("pow() of a stoker.Tensor takes no modulus"));
    }
    binary(&POW, tensor, other, side)
}

fn compare<'py>(operator: &Operator, tensor: &Bound<'py, Tensor>, other: &Bound<'py, PyAny>) -> Applied<'py> {
    let py = tensor.py();
    let other = match other_operand(tensor, other) {
        // An integer that the type cannot hold is above every element, or below every one.
        Err(error) if other.is_exact_instance_of::<PyInt>() && error.is_instance_of::<PyValueError>(py) => {
            let bound = PyFloat::new(py, if other.gt(0)? { f64::INFINITY } else { f64::NEG_INFINITY });
            operand(Tensor::own_channel(tensor)?, &bound, |_| arrays::dtype(STOKER_DTYPE_FLOAT32).map(Some))
        }
        converted => converted,
    };
    apply_to_pair(operator, tensor, &other?, Side::Left)
}

/// `None` if `other` is not something that elements can be compared with.
fn equal<'py>(tensor: &Bound<'py, Tensor>, other: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, Tensor>>> {
    let is_comparable = other.is_instance_of::<PyInt>()
        || other.is_instance_of::<PyFloat>()
        || other.is_instance_of::<Tensor>()
        || call_python(HOOKS.get()?.is_comparable.bind(tensor.py()), (other,))?.is_truthy()?;
    is_comparable.then(|| compare(&EQUAL, tensor, other)).transpose()
}

fn or_not_implemented(py: Python<'_>, result: Option<Bound<'_, Tensor>>) -> Py<PyAny> {
    result.map_or_else(|| py.NotImplemented(), |result| result.into_any().unbind())
}

#[pymethods]
impl Tensor {
    #[new]
    #[pyo3(signature = (*arguments, **_keywords))]
    fn new(arguments: &Bound<'_, PyTuple>, _keywords: Option<&Bound<'_, PyDict>>) -> PyClassInitializer<Self> {
        let channel = arguments.iter().next().and_then(|first| Some(first.cast_into().ok()?.unbind()));
        PyClassInitializer::from(Handle::holding(0)).add_subclass(Self { channel, properties: OnceLock::new() })
    }

    // Only the channel's attributes can lead back to a tensor, and the collector clears those.
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.channel)
    }

    // Dropping the base releases the handle, sooner than a call of `close` would.
    fn __del__(&self) {}

    /// Ends the tensor. Calling it again does nothing, and arrays that came from it stay valid.
    fn close(slf: &Bound<'_, Self>) {
        slf.as_super().get().close_after(slf.py(), || _ = slf.get().properties.get_or_init(|| None));
    }

    /// The channel that made it.
    #[getter]
    fn channel<'py>(slf: &Bound<'py, Self>) -> PyResult<Bound<'py, Channel>> {
        Self::own_channel(slf).cloned()
    }

    #[getter]
    fn shape<'py>(slf: &Bound<'py, Self>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(slf.py(), &Self::properties(slf)?.shape)
    }

    /// In elements. A view's may be zero or negative.
    #[getter]
    fn strides<'py>(slf: &Bound<'py, Self>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(slf.py(), &Self::properties(slf)?.strides)
    }

    /// The name of the type that is stored, such as `"float32"`.
    #[getter]
    fn dtype(slf: &Bound<'_, Self>) -> PyResult<&'static Py<PyString>> {
        Ok(&Self::properties(slf)?.dtype.name)
    }

    #[getter]
    fn _dtype(slf: &Bound<'_, Self>) -> PyResult<&'static Py<PyAny>> {
        Ok(&Self::properties(slf)?.dtype.object)
    }

    #[getter]
    fn device<'a>(slf: &'a Bound<'_, Self>) -> PyResult<Cow<'a, str>> {
        Ok(Self::properties(slf)?.device().to_string_lossy())
    }

    /// A quantised tensor's scale and zero point.
    #[getter]
    fn quantization(slf: &Bound<'_, Self>) -> PyResult<Option<(f32, i32)>> {
        Ok(Self::properties(slf)?.quantization)
    }

    /// A second handle to the tensor, which keeps its memory alive after `close`.
    fn _hold(slf: &Bound<'_, Self>) -> PyResult<Handle> {
        let (hold, device) = (Handle::holding(0), Self::properties(slf)?.device());
        // SAFETY: the name is a C string, and the output is writable. Nothing is copied, so the call does not wait.
        match unsafe { stoker_tensor_to_device(slf.as_super().get().value(), device.as_ptr(), hold.as_output()) } {
            STOKER_OK => Ok(hold),
            status => Err(failure(slf.py(), status)),
        }
    }

    /// Waits for the elements, or raises the error of the operator that failed to make them.
    ///
    /// The array is read-only and keeps its memory alive. Only a view, or a tensor on a device, is copied.
    #[pyo3(signature = (timeout = None))]
    fn numpy<'py>(slf: &Bound<'py, Self>, timeout: Option<&Bound<'py, PyAny>>) -> PyResult<Bound<'py, PyAny>> {
        let (py, hooks, hold) = (slf.py(), HOOKS.get()?, Self::_hold(slf)?);
        let (Properties { shape, dtype, .. }, mut found) = (Self::properties(slf)?, stoker_array::default());
        // SAFETY: `found` is writable.
        unsafe { wait(py, milliseconds(timeout)?, |slice| stoker_tensor_value(hold.value(), slice, &mut found)) }?;
        if hooks.awaiting_release.is_truthy(py)? {
            call_python(hooks.drop_released.bind(py), ())?;
        }
        // SAFETY: the elements are dense, of this shape and type, and valid until `hold` is released.
        let array =
            unsafe { array_over(found.data, shape, None, &dtype.storage, Bound::new(py, hold)?.into_any(), true) }?;
        if dtype.in_numpy { Ok(array) } else { call_python(hooks.to_numpy.bind(py), (array, &dtype.object)) }
    }

    fn __add__<'py>(slf: &Bound<'py, Self>, other: &Bound<'py, PyAny>) -> Applied<'py> {
        binary(&ADD, slf, other, Side::Left)
    }

    fn __radd__<'py>(slf: &Bound<'py, Self>, other: &Bound<'py, PyAny>) -> Applied<'py> {
        binary(&ADD, slf, other, Side::Right)
    }

    fn __sub__<'py>(slf: &Bound<'py, Self>, other: &Bound<'py, PyAny>) -> Applied<'py> {
        binary(&SUB, slf, other, Side::Left)
    }

    fn __rsub__<'py>(slf: &Bound<'py, Self>, other: &Bound<'py, PyAny>) -> Applied<'py> {
        binary(&SUB, slf, other, Side::Right)
    }

    fn __mul__<'py>(slf: &Bound<'py, Self>, other: &Bound<'py, PyAny>) -> Applied<'py> {
        binary(&MUL, slf, other, Side::Left)
    }

    fn __rmul__<'py>(slf: &Bound<'py, Self>, other: &Bound<'py, PyAny>) -> Applied<'py> {
        binary(&MUL, slf, other, Side::Right)
    }

    fn __truediv__<'py>(slf: &Bound<'py, Self>, other: &Bound<'py, PyAny>) -> Applied<'py> {
        binary(&DIV, slf, other, Side::Left)
    }

    fn __rtruediv__<'py>(slf: &Bound<'py, Self>, other: &Bound<'py, PyAny>) -> Applied<'py> {
        binary(&DIV, slf, other, Side::Right)
    }

    fn __matmul__<'py>(slf: &Bound<'py, Self>, other: &Bound<'py, PyAny>) -> Applied<'py> {
        binary(&MAT_MUL, slf, other, Side::Left)
    }

    fn __rmatmul__<'py>(slf: &Bound<'py, Self>, other: &Bound<'py, PyAny>) -> Applied<'py> {
        binary(&MAT_MUL, slf, other, Side::Right)
    }

    fn __pow__<'py>(slf: &Bound<'py, Self>, other: &Bound<'py, PyAny>, modulus: &Bound<'py, PyAny>) -> Applied<'py> {
        power(slf, other, modulus, Side::Left)
    }

    fn __rpow__<'py>(slf: &Bound<'py, Self>, other: &Bound<'py, PyAny>, modulus: &Bound<'py, PyAny>) -> Applied<'py> {
        power(slf, other, modulus, Side::Right)
    }

    fn __lt__<'py>(slf: &Bound<'py, Self>, other: &Bound<'py, PyAny>) -> Applied<'py> {
        compare(&LESS, slf, other)
    }

    fn __le__<'py>(slf: &Bound<'py, Self>, other: &Bound<'py, PyAny>) -> Applied<'py> {
        compare(&LESS_OR_EQUAL, slf, other)
    }

    fn __gt__<'py>(slf: &Bound<'py, Self>, other: &Bound<'py, PyAny>) -> Applied<'py> {
        compare(&GREATER, slf, other)
    }

    fn __ge__<'py>(slf: &Bound<'py, Self>, other: &Bound<'py, PyAny>) -> Applied<'py> {
        compare(&GREATER_OR_EQUAL, slf, other)
    }

    fn __eq__(slf: &Bound<'_, Self>, other: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        Ok(or_not_implemented(slf.py(), equal(slf, other)?))
    }

    fn __ne__(slf: &Bound<'_, Self>, other: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        Ok(or_not_implemented(slf.py(), equal(slf, other)?.map(|equal| unary(&NOT, &equal)).transpose()?))
    }

    // By identity, as for any object. The low bits of an address are always 0.
    fn __hash__(slf: &Bound<'_, Self>) -> usize {
        slf.as_ptr().addr().rotate_right(4)
    }

    fn __and__<'py>(slf: &Bound<'py, Self>, other: &Bound<'py, PyAny>) -> Applied<'py> {
        binary(&AND, slf, other, Side::Left)
    }

    fn __rand__<'py>(slf: &Bound<'py, Self>, other: &Bound<'py, PyAny>) -> Applied<'py> {
        binary(&AND, slf, other, Side::Right)
    }

    fn __or__<'py>(slf: &Bound<'py, Self>, other: &Bound<'py, PyAny>) -> Applied<'py> {
        binary(&OR, slf, other, Side::Left)
    }

    fn __ror__<'py>(slf: &Bound<'py, Self>, other: &Bound<'py, PyAny>) -> Applied<'py> {
        binary(&OR, slf, other, Side::Right)
    }

    fn __xor__<'py>(slf: &Bound<'py, Self>, other: &Bound<'py, PyAny>) -> Applied<'py> {
        binary(&XOR, slf, other, Side::Left)
    }

    fn __rxor__<'py>(slf: &Bound<'py, Self>, other: &Bound<'py, PyAny>) -> Applied<'py> {
        binary(&XOR, slf, other, Side::Right)
    }

    fn __invert__<'py>(slf: &Bound<'py, Self>) -> Applied<'py> {
        unary(&NOT, slf)
    }

    fn __getitem__<'py>(slf: &Bound<'py, Self>, key: &Bound<'py, PyAny>) -> Applied<'py> {
        index(slf, key)
    }

    fn __neg__<'py>(slf: &Bound<'py, Self>) -> Applied<'py> {
        unary(&NEG, slf)
    }

    fn __abs__<'py>(slf: &Bound<'py, Self>) -> Applied<'py> {
        unary(&ABS, slf)
    }
}
