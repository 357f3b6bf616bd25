//! An expression at each position.

use super::block::Block;
use super::evaluate::{Program, Source};
use super::instruction_set::InstructionSet;
use super::team::{Picoseconds, Team, WORTH_SHARING, share};
use super::{Failure, Memory, Plan};
use crate::{Expression, Kernel, Scalar};

pub(super) struct Map {
    program: Program,
    time: Picoseconds,
}

impl Map {
    pub fn new(set: InstructionSet, kernel: &Kernel, expression: &Expression) -> Self {
        let program = Program::new(set, expression, &kernel.inputs);
        Self { time: program.time + 20 * kernel.element.size(), program }
    }

    /// The same work as one call, if it is small and needs no register.
    pub fn single(&self, count: usize) -> Option<Single> {
        let steps = &self.program.steps;
        let &Source::Block(block, arguments) = &steps.last()?.source else { return None };
        let [a, b, c] = arguments.map(|argument| match steps[usize::from(argument)].source {
            Source::Input(input) => Some(Argument::Input(input)),
            Source::Constant(value) => Some(Argument::Constant(value)),
            _ => None,
        });
        (count.saturating_mul(self.time) < WORTH_SHARING).then_some(Single { block, arguments: [a?, b?, c?] })
    }
}

impl Plan for Map {
    unsafe fn run(&self, kernel: &Kernel, memory: Memory, team: &dyn Team) -> Result<(), Failure> {
        let (size, memory) = (kernel.element.size(), &memory);
        share(team, kernel.count, self.time, &|positions| {
            let output = memory.output_at(positions.start * size);
            let values = self.program.values(memory.inputs, positions.start, positions.len(), output);
            if values != output {
                output.copy_from_nonoverlapping(values, positions.len() * size);
            }
        });
        Ok(())
    }
}

/// One block over the inputs as they lie.
pub(super) struct Single {
    block: Block,
    arguments: [Argument; 3],
}

enum Argument {
    Input(usize),
    Constant(Scalar),
}

impl Single {
    #[inline]
    pub unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, count: usize) {
        let address = |number: usize| match &self.arguments[number] {
            Argument::Input(input) => inputs[*input],
            Argument::Constant(value) => value.0.as_ptr(),
        };
        (self.block)(output, address(0), address(1), address(2), count);
    }
}
