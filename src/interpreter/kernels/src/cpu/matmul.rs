//! Matrix products.
//!
//! Reals use the `gemm` crate's micro-kernels under loops of our own. Its own loops allocate on each call and abort
//! if they cannot, probe the caches under a lock, and choose the order of sums by the shape, so that cutting a
//! product among threads would change its bits. Here an element's sum depends on `k` alone.

use super::instruction_set::InstructionSet;
use super::number::{Number, with_type};
use super::strided::{Buffer, Plane, pack, prefetch};
use super::team::{Team, parts, pieces, share};
use super::{Failure, Memory, Plan};
use crate::{Axis, Element, Kernel, Product};
use gemm_common::microkernel::MicroKernelFn;
use std::marker::PhantomData;
use std::ops::Range;

/// Room for *panels*: copies of as many columns of the second matrix as a tile has, row after row.
const PANEL_BYTES: usize = 32 << 10;
/// How much of that is used where possible, so that the panels stay in the first-level cache.
const CACHED_PANEL_BYTES: usize = 24 << 10;
/// How much of the first matrix passes each panel, and so should stay in the second-level cache.
const BAND_BYTES: usize = 256 << 10;
/// The most rows in a panel. With 16 floats in each, it about fills the cached room.
const MAX_DEPTH: usize = 400;

pub(super) fn plan(set: InstructionSet, element: Element, product: Product) -> Box<dyn Plan> {
    macro_rules! tiled {
        ($set:ident, $bytes:expr) => {
            match element {
                Element::F32 => return Tiled::plan(product, &gemm_f32::microkernel::$set::f32::UKR, $bytes),
                Element::F64 => return Tiled::plan(product, &gemm_f64::microkernel::$set::f64::UKR, $bytes),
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
    with_type!(number element, T => Box::new(Plain::<T>(product, PhantomData)))
}

#[derive(Clone, Copy)]
struct Matrix<T> {
    start: *const T,
    strides: [isize; 2],
}

impl<T> Matrix<T> {
    /// The two that one product of the batch multiplies.
    unsafe fn pair(kernel: &Kernel, product: &Product, memory: &Memory, number: usize) -> [Self; 2] {
        [0, 1].map(|input| Self {
            start: memory.input(input).cast::<T>().offset(kernel.inputs[input].view.offset(number)),
            strides: product.strides[input],
        })
    }

    fn at(&self, row: usize, column: usize) -> *const T {
        self.start.wrapping_offset(row as isize * self.strides[0] + column as isize * self.strides[1])
    }
}

/// Integers and complex numbers, a row of the output at a time.
struct Plain<T>(Product, PhantomData<T>);

impl<T: Number> Plan for Plain<T> {
    unsafe fn run(&self, kernel: &Kernel, memory: Memory, team: &dyn Team) -> Result<(), Failure> {
        let Product { batch, m, n, k, .. } = self.0;
        share(team, batch * m, n.saturating_mul(k).saturating_mul(500), &|rows| {
            for row in rows {
                let [a, b] = Matrix::<T>::pair(kernel, &self.0, &memory, row / m);
                let output = memory.output_at(0).cast::<T>().add(row * n);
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

/// Reals, in *tiles* of the output that a micro-kernel holds in registers.
struct Tiled<T: 'static> {
    product: Product,
    /// By the vectors across a tile and then by its rows, each less one.
    micro_kernels: &'static [MicroKernelFn<T>],
    /// The elements of a vector.
    lanes: usize,
    /// The rows and columns of a whole tile.
    height: usize,
    width: usize,
    /// The terms that are summed in registers before they are added to the output.
    depth: usize,
    /// The columns that are copied at once.
    group: usize,
    /// The rows that pass them.
    band: usize,
}

impl<T: Number> Tiled<T> {
    fn plan<const HEIGHT: usize>(
        product: Product,
        micro_kernels: &'static [[MicroKernelFn<T>; HEIGHT]],
        vector_bytes: usize,
    ) -> Box<dyn Plan> {
        let (lanes, row_bytes) = (vector_bytes / size_of::<T>(), vector_bytes * micro_kernels.len());
        let width = lanes * micro_kernels.len();
        let evenly = |count: usize, most: usize| count.div_ceil(count.div_ceil(most));
        let depth = evenly(product.k, (PANEL_BYTES / row_bytes).min(MAX_DEPTH));
        let group = (CACHED_PANEL_BYTES / (depth * row_bytes)).max(1) * width;
        let band = evenly(product.m, BAND_BYTES / (depth * size_of::<T>())).next_multiple_of(HEIGHT);
        let micro_kernels = micro_kernels.as_flattened();
        Box::new(Self { product, micro_kernels, lanes, height: HEIGHT, width, depth, group, band })
    }

    /// Computes a rectangle of one product.
    unsafe fn multiply(&self, [a, b]: [Matrix<T>; 2], output: *mut T, rows: Range<usize>, columns: Range<usize>) {
        let mut panels = Buffer::<PANEL_BYTES>::new();
        let panels = panels.start().cast::<T>();
        let Product { n, k, .. } = self.product;
        for (top, band) in pieces(rows, self.band) {
            let fetches = if b.strides[1] == 1 { self.depth.div_ceil(band.div_ceil(self.height)) } else { 0 };
            let groups = |front| pieces(columns.clone(), self.group).map(move |left| (front, left));
            let mut groups = pieces(0..k, self.depth).flat_map(groups).peekable();
            while let Some(((front, depth), (left, group))) = groups.next() {
                for (column, width) in pieces(0..group, self.width) {
                    self.copy_panel(b, front, depth, left + column, width, panels.add(column * depth));
                }
                // A panel's rows lie too far apart for the CPU to foresee, so each tile fetches a few of the next's.
                let ((next_front, next_depth), (next_left, next_group)) = groups.peek().copied().unwrap_or_default();
                let mut ahead = (next_front..next_front + next_depth).map(|row| b.at(row, next_left).cast::<u8>());
                for (row, height) in pieces(top..top + band, self.height) {
                    for start in ahead.by_ref().take(fetches) {
                        // A row that starts inside a cache line shares that line with the panel before.
                        prefetch(start.wrapping_add(63), next_group * size_of::<T>());
                    }
                    let a = Matrix { start: a.at(row, front), ..a };
                    for (column, width) in pieces(0..group, self.width) {
                        let (panel, tile) = (panels.add(column * depth), output.add(row * n + left + column));
                        self.tile(a, panel, tile, [height, width, depth], front > 0);
                    }
                }
            }
        }
    }

    /// Multiplies the first rows of `a` by a panel, and writes the result to the output or `adds` it.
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
        let (pitch, panel_pitch, [down, across]) = (self.product.n as isize, self.width as isize, a.strides);
        // The crate's matrices are column-major, so to it this is the transposed product, with nothing conjugated.
        #[rustfmt::skip]
        micro_kernel(
            width, height, depth, output, panel, a.start, pitch, 1, panel_pitch, across, down,
            T::ONE, T::ONE, adds.into(), false, false, false, std::ptr::null(),
        );
    }

    unsafe fn copy_panel(&self, b: Matrix<T>, front: usize, depth: usize, left: usize, width: usize, panel: *mut T) {
        if width < self.width {
            // Whole vectors are read, and stray bits could be slow subnormal numbers.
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
            // A size that the compiler knows needs no call.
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

impl<T: Number> Plan for Tiled<T> {
    unsafe fn run(&self, kernel: &Kernel, memory: Memory, team: &dyn Team) -> Result<(), Failure> {
        let Product { batch, m, n, k, .. } = self.product;
        // Copying a panel takes about as long as eight rows of sums.
        let time = ((m + 8) * n.next_multiple_of(self.lanes)).saturating_mul(k).saturating_mul(200) / self.lanes;
        let wanted = parts(team, time.saturating_mul(batch)).div_ceil(batch);
        // Parts that share columns each copy them, so rows are cut only where columns are too few.
        let (panels, tiles) = (n.div_ceil(self.width), m.div_ceil(self.height));
        let across = wanted.min(panels);
        let down = (wanted / across).min(tiles.div_ceil(4));
        let cut = |part: usize, parts: usize, units: usize, unit: usize, end: usize| {
            units * part / parts * unit..(units * (part + 1) / parts * unit).min(end)
        };
        share(team, batch * down * across, time.div_ceil(down * across), &|parts| {
            for part in parts {
                let (number, part) = (part / (down * across), part % (down * across));
                let matrices = Matrix::pair(kernel, &self.product, &memory, number);
                let rows = cut(part / across, down, tiles, self.height, m);
                let columns = cut(part % across, across, panels, self.width, n);
                self.multiply(matrices, memory.output_at(0).cast::<T>().add(number * m * n), rows, columns);
            }
        });
        Ok(())
    }
}
