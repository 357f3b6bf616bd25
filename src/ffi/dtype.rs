//! Element types, for C.

use std::ffi::{c_char, c_void};

use super::arguments::{items, output, outputs, sized, text, write_sized};
use super::boundary::boundary;
use crate::abi::{STOKER_SERIALIZED_DTYPE_SIZE, stoker_quantization, stoker_status};
use crate::dtype::{self, Dtype, Quantization};
use crate::error::{Result, bail};

/// Returns the size of one element of `dtype`, in bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_dtype_size(dtype: u32, size: *mut usize) -> stoker_status {
    boundary(|| {
        // SAFETY: `size` is NULL or writable.
        unsafe { output(size, "size") }?.write(Dtype::from_number(dtype)?.size());
        Ok(())
    })
}

/// Returns the name of `dtype`, such as `"float32"`, as a static string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_dtype_name(dtype: u32, name: *mut *const c_char) -> stoker_status {
    boundary(|| {
        // SAFETY: `name` is NULL or writable.
        unsafe { output(name, "name") }?.write(Dtype::from_number(dtype)?.c_name().as_ptr());
        Ok(())
    })
}

/// Looks up a dtype by a name such as `"float32"` or `"f32"`, in any letter case.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_dtype_parse(name: *const c_char, dtype: *mut u32) -> stoker_status {
    boundary(|| {
        // SAFETY: `name` is NULL or a C string; `dtype` is NULL or writable.
        let (name, dtype) = unsafe { (text(name, "name")?, output(dtype, "dtype")?) };
        dtype.write(Dtype::parse(name)? as u32);
        Ok(())
    })
}

/// Returns the dtype that an operator computes in when its inputs have dtypes `a` and `b`.
///
/// Fails with `STOKER_E_ARGUMENT` where there is none, as for `uint64` with a signed integer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_dtype_promote(a: u32, b: u32, dtype: *mut u32) -> stoker_status {
    boundary(|| {
        // SAFETY: `dtype` is NULL or writable.
        unsafe { output(dtype, "dtype") }?.write(Dtype::from_number(a)?.promote(Dtype::from_number(b)?)? as u32);
        Ok(())
    })
}

/// Writes a type as `STOKER_SERIALIZED_DTYPE_SIZE` bytes that mean the same on every machine.
///
/// `quantization` is NULL for a type that is not quantised. `size` is the capacity of `bytes`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_dtype_serialize(
    dtype: u32,
    quantization: *const stoker_quantization,
    bytes: *mut c_void,
    size: usize,
) -> stoker_status {
    boundary(|| {
        if size < STOKER_SERIALIZED_DTYPE_SIZE {
            bail!(Argument, "size is {size}, but a serialised dtype takes {STOKER_SERIALIZED_DTYPE_SIZE} bytes");
        }
        let dtype = Dtype::from_number(dtype)?;
        // SAFETY: `quantization` is NULL or readable for its `struct_size`.
        let given = unsafe { read_quantization(quantization, "quantization") }?;
        let checked = given.map(|given| Quantization::new(dtype, given.scale, given.zero_point)).transpose()?;
        let serialized = dtype::serialize(dtype, checked);
        // SAFETY: `bytes` is NULL or writable for `size` bytes, which is at least `serialized.len()`.
        unsafe { outputs(bytes.cast::<u8>(), serialized.len(), "bytes") }?.write_copy_of_slice(&serialized);
        Ok(())
    })
}

/// Reads what `stoker_dtype_serialize` wrote. `quantization` may be NULL only if the type is not quantised.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_dtype_deserialize(
    bytes: *const c_void,
    size: usize,
    dtype: *mut u32,
    quantization: *mut stoker_quantization,
) -> stoker_status {
    boundary(|| {
        // SAFETY: `bytes` is NULL or points to `size` bytes; `dtype` is NULL or writable.
        let (bytes, dtype) = unsafe { (items(bytes.cast::<u8>(), size, "bytes")?, output(dtype, "dtype")?) };
        let (stored, found) = dtype::deserialize(bytes)?;
        if found.is_some() || !quantization.is_null() {
            // SAFETY: `quantization` is NULL or writable for its `struct_size`.
            unsafe { write_quantization(quantization, found) }?;
        }
        dtype.write(stored as u32);
        Ok(())
    })
}

/// NULL, or a struct of zeroes, gives `None`. The caller validates the numbers against its dtype.
pub(super) unsafe fn read_quantization(
    pointer: *const stoker_quantization,
    what: &str,
) -> Result<Option<Quantization>> {
    // SAFETY: `pointer` is NULL or readable for its `struct_size`.
    let given = (!pointer.is_null()).then(|| unsafe { sized(pointer, what) }).transpose()?;
    let given = given.filter(|given| given.scale != 0.0 || given.zero_point != 0);
    Ok(given.map(|given| Quantization { scale: given.scale, zero_point: given.zero_point }))
}

pub(super) unsafe fn write_quantization(pointer: *mut stoker_quantization, value: Option<Quantization>) -> Result<()> {
    let (scale, zero_point) = value.map_or((0.0, 0), |it| (it.scale, it.zero_point));
    // SAFETY: `pointer` is NULL or writable for its `struct_size`.
    unsafe { write_sized(pointer, &stoker_quantization { struct_size: 0, scale, zero_point }, "quantization") }
}
