//! Channels: an order of operators, and the devices that they run on.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use super::failure::Unread;
use super::lineage::Lineage;
use super::memo::Memo;
use super::random::RandomState;
use super::recording::Recording;
use super::schedule::{Backlog, Schedule};
use super::settings::Settings;
use super::site::Site;
use crate::device::{Buffer, Device, DeviceName, Stream, Wait};
use crate::error::{Result, bail};
use crate::log;
use crate::sys::Timeout;
use crate::sys::adaptive_lock::{AdaptiveGuard, AdaptiveLock};
use crate::sys::lock::Mutex;

/// How a channel is made.
#[derive(Clone)]
pub struct Options {
    /// The most operators that wait to run.
    pub max_pending: usize,
    /// The most bytes that waiting operators write, or keep from `put`. One operator may exceed it.
    pub max_pending_bytes: usize,
    /// How long a call may wait for room, or for a value that decides a shape.
    pub timeout: Timeout,
    /// The stream for its device's work, in place of a new one.
    pub stream: Option<Stream>,
    /// Starts its random numbers, in place of a new seed.
    pub seed: Option<u64>,
}

impl Default for Options {
    fn default() -> Self {
        Self { max_pending: 1024, max_pending_bytes: 1 << 30, timeout: None, stream: None, seed: None }
    }
}

/// Runs operators in the order in which they were applied. Any thread may use it. Dropping it cancels nothing.
#[derive(Clone)]
pub struct Channel(pub(super) Arc<Core>);

pub(super) struct Core {
    pub(super) options: Options,
    /// The CPU's, for its pool.
    pub(super) host: Stream,
    /// The channel's own device, unless that is the CPU.
    pub(super) home: Option<Arc<Site>>,
    sites: Mutex<Vec<Arc<Site>>>,
    pub(super) state: AdaptiveLock<State>,
    pub(super) schedule: Schedule,
    pub(super) unread: Unread,
    pub(super) counts: Counts,
    free_bytes: AtomicUsize,
    /// Buffers past their last use, and their bytes.
    garbage: Mutex<(Vec<Buffer>, usize)>,
}

/// Nothing is done under its lock that may wait, log or call the host, as dropping a tensor or a plan may.
pub(super) struct State {
    pub(super) settings: Arc<Settings>,
    pub(super) memo: Memo,
    pub(super) backlog: Backlog,
    pub(super) tapes: Vec<Recording>,
    /// Tensors and tapes are numbered from it.
    pub(super) next_id: u64,
    pub(super) lineage: Lineage,
    pub(super) random: RandomState,
    /// What has been put since the last call was queued. The next one answers for it.
    pub(super) unclaimed_bytes: usize,
    pub(super) ran_on_caller: u64,
}

#[derive(Default)]
pub(super) struct Counts {
    pub(super) kernels: AtomicU64,
    pub(super) fused: AtomicU64,
    pub(super) in_place: AtomicU64,
    pub(super) fallbacks: AtomicU64,
}

impl Channel {
    /// A channel whose tensors are on this device unless another is named. Its worker starts when it is needed.
    pub fn new(device: &Device, mut options: Options) -> Result<Self> {
        log::report_flag_problems();
        if options.max_pending == 0 {
            bail!(Argument, "a channel on {device} needs room for at least one pending operator");
        }
        let stream = options.stream.take().map_or_else(|| device.create_stream(), Ok)?;
        if stream.device() != device {
            bail!(Argument, "a channel on {device} cannot use a stream of {}", stream.device());
        }
        let cpu = Device::open(&DeviceName::parse(Some("cpu0"))?)?;
        let home = (!device.is_cpu()).then(|| Site::new(stream).map(Arc::new)).transpose()?;
        let settings = Arc::new(Settings::read());
        let core = Arc::new(Core {
            host: cpu.create_stream()?,
            sites: Mutex::new(home.iter().cloned().collect()),
            home,
            schedule: Schedule::default(),
            unread: Unread::default(),
            counts: Counts::default(),
            free_bytes: settings.free_bytes.into(),
            garbage: Mutex::default(),
            state: AdaptiveLock::new(State {
                settings,
                memo: Memo::default(),
                backlog: Backlog::default(),
                tapes: Vec::new(),
                next_id: 0,
                lineage: Lineage::default(),
                random: RandomState::new(options.seed),
                unclaimed_bytes: 0,
                ran_on_caller: 0,
            }),
            options,
        });
        Ok(Self(core))
    }

    /// The stream on which its device's kernels are queued. On the CPU it is one that nothing is queued on.
    pub fn stream(&self) -> &Stream {
        self.0.stream()
    }

    /// Its own device.
    pub fn device(&self) -> &Device {
        self.stream().device()
    }

    /// A wait as long as [`Options::timeout`].
    #[inline]
    pub fn wait(&self) -> Wait<'static> {
        Wait::new(self.0.options.timeout)
    }

    /// Waits for every operator applied so far, and fails with the first failure that nobody has read.
    pub fn sync(&self, wait: &Wait<'_>) -> Result<()> {
        let core = &*self.0;
        let ticket = core.state.lock().backlog.submitted;
        core.wait_for(ticket, format_args!("the operators of {core}"), wait)?;
        let sites = core.sites.lock().clone();
        sites.iter().try_for_each(|site| site.stream().sync_within(wait))?;
        let garbage = std::mem::take(&mut *core.garbage.lock());
        drop(garbage);
        core.unread.report()
    }

    /// Its state and statistics, as JSON.
    pub fn describe(&self) -> serde_json::Value {
        let Core { counts, options, .. } = &*self.0;
        let state = self.0.state.lock();
        let (pending, pending_bytes) = self.0.schedule.pending(&state.backlog);
        serde_json::json!({
            "device": self.device().to_string(),
            "pending": pending,
            "pending_bytes": pending_bytes,
            "max_pending": options.max_pending,
            "max_pending_bytes": options.max_pending_bytes,
            "queued": state.backlog.submitted,
            "ran_on_caller": state.ran_on_caller,
            "kernels": counts.kernels.load(Relaxed),
            "fused": counts.fused.load(Relaxed),
            "in_place": counts.in_place.load(Relaxed),
            "fallbacks": counts.fallbacks.load(Relaxed),
            "plans": state.memo.len(),
            "tapes": state.tapes.len(),
            "threads": state.settings.threads,
            "instruction_set": stoker_kernels::cpu::instruction_set(),
        })
    }
}

impl Core {
    fn stream(&self) -> &Stream {
        self.home.as_ref().map_or(&self.host, |site| site.stream())
    }

    /// Takes the lock, with settings that are up to date.
    #[inline]
    pub(super) fn lock(&self) -> AdaptiveGuard<'_, State> {
        let state = self.state.lock();
        if state.settings.are_stale() { self.refresh(state) } else { state }
    }

    #[cold]
    fn refresh<'a>(&'a self, mut state: AdaptiveGuard<'a, State>) -> AdaptiveGuard<'a, State> {
        state.settings = Arc::new(Settings::read());
        self.free_bytes.store(state.settings.free_bytes, Relaxed);
        let plans = std::mem::take(&mut state.memo);
        drop(state);
        drop(plans);
        self.state.lock()
    }

    /// Gives `None` for the CPU.
    pub(super) fn site(self: &Arc<Self>, device: &Device) -> Result<Option<Arc<Site>>> {
        let find = |sites: &[Arc<Site>]| sites.iter().find(|site| site.device() == device).cloned();
        let known = find(&self.sites.lock());
        if device.is_cpu() || known.is_some() {
            return Ok(known);
        }
        let site = Arc::new(Site::new(device.create_stream()?)?);
        let mut sites = self.sites.lock();
        if find(&sites).is_none() {
            sites.push(site);
        }
        Ok(find(&sites))
    }

    /// The device on which the worker waits for the host to end a graph capture, if it does.
    pub(super) fn device_stalled_by_capture(&self) -> Option<Device> {
        self.sites.lock().iter().find(|site| site.is_stalled_by_capture()).map(|site| site.device().clone())
    }

    /// Frees a buffer now, or with others once they reach `STOKER_EAGER_FREE_BYTES`.
    pub(super) fn discard(&self, buffer: Buffer) {
        let threshold = self.free_bytes.load(Relaxed);
        if threshold != 0 {
            let (buffers, bytes) = &mut *self.garbage.lock();
            *bytes += buffer.size();
            buffers.push(buffer);
            if *bytes >= threshold {
                buffers.clear();
                *bytes = 0;
            }
        }
    }
}

impl fmt::Display for Core {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the channel on {}", self.stream().device())
    }
}
