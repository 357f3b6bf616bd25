//! The type that a Python number takes when it is an operator's input.

use std::ptr::null;

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyComplex, PyFloat, PyInt};

use crate::abi::*;
use crate::arrays::{self, Dtype};
use crate::calls::check;
use crate::hooks::HOOKS;
use crate::interpreter::call_python;
use crate::library::stoker_dtype_of_number;

/// Python's types of number.
#[derive(Clone, Copy, PartialEq, Eq)]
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
}

pub const NO_OPERAND: stoker_operand =
    stoker_operand { kind: STOKER_OPERAND_NONE, dtype: 0, tensor: 0, integer: 0, real: 0.0, data: null(), count: 0 };

/// Whether it is a floating-point type.
#[inline]
pub fn is_real(dtype: &Dtype) -> bool {
    !dtype.in_numpy || dtype.kind == 'f'
}

/// A number as the library takes it, with the type that NumPy would give it. A complex number loses its value.
pub fn to_operand(number: &Bound<'_, PyAny>, kind: Kind) -> stoker_operand {
    let integer = |kind, integer| stoker_operand { kind, integer, ..NO_OPERAND };
    let real = |dtype| stoker_operand {
        kind: STOKER_OPERAND_REAL,
        dtype,
        real: number.extract().unwrap_or(f64::MAX),
        ..NO_OPERAND
    };
    match kind {
        Kind::Bool => integer(STOKER_OPERAND_BOOL, number.extract().unwrap_or(0)),
        Kind::Int => (number.extract().map(|signed| integer(STOKER_OPERAND_INT, signed)))
            .or_else(|_| number.extract().map(|unsigned: u64| integer(STOKER_OPERAND_UINT, unsigned.cast_signed())))
            .unwrap_or_else(|_| real(STOKER_DTYPE_INT64)),
        Kind::Float => real(STOKER_DTYPE_FLOAT64),
        Kind::Complex => real(STOKER_DTYPE_COMPLEX128),
    }
}

/// A number as an array, and the type to convert it to, if it takes the type `like`.
pub fn to_array<'py>(
    number: &Bound<'py, PyAny>,
    kind: Kind,
    like: Option<&'static Dtype>,
) -> PyResult<(Bound<'py, PyAny>, Option<&'static Dtype>)> {
    let (py, as_array) = (number.py(), HOOKS.get()?.as_array.bind(number.py()));
    let mut chosen = 0;
    if let Some(like) = like {
        // SAFETY: the operand is readable, and `chosen` is writable.
        check(py, unsafe { stoker_dtype_of_number(&to_operand(number, kind), like.number, &mut chosen) })?;
    }
    let Some(like) = like.filter(|like| like.number == chosen) else {
        return Ok((call_python(as_array, (number,))?, None));
    };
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
