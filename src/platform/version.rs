//! A total order on version strings.

use std::cmp::Ordering;

const BEFORE_RELEASE: [&str; 7] = ["dev", "a", "alpha", "b", "beta", "pre", "rc"];

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Part<'a> {
    /// Its index in `BEFORE_RELEASE`.
    PreRelease(usize),
    End,
    Word(&'a str),
    /// Its length and digits without leading zeros, so that no number is too large.
    Number(usize, &'a str),
}

/// Compares two versions. Any text is accepted.
///
/// Whatever precedes the first digit is ignored, and `2.9` < `2.10` = `2.10.0`. After the dotted numbers, `dev`,
/// `alpha`, `beta`, `pre` and `rc` come before the release, and anything else after it.
pub fn compare_versions(a: &str, b: &str) -> Ordering {
    key(&a.to_ascii_lowercase()).cmp(&key(&b.to_ascii_lowercase()))
}

fn key(text: &str) -> (Vec<Part<'_>>, Vec<Part<'_>>) {
    let mut rest = text.trim_start_matches(|c: char| !c.is_ascii_digit());
    let mut release = Vec::new();
    while rest.starts_with(|c: char| c.is_ascii_digit()) {
        release.push(take_part(&mut rest));
        let Some(after_dot) = rest.strip_prefix('.') else { break };
        rest = after_dot;
    }
    while release.pop_if(|last| matches!(last, Part::Number(0, _))).is_some() {}

    let mut suffix = Vec::new();
    loop {
        rest = rest.trim_start_matches(|c: char| !c.is_ascii_alphanumeric());
        suffix.push(take_part(&mut rest));
        if suffix.last() == Some(&Part::End) {
            return (release, suffix);
        }
    }
}

/// Takes a run of digits or of letters.
fn take_part<'a>(text: &mut &'a str) -> Part<'a> {
    let is_number = text.starts_with(|c: char| c.is_ascii_digit());
    let belongs = if is_number { u8::is_ascii_digit } else { u8::is_ascii_alphabetic };
    let (part, rest) = text.split_at(text.bytes().take_while(belongs).count());
    *text = rest;
    let digits = part.trim_start_matches('0');
    match BEFORE_RELEASE.iter().position(|&word| word == part) {
        Some(index) => Part::PreRelease(index),
        None if is_number => Part::Number(digits.len(), digits),
        None if part.is_empty() => Part::End,
        None => Part::Word(part),
    }
}
