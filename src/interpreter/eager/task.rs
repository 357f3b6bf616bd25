//! Tasks: one step of a plan, bound to its storages. This is where a queued operator reaches its kernels.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use smallvec::SmallVec;
use stoker_kernels::cpu::Scratch;
use stoker_kernels::{FusedWork, Work};

use super::context::DeviceContext;
use super::failure::UnreadErrors;
use super::memory::{Allocation, HostAllocator};
use super::storage::Storage;
use super::thread_pool::CpuThreads;
use crate::abi::stoker_array;
use crate::array::Array;
use crate::device::{Stream, Wait};
use crate::error::{Error, Result};
use crate::interpreter::ops::{CustomArgs, Description};
use crate::interpreter::planning::{Action, CustomKernel, OpLabel, PreparedKernel};
use crate::sys::exit::{self, DriverCall};

type Addresses = SmallVec<[*const u8; 4]>;

/// What a task needs of its channel.
pub(super) struct TaskEnv<'a> {
    pub(super) host: &'a HostAllocator,
    pub(super) errors: &'a UnreadErrors,
    pub(super) counters: &'a Counters,
    pub(super) threads: CpuThreads,
}

/// A channel's statistics of its queued tasks.
#[derive(Default)]
pub(super) struct Counters {
    pub(super) kernels: AtomicU64,
    pub(super) fused: AtomicU64,
    pub(super) in_place: AtomicU64,
    pub(super) fallbacks: AtomicU64,
}

#[derive(Clone)]
pub(super) struct TaskInput {
    pub(super) storage: Arc<Storage>,
    /// In bytes.
    pub(super) offset: usize,
}

/// Every unsafe method has the requirement of [`Task::run`].
pub(super) struct Task {
    pub(super) action: Arc<Action>,
    pub(super) inputs: SmallVec<[TaskInput; 3]>,
    pub(super) outputs: SmallVec<[Arc<Storage>; 1]>,
}

impl Task {
    pub(super) fn context(&self) -> Option<&Arc<DeviceContext>> {
        self.outputs[0].context.as_ref()
    }

    /// Fills the outputs, or attaches an error to them: an input's, or its own.
    ///
    /// # Safety
    /// The caller holds the executor, and every earlier task has run. So the inputs are filled or have failed, and the
    /// caller is the outputs' writer.
    pub(super) unsafe fn run(mut self, env: &TaskEnv<'_>, label: &OpLabel) {
        // SAFETY: this thread may read the inputs and write the outputs, and runs the task only if no input failed.
        unsafe {
            let inherited = self.inputs.iter().find_map(|input| input.storage.error()).cloned();
            let error = inherited.or_else(|| {
                let outcome = catch_unwind(AssertUnwindSafe(|| self.try_run(env)));
                let error = outcome.unwrap_or_else(|panic| Err(Error::panicked(&*panic))).err()?;
                Some(env.errors.add(error.on(label)))
            });
            error.iter().for_each(|error| self.outputs.iter().for_each(|output| output.fail(error)));
        }
    }

    unsafe fn try_run(&mut self, env: &TaskEnv<'_>) -> Result<()> {
        let (action, context) = (self.action.clone(), self.context().cloned());
        // SAFETY: the inputs are filled, and this thread is the outputs' writer.
        unsafe {
            match (&*action, context.as_deref()) {
                (Action::Transfer, _) => self.transfer(env),
                (_, None) => self.run_on_cpu(env, &action),
                (_, Some(context)) if action.unsupported_reason(&context.accelerator).is_none() => {
                    match prepare(&action, context) {
                        Ok(_call) => self.run_on_device(env, &action, context),
                        // An exit handler of the host's may be waiting for the result, and the compiler is gone.
                        Err(_) if exit::has_begun() => self.fall_back_to_cpu(env, &action, context),
                        Err(error) => Err(error),
                    }
                }
                (_, Some(context)) => self.fall_back_to_cpu(env, &action, context),
            }?;
        }
        context.map_or(Ok(()), |context| context.throttle())
    }

    /// For an update in place: the memory of an input that only this task holds, if the output can be written over it
    /// element by element.
    fn take_reusable_input(&mut self, env: &TaskEnv<'_>) -> Option<Allocation> {
        let kernel = self.action.kernel().filter(|_| self.action.is_elementwise())?;
        let size = self.outputs[0].size;
        let is_reusable = |candidate: &TaskInput| {
            let uses = self
                .inputs
                .iter()
                .zip(&kernel.inputs)
                .filter(|(input, _)| Arc::ptr_eq(&input.storage, &candidate.storage));
            candidate.storage.size == size
                && uses.clone().count() == Arc::strong_count(&candidate.storage)
                && uses.into_iter().all(|(input, operand)| {
                    input.offset == 0 && operand.view.is_dense() && operand.element.size() == kernel.element.size()
                })
        };
        let reusable: SmallVec<[_; 3]> =
            self.inputs.iter().filter(|input| is_reusable(input)).map(|input| Arc::as_ptr(&input.storage)).collect();
        let allocation = reusable.into_iter().find_map(|storage| {
            let mut seen = false;
            self.inputs.retain(|input| Arc::as_ptr(&input.storage) != storage || !std::mem::replace(&mut seen, true));
            let input = self.inputs.iter_mut().find(|input| Arc::as_ptr(&input.storage) == storage)?;
            Arc::get_mut(&mut input.storage)?.take_for_reuse()
        });
        allocation.inspect(|_| _ = env.counters.in_place.fetch_add(1, Relaxed))
    }

    /// As `take_reusable_input`, for an output of a fused primitive.
    fn take_overwritable_input(&mut self, env: &TaskEnv<'_>, work: &FusedWork, output: usize) -> Option<Allocation> {
        let input = &mut self.inputs[work.overwritable_input(output)?];
        let storage = Arc::get_mut(&mut input.storage).filter(|storage| storage.size == self.outputs[output].size)?;
        storage.take_for_reuse().inspect(|_| _ = env.counters.in_place.fetch_add(1, Relaxed))
    }

    /// The kernel's weights in packed form, if they are constant or have been used like this before.
    unsafe fn packed_weights(&self, env: &TaskEnv<'_>, action: &Action, inputs: &[*const u8]) -> Option<*const u8> {
        let kernel = &action.prepared()?.on_cpu;
        let packing = kernel.packing()?;
        let TaskInput { storage, offset } = &self.inputs[packing.input];
        // SAFETY: this thread holds the executor, the input is filled, and `pack` is given room for its packed form.
        unsafe {
            let pack = |packed| kernel.pack(inputs[packing.input], packed, &env.threads);
            Some(storage.packed()?.get(*offset, packing, env.host, pack))
        }
    }

    unsafe fn run_on_cpu(&mut self, env: &TaskEnv<'_>, action: &Action) -> Result<()> {
        // SAFETY: the inputs are filled, in host memory, and the outputs are ours to fill.
        unsafe {
            let address = |input: &TaskInput| input.storage.on_host().start.wrapping_add(input.offset).cast_const();
            let inputs: Addresses = self.inputs.iter().map(address).collect();
            let packed = self.packed_weights(env, action, &inputs).unwrap_or_default();
            for output in 0..self.outputs.len() {
                let reused = match action.kernel().map(|kernel| &kernel.work) {
                    Some(Work::Fused(work)) => self.take_overwritable_input(env, work, output),
                    _ => self.take_reusable_input(env),
                };
                match reused {
                    Some(allocation) => self.outputs[output].set_on_host(allocation, env.host),
                    None => _ = self.outputs[output].allocate_on_host(env.host)?,
                }
            }
            let outputs: SmallVec<[_; 1]> = self.outputs.iter().map(|output| output.on_host().start).collect();
            call_on_host(env, action, &inputs, &outputs, packed)
        }
    }

    unsafe fn run_on_device(&mut self, env: &TaskEnv<'_>, action: &Action, context: &DeviceContext) -> Result<()> {
        let mut holds = Vec::new();
        // SAFETY: the inputs are filled and on this device, the outputs are ours to fill, and the addresses are held.
        unsafe {
            let address = |input: &TaskInput| {
                Ok(input.storage.ensure_on_device(context)?.hold(&mut holds).wrapping_add(input.offset).cast_const())
            };
            let inputs = self.inputs.iter().map(address).collect::<Result<Addresses>>()?;
            let (mut reused, mut outputs) = (self.take_reusable_input(env), SmallVec::<[_; 1]>::new());
            for output in &self.outputs {
                output.set_on_device(
                    reused.take().map_or_else(|| context.allocate(output.size).map(Allocation::movable), Ok)?,
                );
                outputs.push(output.on_device().hold(&mut holds));
            }
            match action {
                Action::Kernel(prepared) => launch(prepared, context, &inputs, outputs[0]),
                Action::Custom(call) => {
                    context.enqueue_outside_capture(|| run_custom(call, &inputs, &outputs, Some(context.stream())))
                }
                Action::Transfer => unreachable!("a transfer has no kernel"),
            }
        }
    }

    /// Downloads the inputs, runs on the CPU, and uploads the outputs.
    unsafe fn fall_back_to_cpu(&self, env: &TaskEnv<'_>, action: &Action, context: &DeviceContext) -> Result<()> {
        env.counters.fallbacks.fetch_add(1, Relaxed);
        let mut copies = Vec::new();
        // SAFETY: the inputs are filled, each copy is as large as its storage, and the outputs are ours to fill.
        unsafe {
            let address =
                |input: &TaskInput| Ok(input.storage.host_address(env.host, &mut copies)?.wrapping_add(input.offset));
            let inputs = self.inputs.iter().map(address).collect::<Result<Addresses>>()?;
            let results = self.outputs.iter().map(|output| env.host.allocate(output.size));
            let results = results.collect::<Result<Vec<_>>>()?;
            call_on_host(
                env,
                action,
                &inputs,
                &Vec::from_iter(results.iter().map(|result| result.start)),
                std::ptr::null(),
            )?;
            for (output, result) in self.outputs.iter().zip(&results) {
                output.set_on_device(context.upload(result, 0, output.size)?);
            }
        }
        Ok(())
    }

    unsafe fn transfer(&self, env: &TaskEnv<'_>) -> Result<()> {
        let (TaskInput { storage: from, offset }, to) = (&self.inputs[0], &self.outputs[0]);
        // SAFETY: the input is filled and has the output's size from its offset on, and the output is ours to fill.
        unsafe {
            match (from.only_on(), &to.context) {
                (None, None) => {
                    to.allocate_on_host(env.host)?.copy_from_nonoverlapping(from.on_host().start.add(*offset), to.size)
                }
                (None, Some(context)) => to.set_on_device(context.upload(from.on_host(), *offset, to.size)?),
                (Some(source), None) => {
                    to.set_on_host(source.download(env.host, from.on_device(), *offset, to.size)?, env.host)
                }
                (Some(source), Some(context)) => to.set_on_device(match from.on_device().buffer() {
                    Some(buffer) => {
                        let copy = context.allocate(to.size)?;
                        from.mark_shared();
                        let enqueue =
                            || context.stream().copy_buffer((&copy, 0), (buffer, *offset), to.size, &Wait::forever());
                        source.retry_after_capture(|| context.enqueue_outside_capture(enqueue))?;
                        Allocation::movable(copy)
                    }
                    None => {
                        context.upload(&source.download(env.host, from.on_device(), *offset, to.size)?, 0, to.size)?
                    }
                }),
            }
        }
        Ok(())
    }
}

/// # Safety
/// The addresses are of host memory that holds the action's operands. `packed` is null, or has its packed weights.
unsafe fn call_on_host(
    env: &TaskEnv<'_>,
    action: &Action,
    inputs: &[*const u8],
    outputs: &[*mut u8],
    packed: *const u8,
) -> Result<()> {
    match action {
        Action::Kernel(prepared) => {
            let workspace = match prepared.on_cpu.workspace_bytes(env.threads.0, !packed.is_null()) {
                0 => Allocation::default(),
                bytes => env.host.allocate(bytes)?,
            };
            // SAFETY: the addresses are of the kernel's operands, in host memory, and the workspace has the size it asked for.
            unsafe {
                prepared.run_on_cpu(inputs, outputs, Scratch { workspace: workspace.start, packed }, &env.threads)
            }
        }
        Action::Custom(call) => run_custom(call, inputs, outputs, None),
        Action::Transfer => unreachable!("a transfer has no kernel"),
    }
}

/// Compiles and loads an action's kernels. An exit waits while the result lives, which is until they are launched.
fn prepare(action: &Action, context: &DeviceContext) -> Result<Option<DriverCall>> {
    let Action::Kernel(prepared) = action else {
        context.wait_for_capture_end();
        // The host's own kernel calls the driver where we cannot see it.
        return Ok(Some(DriverCall::begin()));
    };
    let launcher = match prepared.launcher.get() {
        Some(launcher) => launcher,
        None => context
            .accelerator
            .prepare(prepared.kernel(), &Wait::forever())
            .map(|made| prepared.launcher.get_or_init(|| made))?,
    };
    // The wait comes first, since an exit would otherwise wait for the capture too.
    context.wait_for_capture_end();
    context.retry_after_capture(|| launcher.hold_off_exit(&context.accelerator))
}

/// # Safety
/// The addresses are of the kernel's operands on this device, and [`prepare`] has succeeded.
unsafe fn launch(
    prepared: &PreparedKernel,
    context: &DeviceContext,
    inputs: &[*const u8],
    output: *mut u8,
) -> Result<()> {
    let (launcher, wait) = (prepared.launcher.get().expect("it has been prepared"), Wait::forever());
    let inputs: SmallVec<[_; 4]> = inputs.iter().map(|input| input.expose_provenance()).collect();
    // SAFETY: the addresses are of the kernel's operands on this device, and the pool reuses them in stream order.
    let launch = || unsafe { launcher.launch(&context.accelerator, &inputs, output.expose_provenance(), &wait) };
    match prepared.kernel().work {
        // These wait for the device to check their indices, which fails if they were captured.
        Work::Gather { in_bounds: false, .. } | Work::Scatter { in_bounds: false, .. } => {
            context.wait_for_capture_end();
            launch()
        }
        _ => context.enqueue_outside_capture(launch),
    }
}

fn run_custom(call: &CustomKernel, inputs: &[*const u8], outputs: &[*mut u8], stream: Option<&Stream>) -> Result<()> {
    let array = |description: &Description, data: *const u8| stoker_array {
        data: data.cast_mut().cast(),
        ..*Array::without_data(description.bytes(), description.dtype, &description.shape).raw()
    };
    let omitted = stoker_array { data: std::ptr::null_mut(), size: 0, shape: std::ptr::null(), rank: 0, dtype: 0 };
    let mut given = inputs.iter();
    let input = |input: &Option<Description>| input.as_ref().and_then(|input| Some(array(input, *given.next()?)));
    let inputs: Vec<_> = call.inputs.iter().map(input).map(|input| input.unwrap_or(omitted)).collect();
    let outputs: Vec<_> = call.outputs.iter().zip(outputs).map(|(output, &data)| array(output, data)).collect();
    call.custom.run(&CustomArgs { attributes: &call.attributes, inputs: &inputs, outputs: &outputs, stream })
}
