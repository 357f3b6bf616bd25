//! Stacks small tensors through DLPack's C exchange API. For those, `torch.stack` spends its time on making views.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::copy_nonoverlapping;

use pyo3::ffi::{PyCapsule_GetPointer, PyCapsule_IsValid, PyObject};
use pyo3::intern;
use pyo3::prelude::*;

use crate::arrays::{HostArray, items};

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

/// The sample's elements, if they are `size` row-major bytes of host memory, with this shape.
///
/// # Safety
/// `describe` belongs to the sample's class.
unsafe fn elements(sample: &Bound<'_, PyAny>, describe: Describe, shape: &[i64], size: usize) -> Option<*const u8> {
    let mut tensor = MaybeUninit::uninit();
    // SAFETY: on success the function has filled `tensor`, whose arrays have an item for each axis.
    let (tensor, extents, strides) = unsafe {
        if describe(sample.as_ptr(), tensor.as_mut_ptr()) != 0 {
            drop(PyErr::take(sample.py()));
            return None;
        }
        let tensor: Tensor = tensor.assume_init();
        let rank = tensor.rank as usize;
        if rank > 0 && tensor.strides.is_null() {
            return None;
        }
        let (extents, strides) = (items(tensor.shape, rank), items(tensor.strides, rank));
        (tensor, extents, strides)
    };
    let step = |count: i64, (&extent, &stride)| (stride == count || extent == 1).then_some(count * extent);
    let count = extents.iter().zip(strides).rev().try_fold(1, step)?;
    // DLPack cannot say that a complex tensor is still to be conjugated.
    let is_plain = tensor.device_type == DEVICE_CPU && tensor.code != CODE_COMPLEX && !tensor.data.is_null();
    (is_plain && extents == shape && count as usize * usize::from(tensor.bits) == 8 * size)
        .then(|| tensor.data.wrapping_add(tensor.byte_offset as usize))
}

/// Copies each sample to a row of `out`, which is a dense array for their dtype.
///
/// Returns False if they are not all small, row-major and alike. It may then have written some rows.
#[pyfunction]
pub fn stack_small(samples: &Bound<'_, PyAny>, out: &Bound<'_, PyAny>) -> PyResult<bool> {
    let (py, out) = (samples.py(), HostArray::new(out)?);
    let samples = samples.try_iter()?.collect::<PyResult<Vec<_>>>()?;
    let Some(first) = samples.first().filter(|_| out.shape.first() == Some(&(samples.len() as i64))) else {
        return Ok(false);
    };
    let size = out.size / samples.len();
    let Some(describe) = describer(first)?.filter(|_| size <= MAX_SAMPLE_BYTES) else { return Ok(false) };
    for (index, sample) in samples.iter().enumerate() {
        if sample.get_type_ptr() != first.get_type_ptr() || sample.call_method0(intern!(py, "is_neg"))?.is_truthy()? {
            return Ok(false);
        }
        // SAFETY: the sample is of the first one's class. It has `size` bytes, as each row of `out` does.
        unsafe {
            let Some(source) = elements(sample, describe, &out.shape[1..], size) else { return Ok(false) };
            copy_nonoverlapping(source, out.data.cast::<u8>().add(index * size), size);
        }
    }
    Ok(true)
}
