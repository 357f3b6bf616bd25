//! Finding a queue by name and device: first among this process's, then among other processes' shared ones.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::hub::Hub;
use super::observer::Link;
use super::segment::Label;
use super::sharing::guest::Guest;
use super::sharing::rendezvous::{self, Name, Visit};
use super::statistics::QueueState;
use crate::device::{Device, DeviceName};
use crate::error::{Error, Result, bail, error};
use crate::flags;
use crate::log;
use crate::sys::fork::PerProcess;
use crate::sys::lock::Mutex;
use crate::sys::{Deadline, Timeout};

const MAX_NAME_BYTES: usize = 255;

struct Entry {
    label: Label,
    /// Only shared queues have one.
    namespace: Option<String>,
    hub: Weak<Hub>,
}

impl Entry {
    fn answers_to(&self, name: &str, namespace: Option<&str>) -> bool {
        self.label.name == name && self.namespace.as_deref().zip(namespace).is_none_or(|(ours, theirs)| ours == theirs)
    }
}

static QUEUES: PerProcess<Mutex<Vec<Entry>>> = PerProcess::new();

pub(super) fn check(kind: &str, name: &str) -> Result<()> {
    match name.len() {
        0 => bail!(Argument, "a {kind}'s name cannot be empty"),
        1..=MAX_NAME_BYTES if name.contains('\0') => bail!(Argument, "a {kind}'s name cannot hold a NUL"),
        1..=MAX_NAME_BYTES => Ok(()),
        bytes => bail!(Limit, "a {kind}'s name has {bytes} bytes, but the most is {MAX_NAME_BYTES}"),
    }
}

/// Holds a name in this process until it is dropped.
pub(super) struct Registration {
    label: Label,
    namespace: Option<String>,
}

impl Registration {
    /// Takes the name. Nobody finds it until `reveal`.
    pub(super) fn new(label: &Label, namespace: Option<&str>) -> Result<Self> {
        let mut queues = QUEUES.get().lock();
        if queues.iter().any(|entry| entry.answers_to(&label.name, namespace) && entry.label.device == label.device) {
            bail!(Exists, "it exists already; release its owner, or choose another name");
        }
        let (label, namespace) = (label.clone(), namespace.map(str::to_owned));
        queues.push(Entry { label: label.clone(), namespace: namespace.clone(), hub: Weak::new() });
        Ok(Self { label, namespace })
    }

    fn is(&self, entry: &Entry) -> bool {
        entry.label == self.label && entry.namespace == self.namespace
    }

    pub(super) fn reveal(&self, hub: &Arc<Hub>) {
        QUEUES.get().lock().iter_mut().filter(|entry| self.is(entry)).for_each(|entry| entry.hub = Arc::downgrade(hub));
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        QUEUES.get().lock().retain(|entry| !self.is(entry));
    }
}

enum Found {
    Home(Arc<Hub>),
    Away(Label, Visit),
}

struct Search<'a> {
    device: DeviceName,
    name: &'a str,
    namespace: String,
    deadline: Deadline,
}

impl<'a> Search<'a> {
    fn new(device: Option<&str>, name: &'a str, timeout: Timeout) -> Result<Self> {
        check("queue", name)?;
        let device = DeviceName::parse(device)?;
        Ok(Self { device, name, namespace: flags::namespace(), deadline: Deadline::after(timeout) })
    }

    fn blame(&self, error: Error) -> Error {
        error.on(Label { name: self.name.to_owned(), device: self.device.to_string() })
    }

    /// The one candidate, each given with its device, that the search means. `usual` settles a bare type.
    fn choose<T>(
        &self,
        mut candidates: Vec<(String, T)>,
        usual: impl FnOnce() -> Option<u32>,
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
        let usual = self.device.kind().and_then(|_| usual());
        let chosen = candidates.into_iter().find(|(device, _)| usual.is_some() && fits(device, usual));
        chosen.map(Some).ok_or_else(|| error!(Argument, "there are queues of that name on {devices}; say which device"))
    }

    fn look(&self) -> Result<Option<Found>> {
        let queues = QUEUES.get().lock();
        let named = queues.iter().filter(|entry| entry.answers_to(self.name, Some(&self.namespace)));
        let ours = named.filter_map(|entry| Some((entry.label.device.clone(), entry.hub.upgrade()?))).collect();
        drop(queues);
        // With queues of this process on that type of device, its driver is running already.
        if let Some((_, hub)) = self.choose(ours, || Device::open(&self.device).ok().map(|device| device.index()))? {
            return Ok(Some(Found::Home(hub)));
        }

        let exact = self.device.kind().and(self.device.index()).map(|_| self.device.to_string());
        let name = Name { kind: "queue", namespace: &self.namespace, name: self.name };
        let visits = name.visit(exact.as_deref(), self.deadline)?.into_iter();
        // One of ours that is not in the list is being created or released.
        let theirs = visits.filter(|visit| visit.owner != std::process::id());
        let theirs = theirs.filter_map(|visit| Some((visit.greeting["device"].as_str()?.to_owned(), visit))).collect();
        let chosen = self.choose(theirs, || Some(0))?;
        Ok(chosen.map(|(device, visit)| Found::Away(Label { name: self.name.to_owned(), device }, visit)))
    }
}

/// Waits for a queue to appear. If it is another process's, `away` says whether that will do.
pub(super) fn open(device: Option<&str>, name: &str, timeout: Timeout, away: bool) -> Result<Link> {
    log::report_flag_problems();
    // A process's first span reads the profiler's flag, which allocates. So that must not be a batch's.
    let _span = crate::profile::span_with("queue.open", |label| label.text("queue", name));
    let search = Search::new(device, name, timeout)?;
    let link = rendezvous::retry(search.deadline, || match search.look()? {
        None => Ok(None),
        Some(Found::Home(hub)) => Ok(Some(Link::Home(hub))),
        Some(Found::Away(label, visit)) if away => Ok(Guest::join(label, &visit)?.map(Link::Away)),
        Some(Found::Away(_, visit)) => {
            bail!(Unsupported, "its consumer must be in its owner's process, {}", visit.owner)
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
    link.and_then(|link| link.ok_or_else(missing)).map_err(|error| search.blame(error))
}

/// The state of the queue with this name, if there is one now. `timeout` bounds the wait for another process.
pub fn find(device: Option<&str>, name: &str, timeout: Timeout) -> Result<Option<QueueState>> {
    let search = Search::new(device, name, timeout)?;
    Ok(match search.look().map_err(|error| search.blame(error))? {
        None => None,
        Some(Found::Home(hub)) => Some(QueueState::of(&hub.core.segment)),
        Some(Found::Away(_, visit)) => QueueState::from_json(&visit.greeting),
    })
}
