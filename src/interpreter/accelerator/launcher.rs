//! Launching a kernel whose programs are loaded.

use std::sync::Arc;

use super::{Accelerator, cublas};
use crate::device::{Argument, Buffer, Grid, Kernel, Stream, Wait};
use crate::error::{Result, bail};
use crate::interpreter::codegen::{LaunchPlan, LaunchStep, Parameter, THREADS};
use crate::sys::exit::DriverCall;

/// Some drivers count the threads of a launch in 32 bits, so a step with more threads is split into several launches.
const MAX_THREADS: usize = 1 << 30;

/// A kernel that is ready to launch, on any stream of the device that it was prepared for.
#[derive(Clone)]
pub struct Launcher(Arc<LauncherKind>);

enum LauncherKind {
    /// Generated code: the plan, and the loaded entry point of each step.
    Generated(LaunchPlan, Vec<Kernel>),
    Cublas(cublas::Gemm),
}

impl Launcher {
    pub(super) fn generated(plan: LaunchPlan, entries: Vec<Kernel>) -> Self {
        Self(Arc::new(LauncherKind::Generated(plan, entries)))
    }

    pub(super) fn cublas(gemm: cublas::Gemm) -> Self {
        Self(Arc::new(LauncherKind::Cublas(gemm)))
    }

    /// Whether its next launch needs a library that `exit` destroys: cuBLAS, or a driver's compiler.
    fn needs_library(&self) -> bool {
        let LauncherKind::Generated(plan, entries) = &*self.0 else { return true };
        let is_first =
            |(step, entry): (&LaunchStep, &Kernel)| grids(step).any(|(_, grid)| entry.is_first_launch(&grid));
        plan.steps.iter().zip(entries).any(is_first)
    }

    /// Returns a guard that delays the process's exit, if the next `launch` needs a library that `exit` destroys. The
    /// caller keeps it until that launch returns. It fails if the exit has begun.
    pub(crate) fn hold_off_exit(&self, accelerator: &Accelerator) -> Result<Option<DriverCall>> {
        if !self.needs_library() {
            return Ok(None);
        }
        if let LauncherKind::Generated(..) = &*self.0 {
            // An exit waits for a first launch. Drain the stream first, so that it need not wait for earlier work too.
            accelerator.stream.tail()?.sync()?;
        }
        DriverCall::begin_unless_exiting().map(Some)
    }

    /// Queues the kernel on the accelerator's stream. A gather or scatter that checks its indices also waits for the
    /// kernel, and fails with `Status::Argument` if one was out of range.
    ///
    /// # Safety
    /// The addresses are those of each operand's position 0 in the device's memory, which is as the kernel describes it
    /// and stays valid until the work has ended.
    pub unsafe fn launch(&self, accelerator: &Accelerator, inputs: &[usize], output: usize, wait: &Wait) -> Result<()> {
        let stream = &accelerator.stream;
        let (plan, entries) = match &*self.0 {
            LauncherKind::Generated(plan, entries) => (plan, entries),
            // SAFETY: the GEMM has the layouts of the kernel, whose operands are at these addresses until the work
            // ends.
            LauncherKind::Cublas(gemm) => return unsafe { accelerator.cublas.queue(stream, gemm, inputs, output) },
        };
        let scratch = (plan.scratch_bytes > 0).then(|| stream.allocate(plan.scratch_bytes, wait)).transpose()?;
        let held = scratch.as_ref().map(Buffer::address);
        let scratch_start = held.as_ref().map_or(0, |held| held.start().expose_provenance());
        let check = scratch.as_ref().zip(plan.checked_length);
        if let Some((bad_index, _)) = check {
            stream.fill((bad_index, 0), size_of::<i64>(), &[0], wait)?;
        }
        for (step, entry) in plan.steps.iter().zip(entries) {
            for (first, grid) in grids(step) {
                let range = [first, step.threads].map(|number| (number as u64).to_ne_bytes());
                let given = step.parameters.iter().map(|parameter| match parameter {
                    Parameter::Input(input) => Argument::Address(inputs[*input]),
                    Parameter::Output(offset) => Argument::Address(output + offset),
                    Parameter::Scratch(offset) => Argument::Address(scratch_start + offset),
                    Parameter::Value(bytes) => Argument::Value(bytes[..].into()),
                });
                let arguments: Vec<_> = given.chain(range.iter().map(|end| Argument::Value(end[..].into()))).collect();
                // SAFETY: a step's parameters match its program's entry point. The operands stay valid until the work
                // ends, by this function's contract, and the pool reuses the scratch memory only after this stream's
                // work.
                unsafe { stream.launch(entry, grid, &arguments) }?;
            }
        }
        check.map_or(Ok(()), |(bad_index, length)| check_indices(stream, bad_index, length, wait))
    }
}

/// A step's launches, each with the number of its first thread.
fn grids(step: &LaunchStep) -> impl Iterator<Item = (usize, Grid)> {
    (0..step.threads).step_by(MAX_THREADS).map(|first| {
        let blocks = ((step.threads - first).min(MAX_THREADS) as u32).div_ceil(THREADS);
        (first, Grid { blocks: [blocks, 1, 1], threads: [THREADS, 1, 1], shared_bytes: 0 })
    })
}

/// Waits for the stream, and fails if the kernel left an index that is out of range in `bad_index`.
fn check_indices(stream: &Stream, bad_index: &Buffer, length: usize, wait: &Wait<'_>) -> Result<()> {
    // The copy goes to a pinned buffer, which unlike the stack stays valid if the wait times out.
    let copy = stream.device().allocate_pinned_buffer(size_of::<i64>(), wait)?;
    stream.copy_buffer((&copy, 0), (bad_index, 0), size_of::<i64>(), wait)?;
    let copied = stream.device().create_event()?;
    stream.record(&copied)?;
    copied.sync_within(wait)?;
    // SAFETY: the buffer is host memory, aligned, and the copy has ended.
    match unsafe { copy.fix().cast::<i64>().read() } {
        0 => Ok(()),
        index => bail!(Argument, "index {index} is out of range for an axis of {length} elements"),
    }
}
