//! Sending a tier its backlog: from a background thread, before any later change, in a flush, and at release or exit.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::backlog::{Change, Mutation};
use super::coherence::{self, FreshnessStamp, Sequence};
use super::entry::{ListedEntry, Version};
use super::store::{BaseVersion, WriteContext};
use super::{Cache, Shared};
use crate::error::{Result, Status, bail};
use crate::log::emit;
use crate::profile;
use crate::sys::fork::PerProcess;
use crate::sys::lock::Mutex;
use crate::sys::{Deadline, Interrupt, exit, thread};

const MIN_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_millis(400);

impl Cache {
    pub(super) fn queue(&self, index: usize, mutation: Mutation, sequence: Sequence) {
        let (backlog, shared) = (&self.tiers()[index].backlog, Arc::downgrade(&self.shared));
        let needs_sender = backlog.push(Change { mutation, sequence });
        if needs_sender {
            send_at_exit(&self.shared);
        }
        // Without a thread, the next change or flush sends it.
        if needs_sender && thread::spawn(c"stoker-backlog", move || keep_trying(&shared, index)).is_err() {
            backlog.retire_sender(true);
        }
    }

    /// Returns once this process's changes have reached every tier, and those to folders are on the disk.
    ///
    /// It fails while changes wait for a tier that is down, and once for changes that were lost.
    #[doc(hidden)]
    pub fn flush(&self) -> Result<()> {
        let _span = profile::span("cache.flush");
        let mut problems = Vec::new();
        for (index, tier) in self.tiers().iter().enumerate().rev().filter(|(_, tier)| !tier.options.read_only) {
            if !tier.backlog.is_empty() {
                tier.store.reconnect(&self.interrupt);
            }
            match self.shared.send_backlog(index, &self.interrupt) {
                Err(error) if error.status() == Status::Closed => return Err(error),
                Err(error) => {
                    let waiting = tier.backlog.len();
                    problems.push(format!("{waiting} of the puts and removals still wait for {tier}: {error}"));
                }
                Ok(()) => {}
            }
            tier.store.flush().map_err(|error| error.on(tier))?;
            if let dropped @ 1.. = tier.backlog.take_dropped() {
                let why = "it refused them, or they did not fit within max_pending_bytes";
                problems.push(format!("{dropped} of the puts and removals that waited for {tier} were dropped: {why}"));
            }
        }
        if let lost @ 1.. = self.shared.lost_puts.swap(0, Relaxed) {
            problems
                .push(format!("{lost} of the puts since the last flush reached no persistent tier; the log says why"));
        }
        if !problems.is_empty() {
            bail!(Io, "{}", problems.join("; "));
        }
        Ok(())
    }
}

fn keep_trying(shared: &Weak<Shared>, index: usize) {
    let (never, mut pause) = (Interrupt::default(), MIN_BACKOFF);
    while never.sleep(Deadline::after(pause)) {
        let Some(shared) = shared.upgrade() else { return };
        let _ = shared.send_backlog(index, &never);
        if shared.tiers[index].backlog.retire_sender(false) {
            return;
        }
        pause = (pause * 2).min(MAX_BACKOFF);
    }
}

impl Shared {
    /// Fails if the tier is still down.
    #[inline]
    pub(super) fn send_backlog(&self, index: usize, interrupt: &Interrupt) -> Result<()> {
        if self.tiers[index].backlog.is_empty() { Ok(()) } else { self.send_each(index, interrupt) }
    }

    fn send_or_abandon(&self) {
        let never = Interrupt::default();
        for (index, tier) in self.tiers.iter().enumerate().rev().filter(|(_, tier)| !tier.backlog.is_empty()) {
            tier.store.reconnect(&never);
            let _ = self.send_backlog(index, &never);
            let dropped = tier.backlog.take_dropped();
            if let lost @ 1.. = dropped + tier.backlog.abandon() as u64 {
                emit!(Warn, "{lost} puts and removals never reached {tier} before the cache was closed");
            }
        }
    }

    #[cold]
    fn send_each(&self, index: usize, interrupt: &Interrupt) -> Result<()> {
        let tier = &self.tiers[index];
        loop {
            let sending = tier.backlog.lock_for_sending();
            let Some((number, change)) = tier.backlog.oldest() else { return Ok(()) };
            let sent = self.send(index, &change, interrupt);
            if tier.should_queue(&sent) || sent.as_ref().is_err_and(|error| error.status() == Status::Closed) {
                return sent;
            }
            tier.backlog.finish(number, sent.is_err());
            coherence::advance(change.mutation.key().map(|key| key.hash()));
            // The log runs the host's code.
            drop(sending);
            let _ = tier.tolerate(sent);
        }
    }

    fn send(&self, index: usize, change: &Change, interrupt: &Interrupt) -> Result<()> {
        let tier = &self.tiers[index];
        let applied = |version| {
            coherence::record_applied(tier.store.identity(), change.mutation.scope(), version, change.sequence);
        };
        match &change.mutation {
            Mutation::Put(entry, _) | Mutation::Remove(entry) if tier.is_overtaken(entry.key(), change) => Ok(()),
            Mutation::Put(entry, write) => {
                if tier.write(entry, *write, WriteContext::default(), interrupt)? {
                    applied(entry.version());
                }
                // From here on the nearer entries are copies, which a later put or removal makes outdated.
                let (version, nearer) = (entry.version(), self.tiers[..index].iter());
                for nearer in nearer.filter(|tier| !tier.options.read_only) {
                    nearer.store.confirm(entry.key(), version, BaseVersion::Known(version), FreshnessStamp::default());
                }
                Ok(())
            }
            Mutation::Remove(entry) => {
                tier.note_removal(tier.store.remove(entry.key(), interrupt)).map(|_| applied(Version::ABSENT))
            }
            Mutation::Clear(category) => {
                let stays = |item: ListedEntry| {
                    category.as_ref().is_some_and(|cleared| *cleared != item.category)
                        || (tier.is_overtaken(item.as_key(), change) && tier.pending_value(item.as_key()).is_none())
                };
                let cleared = tier.store.retain(&mut |item| Ok(item.map_or(category.is_some(), stays)), interrupt);
                tier.note_removal(cleared).map(|()| applied(Version::ABSENT))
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
