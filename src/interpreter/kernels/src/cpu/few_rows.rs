//! Products of a few rows with a matrix (GEMV). They read the matrix once, in place, so they run at the speed of memory.

use super::block::{BlockFn, call};
use super::gemm::Matrix;
use super::instruction_set::InstructionSet;
use super::parallel::chunks;
use super::simd::{Simd, Vector, for_vectors, with_simd};
use super::strided::{StackBuffer, prefetch};
use super::{cast, strided};
use crate::{Axis, Element, View};

/// The most rows of A.
pub(super) const MAX_ROWS: usize = 4;
/// So many contiguous lines of B are read together.
const LINES: usize = 4;
/// Lines are cut into pieces of this length, so that the sums and any converted copies stay in the L1 cache.
const PIECE: usize = 768;
/// So many terms are summed before they are added to the output, which keeps the rounding error small.
const DEPTH: usize = 256;

/// A matrix of `F32`, `F16` or `Bf16`. Its strides are in elements, and `start` is only an address.
pub(super) type Floats = Matrix<u8>;

/// Reads one type as `f32`.
#[derive(Clone, Copy)]
struct Reader {
    size: usize,
    widen: Option<BlockFn>,
}

impl Reader {
    fn new(set: InstructionSet, element: Element) -> Self {
        Self { size: element.size(), widen: (element != Element::F32).then(|| cast::block(set, element, Element::F32)) }
    }

    #[inline(always)]
    fn at(&self, matrix: &Floats, row: usize, column: usize) -> *const u8 {
        let offset = row as isize * matrix.strides[0] + column as isize * matrix.strides[1];
        matrix.start.wrapping_offset(offset * self.size as isize)
    }

    /// `count` contiguous elements as `f32`: in place, or else in `buffer`.
    #[inline(always)]
    unsafe fn contiguous(&self, start: *const u8, count: usize, buffer: *mut f32) -> *const f32 {
        let Some(widen) = self.widen else { return start.cast() };
        call(widen, buffer.cast(), [start], count);
        buffer
    }

    /// Part of a row, with any stride, as `contiguous` gives it.
    unsafe fn row(&self, matrix: &Floats, row: usize, [first, count]: [usize; 2], buffer: *mut f32) -> *const f32 {
        let mut narrow = StackBuffer::<{ PIECE * 2 }>::new();
        let view = View::new([Axis { extent: count, stride: matrix.strides[1] }]);
        let gathered = if self.widen.is_some() { narrow.start() } else { buffer.cast() };
        self.contiguous(strided::load(&view, self.size, self.at(matrix, row, first), 0, count, gathered), count, buffer)
    }
}

#[derive(Clone, Copy)]
pub(super) struct FewRows {
    set: InstructionSet,
    a: Reader,
    b: Reader,
}

impl FewRows {
    pub fn new(set: InstructionSet, [a, b]: [Element; 2]) -> Self {
        Self { set, a: Reader::new(set, a), b: Reader::new(set, b) }
    }

    /// Whether B's rows or columns are contiguous, as [`Self::multiply`] needs.
    pub fn suits(b_strides: [isize; 2], n: usize) -> bool {
        b_strides[0] == 1 || (b_strides[1] == 1 && n > 1)
    }

    /// Multiplies `[m, k]` of A by `[k, n]` of B, into rows that are `pitch` apart.
    pub unsafe fn multiply(&self, [a, b]: [Floats; 2], (output, pitch): (*mut f32, usize), [m, n, k]: [usize; 3]) {
        let (mut factors, mut lines) = (StackBuffer::<{ MAX_ROWS * PIECE * 4 }>::new(), StackBuffer::new());
        let by_columns = b.strides[0] == 1;
        (0..m).for_each(|row| output.add(row * pitch).write_bytes(0, n));
        for (front, depth) in chunks(0..k, if by_columns { PIECE } else { DEPTH }) {
            let mut rows = [std::ptr::null(); MAX_ROWS];
            for (number, row) in rows[..m].iter_mut().enumerate() {
                *row = self.a.row(&a, number, [front, depth], factors.start().cast::<f32>().add(number * PIECE));
            }
            let (rows, b) = (&rows[..m], Floats { start: self.b.at(&b, front, 0), ..b });
            with_simd!(self.set, simd => match by_columns {
                true => self.dot_columns(simd, rows, b, (output, pitch), [n, depth], &mut lines),
                false => self.sum_rows(simd, rows, b, (output, pitch), [n, depth], &mut lines),
            });
        }
    }

    /// `LINES` rows of `b` from `first`, as `f32`. If fewer are left, the last is repeated.
    #[inline(always)]
    unsafe fn lines(
        &self,
        b: &Floats,
        [first, count]: [usize; 2],
        [left, width]: [usize; 2],
        buffer: &mut StackBuffer<{ LINES * PIECE * 4 }>,
    ) -> [*const f32; LINES] {
        let mut lines = [std::ptr::null(); LINES];
        for (number, line) in lines.iter_mut().enumerate() {
            let row = first + number.min(count - 1);
            // The hardware prefetcher would start each line too late.
            prefetch(self.b.at(b, row + LINES, left), (width * self.b.size).min(512));
            *line = self.b.contiguous(self.b.at(b, row, left), width, buffer.start().cast::<f32>().add(number * PIECE));
        }
        lines
    }

    /// Adds the dot product of each row with each contiguous column of B.
    #[inline(always)]
    unsafe fn dot_columns<S: Simd>(
        &self,
        simd: S,
        rows: &[*const f32],
        b: Floats,
        (output, pitch): (*mut f32, usize),
        [n, depth]: [usize; 2],
        buffer: &mut StackBuffer<{ LINES * PIECE * 4 }>,
    ) {
        for (first, count) in chunks(0..n, LINES) {
            let columns = self.lines(&b.transposed(), [first, count], [0, depth], buffer);
            for (number, row) in rows.iter().enumerate() {
                let mut sums = [[Vector::splat(simd, 0.0); 2]; LINES];
                for_vectors!(S, depth, 2, |start, N, lanes| for vector in 0..N {
                    let at = start + vector * lanes;
                    let factor = Vector::load_first(simd, row.add(at), lanes);
                    for (sums, column) in sums.iter_mut().zip(columns) {
                        sums[vector] = Vector::load_first(simd, column.add(at), lanes).mul_add(factor, sums[vector]);
                    }
                });
                for (line, [even, odd]) in sums.into_iter().enumerate() {
                    if line < count {
                        *output.add(number * pitch + first + line) += (even + odd).sum();
                    }
                }
            }
        }
    }

    /// Adds the contiguous rows of B, each times its factor.
    #[inline(always)]
    unsafe fn sum_rows<S: Simd>(
        &self,
        simd: S,
        rows: &[*const f32],
        b: Floats,
        (output, pitch): (*mut f32, usize),
        [n, depth]: [usize; 2],
        buffer: &mut StackBuffer<{ LINES * PIECE * 4 }>,
    ) {
        let mut sums = StackBuffer::<{ MAX_ROWS * PIECE * 4 }>::new();
        let sums = sums.start().cast::<f32>();
        for (left, width) in chunks(0..n, PIECE) {
            (0..rows.len()).for_each(|number| sums.add(number * PIECE).write_bytes(0, width.next_multiple_of(16)));
            for (first, count) in chunks(0..depth, LINES) {
                let lines = self.lines(&b, [first, count], [left, width], buffer);
                for (number, row) in rows.iter().enumerate() {
                    let (sums, row) = (sums.add(number * PIECE), row.add(first));
                    if count == LINES {
                        add_multiples(simd, sums, lines, row.cast::<[f32; LINES]>().read(), width);
                    } else {
                        for (line, &start) in lines[..count].iter().enumerate() {
                            add_multiples(simd, sums, [start], [row.add(line).read()], width);
                        }
                    }
                }
            }
            for number in 0..rows.len() {
                let (sums, output) = (sums.add(number * PIECE), output.add(number * pitch + left));
                (0..width).for_each(|column| *output.add(column) += sums.add(column).read());
            }
        }
    }
}

/// Adds each line times its factor to `sums`, which has room for whole vectors.
#[inline(always)]
unsafe fn add_multiples<S: Simd, const COUNT: usize>(
    simd: S,
    sums: *mut f32,
    lines: [*const f32; COUNT],
    factors: [f32; COUNT],
    width: usize,
) {
    for_vectors!(S, width, 2, |start, N, lanes| for vector in 0..N {
        let at = start + vector * lanes;
        let mut sum = Vector::load(simd, sums.add(at));
        for line in 0..COUNT {
            sum = Vector::load_first(simd, lines[line].add(at), lanes).mul_add(factors[line], sum);
        }
        sum.store(sums.add(at));
    });
}
