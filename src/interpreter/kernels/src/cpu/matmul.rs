//! Batched matrix multiplication: `[batch, m, k]` by `[batch, k, n]` gives a dense `[batch, m, n]`.
//!
//! Reals use a cache-blocked GEMM in the style of GotoBLAS and BLIS, with the `gemm` crate's micro-kernels. B is packed
//! into panels, and A is read in place. The outer loops are ours, because the crate's allocate on each call and abort
//! if that fails, probe the cache sizes under a lock, and choose the order of sums by the shape, so that the number of
//! threads would change the result. Here the order of an element's sum depends only on `k`.

use super::instruction_set::InstructionSet;
use super::number::{Number, with_type};
use super::parallel::{ThreadPool, chunks, parallel_for, part_count};
use super::strided::{Plane, StackBuffer, pack, prefetch};
use super::{Algorithm, KernelError, Pointers};
use crate::{Axis, Element, Kernel, MatMul};
use gemm_common::microkernel::MicroKernelFn;
use std::marker::PhantomData;
use std::ops::Range;

/// The size of the buffer for packed B. A *panel* is a row-major `[depth, width]` copy of part of B.
const PANEL_BYTES: usize = 32 << 10;
/// How much of that is used where possible, so that the panels stay in the L1 cache.
const CACHED_PANEL_BYTES: usize = 24 << 10;
/// The size of the block of A that is multiplied by each panel, which should stay in the L2 cache.
const BAND_BYTES: usize = 256 << 10;
/// The most rows in a panel. With 16 floats in each, it about fills `CACHED_PANEL_BYTES`.
const MAX_DEPTH: usize = 400;

pub(super) fn algorithm(set: InstructionSet, element: Element, shapes: MatMul) -> Box<dyn Algorithm> {
    macro_rules! tiled {
        ($set:ident, $bytes:expr) => {
            match element {
                Element::F32 => return BlockedMatMul::algorithm(shapes, &gemm_f32::microkernel::$set::f32::UKR, $bytes),
                Element::F64 => return BlockedMatMul::algorithm(shapes, &gemm_f64::microkernel::$set::f64::UKR, $bytes),
                _ => {}
            }
        };
    }
    match set {
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx512 => tiled!(avx512f, 64),
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx2 => tiled!(fma, 32),
        #[cfg(target_arch = "aarch64")]
        InstructionSet::Baseline => tiled!(neon, 16),
        #[cfg(not(target_arch = "aarch64"))]
        InstructionSet::Baseline => tiled!(scalar, element.size()),
    }
    with_type!(number element, T => Box::new(NaiveMatMul::<T>(shapes, PhantomData)))
}

#[derive(Clone, Copy)]
struct Matrix<T> {
    start: *const T,
    strides: [isize; 2],
}

impl<T> Matrix<T> {
    /// A and B for one index of the batch.
    unsafe fn pair(kernel: &Kernel, shapes: &MatMul, pointers: &Pointers, number: usize) -> [Self; 2] {
        [0, 1].map(|input| Self {
            start: pointers.input(input).cast::<T>().offset(kernel.inputs[input].view.offset(number)),
            strides: shapes.strides[input],
        })
    }

    fn at(&self, row: usize, column: usize) -> *const T {
        self.start.wrapping_offset(row as isize * self.strides[0] + column as isize * self.strides[1])
    }
}

/// The plain triple loop, in i-k-j order, for integers and complex numbers.
struct NaiveMatMul<T>(MatMul, PhantomData<T>);

impl<T: Number> Algorithm for NaiveMatMul<T> {
    unsafe fn run(&self, kernel: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        let MatMul { batch, m, n, k, .. } = self.0;
        parallel_for(threads, batch * m, n.saturating_mul(k).saturating_mul(500), &|rows| {
            for row in rows {
                let [a, b] = Matrix::<T>::pair(kernel, &self.0, &pointers, row / m);
                let output = pointers.output_at(0).cast::<T>().add(row * n);
                (0..n).for_each(|column| output.add(column).write(T::ZERO));
                let sums = std::slice::from_raw_parts_mut(output, n);
                for depth in 0..k {
                    let factor = a.at(row % m, depth).read();
                    for (column, sum) in sums.iter_mut().enumerate() {
                        *sum = sum.plus(factor.times(b.at(depth, column).read()));
                    }
                }
            }
        });
        Ok(())
    }
}

/// The blocked GEMM, for reals. A *tile* is the `[height, width]` part of the output that a micro-kernel keeps in
/// registers.
struct BlockedMatMul<T: 'static> {
    shapes: MatMul,
    /// The micro-kernel for a tile of `v` vectors by `r` rows is at `(v - 1) * height + r - 1`.
    micro_kernels: &'static [MicroKernelFn<T>],
    /// The elements of a vector.
    lanes: usize,
    /// The rows and columns of a whole tile: BLIS's MR and NR.
    height: usize,
    width: usize,
    /// The block size along `k` (KC): so many terms are summed in registers before they are added to the output.
    depth: usize,
    /// The block size along `n` (NC): so many columns of B are packed at once.
    group: usize,
    /// The block size along `m` (MC): so many rows of A are multiplied by each packed block.
    band: usize,
}

impl<T: Number> BlockedMatMul<T> {
    fn algorithm<const HEIGHT: usize>(
        shapes: MatMul,
        micro_kernels: &'static [[MicroKernelFn<T>; HEIGHT]],
        vector_bytes: usize,
    ) -> Box<dyn Algorithm> {
        let (lanes, row_bytes) = (vector_bytes / size_of::<T>(), vector_bytes * micro_kernels.len());
        let width = lanes * micro_kernels.len();
        let evenly = |count: usize, limit: usize| count.div_ceil(count.div_ceil(limit));
        let depth = evenly(shapes.k, (PANEL_BYTES / row_bytes).min(MAX_DEPTH));
        let group = (CACHED_PANEL_BYTES / (depth * row_bytes)).max(1) * width;
        let band = evenly(shapes.m, BAND_BYTES / (depth * size_of::<T>())).next_multiple_of(HEIGHT);
        let micro_kernels = micro_kernels.as_flattened();
        Box::new(Self { shapes, micro_kernels, lanes, height: HEIGHT, width, depth, group, band })
    }

    /// Computes `output[rows, columns]` for one pair of matrices.
    unsafe fn multiply(&self, [a, b]: [Matrix<T>; 2], output: *mut T, rows: Range<usize>, columns: Range<usize>) {
        let mut panels = StackBuffer::<PANEL_BYTES>::new();
        let panels = panels.start().cast::<T>();
        let MatMul { n, k, .. } = self.shapes;
        for (top, band) in chunks(rows, self.band) {
            let fetches = if b.strides[1] == 1 { self.depth.div_ceil(band.div_ceil(self.height)) } else { 0 };
            let groups = |front| chunks(columns.clone(), self.group).map(move |left| (front, left));
            let mut groups = chunks(0..k, self.depth).flat_map(groups).peekable();
            while let Some(((front, depth), (left, group))) = groups.next() {
                for (column, width) in chunks(0..group, self.width) {
                    self.pack_panel(b, front, depth, left + column, width, panels.add(column * depth));
                }
                // B's rows are too far apart for the hardware prefetcher, so each row of tiles prefetches a few rows of
                // the next block.
                let ((next_front, next_depth), (next_left, next_group)) = groups.peek().copied().unwrap_or_default();
                let mut ahead = (next_front..next_front + next_depth).map(|row| b.at(row, next_left).cast::<u8>());
                for (row, height) in chunks(top..top + band, self.height) {
                    for start in ahead.by_ref().take(fetches) {
                        // A row that starts inside a cache line shares that line with the panel before.
                        prefetch(start.wrapping_add(63), next_group * size_of::<T>());
                    }
                    let a = Matrix { start: a.at(row, front), ..a };
                    for (column, width) in chunks(0..group, self.width) {
                        let (panel, tile) = (panels.add(column * depth), output.add(row * n + left + column));
                        self.tile(a, panel, tile, [height, width, depth], front > 0);
                    }
                }
            }
        }
    }

    /// Multiplies the first rows of `a` by a panel, and stores the tile, or with `adds` accumulates it.
    #[inline(always)]
    unsafe fn tile(
        &self,
        a: Matrix<T>,
        panel: *const T,
        output: *mut T,
        [height, width, depth]: [usize; 3],
        adds: bool,
    ) {
        let vectors = (width - 1) >> self.lanes.trailing_zeros();
        let micro_kernel = self.micro_kernels[vectors * self.height + height - 1];
        let (pitch, panel_pitch, [down, across]) = (self.shapes.n as isize, self.width as isize, a.strides);
        // The crate's matrices are column-major, so to it this is the transposed product, with nothing conjugated.
        #[rustfmt::skip]
        micro_kernel(
            width, height, depth, output, panel, a.start, pitch, 1, panel_pitch, across, down,
            T::ONE, T::ONE, adds.into(), false, false, false, std::ptr::null(),
        );
    }

    /// Packs the `[depth, width]` block of B at row `front` and column `left` into a panel, padded with zeroes.
    unsafe fn pack_panel(&self, b: Matrix<T>, front: usize, depth: usize, left: usize, width: usize, panel: *mut T) {
        if width < self.width {
            // The micro-kernel reads whole vectors, and leftover bits could be subnormal numbers, which are slow.
            panel.write_bytes(0, depth * self.width);
        }
        if width == self.width && b.strides[1] == 1 {
            let (source, bytes) = (b.at(front, left), width * size_of::<T>());
            let rows = |bytes: usize| {
                for row in 0..depth {
                    let source = source.offset(row as isize * b.strides[0]);
                    panel.cast::<u8>().add(row * bytes).copy_from_nonoverlapping(source.cast(), bytes);
                }
            };
            // With a constant size, the compiler inlines the `memcpy`.
            return match bytes {
                64 => rows(64),
                256 => rows(256),
                _ => rows(bytes),
            };
        }
        let plane = Plane {
            rows: Axis { extent: depth, stride: b.strides[0] },
            columns: Axis { extent: width, stride: b.strides[1] },
        };
        pack(plane, b.at(front, left), panel, self.width);
    }
}

impl<T: Number> Algorithm for BlockedMatMul<T> {
    unsafe fn run(&self, kernel: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        let MatMul { batch, m, n, k, .. } = self.shapes;
        // Packing a panel takes about as long as eight rows of sums.
        let time = ((m + 8) * n.next_multiple_of(self.lanes)).saturating_mul(k).saturating_mul(200) / self.lanes;
        let wanted = part_count(threads, time.saturating_mul(batch)).div_ceil(batch);
        // Parts that share columns each pack them, so the rows are split only if there are too few columns.
        let (panels, tiles) = (n.div_ceil(self.width), m.div_ceil(self.height));
        let across = wanted.min(panels);
        let down = (wanted / across).min(tiles.div_ceil(4));
        let cut = |part: usize, parts: usize, units: usize, unit: usize, end: usize| {
            units * part / parts * unit..(units * (part + 1) / parts * unit).min(end)
        };
        parallel_for(threads, batch * down * across, time.div_ceil(down * across), &|parts| {
            for part in parts {
                let (number, part) = (part / (down * across), part % (down * across));
                let matrices = Matrix::pair(kernel, &self.shapes, &pointers, number);
                let rows = cut(part / across, down, tiles, self.height, m);
                let columns = cut(part % across, across, panels, self.width, n);
                self.multiply(matrices, pointers.output_at(0).cast::<T>().add(number * m * n), rows, columns);
            }
        });
        Ok(())
    }
}
