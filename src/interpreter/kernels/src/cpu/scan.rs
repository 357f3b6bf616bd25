//! Prefix sums along the middle axis of `[outer, length, inner]`. Each line is summed in order.

use super::block::{BlockFn, BlockLoop, call, vectorised};
use super::cast::{Convert, converted};
use super::instruction_set::InstructionSet;
use super::number::Number;
use super::parallel::{ThreadPool, parallel_for};
use super::strided::StackBuffer;
use super::{Algorithm, KernelError, Pointers};
use crate::{Element, Kernel, Lines};
use std::marker::PhantomData;

/// With this many neighbouring lines, they are summed together in vector lanes.
const MIN_WIDTH: usize = 8;
/// The most lines that are summed together. Their sums stay in the first-level cache.
const MAX_WIDTH: usize = 512;

pub(super) fn algorithm(set: InstructionSet, element: Element, lines: Lines) -> Box<dyn Algorithm> {
    fn block<T: Convert, Sum: Number + Convert>(set: InstructionSet, lines: Lines) -> BlockFn {
        if lines.inner < MIN_WIDTH { vectorised::<Planes<T, Sum>>(set) } else { vectorised::<Strip<T, Sum>>(set) }
    }
    let block = match element {
        Element::F32 => block::<f32, f64>(set, lines),
        Element::F64 => block::<f64, f64>(set, lines),
        Element::I32 | Element::U32 => block::<u32, u32>(set, lines),
        Element::I64 | Element::U64 => block::<u64, u64>(set, lines),
        other => panic!("a kernel takes prefix sums of {other:?}, which they are not defined for"),
    };
    Box::new(Scan { lines, block })
}

struct Scan {
    lines: Lines,
    /// Its arguments are the input and the [`Lines`].
    block: BlockFn,
}

impl Algorithm for Scan {
    unsafe fn run(&self, kernel: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        let (Lines { outer, length, inner }, size) = (self.lines, kernel.element.size());
        let sum = |start: usize, count: usize| {
            let arguments = [pointers.input(0).add(start * size), (&raw const self.lines).cast()];
            call(self.block, pointers.output_at(start * size), arguments, count);
        };
        if inner < MIN_WIDTH {
            let each = (length * inner).saturating_mul(500);
            parallel_for(threads, outer, each, &|planes| sum(planes.start * length * inner, planes.len()));
            return Ok(());
        }
        let across = inner.div_ceil(MAX_WIDTH);
        parallel_for(threads, outer * across, (length * inner / across).saturating_mul(250), &|strips| {
            for (plane, column) in strips.map(|strip| (strip / across, strip % across * MAX_WIDTH)) {
                sum(plane * length * inner + column, MAX_WIDTH.min(inner - column));
            }
        });
        Ok(())
    }
}

/// Sums every line of `count` planes. It takes two lines at a time, to hide the latency of an addition.
struct Planes<T, Sum>(PhantomData<(T, Sum)>);

impl<T: Convert, Sum: Number + Convert> BlockLoop for Planes<T, Sum> {
    #[inline(always)]
    unsafe fn run<const FMA: bool>(output: *mut u8, [input, lines, _]: [*const u8; 3], count: usize) {
        let Lines { length, inner, .. } = *lines.cast();
        let (input, output, total) = (input.cast::<T>(), output.cast::<T>(), count * inner);
        let start = |line: usize| if inner == 1 { line * length } else { line / inner * length * inner + line % inner };
        for line in (0..total / 2).map(|pair| 2 * pair) {
            sum_lines::<T, Sum, 2>(input, output, [start(line), start(line + 1)], length, inner);
        }
        if total % 2 == 1 {
            sum_lines::<T, Sum, 1>(input, output, [start(total - 1)], length, inner);
        }
    }
}

#[inline(always)]
unsafe fn sum_lines<T: Convert, Sum: Number + Convert, const N: usize>(
    input: *const T,
    output: *mut T,
    starts: [usize; N],
    length: usize,
    stride: usize,
) {
    let mut sums = [Sum::ADDITIVE_IDENTITY; N];
    for offset in (0..length).map(|step| step * stride) {
        for (sum, start) in sums.iter_mut().zip(starts) {
            *sum = sum.plus(converted(input.add(start + offset).read()));
            output.add(start + offset).write(converted(*sum));
        }
    }
}

/// Sums `count` neighbouring lines, a row at a time.
struct Strip<T, Sum>(PhantomData<(T, Sum)>);

impl<T: Convert, Sum: Number + Convert> BlockLoop for Strip<T, Sum> {
    #[inline(always)]
    unsafe fn run<const FMA: bool>(output: *mut u8, [input, lines, _]: [*const u8; 3], count: usize) {
        let Lines { length, inner, .. } = *lines.cast();
        let mut buffer = StackBuffer::<{ MAX_WIDTH * 8 }>::new();
        let sums = buffer.start().cast::<Sum>();
        (0..count).for_each(|column| sums.add(column).write(Sum::ADDITIVE_IDENTITY));
        for row in 0..length {
            let (input, output) = (input.cast::<T>().add(row * inner), output.cast::<T>().add(row * inner));
            for column in 0..count {
                let sum = sums.add(column).read().plus(converted(input.add(column).read()));
                sums.add(column).write(sum);
                output.add(column).write(converted(sum));
            }
        }
    }
}
