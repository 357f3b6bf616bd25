//! The data of one channel, which its handles, its tensors and its worker share.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Release};

use super::context::DeviceContext;
use super::dependencies::DependencyLog;
use super::failure::UnreadErrors;
use super::memory::{FreeList, HostAllocator};
use super::op_queue::{OpQueue, Progress};
use super::plan_cache::PlanCache;
use super::random::RandomState;
use super::raw_tensor::RawTensor;
use super::storage::Storage;
use super::tape_log::TapeLog;
use super::task::Counters;
use crate::device::{Device, DeviceName, Stream};
use crate::error::Result;
use crate::interpreter::planning::{Layout, Settings};
use crate::sys::adaptive_lock::{AdaptiveGuard, AdaptiveLock};
use crate::sys::lock::Mutex;
use crate::sys::{Timeout, futex};

/// How a channel is made.
#[derive(Clone)]
pub struct ChannelOptions {
    /// The most operators that wait to run.
    pub max_pending: usize,
    /// The most bytes that waiting operators write, or keep from `put`. One operator may exceed it.
    pub max_pending_bytes: usize,
    /// How long a call may wait for a full channel, or for a value that decides a shape.
    pub timeout: Timeout,
    /// The stream for its device's work, in place of a new one.
    pub stream: Option<Stream>,
    /// Starts its random numbers, in place of a new seed.
    pub seed: Option<u64>,
}

impl Default for ChannelOptions {
    fn default() -> Self {
        Self { max_pending: 1024, max_pending_bytes: 1 << 30, timeout: None, stream: None, seed: None }
    }
}

/// One channel's shared data.
pub(super) struct Core {
    pub(super) options: ChannelOptions,
    pub(super) host: HostAllocator,
    /// The channel's own device, unless that is the CPU.
    pub(super) default_context: Option<Arc<DeviceContext>>,
    /// Every accelerator that the channel has used.
    pub(super) contexts: Mutex<Vec<Arc<DeviceContext>>>,
    pub(super) state: AdaptiveLock<State>,
    pub(super) progress: Progress,
    /// The futex word on which the worker sleeps. It has its own `Arc`, so that a sleeping worker lets the core go.
    pub(super) worker_wakeups: Arc<AtomicU32>,
    pub(super) errors: UnreadErrors,
    pub(super) counters: Counters,
}

/// What the channel's lock guards. Nothing under that lock may wait, log or call the host, as dropping a tensor or a
/// plan may.
pub(super) struct State {
    pub(super) settings: Arc<Settings>,
    pub(super) plans: PlanCache,
    pub(super) queue: OpQueue,
    pub(super) worker: WorkerState,
    /// Whether a `scheduler::Deferral` is holding the worker back.
    pub(super) is_deferring: bool,
    /// The core itself while operators are pending, so that they still run after the channel has been dropped.
    pub(super) keep_alive: Option<Arc<Core>>,
    pub(super) tapes: Vec<TapeLog>,
    /// The id of the next tensor or tape.
    pub(super) next_id: u64,
    pub(super) dependencies: DependencyLog,
    pub(super) random: RandomState,
    /// How many operators have run inline.
    pub(super) ran_inline: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WorkerState {
    NotRunning,
    Awake,
    /// It will soon look at the queue again without being woken.
    Polling,
    Asleep,
}

impl State {
    #[inline]
    pub(super) fn take_id(&mut self) -> u64 {
        self.next_id += 1;
        self.next_id - 1
    }
}

impl Core {
    /// `stream` is of the channel's own device.
    pub(super) fn new(stream: Stream, options: ChannelOptions) -> Result<Self> {
        let cpu = Device::open(&DeviceName::parse(Some("cpu0"))?)?;
        let (settings, free_list) = (Arc::new(Settings::read()), Arc::<FreeList>::default());
        free_list.set_threshold(settings.free_bytes);
        let default_context = if stream.device().is_cpu() {
            None
        } else {
            Some(Arc::new(DeviceContext::new(stream, free_list.clone())?))
        };
        Ok(Self {
            host: HostAllocator { stream: cpu.create_stream()?, free_list },
            contexts: Mutex::new(default_context.iter().cloned().collect()),
            default_context,
            progress: Progress::default(),
            worker_wakeups: Arc::default(),
            errors: UnreadErrors::default(),
            counters: Counters::default(),
            state: AdaptiveLock::new(State {
                settings,
                plans: PlanCache::default(),
                queue: OpQueue::default(),
                worker: WorkerState::NotRunning,
                is_deferring: false,
                keep_alive: None,
                tapes: Vec::new(),
                next_id: 0,
                dependencies: DependencyLog::default(),
                random: RandomState::new(options.seed),
                ran_inline: 0,
            }),
            options,
        })
    }

    /// Takes the lock. If a flag has changed, it first reads the settings again and drops the plans.
    #[inline]
    pub(super) fn lock_with_current_settings(&self) -> AdaptiveGuard<'_, State> {
        let state = self.state.lock();
        if state.settings.are_stale() { self.reload_settings(state) } else { state }
    }

    #[cold]
    fn reload_settings<'a>(&'a self, mut state: AdaptiveGuard<'a, State>) -> AdaptiveGuard<'a, State> {
        state.settings = Arc::new(Settings::read());
        self.host.free_list.set_threshold(state.settings.free_bytes);
        let plans = std::mem::take(&mut state.plans);
        drop(state);
        drop(plans);
        self.state.lock()
    }

    /// The stream of an accelerator, or for `None` the CPU's.
    pub(super) fn stream_of<'a>(&'a self, context: Option<&'a Arc<DeviceContext>>) -> &'a Stream {
        context.map_or(&self.host.stream, |context| context.stream())
    }

    /// The channel's context for a device, which is made on first use. It is `None` for the CPU.
    pub(super) fn context_for(&self, device: &Device) -> Result<Option<Arc<DeviceContext>>> {
        let find = |all: &[Arc<DeviceContext>]| all.iter().find(|context| context.device() == device).cloned();
        let known = find(&self.contexts.lock());
        if device.is_cpu() || known.is_some() {
            return Ok(known);
        }
        let context = Arc::new(DeviceContext::new(device.create_stream()?, self.host.free_list.clone())?);
        let mut contexts = self.contexts.lock();
        if find(&contexts).is_none() {
            contexts.push(context);
        }
        Ok(find(&contexts))
    }

    /// Makes a tensor of a storage that no operator has to fill.
    pub(super) fn new_tensor(&self, storage: Arc<Storage>, offset: usize, layout: Layout) -> RawTensor {
        let (layout, mut state) = (Arc::new(layout), self.state.lock());
        if !self.progress.is_done(state.queue.last_ticket) {
            state.queue.charge(storage.size.min(layout.description.bytes()));
        }
        RawTensor { storage, offset, layout, id: state.take_id() }
    }

    /// Whether the tensor has been computed or, on an accelerator, queued on its stream.
    #[inline]
    pub(super) fn is_ready(&self, tensor: &RawTensor) -> bool {
        self.progress.is_done(tensor.storage.ticket)
    }

    pub(super) fn wake_worker(&self) {
        self.worker_wakeups.fetch_add(1, Release);
        futex::wake_one(&self.worker_wakeups);
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        // The worker then finds the core gone, and ends.
        self.wake_worker();
    }
}

impl fmt::Display for Core {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the channel on {}", self.stream_of(self.default_context.as_ref()).device())
    }
}
