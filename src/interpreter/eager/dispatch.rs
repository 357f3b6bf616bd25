//! Steps 3 to 8 of `apply.rs`: from an operator whose inputs are on one device to kernels that have run or are queued.
//!
//! A small operator takes a few hundred nanoseconds, so all these steps share one acquisition of the channel's lock.
//! That also gives tickets, tensor ids, random keys and tape entries one order. Whatever must not be done under the
//! lock is done by [`dispatch`], which then starts again.

use std::sync::Arc;

use smallvec::SmallVec;
use stoker_kernels::cpu::{Scratch, SingleThread};

use super::anomaly::AnomalyCheck;
use super::executor::{QueuedOp, Tasks};
use super::gradient_rule::{GradientMask, GradientRule};
use super::plan_cache::{PlanQuery, TapeRules};
use super::random::RandomState;
use super::raw_tensor::RawTensor;
use super::state::{Core, State};
use super::storage::Storage;
use super::task::{Task, TaskInput};
use super::{access, eviction, scheduler};
use crate::device::Wait;
use crate::error::Result;
use crate::interpreter::ops::{self, Op};
use crate::interpreter::planning::{InlinePolicy, MemoryRef, Plan, StorageSpec};
use crate::profile;
use crate::sys::adaptive_lock::AdaptiveGuard;

pub(super) type Outputs = SmallVec<[RawTensor; 1]>;
type Inputs<'a> = [Option<&'a RawTensor>];
/// One storage for each of [`Plan::storages`].
type Storages = SmallVec<[Arc<Storage>; 2]>;

/// Who applies an operator.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ApplyMode {
    /// The host.
    Normal,
    /// A caller that has already waited for capacity, and cannot stop half-way. The queue may exceed its limits.
    Admitted,
    /// The interpreter, to reach a tensor's elements. Outputs are dense, no tape records them, and it never waits.
    Internal,
}

/// How one attempt under the lock ended. After the last three, nothing has changed.
enum Attempt {
    RanInline,
    Queued,
    NeedsPlan,
    NeedsGradientRule(GradientMask),
    QueueIsFull,
}

#[inline]
pub(super) fn dispatch(
    core: &Arc<Core>,
    mut query: PlanQuery<'_>,
    mode: ApplyMode,
    wait: &Wait<'_>,
) -> Result<Outputs> {
    let (wanted_outputs, mut outputs) = (query.output_count, Outputs::new());
    let is_synchronous = loop {
        let mut state = core.lock_with_current_settings();
        let is_synchronous = state.settings.synchronous && mode != ApplyMode::Internal;
        match attempt(core, &mut state, &mut query, wanted_outputs, mode, &mut outputs)? {
            Attempt::RanInline => break is_synchronous,
            Attempt::Queued => {
                scheduler::unlock_and_wake_worker(core, state);
                break is_synchronous;
            }
            Attempt::NeedsPlan => add_plan(core, state, &query)?,
            Attempt::NeedsGradientRule(mask) => add_gradient_rule(core, state, &query, mask),
            Attempt::QueueIsFull => {
                drop(state);
                scheduler::wait_for_capacity(core, wait)?;
            }
        }
    };
    outputs.truncate(wanted_outputs);
    if is_synchronous {
        outputs.iter().try_for_each(|output| access::wait_until_computed(core, output, &wait.untimed()))?;
    }
    Ok(outputs)
}

#[inline(always)]
fn attempt(
    core: &Arc<Core>,
    state: &mut State,
    query: &mut PlanQuery<'_>,
    wanted_outputs: usize,
    mode: ApplyMode,
    outputs: &mut Outputs,
) -> Result<Attempt> {
    let inputs = query.inputs;

    // Step 3: the plan. An operator that is recorded may have extra outputs, which its gradient needs.
    let is_recorded = mode != ApplyMode::Internal && state.tapes.iter().any(|tape| tape.should_record(inputs));
    query.output_count = if is_recorded { query.op.recorded_outputs(wanted_outputs) } else { wanted_outputs };
    let Some(cached) = state.plans.find(query) else { return Ok(Attempt::NeedsPlan) };
    let plan = &cached.plan;

    // Step 4: the gradient rules.
    let mut rules = TapeRules::new();
    if is_recorded && let Err(mask) = cached.find_rules(&state.tapes, inputs, wanted_outputs, &mut rules) {
        return Ok(Attempt::NeedsGradientRule(mask));
    }

    // Step 5: inline or queued.
    let runs_inline = can_run_inline(core, plan, inputs, state.queue.last_ticket);
    if !runs_inline {
        if mode == ApplyMode::Normal && scheduler::is_full(core, &state.queue) {
            return Ok(Attempt::QueueIsFull);
        }
        scheduler::ensure_worker(core, &mut state.worker)?;
    }

    // Step 6: the storages and the kernels.
    let ticket = if runs_inline { 0 } else { state.queue.last_ticket + 1 };
    let mut storages = Storages::new();
    create_storages(core, plan, query, ticket, &mut state.random, &mut storages)?;
    let tasks = if runs_inline {
        state.ran_inline += 1;
        run_inline(core, plan, inputs, &storages);
        None
    } else {
        Some(bind_tasks(plan, inputs, &storages))
    };

    // Step 7: the outputs and the tapes.
    create_outputs(plan, inputs, &mut storages, &mut state.next_id, outputs);
    // A temporary that is still held here when the worker sees it would be neither fused nor overwritten in place.
    drop(storages);
    state.dependencies.record(outputs, inputs.iter().flatten().copied());
    for (tape, rule) in rules {
        state.tapes[tape].record(rule, inputs, outputs);
    }
    if !plan.decomposed.is_empty() {
        ops::record_decomposed(&plan.decomposed);
    }

    // Step 8: the queue.
    let Some(tasks) = tasks else { return Ok(Attempt::RanInline) };
    let is_checked = state.settings.checks_anomalies && mode != ApplyMode::Internal;
    let check = is_checked.then(|| Box::new(AnomalyCheck::new(inputs, outputs, ticket)));
    let op = QueuedOp {
        label: plan.label.clone(),
        tasks,
        bytes: plan.bytes,
        needs_worker: plan.needs_worker,
        cost: plan.cost,
        check,
    };
    scheduler::enqueue(core, state, op);
    Ok(Attempt::Queued)
}

/// Makes the plan without the lock, since planning may log or call the host, and caches it.
#[cold]
fn add_plan(core: &Arc<Core>, state: AdaptiveGuard<'_, State>, query: &PlanQuery<'_>) -> Result<()> {
    let settings = state.settings.clone();
    drop(state);
    let key = query.to_key();
    let plan = Plan::new(&key, &settings)?;
    if let Some(context) = query.context {
        context.report_cpu_fallback(&plan, settings.strict)?;
    }
    if query.op.has_custom_type() {
        eviction::watch_registrations(core);
    }
    let mut state = core.state.lock();
    if Arc::ptr_eq(&state.settings, &settings) && state.plans.find(query).is_none() {
        let evicted = state.plans.insert(query, key, plan);
        drop(state);
        drop(evicted);
    }
    Ok(())
}

/// Makes a gradient rule without the lock, since that may call the host, and caches it beside its plan.
#[cold]
fn add_gradient_rule(core: &Core, mut state: AdaptiveGuard<'_, State>, query: &PlanQuery<'_>, mask: GradientMask) {
    let settings = state.settings.clone();
    let plan = &state.plans.find(query).expect("the plan was just found").plan;
    let outputs = plan.outputs.iter().map(|(_, layout)| layout.clone()).collect();
    let lacks_gradient = plan.lacks_gradient();
    drop(state);
    let rule = GradientRule::new(&query.to_key(), outputs, &mask, lacks_gradient, &settings.policy);
    let mut state = core.state.lock();
    if Arc::ptr_eq(&state.settings, &settings)
        && let Some(cached) = state.plans.find(query)
    {
        cached.add_rule(mask, rule);
    }
}

#[inline]
fn can_run_inline(core: &Core, plan: &Plan, inputs: &Inputs<'_>, last_ticket: u64) -> bool {
    match plan.inline {
        InlinePolicy::Always => true,
        InlinePolicy::IfInputsOnHost => {
            inputs.iter().flatten().all(|input| core.is_ready(input) && input.storage.is_on_host())
        }
        InlinePolicy::IfIdle => core.progress.is_done(last_ticket),
        InlinePolicy::Never => false,
    }
}

/// With ticket 0 the plan runs inline, and its storages get their memory now. Otherwise each task allocates its own.
#[inline]
fn create_storages(
    core: &Core,
    plan: &Plan,
    &PlanQuery { context, .. }: &PlanQuery<'_>,
    ticket: u64,
    random: &mut RandomState,
    storages: &mut Storages,
) -> Result<()> {
    for spec in &plan.storages {
        storages.push(match spec {
            StorageSpec::Computed(size) => {
                let storage = Storage::new(context, *size, ticket);
                if ticket == 0 {
                    // SAFETY: the storage is new, and no other thread has it.
                    unsafe { storage.allocate_on_host(&core.host) }?;
                }
                storage
            }
            StorageSpec::Constant(bytes) => Storage::from_bytes(&core.host, context, bytes)?,
            StorageSpec::Seed(seed) => Storage::from_bytes(&core.host, context, &random.next_key(*seed).to_ne_bytes())?,
            StorageSpec::Input => unreachable!("inputs are not among a plan's storages"),
        });
    }
    Ok(())
}

/// The storage that a plan refers to, and the offset in it.
#[inline]
fn resolve<'a>(location: MemoryRef, inputs: &Inputs<'a>, storages: &'a Storages) -> (&'a Arc<Storage>, usize) {
    match inputs.get(location.memory) {
        Some(input) => {
            let input = input.expect("a plan reads no omitted input");
            (&input.storage, input.offset.wrapping_add_signed(location.offset))
        }
        None => (&storages[location.memory - inputs.len()], location.offset as usize),
    }
}

/// Runs a plan whose inputs are all ready in host memory. An error attaches to the outputs, as it would in a task.
#[inline]
fn run_inline(core: &Core, plan: &Plan, inputs: &Inputs<'_>, storages: &Storages) {
    let _span = profile::span_with("operator", |span| plan.label.fill_span(span, None));
    for step in &plan.steps {
        let kernel = step.action.prepared().expect("only kernels run inline");
        let outputs = || step.outputs.iter().map(|&memory| &storages[memory - inputs.len()]);
        let (mut addresses, mut inherited) = (SmallVec::<[*const u8; 4]>::new(), None);
        // SAFETY: the inputs are ready, earlier steps have filled their storages, and no other thread has the output.
        unsafe {
            for &location in &step.inputs {
                let (storage, offset) = resolve(location, inputs, storages);
                addresses.push(storage.on_host().start.wrapping_add(offset));
                inherited = inherited.or(storage.error());
            }
            let error = inherited.cloned().or_else(|| {
                let targets: SmallVec<[_; 4]> = outputs().map(|output| output.on_host().start).collect();
                let error = kernel.run_on_cpu(&addresses, &targets, Scratch::default(), &SingleThread).err()?;
                Some(core.errors.add(error.on(&plan.label)))
            });
            error.iter().for_each(|error| outputs().for_each(|output| output.fail(error)));
        }
    }
}

fn bind_tasks(plan: &Plan, inputs: &Inputs<'_>, storages: &Storages) -> Tasks {
    let input = |&location: &MemoryRef| {
        let (storage, offset) = resolve(location, inputs, storages);
        TaskInput { storage: storage.clone(), offset }
    };
    let tasks = plan.steps.iter().map(|step| Task {
        action: step.action.clone(),
        inputs: step.inputs.iter().map(input).collect(),
        outputs: step.outputs.iter().map(|&memory| storages[memory - inputs.len()].clone()).collect(),
    });
    tasks.map(Some).collect()
}

#[inline]
fn create_outputs(plan: &Plan, inputs: &Inputs<'_>, storages: &mut Storages, next_id: &mut u64, outputs: &mut Outputs) {
    for (location, layout) in &plan.outputs {
        // The last output is usually the last storage. Moving that saves two updates of its reference count.
        let is_last = outputs.len() + 1 == plan.outputs.len() && location.memory + 1 == inputs.len() + storages.len();
        let (storage, offset) = match is_last.then(|| storages.pop()).flatten() {
            Some(storage) => (storage, location.offset as usize),
            None => {
                let (storage, offset) = resolve(*location, inputs, storages);
                (storage.clone(), offset)
            }
        };
        outputs.push(RawTensor { storage, offset, layout: layout.clone(), id: *next_id });
        *next_id += 1;
    }
}

/// [`attempt`] for the commonest case: one small kernel on the CPU, with nothing pending, recording or profiling.
///
/// It takes half the time, since it builds no lists. With `None` nothing was done, and the general path decides.
///
/// # Safety
/// The inputs belong to this channel.
#[inline(always)]
pub(super) unsafe fn try_fast_path<const COUNT: usize>(
    core: &Core,
    op: &Op,
    inputs: [&RawTensor; COUNT],
) -> Option<RawTensor> {
    let state = &mut *core.state.lock();
    let is_idle = state.tapes.is_empty() && core.progress.is_done(state.queue.last_ticket);
    // SAFETY: this is called only if nothing is pending, when every tensor of this channel is ready.
    let is_usable = |input: &&RawTensor| input.context().is_none() && unsafe { input.storage.error() }.is_none();
    if !is_idle || !inputs.iter().all(is_usable) || state.settings.are_stale() || profile::may_be_on() {
        return None;
    }

    // Step 3.
    let query = PlanQuery { op, inputs: &inputs.map(Some), values: &[], output_count: 1, context: None, dense: false };
    let plan = &state.plans.find(&query).filter(|cached| cached.plan.fits_fast_path)?.plan;
    let (kernel, (_, layout)) = (plan.steps.first()?.action.prepared()?, plan.outputs.first()?);

    // Step 6.
    let storage = Storage::new(None, plan.bytes, 0);
    // SAFETY: the inputs are ready in host memory, this plan's kernel takes them as they are, and no other thread has
    // the output yet.
    unsafe {
        let addresses = inputs.map(|input| input.storage.on_host().start.wrapping_add(input.offset).cast_const());
        kernel
            .run_on_cpu(&addresses, &[storage.allocate_on_host(&core.host).ok()?], Scratch::default(), &SingleThread)
            .ok()?;
    }
    state.ran_inline += 1;

    // Step 7.
    let output = RawTensor { storage, offset: 0, layout: layout.clone(), id: state.take_id() };
    state.dependencies.record(std::slice::from_ref(&output), inputs.into_iter());
    Some(output)
}
