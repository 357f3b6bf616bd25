//! The options that reach a compiler by a side door: long and forwarded forms, response files, variables and wrapper
//! scripts. Their order is not known, so the folders that they name are only places to watch.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::evidence::Evidence;
use super::folders::{Place, tidy};
use super::plan::read_file;

/// The options and variables that name one kind of path, each separated by spaces.
pub(super) struct Spellings {
    options: &'static str,
    variables: &'static str,
}

pub(super) const HEADER_FOLDERS: Spellings = Spellings {
    options: "-I -iquote -isystem -idirafter -cxx-isystem --include-directory --include-directory-after \
        --include-path --system-include",
    variables: "CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH OBJC_INCLUDE_PATH",
};
pub(super) const PRELUDES: Spellings =
    Spellings { options: "-include -imacros --include --imacros --pre-include", variables: "" };
pub(super) const LIBRARIES: Spellings = Spellings { options: "-l --library", variables: "" };
pub(super) const LIBRARY_FOLDERS: Spellings =
    Spellings { options: "-L --library-path --library-directory", variables: "LIBRARY_PATH" };

/// A response file may name itself.
const MAX_RESPONSE_FILES: usize = 256;

/// Splits at blanks, but for those that are quoted or escaped.
pub(super) fn split(text: &[u8]) -> Vec<Vec<u8>> {
    let (mut words, mut word, mut quote) = (Vec::new(), Vec::new(), None);
    let mut bytes = text.iter().copied();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => word.extend(bytes.next()),
            _ if quote == Some(byte) => quote = None,
            b'"' | b'\'' if quote.is_none() => quote = Some(byte),
            _ if quote.is_none() && byte.is_ascii_whitespace() => words.push(word.split_off(0)),
            _ => word.push(byte),
        }
    }
    words.into_iter().chain([word]).filter(|word| !word.is_empty()).collect()
}

fn at_commas(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b',').filter(|piece| !piece.is_empty())
}

/// Single words, with each variable as `NAME=value`.
#[derive(Default)]
pub(super) struct Options {
    words: Vec<Vec<u8>>,
    response_files: usize,
}

impl Options {
    /// Call this once the evidence has the compiler, and so its scripts. It adds the response files.
    pub fn gather<'a>(evidence: &mut Evidence<'_>, arguments: impl IntoIterator<Item = &'a OsStr>) -> Self {
        let (mut options, plan) = (Self::default(), evidence.world.plan);
        arguments.into_iter().for_each(|word| options.add(evidence, word.as_bytes()));
        let mut settings = Vec::new();
        for name in &plan.environment.mattering {
            settings.extend(plan.environment.get(name).map(|value| [name.as_bytes(), value.as_bytes()].join(&b'=')));
        }
        let lines = evidence.scripts.iter().flat_map(|script| script.split(|&byte| byte == b'\n'));
        settings.extend(lines.filter(|line| !line.trim_ascii_start().starts_with(b"#")).flat_map(split));
        for word in settings {
            options.add(evidence, &word);
            // As in `FLAGS="-Ia -Ib"`.
            if let Some(at) = word.iter().position(|&byte| byte == b'=').filter(|_| word[0] != b'-') {
                split(&word[at + 1..]).iter().for_each(|word| options.add(evidence, word));
            }
        }
        options
    }

    /// Those of a command line that a compiler has printed.
    pub fn printed(lines: &[&[u8]]) -> Self {
        Self { words: lines.iter().copied().flat_map(split).collect(), ..Self::default() }
    }

    fn add(&mut self, evidence: &mut Evidence<'_>, word: &[u8]) {
        let value_of = |options: &[&str]| {
            let follows = self.words.last().is_some_and(|last| options.iter().any(|name| name.as_bytes() == last));
            let joined = options.iter().find_map(|name| word.strip_prefix(name.as_bytes())?.strip_prefix(b"="));
            joined.or(follows.then_some(word))
        };
        if let Some(files) = value_of(&["--options-file", "-optf"]) {
            self.words.push(Vec::new());
            at_commas(files).for_each(|file| self.add_file(evidence, file));
        } else if let Some(list) = value_of(&["-Xcompiler", "--compiler-options"]) {
            self.words.push(Vec::new());
            at_commas(list).flat_map(split).for_each(|word| self.add(evidence, &word));
        } else if let Some(list) = [b"-Wp,", b"-Wa,", b"-Wl,"].iter().find_map(|start| word.strip_prefix(*start)) {
            at_commas(list).for_each(|word| self.add(evidence, word));
        } else if let Some(file) = word.strip_prefix(b"@") {
            self.add_file(evidence, file);
        } else if !matches!(word, b"-Xpreprocessor" | b"-Xclang" | b"-Xassembler" | b"-Xlinker") {
            self.words.push(word.to_vec());
        }
    }

    fn add_file(&mut self, evidence: &mut Evidence<'_>, name: &[u8]) {
        let Ok(text) = read_file(&evidence.world.plan.folders.root().join(OsStr::from_bytes(name))) else { return };
        self.response_files += 1;
        if self.response_files > MAX_RESPONSE_FILES {
            return evidence.give_up(format!("it has more than {MAX_RESPONSE_FILES} response files"));
        }
        evidence.named_in(&[b"@", name].concat());
        for word in split(&text) {
            evidence.named_in(&word);
            self.add(evidence, &word);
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
    pub fn paths(&self, spellings: &Spellings) -> Vec<Place> {
        let mut paths: Vec<&[u8]> = Vec::new();
        for (at, word) in self.words.iter().enumerate() {
            for option in spellings.options.split(' ') {
                let value = match word.strip_prefix(option.as_bytes()) {
                    Some([]) => self.words.get(at + 1).map(Vec::as_slice),
                    Some([b'=', value @ ..]) => Some(value),
                    value => value.filter(|value| !option.starts_with("--") && !value.starts_with(b"-")),
                };
                // nvcc takes lists.
                paths.extend(value.into_iter().flat_map(|value| at_commas(value).chain([value])));
            }
            let variables = spellings.variables.split_whitespace();
            let lists = variables.filter_map(|name| word.strip_prefix(name.as_bytes())?.strip_prefix(b"="));
            paths.extend(lists.filter(|list| !list.is_empty()).flat_map(|list| list.split(|&byte| byte == b':')));
        }
        paths.sort_unstable();
        paths.dedup();
        paths.into_iter().map(|path| Place::reported(&tidy(Path::new(OsStr::from_bytes(path))))).collect()
    }
}
