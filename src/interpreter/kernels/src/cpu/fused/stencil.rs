//! Stencils: which pixels of a source image each pixel of a target image reads.
//!
//! A *tap* is one element of the window. A convolution or a pool is one stencil. The gradient of its input is one for
//! each *phase*, which is the set of input pixels that have the same remainders by the strides, and so meet the same
//! taps. Both are therefore gathers, and no two threads write one pixel.

use crate::WindowAxis;
use std::ops::Range;

/// The most spatial axes. Fewer are padded in front with axes of one pixel.
const AXES: usize = 3;
const MAX_TAPS: i64 = 1 << 14;
const MAX_PHASES: i64 = 1 << 12;

pub(super) fn is_supported(axes: &[WindowAxis]) -> bool {
    let product = |of: fn(&WindowAxis) -> i64| axes.iter().map(of).fold(1, i64::saturating_mul);
    // These bounds keep every offset far from overflowing.
    let reach = product(|axis| axis.extent.saturating_add(axis.before).saturating_add(axis.length * axis.dilation));
    axes.len() <= AXES
        && product(|axis| axis.length) <= MAX_TAPS
        && product(|axis| axis.stride) <= MAX_PHASES
        && reach < 1 << 32
}

/// One axis of a stencil. For each `i` below `count`, the target's index `first + i * step` reads the source's indices
/// `i * stride + offset` that are in range.
#[derive(Clone)]
pub(super) struct StencilAxis {
    /// The extents of the two images.
    pub source: usize,
    pub target: usize,
    pub first: usize,
    pub step: usize,
    pub count: usize,
    pub stride: usize,
    /// Each tap's offset, in rising order, and its part of the row-major position in the window.
    pub taps: Vec<(isize, usize)>,
}

impl StencilAxis {
    /// The taps of index `i` that are in range.
    pub fn valid_taps(&self, i: usize) -> Range<usize> {
        let before =
            |limit: usize| self.taps.partition_point(|tap| (i * self.stride) as isize + tap.0 < limit as isize);
        before(0)..before(self.source)
    }

    /// The source's index that index `i` reads with a tap, unless that is padding.
    #[inline]
    pub fn read(&self, i: usize, tap: usize) -> Option<usize> {
        (i * self.stride).checked_add_signed(self.taps[tap].0).filter(|&index| index < self.source)
    }

    /// Each tap that is ever in range, and for how many indices it is.
    pub fn readers(&self) -> impl Iterator<Item = (usize, usize)> {
        let counts = self.taps.iter().map(|tap| self.reaching(self.source as isize - tap.0) - self.reaching(-tap.0));
        counts.enumerate().filter(|&(_, count)| count > 0)
    }

    /// How many indices start less than this far into the source.
    fn reaching(&self, distance: isize) -> usize {
        (distance.max(0) as usize).div_ceil(self.stride).min(self.count)
    }

    /// The indices whose taps are all in range.
    fn interior(&self) -> Range<usize> {
        let (Some(first), Some(last)) = (self.taps.first(), self.taps.last()) else { return 0..self.count };
        self.reaching(-first.0)..self.reaching(self.source as isize - last.0)
    }

    /// Whether each pixel reads only the pixel at its own index.
    pub fn is_identity(&self) -> bool {
        matches!(self.taps[..], [(0, _)]) && [self.source, self.target] == [self.count; 2] && self.stride == 1
    }
}

/// A tap that is in range for all of a [`Run`].
#[derive(Clone, Copy)]
pub(super) struct Tap {
    /// The source pixel that the run's first pixel reads.
    pub pixel: usize,
    /// Its row-major position in the window.
    pub weight: usize,
}

/// Neighbours on the last axis that have the same taps in range.
#[derive(Clone, Copy)]
pub(super) struct Run {
    /// The first one's pixel in the target.
    pub target: usize,
    pub count: usize,
}

/// A stencil over a batch of images. Its pixels are numbered in row-major order, as are those of each image.
#[derive(Clone)]
pub(super) struct Stencil {
    pub batch: usize,
    pub axes: [StencilAxis; AXES],
}

impl Stencil {
    pub fn forward(batch: usize, window: &[WindowAxis]) -> Self {
        Self::all(batch, window, false).swap_remove(0)
    }

    /// The stencil of a window, or with `is_transposed`, those of its input's gradient.
    pub fn all(batch: usize, window: &[WindowAxis], is_transposed: bool) -> Vec<Self> {
        const ONE: WindowAxis =
            WindowAxis { extent: 1, length: 1, stride: 1, dilation: 1, before: 0, after: 0, count: 1 };
        let window = Vec::from_iter(std::iter::repeat_n(&ONE, AXES - window.len()).chain(window));
        let [outer, middle, inner] = [0, 1, 2].map(|axis| {
            let WindowAxis { extent, length, stride, dilation, before, count, .. } = *window[axis];
            let pitch: i64 = window[axis + 1..].iter().map(|later| later.length).product();
            let taps = (0..length).map(move |tap| (tap * dilation - before, (tap * pitch) as usize));
            let [inputs, outputs, step] = [extent, count, stride].map(|value| value as usize);
            let phase = |first: i64| {
                let met = taps.clone().rev().filter(|(offset, _)| (first - offset) % stride == 0);
                let taps = met.map(|(offset, weight)| (((first - offset) / stride) as isize, weight)).collect();
                let (first, count) = (first as usize, (inputs - first as usize).div_ceil(step));
                StencilAxis { source: outputs, target: inputs, first, step, count, stride: 1, taps }
            };
            if is_transposed {
                return Vec::from_iter((0..stride.min(extent)).map(phase));
            }
            let taps = taps.map(|(offset, weight)| (offset as isize, weight)).collect();
            vec![StencilAxis { source: inputs, target: outputs, first: 0, step: 1, count: outputs, stride: step, taps }]
        });
        let mut stencils = Vec::new();
        for a in &outer {
            for b in &middle {
                stencils.extend(inner.iter().map(|c| Self { batch, axes: [a.clone(), b.clone(), c.clone()] }));
            }
        }
        stencils
    }

    pub fn pixels(&self) -> usize {
        self.batch * self.axes.iter().map(|axis| axis.count).product::<usize>()
    }

    pub fn tap_count(&self) -> usize {
        self.axes.iter().map(|axis| axis.taps.len()).product()
    }

    /// Each tap's position in the window.
    pub fn weights(&self) -> impl Iterator<Item = usize> {
        let [a, b, c] = self.axes.each_ref().map(|axis| &axis.taps);
        a.iter().flat_map(move |a| b.iter().flat_map(move |b| c.iter().map(move |c| a.1 + b.1 + c.1)))
    }

    /// The distance in pixels between what neighbours in a run read, and between what they write.
    pub fn steps(&self) -> [usize; 2] {
        [self.axes[2].stride, self.axes[2].step]
    }

    /// Cuts some pixels into runs. `taps` has room for [`Self::tap_count`] items.
    pub unsafe fn runs(&self, pixels: Range<usize>, taps: *mut Tap) -> Runs<'_> {
        Runs { stencil: self, interior: self.axes[2].interior(), pixels, taps }
    }
}

pub(super) struct Runs<'a> {
    stencil: &'a Stencil,
    interior: Range<usize>,
    pixels: Range<usize>,
    taps: *mut Tap,
}

impl Runs<'_> {
    /// The next run, with its taps.
    #[inline(never)]
    pub fn advance(&mut self) -> Option<(Run, &[Tap])> {
        let ([a, b, c], number) = (&self.stencil.axes, self.pixels.clone().next()?);
        let (line, k) = (number / c.count, number % c.count);
        let (image, i, j) = (line / b.count / a.count, line / b.count % a.count, line % b.count);
        let count = if self.interior.contains(&k) { (self.interior.end - k).min(self.pixels.len()) } else { 1 };
        self.pixels.start += count;
        let read = |axis: &StencilAxis, outer: usize, index: usize, tap: usize| {
            outer * axis.source + (index * axis.stride).wrapping_add_signed(axis.taps[tap].0)
        };
        let (mut found, middle, inner) = (0, b.valid_taps(j), c.valid_taps(k));
        for p in a.valid_taps(i) {
            for q in middle.clone() {
                let (line, weight) = (read(b, read(a, image, i, p), j, q), a.taps[p].1 + b.taps[q].1);
                for r in inner.clone() {
                    let tap = Tap { pixel: read(c, line, k, r), weight: weight + c.taps[r].1 };
                    // SAFETY: `taps` has room for every tap of the stencil.
                    unsafe { self.taps.add(found).write(tap) };
                    found += 1;
                }
            }
        }
        let write = |axis: &StencilAxis, outer: usize, index| outer * axis.target + axis.first + index * axis.step;
        let target = write(c, write(b, write(a, image, i), j), k);
        // SAFETY: so many taps have just been written.
        Some((Run { target, count }, unsafe { std::slice::from_raw_parts(self.taps, found) }))
    }
}
