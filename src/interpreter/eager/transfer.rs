//! Copying tensors: into a dense layout, and from one device to another. The copies are queued as operators are.

use std::sync::Arc;

use super::context::{DeviceContext, is_same_device};
use super::dispatch::{ApplyMode, dispatch};
use super::executor::QueuedOp;
use super::gradient_rule::{Backprop, GradientRule};
use super::plan_cache::PlanQuery;
use super::raw_tensor::RawTensor;
use super::state::Core;
use super::storage::Storage;
use super::task::{Task, TaskInput};
use super::{access, scheduler};
use crate::device::Wait;
use crate::error::Result;
use crate::interpreter::ops::Op;
use crate::interpreter::planning::{Action, HOST_VALUE_BYTES, Layout, OpLabel};

/// The tensor itself if it is dense, and otherwise a dense copy on its device.
pub(super) fn to_dense(core: &Arc<Core>, tensor: &RawTensor) -> Result<RawTensor> {
    if tensor.layout.is_dense {
        return Ok(tensor.clone());
    }
    let (op, inputs) = (&Op::new("Identity", None)?, &[Some(tensor)]);
    let query = PlanQuery { op, inputs, values: &[], output_count: 1, context: tensor.context(), dense: true };
    Ok(dispatch(core, query, ApplyMode::Internal, &Wait::forever())?.swap_remove(0))
}

/// The tensor itself if it is dense and in host memory, and otherwise a copy that is.
pub(super) fn to_host(core: &Arc<Core>, tensor: &RawTensor) -> Result<RawTensor> {
    let dense = to_dense(core, tensor)?;
    if dense.storage.is_on_host() { Ok(dense) } else { enqueue_copy(core, &dense, None) }
}

/// A copy of a host value in its accelerator's memory. Any other tensor is returned as it is.
pub(super) fn upload_host_value(core: &Arc<Core>, tensor: RawTensor) -> Result<RawTensor> {
    match tensor.context() {
        Some(context) if tensor.storage.is_on_host() && tensor.description().count() != 0 => {
            enqueue_copy(core, &to_dense(core, &tensor)?, Some(context))
        }
        _ => Ok(tensor),
    }
}

/// The tensor itself if it is on that device, and otherwise a copy there, which tapes record.
pub(super) fn move_to(
    core: &Arc<Core>,
    tensor: &RawTensor,
    context: Option<&Arc<DeviceContext>>,
    mode: ApplyMode,
    wait: &Wait<'_>,
) -> Result<RawTensor> {
    if is_same_device(tensor.context(), context) {
        return Ok(tensor.clone());
    }
    let is_host_value = tensor.description().bytes() <= HOST_VALUE_BYTES && tensor.is_dense_on_host();
    // SAFETY: the error is read only if the storage is ready.
    let moved = if is_host_value && core.is_ready(tensor) && unsafe { tensor.storage.error() }.is_none() {
        let storage = Storage::from_bytes(&core.host, context, access::host_array(core, tensor, wait)?.data())?;
        core.new_tensor(storage, 0, Layout::clone(&tensor.layout))
    } else {
        if mode == ApplyMode::Normal {
            scheduler::wait_for_capacity(core, wait)?;
        }
        enqueue_copy(core, &to_dense(core, tensor)?, context)?
    };
    let (inputs, outputs) = (&[Some(tensor)], std::slice::from_ref(&moved));
    let mut state = core.lock_with_current_settings();
    state.dependencies.record(outputs, std::iter::once(tensor));
    // A tape that another thread began after the copy was made does not record it.
    for tape in state.tapes.iter_mut().filter(|tape| tape.id < moved.id && tape.should_record(inputs)) {
        let back = Backprop::MoveTo(tensor.context().cloned());
        let rule = GradientRule::saving_nothing(back, vec![moved.layout.clone()], vec![0]);
        tape.record(&Arc::new(rule), inputs, outputs);
    }
    let is_synchronous = state.settings.synchronous;
    drop(state);
    if is_synchronous {
        access::wait_until_computed(core, &moved, &wait.untimed())?;
    }
    Ok(moved)
}

/// Queues a copy of a dense tensor into the memory of an accelerator, or for `None` of the CPU.
pub(super) fn enqueue_copy(
    core: &Arc<Core>,
    dense: &RawTensor,
    context: Option<&Arc<DeviceContext>>,
) -> Result<RawTensor> {
    let (description, layout) = (dense.description(), dense.layout.clone());
    let bytes = description.bytes();
    if bytes == 0 {
        let storage = Storage::from_bytes(&core.host, context, &[])?;
        return Ok(core.new_tensor(storage, 0, Layout::dense(description.clone())));
    }
    let name = format!("copy to {}", core.stream_of(context).device());
    let label = Arc::new(OpLabel { name, inputs: description.to_string() });
    let mut state = core.state.lock();
    scheduler::ensure_worker(core, &mut state.worker)?;
    let (storage, id) = (Storage::new(context, bytes, state.queue.last_ticket + 1), state.take_id());
    let task = Task {
        action: Arc::new(Action::Transfer),
        inputs: [TaskInput { storage: dense.storage.clone(), offset: dense.offset }].into_iter().collect(),
        outputs: [storage.clone()].into(),
    };
    let op = QueuedOp { label, tasks: [Some(task)].into(), bytes, needs_worker: true, cost: usize::MAX, check: None };
    scheduler::enqueue(core, &mut state, op);
    scheduler::unlock_and_wake_worker(core, state);
    Ok(RawTensor { storage, offset: 0, layout, id })
}
