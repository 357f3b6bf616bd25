//! The registry of custom operators, and the list of all operators.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::json;

use super::op_def::OpDef;
use super::{Custom, onnx_names, table};
use crate::error::{Result, bail};
use crate::flags::near;
use crate::sys::fork::Inherited;

static REGISTERED: Inherited<BTreeMap<String, Arc<dyn Custom>>> = Inherited::new(BTreeMap::new());

/// Keeps a custom type of operator registered under its name. Operators made meanwhile go on working after it is
/// dropped.
#[derive(Debug)]
pub struct Registration {
    name: String,
}

/// Adds a type of operator.
pub fn register(custom: Arc<dyn Custom>) -> Result<Registration> {
    let name = custom.name().to_owned();
    if name.is_empty() {
        bail!(Argument, "an operator needs a name");
    }
    if table::find(&name).is_some_and(|operator| !operator.replaceable) {
        bail!(Exists, "operator {name:?} is built in; choose another name");
    }
    if !REGISTERED.with(|all| !all.contains_key(&name) && all.insert(name.clone(), custom.clone()).is_none()) {
        bail!(Exists, "operator {name:?} is registered already; release that registration, or choose another name");
    }
    Ok(Registration { name })
}

impl Registration {
    /// The type's name.
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // The host program's release callback may run here, outside the lock.
        drop(REGISTERED.with(|all| all.remove(&self.name)));
    }
}

/// Whether `known` or the registry has a type that takes the place of this one.
pub(super) fn is_replaced(known: &[Arc<dyn Custom>], operator: &OpDef) -> bool {
    operator.replaceable
        && (known.iter().any(|custom| custom.name() == operator.name)
            || REGISTERED.with(|all| all.contains_key(operator.name)))
}

pub(super) fn has(name: &str) -> bool {
    REGISTERED.with(|all| all.contains_key(name))
}

pub(super) fn contains(custom: &Arc<dyn Custom>) -> bool {
    let name = custom.name();
    REGISTERED.with(|all| all.get(name).is_some_and(|known| Arc::ptr_eq(known, custom)))
}

/// The custom type of this name, followed by its gradient's type, and so on. Each is looked for in `known` first, and
/// then in the registry.
pub(super) fn gradient_chain(known: &[Arc<dyn Custom>], name: &str) -> Result<Vec<Arc<dyn Custom>>> {
    let find = |name: &str| {
        let known = known.iter().find(|custom| custom.name() == name).cloned();
        known.or_else(|| REGISTERED.with(|all| all.get(name).cloned()))
    };
    let mut chain: Vec<Arc<dyn Custom>> = Vec::new();
    let mut next = find(name);
    while let Some(custom) = next.filter(|custom| chain.iter().all(|member| member.name() != custom.name())) {
        next = custom.gradient().and_then(|gradient| find(gradient.type_name));
        chain.push(custom);
    }
    if chain.is_empty() {
        if let Some(reason) = onnx_names::why_missing(name) {
            bail!(NotFound, "ONNX's operator {name:?} {reason}");
        }
        let registered: Vec<String> = REGISTERED.with(|all| all.keys().cloned().collect());
        match near(name, table::all().map(|it| it.name).chain(registered.iter().map(String::as_str))) {
            Some(guess) => bail!(NotFound, "there is no operator {name:?}; did you mean {guess:?}?"),
            None => bail!(NotFound, "there is no operator {name:?}; it is neither built in nor registered"),
        }
    }
    Ok(chain)
}

/// An array with an object for each type of operator, in the order of their names.
pub fn list() -> serde_json::Value {
    let registered: Vec<Arc<dyn Custom>> = REGISTERED.with(|all| all.values().cloned().collect());
    let describe = |custom: &Arc<dyn Custom>| {
        let differentiable = custom.gradient().is_some();
        json!({"type": custom.name(), "builtin": false, "devices": custom.devices(), "differentiable": differentiable})
    };
    let builtin = table::all().filter(|operator| !is_replaced(&registered, operator));
    let mut all: Vec<_> = builtin.map(|it| it.describe()).chain(registered.iter().map(describe)).collect();
    all.sort_by(|a, b| a["type"].as_str().cmp(&b["type"].as_str()));
    all.into()
}
