//! Convolution and the gradient of its input: the choice among the depthwise, Winograd, per-tap and direct methods.

use super::by_tap::ByTap;
use super::depthwise;
use super::direct::Direct;
use super::stencil::Stencil;
use super::winograd::Winograd;
use crate::cpu::instruction_set::InstructionSet;
use crate::cpu::parallel::ThreadPool;
use crate::cpu::{Algorithm, KernelError, Packing, Pointers};
use crate::{Convolution, Fused, FusedWork, Kernel};

/// How the channels of a source image mix into those of a target. For an input's gradient, the source has the filters.
#[derive(Clone, Copy)]
pub(super) struct Channels {
    pub groups: usize,
    /// The channels of one group, in the source and in the target.
    pub from: usize,
    pub to: usize,
    /// The distances in the weights between groups, between source channels and between target channels.
    pub strides: [usize; 3],
    /// Whether the weights are instead the panels of `[tap and source channel, target channel]`, and need no packing.
    pub has_panels: bool,
}

impl Channels {
    pub fn new(groups: usize, [channels, filters]: [usize; 2], window: usize, is_transposed: bool) -> Self {
        let (channels, filters) = (channels / groups, filters / groups);
        let group = filters * channels * window;
        match is_transposed {
            false => Self {
                groups,
                from: channels,
                to: filters,
                strides: [group, window, channels * window],
                has_panels: false,
            },
            true => Self {
                groups,
                from: filters,
                to: channels,
                strides: [group, channels * window, window],
                has_panels: false,
            },
        }
    }

    /// Weights that are given as panels are their own packed form.
    pub fn with_panels<'a>(&self, pointers: Pointers<'a>) -> Pointers<'a> {
        if self.has_panels { Pointers { packed: pointers.input(1), ..pointers } } else { pointers }
    }

    pub fn is_depthwise(&self) -> bool {
        self.groups > 1 && self.from == 1 && self.to == 1
    }
}

pub(super) fn algorithm(
    set: InstructionSet,
    shape: &Convolution,
    work: &FusedWork,
    is_transposed: bool,
) -> Box<dyn Algorithm> {
    let stencils = Stencil::all(work.inputs[0].shape[0], &shape.axes, is_transposed);
    let window = shape.axes.iter().map(|axis| axis.length as usize).product();
    let mut counts = [work.inputs[0].shape[1], work.outputs[0].shape[1]];
    counts.rotate_left(is_transposed.into());
    let has_panels = matches!(work.primitive, Fused::PanelConv(_));
    let channels = Channels { has_panels, ..Channels::new(shape.groups, counts, window, is_transposed) };
    if channels.is_depthwise() {
        return depthwise::convolution(set, stencils, channels.groups, window);
    }
    let winograd = if let [stencil] = &stencils[..] { Winograd::if_faster(set, stencil, channels) } else { None };
    if let ([stencil], None) = (&stencils[..], &winograd)
        && stencil.pixels() * channels.to == work.outputs[0].count()
        && let Some(by_tap) = ByTap::if_faster(set, stencil, channels)
    {
        return Box::new(by_tap);
    }
    let direct = Direct::new(set, stencils, channels);
    match winograd {
        Some(winograd) => Box::new(WinogradFirst { winograd, direct }),
        None => Box::new(direct),
    }
}

/// Winograd's method spreads an infinity or a NaN over its whole tile, so a result that has one is computed again.
struct WinogradFirst {
    winograd: Winograd,
    direct: Direct,
}

impl Algorithm for WinogradFirst {
    fn workspace_bytes(&self, threads: usize, is_packed: bool) -> usize {
        self.winograd.workspace_bytes(threads, is_packed).max(self.direct.workspace_bytes(threads, false))
    }

    fn packing(&self) -> Option<Packing> {
        self.direct.packing_for(-2, self.winograd.packed_bytes())
    }

    unsafe fn pack(&self, weights: *const u8, packed: *mut u8, threads: &dyn ThreadPool) {
        self.winograd.pack(weights.cast(), packed.cast(), threads);
    }

    unsafe fn run(&self, kernel: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        if self.winograd.convolve(&pointers, threads) {
            return Ok(());
        }
        self.direct.run(kernel, Pointers { packed: std::ptr::null(), ..pointers }, threads)
    }
}
