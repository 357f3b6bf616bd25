//! A read-only `memoryview` of bytes that one of the library's holds keeps valid.
//!
//! PyO3 offers the buffer protocol only from Python 3.11's stable ABI. Python 3.10 has the same slot and struct, so the
//! exporting class is made by hand. Going through a NumPy array would double the time of a cache hit.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::null_mut;

use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;

use crate::abi::stoker_array;
use crate::handle::Handle;
use crate::interpreter::Provided;

/// `Py_bf_getbuffer`.
const GET_BUFFER_SLOT: c_int = 1;
/// `PyBUF_WRITABLE`.
const WRITABLE: c_int = 1;

/// `Py_buffer`.
#[repr(C)]
struct Buffer {
    data: *mut c_void,
    owner: *mut PyObject,
    size: isize,
    item_size: isize,
    read_only: c_int,
    rank: c_int,
    format: *const c_char,
    shape: *const isize,
    strides: *const isize,
    suboffsets: *const isize,
    internal: *mut c_void,
}

#[repr(C)]
struct HeldBytes {
    head: PyObject,
    data: *mut c_void,
    size: isize,
    hold: Handle,
}

static CLASS: Provided<Py<PyAny>> = Provided::new();

unsafe extern "C" fn get_buffer(object: *mut PyObject, buffer: *mut Buffer, flags: c_int) -> c_int {
    // SAFETY: Python passes an object of this class and a writable buffer, on an attached thread.
    unsafe {
        if flags & WRITABLE != 0 {
            (*buffer).owner = null_mut();
            ffi::PyErr_SetString(ffi::PyExc_BufferError, c"the bytes are read-only".as_ptr());
            return -1;
        }
        let bytes = object.cast::<HeldBytes>();
        ffi::Py_INCREF(object);
        buffer.write(Buffer {
            data: (*bytes).data,
            owner: object,
            size: (*bytes).size,
            item_size: 1,
            read_only: 1,
            rank: 1,
            format: c"B".as_ptr(),
            shape: &raw const (*bytes).size,
            strides: &1,
            suboffsets: null_mut(),
            internal: null_mut(),
        });
    }
    0
}

unsafe extern "C" fn deallocate(object: *mut PyObject) {
    // SAFETY: only `held_bytes` makes these objects, and each owns its hold and a reference to its class.
    unsafe {
        let class = ffi::Py_TYPE(object);
        (&raw mut (*object.cast::<HeldBytes>()).hold).drop_in_place();
        ffi::PyObject_Free(object.cast());
        ffi::Py_DECREF(class.cast());
    }
}

pub fn init(py: Python<'_>) -> PyResult<()> {
    let slot = |slot, pfunc| ffi::PyType_Slot { slot, pfunc };
    let mut slots = [
        slot(GET_BUFFER_SLOT, get_buffer as *mut c_void),
        slot(ffi::Py_tp_dealloc, deallocate as *mut c_void),
        slot(0, null_mut()),
    ];
    let mut spec = ffi::PyType_Spec {
        name: c"stoker._native.HeldBytes".as_ptr(),
        basicsize: size_of::<HeldBytes>() as c_int,
        itemsize: 0,
        flags: (ffi::Py_TPFLAGS_DISALLOW_INSTANTIATION | ffi::Py_TPFLAGS_IMMUTABLETYPE) as _,
        slots: slots.as_mut_ptr(),
    };
    // SAFETY: the name is static, and each slot's function has that slot's signature.
    CLASS.set(unsafe { Bound::from_owned_ptr_or_err(py, ffi::PyType_FromSpec(&mut spec)) }?.unbind());
    Ok(())
}

/// # Safety
/// The bytes are valid until `hold` is released.
#[inline]
pub unsafe fn held_bytes(py: Python<'_>, bytes: stoker_array, hold: Handle) -> PyResult<Bound<'_, PyAny>> {
    let class = CLASS.get()?.as_ptr().cast();
    // SAFETY: `PyObject_Init` raises if there was no memory. The object is filled before anything can see it.
    unsafe {
        let fields = ffi::PyObject_Malloc(size_of::<HeldBytes>()).cast::<HeldBytes>();
        let exporter = Bound::from_owned_ptr_or_err(py, ffi::PyObject_Init(fields.cast(), class))?;
        ((*fields).data, (*fields).size) = (bytes.data, bytes.size as isize);
        (&raw mut (*fields).hold).write(hold);
        Bound::from_owned_ptr_or_err(py, ffi::PyMemoryView_FromObject(exporter.as_ptr()))
    }
}
