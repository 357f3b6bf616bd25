//! What a task does, apart from the memory that it does it to.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use stoker_kernels::cpu::{CpuKernel, KernelError, ThreadPool};
use stoker_kernels::{Kernel, Work};

use super::site::Site;
use crate::error::{Result, error};
use crate::interpreter::accelerator::Launcher;
use crate::interpreter::ops::{Custom, Description};

pub(super) enum Action {
    Compute(Computation),
    Custom(CustomCall),
    /// Copies dense elements to the output's device.
    Transfer,
}

/// A kernel, made ready for the CPU and, from its first use there, for its plan's site.
pub(super) struct Computation {
    /// No other in the process has it.
    pub(super) serial: u64,
    routine: CpuKernel,
    pub(super) launcher: OnceLock<Launcher>,
    /// The operators that were fused into it.
    pub(super) fused: Option<String>,
}

pub(super) struct CustomCall {
    pub(super) custom: Arc<dyn Custom>,
    pub(super) attributes: Arc<str>,
    /// The task has an operand for each that is not omitted.
    pub(super) inputs: Vec<Option<Description>>,
    pub(super) outputs: Vec<Description>,
}

impl Action {
    pub(super) fn compute(kernel: Kernel, fused: Option<String>) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let serial = NEXT.fetch_add(1, Relaxed);
        Self::Compute(Computation { serial, routine: CpuKernel::new(kernel), launcher: OnceLock::new(), fused })
    }

    #[inline]
    pub(super) fn computation(&self) -> Option<&Computation> {
        if let Self::Compute(computation) = self { Some(computation) } else { None }
    }

    pub(super) fn kernel(&self) -> Option<&Kernel> {
        self.computation().map(Computation::kernel)
    }

    pub(super) fn is_map(&self) -> bool {
        self.kernel().is_some_and(|kernel| matches!(kernel.work, Work::Map(_)))
    }

    /// Why it has to fall back to the CPU, if it does.
    pub(super) fn lack<'a>(&self, site: &'a Site) -> Option<&'a str> {
        match self {
            Self::Compute(computation) if computation.launcher.get().is_none() => {
                site.accelerator.unsupported_reason(computation.kernel())
            }
            Self::Custom(call) if !call.custom.runs_on(site.device()) => Some("it was registered for other devices"),
            _ => None,
        }
    }
}

impl Computation {
    pub(super) fn kernel(&self) -> &Kernel {
        self.routine.kernel()
    }

    /// # Safety
    /// The addresses are of host memory that holds the kernel's operands.
    #[inline]
    pub(super) unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, team: &dyn ThreadPool) -> Result<()> {
        // SAFETY: the caller says so.
        unsafe { self.routine.run(inputs, output, team) }.map_err(|failure| match failure {
            KernelError::Index { index, length } => {
                error!(Argument, "index {index} is out of range for an axis of {length} elements")
            }
            KernelError::Memory { bytes } => error!(Memory, "cannot allocate {bytes} bytes to work in"),
        })
    }
}
