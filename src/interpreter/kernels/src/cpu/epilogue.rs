//! Epilogues: an elementwise expression of a product's result, applied to each part while that is still in the cache.

use super::evaluate::BlockProgram;
use super::instruction_set::InstructionSet;
use super::parallel::{ThreadPool, parallel_for};
use super::{Algorithm, KernelError, Packing, Pointers};
use crate::{Expression, Kernel, View};
use std::ops::Range;

/// The expression's input 0 is the result, which it overwrites. Its other inputs are the kernel's.
pub(super) struct Epilogue {
    program: BlockProgram,
    element_size: usize,
}

impl Epilogue {
    pub fn new(set: InstructionSet, kernel: &Kernel, expression: &Expression) -> Self {
        let mut inputs = kernel.inputs.clone();
        inputs[0].view = View::dense(kernel.count);
        Self { program: BlockProgram::new(set, expression, &inputs), element_size: kernel.element.size() }
    }

    #[inline(never)]
    pub unsafe fn apply(&self, pointers: &Pointers, ranges: &mut dyn Iterator<Item = Range<usize>>) {
        let mut inputs = [pointers.output_at(0).cast_const(); Expression::MAX_INPUTS];
        inputs[1..pointers.inputs.len()].copy_from_slice(&pointers.inputs[1..]);
        for range in ranges.filter(|range| !range.is_empty()) {
            self.program.write(&inputs, range.start, range.len(), pointers.output_at(range.start * self.element_size));
        }
    }
}

impl Pointers<'_> {
    /// Applies any epilogue to these elements of the output, which are complete.
    pub(super) unsafe fn finish(&self, range: Range<usize>) {
        self.epilogue.inspect(|epilogue| epilogue.apply(self, &mut std::iter::once(range)));
    }

    /// As [`Self::finish`], for a whole output that was not written in contiguous parts.
    pub(super) unsafe fn finish_all(&self, count: usize, threads: &dyn ThreadPool) {
        self.epilogue.inspect(|it| parallel_for(threads, count, it.program.time, &|range| self.finish(range)));
    }
}

/// An algorithm that calls [`Pointers::finish`], with the epilogue for that.
pub(super) struct WithEpilogue(pub Box<dyn Algorithm>, pub Epilogue);

impl Algorithm for WithEpilogue {
    unsafe fn run(&self, kernel: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        self.0.run(kernel, Pointers { epilogue: Some(&self.1), ..pointers }, threads)
    }

    fn workspace_bytes(&self, threads: usize, is_packed: bool) -> usize {
        self.0.workspace_bytes(threads, is_packed)
    }

    fn packing(&self) -> Option<Packing> {
        self.0.packing()
    }

    unsafe fn pack(&self, weights: *const u8, packed: *mut u8, threads: &dyn ThreadPool) {
        self.0.pack(weights, packed, threads);
    }
}
