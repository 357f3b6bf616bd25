//! Recording a build's inputs after its compiler has ended, and checking that none of them changed while it ran.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use crate::compile::bytes::{as_path, find, read_file};
use crate::compile::context::BuildContext;
use crate::compile::encoding::Writer;
use crate::compile::folders::{ABSOLUTE, Base, RelocatablePath};
use crate::compile::inputs::{COVERS_ASSEMBLY, Input, InputKind, SECOND, UNREADABLE, is_absence, stamp};
use crate::compile::parse::assembly::Reads;
use crate::compile::parse::script;
use crate::platform;
use crate::sys::file::{self, Metadata};

/// Each file's identity and ctime after an attempt. The next attempt compares them, so it need not trust any clock.
pub(in crate::compile) type FileStamps = HashMap<PathBuf, ((u64, u64), i128)>;

pub(in crate::compile) struct DependencyTracker<'a> {
    pub context: BuildContext<'a>,
    /// Files in this folder are Stoker's own, and their contents are in the key already.
    scratch: &'a Path,
    started: i128,
    previous_stamps: &'a FileStamps,
    added: HashSet<(InputKind, RelocatablePath)>,
    pub current: FileStamps,
    pub inputs: Writer,
    /// The text of each script among the programs.
    pub scripts: Vec<Vec<u8>>,
    /// What the assembler may read, as far as the sources and arguments show before preprocessing.
    pub assembly: Reads,
    /// Whether the sources or arguments paste tokens, which can hide an `asm` statement.
    pub pastes: bool,
    /// A file that changed during the build.
    pub changed: Option<PathBuf>,
    /// Why some input cannot be known, in which case the build is not cached.
    pub uncacheable: OnceCell<String>,
}

impl<'a> DependencyTracker<'a> {
    /// Call this before the compiler starts.
    pub fn begin(context: BuildContext<'a>, scratch: &'a Path, previous_stamps: &'a FileStamps) -> Self {
        let (added, current, inputs, scripts, assembly, pastes, changed, uncacheable) = Default::default();
        let started = file::timestamp_boundary();
        let mut tracker = Self {
            context,
            scratch,
            started,
            previous_stamps,
            added,
            current,
            inputs,
            scripts,
            assembly,
            pastes,
            changed,
            uncacheable,
        };
        tracker.add_absolute(InputKind::Variable, COVERS_ASSEMBLY);
        tracker
    }

    pub fn mark_uncacheable(&self, why: String) {
        let _ = self.uncacheable.set(why);
    }

    /// The metadata of a path's target, or `None` if it is absent. Any other error makes the build uncacheable.
    pub fn metadata(&self, path: &Path) -> Option<Metadata> {
        let is_unexpected = |cause: &io::Error| !is_absence(cause) && cause.kind() != io::ErrorKind::InvalidFilename;
        Metadata::of_target(path)
            .inspect_err(|cause| {
                if is_unexpected(cause) {
                    self.mark_uncacheable(format!("{}: {cause}", path.display()))
                }
            })
            .ok()
    }

    /// Whether the file, or a link or folder on the way to it, may have changed since the build began.
    fn changed_during_build(&mut self, path: &Path) -> bool {
        let steps = path.ancestors().map(|step| (step, Metadata::of(step))).filter(|(_, metadata)| {
            // Adding a name to a folder sets both of its times, and moving it sets only one.
            metadata.as_ref().is_ok_and(|metadata| !metadata.is_folder() || metadata.changed != metadata.modified)
        });
        let real = path.canonicalize().unwrap_or_default();
        let target = Metadata::of(&real).ok().filter(Metadata::is_file).map(|metadata| (real.as_path(), Ok(metadata)));
        let mut changed = false;
        for (step, metadata) in steps.chain(target).filter_map(|(step, metadata)| Some((step, metadata.ok()?))) {
            let rounding = if metadata.changed % SECOND == 0 { 2 * SECOND } else { 0 };
            let state = (metadata.identity, metadata.changed);
            changed |= match self.previous_stamps.get(step) {
                Some(before) => *before != state,
                None => metadata.changed + rounding > self.started,
            };
            self.current.insert(step.to_owned(), state);
        }
        changed
    }

    /// Adds an input, and returns its file if it has one and is new to the list.
    pub fn add(&mut self, kind: InputKind, location: &RelocatablePath) -> Option<PathBuf> {
        let RelocatablePath { base, rest: name } = location;
        if name.starts_with(self.scratch) || !self.added.insert((kind, location.clone())) {
            return None;
        }
        let file = self.context.file(kind, *base, name);
        let installed = *base == ABSOLUTE && kind != InputKind::Presence;
        let stamp = file.as_deref().filter(|_| installed).and_then(|file| stamp(&Metadata::of_target(file).ok()?));
        let value = self.context.observe(kind, *base, name, file.as_deref());
        let input = Input { kind, base: *base, name, value: &value, stamp: stamp.as_ref().map_or(&[], |stamp| stamp) };
        input.write(&mut self.inputs);
        if let Some(file) = &file {
            if kind != InputKind::Presence && (value.is_empty() || value == UNREADABLE) {
                self.mark_uncacheable(format!("{} cannot be read", file.display()));
            }
            if !value.is_empty() && self.changed_during_build(file) {
                self.changed.get_or_insert_with(|| file.clone());
            }
        }
        file
    }

    /// Adds an input that does not depend on any numbered folder.
    pub fn add_absolute(&mut self, kind: InputKind, name: impl Into<PathBuf>) -> Option<PathBuf> {
        self.add(kind, &RelocatablePath::new(ABSOLUTE, name))
    }

    /// Makes the build depend on this folder's absolute path.
    pub fn pin(&mut self, base: Base) {
        self.add(InputKind::Folder, &RelocatablePath::new(base, ""));
    }

    /// Pins each numbered folder that contains `path`. Otherwise a copy of the tree would check the original's file.
    pub fn pin_around(&mut self, path: &Path) {
        let folders = &self.context.resolved.folders;
        folders
            .all()
            .filter(|(_, folder)| path.starts_with(folder) && *folder != "/")
            .for_each(|(base, _)| self.pin(base));
    }

    /// Adds the request's compiler, with the programs and libraries that it uses.
    pub fn add_compiler(&mut self) {
        let resolved = self.context.resolved;
        self.add_absolute(InputKind::Spelling, "");
        let Some(file) = self.add_absolute(InputKind::Compiler, "") else { return };
        let script = self.add_used_by(&file);
        let uses_own_path = |script: Vec<u8>| {
            ["$0", "${0", "BASH_SOURCE", "__file__"].iter().any(|sign| find(&script, sign.as_bytes()).is_some())
        };
        if script.is_none_or(uses_own_path) {
            self.add_absolute(InputKind::CompilerPath, "");
        }
        resolved.compiler.words.iter().skip(1).for_each(|word| _ = self.add_program(word.as_ref()));
    }

    /// Adds a program if the name leads to one. Returns its text if it is a script that is new to the list.
    pub fn add_program(&mut self, name: &Path) -> Option<Vec<u8>> {
        self.context.file(InputKind::Program, ABSOLUTE, name)?;
        let file = self.add_absolute(InputKind::Program, name)?;
        self.add_used_by(&file)
    }

    /// Adds a program's shared libraries. If it is a script, adds what it mentions instead, and returns its text.
    fn add_used_by(&mut self, program: &Path) -> Option<Vec<u8>> {
        let start = file::File::open(program).and_then(|file| file.read(0, 2));
        let script = start.and_then(|start| (start == b"#!").then(|| read_file(program)).transpose());
        let Some(script) =
            script.inspect_err(|cause| self.mark_uncacheable(format!("{}: {cause}", program.display()))).ok()?
        else {
            platform::dependencies(program)
                .into_iter()
                .for_each(|library| _ = self.add_absolute(InputKind::Library, library));
            return None;
        };
        self.add_script(program, &script);
        Some(script)
    }

    /// Adds the programs, variables and files of settings that a script mentions.
    fn add_script(&mut self, path: &Path, text: &[u8]) {
        self.check_for_native(text);
        self.check_for_asm(text);
        self.scripts.push(text.to_vec());
        script::variables(text).for_each(|name| _ = self.add_absolute(InputKind::Variable, name));
        script::words(text).for_each(|word| _ = self.add_program(word));
        let resolved = self.context.resolved;
        for file in script::settings(text, path, &resolved.environment) {
            let Ok(location) = file.map(|file| RelocatablePath::reported(&file)).inspect_err(|spelling| {
                self.mark_uncacheable(format!(
                    "{} reads settings from {spelling}, which only it can find",
                    path.display()
                ));
            }) else {
                continue;
            };
            let kind = if self.metadata(&resolved.folders.path(&location)).is_some() {
                InputKind::File
            } else {
                InputKind::Presence
            };
            if let Some(settings) = self.add(kind, &location).and_then(|file| read_file(&file).ok()) {
                self.add_script(path, &settings);
            }
        }
    }

    /// Adds the processor if `text` has an option such as `-march=native`.
    pub fn check_for_native(&mut self, text: &[u8]) {
        if find(text, b"=native").is_some() {
            self.add_absolute(InputKind::Processor, "");
        }
    }

    /// An option may define a macro that is an `asm` statement.
    fn check_for_asm(&mut self, text: &[u8]) {
        let mut words = text.split(|byte| !byte.is_ascii_alphanumeric());
        self.assembly.indirect |= words.any(|word| word == b"asm");
        self.pastes |= find(text, b"##").is_some();
    }

    /// Adds the files that a script mentions.
    pub fn add_files_in_script(&mut self, script: &[u8]) {
        script::words(script).filter(|word| word.is_absolute()).for_each(|word| self.add_named_file(word));
    }

    /// Adds the files that an argument may name: response files, linker scripts, archives, plug-ins.
    pub fn add_files_in(&mut self, argument: &[u8]) {
        self.check_options(argument);
        let pieces = argument.split(|byte| b"=,@".contains(byte));
        let whole = [argument, argument.strip_prefix(b"-T").unwrap_or_default()];
        pieces.chain(whole).filter(|piece| !piece.is_empty()).for_each(|piece| self.add_named_file(as_path(piece)));
        let Some(response) = argument.strip_prefix(b"@").map(as_path) else { return };
        self.check_options(&read_file(&self.context.resolved.folders.root().join(response)).unwrap_or_default());
    }

    /// Looks for options that bring in inputs which a dependency file does not list.
    fn check_options(&mut self, text: &[u8]) {
        const OPAQUE: &str = "-include-pch -fmodule -fcxx-modules -fprofile-use -fprofile-instr-use -fauto-profile \
            -fbranch-probabilities -ivfsoverlay -trigraphs __TIME__ __DATE__ __TIMESTAMP__ __has_include";
        self.check_for_asm(text);
        self.check_for_native(text);
        if let Some(option) = OPAQUE.split(' ').find(|option| find(text, option.as_bytes()).is_some()) {
            self.mark_uncacheable(format!("its arguments have {option}"));
        }
    }

    fn add_named_file(&mut self, name: &Path) {
        let location = RelocatablePath::reported(name);
        let path = self.context.resolved.folders.path(&location);
        // One that changed during the last attempt and again during this one is the compiler's own output.
        if self.metadata(&path).is_some_and(|metadata| metadata.is_file())
            && !(self.previous_stamps.contains_key(&path) && self.changed_during_build(&path))
        {
            self.add(InputKind::File, &location);
        }
    }
}
