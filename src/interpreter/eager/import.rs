//! Making tensors from the host's data: by a copy, by borrowing, or from a queue's batch.

use std::ops::Deref;
use std::sync::Arc;

use super::apply::apply_one;
use super::channel::Channel;
use super::context::DeviceContext;
use super::dispatch::ApplyMode;
use super::memory::{Allocation, Backing, KeepAlive};
use super::storage::Storage;
use super::tensor::Tensor;
use super::transfer;
use crate::array::Array;
use crate::device::{Device, Wait};
use crate::dtype::{Dtype, Quantization};
use crate::error::{Result, bail};
use crate::interpreter::ops::{Description, Op};
use crate::interpreter::planning::{HOST_VALUE_BYTES, Layout};
use crate::queue::TakenBatch;

/// What `put` makes of an array. The default changes nothing.
#[derive(Clone, Default)]
pub struct PutOptions {
    /// In place of the channel's.
    pub device: Option<Device>,
    /// The elements are converted to it, as by `Cast`.
    pub dtype: Option<Dtype>,
    /// What the array's integers stand for.
    pub quantization: Option<Quantization>,
    /// The array, which has no axes, is a number that takes the type of any `float16` or `bfloat16` tensor it meets.
    pub is_scalar: bool,
}

/// Plain bytes are a vector of `uint8`.
fn describe(array: &Array<'_>) -> Result<Description> {
    array.check()?;
    let size = array.raw().size;
    if size > isize::MAX as usize {
        bail!(Argument, "its size is {size}: no memory is that large");
    }
    if size != 0 && array.raw().data.is_null() {
        bail!(Argument, "its data is NULL");
    }
    Ok(match (array.dtype()?, array.shape()) {
        (Dtype::Bytes, []) => Description::new(Dtype::Uint8, &[size as i64]),
        (Dtype::Bytes, shape) => Description::new(Dtype::Uint8, shape),
        (dtype, shape) => Description::new(dtype, shape),
    })
}

/// Kernels read whole elements, or the halves of complex ones.
pub(super) fn check_alignment(start: *const u8, dtype: Dtype) -> Result<()> {
    let alignment = dtype.size() / if matches!(dtype, Dtype::Complex64 | Dtype::Complex128) { 2 } else { 1 };
    if !start.addr().is_multiple_of(alignment) {
        bail!(Argument, "{dtype} at {start:p} is not aligned to {alignment} bytes; put a copy of it instead");
    }
    Ok(())
}

/// Calls back when it is dropped.
pub(super) struct OnDrop<F: FnOnce()>(pub(super) Option<F>);

impl<F: FnOnce()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|release| release());
    }
}

impl Channel {
    /// A tensor on the channel's device with a copy of an array in host memory.
    pub fn put(&self, array: Array<'_>) -> Result<Tensor> {
        self.put_within(array, &PutOptions::default(), &self.wait())
    }

    /// As `put`, with options.
    pub fn put_within(&self, array: Array<'_>, options: &PutOptions, wait: &Wait<'_>) -> Result<Tensor> {
        let core = &self.0;
        let mut description = describe(&array).map_err(|error| error.on("cannot put the array"))?;
        if let Some(Quantization { scale, zero_point }) = options.quantization {
            description.quantization = Some(Quantization::new(description.dtype, scale, zero_point)?);
        }
        if options.is_scalar && !description.shape.is_empty() {
            bail!(Argument, "cannot put {description} as a scalar, which has no axes");
        }
        let context = options
            .device
            .as_ref()
            .map_or_else(|| Ok(core.default_context.clone()), |device| core.context_for(device))?;
        let cast = options.dtype.filter(|&dtype| dtype != description.dtype);
        let cast = cast.map(|dtype| Op::new("Cast", Some(&format!(r#"{{"to":{}}}"#, dtype as u32)))).transpose()?;
        let bytes = array.data();
        let storage = match context.as_ref().filter(|_| cast.is_none()) {
            Some(context) if bytes.len() > HOST_VALUE_BYTES => {
                self.wait_for_capacity(wait)?;
                let pinned = Allocation::fixed(context.device().allocate_pinned_buffer(bytes.len(), wait)?);
                let storage = Storage::new(None, bytes.len(), 0);
                // SAFETY: the buffer is host memory of this size, and no other thread has it or the storage yet.
                unsafe {
                    pinned.start.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
                    storage.set_on_host(pinned, &core.host);
                }
                storage
            }
            context => Storage::from_bytes(&core.host, context, bytes)?,
        };
        let mut tensor = core.new_tensor(storage, 0, Layout::dense(description));
        if let Some(cast) = cast {
            tensor = apply_one(core, &cast, &[&tensor], ApplyMode::Normal, wait)?;
        }
        if options.is_scalar {
            tensor.layout = Arc::new(Layout::scalar(tensor.description().clone()));
        }
        Ok(Tensor::new(core, transfer::move_to(core, &tensor, context.as_ref(), ApplyMode::Admitted, wait)?))
    }

    /// A tensor that reads an array in place, on `device`. If this succeeds, `release` is called after the last use.
    ///
    /// # Safety
    /// The array's elements are on that device by now, and stay there unchanged until `release` is called.
    pub unsafe fn borrow(
        &self,
        array: Array<'_>,
        device: &Device,
        release: impl FnOnce() + Send + Sync + 'static,
    ) -> Result<Tensor> {
        let (context, (start, layout)) = (
            self.0.context_for(device)?,
            start_and_layout(&array).map_err(|error| error.on("cannot borrow the array"))?,
        );
        Ok(self.wrap_foreign(context.as_ref(), start, array.raw().size, 0, layout, Arc::new(OnDrop(Some(release)))))
    }

    /// A tensor for each column of a queue's batch, on the queue's device. Its slot is freed with the last of them.
    pub fn adopt_batch(&self, batch: impl Deref<Target: TakenBatch> + Send + Sync + 'static) -> Result<Vec<Tensor>> {
        let batch = Arc::new(batch);
        let context = self.0.context_for(batch.device())?;
        context.as_ref().map_or(Ok(()), |context| batch.order_after_upload(context.stream()))?;
        let columns = batch.batch();
        let column = |(index, raw): (usize, _)| {
            // SAFETY: a batch's columns describe its slot, and only their descriptions are read here.
            let array = unsafe { Array::of_raw(raw) };
            let (start, layout) = start_and_layout(&array).map_err(|error| error.on(format_args!("column {index}")))?;
            let context = context.as_ref().filter(|_| columns.column(index).is_none());
            Ok(self.wrap_foreign(context, start, array.raw().size, 0, layout, batch.clone()))
        };
        columns.raw_columns().iter().copied().enumerate().map(column).collect()
    }

    /// Makes a tensor of `size` bytes that `owner` keeps alive.
    pub(super) fn wrap_foreign(
        &self,
        context: Option<&Arc<DeviceContext>>,
        start: *mut u8,
        size: usize,
        offset: usize,
        layout: Layout,
        owner: KeepAlive,
    ) -> Tensor {
        let (core, storage) = (&self.0, Storage::new(context, size, 0));
        let start = if size == 0 { std::ptr::dangling_mut::<u128>().cast() } else { start };
        let allocation = Allocation { start, backing: Backing::Foreign(owner) };
        // SAFETY: the storage is new, and no other thread has it.
        unsafe {
            if context.is_some() && size != 0 {
                storage.set_on_device(allocation)
            } else {
                storage.set_on_host(allocation, &core.host)
            }
        }
        Tensor::new(core, core.new_tensor(storage, offset, layout))
    }
}

fn start_and_layout(array: &Array<'_>) -> Result<(*mut u8, Layout)> {
    let (description, start) = (describe(array)?, array.raw().data.cast::<u8>());
    check_alignment(start, description.dtype).map(|()| (start, Layout::dense(description)))
}
