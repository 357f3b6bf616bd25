//! Types of flags that are not shown as they are.

use std::fmt;

use super::{CacheSpec, Value};

/// Text that is never shown.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub String);

impl Value for Secret {
    const TYPE: &'static str = "secret";

    fn parse(text: &str) -> Result<Self, String> {
        Ok(Self(text.to_owned()))
    }

    fn conceal(text: &str) -> String {
        if text.is_empty() { String::new() } else { "***".to_owned() }
    }
}

impl fmt::Display for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Where a server is, still as text, which may hold a password.
#[derive(Clone, PartialEq, Eq)]
pub struct Address(pub String);

impl Value for Address {
    const TYPE: &'static str = "address";

    fn parse(text: &str) -> Result<Self, String> {
        Ok(Self(text.trim().to_owned()))
    }

    fn conceal(text: &str) -> String {
        CacheSpec::conceal(text)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
