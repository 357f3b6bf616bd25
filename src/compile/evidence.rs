//! Writing down a build's inputs once its compiler has ended, and making sure that none changed while it ran.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use super::assembly::Reads;
use super::folders::{ABSOLUTE, Base, Place};
use super::inputs::{COVERS_ASSEMBLY, Input, Kind, SECOND, UNREADABLE, World, is_absence, stamp};
use super::plan::read_file;
use super::scan::find;
use super::script::{self, as_path};
use super::wire::Writer;
use crate::platform;
use crate::sys::file::{self, Metadata};

/// How each file stood after the previous attempt. One that still stands so is unchanged, whatever the clocks say.
pub(super) type Earlier = HashMap<PathBuf, ((u64, u64), i128)>;

pub(super) struct Evidence<'a> {
    pub world: World<'a>,
    /// What lies here is ours, and is in the key already.
    scratch: &'a Path,
    started: i128,
    earlier: &'a Earlier,
    noted: HashSet<(Kind, Place)>,
    pub now: Earlier,
    pub inputs: Writer,
    /// The text of each script among the programs.
    pub scripts: Vec<Vec<u8>>,
    /// What the assembler may read, as far as the sources and arguments show before preprocessing.
    pub assembly: Reads,
    /// Whether the sources or arguments paste tokens, which can hide an `asm` statement.
    pub pastes: bool,
    /// A file that changed during the build.
    pub changed: Option<PathBuf>,
    /// Why the list cannot be whole.
    pub unknowable: OnceCell<String>,
}

impl<'a> Evidence<'a> {
    /// Call this before the compiler starts.
    pub fn begin(world: World<'a>, scratch: &'a Path, earlier: &'a Earlier) -> Self {
        let (noted, now, inputs, scripts, assembly, pastes, changed, unknowable) = Default::default();
        let started = file::timestamp_boundary();
        let mut evidence = Self {
            world,
            scratch,
            started,
            earlier,
            noted,
            now,
            inputs,
            scripts,
            assembly,
            pastes,
            changed,
            unknowable,
        };
        evidence.fact(Kind::Variable, COVERS_ASSEMBLY);
        evidence
    }

    pub fn give_up(&self, why: String) {
        let _ = self.unknowable.set(why);
    }

    /// What a path leads to. A file system that cannot say is not taken to say "nothing".
    pub fn metadata(&self, path: &Path) -> Option<Metadata> {
        let unsure = |cause: &io::Error| !is_absence(cause) && cause.kind() != io::ErrorKind::InvalidFilename;
        Metadata::of_target(path)
            .inspect_err(|cause| {
                if unsure(cause) {
                    self.give_up(format!("{}: {cause}", path.display()))
                }
            })
            .ok()
    }

    /// Whether the file, or a link or folder on the way to it, may have changed since the build began.
    fn is_disturbed(&mut self, path: &Path) -> bool {
        let steps = path.ancestors().map(|step| (step, Metadata::of(step))).filter(|(_, metadata)| {
            // Adding a name to a folder sets both of its times, and moving it sets only one.
            metadata.as_ref().is_ok_and(|metadata| !metadata.is_folder() || metadata.changed != metadata.modified)
        });
        let real = path.canonicalize().unwrap_or_default();
        let target = Metadata::of(&real).ok().filter(Metadata::is_file).map(|metadata| (real.as_path(), Ok(metadata)));
        let mut disturbed = false;
        for (step, metadata) in steps.chain(target).filter_map(|(step, metadata)| Some((step, metadata.ok()?))) {
            let rounding = if metadata.changed % SECOND == 0 { 2 * SECOND } else { 0 };
            let state = (metadata.identity, metadata.changed);
            disturbed |= match self.earlier.get(step) {
                Some(before) => *before != state,
                None => metadata.changed + rounding > self.started,
            };
            self.now.insert(step.to_owned(), state);
        }
        disturbed
    }

    /// Adds an input, and returns its file if it has one and is new to the list.
    pub fn note(&mut self, kind: Kind, place: &Place) -> Option<PathBuf> {
        let Place { base, rest: name } = place;
        if name.starts_with(self.scratch) || !self.noted.insert((kind, place.clone())) {
            return None;
        }
        let file = self.world.file(kind, *base, name);
        let installed = *base == ABSOLUTE && kind != Kind::Presence;
        let stamp = file.as_deref().filter(|_| installed).and_then(|file| stamp(&Metadata::of_target(file).ok()?));
        let value = self.world.observe(kind, *base, name, file.as_deref());
        let input = Input { kind, base: *base, name, value: &value, stamp: stamp.as_ref().map_or(&[], |stamp| stamp) };
        input.write(&mut self.inputs);
        if let Some(file) = &file {
            if kind != Kind::Presence && (value.is_empty() || value == UNREADABLE) {
                self.give_up(format!("{} cannot be read", file.display()));
            }
            if !value.is_empty() && self.is_disturbed(file) {
                self.changed.get_or_insert_with(|| file.clone());
            }
        }
        file
    }

    pub fn fact(&mut self, kind: Kind, name: impl Into<PathBuf>) -> Option<PathBuf> {
        self.note(kind, &Place::new(ABSOLUTE, name))
    }

    /// The build holds only while this folder stays where it is.
    pub fn pin(&mut self, base: Base) {
        self.note(Kind::Folder, &Place::new(base, ""));
    }

    /// For a file that is known only by its whole path: a copy of the tree must not vouch for the original's.
    pub fn pin_around(&mut self, path: &Path) {
        let folders = &self.world.plan.folders;
        folders
            .all()
            .filter(|(_, folder)| path.starts_with(folder) && *folder != "/")
            .for_each(|(base, _)| self.pin(base));
    }

    /// The request's compiler, and all that it is seen to run.
    pub fn compiler(&mut self) {
        let plan = self.world.plan;
        self.fact(Kind::Spelling, "");
        let Some(file) = self.fact(Kind::Compiler, "") else { return };
        let script = self.look_inside(&file);
        let finds_its_neighbours = |script: Vec<u8>| {
            ["$0", "${0", "BASH_SOURCE", "__file__"].iter().any(|sign| find(&script, sign.as_bytes()).is_some())
        };
        if script.is_none_or(finds_its_neighbours) {
            self.fact(Kind::Location, "");
        }
        plan.compiler.words.iter().skip(1).for_each(|word| _ = self.program(word.as_ref()));
    }

    /// Adds a program if the name leads to one. Returns its text if it is a script that is new to the list.
    pub fn program(&mut self, name: &Path) -> Option<Vec<u8>> {
        self.world.file(Kind::Program, ABSOLUTE, name)?;
        let file = self.fact(Kind::Program, name)?;
        self.look_inside(&file)
    }

    /// Adds a program's libraries; or for a script, whose text it returns, what that mentions.
    fn look_inside(&mut self, program: &Path) -> Option<Vec<u8>> {
        let start = file::File::open(program).and_then(|file| file.read(0, 2));
        let script = start.and_then(|start| (start == b"#!").then(|| read_file(program)).transpose());
        let Some(script) = script.inspect_err(|cause| self.give_up(format!("{}: {cause}", program.display()))).ok()?
        else {
            platform::dependencies(program).into_iter().for_each(|library| _ = self.fact(Kind::Library, library));
            return None;
        };
        self.script(program, &script);
        Some(script)
    }

    /// Adds the programs, variables and files of settings that a script mentions.
    fn script(&mut self, path: &Path, text: &[u8]) {
        self.native_in(text);
        self.asm_in(text);
        self.scripts.push(text.to_vec());
        script::variables(text).for_each(|name| _ = self.fact(Kind::Variable, name));
        script::words(text).for_each(|word| _ = self.program(word));
        let plan = self.world.plan;
        for file in script::settings(text, path, &plan.environment) {
            let Ok(place) = file.map(|file| Place::reported(&file)).inspect_err(|spelling| {
                self.give_up(format!("{} reads settings from {spelling}, which only it can find", path.display()));
            }) else {
                continue;
            };
            let kind = if self.metadata(&plan.folders.path(&place)).is_some() { Kind::File } else { Kind::Presence };
            if let Some(settings) = self.note(kind, &place).and_then(|file| read_file(&file).ok()) {
                self.script(path, &settings);
            }
        }
    }

    pub fn native_in(&mut self, text: &[u8]) {
        if find(text, b"=native").is_some() {
            self.fact(Kind::Processor, "");
        }
    }

    /// An option may define a macro that is an `asm` statement.
    fn asm_in(&mut self, text: &[u8]) {
        let mut words = text.split(|byte| !byte.is_ascii_alphanumeric());
        self.assembly.indirect |= words.any(|word| word == b"asm");
        self.pastes |= find(text, b"##").is_some();
    }

    /// The files that a script mentions.
    pub fn named_in_script(&mut self, script: &[u8]) {
        script::words(script).filter(|word| word.is_absolute()).for_each(|word| self.named(word));
    }

    /// The files that an argument may name: response files, linker scripts, archives, plug-ins.
    pub fn named_in(&mut self, argument: &[u8]) {
        self.options_in(argument);
        let pieces = argument.split(|byte| b"=,@".contains(byte));
        let whole = [argument, argument.strip_prefix(b"-T").unwrap_or_default()];
        pieces.chain(whole).filter(|piece| !piece.is_empty()).for_each(|piece| self.named(as_path(piece)));
        let Some(response) = argument.strip_prefix(b"@").map(as_path) else { return };
        self.options_in(&read_file(&self.world.plan.folders.root().join(response)).unwrap_or_default());
    }

    /// Options after which a dependency file does not tell all.
    fn options_in(&mut self, text: &[u8]) {
        const OPAQUE: &str = "-include-pch -fmodule -fcxx-modules -fprofile-use -fprofile-instr-use -fauto-profile \
            -fbranch-probabilities -ivfsoverlay -trigraphs __TIME__ __DATE__ __TIMESTAMP__ __has_include";
        self.asm_in(text);
        self.native_in(text);
        if let Some(option) = OPAQUE.split(' ').find(|option| find(text, option.as_bytes()).is_some()) {
            self.give_up(format!("its arguments have {option}"));
        }
    }

    fn named(&mut self, name: &Path) {
        let place = Place::reported(name);
        let path = self.world.plan.folders.path(&place);
        // One that changed during the last attempt and again during this one is the compiler's own output.
        if self.metadata(&path).is_some_and(|metadata| metadata.is_file())
            && !(self.earlier.contains_key(&path) && self.is_disturbed(&path))
        {
            self.note(Kind::File, &place);
        }
    }
}
