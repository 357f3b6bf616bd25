//! When a wait must end, on the monotonic clock.

use std::time::{Duration, Instant};

/// How long a call may wait. `None` is for ever, and zero polls.
pub type Timeout = Option<Duration>;

/// The moment at which a wait ends, if it ever does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadline(Option<Instant>);

impl Deadline {
    /// No deadline.
    pub const NEVER: Self = Self(None);

    /// The deadline of a wait that starts now.
    pub fn after(timeout: impl Into<Timeout>) -> Self {
        Self(timeout.into().and_then(|timeout| Instant::now().checked_add(timeout)))
    }

    /// The time left.
    pub fn remaining(self) -> Timeout {
        self.0.map(|end| end.saturating_duration_since(Instant::now()))
    }

    /// Whether no time is left.
    pub fn passed(self) -> bool {
        self.remaining() == Some(Duration::ZERO)
    }

    /// This deadline or `step` from now, whichever is first: for waits that also poll something else.
    #[must_use]
    pub fn at_most(self, step: Duration) -> Self {
        if self.remaining().is_some_and(|left| left <= step) { self } else { Self::after(step) }
    }
}
