//! The type that a Python number takes when it is an operator's input.

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyComplex, PyFloat, PyInt};

use crate::abi::{STOKER_DTYPE_FLOAT64, STOKER_E_ARGUMENT};
use crate::arrays::{self, Dtype};
use crate::calls::error;
use crate::hooks::HOOKS;
use crate::interpreter::call_python;

/// Python's types of number. Each can hold those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd)]
pub enum Kind {
    Bool,
    Int,
    Float,
    Complex,
}

impl Kind {
    /// `None` unless `given` is of exactly one of those types.
    #[inline]
    pub fn of(given: &Bound<'_, PyAny>) -> Option<Self> {
        if given.is_exact_instance_of::<PyFloat>() {
            Some(Self::Float)
        } else if given.is_exact_instance_of::<PyInt>() {
            Some(Self::Int)
        } else if given.is_exact_instance_of::<PyBool>() {
            Some(Self::Bool)
        } else {
            given.is_exact_instance_of::<PyComplex>().then_some(Self::Complex)
        }
    }

    /// The widest that an element type can hold.
    #[inline]
    pub fn held_by(dtype: &Dtype) -> Self {
        match (dtype.in_numpy, dtype.kind) {
            (true, 'b') => Self::Bool,
            (true, 'i' | 'u') => Self::Int,
            (true, 'c') => Self::Complex,
            _ => Self::Float,
        }
    }
}

/// A number as an array, and the type to convert it to: `like`, unless that is of a lower kind than the number.
pub fn to_array<'py>(
    number: &Bound<'py, PyAny>,
    kind: Kind,
    like: Option<&'static Dtype>,
) -> PyResult<(Bound<'py, PyAny>, Option<&'static Dtype>)> {
    let (py, as_array) = (number.py(), HOOKS.get()?.as_array.bind(number.py()));
    let Some(like) = like.filter(|like| Kind::held_by(like) >= kind) else {
        return Ok((call_python(as_array, (number,))?, None));
    };
    if Kind::held_by(like) == Kind::Int {
        let count = 1_i128 << (8 * like.size);
        let range = if like.kind == 'u' { 0..count } else { -count / 2..count / 2 };
        let value = number.extract::<i64>().map(i128::from).or_else(|_| number.extract::<u64>().map(i128::from));
        if !value.is_ok_and(|value| range.contains(&value)) {
            let message = format!("{} cannot hold {}; apply Cast to the tensor first", like.name, number.str()?);
            return Err(error(py, STOKER_E_ARGUMENT, message));
        }
    }
    let stored = if like.in_numpy { like } else { arrays::dtype(STOKER_DTYPE_FLOAT64)? };
    Ok((call_python(as_array, (number, &stored.storage))?, Some(like)))
}

/// A number's kind and bits, which tell 0.0 from -0.0, and the element type that it was asked to take.
///
/// `None` for a number that needs more than 64 bits.
#[inline]
pub fn key(number: &Bound<'_, PyAny>, kind: Kind, like: Option<&Dtype>) -> Option<[u64; 3]> {
    let bits = match kind {
        Kind::Bool | Kind::Int => number.extract::<i64>().ok()? as u64,
        Kind::Float => number.extract::<f64>().ok()?.to_bits(),
        Kind::Complex => return None,
    };
    Some([kind as u64, bits, like.map_or(0, |like| like.number.into())])
}
