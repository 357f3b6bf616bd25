//! Products with weights that are stored only as panels: `[panels, k, width]`, where the last is padded with zeros.
//!
//! Each thread reads its panels once, from start to end, so a product of few rows runs at the speed of memory.

use crate::cpu::gemm::{Matrix, evenly};
use crate::cpu::implicit_gemm::{Implicit, ImplicitGemm, Panel, Store};
use crate::cpu::instruction_set::InstructionSet;
use crate::cpu::parallel::{ThreadPool, chunks, parallel_for, part_count, share};
use crate::cpu::strided::pack;
use crate::cpu::workspace::Shared;
use crate::cpu::{Algorithm, KernelError, Pointers};
use crate::{Kernel, MatMul};

/// The size of the rows of A that are multiplied by each panel in turn, which should stay in the L2 cache.
const BAND_BYTES: usize = 384 << 10;
/// Bands are multiples of this many rows, which are whole tiles.
const TILE_ROWS: usize = 6;
/// The bounds on the rows of a band. With fewer, reading the panels again for each would be the bottleneck.
const BAND_ROWS: [usize; 2] = [8 * TILE_ROWS, 42 * TILE_ROWS];
/// So many columns are finished together, since the epilogue is slow on short rows.
const BLOCK_COLUMNS: usize = 512;

fn widest(set: InstructionSet) -> ImplicitGemm {
    ImplicitGemm::new(set, BLOCK_COLUMNS)
}

/// The number of columns in a panel on this CPU.
pub fn panel_width() -> usize {
    widest(InstructionSet::best()).width
}

/// Packs `[taps, k, n]` with these strides, as a matrix of `taps * k` rows. Only a convolution has several taps.
///
/// # Safety
/// The elements can be read, and `panels` has room for those rows, with `n` rounded up to [`panel_width`].
pub unsafe fn pack_panels(
    (start, [between_taps, strides @ ..]): (*const f32, [isize; 3]),
    [taps, k, n]: [usize; 3],
    panels: *mut f32,
    threads: &dyn ThreadPool,
) {
    let (width, start, panels, rows) = (panel_width(), Shared(start.cast_mut()), Shared(panels), taps * k);
    panels.at(n / width * width * rows).write_bytes(0, if n.is_multiple_of(width) { 0 } else { rows * width });
    parallel_for(threads, n.div_ceil(width), rows * width * 500, &|numbers| {
        // A few rows at a time, so that the taps share the lines that the first one brings into the cache.
        for (front, depth) in chunks(0..k, if taps > 1 { 16 } else { 64 }) {
            for (left, columns) in chunks(numbers.start * width..n.min(numbers.end * width), width) {
                for tap in 0..taps {
                    let matrix = Matrix { start: start.at(0).wrapping_offset(tap as isize * between_taps), strides };
                    let (block, target) = (matrix.starting_at(front, left), left * rows + (tap * k + front) * width);
                    pack(block.plane(depth, columns), block.start, panels.at(target), width);
                }
            }
        }
    });
}

pub(super) struct PanelProduct {
    shapes: MatMul,
    gemm: ImplicitGemm,
    /// The offsets of A's columns, and of a band's rows in A and in the output.
    columns: Vec<usize>,
    rows: [Vec<usize>; 2],
}

impl PanelProduct {
    pub fn new(set: InstructionSet, shapes: MatMul) -> Self {
        let MatMul { m, n, k, strides: [[down, across], _], .. } = shapes;
        assert!(down >= 0 && across >= 0);
        let offsets = |count: usize, step: usize| (0..count).map(|index| index * step).collect();
        let band = evenly(m, (BAND_BYTES / (4 * k)).clamp(BAND_ROWS[0], BAND_ROWS[1])).next_multiple_of(TILE_ROWS);
        let rows = [offsets(band, down as usize), offsets(band, n)];
        Self { shapes, gemm: widest(set), columns: offsets(k, across as usize), rows }
    }
}

impl Algorithm for PanelProduct {
    unsafe fn run(&self, _: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        let (MatMul { m, n, k, strides: [[pitch, _], _], .. }, width) = (self.shapes, self.gemm.width);
        let (head, pointers) = pointers.split_epilogue();
        // Reading a panel from memory takes about as long as 24 rows of sums.
        let time = self.gemm.time((m + 24).saturating_mul(k)).saturating_mul(n) / BLOCK_COLUMNS;
        let (wanted, bands) = (part_count(threads, time), m.div_ceil(self.rows[0].len()));
        let across = (4 * wanted).div_ceil(bands).min(n.div_ceil(width)).min(wanted);
        let down = bands.max((wanted / across).min(m.div_ceil(4 * TILE_ROWS)));
        // Neighbouring parts share their columns, so each thread reads only its share of the weights.
        parallel_for(threads, across * down, time / (across * down), &|parts| {
            for part in parts {
                let (rows, columns) = (share(part % down, down, m, TILE_ROWS), share(part / down, across, n, width));
                let start = pointers.input(0).cast::<f32>().wrapping_add(rows.start * pitch as usize);
                let [sources, targets] = self.rows.each_ref().map(|offsets| &offsets[..rows.len()]);
                let a = Implicit { start, rows: sources, columns: &self.columns };
                for (first, count) in chunks(columns, BLOCK_COLUMNS) {
                    for (left, width) in chunks(first..first + count, width) {
                        let panel = Panel::of_weights(pointers.input(1).cast::<f32>().add(left * k), width);
                        let output = pointers.output_at(0).cast::<f32>().add(rows.start * n + left);
                        let store = Store { adds: false, head: head.shifted(left).below(rows.start * n) };
                        self.gemm.multiply(a, panel, (output, targets), store);
                    }
                    if let Some(epilogue) = pointers.epilogue {
                        epilogue
                            .apply(&pointers, &mut rows.clone().map(|row| row * n + first..row * n + first + count));
                    }
                }
            }
        });
        Ok(())
    }
}
