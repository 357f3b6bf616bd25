//! Channels: an order of operators, and the devices that they run on. `import.rs` adds the ways to make tensors.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::dispatch::{self, ApplyMode};
use super::random::RandomState;
use super::raw_tensor::RawTensor;
use super::state::{ChannelOptions, Core};
use super::tensor::Tensor;
use super::{apply, scheduler, transfer};
use crate::device::{Device, Stream, Wait};
use crate::error::{Result, bail};
use crate::interpreter::ops::{Description, Op};
use crate::interpreter::planning::Layout;
use crate::log;

/// Runs operators in the order in which they were applied. Any thread may use it. Dropping it cancels nothing.
#[derive(Clone)]
pub struct Channel(pub(super) Arc<Core>);

impl Channel {
    /// A channel whose tensors are on this device unless another is named. Its worker starts when it is needed.
    pub fn new(device: &Device, mut options: ChannelOptions) -> Result<Self> {
        log::report_flag_problems();
        if options.max_pending == 0 {
            bail!(Argument, "a channel on {device} needs room for at least one pending operator");
        }
        let stream = options.stream.take().map_or_else(|| device.create_stream(), Ok)?;
        if stream.device() != device {
            bail!(Argument, "a channel on {device} cannot use a stream of {}", stream.device());
        }
        Ok(Self(Arc::new(Core::new(stream, options)?)))
    }

    /// The channel that a tensor belongs to.
    pub fn of(tensor: &Tensor) -> Self {
        Self(tensor.core.clone())
    }

    /// The stream on which its device's kernels are queued. On the CPU it is one that nothing is queued on.
    pub fn stream(&self) -> &Stream {
        self.0.stream_of(self.0.default_context.as_ref())
    }

    /// Its own device.
    pub fn device(&self) -> &Device {
        self.stream().device()
    }

    /// A wait as long as [`ChannelOptions::timeout`].
    #[inline]
    pub fn wait(&self) -> Wait<'static> {
        Wait::new(self.0.options.timeout)
    }

    #[inline]
    fn owns(&self, tensor: &Tensor) -> bool {
        Arc::ptr_eq(&self.0, &tensor.core)
    }

    #[inline]
    pub(crate) fn check_owns(&self, tensor: &Tensor) -> Result<()> {
        if !self.owns(tensor) {
            bail!(Argument, "the tensor belongs to another channel; DLPack shares one without a copy");
        }
        Ok(())
    }

    /// Applies an operator that gives one output.
    pub fn apply(&self, op: &Op, inputs: &[&Tensor]) -> Result<Tensor> {
        self.apply_one(op, inputs, &self.wait())
    }

    /// As [`Self::apply`], with another wait than the channel's own.
    pub(crate) fn apply_one(&self, op: &Op, inputs: &[&Tensor], wait: &Wait<'_>) -> Result<Tensor> {
        let mut outputs = self.apply_within(op, inputs.iter().copied().map(Some), 1, wait)?;
        Ok(outputs.next().expect("one output was asked for"))
    }

    /// Applies an operator on its inputs' device, and gives its first `count` outputs. `None` is an omitted input.
    #[inline]
    pub fn apply_within<'a, 't, I: IntoIterator<Item = Option<&'t Tensor>>>(
        &'a self,
        op: &Op,
        inputs: I,
        count: usize,
        wait: &Wait<'_>,
    ) -> Result<impl Iterator<Item = Tensor> + use<'a, I>> {
        let inputs = inputs.into_iter();
        let mut raw_inputs = SmallVec::<[_; 4]>::with_capacity(inputs.size_hint().0);
        for (index, input) in inputs.enumerate() {
            let owned = input.map_or(Ok(()), |input| self.check_owns(input));
            owned.map_err(|error| error.on(format_args!("operator {}: input {index}", op.type_name())))?;
            raw_inputs.push(input.map(|input| &input.raw));
        }
        let outputs = apply::apply(&self.0, op, &raw_inputs, count, ApplyMode::Normal, wait)?;
        Ok(outputs.into_iter().map(|raw| Tensor::new(&self.0, raw)))
    }

    /// The one output of a small operator, if it can take the fast path. With `None`, use [`Self::apply_within`].
    #[inline(always)]
    pub(crate) fn try_apply_fast<const COUNT: usize>(&self, op: &Op, inputs: [&Tensor; COUNT]) -> Option<Tensor> {
        if !inputs.iter().all(|input| self.owns(input)) {
            return None;
        }
        // SAFETY: the inputs belong to this channel.
        let output = unsafe { dispatch::try_fast_path(&self.0, op, inputs.map(|input| &input.raw)) }?;
        Some(Tensor::new(&self.0, output))
    }

    /// The same elements on another device, or the same one. Gradients go back through it.
    pub fn move_to(&self, tensor: &Tensor, device: &Device, wait: &Wait<'_>) -> Result<Tensor> {
        self.check_owns(tensor)?;
        let context = self.0.context_for(device)?;
        Ok(Tensor::new(&self.0, transfer::move_to(&self.0, &tensor.raw, context.as_ref(), ApplyMode::Normal, wait)?))
    }

    /// Queues a copy of tensors of one dtype and device into a vector in that device's memory, which no other tensor
    /// views. No tape records it, and it does not wait for capacity.
    pub(crate) fn copy_end_to_end<'t>(
        &self,
        tensors: impl Iterator<Item = &'t Tensor>,
        wait: &Wait<'_>,
    ) -> Result<Tensor> {
        let core = &self.0;
        let flatten = |tensor: &Tensor| {
            self.check_owns(tensor)?;
            let description = Description::new(tensor.description().dtype, &[tensor.description().count() as i64]);
            Ok(RawTensor { layout: Arc::new(Layout::dense(description)), ..transfer::to_dense(core, &tensor.raw)? })
        };
        let (parts, concat) =
            (tensors.map(flatten).collect::<Result<Vec<_>>>()?, Op::new("Concat", Some(r#"{"axis":0}"#))?);
        let whole = apply::apply_one(core, &concat, &Vec::from_iter(&parts), ApplyMode::Internal, wait)?;
        let is_view = parts.iter().any(|part| Arc::ptr_eq(&part.storage, &whole.storage));
        let copy = if is_view {
            transfer::enqueue_copy(core, &whole, whole.context())
        } else {
            transfer::upload_host_value(core, whole)
        };
        Ok(Tensor::new(core, copy?))
    }

    /// Holds the CPU's operators back until the result is dropped, or something waits for one of them.
    pub(crate) fn defer_execution(&self) -> impl Drop {
        scheduler::Deferral::begin(&self.0)
    }

    /// Waits until another operator may be queued.
    pub(crate) fn wait_for_capacity(&self, wait: &Wait<'_>) -> Result<()> {
        scheduler::wait_for_capacity(&self.0, wait)
    }

    /// Makes the channel's later work on a device wait for what is queued on `stream`. For the CPU, the caller waits.
    pub(crate) fn order_after(&self, device: &Device, stream: &Stream, wait: &Wait<'_>) -> Result<()> {
        let (context, tail) = (self.0.context_for(device)?, stream.tail()?);
        context.map_or_else(|| tail.sync_within(wait), |context| context.stream().wait_within(&tail, wait))
    }

    /// Waits for every operator applied so far, and fails with the first error that has not been read from a tensor.
    pub fn sync(&self, wait: &Wait<'_>) -> Result<()> {
        let core = &*self.0;
        let ticket = core.state.lock().queue.last_ticket;
        scheduler::wait_for_ticket(core, ticket, format_args!("the operators of {core}"), wait)?;
        let contexts = core.contexts.lock().clone();
        contexts.iter().try_for_each(|context| context.stream().sync_within(wait))?;
        core.host.free_list.flush();
        core.errors.report()
    }

    /// Text that says where all its random sequences stand, after the operators applied so far. This does not wait.
    pub fn random_state(&self) -> String {
        let state = self.0.state.lock().random.clone();
        state.to_json().to_string()
    }

    /// Makes the operators applied from now on draw what they would have after [`Self::random_state`] gave this text.
    pub fn set_random_state(&self, text: &str) -> Result<()> {
        let state = RandomState::parse(text)?;
        let _replaced = std::mem::replace(&mut self.0.state.lock().random, state);
        Ok(())
    }

    /// Its state and statistics, as JSON.
    pub fn describe(&self) -> serde_json::Value {
        let Core { counters, options, progress, .. } = &*self.0;
        let state = self.0.state.lock();
        let (pending, pending_bytes) = state.queue.pending(progress);
        serde_json::json!({
            "device": self.device().to_string(),
            "pending": pending,
            "pending_bytes": pending_bytes,
            "max_pending": options.max_pending,
            "max_pending_bytes": options.max_pending_bytes,
            "queued": state.queue.last_ticket,
            "ran_on_caller": state.ran_inline,
            "kernels": counters.kernels.load(Relaxed),
            "fused": counters.fused.load(Relaxed),
            "in_place": counters.in_place.load(Relaxed),
            "fallbacks": counters.fallbacks.load(Relaxed),
            "plans": state.plans.len(),
            "tapes": state.tapes.len(),
            "threads": state.settings.threads,
            "instruction_set": stoker_kernels::cpu::instruction_set(),
        })
    }
}
