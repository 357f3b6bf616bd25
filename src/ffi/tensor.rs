//! Tensors, for C.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;
use std::ops::Deref;
use std::ptr::NonNull;

use once_cell::race::OnceBox;
use smallvec::SmallVec;

use super::arguments::{items, known_flags, output, outputs, release_callback, sized, timeout, write_sized};
use super::channel::ChannelObject;
use super::device::{id_of, open_device};
use super::dtype::read_quantization;
use super::guard::guard;
use super::handles::{self, Borrowed, Kind, Object, Typed, Vacancy};
use super::hold::Hold;
use super::stream::optional_stream;
use crate::abi::{
    STOKER_TENSOR_SCALAR, stoker_array, stoker_channel, stoker_handle, stoker_release_fn, stoker_status, stoker_stream,
    stoker_tensor, stoker_tensor_options, stoker_tensor_properties,
};
use crate::array::Array;
use crate::device::Wait;
use crate::dtype::Dtype;
use crate::error::{Result, bail};
use crate::interpreter::eager::{Conversion, Tensor};
use crate::queue::{HeldBatch, MappedBatch, TakenBatch};
use crate::sys::Interrupt;

pub(super) struct TensorObject {
    pub(super) tensor: Tensor,
    /// The copies that have been shown, or that a call which timed out began.
    on_host: OnceBox<Tensor>,
    on_device: OnceBox<Tensor>,
    exportable: OnceBox<Tensor>,
    released: Interrupt,
}

impl TensorObject {
    #[inline]
    pub(super) fn new(tensor: Tensor) -> Self {
        let (on_host, on_device, exportable, released) = Default::default();
        Self { tensor, on_host, on_device, exportable, released }
    }

    #[inline]
    fn wait(&self, timeout_ms: i64) -> Result<Wait<'_>> {
        Ok(Wait::new(timeout(timeout_ms)?).with_interrupt(&self.released))
    }
}

impl Object for TensorObject {
    fn describe(&self) -> serde_json::Value {
        self.tensor.describe()
    }

    #[inline]
    fn released(&self) {
        self.released.raise_for_pollers();
    }
}

// SAFETY: no other type has this kind.
unsafe impl Typed for TensorObject {
    const KIND: Kind = Kind::Tensor;
}

/// Looks up a tensor, or nothing for 0.
#[inline]
pub(super) fn optional_tensor(handle: stoker_tensor) -> Result<Option<Borrowed<TensorObject>>> {
    (handle != 0).then(|| handles::borrow(handle)).transpose()
}

/// Looks up some tensors for the length of a call.
pub(super) fn with_tensors<R>(tensors: &[stoker_tensor], call: impl FnOnce(&[&Tensor]) -> Result<R>) -> Result<R> {
    let pinned = tensors.iter().map(|&tensor| handles::borrow::<TensorObject>(tensor)).collect::<Result<Vec<_>>>()?;
    call(&Vec::from_iter(pinned.iter().map(|object| &object.tensor)))
}

/// Writes a handle for each tensor that `make` gives, or none. The handles are made sure of first.
#[inline]
pub(super) fn return_tensors<T: IntoIterator<Item = Tensor>>(
    places: &mut [MaybeUninit<stoker_tensor>],
    make: impl FnOnce() -> Result<T>,
) -> Result<()> {
    let mut vacancies = SmallVec::<[Vacancy; 2]>::new();
    for _ in 0..places.len() {
        vacancies.push(Vacancy::new()?);
    }
    for (place, tensor) in places.iter_mut().zip(make()?) {
        place.write(vacancies.pop().expect("there is one for each place").fill(TensorObject::new(tensor)));
    }
    Ok(())
}

/// The end of every export that makes one tensor on a channel.
unsafe fn return_tensor(
    channel: stoker_channel,
    tensor: *mut stoker_tensor,
    make: impl FnOnce(&ChannelObject) -> Result<Tensor>,
) -> stoker_status {
    guard(|| {
        let channel = handles::borrow::<ChannelObject>(channel)?;
        // SAFETY: the caller's pointer is NULL or writable.
        return_tensors(unsafe { outputs(tensor, 1, "tensor") }?, || Ok([make(&channel)?]))
    })
}

unsafe fn array<'a>(pointer: *const stoker_array, what: &str) -> Result<Array<'a>> {
    // SAFETY: the caller's pointer is NULL or valid, and so is the array.
    Ok(unsafe { Array::from_raw(items(pointer, 1, what)?) }[0])
}

/// Makes a tensor on the channel's device from a copy of an array in host memory, which may be reused at once.
///
/// Plain bytes become `uint8`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_tensor_put(
    channel: stoker_channel,
    host: *const stoker_array,
    tensor: *mut stoker_tensor,
) -> stoker_status {
    // SAFETY: the caller's pointers are NULL or valid.
    unsafe { stoker_tensor_put_as(channel, host, std::ptr::null(), tensor) }
}

/// As `stoker_tensor_put`, with another device or dtype, a quantisation, or as a scalar. `options` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_tensor_put_as(
    channel: stoker_channel,
    host: *const stoker_array,
    options: *const stoker_tensor_options,
    tensor: *mut stoker_tensor,
) -> stoker_status {
    // SAFETY: the caller's pointers are NULL or valid.
    unsafe {
        return_tensor(channel, tensor, |channel| {
            let (host, mut conversion) = (array(host, "host")?, Conversion::default());
            if !options.is_null() {
                let options = sized(options, "options")?;
                known_flags(options.flags, STOKER_TENSOR_SCALAR, "options->flags")?;
                conversion.is_scalar = options.flags & STOKER_TENSOR_SCALAR != 0;
                conversion.dtype = (options.dtype != 0).then(|| Dtype::from_number(options.dtype)).transpose()?;
                conversion.quantization = read_quantization(options.quantization, "options->quantization")?;
                conversion.device = (!options.device.is_null()).then(|| open_device(options.device)).transpose()?;
            }
            channel.object.put_within(host, &conversion, &channel.usual_wait())
        })
    }
}

/// Makes a tensor that reads an array where it lies, on `device`, without a copy. NULL is the CPU.
///
/// The elements must be there by now, aligned for their type, and must not change until `release` is called. That is
/// after the last tensor and operator that use them, on any thread. Stoker never writes them. `release` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_tensor_borrow(
    channel: stoker_channel,
    device: *const c_char,
    data: *const stoker_array,
    release: stoker_release_fn,
    user: *mut c_void,
    tensor: *mut stoker_tensor,
) -> stoker_status {
    // SAFETY: the caller's pointers are NULL or valid, and it keeps the elements as it is told to.
    unsafe {
        return_tensor(channel, tensor, |channel| {
            let data = array(data, "data")?;
            let device = open_device(if device.is_null() { c"cpu0".as_ptr() } else { device })?;
            channel.object.borrow(data, &device, release_callback(release, user))
        })
    }
}

/// A hold that keeps a `MappedBatch`.
struct MappedHold(Borrowed<Hold>);

impl Deref for MappedHold {
    type Target = MappedBatch;

    fn deref(&self) -> &MappedBatch {
        self.0.get().expect("it was checked when it was borrowed")
    }
}

/// Makes a tensor of each of the `count` columns of a batch from `stoker_queue_take` or `_take_mapped`, without a copy.
///
/// They are on the queue's device, or on the CPU for a column that stays on the host. `batch` may be released at once:
/// the slot is free when it, the tensors and the operators that use them have all gone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_tensor_from_batch(
    channel: stoker_channel,
    batch: stoker_handle,
    tensors: *mut stoker_tensor,
    count: usize,
) -> stoker_status {
    guard(|| {
        let channel = handles::borrow::<ChannelObject>(channel)?;
        let hold = handles::is::<Hold>(batch).then(|| handles::borrow::<Hold>(batch)).transpose()?;
        // SAFETY: the caller's pointer is NULL or writable for `count` tensors.
        unsafe {
            match hold.filter(|hold| hold.get::<MappedBatch>().is_some()).map(MappedHold) {
                Some(mapped) => mapped.check_process().and_then(|()| adopt_batch(&channel, mapped, tensors, count)),
                None => adopt_batch(&channel, handles::borrow::<HeldBatch>(batch)?, tensors, count),
            }
        }
    })
}

unsafe fn adopt_batch(
    channel: &ChannelObject,
    batch: impl Deref<Target: TakenBatch> + Send + Sync + 'static,
    tensors: *mut stoker_tensor,
    count: usize,
) -> Result<()> {
    let columns = batch.batch().raw_columns().len();
    if count != columns {
        bail!(Argument, "count is {count}, but the batch has {columns} columns");
    }
    // SAFETY: the caller's pointer is NULL or writable for `count` tensors.
    return_tensors(unsafe { outputs(tensors, count, "tensors") }?, || channel.object.adopt_batch(batch))
}

/// Makes a tensor that reads a DLPack 1.x `DLManagedTensorVersioned`, with any strides, without a copy.
///
/// On success, and only then, Stoker takes `managed` over and calls its deleter after the last use. The elements are
/// those that the work queued on `stream` so far writes, or with 0 are there by now. They must not change afterwards.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_tensor_from_dlpack(
    channel: stoker_channel,
    managed: *mut c_void,
    stream: stoker_stream,
    tensor: *mut stoker_tensor,
) -> stoker_status {
    // SAFETY: the caller's pointers are NULL or valid.
    unsafe {
        return_tensor(channel, tensor, |channel| {
            items(managed.cast::<u64>(), 1, "managed")?;
            let (managed, stream) = (NonNull::new_unchecked(managed), optional_stream(stream)?);
            let imported = channel.object.from_dlpack(managed, stream.as_ref(), &channel.usual_wait());
            imported.map_err(|error| error.on("cannot import the DLPack tensor"))
        })
    }
}

/// Gives a read-only `DLManagedTensorVersioned` that shares the tensor's memory until its deleter is called.
///
/// It waits as `stoker_tensor_data` does. A view keeps its strides, unless one is negative: then it is copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_tensor_to_dlpack(
    tensor: stoker_tensor,
    stream: stoker_stream,
    timeout_ms: i64,
    managed: *mut *mut c_void,
) -> stoker_status {
    guard(|| {
        // SAFETY: the caller's pointer is NULL or writable.
        let (managed, object) = (unsafe { output(managed, "managed") }?, handles::borrow::<TensorObject>(tensor)?);
        let (stream, wait) = (optional_stream(stream)?, object.wait(timeout_ms)?);
        let exportable = object.exportable.get_or_try_init(|| object.tensor.exportable().map(Box::new))?;
        managed.write(exportable.to_dlpack(stream.as_ref(), &wait)?.as_ptr());
        Ok(())
    })
}

/// Gives a new handle to the same elements on `device`, which are copied if they are on another.
///
/// It returns at once, as an operator does, and gradients go back through it. If nothing is copied, the result is the
/// same tensor, to a tape too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_tensor_to_device(
    tensor: stoker_tensor,
    device: *const c_char,
    moved: *mut stoker_tensor,
) -> stoker_status {
    guard(|| {
        let object = handles::borrow::<TensorObject>(tensor)?;
        // SAFETY: the caller's pointers are NULL or valid.
        let (place, device) = unsafe { (outputs(moved, 1, "moved")?, open_device(device)?) };
        let channel = object.tensor.channel();
        return_tensors(place, || {
            Ok([channel.move_to(&object.tensor, &device, &channel.wait().with_interrupt(&object.released))?])
        })
    })
}

/// Gives a tensor's dtype, shape and device. It never waits, and works on one that failed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_tensor_get_properties(
    tensor: stoker_tensor,
    properties: *mut stoker_tensor_properties,
) -> stoker_status {
    guard(|| {
        let tensor = &handles::borrow::<TensorObject>(tensor)?.tensor;
        let (description, device) = (tensor.description(), tensor.device());
        let known = stoker_tensor_properties {
            struct_size: 0,
            size: description.bytes(),
            shape: description.shape.as_ptr(),
            strides: tensor.strides().as_ptr(),
            rank: description.shape.len() as u32,
            dtype: description.dtype as u32,
            scale: description.quantization.map_or(0.0, |quantization| quantization.scale),
            zero_point: description.quantization.map_or(0, |quantization| quantization.zero_point),
            device: id_of(device, device.kind(), Some(device.index())),
        };
        // SAFETY: the caller's pointer is NULL or writable.
        unsafe { write_sized(properties, &known, "properties") }
    })
}

/// Waits for a tensor, and gives its dense elements in host memory. They are read-only, and live until its release.
///
/// If the operator that makes it failed, or one that it depends on, this gives that error, each time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_tensor_value(
    tensor: stoker_tensor,
    timeout_ms: i64,
    host: *mut stoker_array,
) -> stoker_status {
    guard(|| {
        // SAFETY: the caller's pointer is NULL or writable.
        let (host, object) = (unsafe { output(host, "host") }?, handles::borrow::<TensorObject>(tensor)?);
        let (tensor, wait) = (&object.tensor, object.wait(timeout_ms)?);
        let copy = || object.on_host.get_or_try_init(|| tensor.on_host().map(Box::new));
        let shown = if tensor.is_dense_on_host() { tensor } else { copy()? };
        host.write(*shown.value(&wait)?.raw());
        Ok(())
    })
}

/// Gives a tensor's dense elements in its device's memory. They are read-only, and live until its release.
///
/// With a `stream` of that device, the call waits only until the operator is queued, and the stream's later work
/// waits for the result. With 0 the call itself does. Errors are those of `stoker_tensor_value`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_tensor_data(
    tensor: stoker_tensor,
    stream: stoker_stream,
    timeout_ms: i64,
    data: *mut stoker_array,
) -> stoker_status {
    guard(|| {
        // SAFETY: the caller's pointer is NULL or writable.
        let (data, object) = (unsafe { output(data, "data") }?, handles::borrow::<TensorObject>(tensor)?);
        let (stream, wait) = (optional_stream(stream)?, object.wait(timeout_ms)?);
        let dense = object.on_device.get_or_try_init(|| object.tensor.on_device().map(Box::new))?;
        data.write(dense.data(stream.as_ref(), &wait)?);
        Ok(())
    })
}
