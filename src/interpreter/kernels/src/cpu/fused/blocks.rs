//! Blocks of a stencil's pixels, each as an implicit im2col matrix.
//!
//! A block is a box of pixels that fits the cache. Its matrix has a row for each pixel, and a column for each channel and
//! tap. It is never written out: an element is at the sum of its row's offset and its column's. If the block reaches into
//! the padding, the part of the source that it reads is first copied, with the zeros.

use super::stencil::{Stencil, StencilAxis};
use crate::cpu::gemm::evenly;
use crate::cpu::implicit_gemm::Implicit;
use crate::cpu::strided::copy_row;
use crate::cpu::workspace::{Workspace, bytes_for};
use std::ops::Range;

/// How the source lies along one axis of a block.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Arrangement {
    InPlace,
    /// A copy of everything from the first index that is read to the last.
    Span,
    /// A copy of what each tap reads. It is shorter if strides or dilations leave gaps.
    ByTap,
}

/// One axis of a block.
struct BlockAxis<'a> {
    axis: &'a StencilAxis,
    range: Range<usize>,
    arrangement: Arrangement,
}

impl<'a> BlockAxis<'a> {
    fn copied(axis: &'a StencilAxis, range: Range<usize>) -> Self {
        let span = Self { axis, range, arrangement: Arrangement::Span };
        let has_gaps = span.range.len() * axis.taps.len() < span.extent();
        if has_gaps { Self { arrangement: Arrangement::ByTap, ..span } } else { span }
    }

    /// The source's index that the first pixel reads with this tap.
    fn read(&self, tap: usize) -> isize {
        (self.range.start * self.axis.stride) as isize + self.axis.taps[tap].0
    }

    fn span(&self) -> usize {
        let within = self.axis.taps.last().map_or(0, |last| last.0 - self.axis.taps[0].0);
        (self.range.len() - 1) * self.axis.stride + within as usize + 1
    }

    fn is_inside(&self) -> bool {
        self.read(0) >= 0 && self.read(0) as usize + self.span() <= self.axis.source
    }

    fn extent(&self) -> usize {
        match self.arrangement {
            Arrangement::InPlace => self.axis.source,
            Arrangement::Span => self.span(),
            Arrangement::ByTap => self.range.len() * self.axis.taps.len(),
        }
    }

    /// The distance between what neighbouring pixels read.
    fn step(&self) -> usize {
        if self.arrangement == Arrangement::ByTap { 1 } else { self.axis.stride }
    }

    /// Where the first pixel finds each tap.
    fn taps(&self) -> impl Iterator<Item = usize> {
        (0..self.axis.taps.len()).map(|tap| match self.arrangement {
            Arrangement::InPlace => self.read(tap) as usize,
            Arrangement::Span => (self.read(tap) - self.read(0)) as usize,
            Arrangement::ByTap => tap * self.range.len(),
        })
    }

    /// The source's index at a position of the copy, unless that is padding.
    fn source(&self, position: usize) -> Option<usize> {
        let index = match (self.arrangement, self.range.len()) {
            (Arrangement::ByTap, count) => self.read(position / count) + (position % count * self.axis.stride) as isize,
            _ => self.read(0) + position as isize,
        };
        usize::try_from(index).ok().filter(|&index| index < self.axis.source)
    }

    /// Copies one line of pixels.
    unsafe fn copy(&self, source: *const f32, target: *mut f32, channels: usize) {
        if self.arrangement == Arrangement::ByTap {
            for (position, target) in (0..self.extent()).map(|position| (position, target.add(position * channels))) {
                match self.source(position) {
                    Some(index) => copy_row(source.add(index * channels), target, channels),
                    None => target.write_bytes(0, channels),
                }
            }
            return;
        }
        let (first, extent) = (self.read(0), self.span());
        let [start, end] =
            [0, self.axis.source as isize].map(|bound| (bound - first).clamp(0, extent as isize) as usize);
        let inside = source.wrapping_offset((first + start as isize) * channels as isize);
        target.write_bytes(0, start * channels);
        target.add(start * channels).copy_from_nonoverlapping(inside, (end - start) * channels);
        target.add(end * channels).write_bytes(0, (extent - end) * channels);
    }
}

/// Writes the row-major offsets of a box that has these extents and distances, and returns them.
unsafe fn box_offsets<'a>(first: usize, axes: [(usize, usize); 4], target: *mut usize) -> &'a [usize] {
    let [a, b, c, (width, step)] = axes;
    let mut count = 0;
    for outer in (0..a.0).flat_map(|i| (0..b.0).map(move |j| first + i * a.1 + j * b.1)) {
        for line in (0..c.0).map(|k| outer + k * c.1) {
            let mut offset = line;
            for pixel in 0..width {
                target.add(count + pixel).write(offset);
                offset += step;
            }
            count += width;
        }
    }
    std::slice::from_raw_parts(target, count)
}

/// A stencil, cut into blocks.
pub(super) struct Blocks {
    pub stencil: Stencil,
    /// The channels of a source pixel, those of one group, and those of a target pixel.
    channels: [usize; 3],
    /// The extents of the stencil and of a whole block, with the batch first.
    extents: [usize; 4],
    block: [usize; 4],
    /// Whether the columns of a matrix are ordered by tap and then by channel, as panels are.
    pub is_tap_major: bool,
}

impl Blocks {
    pub fn new(stencil: Stencil, channels: [usize; 3], mut most_pixels: usize) -> Self {
        let [a, b, c] = stencil.axes.each_ref().map(|axis| axis.count);
        let (extents, mut block) = ([stencil.batch, a, b, c], [1; 4]);
        for axis in (0..4).rev() {
            block[axis] = evenly(extents[axis], most_pixels.max(1));
            most_pixels /= extents[axis];
        }
        Self { stencil, channels, extents, block, is_tap_major: false }
    }

    pub fn count(&self) -> usize {
        self.extents.iter().zip(self.block).map(|(extent, block)| extent.div_ceil(block)).product()
    }

    /// The most rows of a matrix.
    pub fn pixels(&self) -> usize {
        self.block.iter().product()
    }

    /// The columns of a matrix. Unless `is_tap_major`, they are ordered by channel and then by tap, as weights are.
    pub fn depth(&self) -> usize {
        self.channels[1] * self.stencil.tap_count()
    }

    fn copy_count(&self) -> usize {
        let extents = (0..3).map(|axis| BlockAxis::copied(&self.stencil.axes[axis], 0..self.block[axis + 1]).extent());
        extents.fold(self.block[0] * self.channels[0], usize::saturating_mul)
    }

    /// The workspace that [`Self::get`] takes.
    pub fn bytes(&self) -> usize {
        2 * bytes_for::<usize>(self.pixels()) + bytes_for::<usize>(self.depth()) + bytes_for::<f32>(self.copy_count())
    }

    /// One block's matrix for the first group, and the offsets of its pixels in the target.
    pub unsafe fn get<'a>(
        &self,
        mut number: usize,
        source: *const f32,
        workspace: &mut Workspace,
    ) -> (Implicit<'a>, &'a [usize]) {
        let ([channels, from, filters], mut ranges) = (self.channels, [0..0, 0..0, 0..0, 0..0]);
        for axis in (0..4).rev() {
            let (extent, block) = (self.extents[axis], self.block[axis]);
            let first = number % extent.div_ceil(block) * block;
            (ranges[axis], number) = (first..extent.min(first + block), number / extent.div_ceil(block));
        }
        let (images, [a, b, c]) = (ranges[0].clone(), &self.stencil.axes);
        let extents = ranges.each_ref().map(Range::len);
        let pitches = |[a, b, c]: [usize; 3], pixel: usize| [a * b * c * pixel, b * c * pixel, c * pixel, pixel];
        let stepping =
            |pitches: [usize; 4], steps: [usize; 4]| [0, 1, 2, 3].map(|it| (extents[it], pitches[it] * steps[it]));

        let (of_target, steps) = (pitches([a.target, b.target, c.target], filters), [1, a.step, b.step, c.step]);
        let firsts = [0, a.first, b.first, c.first];
        let first = (0..4).map(|axis| (firsts[axis] + ranges[axis].start * steps[axis]) * of_target[axis]).sum();
        let targets = box_offsets(first, stepping(of_target, steps), workspace.take(self.pixels()));
        let (rows, columns) = (workspace.take(self.pixels()), workspace.take::<usize>(self.depth()));
        let copy = workspace.take::<f32>(self.copy_count());
        if self.depth() == 0 {
            return (Implicit { start: source, rows: targets, columns: &[] }, targets);
        }

        let mut axes = [0, 1, 2].map(|axis| BlockAxis::copied(&self.stencil.axes[axis], ranges[axis + 1].clone()));
        let image = |number: usize| source.add(number * a.source * b.source * c.source * channels);
        let start = if axes.iter().all(BlockAxis::is_inside) {
            axes.iter_mut().for_each(|axis| axis.arrangement = Arrangement::InPlace);
            image(images.start)
        } else {
            let (mut line, length) = (copy, axes[2].extent() * channels);
            for image in images.map(image) {
                for (i, j) in (0..axes[0].extent()).flat_map(|i| (0..axes[1].extent()).map(move |j| (i, j))) {
                    match axes[0].source(i).zip(axes[1].source(j)) {
                        Some((i, j)) => {
                            axes[2].copy(image.add((i * b.source + j) * c.source * channels), line, channels)
                        }
                        None => line.write_bytes(0, length),
                    }
                    line = line.add(length);
                }
            }
            copy
        };
        let of_source = pitches(axes.each_ref().map(BlockAxis::extent), channels);
        let rows = box_offsets(0, stepping(of_source, [1, axes[0].step(), axes[1].step(), axes[2].step()]), rows);
        let mut taps = 0;
        for outer in axes[0].taps().flat_map(|i| axes[1].taps().map(move |j| i * of_source[1] + j * of_source[2])) {
            for k in axes[2].taps() {
                columns.add(taps).write(outer + k * channels);
                taps += 1;
            }
        }
        if self.is_tap_major {
            for tap in (0..taps).rev() {
                let offset = columns.add(tap).read();
                (0..from).for_each(|channel| columns.add(tap * from + channel).write(offset + channel));
            }
        } else {
            for channel in 1..from {
                (0..taps).for_each(|tap| columns.add(channel * taps + tap).write(columns.add(tap).read() + channel));
            }
        }
        (Implicit { start, rows, columns: std::slice::from_raw_parts(columns, self.depth()) }, targets)
    }
}
