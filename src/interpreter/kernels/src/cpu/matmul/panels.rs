//! Products with weights that are stored only as panels: `[panels, k, width]`, where the last is padded with zeros.
//!
//! Each thread reads its panels once, from start to end, so a product of few rows runs at the speed of memory.

use super::Product;
use crate::cpu::gemm::{Gemm, Matrix, evenly};
use crate::cpu::instruction_set::InstructionSet;
use crate::cpu::parallel::{ThreadPool, chunks, parallel_for, part_count, share};
use crate::cpu::strided::prefetch;
use crate::cpu::workspace::Shared;
use crate::cpu::{Algorithm, KernelError, Pointers};
use crate::{Kernel, MatMul};

/// The most rows of a panel that one call of the micro-kernel reads.
const MAX_DEPTH: usize = 512;
/// The size of the rows of A that are multiplied by each panel in turn, which should stay in the L2 cache.
const BAND_BYTES: usize = 512 << 10;
/// So many columns are finished together, since the epilogue is slow on short rows.
const BLOCK_COLUMNS: usize = 256;

/// The number of columns in a panel on this CPU.
pub fn panel_width() -> usize {
    Gemm::<f32>::new(InstructionSet::best()).width
}

/// Packs a `[k, n]` matrix with these strides.
///
/// # Safety
/// The matrix can be read, and `panels` has room for `k` rows of `n` rounded up to [`panel_width`].
pub unsafe fn pack_panels(
    (start, strides): (*const f32, [isize; 2]),
    [k, n]: [usize; 2],
    panels: *mut f32,
    threads: &dyn ThreadPool,
) {
    let (gemm, start, panels) = (Gemm::<f32>::new(InstructionSet::best()), Shared(start.cast_mut()), Shared(panels));
    parallel_for(threads, n.div_ceil(gemm.width), k * gemm.width * 500, &|numbers| {
        for (front, depth) in chunks(0..k, 64) {
            for (left, width) in chunks(numbers.start * gemm.width..n.min(numbers.end * gemm.width), gemm.width) {
                let block = Matrix { start: start.at(0), strides }.starting_at(front, left);
                gemm.pack_panel(block, depth, width, panels.at(left * k + front * gemm.width));
            }
        }
    });
}

pub(super) struct PanelProduct {
    product: Product,
    gemm: Gemm<f32>,
}

impl PanelProduct {
    pub fn new(set: InstructionSet, product: Product) -> Self {
        Self { product, gemm: Gemm::<f32>::new(set) }
    }
}

impl Algorithm for PanelProduct {
    unsafe fn run(&self, _: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        let (gemm, MatMul { m, n, k, strides: [strides, _], .. }) = (&self.gemm, self.product.shapes);
        // Reading a panel from memory takes about as long as eight rows of sums.
        let time = gemm.time(((m + 8) * n.next_multiple_of(gemm.lanes)).saturating_mul(k));
        let (wanted, panel_count) = (part_count(threads, time), n.div_ceil(gemm.width));
        let band = evenly(m, (BAND_BYTES / (4 * k)).max(8 * gemm.height));
        let across = wanted.div_ceil(m / band).min(panel_count);
        let down = m.div_ceil(band).max((wanted / across).min(m.div_ceil(4 * gemm.height)));
        let depth = evenly(k, MAX_DEPTH);
        parallel_for(threads, down * across, time / (down * across), &|parts| {
            let (a, b) = (Matrix { start: pointers.input(0).cast::<f32>(), strides }, pointers.input(1).cast::<f32>());
            let output = pointers.output_at(0).cast::<f32>();
            for part in parts {
                let (rows, columns) =
                    (share(part / across, down, m, gemm.height), share(part % across, across, n, gemm.width));
                let tiles = rows.len().div_ceil(gemm.height);
                for (first, count) in chunks(columns, BLOCK_COLUMNS).filter(|_| tiles > 0) {
                    for (left, width) in chunks(first..first + count, gemm.width) {
                        for (front, depth) in chunks(0..k, depth) {
                            let panel = b.add(left * k + front * gemm.width);
                            // While this part of the panel is reused from the cache, the next one is fetched.
                            let bytes = 4 * depth * gemm.width;
                            let mut ahead = chunks(bytes..2 * bytes, (bytes / tiles).next_multiple_of(64).max(64));
                            for (row, height) in chunks(rows.clone(), gemm.height) {
                                if let Some((offset, size)) = ahead.next().filter(|_| tiles > 2) {
                                    prefetch(panel.cast::<u8>().wrapping_add(offset), size);
                                }
                                let tile = (output.add(row * n + left), n);
                                gemm.tile(a.starting_at(row, front), panel, tile, [height, width, depth], front > 0);
                            }
                        }
                    }
                    self.product.finish(&pointers, 0, [rows.clone(), first..first + count]);
                }
            }
        });
        Ok(())
    }
}
