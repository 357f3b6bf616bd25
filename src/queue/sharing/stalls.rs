//! Finding producers that hold a slot for too long.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::queue::incidents::ActiveWriter;

pub(super) struct StallDetector {
    pub(super) limit: Duration,
    held_for: BTreeMap<(u64, u32), Duration>,
}

impl StallDetector {
    pub(super) fn new(limit: Duration) -> Self {
        Self { limit, held_for: BTreeMap::new() }
    }

    /// Given every current writer, returns those that have just passed the limit.
    pub(super) fn advance(&mut self, writers: Vec<ActiveWriter>, elapsed: Duration) -> Vec<ActiveWriter> {
        let earlier = std::mem::take(&mut self.held_for);
        let just_passed = |writer: &ActiveWriter| {
            let key = (writer.claim.ticket, writer.process);
            let before = earlier.get(&key).copied();
            let now = before.map_or(Duration::ZERO, |before| before + elapsed);
            self.held_for.insert(key, now);
            before.is_some_and(|before| before < self.limit) && now >= self.limit
        };
        writers.into_iter().filter(just_passed).collect()
    }
}
