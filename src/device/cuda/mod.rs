//! NVIDIA's GPUs. The driver is loaded on first use.

mod bindings;
mod capture;
mod context;
mod copy;
mod driver;
pub mod nvrtc;
mod streams;

use std::ffi::{CStr, c_char, c_void};
use std::sync::Arc;

use cudarc::driver::sys::CUdevice_attribute::{self, *};
use cudarc::driver::sys::CUfunction_attribute::*;
use cudarc::driver::sys::{self, CUdevice, CUdeviceptr, CUfunction, CUmodule};
use parking_lot::Mutex;

pub(crate) use self::bindings::entry_points;
use self::context::{Context, exchange_capture_mode};
use self::driver::{call, fetch};
use super::backend::{
    Argument, Backend, Compiled, CopyRange, Direction, Driver, Grid, MemoryKind, Properties, Raw, Source, Streams,
};
use crate::error::{Error, Result, Status};
use crate::platform::toolkit;
use crate::sys::fallible;

/// The oldest architecture that CUDA 13 has code for.
const OLDEST_IN_CUDA_13: u32 = 75;

pub(super) struct Cuda;

impl Driver for Cuda {
    fn start(&self) -> Result<Vec<Box<dyn Backend>>> {
        driver::start()?;
        // SAFETY: the driver has started, and each number is below its count.
        let contexts: Arc<[Context]> = unsafe {
            let count: i32 = fetch!(cuDeviceGetCount())?;
            (0..count).map(|index| fetch!(cuDeviceGet(index)).map(Context::new)).collect::<Result<_>>()?
        };
        // SAFETY: the driver has started.
        let version: i32 = unsafe { fetch!(cuDriverGetVersion()) }?;
        let gpu = |index| Gpu { index, version, contexts: contexts.clone(), staging: Mutex::default() };
        let gpus: Vec<_> = (0..contexts.len()).map(gpu).collect();
        let is_old = |gpu: &Gpu| gpu.architecture().is_ok_and(|number| number < OLDEST_IN_CUDA_13);
        toolkit::limit_to((version.cast_unsigned() / 1000).min(if gpus.iter().any(is_old) { 12 } else { u32::MAX }));
        Ok(gpus.into_iter().map(|gpu| Box::new(gpu) as _).collect())
    }

    fn current(&self) -> Option<u32> {
        // SAFETY: the driver has started.
        unsafe {
            let context: sys::CUcontext = fetch!(cuCtxGetCurrent()).ok()?;
            let device: CUdevice = if context.is_null() { return None } else { fetch!(cuCtxGetDevice()).ok()? };
            device.try_into().ok()
        }
    }
}

struct Gpu {
    index: usize,
    /// The driver's, as in 12040.
    version: i32,
    contexts: Arc<[Context]>,
    staging: Mutex<Vec<copy::Staging>>,
}

impl Gpu {
    fn context(&self) -> &Context {
        &self.contexts[self.index]
    }

    fn attribute(&self, attribute: CUdevice_attribute) -> Result<u32> {
        // SAFETY: the device is the driver's own number.
        unsafe { fetch!(cuDeviceGetAttribute(attribute, self.context().device)) }.map(i32::cast_unsigned)
    }

    /// As in `sm_90`.
    fn architecture(&self) -> Result<u32> {
        let major = self.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        Ok(major * 10 + self.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?)
    }

    /// A kernel must opt in before a block can use more than 48 KiB of shared memory, static included. This sets the
    /// device's maximum, so that no launch lowers the limit under another thread's. The context is current.
    unsafe fn allow_shared_bytes(&self, kernel: CUfunction, wanted: u32) -> Result<()> {
        // SAFETY: the kernel is live, and the context is current.
        unsafe {
            let allowed: i32 = fetch!(cuFuncGetAttribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, kernel))?;
            if wanted > allowed.cast_unsigned() {
                let declared: i32 = fetch!(cuFuncGetAttribute(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, kernel))?;
                let most = self.attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?.cast_signed();
                call!(cuFuncSetAttribute(kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, most - declared))?;
            }
        }
        Ok(())
    }
}

impl Backend for Gpu {
    fn properties(&self) -> Result<Properties> {
        let device = self.context().device;
        let mut name = [0 as c_char; 256];
        // SAFETY: the name's last byte stays NUL.
        let (name, memory, version): (_, usize, i32) = unsafe {
            call!(cuDeviceGetName(name.as_mut_ptr(), 255, device))?;
            (CStr::from_ptr(name.as_ptr()), fetch!(cuDeviceTotalMem_v2(device))?, fetch!(cuDriverGetVersion())?)
        };
        Ok(Properties {
            name: name.to_string_lossy().into_owned(),
            architecture: format!("sm_{}", self.architecture()?),
            driver_version: format!("{}.{}", version / 1000, version % 1000 / 10),
            language: "cuda".to_owned(),
            memory: memory as u64,
            compute_units: self.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            emulated: false,
            lacks_f64: false,
        })
    }

    fn free_memory(&self) -> Result<Option<u64>> {
        let _current = self.context().enter()?;
        // SAFETY: the context is current.
        unsafe { fetch!(cuMemGetInfo_v2(&mut 0)) }.map(|free: usize| Some(free as u64))
    }

    fn bind_to_thread(&self) -> Result<()> {
        let context = self.context().raw()?;
        // SAFETY: the context is never released.
        unsafe { call!(cuCtxSetCurrent(context)) }?;
        // In the default mode, our waits could spoil a graph that any of the host's threads is capturing.
        exchange_capture_mode(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED).map(drop)
    }

    fn while_current(&self, calls: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        let _current = self.context().enter_relaxed()?;
        calls()
    }

    fn allocate(&self, kind: MemoryKind, size: usize) -> Result<Option<*mut u8>> {
        let _current = self.context().enter_relaxed()?;
        // SAFETY: the context is current.
        let start = unsafe {
            match kind {
                MemoryKind::Device => fetch!(cuMemAlloc_v2(size)).map(|start: CUdeviceptr| start as *mut c_void),
                MemoryKind::Pinned => fetch!(cuMemHostAlloc(size, sys::CU_MEMHOSTALLOC_PORTABLE)),
            }
        };
        Ok(Some(start?.cast()))
    }

    unsafe fn free(&self, kind: MemoryKind, start: *mut u8) {
        let Ok(_current) = self.context().enter_relaxed() else { return };
        // SAFETY: the memory came from `allocate`.
        let _ = unsafe {
            match kind {
                MemoryKind::Device => call!(cuMemFree_v2(start as CUdeviceptr)),
                MemoryKind::Pinned => call!(cuMemFreeHost(start.cast())),
            }
        };
    }

    unsafe fn pin(&self, start: *mut u8, size: usize) -> Result<()> {
        let _current = self.context().enter_relaxed()?;
        // SAFETY: the range is mapped.
        unsafe { call!(cuMemHostRegister_v2(start.cast(), size, sys::CU_MEMHOSTREGISTER_PORTABLE)) }.map(drop)
    }

    unsafe fn unpin(&self, start: *mut u8) {
        if let Ok(_current) = self.context().enter_relaxed() {
            // SAFETY: `pin` registered it.
            let _ = unsafe { call!(cuMemHostUnregister(start.cast())) };
        }
    }

    unsafe fn copy(&self, stream: Raw, range: CopyRange, direction: Direction) -> Result<()> {
        // SAFETY: the stream is live, and both ranges are valid until it has passed the copy.
        unsafe { self.queue_copy(stream, range, direction) }
    }

    unsafe fn upload_pinned(&self, stream: Raw, range: CopyRange) -> Result<()> {
        let _current = self.context().enter()?;
        // SAFETY: the source is pinned and the destination is on the device, and both are valid until the copy ends.
        unsafe { copy::queue(stream, range, Direction::ToDevice) }
    }

    fn reaches_peers(&self) -> bool {
        true
    }

    unsafe fn copy_from_peer(&self, stream: Raw, range: CopyRange, peer: u32) -> Result<()> {
        let _current = self.context().enter()?;
        // SAFETY: the stream is live.
        unsafe { self.refuse_in_capture(stream, "a copy between GPUs", "make it outside the capture") }?;
        let (here, there) = (self.context().raw()?, self.contexts[peer as usize].raw()?);
        let (to, from) = (range.to as CUdeviceptr, range.from as CUdeviceptr);
        // SAFETY: each range is of the context named with it.
        unsafe { call!(cuMemcpyPeerAsync(to, here, from, there, range.size, stream.0.cast())) }.map(drop)
    }

    fn fills(&self, pattern_size: usize) -> bool {
        pattern_size <= 4
    }

    unsafe fn fill(&self, stream: Raw, start: *mut u8, size: usize, pattern: &[u8]) -> Result<()> {
        let _current = self.context().enter()?;
        let (start, count, stream) = (start as CUdeviceptr, size / pattern.len(), stream.0.cast());
        // SAFETY: the range is device memory, aligned to the pattern.
        let queued = unsafe {
            match *pattern {
                [a] => call!(cuMemsetD8Async(start, a, count, stream)),
                [a, b] => call!(cuMemsetD16Async(start, u16::from_ne_bytes([a, b]), count, stream)),
                [a, b, c, d] => call!(cuMemsetD32Async(start, u32::from_ne_bytes([a, b, c, d]), count, stream)),
                _ => unreachable!("`fills` refuses other patterns"),
            }
        };
        queued.map(drop)
    }

    fn streams(&self) -> Option<&dyn Streams> {
        Some(self)
    }

    fn find_compiler(&self) -> Result<()> {
        toolkit::find(toolkit::NVRTC).map(drop).map_err(nvrtc::absent)
    }

    fn compile(&self, source: &Source<'_>) -> Result<Compiled> {
        let (name, target) = ("source.cu".to_owned(), format!("sm_{}", self.architecture()?));
        Ok(nvrtc::Program { name, target, name_expressions: Vec::new() }.compile(source)?.0)
    }

    unsafe fn load_module(&self, image: &[u8]) -> Result<Raw> {
        let _current = self.context().enter_relaxed()?;
        // PTX is read up to a NUL.
        let image = fallible::joined(&[image, &[0]])?;
        // SAFETY: the image is a compiler's.
        let loaded = unsafe { fetch!(cuModuleLoadData(image.as_ptr().cast())) };
        loaded.map(|module: CUmodule| Raw(module.cast())).map_err(|error| match error.status() {
            Status::Device if toolkit::is_limited() => {
                let remedy = toolkit::nvrtc_remedy();
                Error::new(Status::Device, format_args!("{error}; if CUDA 13 made the code, {remedy}"))
            }
            _ => error,
        })
    }

    unsafe fn unload_module(&self, module: Raw) {
        if let Ok(_current) = self.context().enter_relaxed() {
            // SAFETY: the module is ours, and idle.
            let _ = unsafe { call!(cuModuleUnload(module.0.cast())) };
        }
    }

    unsafe fn find_kernel(&self, module: Raw, name: &CStr) -> Result<Raw> {
        let _current = self.context().enter()?;
        // SAFETY: the module is live.
        let kernel: CUfunction = unsafe { fetch!(cuModuleGetFunction(module.0.cast(), name.as_ptr())) }?;
        Ok(Raw(kernel.cast()))
    }

    unsafe fn launch(&self, stream: Raw, kernel: Raw, grid: &Grid, arguments: &[Argument<'_>]) -> Result<()> {
        let _current = self.context().enter()?;
        let Grid { blocks: [x, y, z], threads: [i, j, k], shared_bytes } = *grid;
        let mut values: Vec<*mut c_void> =
            arguments.iter().map(|argument| argument.bytes().cast_mut().cast()).collect();
        let (kernel, stream, no_extra) = (kernel.0.cast(), stream.0.cast(), std::ptr::null_mut());
        // SAFETY: the kernel is live and takes these arguments, which the driver only reads.
        unsafe {
            if shared_bytes > 0 {
                self.allow_shared_bytes(kernel, shared_bytes)?;
            }
            call!(cuLaunchKernel(kernel, x, y, z, i, j, k, shared_bytes, stream, values.as_mut_ptr(), no_extra))
                .map(drop)
        }
    }
}
