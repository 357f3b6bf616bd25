//! Which messages are wanted: `STOKER_LOG`, read on first use and whenever a call changes it.

use std::sync::atomic::{AtomicI32, Ordering::*};

use super::record::Level;
use crate::flags::{self, LogFilter};
use crate::sys::fork::{Inherited, Resettable};

const UNREAD: i32 = -1;

/// The lowest level that any target lets through, so that an unwanted message costs one load.
static FLOOR: AtomicI32 = AtomicI32::new(UNREAD);
static FILTER: Inherited<Option<LogFilter>> = Inherited::new(None);

/// Whether the filter lets this level and target through. If this call loads the filter, it then calls `on_first_use`.
#[inline]
pub(super) fn passes(level: Level, target: &str, on_first_use: impl FnOnce()) -> bool {
    let floor = FLOOR.load(Acquire);
    if floor == UNREAD {
        reload();
        on_first_use();
    }
    level as i32 >= floor && level != Level::Off && level >= level_of(target)
}

/// The level of the longest directive that `target` starts with, as in env_logger.
pub(super) fn level_of(target: &str) -> Level {
    if FLOOR.load(Acquire) == UNREAD {
        reload();
    }
    FILTER.with(|filter| {
        let Some(filter) = filter else { return Level::Warn };
        let matching = filter.targets.iter().filter(|(start, _)| target.starts_with(start.as_str()));
        Level::of_filter(matching.max_by_key(|(start, _)| start.len()).map_or(filter.level, |&(_, level)| level))
    })
}

pub(super) fn reload() {
    // Without this, the slower of two reloads could install the older value.
    static RELOADING: Resettable<()> = Resettable::new(());
    let _reloading = RELOADING.lock();
    let fresh = flags::LOG.get();
    let floor = fresh.targets.iter().map(|&(_, level)| level).fold(fresh.level, Ord::max);
    FILTER.with(|filter| {
        *filter = Some(fresh);
        FLOOR.store(Level::of_filter(floor) as i32, Release);
    });
}
