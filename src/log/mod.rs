//! The log: the library's messages and the host's own, sent to a handler or to standard error.

mod delivery;
mod filter;
mod record;
mod settings;

use std::collections::BTreeSet;
use std::fmt;

pub use delivery::{Handler, poll, set_handler, set_polling};
pub(crate) use delivery::{never_wait_on_this_thread, sending_thread};
pub use record::{Level, Record};
pub use settings::{set_flag, set_level};

use crate::flags;
use crate::sys::fork::Inherited;

/// Whether a message of this level and target would be logged.
#[inline]
pub fn enabled(level: Level, target: &str) -> bool {
    // A host that only logs must be warned of a bad `STOKER_LOG` too.
    filter::passes(level, target, report_flag_problems)
}

/// Logs a message if its level and target pass the filter.
///
/// The host's handler may run within this call and call the library, so the caller must hold no lock.
pub fn write(level: Level, target: &str, file: &str, line: u32, message: impl fmt::Display) {
    if enabled(level, target) {
        let (target, file) = (target.to_owned(), file.to_owned());
        delivery::submit(Record { level, target, file, line, message: message.to_string() });
    }
}

/// The part of the library that a module belongs to: `stoker::queue` for `stoker::queue::ring`.
pub(crate) fn part_of(module: &str) -> &str {
    module.match_indices("::").nth(1).map_or(module, |(end, _)| &module[..end])
}

/// Logs from within the library, as in `log::emit!(Warn, "tier {name} is down")`. Hold no lock around it.
macro_rules! emit {
    ($level:ident, $($message:tt)+) => {
        $crate::log::write(
            $crate::log::Level::$level,
            $crate::log::part_of(module_path!()),
            file!(),
            line!(),
            format_args!($($message)+),
        )
    };
}

pub(crate) use emit;

/// Warns, once each, of the `STOKER_*` variables that are being ignored. Each part calls this as it starts.
pub fn report_flag_problems() {
    static REPORTED: Inherited<BTreeSet<String>> = Inherited::new(BTreeSet::new());
    for problem in flags::problems() {
        if REPORTED.with(|reported| reported.insert(problem.clone())) {
            emit!(Warn, "{problem}");
        }
    }
}
