//! CUDA's streams and events.

use std::time::Duration;

use cudarc::driver::sys::{CUcontext, CUevent, CUevent_flags, CUstream, CUstream_flags};

use super::Gpu;
use super::driver::{call, entry_point, fetch, outcome};
use crate::device::backend::{Capture, Raw, Streams, unsupported};
use crate::error::{Result, Status, bail};

/// `CU_STREAM_LEGACY` and `CU_STREAM_PER_THREAD`.
const LEGACY: usize = 1;
const PER_THREAD: usize = 2;
/// The first driver with `cuCtxRecordEvent`.
const RECORDS_CONTEXTS_FROM: i32 = 12050;

impl Streams for Gpu {
    fn create_stream(&self, priority: i32) -> Result<Raw> {
        let _current = self.context().enter()?;
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the context is current. CUDA's most urgent priority is its lowest, and it clamps the number.
        let stream: CUstream = unsafe { fetch!(cuStreamCreateWithPriority(flags, priority.saturating_neg())) }?;
        Ok(Raw(stream.cast()))
    }

    unsafe fn wrap_stream(&self, host: Raw) -> Result<Raw> {
        if host.0.addr() == PER_THREAD {
            bail!(Argument, "CU_STREAM_PER_THREAD is another stream on each thread; create one, and wrap that");
        }
        let _current = self.context().enter()?;
        let mut owner = CUcontext::default();
        // SAFETY: the host's stream is live, and the output is writable.
        unsafe { call!(cuStreamGetCtx(host.0.cast(), &mut owner)) }?;
        if owner != self.context().raw()? {
            bail!(Argument, "the stream is not of this device's primary context; name the device that made it");
        }
        Ok(host)
    }

    unsafe fn destroy_stream(&self, stream: Raw, wrapped: bool) {
        if !wrapped && let Ok(_current) = self.context().enter() {
            // SAFETY: the stream is ours.
            let _ = unsafe { call!(cuStreamDestroy_v2(stream.0.cast())) };
        }
    }

    unsafe fn is_idle(&self, stream: Raw) -> Result<Option<bool>> {
        let _current = self.context().enter_relaxed()?;
        // SAFETY: the stream is live.
        unsafe { call!(cuStreamQuery(stream.0.cast())) }.map(Some)
    }

    fn create_event(&self, timed: bool) -> Result<Raw> {
        let _current = self.context().enter()?;
        let timing = if timed { 0 } else { CUevent_flags::CU_EVENT_DISABLE_TIMING as u32 };
        // SAFETY: the context is current.
        let event: CUevent = unsafe { fetch!(cuEventCreate(CUevent_flags::CU_EVENT_BLOCKING_SYNC as u32 | timing)) }?;
        Ok(Raw(event.cast()))
    }

    unsafe fn destroy_event(&self, event: Raw) {
        if let Ok(_current) = self.context().enter() {
            // SAFETY: the event is ours.
            let _ = unsafe { call!(cuEventDestroy_v2(event.0.cast())) };
        }
    }

    unsafe fn record(&self, stream: Raw, event: Raw) -> Result<()> {
        let _current = self.context().enter()?;
        // SAFETY: both are live.
        unsafe { call!(cuEventRecord(event.0.cast(), stream.0.cast())) }.map(drop)
    }

    fn waits_for_peers(&self) -> bool {
        true
    }

    unsafe fn wait(&self, stream: Raw, event: Raw) -> Result<()> {
        let _current = self.context().enter()?;
        // SAFETY: both are live.
        unsafe { call!(cuStreamWaitEvent(stream.0.cast(), event.0.cast(), 0)) }.map(drop)
    }

    unsafe fn is_done(&self, event: Raw) -> Result<bool> {
        let _current = self.context().enter_relaxed()?;
        // SAFETY: the event is live.
        unsafe { call!(cuEventQuery(event.0.cast())) }
    }

    unsafe fn synchronize_event(&self, event: Raw) -> Result<bool> {
        let _current = self.context().enter_relaxed()?;
        // SAFETY: the event is live.
        unsafe { call!(cuEventSynchronize(event.0.cast())) }
    }

    unsafe fn elapsed(&self, start: Raw, end: Raw) -> Result<Duration> {
        let _current = self.context().enter_relaxed()?;
        let mut milliseconds = 0_f32;
        // SAFETY: both have this signature, and the events are live. Drivers before 12.8 lack the second.
        let code = unsafe {
            type Elapsed = unsafe extern "C" fn(*mut f32, CUevent, CUevent) -> u32;
            let found =
                [c"cuEventElapsedTime", c"cuEventElapsedTime_v2"].into_iter().find_map(|name| entry_point(name));
            let elapsed: Elapsed = found.ok_or_else(|| unsupported("time events"))?;
            elapsed(&mut milliseconds, start.0.cast(), end.0.cast())
        };
        outcome("cuEventElapsedTime", code)?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }

    fn has_captures(&self) -> bool {
        true
    }

    fn is_default(&self, stream: Raw) -> bool {
        stream.0.is_null() || stream.0.addr() == LEGACY
    }

    unsafe fn capture(&self, stream: Raw) -> Capture {
        // SAFETY: the stream is live.
        unsafe { self.capture_of(stream) }
    }

    unsafe fn keep_in_graph(&self, stream: Raw, release: Box<dyn FnOnce() + Send>) {
        // SAFETY: the stream is live.
        unsafe { self.attach_to_graph(stream, release) };
    }

    /// Unlike `cuCtxSynchronize`, this does not block, and the wait for its event sleeps whatever the context's flags.
    unsafe fn record_device(&self, event: Raw) -> Result<bool> {
        type Record = unsafe extern "C" fn(CUcontext, CUevent) -> u32;
        // SAFETY: the entry point has this signature.
        let found = unsafe { entry_point::<Record>(c"cuCtxRecordEvent") };
        let Some(record) = found.filter(|_| self.version >= RECORDS_CONTEXTS_FROM) else { return Ok(false) };
        let _current = self.context().enter()?;
        // SAFETY: the event is live, and of this context.
        match outcome("cuCtxRecordEvent", unsafe { record(self.context().raw()?, event.0.cast()) }) {
            Err(error) if error.status() == Status::Unsupported => Ok(false),
            recorded => recorded,
        }
    }

    fn synchronizes_device(&self) -> bool {
        true
    }

    fn synchronize_device(&self) -> Result<()> {
        let _current = self.context().enter()?;
        // SAFETY: the context is current.
        unsafe { call!(cuCtxSynchronize()) }.map(drop)
    }
}
