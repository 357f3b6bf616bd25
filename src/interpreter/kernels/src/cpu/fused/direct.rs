//! Convolution as an implicit GEMM: each block's im2col matrix, which is never written out, times the weights.

use super::blocks::Blocks;
use super::convolution::Channels;
use super::stencil::Stencil;
use crate::Kernel;
use crate::cpu::gemm::Matrix;
use crate::cpu::implicit_gemm::{ImplicitGemm, Panel, Store};
use crate::cpu::instruction_set::InstructionSet;
use crate::cpu::parallel::{ThreadPool, chunks, parallel_for, share};
use crate::cpu::strided::pack;
use crate::cpu::workspace::{Shared, bytes_for};
use crate::cpu::{Algorithm, KernelError, Packing, Pointers};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::AcqRel};

/// A block's source and results should take about this much of the L2 cache.
const BLOCK_BYTES: usize = 192 << 10;
/// The pixels in a block. With fewer, reading the weights again for each block would be the bottleneck.
const BLOCK_PIXELS: Range<usize> = 120..1024;
/// With more blocks than this, none is shared between threads.
const MAX_CUT_BLOCKS: usize = 128;

pub(super) struct Direct {
    gemm: ImplicitGemm,
    channels: Channels,
    /// One for each stencil.
    phases: Vec<Blocks>,
}

impl Direct {
    pub fn new(set: InstructionSet, stencils: Vec<Stencil>, channels: Channels) -> Self {
        let Channels { groups, from, to, .. } = channels;
        let blocks = |stencil: Stencil| {
            let read = stencil.axes.iter().map(|axis| axis.stride.min(axis.taps.len())).product::<usize>();
            let pixels = (BLOCK_BYTES / (4 * groups * (read * from + to))).clamp(BLOCK_PIXELS.start, BLOCK_PIXELS.end);
            let mut blocks = Blocks::new(stencil, [groups * from, from, groups * to], pixels);
            blocks.is_tap_major = channels.has_panels;
            blocks
        };
        Self { gemm: ImplicitGemm::new(set, to), channels, phases: stencils.into_iter().map(blocks).collect() }
    }

    /// The packed form of the weights, for the method with this negative number.
    pub fn packing_for(&self, method: isize, bytes: usize) -> Option<Packing> {
        let Channels { groups, from, to, strides, has_panels } = self.channels;
        let taps = self.phases.iter().flat_map(|blocks| blocks.stencil.weights().chain([usize::MAX]));
        let sizes =
            [groups, from, to, has_panels.into()].into_iter().chain(strides).chain(taps).map(|size| size as isize);
        Some(Packing { input: 1, bytes, format: std::iter::once(method).chain(sizes).collect() })
    }

    /// The panels of all the groups.
    fn panels(&self) -> usize {
        self.channels.groups * self.gemm.panels()
    }

    /// A panel's group, its first channel in that group, and its number of channels.
    fn panel(&self, number: usize) -> [usize; 3] {
        let (first, count) = self.gemm.panel(number % self.gemm.panels());
        [number / self.gemm.panels(), first, count]
    }

    /// The size of a panel. It has the rows of each phase in turn.
    fn panel_count(&self) -> usize {
        self.phases.iter().map(Blocks::depth).sum::<usize>() * self.gemm.width
    }

    fn bytes_for_each_thread(&self) -> usize {
        self.phases.iter().map(Blocks::bytes).max().unwrap_or(0)
    }

    unsafe fn pack_panel(&self, weights: *const f32, count: usize, mut panel: *mut f32) {
        let (Channels { from, strides: [_, down, across], .. }, width) = (self.channels, self.gemm.width);
        if count < width {
            panel.write_bytes(0, self.panel_count());
        }
        let part = |start, down: usize| Matrix { start, strides: [down as isize, across as isize] };
        for blocks in &self.phases {
            let taps = blocks.stencil.tap_count();
            if taps == down && blocks.stencil.weights().eq(0..taps) {
                pack(part(weights, 1).plane(blocks.depth(), count), weights, panel, width);
            } else {
                // A few channels at a time, so that the taps share the lines that the first one brings into the cache.
                for (first, rows) in chunks(0..from, 8) {
                    for (tap, weight) in blocks.stencil.weights().enumerate() {
                        let (source, target) = (weights.add(first * down + weight), (first * taps + tap) * width);
                        pack(part(source, down).plane(rows, count), source, panel.add(target), taps * width);
                    }
                }
            }
            panel = panel.add(blocks.depth() * width);
        }
    }
}

impl Algorithm for Direct {
    fn workspace_bytes(&self, threads: usize, is_packed: bool) -> usize {
        let packed = bytes_for::<f32>(if is_packed || self.channels.has_panels {
            0
        } else {
            self.panels() * self.panel_count()
        });
        packed + threads * self.bytes_for_each_thread()
    }

    fn packing(&self) -> Option<Packing> {
        self.packing_for(-1, bytes_for::<f32>(self.panels() * self.panel_count())).filter(|_| !self.channels.has_panels)
    }

    unsafe fn pack(&self, weights: *const u8, packed: *mut u8, threads: &dyn ThreadPool) {
        let (weights, packed) = (Shared(weights.cast::<f32>().cast_mut()), Shared(packed.cast::<f32>()));
        let (strides, size) = (self.channels.strides, self.panel_count());
        parallel_for(threads, self.panels(), size * 400, &|numbers| {
            for (number, [group, first, count]) in numbers.map(|number| (number, self.panel(number))) {
                self.pack_panel(weights.at(group * strides[0] + first * strides[2]), count, packed.at(number * size));
            }
        });
    }

    unsafe fn run(&self, kernel: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        let (Channels { groups, from, to, .. }, size) = (self.channels, self.panel_count());
        let pointers = self.channels.with_panels(pointers);
        let ((packed, workspace), mut front) = (pointers.packed_or(self, self.panels() * size, threads), 0);
        let (head, pointers) = pointers.split_epilogue();
        // Only the blocks of a sole phase are contiguous in the output.
        let is_contiguous = self.phases[0].stencil.pixels() * groups * to == kernel.count;
        for blocks in &self.phases {
            // Reading the weights from memory takes about as long as 24 pixels' sums.
            let time = self.gemm.time(((blocks.stencil.pixels() + 24) * groups).saturating_mul(blocks.depth() + 16));
            // If the blocks are too few for the threads, each is cut between its panels.
            let cuts = (4 * threads.size()).min(MAX_CUT_BLOCKS).div_ceil(blocks.count()).min(self.panels());
            let done = [const { AtomicUsize::new(0) }; MAX_CUT_BLOCKS];
            let (pieces, parts) = (blocks.count() * cuts, (blocks.count() * cuts).min(32 * threads.size()));
            workspace.for_each_part(threads, [parts, self.bytes_for_each_thread()], time, &|part, workspace| {
                for piece in share(part, parts, pieces, 1) {
                    let (columns, targets) = blocks.get(piece / cuts, pointers.input(0).cast(), &mut { workspace });
                    for number in share(piece % cuts, cuts, self.panels(), 1) {
                        let [group, first, count] = self.panel(number);
                        let output = pointers.output_at(0).cast::<f32>().add(group * to + first);
                        let panel = Panel::of_weights(packed.at(number * size + front), count);
                        let store = Store { adds: false, head: head.shifted(group * to + first) };
                        self.gemm.multiply(columns.shifted(group * from), panel, (output, targets), store);
                    }
                    if is_contiguous && (cuts == 1 || done[piece / cuts].fetch_add(1, AcqRel) + 1 == cuts) {
                        pointers.finish(targets[0]..targets[0] + targets.len() * groups * to);
                    }
                }
            });
            front += blocks.depth() * self.gemm.width;
        }
        if !is_contiguous {
            pointers.finish_all(kernel.count, threads);
        }
        Ok(())
    }
}
