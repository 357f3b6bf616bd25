//! The flags that force operators to be decomposed, and the record of which ones were.

use std::collections::BTreeSet;

use crate::flags::{self, OperatorTypes};
use crate::sys::fork::Inherited;

/// The `STOKER_DECOMPOSE_*` flags at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    /// Whether operators run their decompositions instead of their direct kernels.
    pub forward: bool,
    /// Whether backward operators that the user asks for are derived from the primitives' rules alone.
    pub backward: bool,
    /// The same, for the backward operators that tapes use.
    pub eager: bool,
    /// These keep their direct kernels.
    pub forward_blacklist: OperatorTypes,
    /// These keep their own gradient rules.
    pub backward_blacklist: OperatorTypes,
}

impl Policy {
    /// Reads the flags.
    pub fn from_flags() -> Self {
        Self {
            forward: flags::DECOMPOSE_FORWARD.get(),
            backward: flags::DECOMPOSE_BACKWARD.get(),
            eager: flags::DECOMPOSE_EAGER.get(),
            forward_blacklist: flags::DECOMPOSE_FORWARD_BLACKLIST.get(),
            backward_blacklist: flags::DECOMPOSE_BACKWARD_BLACKLIST.get(),
        }
    }

    /// Whether operators of this type, and their backward operators, may use a device's fused kernels.
    pub fn allows_direct_kernels(&self, type_name: &str) -> bool {
        !self.forward || self.forward_blacklist.contains(type_name.trim_end_matches("Grad"))
    }
}

static DECOMPOSED: Inherited<BTreeSet<&'static str>> = Inherited::new(BTreeSet::new());

/// The types whose direct kernel or gradient rule the policy has bypassed, sorted by name.
pub fn decomposed() -> Vec<String> {
    DECOMPOSED.with(|names| names.iter().map(|&name| name.to_owned()).collect())
}

/// Adds to [`decomposed`].
#[inline]
pub fn record_decomposed(types: &[&'static str]) {
    if !types.is_empty() {
        DECOMPOSED.with(|names| names.extend(types));
    }
}

/// Empties [`decomposed`].
pub fn forget_decomposed() {
    DECOMPOSED.with(BTreeSet::clear);
}
