//! The launches that run a kernel. Each list of parameters here matches an entry point in `text/`.

use smallvec::SmallVec;
use stoker_kernels::{
    Combine, Element, Expression, Function, Kernel, Lines, MatMul, Operation, Reduction, Scalar, View, Work,
};

use super::functions::storage_type;
use super::program::{Program, Template};
use super::{THREADS, TILE};

/// A program's views are padded to a multiple of this many axes, so that nearly all shapes share a program.
const AXES_MULTIPLE: usize = 4;
/// How many elements one thread of a reduction combines. It is more along a long line, whose partial results would
/// otherwise take much memory.
const FAN_IN: usize = 32;
const LONG_LINE: usize = 1 << 24;
const LONG_FAN_IN: usize = 256;
/// How many contiguous elements one thread of a scan sums.
const SCAN_RUN: usize = 256;
/// No element or partial result is larger, or more aligned.
const LARGEST_ELEMENT: usize = 16;

/// One argument of a [`LaunchStep`].
#[derive(Clone, Debug)]
pub enum Parameter {
    /// The address of an input's position 0.
    Input(usize),
    /// An address this many bytes into the output.
    Output(usize),
    /// An address this many bytes into the scratch memory.
    Scratch(usize),
    /// Any other argument, by value.
    Value(SmallVec<[u8; 56]>),
}

/// One program, launched in blocks of [`THREADS`] threads.
#[derive(Clone, Debug)]
pub struct LaunchStep {
    /// The program to launch.
    pub program: Program,
    /// The entry point's arguments. Two `u64` follow them: the index of the launch's first thread, and `threads`.
    pub parameters: Vec<Parameter>,
    /// The number of threads that have work.
    pub threads: usize,
}

impl LaunchStep {
    /// An upper bound on the size of its arguments, with their padding.
    pub fn argument_bytes(&self) -> usize {
        let size = |parameter: &Parameter| match parameter {
            Parameter::Value(bytes) => bytes.len().next_multiple_of(8),
            _ => 8,
        };
        self.parameters.iter().map(size).sum::<usize>() + 16
    }
}

/// The launches that run one kernel on a device.
#[derive(Clone, Debug, Default)]
pub struct LaunchPlan {
    /// The steps, in launch order.
    pub steps: Vec<LaunchStep>,
    /// Device memory that the steps need while they run.
    pub scratch_bytes: usize,
    /// The length of the indexed axis, if indices are bounds-checked. The scratch memory is then one `i64`, which the
    /// launcher sets to 0, and in which a step stores an index that is out of range.
    pub checked_length: Option<usize>,
}

fn number(value: usize) -> Parameter {
    Parameter::Value(SmallVec::from_slice(&(value as u64).to_ne_bytes()))
}

fn stride(value: isize) -> Parameter {
    number(value.cast_unsigned())
}

fn axes_for<'a>(views: impl IntoIterator<Item = &'a View>) -> usize {
    views.into_iter().map(|view| view.axes().len()).fold(1, usize::max).next_multiple_of(AXES_MULTIPLE)
}

/// Encodes a view as the struct `View` of `text/view.h`.
fn view(view: &View, axes: usize) -> Parameter {
    let mut bytes = SmallVec::new();
    if let Some((outermost, inner)) = view.axes().split_first() {
        let inner = inner.iter().rev().flat_map(|axis| [axis.extent as i64, axis.stride as i64]);
        bytes.extend([outermost.stride as i64].into_iter().chain(inner).flat_map(i64::to_ne_bytes));
    }
    bytes.resize((2 * axes - 1) * 8, 0);
    Parameter::Value(bytes)
}

/// Moves an expression's constants and input numbers into parameters, so that expressions which differ only in those
/// share a program.
fn generalise(expression: &Expression, kernel: &Kernel, axes: usize) -> (Expression, Vec<Parameter>) {
    let (mut general, mut parameters) = (expression.clone(), Vec::new());
    for instruction in &mut general.0 {
        match &mut instruction.operation {
            Operation::Input(input) => {
                let input = usize::from(std::mem::take(input));
                parameters.extend([Parameter::Input(input), view(&kernel.inputs[input].view, axes)]);
            }
            Operation::Constant(Scalar(bytes)) => {
                let bytes = std::mem::take(bytes);
                parameters.push(Parameter::Value(SmallVec::from_slice(&bytes[..instruction.element.size()])));
            }
            Operation::Position | Operation::Apply(..) => {}
        }
    }
    (general, parameters)
}

fn only_moves(expression: &Expression) -> bool {
    let moves = |operation| {
        matches!(operation, Operation::Input(_) | Operation::Constant(_) | Operation::Apply(Function::Where, _))
    };
    expression.0.iter().all(|instruction| moves(instruction.operation))
}

impl LaunchPlan {
    /// `None` for the work that only the CPU does.
    pub fn new(kernel: &Kernel, has_f64: bool) -> Option<Self> {
        let mut plan = Self::default();
        match &kernel.work {
            Work::Map(expression) => plan.map(kernel, expression),
            Work::Reduce(expression, reduction, lines) => plan.reduce(kernel, expression, *reduction, *lines),
            Work::Scan(lines) => {
                let accumulator = match kernel.element {
                    Element::F32 if has_f64 => Element::F64,
                    Element::F32 => Element::C64,
                    other => other,
                };
                plan.scan(kernel.element, accumulator, Parameter::Output(0), Parameter::Input(0), *lines);
            }
            Work::Gather { lines, index_count, in_bounds } => {
                let axes = axes_for([&kernel.inputs[1].view]);
                let mut parameters = vec![Parameter::Output(0), Parameter::Input(0)];
                parameters.extend(plan.indices(kernel, axes, *lines, *index_count, *in_bounds));
                plan.push(Template::Gather, storage_type(kernel.element), axes, parameters, kernel.count);
            }
            Work::Scatter { lines, index_count, in_bounds, combine } => {
                plan.copy(kernel, 0, 0, &View::dense(kernel.count));
                let axes = axes_for([&kernel.inputs[1].view, &kernel.inputs[2].view]);
                let element = if *combine == Combine::Replace { storage_type(kernel.element) } else { kernel.element };
                let mut parameters =
                    vec![Parameter::Output(0), Parameter::Input(2), view(&kernel.inputs[2].view, axes)];
                parameters.extend(plan.indices(kernel, axes, *lines, *index_count, *in_bounds));
                plan.push(Template::Scatter(*combine), element, axes, parameters, lines.outer * lines.inner);
            }
            Work::Assemble(regions) => {
                regions.iter().enumerate().for_each(|(input, to)| plan.copy(kernel, input, to.start, &to.view));
            }
            Work::MatMul(shapes) => plan.matmul(kernel, shapes),
            Work::MatMulWithEpilogue(..) | Work::ConvWithEpilogue(..) | Work::Fused(_) => return None,
        }
        Some(plan)
    }

    fn push(&mut self, template: Template, element: Element, axes: usize, parameters: Vec<Parameter>, threads: usize) {
        self.steps.push(LaunchStep { program: Program { template, element, axes }, parameters, threads });
    }

    /// Reserves scratch memory. A size that overflows saturates, so that its allocation fails.
    fn scratch(&mut self, count: usize, size: usize) -> Parameter {
        let start = self.scratch_bytes;
        let bytes = count.saturating_mul(size).checked_next_multiple_of(LARGEST_ELEMENT);
        self.scratch_bytes = start.saturating_add(bytes.unwrap_or(usize::MAX));
        Parameter::Scratch(start)
    }

    fn copy(&mut self, kernel: &Kernel, input: usize, start: usize, to: &View) {
        let (from, output) = (&kernel.inputs[input].view, Parameter::Output(start * kernel.element.size()));
        let axes = axes_for([to, from]);
        let parameters = vec![output, view(to, axes), Parameter::Input(input), view(from, axes)];
        self.push(Template::Copy, storage_type(kernel.element), axes, parameters, from.count());
    }

    fn map(&mut self, kernel: &Kernel, expression: &Expression) {
        if let [only] = expression.0[..]
            && let Operation::Input(input) = only.operation
        {
            return self.copy(kernel, input.into(), 0, &View::dense(kernel.count));
        }
        let axes = axes_for(kernel.inputs.iter().map(|input| &input.view));
        let (mut general, mut parameters) = generalise(expression, kernel, axes);
        if only_moves(&general) {
            general.0.iter_mut().for_each(|instruction| instruction.element = storage_type(instruction.element));
        }
        parameters.insert(0, Parameter::Output(0));
        let element = general.element();
        self.push(Template::Map(general), element, axes, parameters, kernel.count);
    }

    /// A multi-pass tree reduction from `[outer, length, inner]` to `[outer, inner]`. The tree depends only on
    /// `length`.
    fn reduce(&mut self, kernel: &Kernel, expression: &Expression, reduction: Reduction, lines: Lines) {
        let (axes, element) = (axes_for(kernel.inputs.iter().map(|input| &input.view)), expression.element());
        let (general, reads) = generalise(expression, kernel, axes);
        let (reduction, last, partial_size) = match reduction {
            Reduction::ArgMax { last } => (Reduction::ArgMax { last: false }, last, LARGEST_ELEMENT),
            Reduction::ArgMin { last } => (Reduction::ArgMin { last: false }, last, LARGEST_ELEMENT),
            other => (other, false, element.size()),
        };
        // A pointer that a pass does not use is set to the output's address.
        let (mut length, mut earlier) = (lines.length, Parameter::Output(0));
        for pass in 0.. {
            let parts = length.div_ceil(if length < LONG_LINE { FAN_IN } else { LONG_FAN_IN });
            let threads = kernel.count * parts;
            let partials = if parts == 1 { Parameter::Output(0) } else { self.scratch(threads, partial_size) };
            let mut parameters = vec![Parameter::Output(0), partials.clone(), earlier];
            parameters.extend([pass, length, lines.inner, parts, last.into()].map(number));
            parameters.extend_from_slice(&reads);
            self.push(Template::Reduce(general.clone(), reduction), element, axes, parameters, threads);
            if parts == 1 {
                break;
            }
            (length, earlier) = (parts, partials);
        }
    }

    /// A reduce-then-scan prefix sum over `[outer, length, inner]`. It sums each run of a long line, scans those totals
    /// recursively, and then scans each run from the total before it.
    fn scan(&mut self, element: Element, accumulator: Element, output: Parameter, input: Parameter, lines: Lines) {
        let parts = lines.length.div_ceil(SCAN_RUN);
        let threads = lines.outer * parts * lines.inner;
        let totals = if parts == 1 { output.clone() } else { self.scratch(threads, accumulator.size()) };
        let pass = |plan: &mut Self, only_totals: bool| {
            let mut parameters = vec![output.clone(), input.clone(), totals.clone()];
            parameters.extend([only_totals.into(), lines.length, lines.inner, parts, SCAN_RUN].map(number));
            plan.push(Template::Scan(accumulator), element, AXES_MULTIPLE, parameters, threads);
        };
        if parts > 1 {
            pass(self, true);
            self.scan(accumulator, accumulator, totals.clone(), totals.clone(), Lines { length: parts, ..lines });
        }
        pass(self, false);
    }

    /// The last parameters of a gather or a scatter, which describe the indices.
    fn indices(
        &mut self,
        kernel: &Kernel,
        axes: usize,
        lines: Lines,
        index_count: usize,
        in_bounds: bool,
    ) -> Vec<Parameter> {
        self.checked_length = (!in_bounds).then_some(lines.length);
        let bad_index = if in_bounds { Parameter::Output(0) } else { self.scratch(1, size_of::<i64>()) };
        let sizes = [(!in_bounds).into(), lines.length, lines.inner, index_count].map(number);
        [Parameter::Input(1), view(&kernel.inputs[1].view, axes), bad_index].into_iter().chain(sizes).collect()
    }

    /// A tiled multiplication of `[batch, m, k]` by `[batch, k, n]` through shared memory, with a block for each tile
    /// of the output.
    fn matmul(&mut self, kernel: &Kernel, &MatMul { batch, m, n, k, strides, .. }: &MatMul) {
        let axes = axes_for(kernel.inputs.iter().map(|input| &input.view));
        let mut parameters = vec![Parameter::Output(0)];
        for (input, [row, column]) in strides.into_iter().enumerate() {
            let starts = view(&kernel.inputs[input].view, axes);
            parameters.extend([Parameter::Input(input), starts, stride(row), stride(column)]);
        }
        parameters.extend([m, n, k].map(number));
        let tiles = batch * m.div_ceil(TILE) * n.div_ceil(TILE);
        self.push(Template::MatMul, kernel.element, axes, parameters, tiles * THREADS as usize);
    }
}
