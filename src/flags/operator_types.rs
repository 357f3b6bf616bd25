//! A set of built-in operators, for the blacklists.

use std::collections::BTreeSet;
use std::fmt;

use super::value::{Value, near, quoted};

/// The sorted names of the built-in operators, separated by spaces. `build.rs` reads them from the table of operators,
/// which this layer cannot use: it is a later one, and is not compiled without the `eager` feature.
const NAMES: &str = env!("OPERATOR_NAMES");

/// Types of built-in operators.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OperatorTypes(BTreeSet<&'static str>);

impl OperatorTypes {
    /// Every type that a set can hold, in order.
    pub fn known() -> impl Iterator<Item = &'static str> {
        NAMES.split(' ')
    }

    /// Whether this type is in the set.
    pub fn contains(&self, type_name: &str) -> bool {
        self.0.contains(type_name)
    }
}

impl Value for OperatorTypes {
    const TYPE: &'static str = "operator types";

    fn parse(text: &str) -> Result<Self, String> {
        let name = |word: &str| quoted(word, text);
        let find = |word: &str| {
            let known = Self::known().find(|name| name.eq_ignore_ascii_case(word));
            known.ok_or_else(|| match near(word, Self::known()) {
                Some(guess) => format!("there is no operator {}; did you mean {guess:?}?", name(word)),
                None => format!("there is no operator {} among those that are built in", name(word)),
            })
        };
        text.split([',', ';'])
            .map(str::trim)
            .filter(|word| !word.is_empty())
            .map(find)
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

impl fmt::Display for OperatorTypes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().copied()).join(","))
    }
}
