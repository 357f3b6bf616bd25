//! Softmax, the loss and normalisation of each row of `[rows, length]`, and their gradients.

use super::row_math::RowMath;
use crate::cpu::instruction_set::InstructionSet;
use crate::cpu::number::{Real, with_type};
use crate::cpu::parallel::{Picoseconds, ThreadPool, chunks, parallel_for};
use crate::cpu::strided::StackBuffer;
use crate::cpu::workspace::{Shared, bytes_for, share};
use crate::cpu::{Algorithm, KernelError, Pointers, functions};
use crate::{Function, Kernel, RowFunction, Strided};

/// Short rows are taken in groups of up to this many elements, so that their exponentials fill whole vectors.
const GROUP: usize = 1024;
/// The gradients of the scale and the bias have a partial sum for each of up to this many splits of the rows.
const MAX_SPLITS: usize = 32;
const SPLIT_ROWS: usize = 32;

pub(super) fn algorithm(set: InstructionSet, x: &Strided, function: RowFunction, axis: usize) -> Box<dyn Algorithm> {
    let (length, rows) = (x.shape[axis], x.count() / x.shape[axis]);
    with_type!(real x.element, T => {
        let math = RowMath::<T>::new(set, x.element);
        let time = match function {
            RowFunction::NormalizeGradient { center, epsilon } => {
                let splits = (rows / SPLIT_ROWS).clamp(1, MAX_SPLITS);
                return Box::new(NormalizeGradient { math, center, epsilon: epsilon.get(), rows, length, splits });
            }
            RowFunction::Normalize { .. } | RowFunction::SoftmaxGradient => 300,
            _ => 250 + functions::time(Function::Exp, x.element),
        };
        Box::new(Rows { math, function, length, time })
    })
}

/// Scales a row to a mean square of 1, with a two-pass variance. Returns the factor.
unsafe fn normalize<T: Real>(
    math: &RowMath<T>,
    y: *mut T,
    mut x: *const T,
    length: usize,
    center: bool,
    epsilon: T,
) -> T {
    let count = T::nearest(length as f64);
    if center {
        math.shift(y, x, math.sum.line(x, length) / count, length);
        x = y;
    }
    let variance = (math.sum_of_squares.line(x, length) / count).plus(epsilon);
    let factor = T::nearest(variance.into().sqrt().recip());
    math.scale(y, x, factor, length);
    factor
}

struct Rows<T> {
    math: RowMath<T>,
    function: RowFunction,
    length: usize,
    time: Picoseconds,
}

impl<T: Real> Rows<T> {
    /// The three-pass softmax, which subtracts each row's maximum so that no exponential overflows.
    unsafe fn softmax(&self, input: *const T, output: *mut T, rows: usize) {
        let (math, length) = (&self.math, self.length);
        let starts = (0..rows).map(|row| row * length);
        let mut maxima = StackBuffer::<{ GROUP * 8 }>::new();
        let maxima = maxima.start().cast::<T>();
        for (row, start) in starts.clone().enumerate() {
            maxima.add(row).write(math.max.line(input.add(start), length));
            math.shift(output.add(start), input.add(start), maxima.add(row).read(), length);
        }
        math.exp(output, output, rows * length);
        for (row, start) in starts.enumerate() {
            let (input, output) = (input.add(start), output.add(start));
            let sum = math.sum.line(output, length);
            if self.function == RowFunction::LogSoftmax {
                math.shift(output, input, maxima.add(row).read(), length);
                math.shift(output, output, T::nearest(sum.into().ln()), length);
            } else {
                math.scale(output, output, T::ONE / sum, length);
            }
        }
    }

    /// Computes one group of rows.
    unsafe fn group(&self, pointers: &Pointers, first: usize, count: usize) {
        let (math, length) = (&self.math, self.length);
        let input = |number: usize, row: usize| pointers.input(number).cast::<T>().add(row * length);
        let output = |row: usize| pointers.output_at(0).cast::<T>().add(row * length);
        let rows = (first..first + count).map(|row| (row, output(row)));
        match self.function {
            RowFunction::Softmax | RowFunction::LogSoftmax => self.softmax(input(0, first), output(first), count),
            RowFunction::SoftmaxGradient => {
                rows.for_each(|(row, dx)| math.softmax_gradient([dx; 2], input(0, row), input(1, row), length));
            }
            RowFunction::LogSoftmaxGradient => {
                math.exp(output(first), input(0, first), count * length);
                rows.for_each(|(row, dx)| math.scale(dx, dx, -math.sum.line(input(1, row), length), length));
                math.add(output(first), output(first), input(1, first), count * length);
            }
            RowFunction::LogLikelihoodGradient => {
                math.exp(output(first), input(0, first), count * length);
                for (row, dx) in rows {
                    let label = pointers.input(1).cast::<i64>().add(row).read() as u64;
                    if label < length as u64 {
                        *dx.add(label as usize) = dx.add(label as usize).read().minus(T::ONE);
                    }
                    math.scale(dx, dx, -pointers.input(2).cast::<T>().add(row).read(), length);
                }
            }
            RowFunction::Normalize { center, epsilon } => rows.for_each(|(row, y)| {
                normalize(math, y, input(0, row), length, center, epsilon.get().into());
                math.multiply(y, y, input(1, 0), length);
                if pointers.inputs.len() > 2 {
                    math.add(y, y, input(2, 0), length);
                }
            }),
            RowFunction::NormalizeGradient { .. } => unreachable!("it has an algorithm of its own"),
        }
    }
}

impl<T: Real> Algorithm for Rows<T> {
    unsafe fn run(&self, kernel: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        parallel_for(threads, kernel.count / self.length, self.length.saturating_mul(self.time), &|rows| {
            chunks(rows, (GROUP / self.length).max(1)).for_each(|(first, count)| self.group(&pointers, first, count));
        });
        Ok(())
    }
}

/// It normalises each row again, which costs less than keeping the result of the forward pass.
struct NormalizeGradient<T> {
    math: RowMath<T>,
    center: bool,
    epsilon: f32,
    rows: usize,
    length: usize,
    splits: usize,
}

impl<T: Real> Algorithm for NormalizeGradient<T> {
    fn workspace_bytes(&self, threads: usize, _: bool) -> usize {
        bytes_for::<T>(self.splits * 2 * self.length) + threads * 2 * bytes_for::<T>(self.length)
    }

    unsafe fn run(&self, _: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        let (math, length, mut workspace) = (&self.math, self.length, pointers.workspace);
        let (partial, count) = (Shared(workspace.take::<T>(self.splits * 2 * length)), T::nearest(length as f64));
        let (sizes, time) = ([self.splits, 2 * bytes_for::<T>(length)], (self.rows * length).saturating_mul(700));
        workspace.for_each_part(threads, sizes, time, &|split, mut workspace| {
            let [x, scale, dy] = [0, 1, 2].map(|input| pointers.input(input).cast::<T>());
            let (normal, spare) = (workspace.take::<T>(length), workspace.take::<T>(length));
            let (scale_sums, bias_sums) = (partial.at(2 * split * length), partial.at((2 * split + 1) * length));
            scale_sums.write_bytes(0, 2 * length);
            for start in share(split, self.splits, self.rows, 1).map(|row| row * length) {
                let (dy, dx) = (dy.add(start), pointers.output_at(0).cast::<T>().add(start));
                let factor = normalize(math, normal, x.add(start), length, self.center, self.epsilon.into());
                math.add(bias_sums, bias_sums, dy, length);
                math.multiply(spare, dy, normal, length);
                math.add(scale_sums, scale_sums, spare, length);
                // With g = dy * scale, dx is (g - mean(g) - normal * mean(g * normal)) * factor.
                math.multiply(spare, spare, scale, length);
                math.scale(normal, normal, -math.sum.line(spare, length) / count, length);
                math.multiply(spare, dy, scale, length);
                if self.center {
                    math.shift(spare, spare, math.sum.line(spare, length) / count, length);
                }
                math.add(spare, spare, normal, length);
                math.scale(dx, spare, factor, length);
            }
        });
        for split in 1..self.splits {
            math.add(partial.at(0), partial.at(0), partial.at(2 * split * length), 2 * length);
        }
        (0..2).for_each(|sum| pointers.outputs[1 + sum].cast::<T>().copy_from(partial.at(sum * length), length));
        Ok(())
    }
}
