//! The timeout of one call on a group.

use std::fmt;
use std::time::Duration;

use crate::sys::{Deadline, Timeout};

const RETRY_EVERY: Duration = Duration::from_millis(100);

/// A call's deadline. It is displayed as the timeout that the caller gave.
#[derive(Clone, Copy)]
pub(super) struct CallTimeout {
    pub deadline: Deadline,
    timeout: Timeout,
}

impl CallTimeout {
    pub fn new(timeout: Timeout) -> Self {
        Self { deadline: Deadline::after(timeout), timeout }
    }

    pub fn next_try(self) -> Deadline {
        self.deadline.at_most(RETRY_EVERY)
    }
}

impl fmt::Display for CallTimeout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ms", self.timeout.unwrap_or_default().as_millis())
    }
}
