//! Types of flags that are not shown as they are.

use std::fmt;

use super::server_url::{CONNECTION_OPTIONS, SCHEMES, ServerUrl, UrlOption, parse_options};
use super::value::{HIDDEN, Value};

/// Text that is never shown.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub String);

impl Value for Secret {
    const TYPE: &'static str = "secret";

    fn parse(text: &str) -> Result<Self, String> {
        Ok(Self(text.to_owned()))
    }

    fn conceal(text: &str) -> String {
        if text.is_empty() { String::new() } else { HIDDEN.to_owned() }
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
        match Self::parts(text) {
            _ if text.is_empty() => String::new(),
            Ok((url, true, options)) if options.is_empty() => url.nodes(),
            Ok((url, _, options)) => url.shown_with(&options),
            Err(_) => HIDDEN.to_owned(),
        }
    }
}

impl Address {
    /// The server, whether it is an embedded one, and the options. No message repeats any of the text.
    pub(crate) fn parts(text: &str) -> Result<(ServerUrl, bool, Vec<UrlOption<'_>>), String> {
        let (address, options) = text.split_once('?').unwrap_or((text, ""));
        let url = address.split_once(':').filter(|(_, rest)| rest.starts_with('/'));
        let has_port = address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        let server = match url.map(|(scheme, rest)| (scheme.to_ascii_lowercase(), rest)) {
            Some((_, rest)) if rest.contains("://") => None,
            Some((scheme, rest)) if SCHEMES.contains(&scheme.as_str()) => Some(ServerUrl::parse(&scheme, rest)?),
            None if has_port && !address.contains(['@', ',']) => {
                ServerUrl::parse("redis", &format!("//{address}")).ok()
            }
            _ => None,
        };
        let server = server.ok_or("write HOST:PORT for an embedded server, or a URL such as redis://HOST")?;
        let known = [&["prefix", "ttl"], CONNECTION_OPTIONS].concat();
        Ok((server, url.is_none(), parse_options(options.split('&'), &known, true)?))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
