//! Plans: all that can be settled about an operator before its inputs' memory is known.

use std::fmt::{self, Write};
use std::sync::Arc;

use smallvec::SmallVec;
use stoker_kernels::{Element, Kernel, Work};

use super::action::Action;
use super::fusion::{self, Link, Read};
use super::layout::Layout;
use super::planner::{Cell, Draft, Job, Planner};
use super::settings::Settings;
use super::site::Site;
use super::storage::{HEAP_BYTES, HOST_VALUE_BYTES};
use crate::array::MAX_RANK;
use crate::error::{Result, bail};
use crate::interpreter::ops::{Argument, Op};
use crate::log;

/// About the cost of handing a call to the worker, in the units of [`cost`].
const SMALL_COST: usize = 128 << 10;

/// What messages and the profiler call a call.
pub(super) struct Origin {
    pub(super) name: String,
    pub(super) inputs: String,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "operator {}({})", self.name, self.inputs)
    }
}

pub(super) struct Step {
    pub(super) action: Arc<Action>,
    pub(super) inputs: SmallVec<[Read; 3]>,
    pub(super) outputs: SmallVec<[usize; 1]>,
}

/// When a plan may run on the caller's thread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Weight {
    /// Always: it only makes views and constants.
    Nothing,
    /// Whenever its inputs are ready on the host. It works out a few integers, such as a shape, which every device
    /// would give alike, and which the next operator may need at once.
    Tiny,
    /// When nothing is pending.
    Small,
    Large,
}

/// A [`Read`]'s memory is an input of the operator, or one of `cells`, which are numbered after them.
pub(super) struct Plan {
    pub(super) origin: Arc<Origin>,
    pub(super) cells: Vec<Cell>,
    pub(super) steps: Vec<Step>,
    pub(super) outputs: Vec<(Read, Arc<Layout>)>,
    pub(super) weight: Weight,
    /// Of the computed cells.
    pub(super) bytes: usize,
    /// Whether it may block, or call the host.
    pub(super) needs_worker: bool,
    /// Whether it is one light kernel that takes the inputs as they are, and gives the one output.
    pub(super) is_direct: bool,
    pub(super) decomposed: Vec<&'static str>,
}

/// What a plan is made for.
pub(super) struct Subject {
    pub(super) op: Op,
    pub(super) arguments: Vec<Option<Argument>>,
    pub(super) layouts: Vec<Option<Arc<Layout>>>,
    pub(super) output_count: usize,
    pub(super) site: Option<Arc<Site>>,
    /// Whether outputs that would be strided views are copied.
    pub(super) dense: bool,
}

impl Subject {
    /// The operator to lower or differentiate, which knows the inputs that are scalars.
    pub(super) fn specialized_op(&self) -> Op {
        let is_scalar = |&place: &usize| self.layouts[place].as_ref().is_some_and(|layout| layout.is_scalar);
        self.op.with_scalars((0..self.layouts.len()).filter(is_scalar).collect())
    }
}

/// Roughly a tenth of a nanosecond each.
fn cost(kernel: &Kernel) -> usize {
    match &kernel.work {
        Work::Map(expression) => kernel.count.saturating_mul(expression.0.len()),
        Work::Reduce(expression, _, lines) => (kernel.count * lines.length).saturating_mul(expression.0.len() + 1),
        Work::MatMul(product) => kernel.count.saturating_mul(product.k) / 4,
        _ => kernel
            .inputs
            .iter()
            .map(|input| input.view.count())
            .fold(kernel.count, usize::saturating_add)
            .saturating_mul(4),
    }
}

impl Plan {
    /// This may call a host's shape rule and log, so no lock may be held.
    pub(super) fn new(subject: &Subject, settings: &Settings) -> Result<Self> {
        let Subject { op, arguments, layouts, site, .. } = subject;
        let lowered =
            subject.specialized_op().lower(arguments, subject.output_count, &settings.policy, site.is_none())?;
        let mut inputs = String::new();
        for (argument, separator) in arguments.iter().zip(std::iter::once("").chain(std::iter::repeat(", "))) {
            let _ = match argument {
                Some(argument) => write!(inputs, "{separator}{}", argument.description),
                None => write!(inputs, "{separator}none"),
            };
        }
        let origin = Arc::new(Origin { name: op.type_name().to_owned(), inputs });

        let (mut planner, mut outputs) = (Planner::default(), Vec::new());
        for (mut placed, &value) in planner.plan(&lowered, layouts).into_iter().zip(&lowered.outputs) {
            let description = lowered.values[value].clone();
            if description.shape.len() > MAX_RANK {
                bail!(Limit, "{origin}: an output has rank {}, but the most is {MAX_RANK}", description.shape.len());
            }
            if subject.dense {
                placed = planner.dense(&placed);
            }
            outputs.push((placed.read, Arc::new(Layout::new(description, &placed.strides))));
        }
        let Planner { cells, mut drafts } = planner;
        prune(&mut drafts, &outputs, cells.len());
        if settings.fuses {
            fuse(&mut drafts, &outputs, cells.len());
        }
        let step = |Draft { job, inputs, outputs }| {
            let action = match job {
                Job::Kernel(kernel) => Action::compute(kernel, None),
                Job::Custom(call) => Action::Custom(call),
            };
            Step { action: Arc::new(action), inputs, outputs }
        };
        let steps: Vec<_> = drafts.into_iter().map(step).collect();
        let needs_worker = site.is_some() || steps.iter().any(|step| step.action.kernel().is_none());
        let (weight, bytes, decomposed) = (Weight::Large, 0, lowered.decomposed);
        let mut plan = Self {
            origin,
            cells: Vec::new(),
            steps,
            outputs,
            weight,
            bytes,
            needs_worker,
            is_direct: false,
            decomposed,
        };
        plan.keep_used(&cells, layouts.len());
        plan.weigh(site.is_none(), settings);
        plan.is_direct = plan.find_direct(arguments);
        site.as_deref().map_or(Ok(()), |site| plan.announce_fallback(site, settings)).map(|()| plan)
    }

    /// Takes the cells that are still named, now that constants are inlined and temporaries fused away.
    fn keep_used(&mut self, cells: &[Cell], input_count: usize) {
        let mut renamed: Vec<_> = (0..cells.len()).map(|memory| (memory < input_count).then_some(memory)).collect();
        let of_steps = self
            .steps
            .iter_mut()
            .flat_map(|step| step.inputs.iter_mut().map(|read| &mut read.memory).chain(&mut step.outputs));
        for memory in of_steps.chain(self.outputs.iter_mut().map(|(read, _)| &mut read.memory)) {
            *memory = *renamed[*memory].get_or_insert_with(|| {
                self.cells.push(cells[*memory].clone());
                input_count + self.cells.len() - 1
            });
        }
    }

    fn weigh(&mut self, is_on_cpu: bool, settings: &Settings) {
        let sizes = self.cells.iter().map(|cell| if let Cell::Computed(size) = cell { *size } else { 0 });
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
        let total_cost = |kernels: &[&Kernel]| kernels.iter().copied().map(cost).fold(0, usize::saturating_add);
        self.weight = match (kernels, sizes.max().unwrap_or(0)) {
            (Some(kernels), _) if kernels.is_empty() => Weight::Nothing,
            (Some(kernels), _) if settings.checks || total_cost(&kernels) > SMALL_COST => Weight::Large,
            (Some(kernels), ..=HOST_VALUE_BYTES) if kernels.iter().all(is_exact) => Weight::Tiny,
            (Some(_), ..=HEAP_BYTES) if is_on_cpu => Weight::Small,
            _ => Weight::Large,
        };
    }

    fn find_direct(&self, arguments: &[Option<Argument>]) -> bool {
        let whole = |memory| Read { memory, offset: 0 };
        let ([step], [(output, _)], [Cell::Computed(_)]) = (&self.steps[..], &self.outputs[..], &self.cells[..]) else {
            return false;
        };
        matches!(self.weight, Weight::Tiny | Weight::Small)
            && step.inputs.iter().copied().eq((0..arguments.len()).map(whole))
            && *output == whole(arguments.len())
            && arguments.iter().flatten().all(|argument| argument.value.is_none())
            && self.decomposed.is_empty()
    }

    /// Whether it runs a host's operator that has no gradient rule.
    pub(super) fn lacks_gradient(&self) -> bool {
        self.steps.iter().any(|step| matches!(&*step.action, Action::Custom(call) if call.custom.gradient().is_none()))
    }

    fn announce_fallback(&self, site: &Site, settings: &Settings) -> Result<()> {
        let Some(lack) = self.steps.iter().find_map(|step| step.action.lack(site)) else { return Ok(()) };
        let (origin, device) = (&self.origin, site.device());
        if settings.strict {
            bail!(Unsupported, "{device} cannot run {origin}: {lack}; STOKER_EAGER_STRICT forbids the CPU to stand in");
        }
        if site.is_news(&origin.name) {
            log::emit!(Warn, "{device} cannot run {origin}: {lack}; the CPU stands in, through copies");
        }
        Ok(())
    }
}

/// How often each cell is read, by a step or as an output.
fn uses(drafts: &[Draft], outputs: &[(Read, Arc<Layout>)], cell_count: usize) -> Vec<usize> {
    let mut uses = vec![0; cell_count];
    let reads = drafts.iter().flat_map(|draft| &draft.inputs).chain(outputs.iter().map(|(read, _)| read));
    reads.for_each(|read| uses[read.memory] += 1);
    uses
}

/// Drops the steps that only an empty tensor needed.
fn prune(drafts: &mut Vec<Draft>, outputs: &[(Read, Arc<Layout>)], cell_count: usize) {
    let mut uses = uses(drafts, outputs, cell_count);
    drafts.reverse();
    drafts.retain(|draft| {
        let is_needed = draft.outputs.iter().any(|&cell| uses[cell] != 0);
        draft.inputs.iter().filter(|_| !is_needed).for_each(|read| uses[read.memory] -= 1);
        is_needed
    });
    drafts.reverse();
}

fn fuse(drafts: &mut Vec<Draft>, outputs: &[(Read, Arc<Layout>)], cell_count: usize) {
    let uses = uses(drafts, outputs, cell_count);
    let links: Vec<_> = drafts
        .iter()
        .map(|Draft { job, inputs, outputs }| Link {
            kernel: if let Job::Kernel(kernel) = job { Some(kernel) } else { None },
            inputs: inputs.clone(),
            output: outputs[0],
            uses: uses[outputs[0]],
        })
        .collect();
    let fused = |chain: fusion::Chain| {
        let inputs = chain.sources.iter().map(|&(link, index)| links[link].inputs[index]).collect();
        (chain.last(), Job::Kernel(chain.kernel(&links)), inputs)
    };
    let fused: Vec<_> = fusion::chains(&links).into_iter().map(fused).collect();
    drop(links);
    for (last, job, inputs) in fused {
        (drafts[last].job, drafts[last].inputs) = (job, inputs);
    }
    prune(drafts, outputs, cell_count);
}
