//! A GPU's primary context, which is current only for the length of our calls.

use std::marker::PhantomData;
use std::sync::OnceLock;

use cudarc::driver::sys::{CUcontext, CUdevice, CUstreamCaptureMode};
use parking_lot::Mutex;

use super::driver::{call, fetch};
use crate::device::backend::Raw;
use crate::error::Result;

/// Retained on first use, since a context takes hundreds of megabytes, and never released.
pub(super) struct Context {
    pub(super) device: CUdevice,
    retained: OnceLock<Raw>,
    retaining: Mutex<()>,
}

/// Restores the thread's previous context and capture mode when dropped.
pub(super) struct ContextGuard {
    pushed: bool,
    /// The thread's own capture mode, while the relaxed mode replaces it.
    capture_mode: Option<CUstreamCaptureMode>,
    _this_thread: PhantomData<*const ()>,
}

impl Context {
    pub(super) fn new(device: CUdevice) -> Self {
        Self { device, retained: OnceLock::new(), retaining: Mutex::default() }
    }

    pub(super) fn raw(&self) -> Result<CUcontext> {
        if self.retained.get().is_none() {
            let _one_at_a_time = self.retaining.lock();
            if self.retained.get().is_none() {
                // SAFETY: the device is the driver's own number.
                let context: CUcontext = unsafe { fetch!(cuDevicePrimaryCtxRetain(self.device)) }?;
                let _ = self.retained.set(Raw(context.cast()));
            }
        }
        Ok(self.retained.wait().0.cast())
    }

    pub(super) fn enter(&self) -> Result<ContextGuard> {
        crate::sys::exit::pause_point();
        let context = self.raw()?;
        // SAFETY: the context is never released.
        let pushed = unsafe {
            let before: CUcontext = fetch!(cuCtxGetCurrent())?;
            before != context && call!(cuCtxPushCurrent_v2(context))?
        };
        Ok(ContextGuard { pushed, capture_mode: None, _this_thread: PhantomData })
    }

    /// As `enter`, in the relaxed capture mode. Calls that allocate, free, wait or poll need that, or they would
    /// invalidate a graph that any thread is capturing.
    pub(super) fn enter_relaxed(&self) -> Result<ContextGuard> {
        let mut current = self.enter()?;
        current.capture_mode = Some(exchange_capture_mode(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?);
        Ok(current)
    }
}

/// Sets the calling thread's mode, and gives the one before.
pub(super) fn exchange_capture_mode(mut mode: CUstreamCaptureMode) -> Result<CUstreamCaptureMode> {
    // SAFETY: the mode is writable.
    unsafe { call!(cuThreadExchangeStreamCaptureMode(&mut mode)) }.map(|_| mode)
}

impl Drop for ContextGuard {
    fn drop(&mut self) {
        let _ = self.capture_mode.map(exchange_capture_mode);
        if self.pushed {
            // SAFETY: this thread pushed the context that this pops.
            let _: Result<CUcontext> = unsafe { fetch!(cuCtxPopCurrent_v2()) };
        }
    }
}
