//! The log: the library's messages and the host's own, sent to a handler or to standard error.

mod delivery;
mod filter;
mod settings;

use std::fmt;

pub use delivery::{Handler, Polled, poll, set_handler, set_polling};
pub(crate) use delivery::{never_wait_on_this_thread, sending_thread};
pub use filter::enabled;
pub use settings::{report_flag_problems, set_flag, set_level};

use crate::abi;
use crate::error::{Result, bail};

/// How much a message matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(i32)]
pub enum Level {
    /// What the library is doing, step by step.
    Debug = abi::STOKER_LOG_DEBUG,
    /// Events worth a line in a job's log.
    Info = abi::STOKER_LOG_INFO,
    /// Something went wrong and the work carries on.
    Warn = abi::STOKER_LOG_WARN,
    /// Something failed.
    Error = abi::STOKER_LOG_ERROR,
    /// Above every message.
    Off = abi::STOKER_LOG_OFF,
}

impl Level {
    const ALL: [Self; 5] = [Self::Debug, Self::Info, Self::Warn, Self::Error, Self::Off];

    /// The level with this number in the C interface.
    pub fn from_number(number: i32) -> Result<Self> {
        match Self::ALL.into_iter().find(|&level| level as i32 == number) {
            Some(level) => Ok(level),
            None => bail!(Argument, "{number} is not a log level; use STOKER_LOG_DEBUG to STOKER_LOG_OFF"),
        }
    }

    fn as_filter(self) -> log::LevelFilter {
        use log::LevelFilter::*;
        [Debug, Info, Warn, Error, Off][self as usize]
    }

    fn of_filter(filter: log::LevelFilter) -> Self {
        Self::ALL.into_iter().find(|level| level.as_filter() == filter).unwrap_or(Self::Debug)
    }
}

/// One message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// How much it matters.
    pub level: Level,
    /// The part that speaks, such as `stoker::queue`.
    pub target: String,
    /// The source file, or nothing.
    pub file: String,
    /// The line in `file`, or 0.
    pub line: u32,
    /// The text.
    pub message: String,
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
