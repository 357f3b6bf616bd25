//! The names of devices, as people write them.

use std::fmt;

use crate::error::{Result, bail};

/// The most bytes in the name of a type.
const MAX_KIND_BYTES: usize = 31;

/// A device's name, which may leave its type, its number or both to be chosen when it is opened.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeviceName {
    kind: Option<String>,
    index: Option<u32>,
}

impl DeviceName {
    /// Reads `cpu0`, `GPU:1`, `cuda`, `xpux` and the like. `None` is `xpux`. No driver or plug-in is touched.
    pub fn parse(text: Option<&str>) -> Result<Self> {
        let Some(text) = text else { return Ok(Self::default()) };
        let lower = text.trim().to_ascii_lowercase();
        let stem = lower.trim_end_matches(|c: char| c.is_ascii_digit());
        let digits = &lower[stem.len()..];
        let kind = stem.strip_suffix(':').filter(|_| !digits.is_empty()).unwrap_or(stem);
        let index = (!digits.is_empty()).then(|| digits.parse()).transpose();
        let (true, Ok(index)) = (is_kind(kind), index) else {
            bail!(
                Argument,
                "{text:?} is not a device; write a type and a number, such as cpu0, gpu1 or cuda:1, or xpux"
            );
        };
        let kind = match kind {
            "xpux" => None,
            "cuda" => Some("gpu".to_owned()),
            other => Some(other.to_owned()),
        };
        Ok(Self { kind, index })
    }

    /// The type in its usual spelling, or `None` for the best one present.
    pub fn kind(&self) -> Option<&str> {
        self.kind.as_deref()
    }

    /// The number, or `None` for the thread's current device of the type.
    pub fn index(&self) -> Option<u32> {
        self.index
    }
}

/// A type cannot end in a digit, since the number follows it directly.
fn is_kind(text: &str) -> bool {
    text.len() <= MAX_KIND_BYTES
        && text.starts_with(|c: char| c.is_ascii_lowercase())
        && !text.ends_with(|c: char| c.is_ascii_digit())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kind().unwrap_or("xpux"))?;
        self.index.map_or(Ok(()), |index| write!(f, "{index}"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

        #[test]
        fn a_name_that_parses_prints_as_one_that_means_the_same(text in "(gpu|CUDA|xpux|[a-c_:é ]{0,3})[0-9:-]{0,11}") {
            if let Ok(name) = DeviceName::parse(Some(&text)) {
                prop_assert_eq!(DeviceName::parse(Some(&name.to_string())).unwrap(), name);
            }
        }
    }
}
