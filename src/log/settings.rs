//! Setting flags. It is here because each change is logged, and a change to `STOKER_LOG` reloads the filter.

use super::record::Level;
use super::{emit, filter};
use crate::error::Result;
use crate::flags;

/// Sets a flag by name, or with `None` lets the environment and the default decide again.
pub fn set_flag(name: &str, value: Option<&str>) -> Result<()> {
    let flag = flags::find(name)?;
    let before = flag.read();
    flag.set(value)?;
    if flag.name == flags::LOG.definition().name {
        filter::reload();
    }
    let after = flag.read();
    emit!(
        Debug,
        "flag {} is now {:?} ({}); it was {:?} ({})",
        flag.name,
        flag.for_display(&after.value),
        after.source.name(),
        flag.for_display(&before.value),
        before.source.name()
    );
    Ok(())
}

/// Sets the level of every target, and returns the level that held for targets without one of their own.
pub fn set_level(level: Level) -> Result<Level> {
    let before = filter::level_of("");
    set_flag(flags::LOG.definition().name, Some(level.as_filter().as_str()))?;
    Ok(before)
}
