//! Reductions from `[outer, length, inner]` to `[outer, inner]`, fused with the expression that gives their input.
//!
//! If `inner` is 1, each line is contiguous and is reduced in vector lanes. Otherwise neighbouring lines are reduced
//! together, by combining whole rows elementwise. Short rows are combined many at a time.

use super::block::{BlockFn, call};
use super::evaluate::BlockProgram;
use super::fold::{LEAF, PairwiseFold, levels};
use super::instruction_set::InstructionSet;
use super::parallel::{Picoseconds, ThreadPool, chunks, parallel_for, part_count};
use super::strided::{StackBuffer, copy_row, transpose_dense};
use super::{Algorithm, KernelError, Pointers, arg_reduce, cast};
use crate::{Element, Expression, Function, Kernel, Lines, Operation, Reduction};
use std::borrow::Cow;
use std::ops::Range;

/// The size of the buffer for evaluated values.
pub(super) const VALUE_BYTES: usize = 8 << 10;
/// The size of the stack of partial results.
const STACK_BYTES: usize = 16 << 10;
/// The rows in a leaf when `inner` is above 1. They are combined one after another.
const LEAF_ROWS: usize = 32;
/// Rows up to this size are too short to be worth a call each. A leaf of them fills the buffer, and is folded in
/// halves.
const SHORT_ROW_BYTES: usize = VALUE_BYTES / LEAF_ROWS;
/// Shorter dense lines are transposed, so that each vector lane reduces one of them.
const SHORT_LINE: usize = 16;

pub(super) fn algorithm(
    set: InstructionSet,
    kernel: &Kernel,
    expression: &Expression,
    reduction: Reduction,
    lines: Lines,
) -> Box<dyn Algorithm> {
    let wide = expression.element();
    // Widening keeps the order of integers, and the leaf of a dense line's sum widens by itself.
    let reads_narrow = match reduction {
        Reduction::Sum => lines.inner == 1 && lines.length >= SHORT_LINE,
        Reduction::Product => false,
        _ => wide == Element::I32,
    };
    let expression = if reads_narrow { without_widening(expression) } else { Cow::Borrowed(expression) };
    let (program, element) = (BlockProgram::new(set, &expression, &kernel.inputs), expression.element());
    let size = element.size();
    let function = match reduction {
        Reduction::Sum => Function::Add,
        Reduction::Product => Function::Mul,
        Reduction::Max => Function::Max,
        Reduction::Min => Function::Min,
        Reduction::ArgMax { last } | Reduction::ArgMin { last } => {
            let strips = Strips { program, lines, size, width: lines.inner.min(VALUE_BYTES / 16) };
            return arg_reduce::algorithm(set, element, strips, matches!(reduction, Reduction::ArgMax { .. }), last);
        }
    };
    let rounds = matches!(function, Function::Add | Function::Mul)
        && matches!(wide, Element::F32 | Element::F64 | Element::C64 | Element::C128);
    let leaf = match lines.inner * size {
        _ if lines.inner == 1 && !rounds => VALUE_BYTES / size,
        _ if lines.inner == 1 => LEAF.min(VALUE_BYTES / size),
        bytes @ ..=SHORT_ROW_BYTES => VALUE_BYTES / bytes,
        _ => LEAF_ROWS,
    };
    let widest = (STACK_BYTES / levels(lines.length.div_ceil(leaf))).min(VALUE_BYTES / 2) / size / 16 * 16;
    let strips = Strips { program, lines, size, width: lines.inner.min(widest) };
    let (fold, widen) = match function {
        _ if element == wide => (PairwiseFold::new(set, function, element), None),
        Function::Add => (PairwiseFold::widening_sum(set, element), None),
        _ => (PairwiseFold::new(set, function, element), Some(cast::block(set, element, wide))),
    };
    Box::new(Reduce { strips, fold, leaf, widen })
}

/// Drops a last cast that widens narrow integers or reals.
fn without_widening(expression: &Expression) -> Cow<'_, Expression> {
    if let [rest @ .., source, last] = &expression.0[..]
        && last.operation == Operation::Apply(Function::Cast, [rest.len() as u16, 0, 0])
        && source.element != Element::Bool
        && source.element.widened() == last.element
    {
        return Cow::Owned(Expression(expression.0[..=rest.len()].to_vec()));
    }
    Cow::Borrowed(expression)
}

/// An expression's values, cut into *strips*: `[length, width]` blocks of neighbouring lines that are reduced together.
pub(super) struct Strips {
    pub program: BlockProgram,
    pub lines: Lines,
    size: usize,
    /// The most lines in a strip.
    width: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Strip {
    /// The position at which its first line starts.
    pub start: usize,
    /// The offset of that line's result in the output.
    pub offset: usize,
    pub width: usize,
}

impl Strips {
    pub fn count(&self) -> usize {
        self.lines.outer * self.lines.inner.div_ceil(self.width)
    }

    pub fn get(&self, number: usize) -> Strip {
        let Lines { length, inner, .. } = self.lines;
        let across = inner.div_ceil(self.width);
        let (outer, column) = (number / across, number % across * self.width);
        Strip {
            start: outer * length * inner + column,
            offset: outer * inner + column,
            width: self.width.min(inner - column),
        }
    }

    pub fn time_for_each(&self, folding: Picoseconds) -> Picoseconds {
        (self.lines.length * self.width).saturating_mul(self.program.time + folding).saturating_add(3000)
    }

    /// Visits some rows of a strip in order, two at a time if it can, with the first one's number.
    #[inline(always)]
    pub unsafe fn rows(
        &self,
        pointers: &Pointers,
        strip: Strip,
        rows: Range<usize>,
        buffer: &mut StackBuffer<VALUE_BYTES>,
        mut visit: impl FnMut(usize, &[*const u8]),
    ) {
        let (inner, row_bytes) = (self.lines.inner, strip.width * self.size);
        let values = |row: usize, count: usize, buffer: *mut u8| {
            self.program.values(pointers.inputs, strip.start + row * inner, count * strip.width, buffer)
        };
        let together = if strip.width == inner { VALUE_BYTES / row_bytes } else { 2 };
        for (first, count) in chunks(rows, together) {
            let start = values(first, if strip.width == inner { count } else { 1 }, buffer.start());
            for (row, count) in chunks(0..count, 2) {
                let start = start.add(row * row_bytes);
                let next = if strip.width == inner || count == 1 {
                    start.add(row_bytes)
                } else {
                    values(first + 1, 1, buffer.start().add(row_bytes))
                };
                visit(first + row, &[start, next][..count]);
            }
        }
    }
}

struct Reduce {
    strips: Strips,
    fold: PairwiseFold,
    /// The values of each line in a leaf.
    leaf: usize,
    /// Casts the results, if the output's type is wider than the one that is folded.
    widen: Option<BlockFn>,
}

impl Reduce {
    /// Writes `count` results to the output, from `offset` on.
    #[inline]
    unsafe fn store(&self, pointers: &Pointers, results: *const u8, offset: usize, count: usize) {
        match self.widen {
            Some(block) => call(block, pointers.output_at(offset * size_of::<i32>()), [results], count),
            None => copy_row(results, pointers.output_at(offset * self.fold.size), count * self.fold.size),
        }
    }

    /// Folds some leaves of a strip, and gives the results to `finish`.
    unsafe fn subtree(&self, pointers: &Pointers, strip: Strip, leaves: Range<usize>, finish: &dyn Fn(*const u8)) {
        let (mut stack, mut buffer) = (StackBuffer::<STACK_BYTES>::new(), StackBuffer::new());
        let (Strips { program, lines, size, .. }, fold) = (&self.strips, &self.fold);
        // Several leaves of a dense line are evaluated together.
        let (end, mut held, mut values) = (lines.length.min(leaves.end * self.leaf), 0..0, std::ptr::null());
        fold.tree(leaves.len(), strip.width, stack.start(), |number, result| {
            let first = (leaves.start + number) * self.leaf;
            let count = self.leaf.min(lines.length - first);
            if lines.inner == 1 {
                if first >= held.end {
                    held = first..end.min(first + VALUE_BYTES / size);
                    values = program.values(pointers.inputs, strip.start + first, held.len(), buffer.start());
                }
                return call(fold.leaf, result, [values.add((first - held.start) * size)], count);
            }
            if lines.inner * size <= SHORT_ROW_BYTES {
                let (start, buffer) = (strip.start + first * lines.inner, buffer.start());
                let values = program.values(pointers.inputs, start, count * lines.inner, buffer);
                return copy_row(self.fold_halves(values, count, lines.inner, buffer), result, lines.inner * size);
            }
            let (held, width) = (result.cast_const(), strip.width);
            self.strips.rows(pointers, strip, first..first + count, &mut buffer, |row, values| match *values {
                [a, b] if row == first => call(fold.join, result, [a, b], width),
                [a, b] => call(fold.join_three, result, [held, a, b], width),
                _ if row == first => copy_row(values[0], result, width * size),
                _ => call(fold.join, result, [held, values[0]], width),
            });
        });
        finish(stack.start());
    }

    /// Folds contiguous rows to one, by joining the first half of them with the last until one is left.
    unsafe fn fold_halves(&self, mut values: *const u8, mut rows: usize, width: usize, buffer: *mut u8) -> *const u8 {
        let row_bytes = width * self.strips.size;
        while rows > 1 {
            let (pairs, left) = (rows / 2, rows.div_ceil(2));
            call(self.fold.join, buffer, [values, values.add(left * row_bytes)], pairs * width);
            if left > pairs && values != buffer {
                copy_row(values.add(pairs * row_bytes), buffer.add(pairs * row_bytes), row_bytes);
            }
            (values, rows) = (buffer, left);
        }
        values
    }

    /// Folds dense lines of one leaf each, computing the values of several at a time.
    #[inline(never)]
    unsafe fn short_lines(&self, pointers: &Pointers, lines: Range<usize>) {
        let (mut buffer, mut results) = (StackBuffer::<VALUE_BYTES>::new(), StackBuffer::<VALUE_BYTES>::new());
        let (length, size, results) = (self.strips.lines.length, self.strips.size, results.start());
        for (first, count) in chunks(lines, VALUE_BYTES / (length * size)) {
            let values = self.strips.program.values(pointers.inputs, first * length, count * length, buffer.start());
            if length < SHORT_LINE {
                transpose_dense(size, values, count, length, results);
                self.fold_halves(results, length, count, results);
            } else {
                for line in 0..count {
                    call(
                        self.fold.leaf,
                        results.add(line * self.fold.size),
                        [values.add(line * length * size)],
                        length,
                    );
                }
            }
            self.store(pointers, results, first, count);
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
        let (strips, size) = (&self.strips, self.fold.size);
        let (subtrees, pitch) = (leaves.div_ceil(span), strips.width * size);
        // The stack that joins the subtrees follows their results.
        let stack_at = strips.count() * subtrees * pitch;
        let bytes = stack_at + levels(subtrees) * pitch;
        let mut scratch = Vec::<u128>::new();
        scratch.try_reserve_exact(bytes.div_ceil(16)).map_err(|_| KernelError::Memory { bytes })?;
        let partial = Pointers { output: scratch.as_mut_ptr().cast(), ..*pointers };
        threads.run(strips.count() * subtrees, &|part| {
            let first = part % subtrees * span;
            let strip = strips.get(part / subtrees);
            let keep = |results| copy_row(results, partial.output_at(part * pitch), strip.width * size);
            self.subtree(pointers, strip, first..leaves.min(first + span), &keep);
        });
        for number in 0..strips.count() {
            let (strip, stack) = (strips.get(number), partial.output_at(stack_at));
            self.fold.tree(subtrees, strip.width, stack, |subtree, result| {
                copy_row(partial.output_at((number * subtrees + subtree) * pitch), result, strip.width * size);
            });
            self.store(pointers, stack, strip.offset, strip.width);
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
                    let store = |results| self.store(&pointers, results, strip.offset, strip.width);
                    self.subtree(&pointers, strip, 0..leaves, &store);
                }
            });
        }
        Ok(())
    }
}
