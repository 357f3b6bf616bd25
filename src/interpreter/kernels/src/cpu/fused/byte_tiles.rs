//! Micro-kernels that multiply unsigned bytes by signed ones, exactly. A *word* is four bytes that are neighbours along
//! `k`, and a *panel* is a row-major strip of B's words.

use crate::cpu::instruction_set::InstructionSet;
use crate::cpu::strided::prefetch;

pub(super) const MAX_WIDTH: usize = 64;
pub(super) const MAX_HEIGHT: usize = 6;

#[repr(align(64))]
pub(super) struct Tile(pub [[i32; MAX_WIDTH]; MAX_HEIGHT]);

/// The rows of A that a tile multiplies. Each is made of runs of `depth` words.
pub(super) struct Rows<'a> {
    pub starts: [*const u8; MAX_HEIGHT],
    /// Where each run is, in bytes from the start of its row.
    pub runs: &'a [usize],
    pub depth: usize,
    /// One cache line from here on is prefetched for each word of a row.
    pub ahead: *const u8,
}

impl Rows<'_> {
    /// The rows of a matrix, which has `pitch` bytes between them.
    #[inline(always)]
    pub fn of_matrix(a: *const u8, pitch: usize, depth: usize, ahead: *const u8) -> Self {
        Self { starts: std::array::from_fn(|row| a.wrapping_add(row * pitch)), runs: &[0], depth, ahead }
    }
}

/// Takes rows of A and a panel.
type TileFn = unsafe fn(&Rows, *const i32, &mut Tile);

#[derive(Clone, Copy)]
pub(super) struct ByteTiles {
    /// A panel's columns.
    pub width: usize,
    /// The micro-kernel for one row, for two, and so on.
    pub by_height: &'static [TileFn],
}

/// A vector of sums of products.
trait Sums: Copy {
    /// Adds the dot product of a word of A with each of `words`.
    unsafe fn add_products(self, words: Self, word: i32) -> Self;
}

#[inline(always)]
unsafe fn multiply<S: Sums, const VECTORS: usize, const ROWS: usize>(rows: &Rows, panel: *const i32, tile: &mut Tile) {
    let mut sums: [[S; VECTORS]; ROWS] = std::mem::zeroed();
    let (mut panel, mut ahead) = (panel.cast::<[S; VECTORS]>(), rows.ahead);
    for &run in rows.runs {
        for step in 0..rows.depth {
            let words = panel.read();
            prefetch(ahead, 1);
            (panel, ahead) = (panel.add(1), ahead.wrapping_add(64));
            for (row, sums) in sums.iter_mut().enumerate() {
                let word = rows.starts[row].add(run + 4 * step).cast::<i32>().read_unaligned();
                for vector in 0..VECTORS {
                    sums[vector] = sums[vector].add_products(words[vector], word);
                }
            }
        }
    }
    for (row, sums) in tile.0.iter_mut().zip(sums) {
        row.as_mut_ptr().cast::<[S; VECTORS]>().write(sums);
    }
}

macro_rules! tiles {
    ($sums:ty, $vectors:literal, [$($rows:literal)+] $(, $feature:literal)?) => {{
        $(#[target_feature(enable = $feature)])?
        unsafe fn tile<const ROWS: usize>(rows: &Rows, panel: *const i32, tile: &mut Tile) {
            multiply::<$sums, $vectors, ROWS>(rows, panel, tile);
        }
        ByteTiles { width: $vectors * size_of::<$sums>() / 4, by_height: &[$(tile::<$rows>),+] }
    }};
}

impl Sums for [i32; 8] {
    #[inline(always)]
    unsafe fn add_products(mut self, words: Self, word: i32) -> Self {
        for (sum, other) in self.iter_mut().zip(words) {
            for shift in [0, 8, 16, 24] {
                *sum = sum.wrapping_add(i32::from((word >> shift) as u8) * i32::from((other >> shift) as i8));
            }
        }
        self
    }
}

impl ByteTiles {
    /// What the tile with this index prefetches of the next panel, which is `depth` words deep. The first few cover it.
    #[inline(always)]
    pub fn part_to_prefetch(&self, panel: *const i32, depth: usize, index: usize) -> Option<*const u8> {
        (16 * index < self.width).then(|| panel.wrapping_add(16 * index * depth).cast())
    }

    /// Those that this CPU can run with an instruction set, best first.
    pub fn available(set: InstructionSet) -> Vec<Self> {
        match set {
            InstructionSet::Baseline => vec![tiles!([i32; 8], 1, [1 2 3 4])],
            #[cfg(target_arch = "x86_64")]
            _ => x86::available(set == InstructionSet::Avx512),
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use super::*;
    use std::arch::{is_x86_feature_detected, x86_64::*};

    /// `vpmaddubsw` would saturate, so the even and the odd bytes are multiplied apart, as 16-bit integers.
    macro_rules! without_vnni {
        ($vector:ty: $add:ident $madd:ident $splat:ident $left:ident $right:ident $right_unsigned:ident) => {
            impl Sums for $vector {
                #[inline(always)]
                unsafe fn add_products(self, words: Self, word: i32) -> Self {
                    let even = $madd($right::<8>($left::<8>(words)), $right_unsigned::<8>($left::<8>($splat(word))));
                    $add($add(self, even), $madd($right::<8>(words), $right_unsigned::<8>($splat(word))))
                }
            }
        };
    }
    without_vnni!(__m256i: _mm256_add_epi32 _mm256_madd_epi16 _mm256_set1_epi32 _mm256_slli_epi16 _mm256_srai_epi16 _mm256_srli_epi16);
    without_vnni!(__m512i: _mm512_add_epi32 _mm512_madd_epi16 _mm512_set1_epi32 _mm512_slli_epi16 _mm512_srai_epi16 _mm512_srli_epi16);

    #[derive(Clone, Copy)]
    #[repr(transparent)]
    struct Vnni<V>(V);

    impl Sums for Vnni<__m256i> {
        #[inline(always)]
        unsafe fn add_products(self, words: Self, word: i32) -> Self {
            Self(_mm256_dpbusd_avx_epi32(self.0, _mm256_set1_epi32(word), words.0))
        }
    }

    impl Sums for Vnni<__m512i> {
        #[inline(always)]
        unsafe fn add_products(self, words: Self, word: i32) -> Self {
            Self(_mm512_dpbusd_epi32(self.0, _mm512_set1_epi32(word), words.0))
        }
    }

    pub(super) fn available(is_wide: bool) -> Vec<ByteTiles> {
        let (vnni, plain) = match is_wide {
            true => (
                is_x86_feature_detected!("avx512vnni")
                    .then_some(tiles!(Vnni<__m512i>, 4, [1 2 3 4 5 6], "avx512f,avx512vnni")),
                tiles!(__m512i, 4, [1 2 3 4 5], "avx512f,avx512bw"),
            ),
            false => (
                is_x86_feature_detected!("avxvnni").then_some(tiles!(Vnni<__m256i>, 2, [1 2 3 4 5 6], "avx2,avxvnni")),
                tiles!(__m256i, 2, [1 2 3 4], "avx2"),
            ),
        };
        vnni.into_iter().chain([plain]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_micro_kernel_is_exact_at_the_ends_of_the_range() {
        let (depth, pitch) = (5, 23);
        let byte = |at: usize| [255, 128, 127, 255, 0, 129, 128, 1, 255, 255, 127][at * at % 11] as u8;
        let a = Vec::from_iter((0..MAX_HEIGHT * pitch).map(byte));
        let mut panel = Tile([[0; MAX_WIDTH]; MAX_HEIGHT]);
        for (at, word) in panel.0.as_flattened_mut().iter_mut().enumerate() {
            *word = i32::from_ne_bytes([0, 1, 2, 3].map(|part| byte(4 * at + part)));
        }
        for tiles in InstructionSet::available().flat_map(ByteTiles::available) {
            for (last_row, multiply) in tiles.by_height.iter().enumerate() {
                let mut tile = Tile([[0; MAX_WIDTH]; MAX_HEIGHT]);
                // SAFETY: A and the panel have more than `depth` words in each of the most rows and columns.
                unsafe {
                    multiply(&Rows::of_matrix(a.as_ptr(), pitch, depth, a.as_ptr()), panel.0.as_ptr().cast(), &mut tile)
                };
                for (row, column) in (0..=last_row).flat_map(|row| (0..tiles.width).map(move |column| (row, column))) {
                    let b = |k: usize| i32::from(byte(4 * (k / 4 * tiles.width + column) + k % 4) as i8);
                    assert_eq!(tile.0[row][column], (0..4 * depth).map(|k| i32::from(a[row * pitch + k]) * b(k)).sum());
                }
            }
        }
    }
}
