//! What a queue's producers and its consumer share.

use std::sync::OnceLock;

use pyo3::intern;
use pyo3::prelude::*;

use crate::abi::*;
use crate::calls::{error, wait, wait_in_slices};
use crate::interpreter::detached;

/// What an endpoint learns about its queue when it is opened.
pub struct Attached<T>(OnceLock<T>);

impl<T> Default for Attached<T> {
    fn default() -> Self {
        Self(OnceLock::new())
    }
}

impl<T> Attached<T> {
    pub fn set(&self, py: Python<'_>, settings: T) -> PyResult<()> {
        self.0.set(settings).map_err(|_| error(py, STOKER_E_STATE, "an endpoint can be opened only once"))
    }

    #[inline]
    pub fn get(&self, py: Python<'_>) -> PyResult<&T> {
        self.0.get().ok_or_else(|| error(py, STOKER_E_HANDLE, "the endpoint has not been opened"))
    }
}

/// What a call does with the GIL until it has to wait. Handing it to another thread costs more than a small batch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Gil {
    Keep,
    Release,
}

impl Gil {
    /// A call on a device's queue may enter the driver, which can block.
    #[inline]
    pub fn for_queue(is_on_host: bool) -> Self {
        if is_on_host { Self::Keep } else { Self::Release }
    }

    /// # Safety
    /// `call` uses no Python object, other than memory that an object keeps alive.
    #[inline]
    pub unsafe fn call(self, py: Python<'_>, call: impl FnOnce() -> stoker_status) -> stoker_status {
        // SAFETY: `call` uses no Python object.
        if self == Self::Keep { call() } else { unsafe { detached(py, call) } }
    }

    /// As `calls::wait`, which has the same conditions.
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

/// The package's exception for a status, with a message that names the endpoint's queue.
#[cold]
pub fn queue_error(endpoint: &Bound<'_, PyAny>, status: stoker_status, problem: impl std::fmt::Display) -> PyErr {
    let name = endpoint.getattr(intern!(endpoint.py(), "name"));
    name.map_or_else(|failure| failure, |name| error(endpoint.py(), status, format!("queue \"{name}\": {problem}")))
}
