//! Tensors: views of a storage, whose elements never change.

use std::sync::Arc;

use super::apply::Manner;
use super::channel::{Channel, Core};
use super::layout::Layout;
use super::storage::Storage;
use crate::abi::stoker_array;
use crate::array::Array;
use crate::device::{Device, Stream, Wait};
use crate::error::{Result, bail};
use crate::interpreter::ops::{Description, Op};

/// A result that may not have been computed yet. A clone is the same tensor, to a tape too.
#[derive(Clone)]
pub struct Tensor {
    pub(super) storage: Arc<Storage>,
    /// Of the first element, in bytes.
    pub(super) offset: usize,
    pub(super) layout: Arc<Layout>,
    /// What its channel's tapes know it by.
    pub(super) id: u64,
}

impl Core {
    #[inline]
    pub(super) fn check_owns(&self, tensor: &Tensor) -> Result<()> {
        if !std::ptr::eq(self, &*tensor.storage.core) {
            bail!(Argument, "the tensor belongs to another channel; DLPack shares one without a copy");
        }
        Ok(())
    }
}

impl Tensor {
    /// Its dtype and shape.
    #[inline]
    pub fn description(&self) -> &Description {
        &self.layout.description
    }

    /// In elements. A view's may be zero or negative.
    pub fn strides(&self) -> &[i64] {
        &self.layout.strides
    }

    /// Where operators on it run.
    pub fn device(&self) -> &Device {
        self.storage.site.as_ref().map_or(self.storage.core.host.device(), |site| site.device())
    }

    /// The channel that it belongs to.
    pub fn channel(&self) -> Channel {
        Channel(self.storage.core.clone())
    }

    /// Whether `value` can show it as it is.
    #[inline]
    pub fn is_dense_on_host(&self) -> bool {
        self.layout.is_dense && self.storage.is_on_host()
    }

    pub(super) fn dense(&self) -> Result<Self> {
        if self.layout.is_dense {
            return Ok(self.clone());
        }
        self.storage.core.apply_one(&Op::new("Identity", None)?, &[self], Manner::Internal, &Wait::forever())
    }

    /// The same elements, dense and in host memory: itself, or a copy that is on its way. This does not wait.
    pub fn on_host(&self) -> Result<Self> {
        let dense = self.dense()?;
        if dense.storage.is_on_host() { Ok(dense) } else { self.storage.core.transfer(&dense, None) }
    }

    /// The same elements, dense and in its device's memory: itself, or a copy that is on its way. This does not wait.
    pub fn on_device(&self) -> Result<Self> {
        self.dense()?.resident()
    }

    /// Itself, unless it is a host value that may not have reached its device.
    pub(super) fn resident(self) -> Result<Self> {
        match &self.storage.site {
            Some(site) if self.storage.is_on_host() && self.description().count() != 0 => {
                self.storage.core.transfer(&self.dense()?, Some(site))
            }
            _ => Ok(self),
        }
    }

    /// Waits until it has been computed or, on a device, queued there.
    #[inline(always)]
    fn await_ticket(&self, wait: &Wait<'_>) -> Result<()> {
        let Storage { core, ticket, .. } = &*self.storage;
        if !self.storage.is_ready() {
            core.wait_for(*ticket, format_args!("a tensor of {}", self.description()), wait)?;
        }
        // SAFETY: it is ready.
        unsafe { self.storage.failure() }.map_or(Ok(()), |failure| Err(failure.read()))
    }

    /// Waits until it has been computed, and fails if it could not be.
    pub fn finish(&self, wait: &Wait<'_>) -> Result<()> {
        self.await_ticket(wait)?;
        match self.storage.site.as_ref().filter(|_| !self.storage.is_on_host()) {
            Some(site) => site.tail()?.sync_within(wait),
            None => Ok(()),
        }
    }

    #[inline(always)]
    fn array_at(&self, start: *mut u8) -> stoker_array {
        let description = self.description();
        let array = Array::without_data(description.bytes(), description.dtype, &description.shape);
        stoker_array { data: start.cast(), ..*array.raw() }
    }

    /// Waits for the elements of a tensor that [`Self::on_host`] gave.
    #[inline(always)]
    pub fn value(&self, wait: &Wait<'_>) -> Result<Array<'_>> {
        if !self.is_dense_on_host() {
            bail!(State, "a tensor of {} is strided or on a device; take its value from `on_host`", self.description());
        }
        self.await_ticket(wait)?;
        // SAFETY: it is ready and has not failed, so these are its elements, which live as long as it does.
        Ok(unsafe { Array::of_raw(self.array_at(self.storage.host().start.wrapping_add(self.offset))) })
    }

    /// The elements of a tensor that [`Self::on_device`] gave, in its device's memory, for as long as it lives.
    ///
    /// They are there for the work that is queued on `stream` from now on or, without one, when this returns.
    pub fn data(&self, stream: Option<&Stream>, wait: &Wait<'_>) -> Result<stoker_array> {
        if !self.layout.is_dense {
            bail!(State, "a tensor of {} is strided; take its data from `on_device`", self.description());
        }
        self.first_element(stream, wait).map(|start| self.array_at(start))
    }

    pub(super) fn first_element(&self, stream: Option<&Stream>, wait: &Wait<'_>) -> Result<*mut u8> {
        let storage = &*self.storage;
        if let Some(stream) = stream.filter(|stream| stream.device() != self.device()) {
            bail!(Argument, "the tensor is on {}, but the stream is on {}", self.device(), stream.device());
        }
        self.await_ticket(wait)?;
        let memory = match &storage.site {
            // SAFETY: it is ready.
            None => unsafe { storage.host() },
            Some(_) if self.description().count() == 0 => return Ok(std::ptr::null_mut()),
            Some(_) if storage.is_on_host() => {
                bail!(State, "the tensor has a host value; take its data from `on_device`")
            }
            Some(site) => {
                let tail = site.tail()?;
                stream.map_or_else(|| tail.sync_within(wait), |stream| stream.wait_within(&tail, wait))?;
                // SAFETY: it is ready, and has no host value.
                unsafe { storage.remote() }
            }
        };
        if let (Some(stream), Some(buffer)) = (stream, memory.buffer()) {
            buffer.use_on(stream, wait)?;
        }
        storage.share();
        Ok(memory.buffer().map_or(memory.start, |buffer| buffer.fix()).wrapping_add(self.offset))
    }

    /// What it is, as JSON.
    pub fn describe(&self) -> serde_json::Value {
        // SAFETY: it is looked at only once it is ready.
        let has_failed = self.storage.is_ready().then(|| unsafe { self.storage.failure() }.is_some());
        let Description { dtype, quantization, shape } = self.description();
        serde_json::json!({
            "device": self.device().to_string(),
            "dtype": dtype.name(),
            "scale": quantization.map(|quantization| quantization.scale),
            "zero_point": quantization.map(|quantization| quantization.zero_point),
            "shape": shape.as_slice(),
            "strides": self.strides(),
            "state": has_failed.map_or("pending", |has_failed| if has_failed { "failed" } else { "ready" }),
        })
    }
}
