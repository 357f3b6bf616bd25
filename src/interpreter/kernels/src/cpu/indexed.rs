//! Gather, scatter and assemble: kernels that move elements by indices or to regions.

use super::block::{BlockFn, call};
use super::instruction_set::InstructionSet;
use super::parallel::{ThreadPool, chunks, parallel_for};
use super::strided::{self, StackBuffer, copy_row};
use super::{Algorithm, KernelError, Pointers, functions};
use crate::{Axis, Combine, Element, Function, Kernel, Lines, Region, View};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

/// How many indices or elements are buffered at once.
const BATCH: usize = 512;

/// The indices of a gather or scatter, `[outer, index_count, inner]`, in *runs* of positions that share one index. If
/// the indices are broadcast over `inner`, as in an embedding lookup, a run is a whole row. Otherwise it is one
/// element.
struct IndexRuns {
    lines: Lines,
    index_count: usize,
    /// The positions in a run.
    run: usize,
    /// Has an index for each run.
    indices: View,
}

impl IndexRuns {
    fn new(lines: Lines, index_count: usize, indices: &View) -> Self {
        match indices.axes() {
            [outer @ .., Axis { extent, stride: 0 }] if extent % lines.inner == 0 => {
                let last = Axis { extent: extent / lines.inner, stride: 0 };
                Self { lines, index_count, run: lines.inner, indices: View::new(outer.iter().copied().chain([last])) }
            }
            _ => Self { lines, index_count, run: 1, indices: indices.clone() },
        }
    }

    /// Calls `visit` with each run's number and its offset in the data. Stops at an index that is out of range, and
    /// returns that run's number.
    #[inline(always)]
    unsafe fn visit(
        &self,
        pointers: &Pointers,
        runs: Range<usize>,
        mut visit: impl FnMut(usize, usize),
    ) -> Result<(), usize> {
        let Lines { length, inner, .. } = self.lines;
        let mut buffer = StackBuffer::<{ BATCH * 8 }>::new();
        let (row, mut column) = (runs.start * self.run / inner, runs.start * self.run % inner);
        let (mut outer, mut index_number) = (row / self.index_count, row % self.index_count);
        for (first, count) in chunks(runs, BATCH) {
            let indices =
                strided::load(&self.indices, 8, pointers.input(1), first, count, buffer.start()).cast::<i64>();
            for number in 0..count {
                let index = indices.add(number).read();
                let index = if index < 0 { index + length as i64 } else { index } as u64;
                if index >= length as u64 {
                    return Err(first + number);
                }
                visit(first + number, (outer * length + index as usize) * inner + column);
                column += self.run;
                if column == inner {
                    (column, index_number) = (0, index_number + 1);
                    if index_number == self.index_count {
                        (index_number, outer) = (0, outer + 1);
                    }
                }
            }
        }
        Ok(())
    }

    unsafe fn error(&self, pointers: &Pointers, run: usize) -> KernelError {
        let index = pointers.input(1).cast::<i64>().offset(self.indices.offset(run)).read();
        KernelError::Index { index, length: self.lines.length }
    }
}

pub(super) struct Gather(IndexRuns);

impl Gather {
    pub fn new(kernel: &Kernel, lines: Lines, index_count: usize) -> Self {
        Self(IndexRuns::new(lines, index_count, &kernel.inputs[1].view))
    }
}

impl Algorithm for Gather {
    unsafe fn run(&self, kernel: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        let (indices, size) = (&self.0, kernel.element.size());
        let bytes = indices.run * size;
        let first_bad = AtomicUsize::new(usize::MAX);
        parallel_for(threads, kernel.count / indices.run, bytes.saturating_mul(50).saturating_add(2000), &|runs| {
            let (input, output) = (pointers.input(0), pointers.output_at(0));
            let copy = |run: usize, offset: usize| copy_row(input.add(offset * size), output.add(run * bytes), bytes);
            if let Err(run) = indices.visit(&pointers, runs, copy) {
                first_bad.fetch_min(run, Ordering::Relaxed);
            }
        });
        match first_bad.into_inner() {
            usize::MAX => Ok(()),
            run => Err(indices.error(&pointers, run)),
        }
    }
}

pub(super) struct Scatter {
    indices: IndexRuns,
    /// `None` for `Combine::Replace`.
    combine: Option<BlockFn>,
}

impl Scatter {
    pub fn new(set: InstructionSet, kernel: &Kernel, lines: Lines, index_count: usize, combine: Combine) -> Self {
        let function = match combine {
            Combine::Replace => None,
            Combine::Add => Some(Function::Add),
            Combine::Mul => Some(Function::Mul),
            Combine::Max => Some(Function::Max),
            Combine::Min => Some(Function::Min),
        };
        let combine = function.map(|function| functions::block(set, function, kernel.element, kernel.element));
        Self { indices: IndexRuns::new(lines, index_count, &kernel.inputs[1].view), combine }
    }
}

impl Algorithm for Scatter {
    unsafe fn run(&self, kernel: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        let (indices, size, updates) = (&self.indices, kernel.element.size(), &kernel.inputs[2].view);
        copy_all(&kernel.inputs[0].view, kernel.element, &pointers, 0, 0, threads);
        let mut buffer = StackBuffer::<{ BATCH * 16 }>::new();
        let (total, mut held, mut values) = (updates.count(), 0..0, std::ptr::null());
        let scatter = |run: usize, offset: usize| {
            for (done, count) in chunks(0..indices.run, BATCH) {
                let first = run * indices.run + done;
                if first + count > held.end {
                    held = first..total.min(first + BATCH);
                    values = strided::load(updates, size, pointers.input(2), first, held.len(), buffer.start());
                }
                let (source, target) =
                    (values.add((first - held.start) * size), pointers.output_at((offset + done) * size));
                match self.combine {
                    Some(block) => call(block, target, [target.cast_const(), source], count),
                    None => copy_row(source, target, count * size),
                }
            }
        };
        indices.visit(&pointers, 0..total / indices.run, scatter).map_err(|run| indices.error(&pointers, run))
    }
}

pub(super) struct Assemble(pub Vec<Region>);

impl Algorithm for Assemble {
    unsafe fn run(&self, kernel: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        let size = kernel.element.size();
        for (number, (region, input)) in self.0.iter().zip(&kernel.inputs).enumerate() {
            if region.view.is_dense() {
                copy_all(&input.view, kernel.element, &pointers, number, region.start, threads);
                continue;
            }
            parallel_for(threads, region.view.count(), 50 * size, &|positions| {
                let mut buffer = StackBuffer::<{ BATCH * 16 }>::new();
                for (first, count) in chunks(positions, BATCH * 16 / size) {
                    let values = strided::load(&input.view, size, pointers.input(number), first, count, buffer.start());
                    strided::store(&region.view, size, pointers.output_at(region.start * size), first, count, values);
                }
            });
        }
        Ok(())
    }
}

/// Copies a whole input to the output, starting `offset` elements into it.
unsafe fn copy_all(
    view: &View,
    element: Element,
    pointers: &Pointers,
    input: usize,
    offset: usize,
    threads: &dyn ThreadPool,
) {
    let size = element.size();
    parallel_for(threads, view.count(), 40 * size, &|positions| {
        let target = pointers.output_at((offset + positions.start) * size);
        strided::copy(view, size, pointers.input(input), positions.start, positions.len(), target);
    });
}
