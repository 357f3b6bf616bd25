//! The single-flight lock of a key, as a lease: a Redis key that expires unless its holder renews it.
//!
//! Expiry alone would have to be short to replace a dead holder quickly, and would then also replace one that is merely
//! starved of the processor. So a holder also listens on a channel of its own, and waiters ask whether anyone does: the
//! kernel closes a dead process's socket at once. Expiry is left to deal with a machine that vanishes.

use std::sync::Arc;
use std::time::Duration;

use super::{delete_if, get};
use crate::cache::compute_lock::{ComputeLock, LockState};
use crate::cache::entry::{Entry, Key};
use crate::error::{Error, Result};
use crate::redis::{Client, CommandError, IdleSubscriber, Value};
use crate::sys::{Deadline, Interrupt, fork, identity, thread};

/// The category of a lease whose holder listens on its channel.
const LISTENING: &str = "listening";
const TERM: Duration = Duration::from_secs(10);
/// For a holder that may not use channels.
const SHORT_TERM: Duration = Duration::from_millis(900);
const RENEWALS_PER_TERM: u32 = 6;
/// How long a failure stays for its waiters. Later callers do not know its name.
const FAILURE_MS: &[u8] = b"60000";

pub(super) struct Lease<'a> {
    client: &'a Client,
    name: Vec<u8>,
    /// The token of the holder that was seen last.
    awaited: Option<Vec<u8>>,
    held: Option<HeldLease>,
}

struct HeldLease {
    /// The lease's value. Its key is the holder's token.
    note: Entry,
    epoch: u32,
    stop_renewing: Arc<Interrupt>,
    _subscriber: Option<IdleSubscriber>,
}

fn set_if_free(client: &Client, name: &[u8], note: &Entry, term: Duration, interrupt: &Interrupt) -> Result<bool> {
    let term = term.as_millis().to_string();
    Ok(client.run(name, &[b"SET", name, note.encoded(), b"NX", b"PX", term.as_bytes()], interrupt)? != Value::Nil)
}

fn renew(client: &Client, name: &[u8], note: &Entry, term: Duration, stop: &Interrupt) -> Result<()> {
    match get(client, name, stop)? {
        Some(stored) if stored == note.encoded() => {
            client.run(name, &[b"PEXPIRE", name, term.as_millis().to_string().as_bytes()], stop).map(drop)
        }
        // It ran out during an outage or a pause, and nobody has taken over.
        None if !stop.raised() => set_if_free(client, name, note, term, stop).map(drop),
        _ => Ok(()),
    }
}

impl<'a> Lease<'a> {
    pub fn new(client: &'a Client, entry_name: &[u8]) -> Self {
        Self { client, name: [entry_name, b":lease"].concat(), awaited: None, held: None }
    }

    /// Names both a holder's channel and the key of its failure.
    fn name_for(&self, token: &[u8]) -> Vec<u8> {
        [&self.name, &b":"[..], token].concat()
    }

    fn failure_of_awaited(&self, interrupt: &Interrupt) -> Result<Option<LockState>> {
        let Some(token) = &self.awaited else { return Ok(None) };
        Ok(get(self.client, &self.name_for(token), interrupt)?.and_then(LockState::from_note))
    }

    fn is_abandoned(&self, lease: Key<'_>, interrupt: &Interrupt) -> Result<bool> {
        if lease.category != LISTENING {
            return Ok(false);
        }
        let channel = self.name_for(lease.bytes);
        self.client.with_session(&self.name, interrupt, |session| {
            match session.run(&[b"PUBSUB", b"NUMSUB", &channel]) {
                Err(CommandError::Refused(_)) => Ok(false),
                reply => Ok(matches!(reply?.as_sequence(), Some([_, Value::Int(0)]))),
            }
        })
    }

    fn take(&mut self, holder: &str, interrupt: &Interrupt) -> Result<bool> {
        let token = format!("{:016x}", identity::fresh_token()).into_bytes();
        let subscriber = self.client.subscribe_idle(&self.name, &self.name_for(&token), interrupt)?;
        let (category, term) = if subscriber.is_some() { (LISTENING, TERM) } else { ("expiring", SHORT_TERM) };
        let note = Entry::new(Key { category, bytes: &token }, holder.as_bytes())?;
        if !set_if_free(self.client, &self.name, &note, term, interrupt)? {
            return Ok(false);
        }
        let stop = Arc::new(Interrupt::default());
        self.held = Some(HeldLease {
            note: note.clone(),
            epoch: fork::epoch(),
            stop_renewing: stop.clone(),
            _subscriber: subscriber,
        });
        let (client, name) = (self.client.clone(), self.name.clone());
        let keep_renewing = move || {
            while stop.sleep(Deadline::after(term / RENEWALS_PER_TERM)) {
                let _ = renew(&client, &name, &note, term, &stop);
            }
        };
        thread::spawn(c"stoker-lease", keep_renewing).map_err(|cause| Error::io("cannot start a thread", &cause))?;
        Ok(true)
    }
}

impl ComputeLock for Lease<'_> {
    fn try_acquire(&mut self, holder: &str, interrupt: &Interrupt) -> Result<LockState> {
        // Another round is needed only when the lease has just changed hands.
        for _ in 0..4 {
            // A holder leaves its failure before it gives up the lease, so they are read in the other order.
            let stored = get(self.client, &self.name, interrupt)?;
            if let Some(failed) = self.failure_of_awaited(interrupt)? {
                return Ok(failed);
            }
            let Some(stored) = stored else {
                if self.take(holder, interrupt)? {
                    return Ok(LockState::Acquired);
                }
                continue;
            };
            if let Some(lease) = Entry::decode_small(&stored) {
                self.awaited = Some(lease.key().bytes.to_vec());
                if !self.is_abandoned(lease.key(), interrupt)? {
                    return Ok(LockState::HeldBy(String::from_utf8_lossy(lease.value()).into_owned()));
                }
            }
            delete_if(self.client, &self.name, interrupt, |now| now == stored)?;
        }
        Ok(LockState::unknown_holder())
    }

    fn fail(&mut self, failure: &Error) -> Result<()> {
        let Some(held) = self.held.as_ref().filter(|held| held.epoch == fork::epoch()) else { return Ok(()) };
        let (name, note) = (self.name_for(held.note.key().bytes), LockState::failed_with(failure)?);
        self.client.run(&name, &[b"SET", &name, note.encoded(), b"PX", FAILURE_MS], &Interrupt::default()).map(drop)
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        if let Some(held) = self.held.as_ref().filter(|held| held.epoch == fork::epoch()) {
            held.stop_renewing.raise();
            let _ = delete_if(self.client, &self.name, &Interrupt::default(), |now| now == held.note.encoded());
        }
    }
}
