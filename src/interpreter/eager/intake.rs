//! How tensors come into a channel, and from one of its devices to another.

use std::ops::Deref;
use std::sync::Arc;

use super::action::Action;
use super::apply::Manner;
use super::channel::{Channel, Core};
use super::layout::Layout;
use super::plan::Origin;
use super::recording::{Rule, Way};
use super::runner::Call;
use super::site::Site;
use super::storage::{HOST_VALUE_BYTES, Keeper, Memory, Owner, Storage};
use super::task::{Input, Task};
use super::tensor::Tensor;
use crate::array::Array;
use crate::device::{Device, Wait};
use crate::dtype::{Dtype, Quantization};
use crate::error::{Result, bail};
use crate::interpreter::ops::{Description, Op};
use crate::queue::TakenBatch;

/// What `put` makes of an array. The default changes nothing.
#[derive(Clone, Default)]
pub struct Conversion {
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
pub(super) struct Release<F: FnOnce()>(pub(super) Option<F>);

impl<F: FnOnce()> Drop for Release<F> {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|release| release());
    }
}

impl Channel {
    /// A tensor on the channel's device with a copy of an array in host memory.
    pub fn put(&self, array: Array<'_>) -> Result<Tensor> {
        self.put_within(array, &Conversion::default(), &self.wait())
    }

    /// As `put`, with a conversion.
    pub fn put_within(&self, array: Array<'_>, conversion: &Conversion, wait: &Wait<'_>) -> Result<Tensor> {
        let core = &self.0;
        let mut description = describe(&array).map_err(|error| error.on("cannot put the array"))?;
        if let Some(Quantization { scale, zero_point }) = conversion.quantization {
            description.quantization = Some(Quantization::new(description.dtype, scale, zero_point)?);
        }
        if conversion.is_scalar && !description.shape.is_empty() {
            bail!(Argument, "cannot put {description} as a scalar, which has no axes");
        }
        let site = conversion.device.as_ref().map_or_else(|| Ok(core.home.clone()), |device| core.site(device))?;
        let cast = conversion.dtype.filter(|&dtype| dtype != description.dtype);
        let cast = cast.map(|dtype| Op::new("Cast", Some(&format!(r#"{{"to":{}}}"#, dtype as u32)))).transpose()?;
        let bytes = array.data();
        let storage = match site.as_ref().filter(|_| cast.is_none()) {
            Some(site) if bytes.len() > HOST_VALUE_BYTES => {
                core.make_room(wait)?;
                let pinned = Memory::fixed(site.device().allocate_pinned_buffer(bytes.len(), wait)?);
                let storage = Storage::new(core, None, bytes.len(), 0);
                // SAFETY: the buffer is host memory of this size, and nobody else has it or the storage yet.
                unsafe {
                    pinned.start.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
                    storage.set_host(pinned);
                }
                storage
            }
            site => Storage::holding(core, site, bytes)?,
        };
        let mut tensor = core.adopt(storage, 0, Layout::dense(description));
        if let Some(cast) = cast {
            tensor = core.apply_one(&cast, &[&tensor], Manner::Usual, wait)?;
        }
        if conversion.is_scalar {
            tensor.layout = Arc::new(Layout::scalar(tensor.description().clone()));
        }
        core.moved(&tensor, site.as_ref(), Manner::Admitted, wait)
    }

    /// A tensor that reads an array where it lies, on `device`. If this succeeds, `release` is called after the last use.
    ///
    /// # Safety
    /// The array's elements are on that device by now, and stay there unchanged until `release` is called.
    pub unsafe fn borrow(
        &self,
        array: Array<'_>,
        device: &Device,
        release: impl FnOnce() + Send + Sync + 'static,
    ) -> Result<Tensor> {
        let (site, (start, layout)) =
            (self.0.site(device)?, in_place(&array).map_err(|error| error.on("cannot borrow the array"))?);
        Ok(self.0.lend(site.as_ref(), start, array.raw().size, 0, layout, Arc::new(Release(Some(release)))))
    }

    /// A tensor for each column of a queue's batch, on the queue's device. Its slot is free once they all are.
    pub fn adopt_batch(&self, batch: impl Deref<Target: TakenBatch> + Send + Sync + 'static) -> Result<Vec<Tensor>> {
        let batch = Arc::new(batch);
        let site = self.0.site(batch.device())?;
        site.as_ref().map_or(Ok(()), |site| batch.order_after_upload(site.stream()))?;
        let shown = batch.batch();
        let column = |(index, raw): (usize, _)| {
            // SAFETY: a batch's columns describe its slot, and only their descriptions are read here.
            let array = unsafe { Array::of_raw(raw) };
            let (start, layout) = in_place(&array).map_err(|error| error.on(format_args!("column {index}")))?;
            let site = site.as_ref().filter(|_| shown.column(index).is_none());
            Ok(self.0.lend(site, start, array.raw().size, 0, layout, batch.clone()))
        };
        shown.raw_columns().iter().copied().enumerate().map(column).collect()
    }

    /// The same elements on another device, or the same one. Gradients go back through it.
    pub fn move_to(&self, tensor: &Tensor, device: &Device, wait: &Wait<'_>) -> Result<Tensor> {
        self.0.check_owns(tensor)?;
        self.0.moved(tensor, self.0.site(device)?.as_ref(), Manner::Usual, wait)
    }
}

fn in_place(array: &Array<'_>) -> Result<(*mut u8, Layout)> {
    let (description, start) = (describe(array)?, array.raw().data.cast::<u8>());
    check_alignment(start, description.dtype).map(|()| (start, Layout::dense(description)))
}

impl Core {
    /// Makes a tensor of a storage that was born filled.
    pub(super) fn adopt(&self, storage: Arc<Storage>, offset: usize, layout: Layout) -> Tensor {
        let (layout, mut state) = (Arc::new(layout), self.state.lock());
        state.next_id += 1;
        if !self.schedule.is_done(state.backlog.submitted) {
            state.unclaimed_bytes = state.unclaimed_bytes.saturating_add(storage.size.min(layout.description.bytes()));
        }
        Tensor { storage, offset, layout, id: state.next_id - 1 }
    }

    /// Makes a tensor of `size` bytes that are not ours.
    pub(super) fn lend(
        self: &Arc<Self>,
        site: Option<&Arc<Site>>,
        start: *mut u8,
        size: usize,
        offset: usize,
        layout: Layout,
        keeper: Keeper,
    ) -> Tensor {
        let storage = Storage::new(self, site, size, 0);
        let start = if size == 0 { std::ptr::dangling_mut::<u128>().cast() } else { start };
        let memory = Memory { start, owner: Owner::Foreign(keeper) };
        // SAFETY: nobody else has it yet.
        unsafe { if site.is_some() && size != 0 { storage.set_remote(memory) } else { storage.set_host(memory) } };
        self.adopt(storage, offset, layout)
    }

    /// The tensor itself if it is on that site, and else a copy there, which tapes know to be one.
    pub(super) fn moved(
        self: &Arc<Self>,
        tensor: &Tensor,
        site: Option<&Arc<Site>>,
        manner: Manner,
        wait: &Wait<'_>,
    ) -> Result<Tensor> {
        let from = &tensor.storage;
        if from.site.as_ref().map(Arc::as_ptr) == site.map(Arc::as_ptr) {
            return Ok(tensor.clone());
        }
        let is_small = tensor.description().bytes() <= HOST_VALUE_BYTES;
        // SAFETY: it is looked at only once it is ready.
        let moved = if is_small && tensor.is_dense_on_host() && from.is_ready() && unsafe { from.failure() }.is_none() {
            let storage = Storage::holding(self, site, tensor.value(wait)?.data())?;
            self.adopt(storage, 0, Layout::clone(&tensor.layout))
        } else {
            if manner == Manner::Usual {
                self.make_room(wait)?;
            }
            self.transfer(&tensor.dense()?, site)?
        };
        let mut state = self.lock();
        state.lineage.note(std::slice::from_ref(&moved), std::iter::once(tensor));
        // A tape that began after the copy was made knows nothing of it.
        for tape in state.tapes.iter_mut().filter(|tape| tape.id < moved.id && tape.wants_any(&[Some(tensor)])) {
            let rule = Rule::saving_nothing(Way::Transfer(from.site.clone()), vec![moved.layout.clone()], vec![0]);
            tape.record(Some(&Arc::new(rule)), &[Some(tensor)], std::slice::from_ref(&moved));
        }
        let is_synchronous = state.settings.synchronous;
        drop(state);
        if is_synchronous {
            moved.finish(&wait.untimed())?;
        }
        Ok(moved)
    }

    /// Queues a copy of a dense tensor into a site's own memory.
    pub(super) fn transfer(self: &Arc<Self>, dense: &Tensor, site: Option<&Arc<Site>>) -> Result<Tensor> {
        let (description, layout) = (dense.description(), dense.layout.clone());
        if description.bytes() == 0 {
            return Ok(self.adopt(Storage::holding(self, site, &[])?, 0, Layout::dense(description.clone())));
        }
        let name = format!("copy to {}", site.map_or(self.host.device(), |site| site.device()));
        let origin = Arc::new(Origin { name, inputs: description.to_string() });
        let mut state = self.state.lock();
        self.hire(&mut state.backlog)?;
        let storage = Storage::new(self, site, description.bytes(), state.backlog.submitted + 1);
        let task = Task {
            action: Arc::new(Action::Transfer),
            inputs: [Input { storage: dense.storage.clone(), offset: dense.offset }].into_iter().collect(),
            outputs: [storage.clone()].into(),
        };
        let id = state.next_id;
        state.next_id += 1;
        self.submit(
            state,
            Call { origin, tasks: [Some(task)].into(), bytes: storage.size, needs_worker: true, check: None },
        );
        Ok(Tensor { storage, offset: 0, layout, id })
    }
}
