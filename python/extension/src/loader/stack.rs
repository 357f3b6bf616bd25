//! Stacks small tensors through DLPack's C exchange API. For those, `torch.stack` spends its time on making views.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::copy_nonoverlapping;

use pyo3::exceptions::PyRuntimeError;
use pyo3::ffi::{PyCapsule_GetPointer, PyCapsule_IsValid, PyObject};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::arrays::{HostArray, Shape, items};

/// For larger samples the copy is all that counts, and PyTorch can use several threads and release the GIL.
const MAX_SAMPLE_BYTES: usize = 64 << 10;

const MAJOR_VERSION: u32 = 1;
const DEVICE_CPU: i32 = 1;
const CODE_COMPLEX: u8 = 5;

/// DLPack's `DLTensor`.
#[repr(C)]
struct Tensor {
    data: *const u8,
    device_type: i32,
    device_id: i32,
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

type Describe = unsafe extern "C" fn(object: *mut PyObject, tensor: *mut Tensor) -> c_int;

/// The start of `DLPackExchangeAPI`.
#[repr(C)]
struct ExchangeApi {
    major_version: u32,
    minor_version: u32,
    unused: [*const c_void; 4],
    describe: Option<Describe>,
}

/// The function that describes objects of this one's class, if the class has one.
fn describer(sample: &Bound<'_, PyAny>) -> PyResult<Option<Describe>> {
    let name = c"dlpack_exchange_api".as_ptr();
    let capsule = sample.get_type().getattr_opt(intern!(sample.py(), "__dlpack_c_exchange_api__"))?;
    // SAFETY: a capsule of this name has a static table, which starts with its version.
    Ok(capsule.filter(|capsule| unsafe { PyCapsule_IsValid(capsule.as_ptr(), name) } != 0).and_then(|capsule| unsafe {
        let api = PyCapsule_GetPointer(capsule.as_ptr(), name).cast::<ExchangeApi>();
        if (*api).major_version == MAJOR_VERSION { (*api).describe } else { None }
    }))
}

/// What the samples of a stack have in common.
#[derive(PartialEq)]
struct Layout {
    shape: Shape,
    code: u8,
    bits: u8,
}

impl Layout {
    fn bytes(&self) -> usize {
        self.shape.iter().product::<i64>() as usize * usize::from(self.bits / 8)
    }
}

/// A sample's layout and first byte, if it is row-major and in host memory.
///
/// # Safety
/// `describe` belongs to the sample's class.
unsafe fn locate(sample: &Bound<'_, PyAny>, describe: Describe) -> Option<(Layout, *const u8)> {
    let mut tensor = MaybeUninit::uninit();
    // SAFETY: `tensor` is writable.
    if unsafe { describe(sample.as_ptr(), tensor.as_mut_ptr()) } != 0 {
        drop(PyErr::take(sample.py()));
        return None;
    }
    // SAFETY: the call succeeded, so it has filled `tensor`.
    let Tensor { data, device_type, rank, code, bits, lanes, shape, strides, byte_offset, .. } =
        unsafe { tensor.assume_init() };
    // DLPack cannot say that a complex tensor is still to be conjugated.
    if device_type != DEVICE_CPU || code == CODE_COMPLEX || lanes != 1 || data.is_null() || strides.is_null() {
        return None;
    }
    // SAFETY: both arrays have an item for each axis.
    let (shape, strides) = unsafe { (items(shape, rank as usize), items(strides, rank as usize)) };
    let step = |count: i64, (&extent, &stride)| (stride == count || extent == 1).then_some(count * extent);
    shape.iter().zip(strides).rev().try_fold(1, step)?;
    Some((Layout { shape: Shape::from_slice(shape), code, bits }, data.wrapping_add(byte_offset as usize)))
}

/// Tensors of one class, shape and dtype, whose stack is their bytes end to end.
#[pyclass(module = "stoker._native", frozen)]
pub struct SmallTensors {
    samples: Vec<Py<PyAny>>,
    layout: Layout,
    describe: Describe,
}

/// Returns None unless PyTorch's tensors are alike, small, row-major and in host memory, and need no gradient.
#[pyfunction]
pub fn small_tensors(samples: Vec<Bound<'_, PyAny>>) -> PyResult<Option<SmallTensors>> {
    let Some(first) = samples.first() else { return Ok(None) };
    let (py, Some(describe)) = (first.py(), describer(first)?) else { return Ok(None) };
    // SAFETY: the function is given only samples of the first one's class.
    let layout_of = |sample| unsafe { locate(sample, describe) }.map(|(layout, _)| layout);
    let Some(layout) = layout_of(first).filter(|layout| layout.bytes() <= MAX_SAMPLE_BYTES) else { return Ok(None) };
    for sample in &samples {
        if sample.get_type_ptr() != first.get_type_ptr()
            || sample.getattr(intern!(py, "requires_grad"))?.is_truthy()?
            || sample.call_method0(intern!(py, "is_neg"))?.is_truthy()?
            || layout_of(sample).as_ref() != Some(&layout)
        {
            return Ok(None);
        }
    }
    Ok(Some(SmallTensors { samples: samples.into_iter().map(Bound::unbind).collect(), layout, describe }))
}

#[pymethods]
impl SmallTensors {
    /// The stack's shape.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let mut shape = self.layout.shape.clone();
        shape.insert(0, self.samples.len() as i64);
        PyTuple::new(py, shape)
    }

    /// Copies the samples to a dense array of the stack's size.
    fn write(&self, out: &Bound<'_, PyAny>) -> PyResult<()> {
        let (py, out, size) = (out.py(), HostArray::new(out)?, self.layout.bytes());
        let fits = |(layout, _): &(Layout, _)| *layout == self.layout && out.size == size * self.samples.len();
        for (index, sample) in self.samples.iter().enumerate() {
            // SAFETY: `describe` belongs to every sample's class.
            let Some((_, source)) = unsafe { locate(sample.bind(py), self.describe) }.filter(fits) else {
                return Err(PyRuntimeError::new_err("a sample changed its shape while its batch was built"));
            };
            // SAFETY: the sample has `size` bytes, as each row of `out` does.
            unsafe { copy_nonoverlapping(source, out.data.cast::<u8>().add(index * size), size) };
        }
        Ok(())
    }
}
