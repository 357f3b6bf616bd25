//! Quantisation of a tensor to `U8`, with the scale and zero point that its own range gives.

use crate::Kernel;
use crate::cpu::instruction_set::InstructionSet;
use crate::cpu::parallel::{ThreadPool, parallel_for};
use crate::cpu::simd::with_simd;
use crate::cpu::{Algorithm, KernelError, Pointers};
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

const SIGN: u32 = 1 << 31;
/// Adding and subtracting this rounds a small number to the nearest even integer, on every instruction set.
pub(super) const ROUNDER: f32 = (3 << 22) as f32;

pub(super) struct DynamicQuantize(pub InstructionSet);

/// The bits of the greatest magnitude among the negative elements, and among the others. A NaN exceeds every number.
#[inline(always)]
fn magnitudes(bits: &[u32]) -> [u32; 2] {
    let (negative, positive) = bits.iter().fold((SIGN, 0), |(a, b), &bits| (a.max(bits), b.max(bits as i32)));
    [negative ^ SIGN, positive as u32]
}

#[inline(always)]
fn quantize(x: f32, scale: f32, zero_point: f32) -> u8 {
    let steps = (x / scale + ROUNDER) - ROUNDER + zero_point;
    let raised = if steps > 0.0 { steps } else { 0.0 };
    (if raised < 255.0 { raised } else { 255.0 } + ROUNDER).to_bits() as u8
}

#[inline(always)]
fn quantize_all(y: &mut [std::mem::MaybeUninit<u8>], x: &[f32], scale: f32, zero_point: f32) {
    for (y, &x) in y.iter_mut().zip(x) {
        y.write(quantize(x, scale, zero_point));
    }
}

unsafe fn part<'a, T>(pointers: &Pointers, range: &Range<usize>) -> &'a [T] {
    std::slice::from_raw_parts(pointers.input(0).cast::<T>().add(range.start), range.len())
}

impl Algorithm for DynamicQuantize {
    unsafe fn run(&self, kernel: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        let greatest = [const { AtomicU32::new(0) }; 2];
        parallel_for(threads, kernel.count, 150, &|range| {
            let found = with_simd!(self.0, _simd => magnitudes(part(&pointers, &range)));
            greatest.iter().zip(found).for_each(|(greatest, found)| _ = greatest.fetch_max(found, Relaxed));
        });
        let [below, above] = greatest.map(|bits| f32::from_bits(bits.into_inner()));
        let scale = if above + below == 0.0 { 1.0 } else { (above + below) / 255.0 };
        let zero_point = quantize(below, scale, 0.0);
        pointers.outputs[1].cast::<f32>().write(scale);
        pointers.outputs[2].write(zero_point);
        parallel_for(threads, kernel.count, 150, &|range| {
            let y = std::slice::from_raw_parts_mut(pointers.output_at(range.start).cast(), range.len());
            with_simd!(self.0, _simd => quantize_all(y, part(&pointers, &range), scale, zero_point.into()));
        });
        Ok(())
    }
}
