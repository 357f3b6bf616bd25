//! Finding NVIDIA's driver, and calling it.

use std::ffi::{CStr, c_char, c_void};
use std::ops::RangeInclusive;
use std::ptr;

use cudarc::driver::sys::{self, *};
use once_cell::race::OnceBox;

use super::entry_points;
use crate::error::{Error, Result, Status, bail, error};
use crate::platform::{self, Library};
use crate::sys::{float_environment, loader};

entry_points! {
    pub(super) struct Functions like sys {
        cuInit(u32);
        cuDriverGetVersion(*mut i32);
        cuDeviceGet(*mut CUdevice, i32);
        cuDeviceGetCount(*mut i32);
        cuDeviceGetName(*mut c_char, i32, CUdevice);
        cuDeviceGetAttribute(*mut i32, CUdevice_attribute, CUdevice);
        cuDeviceTotalMem_v2(*mut usize, CUdevice);
        cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice);
        cuCtxGetCurrent(*mut CUcontext);
        cuCtxGetDevice(*mut CUdevice);
        cuCtxPushCurrent_v2(CUcontext);
        cuCtxPopCurrent_v2(*mut CUcontext);
        cuCtxSynchronize();
        cuMemGetInfo_v2(*mut usize, *mut usize);
        cuMemAlloc_v2(*mut CUdeviceptr, usize);
        cuMemFree_v2(CUdeviceptr);
        cuMemHostAlloc(*mut *mut c_void, usize, u32);
        cuMemFreeHost(*mut c_void);
        cuMemHostRegister_v2(*mut c_void, usize, u32);
        cuMemHostUnregister(*mut c_void);
        cuPointerGetAttributes(u32, *mut CUpointer_attribute, *mut *mut c_void, CUdeviceptr);
        cuMemcpyHtoDAsync_v2(CUdeviceptr, *const c_void, usize, CUstream);
        cuMemcpyDtoHAsync_v2(*mut c_void, CUdeviceptr, usize, CUstream);
        cuMemcpyDtoDAsync_v2(CUdeviceptr, CUdeviceptr, usize, CUstream);
        cuMemcpyPeerAsync(CUdeviceptr, CUcontext, CUdeviceptr, CUcontext, usize, CUstream);
        cuMemsetD8Async(CUdeviceptr, u8, usize, CUstream);
        cuMemsetD16Async(CUdeviceptr, u16, usize, CUstream);
        cuMemsetD32Async(CUdeviceptr, u32, usize, CUstream);
        cuStreamCreateWithPriority(*mut CUstream, u32, i32);
        cuStreamDestroy_v2(CUstream);
        cuStreamGetCtx(CUstream, *mut CUcontext);
        cuStreamQuery(CUstream);
        cuStreamSynchronize(CUstream);
        cuStreamWaitEvent(CUstream, CUevent, u32);
        cuLaunchHostFunc(CUstream, CUhostFn, *mut c_void);
        cuEventCreate(*mut CUevent, u32);
        cuEventDestroy_v2(CUevent);
        cuEventRecord(CUevent, CUstream);
        cuEventQuery(CUevent);
        cuEventSynchronize(CUevent);
        cuModuleLoadData(*mut CUmodule, *const c_void);
        cuModuleUnload(CUmodule);
        cuModuleGetFunction(*mut CUfunction, CUmodule, *const c_char);
        cuFuncGetAttribute(*mut i32, CUfunction_attribute, CUfunction);
        cuFuncSetAttribute(CUfunction, CUfunction_attribute, i32);
        cuLaunchKernel(CUfunction, u32, u32, u32, u32, u32, u32, u32, CUstream, *mut *mut c_void, *mut *mut c_void);
        cuCtxSetCurrent(CUcontext);
        cuThreadExchangeStreamCaptureMode(*mut CUstreamCaptureMode);
        cuStreamIsCapturing(CUstream, *mut CUstreamCaptureStatus);
    }
}

static DRIVER: OnceBox<(Library, Functions)> = OnceBox::new();

#[inline]
pub(super) fn functions() -> &'static Functions {
    &DRIVER.get().expect("no call comes before the start").1
}

/// Calls the driver.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::device::cuda::driver::outcome(
            stringify!($function),
            $crate::sys::float_environment::preserved(|| {
                ($crate::device::cuda::driver::functions().$function)($($argument),*)
            }),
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
    const OF_CAPTURES: RangeInclusive<u32> = CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED as u32
        ..=CUresult::CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD as u32;
    let usual = if OF_CAPTURES.contains(&code) { Status::State } else { Status::Device };
    let status = STATUSES.iter().find(|(known, _)| *known as u32 == code).map_or(usual, |&(_, status)| status);
    let [name, meaning] = [c"cuGetErrorName", c"cuGetErrorString"].map(|entry| error_text(entry, code));
    Error::new(status, format_args!("{function} failed with error {code}, {name}: {meaning}"))
}

/// An entry point that a driver may lack, or that cudarc declares in a way that we cannot use. `F` is its signature.
pub(super) unsafe fn entry_point<F: Copy>(name: &CStr) -> Option<F> {
    // SAFETY: the driver is never unloaded, and `F` is the function pointer type of this entry point.
    DRIVER.get()?.0.symbol(name).map(|address| unsafe { std::mem::transmute_copy(&address) })
}

/// Looks the text up by number, since the code may not be in cudarc's enum.
fn error_text(entry: &CStr, code: u32) -> String {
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
    // SAFETY: this is NVIDIA's driver.
    let library = unsafe { platform::load("libcuda.so.1") };
    let library = library.map_err(|why| error!(Unavailable, "CUDA needs NVIDIA's driver: {why}"))?;
    let mapped = || loader::file_at(library.symbol(c"cuInit")?.as_ptr());
    let file = || mapped().unwrap_or_else(|| "libcuda.so.1".into());
    let found = Functions::of(library).map_err(|missing| {
        error!(Unavailable, "{} lacks {missing}; install NVIDIA's driver for CUDA 11 or later", file().display())
    })?;
    let _ = DRIVER.set(Box::new((library, found)));
    // SAFETY: it takes no flags.
    let code = float_environment::preserved(|| unsafe { (functions().cuInit)(0) });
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
