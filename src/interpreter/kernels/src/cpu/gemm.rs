//! The inner loops of a cache-blocked GEMM in the style of GotoBLAS and BLIS, with the `gemm` crate's micro-kernels.
//!
//! A *tile* is the `[height, width]` part of the output that a micro-kernel keeps in registers. A *panel* is a row-major
//! `[depth, width]` copy of part of B. The outer loops are ours, because the crate's allocate on each call and abort if
//! that fails, probe the cache sizes under a lock, and choose the order of sums by the shape, so that the number of
//! threads would change the result. Here the order of an element's sum depends only on `k`.

use super::instruction_set::InstructionSet;
use super::number::Number;
use super::parallel::{Picoseconds, chunks};
use super::strided::{Plane, pack};
use crate::Axis;
use gemm_common::microkernel::MicroKernelFn;

/// The most that one panel takes.
pub(super) const PANEL_BYTES: usize = 32 << 10;
/// The size of the panels that are used together, which should stay in the L1 cache.
const GROUP_BYTES: usize = 24 << 10;
/// The size of the block of A that is multiplied by each panel, which should stay in the L2 cache.
const BAND_BYTES: usize = 256 << 10;
/// The most rows in a panel. With 16 floats in each, it about fills `GROUP_BYTES`.
const MAX_DEPTH: usize = 400;

/// A matrix in memory, with its strides from row to row and from column to column.
#[derive(Clone, Copy)]
pub(super) struct Matrix<T> {
    pub start: *const T,
    pub strides: [isize; 2],
}

impl<T> Matrix<T> {
    pub fn row_major(start: *const T, pitch: usize) -> Self {
        Self { start, strides: [pitch as isize, 1] }
    }

    pub fn transposed(self) -> Self {
        Self { strides: [self.strides[1], self.strides[0]], ..self }
    }

    #[inline(always)]
    pub fn at(&self, row: usize, column: usize) -> *const T {
        self.start.wrapping_offset(row as isize * self.strides[0] + column as isize * self.strides[1])
    }

    /// The part that starts at this element.
    #[inline(always)]
    pub fn starting_at(&self, row: usize, column: usize) -> Self {
        Self { start: self.at(row, column), strides: self.strides }
    }

    pub fn plane(&self, rows: usize, columns: usize) -> Plane {
        let [down, across] = self.strides;
        Plane { rows: Axis { extent: rows, stride: down }, columns: Axis { extent: columns, stride: across } }
    }
}

/// The layout of a whole `[k, n]` matrix B as panels: all those of its first `depth` rows, then of the next, and so on.
#[derive(Clone, Copy)]
pub(super) struct Panels {
    k: usize,
    /// `n`, padded to whole panels.
    columns: usize,
    pub depth: usize,
    width: usize,
}

impl Panels {
    /// The number of elements.
    pub fn count(&self) -> usize {
        self.k * self.columns
    }

    /// Where an element is. The rest of its row in its panel follows it.
    #[inline(always)]
    pub fn offset(&self, row: usize, column: usize) -> usize {
        let (front, left) = (row / self.depth * self.depth, column & !(self.width - 1));
        front * self.columns + left * self.depth.min(self.k - front) + (row - front) * self.width + column - left
    }
}

/// The micro-kernels for one type.
#[derive(Clone, Copy)]
pub(super) struct Gemm<T: 'static> {
    /// The micro-kernel for a tile of `v` vectors by `r` rows is at `(v - 1) * height + r - 1`.
    micro_kernels: &'static [MicroKernelFn<T>],
    /// The elements of a vector.
    pub lanes: usize,
    /// The rows and columns of a whole tile: BLIS's MR and NR.
    pub height: usize,
    pub width: usize,
}

macro_rules! constructor {
    ($t:ident, $source:ident) => {
        impl Gemm<$t> {
            pub fn new(set: InstructionSet) -> Self {
                use $source::microkernel as sets;
                match set {
                    #[cfg(target_arch = "x86_64")]
                    InstructionSet::Avx512 => Self::with(&sets::avx512f::$t::UKR, 64),
                    #[cfg(target_arch = "x86_64")]
                    InstructionSet::Avx2 => Self::with(&sets::fma::$t::UKR, 32),
                    #[cfg(target_arch = "aarch64")]
                    InstructionSet::Baseline => Self::with(&sets::neon::$t::UKR, 16),
                    #[cfg(not(target_arch = "aarch64"))]
                    InstructionSet::Baseline => Self::with(&sets::scalar::$t::UKR, size_of::<$t>()),
                }
            }
        }
    };
}
constructor!(f32, gemm_f32);
constructor!(f64, gemm_f64);

impl<T: Number> Gemm<T> {
    pub fn with<const HEIGHT: usize>(table: &'static [[MicroKernelFn<T>; HEIGHT]], vector_bytes: usize) -> Self {
        let lanes = vector_bytes / size_of::<T>();
        let width = lanes * table.len();
        assert!(width.is_power_of_two());
        Self { micro_kernels: table.as_flattened(), lanes, height: HEIGHT, width }
    }

    /// How long so many multiply-adds take.
    pub fn time(&self, operations: usize) -> Picoseconds {
        operations.saturating_mul(200) / self.lanes
    }

    pub fn panels(&self, k: usize, n: usize) -> Panels {
        let depth = evenly(k.max(1), (PANEL_BYTES / (self.width * size_of::<T>())).min(MAX_DEPTH));
        Panels { k, columns: n.next_multiple_of(self.width), depth, width: self.width }
    }

    /// The block size along `n` (NC) for panels of this depth (KC).
    pub fn group(&self, depth: usize) -> usize {
        (GROUP_BYTES / (depth * self.width * size_of::<T>())).max(1) * self.width
    }

    /// The block size along `m` (MC).
    pub fn band(&self, m: usize, depth: usize) -> usize {
        evenly(m, BAND_BYTES / (depth * size_of::<T>())).next_multiple_of(self.height)
    }

    /// Packs a `[k, n]` matrix, which may have fewer rows than `panels` has room for.
    pub unsafe fn pack(&self, b: Matrix<T>, [k, n]: [usize; 2], panels: &Panels, target: *mut T) {
        for (front, depth) in chunks(0..k, panels.depth) {
            for (left, width) in chunks(0..n, self.width) {
                self.pack_panel(b.starting_at(front, left), depth, width, target.add(panels.offset(front, left)));
            }
        }
    }

    /// Packs the first `[depth, width]` of B into a panel, padded with zeroes.
    pub unsafe fn pack_panel(&self, b: Matrix<T>, depth: usize, width: usize, panel: *mut T) {
        if width < self.width {
            // The micro-kernel reads whole vectors, and leftover bits could be subnormal numbers, which are slow.
            panel.write_bytes(0, depth * self.width);
        }
        if width == self.width && b.strides[1] == 1 {
            let rows = |bytes: usize| {
                for row in 0..depth {
                    panel.cast::<u8>().add(row * bytes).copy_from_nonoverlapping(b.at(row, 0).cast(), bytes);
                }
            };
            // With a constant size, the compiler inlines the `memcpy`.
            return match width * size_of::<T>() {
                64 => rows(64),
                256 => rows(256),
                bytes => rows(bytes),
            };
        }
        pack(b.plane(depth, width), b.start, panel, self.width);
    }

    /// Multiplies `[m, k]` of A by the first `[k, n]` of a packed B. It stores the product in rows that are `pitch`
    /// apart, or with `adds` adds it to them.
    pub unsafe fn multiply(
        &self,
        a: Matrix<T>,
        (packed, panels): (*const T, &Panels),
        (output, pitch): (*mut T, usize),
        [m, n, k]: [usize; 3],
        adds: bool,
    ) {
        let (band, group) = (self.band(m, panels.depth), self.group(panels.depth));
        for (front, depth) in chunks(0..k, panels.depth) {
            let (block, rows) = (packed.add(front * panels.columns), panels.depth.min(panels.k - front));
            for (top, band) in chunks(0..m, band) {
                for (left, group) in chunks(0..n, group) {
                    for (row, height) in chunks(top..top + band, self.height) {
                        let a = a.starting_at(row, front);
                        for (column, width) in chunks(left..left + group, self.width) {
                            let tile = (output.add(row * pitch + column), pitch);
                            self.tile(a, block.add(column * rows), tile, [height, width, depth], adds || front > 0);
                        }
                    }
                }
            }
        }
    }

    /// Multiplies the first rows of `a` by a panel, and stores the tile, or with `adds` accumulates it.
    #[inline(always)]
    pub unsafe fn tile(
        &self,
        a: Matrix<T>,
        panel: *const T,
        (output, pitch): (*mut T, usize),
        [height, width, depth]: [usize; 3],
        adds: bool,
    ) {
        let vectors = (width - 1) >> self.lanes.trailing_zeros();
        let micro_kernel = self.micro_kernels[vectors * self.height + height - 1];
        let [down, across] = a.strides;
        // The crate's matrices are column-major, so to it this is the transposed product, with nothing conjugated.
        #[rustfmt::skip]
        micro_kernel(
            width, height, depth, output, panel, a.start, pitch as isize, 1, self.width as isize, across, down,
            T::ONE, T::ONE, adds.into(), false, false, false, std::ptr::null(),
        );
    }
}

/// The size of the equal blocks that cover `count`, with none above `limit`.
pub(super) fn evenly(count: usize, limit: usize) -> usize {
    count.div_ceil(count.div_ceil(limit))
}
