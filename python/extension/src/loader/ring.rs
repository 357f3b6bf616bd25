//! Both ends of a worker's ring: a queue whose slots have a header column and a payload column.

use std::collections::HashMap;
use std::ffi::c_void;
use std::ptr::{copy_nonoverlapping, null, null_mut, with_exposed_provenance_mut};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList, PyTuple};

use super::backoff::Backoff;
use crate::abi::*;
use crate::arrays::{Dtype, HostArray, Shape, array_over, dtype, items, to_shape};
use crate::calls::{check, error};
use crate::consumer::Lease;
use crate::handle::Handle;
use crate::interpreter::{call_method, detached};
use crate::library::*;
use crate::log::flush_log;

/// An array up to this size is copied out: that is as fast as a view, and labels that are kept then hold no slot.
const MAX_COPIED_BYTES: usize = 16 << 10;
/// New parts of a slot of at least this size get their pages in one system call, which is faster than a fault for each.
const MIN_POPULATED_BYTES: usize = 256 << 10;

const NO_COLUMN: stoker_array = stoker_array { data: null_mut(), size: 0, shape: null(), rank: 0, dtype: 0 };

#[derive(Clone, Copy)]
struct Column {
    address: usize,
    size: usize,
}

impl Column {
    fn at(self, offset: usize) -> *mut c_void {
        with_exposed_provenance_mut(self.address + offset)
    }
}

#[derive(Clone, Copy)]
struct Slot {
    header: Column,
    payload: Column,
}

impl Slot {
    fn of(columns: [stoker_array; 2]) -> Self {
        let [header, payload] = columns.map(|raw| Column { address: raw.data.expose_provenance(), size: raw.size });
        Self { header, payload }
    }
}

/// An endpoint, and the slot that it is reading or writing. One thread at a time uses it.
struct Endpoint {
    handle: Py<Handle>,
    slot: Mutex<Option<Slot>>,
    backoff: Mutex<Backoff>,
}

type Acquire = unsafe fn(stoker_handle, *mut stoker_array, usize, i64, *mut u64) -> stoker_status;

impl Endpoint {
    fn new(handle: Py<Handle>) -> Self {
        Self { handle, slot: Mutex::new(None), backoff: Mutex::default() }
    }

    fn value(&self) -> stoker_handle {
        self.handle.get().value()
    }

    fn set_slot(&self, slot: Option<Slot>) {
        *self.slot.lock().unwrap() = slot;
    }

    fn slot(&self, py: Python<'_>) -> PyResult<Slot> {
        let slot = self.slot.lock().unwrap().filter(|_| self.value() != 0);
        slot.ok_or_else(|| error(py, STOKER_E_STATE, "the loader's ring has no current slot"))
    }

    /// Gets a slot unless it has one. It releases the GIL only if it has to wait.
    fn acquire(&self, py: Python<'_>, acquire: Acquire, milliseconds: i64) -> stoker_status {
        if self.slot.lock().unwrap().is_some() {
            return STOKER_OK;
        }
        let mut columns = [NO_COLUMN; 2];
        // SAFETY: `columns` is writable, and the library checks the handle.
        let mut attempt = |time| unsafe { acquire(self.value(), columns.as_mut_ptr(), 2, time, null_mut()) };
        let mut status = attempt(0);
        if status == STOKER_TIMEOUT && milliseconds != 0 {
            // The library's own wait spins before it yields, so one yield comes first.
            let wait = || self.backoff.lock().unwrap().wait(|| true, || attempt(milliseconds));
            // SAFETY: `wait` uses no Python object.
            status = unsafe { detached(py, wait) };
        }
        self.set_slot((status == STOKER_OK).then(|| Slot::of(columns)));
        status
    }
}

/// Where an array lies in the payload. It is read from the package's `ArraySpec`.
struct ArraySpec {
    offset: usize,
    size: usize,
    shape: Shape,
    dtype: &'static Dtype,
}

impl ArraySpec {
    /// Fails unless the array is within the payload.
    fn read(spec: &Bound<'_, PyAny>, payload: Column) -> PyResult<Self> {
        let spec = spec.cast::<PyTuple>()?;
        let (offset, size): (usize, usize) = (spec.get_item(0)?.extract()?, spec.get_item(1)?.extract()?);
        let shape = to_shape(&spec.get_item(2)?)?;
        let dtype = dtype(spec.get_item(3)?.extract()?)?;
        let needed = shape.iter().fold(dtype.size, |size, &extent| size.saturating_mul(extent as usize));
        if needed != size || offset.saturating_add(size) > payload.size {
            return Err(PyValueError::new_err(format!("the array {spec} is not within its slot")));
        }
        Ok(Self { offset, size, shape, dtype })
    }

    /// # Safety
    /// `payload` is the one that the spec was checked against, or another mapping of it, and `owner` keeps it valid.
    unsafe fn view<'py>(&self, payload: Column, owner: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        // SAFETY: the array is within the payload.
        unsafe { array_over(payload.at(self.offset), &self.shape, None, &self.dtype.storage, owner.clone(), false) }
    }

    /// # Safety
    /// As for `view`, while this runs.
    unsafe fn copy<'py>(&self, py: Python<'py>, payload: Column) -> PyResult<Bound<'py, PyAny>> {
        // SAFETY: an array without an address gets memory of its own.
        let array =
            unsafe { array_over(null_mut(), &self.shape, None, &self.dtype.storage, py.None().into_bound(py), false) }?;
        let data = HostArray::new(&array)?.data;
        // SAFETY: both have `size` bytes, and no other thread has the new array.
        let copy = || unsafe { copy_nonoverlapping(payload.at(self.offset).cast::<u8>(), data.cast(), self.size) };
        if self.size <= MAX_COPIED_BYTES {
            copy()
        } else {
            // SAFETY: `array` keeps its memory alive.
            unsafe { detached(py, copy) }
        }
        Ok(array)
    }
}

/// The end in the user's process.
#[pyclass(module = "stoker._native", frozen)]
pub struct RingReader {
    consumer: Endpoint,
    capacity: usize,
    leases: Arc<AtomicUsize>,
}

#[pymethods]
impl RingReader {
    #[new]
    fn new(consumer: Py<Handle>, capacity: usize) -> Self {
        Self { consumer: Endpoint::new(consumer), capacity, leases: Arc::default() }
    }

    /// Whether a reply is at the front, or comes within the time.
    fn wait(&self, py: Python<'_>, milliseconds: i64) -> PyResult<bool> {
        match self.consumer.acquire(py, stoker_queue_front, milliseconds) {
            STOKER_OK => Ok(true),
            STOKER_TIMEOUT => flush_log(py).map(|()| false),
            status => check(py, status),
        }
    }

    /// A copy of the front reply's header.
    fn header<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        let header = self.consumer.slot(py)?.header;
        // SAFETY: the slot stays at the front until this thread pops it.
        Ok(PyBytes::new(py, unsafe { items(header.at(0).cast(), header.size) }))
    }

    /// The bytes that the front reply uses in each column.
    fn sizes(&self, py: Python<'_>) -> PyResult<(usize, usize)> {
        self.consumer.slot(py).map(|slot| (slot.header.size, slot.payload.size))
    }

    /// Views of the front reply's arrays, which must not be read after `pop`.
    fn peek<'py>(slf: &Bound<'py, Self>, specs: &Bound<'py, PyList>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let payload = slf.get().consumer.slot(slf.py())?.payload;
        // SAFETY: the ring stays mapped for as long as its consumer is open.
        specs.iter().map(|spec| unsafe { ArraySpec::read(&spec, payload)?.view(payload, slf) }).collect()
    }

    /// Gives the front slot back to the worker.
    fn pop(&self, py: Python<'_>) -> PyResult<()> {
        self.consumer.set_slot(None);
        // SAFETY: the library checks every handle.
        match unsafe { stoker_queue_pop(self.consumer.value()) } {
            STOKER_OK => Ok(()),
            status => check(py, status).map(drop),
        }
    }

    /// Removes the front reply, and returns its arrays. Large ones view the slot, unless it is the last that is free.
    fn take<'py>(&self, py: Python<'py>, specs: &Bound<'py, PyList>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let payload = self.consumer.slot(py)?.payload;
        let specs = specs.iter().map(|spec| ArraySpec::read(&spec, payload)).collect::<PyResult<Vec<_>>>()?;
        let is_large = |spec: &ArraySpec| spec.size > MAX_COPIED_BYTES;
        if !specs.iter().any(is_large) || self.leases.load(Relaxed) + 1 >= self.capacity {
            // SAFETY: the slot is still at the front.
            let copies = specs.iter().map(|spec| unsafe { spec.copy(py, payload) }).collect();
            return self.pop(py).and(copies);
        }
        let (lease, payload) = self.lease(py)?;
        // SAFETY: the lease keeps this mapping of the payload.
        let array = |spec| unsafe { if is_large(spec) { spec.view(payload, &lease) } else { spec.copy(py, payload) } };
        specs.iter().map(array).collect()
    }
}

impl RingReader {
    /// Takes the front slot. Its payload gets an address that a forked child inherits.
    fn lease<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, Lease>, Column)> {
        let lease = Lease::new(py, Handle::holding(0), &self.leases)?;
        let (mut columns, hold) = ([NO_COLUMN; 2], lease.as_super().get().as_output());
        self.consumer.set_slot(None);
        // SAFETY: both outputs are writable.
        check(py, unsafe { stoker_queue_take_mapped(self.consumer.value(), columns.as_mut_ptr(), 2, hold) })?;
        Ok((lease, Slot::of(columns).payload))
    }
}

/// The worker's end. Its methods return the library's status.
#[pyclass(module = "stoker._native", frozen)]
pub struct RingWriter {
    producer: Endpoint,
    /// How many bytes of each large payload have been used, by its address.
    populated: Mutex<HashMap<usize, usize>>,
}

impl RingWriter {
    /// If the system refuses, the pages come when they are written.
    fn populate(&self, payload: Column, size: usize) {
        if size < MIN_POPULATED_BYTES {
            return;
        }
        let mut populated = self.populated.lock().unwrap();
        let done = populated.entry(payload.address).or_default();
        if size >= *done + MIN_POPULATED_BYTES {
            // SAFETY: the range starts at the page of one of the payload's bytes, and no byte is changed.
            unsafe {
                let before = (payload.address + *done) % libc::sysconf(libc::_SC_PAGESIZE) as usize;
                libc::madvise(payload.at(*done).byte_sub(before), before + size - *done, libc::MADV_POPULATE_WRITE);
            }
        }
        *done = size.max(*done);
    }
}

#[pymethods]
impl RingWriter {
    #[new]
    fn new(producer: Py<Handle>) -> Self {
        Self { producer: Endpoint::new(producer), populated: Mutex::default() }
    }

    /// A slot stays reserved until a reply has been written to it.
    fn reserve(&self, py: Python<'_>, milliseconds: i64) -> stoker_status {
        self.producer.acquire(py, stoker_queue_reserve, milliseconds)
    }

    /// Has each leaf write its array to the reserved slot, and commits that. If a leaf raises, nothing is sent.
    fn write(
        slf: &Bound<'_, Self>,
        header: &[u8],
        leaves: &Bound<'_, PyAny>,
        specs: &Bound<'_, PyAny>,
        size: usize,
    ) -> PyResult<stoker_status> {
        let (py, producer) = (slf.py(), &slf.get().producer);
        let slot = producer.slot(py)?;
        if header.len() > slot.header.size || size > slot.payload.size {
            return Err(PyValueError::new_err("the reply is larger than its slot"));
        }
        slf.get().populate(slot.payload, size);
        for (leaf, spec) in leaves.try_iter()?.zip(specs.try_iter()?) {
            let spec = ArraySpec::read(&spec?, slot.payload)?;
            // SAFETY: the ring stays mapped for as long as its producer is open.
            call_method(&leaf?, intern!(py, "write"), (unsafe { spec.view(slot.payload, slf) }?,))?;
        }
        let columns = [header.len(), size].map(|size| stoker_array { size, ..NO_COLUMN });
        producer.set_slot(None);
        // SAFETY: the slot is reserved, and its header column has room.
        unsafe {
            copy_nonoverlapping(header.as_ptr(), slot.header.at(0).cast(), header.len());
            Ok(stoker_queue_commit(producer.value(), columns.as_ptr(), 2, 0))
        }
    }
}
