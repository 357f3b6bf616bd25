//! Finding NVIDIA's driver, and calling it without the panics and the closed enum of its bindings.

use std::ffi::{CStr, c_char, c_void};
use std::ptr;

use cudarc::driver::sys::{self, CUresult};

use crate::error::{Error, Result, Status, bail};
use crate::platform;
use crate::sys::loader;

/// Every entry point that we call. cudarc panics on one that is missing, so all are looked for first.
const ENTRY_POINTS: &str = "cuInit cuDriverGetVersion cuGetErrorName cuGetErrorString cuDeviceGet cuDeviceGetCount \
    cuDeviceGetName cuDeviceGetAttribute cuDeviceTotalMem_v2 cuDevicePrimaryCtxRetain cuCtxGetCurrent cuCtxGetDevice \
    cuCtxPushCurrent_v2 cuCtxPopCurrent_v2 cuCtxSynchronize cuMemGetInfo_v2 cuMemAlloc_v2 cuMemFree_v2 \
    cuMemHostAlloc cuMemFreeHost cuMemHostRegister_v2 cuMemHostUnregister cuPointerGetAttributes cuMemcpyHtoDAsync_v2 \
    cuMemcpyDtoHAsync_v2 cuMemcpyDtoDAsync_v2 cuMemcpyPeerAsync cuMemsetD8Async cuMemsetD16Async cuMemsetD32Async \
    cuStreamCreateWithPriority cuStreamDestroy_v2 cuStreamGetCtx cuStreamQuery cuStreamSynchronize cuStreamWaitEvent cuLaunchHostFunc \
    cuEventCreate cuEventDestroy_v2 cuEventRecord cuEventQuery cuEventSynchronize cuModuleLoadData \
    cuModuleUnload cuModuleGetFunction cuFuncSetAttribute cuLaunchKernel cuCtxSetCurrent \
    cuThreadExchangeStreamCaptureMode cuStreamIsCapturing";

/// Calls the driver. Its code becomes a number at once, since a newer driver has codes that the enum lacks.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::device::cuda::driver::outcome(
            stringify!($function),
            cudarc::driver::sys::$function($($argument),*) as u32,
        )
    };
}

/// As `call!`, for a function whose first parameter is its result.
macro_rules! fetch {
    ($function:ident($($argument:expr),* $(,)?)) => {{
        let mut result = Default::default();
        $crate::device::cuda::driver::call!($function(&mut result $(, $argument)*)).map(|_| result)
    }};
}

pub(super) use {call, fetch};

/// False for "not ready", which only queries return.
#[inline]
pub(super) fn outcome(function: &str, code: u32) -> Result<bool> {
    match code {
        0 => Ok(true),
        _ if code == CUresult::CUDA_ERROR_NOT_READY as u32 => Ok(false),
        _ => Err(failure(function, code)),
    }
}

#[cold]
fn failure(function: &str, code: u32) -> Error {
    const STATUSES: [(CUresult, Status); 3] = [
        (CUresult::CUDA_ERROR_OUT_OF_MEMORY, Status::Memory),
        (CUresult::CUDA_ERROR_NOT_FOUND, Status::NotFound),
        (CUresult::CUDA_ERROR_NOT_SUPPORTED, Status::Unsupported),
    ];
    let status = STATUSES.iter().find(|(known, _)| *known as u32 == code).map_or(Status::Device, |&(_, status)| status);
    let [name, meaning] = ["cuGetErrorName", "cuGetErrorString"].map(|entry| words(entry, code));
    Error::new(status, format_args!("{function} failed with error {code}, {name}: {meaning}"))
}

/// An entry point that cudarc lacks, or declares in a way that we cannot use. `F` is its signature.
pub(super) unsafe fn entry_point<F: Copy>(name: &str) -> Option<F> {
    // SAFETY: the driver is loaded for good, and the caller names the right type.
    unsafe { sys::culib().get::<F>(name) }.ok().map(|symbol| *symbol)
}

/// Asks by number, since the code may not be in the enum.
fn words(entry: &str, code: u32) -> String {
    let mut text = ptr::null();
    // SAFETY: both entry points have this signature, and give static text or leave it NULL.
    unsafe {
        if let Some(ask) = entry_point::<unsafe extern "C" fn(u32, *mut *const c_char) -> u32>(entry) {
            ask(code, &mut text);
        }
        if text.is_null() { "unknown".to_owned() } else { CStr::from_ptr(text).to_string_lossy().into_owned() }
    }
}

/// Loads and initialises the driver.
pub(super) fn start() -> Result<()> {
    // SAFETY: these load NVIDIA's driver. One that we open by its path is the one that cudarc then finds by name.
    let (found, present) = unsafe { (platform::load("libcuda.so.1"), sys::is_culib_present()) };
    if !present {
        let why = found.err().map_or("libcuda.so.1 calls itself by another name".to_owned(), |why| why.to_string());
        bail!(Unavailable, "CUDA needs NVIDIA's driver: {why}");
    }
    // SAFETY: the symbol is only looked for.
    let address = |name: &str| unsafe { entry_point::<*const c_void>(name) };
    let file = || address("cuInit").and_then(loader::file_at).unwrap_or_else(|| "libcuda.so.1".into());
    if let Some(missing) = ENTRY_POINTS.split(' ').find(|name| address(name).is_none()) {
        bail!(Unavailable, "{} lacks {missing}; install NVIDIA's driver for CUDA 11 or later", file().display());
    }
    // SAFETY: the entry point exists.
    let code = unsafe { sys::cuInit(0) } as u32;
    let remedy = match code {
        0 => return Ok(()),
        _ if code == CUresult::CUDA_ERROR_STUB_LIBRARY as u32 => {
            "that is a CUDA toolkit's stub, not the driver: take its stubs folder out of LD_LIBRARY_PATH"
        }
        _ if code == CUresult::CUDA_ERROR_NO_DEVICE as u32 => "check CUDA_VISIBLE_DEVICES and what nvidia-smi says",
        _ if code == CUresult::CUDA_ERROR_NOT_INITIALIZED as u32 => "CUDA cannot work in a child forked after its use",
        _ => "see what nvidia-smi says",
    };
    bail!(Unavailable, "{}: {}; {remedy}", file().display(), failure("cuInit", code))
}
