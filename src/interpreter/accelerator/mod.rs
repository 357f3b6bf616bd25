//! Runs the interpreter's kernels on a device that has memory, a compiler and launches.
//! See `docs/reference/accelerators.md`.

#![allow(unsafe_code)]

mod cublas;
mod launcher;
mod library;

use std::sync::Arc;

use stoker_kernels::Kernel;

pub use launcher::Launcher;

use self::cublas::Cublas;
use self::library::Library;
use crate::device::{Stream, Wait};
use crate::error::{Result, error};
use crate::interpreter::codegen::Plan;

/// A stream, and the means to run kernels on it.
pub struct Accelerator {
    stream: Stream,
    /// Or why no kernel can be compiled for the device.
    library: std::result::Result<Arc<Library>, String>,
    cublas: Cublas,
}

impl Accelerator {
    /// A device without a compiler that source is generated for is no error: it supports nothing.
    pub fn new(stream: Stream) -> Result<Self> {
        Ok(Self { library: Library::of(stream.device())?, cublas: Cublas::default(), stream })
    }

    /// Where its kernels are queued.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Why the device cannot run the kernel, if it cannot. Nothing is compiled.
    pub fn unsupported_reason(&self, kernel: &Kernel) -> Option<&str> {
        // A product loads cuBLAS here, on the thread that plans it: an exit could catch the worker in mid-load.
        self.plan(kernel).map(|_| cublas::Call::new(self.stream.device(), kernel)).err()
    }

    fn plan(&self, kernel: &Kernel) -> std::result::Result<(&Arc<Library>, Plan), &str> {
        let library = self.library.as_ref().map_err(String::as_str)?;
        let plan = Plan::new(kernel, !library.lacks_f64).ok_or("only the CPU has this kernel")?;
        match plan.steps.iter().find_map(|step| library.unsupported_reason(step)) {
            Some(reason) => Err(reason),
            None => Ok((library, plan)),
        }
    }

    /// Loads what a kernel needs, and compiles it first unless the default cache has it. After a timeout the compiler
    /// goes on, and another call rejoins it.
    pub fn prepare(&self, kernel: &Kernel, wait: &Wait<'_>) -> Result<Launcher> {
        let unsupported = |reason| error!(Unsupported, "{}: {reason}", self.stream.device());
        let (library, plan) = self.plan(kernel).map_err(unsupported)?;
        if let Some(call) = cublas::Call::new(self.stream.device(), kernel) {
            return Ok(Launcher::of_cublas(call));
        }
        let entries = plan.steps.iter().map(|step| library.load(&step.program, wait)).collect::<Result<_>>()?;
        Ok(Launcher::of_plan(plan, entries))
    }

    /// As `prepare` if all that the kernel needs is loaded. Otherwise that may begin in the background. Never blocks.
    pub fn try_prepare(&self, kernel: &Kernel) -> Option<Launcher> {
        let (library, plan) = self.plan(kernel).ok()?;
        let entries = plan.steps.iter().map(|step| library.load_soon(&step.program)).collect::<Option<_>>()?;
        Some(Launcher::of_plan(plan, entries))
    }
}
