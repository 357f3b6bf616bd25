//! Raw compile, load and launch. Nothing here is cached or keyed.

use std::borrow::Cow;
use std::ffi::{CString, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::backend::{Capture, Raw};
use super::first_launch::LaunchedGrids;
use super::{Argument, Compiled, Device, Grid, Source, Stream};
use crate::error::{Result, bail, error};
use crate::sys::exit;

/// Code on a device. It is unloaded once it and its kernels are dropped and their work has ended.
#[derive(Clone)]
pub struct Module(Arc<LoadedModule>);

struct LoadedModule {
    device: Device,
    raw: Raw,
    /// The host has a kernel's handle, and may have launched it on any stream.
    is_exposed: AtomicBool,
}

/// A function of a module, which it keeps loaded.
#[derive(Clone)]
pub struct Kernel {
    module: Module,
    name: Arc<str>,
    raw: Raw,
    /// Kept only if the driver compiles at launch.
    launched: Option<Arc<LaunchedGrids>>,
}

impl Device {
    /// Fails with the reason if the device has no compiler. None is loaded.
    pub fn find_compiler(&self) -> Result<()> {
        self.backend().find_compiler()
    }

    /// Compiles source in the device's language, for this device.
    pub fn compile(&self, source: &Source<'_>) -> Result<Compiled> {
        let _span = crate::profile::span_with("device.compile", |label| label.text("device", self));
        self.label_error(self.backend().compile(source))
    }

    /// Loads what a compiler made.
    ///
    /// # Safety
    /// The image is whole and unchanged: drivers do not check, and some abort on a damaged one.
    pub unsafe fn load_module(&self, image: &[u8]) -> Result<Module> {
        // SAFETY: the image is a compiler's whole and unchanged output.
        let raw = self.label_error(exit::while_compiling(|| unsafe { self.backend().load_module(image) }))?;
        Ok(Module(Arc::new(LoadedModule { device: self.clone(), raw, is_exposed: false.into() })))
    }
}

impl Module {
    /// The kernel of that name.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let LoadedModule { device, raw, .. } = &*self.0;
        let c_name = CString::new(name).map_err(|_| error!(Argument, "the kernel's name {name:?} has a NUL"))?;
        // SAFETY: the module is live.
        let found = unsafe { device.backend().find_kernel(*raw, &c_name) };
        Ok(Kernel {
            module: self.clone(),
            name: name.into(),
            raw: found.map_err(|error| error.on(format_args!("{device}: kernel {name:?}")))?,
            launched: device.backend().compiles_at_launch().then(Arc::default),
        })
    }
}

impl Drop for LoadedModule {
    fn drop(&mut self) {
        let (device, backend, raw) = (&self.device, self.device.backend(), self.raw);
        if device.is_inherited() {
            return;
        }
        let launches = match device.has_captures() && !self.is_exposed.load(Relaxed) {
            true => Ok(device.fence_launches()),
            false => device.fence().map(|fence| vec![fence]),
        };
        let unload = move || {
            if let Ok(_call) = exit::DriverCall::begin_unless_exiting() {
                // SAFETY: the module is live, and all the work that could use it has ended.
                unsafe { backend.unload_module(raw) };
            }
        };
        // If no thread can be started, or the process is exiting, the module stays loaded.
        let _ = launches.and_then(|launches| device.after(launches, unload));
    }
}

impl Kernel {
    /// Where it runs.
    pub fn device(&self) -> &Device {
        &self.module.0.device
    }

    /// Whether the driver may compile it again for a launch with this grid, which an exit then has to wait for.
    #[inline]
    pub(crate) fn is_first_launch(&self, grid: &Grid) -> bool {
        self.launched.as_ref().is_some_and(|launched| launched.is_new(grid))
    }

    /// The driver's handle: a `CUfunction` on CUDA.
    pub fn raw(&self) -> *mut c_void {
        self.module.0.is_exposed.store(true, Relaxed);
        self.raw.0
    }
}

impl Stream {
    /// Queues a run of a kernel. A grid without threads runs nothing.
    ///
    /// # Safety
    /// The arguments are those that the kernel takes, and the memory that it touches is valid until it has ended.
    pub unsafe fn launch(&self, kernel: &Kernel, grid: Grid, arguments: &[Argument<'_>]) -> Result<()> {
        let (device, stream, raw) = (self.device(), self.backend_stream(), kernel.raw);
        if kernel.module.0.device != *device {
            bail!(Argument, "a kernel of {} cannot run on a stream of {device}", kernel.module.0.device);
        }
        if grid.blocks.contains(&0) || grid.threads.contains(&0) {
            return Ok(());
        }
        let _spans = self.spans("device.launch", |label| {
            let Grid { blocks, threads, .. } = grid;
            label
                .name(&kernel.name)
                .text("blocks", format_args!("{blocks:?}"))
                .text("threads", format_args!("{threads:?}"))
        });
        if stream.is_native() {
            if stream.check_accepts_work()? == Capture::None {
                stream.record_launch();
            } else {
                let (device, module) = (device.clone(), kernel.module.clone());
                stream.keep_in_graph(move || _ = device.after(Vec::new(), move || drop(module)));
            }
            // SAFETY: the kernel takes these arguments, and the memory that it touches is valid until it has ended.
            let launch = || unsafe { device.backend().launch(stream.raw(), raw, &grid, arguments) };
            return device.label_error(match &kernel.launched {
                Some(launched) if kernel.is_first_launch(&grid) => launched.add(self, &grid, launch),
                _ => launch(),
            });
        }
        let own = |argument: &Argument<'_>| match argument {
            Argument::Address(address) => Argument::Address(*address),
            Argument::Value(bytes) => Argument::Value(Cow::Owned(bytes.to_vec())),
        };
        let arguments: Vec<_> = arguments.iter().map(own).collect();
        // SAFETY: the kernel takes these arguments, and the memory that it touches is valid until it has ended.
        stream.submit(move |backend, stream| unsafe { backend.launch(stream, raw, &grid, &arguments) })
    }
}
