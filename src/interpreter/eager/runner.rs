//! What the thread with a channel's turn does: it fuses a window of calls, and runs them one by one.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use hashbrown::HashMap;
use smallvec::SmallVec;

use super::action::Action;
use super::channel::Core;
use super::fusion::{self, Chain, Link, Read, Wire};
use super::layout::Hashing;
use super::plan::Origin;
use super::sanity::Check;
use super::task::Task;
use super::team::Threads;
use crate::profile::{self, Label};

/// A runner that has fused more distinct chains than this starts again.
const MAX_CHAINS: usize = 1024;

/// One application of an operator.
pub(super) struct Call {
    pub(super) origin: Arc<Origin>,
    /// One that has run, or has been fused into a later one, is `None`.
    pub(super) tasks: SmallVec<[Option<Task>; 1]>,
    /// What it counts for against the bound on running ahead.
    pub(super) bytes: usize,
    pub(super) needs_worker: bool,
    pub(super) check: Option<Box<Check>>,
}

impl Call {
    /// The elements of its last task, if that is one that the next call could be fused with.
    pub(super) fn open_end(&self) -> Option<usize> {
        let task = self.tasks.last()?.as_ref().filter(|task| task.action.is_map() && self.check.is_none())?;
        task.action.kernel().map(|kernel| kernel.count)
    }

    /// # Safety
    /// The caller has the turn, and every earlier call has run.
    pub(super) unsafe fn run(self, core: &Core, threads: &Threads) {
        let Self { origin, tasks, check, .. } = self;
        let Some(last) = tasks.iter().flatten().last() else { return };
        let fused = || tasks.iter().flatten().find_map(|task| task.action.computation()?.fused.as_deref());
        let site = last.site().cloned();
        let _span = profile::span_with("operator", |label| origin.label(label, fused()));
        let _on_device =
            site.as_ref().map(|site| site.stream().timed_span("operator", |label| origin.label(label, fused())));
        core.counts.kernels.fetch_add(tasks.iter().flatten().count() as u64, Relaxed);
        // SAFETY: the caller says so, and the tasks are in order.
        unsafe {
            let run_tasks = || tasks.into_iter().flatten().for_each(|task| task.run(core, &origin, threads));
            match check {
                Some(check) => check.around(core, &origin, run_tasks),
                None => run_tasks(),
            }
        }
    }
}

impl Origin {
    pub(super) fn label<'a>(&self, label: &'a mut Label, fused: Option<&str>) -> &'a mut Label {
        label.name_bytes(fused.unwrap_or(&self.name).as_bytes()).text_bytes("inputs", self.inputs.as_bytes())
    }
}

/// The turn itself: whoever holds this runs the channel's calls.
#[derive(Default)]
pub(super) struct Runner {
    /// Calls that have been looked at for fusion.
    pub(super) window: VecDeque<Call>,
    /// By the serials of their members, and their wires.
    fused: HashMap<(Vec<u64>, Vec<Wire>), Arc<Action>, Hashing>,
}

impl Runner {
    /// Replaces each chain in the window whose temporaries nobody else holds with one task.
    pub(super) fn fuse(&mut self, core: &Core) {
        // Finding them changes no task, so a bug there costs only speed.
        for (members, fused) in catch_unwind(AssertUnwindSafe(|| self.find_chains())).unwrap_or_default() {
            core.counts.fused.fetch_add(members.len() as u64 - 1, Relaxed);
            let (call, task) = members[members.len() - 1];
            members.iter().for_each(|&(call, task)| self.window[call].tasks[task] = None);
            self.window[call].tasks[task] = Some(fused);
        }
    }

    /// Each chain's members, as a call and a task of it, with the task that does their work.
    fn find_chains(&mut self) -> Vec<(Vec<(usize, usize)>, Task)> {
        let mut tasks = Vec::new();
        for (place, call) in self.window.iter().enumerate().filter(|(_, call)| call.check.is_none()) {
            tasks.extend(
                call.tasks.iter().enumerate().filter_map(|(index, task)| Some(((place, index), task.as_ref()?))),
            );
        }
        if tasks.len() < 2 {
            return Vec::new();
        }
        let links: Vec<_> = tasks.iter().map(|(_, task)| link(task)).collect();
        let fuse = |chain: Chain| {
            if self.fused.len() >= MAX_CHAINS {
                self.fused.clear();
            }
            let members = || chain.members.iter().map(|&member| tasks[member]);
            let serials = members().filter_map(|(_, task)| task.action.computation()).map(|member| member.serial);
            let action = self.fused.entry((serials.collect(), chain.wires.clone())).or_insert_with(|| {
                // An operator that keeps a task of its own keeps its own span too.
                let calls: Vec<_> = members().map(|((call, _), _)| call).collect();
                let is_named = |tasks: &&[usize]| {
                    Some(&tasks[0]) == calls.last() || tasks.len() == self.window[tasks[0]].tasks.len()
                };
                let named = calls.chunk_by(usize::eq).filter(is_named).map(|tasks| &*self.window[tasks[0]].origin.name);
                Arc::new(Action::compute(chain.kernel(&links), Some(Vec::from_iter(named).join("+"))))
            });
            let (last, computation) = (tasks[chain.last()].1, action.computation()?);
            if let Some(site) = last.site().filter(|_| computation.launcher.get().is_none()) {
                let launcher = site.accelerator.try_prepare(computation.kernel())?;
                computation.launcher.get_or_init(|| launcher);
            }
            let inputs = chain.sources.iter().map(|&(link, index)| tasks[link].1.inputs[index].clone()).collect();
            let task = Task { action: action.clone(), inputs, outputs: last.outputs.clone() };
            Some((members().map(|(place, _)| place).collect(), task))
        };
        fusion::chains(&links).into_iter().filter_map(fuse).collect()
    }
}

/// A storage that only tasks in the window hold can gain no other holder, so a stale count only forbids fusion.
fn link(task: &Task) -> Link<'_> {
    let read =
        |input: &super::task::Input| Read { memory: Arc::as_ptr(&input.storage).addr(), offset: input.offset as isize };
    Link {
        kernel: task.action.kernel(),
        inputs: task.inputs.iter().map(read).collect(),
        output: Arc::as_ptr(&task.outputs[0]).addr(),
        uses: Arc::strong_count(&task.outputs[0]) - 1,
    }
}
