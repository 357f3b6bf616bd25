//! Leaving the Python interpreter for the library, and calling back into it.

use std::sync::OnceLock;

use pyo3::exceptions::PyImportError;
use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple, PyType};

/// Runs a call of the library without the GIL. Unlike `Python::detach`, it lets the call capture raw pointers.
///
/// # Safety
/// `work` uses no Python object, other than memory that an object keeps alive.
#[inline]
pub unsafe fn detached<R: Send>(py: Python<'_>, work: impl FnOnce() -> R) -> R {
    struct OnThisThread<F>(F);
    // SAFETY: `detach` runs the closure on this thread, and asks for `Send` only to keep Python objects out.
    unsafe impl<F> Send for OnThisThread<F> {}

    let work = OnThisThread(work);
    py.detach(move || ({ work }.0)())
}

unsafe extern "C-unwind" {
    #[link_name = "PyObject_CallObject"]
    fn call_object(callable: *mut PyObject, arguments: *mut PyObject) -> *mut PyObject;
}

/// Calls Python code. Use it, and not PyO3's `call`, for whatever may run bytecode or release the GIL.
///
/// Before 3.14, the interpreter's exit ends a daemon thread with `pthread_exit`, whose unwinding through Rust would
/// abort the process. Such a thread stops here for good instead, as it does in later versions.
pub fn call_python<'py>(
    callable: &Bound<'py, PyAny>,
    arguments: impl IntoPyObject<'py, Output = Bound<'py, PyTuple>>,
) -> PyResult<Bound<'py, PyAny>> {
    struct StopThread;
    impl Drop for StopThread {
        fn drop(&mut self) {
            loop {
                std::thread::park();
            }
        }
    }

    /// Not inlined, so that the guard is dropped before anything that would touch a Python object.
    #[inline(never)]
    unsafe fn guarded(callable: *mut PyObject, arguments: *mut PyObject) -> *mut PyObject {
        let guard = StopThread;
        // SAFETY: the caller is attached, and passes an object and a tuple.
        let result = unsafe { call_object(callable, arguments) };
        std::mem::forget(guard);
        result
    }

    let py = callable.py();
    let arguments = arguments.into_pyobject(py).map_err(Into::into)?;
    // SAFETY: both objects are alive, and the result is a new reference or NULL with an exception set.
    unsafe { Bound::from_owned_ptr_or_err(py, guarded(callable.as_ptr(), arguments.as_ptr())) }
}

/// As `call_python`, for a method.
pub fn call_method<'py>(
    object: &Bound<'py, PyAny>,
    name: &Bound<'py, PyString>,
    arguments: impl IntoPyObject<'py, Output = Bound<'py, PyTuple>>,
) -> PyResult<Bound<'py, PyAny>> {
    call_python(&object.getattr(name)?, arguments)
}

/// `class.__new__(class, argument)`, for a class whose `__new__` is compiled. Its `__init__` is not called.
#[inline]
pub fn instantiate<'py>(class: &Bound<'py, PyType>, argument: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let (py, class) = (class.py(), class.as_type_ptr());
    let arguments = PyTuple::new(py, [argument])?;
    // SAFETY: the class has a `tp_new`, which returns a new reference, or NULL with an exception set.
    unsafe {
        let new =
            std::mem::transmute::<*mut std::ffi::c_void, ffi::newfunc>(ffi::PyType_GetSlot(class, ffi::Py_tp_new));
        Bound::from_owned_ptr_or_err(py, new(class, arguments.as_ptr(), std::ptr::null_mut()))
    }
}

/// Objects that the package provides while it is imported. They outlive the modules' globals at exit.
pub struct Provided<T>(OnceLock<T>);

impl<T> Provided<T> {
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    /// Only the first call has an effect.
    pub fn set(&self, objects: T) {
        _ = self.0.set(objects);
    }

    #[inline]
    pub fn get(&self) -> PyResult<&T> {
        self.0.get().ok_or_else(|| PyImportError::new_err("stoker has not been imported completely"))
    }
}
