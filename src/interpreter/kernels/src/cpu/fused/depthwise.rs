//! Windows within each channel: depthwise convolution and pooling.

use super::sliding::{self, Sliding};
use super::stencil::{Run, Stencil, Tap};
use crate::cpu::gemm::Matrix;
use crate::cpu::instruction_set::InstructionSet;
use crate::cpu::parallel::{Picoseconds, ThreadPool, chunks, parallel_for, part_count, share};
use crate::cpu::simd::{Simd, Vector, for_vectors, with_simd};
use crate::cpu::strided::pack;
use crate::cpu::workspace::{Shared, bytes_for};
use crate::cpu::{Algorithm, KernelError, Packing, Pointers};
use crate::{Kernel, Strided, WindowAxis};
use std::ops::Range;

/// How long one tap of one channel takes.
pub(super) const TAP_TIME: Picoseconds = 60;
/// So many pixels are computed together. They share each load of a weight, and hide the latency of the sums.
const PIXELS: usize = 4;
/// About so much is computed before its epilogue is applied.
const FINISHED_BYTES: usize = 32 << 10;

/// How a window becomes one element.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Combine {
    Sum,
    Max,
    /// A sum of products with the weights of a window of this size.
    Weighted(usize),
}

// The same, as generic parameters.
const SUM: u8 = 0;
const MAX: u8 = 1;
const WEIGHTED: u8 = 2;

pub(super) fn convolution(
    set: InstructionSet,
    stencils: Vec<Stencil>,
    channels: usize,
    window: usize,
) -> Box<dyn Algorithm> {
    Box::new(Depthwise { set, stencils, channels, combine: Combine::Weighted(window) })
}

pub(super) fn pool(
    set: InstructionSet,
    axes: &[WindowAxis],
    source: &Strided,
    combine: Combine,
    is_transposed: bool,
) -> Box<dyn Algorithm> {
    let stencils = Stencil::all(source.shape[0], axes, is_transposed);
    Box::new(Depthwise { set, stencils, channels: source.shape[1], combine })
}

pub(super) fn max_pool_gradient(set: InstructionSet, axes: &[WindowAxis], x: &Strided) -> Box<dyn Algorithm> {
    Box::new(MaxPoolGradient { set, stencil: Stencil::forward(x.shape[0], axes), channels: x.shape[1] })
}

struct Depthwise {
    set: InstructionSet,
    stencils: Vec<Stencil>,
    channels: usize,
    combine: Combine,
}

/// The memory of one run. The weights are `[window, channels]`.
#[derive(Clone, Copy)]
struct Operands<'a> {
    taps: &'a [Tap],
    source: *const f32,
    weights: *const f32,
    target: *mut f32,
    channels: usize,
    /// The distances between neighbours in the run, in the source and in the target.
    steps: [usize; 2],
}

impl Operands<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd, const HOW: u8>(&self, simd: S, count: usize) {
        let mut pixel = 0;
        while pixel + PIXELS <= count {
            for_vectors!(S, self.channels, 2, |first, N, lanes| {
                self.block::<S, HOW, PIXELS, N>(simd, [pixel, first, lanes])
            });
            pixel += PIXELS;
        }
        for pixel in pixel..count {
            for_vectors!(S, self.channels, 4, |first, N, lanes| {
                self.block::<S, HOW, 1, N>(simd, [pixel, first, lanes])
            });
        }
    }

    /// Computes `N` vectors of each of `P` pixels.
    #[inline(always)]
    unsafe fn block<S: Simd, const HOW: u8, const P: usize, const N: usize>(
        &self,
        simd: S,
        [pixel, first, lanes]: [usize; 3],
    ) {
        let start = Vector::splat(simd, if HOW == MAX { f32::NEG_INFINITY } else { 0.0 });
        let mut results = [[start; N]; P];
        for tap in self.taps {
            let source = self.source.add(tap.pixel * self.channels + pixel * self.steps[0] + first);
            for vector in 0..N {
                let weights = self.weights.wrapping_add(tap.weight * self.channels + first + vector * lanes);
                let weight = if HOW == WEIGHTED { Vector::load_first(simd, weights, lanes) } else { start };
                for (next, results) in results.iter_mut().enumerate() {
                    let element = Vector::load_first(simd, source.add(next * self.steps[0] + vector * lanes), lanes);
                    results[vector] = match HOW {
                        SUM => results[vector] + element,
                        MAX => results[vector].max(element),
                        _ => element.mul_add(weight, results[vector]),
                    };
                }
            }
        }
        for (next, results) in results.into_iter().enumerate() {
            for (vector, result) in results.into_iter().enumerate() {
                result.store_first(self.target.add((pixel + next) * self.steps[1] + first + vector * lanes), lanes);
            }
        }
    }
}

impl Depthwise {
    fn weight_count(&self) -> usize {
        if let Combine::Weighted(window) = self.combine { window * self.channels } else { 0 }
    }

    fn bytes_for_each_thread(&self) -> usize {
        bytes_for::<Tap>(self.stencils.iter().map(Stencil::tap_count).max().unwrap_or(0))
    }
}

impl Algorithm for Depthwise {
    fn workspace_bytes(&self, threads: usize, is_packed: bool) -> usize {
        bytes_for::<f32>(if is_packed { 0 } else { self.weight_count() })
            + bytes_for::<f32>(self.channels).max(threads * self.bytes_for_each_thread())
    }

    fn packing(&self) -> Option<Packing> {
        let Combine::Weighted(window) = self.combine else { return None };
        let format = vec![-3, window as isize, self.channels as isize];
        Some(Packing { input: 1, bytes: bytes_for::<f32>(self.weight_count()), format })
    }

    unsafe fn pack(&self, weights: *const u8, packed: *mut u8, _: &dyn ThreadPool) {
        let (window, start) = (self.weight_count() / self.channels, weights.cast::<f32>());
        let plane = Matrix { start, strides: [1, window as isize] }.plane(window, self.channels);
        pack(plane, start, packed.cast(), self.channels);
    }

    unsafe fn run(&self, kernel: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        let (weights, workspace) = match self.weight_count() {
            0 => (Shared(std::ptr::null_mut()), pointers.workspace),
            count => pointers.packed_or(self, count, threads),
        };
        let channels = self.channels;
        // Only the pixels of a sole phase are contiguous in the output.
        let is_contiguous = self.stencils[0].pixels() * channels == kernel.count;
        let work = |stencil: &Stencil| (stencil.pixels() * channels).saturating_mul(stencil.tap_count() + 4);
        let time = self.stencils.iter().map(work).fold(0, usize::saturating_add).saturating_mul(TAP_TIME);
        if let (Combine::Weighted(_), [stencil]) = (self.combine, &self.stencils[..])
            && sliding::suits(stencil)
        {
            let ((head, pointers), length) = (pointers.split_epilogue(), stencil.axes[2].count * channels);
            let zeros = Shared({ workspace }.take::<f32>(channels));
            zeros.0.write_bytes(0, channels);
            parallel_for(threads, kernel.count / length, time / (kernel.count / length), &|lines| {
                let (source, target) = (pointers.input(0).cast(), pointers.output_at(0).cast());
                let sliding =
                    Sliding { stencil, channels, source, weights: weights.at(0), zeros: zeros.at(0), target, head };
                for (first, count) in chunks(lines, FINISHED_BYTES.div_ceil(4 * length)) {
                    sliding.run(self.set, first..first + count);
                    pointers.finish(first * length..(first + count) * length);
                }
            });
            return Ok(());
        }
        // With many parts, all the phases of one part share its pixels while they are in the cache.
        let parts = (time / 100_000_000).max(part_count(threads, time));
        workspace.for_each_part(threads, [parts, self.bytes_for_each_thread()], time, &|part, mut workspace| {
            let taps = workspace.take(0);
            let each = (FINISHED_BYTES / (4 * channels)).next_multiple_of(PIXELS).max(16 * PIXELS);
            let pieces = |stencil: &Stencil| chunks(share(part, parts, stencil.pixels(), PIXELS), each);
            for (stencil, (first, count)) in self.stencils.iter().flat_map(|it| std::iter::repeat(it).zip(pieces(it))) {
                let mut runs = stencil.runs(first..first + count, taps);
                let (source, steps) = (pointers.input(0).cast(), stencil.steps().map(|step| step * channels));
                let weights = weights.at(0).cast_const();
                with_simd!(self.set, simd => while let Some((run, taps)) = runs.advance() {
                    let target = pointers.output_at(0).cast::<f32>().add(run.target * channels);
                    let operands = Operands { taps, source, weights, target, channels, steps };
                    match self.combine {
                        Combine::Sum => operands.run::<_, SUM>(simd, run.count),
                        Combine::Max => operands.run::<_, MAX>(simd, run.count),
                        Combine::Weighted(_) => operands.run::<_, WEIGHTED>(simd, run.count),
                    }
                });
                if is_contiguous {
                    pointers.finish(first * channels..(first + count) * channels);
                }
            }
        });
        if !is_contiguous {
            pointers.finish_all(kernel.count, threads);
        }
        Ok(())
    }
}

/// Adds the products of `x` and `dy` over some pixels to `sums`, which is `[window, channels]`.
pub(super) unsafe fn add_weight_gradient(
    set: InstructionSet,
    (stencil, pixels, taps): (&Stencil, Range<usize>, *mut Tap),
    [x, dy]: [*const f32; 2],
    (sums, channels): (*mut f32, usize),
) {
    let (step, mut runs) = (stencil.steps()[0] * channels, stencil.runs(pixels, taps));
    with_simd!(set, simd => while let Some((run, taps)) = runs.advance() {
        let (triples, rest) = taps.as_chunks::<3>();
        let operands = ([x, dy, sums], [channels, step]);
        for taps in triples {
            add_products(simd, run, taps, operands);
        }
        for tap in rest {
            add_products(simd, run, &[*tap], operands);
        }
    });
}

/// Several taps at once share each load of `dy`.
#[inline(always)]
unsafe fn add_products<S: Simd, const TAPS: usize>(
    simd: S,
    run: Run,
    taps: &[Tap; TAPS],
    ([x, dy, sums], [channels, step]): ([*const f32; 3], [usize; 2]),
) {
    for_vectors!(S, channels, 2, |first, N, lanes| {
        let mut products = [[Vector::splat(simd, 0.0); N]; TAPS];
        for pixel in 0..run.count {
            for vector in 0..N {
                let channel = first + vector * lanes;
                let factor = Vector::load_first(simd, dy.add((run.target + pixel) * channels + channel), lanes);
                for (products, tap) in products.iter_mut().zip(taps) {
                    let element = Vector::load_first(simd, x.add(tap.pixel * channels + pixel * step + channel), lanes);
                    products[vector] = element.mul_add(factor, products[vector]);
                }
            }
        }
        for (products, tap) in products.into_iter().zip(taps) {
            for (vector, product) in products.into_iter().enumerate() {
                product.add_to(sums.cast_mut().add(tap.weight * channels + first + vector * lanes), lanes);
            }
        }
    });
}

/// Finds each window's maximum again, and adds a share of its gradient to each element that ties with it. Windows may
/// overlap, so a thread takes whole images.
struct MaxPoolGradient {
    set: InstructionSet,
    stencil: Stencil,
    channels: usize,
}

impl Algorithm for MaxPoolGradient {
    fn workspace_bytes(&self, threads: usize, _: bool) -> usize {
        threads * bytes_for::<Tap>(self.stencil.tap_count())
    }

    unsafe fn run(&self, kernel: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        let (stencil, channels) = (&self.stencil, self.channels);
        let (windows, size) = (stencil.pixels() / stencil.batch, kernel.count / stencil.batch);
        let time = (stencil.pixels() * channels).saturating_mul(stencil.tap_count()).saturating_mul(5 * TAP_TIME);
        let parts = [stencil.batch, self.workspace_bytes(1, false)];
        pointers.workspace.for_each_part(threads, parts, time, &|image, mut workspace| {
            let (x, dy) = (pointers.input(0).cast::<f32>(), pointers.input(1).cast::<f32>());
            let (dx, step) = (pointers.output_at(0).cast::<f32>(), stencil.steps()[0] * channels);
            // Memory is zeroed just before it is first added to, while that keeps it in the cache.
            let mut zeroed = image * size;
            let mut zero_until = |end: usize| {
                dx.add(zeroed).write_bytes(0, end.saturating_sub(zeroed));
                zeroed = zeroed.max(end);
            };
            let mut runs = stencil.runs(image * windows..(image + 1) * windows, workspace.take(0));
            with_simd!(self.set, simd => while let Some((run, taps)) = runs.advance() {
                zero_until(taps.last().map_or(0, |tap| (tap.pixel + 1) * channels + (run.count - 1) * step));
                for pixel in 0..run.count {
                    let (x, dy, dx) = (x.add(pixel * step), dy.add((run.target + pixel) * channels), dx.add(pixel * step));
                    share_gradient(simd, taps, [x, dy], dx, channels);
                }
            });
            zero_until((image + 1) * size);
        });
        Ok(())
    }
}

#[inline(always)]
unsafe fn share_gradient<S: Simd>(simd: S, taps: &[Tap], [x, dy]: [*const f32; 2], dx: *mut f32, channels: usize) {
    for_vectors!(S, channels, 4, |first, N, lanes| {
        let (mut maxima, mut shares) = ([Vector::splat(simd, f32::NEG_INFINITY); N], [Vector::splat(simd, 0.0); N]);
        macro_rules! for_each_element {
            (|$vector:ident, $offset:ident, $element:ident| $body:expr) => {
                for tap in taps {
                    for $vector in 0..N {
                        let $offset = tap.pixel * channels + first + $vector * lanes;
                        let $element = Vector::load_first(simd, x.add($offset), lanes);
                        $body;
                    }
                }
            };
        }
        for_each_element!(|vector, offset, element| maxima[vector] = maxima[vector].max(element));
        let one = Vector::splat(simd, 1.0);
        for_each_element!(|vector, offset, element| {
            shares[vector] = shares[vector] + element.where_tied(maxima[vector], one)
        });
        for (vector, share) in shares.iter_mut().enumerate() {
            *share = Vector::load_first(simd, dy.add(first + vector * lanes), lanes) / *share;
        }
        for_each_element!(|vector, offset, element| {
            element.where_tied(maxima[vector], shares[vector]).add_to(dx.add(offset), lanes)
        });
    });
}
