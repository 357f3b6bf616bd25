//! The folders that a request names. Keys and stored builds refer to them by number, so a copy of a source tree in
//! another folder still hits the cache.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::bytes::find;

/// The number of a folder, or [`ABSOLUTE`].
pub(super) type Base = usize;

/// No folder: the path is absolute.
pub(super) const ABSOLUTE: Base = 0;
/// The compiler's working directory.
pub(super) const ROOT: Base = 1;
/// The folder of the source file.
pub(super) const SOURCE: Base = 2;

/// What an option does with its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// Searched for `#include "name"`.
    Quoted,
    /// Searched for every header.
    Headers,
    /// Searched after `Headers`.
    System,
    Libraries,
    /// The path is a header that is read before the source.
    ForcedInclude,
}

const OPTIONS: [(&str, Role); 10] = [
    ("-I", Role::Headers),
    ("--include-path=", Role::Headers),
    ("-iquote", Role::Quoted),
    ("-isystem", Role::System),
    ("-idirafter", Role::System),
    ("-L", Role::Libraries),
    ("-include", Role::ForcedInclude),
    ("-imacros", Role::ForcedInclude),
    ("--include=", Role::ForcedInclude),
    ("--pre-include=", Role::ForcedInclude),
];

/// A path relative to one of the request's numbered folders.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct RelocatablePath {
    pub base: Base,
    pub rest: PathBuf,
}

impl RelocatablePath {
    pub fn new(base: Base, rest: impl Into<PathBuf>) -> Self {
        Self { base, rest: rest.into() }
    }

    pub fn join(&self, name: &Path) -> Self {
        Self::new(if name.is_absolute() { ABSOLUTE } else { self.base }, self.rest.join(name))
    }

    pub fn parent(&self) -> Self {
        Self::new(self.base, self.rest.parent().unwrap_or(&self.rest))
    }

    /// A path that the compiler printed, which is absolute or relative to its working directory.
    pub fn reported(path: &Path) -> Self {
        Self::new(ROOT, "").join(path)
    }
}

/// One of the compiler's arguments, or an option with its path.
#[derive(Clone, Debug)]
pub(super) enum Argument {
    Plain(OsString),
    /// `rest` is empty, except for a forced include.
    Path {
        option: &'static str,
        joined: bool,
        role: Role,
        location: RelocatablePath,
    },
    /// A forced include with a relative name, which the compiler searches for.
    Searched {
        option: &'static str,
        joined: bool,
        name: PathBuf,
    },
}

#[derive(Clone, Debug)]
pub(super) struct Folders(Vec<PathBuf>);

/// Removes `.` and doubled or trailing slashes. `..` stays, since its meaning depends on symbolic links.
pub(super) fn normalize(path: &Path) -> PathBuf {
    path.components().collect()
}

impl Folders {
    pub fn new(root: &Path, source: &Path) -> Self {
        Self(vec![PathBuf::new(), root.to_owned(), source.to_owned()])
    }

    pub fn root(&self) -> &Path {
        &self.0[ROOT]
    }

    /// Each folder but [`ABSOLUTE`], with its number.
    pub fn all(&self) -> impl Iterator<Item = (Base, &Path)> {
        self.0.iter().map(PathBuf::as_path).enumerate().skip(ROOT)
    }

    /// `None` for a number that a stored record has and this request lacks.
    pub fn resolve(&self, base: Base, rest: &Path) -> Option<PathBuf> {
        let folder = self.0.get(base)?;
        Some(if rest.as_os_str().is_empty() { folder.clone() } else { folder.join(rest) })
    }

    pub fn path(&self, location: &RelocatablePath) -> PathBuf {
        self.resolve(location.base, &location.rest).unwrap_or_default()
    }

    /// Options that name one folder get one number, since a compiler drops the repeats.
    fn number(&mut self, folder: &Path) -> Base {
        let folder = normalize(&self.root().join(folder));
        (SOURCE + 1..self.0.len()).find(|&base| self.0[base] == folder).unwrap_or_else(|| {
            self.0.push(folder);
            self.0.len() - 1
        })
    }

    /// Finds the options that take paths, and numbers their folders.
    pub fn parse(&mut self, arguments: &[OsString]) -> Vec<Argument> {
        let (mut words, mut left) = (Vec::new(), arguments);
        while let Some(argument) = left.split_off_first() {
            let found = OPTIONS.iter().find_map(|&(option, role)| {
                let rest = argument.as_bytes().strip_prefix(option.as_bytes())?;
                let value = if rest.is_empty() { left.first()?.as_bytes() } else { rest };
                // `-I-`, `-include-pch`, a path under the sysroot and one that depends on the target are left as they
                // are.
                let is_plain_path = value.first().is_some_and(|c| !b"=$".contains(c)) && !rest.starts_with(b"-");
                (is_plain_path && find(value, b"{target").is_none()).then_some((option, role, !rest.is_empty(), value))
            });
            let Some((option, role, joined, value)) = found else {
                words.push(Argument::Plain(argument.clone()));
                continue;
            };
            left = &left[usize::from(!joined)..];
            let path = Path::new(OsStr::from_bytes(value));
            words.push(match (role, path.parent().zip(path.file_name())) {
                (Role::ForcedInclude, Some((folder, name))) if path.is_absolute() => {
                    Argument::Path { option, joined, role, location: RelocatablePath::new(self.number(folder), name) }
                }
                (Role::ForcedInclude, _) => Argument::Searched { option, joined, name: path.to_owned() },
                _ => Argument::Path { option, joined, role, location: RelocatablePath::new(self.number(path), "") },
            });
        }
        words
    }
}

/// Turns parsed arguments back into strings, with each path as `spell` writes it.
pub(super) fn render(words: &[Argument], spell: impl Fn(&RelocatablePath) -> OsString) -> Vec<OsString> {
    let with = |option: &str, joined: bool, path: OsString| match joined {
        true => vec![OsString::from_iter([option.into(), path])],
        false => vec![option.into(), path],
    };
    let each = |word: &Argument| match word {
        Argument::Plain(text) => vec![text.clone()],
        Argument::Path { option, joined, location, .. } => with(option, *joined, spell(location)),
        Argument::Searched { option, joined, name } => with(option, *joined, name.into()),
    };
    words.iter().flat_map(each).collect()
}

/// The paths of the options that have this role, in order.
pub(super) fn with_role(words: &[Argument], wanted: Role) -> impl Iterator<Item = &RelocatablePath> {
    words.iter().filter_map(move |word| match word {
        Argument::Path { role, location, .. } if *role == wanted => Some(location),
        _ => None,
    })
}
