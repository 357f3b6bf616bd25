//! Parsing what gcc and clang print under `-v`, and separating it from their diagnostics.
//!
//! One run of the compiler thus reveals its passes and search lists, even through a wrapper.

use std::path::PathBuf;

use crate::compile::bytes::{as_path, find};

/// The starts of the lines that only `-v` prints.
const VERBOSE_PREFIXES: &str = "Using built-in specs|Reading specs|COLLECT_|OFFLOAD_|COMPILER_PATH=|LIBRARY_PATH=|Target: |\
    Configured with: |Thread model: |Supported LTO|GNU C|GNU assembler|GNU GIMPLE|\tcompiled by|GGC heuristics|\
    Compiler executable checksum|InstalledDir: |Found candidate|Selected GCC|Candidate multilib|Selected multilib|\
    Found CUDA|Found HIP|System configuration file|User configuration file|Build config: | (in-process)|clang -cc1 version|\
    \x20 as it is a non-system|warning: GMP header|warning: MPFR header|warning: MPC header";

#[derive(Debug, Default)]
pub(in crate::compile) struct Verbose<'a> {
    pub version: String,
    pub quoted: Vec<PathBuf>,
    pub angled: Vec<PathBuf>,
    pub nonexistent: Vec<PathBuf>,
    pub duplicates: Vec<PathBuf>,
    /// How many sources were preprocessed.
    pub searches: usize,
    /// The command line of each pass, and the name of each driver.
    pub commands: Vec<&'a [u8]>,
    /// Where gcc looks for its linker before `PATH`.
    pub program_folders: Vec<PathBuf>,
    /// Files of default options.
    pub configuration: Vec<PathBuf>,
    pub diagnostics: Vec<u8>,
}

fn path(bytes: &[u8]) -> PathBuf {
    as_path(bytes).to_owned()
}

impl<'a> Verbose<'a> {
    /// `scratch` is the name of the build's folder, which every pass's command line mentions.
    pub fn parse(errors: &'a [u8], scratch: &[u8]) -> Self {
        let mut reported = Self::default();
        let mut list = None;
        for line in errors.split(|&byte| byte == b'\n') {
            let after = |start: &str| line.strip_prefix(start.as_bytes());
            let in_quotes = |start| Some(path(after(start)?.strip_suffix(b"\"")?));
            let is_indented = line.first() == Some(&b' ') && line.get(1) != Some(&b' ');
            if after("#include \"...\" search starts").is_some() {
                list = Some(&mut reported.quoted);
            } else if after("#include <...> search starts").is_some() {
                list = Some(&mut reported.angled);
            } else if line == b"End of search list." {
                (list, reported.searches) = (None, reported.searches + 1);
            } else if let Some((list, folder)) = list.as_mut().zip(after(" ")) {
                list.push(path(folder));
            } else if let Some(folder) = in_quotes("ignoring nonexistent directory \"") {
                reported.nonexistent.push(folder);
            } else if let Some(folder) = in_quotes("ignoring duplicate directory \"") {
                reported.duplicates.push(folder);
            } else if let Some(file) = after("Configuration file: ").or(after("Reading specs from ")) {
                reported.configuration.push(path(file));
            } else if let Some(command) =
                after("COLLECT_GCC=").or(after(" ").filter(|_| is_indented && find(line, scratch).is_some()))
            {
                reported.commands.push(command);
            } else if let Some(folders) = after("COMPILER_PATH=") {
                reported.program_folders = folders.split(|&byte| byte == b':').map(path).collect();
            } else if after("gcc version ").is_some()
                || reported.version.is_empty() && find(line, b"clang version ").is_some()
            {
                reported.version = String::from_utf8_lossy(line.trim_ascii()).into_owned();
            } else if !line.is_empty() && !VERBOSE_PREFIXES.split('|').any(|start| line.starts_with(start.as_bytes())) {
                reported.diagnostics.extend([line, b"\n"].concat());
            }
        }
        reported
    }
}

/// Each prefix of a command line that may be its program. clang quotes it; gcc leaves a path's spaces bare.
pub(in crate::compile) fn first_words(command: &[u8]) -> Vec<PathBuf> {
    match command.strip_prefix(b"\"") {
        Some(rest) => vec![path(&rest[..find(rest, b"\" ").unwrap_or(rest.len())])],
        None => {
            let ends = (0..=command.len()).filter(|&end| command.get(end).is_none_or(|&byte| byte == b' '));
            ends.take(8).map(|end| path(&command[..end])).collect()
        }
    }
}
