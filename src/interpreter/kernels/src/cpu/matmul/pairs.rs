//! Products of integers of up to 16 bits. Two neighbours along `k` are packed into one `i32` as a *pair* of `i16`, so
//! that one instruction multiplies both and adds them, and the blocked GEMM runs on pairs as on any other type.

use crate::Element;
use crate::cpu::gemm::{Gemm, Matrix};
use crate::cpu::instruction_set::InstructionSet;
use gemm_common::microkernel::MicroKernelFn;

const LANES: usize = 8;

pub(super) fn fits(element: Element) -> bool {
    matches!(element, Element::I8 | Element::U8 | Element::I16)
}

/// Packs `[rows, columns]` pairs to rows that are `pitch` apart. The two of a pair are neighbours on `axis`, along which
/// `source` has `length` elements. Its strides are in elements.
pub(super) unsafe fn pack(
    (source, element): (Matrix<u8>, Element),
    (axis, length): (usize, usize),
    size: [usize; 2],
    target: (*mut i32, usize),
) {
    let Matrix { start, strides } = source;
    match element {
        Element::I8 => pack_typed::<i8>(Matrix { start: start.cast(), strides }, axis, length, size, target),
        Element::U8 => pack_typed::<u8>(source, axis, length, size, target),
        _ => pack_typed::<i16>(Matrix { start: start.cast(), strides }, axis, length, size, target),
    }
}

unsafe fn pack_typed<T: Copy + Into<i16>>(
    source: Matrix<T>,
    axis: usize,
    length: usize,
    [rows, columns]: [usize; 2],
    (target, pitch): (*mut i32, usize),
) {
    for row in 0..rows {
        let halves = target.add(row * pitch).cast::<i16>();
        // With constant strides, the compiler vectorises these loops.
        let along_row = |stride: isize| {
            let (start, count) = (source.at(row, 0), length.min(2 * columns));
            (0..count).for_each(|index| halves.add(index).write(start.offset(index as isize * stride).read().into()));
            halves.add(count).write_bytes(0, 2 * columns - count);
        };
        let across_rows = |stride: isize| {
            let has_second = 2 * row + 1 < length;
            let (first, second) = (source.at(2 * row, 0), source.at(2 * row + usize::from(has_second), 0));
            for column in 0..columns {
                let [low, high] = [first, second].map(|start| start.offset(column as isize * stride).read().into());
                halves.cast::<[i16; 2]>().add(column).write([low, high * i16::from(has_second)]);
            }
        };
        match (axis, source.strides[1]) {
            (1, 1) => along_row(1),
            (1, stride) => along_row(stride),
            (_, 1) => across_rows(1),
            (_, stride) => across_rows(stride),
        }
    }
}

/// Eight sums of products.
trait Sums: Copy {
    /// Adds the dot product of `pair` with each of `pairs`.
    unsafe fn add_products(self, pairs: Self, pair: i32) -> Self;
}

impl Sums for [i32; LANES] {
    #[inline(always)]
    unsafe fn add_products(mut self, pairs: Self, pair: i32) -> Self {
        for (sum, other) in self.iter_mut().zip(pairs) {
            let low = i32::from(pair as i16) * i32::from(other as i16);
            *sum = sum.wrapping_add(low).wrapping_add((pair >> 16) * (other >> 16));
        }
        self
    }
}

#[cfg(target_arch = "x86_64")]
impl Sums for std::arch::x86_64::__m256i {
    #[inline(always)]
    unsafe fn add_products(self, pairs: Self, pair: i32) -> Self {
        use std::arch::x86_64::{_mm256_add_epi32, _mm256_madd_epi16, _mm256_set1_epi32};
        _mm256_add_epi32(self, _mm256_madd_epi16(pairs, _mm256_set1_epi32(pair)))
    }
}

/// Declares a table of micro-kernels with the signature of the `gemm` crate's.
macro_rules! micro_kernels {
    ($table:ident, $sums:ty $(, $feature:literal)?) => {
        static $table: [[MicroKernelFn<i32>; 4]; 2] = {
            $(#[target_feature(enable = $feature)])?
            #[allow(clippy::too_many_arguments)]
            unsafe fn tile<const VECTORS: usize, const ROWS: usize>(
                width: usize, _: usize, depth: usize, output: *mut i32, panel: *const i32, a: *const i32,
                pitch: isize, _: isize, panel_pitch: isize, across: isize, down: isize,
                _: i32, _: i32, adds: u8, _: bool, _: bool, _: bool, _: *const i32,
            ) {
                let mut sums: [[$sums; VECTORS]; ROWS] = std::mem::zeroed();
                for step in 0..depth as isize {
                    let pairs = panel.offset(step * panel_pitch).cast::<[$sums; VECTORS]>().read_unaligned();
                    for (row, sums) in sums.iter_mut().enumerate() {
                        let pair = a.offset(row as isize * down + step * across).read();
                        for vector in 0..VECTORS {
                            sums[vector] = sums[vector].add_products(pairs[vector], pair);
                        }
                    }
                }
                let finished = sums;
                for (row, sums) in finished.iter().enumerate() {
                    let (sums, output) = (sums.as_ptr().cast::<i32>(), output.offset(row as isize * pitch));
                    for column in 0..width.min(VECTORS * LANES) {
                        let earlier = if adds == 0 { 0 } else { output.add(column).read() };
                        output.add(column).write(earlier.wrapping_add(sums.add(column).read()));
                    }
                }
            }
            [
                [tile::<1, 1>, tile::<1, 2>, tile::<1, 3>, tile::<1, 4>],
                [tile::<2, 1>, tile::<2, 2>, tile::<2, 3>, tile::<2, 4>],
            ]
        };
    };
}

micro_kernels!(PORTABLE, [i32; LANES]);
#[cfg(target_arch = "x86_64")]
micro_kernels!(AVX2, std::arch::x86_64::__m256i, "avx2");

pub(super) fn gemm(set: InstructionSet) -> Gemm<i32> {
    let table = match set {
        InstructionSet::Baseline => &PORTABLE,
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx2 | InstructionSet::Avx512 => &AVX2,
    };
    Gemm::with(table, size_of::<[i32; LANES]>())
}
