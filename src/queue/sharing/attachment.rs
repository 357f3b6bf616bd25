//! This process's attachment to another's queue: its mapping of the segment, and its process slot. All of its producers
//! on that queue share one.

use std::collections::BTreeMap;
use std::os::fd::RawFd;
use std::sync::atomic::Ordering::*;
use std::sync::{Arc, Weak};

use super::rendezvous::{Handshake, unique_number};
use crate::error::{Error, Result, bail};
use crate::queue::ring::MAX_PROCESSES;
use crate::queue::segment::{QueueLabel, Segment};
use crate::sys::fault;
use crate::sys::fork::PerProcess;
use crate::sys::lock::Mutex;
use crate::sys::shared_file::SharedFile;

/// Keyed by the queue's instance number. A queue's file is opened and closed only under this lock, because closing a
/// second descriptor of it would drop the file lock that shows this process to be alive.
static ATTACHMENTS: PerProcess<Mutex<BTreeMap<u64, Weak<Attachment>>>> = PerProcess::new();

pub(in crate::queue) struct Attachment {
    pub(in crate::queue) segment: Segment,
    pub(in crate::queue) process: u32,
    pub(in crate::queue) owner: u32,
    instance: u64,
    file: Option<SharedFile>,
}

impl Attachment {
    /// Returns `None` while this process's previous attachment to the queue is still being dropped.
    pub(in crate::queue) fn attach(label: QueueLabel, handshake: &Handshake) -> Result<Option<Arc<Self>>> {
        let number = |name: &str| handshake.message[name].as_u64().unwrap_or(0);
        let instance = number("instance");
        let mut attachments = ATTACHMENTS.get().lock();
        if let Some(attachment) = attachments.get(&instance) {
            return Ok(attachment.upgrade());
        }
        let file = handshake.file()?;
        let segment = Segment::attach(label, &file)?;
        let process = take_process_slot(&segment, &file, number("visitor"))?;
        let attachment = Arc::new(Self { segment, process, owner: handshake.owner, instance, file: Some(file) });
        attachments.insert(instance, Arc::downgrade(&attachment));
        Ok(Some(attachment))
    }

    /// Attaches to an unpublished queue. Nobody watches this process's lock on it, so attachments need not be shared.
    pub(in crate::queue) fn from_descriptor(label: QueueLabel, descriptor: RawFd) -> Result<Self> {
        let locked = SharedFile::duplicate_if_locked(descriptor, 0);
        let Some((file, owner)) = locked.map_err(|cause| Error::io("cannot open it", &cause))? else {
            bail!(Peer, "no other process owns a queue there");
        };
        let segment = Segment::attach(label, &file)?;
        let process = take_process_slot(&segment, &file, std::process::id().into())?;
        Ok(Self { segment, process, owner, instance: unique_number(), file: Some(file) })
    }

    /// Closes the queue if its owner has gone, and returns whether it has.
    pub(in crate::queue) fn close_if_orphaned(&self) -> bool {
        let orphaned = self.file.as_ref().is_some_and(|file| matches!(file.holder(0), Ok(None)));
        if orphaned {
            self.segment.ring().close();
        }
        orphaned
    }
}

/// Takes the file lock first, so that the owner never sees a living occupant without its lock.
fn take_process_slot(segment: &Segment, file: &SharedFile, pid: u64) -> Result<u32> {
    for (slot, number) in segment.process_slots().iter().zip(0..).skip(1) {
        let vacant = || Some(slot.occupant.load(Acquire)).filter(|occupant| occupant % 2 == 0);
        if vacant().is_none() || !file.try_lock(number).map_err(|cause| Error::io("cannot lock its memory", &cause))? {
            continue;
        }
        fault::point("queue.step.process_slot_locked");
        let Some(before) = vacant() else {
            file.unlock(number);
            continue;
        };
        segment.mark_process_slot_used(number);
        slot.producers.store(0, SeqCst);
        slot.waiting_for_sequence.store(0, SeqCst);
        slot.occupant.store(pid << 32 | u64::from(before as u32 + 1), SeqCst);
        fault::point("queue.step.process_slot_taken");
        return Ok(number);
    }
    bail!(Limit, "{} processes have it open already", MAX_PROCESSES - 1)
}

impl Drop for Attachment {
    fn drop(&mut self) {
        let mut attachments = ATTACHMENTS.get().lock();
        self.segment.process_slots()[self.process as usize].occupant.fetch_add(1, SeqCst);
        self.file = None;
        attachments.remove(&self.instance);
    }
}
