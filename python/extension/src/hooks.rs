//! The classes and functions that channels and tensors take from the package. Most serve only unusual inputs.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyType};

use crate::interpreter::Provided;

/// `python/stoker/_native.pyi` has the type of each.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Hooks {
    pub tensor_class: Py<PyType>,
    pub op_class: Py<PyType>,
    /// Makes the operator for a name and attributes.
    pub named: Py<PyAny>,
    /// Converts an attribute to Python's own types.
    pub plain_attribute: Py<PyAny>,
    /// Converts an item of a subscript to an integer, or to a tensor of the given channel.
    pub to_index: Py<PyAny>,
    pub is_built_in: Py<PyAny>,
    /// The types that are weakly typed scalars as an operator's input.
    pub scalar_types: Py<PyAny>,
    /// The types that `put` gives to `as_array` first.
    pub literal_types: Py<PyAny>,
    /// Whether `==` compares a tensor's elements with this.
    pub is_comparable: Py<PyAny>,
    /// Raises unless `put` may make an operator's input of this.
    pub check_constant: Py<PyAny>,
    pub as_array: Py<PyAny>,
    /// Makes the options of `put` into a C struct, and returns that and its address.
    pub tensor_options: Py<PyAny>,
    /// Gives an array of unsigned integers the type that NumPy lacks.
    pub to_numpy: Py<PyAny>,
    /// While this has items, `drop_released` has work to do.
    pub awaiting_release: Py<PyAny>,
    pub drop_released: Py<PyAny>,
}

pub static HOOKS: Provided<Hooks> = Provided::new();

/// Gives channels and tensors what they need of the package.
#[pyfunction]
#[pyo3(signature = (**hooks))]
pub fn connect_channels(py: Python<'_>, hooks: Option<Bound<'_, PyDict>>) -> PyResult<()> {
    HOOKS.set(hooks.unwrap_or_else(|| PyDict::new(py)).extract()?);
    Ok(())
}
