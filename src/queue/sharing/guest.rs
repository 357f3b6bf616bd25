//! A process's place in another's queue, which all of its producers on that queue share.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::*;
use std::sync::{Arc, Weak};

use super::rendezvous::Visit;
use crate::error::{Error, Result, bail};
use crate::queue::ring::SEATS;
use crate::queue::segment::{Label, Segment};
use crate::sys::fault;
use crate::sys::fork::PerProcess;
use crate::sys::lock::Mutex;
use crate::sys::shared_file::SharedFile;

/// By the queue's instance number. A file is opened and closed only under this lock, since closing a second
/// descriptor of it would drop the lock that says that this process lives.
static GUESTS: PerProcess<Mutex<BTreeMap<u64, Weak<Guest>>>> = PerProcess::new();

pub(in crate::queue) struct Guest {
    pub(in crate::queue) segment: Segment,
    pub(in crate::queue) seat: u32,
    pub(in crate::queue) owner: u32,
    instance: u64,
    file: Option<SharedFile>,
}

impl Guest {
    /// `None` while this process's previous place is still being given up.
    pub(in crate::queue) fn join(label: Label, visit: &Visit) -> Result<Option<Arc<Self>>> {
        let number = |name: &str| visit.greeting[name].as_u64().unwrap_or(0);
        let instance = number("instance");
        let mut guests = GUESTS.get().lock();
        if let Some(guest) = guests.get(&instance) {
            return Ok(guest.upgrade());
        }
        let file = visit.file()?;
        let segment = Segment::attach(label, &file)?;
        let seat = take_seat(&segment, &file, number("visitor"))?;
        let guest = Arc::new(Self { segment, seat, owner: visit.owner, instance, file: Some(file) });
        guests.insert(instance, Arc::downgrade(&guest));
        Ok(Some(guest))
    }

    /// Closes the queue if its owner has gone, and says whether it has.
    pub(in crate::queue) fn close_if_orphaned(&self) -> bool {
        let orphaned = self.file.as_ref().is_some_and(|file| matches!(file.holder(0), Ok(None)));
        if orphaned {
            self.segment.ring().close();
        }
        orphaned
    }
}

/// The lock comes first, so that the owner never sees a living occupant without it.
fn take_seat(segment: &Segment, file: &SharedFile, pid: u64) -> Result<u32> {
    for (seat, number) in segment.seats().iter().zip(0..).skip(1) {
        let vacant = || Some(seat.occupant.load(Acquire)).filter(|occupant| occupant % 2 == 0);
        if vacant().is_none() || !file.try_lock(number).map_err(|cause| Error::io("cannot lock its memory", &cause))? {
            continue;
        }
        fault::point("queue.step.seat_locked");
        let Some(before) = vacant() else {
            file.unlock(number);
            continue;
        };
        segment.note_seat_used(number);
        seat.producers.store(0, SeqCst);
        seat.choosy.store(0, SeqCst);
        seat.occupant.store(pid << 32 | u64::from(before as u32 + 1), SeqCst);
        fault::point("queue.step.seated");
        return Ok(number);
    }
    bail!(Limit, "{} processes have it open already", SEATS - 1)
}

impl Drop for Guest {
    fn drop(&mut self) {
        let mut guests = GUESTS.get().lock();
        self.segment.seats()[self.seat as usize].occupant.fetch_add(1, SeqCst);
        self.file = None;
        guests.remove(&self.instance);
    }
}
