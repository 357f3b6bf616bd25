//! Prefix sums.

use super::instruction_set::InstructionSet;
use super::number::{Number, with_type};
use super::parallel::{ThreadPool, chunks, parallel_for};
use super::strided::StackBuffer;
use super::{Algorithm, KernelError, Pointers};
use crate::{Element, Kernel, Lines};

pub(super) fn algorithm(_: InstructionSet, _: Element, lines: Lines) -> Box<dyn Algorithm> {
    Box::new(Scan(lines))
}

/// The inclusive prefix sum along the middle axis of `[outer, length, inner]`.
struct Scan(Lines);

impl Algorithm for Scan {
    unsafe fn run(&self, kernel: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        let Lines { outer, length, inner } = self.0;
        parallel_for(threads, outer, (length * inner).saturating_mul(500), &|planes| {
            for start in planes.map(|plane| plane * length * inner) {
                let (input, output) = (pointers.input(0), pointers.output_at(0));
                if kernel.element == Element::F32 {
                    prefix_sums_in_f64(input.cast::<f32>().add(start), output.cast::<f32>().add(start), length, inner);
                    continue;
                }
                with_type!(ordered kernel.element, T => {
                    let (input, output) = (input.cast::<T>(), output.cast::<T>());
                    prefix_sums(input.add(start), output.add(start), length * inner, inner);
                });
            }
        });
        Ok(())
    }
}

unsafe fn prefix_sums<T: Number>(input: *const T, output: *mut T, count: usize, inner: usize) {
    output.copy_from_nonoverlapping(input, inner);
    for position in inner..count {
        output.add(position).write(output.add(position - inner).read().plus(input.add(position).read()));
    }
}

/// How many neighbouring lines of `f32` are summed together. Their sums stay in the first-level cache.
const SCAN_WIDTH: usize = 2048;

/// Prefix sums down each column of `[length, inner]`. The accumulators are `f64`, and only the outputs are rounded to
/// `f32`.
unsafe fn prefix_sums_in_f64(input: *const f32, output: *mut f32, length: usize, inner: usize) {
    let add = |sum: &mut f64, position: usize| {
        *sum += f64::from(input.add(position).read());
        output.add(position).write(*sum as f32);
    };
    if inner == 1 {
        let mut sum = f64::ADDITIVE_IDENTITY;
        return (0..length).for_each(|position| add(&mut sum, position));
    }
    let mut buffer = StackBuffer::<{ SCAN_WIDTH * 8 }>::new();
    let sums = buffer.start().cast::<f64>();
    for (first, width) in chunks(0..inner, SCAN_WIDTH) {
        (0..width).for_each(|column| sums.add(column).write(f64::ADDITIVE_IDENTITY));
        for start in (0..length).map(|row| row * inner + first) {
            (0..width).for_each(|column| add(&mut *sums.add(column), start + column));
        }
    }
}
