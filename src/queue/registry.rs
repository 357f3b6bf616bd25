//! Finding a queue by name and device: first among this process's, then among other processes' shared ones.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::observer::QueueRef;
use super::pipeline::Pipeline;
use super::segment::QueueLabel;
use super::sharing::attachment::Attachment;
use super::sharing::rendezvous::{self, Handshake, SharedName};
use super::state::QueueState;
use crate::device::{Device, DeviceName};
use crate::error::{Error, Result, bail, error};
use crate::flags;
use crate::log;
use crate::sys::fork::PerProcess;
use crate::sys::lock::Mutex;
use crate::sys::{Deadline, Timeout};

const MAX_NAME_BYTES: usize = 255;

struct NamedQueue {
    label: QueueLabel,
    /// Only shared queues have one.
    namespace: Option<String>,
    pipeline: Weak<Pipeline>,
}

impl NamedQueue {
    fn matches(&self, name: &str, namespace: Option<&str>) -> bool {
        self.label.name == name && self.namespace.as_deref().zip(namespace).is_none_or(|(ours, theirs)| ours == theirs)
    }
}

static QUEUES: PerProcess<Mutex<Vec<NamedQueue>>> = PerProcess::new();

pub(super) fn check_name(kind: &str, name: &str) -> Result<()> {
    match name.len() {
        0 => bail!(Argument, "a {kind}'s name cannot be empty"),
        1..=MAX_NAME_BYTES if name.contains('\0') => bail!(Argument, "a {kind}'s name cannot hold a NUL"),
        1..=MAX_NAME_BYTES => Ok(()),
        bytes => bail!(Limit, "a {kind}'s name has {bytes} bytes, but the most is {MAX_NAME_BYTES}"),
    }
}

/// Holds a name in this process until it is dropped.
pub(super) struct NameLease {
    label: QueueLabel,
    namespace: Option<String>,
}

impl NameLease {
    /// Reserves the name. Searches do not find the queue until `publish`.
    pub(super) fn new(label: &QueueLabel, namespace: Option<&str>) -> Result<Self> {
        let mut queues = QUEUES.get().lock();
        if queues.iter().any(|entry| entry.matches(&label.name, namespace) && entry.label.device == label.device) {
            bail!(Exists, "it exists already; release its owner, or choose another name");
        }
        let (label, namespace) = (label.clone(), namespace.map(str::to_owned));
        queues.push(NamedQueue { label: label.clone(), namespace: namespace.clone(), pipeline: Weak::new() });
        Ok(Self { label, namespace })
    }

    fn is(&self, entry: &NamedQueue) -> bool {
        entry.label == self.label && entry.namespace == self.namespace
    }

    pub(super) fn publish(&self, pipeline: &Arc<Pipeline>) {
        QUEUES
            .get()
            .lock()
            .iter_mut()
            .filter(|entry| self.is(entry))
            .for_each(|entry| entry.pipeline = Arc::downgrade(pipeline));
    }
}

impl Drop for NameLease {
    fn drop(&mut self) {
        QUEUES.get().lock().retain(|entry| !self.is(entry));
    }
}

enum FoundQueue {
    Local(Arc<Pipeline>),
    Remote(QueueLabel, Handshake),
}

struct QueueSearch<'a> {
    device: DeviceName,
    name: &'a str,
    namespace: String,
    deadline: Deadline,
}

impl<'a> QueueSearch<'a> {
    fn new(device: Option<&str>, name: &'a str, timeout: Timeout) -> Result<Self> {
        check_name("queue", name)?;
        let device = DeviceName::parse(device)?;
        Ok(Self { device, name, namespace: flags::namespace(), deadline: Deadline::after(timeout) })
    }

    fn label_error(&self, error: Error) -> Error {
        error.on(QueueLabel { name: self.name.to_owned(), device: self.device.to_string() })
    }

    /// Picks the one candidate that the search means. Each comes with its device's name. If the search gave only a type
    /// of device and several candidates have it, `default_index` decides.
    fn choose<T>(
        &self,
        mut candidates: Vec<(String, T)>,
        default_index: impl FnOnce() -> Option<u32>,
    ) -> Result<Option<(String, T)>> {
        let fits = |device: &str, index: Option<u32>| {
            DeviceName::parse(Some(device)).is_ok_and(|device| {
                self.device.kind().is_none_or(|kind| device.kind() == Some(kind))
                    && index.is_none_or(|index| device.index() == Some(index))
            })
        };
        candidates.retain(|(device, _)| fits(device, self.device.index()));
        if candidates.len() <= 1 {
            return Ok(candidates.pop());
        }
        let devices = candidates.iter().map(|(device, _)| device.as_str()).collect::<Vec<_>>().join(" and ");
        let default_index = self.device.kind().and_then(|_| default_index());
        let chosen = candidates.into_iter().find(|(device, _)| default_index.is_some() && fits(device, default_index));
        chosen.map(Some).ok_or_else(|| error!(Argument, "there are queues of that name on {devices}; say which device"))
    }

    fn find_once(&self) -> Result<Option<FoundQueue>> {
        let queues = QUEUES.get().lock();
        let named = queues.iter().filter(|entry| entry.matches(self.name, Some(&self.namespace)));
        let ours = named.filter_map(|entry| Some((entry.label.device.clone(), entry.pipeline.upgrade()?))).collect();
        drop(queues);
        // Opening the device starts no driver here, since this process already has queues on that type of device.
        if let Some((_, pipeline)) =
            self.choose(ours, || Device::open(&self.device).ok().map(|device| device.index()))?
        {
            return Ok(Some(FoundQueue::Local(pipeline)));
        }

        let exact = self.device.kind().and(self.device.index()).map(|_| self.device.to_string());
        let name = SharedName { kind: "queue", namespace: &self.namespace, name: self.name };
        let handshakes = name.connect(exact.as_deref(), self.deadline)?.into_iter();
        // A queue of this process that is not in `QUEUES` is being created or released.
        let theirs = handshakes.filter(|handshake| handshake.owner != std::process::id());
        let theirs = theirs
            .filter_map(|handshake| Some((handshake.message["device"].as_str()?.to_owned(), handshake)))
            .collect();
        let chosen = self.choose(theirs, || Some(0))?;
        Ok(chosen.map(|(device, handshake)| {
            FoundQueue::Remote(QueueLabel { name: self.name.to_owned(), device }, handshake)
        }))
    }
}

/// Waits for a queue to exist. Another process's queue is an error unless `allow_remote` is set.
pub(super) fn open(device: Option<&str>, name: &str, timeout: Timeout, allow_remote: bool) -> Result<QueueRef> {
    log::report_flag_problems();
    // A process's first span reads the profiler's flag, which allocates. Opening one here keeps that off a batch's
    // path.
    let _span = crate::profile::span_with("queue.open", |label| label.text("queue", name));
    let search = QueueSearch::new(device, name, timeout)?;
    let queue = rendezvous::retry(search.deadline, || match search.find_once()? {
        None => Ok(None),
        Some(FoundQueue::Local(pipeline)) => Ok(Some(QueueRef::Local(pipeline))),
        Some(FoundQueue::Remote(label, handshake)) if allow_remote => {
            Ok(Attachment::attach(label, &handshake)?.map(QueueRef::Remote))
        }
        Some(FoundQueue::Remote(_, handshake)) => {
            bail!(Unsupported, "its consumer must be in its owner's process, {}", handshake.owner)
        }
    });
    let missing = || {
        error!(
            Timeout,
            "it did not appear within {} ms; check its device, and if another process owns it, it needs STOKER_QUEUE_SHARED, the same user, \
             and the same STOKER_NAMESPACE (here {:?})",
            timeout.unwrap_or(Duration::MAX).as_millis(),
            search.namespace
        )
    };
    queue.and_then(|queue| queue.ok_or_else(missing)).map_err(|error| search.label_error(error))
}

/// The state of the queue with this name, if there is one now. `timeout` bounds the wait for another process.
pub fn find(device: Option<&str>, name: &str, timeout: Timeout) -> Result<Option<QueueState>> {
    let search = QueueSearch::new(device, name, timeout)?;
    Ok(match search.find_once().map_err(|error| search.label_error(error))? {
        None => None,
        Some(FoundQueue::Local(pipeline)) => Some(QueueState::of(&pipeline.host.segment)),
        Some(FoundQueue::Remote(_, handshake)) => QueueState::from_json(&handshake.message),
    })
}
