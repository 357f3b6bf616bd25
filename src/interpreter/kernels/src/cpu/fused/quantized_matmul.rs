//! Products of bytes that have zero points. A is made unsigned and B signed, by moving their zero points, and
//! `sum((a - za) * (b - zb))` is computed as `sum(a * b) - za * sum(b) - zb * sum(a - za)`.

use super::byte_tiles::{ByteTiles, MAX_HEIGHT, MAX_WIDTH, Rows, Tile};
use crate::cpu::gemm::evenly;
use crate::cpu::instruction_set::InstructionSet;
use crate::cpu::parallel::{ThreadPool, chunks, parallel_for};
use crate::cpu::simd::with_simd;
use crate::cpu::workspace::{Shared, bytes_for};
use crate::cpu::{Algorithm, KernelError, Packing, Pointers};
use crate::{Axis, Element, Kernel, Strided, View};
use std::mem::MaybeUninit;
use std::slice::{from_raw_parts, from_raw_parts_mut};

/// So much of A meets one panel after another, and should stay in the L2 cache.
const BAND_BYTES: usize = 256 << 10;
const MAX_BAND_ROWS: usize = 192;
/// Distinguishes this packed form from those of other kernels.
const FORMAT: isize = -8;

pub(super) fn accepts(inputs: &[Strided]) -> bool {
    let is_byte = |side: usize| {
        matches!(inputs[side].element, Element::U8 | Element::I8) && inputs[side + 2].element == inputs[side].element
    };
    is_byte(0) && is_byte(1) && inputs[4..].iter().all(|input| input.element == Element::F32)
}

pub(super) fn algorithm(set: InstructionSet, inputs: &[Strided]) -> Box<dyn Algorithm> {
    let (a, b, last) = (&inputs[0], &inputs[1], inputs[1].shape.len() - 1);
    Box::new(QuantizedMatMul {
        set,
        tiles: ByteTiles::available(set)[0],
        m: a.shape[0],
        n: b.shape[last],
        k: a.shape[1],
        flips: [a.element == Element::I8, b.element == Element::U8].map(|flips| u8::from(flips) << 7),
        rows_of_b: View::new((0..last).map(|axis| Axis { extent: b.shape[axis], stride: b.strides[axis] })),
        strides: inputs.iter().map(|input| input.strides[input.shape.len() - 1]).collect(),
    })
}

struct QuantizedMatMul {
    set: InstructionSet,
    tiles: ByteTiles,
    m: usize,
    n: usize,
    k: usize,
    /// The bit that makes A unsigned, and the one that makes B signed.
    flips: [u8; 2],
    rows_of_b: View,
    /// The stride of each input's last axis.
    strides: Vec<isize>,
}

/// What the epilogue needs for the columns of one panel.
struct Columns {
    count: usize,
    sums: [i32; MAX_WIDTH],
    zero_points: [i32; MAX_WIDTH],
    scales: [f32; MAX_WIDTH],
    biases: [f32; MAX_WIDTH],
}

impl Columns {
    /// Writes one row of a tile, as the bits of reals if it `is_scaled`.
    #[inline(always)]
    fn finish(&self, y: &mut [MaybeUninit<i32>], products: &[i32; MAX_WIDTH], row: [i32; 2], is_scaled: bool) {
        let [zero_point, row_sum] = row;
        for (column, y) in y.iter_mut().enumerate().take(MAX_WIDTH) {
            let excess = zero_point.wrapping_mul(self.sums[column]);
            let sum =
                products[column].wrapping_sub(excess).wrapping_sub(row_sum.wrapping_mul(self.zero_points[column]));
            y.write(if is_scaled {
                (sum as f32 * self.scales[column] + self.biases[column]).to_bits() as i32
            } else {
                sum
            });
        }
    }
}

impl QuantizedMatMul {
    /// `k` in words.
    fn depth(&self) -> usize {
        self.k.div_ceil(4)
    }

    fn panels(&self) -> usize {
        self.n.div_ceil(self.tiles.width)
    }

    /// A packed panel ends with a row of its columns' sums.
    fn panel_words(&self) -> usize {
        (self.depth() + 1) * self.tiles.width
    }

    /// The size of A's copy, or 0 if it is read in place.
    fn copy_bytes(&self) -> usize {
        if self.flips[0] == 0 && self.k.is_multiple_of(4) { 0 } else { self.m.saturating_mul(4 * self.depth()) }
    }

    #[inline(always)]
    unsafe fn parameter<T>(&self, pointers: &Pointers, input: usize, index: usize) -> T {
        pointers.input(input).cast::<T>().offset(index as isize * self.strides[input]).read()
    }

    #[inline(always)]
    unsafe fn zero_point_of_row(&self, pointers: &Pointers, row: usize) -> i32 {
        (self.parameter::<u8>(pointers, 2, row) ^ self.flips[0]).into()
    }

    #[inline(always)]
    unsafe fn zero_point_of_column(&self, pointers: &Pointers, column: usize) -> i32 {
        ((self.parameter::<u8>(pointers, 3, column) ^ self.flips[1]) as i8).into()
    }

    #[inline(always)]
    unsafe fn pack_panel(&self, b: *const u8, columns: usize, panel: *mut i32) {
        panel.write_bytes(0, self.panel_words());
        let (words, sums) = from_raw_parts_mut(panel, self.panel_words()).split_at_mut(self.depth() * self.tiles.width);
        let flips = u32::from_ne_bytes([self.flips[1]; 4]);
        for (step, words) in words.chunks_exact_mut(self.tiles.width).enumerate() {
            let rows = [0, 1, 2, 3].map(|part| b.offset(self.rows_of_b.offset((4 * step + part).min(self.k - 1))));
            let present = u32::from_ne_bytes([0, 1, 2, 3].map(|part| if 4 * step + part < self.k { 255 } else { 0 }));
            // With a constant stride, the compiler vectorises the loop.
            macro_rules! interleave {
                ($stride:expr) => {
                    for (column, word) in words[..columns].iter_mut().enumerate() {
                        let byte = |part: usize| u32::from(rows[part].offset(column as isize * $stride).read());
                        let bytes = u32::from_le(byte(0) | byte(1) << 8 | byte(2) << 16 | byte(3) << 24);
                        *word = ((bytes ^ flips) & present) as i32;
                    }
                };
            }
            if self.strides[1] == 1 {
                interleave!(1)
            } else {
                interleave!(self.strides[1])
            }
            for (sum, &word) in sums.iter_mut().zip(&*words) {
                *sum = sum.wrapping_add((word >> 24) + (word << 8 >> 24) + (word << 16 >> 24) + (word << 24 >> 24));
            }
        }
    }

    /// Writes a row's `sum(a - za)`, and copies it if that is needed.
    #[inline(always)]
    unsafe fn prepare_row(&self, pointers: &Pointers, row: usize, copy: *mut u8, sum: *mut i32) {
        let (bytes, flip) = (from_raw_parts(pointers.input(0).add(row * self.k), self.k), self.flips[0]);
        let total = bytes.iter().fold(0_i32, |total, &byte| total.wrapping_add((byte ^ flip).into()));
        sum.write(total.wrapping_sub(self.zero_point_of_row(pointers, row).wrapping_mul(self.k as i32)));
        if self.copy_bytes() > 0 {
            let copy = copy.add(row * 4 * self.depth());
            copy.add(4 * self.depth() - 4).write_bytes(0, 4);
            bytes.iter().enumerate().for_each(|(index, byte)| copy.add(index).write(byte ^ flip));
        }
    }

    #[inline(always)]
    unsafe fn columns(&self, pointers: &Pointers, left: usize, panel: *const i32) -> Columns {
        let mut columns = Columns { count: self.tiles.width.min(self.n - left), ..std::mem::zeroed() };
        for column in 0..columns.count {
            columns.sums[column] = panel.add(self.depth() * self.tiles.width + column).read();
            columns.zero_points[column] = self.zero_point_of_column(pointers, left + column);
            if self.is_scaled() {
                columns.scales[column] = self.parameter(pointers, 4, left + column);
                columns.biases[column] = self.parameter(pointers, 5, left + column);
            }
        }
        columns
    }

    fn is_scaled(&self) -> bool {
        self.strides.len() > 4
    }
}

impl Algorithm for QuantizedMatMul {
    fn workspace_bytes(&self, _: usize, is_packed: bool) -> usize {
        let packed = if is_packed { 0 } else { self.panels().saturating_mul(self.panel_words()) };
        bytes_for::<i32>(packed) + bytes_for::<i32>(self.m) + bytes_for::<u8>(self.copy_bytes())
    }

    fn packing(&self) -> Option<Packing> {
        let mut format = vec![FORMAT, self.flips[1].into(), self.n as isize, self.strides[1]];
        format.extend(self.rows_of_b.axes().iter().flat_map(|axis| [axis.extent as isize, axis.stride]));
        Some(Packing { input: 1, bytes: bytes_for::<i32>(self.panels().saturating_mul(self.panel_words())), format })
    }

    unsafe fn pack(&self, weights: *const u8, packed: *mut u8, threads: &dyn ThreadPool) {
        let (weights, packed, width) = (Shared(weights.cast_mut()), Shared(packed.cast::<i32>()), self.tiles.width);
        parallel_for(threads, self.panels(), self.panel_words() * 600, &|panels| {
            with_simd!(self.set, _simd => for number in panels {
                let b = weights.at(0).offset((number * width) as isize * self.strides[1]);
                self.pack_panel(b, width.min(self.n - number * width), packed.at(number * self.panel_words()));
            });
        });
    }

    unsafe fn run(&self, _: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        let (&Self { m, n, k, tiles, .. }, depth, words) = (self, self.depth(), self.panel_words());
        let (packed, mut workspace) = pointers.packed_or(self, self.panels() * words, threads);
        let (row_sums, copy) = (Shared(workspace.take::<i32>(m)), Shared(workspace.take::<u8>(self.copy_bytes())));
        let is_symmetric = (0..n).all(|column| self.zero_point_of_column(&pointers, column) == 0);
        if is_symmetric && self.copy_bytes() == 0 {
            row_sums.0.write_bytes(0, m);
        } else {
            parallel_for(threads, m, k * 60 + 5000, &|rows| {
                with_simd!(self.set, _simd => for row in rows {
                    self.prepare_row(&pointers, row, copy.at(0), row_sums.at(row));
                });
            });
        }
        let a = if self.copy_bytes() == 0 { Shared(pointers.input(0).cast_mut()) } else { copy };
        let height = tiles.by_height.len();
        let band = evenly(m.div_ceil(height), ((BAND_BYTES / k).min(MAX_BAND_ROWS) / height).max(1)) * height;
        let time = (band.min(m) + 8) * (depth + 8) * 600;
        parallel_for(threads, m.div_ceil(band) * self.panels(), time, &|blocks| {
            let mut tile = Tile([[0; MAX_WIDTH]; MAX_HEIGHT]);
            with_simd!(self.set, _simd => for block in blocks {
                let (top, number) = (block / self.panels() * band, block % self.panels());
                let (left, panel) = (number * tiles.width, packed.at(number * words).cast::<i32>());
                let columns = self.columns(&pointers, left, panel);
                let next = (number + 1 < self.panels()).then(|| panel.add(words).cast_const());
                for (index, (top, rows)) in chunks(top..m.min(top + band), height).enumerate() {
                    let ahead = next.and_then(|next| tiles.part_to_prefetch(next, depth, index)).unwrap_or(panel.cast());
                    let a = Rows::of_matrix(a.at(top * 4 * depth), 4 * depth, depth, ahead);
                    tiles.by_height[rows - 1](&a, panel, &mut tile);
                    for (row, products) in (top..top + rows).zip(&tile.0) {
                        let y = pointers.output_at(4 * (row * n + left)).cast();
                        let terms = [self.zero_point_of_row(&pointers, row), row_sums.at(row).read()];
                        match (columns.count, self.is_scaled()) {
                            (MAX_WIDTH, true) => columns.finish(from_raw_parts_mut(y, MAX_WIDTH), products, terms, true),
                            (count, is_scaled) => columns.finish(from_raw_parts_mut(y, count), products, terms, is_scaled),
                        }
                    }
                }
            });
        });
        Ok(())
    }
}
