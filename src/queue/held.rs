//! Batches that the consumer keeps after it has moved on.

use std::sync::Arc;

use super::batch::Batch;
use super::pipeline::Pipeline;
use super::ring::Claim;
use crate::device::{Device, Stream};
use crate::error::Result;

/// A batch from `Consumer::take` or `Consumer::take_mapped`.
pub trait TakenBatch {
    /// The batch's sequence number and columns.
    fn batch(&self) -> Batch<'_>;

    /// The queue's device.
    fn device(&self) -> &Device;

    /// Makes a stream's later work wait for the batch's upload, as the consumer's bound stream does.
    ///
    /// The slot's reuse does not wait for that stream, so keep the batch until the stream's work has ended.
    fn order_after_upload(&self, stream: &Stream) -> Result<()>;
}

/// A batch that keeps its slot until it is dropped, on any thread.
pub struct HeldBatch {
    pub(super) pipeline: Arc<Pipeline>,
    pub(super) claim: Claim,
}

impl TakenBatch for HeldBatch {
    fn batch(&self) -> Batch<'_> {
        self.pipeline.host.batch(self.claim)
    }

    fn device(&self) -> &Device {
        &self.pipeline.device
    }

    fn order_after_upload(&self, stream: &Stream) -> Result<()> {
        self.pipeline.uploader().map_or(Ok(()), |uploader| uploader.order_after_upload(self.claim.slot, stream))
    }
}

impl Drop for HeldBatch {
    fn drop(&mut self) {
        self.pipeline.release_slot(self.claim.slot);
    }
}
