//! Get-or-compute, as single-flight: one caller computes a missing value, and the others wait for it.
//!
//! A caller first becomes the leader among this process's threads, and then takes the compute lock of each shared tier.
//! Folders come before Redis, so that only one process of a machine asks the server. Every caller takes the locks in
//! the same order, so they cannot deadlock.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::compute_lock::{ComputeLock, LockState};
use super::entry::{Entry, Key, KeyDigest};
use super::tier::Tier;
use super::{Accept, Cache};
use crate::error::{Error, Result, bail};
use crate::log::emit;
use crate::profile;
use crate::sys::lock::{Condvar, Mutex};
use crate::sys::{Deadline, Interrupt, Timeout, fork, identity, thread};

const MIN_BACKOFF: Duration = Duration::from_millis(1);
const MAX_BACKOFF: Duration = Duration::from_millis(50);

/// The keys that this process's threads are computing, or waiting on other processes for.
#[derive(Default)]
pub(super) struct Computations(Mutex<HashMap<KeyDigest, Arc<Computation>>>);

struct Computation {
    holder: String,
    /// Set when the computation ends: its value or error, or `None` if the leader gave up.
    end: Mutex<Option<Option<Result<Entry>>>>,
    ended: Condvar,
}

/// Ends the computation and wakes its waiters when the leader returns or panics.
struct LeaderGuard<'a> {
    computations: &'a Computations,
    digest: KeyDigest,
    epoch: u32,
    outcome: Option<Result<Entry>>,
}

impl Drop for LeaderGuard<'_> {
    fn drop(&mut self) {
        // In a child that was forked from within the callback, the computation is the parent's.
        if self.epoch != fork::epoch() {
            return;
        }
        let computation = self.computations.0.lock().remove(&self.digest);
        if let Some(computation) = computation {
            *computation.end.lock() = Some(self.outcome.take());
            computation.ended.notify_all();
        }
    }
}

/// Errors reach every waiter. An ordinary outcome, such as a timeout, is one caller's own, and a waiter takes over.
fn reaches_waiters(failure: &Error) -> bool {
    (failure.status() as i32) < 0
}

/// One call of get-or-compute.
struct ComputeCall<'a> {
    cache: &'a Cache,
    key: Key<'a>,
    digest: KeyDigest,
    accept: Accept<'a>,
    deadline: Deadline,
    /// This caller's name in locks and messages. It has a random token, since containers repeat host names and pids.
    name: String,
    waiting_for: String,
}

impl Cache {
    /// The key's entry. If there is none, `compute` runs on this thread, unless a thread or process that shares the
    /// cache is already running its own: then this call waits for that one's value or error.
    ///
    /// `timeout` bounds only that wait. If the other dies, or ends with an ordinary outcome such as
    /// `Status::Closed`, a waiter takes over. Errors are not stored.
    pub fn get_or_compute(
        &self,
        category: &str,
        key: &[u8],
        timeout: Timeout,
        compute: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<Entry> {
        self.get_if_or_compute(category, key, timeout, &|_| true, compute)
    }

    /// As `get_or_compute`, but a value that `accept` refuses counts as missing, and is replaced.
    ///
    /// A waiter calls `accept` on the stored value each time it polls, many times a second.
    #[doc(hidden)]
    pub fn get_if_or_compute(
        &self,
        category: &str,
        key: &[u8],
        timeout: Timeout,
        accept: Accept<'_>,
        compute: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<Entry> {
        let deadline = Deadline::after(timeout);
        if let Some(entry) = self.get_if(category, key, accept)? {
            return Ok(entry);
        }
        let _span = profile::span_with("cache.compute", |label| label.text("category", category));
        let key = Key { category, bytes: key };
        let (thread, process, host, token) =
            (thread::id(), std::process::id(), identity::host(), identity::process_token());
        let name = format!("process {process} on {host} (thread {thread}, token {token:016x})");
        ComputeCall { cache: self, key, digest: key.digest(), accept, deadline, name, waiting_for: String::new() }
            .run(compute)
    }
}

impl<'a> ComputeCall<'a> {
    fn run(mut self, compute: impl FnOnce() -> Result<Vec<u8>>) -> Result<Entry> {
        let computations = self.cache.shared.computations.get();
        loop {
            let ours =
                Arc::new(Computation { holder: self.name.clone(), end: Mutex::new(None), ended: Condvar::new() });
            let computation = computations.0.lock().entry(self.digest).or_insert_with(|| ours.clone()).clone();
            if Arc::ptr_eq(&computation, &ours) {
                break;
            }
            match self.follow(&computation)? {
                Some(Ok(entry)) if !(self.accept)(entry.value()) => {}
                Some(outcome) => return outcome,
                None => {}
            }
        }
        let mut guard = LeaderGuard { computations, digest: self.digest, epoch: fork::epoch(), outcome: None };
        let mut locks = Vec::new();
        let outcome = self.lead(&mut locks, compute);
        if let Some(failure) = outcome.as_ref().err().filter(|failure| reaches_waiters(failure)) {
            // A waiter that cannot be told computes for itself.
            locks.iter_mut().for_each(|lock| _ = lock.fail(failure));
        }
        guard.outcome = outcome.as_ref().err().is_none_or(reaches_waiters).then(|| outcome.clone());
        outcome
    }

    /// Waits for another thread of this process.
    fn follow(&mut self, computation: &Computation) -> Result<Option<Result<Entry>>> {
        if computation.holder == self.name {
            bail!(State, "{}: its compute callback asked for the same key, and would wait for itself", self.key);
        }
        loop {
            if let Some(end) = &*computation.end.lock() {
                return Ok(end.clone());
            }
            self.may_wait_for(&computation.holder)?;
            let end = computation.end.lock();
            if end.is_none() {
                drop(computation.ended.wait(end, self.deadline.at_most(Interrupt::POLL_INTERVAL)));
            }
        }
    }

    fn may_wait_for(&mut self, holder: &str) -> Result<()> {
        if self.cache.interrupt.raised() {
            bail!(Closed, "{}: the cache was closed during the wait", self.key);
        }
        if self.deadline.passed() {
            bail!(Timeout, "{} is still being computed by {holder}; call again to go on waiting", self.key);
        }
        if self.waiting_for != holder {
            holder.clone_into(&mut self.waiting_for);
            emit!(Info, "waiting for {holder} to compute {}", self.key);
        }
        Ok(())
    }

    fn lead(
        &mut self,
        locks: &mut Vec<Box<dyn ComputeLock + 'a>>,
        compute: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<Entry> {
        let cache = self.cache;
        let mut shared: Vec<&Tier> = cache.writable().filter(|tier| tier.serves(self.key)).collect();
        shared.sort_by_key(|tier| (tier.kind, &tier.location));
        for tier in shared {
            let Some(mut lock) = tier.store.compute_lock(self.digest) else { continue };
            let mut pause = MIN_BACKOFF;
            loop {
                match tier.tolerate(lock.try_acquire(&self.name, &cache.interrupt))? {
                    Some(LockState::Acquired) => break locks.push(lock),
                    Some(LockState::Failed(failure)) => return Err(failure),
                    Some(LockState::HeldBy(holder)) if holder != self.name => self.may_wait_for(&holder)?,
                    // The tier cannot lock, or this thread holds the same lock through another tier. Work may be
                    // repeated.
                    _ => break,
                }
                cache.interrupt.sleep(self.deadline.at_most(pause));
                pause = (pause * 2).min(MAX_BACKOFF);
                if let Some(entry) = cache.find(self.key, self.accept, false)? {
                    return Ok(entry);
                }
            }
        }
        // The last holder may have finished between this call's miss and its taking the locks.
        if let Some(entry) = cache.find(self.key, self.accept, false)? {
            return Ok(entry);
        }
        let entry = cache.new_entry(self.key, &compute()?)?;
        // The work is done, so it is stored for the others even if this caller's cache has been closed meanwhile.
        let cache = cache.clone();
        // Where locks do not work several may compute, and the first to finish still gives all of them one value.
        let winner = cache.offer(entry.clone())?;
        if winner.ours || (self.accept)(winner.entry.value()) {
            return Ok(winner.entry);
        }
        cache.replace(&entry)?;
        Ok(entry)
    }
}
