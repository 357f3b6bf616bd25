//! Plans: all that can be settled about an operator before its inputs' memory is known.

use std::fmt::{self, Write};
use std::sync::Arc;

use smallvec::SmallVec;
use stoker_kernels::{Element, Kernel, KernelQuery, Work, cpu};

use super::action::Action;
use super::fusion::{self, FusionNode, MemoryRef};
use super::layout::Layout;
use super::planner::{DraftAction, DraftStep, Planner, StorageSpec};
use super::settings::Settings;
use crate::array::MAX_RANK;
use crate::error::{Result, bail};
use crate::interpreter::ops::{Op, OpInput};
use crate::profile::Label;

/// A tensor up to this size that comes from the host keeps its value there, whatever its device.
pub(crate) const HOST_VALUE_BYTES: usize = 256;
/// Host memory up to this size comes from `malloc`, which never waits. Larger blocks come from the pool.
pub(crate) const HEAP_BYTES: usize = 64 << 10;
/// About the cost of handing an operator to the worker, in the units of [`cost`].
const MAX_INLINE_COST: usize = 128 << 10;

/// How messages and the profiler name one application of an operator.
pub(crate) struct OpLabel {
    pub(crate) name: String,
    pub(crate) inputs: String,
}

impl OpLabel {
    /// Fills in a profiler span. A fused kernel shows the names of all its operators.
    pub(crate) fn fill_span<'a>(&self, span: &'a mut Label, fused_names: Option<&str>) -> &'a mut Label {
        span.name_bytes(fused_names.unwrap_or(&self.name).as_bytes()).text_bytes("inputs", self.inputs.as_bytes())
    }
}

impl fmt::Display for OpLabel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "operator {}({})", self.name, self.inputs)
    }
}

pub(crate) struct PlanStep {
    pub(crate) action: Arc<Action>,
    pub(crate) inputs: SmallVec<[MemoryRef; 3]>,
    pub(crate) outputs: SmallVec<[usize; 1]>,
}

/// When a plan runs inline, which means on the caller's thread, without being queued.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum InlinePolicy {
    /// The plan only makes views and constants.
    Always,
    /// The plan computes a few integers, such as a shape, from inputs that are ready on the host. Every device would
    /// give the same result, and the next operator may need it at once.
    IfInputsOnHost,
    /// The plan is cheap and for the CPU, so it runs inline if no operator is pending.
    IfIdle,
    Never,
}

/// The steps that compute one operator, for inputs of given layouts.
///
/// Steps name memory by index: first the operator's inputs, then `storages`, which each application creates afresh.
pub(crate) struct Plan {
    pub(crate) label: Arc<OpLabel>,
    pub(crate) storages: Vec<StorageSpec>,
    pub(crate) steps: Vec<PlanStep>,
    pub(crate) outputs: Vec<(MemoryRef, Arc<Layout>)>,
    pub(crate) inline: InlinePolicy,
    /// The total size of the computed storages.
    pub(crate) bytes: usize,
    /// Whether a step may block or call the host, in which case only the worker may run it.
    pub(crate) needs_worker: bool,
    /// An estimate of its time on the CPU, in tenths of a nanosecond. It is `usize::MAX` if it needs the worker.
    pub(crate) cost: usize,
    /// Whether the plan is one inline kernel that takes the inputs as they are, and writes the only output.
    pub(crate) fits_fast_path: bool,
    /// The types of operator that were lowered to their decompositions because the policy says so.
    pub(crate) decomposed: Vec<&'static str>,
}

/// What a plan is made for.
pub(crate) struct PlanKey {
    pub(crate) op: Op,
    pub(crate) arguments: Vec<Option<OpInput>>,
    pub(crate) layouts: Vec<Option<Arc<Layout>>>,
    pub(crate) output_count: usize,
    pub(crate) is_on_cpu: bool,
    /// Whether outputs that would be strided views are copied.
    pub(crate) dense: bool,
}

impl PlanKey {
    /// The operator to lower or differentiate, with its scalar inputs marked.
    pub(crate) fn specialized_op(&self) -> Op {
        let is_scalar = |&index: &usize| self.layouts[index].as_ref().is_some_and(|layout| layout.is_scalar);
        self.op.with_scalars((0..self.layouts.len()).filter(is_scalar).collect())
    }
}

/// An estimate of a kernel's time on the CPU, in tenths of a nanosecond.
fn cost(kernel: &Kernel) -> usize {
    match &kernel.work {
        Work::Map(expression) => kernel.count.saturating_mul(expression.0.len()),
        Work::Reduce(expression, _, lines) => (kernel.count * lines.length).saturating_mul(expression.0.len() + 1),
        Work::MatMul(matmul) | Work::MatMulWithEpilogue(matmul, _) => kernel.count.saturating_mul(matmul.k) / 4,
        Work::Fused(work) | Work::ConvWithEpilogue(work, _) if work.operations() > 0 => {
            work.operations().saturating_add(kernel.count * 8)
        }
        _ => kernel
            .inputs
            .iter()
            .map(|input| input.view.count())
            .fold(kernel.count, usize::saturating_add)
            .saturating_mul(4),
    }
}

fn total_cost<'a>(kernels: impl Iterator<Item = &'a Kernel>) -> usize {
    kernels.map(cost).fold(0, usize::saturating_add)
}

impl Plan {
    /// This may call a host's shape rule and log, so no lock may be held.
    pub(crate) fn new(key: &PlanKey, settings: &Settings) -> Result<Self> {
        let PlanKey { op, arguments, layouts, is_on_cpu, .. } = key;
        let lowered = key.specialized_op().lower(arguments, key.output_count)?;
        let mut inputs = String::new();
        for (argument, separator) in arguments.iter().zip(std::iter::once("").chain(std::iter::repeat(", "))) {
            let _ = match argument {
                Some(argument) => write!(inputs, "{separator}{}", argument.description),
                None => write!(inputs, "{separator}none"),
            };
        }
        let label = Arc::new(OpLabel { name: op.type_name().to_owned(), inputs });

        let mut planner = Planner {
            is_on_cpu: *is_on_cpu,
            query: is_on_cpu.then_some(cpu::fused_layouts as KernelQuery),
            declines_kernels: !settings.policy.allows_direct_kernels(op.type_name()),
            ..Planner::default()
        };
        let mut outputs = Vec::new();
        for (mut strided, &value) in planner.plan(&lowered, layouts).into_iter().zip(&lowered.outputs) {
            let description = lowered.values[value].clone();
            if description.shape.len() > MAX_RANK {
                bail!(Limit, "{label}: an output has rank {}, but the most is {MAX_RANK}", description.shape.len());
            }
            if key.dense {
                strided = planner.dense(&strided);
            }
            let layout = Layout::new(description, &strided.strides);
            outputs.push((strided.location, Arc::new(if strided.is_reordered { layout.reordered() } else { layout })));
        }
        let Planner { storages, mut drafts, has_declined, .. } = planner;
        prune(&mut drafts, &outputs, storages.len());
        if settings.fuses {
            fuse(&mut drafts, &outputs, storages.len(), *is_on_cpu);
        }
        let step = |DraftStep { action, inputs, outputs }| {
            let action = match action {
                DraftAction::Kernel(kernel) => Action::from_kernel(kernel, None),
                DraftAction::Custom(call) => Action::Custom(call),
            };
            PlanStep { action: Arc::new(action), inputs, outputs }
        };
        let steps: Vec<_> = drafts.into_iter().map(step).collect();
        let needs_worker = !is_on_cpu || steps.iter().any(|step| step.action.kernel().is_none());
        let kernels = steps.iter().filter_map(|step| step.action.kernel());
        let mut plan = Self {
            label,
            storages: Vec::new(),
            cost: if needs_worker { usize::MAX } else { total_cost(kernels) },
            steps,
            outputs,
            inline: InlinePolicy::Never,
            bytes: 0,
            needs_worker,
            fits_fast_path: false,
            decomposed: [lowered.decomposed, Vec::from_iter(op.builtin_name().filter(|_| has_declined))].concat(),
        };
        plan.keep_used_storages(&storages, layouts.len());
        plan.choose_inline_policy(*is_on_cpu, settings);
        plan.fits_fast_path = plan.check_fast_path(arguments);
        Ok(plan)
    }

    /// Keeps and renumbers the storages that are still used, now that constants are inlined and temporaries fused away.
    fn keep_used_storages(&mut self, storages: &[StorageSpec], input_count: usize) {
        let mut renamed: Vec<_> = (0..storages.len()).map(|memory| (memory < input_count).then_some(memory)).collect();
        let of_steps = self
            .steps
            .iter_mut()
            .flat_map(|step| step.inputs.iter_mut().map(|read| &mut read.memory).chain(&mut step.outputs));
        for memory in of_steps.chain(self.outputs.iter_mut().map(|(read, _)| &mut read.memory)) {
            *memory = *renamed[*memory].get_or_insert_with(|| {
                self.storages.push(storages[*memory].clone());
                input_count + self.storages.len() - 1
            });
        }
    }

    fn choose_inline_policy(&mut self, is_on_cpu: bool, settings: &Settings) {
        let sizes =
            self.storages.iter().map(|storage| if let StorageSpec::Computed(size) = storage { *size } else { 0 });
        self.bytes = sizes.clone().fold(0, usize::saturating_add);
        let kernels: Option<Vec<_>> = self.steps.iter().map(|step| step.action.kernel()).collect();
        let is_integer = |element| {
            !matches!(
                element,
                Element::F16 | Element::Bf16 | Element::F32 | Element::F64 | Element::C64 | Element::C128
            )
        };
        let is_exact = |kernel: &&Kernel| {
            is_integer(kernel.element) && kernel.inputs.iter().all(|input| is_integer(input.element))
        };
        self.inline = match (kernels, sizes.max().unwrap_or(0)) {
            (Some(kernels), _) if kernels.is_empty() => InlinePolicy::Always,
            (Some(kernels), _)
                if settings.checks_anomalies || total_cost(kernels.iter().copied()) > MAX_INLINE_COST =>
            {
                InlinePolicy::Never
            }
            (Some(kernels), ..=HOST_VALUE_BYTES) if kernels.iter().all(is_exact) => InlinePolicy::IfInputsOnHost,
            (Some(_), ..=HEAP_BYTES) if is_on_cpu => InlinePolicy::IfIdle,
            _ => InlinePolicy::Never,
        };
    }

    fn check_fast_path(&self, arguments: &[Option<OpInput>]) -> bool {
        let whole = |memory| MemoryRef { memory, offset: 0 };
        let ([step], [(output, _)], [StorageSpec::Computed(_)]) =
            (&self.steps[..], &self.outputs[..], &self.storages[..])
        else {
            return false;
        };
        matches!(self.inline, InlinePolicy::IfInputsOnHost | InlinePolicy::IfIdle)
            && step.inputs.iter().copied().eq((0..arguments.len()).map(whole))
            && *output == whole(arguments.len())
            && arguments.iter().flatten().all(|argument| argument.value.is_none())
            && self.decomposed.is_empty()
    }

    /// Whether it runs a host's operator that has no gradient rule.
    pub(crate) fn lacks_gradient(&self) -> bool {
        self.steps.iter().any(|step| matches!(&*step.action, Action::Custom(call) if call.custom.gradient().is_none()))
    }
}

/// How often each storage is read, by a step or as an output.
fn uses(drafts: &[DraftStep], outputs: &[(MemoryRef, Arc<Layout>)], storage_count: usize) -> Vec<usize> {
    let mut uses = vec![0; storage_count];
    let reads = drafts.iter().flat_map(|draft| &draft.inputs).chain(outputs.iter().map(|(read, _)| read));
    reads.for_each(|read| uses[read.memory] += 1);
    uses
}

/// Drops the steps that only an empty tensor needed.
fn prune(drafts: &mut Vec<DraftStep>, outputs: &[(MemoryRef, Arc<Layout>)], storage_count: usize) {
    let mut uses = uses(drafts, outputs, storage_count);
    drafts.reverse();
    drafts.retain(|draft| {
        let is_needed = draft.outputs.iter().any(|&storage| uses[storage] != 0);
        draft.inputs.iter().filter(|_| !is_needed).for_each(|read| uses[read.memory] -= 1);
        is_needed
    });
    drafts.reverse();
}

fn fuse(drafts: &mut Vec<DraftStep>, outputs: &[(MemoryRef, Arc<Layout>)], storage_count: usize, is_on_cpu: bool) {
    let uses = uses(drafts, outputs, storage_count);
    let nodes: Vec<_> = drafts
        .iter()
        .map(|DraftStep { action, inputs, outputs }| FusionNode {
            kernel: if let DraftAction::Kernel(kernel) = action { Some(kernel) } else { None },
            inputs: inputs.clone(),
            output: outputs[0],
            uses: uses[outputs[0]],
            is_on_cpu,
        })
        .collect();
    let fused = |chain: fusion::Chain| {
        let inputs = chain.inputs.iter().map(|&(node, index)| nodes[node].inputs[index]).collect();
        (chain.last(), DraftAction::Kernel(chain.kernel(&nodes)), inputs)
    };
    let fused: Vec<_> = fusion::find_chains(&nodes).into_iter().map(fused).collect();
    drop(nodes);
    for (last, action, inputs) in fused {
        (drafts[last].action, drafts[last].inputs) = (action, inputs);
    }
    prune(drafts, outputs, storage_count);
}
