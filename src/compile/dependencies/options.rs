//! Options that reach a compiler indirectly: long and forwarded forms, response files, variables and wrapper scripts.
//!
//! Their order is not known, so a header may come from any folder that they name.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::tracker::DependencyTracker;
use crate::compile::bytes::{read_file, split};
use crate::compile::folders::{RelocatablePath, normalize};

/// The options and variables that name one kind of path, each separated by spaces.
pub(in crate::compile) struct OptionNames {
    options: &'static str,
    variables: &'static str,
}

pub(in crate::compile) const HEADER_FOLDERS: OptionNames = OptionNames {
    options: "-I -iquote -isystem -idirafter -cxx-isystem --include-directory --include-directory-after \
        --include-path --system-include",
    variables: "CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH OBJC_INCLUDE_PATH",
};
pub(in crate::compile) const FORCED_INCLUDES: OptionNames =
    OptionNames { options: "-include -imacros --include --imacros --pre-include", variables: "" };
pub(in crate::compile) const LIBRARIES: OptionNames = OptionNames { options: "-l --library", variables: "" };
pub(in crate::compile) const LIBRARY_FOLDERS: OptionNames =
    OptionNames { options: "-L --library-path --library-directory", variables: "LIBRARY_PATH" };

/// A response file may name itself.
const MAX_RESPONSE_FILES: usize = 256;

fn at_commas(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b',').filter(|piece| !piece.is_empty())
}

/// Single words, with each variable as `NAME=value`.
#[derive(Default)]
pub(in crate::compile) struct Options {
    words: Vec<Vec<u8>>,
    response_files: usize,
}

impl Options {
    /// Call this after the tracker has added the compiler, so that its scripts are known. Response files become inputs.
    pub fn gather<'a>(tracker: &mut DependencyTracker<'_>, arguments: impl IntoIterator<Item = &'a OsStr>) -> Self {
        let (mut options, resolved) = (Self::default(), tracker.context.resolved);
        arguments.into_iter().for_each(|word| options.add(tracker, word.as_bytes()));
        let mut settings = Vec::new();
        for name in &resolved.environment.tracked {
            settings
                .extend(resolved.environment.get(name).map(|value| [name.as_bytes(), value.as_bytes()].join(&b'=')));
        }
        let lines = tracker.scripts.iter().flat_map(|script| script.split(|&byte| byte == b'\n'));
        settings.extend(lines.filter(|line| !line.trim_ascii_start().starts_with(b"#")).flat_map(split));
        for word in settings {
            options.add(tracker, &word);
            // As in `FLAGS="-Ia -Ib"`.
            if let Some(at) = word.iter().position(|&byte| byte == b'=').filter(|_| word[0] != b'-') {
                split(&word[at + 1..]).iter().for_each(|word| options.add(tracker, word));
            }
        }
        options
    }

    /// The options of command lines that a compiler printed under `-v`.
    pub fn printed(lines: &[&[u8]]) -> Self {
        Self { words: lines.iter().copied().flat_map(split).collect(), ..Self::default() }
    }

    fn add(&mut self, tracker: &mut DependencyTracker<'_>, word: &[u8]) {
        let value_of = |options: &[&str]| {
            let follows = self.words.last().is_some_and(|last| options.iter().any(|name| name.as_bytes() == last));
            let joined = options.iter().find_map(|name| word.strip_prefix(name.as_bytes())?.strip_prefix(b"="));
            joined.or(follows.then_some(word))
        };
        if let Some(files) = value_of(&["--options-file", "-optf"]) {
            self.words.push(Vec::new());
            at_commas(files).for_each(|file| self.add_file(tracker, file));
        } else if let Some(list) = value_of(&["-Xcompiler", "--compiler-options"]) {
            self.words.push(Vec::new());
            at_commas(list).flat_map(split).for_each(|word| self.add(tracker, &word));
        } else if let Some(list) = [b"-Wp,", b"-Wa,", b"-Wl,"].iter().find_map(|start| word.strip_prefix(*start)) {
            at_commas(list).for_each(|word| self.add(tracker, word));
        } else if let Some(file) = word.strip_prefix(b"@") {
            self.add_file(tracker, file);
        } else if !matches!(word, b"-Xpreprocessor" | b"-Xclang" | b"-Xassembler" | b"-Xlinker") {
            self.words.push(word.to_vec());
        }
    }

    fn add_file(&mut self, tracker: &mut DependencyTracker<'_>, name: &[u8]) {
        let Ok(text) = read_file(&tracker.context.resolved.folders.root().join(OsStr::from_bytes(name))) else {
            return;
        };
        self.response_files += 1;
        if self.response_files > MAX_RESPONSE_FILES {
            return tracker.mark_uncacheable(format!("it has more than {MAX_RESPONSE_FILES} response files"));
        }
        tracker.add_files_in(&[b"@", name].concat());
        for word in split(&text) {
            tracker.add_files_in(&word);
            self.add(tracker, &word);
        }
    }

    pub fn has(&self, word: &[u8]) -> bool {
        self.words.iter().any(|known| known == word)
    }

    /// Whether they make the compiler take its source for assembly.
    pub fn name_assembly(&self) -> bool {
        self.words.iter().any(|word| {
            ["assembler", "assembler-with-cpp", "-lang-asm"].iter().any(|end| word.ends_with(end.as_bytes()))
        })
    }

    /// Every path that may be meant.
    pub fn paths(&self, names: &OptionNames) -> Vec<RelocatablePath> {
        let mut paths: Vec<&[u8]> = Vec::new();
        for (at, word) in self.words.iter().enumerate() {
            for option in names.options.split(' ') {
                let value = match word.strip_prefix(option.as_bytes()) {
                    Some([]) => self.words.get(at + 1).map(Vec::as_slice),
                    Some([b'=', value @ ..]) => Some(value),
                    value => value.filter(|value| !option.starts_with("--") && !value.starts_with(b"-")),
                };
                // nvcc takes lists.
                paths.extend(value.into_iter().flat_map(|value| at_commas(value).chain([value])));
            }
            let variables = names.variables.split_whitespace();
            let lists = variables.filter_map(|name| word.strip_prefix(name.as_bytes())?.strip_prefix(b"="));
            paths.extend(lists.filter(|list| !list.is_empty()).flat_map(|list| list.split(|&byte| byte == b':')));
        }
        paths.sort_unstable();
        paths.dedup();
        paths
            .into_iter()
            .map(|path| RelocatablePath::reported(&normalize(Path::new(OsStr::from_bytes(path)))))
            .collect()
    }
}
