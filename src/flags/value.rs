//! The types that a flag can have, read as people type them.

use std::ffi::OsStr;
use std::fmt;

/// What stands for text that is not shown.
pub(super) const HIDDEN: &str = "***";

/// Whether text is too simple to hold an option or a URL.
pub(crate) fn is_plain(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || " ._-".contains(c))
}

/// A type of flag.
pub trait Value: Sized + fmt::Display {
    /// What the docs call the type.
    const TYPE: &'static str;

    /// Reads a value, or says what is wrong with the text.
    fn parse(text: &str) -> Result<Self, String>;

    /// A value's text with its secrets hidden, for types that can hold any.
    fn conceal(text: &str) -> String {
        text.to_owned()
    }

    /// Converts a value that need not be UTF-8 to text with the same meaning, if the type has a way.
    fn text_of(typed: &OsStr) -> Option<String> {
        typed.to_str().map(str::to_owned)
    }
}

/// How a message shows `part` of a value that did not parse. Anything but short words may be a URL with a password.
pub(super) fn quoted(part: &str, value: &str) -> String {
    let is_word = |word: &str| word.len() <= 24 && word.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    if value.split([',', ';']).map(str::trim).all(is_word) { format!("{part:?}") } else { HIDDEN.to_owned() }
}

/// The start of a word in lower case, for comparing.
fn folded(word: &str) -> String {
    word.chars().take(100).flat_map(char::to_lowercase).collect()
}

/// The candidate that needs the fewest edits to become `text`, whatever the letter case.
pub fn nearest<'a>(text: &str, candidates: impl IntoIterator<Item = &'a str>) -> &'a str {
    let text = folded(text);
    let distance = |candidate: &&str| {
        let candidate = folded(candidate);
        // "of" is as near to "on" as to "off", but was not meant to be.
        (strsim::osa_distance(&text, &candidate), !candidate.starts_with(&text))
    };
    candidates.into_iter().min_by_key(distance).unwrap_or_default()
}

/// As [`nearest`], unless over a third of that candidate would have to change. It is for incomplete lists, such as the
/// supported subset of ONNX's operators, where `text` may be spelt correctly.
pub fn near<'a>(text: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let guess = nearest(text, candidates);
    (strsim::osa_distance(&folded(text), &folded(guess)) <= guess.len().div_ceil(3)).then_some(guess)
}

/// The meaning of one of `words`, in any letter case.
#[cfg(feature = "eager")]
pub fn one_of<T: Copy>(text: &str, words: &[(&str, T)]) -> Result<T, String> {
    meaning_of(text, words).map_err(|why| format!("{:?} {why}", text.trim()))
}

/// The meaning of one of `words`. The error is a predicate, which the caller puts after the quoted text.
fn meaning_of<T: Copy>(text: &str, words: &[(&str, T)]) -> Result<T, String> {
    let text = text.trim();
    words.iter().find(|(word, _)| word.eq_ignore_ascii_case(text)).map(|&(_, meaning)| meaning).ok_or_else(|| {
        let words: Vec<&str> = words.iter().map(|&(word, _)| word).collect();
        format!("is not one of {}; did you mean {:?}?", words.join(", "), nearest(text, words.clone()))
    })
}

impl Value for bool {
    const TYPE: &'static str = "boolean";

    fn parse(text: &str) -> Result<Self, String> {
        let pairs = [("true", "false"), ("on", "off"), ("yes", "no"), ("1", "0")];
        let meaning = meaning_of(text, pairs.map(|(yes, no)| [(yes, true), (no, false)]).as_flattened());
        meaning.map_err(|why| format!("{} {why}", quoted(text.trim(), text)))
    }
}

impl Value for u64 {
    const TYPE: &'static str = "number";

    fn parse(text: &str) -> Result<Self, String> {
        text.trim().parse().map_err(|_| format!("{} is not a whole number from 0 to {}", quoted(text, text), u64::MAX))
    }
}

impl Value for String {
    const TYPE: &'static str = "text";

    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.to_owned())
    }
}

/// A level for every target, and other levels for some.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogFilter {
    /// For targets that match none of `targets`.
    pub level: log::LevelFilter,
    /// Starts of targets, each with its level.
    pub targets: Vec<(String, log::LevelFilter)>,
}

impl Value for LogFilter {
    const TYPE: &'static str = "log filter";

    /// env_logger's own parser takes a misspelt level for a target and silences everything else.
    fn parse(text: &str) -> Result<Self, String> {
        use log::LevelFilter::*;
        let level = |word| {
            let levels = [("debug", Debug), ("info", Info), ("warn", Warn), ("error", Error), ("off", Off)];
            let level = meaning_of(word, &[("trace", Debug), ("warning", Warn)]).or_else(|_| meaning_of(word, &levels));
            level.map_err(|why| format!("{} {why}", quoted(word.trim(), text)))
        };
        // A target is listed with the flag, so it must not be a URL that happens to hold "::" or "=".
        let target = |name: &str| match name.chars().all(|c| c.is_alphanumeric() || "_-.:".contains(c)) {
            true => Ok(name.to_owned()),
            false => Err("a target is a module's path, such as stoker::queue".to_owned()),
        };
        let mut filter = Self { level: Warn, targets: Vec::new() };
        for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
            match part.split_once('=') {
                Some((name, word)) => filter.targets.push((target(name.trim())?, level(word)?)),
                None if part == "stoker" || part.contains("::") => filter.targets.push((target(part)?, Debug)),
                None => filter.level = level(part)?,
            }
        }
        Ok(filter)
    }
}

impl fmt::Display for LogFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.level.as_str().to_lowercase())?;
        self.targets.iter().try_for_each(|(target, level)| write!(f, ",{target}={}", level.as_str().to_lowercase()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn booleans_are_read_in_any_spelling() {
        for yes in ["true", "TRUE", "1", "On", " yes "] {
            assert_eq!(bool::parse(yes), Ok(true));
        }
        for no in ["False", "0", "OFF", "no\r"] {
            assert_eq!(bool::parse(no), Ok(false));
        }
        assert!(bool::parse("of").unwrap_err().ends_with("did you mean \"off\"?"));
        assert!(bool::parse("flase").unwrap_err().ends_with("did you mean \"false\"?"));
    }

    #[test]
    fn a_misspelt_level_is_refused_and_not_taken_for_a_target() {
        assert!(LogFilter::parse("debgu").unwrap_err().ends_with("did you mean \"debug\"?"));
        let filter = LogFilter::parse(" stoker::queue = INFO, Warning ,stoker::cache,").unwrap();
        assert_eq!(filter.to_string(), "warn,stoker::queue=info,stoker::cache=debug");
    }
}
