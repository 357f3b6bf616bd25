//! The interpreter's flags, as they were at one moment.

use crate::flags;
use crate::interpreter::ops::Policy;
use crate::sys::machine;

/// More threads than this are a slip of the finger.
const MAX_THREADS: u64 = 1024;

pub(super) struct Settings {
    revision: u64,
    pub(super) policy: Policy,
    pub(super) synchronous: bool,
    pub(super) fuses: bool,
    pub(super) checks: bool,
    pub(super) strict: bool,
    pub(super) threads: usize,
    pub(super) free_bytes: usize,
}

impl Settings {
    pub(super) fn read() -> Self {
        Self {
            revision: flags::revision(),
            policy: Policy::from_flags(),
            synchronous: flags::EAGER_SYNC.get(),
            fuses: flags::EAGER_FUSE.get(),
            checks: flags::EAGER_CHECK.get(),
            strict: flags::EAGER_STRICT.get(),
            threads: match flags::EAGER_THREADS.get() {
                0 => machine::usable_processors() as usize,
                threads => threads.min(MAX_THREADS) as usize,
            },
            free_bytes: flags::EAGER_FREE_BYTES.get() as usize,
        }
    }

    #[inline]
    pub(super) fn are_stale(&self) -> bool {
        self.revision != flags::revision()
    }
}
