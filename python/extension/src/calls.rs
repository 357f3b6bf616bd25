//! Statuses as results or exceptions, and waits in short slices so that Ctrl-C works.

use std::ffi::CStr;
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use pyo3::types::PyInt;

use crate::abi::*;
use crate::interpreter::{Provided, call_python, detached};
use crate::library::{stoker_last_error, stoker_status_name};
use crate::log::{flush_log, follow_level};

/// The longest that Python goes without running its signal handlers.
pub const SLICE_MS: i64 = 50;
/// A call that copies more than this lets other threads run meanwhile.
pub const MAX_BYTES_WITH_GIL: usize = 64 << 10;

static EXCEPTION_FOR: Provided<Py<PyAny>> = Provided::new();

pub fn init(py: Python<'_>) -> PyResult<()> {
    EXCEPTION_FOR.set(py.import("stoker._errors")?.getattr("exception_for")?.unbind());
    Ok(())
}

/// The package's exception for a status, with this message.
#[cold]
pub fn error(py: Python<'_>, status: stoker_status, message: impl AsRef<str>) -> PyErr {
    let made = EXCEPTION_FOR.get().and_then(|make| call_python(make.bind(py), (status, message.as_ref())));
    made.map_or_else(|failure| failure, PyErr::from_value)
}

/// The message for a status that a call on this thread has just returned.
#[cold]
fn last_message(status: stoker_status) -> String {
    // This is an ordinary outcome in C, so the thread's message may be an earlier call's.
    if status == STOKER_CLOSED {
        return "it has been closed, here or at its other end".to_owned();
    }
    // SAFETY: both functions return a C string, which lasts until this thread's next error.
    let (message, name) = unsafe { (CStr::from_ptr(stoker_last_error()), CStr::from_ptr(stoker_status_name(status))) };
    if message.is_empty() { name } else { message }.to_string_lossy().into_owned()
}

/// The exception for a status that a call on this thread has just returned, or else one that flushing the log raises.
#[cold]
pub fn failure(py: Python<'_>, status: stoker_status) -> PyErr {
    after_flush(py, error(py, status, last_message(status)))
}

/// The exception for a status that a call on this thread has just returned.
#[pyfunction]
pub fn last_error(py: Python<'_>, status: stoker_status) -> Py<PyAny> {
    error(py, status, last_message(status)).into_value(py).into_any()
}

fn after_flush(py: Python<'_>, error: PyErr) -> PyErr {
    flush_log(py).err().unwrap_or(error)
}

/// Takes the status of a call that this thread has just made, and flushes the log.
///
/// Returns True on success, and False for a miss or the end of an epoch. Any other status raises.
#[pyfunction]
#[inline]
pub fn check(py: Python<'_>, status: stoker_status) -> PyResult<bool> {
    match status {
        STOKER_OK | STOKER_MISS | STOKER_END => flush_log(py).map(|()| status == STOKER_OK),
        _ => Err(failure(py, status)),
    }
}

/// A timeout in seconds, or None, as the library takes it.
#[pyfunction]
#[inline]
pub fn milliseconds(timeout: Option<&Bound<'_, PyAny>>) -> PyResult<i64> {
    let Some(timeout) = timeout else { return Ok(STOKER_FOREVER) };
    let seconds = match timeout.extract::<f64>() {
        Ok(seconds) => seconds,
        Err(_) if timeout.is_instance_of::<PyInt>() => f64::INFINITY * if timeout.ge(0)? { 1.0 } else { -1.0 },
        Err(not_a_number) => return Err(not_a_number),
    };
    if seconds < 0.0 || seconds.is_nan() {
        let message = format!("a timeout is None or seconds from 0 up, not {timeout}");
        return Err(error(timeout.py(), STOKER_E_ARGUMENT, message));
    }
    Ok(if seconds > 1e15 { STOKER_FOREVER } else { (seconds * 1000.0).ceil() as i64 })
}

/// As `check`, for a call that waits for the milliseconds that it is given, and can be repeated.
///
/// The first attempt has no time to wait, and keeps the GIL. The later ones release it.
///
/// # Safety
/// `attempt` uses no Python object, other than memory that an object keeps alive.
#[inline]
pub unsafe fn wait(py: Python<'_>, timeout_ms: i64, mut attempt: impl FnMut(i64) -> stoker_status) -> PyResult<bool> {
    follow_level(py)?;
    match attempt(0) {
        STOKER_TIMEOUT if timeout_ms != 0 => {
            // SAFETY: `attempt` uses no Python object.
            retry(py, timeout_ms, Instant::now(), 0, &mut |slice| Ok(unsafe { detached(py, || attempt(slice)) }))
        }
        status => check(py, status),
    }
}

/// What a call does with the GIL until it has to wait. Handing it to another thread costs more than a small call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Gil {
    Keep,
    Release,
}

impl Gil {
    /// A call may keep it if it does no I/O, copies little, and stays out of a device's driver.
    #[inline]
    pub fn keep_if(is_brief: bool) -> Self {
        if is_brief { Self::Keep } else { Self::Release }
    }

    /// # Safety
    /// `call` uses no Python object, other than memory that an object keeps alive.
    #[inline]
    pub unsafe fn call(self, py: Python<'_>, call: impl FnOnce() -> stoker_status) -> stoker_status {
        // SAFETY: `call` uses no Python object.
        if self == Self::Keep { call() } else { unsafe { detached(py, call) } }
    }

    /// As the function `wait`, which has the same conditions.
    #[inline]
    pub unsafe fn wait(
        self,
        py: Python<'_>,
        timeout_ms: i64,
        mut attempt: impl FnMut(i64) -> stoker_status,
    ) -> PyResult<bool> {
        if self == Self::Keep {
            // SAFETY: `attempt` uses no Python object.
            return unsafe { wait(py, timeout_ms, attempt) };
        }
        // SAFETY: `attempt` uses no Python object.
        wait_in_slices(py, timeout_ms, &mut |slice| Ok(unsafe { detached(py, || attempt(slice)) }))
    }
}

/// The length of the first slice of a wait.
pub fn first_slice(timeout_ms: i64) -> i64 {
    if timeout_ms == STOKER_FOREVER { SLICE_MS } else { timeout_ms.min(SLICE_MS) }
}

/// Carries on with a wait that began at `start`, after an attempt of `slice` milliseconds has timed out.
#[cold]
pub fn retry(
    py: Python<'_>,
    timeout_ms: i64,
    start: Instant,
    mut slice: i64,
    attempt: &mut dyn FnMut(i64) -> PyResult<stoker_status>,
) -> PyResult<bool> {
    let timeout = u64::try_from(timeout_ms).map_or(Duration::MAX, Duration::from_millis);
    loop {
        let left = timeout.saturating_sub(start.elapsed());
        if left.is_zero() {
            // The library's message gives the last slice's length. Put the whole timeout in its place.
            let (last, whole) = (format!(" {slice} ms"), format!(" {timeout_ms} ms"));
            let message = last_message(STOKER_TIMEOUT).replacen(&last, &whole, 1);
            return Err(after_flush(py, error(py, STOKER_TIMEOUT, message)));
        }
        flush_log(py)?;
        py.check_signals()?;
        slice = left.as_nanos().div_ceil(1_000_000).min(SLICE_MS as u128) as i64;
        match attempt(slice)? {
            STOKER_TIMEOUT => {}
            STOKER_E_HANDLE => return Err(error(py, STOKER_CLOSED, "the object was closed during the wait")),
            status => return check(py, status),
        }
    }
}

/// As `wait`, for a call that releases the GIL itself. Its first attempt may wait too.
fn wait_in_slices(
    py: Python<'_>,
    timeout_ms: i64,
    attempt: &mut dyn FnMut(i64) -> PyResult<stoker_status>,
) -> PyResult<bool> {
    let start = Instant::now();
    follow_level(py)?;
    match attempt(first_slice(timeout_ms))? {
        STOKER_TIMEOUT => retry(py, timeout_ms, start, first_slice(timeout_ms), attempt),
        status => check(py, status),
    }
}

/// As `check`, for a call that waits for the milliseconds that it is given, and can be repeated.
#[pyfunction(name = "wait")]
pub fn wait_for_callable(attempt: &Bound<'_, PyAny>, timeout: Option<&Bound<'_, PyAny>>) -> PyResult<bool> {
    wait_in_slices(attempt.py(), milliseconds(timeout)?, &mut |slice| call_python(attempt, (slice,))?.extract())
}
