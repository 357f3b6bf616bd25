//! Failures that come after `apply` has returned.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::error::{Error, Result};
use crate::sys::lock::Mutex;

/// The most that are remembered for `sync`. Later ones are only counted.
const MOST_KEPT: usize = 64;

/// Shared by the outputs of the operator that failed, and all that depend on them.
pub(super) struct Failure {
    error: Error,
    was_read: AtomicBool,
}

impl Failure {
    /// The error, for a caller who is thereby told.
    #[cold]
    pub(super) fn read(&self) -> Error {
        self.was_read.store(true, Relaxed);
        self.error.clone()
    }
}

/// The failures of one channel that nobody may have heard of.
#[derive(Default)]
pub(super) struct Unread(Mutex<(Vec<Arc<Failure>>, usize)>);

impl Unread {
    #[cold]
    pub(super) fn add(&self, error: Error) -> Arc<Failure> {
        let failure = Arc::new(Failure { error, was_read: false.into() });
        let (kept, beyond) = &mut *self.0.lock();
        kept.retain(|failure| !failure.was_read.load(Relaxed));
        if kept.len() < MOST_KEPT {
            kept.push(failure.clone());
        } else {
            *beyond += 1;
        }
        failure
    }

    /// Fails with the first, and forgets them all.
    pub(super) fn report(&self) -> Result<()> {
        let (mut kept, beyond) = std::mem::take(&mut *self.0.lock());
        kept.retain(|failure| !failure.was_read.load(Relaxed));
        let Some(first) = kept.first().map(|failure| failure.read()) else { return Ok(()) };
        match kept.len() - 1 + beyond {
            0 => Err(first),
            more => Err(Error::new(first.status(), format_args!("{first} (and {more} later failures)"))),
        }
    }
}
