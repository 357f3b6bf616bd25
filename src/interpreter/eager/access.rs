//! Waiting for a tensor, and reaching its elements.

use super::raw_tensor::RawTensor;
use super::scheduler;
use super::state::Core;
use crate::array::Array;
use crate::device::{Stream, Wait};
use crate::error::{Result, bail};

/// Waits until the tensor is ready, and fails if its operator did.
#[inline(always)]
fn wait_until_ready(core: &Core, tensor: &RawTensor, wait: &Wait<'_>) -> Result<()> {
    if !core.is_ready(tensor) {
        let what = format_args!("a tensor of {}", tensor.description());
        scheduler::wait_for_ticket(core, tensor.storage.ticket, what, wait)?;
    }
    // SAFETY: the storage is ready.
    unsafe { tensor.storage.error() }.map_or(Ok(()), |error| Err(error.read()))
}

/// As [`wait_until_ready`], and on an accelerator also waits for the kernels to end.
pub(super) fn wait_until_computed(core: &Core, tensor: &RawTensor, wait: &Wait<'_>) -> Result<()> {
    wait_until_ready(core, tensor, wait)?;
    tensor.storage.only_on().map_or(Ok(()), |context| context.tail()?.sync_within(wait))
}

/// Waits for the elements of a tensor that is dense and in host memory.
#[inline(always)]
pub(super) fn host_array<'a>(core: &Core, tensor: &'a RawTensor, wait: &Wait<'_>) -> Result<Array<'a>> {
    if !tensor.is_dense_on_host() {
        bail!(State, "a tensor of {} is strided or on a device; take its value from `on_host`", tensor.description());
    }
    wait_until_ready(core, tensor, wait)?;
    // SAFETY: the tensor is ready and has not failed, so these are its elements, which live as long as it does.
    Ok(unsafe { Array::of_raw(tensor.array_at(tensor.storage.on_host().start.wrapping_add(tensor.offset))) })
}

/// The address of the first element in the memory of the tensor's own device, for code outside the channel.
///
/// The elements are valid for work that is queued on `stream` from now on or, without one, when this returns. The
/// memory is never moved or overwritten in place afterwards.
pub(super) fn share(core: &Core, tensor: &RawTensor, stream: Option<&Stream>, wait: &Wait<'_>) -> Result<*mut u8> {
    let (storage, device) = (&*tensor.storage, core.stream_of(tensor.context()).device());
    if let Some(stream) = stream.filter(|stream| stream.device() != device) {
        bail!(Argument, "the tensor is on {device}, but the stream is on {}", stream.device());
    }
    wait_until_ready(core, tensor, wait)?;
    let allocation = match &storage.context {
        // SAFETY: the storage is ready.
        None => unsafe { storage.on_host() },
        Some(_) if tensor.description().count() == 0 => return Ok(std::ptr::null_mut()),
        Some(_) if storage.is_on_host() => {
            bail!(State, "the tensor has a host value; take its data from `on_device`")
        }
        Some(context) => {
            let tail = context.tail()?;
            stream.map_or_else(|| tail.sync_within(wait), |stream| stream.wait_within(&tail, wait))?;
            // SAFETY: the storage is ready, and is not a host value.
            unsafe { storage.on_device() }
        }
    };
    if let (Some(stream), Some(buffer)) = (stream, allocation.buffer()) {
        buffer.use_on(stream, wait)?;
    }
    storage.mark_shared();
    Ok(allocation.buffer().map_or(allocation.start, |buffer| buffer.fix()).wrapping_add(tensor.offset))
}
