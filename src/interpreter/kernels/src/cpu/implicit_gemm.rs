//! The product of an [`Implicit`] matrix and a packed one.

use super::epilogue::{Head, add_rows};
use super::gemm::evenly;
use super::instruction_set::InstructionSet;
use super::parallel::{Picoseconds, chunks};
use super::simd::{self, Simd, Vector, for_each_vector, with_simd};
use super::strided::prefetch;
use std::ops::Range;

/// The most terms that are summed in registers. The L2 cache delivers a panel as fast as the micro-kernel reads it.
const MAX_DEPTH: usize = 512;

/// A matrix whose element `[i, j]` is at `start + rows[i] + columns[j]`.
#[derive(Clone, Copy)]
pub(super) struct Implicit<'a> {
    pub start: *const f32,
    pub rows: &'a [usize],
    pub columns: &'a [usize],
}

impl Implicit<'_> {
    pub fn transposed(self) -> Self {
        Self { rows: self.columns, columns: self.rows, ..self }
    }

    pub fn shifted(self, offset: usize) -> Self {
        Self { start: self.start.wrapping_add(offset), ..self }
    }
}

/// Multiplies by a matrix of `columns` columns. That is packed as *panels*: row-major strips of `width` columns, which
/// are padded with zeros to whole vectors.
#[derive(Clone, Copy)]
pub(super) struct ImplicitGemm {
    set: InstructionSet,
    lanes: usize,
    columns: usize,
    pub width: usize,
}

/// The most vectors across a tile, which with six rows fill the registers.
fn max_vectors<S: Simd>(_: S) -> usize {
    if S::REGISTER_COUNT >= 32 { 4 } else { 2 }
}

impl ImplicitGemm {
    pub fn new(set: InstructionSet, columns: usize) -> Self {
        // SAFETY: only instruction sets that this CPU has are ever constructed.
        let (lanes, most) = (simd::lanes(set), unsafe { with_simd!(set, simd => max_vectors(simd)) });
        Self { set, lanes, columns, width: evenly(columns.div_ceil(lanes), most) * lanes }
    }

    pub fn panels(&self) -> usize {
        self.columns.div_ceil(self.width)
    }

    /// A panel's first column, and its number of columns.
    pub fn panel(&self, number: usize) -> (usize, usize) {
        (number * self.width, self.width.min(self.columns - number * self.width))
    }

    /// How long the product takes for so many elements of the implicit matrix.
    pub fn time(&self, elements: usize) -> Picoseconds {
        elements.saturating_mul(200 * self.columns.div_ceil(self.lanes))
    }

    /// Fills a panel from the rows of a matrix that are at these offsets.
    pub unsafe fn pack_rows(&self, (source, rows): (*const f32, &[usize]), columns: usize, panel: *mut f32) {
        with_simd!(self.set, simd => for (number, &row) in rows.iter().enumerate() {
            for (first, lanes) in chunks(0..columns, self.lanes) {
                Vector::load_first(simd, source.add(row + first), lanes).store(panel.add(number * self.width + first));
            }
        });
    }

    /// Multiplies `a` by one panel. Each row of the product goes to its offset in `output`.
    pub unsafe fn multiply(&self, a: Implicit, panel: Panel, output: (*mut f32, &[usize]), store: Store) {
        let terms = a.columns.len();
        for (front, depth) in chunks(0..terms.max(1), evenly(terms.max(1), MAX_DEPTH)) {
            let start = panel.start.add(front * self.width);
            let product = Product {
                a: Implicit { columns: &a.columns[front..terms.min(front + depth)], ..a },
                panel: Panel { start, ..panel },
                pitch: self.width,
                last_lanes: (panel.columns - 1) % self.lanes + 1,
                output,
                adds: store.adds || front > 0,
                head: if front + depth >= terms { store.head } else { Head::default() },
            };
            with_simd!(self.set, simd => match (panel.columns.div_ceil(self.lanes), max_vectors(simd)) {
                (1, _) => product.rows::<_, 8, 1>(simd),
                (_, 2) => product.rows::<_, 6, 2>(simd),
                (2, _) => product.rows::<_, 8, 2>(simd),
                (3, _) => product.rows::<_, 6, 3>(simd),
                _ => product.rows::<_, 6, 4>(simd),
            });
        }
    }
}

/// The first `columns` of a packed panel.
#[derive(Clone, Copy)]
pub(super) struct Panel {
    pub start: *const f32,
    pub columns: usize,
    /// Whether the memory after it is the next to be used, as it is in packed weights. That is then prefetched.
    pub is_streamed: bool,
}

impl Panel {
    pub fn of_weights(start: *const f32, columns: usize) -> Self {
        Self { start, columns, is_streamed: true }
    }
}

/// What becomes of a product.
#[derive(Clone, Copy, Default)]
pub(super) struct Store {
    /// Whether it is added to what the output has.
    pub adds: bool,
    pub head: Head,
}

struct Product<'a> {
    a: Implicit<'a>,
    panel: Panel,
    pitch: usize,
    /// The columns in a tile's last vector.
    last_lanes: usize,
    output: (*mut f32, &'a [usize]),
    adds: bool,
    head: Head,
}

impl Product<'_> {
    /// Whole tiles, and then one or two short ones if there are few rows left.
    #[inline(always)]
    unsafe fn rows<S: Simd, const ROWS: usize, const VECTORS: usize>(&self, simd: S) {
        let count = self.a.rows.len();
        let left = Some(count % ROWS).filter(|&left| left <= 4 && VECTORS > 1).unwrap_or(0);
        // Prefetching in bursts would stall, so each step of each tile asks for its share of the next panel.
        let step =
            if self.panel.is_streamed { (4 * self.pitch).div_ceil(count.div_ceil(ROWS).max(1)).min(64) } else { 0 };
        let next = self.panel.start.wrapping_add(if step == 0 { 0 } else { self.a.columns.len() * self.pitch });
        let mut ahead = (next.cast(), step);
        self.tiles::<S, ROWS, VECTORS>(simd, 0..count - left, &mut ahead);
        self.tiles::<S, 2, VECTORS>(simd, count - left..count, &mut ahead);
    }

    /// The micro-kernel. A last tile that is too short repeats a row.
    #[inline(always)]
    unsafe fn tiles<S: Simd, const ROWS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        range: Range<usize>,
        (ahead, step): &mut (*const u8, usize),
    ) {
        let (zero, lanes) = (Vector::splat(simd, 0.0), S::F32_LANES);
        for (rows, targets) in self.a.rows[range.clone()].chunks(ROWS).zip(self.output.1[range].chunks(ROWS)) {
            // If the compiler saw that the rows have one base, it would add the offsets in the inner loop.
            let starts: [_; ROWS] = std::hint::black_box(std::array::from_fn(|row| {
                self.a.start.wrapping_add(rows[row.min(rows.len() - 1)])
            }));
            let (mut sums, mut panel) = ([[zero; VECTORS]; ROWS], self.panel.start);
            for &column in self.a.columns {
                let mut factors = [zero; VECTORS];
                for (vector, factor) in factors.iter_mut().enumerate() {
                    *factor = Vector::load(simd, panel.add(vector * lanes));
                }
                prefetch(*ahead, 1);
                for (sums, start) in sums.iter_mut().zip(starts) {
                    let element = Vector::splat(simd, start.add(column).read());
                    for (sum, factor) in sums.iter_mut().zip(factors) {
                        *sum = factor.mul_add(element, *sum);
                    }
                }
                (panel, *ahead) = (panel.add(self.pitch), ahead.wrapping_add(*step));
            }
            let targets = std::array::from_fn(|row| targets[row.min(targets.len() - 1)]);
            if self.adds {
                sums = add_rows(simd, sums, (self.output.0, targets), self.last_lanes);
            }
            let sums = self.head.apply(simd, sums, targets, self.last_lanes);
            for_each_vector!(ROWS, VECTORS, |row, vector| {
                let count = if vector + 1 == VECTORS { self.last_lanes } else { lanes };
                sums[row][vector].store_first(self.output.0.add(targets[row] + vector * lanes), count)
            });
        }
    }
}
