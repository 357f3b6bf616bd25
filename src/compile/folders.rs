//! The folders that a request names. Keys and records know them only by number, so a tree can move.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The number of a folder, or [`ABSOLUTE`].
pub(super) type Base = usize;

/// No folder: the path stands by itself.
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
    /// Searched after those.
    System,
    Libraries,
    /// The path is a header that is read before the source.
    Prelude,
}

const OPTIONS: [(&str, Role); 10] = [
    ("-I", Role::Headers),
    ("--include-path=", Role::Headers),
    ("-iquote", Role::Quoted),
    ("-isystem", Role::System),
    ("-idirafter", Role::System),
    ("-L", Role::Libraries),
    ("-include", Role::Prelude),
    ("-imacros", Role::Prelude),
    ("--include=", Role::Prelude),
    ("--pre-include=", Role::Prelude),
];

/// A path that does not depend on where the tree lies.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Place {
    pub base: Base,
    pub rest: PathBuf,
}

impl Place {
    pub fn new(base: Base, rest: impl Into<PathBuf>) -> Self {
        Self { base, rest: rest.into() }
    }

    pub fn join(&self, name: &Path) -> Self {
        Self::new(if name.is_absolute() { ABSOLUTE } else { self.base }, self.rest.join(name))
    }

    pub fn parent(&self) -> Self {
        Self::new(self.base, self.rest.parent().unwrap_or(&self.rest))
    }

    /// What a compiler means by a path that it prints.
    pub fn reported(path: &Path) -> Self {
        Self::new(ROOT, "").join(path)
    }
}

/// One of the compiler's arguments, or an option with its path.
#[derive(Clone, Debug)]
pub(super) enum Word {
    Plain(OsString),
    /// `rest` is empty, except for a prelude.
    Path {
        option: &'static str,
        joined: bool,
        role: Role,
        place: Place,
    },
    /// A prelude with a relative name, which the compiler searches for.
    Searched {
        option: &'static str,
        joined: bool,
        name: PathBuf,
    },
}

#[derive(Clone, Debug)]
pub(super) struct Folders(Vec<PathBuf>);

/// Without `.` and doubled or final slashes. `..` stays, since links give it a meaning that only the disk knows.
pub(super) fn tidy(path: &Path) -> PathBuf {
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

    pub fn path(&self, place: &Place) -> PathBuf {
        self.resolve(place.base, &place.rest).unwrap_or_default()
    }

    /// Options that name one folder get one number, since a compiler drops the repeats.
    fn number(&mut self, folder: &Path) -> Base {
        let folder = tidy(&self.root().join(folder));
        (SOURCE + 1..self.0.len()).find(|&base| self.0[base] == folder).unwrap_or_else(|| {
            self.0.push(folder);
            self.0.len() - 1
        })
    }

    /// Finds the options that take paths, and numbers their folders.
    pub fn parse(&mut self, arguments: &[OsString]) -> Vec<Word> {
        let (mut words, mut left) = (Vec::new(), arguments);
        while let Some(argument) = left.split_off_first() {
            let found = OPTIONS.iter().find_map(|&(option, role)| {
                let rest = argument.as_bytes().strip_prefix(option.as_bytes())?;
                let value = if rest.is_empty() { left.first()?.as_bytes() } else { rest };
                // `-I-`, `-include-pch`, a path under the sysroot and one that depends on the target are left as they are.
                let is_plain_path = value.first().is_some_and(|c| !b"=$".contains(c)) && !rest.starts_with(b"-");
                (is_plain_path && super::scan::find(value, b"{target").is_none()).then_some((
                    option,
                    role,
                    !rest.is_empty(),
                    value,
                ))
            });
            let Some((option, role, joined, value)) = found else {
                words.push(Word::Plain(argument.clone()));
                continue;
            };
            left = &left[usize::from(!joined)..];
            let path = Path::new(OsStr::from_bytes(value));
            words.push(match (role, path.parent().zip(path.file_name())) {
                (Role::Prelude, Some((folder, name))) if path.is_absolute() => {
                    Word::Path { option, joined, role, place: Place::new(self.number(folder), name) }
                }
                (Role::Prelude, _) => Word::Searched { option, joined, name: path.to_owned() },
                _ => Word::Path { option, joined, role, place: Place::new(self.number(path), "") },
            });
        }
        words
    }
}

/// The arguments again, with each path as `spell` gives it.
pub(super) fn render(words: &[Word], spell: impl Fn(&Place) -> OsString) -> Vec<OsString> {
    let with = |option: &str, joined: bool, path: OsString| match joined {
        true => vec![OsString::from_iter([option.into(), path])],
        false => vec![option.into(), path],
    };
    let each = |word: &Word| match word {
        Word::Plain(text) => vec![text.clone()],
        Word::Path { option, joined, place, .. } => with(option, *joined, spell(place)),
        Word::Searched { option, joined, name } => with(option, *joined, name.into()),
    };
    words.iter().flat_map(each).collect()
}

/// The places that have a role, in order.
pub(super) fn with_role(words: &[Word], wanted: Role) -> impl Iterator<Item = &Place> {
    words.iter().filter_map(move |word| match word {
        Word::Path { role, place, .. } if *role == wanted => Some(place),
        _ => None,
    })
}
