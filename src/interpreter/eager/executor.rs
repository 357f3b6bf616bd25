//! The executor: a window of queued operators, which are fused and then run one by one.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use hashbrown::HashMap;
use smallvec::SmallVec;

use super::anomaly::AnomalyCheck;
use super::task::{Counters, Task, TaskEnv, TaskInput};
use crate::interpreter::planning::fusion::{self, Chain, FusionNode, InputSource};
use crate::interpreter::planning::{Action, FastHash, MemoryRef, OpLabel};
use crate::profile;

/// The cache of fused kernels is emptied when it has this many.
const MAX_CHAINS: usize = 1024;

/// A task that has been fused into a later one is `None`.
pub(super) type Tasks = SmallVec<[Option<Task>; 1]>;

/// One application of an operator, which waits to run.
pub(super) struct QueuedOp {
    pub(super) label: Arc<OpLabel>,
    pub(super) tasks: Tasks,
    /// What it counts for against the channel's `max_pending_bytes`.
    pub(super) bytes: usize,
    pub(super) needs_worker: bool,
    /// As its plan's, with that of any operators that were fused into it.
    pub(super) cost: usize,
    pub(super) check: Option<Box<AnomalyCheck>>,
}

impl QueuedOp {
    /// The number of elements that its last task computes, if a later operator could be fused with that task.
    pub(super) fn fusable_elements(&self) -> Option<usize> {
        let task = self.tasks.last()?.as_ref().filter(|task| task.action.is_elementwise() && self.check.is_none())?;
        task.action.kernel().map(|kernel| kernel.count)
    }

    /// # Safety
    /// The caller holds the executor, and every earlier operator has run.
    pub(super) unsafe fn run(self, env: &TaskEnv<'_>) {
        let Self { label, tasks, check, .. } = self;
        let Some(last) = tasks.iter().flatten().last() else { return };
        let fused = || tasks.iter().flatten().find_map(|task| task.action.prepared()?.fused_names.as_deref());
        let context = last.context().cloned();
        let _span = profile::span_with("operator", |span| label.fill_span(span, fused()));
        let _on_device = context
            .as_ref()
            .map(|context| context.stream().timed_span("operator", |span| label.fill_span(span, fused())));
        env.counters.kernels.fetch_add(tasks.iter().flatten().count() as u64, Relaxed);
        // SAFETY: this thread holds the executor, and the tasks run in order after those of every earlier operator.
        unsafe {
            let run_tasks = || tasks.into_iter().flatten().for_each(|task| task.run(env, &label));
            match check {
                Some(check) => check.run_checked(env, &label, run_tasks),
                None => run_tasks(),
            }
        }
    }
}

/// A channel has one, and the thread that has taken it from the queue is the only one that runs queued operators.
#[derive(Default)]
pub(super) struct Executor {
    /// The oldest operators that have not run. Fusion has already seen them.
    pub(super) window: VecDeque<QueuedOp>,
    /// Fused kernels, by their members' ids and how those are connected.
    fused: HashMap<(Vec<u64>, Vec<InputSource>), Arc<Action>, FastHash>,
}

impl Executor {
    /// Replaces each chain in the window with one task, if nothing else holds its temporaries.
    pub(super) fn fuse(&mut self, counters: &Counters) {
        // Finding them changes no task, so a bug there costs only speed.
        for (members, fused) in catch_unwind(AssertUnwindSafe(|| self.find_chains())).unwrap_or_default() {
            counters.fused.fetch_add(members.len() as u64 - 1, Relaxed);
            let (op, task) = members[members.len() - 1];
            members.iter().for_each(|&(op, task)| self.window[op].tasks[task] = None);
            self.window[op].tasks[task] = Some(fused);
            self.window[op].cost = members.iter().map(|&(op, _)| self.window[op].cost).fold(0, usize::saturating_add);
        }
    }

    /// Each chain's members, as the indices of an operator and of its task, with the task that does their work.
    fn find_chains(&mut self) -> Vec<(Vec<(usize, usize)>, Task)> {
        let mut tasks = Vec::new();
        for (position, op) in self.window.iter().enumerate().filter(|(_, op)| op.check.is_none()) {
            tasks.extend(
                op.tasks.iter().enumerate().filter_map(|(index, task)| Some(((position, index), task.as_ref()?))),
            );
        }
        if tasks.len() < 2 {
            return Vec::new();
        }
        let nodes: Vec<_> = tasks.iter().map(|(_, task)| fusion_node(task)).collect();
        let fuse = |chain: Chain| {
            if self.fused.len() >= MAX_CHAINS {
                self.fused.clear();
            }
            let members = || chain.members.iter().map(|&member| tasks[member]);
            let ids = members().filter_map(|(_, task)| task.action.prepared()).map(|member| member.id);
            let action = self.fused.entry((ids.collect(), chain.input_sources.clone())).or_insert_with(|| {
                // An operator that keeps a task of its own keeps its own span too.
                let ops: Vec<_> = members().map(|((op, _), _)| op).collect();
                let is_named = |tasks: &&[usize]| {
                    Some(&tasks[0]) == ops.last() || tasks.len() == self.window[tasks[0]].tasks.len()
                };
                let named = ops.chunk_by(usize::eq).filter(is_named).map(|tasks| &*self.window[tasks[0]].label.name);
                Arc::new(Action::from_kernel(chain.kernel(&nodes), Some(Vec::from_iter(named).join("+"))))
            });
            let (last, prepared) = (tasks[chain.last()].1, action.prepared()?);
            if let Some(context) = last.context().filter(|_| prepared.launcher.get().is_none()) {
                let launcher = context.accelerator.try_prepare(prepared.kernel())?;
                prepared.launcher.get_or_init(|| launcher);
            }
            let inputs = chain.inputs.iter().map(|&(node, index)| tasks[node].1.inputs[index].clone()).collect();
            let task = Task { action: action.clone(), inputs, outputs: last.outputs.clone() };
            Some((members().map(|(position, _)| position).collect(), task))
        };
        fusion::find_chains(&nodes).into_iter().filter_map(fuse).collect()
    }
}

/// The output's reference count gives its uses. A storage that only the window's tasks hold can gain no other holder,
/// so a stale count can only prevent a fusion.
fn fusion_node(task: &Task) -> FusionNode<'_> {
    let read =
        |input: &TaskInput| MemoryRef { memory: Arc::as_ptr(&input.storage).addr(), offset: input.offset as isize };
    FusionNode {
        kernel: task.action.kernel(),
        inputs: task.inputs.iter().map(read).collect(),
        output: Arc::as_ptr(&task.outputs[0]).addr(),
        uses: Arc::strong_count(&task.outputs[0]) - 1,
        is_on_cpu: task.context().is_none(),
    }
}
