//! A message and its level.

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

    pub(super) fn as_filter(self) -> log::LevelFilter {
        use log::LevelFilter::*;
        [Debug, Info, Warn, Error, Off][self as usize]
    }

    pub(super) fn of_filter(filter: log::LevelFilter) -> Self {
        Self::ALL.into_iter().find(|level| level.as_filter() == filter).unwrap_or(Self::Debug)
    }
}

/// One message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// How much it matters.
    pub level: Level,
    /// The part that logged it, such as `stoker::queue`.
    pub target: String,
    /// The source file, or nothing.
    pub file: String,
    /// The line in `file`, or 0.
    pub line: u32,
    /// The text.
    pub message: String,
}
