//! Actions: what one step of a plan does, apart from the memory that it works on.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use stoker_kernels::cpu::{CpuKernel, KernelError, Scratch, ThreadPool};
use stoker_kernels::{Kernel, Work};

use crate::error::{Result, error};
use crate::interpreter::accelerator::{Accelerator, Launcher};
use crate::interpreter::ops::{Custom, Description};

#[expect(clippy::large_enum_variant, reason = "nearly every action is a kernel")]
pub(crate) enum Action {
    Kernel(PreparedKernel),
    Custom(CustomKernel),
    /// Copies dense elements to the output's device.
    Transfer,
}

/// A kernel that is ready to run on the CPU and, once `launcher` is set, on its plan's device.
pub(crate) struct PreparedKernel {
    /// Unique in the process.
    pub(crate) id: u64,
    pub(crate) on_cpu: CpuKernel,
    pub(crate) launcher: OnceLock<Launcher>,
    /// The names of the operators that were fused into it, for the profiler.
    pub(crate) fused_names: Option<String>,
}

/// An operator that the host registered, with the arguments of its callback.
pub(crate) struct CustomKernel {
    pub(crate) custom: Arc<dyn Custom>,
    pub(crate) attributes: Arc<str>,
    /// `None` is an omitted input, for which the step has no operand.
    pub(crate) inputs: Vec<Option<Description>>,
    pub(crate) outputs: Vec<Description>,
}

impl Action {
    pub(crate) fn from_kernel(kernel: Kernel, fused_names: Option<String>) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let id = NEXT.fetch_add(1, Relaxed);
        Self::Kernel(PreparedKernel { id, on_cpu: CpuKernel::new(kernel), launcher: OnceLock::new(), fused_names })
    }

    #[inline]
    pub(crate) fn prepared(&self) -> Option<&PreparedKernel> {
        if let Self::Kernel(prepared) = self { Some(prepared) } else { None }
    }

    pub(crate) fn kernel(&self) -> Option<&Kernel> {
        self.prepared().map(PreparedKernel::kernel)
    }

    pub(crate) fn is_elementwise(&self) -> bool {
        self.kernel().is_some_and(|kernel| matches!(kernel.work, Work::Map(_)))
    }

    /// Why the accelerator cannot run the action, which then falls back to the CPU.
    pub(crate) fn unsupported_reason<'a>(&self, accelerator: &'a Accelerator) -> Option<&'a str> {
        match self {
            Self::Kernel(prepared) if prepared.launcher.get().is_none() => {
                accelerator.unsupported_reason(prepared.kernel())
            }
            Self::Custom(call) if !call.custom.runs_on(accelerator.stream().device()) => {
                Some("it was registered for other devices")
            }
            _ => None,
        }
    }
}

impl PreparedKernel {
    pub(crate) fn kernel(&self) -> &Kernel {
        self.on_cpu.kernel()
    }

    /// Every kernel that runs on the CPU comes through here.
    ///
    /// # Safety
    /// The addresses are of host memory that holds the kernel's operands, and nothing else uses the outputs or
    /// `scratch`, which was made for this kernel and these threads.
    #[inline]
    pub(crate) unsafe fn run_on_cpu(
        &self,
        inputs: &[*const u8],
        outputs: &[*mut u8],
        scratch: Scratch,
        threads: &dyn ThreadPool,
    ) -> Result<()> {
        // SAFETY: the addresses are of host memory that is laid out as the kernel's operands are.
        unsafe { self.on_cpu.run(inputs, outputs, scratch, threads) }.map_err(|failure| match failure {
            KernelError::Index { index, length } => {
                error!(Argument, "index {index} is out of range for an axis of {length} elements")
            }
            KernelError::Memory { bytes } => error!(Memory, "cannot allocate {bytes} bytes to work in"),
        })
    }
}
