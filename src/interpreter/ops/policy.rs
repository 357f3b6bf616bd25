//! The user's say in what is decomposed, and the record of what was.

use std::collections::BTreeSet;

use crate::flags::{self, OperatorTypes};
use crate::sys::fork::Inherited;

/// The `STOKER_DECOMPOSE_*` flags at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    /// Applying an operator runs its decomposition, and not its direct kernel.
    pub forward: bool,
    /// Backward graphs that are asked for come from the primitives' rules alone.
    pub backward: bool,
    /// So do those that tapes use.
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
}

static DECOMPOSED: Inherited<BTreeSet<&'static str>> = Inherited::new(BTreeSet::new());

/// The types whose direct kernel or own gradient rule has been passed over, in order.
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
