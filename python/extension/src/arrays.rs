//! The user's arrays as the library takes them, and NumPy's arrays over the library's memory.
//!
//! The stable ABI of Python 3.10 has no buffer protocol, so this uses the part of NumPy's C API that versions 1 and 2
//! share.

use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};

use pyo3::exceptions::PyValueError;
use pyo3::ffi::{PyObject, PyTypeObject};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes, PyDict, PyInt, PyList, PyMemoryView, PyString, PyTuple};
use smallvec::SmallVec;

use crate::abi::{STOKER_DTYPE_BYTES, stoker_array};
use crate::interpreter::{Provided, call_python};

/// The start of NumPy's `PyArrayObject_fields`. Its `npy_intp` is an `i64` on every platform that Stoker supports.
#[repr(C)]
struct ArrayObject {
    head: PyObject,
    data: *mut c_void,
    rank: c_int,
    shape: *const i64,
    strides: *const i64,
    base: *mut PyObject,
    dtype: *mut PyObject,
    flags: c_int,
}

const C_CONTIGUOUS: c_int = 0x1;
const WRITEABLE: c_int = 0x400;

/// Indices in NumPy's table of functions and types.
const ARRAY_TYPE: usize = 2;
const DTYPE_TYPE: usize = 3;
const NUMBER_TYPE: usize = 11;
const FROM_BUFFER: usize = 74;
const NEW_FROM_DESCR: usize = 94;
const SET_BASE_OBJECT: usize = 282;

type NewFromDescr = unsafe extern "C" fn(
    class: *mut PyTypeObject,
    dtype: *mut PyObject,
    rank: c_int,
    shape: *const i64,
    strides: *const i64,
    data: *mut c_void,
    flags: c_int,
    template: *mut PyObject,
) -> *mut PyObject;
type FromBuffer =
    unsafe extern "C" fn(buffer: *mut PyObject, dtype: *mut PyObject, count: i64, offset: i64) -> *mut PyObject;
type SetBaseObject = unsafe extern "C" fn(array: *mut PyObject, base: *mut PyObject) -> c_int;

pub type Shape = SmallVec<[i64; 6]>;

/// One of the library's element types.
pub struct Dtype {
    pub number: u32,
    pub name: Py<PyString>,
    pub in_numpy: bool,
    /// NumPy's type, or where it has none the unsigned integer of the same size.
    pub storage: Py<PyAny>,
    /// NumPy's `kind` of `storage`.
    pub kind: char,
    pub size: usize,
    /// The package's `Dtype`.
    pub object: Py<PyAny>,
}

struct Numpy {
    array_type: Py<PyAny>,
    dtype_type: Py<PyAny>,
    number_type: Py<PyAny>,
    new_from_descr: NewFromDescr,
    set_base_object: SetBaseObject,
    dtypes: Vec<Dtype>,
    from_buffer: FromBuffer,
    conversions: Conversions,
}

/// The package's functions for unusual inputs and outputs. `python/stoker/_native.pyi` has the type of each.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Conversions {
    /// From any source to a dense array and its `Dtype`.
    contiguous: Py<PyAny>,
    as_array: Py<PyAny>,
    parse_dtype: Py<PyAny>,
    to_shape: Py<PyAny>,
    to_user_array: Py<PyAny>,
}

static NUMPY: Provided<Numpy> = Provided::new();

/// Gives NumPy's `_ARRAY_API`, every `Dtype`, and the package's conversions.
#[pyfunction]
#[pyo3(signature = (api, dtypes, **conversions))]
pub fn connect_arrays(
    api: &Bound<'_, PyAny>,
    dtypes: Vec<Bound<'_, PyAny>>,
    conversions: Option<Bound<'_, PyDict>>,
) -> PyResult<()> {
    let py = api.py();
    let conversions = conversions.unwrap_or_else(|| PyDict::new(py)).extract()?;
    let describe = |dtype: Bound<'_, PyAny>| {
        let storage = dtype.getattr("storage")?;
        Ok(Dtype {
            number: dtype.getattr("number")?.extract()?,
            name: dtype.getattr("name")?.cast_into()?.unbind(),
            kind: storage.getattr("kind")?.extract()?,
            in_numpy: dtype.getattr("in_numpy")?.extract()?,
            size: storage.getattr("itemsize")?.extract()?,
            storage: storage.unbind(),
            object: dtype.unbind(),
        })
    };
    let dtypes = dtypes.into_iter().map(describe).collect::<PyResult<_>>()?;
    // SAFETY: the capsule holds NumPy's table, whose entries have these types.
    unsafe {
        let table = pyo3::ffi::PyCapsule_GetPointer(api.as_ptr(), null()).cast::<*mut c_void>();
        if table.is_null() {
            return Err(PyErr::fetch(py));
        }
        let class = |index| Bound::from_borrowed_ptr(py, (*table.add(index)).cast()).unbind();
        NUMPY.set(Numpy {
            array_type: class(ARRAY_TYPE),
            dtype_type: class(DTYPE_TYPE),
            number_type: class(NUMBER_TYPE),
            new_from_descr: std::mem::transmute::<*mut c_void, NewFromDescr>(*table.add(NEW_FROM_DESCR)),
            set_base_object: std::mem::transmute::<*mut c_void, SetBaseObject>(*table.add(SET_BASE_OBJECT)),
            dtypes,
            from_buffer: std::mem::transmute::<*mut c_void, FromBuffer>(*table.add(FROM_BUFFER)),
            conversions,
        });
    }
    Ok(())
}

/// The element type with this number.
#[inline]
pub fn dtype(number: u32) -> PyResult<&'static Dtype> {
    let found = NUMPY.get()?.dtypes.iter().find(|dtype| dtype.number == number);
    found.ok_or_else(|| PyValueError::new_err(format!("this package knows no dtype {number}")))
}

/// The element type that one of the package's `Dtype`s describes.
#[inline]
fn dtype_of(described: &Bound<'_, PyAny>) -> PyResult<&'static Dtype> {
    match NUMPY.get()?.dtypes.iter().find(|dtype| dtype.object.is(described)) {
        Some(found) => Ok(found),
        // It has been pickled.
        None => dtype(described.getattr(intern!(described.py(), "number"))?.extract()?),
    }
}

/// Takes one of the library's names, or a type of NumPy's or PyTorch's.
#[inline]
pub fn parse_dtype(given: &Bound<'_, PyAny>) -> PyResult<&'static Dtype> {
    dtype_of(&call_python(NUMPY.get()?.conversions.parse_dtype.bind(given.py()), (given,))?)
}

/// The items of a list or tuple of plain integers.
#[inline]
pub fn integers(given: &Bound<'_, PyAny>) -> Option<Shape> {
    let integer = |item: &Bound<'_, PyAny>| item.cast_exact::<PyInt>().ok()?.extract::<i64>().ok();
    match given.cast_exact::<PyTuple>() {
        Ok(tuple) => tuple.iter_borrowed().map(|item| integer(&item)).collect(),
        Err(_) => given.cast_exact::<PyList>().ok()?.iter().map(|item| integer(&item)).collect(),
    }
}

/// The user's extents, none of which is negative.
#[inline]
pub fn to_shape(given: &Bound<'_, PyAny>) -> PyResult<Shape> {
    match integers(given).filter(|extents| extents.iter().all(|&extent| extent >= 0)) {
        Some(shape) => Ok(shape),
        None => {
            call_python(NUMPY.get()?.conversions.to_shape.bind(given.py()), (given,))?.extract().map(Shape::from_vec)
        }
    }
}

/// `storage` itself where NumPy can represent the array, and otherwise a `stoker.Array`. `None` is the host.
#[inline]
pub fn to_user_array<'py>(
    storage: Bound<'py, PyAny>,
    dtype: &Dtype,
    device: Option<&Py<PyString>>,
) -> PyResult<Bound<'py, PyAny>> {
    let convert = NUMPY.get()?.conversions.to_user_array.bind(storage.py());
    match device {
        None if dtype.in_numpy => Ok(storage),
        None => call_python(convert, (storage, &dtype.object)),
        Some(device) => call_python(convert, (storage, &dtype.object, device)),
    }
}

/// The user's array, bytes or text as contiguous host memory, valid while this lives. Only a strided array is copied.
pub struct HostArray<'py> {
    _owner: Bound<'py, PyAny>,
    pub data: *mut c_void,
    pub size: usize,
    /// Empty for plain bytes. It is a copy, since another thread can reshape the array.
    pub shape: Shape,
    pub dtype: u32,
}

impl<'py> HostArray<'py> {
    #[inline(always)]
    pub fn new(source: &Bound<'py, PyAny>) -> PyResult<Self> {
        if let Ok(bytes) = source.cast_exact::<PyBytes>() {
            Ok(Self::of_bytes(source, bytes.as_bytes()))
        } else if let Ok(text) = source.cast_exact::<PyString>() {
            Ok(Self::of_bytes(source, text.to_str()?.as_bytes()))
        } else {
            let numpy = NUMPY.get()?;
            Self::of_plain_array(numpy, source).map_or_else(|| Self::converted(numpy, source), Ok)
        }
    }

    /// `None` unless it is a dense array of exactly NumPy's class, and of a type that the library has.
    #[inline]
    fn of_plain_array(numpy: &Numpy, array: &Bound<'py, PyAny>) -> Option<Self> {
        let fields = contiguous_fields(numpy, array)?;
        let is_its_type = |dtype: &&Dtype| {
            dtype.storage.as_ptr() == fields.dtype && dtype.in_numpy && dtype.number != STOKER_DTYPE_BYTES
        };
        Some(Self::of_array(array, fields, numpy.dtypes.iter().find(is_its_type)?))
    }

    fn converted(numpy: &Numpy, source: &Bound<'py, PyAny>) -> PyResult<Self> {
        let (py, mut source) = (source.py(), source.clone());
        if is_numpy_array(&source)? || source.is_instance(numpy.number_type.bind(py))? {
            source = call_python(numpy.conversions.as_array.bind(py), (source, py.None(), intern!(py, "C")))?;
            if let Some(plain) = Self::of_plain_array(numpy, &source) {
                return Ok(plain);
            }
        }
        if source.is_exact_instance_of::<PyMemoryView>() || source.is_exact_instance_of::<PyByteArray>() {
            let bytes = dtype(STOKER_DTYPE_BYTES)?;
            // SAFETY: the function takes the reference to the type. It returns a new array, which keeps the buffer
            // from being resized, or NULL with an exception set, as it does for a strided buffer.
            let array = unsafe {
                let array = (numpy.from_buffer)(source.as_ptr(), bytes.storage.clone_ref(py).into_ptr(), -1, 0);
                Bound::from_owned_ptr_or_err(py, array)
            };
            if let Ok(array) = &array
                && let Some(fields) = contiguous_fields(numpy, array)
            {
                return Ok(Self::of_array(array, fields, bytes));
            }
        }
        let (array, kind): (Bound<'py, PyAny>, Bound<'py, PyAny>) =
            call_python(numpy.conversions.contiguous.bind(py), (source,))?.extract()?;
        let fields = contiguous_fields(numpy, &array).ok_or_else(|| PyValueError::new_err("the array is strided"))?;
        Ok(Self::of_array(&array, fields, dtype_of(&kind)?))
    }

    #[inline]
    fn of_array(array: &Bound<'py, PyAny>, fields: &ArrayObject, dtype: &Dtype) -> Self {
        // SAFETY: an array with axes has an extent for each.
        let mut shape = Shape::from_slice(unsafe { items(fields.shape, fields.rank as usize) });
        let size = shape.iter().product::<i64>() as usize * dtype.size;
        if dtype.number == STOKER_DTYPE_BYTES {
            shape.clear();
        }
        Self { _owner: array.clone(), data: fields.data, size, shape, dtype: dtype.number }
    }

    #[inline]
    fn of_bytes(owner: &Bound<'py, PyAny>, bytes: &[u8]) -> Self {
        let (data, size) = (bytes.as_ptr().cast_mut().cast(), bytes.len());
        Self { _owner: owner.clone(), data, size, shape: Shape::new(), dtype: STOKER_DTYPE_BYTES }
    }

    /// The library's description of it, valid while `self` is not moved.
    #[inline]
    pub fn raw(&self) -> stoker_array {
        let (shape, rank) = (self.shape.as_ptr(), self.shape.len() as u32);
        stoker_array { data: self.data, size: self.size, shape, rank, dtype: self.dtype }
    }
}

/// Whether it is of exactly NumPy's class of arrays.
#[inline]
pub fn is_numpy_array(object: &Bound<'_, PyAny>) -> PyResult<bool> {
    Ok(object.get_type_ptr().cast() == NUMPY.get()?.array_type.as_ptr())
}

/// The fields of a C-contiguous array of exactly NumPy's class.
#[inline]
fn contiguous_fields<'a>(numpy: &Numpy, object: &'a Bound<'_, PyAny>) -> Option<&'a ArrayObject> {
    let is_array = object.get_type_ptr().cast() == numpy.array_type.as_ptr();
    // SAFETY: an array starts with these fields.
    is_array.then(|| unsafe { &*object.as_ptr().cast::<ArrayObject>() }).filter(|array| array.flags & C_CONTIGUOUS != 0)
}

/// A C array, whose address may be NULL if it is empty.
///
/// # Safety
/// Unless `count` is 0, `start` points to that many items, which last for `'a`.
#[inline]
pub unsafe fn items<'a, T>(start: *const T, count: usize) -> &'a [T] {
    // SAFETY: `start` points to `count` items.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, count) } }
}

/// An array over memory that `owner` keeps valid, which is dense unless it has `strides`, in bytes.
///
/// If `data` is NULL, the array has new, writable memory of its own.
///
/// # Safety
/// `dtype` is one of NumPy's, and the memory holds every element for as long as `owner` lives.
#[inline]
pub unsafe fn array_over<'py>(
    data: *mut c_void,
    shape: &[i64],
    strides: Option<&[i64]>,
    dtype: &Py<PyAny>,
    owner: Bound<'py, PyAny>,
    read_only: bool,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, numpy) = (owner.py(), NUMPY.get()?);
    let strides = strides.filter(|_| !data.is_null());
    if strides.is_some_and(|strides| strides.len() != shape.len()) {
        return Err(PyValueError::new_err("an array needs one stride for each axis"));
    }
    // SAFETY: `shape` and `strides` have an item for each axis. Both functions take the reference that they are given.
    unsafe {
        let array = (numpy.new_from_descr)(
            numpy.array_type.as_ptr().cast(),
            dtype.clone_ref(py).into_ptr(),
            shape.len() as c_int,
            shape.as_ptr(),
            strides.map_or(null(), <[i64]>::as_ptr),
            data,
            if read_only || data.is_null() { 0 } else { WRITEABLE },
            null_mut(),
        );
        let array = Bound::from_owned_ptr_or_err(py, array)?;
        if !data.is_null() && (numpy.set_base_object)(array.as_ptr(), owner.into_ptr()) != 0 {
            return Err(PyErr::fetch(py));
        }
        Ok(array)
    }
}

/// An array over memory that is valid for as long as `owner` lives. It keeps `owner` alive.
#[pyfunction]
#[pyo3(signature = (address, shape, dtype, owner, *, read_only = false, strides = None))]
pub fn view<'py>(
    address: Option<usize>,
    shape: Vec<i64>,
    dtype: &Bound<'py, PyAny>,
    owner: &Bound<'py, PyAny>,
    read_only: bool,
    strides: Option<Vec<i64>>,
) -> PyResult<Bound<'py, PyAny>> {
    let py = owner.py();
    if !dtype.is_instance(NUMPY.get()?.dtype_type.bind(py))? {
        return Err(PyValueError::new_err("a view's type is a numpy.dtype"));
    }
    // NumPy would skip an owner that is itself a view, and would let one with a buffer make the array writable.
    let base = PyTuple::new(py, [owner])?.into_any();
    let data = std::ptr::with_exposed_provenance_mut(address.unwrap_or(0));
    // SAFETY: the package passes memory that `owner` keeps valid.
    unsafe { array_over(data, &shape, strides.as_deref(), dtype.as_unbound(), base, read_only) }
}
