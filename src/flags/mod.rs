//! One typed registry for every setting.
//!
//! A flag's value is the first of: a call on it, a call on its group, its group's environment variable, its own
//! variable, its default. An empty variable counts as unset, and a bad one is ignored and listed by [`problems`]. This
//! module never logs: `log::set_flag` and `log::report_flag_problems` do that for it.

pub(crate) mod cache_spec;
mod folders;
mod operator_types;
mod quantity;
mod secret;
#[cfg_attr(not(feature = "redis"), allow(dead_code, reason = "a URL is still read, to be shown safely"))]
pub(crate) mod server_url;
mod table;
mod value;

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsStr;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering::*};

pub use cache_spec::CacheSpec;
pub use folders::Folders;
pub use operator_types::OperatorTypes;
pub use quantity::{parse_bytes, parse_duration};
pub use secret::{Address, Secret};
pub use table::*;
pub(crate) use value::is_plain;
pub use value::nearest;
pub use value::{LogFilter, Value};
#[cfg(feature = "eager")]
pub(crate) use value::{near, one_of};

use crate::abi;
use crate::error::{Result, error};
use crate::sys::fork::Inherited;

/// Where a flag's value came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Source {
    /// Nobody has set it.
    Default = abi::STOKER_FLAG_FROM_DEFAULT,
    /// An environment variable.
    Environment = abi::STOKER_FLAG_FROM_ENVIRONMENT,
    /// An explicit call.
    Call = abi::STOKER_FLAG_FROM_CALL,
}

impl Source {
    /// The word for it in messages and JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Default => "default",
            Self::Environment => "environment",
            Self::Call => "call",
        }
    }
}

/// A flag's present value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reading {
    /// The value, in its usual spelling.
    pub value: String,
    /// Where it came from.
    pub source: Source,
    /// The flag that was set to give it: this one, or its group.
    pub through: &'static str,
}

/// A flag, whatever its type.
#[derive(Debug)]
pub struct Definition {
    /// Also the name of its environment variable.
    pub name: &'static str,
    /// What the docs call its type.
    pub type_name: &'static str,
    /// What it does.
    pub help: &'static str,
    /// Its value when nobody has set it.
    pub default: &'static str,
    /// The flag that sets this one along with others.
    pub group: Option<&'static Definition>,
    normalize: fn(&str) -> Result<String, String>,
    conceal: fn(&str) -> String,
    text_of: fn(&OsStr) -> Option<String>,
}

/// A flag whose values are `T`.
pub struct Flag<T> {
    definition: Definition,
    _type: PhantomData<fn() -> T>,
}

static SET_BY_CALLS: Inherited<BTreeMap<&'static str, String>> = Inherited::new(BTreeMap::new());

static REVISION: AtomicU64 = AtomicU64::new(0);

/// A number that changes whenever a call sets a flag, for objects that keep what they have read.
#[cfg(feature = "eager")]
#[inline]
pub(crate) fn revision() -> u64 {
    REVISION.load(Acquire)
}

impl<T: Value> Flag<T> {
    const fn new(
        name: &'static str,
        help: &'static str,
        default: &'static str,
        group: Option<&'static Definition>,
    ) -> Self {
        let normalize = |text: &str| T::parse(text).map(|value| value.to_string());
        let definition = Definition {
            name,
            type_name: T::TYPE,
            help: help.trim_ascii(),
            default,
            group,
            normalize,
            conceal: T::conceal,
            text_of: T::text_of,
        };
        Self { definition, _type: PhantomData }
    }

    /// The present value. This takes a lock and reads the environment, so objects read their flags when made.
    pub fn get(&self) -> T {
        T::parse(&self.definition.read().value).expect("only values that parse are stored")
    }

    /// The flag without its type.
    pub fn definition(&self) -> &Definition {
        &self.definition
    }
}

impl Definition {
    /// The present value and its source.
    pub fn read(&self) -> Reading {
        let called = |flag: &Self| {
            let value = SET_BY_CALLS.with(|values| values.get(flag.name).cloned())?;
            Some(Reading { value, source: Source::Call, through: flag.name })
        };
        let exported = |flag: &Self| {
            Some(Reading { value: flag.variable()?.ok()?, source: Source::Environment, through: flag.name })
        };
        called(self)
            .or_else(|| self.group.and_then(called))
            .or_else(|| self.group.and_then(exported))
            .or_else(|| exported(self))
            .unwrap_or_else(|| Reading { value: self.default.to_owned(), source: Source::Default, through: self.name })
    }

    /// Sets the flag, or with `None` forgets what a call set. Setting a group replaces calls on its members.
    pub(crate) fn set(&self, text: Option<&str>) -> Result<()> {
        let value =
            text.map(self.normalize).transpose().map_err(|why| error!(Argument, "flag {}: {why}", self.name))?;
        SET_BY_CALLS.with(|values| match value {
            None => _ = values.remove(self.name),
            Some(value) => {
                for member in all().iter().filter(|flag| flag.group.is_some_and(|group| group.name == self.name)) {
                    values.remove(member.name);
                }
                values.insert(self.name, value);
            }
        });
        REVISION.fetch_add(1, Release);
        Ok(())
    }

    /// A value of this flag as logs and listings may show it, with any password hidden.
    pub fn for_display(&self, value: &str) -> String {
        (self.conceal)(value)
    }

    fn variable(&self) -> Option<Result<String, String>> {
        let text = env::var_os(self.name).filter(|text| !text.is_empty())?;
        Some(self.text_of(&text).and_then(|text| (self.normalize)(&text)))
    }

    /// A value as text. Only some types take bytes that are not UTF-8.
    pub(crate) fn text_of(&self, value: &OsStr) -> Result<String, String> {
        (self.text_of)(value).ok_or_else(|| "its value is not UTF-8".to_owned())
    }
}

/// `STOKER_NAMESPACE`, else the Slurm job, else nothing.
pub fn namespace() -> String {
    match (NAMESPACE.get(), env::var("SLURM_JOB_ID")) {
        (namespace, Ok(job)) if namespace.is_empty() && !job.is_empty() => format!("slurm-{job}"),
        (namespace, _) => namespace,
    }
}

/// Every flag.
pub fn all() -> &'static [&'static Definition] {
    table::ALL
}

/// The flag with this name, in any letter case, with or without `STOKER_`, and with `-` or `_`.
pub fn find(name: &str) -> Result<&'static Definition> {
    let upper = name.trim().to_ascii_uppercase().replace('-', "_");
    let full = format!("STOKER_{}", upper.strip_prefix("STOKER_").unwrap_or(&upper));
    let found = all().iter().find(|flag| flag.name == full);
    // It may be a whole `NAME=value`, with a password.
    let name = if is_plain(name) { name } else { value::HIDDEN };
    found.copied().ok_or_else(|| error!(NotFound, "there is no flag {name:?}; did you mean {}?", nearest_name(&full)))
}

fn nearest_name(name: &str) -> &'static str {
    nearest(name, all().iter().map(|flag| flag.name))
}

/// A sentence for each `STOKER_*` variable of the environment that is being ignored.
pub fn problems() -> Vec<String> {
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    names
        .filter(|name| name.starts_with("STOKER_") && !table::NOT_FLAGS.iter().any(|other| name.starts_with(other)))
        .filter_map(|name| match all().iter().find(|flag| flag.name == name) {
            Some(flag) => flag.variable()?.err().map(|why| format!("ignoring {name} in the environment: {why}")),
            None => Some(format!(
                "ignoring {name} in the environment: there is no such flag; did you mean {}?",
                nearest_name(&name)
            )),
        })
        .collect()
}

/// Every flag with its present value, as a JSON array.
pub fn describe() -> serde_json::Value {
    let describe = |flag: &&Definition| {
        let reading = flag.read();
        serde_json::json!({
            "name": flag.name,
            "type": flag.type_name,
            "value": flag.for_display(&reading.value),
            "source": reading.source.name(),
            "through": reading.through,
            "default": flag.default,
            "group": flag.group.map(|group| group.name),
            "help": flag.help,
        })
    };
    all().iter().map(describe).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_default_is_in_its_usual_spelling() {
        for flag in super::all() {
            assert_eq!((flag.normalize)(flag.default).as_deref(), Ok(flag.default), "{}", flag.name);
        }
    }
}
