//! A snapshot of the interpreter's flags. A plan is valid only for the snapshot that it was made with.

use crate::flags;
use crate::interpreter::ops::Policy;
use crate::sys::machine;

/// A larger `STOKER_EAGER_THREADS` is surely a mistake, and is clamped.
const MAX_THREADS: u64 = 1024;

pub(crate) struct Settings {
    revision: u64,
    pub(crate) policy: Policy,
    pub(crate) synchronous: bool,
    pub(crate) fuses: bool,
    pub(crate) checks_anomalies: bool,
    pub(crate) strict: bool,
    pub(crate) threads: usize,
    pub(crate) free_bytes: usize,
}

impl Settings {
    pub(crate) fn read() -> Self {
        Self {
            revision: flags::revision(),
            policy: Policy::from_flags(),
            synchronous: flags::EAGER_SYNC.get(),
            fuses: flags::EAGER_FUSE.get(),
            checks_anomalies: flags::EAGER_CHECK.get(),
            strict: flags::EAGER_STRICT.get(),
            threads: match flags::EAGER_THREADS.get() {
                0 => machine::usable_processors() as usize,
                threads => threads.min(MAX_THREADS) as usize,
            },
            free_bytes: flags::EAGER_FREE_BYTES.get() as usize,
        }
    }

    #[inline]
    pub(crate) fn are_stale(&self) -> bool {
        self.revision != flags::revision()
    }
}
