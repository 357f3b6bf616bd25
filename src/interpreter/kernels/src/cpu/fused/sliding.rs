//! Depthwise convolution for the common windows, which loads each pixel of a line once for all the taps that read it.

use super::stencil::Stencil;
use crate::cpu::epilogue::Head;
use crate::cpu::instruction_set::InstructionSet;
use crate::cpu::parallel::chunks;
use crate::cpu::simd::{Simd, Vector, for_each_vector, for_vectors, with_simd};
use std::ops::Range;

/// So many neighbours are summed together. Images are usually a multiple of it wide.
const PIXELS: usize = 7;
/// The most taps on an axis, and the most pixels of a line that the neighbours read.
const MAX_TAPS: usize = 7;
const MAX_SPAN: usize = 17;

/// Whether a stencil is 2-D, with contiguous targets, and has a window and a stride on its last axis that are common.
pub(super) fn suits(stencil: &Stencil) -> bool {
    let [outer, rows, columns] = &stencil.axes;
    outer.is_identity()
        && rows.taps.len() <= MAX_TAPS
        && [rows, columns].iter().all(|axis| axis.count == axis.target)
        && columns.taps.windows(2).all(|pair| pair[1].0 == pair[0].0 + 1)
        && matches!((columns.taps.len(), columns.stride), (3 | 5, 1 | 2) | (7, 1))
}

/// The memory of one run. The weights are `[window, channels]`.
pub(super) struct Sliding<'a> {
    pub stencil: &'a Stencil,
    pub channels: usize,
    pub source: *const f32,
    pub weights: *const f32,
    /// One pixel of zeros.
    pub zeros: *const f32,
    pub target: *mut f32,
    pub head: Head,
}

impl Sliding<'_> {
    /// Computes some lines of the target, which are numbered through all the images.
    pub unsafe fn run(&self, set: InstructionSet, lines: Range<usize>) {
        let columns = &self.stencil.axes[2];
        with_simd!(set, simd => for line in lines {
            match (columns.taps.len(), columns.stride) {
                (3, 1) => self.line::<_, 3, 1>(simd, line),
                (3, _) => self.line::<_, 3, 2>(simd, line),
                (5, 1) => self.line::<_, 5, 1>(simd, line),
                (5, _) => self.line::<_, 5, 2>(simd, line),
                _ => self.line::<_, 7, 1>(simd, line),
            }
        });
    }

    #[inline(always)]
    unsafe fn line<S: Simd, const TAPS: usize, const STRIDE: usize>(&self, simd: S, line: usize) {
        let ([_, rows, columns], channels) = (&self.stencil.axes, self.channels);
        let (image, row) = (line / rows.count, line % rows.count);
        let taps = &rows.taps[rows.valid_taps(row)];
        let mut lines = [Line { pixels: [self.zeros; MAX_SPAN], weights: [self.zeros; MAX_TAPS] }; MAX_TAPS];
        for (line, &(_, position)) in lines.iter_mut().zip(taps) {
            for tap in 0..TAPS {
                line.weights[tap] = self.weights.add((position + columns.taps[tap].1) * channels);
            }
        }
        for (left, count) in chunks(0..columns.count, PIXELS) {
            for (line, &(offset, _)) in lines.iter_mut().zip(taps) {
                let first = (image * rows.source + row * rows.stride).wrapping_add_signed(offset) * columns.source;
                let mut column = (left * STRIDE).wrapping_add_signed(columns.taps[0].0);
                let mut pixel = self.source.wrapping_add(first.wrapping_add(column).wrapping_mul(channels));
                for index in 0..(PIXELS - 1) * STRIDE + TAPS {
                    line.pixels[index] = if column < columns.source { pixel } else { self.zeros };
                    (column, pixel) = (column.wrapping_add(1), pixel.wrapping_add(channels));
                }
            }
            // The pixels past the end of the line are stored first, over the last one, which then replaces them.
            let mut targets = [0; PIXELS];
            for (pixel, target) in targets.iter_mut().enumerate() {
                *target = (line * columns.count + left + pixel.min(count - 1)) * channels;
            }
            for_vectors!(S, channels, 1, |channel, _N, lanes| {
                self.block::<S, TAPS, STRIDE>(simd, &lines[..taps.len()], targets, [channel, lanes])
            });
        }
    }

    /// Computes one vector of channels of some neighbours.
    #[inline(always)]
    unsafe fn block<S: Simd, const TAPS: usize, const STRIDE: usize>(
        &self,
        simd: S,
        lines: &[Line],
        targets: [usize; PIXELS],
        [channel, lanes]: [usize; 2],
    ) {
        let mut sums = [[Vector::splat(simd, 0.0)]; PIXELS];
        for line in lines {
            let mut weights = [Vector::splat(simd, 0.0); TAPS];
            for (weight, start) in weights.iter_mut().zip(&line.weights) {
                *weight = Vector::load_first(simd, start.add(channel), lanes);
            }
            macro_rules! read {
                ($($index:literal)+) => {$(
                    if $index < (PIXELS - 1) * STRIDE + TAPS {
                        let element = Vector::load_first(simd, line.pixels[$index].add(channel), lanes);
                        for (pixel, [sum]) in sums.iter_mut().enumerate() {
                            if let Some(&weight) = weights.get(usize::wrapping_sub($index, pixel * STRIDE)) {
                                *sum = element.mul_add(weight, *sum);
                            }
                        }
                    }
                )+};
            }
            // Constant indices keep the sums and the weights in registers.
            read!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);
        }
        let sums = self.head.shifted(channel).apply(simd, sums, targets, lanes);
        for_each_vector!(PIXELS, 1, |row, vector| {
            let pixel = PIXELS - 1 - row;
            sums[pixel][vector].store_first(self.target.add(targets[pixel] + channel), lanes)
        });
    }
}

/// What some neighbours read in one line of the source: each pixel, or zeros for padding, and each tap's weights.
#[derive(Clone, Copy)]
struct Line {
    pixels: [*const f32; MAX_SPAN],
    weights: [*const f32; MAX_TAPS],
}
