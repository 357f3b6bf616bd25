//! Sizes and durations, read as people type them.

use std::time::Duration;

/// A number, which may have a fraction, times the meaning of the unit after it.
fn scaled(text: &str, unit: impl Fn(&str) -> Option<u64>) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase().replace('_', "");
    let (number, word) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let unit = unit(word.trim())?;
    if unit == 1 && !fraction.is_empty() {
        return None;
    }
    (digits.checked_mul(unit.into())? / 10u128.checked_pow(fraction.len().try_into().ok()?)?).try_into().ok()
}

/// A number of bytes. As in GNU's tools, `2G` and `2 GiB` are powers of 1024 and `2GB` is a power of 1000.
pub fn parse_bytes(text: &str) -> Result<u64, String> {
    let unit = |word: &str| {
        if matches!(word, "" | "b" | "byte" | "bytes") {
            return Some(1);
        }
        let power = "kmgtp".find(word.chars().next()?)? as u32 + 1;
        match &word[1..] {
            "" | "i" | "ib" => Some(1024u64.pow(power)),
            "b" => Some(1000u64.pow(power)),
            _ => None,
        }
    };
    scaled(text, unit).ok_or_else(|| format!("{text:?} is not a size such as 4096, 500MB or 1.5 GiB"))
}

/// A duration, which must have its unit: a bare number means seconds to some and milliseconds to others.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let microseconds = |word: &str| {
        let milliseconds = match word {
            "ms" | "msec" | "millisecond" | "milliseconds" => 1,
            "s" | "sec" | "secs" | "second" | "seconds" => 1000,
            "m" | "min" | "mins" | "minute" | "minutes" => 60_000,
            "h" | "hr" | "hour" | "hours" => 3_600_000,
            "d" | "day" | "days" => 86_400_000,
            "w" | "week" | "weeks" => 604_800_000,
            _ => return None,
        };
        Some(milliseconds * 1000)
    };
    let duration = scaled(text, microseconds).map(Duration::from_micros);
    duration.ok_or_else(|| format!("{text:?} is not a duration with its unit, such as 250ms, 30s, 5min, 12h or 7d"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_in_any_spelling() {
        for text in ["2G", "2g", "2 GiB", " 2gib\r", "2Gi", "2048M", "2_147_483_648", "2147483648 B", "2.0G"] {
            assert_eq!(parse_bytes(text), Ok(2 << 30), "{text}");
        }
        assert_eq!(parse_bytes("2GB"), Ok(2_000_000_000));
        assert_eq!(parse_bytes("1.5 kb"), Ok(1500));
        for text in ["", "G", "-1", "2,5G", "1.024", "1.2.3M", "2 GiBs", "2é", "99999999P", "1e9"] {
            assert!(parse_bytes(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_duration_needs_its_unit() {
        assert_eq!(parse_duration("1.5 S"), Ok(Duration::from_millis(1500)));
        assert_eq!(parse_duration("7d"), Ok(Duration::from_secs(7 * 86_400)));
        assert!(parse_duration("500").unwrap_err().contains("with its unit"));
    }
}
