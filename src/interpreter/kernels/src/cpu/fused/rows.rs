//! Softmax, the loss and normalisation of each row of `[rows, length]`, and their gradients.

use super::row_math::{apply, max_of, row_map, row_sum, softmax_gradient};
use crate::cpu::block::BlockFn;
use crate::cpu::instruction_set::InstructionSet;
use crate::cpu::number::{Real, with_type};
use crate::cpu::parallel::{Picoseconds, ThreadPool, chunks, parallel_for, share};
use crate::cpu::simd::{Lane, Simd, with_simd};
use crate::cpu::strided::StackBuffer;
use crate::cpu::workspace::{Shared, bytes_for};
use crate::cpu::{Algorithm, KernelError, Pointers, functions};
use crate::{Function, Kernel, RowFunction, Strided};
use std::marker::PhantomData;

/// Short rows are taken in groups of up to this many elements, so that their exponentials fill whole vectors.
const GROUP: usize = 1024;
/// The gradients of the scale and the bias have a partial sum for each of up to this many splits of the rows.
const MAX_SPLITS: usize = 32;
const SPLIT_ROWS: usize = 32;

pub(super) fn algorithm(set: InstructionSet, x: &Strided, function: RowFunction, axis: usize) -> Box<dyn Algorithm> {
    let (length, rows) = (x.shape[axis], x.count() / x.shape[axis]);
    with_type!(real x.element, T => {
        let time = match function {
            RowFunction::NormalizeGradient { center, epsilon } => {
                let (splits, epsilon) = ((rows / SPLIT_ROWS).clamp(1, MAX_SPLITS), T::nearest(epsilon.get().into()));
                return Box::new(NormalizeGradient { set, center, epsilon, rows, length, splits });
            }
            RowFunction::Normalize { .. } | RowFunction::SoftmaxGradient => 300,
            _ => 250 + functions::time(Function::Exp, x.element),
        };
        let exp = functions::block(set, Function::Exp, x.element, x.element);
        Box::new(Rows::<T> { set, exp, function, length, time, of: PhantomData })
    })
}

/// A row's mean, or 0 without `center`, and the factor that then scales it to a mean square of 1.
#[inline(always)]
unsafe fn statistics<S: Simd, T: Lane>(simd: S, x: *const T, length: usize, center: bool, epsilon: T) -> [T; 2] {
    // Summing the differences from the first element makes the mean of a constant row exact.
    let (count, first) = (T::nearest(length as f64), x.read());
    let mean =
        if center { first.plus(row_sum!(simd, length, ones, [x = x] => x - ones * first) / count) } else { T::ZERO };
    let squares = row_sum!(simd, length, ones, [x = x] => (x - ones * mean) * (x - ones * mean));
    [mean, T::nearest((squares / count).plus(epsilon).into().sqrt().recip())]
}

struct Rows<T> {
    set: InstructionSet,
    exp: BlockFn,
    function: RowFunction,
    length: usize,
    time: Picoseconds,
    of: PhantomData<T>,
}

impl<T: Lane> Rows<T> {
    /// The three-pass softmax, which subtracts each row's maximum so that no exponential overflows.
    #[inline(always)]
    unsafe fn softmax<S: Simd>(&self, simd: S, input: *const T, output: *mut T, rows: usize) {
        let (length, mut maxima) = (self.length, StackBuffer::<{ GROUP * 8 }>::new());
        let maxima = maxima.start().cast::<T>();
        for row in 0..rows {
            let (x, y) = (input.add(row * length), output.add(row * length));
            let max = max_of(simd, x, length);
            maxima.add(row).write(max);
            row_map!(simd, y, length, [x = x] => x - max);
        }
        apply(self.exp, output, output, rows * length);
        for row in 0..rows {
            let (x, y) = (input.add(row * length), output.add(row * length));
            let sum: T = row_sum!(simd, length, [y = y] => y);
            if self.function == RowFunction::LogSoftmax {
                let (max, log) = (maxima.add(row).read(), T::nearest(sum.into().ln()));
                row_map!(simd, y, length, [x = x] => x - max - log);
            } else {
                let factor = T::ONE / sum;
                row_map!(simd, y, length, [y = y] => y * factor);
            }
        }
    }

    /// Computes one group of rows.
    #[inline(always)]
    unsafe fn group<S: Simd>(&self, simd: S, pointers: &Pointers, first: usize, count: usize) {
        let length = self.length;
        let input = |number: usize, row: usize| pointers.input(number).cast::<T>().add(row * length);
        let output = |row: usize| pointers.output_at(0).cast::<T>().add(row * length);
        match self.function {
            RowFunction::Softmax | RowFunction::LogSoftmax => {
                return self.softmax(simd, input(0, first), output(first), count);
            }
            RowFunction::LogSoftmaxGradient | RowFunction::LogLikelihoodGradient => {
                apply(self.exp, output(first), input(0, first), count * length);
            }
            _ => {}
        }
        for row in first..first + count {
            let y = output(row);
            match self.function {
                RowFunction::SoftmaxGradient => {
                    softmax_gradient(simd, y, [input(0, row), input(1, row)], T::ONE, length)
                }
                RowFunction::LogSoftmaxGradient => {
                    let sum = row_sum!(simd, length, [dy = input(1, row)] => dy);
                    row_map!(simd, y, length, [power = y, dy = input(1, row)] => dy - power * sum);
                }
                RowFunction::LogLikelihoodGradient => {
                    let label = pointers.input(1).cast::<i64>().add(row).read() as u64;
                    if label < length as u64 {
                        *y.add(label as usize) = y.add(label as usize).read().minus(T::ONE);
                    }
                    let factor = -pointers.input(2).cast::<T>().add(row).read();
                    row_map!(simd, y, length, [power = y] => power * factor);
                }
                RowFunction::Normalize { center, epsilon } => {
                    let (x, scale) = (input(0, row), input(1, 0));
                    let [mean, factor] = statistics(simd, x, length, center, epsilon.get().into());
                    if pointers.inputs.len() > 2 {
                        row_map!(simd, y, length, [x = x, scale = scale, bias = input(2, 0)] => (x - mean) * factor * scale + bias);
                    } else {
                        row_map!(simd, y, length, [x = x, scale = scale] => (x - mean) * factor * scale);
                    }
                }
                _ => unreachable!("the others do not come here"),
            }
        }
    }
}

impl<T: Lane> Algorithm for Rows<T> {
    unsafe fn run(&self, kernel: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        parallel_for(threads, kernel.count / self.length, self.length.saturating_mul(self.time), &|rows| {
            with_simd!(self.set, simd => for (first, count) in chunks(rows, (GROUP / self.length).max(1)) {
                self.group(simd, &pointers, first, count);
            });
        });
        Ok(())
    }
}

/// It normalises each row again, which costs less than keeping the result of the forward pass.
struct NormalizeGradient<T> {
    set: InstructionSet,
    center: bool,
    epsilon: T,
    rows: usize,
    length: usize,
    splits: usize,
}

impl<T: Lane> NormalizeGradient<T> {
    /// Writes one row's `dx`, and adds to the gradients of the scale and the bias, which follow each other in `sums`.
    #[inline(always)]
    unsafe fn row<S: Simd>(&self, simd: S, [x, scale, dy]: [*const T; 3], dx: *mut T, sums: *mut T) {
        let (length, count) = (self.length, T::nearest(self.length as f64));
        let [mean, factor] = statistics(simd, x, length, self.center, self.epsilon);
        row_map!(simd, sums, length, [sum = sums, x = x, dy = dy] => dy.mul_add((x - mean) * factor, sum));
        row_map!(simd, sums.add(length), length, [sum = sums.add(length), dy = dy] => sum + dy);
        // With g = dy * scale and the normalised row n, dx is (g - mean(g) - n * mean(g * n)) * factor.
        let slope =
            row_sum!(simd, length, [x = x, scale = scale, dy = dy] => dy * scale * ((x - mean) * factor)) / count;
        let shift =
            if self.center { row_sum!(simd, length, [scale = scale, dy = dy] => dy * scale) / count } else { T::ZERO };
        row_map!(simd, dx, length, [x = x, scale = scale, dy = dy] => {
            (dy * scale - shift - (x - mean) * factor * slope) * factor
        });
    }
}

impl<T: Lane> Algorithm for NormalizeGradient<T> {
    fn workspace_bytes(&self, _: usize, _: bool) -> usize {
        self.splits * bytes_for::<T>(2 * self.length)
    }

    unsafe fn run(&self, _: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        let (length, partial) = (self.length, Shared(pointers.workspace.0));
        let sums = |split: usize| partial.at(split * bytes_for::<T>(2 * length)).cast::<T>();
        parallel_for(threads, self.splits, (self.rows / self.splits * length).saturating_mul(600), &|splits| {
            let [x, scale, dy] = [0, 1, 2].map(|input| pointers.input(input).cast::<T>());
            with_simd!(self.set, simd => for split in splits {
                sums(split).write_bytes(0, 2 * length);
                for start in share(split, self.splits, self.rows, 1).map(|row| row * length) {
                    let dx = pointers.output_at(0).cast::<T>().add(start);
                    self.row(simd, [x.add(start), scale, dy.add(start)], dx, sums(split));
                }
            });
        });
        with_simd!(self.set, simd => for split in 1..self.splits {
            row_map!(simd, sums(0), 2 * length, [total = sums(0), sum = sums(split)] => total + sum);
        });
        (0..2).for_each(|sum| pointers.outputs[1 + sum].cast::<T>().copy_from(sums(0).add(sum * length), length));
        Ok(())
    }
}
