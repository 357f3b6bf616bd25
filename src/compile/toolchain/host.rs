//! The host's C or C++ compiler: gcc, clang, or a wrapper around one.

use std::env::consts::ARCH;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value as Json, json};

use super::site::{abridged, failure, printed};
use super::verbose::{self, Verbose};
use super::{Compiler, Site, Toolchain};
use crate::compile::environment::Environment;
use crate::compile::folders::{Place, Role, SOURCE, Word, tidy, with_role};
use crate::compile::includes::{self, Search};
use crate::compile::inputs::Kind;
use crate::compile::options::{LIBRARY_FOLDERS, Options};
use crate::compile::plan::Plan;
use crate::compile::record::Build;
use crate::compile::scan::find;
use crate::compile::{Request, Source, target};
use crate::error::{Result, bail};
use crate::sys::file::Metadata;
use crate::sys::process::{Command, Finished};
use crate::sys::{Deadline, loader, memory_library};

struct Host {
    /// Whether the compiler's name says that it is for C++.
    for_cpp: bool,
    /// Whether the source's name or the arguments say that it is C++.
    is_cpp: bool,
}

/// `CC` may be a program with arguments, such as `ccache gcc`, or a path with spaces.
fn named(name: &OsStr, environment: &Environment, root: &Path) -> Compiler {
    let whole = Compiler::program(vec![name.to_owned()], environment, root);
    let words = name.as_bytes().split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let words: Vec<OsString> = words.map(|word| OsStr::from_bytes(word).to_owned()).collect();
    let split = (whole.file.is_err() && words.len() > 1).then(|| Compiler::program(words, environment, root));
    split.filter(|split| split.file.is_ok()).unwrap_or(whole)
}

pub(super) fn choose(request: &Request, environment: &Environment, root: &Path) -> (Box<dyn Toolchain>, Compiler) {
    let name = match &request.source {
        Source::File(path) => Some(path.as_path()),
        Source::Text { name, .. } => name.as_deref().map(Path::new),
    };
    let extension = name.and_then(Path::extension).and_then(OsStr::to_str);
    let is_cpp = matches!(extension, Some("cc" | "cp" | "cpp" | "cxx" | "c++" | "C" | "CPP"))
        || request.args.iter().any(|word| word == "c++" || word == "-xc++");
    let variable = |name| environment.get(name).filter(|value| !value.as_bytes().trim_ascii().is_empty());
    let chosen = request.compiler.as_deref().or(variable("CXX").filter(|_| is_cpp)).or(variable("CC"));
    let compiler = named(chosen.unwrap_or(if is_cpp { "c++" } else { "cc" }.as_ref()), environment, root);
    (Box::new(Host { for_cpp: compiler.spelling().contains("++"), is_cpp }), compiler)
}

/// The host's compilers that can be found, each with what it says of its version.
pub(in crate::compile) fn installed(environment: &Environment) -> Vec<Json> {
    let describe = |name: &OsStr| {
        let Compiler { mut words, file } = named(name, environment, Path::new(""));
        words.push("--version".into());
        let command = Command { program: file.ok()?, words, environment: environment.variables.clone(), folder: None };
        let said = command.run(Deadline::after(Duration::from_secs(10))).map(|finished| printed(&finished));
        let version = String::from_utf8_lossy(&said.unwrap_or_default()).lines().next().map(str::to_owned);
        Some(json!({"name": name.to_string_lossy(), "path": command.program.to_string_lossy(), "version": version}))
    };
    let usual = ["cc", "c++", "gcc", "clang", "nvcc", "hipcc"].map(OsStr::new);
    ["CC", "CXX"].into_iter().filter_map(|name| environment.get(name)).chain(usual).filter_map(describe).collect()
}

fn joined(option: &str, path: &Path, end: &str) -> OsString {
    OsString::from_iter([option.as_ref(), path.as_os_str(), end.as_ref()])
}

/// The files that `-Wl,-t` lists, and the lines that are something else.
fn linked(root: &Path, scratch: &Path, finished: &Finished) -> (Vec<PathBuf>, Vec<u8>) {
    let (mut files, mut others) = (Vec::new(), Vec::new());
    for line in finished.output.split(|&byte| byte == b'\n').filter(|line| !line.is_empty()) {
        // Linkers also write `archive(member)`, `(archive)member` and `-lname (path)`.
        let forms = [line].into_iter().chain(line.split(|byte| b"()".contains(byte)).take(3)).map(verbose::path);
        let is_ours = |path: &PathBuf| path.starts_with(scratch);
        let exists = |path: &PathBuf| Metadata::of_target(&root.join(path)).is_ok_and(|metadata| metadata.is_file());
        match forms.into_iter().find(|path| is_ours(path) || exists(path)) {
            Some(path) => files.push(path),
            None => others.extend([line, b"\n"].concat()),
        }
    }
    (files, others)
}

impl Host {
    fn command(site: &Site<'_>, own: impl IntoIterator<Item = OsString>) -> Result<Command> {
        let mut words = site.plan.compiler.words.clone();
        words.extend(own);
        words.extend((site.target != ARCH).then(|| format!("-march={}", site.target).into()));
        let mut command = site.command(site.compiler()?, words);
        command.environment.push(("LC_ALL".into(), "C".into()));
        Ok(command)
    }

    fn arguments(&self, site: &mut Site<'_>, source: &Place) -> Result<Vec<OsString>> {
        let (plan, mut given) = (site.plan, site.arguments());
        let mut words: Vec<OsString> = ["-O2", "-shared", "-fPIC", "-Wl,-Bsymbolic-functions"].map(Into::into).into();
        // `__FILE__` and debug information must not say where the tree lies. Of several matches the last counts.
        let own = ["source", "include"].map(|name| site.scratch.path().join(name));
        let mut folders: Vec<_> = plan.folders.all().chain(own.iter().map(|own| (0, own.as_path()))).collect();
        folders.sort_by_key(|(_, folder)| folder.as_os_str().len());
        for (base, folder) in folders.into_iter().filter(|(_, folder)| *folder != "/") {
            match folder.as_os_str().as_bytes().contains(&b'=') {
                true => site.evidence.pin(base),
                false => words.push(joined("-ffile-prefix-map=", folder, "=.")),
            }
        }
        words.extend(
            site.headers()?.iter().flat_map(|folder| ["-iquote", "-I"].map(|option| joined(option, folder, ""))),
        );
        words.extend(plan.path.is_none().then(|| joined("-iquote", plan.folders.root(), "")));
        // A language must be named before the source, and libraries after it.
        if let Some(at) = given.iter().position(|word| word.as_bytes().starts_with(b"-x")) {
            words.extend(given.drain(at..given.len().min(at + 1 + usize::from(given[at] == "-x"))));
        }
        words.push(plan.folders.path(source).into());
        if let Some(option) =
            given.iter().find(|word| word.as_bytes().starts_with(b"-M") || find(word.as_bytes(), b",-MM").is_some())
        {
            site.evidence.give_up(format!("its arguments have {}", option.display()));
        }
        words.extend(given);
        words.extend((self.is_cpp && !self.for_cpp).then(|| "-lstdc++".into()));
        Ok(words)
    }
}

/// The compiler's search list, with each of the request's folders under its number.
fn search_list(site: &mut Site<'_>, said: &Verbose<'_>) -> Search {
    let plan = site.plan;
    let mut asked: Vec<Place> = Search::of_words(&plan.words).angled;
    asked.extend(
        with_role(&plan.words, Role::Quoted).cloned().chain(plan.path.is_none().then(|| Place::new(SOURCE, ""))),
    );
    let is = |place: &Place, folder: &PathBuf| plan.folders.path(place) == *folder;
    for place in &asked {
        let count = |folders: &[PathBuf]| folders.iter().filter(|folder| is(place, folder)).count();
        let kept = count(&said.quoted) + count(&said.angled) + count(&said.nonexistent);
        let uses = asked.iter().filter(|other| is(other, &plan.folders.path(place))).count();
        // The compiler also has it from elsewhere, or two numbers lead to it, so it is more than a number.
        let shared = asked.iter().any(|other| other != place && is(other, &plan.folders.path(place)));
        if kept == 0 || kept + count(&said.duplicates) != uses || shared {
            site.evidence.pin(place.base);
        }
    }
    let places = |folders: &[PathBuf]| -> Vec<Place> {
        let place =
            |folder| asked.iter().rfind(|place| is(place, folder)).cloned().unwrap_or_else(|| Place::reported(folder));
        folders.iter().map(place).collect()
    };
    places(&said.nonexistent).iter().for_each(|folder| _ = site.evidence.note(Kind::Presence, folder));
    Search { quoted: places(&said.quoted), angled: places(&said.angled), complete: true, ..Search::default() }
}

fn note_passes(site: &mut Site<'_>, said: &Verbose<'_>) {
    let plan = site.plan;
    let find_program = |name: &PathBuf| plan.environment.find_program(name.as_os_str(), plan.folders.root());
    for command in &said.commands {
        let Some(program) = verbose::first_words(command).into_iter().find(|name| find_program(name).is_some()) else {
            site.evidence.give_up(format!("a pass cannot be found: {}", command.escape_ascii()));
            continue;
        };
        if program.ends_with("collect2") {
            let chosen =
                command.split(|&byte| byte == b' ').filter_map(|word| word.strip_prefix(b"-fuse-ld=")).next_back();
            let linker = verbose::path(&chosen.map_or(b"ld".to_vec(), |kind| [b"ld.", kind].concat()));
            let beside = said
                .program_folders
                .iter()
                .map(|folder| folder.join(&linker))
                .find(|path| find_program(path).is_some());
            site.evidence.program(&beside.unwrap_or(linker));
        }
        if program != plan.compiler.words[0] {
            site.evidence.program(&program);
        }
    }
    said.configuration.iter().for_each(|file| site.evidence.named_in(joined("@", file, "").as_bytes()));
}

fn is_in(folder: &Path, file: &Path) -> bool {
    file.parent().is_some_and(|parent| tidy(parent) == folder)
}

/// Where GNU ld looks for libraries unasked, and one more folder.
pub(super) fn linker_folders(more: Option<&Path>) -> Vec<Place> {
    let system = loader::default_folders();
    let local =
        system.iter().filter_map(|folder| Some(Path::new("/usr/local").join(folder.strip_prefix("/usr").ok()?)));
    local.chain(system.clone()).chain(more.map(tidy)).map(|folder| Place::reported(&folder)).collect()
}

fn note_linked(site: &mut Site<'_>, said: &Verbose<'_>, files: &[PathBuf]) {
    /// Watching all of the system's folders for these would slow every hit.
    const RUNTIME: [&str; 6] = ["libc", "libc_nonshared", "libgcc", "libgcc_s", "libm", "libstdc++"];
    let plan = site.plan;
    let plain = plan.words.iter().filter_map(|word| if let Word::Plain(text) = word { Some(text) } else { None });
    let given =
        Options::gather(&mut site.evidence, plan.compiler.words[1..].iter().chain(plain).map(OsString::as_os_str));
    let passed = Options::printed(&said.commands);
    let (indirect, mut others) = (given.paths(&LIBRARY_FOLDERS), passed.paths(&LIBRARY_FOLDERS));
    let asked: Vec<&Place> = with_role(&plan.words, Role::Libraries).collect();
    others.retain(|other| asked.iter().all(|folder| plan.folders.path(folder) != plan.folders.path(other)));
    for file in files.iter().filter(|file| !file.starts_with(site.scratch.path())) {
        let Some(name) = file.file_name().map(Path::new) else { continue };
        let folder = asked.iter().find(|folder| Some(plan.folders.path(folder).as_path()) == file.parent());
        let place = folder.map_or_else(|| Place::reported(&tidy(file)), |folder| folder.join(name));
        let is_shared = find(name.as_os_str().as_bytes(), b".so").is_some();
        site.evidence.note(if is_shared { Kind::Library } else { Kind::File }, &place);
        // A library of the same name in another folder could be found first.
        let exact = [b"-l:", name.as_os_str().as_bytes()].concat();
        let rivals = match given.has(&exact) || passed.has(&exact) {
            true => vec![name.to_owned()],
            false => ["so", "a"].map(|extension| name.with_extension(extension)).into(),
        };
        if rivals.iter().any(|rival| rival == name) {
            let is_runtime = RUNTIME.iter().any(|stem| name.file_stem() == Some(stem.as_ref()));
            // The linker tries its own folders last, so they matter only for a library that came from one of them.
            let is_listed = folder.is_some() || others.iter().any(|other| is_in(&plan.folders.path(other), file));
            let own = if is_listed { Vec::new() } else { linker_folders(file.parent()) };
            let system = others.iter().chain(&own).filter(|_| !is_runtime);
            let folders = asked.iter().copied().chain(&indirect).chain(system);
            let places = folders.flat_map(|folder| rivals.iter().map(|rival| folder.join(rival)));
            places.for_each(|place| _ = site.evidence.note(Kind::Presence, &place));
        }
    }
}

/// A compiler hands a file whose extension it does not know to the linker, whose complaint helps nobody.
fn check_language(plan: &Plan) -> Result<()> {
    const KNOWN: &str = "c i ii cc cp cpp cxx c++ C CPP s S sx m mm M ll bc f for f90 f95 f03 f08 F F90 F95 F03 F08";
    let may_name_it =
        |word: &OsString| ["-x", "--language", "@"].iter().any(|start| word.as_bytes().starts_with(start.as_bytes()));
    if plan.request.args.iter().chain(&plan.compiler.words[1..]).any(may_name_it) {
        return Ok(());
    }
    let hint = match Path::new(&plan.name).extension().and_then(OsStr::to_str).unwrap_or_default() {
        extension if KNOWN.split(' ').any(|known| known == extension) => return Ok(()),
        "cu" => "it is CUDA: set the device to gpu, and name a target such as sm_80 if there is none here",
        "cl" => "it is OpenCL: set the device, such as opencl0",
        "h" | "hh" | "hpp" | "hxx" | "H" | "cuh" => {
            "it is a header: compile a source that includes it, or add -x c or -x c++ to the arguments"
        }
        _ => "its name gives no language: end it in .c or .cpp, or add -x c or -x c++ to the arguments",
    };
    bail!(Argument, "the host's compiler cannot build {:?}; {hint}", plan.name)
}

impl Toolchain for Host {
    fn name(&self) -> String {
        format!("the host's compiler on {ARCH}")
    }

    fn usual_name(&self) -> &'static str {
        if self.for_cpp { "source.cpp" } else { "source.c" }
    }

    fn build(&self, site: &mut Site<'_>) -> Result<Build> {
        check_language(site.plan)?;
        let source = site.source()?;
        let arguments = self.arguments(site, &source)?;
        let with = |more: &[&OsStr]| Self::command(site, arguments.iter().cloned().chain(more.iter().map(Into::into)));
        let [verbose, list_linked, list_headers, list_in, write_to] =
            ["-v", "-Wl,-t", "-MD", "-MF", "-o"].map(OsStr::new);
        let (depfile, output, preprocessed) = (site.depfile(), site.output(), site.preprocessed());
        let command =
            with(&[verbose, list_linked, list_headers, list_in, depfile.as_ref(), write_to, output.as_ref()])?;
        let preprocess = with(&[write_to, preprocessed.as_ref()])?;
        let (root, folder) = (site.plan.folders.root(), site.scratch.path());
        let linked = |finished: &Finished| linked(root, folder, finished);
        let scratch = folder.file_name().unwrap_or_default().as_bytes();
        let explain =
            |finished: &Finished| [Verbose::parse(&finished.errors, scratch).diagnostics, linked(finished).1].concat();
        let finished = site.run(&command, explain)?;
        let diagnostics = explain(&finished);
        let mut image = site.collect(&command, &finished, &diagnostics)?;
        memory_library::prepare(&mut image)
            .map_err(|why| failure(format_args!("wrote an output, but {why}"), &command, &diagnostics))?;

        let said = Verbose::parse(&finished.errors, scratch);
        if said.searches != 1 {
            site.evidence.give_up(format!("under -v the compiler showed {} search lists, and not one", said.searches));
        }
        site.note_surroundings();
        site.evidence.native_in(&finished.errors);
        note_passes(site, &said);
        let (search, read) = (search_list(site, &said), site.dependencies());
        includes::trace(&mut site.evidence, source, &search, read.as_deref());
        site.note_assembly(preprocess, true, &search, &Options::printed(&said.commands));
        note_linked(site, &said, &linked(&finished).0);

        let mut features = String::new();
        if site.target != ARCH {
            let list_macros = Self::command(site, ["-dM", "-E", "-xc", "/dev/null"].map(Into::into))?;
            features = target::features_assumed(&String::from_utf8_lossy(&site.run(&list_macros, printed)?.output));
        }
        Ok(Build { image, compiler: said.version, warnings: abridged(&diagnostics), features, ..Build::default() })
    }
}
