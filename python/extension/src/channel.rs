//! The part of `stoker.Channel` that makes tensors: `put` and `apply`.

use std::ffi::CStr;
use std::ptr::null;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};
use smallvec::SmallVec;

use crate::abi::*;
use crate::arrays::{self, Dtype, HostArray, Shape};
use crate::calls::{check, error, first_slice, retry};
use crate::fastcall::{Arguments, Method, add_method};
use crate::handle::Handle;
use crate::hooks::HOOKS;
use crate::interpreter::{call_method, call_python, detached};
use crate::library::{stoker_op_apply, stoker_tensor_put_as};
use crate::log::{flush_log, follow_level};
use crate::lookup::Lookup;
use crate::ops::{self, Resolved};
use crate::scalars::{self, Kind};
use crate::tensor::Tensor;

/// Stands for a tensor that has been closed, whose zero handle would mean an omitted input.
const CLOSED_HANDLE: stoker_tensor = u64::MAX;
const MAX_CACHED_NUMBERS: usize = 256;
const MAX_CACHED_LENGTH: usize = 7;
/// The first word of a list's key, where a number's has its kind.
const INTEGER_LIST: u64 = u64::MAX;

/// The handle that stands for an operator's input, which may have been closed.
#[inline]
pub fn input_handle(tensor: &Handle) -> stoker_tensor {
    match tensor.value() {
        0 => CLOSED_HANDLE,
        open => open,
    }
}

/// The tensor for an operator's input.
pub enum Operand<'py> {
    Tensor(Bound<'py, Tensor>),
    Constant(Arc<Handle>),
}

impl Operand<'_> {
    #[inline]
    pub fn handle(&self) -> stoker_tensor {
        match self {
            Self::Tensor(tensor) => input_handle(tensor.as_super().get()),
            Self::Constant(constant) => constant.value(),
        }
    }
}

/// The compiled part of `stoker.Channel`.
#[pyclass(module = "stoker._native", extends = Handle, frozen, subclass)]
pub struct Channel {
    timeout_ms: AtomicI64,
    /// The tensors for the Python numbers and the short lists of integers that it has met.
    numbers: Lookup<Arc<Handle>>,
}

/// Makes a call that takes no timeout. The library gives up after one slice, so the call is repeated.
///
/// It always releases the GIL, since such a call cannot be tried without waiting, and may wait for a Python kernel.
///
/// # Safety
/// `attempt` uses no Python object, other than memory that an object keeps alive.
#[inline]
unsafe fn call_with_timeout(
    channel: &Bound<'_, Channel>,
    attempt: impl Fn(stoker_channel) -> stoker_status,
) -> PyResult<()> {
    let (py, handle) = (channel.py(), channel.as_super().get());
    // SAFETY: `attempt` uses no Python object.
    let attempt = || unsafe { detached(py, || attempt(handle.value())) };
    match attempt() {
        STOKER_OK => Ok(()),
        STOKER_TIMEOUT => {
            let timeout_ms = channel.get().timeout_ms.load(Relaxed);
            let slice = library_timeout(timeout_ms);
            let start = Instant::now() - Duration::from_millis(slice as u64);
            follow_level(py)?;
            retry(py, timeout_ms, start, slice, &mut |_| Ok(attempt())).map(drop)
        }
        status => check(py, status).map(drop),
    }
}

/// How long the library lets one attempt wait. To it, 0 would be no limit.
fn library_timeout(timeout_ms: i64) -> i64 {
    first_slice(timeout_ms).max(1)
}

/// Makes a call that takes no timeout and writes one tensor's handle.
///
/// # Safety
/// `call` uses no Python object, other than memory that an object keeps alive.
#[inline]
pub unsafe fn make_one<'py>(
    channel: &Bound<'py, Channel>,
    call: impl Fn(stoker_channel, *mut stoker_tensor) -> stoker_status,
) -> PyResult<Bound<'py, Tensor>> {
    let result = Tensor::unfilled(channel)?;
    let output = result.as_super().get().as_output();
    // SAFETY: `call` uses no Python object.
    unsafe { call_with_timeout(channel, |own| call(own, output)) }?;
    Ok(result)
}

/// As `make_one`, for a call that writes `count` handles.
///
/// # Safety
/// `call` uses no Python object, other than memory that an object keeps alive.
pub unsafe fn make_several<'py>(
    channel: &Bound<'py, Channel>,
    count: usize,
    call: impl Fn(stoker_channel, *mut stoker_tensor, usize) -> stoker_status,
) -> PyResult<Bound<'py, PyTuple>> {
    let results = (0..count).map(|_| Tensor::unfilled(channel)).collect::<PyResult<Vec<_>>>()?;
    let owners = Vec::from_iter(results.iter().map(|result| result.as_super().get().as_output()));
    // SAFETY: `call` uses no Python object, and no other thread has the results yet.
    unsafe {
        call_with_timeout(channel, |own| {
            let mut outputs = vec![0; count];
            let status = call(own, outputs.as_mut_ptr(), count);
            owners.iter().zip(outputs).for_each(|(owner, output)| owner.write(output));
            status
        })
    }?;
    PyTuple::new(channel.py(), results)
}

/// Applies an operator that gives one output.
#[inline]
pub fn apply_one<'py>(
    channel: &Bound<'py, Channel>,
    op: stoker_op,
    inputs: &[stoker_tensor],
) -> PyResult<Bound<'py, Tensor>> {
    // SAFETY: `inputs` has that many handles, and `output` is writable.
    unsafe { make_one(channel, |own, output| stoker_op_apply(own, op, inputs.as_ptr(), inputs.len(), output, 1)) }
}

fn apply_several<'py>(
    channel: &Bound<'py, Channel>,
    op: stoker_op,
    inputs: &[stoker_tensor],
    count: usize,
) -> PyResult<Bound<'py, PyTuple>> {
    // SAFETY: `inputs` has that many handles, and `outputs` is writable for `count`.
    unsafe {
        make_several(channel, count, |own, outputs, count| {
            stoker_op_apply(own, op, inputs.as_ptr(), inputs.len(), outputs, count)
        })
    }
}

/// Fills `tensor` with a copy of an array.
///
/// # Safety
/// `host` is valid, `options` is NULL or valid, and no other thread has `tensor` yet.
#[inline]
unsafe fn put_into(
    channel: &Bound<'_, Channel>,
    host: stoker_array,
    options: *const stoker_tensor_options,
    tensor: &Handle,
) -> PyResult<()> {
    follow_level(channel.py())?;
    // SAFETY: the caller keeps the array and the options alive.
    unsafe { call_with_timeout(channel, |own| stoker_tensor_put_as(own, &host, options, tensor.as_output())) }?;
    flush_log(channel.py())
}

/// The options for a tensor that is on the channel's device, and is not quantised.
fn plain_options(dtype: Option<&Dtype>, flags: u32) -> stoker_tensor_options {
    let (struct_size, dtype) = (size_of::<stoker_tensor_options>(), dtype.map_or(0, |dtype| dtype.number));
    stoker_tensor_options { struct_size, device: null(), quantization: null(), dtype, flags }
}

/// A weakly typed scalar: it does not promote a `float16` or `bfloat16` tensor.
fn put_scalar(channel: &Bound<'_, Channel>, array: &Bound<'_, PyAny>, dtype: Option<&Dtype>) -> PyResult<Arc<Handle>> {
    let options = plain_options(dtype, STOKER_TENSOR_SCALAR);
    let scalar = Arc::new(Handle::holding(0));
    // SAFETY: `options` is valid, and `scalar` is new.
    unsafe { put_into(channel, HostArray::new(array)?.raw(), &options, &scalar) }?;
    Ok(scalar)
}

/// Converts an operator's input to a tensor. A Python number takes the type that `like` gives, if that can hold it.
#[inline]
pub fn operand<'py>(
    channel: &Bound<'py, Channel>,
    given: &Bound<'py, PyAny>,
    like: impl FnOnce(Kind) -> PyResult<Option<&'static Dtype>>,
) -> PyResult<Operand<'py>> {
    match Kind::of(given) {
        Some(kind) => number(channel, given, kind, like(kind)?).map(Operand::Constant),
        None => {
            given.cast::<Tensor>().map_or_else(|_| constant(channel, given), |own| Ok(Operand::Tensor(own.clone())))
        }
    }
}

fn number(
    channel: &Bound<'_, Channel>,
    number: &Bound<'_, PyAny>,
    kind: Kind,
    like: Option<&'static Dtype>,
) -> PyResult<Arc<Handle>> {
    let (numbers, key) = (&channel.get().numbers, scalars::key(number, kind, like));
    if let Some(known) = key.as_ref().and_then(|key| numbers.get(key, Arc::clone)) {
        return Ok(known);
    }
    let (array, dtype) = scalars::to_array(number, kind, like)?;
    let scalar = put_scalar(channel, &array, dtype)?;
    if let Some(key) = key {
        numbers.insert(&key, scalar.clone());
    }
    Ok(scalar)
}

/// The tensor for a list of integers, such as a shape or axes.
fn integer_list(channel: &Bound<'_, Channel>, mut integers: Shape) -> PyResult<Arc<Handle>> {
    let words = || [INTEGER_LIST].into_iter().chain(integers.iter().map(|&integer| integer as u64));
    let key = (integers.len() <= MAX_CACHED_LENGTH).then(|| SmallVec::<[_; 8]>::from_iter(words()));
    let numbers = &channel.get().numbers;
    if let Some(known) = key.as_ref().and_then(|key| numbers.get(key, Arc::clone)) {
        return Ok(known);
    }
    let (shape, tensor) = (integers.len() as i64, Arc::new(Handle::holding(0)));
    let (data, size) = (integers.as_mut_ptr().cast(), size_of_val(&*integers));
    let array = stoker_array { data, size, shape: &shape, rank: 1, dtype: STOKER_DTYPE_INT64 };
    // SAFETY: the array describes `integers`, and `tensor` is new.
    unsafe { put_into(channel, array, null(), &tensor) }?;
    if let Some(key) = key {
        numbers.insert(&key, tensor.clone());
    }
    Ok(tensor)
}

fn constant<'py>(channel: &Bound<'py, Channel>, given: &Bound<'py, PyAny>) -> PyResult<Operand<'py>> {
    let (py, hooks) = (channel.py(), HOOKS.get()?);
    // NumPy makes an empty list real.
    if let Some(integers) = arrays::integers(given).filter(|integers| !integers.is_empty()) {
        return integer_list(channel, integers).map(Operand::Constant);
    }
    if given.is_instance(hooks.scalar_types.bind(py))? {
        return put_scalar(channel, &call_python(hooks.as_array.bind(py), (given,))?, None).map(Operand::Constant);
    }
    if !arrays::is_numpy_array(given)? {
        call_python(hooks.check_constant.bind(py), (given,))?;
    }
    Ok(Operand::Tensor(call_method(channel, intern!(py, "put"), (given,))?.cast_into()?))
}

/// The type of a Python float among an operator's other inputs, or `None` if none of those is real.
fn dtype_for_floats(op: &Resolved<'_>, inputs: &[Bound<'_, PyAny>]) -> PyResult<Option<&'static Dtype>> {
    let is_built_in = op.is_built_in()?;
    let mut widest: Option<&Dtype> = None;
    for input in inputs {
        let Ok(tensor) = input.cast::<Tensor>() else { continue };
        let properties = Tensor::properties(tensor)?;
        // Nothing promotes a registered operator's inputs, so its kernel gets the number in the first real type.
        let dtype = if is_built_in { properties.computed_in()? } else { properties.dtype };
        if scalars::is_real(dtype) && widest.is_none_or(|widest| is_built_in && dtype.size > widest.size) {
            widest = Some(dtype);
        }
    }
    Ok(widest)
}

pub fn output_count(outputs: Option<&Bound<'_, PyAny>>) -> PyResult<usize> {
    let Some(outputs) = outputs else { return Ok(1) };
    if outputs.lt(0)? || outputs.gt(u16::MAX)? {
        return Err(error(
            outputs.py(),
            STOKER_E_ARGUMENT,
            format!("outputs must be from 0 to {}, not {outputs}", u16::MAX),
        ));
    }
    outputs.extract()
}

#[pymethods]
impl Channel {
    #[new]
    #[pyo3(signature = (*_arguments, **_keywords))]
    fn new(_arguments: &Bound<'_, PyTuple>, _keywords: Option<&Bound<'_, PyDict>>) -> PyClassInitializer<Self> {
        let channel = Self { timeout_ms: AtomicI64::new(STOKER_FOREVER), numbers: Lookup::new(MAX_CACHED_NUMBERS) };
        PyClassInitializer::from(Handle::for_subclass()).add_subclass(channel)
    }

    /// Sets the timeout of `put` and `apply`, and returns the shorter one that the library's channel must have.
    fn _set_timeout(&self, milliseconds: i64) -> i64 {
        self.timeout_ms.store(milliseconds, Relaxed);
        library_timeout(milliseconds)
    }

    /// Ends the channel. It cancels nothing, and its tensors can still be read.
    fn close(slf: &Bound<'_, Self>) {
        slf.as_super().get().close(slf.py());
        slf.get().numbers.clear();
    }

    /// A tensor with a copy of an array in host memory, of bytes, or of numbers as NumPy takes them.
    ///
    /// `dtype` converts as `Cast` does. `quantization` is the scale and the zero point of the array's integers.
    #[pyo3(signature = (array, *, dtype = None, device = None, quantization = None))]
    fn put<'py>(
        slf: &Bound<'py, Self>,
        array: &Bound<'py, PyAny>,
        dtype: Option<&Bound<'py, PyAny>>,
        device: Option<&Bound<'py, PyAny>>,
        quantization: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, Tensor>> {
        let (py, hooks) = (slf.py(), HOOKS.get()?);
        let source = if !arrays::is_numpy_array(array)? && array.is_instance(hooks.literal_types.bind(py))? {
            HostArray::new(&call_python(hooks.as_array.bind(py), (array,))?)
        } else {
            HostArray::new(array)
        }?;
        let (plain, other): (_, (Bound<'py, PyAny>, usize));
        let options = if device.is_none() && quantization.is_none() {
            plain = plain_options(dtype.map(arrays::parse_dtype).transpose()?, 0);
            &raw const plain
        } else {
            other = call_python(hooks.tensor_options.bind(py), (dtype, device, quantization))?.extract()?;
            std::ptr::with_exposed_provenance(other.1)
        };
        let tensor = Tensor::unfilled(slf)?;
        // SAFETY: the options are in `plain` or `other`, and the tensor is new.
        unsafe { put_into(slf, source.raw(), options, tensor.as_super().get()) }?;
        Ok(tensor)
    }

    /// Calls `work` with the handle of `given` as an operator's input. A Python number takes the stored type of `like`.
    fn _with_operand<'py>(
        slf: &Bound<'py, Self>,
        given: &Bound<'py, PyAny>,
        like: &Bound<'py, Tensor>,
        work: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let operand = operand(slf, given, |_| Ok(Some(Tensor::properties(like)?.dtype)))?;
        call_python(work, (operand.handle(),))
    }
}

struct Apply;

impl Method for Apply {
    const NAME: &'static CStr = c"apply";
    const DOC: &'static CStr = c"apply($self, op, /, *inputs, outputs=1, **attributes)
--

Applies an operator, and gives its output, or a tuple of its first `outputs`, before they are computed.

`op` may be a type's name, with `attributes`. None is an omitted input. Any other input that is not a tensor is
copied, as by `put`. A Python float takes the type of the real tensors, but arithmetic does not round it to 16
bits first. Wrong inputs raise here. A later failure, such as a bad index, is raised by reading a tensor that
depends on it, or else by `sync`.";

    #[inline]
    fn call<'py>(arguments: Arguments<'_, 'py>) -> PyResult<Bound<'py, PyAny>> {
        let channel = arguments.receiver.cast::<Channel>()?;
        let Some((op, inputs)) = arguments.positional.split_first() else {
            return Err(PyTypeError::new_err("Channel.apply() missing 1 required positional argument: 'op'"));
        };
        let (mut outputs, mut attributes) = (None, SmallVec::<[_; 4]>::new());
        for (name, value) in arguments.keywords() {
            if name.cast::<PyString>()?.to_str()? == "outputs" {
                outputs = Some(value);
            } else {
                attributes.push((name, value));
            }
        }
        let op = ops::resolve(op, &attributes)?;
        let (mut handles, mut converted) = (SmallVec::<[_; 6]>::new(), SmallVec::<[_; 2]>::new());
        for input in inputs {
            handles.push(if let Ok(tensor) = input.cast::<Tensor>() {
                input_handle(tensor.as_super().get())
            } else if input.is_none() {
                0
            } else {
                let like = |kind| if kind == Kind::Float { dtype_for_floats(&op, inputs) } else { Ok(None) };
                let operand = operand(&channel, input, like)?;
                let handle = operand.handle();
                converted.push(operand);
                handle
            });
        }
        match output_count(outputs)? {
            1 => apply_one(&channel, op.handle(), &handles).map(Bound::into_any),
            count => apply_several(&channel, op.handle(), &handles, count).map(Bound::into_any),
        }
    }
}

pub fn init(py: Python<'_>) -> PyResult<()> {
    add_method::<Apply>(&py.get_type::<Channel>())
}
