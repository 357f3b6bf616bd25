//! The usual small operator in a straight line: one kernel, on the CPU, with nothing pending and nothing recording.
//!
//! It does what `apply` would, in half the time, as no list is built or moved.

use stoker_kernels::cpu::SingleThread;

use super::channel::{Channel, State};
use super::memo::Request;
use super::storage::Storage;
use super::tensor::Tensor;
use crate::interpreter::ops::Op;
use crate::profile;

impl Channel {
    /// The one output of an operator that can run here and now. With `None` nothing was done, and `apply` decides.
    #[inline(always)]
    pub(crate) fn apply_at_once<const COUNT: usize>(&self, op: &Op, inputs: [&Tensor; COUNT]) -> Option<Tensor> {
        let core = &self.0;
        let mut guard = core.state.lock();
        let State { memo, tapes, backlog, settings, next_id, lineage, ran_on_caller, .. } = &mut *guard;
        let is_idle = tapes.is_empty() && core.schedule.is_done(backlog.submitted);
        let is_sound = |input: &&Tensor| {
            let storage = &*input.storage;
            // SAFETY: with nothing pending, every tensor of this channel is ready.
            std::ptr::eq(&**core, &*storage.core) && storage.site.is_none() && unsafe { storage.failure() }.is_none()
        };
        if !is_idle || !inputs.iter().all(is_sound) || settings.are_stale() || profile::may_be_on() {
            return None;
        }
        let request = Request { op, inputs: &inputs.map(Some), values: &[], output_count: 1, site: None, dense: false };
        let plan = &memo.find(&request).filter(|entry| entry.plan.is_direct)?.plan;
        let (computation, (_, layout)) = (plan.steps.first()?.action.computation()?, plan.outputs.first()?);
        let storage = Storage::new(core, None, plan.bytes, 0);
        // SAFETY: the inputs are ready in host memory, a direct plan's kernel takes them as they are, and nobody else
        // has the output yet.
        unsafe {
            let addresses = inputs.map(|input| input.storage.host().start.wrapping_add(input.offset).cast_const());
            computation.run(&addresses, storage.allocate_on_host().ok()?, &SingleThread).ok()?;
        }
        (*ran_on_caller, *next_id) = (*ran_on_caller + 1, *next_id + 1);
        let output = Tensor { storage, offset: 0, layout: layout.clone(), id: *next_id - 1 };
        lineage.note(std::slice::from_ref(&output), inputs.into_iter());
        Some(output)
    }
}
