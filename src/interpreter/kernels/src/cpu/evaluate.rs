//! A vectorised interpreter for an [`Expression`], in the manner of NumExpr.
//!
//! The positions are cut into blocks. For each block, every step runs one block function, and passes its result on in a
//! *register*: a buffer on the stack that stays in the L1 cache.

use super::block::BlockFn;
use super::instruction_set::InstructionSet;
use super::parallel::Picoseconds;
use super::strided::{self, StackBuffer};
use super::{cast, functions, idioms, narrowing};
use crate::{Axis, Element, Expression, Function, Operand, Operation, Scalar, View};
use std::mem::MaybeUninit;

/// The total size of the registers. Together with the streaming inputs, they fit an L1 cache of 32 KiB.
const REGISTER_BYTES: usize = 16 << 10;
/// Longer blocks save little more, and leave memory idle while they are computed.
const MAX_BLOCK_BYTES: usize = 4 << 10;
/// An instruction becomes at most four steps: two that broadcast arguments, and two of its own.
const MAX_STEPS: usize = 4 * Expression::MAX_INSTRUCTIONS;
/// Blocks are aligned to a strided input's contiguous rows if those are this long, so that the rows are read without a
/// copy.
const LONG_ROW: usize = 128;
/// In a chain of this many block functions the memory bus would stand idle, so each step prefetches a slice of the next
/// block.
const LONG_CHAIN: usize = 4;
/// Fewer positions than this are probably in a cache already, and are not prefetched.
const MIN_PREFETCH_COUNT: usize = 1 << 16;

/// Where a step's values come from.
pub(super) enum StepSource {
    Constant(Scalar),
    /// The constants of an idiom.
    Constants(Box<[u8]>),
    /// An input that is dense, or one element if the step is uniform.
    Input(usize),
    Strided(usize, View),
    /// A short row that repeats, such as a bias. It is tiled across a register once, for all the blocks.
    Periodic(usize, View),
    Position,
    /// A block function of the results of earlier steps.
    Apply(BlockFn, [u16; 3]),
}

pub(super) struct BlockStep {
    pub source: StepSource,
    pub size: usize,
    /// Whether it has one element, which is broadcast to all positions.
    uniform: bool,
    register: usize,
}

/// An expression whose block functions and registers have been chosen.
pub(super) struct BlockProgram {
    /// The last is the result, and is not uniform.
    pub steps: Vec<BlockStep>,
    /// How long each position takes.
    pub time: Picoseconds,
    /// The most positions in a block.
    block: usize,
    register_bytes: usize,
    /// How many positions each step of a long chain prefetches.
    prefetch_count: Option<usize>,
    /// No block crosses a multiple of this.
    row: Option<usize>,
    /// The length of the rows that repeat, or 1. Every block but the first starts at a multiple of it.
    period: usize,
}

impl BlockProgram {
    pub fn new(set: InstructionSet, expression: &Expression, inputs: &[Operand]) -> Self {
        let expression = &*narrowing::narrowed(expression, inputs);
        let steps = Vec::with_capacity(expression.0.len() + 2);
        let mut program =
            Self { steps, time: 0, block: 0, register_bytes: 0, prefetch_count: None, row: None, period: 1 };
        let mut step_of = [0; Expression::MAX_INSTRUCTIONS];
        let (mut result, mut is_canonical) = (0, false);
        let (mut idioms, absorbed) = idioms::find(set, expression);
        for (number, instruction) in expression.0.iter().enumerate().filter(|(number, _)| absorbed >> number & 1 == 0) {
            let element = instruction.element;
            is_canonical = false;
            result = match instruction.operation {
                _ if let Some(idiom) = idioms.pop_if(|idiom| usize::from(idiom.root) == number) => {
                    let [x, y] = idiom.variables.map(|it| program.broadcast(set, step_of[usize::from(it)], element));
                    let constants = program.push(StepSource::Constants(idiom.constants), element, true, 0);
                    program.push(StepSource::Apply(idiom.block, [x, y, constants]), element, false, idiom.time)
                }
                Operation::Input(input) => program.input(input.into(), &inputs[usize::from(input)].view, element),
                Operation::Constant(value) => program.push(StepSource::Constant(value), element, true, 0),
                Operation::Position => program.push(StepSource::Position, element, false, 200),
                Operation::Apply(function, arguments) => {
                    let types = arguments.map(|argument| expression.0[usize::from(argument)].element);
                    let arguments = arguments.map(|argument| step_of[usize::from(argument)]);
                    is_canonical = function != Function::Where;
                    program.apply(set, function, arguments, types, element)
                }
            };
            step_of[number] = result;
        }
        let element = expression.element();
        if element == Element::Bool && !is_canonical {
            result = program.apply(set, Function::Cast, [result; 3], [element; 3], element);
        }
        program.broadcast(set, result, element);
        assert!(program.steps.len() <= MAX_STEPS);
        program.tile_repeating_rows();
        program
    }

    fn push(&mut self, source: StepSource, element: Element, uniform: bool, time: Picoseconds) -> u16 {
        self.time += if uniform { 0 } else { time };
        self.steps.push(BlockStep { source, size: element.size(), uniform, register: 0 });
        (self.steps.len() - 1) as u16
    }

    fn input(&mut self, input: usize, view: &View, element: Element) -> u16 {
        let streaming = 20 * element.size();
        match view.axes() {
            [.., last] if !view.is_dense() && !view.is_uniform() => {
                let each = if matches!(last.stride, 0 | 1) { streaming } else { 500 };
                self.push(StepSource::Strided(input, view.clone()), element, false, each + 2000 / last.extent)
            }
            // One position is dense as well, and then needs no broadcast.
            _ => self.push(StepSource::Input(input), element, !view.is_dense(), streaming),
        }
    }

    fn apply(
        &mut self,
        set: InstructionSet,
        function: Function,
        mut arguments: [u16; 3],
        types: [Element; 3],
        to: Element,
    ) -> u16 {
        let arity = function.arity();
        let from = types[arity - 1];
        if function == Function::Cast && !cast::is_direct(from, to) {
            let widened = self.apply(set, function, arguments, types, from.widened());
            return self.apply(set, function, [widened; 3], [from.widened(); 3], to);
        }
        let is_uniform = |number: usize| u8::from(self.steps[usize::from(arguments[number])].uniform);
        let uniform: u8 = (0..arity).map(|number| is_uniform(number) << number).sum();
        let all_uniform = uniform == (1 << arity) - 1;
        let block = functions::block_with_uniform(set, function, types, uniform).unwrap_or_else(|| {
            for number in (0..arity).filter(|_| !all_uniform) {
                arguments[number] = self.broadcast(set, arguments[number], types[number]);
            }
            functions::block(set, function, from, to)
        });
        let arguments = [0, 1, 2].map(|number| arguments[number.min(arity - 1)]);
        self.push(StepSource::Apply(block, arguments), to, all_uniform, functions::time(function, from))
    }

    /// Materialises a uniform step, so that it has an element for each position. Any other step is returned as it is.
    fn broadcast(&mut self, set: InstructionSet, step: u16, element: Element) -> u16 {
        if !self.steps[usize::from(step)].uniform {
            return step;
        }
        self.push(StepSource::Apply(functions::fill(set, element), [step; 3]), element, false, 12 * element.size())
    }

    /// Assigns the registers, with inputs that repeat one row as `Periodic` if a block can hold that row.
    fn tile_repeating_rows(&mut self) {
        let period_of = |step: &BlockStep| match &step.source {
            StepSource::Strided(_, view) | StepSource::Periodic(_, view) => match view.axes() {
                [Axis { stride: 0, .. }, row] => Some(row.extent),
                _ => None,
            },
            _ => None,
        };
        let last = self.steps.len() - 1;
        for period in [self.steps[..last].iter().find_map(period_of), None] {
            for step in self.steps[..last].iter_mut().filter(|step| period_of(step).is_some()) {
                let is_tiled = period_of(step) == period;
                if let StepSource::Strided(input, view) | StepSource::Periodic(input, view) = &step.source {
                    step.source =
                        if is_tiled { StepSource::Periodic } else { StepSource::Strided }(*input, view.clone());
                }
            }
            self.assign_registers();
            self.period = period.unwrap_or(1);
            if self.period <= self.block {
                break;
            }
        }
        self.block -= self.block % self.period;
        let long_row = |step: &BlockStep| match &step.source {
            StepSource::Strided(_, view) => {
                view.axes().last().filter(|row| row.stride == 1 && row.extent >= LONG_ROW).map(|row| row.extent)
            }
            _ => None,
        };
        self.row = self.steps.iter().filter_map(long_row).filter(|row| row % self.period == 0).max();
    }

    /// Linear-scan register allocation. A step may reuse the register of an argument that it is the last to read, if
    /// both have the same element size and both are uniform or neither is.
    fn assign_registers(&mut self) {
        let mut last_use = [0; MAX_STEPS];
        for (number, step) in self.steps.iter().enumerate() {
            if let StepSource::Apply(_, arguments) = step.source {
                arguments.iter().for_each(|&argument| last_use[usize::from(argument)] = number as u16);
            }
        }
        let is_periodic = |step: &BlockStep| matches!(step.source, StepSource::Periodic(..));
        self.steps
            .iter()
            .zip(&mut last_use)
            .filter(|(step, _)| is_periodic(step))
            .for_each(|(_, last)| *last = u16::MAX);
        let mut holders = smallvec::SmallVec::<[usize; 16]>::new();
        for number in 0..self.steps.len() {
            if matches!(
                self.steps[number].source,
                StepSource::Constant(_) | StepSource::Constants(_) | StepSource::Input(_)
            ) {
                continue;
            }
            let shape = |step: usize| (self.steps[step].size, self.steps[step].uniform);
            let is_free =
                |&holder: &usize| usize::from(last_use[holder]) < number + usize::from(shape(holder) == shape(number));
            let reused = holders.iter().position(is_free).filter(|_| !is_periodic(&self.steps[number]));
            let register = reused.unwrap_or(holders.len());
            holders.resize(holders.len().max(register + 1), number);
            (holders[register], self.steps[number].register) = (number, register);
        }
        let widest = self.steps.iter().map(|step| step.size).max().unwrap_or(1);
        self.register_bytes = (REGISTER_BYTES / holders.len().max(1) / 64 * 64).min(MAX_BLOCK_BYTES);
        self.block = self.register_bytes / widest;
        let blocks = self.steps.iter().filter(|step| matches!(step.source, StepSource::Apply(..))).count();
        self.prefetch_count = (blocks >= LONG_CHAIN).then(|| self.block.div_ceil(blocks));
    }

    /// Evaluates `count` positions from `start`, and returns a pointer to the contiguous results. It points into an
    /// input if that holds them already, and otherwise at `buffer`.
    ///
    /// `buffer` may be those same positions of a dense input, since only the last step of each block writes to it.
    #[inline]
    pub unsafe fn values(&self, inputs: &[*const u8], start: usize, count: usize, buffer: *mut u8) -> *const u8 {
        match &self.steps[..] {
            [BlockStep { source: StepSource::Input(input), size, .. }] => inputs[*input].wrapping_add(start * size),
            [BlockStep { source: StepSource::Strided(input, view), size, .. }] => {
                strided::load(view, *size, inputs[*input], start, count, buffer)
            }
            _ => {
                self.compute(inputs, start, count, buffer);
                buffer
            }
        }
    }

    /// As [`Self::values`], but the results are always in `output`.
    #[inline]
    pub unsafe fn write(&self, inputs: &[*const u8], start: usize, count: usize, output: *mut u8) {
        let values = self.values(inputs, start, count, output);
        if values != output {
            output.copy_from_nonoverlapping(values, count * self.steps[self.steps.len() - 1].size);
        }
    }

    unsafe fn compute(&self, inputs: &[*const u8], mut start: usize, count: usize, mut output: *mut u8) {
        let mut registers = StackBuffer::<REGISTER_BYTES>::new();
        let registers = registers.start();
        let mut results = [MaybeUninit::<*const u8>::uninit(); MAX_STEPS];
        let results = results.as_mut_ptr().cast::<*const u8>();
        let (end, last) = (start + count, self.steps.len() - 1);
        let prefetch_count = self.prefetch_count.filter(|_| count >= MIN_PREFETCH_COUNT);
        let mut streams = smallvec::SmallVec::<[(*const u8, usize); Expression::MAX_INPUTS + 1]>::new();
        if prefetch_count.is_some() {
            let read = self.steps.iter().filter_map(|step| match step.source {
                StepSource::Input(input) if !step.uniform => Some((inputs[input], step.size)),
                _ => None,
            });
            streams.extend(read.take(Expression::MAX_INPUTS));
            streams.push((output.wrapping_sub(start * self.steps[last].size), self.steps[last].size));
        }
        let (first, mut phase) = (start, if self.period > 1 { start % self.period } else { 0 });
        while start < end {
            let in_row = self.row.map_or(usize::MAX, |row| row - start % row);
            let count = (self.block - phase).min(end - start).min(in_row);
            let mut ahead = start + count;
            for (number, step) in self.steps.iter().enumerate() {
                let target = if number == last { output } else { registers.add(step.register * self.register_bytes) };
                *results.add(number) = match &step.source {
                    StepSource::Apply(block, arguments) => {
                        let [a, b, c] = arguments.map(|argument| *results.add(argument.into()));
                        if let Some(prefetch_count) = prefetch_count {
                            streams.iter().for_each(|&(origin, size)| {
                                strided::prefetch(origin.wrapping_add(ahead * size), prefetch_count * size)
                            });
                            ahead += prefetch_count;
                        }
                        block(target, a, b, c, if step.uniform { 1 } else { count });
                        target
                    }
                    StepSource::Constant(value) => value.0.as_ptr(),
                    StepSource::Constants(values) => values.as_ptr(),
                    StepSource::Input(input) if step.uniform => inputs[*input],
                    StepSource::Input(input) => inputs[*input].wrapping_add(start * step.size),
                    StepSource::Strided(input, view) => {
                        strided::load(view, step.size, inputs[*input], start, count, target)
                    }
                    StepSource::Periodic(input, view) => {
                        if start == first {
                            strided::copy(
                                view,
                                step.size,
                                inputs[*input],
                                0,
                                self.block.min(phase + end - start),
                                target,
                            );
                        }
                        target.add(phase * step.size)
                    }
                    StepSource::Position => {
                        (0..count).for_each(|index| target.cast::<i64>().add(index).write((start + index) as i64));
                        target
                    }
                };
            }
            (start, phase) = (start + count, 0);
            output = output.add(count * self.steps[last].size);
        }
    }
}
