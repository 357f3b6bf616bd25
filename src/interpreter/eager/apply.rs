//! How an operator reaches its kernel.
//!
//! `stoker_op_apply` in `ffi/op.rs` looks up the handles, and `Channel::apply_within` checks that the tensors are the
//! channel's. Then:
//!
//! | Step | What happens | Where |
//! |---|---|---|
//! | 1 | Wait for the inputs whose values decide a shape, and search them if the operator does | [`apply`] |
//! | 2 | Choose the device, and move small inputs there | [`apply`] |
//! | 3 | Find the plan in the cache. On a miss, `planning` makes it | `dispatch.rs` |
//! | 4 | Find the gradient rule for each tape that tracks an input | `dispatch.rs` |
//! | 5 | Choose to run inline or to queue. If the queue is full, wait | `dispatch.rs` |
//! | 6 | Create the storages, and run the kernels inline or bind them into tasks | `dispatch.rs` |
//! | 7 | Make the output tensors, and record them on the tapes | `dispatch.rs` |
//! | 8 | Queue the tasks, wake the worker, and return to the caller | `dispatch.rs` |
//! | 9 | The worker, or a waiting caller, takes a window of queued operators | `scheduler.rs` |
//! | 10 | Fuse the elementwise chains in the window | `executor.rs` |
//! | 11 | Allocate each task's output, and run its kernel on the CPU or launch it on a device | `task.rs` |
//!
//! An operator that runs inline ends at step 7. The commonest of those take `dispatch::try_fast_path`, which is steps
//! 3, 6 and 7 alone. Inline or queued, a kernel for the CPU runs in `PreparedKernel::run_on_cpu`.

use std::sync::Arc;

use smallvec::SmallVec;

use super::context::is_same_device;
use super::dispatch::{ApplyMode, Outputs, dispatch};
use super::plan_cache::PlanQuery;
use super::raw_tensor::RawTensor;
use super::state::Core;
use super::storage::Storage;
use super::{access, transfer};
use crate::device::Wait;
use crate::error::{Result, bail};
use crate::interpreter::ops::{Found, Op, SearchOperand, SearchSteps};
use crate::interpreter::planning::{HOST_VALUE_BYTES, Layout};

/// Applies an operator to tensors of this channel, and returns its first `output_count` outputs.
pub(super) fn apply(
    core: &Arc<Core>,
    op: &Op,
    inputs: &[Option<&RawTensor>],
    output_count: usize,
    mode: ApplyMode,
    wait: &Wait<'_>,
) -> Result<Outputs> {
    if let Some(steps) = op.search_steps() {
        return apply_with_search(core, &steps, inputs, output_count, mode, wait);
    }
    let (mut values, mut context, mut spans_devices) = (Vec::new(), None, false);
    for (index, input) in inputs.iter().enumerate() {
        let Some(input) = input else { continue };
        // Step 1.
        if op.reads_value(index) {
            values.push((index, access::host_array(core, &transfer::to_host(core, input)?, wait)?.data().to_vec()));
        }
        spans_devices |= !is_same_device(*context.get_or_insert(input.context()), input.context());
    }
    // Step 2.
    let context = context.unwrap_or(core.default_context.as_ref());
    let query = PlanQuery { op, inputs, values: &values, output_count, context, dense: mode == ApplyMode::Internal };
    if spans_devices { apply_across_devices(core, query, mode, wait) } else { dispatch(core, query, mode, wait) }
}

/// Applies an operator whose inputs' elements decide its shape, in the steps that `ops/search.rs` describes.
#[cold]
fn apply_with_search(
    core: &Arc<Core>,
    steps: &SearchSteps<'_>,
    inputs: &[Option<&RawTensor>],
    output_count: usize,
    mode: ApplyMode,
    wait: &Wait<'_>,
) -> Result<Outputs> {
    let prepared = apply(core, &steps.before, inputs, steps.operand_count, ApplyMode::Internal, wait)?;
    let on_host = prepared.iter().map(|tensor| transfer::to_host(core, tensor)).collect::<Result<Vec<_>>>()?;
    let operands = on_host.iter().map(|tensor| {
        Ok(SearchOperand { shape: &tensor.description().shape, bytes: access::host_array(core, tensor, wait)?.data() })
    });
    let to_tensor = |found: Found| {
        let storage = Storage::from_bytes(&core.host, prepared[0].context(), found.bytes())?;
        Ok(core.new_tensor(storage, 0, Layout::dense(found.description())))
    };
    let found = steps.find(&operands.collect::<Result<Vec<_>>>()?)?;
    let found = found.into_iter().map(to_tensor).collect::<Result<Vec<_>>>()?;
    let inputs = Vec::from_iter(inputs.iter().copied().chain(found.iter().map(Some)));
    apply(core, &steps.after, &inputs, output_count, mode, wait)
}

/// As [`apply`], for an operator with one output and no omitted input.
pub(super) fn apply_one(
    core: &Arc<Core>,
    op: &Op,
    inputs: &[&RawTensor],
    mode: ApplyMode,
    wait: &Wait<'_>,
) -> Result<RawTensor> {
    let inputs: SmallVec<[_; 4]> = inputs.iter().copied().map(Some).collect();
    Ok(apply(core, op, &inputs, 1, mode, wait)?.swap_remove(0))
}

/// How strongly an input holds its operator to its own device.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Affinity {
    /// The input only decides a shape.
    None,
    /// It is a small tensor on the CPU.
    Weak,
    /// It is never moved implicitly.
    Strong,
}

/// Runs the operator on the device of the first input with the greatest affinity, and moves the others there.
#[cold]
fn apply_across_devices(core: &Arc<Core>, query: PlanQuery<'_>, mode: ApplyMode, wait: &Wait<'_>) -> Result<Outputs> {
    let PlanQuery { op, inputs, .. } = query;
    let affinity = |&(index, input): &(usize, &RawTensor)| match (op.reads_value(index), input.context()) {
        (true, _) => Affinity::None,
        (false, None) if input.description().bytes() <= HOST_VALUE_BYTES => Affinity::Weak,
        (false, _) => Affinity::Strong,
    };
    let given = || inputs.iter().enumerate().filter_map(|(index, input)| Some((index, (*input)?)));
    let (first, chosen) = given().rev().max_by_key(affinity).expect("there are inputs");
    let context = chosen.context();
    let conflicts = |input: &_| affinity(input) == Affinity::Strong && !is_same_device(input.1.context(), context);
    if let Some((index, other)) = given().find(conflicts) {
        bail!(
            Argument,
            "operator {}: input {first} is on {}, but input {index} is on {}; move one of them",
            op.type_name(),
            core.stream_of(context).device(),
            core.stream_of(other.context()).device()
        );
    }
    let move_input = |input| transfer::move_to(core, input, context, mode, wait);
    let moved = inputs.iter().map(|input| input.map(move_input).transpose()).collect::<Result<Vec<_>>>()?;
    let inputs = &Vec::from_iter(moved.iter().map(Option::as_ref));
    dispatch(core, PlanQuery { inputs, context, ..query }, mode, wait)
}
