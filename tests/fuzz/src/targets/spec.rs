//! Specs, addresses, flags' values and quantities.

use std::time::Duration;

use stoker::internal::flags::{
    self, Address, CacheSpec, Folders, LogFilter, OperatorTypes, Value, parse_bytes, parse_duration,
};
use stoker::internal::{cache, group};

const SECRET: &str = "Hunter2";

/// Puts a password where the text has a byte 1 or 2, in a URL or as an option. It must then be shown nowhere.
fn keeps_secrets(text: &str, read: fn(&str) -> Result<String, String>, conceal: fn(&str) -> String) {
    let Some(at) = text.find(['\x01', '\x02']).filter(|_| !text.contains(&SECRET[1..4])) else {
        let _ = (read(text), conceal(text));
        return;
    };
    let password = match text.as_bytes()[at] {
        1 => format!("redis://ann:{SECRET}@"),
        _ => format!("?password={SECRET}"),
    };
    let text = [&text[..at], &password, &text[at + 1..]].concat();
    let (Ok(shown) | Err(shown)) = read(&text);
    for shown in [shown, conceal(&text)] {
        assert!(!shown.contains(SECRET), "{text:?} is shown as {shown}");
    }
}

pub fn cache(text: &str) {
    keeps_secrets(text, cache::fuzz::spec, CacheSpec::conceal);
}

pub fn address(text: &str) {
    keeps_secrets(text, group::fuzz::address, Address::conceal);
}

/// A flag stores its value as text, and later relies on that text to parse.
pub fn flag(text: &str) {
    fn respell<T: Value + PartialEq>(text: &str) {
        if let Ok(value) = T::parse(text) {
            assert!(T::parse(&value.to_string()).is_ok_and(|again| again == value), "{text:?} changes when stored");
        }
    }
    let Some((kind, text)) = text.split_at_checked(1) else { return };
    match kind {
        "b" => respell::<bool>(text),
        "n" => respell::<u64>(text),
        "l" => respell::<LogFilter>(text),
        "f" => respell::<Folders>(text),
        "o" => respell::<OperatorTypes>(text),
        "=" => _ = flags::find(text).map(|flag| assert_eq!(flags::find(flag.name).unwrap().name, flag.name)),
        _ => {}
    }
}

pub fn quantity(text: &str) {
    let (bytes, duration) = (parse_bytes(text).ok(), parse_duration(text).ok());
    let respelt = format!(" {} ", text.to_ascii_uppercase());
    assert_eq!((parse_bytes(&respelt).ok(), parse_duration(&respelt).ok()), (bytes, duration));
    if let Some(bytes) = bytes {
        assert_eq!(parse_bytes(&bytes.to_string()), Ok(bytes));
    }
    if let Some(microseconds) = duration.as_ref().map(Duration::as_micros) {
        assert_eq!(parse_duration(&format!("{}.{:03}ms", microseconds / 1000, microseconds % 1000)).ok(), duration);
    }
    if let Some(number) = text.parse::<u64>().ok().filter(|_| !text.starts_with('+')) {
        assert_eq!((bytes, duration), (Some(number), None));
        assert_eq!(parse_bytes(&format!("{text}KiB")).ok(), number.checked_mul(1024));
    }
}
