//! Reductions from `[outer, length, inner]` to `[outer, inner]`, fused with the expression that gives their input.
//!
//! If `inner` is 1, each line is contiguous and is reduced in vector lanes. Otherwise neighbouring lines are reduced
//! together, by combining whole rows elementwise. Short rows are combined many at a time.

use super::block::{BlockFn, BlockLoop, call, vectorised};
use super::evaluate::BlockProgram;
use super::fold::{LEAF, PairwiseFold, levels};
use super::instruction_set::InstructionSet;
use super::number::{Ordered, with_type};
use super::parallel::{Picoseconds, ThreadPool, chunks, parallel_for, part_count};
use super::strided::{StackBuffer, copy_row};
use super::{Algorithm, KernelError, Pointers};
use crate::{Expression, Function, Kernel, Lines, Reduction};
use std::hint::select_unpredictable as select;
use std::marker::PhantomData;
use std::ops::Range;

/// The size of the buffer for evaluated values: one leaf of the widest type.
const VALUE_BYTES: usize = LEAF * 16;
/// The size of the stack of partial results.
const STACK_BYTES: usize = 16 << 10;
/// The rows in a leaf when `inner` is above 1. They are combined one after another.
const LEAF_ROWS: usize = 32;
/// Rows up to this size are too short to be worth a call each. A leaf of them fills the buffer, and is folded in halves.
const SHORT_ROW_BYTES: usize = VALUE_BYTES / LEAF_ROWS;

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
            let fold = PairwiseFold::new(set, if greatest { Function::Max } else { Function::Min }, element);
            return with_type!(ordered element, T => Box::new(ArgReduce::<T> {
                strips,
                order: ArgOrder { greatest, last },
                extreme: fold.leaf,
                find: vectorised::<Find<T>>(set),
                update: vectorised::<Update<T>>(set),
                of: PhantomData,
            }));
        }
    };
    let leaf = match lines.inner * size {
        _ if lines.inner == 1 => LEAF,
        bytes @ ..=SHORT_ROW_BYTES => VALUE_BYTES / bytes,
        _ => LEAF_ROWS,
    };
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
            if lines.inner * size <= SHORT_ROW_BYTES {
                let (start, buffer) = (strip.start + first * lines.inner, buffer.start());
                let values = program.values(pointers.inputs, start, count * lines.inner, buffer);
                return copy_row(self.fold_halves(values, count, buffer), result, lines.inner * size);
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

    /// Folds contiguous rows to one, by joining the first half of them with the last until one is left.
    unsafe fn fold_halves(&self, mut values: *const u8, mut rows: usize, buffer: *mut u8) -> *const u8 {
        let (inner, row_bytes) = (self.strips.lines.inner, self.strips.lines.inner * self.strips.size);
        while rows > 1 {
            let (pairs, left) = (rows / 2, rows.div_ceil(2));
            call(self.fold.join, buffer, [values, values.add(left * row_bytes)], pairs * inner);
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

/// Which of a line's values `ArgMax` or `ArgMin` chooses.
#[derive(Clone, Copy)]
struct ArgOrder {
    greatest: bool,
    last: bool,
}

impl ArgOrder {
    /// Whether `value` replaces `best`, which came before it.
    #[inline(always)]
    fn prefers<T: Ordered>(self, value: T, best: T) -> bool {
        let (high, low) = if self.greatest { (value, best) } else { (best, value) };
        (high > low) | (self.last & (high == low)) | (value.is_nan() & (self.last | !best.is_nan()))
    }
}

/// `ArgMax` and `ArgMin`.
struct ArgReduce<T> {
    strips: Strips,
    order: ArgOrder,
    /// The maximum or minimum of contiguous values.
    extreme: BlockFn,
    find: BlockFn,
    update: BlockFn,
    of: PhantomData<T>,
}

impl<T: Ordered> ArgReduce<T> {
    /// Reduces each chunk of a dense line to its extreme, and looks for that only if it is the best so far.
    unsafe fn dense_lines(&self, pointers: &Pointers, lines: Range<usize>) {
        let (Strips { program, .. }, length) = (&self.strips, self.strips.lines.length);
        let (mut buffer, capacity) = (StackBuffer::<VALUE_BYTES>::new(), VALUE_BYTES / size_of::<T>());
        let (mut best, mut extreme) = (T::ZERO, T::ZERO);
        // Either several whole lines are evaluated together, or one chunk of one line.
        for (first, together) in chunks(lines, (capacity / length).max(1)) {
            for (start, count) in chunks(0..length, capacity) {
                let values = program.values(pointers.inputs, first * length + start, together * count, buffer.start());
                for line in 0..together {
                    let values = values.add(line * count * size_of::<T>());
                    call(self.extreme, (&raw mut extreme).cast(), [values], count);
                    if start == 0 || self.order.prefers(extreme, best) {
                        let index = pointers.output_at(0).cast::<i64>().add(first + line);
                        best = extreme;
                        let arguments = [values, (&raw const best).cast(), (&raw const self.order).cast()];
                        call(self.find, index.cast(), arguments, count);
                        *index += start as i64;
                    }
                }
            }
        }
    }

    unsafe fn strip(&self, pointers: &Pointers, strip: Strip) {
        let (mut buffer, mut best) = (StackBuffer::new(), StackBuffer::<VALUE_BYTES>::new());
        let (best, indices) = (best.start(), pointers.output_at(strip.offset * 8));
        self.strips.rows(pointers, strip, 0..self.strips.lines.length, &mut buffer, |row, values| {
            if row == 0 {
                indices.write_bytes(0, strip.width * 8);
                return copy_row(values, best, strip.width * size_of::<T>());
            }
            let step = (self.order, row as i64);
            call(self.update, indices, [values, best.cast_const(), (&raw const step).cast()], strip.width);
        });
    }
}

impl<T: Ordered> Algorithm for ArgReduce<T> {
    unsafe fn run(&self, _: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        let strips = &self.strips;
        parallel_for(threads, strips.count(), strips.time_for_each(200), &|numbers| match strips.lines.inner {
            1 => self.dense_lines(&pointers, numbers),
            _ => numbers.for_each(|number| self.strip(&pointers, strips.get(number))),
        });
        Ok(())
    }
}

/// Writes the `i64` index of a value among others, where any NaN matches. Its arguments are the values, the one to
/// find, and the [`ArgOrder`].
struct Find<T>(PhantomData<T>);

impl<T: Ordered> BlockLoop for Find<T> {
    #[inline(always)]
    unsafe fn run<const FMA: bool>(output: *mut u8, [values, wanted, order]: [*const u8; 3], count: usize) {
        // Inverting the bits of the indices makes the last one the least.
        let (wanted, invert) = (wanted.cast::<T>().read(), if (*order.cast::<ArgOrder>()).last { u32::MAX } else { 0 });
        let mut least = u32::MAX;
        for index in 0..count as u32 {
            let value = values.cast::<T>().add(index as usize).read();
            least = least.min(select((value == wanted) | value.is_nan(), index ^ invert, u32::MAX));
        }
        output.cast::<i64>().write((least ^ invert).into());
    }
}

/// Takes one more row into the indices of neighbouring lines. Its arguments are the row, the best values so far, which
/// it also updates, and the [`ArgOrder`] with the row's number.
struct Update<T>(PhantomData<T>);

impl<T: Ordered> BlockLoop for Update<T> {
    #[inline(always)]
    unsafe fn run<const FMA: bool>(output: *mut u8, [values, best, step]: [*const u8; 3], count: usize) {
        let (order, row) = step.cast::<(ArgOrder, i64)>().read();
        let (indices, values, best) = (output.cast::<i64>(), values.cast::<T>(), best.cast::<T>().cast_mut());
        for column in 0..count {
            let (value, held, index) = (values.add(column).read(), best.add(column), indices.add(column));
            let is_better = order.prefers(value, held.read());
            held.write(select(is_better, value, held.read()));
            index.write(index.read() ^ ((index.read() ^ row) & -i64::from(is_better)));
        }
    }
}
