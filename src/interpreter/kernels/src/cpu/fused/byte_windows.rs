//! Windows over a channels-last image of bytes, and their maxima. The image is first padded and made unsigned, so that
//! every window is the same offsets from its *origin*.

use crate::cpu::instruction_set::InstructionSet;
use crate::cpu::parallel::{ThreadPool, parallel_for};
use crate::cpu::simd::with_simd;
use crate::cpu::workspace::{Shared, bytes_for};
use crate::cpu::{Algorithm, KernelError, Pointers};
use crate::{Axis, Element, Kernel, Strided, View, WindowAxis};
use std::slice::from_raw_parts;

/// How far past a window's last byte a kernel may read.
const SLACK: usize = 64;

pub(super) struct ByteWindows {
    set: InstructionSet,
    axes: Vec<WindowAxis>,
    /// The padded image's batch and spatial axes.
    padded: Vec<Axis>,
    origins: View,
    is_copied: bool,
    pub channels: usize,
    /// The bit that makes a byte unsigned.
    pub flip: u8,
}

impl ByteWindows {
    /// With `overreads`, the kernel needs [`SLACK`].
    pub fn new(set: InstructionSet, axes: &[WindowAxis], x: &Strided, overreads: bool) -> Self {
        let reach = |it: &WindowAxis| (it.count - 1) * it.stride + (it.length - 1) * it.dilation + 1;
        let extents = axes.iter().map(|it| reach(it).max(it.before + it.extent) as usize);
        let (mut padded, mut stride) = (Vec::new(), x.shape[1]);
        for extent in extents.rev().chain([x.shape[0]]) {
            padded.insert(0, Axis { extent, stride: stride as isize });
            stride *= extent;
        }
        let steps = axes.iter().zip(&padded[1..]).map(|(window, axis)| Axis {
            extent: window.count as usize,
            stride: axis.stride.wrapping_mul(window.stride as isize),
        });
        let (origins, flip) =
            (View::new([padded[0]].into_iter().chain(steps)), u8::from(x.element == Element::I8) << 7);
        let is_copied = overreads || flip != 0 || stride != x.count();
        Self { set, axes: axes.into(), padded, origins, is_copied, channels: x.shape[1], flip }
    }

    pub fn count(&self) -> usize {
        self.origins.count()
    }

    /// The offset of each pixel of a window from its origin.
    pub fn taps(&self) -> Vec<usize> {
        let taps = View::new(self.axes.iter().zip(&self.padded[1..]).map(|(window, axis)| Axis {
            extent: window.length as usize,
            stride: axis.stride.wrapping_mul(window.dilation as isize),
        }));
        (0..taps.count()).map(|tap| taps.offset(tap) as usize).collect()
    }

    /// The origins of the windows from `first` on.
    #[inline(always)]
    pub fn origins(&self, first: usize) -> impl Iterator<Item = usize> {
        let line = self.origins.axes().last().copied().unwrap_or(Axis { extent: 1, stride: 0 });
        let (mut left, mut origin) = (0, 0);
        (first..).map(move |window| {
            (left, origin) = match left {
                0 => (line.extent - 1 - window % line.extent, self.origins.offset(window)),
                _ => (left - 1, origin + line.stride),
            };
            origin as usize
        })
    }

    fn padded_bytes(&self) -> usize {
        self.padded[0].extent * self.padded[0].stride as usize
    }

    pub fn workspace_bytes(&self) -> usize {
        if self.is_copied { bytes_for::<u8>(self.padded_bytes() + SLACK) } else { 0 }
    }

    /// The line of the image that a line of the padded image holds, unless that is all padding.
    fn source_line(&self, mut line: usize) -> Option<usize> {
        let (mut source, mut stride) = (0, 1);
        for (window, axis) in self.axes.iter().zip(&self.padded[1..]).rev().skip(1) {
            let index = (line % axis.extent).checked_sub(window.before as usize);
            source += stride * index.filter(|&index| index < window.extent as usize)?;
            (line, stride) = (line / axis.extent, stride * window.extent as usize);
        }
        Some(source + stride * line)
    }

    /// The unsigned image, padded with `fill`. It is `x` itself, or else is written to `copy`.
    pub unsafe fn image(&self, x: *const u8, fill: u8, copy: *mut u8, threads: &dyn ThreadPool) -> Shared<u8> {
        let (x, copy, last) = (Shared(x.cast_mut()), Shared(copy), self.axes[self.axes.len() - 1]);
        if !self.is_copied {
            return x;
        }
        let pitch = self.padded[self.axes.len()].extent * self.channels;
        let [before, length] = [last.before, last.extent].map(|pixels| pixels as usize * self.channels);
        copy.at(self.padded_bytes()).write_bytes(0, SLACK);
        parallel_for(threads, self.padded_bytes() / pitch, 20 * pitch + 20_000, &|lines| {
            let flip = self.flip;
            with_simd!(self.set, _simd => for line in lines {
                let target = copy.at(line * pitch);
                let Some(source) = self.source_line(line) else {
                    target.write_bytes(fill, pitch);
                    continue;
                };
                target.write_bytes(fill, before);
                for (index, byte) in from_raw_parts(x.at(source * length), length).iter().enumerate() {
                    target.add(before + index).write(byte ^ flip);
                }
                target.add(before + length).write_bytes(fill, pitch - before - length);
            });
        });
        copy
    }
}

pub(super) fn max_pool(set: InstructionSet, axes: &[WindowAxis], x: &Strided) -> Box<dyn Algorithm> {
    let windows = ByteWindows::new(set, axes, x, !x.shape[1].is_multiple_of(SLACK));
    Box::new(MaxPool { taps: windows.taps(), windows })
}

struct MaxPool {
    windows: ByteWindows,
    taps: Vec<usize>,
}

impl Algorithm for MaxPool {
    fn workspace_bytes(&self, _: usize, _: bool) -> usize {
        self.windows.workspace_bytes()
    }

    unsafe fn run(&self, _: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        let Self { windows: windows @ ByteWindows { channels, flip, .. }, taps } = self;
        let image = windows.image(pointers.input(0), 0, pointers.workspace.0, threads);
        parallel_for(threads, windows.count(), channels.div_ceil(SLACK) * (taps.len() + 8) * 500, &|range| {
            with_simd!(windows.set, _simd => for (window, origin) in range.clone().zip(windows.origins(range.start)) {
                for first in (0..*channels).step_by(SLACK) {
                    let mut greatest = [0; SLACK];
                    for tap in taps {
                        let bytes = image.at(origin + tap + first).cast::<[u8; SLACK]>().read();
                        (0..SLACK).for_each(|lane| greatest[lane] = bytes[lane].max(greatest[lane]));
                    }
                    greatest.iter_mut().for_each(|byte| *byte ^= flip);
                    store_first(greatest, pointers.output_at(window * channels + first), channels - first);
                }
            });
        });
        Ok(())
    }
}

/// Stores at most `count` of the bytes. `N` is a power of two. Pieces of constant sizes are much faster than `memcpy`.
#[inline(always)]
pub(super) unsafe fn store_first<const N: usize>(bytes: [u8; N], target: *mut u8, count: usize) {
    if count >= N {
        return target.cast::<[u8; N]>().write(bytes);
    }
    macro_rules! pieces {
        ($($size:literal)+) => {$(
            if $size < N && count & $size != 0 {
                let at = count & !(2 * $size - 1);
                target.add(at).copy_from_nonoverlapping(bytes.as_ptr().add(at), $size);
            }
        )+};
    }
    pieces!(32 16 8 4 2 1);
}
