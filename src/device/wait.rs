//! Cancellable deadlines. A driver can only block for ever or be polled, so a wait with a deadline polls.

use std::cell::OnceCell;
use std::fmt;
use std::time::{Duration, Instant};

use crate::error::{Result, bail};
use crate::sys::{Deadline, Interrupt, Timeout, exit};

const SPIN_TIME: Duration = Duration::from_micros(50);
const MAX_SLEEP: Duration = Duration::from_millis(2);

/// How long one call may wait in all. The clock is first read when the call has to wait.
pub struct Wait<'a> {
    timeout: Timeout,
    deadline: OnceCell<Deadline>,
    interrupt: Option<&'a Interrupt>,
}

impl<'a> Wait<'a> {
    /// Gives up with `Status::Timeout` after `timeout`.
    #[inline]
    pub fn new(timeout: impl Into<Timeout>) -> Self {
        Self { timeout: timeout.into(), deadline: OnceCell::new(), interrupt: None }
    }

    /// Never gives up.
    pub fn forever() -> Self {
        Self::new(None)
    }

    /// Also gives up, with `Status::Closed`, once `interrupt` is raised.
    #[inline]
    #[must_use]
    pub fn with_interrupt(self, interrupt: &'a Interrupt) -> Self {
        Self { interrupt: Some(interrupt), ..self }
    }

    /// The same wait without its timeout.
    #[must_use]
    pub fn untimed(&self) -> Self {
        Self { interrupt: self.interrupt, ..Self::forever() }
    }

    /// The time until it gives up, or `None` if it has no timeout.
    pub fn time_left(&self) -> Timeout {
        self.deadline().remaining()
    }

    /// The timeout starts at the first call.
    fn deadline(&self) -> Deadline {
        *self.deadline.get_or_init(|| Deadline::after(self.timeout))
    }

    /// Whether its interrupt has been raised.
    pub fn is_interrupted(&self) -> bool {
        self.interrupt.is_some_and(Interrupt::raised)
    }

    /// How a timeout's message ends.
    pub(crate) const ADVICE: &'static str = "; the work goes on, so wait again";

    /// Whether it has neither a timeout nor an interrupt, and so may block in the driver.
    pub(super) fn is_endless(&self) -> bool {
        self.timeout.is_none() && self.interrupt.is_none()
    }

    /// Fails if the wait for `what` has timed out or been interrupted. Otherwise it returns the latest time for the
    /// next poll.
    pub(crate) fn next_poll(&self, what: impl fmt::Display) -> Result<Deadline> {
        exit::before_waiting();
        let deadline = self.deadline();
        match self.interrupt {
            Some(interrupt) if interrupt.raised() => bail!(Closed, "the handle was released while waiting for {what}"),
            _ if deadline.passed() => bail!(Timeout, "timed out waiting for {what}{}", Self::ADVICE),
            Some(_) => Ok(deadline.at_most(Interrupt::POLL_INTERVAL)),
            None => Ok(deadline),
        }
    }

    /// Polls until `ready` returns true. Sleeps grow with the time waited, so they add at most a sixteenth to it.
    pub(crate) fn poll(&self, what: impl fmt::Display, mut ready: impl FnMut() -> Result<bool>) -> Result<()> {
        let start = Instant::now();
        while !ready()? {
            let latest = self.next_poll(&what)?;
            let waited = start.elapsed();
            if waited > SPIN_TIME {
                Interrupt::default().sleep(latest.at_most((waited / 16).min(MAX_SLEEP)));
            }
        }
        Ok(())
    }
}
