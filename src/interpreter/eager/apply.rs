//! Applying an operator: finding its plan, and running it at once or queueing it.

use std::sync::Arc;

use smallvec::SmallVec;
use stoker_kernels::cpu::SingleThread;

use super::channel::{Channel, Core, State};
use super::fusion::Read;
use super::memo::Request;
use super::plan::{Plan, Weight};
use super::planner::Cell;
use super::random::RandomState;
use super::recording::{Rule, Wanted};
use super::runner::Call;
use super::sanity::Check;
use super::site::Site;
use super::storage::{HOST_VALUE_BYTES, Storage};
use super::task::{Input, Task};
use super::tensor::Tensor;
use crate::device::Wait;
use crate::error::{Result, bail};
use crate::interpreter::ops::{self, Op};
use crate::profile;
use crate::sys::adaptive_lock::AdaptiveGuard;

/// An operator's outputs.
pub type Outputs = SmallVec<[Tensor; 1]>;

/// The storage of each of a plan's cells.
type Cells = SmallVec<[Arc<Storage>; 2]>;

/// How an operator is applied.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Manner {
    Usual,
    /// By a caller that has made room, and cannot stop half-way.
    Admitted,
    /// To get at a tensor's elements: outputs are dense, no tape records it, and it never waits.
    Internal,
}

impl Channel {
    /// Applies an operator that gives one output.
    pub fn apply(&self, op: &Op, inputs: &[&Tensor]) -> Result<Tensor> {
        self.0.apply_one(op, inputs, Manner::Usual, &self.wait())
    }

    /// Applies an operator, some of whose inputs may be omitted. It runs on its inputs' device.
    #[inline]
    pub fn apply_within(&self, op: &Op, inputs: &[Option<&Tensor>], count: usize, wait: &Wait<'_>) -> Result<Outputs> {
        self.0.apply(op, inputs, count, Manner::Usual, wait)
    }
}

impl Core {
    pub(super) fn apply_one(
        self: &Arc<Self>,
        op: &Op,
        inputs: &[&Tensor],
        manner: Manner,
        wait: &Wait<'_>,
    ) -> Result<Tensor> {
        let inputs: SmallVec<[_; 4]> = inputs.iter().copied().map(Some).collect();
        Ok(self.apply(op, &inputs, 1, manner, wait)?.swap_remove(0))
    }

    pub(super) fn apply(
        self: &Arc<Self>,
        op: &Op,
        inputs: &[Option<&Tensor>],
        output_count: usize,
        manner: Manner,
        wait: &Wait<'_>,
    ) -> Result<Outputs> {
        let (mut values, mut site, mut is_mixed) = (Vec::new(), None, false);
        for (index, input) in inputs.iter().enumerate() {
            let Some(input) = input else { continue };
            self.check_owns(input)
                .map_err(|error| error.on(format_args!("operator {}: input {index}", op.type_name())))?;
            if op.reads_value(index) {
                values.push((index, input.on_host()?.value(wait)?.data().to_vec()));
            }
            let own = input.storage.site.as_ref();
            is_mixed |= site.get_or_insert(own).map(Arc::as_ptr) != own.map(Arc::as_ptr);
        }
        let site = site.unwrap_or(self.home.as_ref());
        let request = Request { op, inputs, values: &values, output_count, site, dense: manner == Manner::Internal };
        if is_mixed { self.apply_mixed(request, manner, wait) } else { self.carry_out(request, manner, wait) }
    }

    /// Small tensors, and those that only decide a shape, follow the others to their device.
    #[cold]
    fn apply_mixed(self: &Arc<Self>, request: Request<'_>, manner: Manner, wait: &Wait<'_>) -> Result<Outputs> {
        let Request { op, inputs, .. } = request;
        let claim = |(index, input): (usize, &Tensor)| match (op.reads_value(index), &input.storage.site) {
            (true, _) => 0,
            (false, None) if input.description().bytes() <= HOST_VALUE_BYTES => 1,
            (false, _) => 2,
        };
        let given = || inputs.iter().enumerate().filter_map(|(index, input)| Some((index, (*input)?)));
        let (first, leader) = given().rev().max_by_key(|&input| claim(input)).expect("there are inputs");
        if let Some((index, other)) = given().find(|&input| claim(input) == 2 && input.1.device() != leader.device()) {
            bail!(
                Argument,
                "operator {}: input {first} is on {}, but input {index} is on {}; move one of them",
                op.type_name(),
                leader.device(),
                other.device()
            );
        }
        let site = leader.storage.site.as_ref();
        let moved = inputs.iter().map(|input| input.map(|input| self.moved(input, site, manner, wait)).transpose());
        let moved = moved.collect::<Result<Vec<_>>>()?;
        self.carry_out(
            Request { inputs: &Vec::from_iter(moved.iter().map(Option::as_ref)), site, ..request },
            manner,
            wait,
        )
    }

    #[inline]
    fn carry_out(self: &Arc<Self>, mut request: Request<'_>, manner: Manner, wait: &Wait<'_>) -> Result<Outputs> {
        let (asked, inputs) = (request.output_count, request.inputs);
        // What cannot be done under the lock is done without it, and then all is looked at again.
        loop {
            let mut guard = self.lock();
            let State { memo, tapes, backlog, settings, next_id, lineage, random, ran_on_caller, .. } = &mut *guard;
            let is_recorded = manner != Manner::Internal && tapes.iter().any(|tape| tape.wants_any(inputs));
            request.output_count = if is_recorded { request.op.recorded_outputs(asked) } else { asked };
            let Some(entry) = memo.find(&request) else {
                self.add_plan(guard, &request)?;
                continue;
            };
            let mut rules = SmallVec::<[_; 2]>::new();
            if is_recorded && let Err(wanted) = entry.find_rules(tapes, inputs, asked, &mut rules) {
                self.add_rule(guard, &request, wanted)?;
                continue;
            }
            let plan = &entry.plan;
            let is_at_hand = |input: &&Tensor| input.storage.is_ready() && input.storage.is_on_host();
            let runs_here = match plan.weight {
                Weight::Small => self.schedule.is_done(backlog.submitted),
                Weight::Tiny => inputs.iter().flatten().all(is_at_hand),
                weight => weight == Weight::Nothing,
            };
            if !runs_here {
                if manner == Manner::Usual && self.is_full(backlog) {
                    drop(guard);
                    self.make_room(wait)?;
                    continue;
                }
                self.hire(backlog)?;
            }

            let ticket = if runs_here { 0 } else { backlog.submitted + 1 };
            let (mut cells, mut outputs) = (Cells::new(), Outputs::new());
            self.fill_cells(&mut cells, plan, request.site, ticket, random)?;
            let tasks = if runs_here {
                *ran_on_caller += 1;
                self.run_here(plan, inputs, &cells);
                None
            } else {
                Some(tasks(plan, inputs, &cells))
            };
            fill_outputs(&mut outputs, plan, inputs, &mut cells, next_id);
            // A temporary that is still held here when the worker looks would be neither fused nor overwritten.
            drop(cells);
            lineage.note(&outputs, inputs.iter().flatten().copied());
            for (tape, rule) in rules {
                tapes[tape].record(entry.rules[rule].1.as_ref(), inputs, &outputs);
            }
            if !plan.decomposed.is_empty() {
                ops::record_decomposed(&plan.decomposed);
            }
            let is_synchronous = settings.synchronous && manner != Manner::Internal;
            match tasks {
                None => drop(guard),
                Some(tasks) => {
                    let check = (settings.checks && manner != Manner::Internal).then(|| {
                        let computed = outputs.iter().filter(|output| output.storage.ticket == ticket);
                        let inputs = inputs.iter().map(|input| input.cloned()).collect();
                        Box::new(Check { inputs, outputs: computed.cloned().collect() })
                    });
                    let (origin, bytes, needs_worker) = (plan.origin.clone(), plan.bytes, plan.needs_worker);
                    self.submit(guard, Call { origin, tasks, bytes, needs_worker, check });
                }
            }
            outputs.truncate(asked);
            if is_synchronous {
                outputs.iter().try_for_each(|output| output.finish(&wait.untimed()))?;
            }
            return Ok(outputs);
        }
    }

    #[cold]
    fn add_plan(self: &Arc<Self>, state: AdaptiveGuard<'_, State>, request: &Request<'_>) -> Result<()> {
        let settings = state.settings.clone();
        drop(state);
        let subject = request.subject();
        let plan = Plan::new(&subject, &settings)?;
        if request.op.has_host_type() {
            self.watch_registrations();
        }
        let mut state = self.state.lock();
        let is_wanted = Arc::ptr_eq(&state.settings, &settings) && state.memo.find(request).is_none();
        if is_wanted {
            let evicted = state.memo.insert(request, subject, plan);
            drop(state);
            drop(evicted);
        }
        Ok(())
    }

    #[cold]
    fn add_rule(&self, mut state: AdaptiveGuard<'_, State>, request: &Request<'_>, wanted: Wanted) -> Result<()> {
        let settings = state.settings.clone();
        let plan = &state.memo.find(request).expect("its plan was just found").plan;
        let (outputs, lacks_rule) =
            (plan.outputs.iter().map(|(_, layout)| layout.clone()).collect(), plan.lacks_gradient());
        drop(state);
        let rule = Rule::new(&request.subject(), outputs, &wanted, lacks_rule, &settings.policy);
        let mut state = self.state.lock();
        if Arc::ptr_eq(&state.settings, &settings)
            && let Some(entry) = state.memo.find(request)
        {
            entry.rules.push((wanted, rule.map(Arc::new)));
        }
        Ok(())
    }

    #[inline]
    fn fill_cells(
        self: &Arc<Self>,
        cells: &mut Cells,
        plan: &Plan,
        site: Option<&Arc<Site>>,
        ticket: u64,
        random: &mut RandomState,
    ) -> Result<()> {
        for cell in &plan.cells {
            cells.push(match cell {
                Cell::Computed(size) => {
                    let storage = Storage::new(self, site, *size, ticket);
                    if ticket == 0 {
                        // SAFETY: nobody else has it yet.
                        unsafe { storage.allocate_on_host() }?;
                    }
                    storage
                }
                Cell::Constant(bytes) => Storage::holding(self, site, bytes)?,
                Cell::Seed(seed) => Storage::holding(self, site, &random.next_key(*seed).to_ne_bytes())?,
                Cell::Input => unreachable!("inputs are not among a plan's cells"),
            });
        }
        Ok(())
    }

    /// Runs a plan whose inputs are all ready in host memory.
    #[inline]
    fn run_here(&self, plan: &Plan, inputs: &[Option<&Tensor>], cells: &Cells) {
        let _span = profile::span_with("operator", |label| plan.origin.label(label, None));
        for step in &plan.steps {
            let (computation, output) = (step.action.computation(), &cells[step.outputs[0] - inputs.len()]);
            let (mut addresses, mut failure) = (SmallVec::<[*const u8; 4]>::new(), None);
            // SAFETY: the inputs are ready, earlier steps have filled their cells, and nobody else has the output.
            unsafe {
                for &read in &step.inputs {
                    let (storage, offset) = locate(read, inputs, cells);
                    addresses.push(storage.host().start.wrapping_add(offset));
                    failure = failure.or(storage.failure());
                }
                match (failure, computation.expect("only kernels run on the caller's thread")) {
                    (Some(failure), _) => output.fail(failure),
                    (None, computation) => {
                        if let Err(error) = computation.run(&addresses, output.host().start, &SingleThread) {
                            output.fail(&self.unread.add(error.on(&plan.origin)));
                        }
                    }
                }
            }
        }
    }
}

/// The storage that a plan means, and the offset in it.
#[inline]
fn locate<'a>(read: Read, inputs: &[Option<&'a Tensor>], cells: &'a Cells) -> (&'a Arc<Storage>, usize) {
    match inputs.get(read.memory) {
        Some(input) => {
            let input = input.expect("a plan reads no omitted input");
            (&input.storage, input.offset.wrapping_add_signed(read.offset))
        }
        None => (&cells[read.memory - inputs.len()], read.offset as usize),
    }
}

fn tasks(plan: &Plan, inputs: &[Option<&Tensor>], cells: &Cells) -> SmallVec<[Option<Task>; 1]> {
    let input = |&read: &Read| {
        let (storage, offset) = locate(read, inputs, cells);
        Input { storage: storage.clone(), offset }
    };
    let tasks = plan.steps.iter().map(|step| Task {
        action: step.action.clone(),
        inputs: step.inputs.iter().map(input).collect(),
        outputs: step.outputs.iter().map(|&memory| cells[memory - inputs.len()].clone()).collect(),
    });
    tasks.map(Some).collect()
}

#[inline]
fn fill_outputs(outputs: &mut Outputs, plan: &Plan, inputs: &[Option<&Tensor>], cells: &mut Cells, next_id: &mut u64) {
    for (read, layout) in &plan.outputs {
        // The usual output is the last cell, which is then moved and not counted up and down.
        let is_last = outputs.len() + 1 == plan.outputs.len() && read.memory + 1 == inputs.len() + cells.len();
        let (storage, offset) = match is_last.then(|| cells.pop()).flatten() {
            Some(storage) => (storage, read.offset as usize),
            None => {
                let (storage, offset) = locate(*read, inputs, cells);
                (storage.clone(), offset)
            }
        };
        outputs.push(Tensor { storage, offset, layout: layout.clone(), id: *next_id });
        *next_id += 1;
    }
}
