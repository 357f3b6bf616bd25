//! An accelerator as one channel uses it: one stream, with copies to and from it.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::channel::Core;
use super::storage::{Keeper, Memory, Storage};
use crate::device::{Buffer, CAPTURE_POLL, Device, Direction, Event, Stream, Wait};
use crate::error::{Result, Status, bail};
use crate::interpreter::accelerator::Accelerator;
use crate::sys::exit;
use crate::sys::lock::Mutex;

/// The worker queues at most twice this many tasks on a stream, or twice this many bytes of uploads.
const LAP_TASKS: usize = 256;
const LAP_BYTES: usize = 256 << 20;

pub(super) struct Site {
    pub(super) accelerator: Accelerator,
    lap: Mutex<Lap>,
    warned: Mutex<HashSet<String>>,
    /// Whether the worker is in [`Self::wait_for_capture_end`].
    is_worker_waiting: AtomicBool,
}

/// What has been queued since the event.
#[derive(Default)]
struct Lap {
    tasks: usize,
    bytes: usize,
    start: Option<Event>,
}

impl Site {
    pub(super) fn new(stream: Stream) -> Result<Self> {
        Ok(Self {
            accelerator: Accelerator::new(stream)?,
            lap: Mutex::default(),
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

    /// Whether this is the first time that an operator of this type falls back to the CPU.
    pub(super) fn is_news(&self, type_name: &str) -> bool {
        self.warned.lock().insert(type_name.to_owned())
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

    /// Called after each task, so that a stream whose queue has no limit does not grow for ever.
    pub(super) fn pace(&self) -> Result<()> {
        let mut lap = self.lap.lock();
        lap.tasks += 1;
        if lap.tasks < LAP_TASKS && lap.bytes < LAP_BYTES {
            return Ok(());
        }
        let last = std::mem::replace(
            &mut *lap,
            Lap { start: Some(self.retry_after_capture(|| self.tail())?), ..Lap::default() },
        );
        drop(lap);
        last.start.map_or(Ok(()), |event| event.sync())
    }

    pub(super) fn allocate(&self, size: usize) -> Result<Buffer> {
        self.stream().allocate(size, &Wait::forever())
    }

    /// Queues a copy of a range of host memory, which may be dropped at once.
    ///
    /// # Safety
    /// The range lies within `from`.
    pub(super) unsafe fn upload(&self, from: &Memory, offset: usize, size: usize) -> Result<Memory> {
        let (to, wait) = (self.allocate(size)?, Wait::forever());
        self.lap.lock().bytes += size;
        let copy = |pinned: &Buffer, offset| {
            self.enqueue_outside_capture(|| self.stream().copy_buffer((&to, 0), (pinned, offset), size, &wait))
        };
        match from.buffer().filter(|buffer| buffer.device() == self.device()) {
            Some(pinned) => copy(pinned, offset)?,
            None => {
                let pinned = self.device().allocate_pinned_buffer(size, &wait)?;
                // SAFETY: the caller vouches for the source, and the new buffer is host memory of this size.
                unsafe { pinned.fix().copy_from_nonoverlapping(from.start.add(offset), size) };
                copy(&pinned, 0)?;
            }
        }
        Ok(Memory::movable(to))
    }

    /// Copies a range of the device's memory to the host, and waits for it.
    ///
    /// # Safety
    /// The range lies within `from`.
    pub(super) unsafe fn download(&self, core: &Core, from: &Memory, offset: usize, size: usize) -> Result<Memory> {
        let (to, mut holds) = (Memory::on_host(core, size)?, Vec::new());
        let start = from.hold(&mut holds).wrapping_add(offset);
        // SAFETY: both ranges outlive the wait for the copy.
        self.retry_after_capture(|| unsafe { self.stream().copy(to.start, start, size, Direction::ToHost) })?;
        match self.retry_after_capture(|| self.tail()).and_then(|event| event.sync()) {
            Ok(()) => Ok(to),
            Err(error) => {
                // Nobody can say whether the copy has ended.
                std::mem::forget(to);
                Err(error)
            }
        }
    }

    /// A storage's memory on this device, to which a host value is first copied.
    ///
    /// # Safety
    /// The caller has the turn, and the storage is this site's and filled.
    pub(super) unsafe fn resident<'a>(&self, storage: &'a Storage) -> Result<&'a Memory> {
        // SAFETY: the caller says so.
        unsafe {
            if !storage.remote().exists() {
                storage.set_remote(self.upload(storage.host(), 0, storage.size)?);
            }
            Ok(storage.remote())
        }
    }

    /// Drops the keeper once the work queued so far has ended.
    pub(super) fn keep_until_idle(&self, keeper: Keeper) {
        let kept = std::sync::Arc::new(Mutex::new(Some(keeper)));
        let for_callback = kept.clone();
        let callback = move |_| {
            let keeper = for_callback.lock().take();
            drop(keeper);
        };
        match self.stream().then(callback) {
            Ok(()) => {}
            // A capture refuses callbacks. A fence is recorded once the capture has ended.
            Err(error) if error.status() == Status::State => {
                let keeper = kept.lock().take();
                let _ = self.device().after(vec![self.stream().fence()], move || drop(keeper));
            }
            Err(_) => _ = self.tail().and_then(|event| event.sync()),
        }
    }
}

/// Makes a site's later work wait for what is queued on a host's stream so far. For the CPU, the caller waits.
pub(super) fn follow(site: Option<&Site>, stream: &Stream, wait: &Wait<'_>) -> Result<()> {
    let tail = stream.tail()?;
    site.map_or_else(|| tail.sync_within(wait), |site| site.stream().wait_within(&tail, wait))
}
