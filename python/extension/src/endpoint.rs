//! What a queue's producers and its consumer share.

use std::sync::OnceLock;

use pyo3::intern;
use pyo3::prelude::*;

use crate::abi::*;
use crate::calls::error;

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

/// The package's exception for a status, with a message that names the endpoint's queue.
#[cold]
pub fn queue_error(endpoint: &Bound<'_, PyAny>, status: stoker_status, problem: impl std::fmt::Display) -> PyErr {
    let name = endpoint.getattr(intern!(endpoint.py(), "name"));
    name.map_or_else(|failure| failure, |name| error(endpoint.py(), status, format!("queue \"{name}\": {problem}")))
}
