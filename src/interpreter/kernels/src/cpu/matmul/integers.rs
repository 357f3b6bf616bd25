//! Products of integers of up to 16 bits. Neighbours along `k` are packed into one `i32` as a *word*: two `i16`. One
//! instruction multiplies two words' parts and adds them, so the blocked GEMM runs on words as on any other type. Bytes
//! that share their right operand have a faster kernel, in `fused/quantized_matmul.rs`.

use crate::Element;
use crate::cpu::gemm::{Gemm, Matrix};
use crate::cpu::instruction_set::InstructionSet;
use gemm_common::microkernel::MicroKernelFn;

pub(super) fn fits(element: Element) -> bool {
    matches!(element, Element::I8 | Element::U8 | Element::I16)
}

/// The elements in a word.
pub(super) const PARTS: usize = 2;

pub(super) fn gemm(set: InstructionSet) -> Gemm<i32> {
    match set {
        InstructionSet::Baseline => Gemm::with(&PORTABLE, 32),
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx2 => Gemm::with(&x86::AVX2, 32),
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx512 => Gemm::with(&x86::AVX512, 64),
    }
}

/// Packs `[rows, columns]` words, to rows that are `pitch` apart. A word's elements are neighbours on
/// `axis`, along which `source` has `length` elements. Its strides are in elements.
pub(super) unsafe fn pack(
    (source, element): (Matrix<u8>, Element),
    along: (usize, usize),
    size: [usize; 2],
    target: (*mut i32, usize),
) {
    let halves = Matrix { start: source.start.cast::<i16>(), strides: source.strides };
    match element {
        Element::I8 => pack_typed(source, along, size, target, |byte| i16::from(byte as i8)),
        Element::U8 => pack_typed(source, along, size, target, i16::from),
        _ => pack_typed(halves, along, size, target, |half| half),
    }
}

unsafe fn pack_typed<T: Copy>(
    source: Matrix<T>,
    (axis, length): (usize, usize),
    [rows, columns]: [usize; 2],
    (target, pitch): (*mut i32, usize),
    convert: impl Fn(T) -> i16,
) {
    for row in 0..rows {
        let parts = target.add(row * pitch).cast::<i16>();
        // With constant strides, the compiler vectorises these loops.
        let along_row = |stride: isize| {
            let (start, count) = (source.at(row, 0), length.min(PARTS * columns));
            (0..count).for_each(|index| parts.add(index).write(convert(start.offset(index as isize * stride).read())));
            parts.add(count).write_bytes(0, PARTS * columns - count);
        };
        let across_rows = |stride: isize, present: usize| {
            for column in 0..columns {
                let read = |part: usize| source.at(PARTS * row + part, 0).offset(column as isize * stride).read();
                let word = std::array::from_fn(|part| if part < present { convert(read(part)) } else { 0 });
                parts.cast::<[i16; PARTS]>().add(column).write(word);
            }
        };
        match (axis, source.strides[1]) {
            (1, 1) => along_row(1),
            (1, stride) => along_row(stride),
            (_, 1) if PARTS * (row + 1) <= length => across_rows(1, PARTS),
            (_, stride) => across_rows(stride, length - PARTS * row),
        }
    }
}

/// A vector of sums of products.
trait Sums: Copy {
    /// Adds the dot product of a word of A with each of `words`.
    unsafe fn add_products(self, words: Self, word: i32) -> Self;
}

impl Sums for [i32; 8] {
    #[inline(always)]
    unsafe fn add_products(mut self, words: Self, word: i32) -> Self {
        for (sum, other) in self.iter_mut().zip(words) {
            let low = i32::from(word as i16) * i32::from(other as i16);
            *sum = sum.wrapping_add(low).wrapping_add((word >> 16) * (other >> 16));
        }
        self
    }
}

/// The products of `ROWS` rows of words with a panel.
#[inline(always)]
unsafe fn products<S: Sums, const VECTORS: usize, const ROWS: usize>(
    a: Matrix<i32>,
    (panel, pitch): (*const i32, isize),
    depth: usize,
) -> [[S; VECTORS]; ROWS] {
    let mut sums: [[S; VECTORS]; ROWS] = std::mem::zeroed();
    for step in 0..depth {
        let words = panel.offset(step as isize * pitch).cast::<[S; VECTORS]>().read_unaligned();
        for (row, sums) in sums.iter_mut().enumerate() {
            for vector in 0..VECTORS {
                sums[vector] = sums[vector].add_products(words[vector], a.at(row, step).read());
            }
        }
    }
    sums
}

/// Declares a table of micro-kernels with the signature of the `gemm` crate's, for these numbers of vectors and of rows.
macro_rules! micro_kernels {
    ($table:ident: [$($vectors:literal)+] $rows:tt $height:literal, $sums:ty $(, $feature:literal)?) => {
        pub(super) static $table: [[MicroKernelFn<i32>; $height]; [$($vectors),+].len()] = {
            $(#[target_feature(enable = $feature)])?
            #[allow(clippy::too_many_arguments)]
            unsafe fn tile<const VECTORS: usize, const ROWS: usize>(
                width: usize, _: usize, depth: usize, output: *mut i32, panel: *const i32, a: *const i32,
                pitch: isize, _: isize, panel_pitch: isize, across: isize, down: isize,
                _: i32, _: i32, adds: u8, _: bool, _: bool, _: bool, _: *const i32,
            ) {
                let panel = (panel, panel_pitch);
                let sums = products::<$sums, VECTORS, ROWS>(Matrix { start: a, strides: [down, across] }, panel, depth);
                for (row, sums) in sums.iter().enumerate() {
                    let (sums, output) = (sums.as_ptr().cast::<i32>(), output.offset(row as isize * pitch));
                    for column in 0..width.min(VECTORS * size_of::<$sums>() / 4) {
                        let earlier = if adds == 0 { 0 } else { output.add(column).read() };
                        output.add(column).write(earlier.wrapping_add(sums.add(column).read()));
                    }
                }
            }
            [$(micro_kernels!(tile, $vectors, $rows)),+]
        };
    };
    ($tile:ident, $vectors:literal, [$($rows:literal)+]) => {
        [$($tile::<$vectors, $rows>),+]
    };
}

micro_kernels!(PORTABLE: [1 2] [1 2 3 4] 4, [i32; 8]);

#[cfg(target_arch = "x86_64")]
mod x86 {
    use super::*;
    use std::arch::x86_64::*;

    impl Sums for __m256i {
        #[inline(always)]
        unsafe fn add_products(self, words: Self, word: i32) -> Self {
            _mm256_add_epi32(self, _mm256_madd_epi16(words, _mm256_set1_epi32(word)))
        }
    }

    impl Sums for __m512i {
        #[inline(always)]
        unsafe fn add_products(self, words: Self, word: i32) -> Self {
            _mm512_add_epi32(self, _mm512_madd_epi16(words, _mm512_set1_epi32(word)))
        }
    }

    micro_kernels!(AVX2: [1 2] [1 2 3 4] 4, __m256i, "avx2");
    micro_kernels!(AVX512: [1 2 3 4] [1 2 3 4 5] 5, __m512i, "avx512f,avx512bw");
}
