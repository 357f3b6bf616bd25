//! Scanning a compiler's wrapper script for the programs, environment variables and settings files that it may use.
//!
//! The script is not run, so the scan may find more than it uses.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::compile::bytes::{as_path, find, split};
use crate::compile::environment::Environment;

/// The shell or Stoker sets these for each run. What `PATH` leads to is recorded program by program.
const UNTRACKED: [&[u8]; 6] = [b"PATH", b"PWD", b"OLDPWD", b"TMPDIR", b"SHLVL", b"_"];
/// Applied in order, these give one spelling each to the script's own folder (`${0}`), to reading a file (`. FILE`)
/// and to writing one.
const REWRITES: [(&str, &str); 9] = [
    ("${BASH_SOURCE[0]}", "$0"),
    ("\"$0\"", "$0"),
    ("$(dirname $0)", "${0}"),
    ("`dirname $0`", "${0}"),
    ("${0%/*}", "${0}"),
    ("$(cat ", "\n. "),
    ("`cat ", "\n. "),
    ("$(<", "\n. "),
    (">", " > "),
];
/// Bounds the expansion of a variable that is defined by itself.
const MAX_SUBSTITUTIONS: usize = 16;

fn in_name(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_'
}

fn lines(script: &[u8]) -> impl Iterator<Item = &[u8]> {
    let is_comment = |line: &[u8]| line.trim_ascii_start().starts_with(b"#") && !line.starts_with(b"#!");
    script.split(|&byte| byte == b'\n').filter(move |line| !is_comment(line))
}

/// Whatever could be a path or a program's name.
pub(in crate::compile) fn words(script: &[u8]) -> impl Iterator<Item = &Path> {
    let words = lines(script).flat_map(|line| {
        let bare = line.split(|byte| byte.is_ascii() && !in_name(byte) && !b"-+./".contains(byte));
        bare.chain(line.split(|byte| b"\"'".contains(byte)))
    });
    words.filter(|word| !word.is_empty()).map(as_path)
}

/// The name at the start of the text after a `$`, and the length of that reference.
fn reference(text: &[u8]) -> (&[u8], usize) {
    let inner = text.strip_prefix(b"{").unwrap_or(text);
    let name = &inner[..inner.iter().take_while(|byte| in_name(byte)).count()];
    (name, name.len() + if inner.len() < text.len() { 2 } else { 0 })
}

/// Whatever could be an environment variable: a name after `$`, or in any language a word in capitals.
pub(in crate::compile) fn variables(script: &[u8]) -> impl Iterator<Item = &Path> {
    let names = lines(script).flat_map(|line| {
        let capitals = line.split(|byte| !in_name(byte)).filter(|word| !word.iter().any(u8::is_ascii_lowercase));
        capitals.chain(line.split(|&byte| byte == b'$').skip(1).map(|text| reference(text).0))
    });
    names
        .filter(|name| name.first().is_some_and(|first| !first.is_ascii_digit()) && !UNTRACKED.contains(name))
        .map(as_path)
}

/// The files that a shell script runs with `.` or `source`, or takes words from with `$(cat FILE)`. One whose path
/// cannot be worked out is an error, which holds its spelling.
pub(in crate::compile) fn settings(
    script: &[u8],
    path: &Path,
    environment: &Environment,
) -> Vec<Result<PathBuf, String>> {
    let first_line = script.split(|&byte| byte == b'\n').next().unwrap_or_default();
    if first_line.starts_with(b"#!") && !split(first_line).iter().any(|word| word.ends_with(b"sh")) {
        return Vec::new();
    }
    let text = String::from_utf8_lossy(&lines(script).collect::<Vec<_>>().join(&b'\n')).into_owned();
    let text = REWRITES.iter().fold(text, |text, (from, to)| text.replace(from, to));
    let commands: Vec<_> =
        text.split(['\n', ';', '&', '|', ')', '`']).map(|command| split(command.as_bytes())).collect();
    let value = |name: &[u8]| {
        let assigned = commands.iter().flatten().find_map(|word| word.strip_prefix(name)?.strip_prefix(b"="));
        let own_folder = path.parent().filter(|_| name == b"0").map(|folder| folder.as_os_str().as_bytes());
        own_folder.or(assigned).or_else(|| Some(environment.get(OsStr::from_bytes(name))?.as_bytes()))
    };
    let expand = |word: &Vec<u8>| {
        let mut expanded = word.strip_prefix(b"~/").map_or_else(|| word.clone(), |rest| [b"$HOME/", rest].concat());
        for _ in 0..MAX_SUBSTITUTIONS {
            let Some(at) = find(&expanded, b"$") else { return Ok(as_path(&expanded).to_owned()) };
            let (name, length) = reference(&expanded[at + 1..]);
            let is_plain = length == name.len() || expanded.get(at + length) == Some(&b'}');
            let Some(value) = value(name).filter(|_| is_plain && !name.is_empty()) else { break };
            expanded = [&expanded[..at], value, &expanded[at + 1 + length..]].concat();
        }
        Err(String::from_utf8_lossy(word).into_owned())
    };
    let written = commands.iter().flat_map(|words| words.windows(2)).filter(|pair| pair[0] == b">");
    let written: Vec<_> = written.map(|pair| expand(&pair[1])).collect();
    let read = commands.iter().filter_map(|words| {
        let mut words = words.iter().skip_while(|word| matches!(&word[..], b"then" | b"else" | b"do" | b"{"));
        words.next().filter(|word| matches!(&word[..], b"." | b"source")).and(words.next())
    });
    read.map(expand).filter(|file| !written.contains(file)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(body: &str) -> Vec<Result<PathBuf, String>> {
        let environment = Environment::new(&["SDK=/sdk".into()], false);
        settings(format!("#!/bin/sh\n{body}").as_bytes(), "/tools/cc".as_ref(), &environment)
    }

    #[test]
    fn a_file_of_settings_is_found_through_variables_and_the_scripts_own_folder() {
        for (body, file) in [
            (". \"$(dirname \"$0\")/flags\"", "/tools/flags"),
            ("TOP=${SDK}/a\nif true; then source $TOP/b; fi", "/sdk/a/b"),
            ("exec cc \"$(cat '/my flags')\" \"$@\"", "/my flags"),
            ("exec cc `cat ${0%/*}/flags` \"$@\"", "/tools/flags"),
        ] {
            assert_eq!(files(body), [Ok(file.into())], "{body}");
        }
    }

    #[test]
    fn a_path_that_only_running_the_script_would_give_is_an_error() {
        for body in [". $UNSET/a", ". $(pwd)/a", "A=$A/b\n. $A", ". ${SDK:-/usr}/a"] {
            assert!(matches!(files(body)[..], [Err(_)]), "{body}");
        }
    }

    #[test]
    fn a_file_that_the_script_writes_holds_no_settings() {
        assert_eq!(files("n=$(cat /count); echo $((n + 1)) >/count\n# . /comment\ncp a ."), []);
    }

    #[test]
    fn variables_are_found_in_any_language() {
        let script = b"exec cc -I$sdk/include ${LEVEL} \"$@\" $1 $PATH\nos.environ['MODE_2']";
        let mut found: Vec<_> = variables(script).map(|name| name.to_str().unwrap()).collect();
        found.sort_unstable();
        found.dedup();
        assert_eq!(found, ["I", "LEVEL", "MODE_2", "sdk"]);
    }
}
