//! Sending a tier its backlog: from a thread of ours, ahead of any later change, in a flush, and at the end.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::backlog::{Change, Operation};
use super::changes::{self, Sequence, Stamp};
use super::entry::{Item, Version};
use super::tier::{Base, Origin};
use super::{Cache, Shared};
use crate::error::{Result, Status, bail};
use crate::log::emit;
use crate::profile;
use crate::sys::fork::PerProcess;
use crate::sys::lock::Mutex;
use crate::sys::{Deadline, Interrupt, exit, thread};

const FIRST_RETRY: Duration = Duration::from_millis(50);
const SLOWEST_RETRY: Duration = Duration::from_millis(400);

impl Cache {
    pub(super) fn queue(&self, place: usize, operation: Operation, sequence: Sequence) {
        let (backlog, shared) = (&self.mounts()[place].backlog, Arc::downgrade(&self.shared));
        let needs_sender = backlog.push(Change { operation, sequence });
        if needs_sender {
            send_at_exit(&self.shared);
        }
        // Without a thread, the next change or flush sends it.
        if needs_sender && thread::spawn(c"stoker-backlog", move || keep_trying(&shared, place)).is_err() {
            backlog.retire_sender(true);
        }
    }

    /// Returns once this process's changes have reached every tier, and those to folders are on the disk.
    ///
    /// It fails while changes wait for a tier that is down, and once for changes that were lost.
    pub fn flush(&self) -> Result<()> {
        let _span = profile::span("cache.flush");
        let mut problems = Vec::new();
        for (place, mount) in self.mounts().iter().enumerate().rev().filter(|(_, mount)| !mount.settings.read_only) {
            if !mount.backlog.is_empty() {
                mount.tier.reconnect(&self.interrupt);
            }
            match self.shared.send_backlog(place, &self.interrupt) {
                Err(error) if error.status() == Status::Closed => return Err(error),
                Err(error) => {
                    let waiting = mount.backlog.len();
                    problems.push(format!("{waiting} of the puts and removals still wait for {mount}: {error}"));
                }
                Ok(()) => {}
            }
            mount.tier.flush().map_err(|error| error.on(mount))?;
            if let dropped @ 1.. = mount.backlog.take_dropped() {
                let why = "it refused them, or they did not fit within max_pending_bytes";
                problems
                    .push(format!("{dropped} of the puts and removals that waited for {mount} were dropped: {why}"));
            }
        }
        if let lost @ 1.. = self.shared.lost_puts.swap(0, Relaxed) {
            problems.push(format!("{lost} of the puts since the last flush reached no lasting tier; the log says why"));
        }
        if !problems.is_empty() {
            bail!(Io, "{}", problems.join("; "));
        }
        Ok(())
    }
}

fn keep_trying(shared: &Weak<Shared>, place: usize) {
    let (never, mut pause) = (Interrupt::default(), FIRST_RETRY);
    while never.sleep(Deadline::after(pause)) {
        let Some(shared) = shared.upgrade() else { return };
        let _ = shared.send_backlog(place, &never);
        if shared.mounts[place].backlog.retire_sender(false) {
            return;
        }
        pause = (pause * 2).min(SLOWEST_RETRY);
    }
}

impl Shared {
    /// Fails if the tier is still down.
    #[inline]
    pub(super) fn send_backlog(&self, place: usize, interrupt: &Interrupt) -> Result<()> {
        if self.mounts[place].backlog.is_empty() { Ok(()) } else { self.send_each(place, interrupt) }
    }

    fn send_or_abandon(&self) {
        let never = Interrupt::default();
        for (place, mount) in self.mounts.iter().enumerate().rev().filter(|(_, mount)| !mount.backlog.is_empty()) {
            mount.tier.reconnect(&never);
            let _ = self.send_backlog(place, &never);
            let dropped = mount.backlog.take_dropped();
            if let lost @ 1.. = dropped + mount.backlog.abandon() as u64 {
                emit!(Warn, "{lost} puts and removals never reached {mount} before the cache was closed");
            }
        }
    }

    #[cold]
    fn send_each(&self, place: usize, interrupt: &Interrupt) -> Result<()> {
        let mount = &self.mounts[place];
        loop {
            let sending = mount.backlog.lock_for_sending();
            let Some((number, change)) = mount.backlog.oldest() else { return Ok(()) };
            let sent = self.send(place, &change, interrupt);
            if mount.should_queue(&sent) || sent.as_ref().is_err_and(|error| error.status() == Status::Closed) {
                return sent;
            }
            mount.backlog.finish(number, sent.is_err());
            changes::advance(change.operation.key().map(|key| key.hash()));
            // The log runs the host's code.
            drop(sending);
            let _ = mount.attempt(sent);
        }
    }

    fn send(&self, place: usize, change: &Change, interrupt: &Interrupt) -> Result<()> {
        let mount = &self.mounts[place];
        let applied = |version| {
            changes::record_applied(mount.tier.identity(), change.operation.scope(), version, change.sequence);
        };
        match &change.operation {
            Operation::Put(entry, _) | Operation::Remove(entry) if mount.is_overtaken(entry.key(), change) => Ok(()),
            Operation::Put(entry, write) => {
                if mount.write(entry, *write, Origin::default(), interrupt)? {
                    applied(entry.version());
                }
                // From here on the nearer entries are copies, which a later put or removal makes outdated.
                let (version, nearer) = (entry.version(), self.mounts[..place].iter());
                for nearer in nearer.filter(|mount| !mount.settings.read_only) {
                    nearer.tier.confirm(entry.key(), version, Base::Known(version), Stamp::default());
                }
                Ok(())
            }
            Operation::Remove(entry) => {
                mount.note_removal(mount.tier.remove(entry.key(), interrupt)).map(|_| applied(Version::ABSENT))
            }
            Operation::Clear(category) => {
                let stays = |item: Item| {
                    category.as_ref().is_some_and(|cleared| *cleared != item.category)
                        || (mount.is_overtaken(item.as_key(), change) && mount.waiting(item.as_key()).is_none())
                };
                let cleared = mount.tier.retain(&mut |item| Ok(item.map_or(category.is_some(), stays)), interrupt);
                mount.note_removal(cleared).map(|()| applied(Version::ABSENT))
            }
        }
    }
}

/// Held by a cache and its clones, and not by the sending thread, so that the last release waits for the last attempt.
pub(super) struct SendOnRelease(pub Arc<Shared>);

impl Drop for SendOnRelease {
    fn drop(&mut self) {
        self.0.send_or_abandon();
    }
}

/// Many caches are never released: the default one, and any that is open when `exit` is called.
fn send_at_exit(shared: &Arc<Shared>) {
    static IS_HOOKED: AtomicBool = AtomicBool::new(false);
    static CACHES: PerProcess<Mutex<Vec<Weak<Shared>>>> = PerProcess::new();
    extern "C" fn at_exit() {
        let caches = std::mem::take(&mut *CACHES.get().lock());
        let send = || caches.iter().filter_map(Weak::upgrade).for_each(|shared| shared.send_or_abandon());
        let _ = panic::catch_unwind(AssertUnwindSafe(send));
    }

    if !IS_HOOKED.swap(true, Relaxed) {
        exit::at_exit(at_exit);
    }
    let (mut caches, ours) = (CACHES.get().lock(), Arc::downgrade(shared));
    caches.retain(|cache| cache.strong_count() > 0 && !cache.ptr_eq(&ours));
    caches.push(ours);
}
