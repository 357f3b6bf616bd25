//! Kernels that are ready to be queued.

use std::sync::Arc;

use super::{Accelerator, cublas};
use crate::device::{Argument, Buffer, Grid, Kernel, Stream, Wait};
use crate::error::{Result, bail};
use crate::interpreter::codegen::{Parameter, Plan, Step, THREADS};
use crate::sys::exit::DriverCall;

/// Some drivers count the threads of a launch in 32 bits, so a step with more than this takes several.
const MAX_THREADS: usize = 1 << 30;

/// A kernel with all that it needs loaded, for any accelerator on the device that prepared it.
#[derive(Clone)]
pub struct Launcher(Arc<Way>);

enum Way {
    /// With the entry point of each step.
    Generated(Plan, Vec<Kernel>),
    Cublas(cublas::Call),
}

impl Launcher {
    pub(super) fn of_plan(plan: Plan, entries: Vec<Kernel>) -> Self {
        Self(Arc::new(Way::Generated(plan, entries)))
    }

    pub(super) fn of_cublas(call: cublas::Call) -> Self {
        Self(Arc::new(Way::Cublas(call)))
    }

    /// Whether its next launch needs a library that `exit` destroys: cuBLAS, or a driver's compiler.
    fn needs_library(&self) -> bool {
        let Way::Generated(plan, entries) = &*self.0 else { return true };
        let is_first = |(step, entry): (&Step, &Kernel)| grids(step).any(|(_, grid)| entry.is_first_launch(&grid));
        plan.steps.iter().zip(entries).any(is_first)
    }

    /// Keeps an exit from coming between now and the end of the next `launch`, if that launch would not survive one.
    /// It fails if the exit has begun.
    pub(crate) fn hold_off_exit(&self, accelerator: &Accelerator) -> Result<Option<DriverCall>> {
        if !self.needs_library() {
            return Ok(None);
        }
        if let Way::Generated(..) = &*self.0 {
            // An exit waits for a first launch, and so would wait for all that is queued before it.
            accelerator.stream.tail()?.sync()?;
        }
        DriverCall::begin_unless_exiting().map(Some)
    }

    /// Queues the kernel on the accelerator's stream. An untrusted gather or scatter also waits for it, and fails with
    /// `Status::Argument` if an index was out of range.
    ///
    /// # Safety
    /// The addresses are those of each operand's position 0 in the device's memory, which is as the kernel describes
    /// it and stays valid until the work has ended.
    pub unsafe fn launch(&self, accelerator: &Accelerator, inputs: &[usize], output: usize, wait: &Wait) -> Result<()> {
        let stream = &accelerator.stream;
        let (plan, entries) = match &*self.0 {
            Way::Generated(plan, entries) => (plan, entries),
            // SAFETY: the caller vouches for the memory.
            Way::Cublas(call) => return unsafe { accelerator.cublas.queue(stream, call, inputs, output) },
        };
        let scratch = (plan.scratch_bytes > 0).then(|| stream.allocate(plan.scratch_bytes, wait)).transpose()?;
        let held = scratch.as_ref().map(Buffer::address);
        let scratch_start = held.as_ref().map_or(0, |held| held.start().expose_provenance());
        let check = scratch.as_ref().zip(plan.checked_length);
        if let Some((stray, _)) = check {
            stream.fill((stray, 0), size_of::<i64>(), &[0], wait)?;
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
                // SAFETY: a step's parameters are its program's, and the caller vouches for all but the scratch memory,
                // which the pool reuses only after this stream's work.
                unsafe { stream.launch(entry, grid, &arguments) }?;
            }
        }
        check.map_or(Ok(()), |(stray, length)| report_stray(stream, stray, length, wait))
    }
}

/// A step's launches, each with the number of its first thread.
fn grids(step: &Step) -> impl Iterator<Item = (usize, Grid)> {
    (0..step.threads).step_by(MAX_THREADS).map(|first| {
        let blocks = ((step.threads - first).min(MAX_THREADS) as u32).div_ceil(THREADS);
        (first, Grid { blocks: [blocks, 1, 1], threads: [THREADS, 1, 1], shared_bytes: 0 })
    })
}

fn report_stray(stream: &Stream, stray: &Buffer, length: usize, wait: &Wait<'_>) -> Result<()> {
    // Unlike the stack, this outlives a wait that gives up.
    let copy = stream.device().allocate_pinned_buffer(size_of::<i64>(), wait)?;
    stream.copy_buffer((&copy, 0), (stray, 0), size_of::<i64>(), wait)?;
    let copied = stream.device().create_event()?;
    stream.record(&copied)?;
    copied.sync_within(wait)?;
    // SAFETY: the buffer is host memory, aligned, and the copy has ended.
    match unsafe { copy.fix().cast::<i64>().read() } {
        0 => Ok(()),
        index => bail!(Argument, "index {index} is out of range for an axis of {length} elements"),
    }
}
