//! The gradient of a convolution's weights, which is a sum over all the pixels.
//!
//! The pixels are cut into *splits*, whose number depends only on the shapes, so that threads never change the order of
//! a sum. Each split has partial sums of its own, as `[channel and tap, filter]`. Large weights have few splits, and the
//! threads then divide the sums too.

use super::blocks::Blocks;
use super::convolution::Channels;
use super::depthwise;
use super::stencil::{Stencil, Tap};
use super::winograd::Winograd;
use crate::cpu::gemm::{Matrix, evenly};
use crate::cpu::implicit_gemm::{Implicit, ImplicitGemm, Panel, Store};
use crate::cpu::instruction_set::InstructionSet;
use crate::cpu::parallel::{Picoseconds, ThreadPool, chunks, parallel_for, share};
use crate::cpu::strided::pack;
use crate::cpu::workspace::{Shared, Workspace, bytes_for};
use crate::cpu::{Algorithm, KernelError, Pointers};
use crate::{Convolution, Kernel, Strided};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const MAX_SPLITS: usize = 16;
/// The most that all the partial sums take, unless there is only one split.
const PARTIAL_BYTES: usize = 4 << 20;
/// The least pixels in a split, and the least time.
const SPLIT_PIXELS: usize = 1536;
const SPLIT_TIME: Picoseconds = 50_000_000;
/// The filters in a part of Winograd's method. Each part transforms the input again.
const PART_FILTERS: Range<usize> = 64..128;
/// The most pixels in a block.
const BLOCK_PIXELS: usize = 256;

pub(super) fn algorithm(set: InstructionSet, shape: &Convolution, x: &Strided, dy: &Strided) -> Box<dyn Algorithm> {
    let stencil = Stencil::forward(x.shape[0], &shape.axes);
    let channels = Channels::new(shape.groups, [x.shape[1], dy.shape[1]], stencil.tap_count(), false);
    let (winograd, gemm) = (Winograd::if_faster(set, &stencil, channels), ImplicitGemm::new(set, channels.to));
    let (pixels, elements) = (stencil.pixels(), (x.shape[1] * stencil.tap_count()).saturating_mul(stencil.pixels()));
    let blocks = Blocks::new(stencil, [x.shape[1], channels.from, dy.shape[1]], BLOCK_PIXELS);
    let (time, most) = match channels.is_depthwise() {
        true => (elements.saturating_mul(depthwise::TAP_TIME), 8 * pixels / SPLIT_PIXELS),
        false => (gemm.time(elements), pixels / SPLIT_PIXELS),
    };
    let limits = [MAX_SPLITS, PARTIAL_BYTES / (4 * channels.groups * channels.strides[0]), most, time / SPLIT_TIME];
    let splits = 1 << limits.into_iter().fold(usize::MAX, usize::min).max(1).ilog2();
    let filters = (channels.to / (MAX_SPLITS / 2).div_ceil(splits)).clamp(PART_FILTERS.start, PART_FILTERS.end);
    let filters = evenly(channels.to, filters).next_multiple_of(16);
    Box::new(WeightGradient { set, gemm, blocks, channels, winograd, splits, filters, time })
}

struct WeightGradient {
    set: InstructionSet,
    gemm: ImplicitGemm,
    blocks: Blocks,
    channels: Channels,
    winograd: Option<Winograd>,
    splits: usize,
    /// The most filters in a part of Winograd's method.
    filters: usize,
    time: Picoseconds,
}

/// One run's inputs, threads, and memory.
struct Run<'a> {
    pointers: &'a Pointers<'a>,
    threads: &'a dyn ThreadPool,
    partial: &'a Shared<f32>,
    workspace: Workspace,
}

impl WeightGradient {
    /// The rows and columns of one split's sums.
    fn size(&self) -> [usize; 2] {
        [self.blocks.depth(), self.channels.groups * self.channels.to]
    }

    fn bytes_for_each_thread(&self) -> usize {
        if self.channels.is_depthwise() {
            return bytes_for::<Tap>(self.blocks.stencil.tap_count());
        }
        let panel = bytes_for::<f32>(self.blocks.pixels() * self.gemm.width);
        let direct = self.blocks.bytes() + panel + bytes_for::<usize>(self.blocks.depth());
        self.winograd.as_ref().map_or(0, |winograd| winograd.gradient_bytes(self.filters)).max(direct)
    }

    /// Calls `work` for each of `cuts` parts of each split, with the split, the part, `x` and `dy`, and the split's sums.
    unsafe fn for_each_part(
        &self,
        &Run { pointers, threads, partial, workspace }: &Run,
        cuts: usize,
        work: &(dyn Fn([usize; 2], [*const f32; 2], *mut f32, Workspace) + Sync),
    ) {
        let ([rows, filters], sizes) = (self.size(), [self.splits * cuts, self.bytes_for_each_thread()]);
        workspace.for_each_part(threads, sizes, self.time, &|part, workspace| {
            let inputs = [0, 1].map(|input| pointers.input(input).cast());
            work([part / cuts, part % cuts], inputs, partial.at(part / cuts * rows * filters), workspace);
        });
    }

    unsafe fn depthwise(&self, run: &Run) {
        let ([rows, filters], stencil) = (self.size(), &self.blocks.stencil);
        self.for_each_part(run, 1, &|[split, _], inputs, sums, mut workspace| {
            sums.write_bytes(0, rows * filters);
            let pixels = (stencil, share(split, self.splits, stencil.pixels(), 1), workspace.take(0));
            depthwise::add_weight_gradient(self.set, pixels, inputs, (sums, filters));
        });
    }

    /// Returns false if it met an infinity or a NaN.
    unsafe fn by_winograd(&self, winograd: &Winograd, run: &Run) -> bool {
        let (to, is_finite) = (self.channels.to, AtomicBool::new(true));
        self.for_each_part(run, to.div_ceil(self.filters), &|[split, cut], inputs, sums, workspace| {
            let (tiles, first) = (share(split, self.splits, winograd.tiles(), 1), cut * self.filters);
            let filters = [first, self.filters.min(to - first)];
            is_finite.fetch_and(winograd.weight_gradient(tiles, filters, inputs, sums, workspace), Relaxed);
        });
        is_finite.into_inner()
    }

    /// Each block's transposed im2col matrix, times its part of `dy`.
    unsafe fn directly(&self, run: &Run) {
        let (Channels { groups, from, to, .. }, [rows, filters]) = (self.channels, self.size());
        let wanted = if run.threads.size() == 1 { 1 } else { run.threads.size().div_ceil(self.splits) };
        // A part takes some groups if there are enough, and otherwise some rows of each.
        let cuts = if groups >= wanted { [wanted, 1] } else { [1, wanted.min(rows.div_ceil(24))] };
        self.for_each_part(run, cuts[0] * cuts[1], &|[split, cut], [x, dy], sums, mut workspace| {
            let (groups, rows) = (share(cut % cuts[0], cuts[0], groups, 1), share(cut % cuts[1], cuts[1], rows, 24));
            let (panel, offsets) =
                (workspace.take(self.blocks.pixels() * self.gemm.width), workspace.take::<usize>(rows.len()));
            rows.clone().enumerate().for_each(|(number, row)| offsets.add(number).write(row * filters));
            let offsets = std::slice::from_raw_parts(offsets, rows.len());
            for (earlier, block) in share(split, self.splits, self.blocks.count(), 1).enumerate() {
                let (matrix, targets) = self.blocks.get(block, x, &mut { workspace });
                let matrix = Implicit { columns: &matrix.columns[rows.clone()], ..matrix }.transposed();
                for (group, number) in
                    groups.clone().flat_map(|group| (0..self.gemm.panels()).map(move |it| (group, it)))
                {
                    let (first, count) = self.gemm.panel(number);
                    let (first, matrix) = (group * to + first, matrix.shifted(group * from));
                    self.gemm.pack_rows((dy.add(first), targets), count, panel);
                    let panel = Panel { start: panel, columns: count, is_streamed: false };
                    let store = Store { adds: earlier > 0, ..Store::default() };
                    self.gemm.multiply(matrix, panel, (sums.add(first), offsets), store);
                }
            }
        });
    }
}

impl Algorithm for WeightGradient {
    fn workspace_bytes(&self, threads: usize, _: bool) -> usize {
        let [rows, filters] = self.size();
        bytes_for::<f32>(self.splits * rows * filters) + threads * self.bytes_for_each_thread()
    }

    unsafe fn run(&self, _: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        let ([rows, filters], mut workspace) = (self.size(), pointers.workspace);
        let partial = Shared(workspace.take::<f32>(self.splits * rows * filters));
        let run = Run { pointers: &pointers, threads, partial: &partial, workspace };
        if self.channels.is_depthwise() {
            self.depthwise(&run);
        } else if !self.winograd.as_ref().is_some_and(|winograd| self.by_winograd(winograd, &run)) {
            self.directly(&run);
        }
        // Adds the splits, and transposes the sums to `[filter, channel, tap]`, a band of rows at a time.
        const BAND: usize = 32;
        parallel_for(threads, rows.div_ceil(BAND), filters * BAND * (300 + 60 * self.splits), &|bands| {
            for (top, height) in chunks(bands.start * BAND..rows.min(bands.end * BAND), BAND) {
                let sums = partial.at(top * filters);
                for other in (1..self.splits).map(|split| sums.add(split * rows * filters)) {
                    (0..height * filters).for_each(|index| *sums.add(index) += other.add(index).read());
                }
                let plane = Matrix::row_major(sums, filters).transposed().plane(filters, height);
                pack(plane, sums, pointers.output_at(0).cast::<f32>().add(top), rows);
            }
        });
        Ok(())
    }
}
