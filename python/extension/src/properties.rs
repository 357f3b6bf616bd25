//! A tensor's shape, strides, type and device, which are known before its elements are.

use std::ffi::CStr;

use crate::abi::*;
use crate::arrays::{self, Dtype, Shape, items};
use crate::library::stoker_tensor_get_properties;

pub struct Properties {
    pub shape: Shape,
    pub strides: Shape,
    pub dtype: &'static Dtype,
    /// The scale and the zero point.
    pub quantization: Option<(f32, i32)>,
    device: stoker_device_id,
}

impl Properties {
    /// Returns the call's status if it fails.
    ///
    /// # Safety
    /// No thread releases the tensor meanwhile.
    #[inline]
    pub unsafe fn read(tensor: stoker_tensor) -> Result<Box<Self>, stoker_status> {
        // SAFETY: the struct is plain numbers and pointers. Its arrays have `rank` items while the tensor lives.
        unsafe {
            let struct_size = size_of::<stoker_tensor_properties>();
            let mut found = stoker_tensor_properties { struct_size, ..std::mem::zeroed() };
            match stoker_tensor_get_properties(tensor, &mut found) {
                STOKER_OK => Ok(Box::new(Self {
                    shape: Shape::from_slice(items(found.shape, found.rank as usize)),
                    strides: Shape::from_slice(items(found.strides, found.rank as usize)),
                    dtype: arrays::dtype(found.dtype).map_err(|_| STOKER_E_UNSUPPORTED)?,
                    quantization: (found.scale != 0.0).then_some((found.scale, found.zero_point)),
                    device: found.device,
                })),
                status => Err(status),
            }
        }
    }

    #[inline]
    pub fn device(&self) -> &CStr {
        // SAFETY: the library ends the name with a NUL.
        unsafe { CStr::from_ptr(self.device.name.as_ptr()) }
    }

    /// The type that a Python number has in arithmetic with the tensor.
    #[inline]
    pub fn computed_in(&self) -> pyo3::PyResult<&'static Dtype> {
        let is_half = matches!(self.dtype.number, STOKER_DTYPE_FLOAT16 | STOKER_DTYPE_BFLOAT16);
        if is_half || self.quantization.is_some() { arrays::dtype(STOKER_DTYPE_FLOAT32) } else { Ok(self.dtype) }
    }
}
