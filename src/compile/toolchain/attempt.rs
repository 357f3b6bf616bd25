//! One attempt at a build: its temporary files, its time limit, the commands that it runs and their failures.

use std::ffi::OsString;
use std::fmt::Display;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::compile::bytes::read_file;
use crate::compile::context::BuildContext;
use crate::compile::dependencies::assembly;
use crate::compile::dependencies::includes::Search;
use crate::compile::dependencies::options::{HEADER_FOLDERS, Options};
use crate::compile::dependencies::tracker::{DependencyTracker, FileStamps};
use crate::compile::folders::{self, ABSOLUTE, Argument, ROOT, RelocatablePath, SOURCE};
use crate::compile::inputs::InputKind;
use crate::compile::parse::assembly::Reads;
use crate::compile::parse::depfile;
use crate::compile::parse::source::scan;
use crate::compile::resolved::ResolvedRequest;
use crate::error::{Error, Result, bail, error};
use crate::sys::Deadline;
use crate::sys::process::{Command, Exit, Finished};
use crate::sys::scratch::Scratch;

/// A message keeps this much of the start of the diagnostics, and as much of their end.
const SHOWN_BYTES: usize = 32 << 10;

pub(in crate::compile) struct BuildAttempt<'a> {
    pub resolved: &'a ResolvedRequest,
    pub target: &'a str,
    pub scratch: &'a Scratch,
    pub tracker: DependencyTracker<'a>,
    pub deadline: Deadline,
    /// The commands that have been run, for the log.
    pub commands: Vec<String>,
}

/// A compiler's output, shortened and made valid text for a message.
pub(super) fn abridged(output: &[u8]) -> String {
    let text = |bytes| String::from_utf8_lossy(bytes).replace('\0', "?");
    match output.trim_ascii_end() {
        whole if whole.len() <= 2 * SHOWN_BYTES => text(whole),
        long => format!("{}\n[...]\n{}", text(&long[..SHOWN_BYTES]), text(&long[long.len() - SHOWN_BYTES..])),
    }
}

pub(super) fn written<T>(result: io::Result<T>) -> Result<T> {
    result.map_err(|cause| Error::io("cannot write a file for the compiler under TMPDIR", &cause))
}

impl<'a> BuildAttempt<'a> {
    pub fn new(
        context: BuildContext<'a>,
        target: &'a str,
        scratch: &'a Scratch,
        previous_stamps: &'a FileStamps,
    ) -> Self {
        let tracker = DependencyTracker::begin(context, scratch.path(), previous_stamps);
        Self {
            resolved: context.resolved,
            target,
            scratch,
            tracker,
            deadline: Deadline::after(context.resolved.limit),
            commands: Vec::new(),
        }
    }

    pub(super) fn compiler(&self) -> Result<&'a Path> {
        let advice = "install it, or use the prebuilt mode with a warm cache";
        self.resolved.compiler.file.as_deref().map_err(|why| error!(Compile, "{why}; {advice}"))
    }

    /// Puts text in a folder of its own, under the source's name.
    pub(super) fn write_source(&self, text: &[u8]) -> Result<RelocatablePath> {
        Ok(RelocatablePath::new(
            ABSOLUTE,
            written(self.scratch.write(Path::new("source").join(&self.resolved.name), text))?,
        ))
    }

    /// The source as a file.
    pub(super) fn source(&self) -> Result<RelocatablePath> {
        match (&self.resolved.path, &self.resolved.text) {
            (None, Some(text)) => self.write_source(text),
            _ => Ok(RelocatablePath::new(SOURCE, &self.resolved.name)),
        }
    }

    /// The folder of the in-memory headers, if there are any.
    pub(super) fn headers(&self) -> Result<Option<PathBuf>> {
        let headers = &self.resolved.request.headers;
        written(
            headers
                .iter()
                .try_for_each(|(name, text)| self.scratch.write(Path::new("include").join(name), text).map(drop)),
        )?;
        Ok((!headers.is_empty()).then(|| self.scratch.path().join("include")))
    }

    pub(super) fn arguments(&self) -> Vec<OsString> {
        folders::render(&self.resolved.arguments, |location| self.resolved.folders.path(location).into())
    }

    pub(super) fn output(&self) -> PathBuf {
        self.scratch.path().join("module")
    }

    pub(super) fn depfile(&self) -> PathBuf {
        self.scratch.path().join("module.d")
    }

    /// The files that the compiler says it read.
    pub(super) fn dependencies(&mut self) -> Option<Vec<PathBuf>> {
        let files = read_file(&self.depfile()).ok().and_then(|text| depfile::parse(&text));
        if files.is_none() {
            self.tracker.mark_uncacheable("the compiler wrote no dependency file".to_owned());
        }
        files
    }

    /// The first word is the name that `program` was found by.
    pub(super) fn command(&self, program: &Path, words: Vec<OsString>) -> Command {
        let mut environment = self.resolved.environment.variables.clone();
        // A compiler that is killed then leaves nothing behind.
        environment.push(("TMPDIR".into(), self.scratch.path().into()));
        Command {
            program: program.to_owned(),
            words,
            environment,
            folder: Some(self.resolved.folders.root().to_owned()),
        }
    }

    /// Runs a command, and fails with what `diagnostics` makes of its output if it does.
    pub(super) fn run(&mut self, command: &Command, diagnostics: impl Fn(&Finished) -> Vec<u8>) -> Result<Finished> {
        self.commands.push(command.to_string());
        let root = self.resolved.folders.root();
        let finished =
            command.run(self.deadline).map_err(|cause| error!(Compile, "cannot run {command} in {root:?}: {cause}"))?;
        match finished.exit {
            // Where the host ignores SIGCHLD the code may be lost, and then only the output can tell.
            Some(Exit::Code(0) | Exit::Unknown) => Ok(finished),
            Some(exit) => Err(failure(exit, command, &diagnostics(&finished))),
            None => Err(failure(format_args!("{} and was killed", self.too_slow()), command, &diagnostics(&finished))),
        }
    }

    pub(super) fn too_slow(&self) -> String {
        format!(
            "passed its limit of {} ms (limit_ms, STOKER_COMPILE_LIMIT_MS)",
            self.resolved.limit.unwrap_or_default().as_millis()
        )
    }

    /// Reads the output file of a command that succeeded.
    pub(super) fn collect(&self, command: &Command, finished: &Finished, diagnostics: &[u8]) -> Result<Vec<u8>> {
        let exit = finished.exit.unwrap_or(Exit::Unknown);
        match read_file(&self.output()) {
            Ok(image) if !image.is_empty() => Ok(image),
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                bail!(Compile, "cannot read the output of {command}: {cause}")
            }
            _ => Err(failure(format_args!("{exit} and wrote no output"), command, diagnostics)),
        }
    }

    /// Where [`Self::track_assembly`]'s command must write.
    pub(super) fn preprocessed(&self) -> PathBuf {
        self.scratch.path().join("preprocessed")
    }

    /// Records the files that the assembler read, after the headers have been traced.
    ///
    /// `preprocess` is the build's command but for its output. It runs only if the source shows signs of such files,
    /// and for a compiler that is not known to be `c_like`, only if the signs are strong.
    pub(super) fn track_assembly(&mut self, mut preprocess: Command, c_like: bool, search: &Search, options: &Options) {
        let (resolved, extension) = (self.resolved, Path::new(&self.resolved.name).extension().unwrap_or_default());
        let is_assembly = extension.eq_ignore_ascii_case("s") || extension == "sx" || options.name_assembly();
        let signs = &self.tracker.assembly;
        let is_needed = signs.is_likely() || c_like && (is_assembly || signs.is_possible() || self.tracker.pastes);
        if !is_needed || self.tracker.uncacheable.get().is_some() {
            return;
        }
        let mut reads = Reads::default();
        preprocess.words.extend(["-E", "-w"].map(Into::into));
        match self.run(&preprocess, printed).ok().and_then(|_| read_file(&self.preprocessed()).ok()) {
            Some(text) if is_assembly => reads.add_assembly(&text),
            Some(text) => reads.merge(scan(&text).assembly),
            // Plain assembly is not preprocessed, so it gives no output.
            None if extension == "s" => {}
            None => self
                .tracker
                .mark_uncacheable("its assembly may read a file, and its compiler does not take -E".to_owned()),
        }
        resolved.text.iter().filter(|_| extension == "s").for_each(|text| reads.add_assembly(text));
        let mut folders = vec![RelocatablePath::new(ROOT, ""), RelocatablePath::new(SOURCE, "")];
        folders.extend(search.quoted.iter().chain(&search.angled).cloned());
        let mut others = options.paths(&HEADER_FOLDERS);
        others
            .retain(|other| folders.iter().all(|folder| resolved.folders.path(folder) != resolved.folders.path(other)));
        assembly::track(reads, &mut self.tracker, &[folders, others].concat());
        if self.tracker.context.changes(&self.tracker.inputs.0).next().is_some() {
            self.tracker.changed.get_or_insert_with(|| resolved.label().into());
        }
    }

    /// Records the compiler, the variables that affect it, and the files that its arguments name.
    pub(super) fn track_compiler(&mut self) {
        self.tracker.add_compiler();
        self.track_arguments();
    }

    pub(super) fn track_arguments(&mut self) {
        self.resolved
            .environment
            .tracked
            .iter()
            .for_each(|name| _ = self.tracker.add_absolute(InputKind::Variable, name));
        let plain = self
            .resolved
            .arguments
            .iter()
            .filter_map(|word| if let Argument::Plain(text) = word { Some(text) } else { None });
        plain.chain(&self.resolved.compiler.words[1..]).for_each(|word| self.tracker.add_files_in(word.as_bytes()));
    }
}

pub(super) fn failure(how: impl Display, command: &Command, diagnostics: &[u8]) -> Error {
    error!(Compile, "the compiler {how}\ncommand: {command}\n{}", abridged(diagnostics))
}

/// All that a command printed.
pub(super) fn printed(finished: &Finished) -> Vec<u8> {
    [&finished.errors[..], &finished.output].concat()
}
