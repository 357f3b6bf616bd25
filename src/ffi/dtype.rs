//! Element types, for C.

use std::ffi::c_char;

use super::arguments::{output, text};
use super::guard::guard;
use crate::abi::stoker_status;
use crate::dtype::Dtype;

/// Gives the bytes in one element of `dtype`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_dtype_size(dtype: u32, size: *mut usize) -> stoker_status {
    guard(|| {
        // SAFETY: the caller's pointer is NULL or writable.
        unsafe { output(size, "size") }?.write(Dtype::from_number(dtype)?.size());
        Ok(())
    })
}

/// Gives the name of `dtype`, such as `"float32"`, as a static string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_dtype_name(dtype: u32, name: *mut *const c_char) -> stoker_status {
    guard(|| {
        // SAFETY: the caller's pointer is NULL or writable.
        unsafe { output(name, "name") }?.write(Dtype::from_number(dtype)?.c_name().as_ptr());
        Ok(())
    })
}

/// Gives the dtype with a name such as `"float32"` or `"f32"`, in any letter case.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_dtype_parse(name: *const c_char, dtype: *mut u32) -> stoker_status {
    guard(|| {
        // SAFETY: the caller's pointers are NULL or valid.
        let (name, dtype) = unsafe { (text(name, "name")?, output(dtype, "dtype")?) };
        dtype.write(Dtype::parse(name)? as u32);
        Ok(())
    })
}
