//! Tasks: one action on given memory, on the CPU or a device.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;
use stoker_kernels::Work;

use super::action::{Action, Computation, CustomCall};
use super::channel::Core;
use super::plan::Origin;
use super::site::Site;
use super::storage::{Memory, Storage};
use super::team::Threads;
use crate::abi::stoker_array;
use crate::array::Array;
use crate::device::{Stream, Wait};
use crate::error::{Error, Result};
use crate::interpreter::ops::{CustomArgs, Description};
use crate::sys::exit::{self, DriverCall};

type Addresses = SmallVec<[*const u8; 4]>;

#[derive(Clone)]
pub(super) struct Input {
    pub(super) storage: Arc<Storage>,
    /// In bytes.
    pub(super) offset: usize,
}

/// Only the thread with the channel's turn runs one, after the tasks that fill its inputs.
pub(super) struct Task {
    pub(super) action: Arc<Action>,
    pub(super) inputs: SmallVec<[Input; 3]>,
    pub(super) outputs: SmallVec<[Arc<Storage>; 1]>,
}

impl Task {
    pub(super) fn site(&self) -> Option<&Arc<Site>> {
        self.outputs[0].site.as_ref()
    }

    /// Fills the outputs, or attaches a failure to them.
    ///
    /// # Safety
    /// The caller has the turn, and every earlier task has run.
    pub(super) unsafe fn run(mut self, core: &Core, origin: &Origin, threads: &Threads) {
        // SAFETY: the caller says so.
        unsafe {
            let inherited = self.inputs.iter().find_map(|input| input.storage.failure()).cloned();
            let failure = inherited.or_else(|| {
                let outcome = catch_unwind(AssertUnwindSafe(|| self.attempt(core, threads)));
                let error = outcome.unwrap_or_else(|panic| Err(Error::panicked(&*panic))).err()?;
                Some(core.unread.add(error.on(origin)))
            });
            failure.iter().for_each(|failure| self.outputs.iter().for_each(|output| output.fail(failure)));
        }
    }

    unsafe fn attempt(&mut self, core: &Core, threads: &Threads) -> Result<()> {
        let (action, site) = (self.action.clone(), self.site().cloned());
        // SAFETY: as for `run`.
        unsafe {
            match (&*action, site.as_deref()) {
                (Action::Transfer, _) => self.transfer(core),
                (_, None) => self.on_cpu(core, &action, threads),
                (_, Some(site)) if action.lack(site).is_none() => match prepare(&action, site) {
                    Ok(_call) => self.on_device(core, &action, site),
                    // An exit handler of the host's may be waiting for the result, and the compiler is gone.
                    Err(_) if exit::has_begun() => self.through_cpu(core, &action, site, threads),
                    Err(error) => Err(error),
                },
                (_, Some(site)) => self.through_cpu(core, &action, site, threads),
            }?;
        }
        site.map_or(Ok(()), |site| site.pace())
    }

    /// The memory of an input that nobody else holds, if the output can be written over it position by position.
    fn reusable(&mut self, core: &Core) -> Option<Memory> {
        let kernel = self.action.kernel().filter(|_| self.action.is_map())?;
        let size = self.outputs[0].size;
        let is_spare = |candidate: &Input| {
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
        let spare: SmallVec<[_; 3]> =
            self.inputs.iter().filter(|input| is_spare(input)).map(|input| Arc::as_ptr(&input.storage)).collect();
        let memory = spare.into_iter().find_map(|storage| {
            let mut seen = false;
            self.inputs.retain(|input| Arc::as_ptr(&input.storage) != storage || !std::mem::replace(&mut seen, true));
            let input = self.inputs.iter_mut().find(|input| Arc::as_ptr(&input.storage) == storage)?;
            Arc::get_mut(&mut input.storage)?.surrender()
        });
        memory.inspect(|_| _ = core.counts.in_place.fetch_add(1, Relaxed))
    }

    unsafe fn on_cpu(&mut self, core: &Core, action: &Action, threads: &Threads) -> Result<()> {
        // SAFETY: the inputs are filled, in host memory, and the outputs are ours to fill.
        unsafe {
            let address = |input: &Input| input.storage.host().start.wrapping_add(input.offset).cast_const();
            let inputs: Addresses = self.inputs.iter().map(address).collect();
            match self.reusable(core) {
                Some(memory) => self.outputs[0].set_host(memory),
                None => self.outputs.iter().try_for_each(|output| output.allocate_on_host().map(drop))?,
            }
            let outputs: SmallVec<[_; 1]> = self.outputs.iter().map(|output| output.host().start).collect();
            run_on_host(action, &inputs, &outputs, threads)
        }
    }

    unsafe fn on_device(&mut self, core: &Core, action: &Action, site: &Site) -> Result<()> {
        let mut holds = Vec::new();
        // SAFETY: the inputs are filled and this site's, the outputs are ours to fill, and the addresses are held.
        unsafe {
            let address = |input: &Input| {
                Ok(site.resident(&input.storage)?.hold(&mut holds).wrapping_add(input.offset).cast_const())
            };
            let inputs = self.inputs.iter().map(address).collect::<Result<Addresses>>()?;
            let (mut reused, mut outputs) = (self.reusable(core), SmallVec::<[_; 1]>::new());
            for output in &self.outputs {
                output.set_remote(reused.take().map_or_else(|| site.allocate(output.size).map(Memory::movable), Ok)?);
                outputs.push(output.remote().hold(&mut holds));
            }
            match action {
                Action::Compute(computation) => launch(computation, site, &inputs, outputs[0]),
                Action::Custom(call) => {
                    site.enqueue_outside_capture(|| run_custom(call, &inputs, &outputs, Some(site.stream())))
                }
                Action::Transfer => unreachable!("a transfer has no kernel"),
            }
        }
    }

    unsafe fn through_cpu(&self, core: &Core, action: &Action, site: &Site, threads: &Threads) -> Result<()> {
        core.counts.fallbacks.fetch_add(1, Relaxed);
        let mut copies = Vec::new();
        // SAFETY: the inputs are filled, each copy is as large as its storage, and the outputs are ours to fill.
        unsafe {
            let address = |input: &Input| Ok(host_address(&input.storage, &mut copies)?.wrapping_add(input.offset));
            let inputs = self.inputs.iter().map(address).collect::<Result<Addresses>>()?;
            let results = self.outputs.iter().map(|output| Memory::on_host(core, output.size));
            let results = results.collect::<Result<Vec<_>>>()?;
            run_on_host(action, &inputs, &results.iter().map(|result| result.start).collect::<Vec<_>>(), threads)?;
            for (output, result) in self.outputs.iter().zip(&results) {
                output.set_remote(site.upload(result, 0, output.size)?);
            }
        }
        Ok(())
    }

    unsafe fn transfer(&self, core: &Core) -> Result<()> {
        let (Input { storage: from, offset }, to) = (&self.inputs[0], &self.outputs[0]);
        // SAFETY: the input is filled and has the output's size from its offset on, and the output is ours to fill.
        unsafe {
            match (from.site.as_ref().filter(|_| !from.is_on_host()), &to.site) {
                (None, None) => {
                    to.allocate_on_host()?.copy_from_nonoverlapping(from.host().start.add(*offset), to.size)
                }
                (None, Some(site)) => to.set_remote(site.upload(from.host(), *offset, to.size)?),
                (Some(source), None) => to.set_host(source.download(core, from.remote(), *offset, to.size)?),
                (Some(source), Some(site)) => to.set_remote(match from.remote().buffer() {
                    Some(buffer) => {
                        let copy = site.allocate(to.size)?;
                        from.share();
                        let enqueue =
                            || site.stream().copy_buffer((&copy, 0), (buffer, *offset), to.size, &Wait::forever());
                        source.retry_after_capture(|| site.enqueue_outside_capture(enqueue))?;
                        Memory::movable(copy)
                    }
                    None => site.upload(&source.download(core, from.remote(), *offset, to.size)?, 0, to.size)?,
                }),
            }
        }
        Ok(())
    }
}

/// The start of a storage's bytes in host memory. If they have to be fetched, `copies` keeps them.
///
/// # Safety
/// The caller has the turn, and the storage is filled.
pub(super) unsafe fn host_address(storage: &Storage, copies: &mut Vec<Memory>) -> Result<*const u8> {
    // SAFETY: the caller says so.
    unsafe {
        let Some(site) = storage.site.as_ref().filter(|_| !storage.is_on_host()) else {
            return Ok(storage.host().start);
        };
        copies.push(site.download(&storage.core, storage.remote(), 0, storage.size)?);
    }
    Ok(copies[copies.len() - 1].start)
}

unsafe fn run_on_host(action: &Action, inputs: &[*const u8], outputs: &[*mut u8], threads: &Threads) -> Result<()> {
    match action {
        // SAFETY: the caller's addresses are the operands'.
        Action::Compute(computation) => unsafe { computation.run(inputs, outputs[0], threads) },
        Action::Custom(call) => run_custom(call, inputs, outputs, None),
        Action::Transfer => unreachable!("a transfer has no kernel"),
    }
}

/// Loads an action's kernels. An exit waits while the result lives, which is until the action has been queued.
fn prepare(action: &Action, site: &Site) -> Result<Option<DriverCall>> {
    let Action::Compute(computation) = action else {
        site.wait_for_capture_end();
        // The host's own kernel calls the driver where we cannot see it.
        return Ok(Some(DriverCall::begin()));
    };
    let launcher = match computation.launcher.get() {
        Some(launcher) => launcher,
        None => site
            .accelerator
            .prepare(computation.kernel(), &Wait::forever())
            .map(|made| computation.launcher.get_or_init(|| made))?,
    };
    // The wait comes first, since an exit would otherwise wait for the capture too.
    site.wait_for_capture_end();
    site.retry_after_capture(|| launcher.hold_off_exit(&site.accelerator))
}

unsafe fn launch(computation: &Computation, site: &Site, inputs: &[*const u8], output: *mut u8) -> Result<()> {
    let (launcher, wait) = (computation.launcher.get().expect("it has been prepared"), Wait::forever());
    let inputs: SmallVec<[_; 4]> = inputs.iter().map(|input| input.expose_provenance()).collect();
    // SAFETY: the caller's addresses are the operands', on this site's device.
    let launch = || unsafe { launcher.launch(&site.accelerator, &inputs, output.expose_provenance(), &wait) };
    match computation.kernel().work {
        // These wait for the device to check their indices, which fails if they were captured.
        Work::Gather { in_bounds: false, .. } | Work::Scatter { in_bounds: false, .. } => {
            site.wait_for_capture_end();
            launch()
        }
        _ => site.enqueue_outside_capture(launch),
    }
}

fn run_custom(call: &CustomCall, inputs: &[*const u8], outputs: &[*mut u8], stream: Option<&Stream>) -> Result<()> {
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
