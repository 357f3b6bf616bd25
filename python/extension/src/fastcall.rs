//! Methods that read `*args` and `**kwargs` where the caller left them.
//!
//! PyO3 would build two tuples and two dictionaries for each call, which takes longer than a small operator.

use std::ffi::CStr;
use std::panic::{AssertUnwindSafe, catch_unwind};

use pyo3::exceptions::PyRuntimeError;
use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::{PyTuple, PyType};

use crate::arrays::items;

pub struct Arguments<'a, 'py> {
    pub receiver: Borrowed<'a, 'py, PyAny>,
    pub positional: &'a [Bound<'py, PyAny>],
    names: Option<Borrowed<'a, 'py, PyTuple>>,
    values: &'a [Bound<'py, PyAny>],
}

impl<'a, 'py> Arguments<'a, 'py> {
    /// Each keyword, with its value.
    #[inline]
    pub fn keywords(&self) -> impl Iterator<Item = (Borrowed<'_, 'py, PyAny>, &'a Bound<'py, PyAny>)> {
        self.names.iter().flat_map(|names| names.iter_borrowed()).zip(self.values)
    }
}

pub trait Method {
    const NAME: &'static CStr;
    /// The signature, a line of `--`, an empty line, and the docstring.
    const DOC: &'static CStr;

    fn call<'py>(arguments: Arguments<'_, 'py>) -> PyResult<Bound<'py, PyAny>>;
}

/// Adds a method to one of this module's classes.
pub fn add_method<M: Method>(class: &Bound<'_, PyType>) -> PyResult<()> {
    let definition = Box::leak(Box::new(ffi::PyMethodDef {
        ml_name: M::NAME.as_ptr(),
        ml_meth: ffi::PyMethodDefPointer { PyCFunctionFastWithKeywords: enter::<M> },
        ml_flags: ffi::METH_FASTCALL | ffi::METH_KEYWORDS,
        ml_doc: M::DOC.as_ptr(),
    }));
    // SAFETY: the definition is never freed, and its flags are those of its function.
    let method =
        unsafe { Bound::from_owned_ptr_or_err(class.py(), ffi::PyDescr_NewMethod(class.as_type_ptr(), definition)) };
    class.setattr(M::NAME.to_string_lossy(), method?)
}

unsafe extern "C" fn enter<M: Method>(
    receiver: *mut PyObject,
    arguments: *const *mut PyObject,
    count: ffi::Py_ssize_t,
    names: *mut PyObject,
) -> *mut PyObject {
    let call = |py: Python<'_>| {
        // SAFETY: `names` is NULL or a tuple. `arguments` has `count` objects and then one for each name, which the
        // caller keeps alive. A `Bound` is a transparent pointer, and those in a slice are not dropped.
        let arguments = unsafe {
            let names = Borrowed::from_ptr_or_opt(py, names).map(|names| names.cast_unchecked::<PyTuple>());
            let all =
                items(arguments.cast::<Bound<'_, PyAny>>(), count as usize + names.map_or(0, |names| names.len()));
            let (positional, values) = all.split_at(count as usize);
            Arguments { receiver: Borrowed::from_ptr(py, receiver), positional, names, values }
        };
        let result = catch_unwind(AssertUnwindSafe(|| M::call(arguments)));
        match result.unwrap_or_else(|_| Err(PyRuntimeError::new_err("Stoker's extension module panicked"))) {
            Ok(result) => result.into_ptr(),
            Err(error) => {
                error.restore(py);
                std::ptr::null_mut()
            }
        }
    };
    // SAFETY: Python calls a method on an attached thread.
    unsafe { Python::attach_unchecked(call) }
}
