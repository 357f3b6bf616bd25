//! Failures that come after `apply` has returned.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::error::{Error, Result};
use crate::sys::lock::Mutex;

/// The list of failures is first tidied at this length.
const SHORT_LIST: usize = 64;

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
pub(super) struct Unread(Mutex<List>);

#[derive(Default)]
struct List {
    kept: Vec<Arc<Failure>>,
    /// Those that can be neither read any more, nor the first that is reported.
    counted: usize,
    tidy_at: usize,
}

impl List {
    /// Leaves the unread ones that a tensor carries, and the first that none does.
    fn tidy(&mut self) {
        let mut has_orphan = false;
        self.kept.retain_mut(|failure| {
            // Only once it is known to be an orphan is it sure to stay unread.
            let is_orphan = Arc::get_mut(failure).is_some();
            if failure.was_read.load(Relaxed) {
                return false;
            }
            let is_spare = is_orphan && std::mem::replace(&mut has_orphan, true);
            self.counted += usize::from(is_spare);
            !is_spare
        });
        self.tidy_at = SHORT_LIST.max(2 * self.kept.len());
    }
}

impl Unread {
    #[cold]
    pub(super) fn add(&self, error: Error) -> Arc<Failure> {
        let (failure, mut list) = (Arc::new(Failure { error, was_read: false.into() }), self.0.lock());
        if list.kept.len() >= list.tidy_at {
            list.tidy();
        }
        list.kept.push(failure.clone());
        failure
    }

    /// Fails with the first, and forgets them all.
    pub(super) fn report(&self) -> Result<()> {
        let mut list = std::mem::take(&mut *self.0.lock());
        list.tidy();
        let Some(first) = list.kept.first().map(|failure| failure.read()) else { return Ok(()) };
        match list.kept.len() - 1 + list.counted {
            0 => Err(first),
            more => Err(Error::new(first.status(), format_args!("{first} (and {more} later failures)"))),
        }
    }
}
