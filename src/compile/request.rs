//! What a caller asks for.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use crate::device::DeviceName;
use crate::error::{Result, bail};
use crate::sys::{Timeout, fallible};

/// The code to compile.
#[derive(Clone, Debug)]
pub enum Source {
    /// A file. A relative path starts from the request's root.
    File(PathBuf),
    /// Text, with a file name whose extension gives its language.
    Text {
        /// The code.
        text: Vec<u8>,
        /// `None` is `source.c`, or `source.cpp` for a compiler with `++` in its name.
        name: Option<String>,
    },
}

/// A source, and how to compile it. `docs/reference/compile.md` has the meaning of each field.
#[derive(Clone, Debug)]
pub struct Request {
    /// The code.
    pub source: Source,
    /// The host's compiler, in place of `CC`.
    pub compiler: Option<OsString>,
    /// The compiler's arguments.
    pub args: Vec<OsString>,
    /// `None` is the CPU.
    pub device: Option<DeviceName>,
    /// Where relative paths start, in place of `STOKER_COMPILE_ROOT` and the working directory.
    pub root: Option<PathBuf>,
    /// The names and texts of headers that exist only in memory.
    pub headers: Vec<(PathBuf, Vec<u8>)>,
    /// Templates for NVRTC to instantiate.
    pub name_expressions: Vec<String>,
    /// Targets, separated by commas, in place of the device's.
    pub target: Option<String>,
    /// Stands in for `target` if the device is absent.
    pub fallback_target: Option<String>,
    /// An external compiler's command line, with placeholders.
    pub command: Vec<OsString>,
    /// Prints the version of `command`.
    pub version_command: Vec<OsString>,
    /// `NAME=VALUE` or `NAME`, for each variable that matters.
    pub environment: Vec<OsString>,
    /// How long the compiler may run, in place of `STOKER_COMPILE_LIMIT_MS`.
    pub limit: Option<Timeout>,
    /// Never build.
    pub prebuilt: bool,
    /// An absent device is an error.
    pub hardware_only: bool,
    /// Load nothing until a symbol is asked for.
    pub load_later: bool,
}

fn stays_inside(name: &Path) -> bool {
    name.file_name().is_some() && name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

impl Request {
    /// For the CPU, with every default.
    pub fn new(source: Source) -> Self {
        Self {
            source,
            compiler: None,
            args: Vec::new(),
            device: None,
            root: None,
            headers: Vec::new(),
            name_expressions: Vec::new(),
            target: None,
            fallback_target: None,
            command: Vec::new(),
            version_command: Vec::new(),
            environment: Vec::new(),
            limit: None,
            prebuilt: false,
            hardware_only: false,
            load_later: false,
        }
    }

    /// As `clone`, but gives an error if there is no memory for the texts.
    pub(crate) fn try_clone(&self) -> Result<Self> {
        let source = match &self.source {
            Source::File(path) => Source::File(path.clone()),
            Source::Text { text, name } => Source::Text { text: fallible::copy_of(text)?, name: name.clone() },
        };
        let headers = self.headers.iter().map(|(name, text)| Ok((name.clone(), fallible::copy_of(text)?)));
        Ok(Self {
            source,
            headers: headers.collect::<Result<_>>()?,
            compiler: self.compiler.clone(),
            args: self.args.clone(),
            device: self.device.clone(),
            root: self.root.clone(),
            name_expressions: self.name_expressions.clone(),
            target: self.target.clone(),
            fallback_target: self.fallback_target.clone(),
            command: self.command.clone(),
            version_command: self.version_command.clone(),
            environment: self.environment.clone(),
            ..*self
        })
    }

    /// Refuses a request that would be invalid on every machine.
    pub(super) fn check(&self) -> Result<()> {
        match &self.source {
            Source::File(path) if path.file_name().is_none() => bail!(Argument, "path {path:?} does not name a file"),
            Source::Text { name: Some(name), .. } if name.contains('/') || !stays_inside(name.as_ref()) => {
                bail!(Argument, "name is {name:?}; give a file name without folders, such as \"kernel.cpp\"")
            }
            _ => {}
        }
        let mut names = HashSet::new();
        for (name, _) in &self.headers {
            if !stays_inside(name) {
                bail!(Argument, "the header {name:?} needs a relative name without \"..\"");
            }
            if !names.insert(name) {
                bail!(Argument, "there are two headers called {name:?}");
            }
        }
        if let Some(entry) =
            self.environment.iter().find(|entry| entry.as_encoded_bytes().first().is_none_or(|&c| c == b'='))
        {
            bail!(Argument, "environment has {entry:?}; write NAME=VALUE or NAME");
        }
        if self.command.is_empty() {
            if !self.version_command.is_empty() {
                bail!(Argument, "version_command is for an external compiler, but there is no command");
            }
        } else if self.compiler.is_some() {
            bail!(Argument, "give either compiler or command, not both");
        } else if let Some(missing) = ["{source}", "{output}"].into_iter().find(|word| !self.mentions(word)) {
            bail!(Argument, "command has no {missing}");
        }
        Ok(())
    }

    /// Whether the external command has this placeholder.
    pub(super) fn mentions(&self, placeholder: &str) -> bool {
        self.command.iter().chain(&self.args).any(|word| word.to_string_lossy().contains(placeholder))
    }
}
