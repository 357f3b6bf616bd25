//! Runs the interpreter's kernels on a device that can compile and launch code.
//! See `docs/reference/accelerators.md`.
//!
//! [`Accelerator::prepare`] turns a kernel into a [`Launcher`]: a cuBLAS call, or the compiled programs of `codegen`'s
//! launch plan. [`Launcher::launch`] then queues it on a stream.
//!
//! The locks here are parking_lot's, since a forked child cannot use its parent's accelerators.

#![allow(unsafe_code)]

mod cublas;
mod launcher;
mod program_cache;

use std::sync::Arc;

use stoker_kernels::Kernel;

pub use launcher::Launcher;

use self::cublas::Cublas;
use self::program_cache::ProgramCache;
use crate::device::{Stream, Wait};
use crate::error::{Result, error};
use crate::interpreter::codegen::LaunchPlan;

/// A device's stream, with the programs and the cuBLAS handle that its kernels need.
pub struct Accelerator {
    stream: Stream,
    /// The device's programs, or the reason why nothing can be compiled for it.
    programs: std::result::Result<Arc<ProgramCache>, String>,
    cublas: Cublas,
}

impl Accelerator {
    /// It succeeds for a device that compiles neither CUDA C nor OpenCL C too. Every kernel is then unsupported.
    pub fn new(stream: Stream) -> Result<Self> {
        Ok(Self { programs: ProgramCache::for_device(stream.device())?, cublas: Cublas::default(), stream })
    }

    /// Where its kernels are queued.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Why the device cannot run the kernel, if it cannot. Nothing is compiled.
    pub fn unsupported_reason(&self, kernel: &Kernel) -> Option<&str> {
        // For a matrix multiplication this loads cuBLAS, on the planning thread. An exit could interrupt the worker in
        // the middle of that.
        self.plan(kernel).map(|_| cublas::Gemm::new(self.stream.device(), kernel)).err()
    }

    fn plan(&self, kernel: &Kernel) -> std::result::Result<(&Arc<ProgramCache>, LaunchPlan), &str> {
        let programs = self.programs.as_ref().map_err(String::as_str)?;
        let plan = LaunchPlan::new(kernel, !programs.lacks_f64).ok_or("only the CPU has this kernel")?;
        match plan.steps.iter().find_map(|step| programs.unsupported_reason(step)) {
            Some(reason) => Err(reason),
            None => Ok((programs, plan)),
        }
    }

    /// Loads the kernel's programs, and compiles those that the default cache lacks. After a timeout the compiler goes
    /// on, and a later call waits for the same compile.
    pub fn prepare(&self, kernel: &Kernel, wait: &Wait<'_>) -> Result<Launcher> {
        let unsupported = |reason| error!(Unsupported, "{}: {reason}", self.stream.device());
        let (programs, plan) = self.plan(kernel).map_err(unsupported)?;
        if let Some(gemm) = cublas::Gemm::new(self.stream.device(), kernel) {
            return Ok(Launcher::cublas(gemm));
        }
        let entries = plan.steps.iter().map(|step| programs.load(&step.program, wait)).collect::<Result<_>>()?;
        Ok(Launcher::generated(plan, entries))
    }

    /// As `prepare`, but never blocks. If a program is not loaded, it returns `None` and asks for that program to be
    /// compiled in the background.
    pub fn try_prepare(&self, kernel: &Kernel) -> Option<Launcher> {
        let (programs, plan) = self.plan(kernel).ok()?;
        let entries = plan.steps.iter().map(|step| programs.try_load(&step.program)).collect::<Option<_>>()?;
        Some(Launcher::generated(plan, entries))
    }
}
