//! The type of `STOKER_CACHE`, whose text may hold passwords.

use std::fmt;

use super::Value;

/// A cache's spec, still as text. Opening the cache checks it, so that a wrong one is an error and is not ignored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CacheSpec(pub String);

impl Value for CacheSpec {
    const TYPE: &'static str = "cache spec";

    fn parse(text: &str) -> Result<Self, String> {
        Ok(Self(text.trim().to_owned()))
    }

    /// The text may be malformed, with a `;` or `?` in a password, so this errs on the side of hiding.
    fn conceal(text: &str) -> String {
        let pieces: Vec<String> =
            text.split("://").enumerate().map(|(n, piece)| without_credentials(piece, n > 0)).collect();
        let mut shown = String::new();
        let mut hiding = false;
        for field in pieces.join("://").split_inclusive(['?', '&', ';', '\n']) {
            let separator = field.matches(['?', '&', ';', '\n']).next().unwrap_or_default();
            let name = field.split_once('=').map(|(name, _)| name);
            if let Some(name) = name.filter(|name| is_secret(name)) {
                shown.extend([name, "=***", separator]);
                hiding = true;
            } else if hiding && name.is_none() {
                shown.extend(["***", separator]);
            } else {
                shown.push_str(field);
                hiding = false;
            }
            hiding &= matches!(separator, "?" | "&");
        }
        shown
    }
}

fn is_secret(option: &str) -> bool {
    let option = option.trim().to_ascii_lowercase();
    ["pas", "pw", "auth", "token", "secret"].iter().any(|start| option.starts_with(start))
}

/// Hides what lies between a user's name and the last `@`. A path that merely has an `@` is left alone.
fn without_credentials(piece: &str, follows_scheme: bool) -> String {
    match piece.rsplit_once('@') {
        Some((credentials, rest)) if (follows_scheme && !credentials.starts_with('/')) || credentials.contains(':') => {
            let user = credentials.split_once(':').map_or("", |(user, _)| user);
            format!("{user}:***@{rest}")
        }
        // A port that is not a number may be a password whose `@host` was left off.
        _ => match piece.split(['/', '?', ';', ',']).next().and_then(|server| server.split_once(':')) {
            Some((host, port)) if follows_scheme && !host.starts_with('[') && port.trim().parse::<u16>().is_err() => {
                format!("{host}:***{}", &piece[host.len() + 1 + port.len()..])
            }
            _ => piece.to_owned(),
        },
    }
}

impl fmt::Display for CacheSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passwords_are_hidden_however_they_are_written() {
        for (spec, shown) in [
            ("memory;/home/a@b/cache", "memory;/home/a@b/cache"),
            ("redis://ann:hunter2@host/0;/tmp", "redis://ann:***@host/0;/tmp"),
            ("redis://ann:hunter2/0;redis://a:1,b:2", "redis://ann:***/0;redis://a:1,b:2"),
            ("redis://hunter2@host", "redis://:***@host"),
            ("redis://:hun;t?e@r/2@host", "redis://:***@host"),
            ("redis:/:hunter2@host", "redis:***@host"),
            ("unix:///s?PASSWORD = hun&ter2&db=1;memory", "unix:///s?PASSWORD =***&***&db=1;memory"),
        ] {
            assert_eq!(CacheSpec::conceal(spec), shown);
        }
    }
}
