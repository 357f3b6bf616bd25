//! Kernels over whole lines of a dense input: softmax and normalisation.

use super::block::{BlockFn, Elementwise, call, vectorised};
use super::fold::PairwiseFold;
use super::functions::{self, MulFn, SubFn};
use super::instruction_set::InstructionSet;
use super::number::{Real, with_type};
use super::parallel::{Picoseconds, ThreadPool, chunks, parallel_for};
use super::strided::StackBuffer;
use super::{Algorithm, KernelError, Pointers};
use crate::{Element, Function, Kernel, RowFunction};
use std::marker::PhantomData;

pub(super) fn algorithm(
    set: InstructionSet,
    element: Element,
    function: RowFunction,
    length: usize,
) -> Box<dyn Algorithm> {
    with_type!(real element, T => Box::new(Rows::<T> {
        function,
        length,
        time: 250 + if matches!(function, RowFunction::Normalize { .. }) { 0 } else { functions::time(Function::Exp, element) },
        max: PairwiseFold::new(set, Function::Max, element),
        sum: PairwiseFold::new(set, Function::Add, element),
        sum_of_squares: PairwiseFold::sum_of_squares::<T>(set, element),
        exp: functions::block(set, Function::Exp, element, element),
        subtract: vectorised::<Elementwise<SubFn<T>, 2>>(set),
        multiply: vectorised::<Elementwise<MulFn<T>, 2>>(set),
        of: PhantomData,
    }))
}

/// Softmax, log-softmax or normalisation of each row of `[rows, length]`.
struct Rows<T> {
    function: RowFunction,
    length: usize,
    time: Picoseconds,
    max: PairwiseFold,
    sum: PairwiseFold,
    sum_of_squares: PairwiseFold,
    exp: BlockFn,
    /// The second argument of these two is a single element.
    subtract: BlockFn,
    multiply: BlockFn,
    of: PhantomData<T>,
}

/// Short rows are taken in groups of up to this many elements, so that their exponentials fill whole vectors.
const GROUP: usize = 1024;

impl<T: Real> Rows<T> {
    unsafe fn apply(&self, block: BlockFn, output: *mut T, row: *const T, value: T) {
        call(block, output.cast(), [row.cast(), (&raw const value).cast()], self.length);
    }

    /// The three-pass softmax, which subtracts each row's maximum so that no exponential overflows.
    unsafe fn softmax(&self, input: *const T, output: *mut T, rows: usize, logarithm: bool) {
        let starts = (0..rows).map(|row| row * self.length);
        let mut maxima = StackBuffer::<{ GROUP * 8 }>::new();
        let maxima = maxima.start().cast::<T>();
        for (row, start) in starts.clone().enumerate() {
            maxima.add(row).write(self.max.line(input.add(start), self.length));
            self.apply(self.subtract, output.add(start), input.add(start), maxima.add(row).read());
        }
        call(self.exp, output.cast(), [output.cast_const().cast()], rows * self.length);
        for (row, start) in starts.enumerate() {
            let (input, output) = (input.add(start), output.add(start));
            let sum = self.sum.line(output, self.length);
            if logarithm {
                self.apply(self.subtract, output, input, maxima.add(row).read());
                self.apply(self.subtract, output, output, T::nearest(sum.into().ln()));
            } else {
                self.apply(self.multiply, output, output, T::ONE / sum);
            }
        }
    }

    /// Layer normalisation of one row with a two-pass variance, or RMS normalisation without `center`.
    unsafe fn normalize(&self, mut input: *const T, output: *mut T, center: bool, epsilon: T) {
        let length = T::nearest(self.length as f64);
        if center {
            self.apply(self.subtract, output, input, self.sum.line(input, self.length) / length);
            input = output;
        }
        let variance = (self.sum_of_squares.line(input, self.length) / length).plus(epsilon);
        self.apply(self.multiply, output, input, T::nearest(variance.into().sqrt().recip()));
    }
}

impl<T: Real> Algorithm for Rows<T> {
    unsafe fn run(&self, kernel: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        let input = |row: usize| pointers.input(0).cast::<T>().add(row * self.length);
        let output = |row: usize| pointers.output_at(0).cast::<T>().add(row * self.length);
        parallel_for(threads, kernel.count / self.length, self.length.saturating_mul(self.time), &|rows| match self
            .function
        {
            RowFunction::Normalize { center, epsilon_f32_bits } => {
                rows.for_each(|row| {
                    self.normalize(input(row), output(row), center, f32::from_bits(epsilon_f32_bits).into())
                });
            }
            function => chunks(rows, (GROUP / self.length).max(1)).for_each(|(first, count)| {
                self.softmax(input(first), output(first), count, function == RowFunction::LogSoftmax);
            }),
        });
        Ok(())
    }
}
