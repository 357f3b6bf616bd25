//! Constants: computed tensors that belong to no channel, so that many channels can read one copy of a model's weights.

use std::mem::MaybeUninit;
use std::sync::{Arc, Weak};

use stoker_kernels::cpu;

use super::channel::Channel;
use super::context::DeviceContext;
use super::memory::{Allocation, Backing};
use super::raw_tensor::RawTensor;
use super::state::Core;
use super::storage::Storage;
use super::tensor::Tensor;
use crate::device::{Buffer, Wait};
use crate::dtype::Dtype;
use crate::error::Result;
use crate::interpreter::ops::{Description, Number};
use crate::interpreter::planning::{HOST_VALUE_BYTES, Layout};
use crate::sys::lock::Mutex;

/// A constant is filled in parts of this size, on several threads.
const PART_BYTES: usize = 256 << 10;
/// The id of every constant that no tape can watch.
const UNWATCHED: u64 = u64::MAX;

/// Elements in host memory. Each accelerator that reads them gets one copy.
#[derive(Clone)]
pub(crate) struct Constant {
    storage: Arc<Storage>,
    /// It is dense, or is the transpose of a dense matrix.
    layout: Arc<Layout>,
    copies: Arc<Mutex<DeviceCopies>>,
}

#[derive(Default)]
struct DeviceCopies {
    buffers: Vec<Arc<Buffer>>,
    /// A storage belongs to one channel's context, so each channel has its own for the same buffer.
    storages: Vec<(Weak<Core>, Arc<Storage>)>,
}

/// Identifies a channel without keeping it alive.
pub(crate) struct WeakChannel(Weak<Core>);

impl WeakChannel {
    pub(crate) fn is(&self, channel: &Channel) -> bool {
        self.0.as_ptr() == Arc::as_ptr(&channel.0)
    }

    pub(crate) fn is_alive(&self) -> bool {
        self.0.strong_count() > 0
    }
}

impl Constant {
    fn new(mut storage: Arc<Storage>, description: Description) -> Self {
        Arc::get_mut(&mut storage).expect("the storage is new").make_constant();
        Self { storage, layout: Arc::new(Layout::dense(description)), copies: Arc::default() }
    }

    pub(crate) fn description(&self) -> &Description {
        &self.layout.description
    }

    /// Its elements, in the order in which they lie in memory.
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the storage is filled, in host memory, and never changes while this holds it.
        unsafe { std::slice::from_raw_parts(self.storage.on_host().start, self.storage.size) }
    }

    pub(crate) fn numbers(&self) -> impl Iterator<Item = Option<Number>> {
        let dtype = self.description().dtype;
        self.bytes().chunks(dtype.size()).map(move |element| Number::decode(dtype, element))
    }

    /// Its element, if it has exactly one.
    pub(crate) fn number(&self) -> Option<f64> {
        self.numbers().next().filter(|_| self.description().count() == 1)?.map(Number::real)
    }

    /// Its elements, if they are integers.
    pub(crate) fn integers(&self) -> Option<Vec<i64>> {
        let integer = |number| if let Some(Number::Integer(integer)) = number { Some(integer as i64) } else { None };
        self.numbers().map(integer).collect()
    }

    /// Has kernels pack it as they go, and keep nothing.
    pub(crate) fn forbid_packed_copies(&self) {
        self.storage.mark_shared();
    }

    /// A view of a matrix.
    pub(crate) fn transposed(&self) -> Self {
        let (mut description, strides) = (self.description().clone(), &self.layout.strides);
        description.shape.reverse();
        Self { layout: Arc::new(Layout::new(description, &[strides[1], strides[0]])), ..self.clone() }
    }

    fn storage_for(&self, core: &Arc<Core>, context: &Arc<DeviceContext>, wait: &Wait<'_>) -> Result<Arc<Storage>> {
        let copies = self.copies.lock();
        if let Some((_, storage)) = copies.storages.iter().find(|(owner, _)| owner.as_ptr() == Arc::as_ptr(core)) {
            return Ok(storage.clone());
        }
        let buffer = copies.buffers.iter().find(|buffer| buffer.device() == context.device()).cloned();
        drop(copies);
        let storage = if self.storage.size <= HOST_VALUE_BYTES {
            Storage::from_bytes(&core.host, Some(context), self.bytes())?
        } else {
            let (buffer, storage) = (
                buffer.map_or_else(|| self.upload(context, wait), Ok)?,
                Storage::new(Some(context), self.storage.size, 0),
            );
            // SAFETY: the storage is new, and no other thread has it.
            unsafe { storage.set_on_device(Allocation { start: buffer.fix(), backing: Backing::Foreign(buffer) }) };
            storage
        };
        let mut copies = self.copies.lock();
        let unused = Vec::from_iter(copies.storages.extract_if(.., |(owner, _)| owner.strong_count() == 0));
        copies.storages.push((Arc::downgrade(core), storage.clone()));
        drop((copies, unused));
        Ok(storage)
    }

    /// Waits for the copy, since other channels will read it on their own streams.
    fn upload(&self, context: &DeviceContext, wait: &Wait<'_>) -> Result<Arc<Buffer>> {
        // SAFETY: the storage is filled, and has this many bytes in host memory.
        let Backing::Pool(buffer) = unsafe { context.upload(self.storage.on_host(), 0, self.storage.size) }?.backing
        else {
            unreachable!("a device's memory comes from its pool")
        };
        context.tail()?.sync_within(wait)?;
        let (buffer, buffers) = (Arc::new(buffer), &mut self.copies.lock().buffers);
        if let Some(first) = buffers.iter().find(|first| first.device() == context.device()) {
            return Ok(first.clone());
        }
        buffers.push(buffer.clone());
        Ok(buffer)
    }
}

impl Tensor {
    /// Waits for its elements, and takes them without a copy if nothing else views them.
    pub(crate) fn into_constant(self, wait: &Wait<'_>) -> Result<Constant> {
        let (mut dense, channel) = (self.on_host()?, Channel::of(&self));
        drop(self);
        let description = dense.description().clone();
        dense.value(wait)?;
        let is_whole = |storage: &mut Storage| storage.size == description.bytes() && storage.context.is_none();
        if Arc::get_mut(&mut dense.raw.storage).is_some_and(is_whole) {
            return Ok(Constant::new(dense.raw.storage, description));
        }
        Ok(Constant::new(Storage::from_bytes(&channel.0.host, None, dense.value(wait)?.data())?, description))
    }
}

impl Channel {
    /// For a channel on the CPU: a constant whose bytes `fill` writes. It gets each part's offset, and must fill it all.
    pub(crate) fn fill_constant(
        &self,
        description: Description,
        fill: impl Fn(usize, &mut [MaybeUninit<u8>]) -> Result<()> + Sync,
    ) -> Result<Constant> {
        let (size, failure) = (description.bytes(), Mutex::new(Ok(())));
        let mut memory = self.allocate_unfilled(size, &Wait::forever())?;
        let parts = Mutex::new(memory.bytes().chunks_mut(PART_BYTES).enumerate());
        self.run_in_parallel(size.div_ceil(PART_BYTES), &|_| {
            let (index, part) = parts.lock().next().expect("there is a call for each part");
            if let Err(error) = fill(index * PART_BYTES, part) {
                *failure.lock() = Err(error);
            }
        });
        failure.lock().clone().map(|()| Constant::new(memory.0, description))
    }

    /// The `float32` weights of a matrix product or a convolution, in the form that `ops/panels.rs` describes.
    pub(crate) fn pack_into_panels(&self, weights: &Constant) -> Result<Constant> {
        let (Layout { description, strides, .. }, width) = (&*weights.layout, cpu::panel_width() as i64);
        let (shape @ [taps, k, n], strides) = match (description.dtype, &description.shape[..]) {
            (Dtype::Float32, &[k, n]) => ([1, k, n], [0, strides[0], strides[1]]),
            (Dtype::Float32, &[filters, channels, ..]) => {
                ([strides[1], channels, filters], [1, strides[1], strides[0]])
            }
            _ => unreachable!("{description} cannot be packed"),
        };
        let description = Description::new(Dtype::Float32, &[(n + width - 1) / width, taps * k, width]);
        let storage = Storage::new(None, description.bytes(), 0);
        // SAFETY: the weights have this shape and these strides, and the new storage has room for their panels.
        unsafe {
            let (from, to) = (weights.bytes().as_ptr().cast(), storage.allocate_on_host(&self.0.host)?.cast());
            cpu::pack_panels((from, strides.map(|it| it as isize)), shape.map(|it| it as usize), to, &self.threads());
        }
        Ok(Constant::new(storage, description))
    }

    /// A constant as a tensor on this channel's device. With an id from [`Self::new_tensor_id`], a tape can watch it.
    #[inline]
    pub(crate) fn constant(&self, constant: &Constant, id: Option<u64>, wait: &Wait<'_>) -> Result<Tensor> {
        let storage = match &self.0.default_context {
            Some(context) => constant.storage_for(&self.0, context, wait)?,
            None => constant.storage.clone(),
        };
        let (layout, id) = (constant.layout.clone(), id.unwrap_or(UNWATCHED));
        Ok(Tensor::new(&self.0, RawTensor { storage, offset: 0, layout, id }))
    }

    pub(crate) fn new_tensor_id(&self) -> u64 {
        self.0.state.lock().take_id()
    }

    /// Whether a tape is recording what is computed from the tensor with this id.
    pub(crate) fn is_recording(&self, id: u64) -> bool {
        self.0.state.lock().tapes.iter().any(|tape| !tape.is_paused() && tape.tracks(id))
    }

    /// Notes that a tensor was computed from those with these ids, so that a tape that begins later can tell.
    pub(crate) fn note_dependencies(&self, output: &Tensor, inputs: impl Iterator<Item = u64> + Clone) {
        self.0.state.lock().dependencies.record_ids(std::slice::from_ref(&output.raw), inputs);
    }

    pub(crate) fn downgrade(&self) -> WeakChannel {
        WeakChannel(Arc::downgrade(&self.0))
    }
}
