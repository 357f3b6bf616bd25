//! Reductions from `[outer, length, inner]` to `[outer, inner]`, fused with the expression that gives their input.
//!
//! If `inner` is 1, each line is contiguous and is reduced in vector lanes. Otherwise neighbouring lines are reduced
//! together, by combining whole rows elementwise.

use super::block::call;
use super::evaluate::BlockProgram;
use super::fold::{LEAF, PairwiseFold, levels};
use super::instruction_set::InstructionSet;
use super::number::{Ordered, with_type};
use super::parallel::{Picoseconds, ThreadPool, chunks, parallel_for, part_count};
use super::strided::{StackBuffer, copy_row};
use super::{Algorithm, KernelError, Pointers};
use crate::{Expression, Function, Kernel, Lines, Reduction};
use std::marker::PhantomData;
use std::ops::Range;

/// The size of the buffer for evaluated values: one leaf of the widest type.
const VALUE_BYTES: usize = LEAF * 16;
/// The size of the stack of partial results.
const STACK_BYTES: usize = 16 << 10;
/// The rows in a leaf when `inner` is above 1. They are combined one after another.
const LEAF_ROWS: usize = 32;

pub(super) fn algorithm(
    set: InstructionSet,
    kernel: &Kernel,
    expression: &Expression,
    reduction: Reduction,
    lines: Lines,
) -> Box<dyn Algorithm> {
    let (program, element) = (BlockProgram::new(set, expression, &kernel.inputs), expression.element());
    let size = element.size();
    let function = match reduction {
        Reduction::Sum => Function::Add,
        Reduction::Product => Function::Mul,
        Reduction::Max => Function::Max,
        Reduction::Min => Function::Min,
        Reduction::ArgMax { last } | Reduction::ArgMin { last } => {
            let strips = Strips { program, lines, size, width: lines.inner.min(VALUE_BYTES / 16) };
            let greatest = matches!(reduction, Reduction::ArgMax { .. });
            return with_type!(ordered element, T => Box::new(ArgReduce::<T> { strips, greatest, last, of: PhantomData }));
        }
    };
    let leaf = if lines.inner == 1 { LEAF } else { LEAF_ROWS };
    let widest = (STACK_BYTES / levels(lines.length.div_ceil(leaf))).min(VALUE_BYTES / 2) / size / 16 * 16;
    let strips = Strips { program, lines, size, width: lines.inner.min(widest) };
    Box::new(Reduce { strips, fold: PairwiseFold::new(set, function, element), leaf })
}

/// An expression's values, cut into *strips*: `[length, width]` blocks of neighbouring lines that are reduced together.
struct Strips {
    program: BlockProgram,
    lines: Lines,
    size: usize,
    /// The most lines in a strip.
    width: usize,
}

#[derive(Clone, Copy)]
struct Strip {
    /// The position at which its first line starts.
    start: usize,
    /// The offset of that line's result in the output.
    offset: usize,
    width: usize,
}

impl Strips {
    fn count(&self) -> usize {
        self.lines.outer * self.lines.inner.div_ceil(self.width)
    }

    fn get(&self, number: usize) -> Strip {
        let Lines { length, inner, .. } = self.lines;
        let across = inner.div_ceil(self.width);
        let (outer, column) = (number / across, number % across * self.width);
        Strip {
            start: outer * length * inner + column,
            offset: outer * inner + column,
            width: self.width.min(inner - column),
        }
    }

    fn time_for_each(&self, folding: Picoseconds) -> Picoseconds {
        (self.lines.length * self.width).saturating_mul(self.program.time + folding).saturating_add(3000)
    }

    /// Visits some rows of a strip in order, each with its number.
    #[inline(always)]
    unsafe fn rows(
        &self,
        pointers: &Pointers,
        strip: Strip,
        rows: Range<usize>,
        buffer: &mut StackBuffer<VALUE_BYTES>,
        mut visit: impl FnMut(usize, *const u8),
    ) {
        let (inner, row_bytes) = (self.lines.inner, strip.width * self.size);
        let together = if strip.width == inner { VALUE_BYTES / row_bytes } else { 1 };
        for (first, count) in chunks(rows, together) {
            let start = strip.start + first * inner;
            let values = self.program.values(pointers.inputs, start, count * strip.width, buffer.start());
            (0..count).for_each(|row| visit(first + row, values.add(row * row_bytes)));
        }
    }
}

struct Reduce {
    strips: Strips,
    fold: PairwiseFold,
    /// The values of each line in a leaf.
    leaf: usize,
}

impl Reduce {
    /// Folds some leaves of a strip to `results`.
    unsafe fn subtree(&self, pointers: &Pointers, strip: Strip, leaves: Range<usize>, results: *mut u8) {
        let (mut stack, mut buffer) = (StackBuffer::<STACK_BYTES>::new(), StackBuffer::new());
        let (Strips { program, lines, size, .. }, fold) = (&self.strips, &self.fold);
        fold.tree(leaves.len(), strip.width, stack.start(), |number, result| {
            let first = (leaves.start + number) * self.leaf;
            let count = self.leaf.min(lines.length - first);
            if lines.inner == 1 {
                let values = program.values(pointers.inputs, strip.start + first, count, buffer.start());
                return call(fold.leaf, result, [values], count);
            }
            self.strips.rows(pointers, strip, first..first + count, &mut buffer, |row, values| {
                if row == first {
                    copy_row(values, result, strip.width * size);
                } else {
                    call(fold.join, result, [result.cast_const(), values], strip.width);
                }
            });
        });
        copy_row(stack.start(), results, strip.width * size);
    }

    /// Folds dense lines of one leaf each, computing the values of several at a time.
    #[inline(never)]
    unsafe fn short_lines(&self, pointers: &Pointers, lines: Range<usize>) {
        let mut buffer = StackBuffer::<VALUE_BYTES>::new();
        let (length, size) = (self.strips.lines.length, self.strips.size);
        for (first, count) in chunks(lines, VALUE_BYTES / (length * size)) {
            let values = self.strips.program.values(pointers.inputs, first * length, count * length, buffer.start());
            for line in 0..count {
                call(
                    self.fold.leaf,
                    pointers.output_at((first + line) * size),
                    [values.add(line * length * size)],
                    length,
                );
            }
        }
    }

    /// For a few long lines: reduces subtrees of `span` leaves, a power of two, in parallel. It then joins them in the
    /// order that one thread would have used.
    #[inline(never)]
    unsafe fn long_lines(
        &self,
        pointers: &Pointers,
        leaves: usize,
        span: usize,
        threads: &dyn ThreadPool,
    ) -> Result<(), KernelError> {
        let (strips, size) = (&self.strips, self.strips.size);
        let (subtrees, pitch) = (leaves.div_ceil(span), strips.width * size);
        // The stack that joins the subtrees follows their results.
        let stack_at = strips.count() * subtrees * pitch;
        let bytes = stack_at + levels(subtrees) * pitch;
        let mut scratch = Vec::<u128>::new();
        scratch.try_reserve_exact(bytes.div_ceil(16)).map_err(|_| KernelError::Memory { bytes })?;
        let partial = Pointers { output: scratch.as_mut_ptr().cast(), ..*pointers };
        threads.run(strips.count() * subtrees, &|part| {
            let first = part % subtrees * span;
            let results = partial.output_at(part * pitch);
            self.subtree(pointers, strips.get(part / subtrees), first..leaves.min(first + span), results);
        });
        for number in 0..strips.count() {
            let (strip, stack) = (strips.get(number), partial.output_at(stack_at));
            self.fold.tree(subtrees, strip.width, stack, |subtree, result| {
                copy_row(partial.output_at((number * subtrees + subtree) * pitch), result, strip.width * size);
            });
            copy_row(stack, pointers.output_at(strip.offset * size), strip.width * size);
        }
        Ok(())
    }
}

impl Algorithm for Reduce {
    unsafe fn run(&self, _: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        let strips = &self.strips;
        let (count, each) = (strips.count(), strips.time_for_each(12 * strips.size));
        let leaves = strips.lines.length.div_ceil(self.leaf);
        let parts = part_count(threads, count.saturating_mul(each));
        if leaves == 1 && strips.lines.inner == 1 {
            parallel_for(threads, count, each, &|lines| self.short_lines(&pointers, lines));
        } else if leaves > 1 && count < parts {
            let span = (leaves * count / parts / 2).next_power_of_two();
            self.long_lines(&pointers, leaves, span, threads)?;
        } else {
            parallel_for(threads, count, each, &|numbers| {
                for strip in numbers.map(|number| strips.get(number)) {
                    self.subtree(&pointers, strip, 0..leaves, pointers.output_at(strip.offset * strips.size));
                }
            });
        }
        Ok(())
    }
}

/// `ArgMax` and `ArgMin`, by a linear search.
struct ArgReduce<T> {
    strips: Strips,
    greatest: bool,
    last: bool,
    of: PhantomData<T>,
}

impl<T: Ordered> ArgReduce<T> {
    #[inline(always)]
    fn beats(&self, value: T, best: T) -> bool {
        let (high, low) = if self.greatest { (value, best) } else { (best, value) };
        if self.last { high >= low || value.is_nan() } else { high > low || (value.is_nan() && !best.is_nan()) }
    }
}

impl<T: Ordered> Algorithm for ArgReduce<T> {
    unsafe fn run(&self, _: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        let strips = &self.strips;
        parallel_for(threads, strips.count(), strips.time_for_each(1000), &|numbers| {
            let (mut buffer, mut best) = (StackBuffer::new(), StackBuffer::<VALUE_BYTES>::new());
            let best = best.start().cast::<T>();
            for strip in numbers.map(|number| strips.get(number)) {
                let indices = pointers.output_at(0).cast::<i64>().add(strip.offset);
                strips.rows(&pointers, strip, 0..strips.lines.length, &mut buffer, |row, values| {
                    for column in 0..strip.width {
                        let value = values.cast::<T>().add(column).read();
                        if row == 0 || self.beats(value, best.add(column).read()) {
                            best.add(column).write(value);
                            indices.add(column).write(row as i64);
                        }
                        super::block::iteration_barrier();
                    }
                });
            }
        });
        Ok(())
    }
}
