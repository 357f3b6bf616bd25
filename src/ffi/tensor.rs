//! Tensors, for C.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;
use std::ops::Deref;
use std::ptr::NonNull;

use once_cell::race::OnceBox;
use smallvec::SmallVec;

use super::arguments::{items, known_flags, output, outputs, release_callback, sized, timeout, write_sized};
use super::boundary::boundary;
use super::channel::ChannelObject;
use super::device::{id_of, open_device, open_likely_device};
use super::dtype::read_quantization;
use super::handles::{self, Borrowed, Kind, Object, ReservedHandle, Typed};
use super::hold::{Hold, return_text};
use super::stream::optional_stream;
use crate::abi::{
    STOKER_TENSOR_SCALAR, stoker_array, stoker_channel, stoker_handle, stoker_release_fn, stoker_status, stoker_stream,
    stoker_tensor, stoker_tensor_options, stoker_tensor_properties,
};
use crate::array::Array;
use crate::device::Wait;
use crate::dtype::Dtype;
use crate::error::{Result, bail};
use crate::interpreter::eager::{Channel, PutOptions, Tensor};
use crate::interpreter::format::format;
use crate::queue::{HeldBatch, MappedBatch, TakenBatch};
use crate::sys::Interrupt;

pub(super) struct TensorObject {
    pub(super) tensor: Tensor,
    /// Dense copies, cached so that returned pointers stay valid and a call that timed out can resume.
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

    /// Waits for the dense elements in host memory.
    #[inline(always)]
    fn value(&self, timeout_ms: i64) -> Result<Array<'_>> {
        let (tensor, wait) = (&self.tensor, self.wait(timeout_ms)?);
        let copy = || self.on_host.get_or_try_init(|| tensor.on_host().map(Box::new));
        if tensor.is_dense_on_host() { tensor } else { copy()? }.value(&wait)
    }

    /// The wait of a call that has no timeout of its own. `channel` is the tensor's.
    #[inline]
    pub(super) fn default_wait(&self, channel: &Channel) -> Wait<'_> {
        channel.wait().with_interrupt(&self.released)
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

/// Writes a handle for each tensor that `make` returns, or writes none. It reserves the handles before it calls `make`.
#[inline]
pub(super) fn return_tensors<T: IntoIterator<Item = Tensor>>(
    destinations: &mut [MaybeUninit<stoker_tensor>],
    make: impl FnOnce() -> Result<T>,
) -> Result<()> {
    let mut reserved = SmallVec::<[ReservedHandle; 2]>::new();
    for _ in 0..destinations.len() {
        reserved.push(ReservedHandle::new()?);
    }
    for (destination, tensor) in destinations.iter_mut().zip(make()?) {
        destination.write(reserved.pop().expect("there is one for each place").fill(TensorObject::new(tensor)));
    }
    Ok(())
}

/// The body of every export that makes one tensor on a channel.
unsafe fn return_tensor(
    channel: stoker_channel,
    tensor: *mut stoker_tensor,
    make: impl FnOnce(&ChannelObject) -> Result<Tensor>,
) -> stoker_status {
    boundary(|| {
        let channel = handles::borrow::<ChannelObject>(channel)?;
        // SAFETY: `tensor` is NULL or writable.
        return_tensors(unsafe { outputs(tensor, 1, "tensor") }?, || Ok([make(&channel)?]))
    })
}

unsafe fn array<'a>(pointer: *const stoker_array, what: &str) -> Result<Array<'a>> {
    // SAFETY: `pointer` is NULL or points to an array whose data and shape outlive `'a`.
    Ok(unsafe { Array::from_raw(items(pointer, 1, what)?) }[0])
}

/// Creates a tensor on the channel's device from an array in host memory.
///
/// The array is copied, so the caller may reuse it at once. Plain bytes become `uint8`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_tensor_put(
    channel: stoker_channel,
    host: *const stoker_array,
    tensor: *mut stoker_tensor,
) -> stoker_status {
    // SAFETY: `host` is NULL or a valid array; `tensor` is NULL or writable.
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
    // SAFETY: `host` is NULL or a valid array; `options` is NULL or a valid struct whose pointers outlive this call;
    // `tensor` is NULL or writable.
    unsafe {
        return_tensor(channel, tensor, |channel| {
            let (host, mut put) = (array(host, "host")?, PutOptions::default());
            if !options.is_null() {
                let options = sized(options, "options")?;
                known_flags(options.flags, STOKER_TENSOR_SCALAR, "options->flags")?;
                put.is_scalar = options.flags & STOKER_TENSOR_SCALAR != 0;
                put.dtype = (options.dtype != 0).then(|| Dtype::from_number(options.dtype)).transpose()?;
                put.quantization = read_quantization(options.quantization, "options->quantization")?;
                put.device = (!options.device.is_null()).then(|| open_device(options.device)).transpose()?;
            }
            channel.object.put_within(host, &put, &channel.default_wait())
        })
    }
}

/// Creates a tensor that reads the caller's array in place, without a copy. `device` is where the array is; NULL is the
/// CPU.
///
/// The elements must already be written, and aligned for their type. They must stay valid and unchanged until `release`
/// is called, which happens on any thread once no tensor or operator uses them. Stoker never writes them. `release` may
/// be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_tensor_borrow(
    channel: stoker_channel,
    device: *const c_char,
    data: *const stoker_array,
    release: stoker_release_fn,
    user: *mut c_void,
    tensor: *mut stoker_tensor,
) -> stoker_status {
    // SAFETY: `device` is NULL or a C string; `tensor` is NULL or writable; `data` is NULL or an array whose elements
    // stay valid and unchanged until `release` is called.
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

/// Creates a tensor for each of a batch's `count` columns, without a copy. `batch` is the hold from `stoker_queue_take`
/// or `stoker_queue_take_mapped`.
///
/// The tensors are on the queue's device, or on the CPU for a `STOKER_COLUMN_HOST` column. The caller may release
/// `batch` at once: the slot is reused only when the hold and the tensors are released and the operators that read them
/// have finished.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_tensor_from_batch(
    channel: stoker_channel,
    batch: stoker_handle,
    tensors: *mut stoker_tensor,
    count: usize,
) -> stoker_status {
    boundary(|| {
        let channel = handles::borrow::<ChannelObject>(channel)?;
        let hold = handles::is::<Hold>(batch).then(|| handles::borrow::<Hold>(batch)).transpose()?;
        // SAFETY: `tensors` is NULL or writable for `count` handles.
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
    // SAFETY: `tensors` is NULL or writable for `count` items.
    return_tensors(unsafe { outputs(tensors, count, "tensors") }?, || channel.object.adopt_batch(batch))
}

/// Creates a tensor that reads a DLPack 1.x `DLManagedTensorVersioned`, with any strides, without a copy.
///
/// On success Stoker owns `managed`, and calls its deleter after the last use. On failure the caller still owns it.
/// Operators on the tensor wait for the work queued so far on `stream`; if that is 0, the elements must already be
/// written. They must not change afterwards.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_tensor_from_dlpack(
    channel: stoker_channel,
    managed: *mut c_void,
    stream: stoker_stream,
    tensor: *mut stoker_tensor,
) -> stoker_status {
    // SAFETY: `managed` is NULL, which `items` refuses, or a valid `DLManagedTensorVersioned`; `tensor` is NULL or
    // writable.
    unsafe {
        return_tensor(channel, tensor, |channel| {
            items(managed.cast::<u64>(), 1, "managed")?;
            let (managed, stream) = (NonNull::new_unchecked(managed), optional_stream(stream)?);
            let imported = channel.object.from_dlpack(managed, stream.as_ref(), &channel.default_wait());
            imported.map_err(|error| error.on("cannot import the DLPack tensor"))
        })
    }
}

/// Exports a tensor as a read-only `DLManagedTensorVersioned` that shares its memory.
///
/// The caller owns the result, and must call its deleter; the memory is valid until then. The call waits as
/// `stoker_tensor_data` does. A view keeps its strides, unless one is negative: then it is copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_tensor_to_dlpack(
    tensor: stoker_tensor,
    stream: stoker_stream,
    timeout_ms: i64,
    managed: *mut *mut c_void,
) -> stoker_status {
    boundary(|| {
        // SAFETY: `managed` is NULL or writable.
        let (managed, object) = (unsafe { output(managed, "managed") }?, handles::borrow::<TensorObject>(tensor)?);
        let (stream, wait) = (optional_stream(stream)?, object.wait(timeout_ms)?);
        let exportable = object.exportable.get_or_try_init(|| object.tensor.exportable().map(Box::new))?;
        managed.write(exportable.to_dlpack(stream.as_ref(), &wait)?.as_ptr());
        Ok(())
    })
}

/// Returns a new handle to a tensor with the same elements on `device`. They are copied only if they are on another.
///
/// Like an operator, it returns before the copy is done, and is differentiable. If nothing is copied, a tape treats the
/// result and `tensor` as the same tensor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_tensor_to_device(
    tensor: stoker_tensor,
    device: *const c_char,
    moved: *mut stoker_tensor,
) -> stoker_status {
    boundary(|| {
        let object = handles::borrow::<TensorObject>(tensor)?;
        // SAFETY: `device` is NULL or a C string; `moved` is NULL or writable.
        let (destination, device) =
            unsafe { (outputs(moved, 1, "moved")?, open_likely_device(device, object.tensor.device())?) };
        let channel = Channel::of(&object.tensor);
        return_tensors(destination, || {
            Ok([channel.move_to(&object.tensor, &device, &object.default_wait(&channel))?])
        })
    })
}

/// Returns another handle to the same tensor, which the caller releases. Nothing is copied, and a tape treats the two
/// as one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_tensor_share(tensor: stoker_tensor, shared: *mut stoker_tensor) -> stoker_status {
    boundary(|| {
        let object = handles::borrow::<TensorObject>(tensor)?;
        // SAFETY: `shared` is NULL or writable.
        return_tensors(unsafe { outputs(shared, 1, "shared") }?, || Ok([object.tensor.clone()]))
    })
}

/// Returns a new handle to the channel that a tensor belongs to, even if every other has been released. The caller
/// releases it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_tensor_channel(tensor: stoker_tensor, channel: *mut stoker_channel) -> stoker_status {
    boundary(|| {
        // SAFETY: `channel` is NULL or writable.
        let (channel, object) = (unsafe { output(channel, "channel") }?, handles::borrow::<TensorObject>(tensor)?);
        channel.write(handles::insert(ChannelObject::new(Channel::of(&object.tensor)))?);
        Ok(())
    })
}

/// Returns a tensor's dtype, shape and device. It never waits, and works even if the tensor's operator failed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_tensor_get_properties(
    tensor: stoker_tensor,
    properties: *mut stoker_tensor_properties,
) -> stoker_status {
    boundary(|| {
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
        // SAFETY: `properties` is NULL or writable for its `struct_size`.
        unsafe { write_sized(properties, &known, "properties") }
    })
}

/// Waits for a tensor, and returns its elements as a dense array in host memory.
///
/// The array is read-only, and valid until this handle is released. If the tensor's operator failed, or one that it
/// depends on, every call returns that error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_tensor_value(
    tensor: stoker_tensor,
    timeout_ms: i64,
    host: *mut stoker_array,
) -> stoker_status {
    boundary(|| {
        // SAFETY: `host` is NULL or writable.
        let (host, object) = (unsafe { output(host, "host") }?, handles::borrow::<TensorObject>(tensor)?);
        host.write(*object.value(timeout_ms)?.raw());
        Ok(())
    })
}

/// Waits for a tensor as `stoker_tensor_value` does, and returns its elements as text for people, in nested lists.
///
/// Real numbers have six significant digits, and 8-bit floats are shown as their bits. With more than 1000 elements,
/// only the ends of each axis are shown. The text is valid until the caller releases `hold`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_tensor_format(
    tensor: stoker_tensor,
    timeout_ms: i64,
    text: *mut *const c_char,
    hold: *mut stoker_handle,
) -> stoker_status {
    boundary(|| {
        let object = handles::borrow::<TensorObject>(tensor)?;
        let formatted = format(object.tensor.description(), object.value(timeout_ms)?.data());
        // SAFETY: `text` and `hold` are NULL or writable.
        unsafe { return_text(&formatted, text, "text", hold) }
    })
}

/// Returns a tensor's elements as a dense array in its device's memory.
///
/// The array is read-only, and valid until this handle is released. With a `stream` of that device, the call waits only
/// until the operator is queued, and makes the stream's later work wait for the result. With 0, the call waits for the
/// result. Errors are those of `stoker_tensor_value`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_tensor_data(
    tensor: stoker_tensor,
    stream: stoker_stream,
    timeout_ms: i64,
    data: *mut stoker_array,
) -> stoker_status {
    boundary(|| {
        // SAFETY: `data` is NULL or writable.
        let (data, object) = (unsafe { output(data, "data") }?, handles::borrow::<TensorObject>(tensor)?);
        let (stream, wait) = (optional_stream(stream)?, object.wait(timeout_ms)?);
        let dense = object.on_device.get_or_try_init(|| object.tensor.on_device().map(Box::new))?;
        data.write(dense.data(stream.as_ref(), &wait)?);
        Ok(())
    })
}
