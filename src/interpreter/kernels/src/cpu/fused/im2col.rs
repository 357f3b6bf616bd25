//! Convolution as a GEMM, with im2col of only as many pixels as fit the cache. The *columns* have a row for each pixel,
//! which holds the source channels of every tap. A 1×1 convolution needs no copy: its source is that matrix already.

use super::convolution::Channels;
use super::stencil::{Stencil, StencilAxis, Tap};
use crate::Kernel;
use crate::cpu::gemm::{Gemm, Matrix, Panels};
use crate::cpu::instruction_set::InstructionSet;
use crate::cpu::parallel::{ThreadPool, chunks, parallel_for};
use crate::cpu::simd::{Simd, Vector, with_simd};
use crate::cpu::strided::copy_row;
use crate::cpu::workspace::{Shared, Workspace, bytes_for, odd_pitch, share};
use crate::cpu::{Algorithm, KernelError, Packing, Pointers};
use std::ops::Range;

/// A block's columns and results should take about this much of the L2 cache.
const BLOCK_BYTES: usize = 192 << 10;
/// The pixels in a block. With fewer, reading the weights again for each block would be the bottleneck.
const BLOCK_PIXELS: Range<usize> = 48..384;

/// Writes the columns of some pixels, for `from` of the source's `channels`.
pub(super) unsafe fn gather(
    set: InstructionSet,
    (stencil, pixels, taps): (&Stencil, Range<usize>, *mut Tap),
    (source, channels, from): (*const f32, usize, usize),
    (columns, pitch): (*mut f32, usize),
) {
    let (first, all, step) = (pixels.start, stencil.tap_count(), stencil.steps()[0] * channels);
    let mut runs = stencil.runs(pixels, taps);
    let is_contiguous = |a: &Tap, b: &Tap| from == channels && (a.pixel + 1, a.number + 1) == (b.pixel, b.number);
    with_simd!(set, simd => while let Some((run, taps)) = runs.advance() {
        let rows = columns.add((run.number - first) * pitch);
        if taps.len() < all {
            rows.write_bytes(0, (run.count - 1) * pitch + all * from);
        }
        for taps in taps.chunk_by(is_contiguous) {
            let (source, rows) = (source.add(taps[0].pixel * channels), rows.add(taps[0].number * from));
            for pixel in 0..run.count {
                copy(simd, source.add(pixel * step), rows.add(pixel * pitch), taps.len() * from);
            }
        }
    });
}

/// Copies a short row without a call. The last vector may overlap the one before.
#[inline(always)]
unsafe fn copy<S: Simd>(simd: S, source: *const f32, target: *mut f32, count: usize) {
    let Some(last) = count.checked_sub(S::F32_LANES) else { return copy_row(source, target, count) };
    let mut start = 0;
    while start < last {
        Vector::load(simd, source.add(start)).store(target.add(start));
        start += S::F32_LANES;
        crate::cpu::block::iteration_barrier();
    }
    Vector::load(simd, source.add(last)).store(target.add(last));
}

pub(super) struct Im2col {
    set: InstructionSet,
    gemm: Gemm<f32>,
    pub stencils: Vec<Stencil>,
    pub channels: Channels,
}

impl Im2col {
    pub fn new(set: InstructionSet, stencils: Vec<Stencil>, channels: Channels) -> Self {
        Self { set, gemm: Gemm::<f32>::new(set), stencils, channels }
    }

    fn depth(&self, stencil: &Stencil) -> usize {
        stencil.tap_count() * self.channels.from
    }

    /// The layout of one group's weights for a stencil, as `[tap and source channel, target channel]`.
    fn panels(&self, stencil: &Stencil) -> Panels {
        self.gemm.panels(self.depth(stencil), self.channels.to)
    }

    /// Each stencil, with the offset of its weights among the packed ones.
    fn packed_stencils(&self) -> impl Iterator<Item = (&Stencil, usize)> {
        self.stencils.iter().scan(0, |next, stencil| {
            let size = self.panels(stencil).count() * self.channels.groups;
            Some((stencil, std::mem::replace(next, *next + size)))
        })
    }

    fn packed_count(&self) -> usize {
        self.stencils.iter().map(|stencil| self.panels(stencil).count() * self.channels.groups).sum()
    }

    /// The most pixels in a block.
    fn block(&self, stencil: &Stencil) -> usize {
        let fitting = BLOCK_BYTES / (4 * (self.depth(stencil) + self.channels.to));
        fitting.clamp(BLOCK_PIXELS.start, BLOCK_PIXELS.end).min(stencil.pixels())
    }

    fn bytes_for_each_thread(&self) -> usize {
        let bytes = |stencil: &Stencil| {
            let block = self.block(stencil).next_multiple_of(self.gemm.height);
            bytes_for::<Tap>(stencil.tap_count())
                + bytes_for::<f32>(block * odd_pitch(self.depth(stencil)))
                + bytes_for::<f32>(block * self.channels.to)
        };
        self.stencils.iter().map(bytes).max().unwrap_or(0)
    }

    /// Computes one group's channels of some pixels.
    unsafe fn convolve(
        &self,
        (stencil, pixels): (&Stencil, Range<usize>),
        (source, target): (*const f32, *mut f32),
        weights: (*const f32, &Panels),
        mut workspace: Workspace,
    ) {
        let (Channels { groups, from, to, .. }, depth) = (self.channels, self.depth(stencil));
        let taps = workspace.take(stencil.tap_count());
        let columns = if stencil.axes.iter().all(StencilAxis::is_identity) {
            Matrix::row_major(source.add(pixels.start * groups * from), groups * from)
        } else {
            let (columns, pitch) = (workspace.take(pixels.len() * odd_pitch(depth)), odd_pitch(depth));
            gather(self.set, (stencil, pixels.clone(), taps), (source, groups * from, from), (columns, pitch));
            Matrix::row_major(columns, pitch)
        };
        let size = [pixels.len(), to, depth];
        if stencil.covers_target() && depth > 0 {
            let rows = (target.add(pixels.start * groups * to), groups * to);
            return self.gemm.multiply(columns, weights, rows, size, false);
        }
        let results = workspace.take::<f32>(pixels.len() * to);
        match depth {
            0 => results.write_bytes(0, pixels.len() * to),
            _ => self.gemm.multiply(columns, weights, (results, to), size, false),
        }
        let (first, step, mut runs) = (pixels.start, stencil.steps()[1], stencil.runs(pixels, taps));
        while let Some((run, _)) = runs.advance() {
            for pixel in 0..run.count {
                let row = target.add((run.target + pixel * step) * groups * to);
                copy_row(results.add((run.number - first + pixel) * to), row, to);
            }
        }
    }
}

impl Algorithm for Im2col {
    fn workspace_bytes(&self, threads: usize, is_packed: bool) -> usize {
        bytes_for::<f32>(if is_packed { 0 } else { self.packed_count() }) + threads * self.bytes_for_each_thread()
    }

    fn packing(&self) -> Option<Packing> {
        self.channels.packing(-1, &self.stencils, bytes_for::<f32>(self.packed_count()))
    }

    unsafe fn pack(&self, weights: *const u8, packed: *mut u8, threads: &dyn ThreadPool) {
        let (Channels { groups, from, to, strides }, width) = (self.channels, self.gemm.width);
        let (weights, packed) = (Shared(weights.cast::<f32>().cast_mut()), Shared(packed.cast::<f32>()));
        let across = to.div_ceil(width);
        parallel_for(threads, groups * across, strides[0] / across * 700, &|numbers| {
            for number in numbers {
                let (group, left) = (number / across, number % across * width);
                let (weights, used) = (weights.at(group * strides[0] + left * strides[2]), width.min(to - left));
                for (stencil, offset) in self.packed_stencils() {
                    let panels = self.panels(stencil);
                    let packed = packed.at(offset + group * panels.count());
                    for (tap, weight) in stencil.weights().enumerate() {
                        for channel in 0..from {
                            let row = packed.add(panels.offset(tap * from + channel, left));
                            let source = weights.add(channel * strides[1] + weight);
                            (0..used).for_each(|column| row.add(column).write(source.add(column * strides[2]).read()));
                            (used..width).for_each(|column| row.add(column).write(0.0));
                        }
                    }
                }
            }
        });
    }

    unsafe fn run(&self, _: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        let (packed, workspace) = pointers.packed_or(self, self.packed_count(), threads);
        let (Channels { groups, from, to, .. }, height) = (self.channels, self.gemm.height);
        let bytes = self.bytes_for_each_thread();
        for (stencil, offset) in self.packed_stencils() {
            let (pixels, panels) = (stencil.pixels(), self.panels(stencil));
            let block = self.block(stencil).next_multiple_of(height);
            let time = self.gemm.time((pixels * groups * (to + 16)).saturating_mul(self.depth(stencil) + 16));
            let parts = pixels.div_ceil(block).next_multiple_of(threads.size()).min(pixels.div_ceil(2 * height));
            let parts = parts.min(32 * threads.size());
            workspace.for_each_part(threads, [parts, bytes], time, &|part, workspace| {
                for (first, count) in chunks(share(part, parts, pixels, height), block) {
                    for group in 0..groups {
                        let source = pointers.input(0).cast::<f32>().add(group * from);
                        let target = pointers.output_at(0).cast::<f32>().add(group * to);
                        let weights = (packed.at(offset + group * panels.count()).cast_const(), &panels);
                        self.convolve((stencil, first..first + count), (source, target), weights, workspace);
                    }
                }
            });
        }
        Ok(())
    }
}
