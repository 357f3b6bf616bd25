//! Errors that occur after `apply` has returned. A tensor carries one to its reader, and `sync` reports the unread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::error::{Error, Result};
use crate::sys::lock::Mutex;

/// The list of errors is first pruned at this length.
const MIN_PRUNE_LENGTH: usize = 64;

/// Shared by the outputs of the operator that failed, and all that depend on them.
pub(super) struct DeferredError {
    error: Error,
    was_read: AtomicBool,
}

impl DeferredError {
    /// Returns the error, and marks it as read so that `sync` does not report it again.
    #[cold]
    pub(super) fn read(&self) -> Error {
        self.was_read.store(true, Relaxed);
        self.error.clone()
    }
}

/// The errors of one channel that may not have been read.
#[derive(Default)]
pub(super) struct UnreadErrors(Mutex<List>);

#[derive(Default)]
struct List {
    kept: Vec<Arc<DeferredError>>,
    /// How many unread errors were pruned. A report mentions only their number.
    dropped_count: usize,
    prune_at: usize,
}

impl List {
    /// Keeps each unread error that a tensor still carries, and the first unread one that no tensor does.
    fn prune(&mut self) {
        let mut has_unreachable = false;
        self.kept.retain_mut(|failure| {
            // This test comes first: an error is sure to stay unread only once no tensor carries it.
            let is_unreachable = Arc::get_mut(failure).is_some();
            if failure.was_read.load(Relaxed) {
                return false;
            }
            let is_dropped = is_unreachable && std::mem::replace(&mut has_unreachable, true);
            self.dropped_count += usize::from(is_dropped);
            !is_dropped
        });
        self.prune_at = MIN_PRUNE_LENGTH.max(2 * self.kept.len());
    }
}

impl UnreadErrors {
    #[cold]
    pub(super) fn add(&self, error: Error) -> Arc<DeferredError> {
        let (failure, mut list) = (Arc::new(DeferredError { error, was_read: false.into() }), self.0.lock());
        if list.kept.len() >= list.prune_at {
            list.prune();
        }
        list.kept.push(failure.clone());
        failure
    }

    /// Fails with the first unread error, if there is one, and empties the list.
    pub(super) fn report(&self) -> Result<()> {
        let mut list = std::mem::take(&mut *self.0.lock());
        list.prune();
        let Some(first) = list.kept.first().map(|failure| failure.read()) else { return Ok(()) };
        match list.kept.len() - 1 + list.dropped_count {
            0 => Err(first),
            more => Err(Error::new(first.status(), format_args!("{first} (and {more} later failures)"))),
        }
    }
}
