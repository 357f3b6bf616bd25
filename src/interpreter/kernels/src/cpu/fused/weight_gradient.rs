//! The gradient of a convolution's weights, which is a sum over all the pixels.
//!
//! The pixels are cut into *splits*, whose number depends only on the shapes, so that threads never change the order of
//! a sum. Each split has partial sums of its own, as `[tap and channel, filter]`. Large weights have few splits, and the
//! threads then divide the filters too.

use super::convolution::Channels;
use super::stencil::{Stencil, Tap};
use super::winograd::Winograd;
use super::{depthwise, im2col};
use crate::cpu::gemm::{Gemm, Matrix};
use crate::cpu::instruction_set::InstructionSet;
use crate::cpu::parallel::{Picoseconds, ThreadPool, chunks, parallel_for};
use crate::cpu::workspace::{Shared, Workspace, bytes_for, odd_pitch, share};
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
/// The least filters in a part. Each part gathers or transforms the input again.
const PART_FILTERS: usize = 64;
/// So many pixels are summed in registers.
const DEPTH: usize = 128;

pub(super) fn algorithm(set: InstructionSet, shape: &Convolution, x: &Strided, dy: &Strided) -> Box<dyn Algorithm> {
    let (stencil, gemm) = (Stencil::forward(x.shape[0], &shape.axes), Gemm::<f32>::new(set));
    let channels = Channels::new(shape.groups, [x.shape[1], dy.shape[1]], stencil.tap_count(), false);
    let (winograd, count) = (Winograd::if_faster(set, &stencil, channels), channels.groups * channels.strides[0]);
    let operations = count.saturating_mul(stencil.pixels());
    let time =
        if channels.is_depthwise() { operations.saturating_mul(depthwise::TAP_TIME) } else { gemm.time(operations) };
    let pixels = if channels.is_depthwise() { SPLIT_PIXELS / 8 } else { SPLIT_PIXELS };
    let limits = [MAX_SPLITS, PARTIAL_BYTES / (4 * count), stencil.pixels() / pixels, time / SPLIT_TIME];
    let splits = 1 << limits.into_iter().fold(usize::MAX, usize::min).max(1).ilog2();
    let mut filters = (channels.to / (MAX_SPLITS / 2).div_ceil(splits * channels.groups)).max(PART_FILTERS);
    if winograd.is_some() {
        filters = filters.min(2 * PART_FILTERS);
    }
    let filters = channels.to.div_ceil(channels.to.div_ceil(filters)).next_multiple_of(gemm.width.max(16));
    Box::new(WeightGradient { set, gemm, stencil, channels, winograd, splits, filters, time })
}

struct WeightGradient {
    set: InstructionSet,
    gemm: Gemm<f32>,
    stencil: Stencil,
    channels: Channels,
    winograd: Option<Winograd>,
    splits: usize,
    /// The most filters in a part.
    filters: usize,
    time: Picoseconds,
}

impl WeightGradient {
    /// The rows and columns of one split's sums.
    fn size(&self) -> [usize; 2] {
        [self.stencil.tap_count() * self.channels.from, self.channels.groups * self.channels.to]
    }

    fn depth(&self) -> usize {
        DEPTH.min(self.stencil.pixels())
    }

    fn bytes_for_each_thread(&self) -> usize {
        let direct = bytes_for::<Tap>(self.stencil.tap_count())
            + bytes_for::<f32>(self.depth() * odd_pitch(self.size()[0]))
            + bytes_for::<f32>(self.depth() * self.filters);
        self.winograd.as_ref().map_or(0, |winograd| winograd.gradient_bytes(self.filters)).max(direct)
    }

    /// The transposed columns of the input, times `dy`, for some of a group's filters.
    unsafe fn by_im2col(
        &self,
        pixels: Range<usize>,
        [group, first, count]: [usize; 3],
        [x, dy]: [*const f32; 2],
        sums: *mut f32,
        mut workspace: Workspace,
    ) {
        let (Channels { groups, from, to, .. }, [rows, filters]) = (self.channels, self.size());
        let (taps, pitch) = (workspace.take(self.stencil.tap_count()), odd_pitch(rows));
        let (columns, packed) = (workspace.take(self.depth() * pitch), workspace.take(self.depth() * self.filters));
        let (source, first) = ((x.add(group * from), groups * from, from), group * to + first);
        for (start, depth) in chunks(pixels.clone(), DEPTH) {
            im2col::gather(self.set, (&self.stencil, start..start + depth, taps), source, (columns, pitch));
            let panels = self.gemm.panels(depth, count);
            self.gemm.pack(
                Matrix::row_major(dy.add(start * filters + first), filters),
                [depth, count],
                &panels,
                packed,
            );
            let (columns, sums) = (Matrix::row_major(columns, pitch).transposed(), (sums.add(first), filters));
            self.gemm.multiply(columns, (packed, &panels), sums, [rows, count, depth], start > pixels.start);
        }
    }

    /// Writes every split's sums. Returns false if Winograd's method met an infinity or a NaN.
    unsafe fn sum_splits(
        &self,
        winograd: Option<&Winograd>,
        (pointers, threads): (&Pointers, &dyn ThreadPool),
        (partial, workspace): (&Shared<f32>, Workspace),
    ) -> bool {
        let (Channels { groups, to, .. }, [rows, filters], is_finite) =
            (self.channels, self.size(), AtomicBool::new(true));
        let across = to.div_ceil(self.filters);
        let parts = if self.channels.is_depthwise() { 1 } else { groups * across };
        let sizes = [self.splits * parts, self.bytes_for_each_thread()];
        workspace.for_each_part(threads, sizes, self.time, &|part, mut workspace| {
            let (split, group, first) = (part / parts, part % parts / across, part % across * self.filters);
            let (sums, count) = (partial.at(split * rows * filters), self.filters.min(to - first));
            let (inputs, pixels) = ([0, 1].map(|input| pointers.input(input).cast()), self.stencil.pixels());
            let pixels = share(split, self.splits, pixels, 1);
            if let Some(winograd) = winograd {
                let tiles = share(split, self.splits, winograd.tiles(), 1);
                is_finite.fetch_and(winograd.weight_gradient(tiles, [first, count], inputs, sums, workspace), Relaxed);
            } else if self.channels.is_depthwise() {
                sums.write_bytes(0, rows * filters);
                let pixels = (&self.stencil, pixels, workspace.take(0));
                depthwise::add_weight_gradient(self.set, pixels, inputs, (sums, filters));
            } else {
                self.by_im2col(pixels, [group, first, count], inputs, sums, workspace);
            }
        });
        is_finite.into_inner()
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
        if !self.sum_splits(self.winograd.as_ref(), (&pointers, threads), (&partial, workspace)) {
            self.sum_splits(None, (&pointers, threads), (&partial, workspace));
        }
        // Adds the splits, and transposes the sums to `[filter, channel, tap]`, a cache line of filters at a time.
        const LINE: usize = 16;
        let (from, taps) = (self.channels.from, self.stencil.tap_count());
        parallel_for(threads, filters.div_ceil(LINE), rows * LINE * (600 + 100 * self.splits), &|lines| {
            for (first, count) in chunks(lines.start * LINE..filters.min(lines.end * LINE), LINE) {
                for (channel, tap) in (0..from).flat_map(|channel| (0..taps).map(move |tap| (channel, tap))) {
                    let sums = partial.at((tap * from + channel) * filters + first);
                    for other in (1..self.splits).map(|split| sums.add(split * rows * filters)) {
                        (0..count).for_each(|filter| *sums.add(filter) += other.add(filter).read());
                    }
                    let weights = pointers.output_at(0).cast::<f32>().add(first * rows + channel * taps + tap);
                    (0..count).for_each(|filter| weights.add(filter * rows).write(sums.add(filter).read()));
                }
            }
        });
        Ok(())
    }
}
