//! Runs every [`Kernel`] on the CPU, with no compiler.
//!
//! The unit of work is a *block*: one function over some hundreds of elements, compiled ahead for each instruction
//! set. An expression chains blocks through the first-level cache. Each element meets the same operations in the
//! same order however the work is cut up, so on one machine only a NaN's sign and payload can differ between runs.

// All of this works on its caller's raw memory, under the one contract that `Routine::run` states.
#![allow(unsafe_code, unsafe_op_in_unsafe_fn)]

mod block;
mod cast;
mod evaluate;
mod fold;
mod functions;
mod indexed;
mod instruction_set;
mod map;
mod matmul;
mod number;
mod reduce;
mod rows;
mod strided;
mod team;
#[cfg(test)]
mod tests;
mod transcendental;

pub use team::{Alone, Team};

use crate::{Element, Kernel, Work};
use block::Block;
use instruction_set::InstructionSet;

/// Why a [`Routine`] did not finish. Its output is then unspecified.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The first index that lies outside a line of this length.
    #[allow(missing_docs)]
    Index { index: i64, length: usize },
    /// Working memory could not be allocated.
    #[allow(missing_docs)]
    Memory { bytes: usize },
}

/// The name of the vector instructions that routines use on this CPU.
pub fn instruction_set() -> &'static str {
    InstructionSet::best().name()
}

/// A [`Kernel`], with all that can be chosen before its memory is known.
pub struct Routine {
    /// The whole of the work, where one block can do it.
    single: Option<map::Single>,
    plan: Box<dyn Plan>,
    /// Follows work that only moves `Bool`s, which may be any byte.
    make_canonical: Option<Block>,
    kernel: Kernel,
}

/// How one kind of [`Work`] is done.
trait Plan: Send + Sync {
    /// As [`Routine::run`], for the kernel that the plan was made for.
    unsafe fn run(&self, kernel: &Kernel, memory: Memory, team: &dyn Team) -> Result<(), Failure>;
}

/// The addresses of one run.
#[derive(Clone, Copy)]
struct Memory<'a> {
    inputs: &'a [*const u8],
    output: *mut u8,
}

// SAFETY: the parts of a run write disjoint places, and read none that another part writes.
unsafe impl Sync for Memory<'_> {}

impl Memory<'_> {
    // Closures that call these capture the whole, which is `Sync`, and not a bare pointer.
    fn input(&self, number: usize) -> *const u8 {
        self.inputs[number]
    }

    fn output_at(&self, byte: usize) -> *mut u8 {
        self.output.wrapping_add(byte)
    }
}

impl Routine {
    /// Takes microseconds. Panics if the kernel applies a function to a type that its description rules out.
    pub fn new(kernel: Kernel) -> Self {
        Self::using(InstructionSet::best(), kernel)
    }

    fn using(set: InstructionSet, kernel: Kernel) -> Self {
        let mut single = None;
        let plan: Box<dyn Plan> = match &kernel.work {
            Work::Map(expression) => {
                let map = map::Map::new(set, &kernel, expression);
                single = map.single(kernel.count);
                Box::new(map)
            }
            Work::Reduce(expression, reduction, lines) => reduce::plan(set, &kernel, expression, *reduction, *lines),
            Work::Scan(lines) => Box::new(rows::Scan(*lines)),
            &Work::Gather { lines, picks, .. } => Box::new(indexed::Gather::new(&kernel, lines, picks)),
            &Work::Scatter { lines, picks, combine, .. } => {
                Box::new(indexed::Scatter::new(set, &kernel, lines, picks, combine))
            }
            Work::Assemble(regions) => Box::new(indexed::Assemble(regions.clone())),
            Work::MatMul(product) => matmul::plan(set, kernel.element, *product),
            &Work::Rows { function, length } => rows::plan(set, kernel.element, function, length),
        };
        let moves_bools = kernel.element == Element::Bool && !matches!(kernel.work, Work::Map(_));
        let make_canonical = moves_bools.then(|| cast::block(set, Element::Bool, Element::Bool));
        Self { single, plan, make_canonical, kernel }
    }

    /// What it runs.
    #[inline]
    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// Computes the output, with the team's help if the work is large. Each thread needs under 64 KiB of stack.
    ///
    /// # Safety
    ///
    /// There is one pointer for each of the kernel's inputs: its position 0, from which all of its view can be read.
    /// `output` has room for the kernel's `count`, and overlaps an input only as [`Work::Map`] allows. All are aligned
    /// as [`Element::size`] says, and nobody else writes to them meanwhile.
    #[inline]
    pub unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, team: &dyn Team) -> Result<(), Failure> {
        if let Some(single) = &self.single {
            single.run(inputs, output, self.kernel.count);
            return Ok(());
        }
        self.plan.run(&self.kernel, Memory { inputs, output }, team)?;
        if let Some(block) = self.make_canonical {
            block::call(block, output, [output.cast_const()], self.kernel.count);
        }
        Ok(())
    }
}

impl std::fmt::Debug for Routine {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_tuple("Routine").field(&self.kernel).finish()
    }
}
