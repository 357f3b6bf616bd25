//! The part of `stoker.Consumer` that runs for each batch.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple, PyType};
use smallvec::SmallVec;

use crate::abi::*;
use crate::arrays::{self, Dtype, array_over, items, to_user_array};
use crate::calls::{Gil, failure, milliseconds};
use crate::endpoint::{Attached, queue_error};
use crate::handle::Handle;
use crate::interpreter::{call_method, call_python, instantiate};
use crate::library::{stoker_queue_front, stoker_queue_take_mapped};

/// `python/stoker/_native.pyi` has the type of each.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Settings {
    batch_class: Py<PyType>,
    /// A ctypes array, into which the calls write a batch's columns.
    #[pyo3(item("columns"))]
    _columns: Py<PyAny>,
    columns_address: usize,
    /// For each column its device, or `None` if it is on the host.
    column_devices: Vec<Option<Py<PyString>>>,
    is_on_host: bool,
    redo: bool,
    capacity: usize,
}

impl Settings {
    #[inline]
    fn columns(&self) -> (*mut stoker_array, usize) {
        (std::ptr::with_exposed_provenance_mut(self.columns_address), self.column_devices.len())
    }
}

/// Keeps the slot of a batch that was taken.
#[pyclass(module = "stoker._native", extends = Handle, frozen)]
pub struct Lease {
    leases: Arc<AtomicUsize>,
}

impl Lease {
    /// It counts in `leases` for as long as it lives.
    #[inline]
    pub fn new<'py>(py: Python<'py>, hold: Handle, leases: &Arc<AtomicUsize>) -> PyResult<Bound<'py, Self>> {
        leases.fetch_add(1, Relaxed);
        Bound::new(py, PyClassInitializer::from(hold).add_subclass(Self { leases: leases.clone() }))
    }
}

impl Drop for Lease {
    #[inline]
    fn drop(&mut self) {
        self.leases.fetch_sub(1, Relaxed);
    }
}

/// The compiled part of `stoker.Consumer`.
#[pyclass(module = "stoker._native", extends = Handle, frozen, subclass)]
#[derive(Default)]
pub struct Consumer {
    settings: Attached<Settings>,
    /// Set while a thread gets a batch, and so may write the columns.
    is_busy: AtomicBool,
    /// The number of its leases that are alive.
    leases: Arc<AtomicUsize>,
}

struct ClearOnDrop<'a>(&'a AtomicBool);

impl Drop for ClearOnDrop<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.store(false, Release);
    }
}

type Arrays<'py> = SmallVec<[Bound<'py, PyAny>; 4]>;

/// Waits for a batch and takes it. `columns_of` makes a tuple or a list of its columns.
#[inline]
fn next<'py>(
    consumer: &Bound<'py, Consumer>,
    timeout: Option<&Bound<'py, PyAny>>,
    columns_of: impl FnOnce(Bound<'py, Lease>) -> PyResult<Bound<'py, PyAny>>,
) -> PyResult<Option<Bound<'py, PyAny>>> {
    let (py, own) = (consumer.py(), consumer.get());
    let settings = own.settings.get(py)?;
    if own.is_busy.swap(true, Acquire) {
        return Err(queue_error(consumer, STOKER_E_STATE, "another thread is using this consumer"));
    }
    let _busy = ClearOnDrop(&own.is_busy);
    let sequence = if settings.redo {
        call_method(consumer, intern!(py, "_await_redone"), (timeout,))?.extract()?
    } else {
        Consumer::_await(consumer, timeout)?
    };
    let Some(sequence) = sequence else { return Ok(None) };
    let batch = instantiate(settings.batch_class.bind(py), &columns_of(Consumer::take_mapped(consumer)?)?)?;
    batch.setattr(intern!(py, "sequence"), sequence)?;
    Ok(Some(batch))
}

/// An array within the slot that `lease` keeps. `device` is `None` for the host.
///
/// # Safety
/// The slot holds every element.
#[inline]
unsafe fn array_in_slot<'py>(
    lease: &Bound<'py, PyAny>,
    data: *mut std::ffi::c_void,
    shape: &[i64],
    dtype: &Dtype,
    device: Option<&Py<PyString>>,
) -> PyResult<Bound<'py, PyAny>> {
    // SAFETY: `lease` keeps the elements valid.
    to_user_array(unsafe { array_over(data, shape, None, &dtype.storage, lease.clone(), false) }?, dtype, device)
}

/// Views of a slot that was just taken or, if it was the last free one, copies of them.
#[inline]
fn lend<'py>(consumer: &Bound<'py, Consumer>, views: Arrays<'py>) -> PyResult<Bound<'py, PyAny>> {
    let (py, own) = (consumer.py(), consumer.get());
    let views = PyTuple::new(py, views)?.into_any();
    if own.leases.load(Relaxed) < own.settings.get(py)?.capacity {
        return Ok(views);
    }
    call_method(consumer, intern!(py, "_copies"), (views,))
}

#[pymethods]
impl Consumer {
    #[new]
    #[pyo3(signature = (*_arguments, **_keywords))]
    fn new(_arguments: &Bound<'_, PyTuple>, _keywords: Option<&Bound<'_, PyDict>>) -> PyClassInitializer<Self> {
        PyClassInitializer::from(Handle::for_subclass()).add_subclass(Self::default())
    }

    /// Describes the queue, once the endpoint is open.
    #[pyo3(signature = (**settings))]
    fn _attach(&self, py: Python<'_>, settings: Option<Bound<'_, PyDict>>) -> PyResult<()> {
        self.settings.set(py, settings.unwrap_or_else(|| PyDict::new(py)).extract()?)
    }

    /// The next batch, or None once at the end of each epoch. Raises `Closed` after shutdown, when none is left.
    #[pyo3(signature = (timeout = None))]
    fn get<'py>(slf: &Bound<'py, Self>, timeout: Option<&Bound<'py, PyAny>>) -> PyResult<Option<Bound<'py, PyAny>>> {
        next(slf, timeout, |lease| {
            let (settings, mut views) = (slf.get().settings.get(slf.py())?, Arrays::new());
            let (columns, count) = settings.columns();
            // SAFETY: the library has just written the columns, and `lease` keeps their shapes and data valid.
            unsafe {
                for (column, device) in items(columns, count).iter().zip(&settings.column_devices) {
                    let size = [column.size as i64];
                    let is_bytes = column.dtype == STOKER_DTYPE_BYTES;
                    let shape = if is_bytes { &size } else { items(column.shape, column.rank as usize) };
                    views.push(array_in_slot(
                        &lease,
                        column.data,
                        shape,
                        arrays::dtype(column.dtype)?,
                        device.as_ref(),
                    )?);
                }
            }
            lend(slf, views)
        })
    }

    /// As `get`, with the columns that `columns_of` makes of the batch's lease.
    fn _next<'py>(
        slf: &Bound<'py, Self>,
        columns_of: &Bound<'py, PyAny>,
        timeout: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        next(slf, timeout, |lease| call_python(columns_of, (lease,)))
    }

    /// Waits for a batch to be at the front, and gives its sequence number, or None at the end of an epoch.
    #[inline]
    fn _await(slf: &Bound<'_, Self>, timeout: Option<&Bound<'_, PyAny>>) -> PyResult<Option<u64>> {
        let (py, handle, mut sequence) = (slf.py(), slf.as_super().get(), 0);
        let settings = slf.get().settings.get(py)?;
        let (columns, count) = settings.columns();
        // SAFETY: `columns` is writable for `count` arrays.
        let found = unsafe {
            Gil::keep_if(settings.is_on_host).wait(py, milliseconds(timeout)?, |slice| {
                stoker_queue_front(handle.value(), columns, count, slice, &mut sequence)
            })
        }?;
        Ok(found.then_some(sequence))
    }
}

impl Consumer {
    /// Takes the front batch, and changes the addresses in `_columns` to ones that a forked child inherits.
    #[inline]
    fn take_mapped<'py>(slf: &Bound<'py, Self>) -> PyResult<Bound<'py, Lease>> {
        let (py, own, handle) = (slf.py(), slf.get(), slf.as_super().get().value());
        let settings = own.settings.get(py)?;
        let (columns, count) = settings.columns();
        let hold = if settings.is_on_host { Handle::holding(0) } else { Handle::holding_on_device() };
        let lease = Lease::new(py, hold, &own.leases)?;
        let output = lease.as_super().get().as_output();
        // SAFETY: `columns` is writable for `count` arrays, and no other thread has the lease yet.
        match unsafe {
            Gil::keep_if(settings.is_on_host).call(py, || stoker_queue_take_mapped(handle, columns, count, output))
        } {
            STOKER_OK => Ok(lease),
            status => Err(failure(py, status)),
        }
    }
}
