//! Rotary position embedding, in one pass.

use crate::cpu::instruction_set::InstructionSet;
use crate::cpu::parallel::{ThreadPool, parallel_for};
use crate::cpu::simd::with_simd;
use crate::cpu::strided::copy_row;
use crate::cpu::{Algorithm, KernelError, Pointers};
use crate::{Axis, Kernel, Strided, View};
use std::slice::{from_raw_parts, from_raw_parts_mut};

pub(super) fn algorithm(set: InstructionSet, inputs: &[Strided], y: &Strided, interleaved: bool) -> Box<dyn Algorithm> {
    let mut order = [0, 1, 2];
    order.sort_by_key(|&axis| -y.strides[axis]);
    let rows = |of: &Strided| View::new(order.map(|axis| Axis { extent: of.shape[axis], stride: of.strides[axis] }));
    let (size, pairs) = (y.shape[3], inputs[1].shape[3]);
    Box::new(Rotate { set, rows: [0, 1, 2].map(|input| rows(&inputs[input])), size, pairs, interleaved })
}

struct Rotate {
    set: InstructionSet,
    /// Where each input has each row of the output.
    rows: [View; 3],
    size: usize,
    pairs: usize,
    interleaved: bool,
}

/// The two of a pair are `apart` from each other, and `STEP` from the next pair.
#[inline(always)]
unsafe fn rotate<const STEP: usize>(y: &mut [f32], x: &[f32], [cos, sin]: [&[f32]; 2], apart: usize) {
    for (pair, (cos, sin)) in cos.iter().zip(sin).enumerate() {
        let (first, second) = (pair * STEP, pair * STEP + apart);
        let (a, b) = (*x.get_unchecked(first), *x.get_unchecked(second));
        *y.get_unchecked_mut(first) = cos * a - sin * b;
        *y.get_unchecked_mut(second) = sin * a + cos * b;
    }
}

impl Algorithm for Rotate {
    unsafe fn run(&self, kernel: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        let (size, pairs) = (self.size, self.pairs);
        parallel_for(threads, kernel.count / size, size * 300 + 10_000, &|rows| {
            with_simd!(self.set, _simd => for row in rows {
                let input = |input: usize| pointers.input(input).cast::<f32>().offset(self.rows[input].offset(row));
                let (x, y) = (input(0), pointers.output_at(0).cast::<f32>().add(row * size));
                if size > 2 * pairs {
                    copy_row(x.add(2 * pairs), y.add(2 * pairs), size - 2 * pairs);
                }
                let (y, x) = (from_raw_parts_mut(y, size), from_raw_parts(x, size));
                let angles = [from_raw_parts(input(1), pairs), from_raw_parts(input(2), pairs)];
                if self.interleaved { rotate::<2>(y, x, angles, 1) } else { rotate::<1>(y, x, angles, pairs) }
            });
        });
        Ok(())
    }
}
