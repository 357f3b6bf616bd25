//! The type of `STOKER_CACHE`, and the grammar of a spec: `memory; ~/cache?max_bytes=2 GiB; redis://host/0`.
//!
//! A spec may hold passwords. Only the parts that the grammar knows to be safe are shown: a valid spec's folders and
//! addresses, and the name of a memory tier's unknown option.

use std::env;
use std::ffi::OsStr;
use std::fmt::{self, Write};
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use super::server_url::{self, CONNECTION_OPTIONS, ServerUrl, UrlOption, decoded, option_name, parse_options};
use super::value::{HIDDEN, Value, is_plain, nearest};

const SCHEMES: &[&str] = &["memory", "file", "bundle", "redis", "rediss", "redis+unix"];
const PATH_SCHEMES: &[&str] = &["file", "dir", "directory", "bundle"];
const KEYWORDS: &[&str] = &["memory", "default"];
const FOR_ALL: &[&str] = &["required", "fail_on_miss", "max_stale", "on_success", "on_failure"];
const FOR_MEMORY: &[&str] = &["max_bytes", "max_entries"];
const FOR_DIRECTORY: &[&str] = &["max_bytes", "max_entries", "max_pending_bytes", "umask", "read_only", "trusted"];
const FOR_BUNDLE: &[&str] = &["trusted"];
const FOR_SERVER: &[&str] = &["prefix", "ttl", "max_entry_bytes", "max_pending_bytes", "read_only", "trusted"];
const SEPARATE_TIERS: &str = "separate tiers with \";\"";

/// A cache's spec, still as text. Opening the cache checks it, so that a wrong one is an error and is not ignored.
#[derive(Clone, PartialEq, Eq)]
pub struct CacheSpec(pub String);

/// Where a tier is. A path is absolute, or empty if it needs a home folder and the user has none.
pub(crate) enum Location {
    Memory,
    Directory(PathBuf),
    Bundle(PathBuf),
    Server(ServerUrl),
}

/// One tier of a spec. Its options are among those that it takes, but their values have not been read.
pub(crate) struct TierText<'a> {
    typed_location: &'a str,
    pub location: Location,
    pub options: Vec<UrlOption<'a>>,
}

/// The file-system checks that parsing a spec makes. Tests and the fuzzer replace them.
#[derive(Clone, Copy)]
pub(crate) struct Files {
    pub exists: fn(&Path) -> bool,
    pub is_bundle: fn(&Path) -> bool,
}

impl Value for CacheSpec {
    const TYPE: &'static str = "cache spec";

    fn parse(text: &str) -> Result<Self, String> {
        Ok(Self(text.trim().to_owned()))
    }

    fn conceal(text: &str) -> String {
        let show = |tier: &TierText<'_>| match &tier.location {
            Location::Server(url) => url.shown_with(&tier.options),
            _ => tier.options.iter().enumerate().fold(tier.typed_location.to_owned(), |text, (number, option)| {
                let value = option.value.map(|value| format!("={}", if is_plain(value) { value } else { HIDDEN }));
                format!("{text}{}{}{}", if number == 0 { '?' } else { '&' }, option.name, value.unwrap_or_default())
            }),
        };
        let files = Files { exists: Path::exists, is_bundle: |path| path.is_file() };
        parse_tiers(text, files).map_or(HIDDEN.to_owned(), |tiers| tiers.iter().map(show).collect::<Vec<_>>().join(";"))
    }

    /// A path that is not UTF-8 becomes the URL that means the same.
    fn text_of(typed: &OsStr) -> Option<String> {
        if let Some(text) = typed.to_str() {
            return Some(text.to_owned());
        }
        let mut bytes = typed.as_encoded_bytes();
        bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii();
        if let [b'"', within @ .., b'"'] | [b'\'', within @ .., b'\''] = bytes {
            bytes = within;
        }
        Some(bytes.split(|byte| b";\n".contains(byte)).map(tier_in_utf8).collect::<Vec<_>>().join(";"))
    }
}

fn tier_in_utf8(tier: &[u8]) -> String {
    let escaped = |bytes: &[u8], percent: &str| {
        bytes.utf8_chunks().fold(String::new(), |mut text, chunk| {
            text += &chunk.valid().replace('%', percent);
            chunk.invalid().iter().for_each(|byte| _ = write!(text, "%{byte:02X}"));
            text
        })
    };
    let (location, options) = tier.split_at(tier.iter().position(|&byte| byte == b'?').unwrap_or(tier.len()));
    let (literal, options) = (escaped(location.trim_ascii(), "%25"), escaped(options, "%"));
    let as_url = |scheme: &str, path: &str| {
        format!("{scheme}://{}{path}{options}", if path.starts_with(['/', '~']) { "" } else { "./" })
    };
    match split_scheme(&literal) {
        _ if str::from_utf8(location).is_ok() => escaped(tier, "%"),
        Some((scheme, path)) if PATH_SCHEMES.contains(&scheme.as_str()) && !path.starts_with("//") => {
            as_url(&scheme, path)
        }
        None if is_written_as_a_path(&literal) || literal.ends_with(".stoker") => as_url("file", &literal),
        _ => escaped(tier, "%"),
    }
}

/// These tiers as a spec that means the same in any working directory, and with any home folder. It has their passwords.
pub(crate) fn absolute_spec(tiers: &[TierText<'_>]) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');
    let escaped = |path: &Path| percent_encode(path.as_os_str().as_encoded_bytes(), ESCAPED).to_string();
    let write_tier = |tier: &TierText<'_>| {
        let mut text = match &tier.location {
            Location::Directory(path) if path.is_absolute() => format!("dir://{}", escaped(path)),
            Location::Bundle(path) if path.is_absolute() => format!("bundle://{}", escaped(path)),
            _ => tier.typed_location.to_owned(),
        };
        for (number, UrlOption { name, value }) in tier.options.iter().enumerate() {
            _ = write!(text, "{}{name}", if number == 0 { '?' } else { '&' });
            if let Some(value) = *value {
                let file = name.ends_with("_file").then(|| std::path::absolute(decoded(value)).ok()).flatten();
                _ = write!(text, "={}", file.map_or_else(|| value.to_owned(), |file| escaped(&file)));
            }
        }
        text
    };
    tiers.iter().map(write_tier).collect::<Vec<_>>().join(";")
}

/// The tiers of a spec, as typed.
pub(crate) fn parts(spec: &str) -> impl Iterator<Item = &str> {
    let spec = spec.trim_start_matches('\u{feff}').trim();
    // Docker's and systemd's environment files keep the quotes that a shell would remove.
    let spec = ['"', '\''].iter().find_map(|&quote| spec.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(spec);
    spec.split([';', '\n']).map(str::trim).filter(|part| !part.is_empty())
}

/// Parses each tier. An error has the tier's number, counted from 1, and the reason.
pub(crate) fn parse_tiers(spec: &str, files: Files) -> Result<Vec<TierText<'_>>, (usize, String)> {
    let (mut tiers, mut follows_server) = (Vec::<TierText<'_>>::new(), false);
    for part in parts(spec) {
        // A plain path could be the rest of a password that has a ";" in it.
        let follows_password = tiers.last().and_then(|tier| tier.options.last()).is_some_and(|o| o.name == "password");
        let is_ambiguous = follows_password || (follows_server && part.contains('@'));
        let tier = parse_tier(part, [follows_server, is_ambiguous], files).map_err(|why| {
            let hint = if follows_server { "; if it is the rest of a password, write that \";\" as %3B" } else { "" };
            (tiers.len() + 1, why + hint)
        })?;
        follows_server |= matches!(tier.location, Location::Server(_));
        tiers.push(tier);
    }
    Ok(tiers)
}

fn parse_tier(part: &str, [follows_server, is_ambiguous]: [bool; 2], files: Files) -> Result<TierText<'_>, String> {
    let (typed_location, options) = part.split_once('?').unwrap_or((part, ""));
    let typed_location = typed_location.trim();
    let location = match split_scheme(typed_location) {
        Some((scheme, rest)) => parse_url(&scheme, rest, files)?,
        None if typed_location.eq_ignore_ascii_case("memory") => Location::Memory,
        None if typed_location.eq_ignore_ascii_case("default") => {
            Location::Directory(user_cache_folder().map(|folder| folder.join("stoker")).unwrap_or_default())
        }
        None if is_ambiguous => return Err("start a folder in this place with \"dir:\"".to_owned()),
        None => parse_bare(typed_location, files)?,
    };
    let known = match location {
        Location::Memory => [FOR_MEMORY, FOR_ALL].concat(),
        Location::Directory(_) => [FOR_DIRECTORY, FOR_ALL].concat(),
        Location::Bundle(_) => [FOR_BUNDLE, FOR_ALL].concat(),
        Location::Server(_) => [FOR_SERVER, CONNECTION_OPTIONS, FOR_ALL].concat(),
    };
    let may_be_secret = follows_server || !matches!(location, Location::Memory);
    Ok(TierText { typed_location, location, options: parse_options(options.split(['&', '?']), &known, may_be_secret)? })
}

/// The scheme, in lower case, and what follows its colon.
fn split_scheme(text: &str) -> Option<(String, &str)> {
    let (scheme, rest) = text.split_once(':').map(|(scheme, rest)| (scheme.trim_end(), rest.trim_start()))?;
    let is_scheme = !scheme.is_empty() && scheme.chars().all(|c| c.is_ascii_alphanumeric() || c == '+');
    is_scheme.then(|| (scheme.to_ascii_lowercase(), rest))
}

fn parse_url(scheme: &str, rest: &str, files: Files) -> Result<Location, String> {
    let url_path = || {
        let Some(url) = rest.strip_prefix("//") else { return checked_path(rest, rest.into(), files) };
        let local = url.strip_prefix("localhost").filter(|path| path.starts_with('/')).unwrap_or(url);
        if !local.starts_with(['/', '~', '.']) {
            return Err(format!("write {scheme}:///an/absolute/path, with three slashes, or {scheme}:a/relative/one"));
        }
        checked_path(local, decoded(local).into(), files)
    };
    match scheme {
        _ if rest.contains("://") => Err(SEPARATE_TIERS.to_owned()),
        "memory" if rest.trim_matches('/').is_empty() => Ok(Location::Memory),
        "memory" => Err(format!("{SEPARATE_TIERS}, and write the memory tier's limit as memory?max_bytes=SIZE")),
        "file" => url_path().map(|path| directory_or_bundle(path, files)),
        "dir" | "directory" => url_path().map(Location::Directory),
        "bundle" => url_path().map(Location::Bundle),
        _ if server_url::SCHEMES.contains(&scheme) => match rest.rsplit('@').next().unwrap_or(rest) {
            address if runs_into_a_tier(address.trim_start_matches('/')) => Err(SEPARATE_TIERS.to_owned()),
            _ => ServerUrl::parse(scheme, rest).map(Location::Server),
        },
        _ => {
            let (known, guess) = (SCHEMES.join(", "), nearest(scheme, SCHEMES.iter().copied()));
            Err(format!("its scheme is not one of {known}; did you mean {guess:?}?"))
        }
    }
}

fn is_written_as_a_path(text: &str) -> bool {
    text.contains('/') || text.starts_with(['.', '~'])
}

/// A word or a path. One that looks like a typing mistake is refused, or it would quietly become a new folder.
fn parse_bare(text: &str, files: Files) -> Result<Location, String> {
    let word = text.to_ascii_lowercase();
    let first = word.split(['/', ',', ' ', '\t', '|', '&']).next().unwrap_or_default();
    let near = |keyword: &&str| strsim::osa_distance(first, keyword) <= 1 + usize::from(*keyword == "default");
    match word.as_str() {
        _ if word.contains("://") => Err(SEPARATE_TIERS.to_owned()),
        _ if !word.starts_with(['/', '.', '~']) && word.contains(['=', '@', ':', '$']) => {
            Err("this is neither a tier nor a path; options follow a \"?\"".to_owned())
        }
        _ if word.starts_with(['"', '\'']) => Err("leave out the quotes".to_owned()),
        "none" | "off" | "no" | "false" | "0" | "disabled" => {
            Err("this is not a tier; for a cache that stores nothing on disk, write \"memory\"".to_owned())
        }
        _ => match ["memory", "default", "redis", "bundle"].into_iter().find(near) {
            Some(keyword) if first == word || !word[first.len()..].starts_with('/') => Err(format!(
                "did you mean {keyword:?}? Separate tiers with \";\", and start a folder of this name with \"./\""
            )),
            _ => match directory_or_bundle(checked_path(text, text.into(), files)?, files) {
                Location::Directory(_) if !is_written_as_a_path(text) => {
                    Err("this is not a tier; for a folder in the working directory, start it with \"./\"".to_owned())
                }
                location => Ok(location),
            },
        },
    }
}

/// Whether an option follows a path after the wrong separator.
fn runs_into_an_option(path: &str) -> bool {
    let known = [FOR_ALL, FOR_DIRECTORY, FOR_SERVER, CONNECTION_OPTIONS].concat();
    let is_option = |piece: &str| match piece.split_once('=') {
        Some((name, _)) => option_name(name, &known).is_some(),
        None => path.contains('&') && option_name(piece, &[FOR_ALL, FOR_DIRECTORY].concat()).is_some(),
    };
    path.split('&').skip(1).any(|piece| piece.contains('=') && !piece.contains('/'))
        || path.split(['&', ',', ' ', '\t', ':', '|', '#']).skip(1).any(is_option)
}

/// Whether another tier follows a path or an address after the wrong separator.
fn runs_into_a_tier(text: &str) -> bool {
    const SEPARATORS: [char; 7] = [',', ' ', '\t', '\r', ':', '|', '&'];
    let schemes = [PATH_SCHEMES, server_url::SCHEMES].concat();
    text.match_indices(SEPARATORS).any(|(at, _)| {
        let rest = &text[at + 1..];
        let (word, after) = rest.split_at(rest.find(SEPARATORS).unwrap_or(rest.len()));
        let is = |known: &&str| known.eq_ignore_ascii_case(word);
        // A cluster's nodes may well be called `redis:7000`.
        let is_url = after.strip_prefix(':').is_some_and(|rest| !rest.starts_with(|c: char| c.is_ascii_digit()));
        (KEYWORDS.iter().any(is) && !after.starts_with(':'))
            || (schemes.iter().any(is) && is_url)
            || ["/", "./", "../", "~/"].iter().any(|start| word.starts_with(start))
    })
}

/// The absolute form of a path, which was written as `typed`.
fn checked_path(typed: &str, path: PathBuf, files: Files) -> Result<PathBuf, String> {
    if runs_into_an_option(typed) {
        return Err("options follow a \"?\" and are separated by \"&\"".to_owned());
    }
    let path = absolute(path)?;
    let has_password = |name: &str| name.split_once(':').is_some_and(|(_, rest)| rest.contains('@'));
    let lacks_scheme = typed.starts_with("//") && typed.contains([':', '@']);
    if lacks_scheme || (typed.split('/').any(has_password) && !(files.exists)(&path)) {
        return Err("start a server with redis://; for a folder, write a file:// URL with %3A and %40".to_owned());
    }
    if runs_into_a_tier(typed) && !(files.exists)(&path) {
        return Err(format!("{SEPARATE_TIERS}; if this is the name of one folder, make that folder first"));
    }
    Ok(path)
}

/// A bundle that has yet to arrive is known by its name, since a folder made in its place would keep it out.
fn directory_or_bundle(path: PathBuf, files: Files) -> Location {
    let named_so = path.extension().is_some_and(|extension| extension == "stoker") && !(files.exists)(&path.join("."));
    if named_so || (files.is_bundle)(&path) { Location::Bundle(path) } else { Location::Directory(path) }
}

fn absolute_variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute())
}

fn user_cache_folder() -> Option<PathBuf> {
    absolute_variable("XDG_CACHE_HOME").or_else(|| Some(absolute_variable("HOME")?.join(".cache")))
}

/// Made absolute now, since the host may change its working directory later. Empty for a `~` without a HOME.
fn absolute(typed: PathBuf) -> Result<PathBuf, String> {
    if let Ok(within) = typed.strip_prefix("~") {
        return Ok(absolute_variable("HOME").map(|home| home.join(within)).unwrap_or_default());
    }
    if typed.as_os_str().as_encoded_bytes().starts_with(b"~") {
        return Err("only a lone \"~\" is expanded; write the folder's full path".to_owned());
    }
    let absolute = std::path::absolute(&typed).map_err(|cause| format!("cannot use the path: {cause}"))?;
    Ok(absolute.components().collect())
}

impl fmt::Display for CacheSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Debug for CacheSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CacheSpec").field(&Self::conceal(&self.0)).finish()
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStrExt;

    use super::*;

    #[test]
    fn a_listing_shows_only_what_the_grammar_knows_to_be_safe() {
        for (spec, shown) in [
            ("memory?max_bytes=1G; /home/a@b/cache?required", "memory?max_bytes=1G;/home/a@b/cache?required"),
            ("redis://ann:hunter2@host/0;/tmp", "redis://host:6379/0;/tmp"),
            ("unix:///s?USER = default:hunter2&required;memory", "redis+unix:///s?db=0&user=***&required;memory"),
            ("rediss://a:1,b:2?key_file=hunter2", "rediss://a:1,b:2/0?key_file=***"),
            ("memory;redis://host?requirepass=hunter2", "***"),
        ] {
            assert_eq!(CacheSpec::conceal(spec), shown);
        }
    }

    #[test]
    fn an_absolute_spec_keeps_passwords_and_resolves_the_files_of_tls() {
        let files = Files { exists: |_| false, is_bundle: |_| false };
        let absolute = |spec: &str| absolute_spec(&parse_tiers(spec, files).unwrap());
        let here = absolute(".").replace("dir://", "");
        let found = absolute("a.stoker?trusted; rediss://u:p%3B@h?CA-file=c%20a&password=x=y; dir:b");
        let server = format!("rediss://u:p%3B@h?ca_file={here}/c%20a&password=x=y");
        assert_eq!(found, format!("bundle://{here}/a.stoker?trusted;{server};dir://{here}/b"));
        assert_eq!(absolute(&found), found);
    }

    #[test]
    fn a_path_that_is_not_utf8_becomes_a_url() {
        for (spec, text) in [
            (&b"memory; /a%41\xff ?required;/b%41"[..], "memory;file:///a%2541%FF?required;/b%41"),
            (b"\"x/\xe9\"", "file://./x/%E9"),
            (b"dir:~/\xe9;bundle:\xe9;file:///%41\xe9", "dir://~/%E9;bundle://./%E9;file:///%41%E9"),
            (b"unix:/\xe9?password=%41\xe9", "unix:/%E9?password=%41%E9"),
        ] {
            assert_eq!(CacheSpec::text_of(OsStr::from_bytes(spec)).unwrap(), text);
        }
    }
}
