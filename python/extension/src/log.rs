//! The part of `stoker._log` that runs on every call. Python code runs only if the level changed or a message waits.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::interpreter::{Provided, call_python};
use crate::library::stoker_log_poll;

struct Logger {
    object: Py<PyAny>,
    /// Its `__dict__`, in which the level is found sooner than as an attribute.
    attributes: Py<PyDict>,
}

impl Logger {
    #[inline]
    fn level(&self, py: Python<'_>) -> PyResult<i64> {
        let name = intern!(py, "level");
        self.attributes.bind(py).get_item(name)?.map_or_else(|| self.object.bind(py).getattr(name), Ok)?.extract()
    }
}

struct Log {
    /// The logger `stoker` and the root logger, or neither if the level is not to be followed.
    loggers: Vec<Logger>,
    set_level: Py<PyAny>,
    deliver: Py<PyAny>,
}

static LOG: Provided<Log> = Provided::new();
/// The level of `logging` that the library was last given.
static LEVEL: AtomicI64 = AtomicI64::new(0);
/// Whether Python holds messages that it has polled and not yet handed to `logging`.
static UNDELIVERED: AtomicBool = AtomicBool::new(false);

/// Says whose effective level to follow, what it is now, and which functions to call.
///
/// `deliver` gets the number of messages that the library dropped, and returns whether it left any undelivered.
#[pyfunction]
pub fn connect_log(
    loggers: Vec<Bound<'_, PyAny>>,
    level: i64,
    set_level: Py<PyAny>,
    deliver: Py<PyAny>,
) -> PyResult<()> {
    let logger = |object: Bound<'_, PyAny>| {
        Ok(Logger { attributes: object.getattr("__dict__")?.cast_into()?.unbind(), object: object.unbind() })
    };
    LEVEL.store(level, Relaxed);
    LOG.set(Log { loggers: loggers.into_iter().map(logger).collect::<PyResult<_>>()?, set_level, deliver });
    Ok(())
}

/// Gives the library the level of the logger `stoker`, unless `STOKER_LOG` has set one.
#[pyfunction]
#[inline]
pub fn follow_level(py: Python<'_>) -> PyResult<()> {
    let log = LOG.get()?;
    let mut level = 0;
    for logger in &log.loggers {
        level = logger.level(py)?;
        if level != 0 {
            break;
        }
    }
    if level != LEVEL.load(Relaxed) && !log.loggers.is_empty() {
        call_python(log.set_level.bind(py), (level,))?;
        LEVEL.store(level, Relaxed);
    }
    Ok(())
}

/// Hands the library's waiting messages to `logging`. Every other call does this too, except an `apply`.
///
/// Within a handler, or while another thread is delivering, the messages wait until that has ended. A handler that
/// keeps answering its own messages is cut off at a depth of four.
#[pyfunction]
#[inline]
pub fn flush_log(py: Python<'_>) -> PyResult<()> {
    let (mut polled, mut dropped) = (0, 0);
    // SAFETY: both outputs are writable.
    unsafe { stoker_log_poll(&mut polled, &mut dropped) };
    if polled != 0 || dropped != 0 || UNDELIVERED.load(Relaxed) { deliver(py, dropped) } else { Ok(()) }
}

#[cold]
fn deliver(py: Python<'_>, dropped: u64) -> PyResult<()> {
    UNDELIVERED.store(false, Relaxed);
    let left_some = call_python(LOG.get()?.deliver.bind(py), (dropped,)).and_then(|result| result.is_truthy());
    if !matches!(left_some, Ok(false)) {
        UNDELIVERED.store(true, Relaxed);
    }
    left_some.map(drop)
}
