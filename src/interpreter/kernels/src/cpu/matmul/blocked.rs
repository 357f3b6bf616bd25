//! The outer loops of the blocked GEMM. B is packed a few panels at a time, unless it comes packed. A is read in place,
//! unless it is narrow, or transposed and large.

use super::{Product, integers};
use crate::Element;
use crate::cpu::block::{BlockFn, call};
use crate::cpu::gemm::{Gemm, Matrix, PANEL_BYTES, Panels};
use crate::cpu::instruction_set::InstructionSet;
use crate::cpu::number::Number;
use crate::cpu::parallel::{ThreadPool, chunks, parallel_for, part_count, share};
use crate::cpu::strided::{StackBuffer, copy_row, pack, prefetch};
use crate::cpu::workspace::{Shared, bytes_for};
use crate::cpu::{Algorithm, KernelError, Packing, Pointers, cast};
use crate::{Kernel, MatMul};
use std::ops::Range;

/// A transposed A is packed if at least so many columns will use it, and its own columns are this many bytes apart.
const PACK_A_COLUMNS: usize = 64;
const PACK_A_PITCH: usize = 512;
/// A smaller B is packed so quickly that keeping it gains nothing.
const MIN_KEPT_ELEMENTS: usize = 1 << 14;
/// If each part can have this many rows, the parts do not split the columns.
const TALL_PART: usize = 96;

/// How an operand's elements become the micro-kernel's type.
#[derive(Clone, Copy)]
enum Conversion {
    None,
    /// From 16-bit reals.
    Widen(BlockFn),
    /// To words of narrow integers.
    Words(Element),
}

pub(super) struct Blocked<T: 'static> {
    product: Product,
    gemm: Gemm<T>,
    conversions: [Conversion; 2],
    /// How many terms one of the micro-kernel's elements holds, and `k` in those elements.
    terms: usize,
    k: usize,
    panels: Panels,
    band: usize,
    packs_a: bool,
}

impl<T: Number> Blocked<T> {
    pub fn new(set: InstructionSet, product: Product, (gemm, terms): (Gemm<T>, usize)) -> Self {
        let MatMul { m, n, k, strides: [[down, across], _], .. } = product.shapes;
        let conversions = product.elements.map(|element| match element {
            Element::F16 | Element::Bf16 => Conversion::Widen(cast::block(set, element, Element::F32)),
            _ if terms > 1 => Conversion::Words(element),
            _ => Conversion::None,
        });
        let k = k.div_ceil(terms);
        let is_scattered = down == 1 && across.unsigned_abs() * size_of::<T>() >= PACK_A_PITCH && n >= PACK_A_COLUMNS;
        let packs_a = is_scattered || !matches!(conversions[0], Conversion::None);
        let panels = gemm.panels(k, n);
        Self { product, gemm, conversions, terms, k, panels, band: gemm.band(m, panels.depth), packs_a }
    }

    /// The address of an operand's element. `depth` is its index along `k`, and `other` along `m` or `n`.
    #[inline(always)]
    fn at(&self, operand: usize, matrix: Matrix<u8>, depth: usize, other: usize) -> Matrix<u8> {
        let depth = self.terms * depth;
        let offset = depth as isize * matrix.strides[1 - operand] + other as isize * matrix.strides[operand];
        Matrix {
            start: matrix.start.wrapping_offset(offset * self.product.elements[operand].size() as isize),
            ..matrix
        }
    }

    /// Converts a block of a narrow operand, which starts at `front` along `k`, to rows that are `pitch` apart.
    #[inline(never)]
    unsafe fn convert(&self, operand: usize, block: Matrix<u8>, front: usize, size: [usize; 2], to: (*mut T, usize)) {
        let ([rows, columns], (target, pitch)) = (size, to);
        match self.conversions[operand] {
            Conversion::Words(element) => {
                let along = (1 - operand, self.product.shapes.k - self.terms * front);
                integers::pack((block, element), along, size, (target.cast(), pitch));
            }
            Conversion::Widen(widen) => {
                const BUFFERED: usize = 4 << 10;
                let mut buffer = StackBuffer::<{ 2 * BUFFERED }>::new();
                let (narrow, block) = (buffer.start().cast::<u16>(), typed::<u16>(block));
                for (top, height) in chunks(0..rows, (BUFFERED / pitch).max(1)) {
                    if columns < pitch {
                        narrow.write_bytes(0, height * pitch);
                    }
                    pack(block.plane(height, columns), block.at(top, 0), narrow, pitch);
                    call(widen, target.add(top * pitch).cast(), [narrow.cast_const().cast()], height * pitch);
                }
            }
            Conversion::None => unreachable!("only a narrow operand is converted"),
        }
    }

    unsafe fn pack_panel(&self, b: Matrix<u8>, [front, depth]: [usize; 2], [left, width]: [usize; 2], panel: *mut T) {
        let block = self.at(1, b, front, left);
        match self.conversions[1] {
            Conversion::None => self.gemm.pack_panel(typed(block), depth, width, panel),
            _ => self.convert(1, block, front, [depth, width], (panel, self.gemm.width)),
        }
    }

    /// A block of A as the micro-kernel will read it, and the distance from each tile's rows to the next tile's.
    unsafe fn block_of_a(&self, block: Matrix<u8>, front: usize, size: [usize; 2], to: *mut T) -> (Matrix<T>, isize) {
        let ([band, depth], height) = (size, self.gemm.height);
        if !self.packs_a {
            return (typed(block), block.strides[0] * height as isize);
        }
        let tile_pitch = (height * depth) as isize;
        if !matches!(self.conversions[0], Conversion::None) {
            self.convert(0, block, front, size, (to, depth));
            return (Matrix::row_major(to, depth), tile_pitch);
        }
        let block = typed::<T>(block);
        for column in 0..depth {
            prefetch(block.at(0, column + 4).cast(), band * size_of::<T>());
            for (row, rows) in chunks(0..band, height) {
                copy_row(block.at(row, column), to.add(row * depth + column * height), rows);
            }
        }
        (Matrix::row_major(to, height).transposed(), tile_pitch)
    }

    /// Computes `output[rows, columns]` for one pair of matrices. `band` has room for a block of A.
    #[inline(never)]
    unsafe fn multiply(
        &self,
        [a, b]: [Matrix<u8>; 2],
        (output, packed): (*mut T, *const T),
        [rows, columns]: [Range<usize>; 2],
        band: *mut T,
    ) {
        let (gemm, n) = (&self.gemm, self.product.shapes.n);
        let mut buffer = StackBuffer::<PANEL_BYTES>::new();
        let (buffer, group) = (buffer.start().cast::<T>(), gemm.group(self.panels.depth));
        let fetches = self.panels.depth.div_ceil(rows.len().div_ceil(gemm.height));
        let groups = |front| chunks(columns.clone(), group).map(move |left| (front, left));
        let mut groups = chunks(0..self.k, self.panels.depth).flat_map(groups).peekable();
        let mut block = (typed(a), 0);
        while let Some(((front, depth), (left, group))) = groups.next() {
            if left == columns.start {
                block = self.block_of_a(self.at(0, a, front, rows.start), front, [rows.len(), depth], band);
            }
            let panels = if packed.is_null() {
                for (column, width) in chunks(0..group, gemm.width) {
                    self.pack_panel(b, [front, depth], [left + column, width], buffer.add(column * depth));
                }
                buffer
            } else {
                packed.add(self.panels.offset(front, left))
            };
            // The hardware prefetcher cannot see the next block of B coming, so each row of tiles prefetches some.
            let ((next_front, next_depth), (next_left, next_group)) = groups.peek().copied().unwrap_or_default();
            let size = self.product.elements[1].size();
            let (mut ahead, pitch, bytes, mut lines) = match b.strides {
                _ if !packed.is_null() => {
                    let (start, bytes) = (self.panels.offset(next_front, next_left), next_group * size_of::<T>());
                    (packed.add(start).cast(), bytes as isize, bytes, next_depth)
                }
                // A row that starts inside a cache line shares that line with the panel before.
                [pitch, 1] => {
                    let start = self.at(1, b, next_front, next_left).start.wrapping_add(63);
                    (start, pitch * size as isize, next_group * size, next_depth)
                }
                [1, pitch] => {
                    let start = self.at(1, b, next_front, next_left).start;
                    (start, pitch * size as isize, next_depth * size, next_group)
                }
                _ => (b.start, 0, 0, 0),
            };
            let fetches = (fetches * lines).div_ceil(self.panels.depth);
            let (mut a, tile_pitch) = block;
            for (row, height) in chunks(rows.clone(), gemm.height) {
                for _ in 0..fetches.min(lines) {
                    prefetch(ahead, bytes);
                    (ahead, lines) = (ahead.wrapping_offset(pitch), lines - 1);
                }
                for (column, width) in chunks(0..group, gemm.width) {
                    let tile = (output.add(row * n + left + column), n);
                    gemm.tile(a, panels.add(column * depth), tile, [height, width, depth], front > 0);
                }
                a.start = a.start.wrapping_offset(tile_pitch);
            }
        }
    }

    fn band_bytes(&self) -> usize {
        if self.packs_a { bytes_for::<T>(self.band * self.panels.depth) } else { 0 }
    }
}

fn typed<T>(matrix: Matrix<u8>) -> Matrix<T> {
    Matrix { start: matrix.start.cast(), strides: matrix.strides }
}

impl<T: Number> Algorithm for Blocked<T> {
    fn workspace_bytes(&self, threads: usize, _: bool) -> usize {
        threads * self.band_bytes()
    }

    fn packing(&self) -> Option<Packing> {
        let MatMul { batch, n, k, strides: [_, [down, across]], .. } = self.product.shapes;
        // Packed 16-bit reals would be twice their size, and slower to read than the originals.
        let is_worthwhile =
            batch == 1 && k * n >= MIN_KEPT_ELEMENTS && !matches!(self.conversions[1], Conversion::Widen(_));
        is_worthwhile.then(|| Packing {
            input: 1,
            bytes: bytes_for::<T>(self.panels.count()),
            format: vec![self.product.elements[1] as isize, self.terms as isize, k as isize, n as isize, down, across],
        })
    }

    unsafe fn pack(&self, weights: *const u8, packed: *mut u8, threads: &dyn ThreadPool) {
        let MatMul { n, strides: [_, strides], .. } = self.product.shapes;
        let (weights, packed, width) = (Shared(weights.cast_mut()), Shared(packed.cast::<T>()), self.gemm.width);
        parallel_for(threads, n.div_ceil(width), self.k * width * 500, &|numbers| {
            for (front, depth) in chunks(0..self.k, self.panels.depth) {
                for (left, width) in chunks(numbers.start * width..n.min(numbers.end * width), width) {
                    let (b, panel) = (Matrix { start: weights.at(0), strides }, self.panels.offset(front, left));
                    self.pack_panel(b, [front, depth], [left, width], packed.at(panel));
                }
            }
        });
    }

    unsafe fn run(&self, kernel: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        let (gemm, MatMul { batch, m, n, .. }) = (&self.gemm, self.product.shapes);
        // Packing a panel takes about as long as eight rows of sums.
        let time = gemm.time(((m + 8) * n.next_multiple_of(gemm.lanes)).saturating_mul(self.k)).saturating_mul(batch);
        let wanted = part_count(threads, time).div_ceil(batch);
        // Parts that share columns each pack them, so few rows are split only if there are too few columns.
        let across = if m >= wanted * TALL_PART { 1 } else { wanted.min(n.div_ceil(gemm.width)) };
        let down = (wanted / across).min(m.div_ceil(4 * gemm.height));
        // Each claim of a thread takes several small matrices.
        let (pieces, parts) = (batch * down * across, (batch * down * across).min(16 * threads.size()));
        pointers.workspace.for_each_part(threads, [parts, self.band_bytes()], time, &|part, mut workspace| {
            let band = workspace.take(0);
            for piece in share(part, parts, pieces, 1) {
                let (number, piece) = (piece / (down * across), piece % (down * across));
                let matrices = self.product.matrices(kernel, &pointers, number);
                let output = pointers.output_at(0).cast::<T>().add(number * m * n);
                let rows = share(piece / across, down, m, gemm.height);
                let columns = share(piece % across, across, n, gemm.width);
                let height = gemm.band(rows.len(), self.panels.depth).min(self.band);
                for (top, height) in chunks(rows, height) {
                    let block = [top..top + height, columns.clone()];
                    self.multiply(matrices, (output, pointers.packed().cast()), block.clone(), band);
                    self.product.finish(&pointers, number, block);
                }
            }
        });
        Ok(())
    }
}
