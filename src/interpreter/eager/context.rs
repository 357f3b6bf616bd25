//! Device contexts: an accelerator as one channel uses it, with one stream and the copies to and from it.
//!
//! The host may capture a CUDA graph on that stream at any time. The channel's work must stay out of the graph, where
//! it would not run, so the worker waits for the capture to end.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::memory::{Allocation, FreeList, HostAllocator, KeepAlive};
use crate::device::{Buffer, CAPTURE_POLL, Device, Direction, Event, Stream, Wait};
use crate::error::{Result, Status, bail};
use crate::interpreter::accelerator::Accelerator;
use crate::interpreter::planning::Plan;
use crate::log;
use crate::sys::exit;
use crate::sys::lock::Mutex;

/// The worker queues at most twice this many tasks on a stream, or twice this many bytes of uploads.
const THROTTLE_TASKS: usize = 256;
const THROTTLE_BYTES: usize = 256 << 20;

pub(super) struct DeviceContext {
    pub(super) accelerator: Accelerator,
    pub(super) free_list: Arc<FreeList>,
    throttle: Mutex<Throttle>,
    /// The types of operator whose fallback to the CPU has been logged.
    warned: Mutex<HashSet<String>>,
    /// Whether the worker is in [`Self::wait_for_capture_end`].
    is_worker_waiting: AtomicBool,
}

/// What has been queued on the stream since the event `start`.
#[derive(Default)]
struct Throttle {
    tasks: usize,
    bytes: usize,
    start: Option<Event>,
}

/// Whether two tensors of one channel are on the same device. `None` is the CPU.
#[inline]
pub(super) fn is_same_device(one: Option<&Arc<DeviceContext>>, other: Option<&Arc<DeviceContext>>) -> bool {
    one.map(Arc::as_ptr) == other.map(Arc::as_ptr)
}

impl DeviceContext {
    pub(super) fn new(stream: Stream, free_list: Arc<FreeList>) -> Result<Self> {
        Ok(Self {
            accelerator: Accelerator::new(stream)?,
            free_list,
            throttle: Mutex::default(),
            warned: Mutex::default(),
            is_worker_waiting: false.into(),
        })
    }

    pub(super) fn stream(&self) -> &Stream {
        self.accelerator.stream()
    }

    pub(super) fn device(&self) -> &Device {
        self.stream().device()
    }

    /// If a step of the plan has to run on the CPU instead, this fails when `is_strict`, and otherwise warns once for
    /// each type of operator.
    pub(super) fn report_cpu_fallback(&self, plan: &Plan, is_strict: bool) -> Result<()> {
        let reason = plan.steps.iter().find_map(|step| step.action.unsupported_reason(&self.accelerator));
        let (Some(reason), label, device) = (reason, &plan.label, self.device()) else { return Ok(()) };
        if is_strict {
            bail!(
                Unsupported,
                "{device} cannot run {label}: {reason}; STOKER_EAGER_STRICT forbids the CPU to stand in"
            );
        }
        let is_first = self.warned.lock().insert(label.name.clone());
        if is_first {
            log::emit!(Warn, "{device} cannot run {label}: {reason}; the CPU stands in, through copies");
        }
        Ok(())
    }

    /// An event at the end of the work queued so far. Waiting for the stream itself would wait for the host's
    /// callbacks too, and they may be waiting for us.
    pub(super) fn tail(&self) -> Result<Event> {
        self.stream().tail()
    }

    /// Blocks the worker for as long as the host captures a graph that would take or forbid the stream's work.
    pub(super) fn wait_for_capture_end(&self) {
        while self.stream().is_blocked_by_capture() {
            self.is_worker_waiting.store(true, Relaxed);
            std::thread::sleep(CAPTURE_POLL);
            exit::pause_point();
        }
        self.is_worker_waiting.store(false, Relaxed);
    }

    /// Whether the worker cannot go on until the host ends a capture.
    pub(super) fn is_stalled_by_capture(&self) -> bool {
        self.is_worker_waiting.load(Relaxed) && self.stream().is_blocked_by_capture()
    }

    /// Queues work on the stream once no capture is under way.
    ///
    /// CUDA cannot test for a capture and queue work in one step. If a capture has begun by the time `enqueue` returns,
    /// the work may have gone into its graph and never run, so this fails.
    pub(super) fn enqueue_outside_capture(&self, enqueue: impl FnOnce() -> Result<()>) -> Result<()> {
        self.wait_for_capture_end();
        enqueue()?;
        if self.stream().is_blocked_by_capture() {
            bail!(
                State,
                "{}: a graph capture began while this was being queued, and may have taken it; sync the channel \
                 before beginning a capture on its stream",
                self.device()
            );
        }
        Ok(())
    }

    /// Makes a call that a capture refuses without harm, and repeats it after any capture that did.
    pub(super) fn retry_after_capture<R>(&self, mut call: impl FnMut() -> Result<R>) -> Result<R> {
        loop {
            match call() {
                Err(error) if error.status() == Status::State && self.stream().is_blocked_by_capture() => {
                    self.wait_for_capture_end();
                }
                outcome => return outcome,
            }
        }
    }

    /// Called after each task. It keeps the worker from running too far ahead of a driver whose queue has no limit.
    pub(super) fn throttle(&self) -> Result<()> {
        let mut throttle = self.throttle.lock();
        throttle.tasks += 1;
        if throttle.tasks < THROTTLE_TASKS && throttle.bytes < THROTTLE_BYTES {
            return Ok(());
        }
        let last = std::mem::replace(
            &mut *throttle,
            Throttle { start: Some(self.retry_after_capture(|| self.tail())?), ..Throttle::default() },
        );
        drop(throttle);
        last.start.map_or(Ok(()), |event| event.sync())
    }

    pub(super) fn allocate(&self, size: usize) -> Result<Buffer> {
        self.stream().allocate(size, &Wait::forever())
    }

    /// Queues a copy of a range of host memory, which may be dropped at once.
    ///
    /// # Safety
    /// The range lies within `from`.
    pub(super) unsafe fn upload(&self, from: &Allocation, offset: usize, size: usize) -> Result<Allocation> {
        let (to, wait) = (self.allocate(size)?, Wait::forever());
        self.throttle.lock().bytes += size;
        let copy = |pinned: &Buffer, offset| {
            self.enqueue_outside_capture(|| self.stream().copy_buffer((&to, 0), (pinned, offset), size, &wait))
        };
        match from.buffer().filter(|buffer| buffer.device() == self.device()) {
            Some(pinned) => copy(pinned, offset)?,
            None => {
                let pinned = self.device().allocate_pinned_buffer(size, &wait)?;
                // SAFETY: the range lies within `from`, and the new buffer is host memory of `size` bytes.
                unsafe { pinned.fix().copy_from_nonoverlapping(from.start.add(offset), size) };
                copy(&pinned, 0)?;
            }
        }
        Ok(Allocation::movable(to))
    }

    /// Copies a range of the device's memory to the host, and waits for it.
    ///
    /// # Safety
    /// The range lies within `from`.
    pub(super) unsafe fn download(
        &self,
        host: &HostAllocator,
        from: &Allocation,
        offset: usize,
        size: usize,
    ) -> Result<Allocation> {
        let (to, mut holds) = (host.allocate(size)?, Vec::new());
        let start = from.hold(&mut holds).wrapping_add(offset);
        // SAFETY: both ranges outlive the wait for the copy.
        self.retry_after_capture(|| unsafe { self.stream().copy(to.start, start, size, Direction::ToHost) })?;
        match self.retry_after_capture(|| self.tail()).and_then(|event| event.sync()) {
            Ok(()) => Ok(to),
            Err(error) => {
                // The copy may still be writing the memory, so it must not be reused.
                std::mem::forget(to);
                Err(error)
            }
        }
    }

    /// Gives foreign memory back once the work queued so far, which may read it, has ended.
    pub(super) fn drop_after_queued_work(&self, owner: KeepAlive) {
        let kept = Arc::new(Mutex::new(Some(owner)));
        let for_callback = kept.clone();
        let callback = move |_| {
            let owner = for_callback.lock().take();
            drop(owner);
        };
        match self.stream().then(callback) {
            Ok(()) => {}
            // A capture refuses callbacks. A fence is recorded once the capture has ended.
            Err(error) if error.status() == Status::State => {
                let owner = kept.lock().take();
                let _ = self.device().after(vec![self.stream().fence()], move || drop(owner));
            }
            Err(_) => _ = self.tail().and_then(|event| event.sync()),
        }
    }
}
