//! Convolution of bytes that have zero points, as an implicit matrix product with the arithmetic of
//! `quantized_matmul.rs`. A window is read in place, as *runs* of neighbouring bytes. Each run is rounded up to whole
//! words, and the bytes that this adds meet weights of zero.
//!
//! A depthwise convolution has the same tiles and panels, but a word of its panels is a single weight.

use super::byte_tiles::{ByteTiles, MAX_HEIGHT, MAX_WIDTH, Rows, Tile};
use super::byte_windows::{ByteWindows, store_first};
use super::dynamic_quantize::ROUNDER;
use crate::cpu::gemm::evenly;
use crate::cpu::instruction_set::InstructionSet;
use crate::cpu::parallel::{ThreadPool, parallel_for};
use crate::cpu::simd::with_simd;
use crate::cpu::workspace::{Shared, bytes_for};
use crate::cpu::{Algorithm, KernelError, Packing, Pointers};
use crate::{Convolution, Element, FusedWork, Kernel, Strided};
use std::ops::Range;
use std::slice::from_raw_parts;

/// So many tiles of windows meet one panel after another.
const MAX_BAND_TILES: usize = 40;
/// The columns that are finished at once.
const LANES: usize = 16;
/// Distinguishes this packed form from those of other kernels.
const FORMAT: isize = -9;

/// The inputs that follow the image and the weights.
const X_ZERO_POINT: usize = 2;
const W_ZERO_POINTS: usize = 3;
const BIASES: usize = 4;
const SCALES: [usize; 3] = [5, 6, 7];
const Y_ZERO_POINT: usize = 8;

pub(super) fn accepts(inputs: &[Strided]) -> bool {
    super::quantized_matmul::accepts(&inputs[..BIASES])
}

pub(super) fn algorithm(set: InstructionSet, shape: &Convolution, work: &FusedWork) -> Box<dyn Algorithm> {
    let (x, w, last) = (&work.inputs[0], &work.inputs[1], shape.axes[shape.axes.len() - 1]);
    let (from, filters, tiles) = (w.shape[1], w.shape[0], ByteTiles::available(set)[0]);
    let is_depthwise = shape.groups > 1 && from == 1 && filters == shape.groups;
    let run_taps = if shape.groups == 1 && last.dilation == 1 { last.length as usize } else { 1 };
    let overreads = if is_depthwise { filters % LANES } else { run_taps * from % 4 } != 0;
    let (windows, groups) =
        (ByteWindows::new(set, &shape.axes, x, overreads), if is_depthwise { 1 } else { shape.groups });
    Box::new(QuantizedConv {
        set,
        tiles: (!is_depthwise).then_some(tiles),
        width: if is_depthwise { MAX_WIDTH } else { tiles.width },
        runs: windows.taps().into_iter().step_by(run_taps).collect(),
        run_bytes: run_taps * from,
        windows,
        groups,
        from,
        to: filters / groups,
        flip: u8::from(w.element == Element::U8) << 7,
        strides: work.inputs.iter().map(|input| input.strides[0]).collect(),
        output: work.outputs[0].element,
    })
}

struct QuantizedConv {
    set: InstructionSet,
    /// There are none for a depthwise convolution, which counts as one group.
    tiles: Option<ByteTiles>,
    /// A panel's columns.
    width: usize,
    windows: ByteWindows,
    /// Where each run starts in a window.
    runs: Vec<usize>,
    run_bytes: usize,
    groups: usize,
    /// The channels that a filter reads, and the filters of a group.
    from: usize,
    to: usize,
    /// The bit that makes a weight signed.
    flip: u8,
    /// The stride of each input's first axis.
    strides: Vec<isize>,
    output: Element,
}

/// What the epilogue needs for the columns of one panel.
#[repr(align(64))]
struct Columns {
    /// What the image's zero point adds to a sum.
    excesses: [i32; MAX_WIDTH],
    zero_points: [i32; MAX_WIDTH],
    biases: [f32; MAX_WIDTH],
    multipliers: [f32; MAX_WIDTH],
}

/// The memory of one run.
struct Operands<'a> {
    pointers: Pointers<'a>,
    image: Shared<u8>,
    panels: Shared<f32>,
    /// The sum of each group of each window, if some weights have a zero point.
    window_sums: Option<Shared<i32>>,
}

#[inline(always)]
unsafe fn lanes<T>(items: *const T, first: usize) -> [T; LANES] {
    items.add(first).cast::<[T; LANES]>().read()
}

/// Multiplies each of the first `count` channels by its own weights, less their zero point.
#[inline(always)]
unsafe fn multiply_depthwise(rows: &Rows, panel: *const i32, zero_points: &[i32], count: usize, tile: &mut Tile) {
    for first in (0..count).step_by(LANES) {
        let (mut sums, zero_points) = ([[0_i32; LANES]; MAX_HEIGHT], lanes(zero_points.as_ptr(), first));
        for (tap, &offset) in rows.runs.iter().enumerate() {
            let weights = lanes(panel, tap * MAX_WIDTH + first);
            for (sums, start) in sums.iter_mut().zip(rows.starts) {
                let bytes = lanes(start, offset + first);
                for lane in 0..LANES {
                    let weight = weights[lane].wrapping_sub(zero_points[lane]);
                    sums[lane] = sums[lane].wrapping_add(weight.wrapping_mul(bytes[lane].into()));
                }
            }
        }
        for (row, sums) in tile.0.iter_mut().zip(&sums) {
            row.as_mut_ptr().add(first).cast::<[i32; LANES]>().write(*sums);
        }
    }
}

impl QuantizedConv {
    /// A run's words.
    fn depth(&self) -> usize {
        self.run_bytes.div_ceil(4)
    }

    /// The weights of one filter.
    fn filter_size(&self) -> usize {
        self.runs.len() * self.run_bytes
    }

    fn panels(&self) -> usize {
        self.groups * self.to.div_ceil(self.width)
    }

    /// A packed panel ends with a row of its columns' sums.
    fn panel_words(&self) -> usize {
        (self.runs.len() * self.depth() + 1) * self.width
    }

    /// A panel's group and filters.
    fn filters(&self, panel: usize) -> (usize, Range<usize>) {
        let each = self.to.div_ceil(self.width);
        let (group, left) = (panel / each, panel % each * self.width);
        (group, group * self.to + left..group * self.to + self.to.min(left + self.width))
    }

    fn height(&self) -> usize {
        self.tiles.map_or(MAX_HEIGHT, |tiles| tiles.by_height.len())
    }

    unsafe fn parameter<T>(&self, pointers: &Pointers, input: usize, filter: usize) -> T {
        pointers.input(input).cast::<T>().offset(filter as isize * self.strides[input]).read()
    }

    unsafe fn zero_point_of_image(&self, pointers: &Pointers) -> u8 {
        pointers.input(X_ZERO_POINT).read() ^ self.windows.flip
    }

    unsafe fn zero_point_of_filter(&self, pointers: &Pointers, filter: usize) -> i32 {
        ((self.parameter::<u8>(pointers, W_ZERO_POINTS, filter) ^ self.flip) as i8).into()
    }

    unsafe fn pack_panel(&self, weights: *const u8, filters: Range<usize>, panel: *mut i32) {
        let (size, window) = (self.filter_size(), self.filter_size() / self.from);
        let sums = panel.add(self.panel_words() - self.width);
        panel.write_bytes(0, self.panel_words());
        for step in 0..self.runs.len() * self.depth() {
            let (run, first) = (step / self.depth(), step % self.depth() * 4);
            for part in 0..4.min(self.run_bytes - first) {
                let at = run * self.run_bytes + first + part;
                let source = weights.add(at % self.from * window + at / self.from);
                for (column, filter) in filters.clone().enumerate() {
                    let weight = (source.add(filter * size).read() ^ self.flip) as i8;
                    let word = panel.add(step * self.width + column);
                    match self.tiles {
                        Some(_) => word.cast::<i8>().add(part).write(weight),
                        None => word.write(weight.into()),
                    }
                    *sums.add(column) = sums.add(column).read().wrapping_add(weight.into());
                }
            }
        }
    }

    #[inline(never)]
    unsafe fn columns(&self, pointers: &Pointers, filters: Range<usize>, panel: *const i32) -> Columns {
        let (mut columns, sums) = (std::mem::zeroed::<Columns>(), panel.add(self.panel_words() - self.width));
        let (x_zero_point, size) = (i32::from(self.zero_point_of_image(pointers)), self.filter_size() as i32);
        for (column, filter) in filters.enumerate() {
            let zero_point = self.zero_point_of_filter(pointers, filter);
            if self.output != Element::I32 {
                let [x_scale, w_scale, y_scale] = SCALES.map(|input| self.parameter::<f32>(pointers, input, filter));
                columns.biases[column] = self.parameter::<i32>(pointers, BIASES, filter) as f32;
                columns.multipliers[column] = x_scale * w_scale / y_scale;
            }
            let sum = sums.add(column).read().wrapping_sub(zero_point.wrapping_mul(size));
            columns.excesses[column] = x_zero_point.wrapping_mul(sum);
            columns.zero_points[column] = zero_point;
        }
        columns
    }

    unsafe fn sum_windows(&self, image: &Shared<u8>, sums: &Shared<i32>, threads: &dyn ThreadPool) {
        parallel_for(
            threads,
            self.windows.count(),
            self.groups * self.runs.len() * (self.run_bytes + 50) * 60,
            &|range| {
                with_simd!(self.set, _simd => for (window, origin) in range.clone().zip(self.windows.origins(range.start)) {
                    for group in 0..self.groups {
                        let mut sum = 0_i32;
                        for run in &self.runs {
                            let bytes = from_raw_parts(image.at(origin + run + group * self.from), self.run_bytes);
                            sum = bytes.iter().fold(sum, |sum, &byte| sum.wrapping_add(byte.into()));
                        }
                        sums.at(window * self.groups + group).write(sum);
                    }
                });
            },
        );
    }

    /// Computes the outputs of one panel's filters for some windows.
    #[inline(always)]
    unsafe fn block(&self, operands: &Operands, number: usize, windows: Range<usize>, tile: &mut Tile) {
        let (Operands { pointers, image, panels, window_sums }, (group, filters)) = (operands, self.filters(number));
        let (words, height, count, output) = (self.panel_words(), self.height(), filters.len(), self.output);
        let (panel, pitch) = (panels.at(number * words).cast::<i32>(), self.groups * self.to);
        let columns = self.columns(pointers, filters.clone(), panel);
        let (zero_point, least) = match output {
            Element::U8 => (i32::from(pointers.input(Y_ZERO_POINT).read()), 0),
            Element::I8 => (i32::from(pointers.input(Y_ZERO_POINT).read() as i8), -128),
            _ => (0, 0),
        };
        let [low, high] = [least, least + 255].map(|bound| (bound - zero_point) as f32);
        let first_channel = image.at(if self.tiles.is_some() { group * self.from } else { filters.start });
        let (mut origins, y) = (self.windows.origins(windows.start), pointers.output);
        let mut rows = Rows { starts: [first_channel; _], runs: &self.runs, depth: self.depth(), ahead: panel.cast() };
        let (next, depth) = ((number + 1 < self.panels()).then(|| panel.add(words)), self.runs.len() * self.depth());
        for (index, top) in windows.clone().step_by(height).enumerate() {
            let height = height.min(windows.end - top);
            for (start, origin) in rows.starts[..height].iter_mut().zip(&mut origins) {
                *start = first_channel.add(origin);
            }
            let ahead = self.tiles.zip(next).and_then(|(tiles, next)| tiles.part_to_prefetch(next, depth, index));
            rows.ahead = ahead.unwrap_or(panel.cast());
            match self.tiles {
                Some(tiles) => tiles.by_height[height - 1](&rows, panel, tile),
                None => multiply_depthwise(&rows, panel, &columns.zero_points, count, tile),
            }
            if let Some(sums) = window_sums {
                for (window, products) in (top..top + height).zip(&mut tile.0) {
                    let sum = sums.at(window * self.groups + group).read();
                    for (product, zero_point) in products.iter_mut().zip(&columns.zero_points) {
                        *product = product.wrapping_sub(zero_point.wrapping_mul(sum));
                    }
                }
            }
            let (at, tile) = (top * pitch + filters.start, &tile.0[..height]);
            if output == Element::I32 {
                for (row, products) in tile.iter().enumerate() {
                    for (column, (product, excess)) in products[..count].iter().zip(&columns.excesses).enumerate() {
                        y.cast::<i32>().add(at + row * pitch + column).write(product.wrapping_sub(*excess));
                    }
                }
                continue;
            }
            for first in (0..count).step_by(LANES) {
                let (excesses, biases) =
                    (lanes(columns.excesses.as_ptr(), first), lanes(columns.biases.as_ptr(), first));
                let multipliers = lanes(columns.multipliers.as_ptr(), first);
                for (row, products) in tile.iter().enumerate() {
                    let (products, mut bytes) = (lanes(products.as_ptr(), first), [0; LANES]);
                    for (lane, byte) in bytes.iter_mut().enumerate() {
                        let steps =
                            (products[lane].wrapping_sub(excesses[lane]) as f32 + biases[lane]) * multipliers[lane];
                        let raised = if steps > low { steps } else { low };
                        let rounded = (if raised < high { raised } else { high } + ROUNDER).to_bits() as u8;
                        *byte = rounded.wrapping_add(zero_point as u8);
                    }
                    store_first(bytes, y.add(at + row * pitch + first), count - first);
                }
            }
        }
    }
}

impl Algorithm for QuantizedConv {
    fn workspace_bytes(&self, _: usize, is_packed: bool) -> usize {
        let packed = if is_packed { 0 } else { self.panels().saturating_mul(self.panel_words()) };
        bytes_for::<i32>(packed) + bytes_for::<i32>(self.windows.count() * self.groups) + self.windows.workspace_bytes()
    }

    fn packing(&self) -> Option<Packing> {
        let sizes = [self.tiles.is_some().into(), self.groups, self.from, self.to, self.runs.len(), self.run_bytes];
        let format = [FORMAT, self.flip.into()].into_iter().chain(sizes.map(|size| size as isize)).collect();
        Some(Packing { input: 1, bytes: bytes_for::<i32>(self.panels().saturating_mul(self.panel_words())), format })
    }

    unsafe fn pack(&self, weights: *const u8, packed: *mut u8, threads: &dyn ThreadPool) {
        let (weights, packed) = (Shared(weights.cast_mut()), Shared(packed.cast::<i32>()));
        parallel_for(threads, self.panels(), self.panel_words() * 3000, &|panels| {
            for number in panels {
                self.pack_panel(weights.at(0), self.filters(number).1, packed.at(number * self.panel_words()));
            }
        });
    }

    unsafe fn run(&self, _: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        let (count, height) = (self.windows.count(), self.height());
        let (panels, mut workspace) = pointers.packed_or(self, self.panels() * self.panel_words(), threads);
        let sums = Shared(workspace.take::<i32>(count * self.groups));
        let image = self.windows.image(pointers.input(0), self.zero_point_of_image(&pointers), workspace.0, threads);
        let has_zero_point = |filter| self.zero_point_of_filter(&pointers, filter) != 0;
        let window_sums = (self.tiles.is_some() && (0..self.groups * self.to).any(has_zero_point)).then_some(sums);
        window_sums.iter().for_each(|sums| self.sum_windows(&image, sums, threads));
        let (operands, band) =
            (Operands { pointers, image, panels, window_sums }, evenly(count.div_ceil(height), MAX_BAND_TILES));
        // Threads share out tiles, which are numbered by band, then by panel, and then within their block.
        let tiles = count.div_ceil(band * height) * self.panels() * band;
        parallel_for(threads, tiles, (self.runs.len() * self.depth() + 8) * 3500, &|tiles| {
            let mut tile = Tile([[0; MAX_WIDTH]; MAX_HEIGHT]);
            with_simd!(self.set, _simd => for block in tiles.start / band..tiles.end.div_ceil(band) {
                let window = |tile: usize| {
                    count.min((block / self.panels() * band + tile.saturating_sub(block * band).min(band)) * height)
                };
                self.block(&operands, block % self.panels(), window(tiles.start)..window(tiles.end), &mut tile);
            });
        });
        Ok(())
    }
}
