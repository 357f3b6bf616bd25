//! The grammar of a Redis URL, and of the options that follow it or a cache's tier.
//!
//! Any part of a URL that is refused may be a password, so no message here repeats any of it.

use std::ffi::OsString;
use std::fmt;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use percent_encoding::percent_decode_str;

use super::quantity::parse_duration;
use super::value::{HIDDEN, is_plain, nearest};

/// The schemes that [`ServerUrl::parse`] takes, in lower case.
pub const SCHEMES: &[&str] = &["redis", "rediss", "redis+unix", "unix"];
/// The options that say how to connect.
pub const CONNECTION_OPTIONS: &[&str] = &["timeout", "user", "password", "db", "ca_file", "cert_file", "key_file"];

const DEFAULT_PORT: u16 = 6379;
/// What other programs call the same options.
const ALIASES: &[(&str, &str)] = &[
    ("readonly", "read_only"),
    ("max_size", "max_bytes"),
    ("expiry", "ttl"),
    ("username", "user"),
    ("pass", "password"),
];

/// One server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Node {
    /// A name or address, and a port.
    Tcp(String, u16),
    /// A socket's path.
    Unix(PathBuf),
}

/// A URL up to its options. It is displayed without the user and the password.
#[derive(Clone, PartialEq, Eq)]
pub struct ServerUrl {
    /// The server, or some nodes of a cluster.
    pub seeds: Vec<Node>,
    pub tls: bool,
    pub user: Option<OsString>,
    pub password: Option<OsString>,
    /// The database's number. It scopes keys, but not channels, which belong to the whole server.
    pub database: u32,
}

/// Text with each `%NN` replaced by its byte.
pub fn decoded(text: &str) -> OsString {
    OsString::from_vec(percent_decode_str(text).collect())
}

/// As `parse_duration`, without the text in its message.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    parse_duration(text).map_err(|_| "it must be a duration with its unit, such as 250ms, 30s, 5min, 12h or 7d")
}

fn parse_node(text: &str) -> Option<Node> {
    let (host, port) = match text.strip_prefix('[') {
        Some(bracketed) => bracketed.split_once(']')?,
        None => text.split_at(text.find(':').unwrap_or(text.len())),
    };
    let port = if port.is_empty() { DEFAULT_PORT } else { port.strip_prefix(':')?.trim().parse().ok()? };
    let plausible = |c: char| c.is_ascii_alphanumeric() || "-._:%".contains(c);
    (!host.is_empty() && host.chars().all(plausible) && port != 0).then(|| Node::Tcp(host.to_ascii_lowercase(), port))
}

impl ServerUrl {
    /// Reads what follows `scheme:`, where the scheme is one of [`SCHEMES`].
    pub fn parse(scheme: &str, rest: &str) -> Result<Self, String> {
        let unix = scheme.ends_with("unix");
        let form = || {
            let address = if unix { "/PATH/OF/SOCKET" } else { "HOST[:PORT][/DATABASE]" };
            format!(
                "write {scheme}://[USER:PASSWORD@]{address}, with %3B for a \";\" and %3F for a \"?\" in the password"
            )
        };
        let rest = rest.strip_prefix("//").or((unix && rest.starts_with('/')).then_some(rest)).ok_or_else(form)?;
        let split = if unix { rest.split_once("@/").filter(|_| !rest.starts_with('/')) } else { rest.rsplit_once('@') };
        let (credentials, address) =
            split.map_or(("", rest), |(credentials, _)| (credentials, &rest[credentials.len() + 1..]));
        // As for redis-cli, a lone word is the password.
        let (user, password) = credentials.split_once(':').unwrap_or(("", credentials));
        let [user, password] = [user, password].map(|text| (!text.is_empty()).then(|| decoded(text)));
        let mut url = Self { seeds: Vec::new(), tls: scheme == "rediss", user, password, database: 0 };
        if unix {
            if address.contains([':', '=', '&', '#']) || address.contains("@/") {
                let escapes = "in the path, write \":\", \"=\", \"&\", \"#\" and \"@\" as %3A, %3D, %26, %23 and %40";
                return Err(format!("options follow a \"?\"; {}; {escapes}", form()));
            }
            url.seeds.push(address.starts_with('/').then(|| Node::Unix(decoded(address).into())).ok_or_else(form)?);
            return Ok(url);
        }
        let (hosts, database) = address.split_once('/').unwrap_or((address, ""));
        let seeds: Option<_> = hosts.split(',').map(|host| parse_node(host.trim())).collect();
        url.seeds = seeds.ok_or_else(|| format!("the host or its port is wrong; {}", form()))?;
        match database.trim_end_matches('/') {
            "" => {}
            number => url.database = number.parse().map_err(|_| format!("the database is no number; {}", form()))?,
        }
        Ok(url)
    }

    /// The addresses, separated by commas.
    pub fn nodes(&self) -> String {
        self.seeds.iter().map(Node::to_string).collect::<Vec<_>>().join(",")
    }

    /// The URL with the names of its options, and none of their values.
    pub fn shown_with(&self, options: &[UrlOption<'_>]) -> String {
        let show = |text: String, option: &UrlOption<'_>| {
            let (separator, value) = (if text.contains('?') { '&' } else { '?' }, option.value.map(|_| HIDDEN));
            format!("{text}{separator}{}{}", option.name, value.map(|value| format!("={value}")).unwrap_or_default())
        };
        options.iter().fold(self.to_string(), show)
    }
}

/// A mistyped URL can put a password in the path. So a path is shown only if it has no separator, or is a real socket.
fn is_safe_to_show(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().iter().all(|byte| byte.is_ascii_alphanumeric() || b"/._-".contains(byte))
        || path.metadata().is_ok_and(|metadata| metadata.file_type().is_socket())
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp(host, port) => write!(f, "{host}:{port}"),
            Self::Unix(path) if is_safe_to_show(path) => write!(f, "{}", path.display()),
            Self::Unix(_) => write!(f, "/{HIDDEN}"),
        }
    }
}

impl fmt::Display for ServerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.seeds[..] {
            [Node::Unix(_)] => write!(f, "redis+unix://{}?db={}", self.nodes(), self.database),
            _ => write!(f, "{}://{}/{}", if self.tls { "rediss" } else { "redis" }, self.nodes(), self.database),
        }
    }
}

/// `name` or `name=value`.
pub struct UrlOption<'a> {
    pub name: &'static str,
    /// As it was typed.
    pub value: Option<&'a str>,
}

/// The one of `known` that is meant, in any letter case and with `-` or `_`.
pub fn option_name(typed: &str, known: &[&'static str]) -> Option<&'static str> {
    let name = typed.trim().to_ascii_lowercase().replace('-', "_");
    let name = ALIASES.iter().find(|(other, _)| *other == name).map_or(name.as_str(), |&(_, ours)| ours);
    known.iter().copied().find(|known| *known == name)
}

/// Reads options, each of which must be one of `known`.
pub fn parse_options<'a>(
    typed: impl Iterator<Item = &'a str>,
    known: &[&'static str],
    may_be_secret: bool,
) -> Result<Vec<UrlOption<'a>>, String> {
    let mut options: Vec<UrlOption<'a>> = Vec::new();
    for option in typed.map(str::trim).filter(|option| !option.is_empty()) {
        let (name, value) = option.split_once('=').map_or((option, None), |(name, value)| (name, Some(value.trim())));
        let Some(name) = option_name(name, known) else {
            let is_safe = !may_be_secret && value.is_some() && is_plain(name);
            let shown = if is_safe { format!("{:?}", name.trim()) } else { (options.len() + 1).to_string() };
            let guess = nearest(name.trim(), known.iter().copied());
            return Err(format!("option {shown} is not one of {}; did you mean {guess:?}?", known.join(", ")));
        };
        if options.iter().any(|option| option.name == name) {
            return Err(format!("{name} is given twice"));
        }
        // Such a value includes the next option or URL, because the separator was wrong.
        if name != "password" && value.is_some_and(|v| v.contains('=') || (v.contains("://") && v.contains('@'))) {
            let escapes = "in a value, write \"=\" as %3D and a URL's \"@\" as %40";
            return Err(format!("{name}: separate options with \"&\" and tiers with \";\"; {escapes}"));
        }
        options.push(UrlOption { name, value });
    }
    Ok(options)
}
