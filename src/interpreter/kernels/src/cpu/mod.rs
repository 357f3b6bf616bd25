//! Runs every [`Kernel`] on the CPU, with no compiler.
//!
//! The unit of work is a *block* of some hundreds of elements. A *block function* applies one function to a block, and
//! is compiled ahead of time for each instruction set. A fused expression chains block functions through the L1 cache.
//! Each element goes through the same operations in the same order however the work is split, so on one machine only a
//! NaN's sign and payload can differ between runs.

// Every `unsafe fn` here works on the caller's raw memory, under the safety contract of `CpuKernel::run`.
#![allow(unsafe_code, unsafe_op_in_unsafe_fn)]

mod arg_reduce;
mod block;
mod cast;
mod division;
mod evaluate;
mod fold;
mod functions;
mod half_float;
mod idioms;
mod indexed;
mod instruction_set;
mod map;
mod matmul;
mod narrowing;
mod number;
mod parallel;
mod power;
mod reduce;
mod rows;
mod scan;
mod strided;
#[cfg(test)]
mod tests;
mod transcendental;

pub use parallel::{SingleThread, ThreadPool};

use crate::{Element, Kernel, Work};
use block::BlockFn;
use instruction_set::InstructionSet;

/// Why a [`CpuKernel`] did not finish. Its output is then unspecified.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KernelError {
    /// The first index that is out of range for an axis of this length.
    #[allow(missing_docs)]
    Index { index: i64, length: usize },
    /// Working memory could not be allocated.
    #[allow(missing_docs)]
    Memory { bytes: usize },
}

/// The name of the vector instructions that kernels use on this CPU.
pub fn instruction_set() -> &'static str {
    InstructionSet::best().name()
}

/// A [`Kernel`], prepared for this CPU: its algorithm, block functions and block sizes are chosen.
pub struct CpuKernel {
    /// The fast path, if one call of a block function does all the work.
    single: Option<map::SingleBlock>,
    algorithm: Box<dyn Algorithm>,
    /// Turns each true byte into 1, after a kernel that only copies `Bool`s.
    make_canonical: Option<BlockFn>,
    kernel: Kernel,
}

/// How one kind of [`Work`] is done.
trait Algorithm: Send + Sync {
    /// As [`CpuKernel::run`], for the kernel that this was made for.
    unsafe fn run(&self, kernel: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError>;
}

/// The addresses of one run.
#[derive(Clone, Copy)]
struct Pointers<'a> {
    inputs: &'a [*const u8],
    output: *mut u8,
}

// SAFETY: the threads of a run write disjoint elements, and read none that another thread writes.
unsafe impl Sync for Pointers<'_> {}

impl Pointers<'_> {
    // A closure that calls these methods captures the whole struct, which is `Sync`, instead of a bare pointer.
    fn input(&self, number: usize) -> *const u8 {
        self.inputs[number]
    }

    fn output_at(&self, byte: usize) -> *mut u8 {
        self.output.wrapping_add(byte)
    }
}

impl CpuKernel {
    /// Prepares a kernel, in microseconds. Panics if the kernel applies a function to a type that its description rules
    /// out.
    pub fn new(kernel: Kernel) -> Self {
        Self::using(InstructionSet::best(), kernel)
    }

    fn using(set: InstructionSet, kernel: Kernel) -> Self {
        let mut single = None;
        let algorithm: Box<dyn Algorithm> = match &kernel.work {
            Work::Map(expression) => {
                let map = map::Map::new(set, &kernel, expression);
                single = map.single(kernel.count);
                Box::new(map)
            }
            Work::Reduce(expression, reduction, lines) => {
                reduce::algorithm(set, &kernel, expression, *reduction, *lines)
            }
            Work::Scan(lines) => scan::algorithm(set, kernel.element, *lines),
            &Work::Gather { lines, index_count, .. } => Box::new(indexed::Gather::new(&kernel, lines, index_count)),
            &Work::Scatter { lines, index_count, combine, .. } => {
                Box::new(indexed::Scatter::new(set, &kernel, lines, index_count, combine))
            }
            Work::Assemble(regions) => Box::new(indexed::Assemble(regions.clone())),
            Work::MatMul(shapes) => matmul::algorithm(set, kernel.element, *shapes),
            &Work::Rows { function, length } => rows::algorithm(set, kernel.element, function, length),
        };
        let moves_bools = kernel.element == Element::Bool && !matches!(kernel.work, Work::Map(_));
        let make_canonical = moves_bools.then(|| cast::block(set, Element::Bool, Element::Bool));
        Self { single, algorithm, make_canonical, kernel }
    }

    /// What it runs.
    #[inline]
    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// Computes the output, on several threads if the work is large. Each thread needs under 64 KiB of stack.
    ///
    /// # Safety
    ///
    /// `inputs` has a pointer to position 0 of each of the kernel's inputs, from which all of that input's view can be
    /// read. `output` is writable for the kernel's `count` elements, and overlaps an input only as [`Work::Map`]
    /// allows. All are aligned as [`Element::size`] says, and nothing else writes to them during the call.
    #[inline]
    pub unsafe fn run(
        &self,
        inputs: &[*const u8],
        output: *mut u8,
        threads: &dyn ThreadPool,
    ) -> Result<(), KernelError> {
        if let Some(single) = &self.single {
            single.run(inputs, output, self.kernel.count);
            return Ok(());
        }
        self.algorithm.run(&self.kernel, Pointers { inputs, output }, threads)?;
        if let Some(block) = self.make_canonical {
            block::call(block, output, [output.cast_const()], self.kernel.count);
        }
        Ok(())
    }
}

impl std::fmt::Debug for CpuKernel {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_tuple("CpuKernel").field(&self.kernel).finish()
    }
}
