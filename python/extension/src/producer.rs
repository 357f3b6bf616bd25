//! The part of `stoker.Producer` and `stoker.Slot` that runs for each batch.

use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::*};

use pyo3::exceptions::{PyIndexError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple, PyType};
use pyo3::{PyTraverseError, PyVisit};
use smallvec::{SmallVec, smallvec};

use crate::abi::*;
use crate::arrays::{self, HostArray, Shape, array_over, to_user_array};
use crate::calls::{Gil, MAX_BYTES_WITH_GIL, check, error, milliseconds};
use crate::endpoint::{Attached, queue_error};
use crate::fastcall::{Arguments, Method, add_method};
use crate::handle::Handle;
use crate::interpreter::instantiate;
use crate::library::*;

/// Stands for no reservation.
const NONE: u64 = 0;

type Columns<T> = SmallVec<[T; 4]>;

/// `python/stoker/_native.pyi` has the type of each.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Settings {
    slot_class: Py<PyType>,
    column_count: usize,
    is_on_host: bool,
    is_shared: bool,
}

/// The compiled part of `stoker.Producer`.
///
/// A new array of a slot is counted before the reservation is checked, while `close` and `commit` end the reservation
/// before they check the count. So on any threads, one of the two sees the other.
#[pyclass(module = "stoker._native", extends = Handle, frozen, subclass)]
#[derive(Default)]
pub struct Producer {
    settings: Attached<Settings>,
    /// Counts the reservations, and so gives each an identity.
    reservations: AtomicU64,
    /// The identity of the present reservation.
    reserved: AtomicU64,
    /// The number of `SlotArray`s that are alive.
    arrays: AtomicUsize,
    is_closing: AtomicBool,
}

#[inline]
fn refuse_if_writing(producer: &Bound<'_, Producer>, action: &str) -> PyResult<()> {
    if producer.get().arrays.load(SeqCst) == 0 {
        return Ok(());
    }
    let problem = "an array of the reserved slot is still alive, and would show or spoil other batches";
    Err(queue_error(producer, STOKER_E_STATE, format_args!("{problem}; `del` it before you {action}")))
}

fn sequence_number(given: &Bound<'_, PyAny>) -> PyResult<u64> {
    if given.lt(0)? || given.gt(i64::MAX)? {
        let message = format!("sequence must be from 0 to {}, not {given}", i64::MAX);
        return Err(error(given.py(), STOKER_E_ARGUMENT, message));
    }
    given.extract()
}

#[pymethods]
impl Producer {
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

    /// Takes the next sequence number, or the one given, with its slot to fill in place.
    #[pyo3(signature = (sequence = None, *, timeout = None))]
    fn reserve<'py>(
        slf: &Bound<'py, Self>,
        sequence: Option<&Bound<'py, PyAny>>,
        timeout: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, Slot>> {
        let (py, own, handle) = (slf.py(), slf.get(), slf.as_super().get());
        let (settings, wanted) = (own.settings.get(py)?, sequence.map(sequence_number).transpose()?);
        refuse_if_writing(slf, "reserve another")?;
        let slot = instantiate(settings.slot_class.bind(py), slf)?.cast_into::<Slot>()?;
        let (count, mut sequence) = (settings.column_count, wanted.unwrap_or(0));
        let mut columns: Columns<_> = smallvec![stoker_array::default(); count];
        // SAFETY: `columns` is writable for `count` arrays.
        unsafe {
            Gil::keep_if(settings.is_on_host).wait(py, milliseconds(timeout)?, |slice| match wanted {
                None => stoker_queue_reserve(handle.value(), columns.as_mut_ptr(), count, slice, &mut sequence),
                Some(wanted) => stoker_queue_reserve_at(handle.value(), columns.as_mut_ptr(), count, slice, wanted),
            })
        }?;
        let identity = own.reservations.fetch_add(1, Relaxed) + 1;
        let memory = columns.iter().map(|column| (column.data.expose_provenance(), column.size)).collect();
        let contents = Mutex::new(smallvec![Contents::default(); count]);
        slot.get().reservation.set(py, Reservation { identity, sequence, memory, contents })?;
        own.reserved.store(identity, SeqCst);
        Ok(slot)
    }

    fn _end_reservation(&self) {
        self.reserved.store(NONE, SeqCst);
    }

    /// Closes this endpoint, once no array of a reserved slot is left. The queue stays open for the others.
    fn close(slf: &Bound<'_, Self>) {
        slf.get().is_closing.store(true, SeqCst);
        if slf.get().arrays.load(SeqCst) == 0 {
            slf.as_super().get().close(slf.py());
        }
    }
}

struct Push;

impl Method for Push {
    const NAME: &'static CStr = c"push";
    const DOC: &'static CStr = c"push($self, /, *columns, last=False, timeout=None)
--

Copies a batch into the next slot. A column is bytes, text, or an array that has DLPack.";

    #[inline]
    fn call<'py>(arguments: Arguments<'_, 'py>) -> PyResult<Bound<'py, PyAny>> {
        let (py, producer) = (arguments.receiver.py(), arguments.receiver.cast::<Producer>()?);
        let (mut flags, mut timeout) = (0, None);
        for (name, value) in arguments.keywords() {
            match name.cast::<PyString>()?.to_str()? {
                "last" => flags = STOKER_BATCH_LAST * u32::from(value.is_truthy()?),
                "timeout" => timeout = Some(value).filter(|timeout| !timeout.is_none()),
                name => {
                    let message = format!("Producer.push() got an unexpected keyword argument '{name}'");
                    return Err(PyTypeError::new_err(message));
                }
            }
        }
        let mut sources = Columns::new();
        for column in arguments.positional {
            sources.push(HostArray::new(column)?);
        }
        let columns: Columns<_> = sources.iter().map(HostArray::raw).collect();
        let is_small = sources.iter().map(|source| source.size).sum::<usize>() <= MAX_BYTES_WITH_GIL;
        let gil = Gil::keep_if(is_small && producer.get().settings.get(py)?.is_on_host);
        let handle = producer.as_super().get();
        // SAFETY: `sources` keeps the columns' data and shapes alive.
        unsafe {
            gil.wait(py, milliseconds(timeout)?, |slice| {
                stoker_queue_push(handle.value(), columns.as_ptr(), columns.len(), flags, slice)
            })
        }?;
        Ok(py.None().into_bound(py))
    }
}

/// The base of an array of a reserved slot. It keeps the producer open.
#[pyclass(module = "stoker._native", frozen)]
struct SlotArray {
    producer: Py<Producer>,
    /// For shared or pinned memory, which a forked child does not inherit.
    copy_on_fork: Handle,
}

impl SlotArray {
    #[inline]
    fn new(producer: &Bound<'_, Producer>) -> Self {
        producer.get().arrays.fetch_add(1, SeqCst);
        Self { producer: producer.clone().unbind(), copy_on_fork: Handle::holding(0) }
    }
}

impl Drop for SlotArray {
    #[inline]
    fn drop(&mut self) {
        self.copy_on_fork = Handle::holding(0);
        let producer = self.producer.get();
        if producer.arrays.fetch_sub(1, SeqCst) == 1 && producer.is_closing.load(SeqCst) {
            // SAFETY: it is dropped by a method or with its object, so on an attached thread.
            let py = unsafe { Python::assume_attached() };
            self.producer.bind(py).as_super().get().close(py);
        }
    }
}

/// What `Slot.array` has said that a column holds.
#[derive(Clone, Default)]
struct Contents {
    size: usize,
    shape: Shape,
    dtype: u32,
}

struct Reservation {
    identity: u64,
    sequence: u64,
    /// Each column's address and size.
    memory: Columns<(usize, usize)>,
    contents: Mutex<Columns<Contents>>,
}

/// The compiled part of `stoker.Slot`.
#[pyclass(module = "stoker._native", frozen, subclass)]
pub struct Slot {
    producer: Option<Py<Producer>>,
    reservation: Attached<Reservation>,
    is_last: AtomicBool,
}

impl Slot {
    #[inline]
    fn parts<'a, 'py>(&'a self, py: Python<'py>) -> PyResult<(&'a Bound<'py, Producer>, &'a Reservation)> {
        let unmade = || PyTypeError::new_err("a stoker.Slot comes from a Producer's reserve");
        Ok((self.producer.as_ref().ok_or_else(unmade)?.bind(py), self.reservation.get(py)?))
    }

    #[inline]
    fn check_reserved(&self, py: Python<'_>) -> PyResult<()> {
        let (producer, Reservation { sequence, .. }) = self.parts(py)?;
        if producer.get().is_closing.load(SeqCst) {
            return Err(queue_error(producer, STOKER_E_HANDLE, "the producer has been closed"));
        }
        if !self._is_reserved(py)? {
            return Err(queue_error(
                producer,
                STOKER_E_STATE,
                format_args!("sequence {sequence} is no longer reserved"),
            ));
        }
        Ok(())
    }

    fn publish(&self, py: Python<'_>, flags: u32) -> PyResult<()> {
        let (producer, reservation) = self.parts(py)?;
        let gil = Gil::keep_if(producer.get().settings.get(py)?.is_on_host);
        let keep_reserved = || producer.get().reserved.store(reservation.identity, SeqCst);
        self.check_reserved(py)?;
        producer.get()._end_reservation();
        refuse_if_writing(producer, "commit").inspect_err(|_| keep_reserved())?;
        let contents = reservation.contents.lock().expect("nothing panics under the lock").clone();
        let describe = |Contents { size, shape, dtype }: &Contents| {
            let rank = if *dtype == STOKER_DTYPE_BYTES { 0 } else { shape.len() as u32 };
            stoker_array { data: null_mut(), size: *size, shape: shape.as_ptr(), rank, dtype: *dtype }
        };
        let columns: Columns<_> = contents.iter().map(describe).collect();
        let flags = flags | (STOKER_BATCH_LAST * u32::from(self.last()));
        let handle = producer.as_super().get().value();
        // SAFETY: `contents` keeps the columns' shapes alive.
        let status = unsafe { gil.call(py, || stoker_queue_commit(handle, columns.as_ptr(), columns.len(), flags)) };
        if status < 0 {
            keep_reserved();
        }
        check(py, status).map(drop)
    }
}

#[pymethods]
impl Slot {
    #[new]
    #[pyo3(signature = (*arguments, **_keywords))]
    fn new(arguments: &Bound<'_, PyTuple>, _keywords: Option<&Bound<'_, PyDict>>) -> Self {
        let producer = arguments.iter().next().and_then(|first| Some(first.cast_into().ok()?.unbind()));
        Self { producer, reservation: Attached::default(), is_last: AtomicBool::new(false) }
    }

    // Only the producer's attributes can lead back to a slot, and the collector clears those.
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.producer)
    }

    #[getter]
    fn _producer<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, Producer>> {
        Ok(self.parts(py)?.0.clone())
    }

    /// The number of the batch that belongs in this slot.
    #[getter]
    fn sequence(&self, py: Python<'_>) -> PyResult<u64> {
        Ok(self.parts(py)?.1.sequence)
    }

    /// Set it if this batch ends an epoch.
    #[getter]
    fn last(&self) -> bool {
        self.is_last.load(Relaxed)
    }

    #[setter]
    fn set_last(&self, last: &Bound<'_, PyAny>) -> PyResult<()> {
        self.is_last.store(last.is_truthy()?, Relaxed);
        Ok(())
    }

    #[inline]
    fn _is_reserved(&self, py: Python<'_>) -> PyResult<bool> {
        let (producer, reservation) = self.parts(py)?;
        Ok(producer.get().reserved.load(SeqCst) == reservation.identity)
    }

    /// Says what a column holds, and gives it to be filled. It must be gone by the commit.
    fn array<'py>(
        &self,
        column: isize,
        shape: &Bound<'py, PyAny>,
        dtype: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = shape.py();
        let (producer, reservation) = self.parts(py)?;
        let (settings, count) = (producer.get().settings.get(py)?, reservation.memory.len());
        let index = if column < 0 { count.wrapping_add_signed(column) } else { column as usize };
        let Some(&(address, capacity)) = reservation.memory.get(index) else {
            return Err(PyIndexError::new_err(format!("there is no column {column}: the queue has {count}")));
        };
        let (dtype, shape) = (arrays::parse_dtype(dtype)?, arrays::to_shape(shape)?);
        let size = shape.iter().fold(dtype.size as u128, |size, &extent| size.saturating_mul(extent as u128));
        if size > capacity as u128 {
            let problem = format_args!("column {column} needs {size} bytes, but has {capacity}");
            return Err(queue_error(producer, STOKER_E_LIMIT, problem));
        }
        let (data, size, base) =
            (std::ptr::with_exposed_provenance_mut(address), size as usize, SlotArray::new(producer));
        self.check_reserved(py)?;
        if settings.is_shared || !settings.is_on_host {
            // SAFETY: the bytes are within the column, which stays mapped until `base` has released this hold.
            check(py, unsafe { stoker_copy_on_fork(data, size, base.copy_on_fork.as_output()) })?;
        }
        // SAFETY: the elements fit the column, and `base` keeps it from being committed or unmapped.
        let array = unsafe { array_over(data, &shape, None, &dtype.storage, Bound::new(py, base)?.into_any(), false) }?;
        reservation.contents.lock().expect("nothing panics under the lock")[index] =
            Contents { size, shape, dtype: dtype.number };
        to_user_array(array, dtype, None)
    }

    /// Publishes the batch. A column that `array` was not asked for is empty.
    fn commit(&self, py: Python<'_>) -> PyResult<()> {
        self.publish(py, 0)
    }

    /// Says that this number carries no batch.
    fn skip(&self, py: Python<'_>) -> PyResult<()> {
        self.publish(py, STOKER_BATCH_SKIP)
    }
}

pub fn init(py: Python<'_>) -> PyResult<()> {
    add_method::<Push>(&py.get_type::<Producer>())
}
