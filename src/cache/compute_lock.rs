//! The lock that makes get-or-compute single-flight across processes, and the notes that its holder leaves for waiters.

use super::entry::{Entry, Key};
use crate::error::{Error, Result, Status};
use crate::sys::Interrupt;

/// One caller's handle on the cross-process lock for computing a key. Dropping it releases the lock, if it is held.
pub(super) trait ComputeLock {
    /// Tries to acquire the lock without waiting. `holder` is the name that waiters will see.
    fn try_acquire(&mut self, holder: &str, interrupt: &Interrupt) -> Result<LockState>;

    /// Leaves a failure for those who are waiting now, and for nobody who comes later.
    fn fail(&mut self, failure: &Error) -> Result<()>;
}

/// The result of trying to acquire a [`ComputeLock`].
pub(super) enum LockState {
    Acquired,
    HeldBy(String),
    /// The holder for whom we waited has failed.
    Failed(Error),
}

impl LockState {
    /// The note that names a lock's holder. It is encoded as an entry, so that the checksum detects a torn write.
    pub fn held_by(holder: &str) -> Result<Entry> {
        Entry::new(Key { category: "holder", bytes: b"" }, holder.as_bytes())
    }

    pub fn failed_with(failure: &Error) -> Result<Entry> {
        let status = (failure.status() as i32).to_le_bytes();
        Entry::new(Key { category: "failure", bytes: &status }, failure.message().as_bytes())
    }

    /// Reads either note.
    pub fn from_note(bytes: Vec<u8>) -> Option<Self> {
        let note = Entry::decode(bytes)?;
        let text = String::from_utf8_lossy(note.value());
        Some(match note.key().bytes.try_into().map(i32::from_le_bytes) {
            Ok(status) => Self::Failed(Error::new(Status::from_number(status).unwrap_or(Status::Peer), text)),
            Err(_) => Self::HeldBy(text.into_owned()),
        })
    }

    /// For a holder whose note is not written yet.
    pub fn unknown_holder() -> Self {
        Self::HeldBy("another process".to_owned())
    }
}
