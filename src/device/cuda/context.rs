//! A GPU's primary context, which is current only for the length of our calls.

use std::marker::PhantomData;
use std::sync::OnceLock;

use cudarc::driver::sys::{CUcontext, CUdevice};

use super::driver::{call, fetch};
use crate::device::backend::Raw;
use crate::error::Result;
use crate::sys::lock::Mutex;

/// Retained on first use, since a context takes hundreds of megabytes, and never released.
pub(super) struct Context {
    pub(super) device: CUdevice,
    retained: OnceLock<Raw>,
    retaining: Mutex<()>,
}

/// Gives the thread back the context that it had, when dropped.
pub(super) struct Current {
    pushed: bool,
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

    pub(super) fn enter(&self) -> Result<Current> {
        let context = self.raw()?;
        // SAFETY: the context is never released.
        let pushed = unsafe {
            let before: CUcontext = fetch!(cuCtxGetCurrent())?;
            before != context && call!(cuCtxPushCurrent_v2(context))?
        };
        Ok(Current { pushed, _this_thread: PhantomData })
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        if self.pushed {
            // SAFETY: this thread pushed the context that this pops.
            let _: Result<CUcontext> = unsafe { fetch!(cuCtxPopCurrent_v2()) };
        }
    }
}
