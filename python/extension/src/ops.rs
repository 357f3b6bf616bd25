//! Finding the operator for a name and attributes, or for one of Python's operators, without running Python code.

use std::sync::OnceLock;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyBool, PyFloat, PyInt, PyList, PyString, PyTuple, PyType};
use smallvec::SmallVec;

use crate::abi::stoker_op;
use crate::handle::Handle;
use crate::hooks::HOOKS;
use crate::interpreter::call_python;
use crate::lookup::Lookup;

const MAX_KEY_WORDS: usize = 256;

static BY_NAME: Lookup<Py<Handle>> = Lookup::new(1024);

/// Empties the cache of operators by name, after a name has changed its meaning.
#[pyfunction]
pub fn forget_named_ops() {
    BY_NAME.clear();
}

/// An attribute's name and value.
pub type Attribute<'a, 'py> = (Borrowed<'a, 'py, PyAny>, &'a Bound<'py, PyAny>);

/// An operator without attributes, which is made when it is first used.
pub struct Operator {
    name: &'static str,
    op: OnceLock<Py<Handle>>,
}

impl Operator {
    pub const fn new(name: &'static str) -> Self {
        Self { name, op: OnceLock::new() }
    }

    #[inline]
    pub fn handle(&self, py: Python<'_>) -> PyResult<stoker_op> {
        if let Some(op) = self.op.get() {
            return Ok(op.get().value());
        }
        let made = call_python(HOOKS.get()?.op_class.bind(py), (self.name,))?.cast_into::<Handle>()?;
        Ok(self.op.get_or_init(|| made.unbind()).get().value())
    }
}

/// The operator of one call of `apply`.
pub struct Resolved<'py> {
    op: Bound<'py, Handle>,
    was_cached: bool,
}

impl Resolved<'_> {
    #[inline]
    pub fn handle(&self) -> stoker_op {
        self.op.get().value()
    }

    pub fn is_built_in(&self) -> PyResult<bool> {
        Ok(self.was_cached || call_python(HOOKS.get()?.is_built_in.bind(self.op.py()), (&self.op,))?.is_truthy()?)
    }
}

/// The operator that the first argument of `apply` and its attributes stand for.
#[inline]
pub fn resolve<'py>(op: &Bound<'py, PyAny>, attributes: &[Attribute<'_, 'py>]) -> PyResult<Resolved<'py>> {
    if op.get_type_ptr().cast() == HOOKS.get()?.op_class.as_ptr() && attributes.is_empty() {
        return Ok(Resolved { op: op.cast::<Handle>()?.clone(), was_cached: false });
    }
    if !op.is_instance_of::<PyString>() {
        return Err(PyTypeError::new_err("apply takes a stoker.Op, or the name of a type and its attributes"));
    }
    named(op, attributes)
}

fn named<'py>(name: &Bound<'py, PyAny>, attributes: &[Attribute<'_, 'py>]) -> PyResult<Resolved<'py>> {
    let (py, mut key) = (name.py(), Key::default());
    let key = key.fill(name, attributes);
    if let Some(op) = key.and_then(|key| BY_NAME.get(key, |op| op.bind(py).clone())) {
        return Ok(Resolved { op, was_cached: true });
    }
    let attributes = attributes.iter().copied().into_py_dict(py)?;
    let op = call_python(HOOKS.get()?.named.bind(py), (name, attributes))?.cast_into()?;
    let made = Resolved { op, was_cached: false };
    // A registered type is not remembered, since its name may come to mean another.
    if let Some(key) = key
        && made.is_built_in()?
    {
        BY_NAME.insert(key, made.op.clone().unbind());
    }
    Ok(made)
}

/// A name and attributes as words. Unlike Python's equality, it tells 1 from 1.0 and True, and 0.0 from -0.0.
#[derive(Default)]
struct Key(SmallVec<[u64; 24]>);

impl Key {
    /// `None` if an attribute is not made of plain numbers, text and lists.
    fn fill(&mut self, name: &Bound<'_, PyAny>, attributes: &[Attribute<'_, '_>]) -> Option<&[u64]> {
        self.push_value(name)?;
        for (name, value) in attributes {
            self.push_value(name)?;
            self.push_value(value)?;
        }
        Some(&self.0)
    }

    /// The limit on the length also ends a list that contains itself.
    #[inline]
    fn push(&mut self, tag: u8, word: u64) -> Option<()> {
        self.0.push(tag.into());
        self.0.push(word);
        (self.0.len() <= MAX_KEY_WORDS).then_some(())
    }

    fn push_value(&mut self, value: &Bound<'_, PyAny>) -> Option<()> {
        if let Ok(text) = value.cast_exact::<PyString>() {
            let text = text.to_str().ok()?;
            let (words, rest) = text.as_bytes().as_chunks::<8>();
            self.0.push((text.len() as u64) << 8 | u64::from(b's'));
            words.iter().for_each(|word| self.0.push(u64::from_le_bytes(*word)));
            self.0.push(rest.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)));
            (self.0.len() <= MAX_KEY_WORDS).then_some(())
        } else if value.is_exact_instance_of::<PyInt>() {
            self.push(b'i', value.extract::<i64>().ok()? as u64)
        } else if let Ok(number) = value.cast_exact::<PyFloat>() {
            self.push(b'f', number.value().to_bits())
        } else if let Ok(list) = value.cast_exact::<PyList>() {
            self.push(b'[', 0)?;
            list.iter().try_for_each(|item| self.push_value(&item))?;
            self.push(b']', 0)
        } else if let Ok(tuple) = value.cast_exact::<PyTuple>() {
            self.push(b'[', 0)?;
            tuple.iter().try_for_each(|item| self.push_value(&item))?;
            self.push(b']', 0)
        } else if value.is_none() || value.is_exact_instance_of::<PyBool>() || is_static_type(value) {
            // These are never freed, so their addresses identify them.
            self.push(b'@', value.as_ptr().addr() as u64)
        } else {
            None
        }
    }
}

/// Whether it is a type that is defined in C, such as `numpy.float32`.
fn is_static_type(value: &Bound<'_, PyAny>) -> bool {
    // SAFETY: the cast has shown it to be a type.
    let flags = |class: &Bound<'_, PyType>| unsafe { pyo3::ffi::PyType_GetFlags(class.as_type_ptr()) };
    value.cast::<PyType>().is_ok_and(|class| flags(class) & pyo3::ffi::Py_TPFLAGS_HEAPTYPE == 0)
}
