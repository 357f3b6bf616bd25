//! The product of an [`Implicit`] matrix and a packed one.

use super::blocks::Implicit;
use crate::cpu::gemm::evenly;
use crate::cpu::instruction_set::InstructionSet;
use crate::cpu::parallel::{Picoseconds, chunks};
use crate::cpu::simd::{self, Simd, Vector, with_simd};

/// So much of a panel is used at a time, and should stay in the L1 cache.
const PANEL_BYTES: usize = 24 << 10;
/// The most terms that are summed in registers.
const MAX_DEPTH: usize = 400;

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

    /// Multiplies `a` by the `columns` of one panel. Each row of the product is stored at its offset in `output`, or with
    /// `adds` is added to what is there.
    pub unsafe fn multiply(&self, a: Implicit, panel: (*const f32, usize), output: (*mut f32, &[usize]), adds: bool) {
        let depth = evenly(a.columns.len().max(1), (PANEL_BYTES / (4 * self.width)).min(MAX_DEPTH));
        for (front, depth) in chunks(0..a.columns.len().max(1), depth) {
            let product = Product {
                a: Implicit { columns: &a.columns[front..a.columns.len().min(front + depth)], ..a },
                panel: panel.0.add(front * self.width),
                pitch: self.width,
                last_lanes: (panel.1 - 1) % self.lanes + 1,
                output,
                adds: adds || front > 0,
            };
            with_simd!(self.set, simd => match (panel.1.div_ceil(self.lanes), max_vectors(simd)) {
                (1, _) => product.tiles::<_, 8, 1>(simd),
                (_, 2) => product.tiles::<_, 6, 2>(simd),
                (2, _) => product.tiles::<_, 8, 2>(simd),
                (3, _) => product.tiles::<_, 8, 3>(simd),
                _ => product.tiles::<_, 6, 4>(simd),
            });
        }
    }
}

struct Product<'a> {
    a: Implicit<'a>,
    panel: *const f32,
    pitch: usize,
    /// The columns in a tile's last vector.
    last_lanes: usize,
    output: (*mut f32, &'a [usize]),
    adds: bool,
}

impl Product<'_> {
    /// The micro-kernel. A last tile that is too short repeats a row, and does not store it.
    #[inline(always)]
    unsafe fn tiles<S: Simd, const ROWS: usize, const VECTORS: usize>(&self, simd: S) {
        let (zero, lanes) = (Vector::splat(simd, 0.0), S::F32_LANES);
        for (rows, targets) in self.a.rows.chunks(ROWS).zip(self.output.1.chunks(ROWS)) {
            // If the compiler saw that the rows have one base, it would add the offsets in the inner loop.
            let starts: [_; ROWS] = std::hint::black_box(std::array::from_fn(|row| {
                self.a.start.wrapping_add(rows[row.min(rows.len() - 1)])
            }));
            let (mut sums, mut panel) = ([[zero; VECTORS]; ROWS], self.panel);
            for &column in self.a.columns {
                let mut factors = [zero; VECTORS];
                for (vector, factor) in factors.iter_mut().enumerate() {
                    *factor = Vector::load(simd, panel.add(vector * lanes));
                }
                for (sums, start) in sums.iter_mut().zip(starts) {
                    let element = Vector::splat(simd, start.add(column).read());
                    for (sum, factor) in sums.iter_mut().zip(factors) {
                        *sum = factor.mul_add(element, *sum);
                    }
                }
                panel = panel.add(self.pitch);
            }
            macro_rules! store {
                ($($row:literal)+) => {$(
                    if $row < ROWS && let Some(&target) = targets.get($row) {
                        for (vector, sum) in sums[$row % ROWS].into_iter().enumerate() {
                            let target = self.output.0.add(target + vector * lanes);
                            let lanes = if vector + 1 == VECTORS { self.last_lanes } else { lanes };
                            if self.adds { sum.add_to(target, lanes) } else { sum.store_first(target, lanes) }
                        }
                    }
                )+};
            }
            // Constant indices keep the sums in registers.
            store!(0 1 2 3 4 5 6 7);
        }
    }
}
