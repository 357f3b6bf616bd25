//! The base of every object of the library.

use std::ffi::CStr;
use std::sync::atomic::{AtomicU64, Ordering::*};

use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple, PyType};

use crate::abi::stoker_handle;
use crate::calls::check;
use crate::interpreter::{Provided, call_method, call_python, detached};
use crate::library::{stoker_describe, stoker_release};
use crate::log::follow_level;

/// `ctypes.c_uint64.from_address`.
static CTYPES_VIEW: Provided<Py<PyAny>> = Provided::new();
static PARSE_JSON: Provided<Py<PyAny>> = Provided::new();

pub fn init(py: Python<'_>) -> PyResult<()> {
    CTYPES_VIEW.set(py.import("ctypes")?.getattr("c_uint64")?.getattr("from_address")?.unbind());
    PARSE_JSON.set(py.import("json")?.getattr("loads")?.unbind());
    Ok(())
}

/// What becomes of a handle that is still open when its object is freed.
enum OnDrop {
    /// A class that is written in Python has had its `close` called, and may only have borrowed the handle.
    Keep,
    Release,
    /// For kinds whose release never waits, such as holds and tensors.
    ReleaseWithGil,
}

/// Owns one handle of the C API, which `close`, the end of a `with` block or the last reference releases.
#[pyclass(module = "stoker", frozen, subclass, weakref)]
pub struct Handle {
    value: AtomicU64,
    on_drop: OnDrop,
}

impl Handle {
    /// The owner of a handle whose release never waits, such as a hold. With 0, a later call fills it.
    #[inline]
    pub fn holding(value: stoker_handle) -> Self {
        Self { value: AtomicU64::new(value), on_drop: OnDrop::ReleaseWithGil }
    }

    /// As `holding(0)`, for a hold whose release may wait for a device. Only a Python object may own it.
    pub fn holding_on_device() -> Self {
        Self { value: AtomicU64::new(0), on_drop: OnDrop::Release }
    }

    /// The base of a class whose Python subclass releases the handle in its `close`.
    pub fn for_subclass() -> Self {
        Self { value: AtomicU64::new(0), on_drop: OnDrop::Keep }
    }

    /// The handle, which is 0 before it has been filled and after `close`.
    #[inline]
    pub fn value(&self) -> stoker_handle {
        self.value.load(Acquire)
    }

    /// Where a call writes the handle. No other thread may use this object until then.
    #[inline]
    pub fn as_output(&self) -> *mut stoker_handle {
        self.value.as_ptr()
    }

    /// Closes the object, and runs `finish` when no thread can get the handle any more, before it is released.
    pub fn close_after(&self, py: Python<'_>, finish: impl FnOnce()) {
        let value = self.value.swap(0, AcqRel);
        finish();
        if value != 0 {
            // SAFETY: the library checks every handle.
            unsafe { detached(py, || stoker_release(value)) };
        }
    }
}

impl Drop for Handle {
    #[inline]
    fn drop(&mut self) {
        match (*self.value.get_mut(), &self.on_drop) {
            (0, _) | (_, OnDrop::Keep) => {}
            // SAFETY: this kind is dropped with its Python object, so by an attached thread.
            (_, OnDrop::Release) => self.close(unsafe { Python::assume_attached() }),
            // SAFETY: the library checks every handle.
            (value, OnDrop::ReleaseWithGil) => _ = unsafe { stoker_release(value) },
        }
    }
}

#[pymethods]
impl Handle {
    #[new]
    #[classmethod]
    #[pyo3(signature = (*_arguments, **_keywords))]
    fn new(class: &Bound<'_, PyType>, _arguments: &Bound<'_, PyTuple>, _keywords: Option<&Bound<'_, PyDict>>) -> Self {
        let on_drop = if class.is(class.py().get_type::<Self>()) { OnDrop::Release } else { OnDrop::Keep };
        Self { value: AtomicU64::new(0), on_drop }
    }

    /// The number by which C code in this process can use the object.
    #[getter]
    fn handle(&self) -> stoker_handle {
        self.value()
    }

    /// A `c_uint64` over the handle itself, for ctypes.
    ///
    /// The library writes there, so a new handle has an owner before any exception, such as Ctrl-C, can be raised.
    #[getter]
    fn _handle<'py>(slf: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let py = slf.py();
        let view = CTYPES_VIEW.get()?.bind(py).call1((slf.get().as_output().expose_provenance(),))?;
        view.setattr(intern!(py, "owner"), slf)?;
        Ok(view)
    }

    /// The object's state and statistics.
    fn describe<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let (mut text, hold) = (std::ptr::null(), Self::holding(0));
        follow_level(py)?;
        // SAFETY: both outputs are writable.
        check(py, unsafe { detached(py, || stoker_describe(self.value(), &mut text, hold.as_output())) })?;
        // SAFETY: the call succeeded, so `text` is a C string that lasts as long as `hold`.
        let text = unsafe { CStr::from_ptr(text) }.to_string_lossy();
        call_python(PARSE_JSON.get()?.bind(py), (text,))
    }

    /// Ends the object. Calling it again does nothing, and arrays that came from the object stay valid.
    pub fn close(&self, py: Python<'_>) {
        self.close_after(py, || ());
    }

    // Only subclasses that are written in Python get this as their finalizer.
    fn __del__(slf: &Bound<'_, Self>) -> PyResult<()> {
        call_method(slf, intern!(slf.py(), "close"), ()).map(drop)
    }

    fn __enter__(slf: Bound<'_, Self>) -> Bound<'_, Self> {
        slf
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(slf: &Bound<'_, Self>, _exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        call_method(slf, intern!(slf.py(), "close"), ()).map(drop)
    }

    fn __reduce__(slf: &Bound<'_, Self>) -> PyResult<()> {
        let name = slf.get_type().name()?;
        Err(PyTypeError::new_err(format!("a stoker.{name} belongs to its process, and cannot be pickled or copied")))
    }
}
