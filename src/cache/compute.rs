//! Get-or-compute: one caller computes a missing value, and the others wait for it.
//!
//! A caller first wins the turn among this process's threads, then that of each shared tier: folders before Redis,
//! so that only one process of a machine asks the server. Everyone takes them in one order, so none waits in a circle.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::entry::{Digest, Entry, Key};
use super::mount::Mount;
use super::tier::{Claim, Turn};
use super::{Accept, Cache};
use crate::error::{Error, Result, bail};
use crate::log::emit;
use crate::profile;
use crate::sys::lock::{Condvar, Mutex};
use crate::sys::{Deadline, Interrupt, Timeout, fork, identity, thread};

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// The keys that this process's threads are computing, or waiting on other processes for.
#[derive(Default)]
pub(super) struct Flights(Mutex<HashMap<Digest, Arc<Flight>>>);

struct Flight {
    holder: String,
    /// Once it has ended: its value or failure, or `None` if it was given up.
    end: Mutex<Option<Option<Result<Entry>>>>,
    ended: Condvar,
}

/// Ends a flight however its holder leaves, by a panic too.
struct Pilot<'a> {
    flights: &'a Flights,
    digest: Digest,
    epoch: u32,
    outcome: Option<Result<Entry>>,
}

impl Drop for Pilot<'_> {
    fn drop(&mut self) {
        // In a child that was forked from within the callback, the flight is the parent's.
        if self.epoch != fork::epoch() {
            return;
        }
        let flight = self.flights.0.lock().remove(&self.digest);
        if let Some(flight) = flight {
            *flight.end.lock() = Some(self.outcome.take());
            flight.ended.notify_all();
        }
    }
}

/// Errors reach every waiter. An ordinary outcome, such as a timeout, is one caller's own, and a waiter takes over.
fn reaches_waiters(failure: &Error) -> bool {
    (failure.status() as i32) < 0
}

/// One call of get-or-compute.
struct Call<'a> {
    cache: &'a Cache,
    key: Key<'a>,
    digest: Digest,
    accept: Accept<'a>,
    deadline: Deadline,
    /// How others know this caller. Containers repeat host names and process numbers, hence the token.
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
    /// A waiter shows `accept` the stored value each time it looks, many times a second.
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
        Call { cache: self, key, digest: key.digest(), accept, deadline, name, waiting_for: String::new() }.run(compute)
    }
}

impl<'a> Call<'a> {
    fn run(mut self, compute: impl FnOnce() -> Result<Vec<u8>>) -> Result<Entry> {
        let flights = self.cache.shared.flights.get();
        loop {
            let ours = Arc::new(Flight { holder: self.name.clone(), end: Mutex::new(None), ended: Condvar::new() });
            let flight = flights.0.lock().entry(self.digest).or_insert_with(|| ours.clone()).clone();
            if Arc::ptr_eq(&flight, &ours) {
                break;
            }
            match self.follow(&flight)? {
                Some(Ok(entry)) if !(self.accept)(entry.value()) => {}
                Some(outcome) => return outcome,
                None => {}
            }
        }
        let mut pilot = Pilot { flights, digest: self.digest, epoch: fork::epoch(), outcome: None };
        let mut claims = Vec::new();
        let outcome = self.lead(&mut claims, compute);
        if let Some(failure) = outcome.as_ref().err().filter(|failure| reaches_waiters(failure)) {
            // A waiter that cannot be told computes for itself.
            claims.iter_mut().for_each(|claim| _ = claim.fail(failure));
        }
        pilot.outcome = outcome.as_ref().err().is_none_or(reaches_waiters).then(|| outcome.clone());
        outcome
    }

    /// Waits for another thread of this process.
    fn follow(&mut self, flight: &Flight) -> Result<Option<Result<Entry>>> {
        if flight.holder == self.name {
            bail!(State, "{}: its compute callback asked for the same key, and would wait for itself", self.key);
        }
        loop {
            if let Some(end) = &*flight.end.lock() {
                return Ok(end.clone());
            }
            self.may_wait_for(&flight.holder)?;
            let end = flight.end.lock();
            if end.is_none() {
                drop(flight.ended.wait(end, self.deadline.at_most(Interrupt::POLL_INTERVAL)));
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
        claims: &mut Vec<Box<dyn Claim + 'a>>,
        compute: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<Entry> {
        let cache = self.cache;
        let mut shared: Vec<&Mount> = cache.writable().filter(|mount| mount.serves(self.key)).collect();
        shared.sort_by_key(|mount| (mount.kind, &mount.location));
        for mount in shared {
            let Some(mut claim) = mount.tier.claim(self.digest) else { continue };
            let mut pause = FIRST_PAUSE;
            loop {
                match mount.attempt(claim.try_take(&self.name, &cache.interrupt))? {
                    Some(Turn::Ours) => break claims.push(claim),
                    Some(Turn::Failed(failure)) => return Err(failure),
                    Some(Turn::Theirs(holder)) if holder != self.name => self.may_wait_for(&holder)?,
                    // The tier cannot lock, or this thread holds its turn under another name. Work may be repeated.
                    _ => break,
                }
                cache.interrupt.sleep(self.deadline.at_most(pause));
                pause = (pause * 2).min(LONGEST_PAUSE);
                if let Some(entry) = cache.find(self.key, self.accept, false)? {
                    return Ok(entry);
                }
            }
        }
        // The last holder may have finished between our miss and our turn.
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
