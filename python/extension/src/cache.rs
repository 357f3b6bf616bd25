//! The part of `stoker.Cache` that reads and writes one entry.

use std::ffi::{c_char, c_void};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyString, PyTuple};

use crate::abi::*;
use crate::arrays::HostArray;
use crate::calls::{Gil, MAX_BYTES_WITH_GIL, check};
use crate::handle::Handle;
use crate::held_bytes::held_bytes;
use crate::interpreter::{Provided, call_python};
use crate::library::{stoker_cache_get, stoker_cache_put, stoker_cache_put_if_absent, stoker_cache_remove};
use crate::log::follow_level;

static ENCODE: Provided<Py<PyAny>> = Provided::new();

/// Gives the function that makes a C string of a category which is not plain text, or refuses it.
#[pyfunction]
pub fn connect_cache(encode: Py<PyAny>) {
    ENCODE.set(encode);
}

/// A C string, or NULL for None, and the object whose memory it is.
#[inline(always)]
fn c_string<'py>(given: &Bound<'py, PyAny>) -> PyResult<(*const c_char, Bound<'py, PyAny>)> {
    // Python ends both a string's UTF-8 and the contents of `bytes` with a NUL.
    if let Ok(text) = given.cast_exact::<PyString>()
        && let Ok(text) = text.to_str()
        && !text.bytes().any(|byte| byte == 0)
    {
        return Ok((text.as_ptr().cast(), given.clone()));
    }
    let encoded = call_python(ENCODE.get()?.bind(given.py()), (given,))?;
    Ok((encoded.cast::<PyBytes>().map_or(std::ptr::null(), |bytes| bytes.as_bytes().as_ptr().cast()), encoded))
}

/// As `check`, for a call whose first arguments name an entry, and which copies `value_size` bytes.
///
/// # Safety
/// `call` uses no Python object, other than memory that an object keeps alive.
#[inline(always)]
unsafe fn call_on_entry(
    cache: &Bound<'_, Cache>,
    category: &Bound<'_, PyAny>,
    key: &Bound<'_, PyAny>,
    value_size: usize,
    call: impl FnOnce(stoker_cache, *const c_char, *const c_void, usize) -> stoker_status,
) -> PyResult<bool> {
    let (py, (category, _owner), key) = (cache.py(), c_string(category)?, HostArray::new(key)?);
    follow_level(py)?;
    let handle = cache.as_super().get().value();
    let gil = Gil::keep_if(cache.get().is_in_memory.load(Relaxed) && value_size <= MAX_BYTES_WITH_GIL);
    // SAFETY: `_owner` and `key` keep the name's memory alive.
    check(py, unsafe { gil.call(py, || call(handle, category, key.data, key.size)) })
}

/// The compiled part of `stoker.Cache`.
#[pyclass(module = "stoker._native", extends = Handle, frozen, subclass)]
#[derive(Default)]
pub struct Cache {
    /// Whether memory is its only tier, so that no call does I/O.
    is_in_memory: AtomicBool,
}

#[pymethods]
impl Cache {
    #[new]
    #[pyo3(signature = (*_arguments, **_keywords))]
    fn new(_arguments: &Bound<'_, PyTuple>, _keywords: Option<&Bound<'_, PyDict>>) -> PyClassInitializer<Self> {
        PyClassInitializer::from(Handle::for_subclass()).add_subclass(Self::default())
    }

    fn _set_in_memory(&self, is_in_memory: bool) {
        self.is_in_memory.store(is_in_memory, Relaxed);
    }

    /// The value that was last put under a key, or None.
    fn get<'py>(
        slf: &Bound<'py, Self>,
        category: &Bound<'py, PyAny>,
        key: &Bound<'py, PyAny>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let (mut value, hold) = (stoker_array::default(), Handle::holding(0));
        // SAFETY: both outputs are writable, and `hold` keeps the value valid.
        unsafe {
            let found = call_on_entry(slf, category, key, 0, |cache, category, key, size| {
                stoker_cache_get(cache, category, key, size, &mut value, hold.as_output())
            })?;
            found.then(|| held_bytes(slf.py(), value, hold)).transpose()
        }
    }

    /// Stores a copy of a value in every writable tier, in place of any value that the key has.
    fn put(
        slf: &Bound<'_, Self>,
        category: &Bound<'_, PyAny>,
        key: &Bound<'_, PyAny>,
        value: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        let value = HostArray::new(value)?;
        // SAFETY: `value` keeps its memory alive.
        unsafe {
            call_on_entry(slf, category, key, value.size, |cache, category, key, size| {
                stoker_cache_put(cache, category, key, size, value.data, value.size)
            })
        }?;
        Ok(())
    }

    /// The members of a `CacheWinner`.
    fn _put_if_absent<'py>(
        slf: &Bound<'py, Self>,
        category: &Bound<'py, PyAny>,
        key: &Bound<'py, PyAny>,
        value: &Bound<'py, PyAny>,
    ) -> PyResult<(Bound<'py, PyAny>, bool, bool)> {
        let value = HostArray::new(value)?;
        let (mut winner, mut flags, hold) = (stoker_array::default(), 0, Handle::holding(0));
        // SAFETY: `value` keeps its memory alive, the outputs are writable, and `hold` keeps the winner valid.
        let winner = unsafe {
            call_on_entry(slf, category, key, value.size, |cache, category, key, size| {
                let (data, bytes, hold) = (value.data, value.size, hold.as_output());
                stoker_cache_put_if_absent(cache, category, key, size, data, bytes, &mut winner, &mut flags, hold)
            })?;
            held_bytes(slf.py(), winner, hold)
        }?;
        Ok((winner, flags & STOKER_CACHE_WON != 0, flags & STOKER_CACHE_ONLY_LOCAL != 0))
    }

    /// Removes an entry from every writable tier, and says whether any had it.
    fn remove(slf: &Bound<'_, Self>, category: &Bound<'_, PyAny>, key: &Bound<'_, PyAny>) -> PyResult<bool> {
        // SAFETY: the call takes only the entry's name.
        unsafe {
            call_on_entry(slf, category, key, 0, |cache, category, key, size| {
                stoker_cache_remove(cache, category, key, size)
            })
        }
    }
}
