//! Whether to yield before sleeping. Waking a process costs more than a small batch, and spinning would keep the core
//! from the very process that is awaited.

use std::time::{Duration, Instant};

/// How long a wait may yield. After a longer wait, the next one does not.
const YIELD_TIME: Duration = Duration::from_micros(200);
/// On a busy core a yield gives a whole time slice away. After a yield this slow, so many waits skip it.
const COSTLY_YIELD: Duration = Duration::from_millis(1);
const WAITS_WITHOUT_YIELDING: u32 = 32;

#[derive(Default)]
pub struct Backoff {
    waits_until_yielding: u32,
}

impl Backoff {
    /// Yields until `is_done`, if that is likely to pay, and then calls `finish`, which may sleep.
    pub fn wait<T>(&mut self, mut is_done: impl FnMut() -> bool, finish: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        let mut now = started;
        while self.waits_until_yielding == 0 && now - started < YIELD_TIME {
            std::thread::yield_now();
            let before = std::mem::replace(&mut now, Instant::now());
            if now - before >= COSTLY_YIELD {
                self.waits_until_yielding = WAITS_WITHOUT_YIELDING;
            }
            if is_done() {
                break;
            }
        }
        let result = finish();
        let was_long = started.elapsed() >= YIELD_TIME;
        self.waits_until_yielding = self.waits_until_yielding.saturating_sub(1).max(was_long.into());
        result
    }
}
