//! Products of integers of up to 16 bits. Neighbours along `k` are packed into one `i32` as a *word*: two `i16`, or with
//! VNNI four bytes. One instruction multiplies two words' parts and adds them, so the blocked GEMM runs on words as on any
//! other type.

use crate::Element;
use crate::cpu::gemm::{Gemm, Matrix};
use crate::cpu::instruction_set::InstructionSet;
use gemm_common::microkernel::MicroKernelFn;

pub(super) fn fits(element: Element) -> bool {
    matches!(element, Element::I8 | Element::U8 | Element::I16)
}

/// The micro-kernels for these two types, and the elements in a word.
pub(super) fn gemm(set: InstructionSet, _elements: [Element; 2]) -> (Gemm<i32>, usize) {
    match set {
        InstructionSet::Baseline => (Gemm::with(&PORTABLE, 32), 2),
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx2 => (Gemm::with(&x86::AVX2, 32), 2),
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx512 => match (_elements, std::arch::is_x86_feature_detected!("avx512vnni")) {
            ([Element::U8, Element::I8], true) => (Gemm::with(&x86::VNNI_UNSIGNED, 64), 4),
            ([Element::I8, Element::I8], true) => (Gemm::with(&x86::VNNI_SIGNED, 64), 4),
            _ => (Gemm::with(&x86::AVX512, 64), 2),
        },
    }
}

/// Packs `[rows, columns]` words of `parts` elements, to rows that are `pitch` apart. A word's elements are neighbours on
/// `axis`, along which `source` has `length` elements. Its strides are in elements.
pub(super) unsafe fn pack(
    (source, element, parts): (Matrix<u8>, Element, usize),
    along @ (axis, _): (usize, usize),
    size: [usize; 2],
    target: (*mut i32, usize),
) {
    let halves = Matrix { start: source.start.cast::<i16>(), strides: source.strides };
    match (element, parts) {
        (Element::I8, 2) => pack_typed::<_, _, 2>(source, along, size, target, |byte| i16::from(byte as i8)),
        (Element::U8, 2) => pack_typed::<_, _, 2>(source, along, size, target, i16::from),
        (_, 2) => pack_typed::<_, _, 2>(halves, along, size, target, |half| half),
        // VNNI takes A as unsigned, so a signed A gains 128.
        (Element::I8, _) if axis == 1 => pack_typed::<_, _, 4>(source, along, size, target, |byte| byte ^ 0x80),
        _ => pack_typed::<_, _, 4>(source, along, size, target, |byte| byte),
    }
}

unsafe fn pack_typed<T: Copy, Part: Copy + Default, const PARTS: usize>(
    source: Matrix<T>,
    (axis, length): (usize, usize),
    [rows, columns]: [usize; 2],
    (target, pitch): (*mut i32, usize),
    convert: impl Fn(T) -> Part,
) {
    for row in 0..rows {
        let parts = target.add(row * pitch).cast::<Part>();
        // With constant strides, the compiler vectorises these loops.
        let along_row = |stride: isize| {
            let (start, count) = (source.at(row, 0), length.min(PARTS * columns));
            (0..count).for_each(|index| parts.add(index).write(convert(start.offset(index as isize * stride).read())));
            parts.add(count).write_bytes(0, PARTS * columns - count);
        };
        let across_rows = |stride: isize, present: usize| {
            for column in 0..columns {
                let read = |part: usize| source.at(PARTS * row + part, 0).offset(column as isize * stride).read();
                let word =
                    std::array::from_fn(|part| if part < present { convert(read(part)) } else { Part::default() });
                parts.cast::<[Part; PARTS]>().add(column).write(word);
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
    /// A word that every word of A is too large by.
    const EXCESS: i32 = 0;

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
                let (panel, excess) = ((panel, panel_pitch), Matrix { start: &<$sums>::EXCESS, strides: [0; 2] });
                let excess = products::<$sums, VECTORS, 1>(excess, panel, if <$sums>::EXCESS == 0 { 0 } else { depth });
                let sums = products::<$sums, VECTORS, ROWS>(Matrix { start: a, strides: [down, across] }, panel, depth);
                for (row, sums) in sums.iter().enumerate() {
                    let (sums, output) = (sums.as_ptr().cast::<i32>(), output.offset(row as isize * pitch));
                    for column in 0..width.min(VECTORS * size_of::<$sums>() / 4) {
                        let earlier = if adds == 0 { 0 } else { output.add(column).read() };
                        let sum = sums.add(column).read().wrapping_sub(excess.as_ptr().cast::<i32>().add(column).read());
                        output.add(column).write(earlier.wrapping_add(sum));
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

    #[derive(Clone, Copy)]
    #[repr(transparent)]
    struct Vnni<const IS_SIGNED: bool>(__m512i);

    impl<const IS_SIGNED: bool> Sums for Vnni<IS_SIGNED> {
        const EXCESS: i32 = if IS_SIGNED { i32::from_ne_bytes([0x80; 4]) } else { 0 };

        #[inline(always)]
        unsafe fn add_products(self, words: Self, word: i32) -> Self {
            Self(_mm512_dpbusd_epi32(self.0, _mm512_set1_epi32(word), words.0))
        }
    }

    micro_kernels!(AVX2: [1 2] [1 2 3 4] 4, __m256i, "avx2");
    micro_kernels!(AVX512: [1 2 3 4] [1 2 3 4 5] 5, __m512i, "avx512f,avx512bw");
    micro_kernels!(VNNI_UNSIGNED: [1 2 3 4] [1 2 3 4 5 6] 6, Vnni<false>, "avx512f,avx512vnni");
    micro_kernels!(VNNI_SIGNED: [1 2 3 4] [1 2 3 4 5 6] 6, Vnni<true>, "avx512f,avx512vnni");
}
