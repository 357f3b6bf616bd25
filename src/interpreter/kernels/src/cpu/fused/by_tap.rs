//! Convolution as a sum of one GEMM for each tap (kn2row), over only the pixels for which that tap is not padding.
//!
//! It wins where much of the window is padding: on small images, and with large dilations.

use super::convolution::Channels;
use super::stencil::Stencil;
use crate::Kernel;
use crate::cpu::gemm::{Matrix, evenly};
use crate::cpu::implicit_gemm::{Implicit, ImplicitGemm, Panel, Store};
use crate::cpu::instruction_set::InstructionSet;
use crate::cpu::parallel::{ThreadPool, chunks, parallel_for, share};
use crate::cpu::strided::pack;
use crate::cpu::workspace::{Shared, bytes_for};
use crate::cpu::{Algorithm, KernelError, Packing, Pointers};

/// The most pixels that are multiplied by a tap's weights together.
const BLOCK_PIXELS: usize = 256;
/// With fewer channels, adding each tap's product to the output would cost more than the padding does.
const MIN_CHANNELS: usize = 96;
/// The largest share of the products that may be in range.
const MAX_DENSITY: f64 = 0.85;

pub(super) struct ByTap {
    gemm: ImplicitGemm,
    channels: Channels,
    stencil: Stencil,
    /// Each tap that some pixel reads: its index on each axis, and its position in the window.
    taps: Vec<([usize; 3], usize)>,
    /// The pairs of a pixel and a tap that are in range.
    products: usize,
    /// The offset of each channel in a pixel.
    columns: Vec<usize>,
}

impl ByTap {
    /// `stencil` must cover the whole target.
    pub fn if_faster(set: InstructionSet, stencil: &Stencil, channels: Channels) -> Option<Self> {
        let in_range = |axis: usize| stencil.axes[axis].readers();
        let per_image: usize = (0..3).map(|axis| in_range(axis).map(|(_, count)| count).sum::<usize>()).product();
        let (products, all) = (stencil.batch * per_image, stencil.pixels() as f64 * stencil.tap_count() as f64);
        if channels.groups > 1 || channels.from < MIN_CHANNELS || products as f64 > MAX_DENSITY * all {
            return None;
        }
        let mut taps = Vec::new();
        for [i, j] in in_range(0).flat_map(|(i, _)| in_range(1).map(move |(j, _)| [i, j])) {
            let position = |tap: [usize; 3]| (0..3).map(|axis| stencil.axes[axis].taps[tap[axis]].1).sum();
            taps.extend(in_range(2).map(|(k, _)| ([i, j, k], position([i, j, k]))));
        }
        let (gemm, columns) = (ImplicitGemm::new(set, channels.to), (0..channels.from).collect());
        Some(Self { gemm, channels, stencil: stencil.clone(), taps, products, columns })
    }

    /// The size of one tap's part of a panel.
    fn tap_count(&self) -> usize {
        self.channels.from * self.gemm.width
    }

    fn packed_count(&self) -> usize {
        self.gemm.panels() * self.taps.len() * self.tap_count()
    }

    /// Lists the offsets in the source and in the target of the pixels for which a tap is in range. Returns how many.
    fn pixels_of(
        &self,
        tap: [usize; 3],
        (first, count): (usize, usize),
        lists: &mut [[usize; BLOCK_PIXELS]; 2],
    ) -> usize {
        let ([a, b, c], mut found) = (&self.stencil.axes, 0);
        for line in first / c.count..(first + count).div_ceil(c.count) {
            let (image, i, j) = (line / b.count / a.count, line / b.count % a.count, line % b.count);
            let Some((i, j)) = a.read(i, tap[0]).zip(b.read(j, tap[1])) else { continue };
            for pixel in first.max(line * c.count)..(first + count).min((line + 1) * c.count) {
                let Some(k) = c.read(pixel - line * c.count, tap[2]) else { continue };
                lists[0][found] = (((image * a.source + i) * b.source + j) * c.source + k) * self.channels.from;
                lists[1][found] = pixel * self.channels.to;
                found += 1;
            }
        }
        found
    }
}

impl Algorithm for ByTap {
    fn workspace_bytes(&self, _: usize, is_packed: bool) -> usize {
        bytes_for::<f32>(if is_packed || self.channels.has_panels { 0 } else { self.packed_count() })
    }

    fn packing(&self) -> Option<Packing> {
        let Channels { from, to, strides, .. } = self.channels;
        let sizes = [from, to].into_iter().chain(strides).chain(self.taps.iter().map(|tap| tap.1));
        let format = std::iter::once(-4).chain(sizes.map(|size| size as isize)).collect();
        (!self.channels.has_panels).then(|| Packing { input: 1, bytes: bytes_for::<f32>(self.packed_count()), format })
    }

    unsafe fn pack(&self, weights: *const u8, packed: *mut u8, threads: &dyn ThreadPool) {
        let (weights, packed) = (Shared(weights.cast::<f32>().cast_mut()), Shared(packed.cast::<f32>()));
        let (Channels { from, strides: [_, down, across], .. }, width) = (self.channels, self.gemm.width);
        let size = self.taps.len() * self.tap_count();
        parallel_for(threads, self.gemm.panels(), size * 400, &|numbers| {
            for (panel, (left, count)) in numbers.map(|number| (packed.at(number * size), self.gemm.panel(number))) {
                if count < width {
                    panel.write_bytes(0, size);
                }
                // A few channels at a time, so that the taps share the lines that the first one brings into the cache.
                for (first, rows) in chunks(0..from, 8) {
                    for (index, (_, position)) in self.taps.iter().enumerate() {
                        let start = weights.at(left * across + first * down + position).cast_const();
                        let plane = Matrix { start, strides: [down as isize, across as isize] }.plane(rows, count);
                        pack(plane, start, panel.add(index * self.tap_count() + first * width), width);
                    }
                }
            }
        });
    }

    unsafe fn run(&self, kernel: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        let (packed, _) = self.channels.with_panels(pointers).packed_or(self, self.packed_count(), threads);
        let (pixels, panels, window) = (self.stencil.pixels(), self.gemm.panels(), self.stencil.tap_count());
        let blocks = pixels.div_ceil(evenly(pixels, BLOCK_PIXELS));
        let time = self.gemm.time(self.products.saturating_mul(self.channels.from));
        parallel_for(threads, panels * blocks, time / (panels * blocks), &|pieces| {
            let mut lists = [[0; BLOCK_PIXELS]; 2];
            for (number, block) in pieces.map(|piece| (piece / blocks, share(piece % blocks, blocks, pixels, 1))) {
                let (left, count) = self.gemm.panel(number);
                let output = pointers.output_at(0).cast::<f32>().add(left);
                block.clone().for_each(|pixel| output.add(pixel * self.channels.to).write_bytes(0, count));
                for (index, &(tap, position)) in self.taps.iter().enumerate() {
                    let found = self.pixels_of(tap, (block.start, block.len()), &mut lists);
                    let a =
                        Implicit { start: pointers.input(0).cast(), rows: &lists[0][..found], columns: &self.columns };
                    // Our own packing leaves out the taps that are never in range.
                    let (index, taps) =
                        if self.channels.has_panels { (position, window) } else { (index, self.taps.len()) };
                    let panel = packed.at((number * taps + index) * self.tap_count()).cast_const();
                    let store = Store { adds: true, ..Store::default() };
                    self.gemm.multiply(a, Panel::of_weights(panel, count), (output, &lists[1][..found]), store);
                }
            }
        });
        pointers.finish_all(kernel.count, threads);
        Ok(())
    }
}
