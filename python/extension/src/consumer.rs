//! The part of `stoker.Consumer` that runs for each batch.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple, PyType};
use smallvec::{SmallVec, smallvec};

use crate::abi::*;
use crate::arrays::{self, array_over, items, to_user_array};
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
    /// For each column its device, or `None` if it is on the host.
    column_devices: Vec<Option<Py<PyString>>>,
    is_on_host: bool,
    redo: bool,
    capacity: usize,
}

type Columns = SmallVec<[stoker_array; 4]>;

impl Settings {
    /// Space for the library to describe a batch in.
    #[inline]
    fn columns(&self) -> Columns {
        smallvec![stoker_array::default(); self.column_devices.len()]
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
    /// Set while a thread gets a batch, which takes two calls.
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

/// Takes the front batch, and describes its columns at addresses that a forked child inherits.
#[inline]
fn take<'py>(consumer: &Bound<'py, Consumer>, columns: &mut Columns) -> PyResult<Bound<'py, Lease>> {
    let (py, own, handle) = (consumer.py(), consumer.get(), consumer.as_super().get().value());
    let is_on_host = own.settings.get(py)?.is_on_host;
    let hold = if is_on_host { Handle::holding(0) } else { Handle::holding_on_device() };
    let lease = Lease::new(py, hold, &own.leases)?;
    let (count, output) = (columns.len(), lease.as_super().get().as_output());
    // SAFETY: `columns` is writable for `count` arrays, and no other thread has the lease yet.
    let status = unsafe {
        Gil::keep_if(is_on_host).call(py, || stoker_queue_take_mapped(handle, columns.as_mut_ptr(), count, output))
    };
    if status == STOKER_OK { Ok(lease) } else { Err(failure(py, status)) }
}

/// Waits for a batch and takes it. `columns_of` makes a tuple or a list of its columns.
#[inline]
fn next<'py>(
    consumer: &Bound<'py, Consumer>,
    timeout: Option<&Bound<'py, PyAny>>,
    columns_of: impl FnOnce(Bound<'py, Lease>, &[stoker_array]) -> PyResult<Bound<'py, PyAny>>,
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
    let mut columns = settings.columns();
    let lease = take(consumer, &mut columns)?;
    let batch = instantiate(settings.batch_class.bind(py), &columns_of(lease, &columns)?)?;
    batch.setattr(intern!(py, "sequence"), sequence)?;
    Ok(Some(batch))
}

/// A view of a column. `device` is `None` for the host.
///
/// # Safety
/// `lease` keeps the column's shape and data valid.
#[inline]
unsafe fn view<'py>(
    column: &stoker_array,
    device: Option<&Py<PyString>>,
    lease: &Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    let (dtype, size) = (arrays::dtype(column.dtype)?, [column.size as i64]);
    // SAFETY: the library has checked that the shape and the type fit the data.
    let storage = unsafe {
        let shape = if column.dtype == STOKER_DTYPE_BYTES { &size } else { items(column.shape, column.rank as usize) };
        array_over(column.data, shape, None, &dtype.storage, lease.clone(), false)
    };
    to_user_array(storage?, dtype, device)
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
        next(slf, timeout, |lease, columns| {
            let (py, own, mut views) = (slf.py(), slf.get(), SmallVec::<[_; 4]>::new());
            let settings = own.settings.get(py)?;
            for (column, device) in columns.iter().zip(&settings.column_devices) {
                // SAFETY: the columns are those of the lease's batch.
                views.push(unsafe { view(column, device.as_ref(), &lease) }?);
            }
            let views = PyTuple::new(py, views)?.into_any();
            let is_last_slot = own.leases.load(Relaxed) >= settings.capacity;
            if is_last_slot { call_method(slf, intern!(py, "_copies"), (views,)) } else { Ok(views) }
        })
    }

    /// As `get`, with the columns that `columns_of` makes of the batch's lease.
    fn _next<'py>(
        slf: &Bound<'py, Self>,
        columns_of: &Bound<'py, PyAny>,
        timeout: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        next(slf, timeout, |lease, _| call_python(columns_of, (lease,)))
    }

    /// Waits for a batch to be at the front, and gives its sequence number, or None at the end of an epoch.
    #[inline]
    fn _await(slf: &Bound<'_, Self>, timeout: Option<&Bound<'_, PyAny>>) -> PyResult<Option<u64>> {
        let (py, handle, mut sequence) = (slf.py(), slf.as_super().get(), 0);
        let settings = slf.get().settings.get(py)?;
        let mut columns = settings.columns();
        // SAFETY: `columns` is writable for that many arrays.
        let found = unsafe {
            Gil::keep_if(settings.is_on_host).wait(py, milliseconds(timeout)?, |slice| {
                stoker_queue_front(handle.value(), columns.as_mut_ptr(), columns.len(), slice, &mut sequence)
            })
        }?;
        Ok(found.then_some(sequence))
    }
}
