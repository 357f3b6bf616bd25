//! Tensors: views of a storage, whose elements never change.

use std::sync::Arc;

use super::raw_tensor::RawTensor;
use super::state::Core;
use super::{access, transfer};
use crate::abi::stoker_array;
use crate::array::Array;
use crate::device::{Device, Stream, Wait};
use crate::error::{Result, bail};
use crate::interpreter::ops::Description;
use crate::interpreter::planning::Layout;

/// A result that may not have been computed yet. A clone is the same tensor, to a tape too.
#[derive(Clone)]
pub struct Tensor {
    pub(super) raw: RawTensor,
    pub(super) core: Arc<Core>,
}

impl Tensor {
    #[inline]
    pub(super) fn new(core: &Arc<Core>, raw: RawTensor) -> Self {
        Self { raw, core: core.clone() }
    }

    /// Its dtype and shape.
    #[inline]
    pub fn description(&self) -> &Description {
        self.raw.description()
    }

    /// In elements. A view's may be zero or negative.
    pub fn strides(&self) -> &[i64] {
        self.raw.layout.apparent_strides()
    }

    /// Whether it stands for a number of the host's language, as `PutOptions::is_scalar` makes it.
    pub(crate) fn is_scalar(&self) -> bool {
        self.raw.layout.is_scalar
    }

    /// Where operators on it run.
    pub fn device(&self) -> &Device {
        self.core.stream_of(self.raw.context()).device()
    }

    /// Whether [`Self::value`] can read it without a copy.
    #[inline]
    pub fn is_dense_on_host(&self) -> bool {
        self.raw.is_dense_on_host()
    }

    /// The same elements, dense and in host memory: itself, or a queued copy. This does not wait.
    pub fn on_host(&self) -> Result<Self> {
        Ok(Self::new(&self.core, transfer::to_host(&self.core, &self.raw)?))
    }

    /// The same elements, dense and in its device's memory: itself, or a queued copy. This does not wait.
    pub fn on_device(&self) -> Result<Self> {
        let dense = transfer::to_dense(&self.core, &self.raw)?;
        Ok(Self::new(&self.core, transfer::upload_host_value(&self.core, dense)?))
    }

    /// As [`Self::on_device`], but a view that is already there keeps its strides.
    pub(super) fn uploaded(&self) -> Result<Self> {
        Ok(Self::new(&self.core, transfer::upload_host_value(&self.core, self.raw.clone())?))
    }

    /// A dense view that begins `offset` bytes into this dense tensor. No tape relates the two.
    pub(crate) fn view_at(&self, offset: usize, description: Description) -> Self {
        assert!(self.raw.layout.is_dense && offset + description.bytes() <= self.description().bytes());
        let storage = self.raw.storage.clone();
        Self::new(&self.core, self.core.new_tensor(storage, self.raw.offset + offset, Layout::dense(description)))
    }

    /// Waits until it has been computed, and fails if it could not be.
    pub fn finish(&self, wait: &Wait<'_>) -> Result<()> {
        access::wait_until_computed(&self.core, &self.raw, wait)
    }

    /// Waits for the elements of a tensor that [`Self::on_host`] gave.
    #[inline(always)]
    pub fn value(&self, wait: &Wait<'_>) -> Result<Array<'_>> {
        access::host_array(&self.core, &self.raw, wait)
    }

    /// The elements of a tensor that [`Self::on_device`] gave, in its device's memory, for as long as it lives.
    ///
    /// They are valid for work that is queued on `stream` from now on or, without one, when this returns.
    pub fn data(&self, stream: Option<&Stream>, wait: &Wait<'_>) -> Result<stoker_array> {
        if !self.raw.layout.is_dense {
            bail!(State, "a tensor of {} is strided; take its data from `on_device`", self.description());
        }
        access::share(&self.core, &self.raw, stream, wait).map(|start| self.raw.array_at(start))
    }

    /// What it is, as JSON.
    pub fn describe(&self) -> serde_json::Value {
        // SAFETY: the error is read only if the storage is ready.
        let has_failed = self.core.is_ready(&self.raw).then(|| unsafe { self.raw.storage.error() }.is_some());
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
