//! `ArgMax` and `ArgMin`.

use super::block::{BlockFn, BlockLoop, call, vectorised};
use super::fold::PairwiseFold;
use super::instruction_set::InstructionSet;
use super::number::{Ordered, with_type};
use super::parallel::{ThreadPool, chunks, parallel_for};
use super::reduce::{Strip, Strips, VALUE_BYTES};
use super::strided::{StackBuffer, copy_row, transpose_dense};
use super::{Algorithm, KernelError, Pointers};
use crate::{Element, Function, Kernel, Lines};
use std::hint::select_unpredictable as select;
use std::marker::PhantomData;
use std::ops::Range;

/// Fewer neighbouring lines than this do not fill the vector lanes. If they are longer than this, they are transposed.
const FEW_LINES: usize = 16;

pub(super) fn algorithm(
    set: InstructionSet,
    element: Element,
    strips: Strips,
    greatest: bool,
    last: bool,
) -> Box<dyn Algorithm> {
    let extreme = PairwiseFold::new(set, if greatest { Function::Max } else { Function::Min }, element).leaf;
    with_type!(any_ordered element, T => Box::new(ArgReduce::<T> {
        strips,
        order: ArgOrder { greatest, last },
        extreme,
        find: vectorised::<Find<T>>(set),
        update: vectorised::<Update<T>>(set),
        of: PhantomData,
    }))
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
    /// Takes the contiguous `values` at these `steps` of a line into its `best` value and that one's `index`. It
    /// reduces them to their extreme, and looks for that only if it is the best so far.
    #[inline]
    unsafe fn search(&self, values: *const u8, steps: Range<usize>, best: &mut T, index: *mut i64) {
        let mut extreme = T::ZERO;
        call(self.extreme, (&raw mut extreme).cast(), [values], steps.len());
        if steps.start == 0 || self.order.prefers(extreme, *best) {
            let arguments = [values, (&raw const extreme).cast(), (&raw const self.order).cast()];
            call(self.find, index.cast(), arguments, steps.len());
            (*best, *index) = (extreme, *index + steps.start as i64);
        }
    }

    unsafe fn dense_lines(&self, pointers: &Pointers, lines: Range<usize>) {
        let (program, length, size) = (&self.strips.program, self.strips.lines.length, size_of::<T>());
        let (mut buffer, capacity, mut best) = (StackBuffer::<VALUE_BYTES>::new(), VALUE_BYTES / size, T::ZERO);
        // Either several whole lines are evaluated together, or one chunk of one line.
        for (first, together) in chunks(lines, (capacity / length).max(1)) {
            for (start, count) in chunks(0..length, capacity) {
                let values = program.values(pointers.inputs, first * length + start, together * count, buffer.start());
                for line in 0..together {
                    let index = pointers.output_at(0).cast::<i64>().add(first + line);
                    self.search(values.add(line * count * size), start..start + count, &mut best, index);
                }
            }
        }
    }

    /// Searches a strip that is a whole plane of a few lines.
    unsafe fn few_lines(&self, pointers: &Pointers, strip: Strip) {
        let (Lines { length, inner, .. }, size) = (self.strips.lines, size_of::<T>());
        let (mut buffer, mut lines) = (StackBuffer::<VALUE_BYTES>::new(), StackBuffer::<VALUE_BYTES>::new());
        let mut best = [T::ZERO; FEW_LINES];
        for (start, count) in chunks(0..length, VALUE_BYTES / size / inner) {
            let values =
                self.strips.program.values(pointers.inputs, strip.start + start * inner, count * inner, buffer.start());
            transpose_dense(size, values, count, inner, lines.start());
            for (line, best) in best[..inner].iter_mut().enumerate() {
                let index = pointers.output_at(0).cast::<i64>().add(strip.offset + line);
                self.search(lines.start().add(line * count * size), start..start + count, best, index);
            }
        }
    }

    unsafe fn strip(&self, pointers: &Pointers, strip: Strip) {
        let (mut buffer, mut best) = (StackBuffer::new(), StackBuffer::<VALUE_BYTES>::new());
        let (best, indices) = (best.start(), pointers.output_at(strip.offset * 8));
        self.strips.rows(pointers, strip, 0..self.strips.lines.length, &mut buffer, |first, rows| {
            for (row, &values) in (first..).zip(rows) {
                if row == 0 {
                    indices.write_bytes(0, strip.width * 8);
                    copy_row(values, best, strip.width * size_of::<T>());
                } else {
                    let step = (self.order, row as i64);
                    call(self.update, indices, [values, best.cast_const(), (&raw const step).cast()], strip.width);
                }
            }
        });
    }
}

impl<T: Ordered> Algorithm for ArgReduce<T> {
    unsafe fn run(&self, _: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        let strips = &self.strips;
        parallel_for(threads, strips.count(), strips.time_for_each(200), &|numbers| match strips.lines.inner {
            1 => self.dense_lines(&pointers, numbers),
            ..FEW_LINES if strips.lines.length > FEW_LINES => {
                numbers.for_each(|number| self.few_lines(&pointers, strips.get(number)));
            }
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
