//! An accelerator as one channel uses it: one stream, with copies to and from it.

use std::collections::HashSet;

use super::channel::Core;
use super::storage::{Keeper, Memory, Storage};
use crate::device::{Buffer, Device, Direction, Event, Stream, Wait};
use crate::error::Result;
use crate::interpreter::accelerator::Accelerator;
use crate::sys::lock::Mutex;

/// The worker queues at most twice this many tasks on a stream, or twice this many bytes of uploads.
const LAP_TASKS: usize = 256;
const LAP_BYTES: usize = 256 << 20;

pub(super) struct Site {
    pub(super) accelerator: Accelerator,
    lap: Mutex<Lap>,
    warned: Mutex<HashSet<String>>,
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
        Ok(Self { accelerator: Accelerator::new(stream)?, lap: Mutex::default(), warned: Mutex::default() })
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

    /// Called after each task, so that a stream whose queue has no limit does not grow for ever.
    pub(super) fn pace(&self) -> Result<()> {
        let mut lap = self.lap.lock();
        lap.tasks += 1;
        if lap.tasks < LAP_TASKS && lap.bytes < LAP_BYTES {
            return Ok(());
        }
        let last = std::mem::replace(&mut *lap, Lap { start: Some(self.tail()?), ..Lap::default() });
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
        match from.buffer().filter(|buffer| buffer.device() == self.device()) {
            Some(pinned) => self.stream().copy_buffer((&to, 0), (pinned, offset), size, &wait)?,
            None => {
                let pinned = self.device().allocate_pinned_buffer(size, &wait)?;
                // SAFETY: the caller vouches for the source, and the new buffer is host memory of this size.
                unsafe { pinned.fix().copy_from_nonoverlapping(from.start.add(offset), size) };
                self.stream().copy_buffer((&to, 0), (&pinned, 0), size, &wait)?;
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
        // SAFETY: both ranges outlive the wait for the copy.
        unsafe { self.stream().copy(to.start, from.hold(&mut holds).wrapping_add(offset), size, Direction::ToHost) }?;
        match self.tail().and_then(|event| event.sync()) {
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
        if self.stream().then(callback).is_err() {
            let _ = self.tail().and_then(|event| event.sync());
        }
    }
}

/// Makes a site's later work wait for what is queued on a host's stream so far. For the CPU, the caller waits.
pub(super) fn follow(site: Option<&Site>, stream: &Stream, wait: &Wait<'_>) -> Result<()> {
    let tail = stream.tail()?;
    site.map_or_else(|| tail.sync_within(wait), |site| site.stream().wait_within(&tail, wait))
}
