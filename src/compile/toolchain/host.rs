//! The host's C or C++ compiler: gcc, clang, or a wrapper around one.

use std::env::consts::ARCH;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value as Json, json};

use super::attempt::{BuildAttempt, abridged, failure, printed};
use crate::compile::bytes::{as_path, find};
use crate::compile::compiler::{Compiler, named};
use crate::compile::dependencies::includes::{self, Search};
use crate::compile::dependencies::options::{LIBRARY_FOLDERS, Options};
use crate::compile::environment::Environment;
use crate::compile::folders::{Argument, RelocatablePath, Role, SOURCE, normalize, with_role};
use crate::compile::inputs::InputKind;
use crate::compile::parse::verbose::{self, Verbose};
use crate::compile::record::Build;
use crate::compile::resolved::ResolvedRequest;
use crate::compile::target;
use crate::error::{Result, bail};
use crate::sys::file::Metadata;
use crate::sys::process::{Command, Finished};
use crate::sys::{Deadline, loader, memory_library};

/// The host's compilers that can be found, each with what it says of its version.
pub(in crate::compile) fn installed(environment: &Environment) -> Vec<Json> {
    let describe = |name: &OsStr| {
        let Compiler { mut words, file } = named(name, environment, Path::new(""));
        words.push("--version".into());
        let command = Command { program: file.ok()?, words, environment: environment.variables.clone(), folder: None };
        let reported = command.run(Deadline::after(Duration::from_secs(10))).map(|finished| printed(&finished));
        let version = String::from_utf8_lossy(&reported.unwrap_or_default()).lines().next().map(str::to_owned);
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
        let forms = [line]
            .into_iter()
            .chain(line.split(|byte| b"()".contains(byte)).take(3))
            .map(|form| as_path(form).to_owned());
        let is_ours = |path: &PathBuf| path.starts_with(scratch);
        let exists = |path: &PathBuf| Metadata::of_target(&root.join(path)).is_ok_and(|metadata| metadata.is_file());
        match forms.into_iter().find(|path| is_ours(path) || exists(path)) {
            Some(path) => files.push(path),
            None => others.extend([line, b"\n"].concat()),
        }
    }
    (files, others)
}

/// The compiler's command for the target, with these arguments.
fn compiler_command(attempt: &BuildAttempt<'_>, own: impl IntoIterator<Item = OsString>) -> Result<Command> {
    let mut words = attempt.resolved.compiler.words.clone();
    words.extend(own);
    words.extend((attempt.target != ARCH).then(|| format!("-march={}", attempt.target).into()));
    let mut command = attempt.command(attempt.compiler()?, words);
    command.environment.push(("LC_ALL".into(), "C".into()));
    Ok(command)
}

fn arguments(attempt: &mut BuildAttempt<'_>, source: &RelocatablePath, needs_libstdcxx: bool) -> Result<Vec<OsString>> {
    let (resolved, mut given) = (attempt.resolved, attempt.arguments());
    let mut words: Vec<OsString> = ["-O2", "-shared", "-fPIC", "-Wl,-Bsymbolic-functions"].map(Into::into).into();
    // `__FILE__` and debug information must not hold absolute paths. Of several matches the last counts.
    let own = ["source", "include"].map(|name| attempt.scratch.path().join(name));
    let mut folders: Vec<_> = resolved.folders.all().chain(own.iter().map(|own| (0, own.as_path()))).collect();
    folders.sort_by_key(|(_, folder)| folder.as_os_str().len());
    for (base, folder) in folders.into_iter().filter(|(_, folder)| *folder != "/") {
        match folder.as_os_str().as_bytes().contains(&b'=') {
            true => attempt.tracker.pin(base),
            false => words.push(joined("-ffile-prefix-map=", folder, "=.")),
        }
    }
    words.extend(
        attempt.headers()?.iter().flat_map(|folder| ["-iquote", "-I"].map(|option| joined(option, folder, ""))),
    );
    words.extend(resolved.path.is_none().then(|| joined("-iquote", resolved.folders.root(), "")));
    // A language must be named before the source, and libraries after it.
    if let Some(at) = given.iter().position(|word| word.as_bytes().starts_with(b"-x")) {
        words.extend(given.drain(at..given.len().min(at + 1 + usize::from(given[at] == "-x"))));
    }
    words.push(resolved.folders.path(source).into());
    if let Some(option) =
        given.iter().find(|word| word.as_bytes().starts_with(b"-M") || find(word.as_bytes(), b",-MM").is_some())
    {
        attempt.tracker.mark_uncacheable(format!("its arguments have {}", option.display()));
    }
    words.extend(given);
    words.extend(needs_libstdcxx.then(|| "-lstdc++".into()));
    Ok(words)
}

/// The search list that the compiler printed, with the request's folders replaced by their numbers.
fn search_list(attempt: &mut BuildAttempt<'_>, reported: &Verbose<'_>) -> Search {
    let resolved = attempt.resolved;
    let mut asked: Vec<RelocatablePath> = Search::of_arguments(&resolved.arguments).angled;
    asked.extend(
        with_role(&resolved.arguments, Role::Quoted)
            .cloned()
            .chain(resolved.path.is_none().then(|| RelocatablePath::new(SOURCE, ""))),
    );
    let is = |location: &RelocatablePath, folder: &PathBuf| resolved.folders.path(location) == *folder;
    for location in &asked {
        let count = |folders: &[PathBuf]| folders.iter().filter(|folder| is(location, folder)).count();
        let kept = count(&reported.quoted) + count(&reported.angled) + count(&reported.nonexistent);
        let uses = asked.iter().filter(|other| is(other, &resolved.folders.path(location))).count();
        // The compiler also got this folder from elsewhere, or it has two numbers, so its absolute path matters.
        let shared = asked.iter().any(|other| other != location && is(other, &resolved.folders.path(location)));
        if kept == 0 || kept + count(&reported.duplicates) != uses || shared {
            attempt.tracker.pin(location.base);
        }
    }
    let locations = |folders: &[PathBuf]| -> Vec<RelocatablePath> {
        let location = |folder| {
            asked
                .iter()
                .rfind(|location| is(location, folder))
                .cloned()
                .unwrap_or_else(|| RelocatablePath::reported(folder))
        };
        folders.iter().map(location).collect()
    };
    locations(&reported.nonexistent).iter().for_each(|folder| _ = attempt.tracker.add(InputKind::Presence, folder));
    Search {
        quoted: locations(&reported.quoted),
        angled: locations(&reported.angled),
        complete: true,
        ..Search::default()
    }
}

fn track_passes(attempt: &mut BuildAttempt<'_>, reported: &Verbose<'_>) {
    let resolved = attempt.resolved;
    let find_program = |name: &PathBuf| resolved.environment.find_program(name.as_os_str(), resolved.folders.root());
    for command in &reported.commands {
        let Some(program) = verbose::first_words(command).into_iter().find(|name| find_program(name).is_some()) else {
            attempt.tracker.mark_uncacheable(format!("a pass cannot be found: {}", command.escape_ascii()));
            continue;
        };
        if program.ends_with("collect2") {
            let chosen =
                command.split(|&byte| byte == b' ').filter_map(|word| word.strip_prefix(b"-fuse-ld=")).next_back();
            let linker = as_path(&chosen.map_or(b"ld".to_vec(), |kind| [b"ld.", kind].concat())).to_owned();
            let beside = reported
                .program_folders
                .iter()
                .map(|folder| folder.join(&linker))
                .find(|path| find_program(path).is_some());
            attempt.tracker.add_program(&beside.unwrap_or(linker));
        }
        if program != resolved.compiler.words[0] {
            attempt.tracker.add_program(&program);
        }
    }
    reported.configuration.iter().for_each(|file| attempt.tracker.add_files_in(joined("@", file, "").as_bytes()));
}

fn is_in(folder: &Path, file: &Path) -> bool {
    file.parent().is_some_and(|parent| normalize(parent) == folder)
}

/// The folders where GNU ld looks for libraries by default, followed by `more`.
pub(super) fn linker_folders(more: Option<&Path>) -> Vec<RelocatablePath> {
    let system = loader::default_folders();
    let local =
        system.iter().filter_map(|folder| Some(Path::new("/usr/local").join(folder.strip_prefix("/usr").ok()?)));
    local.chain(system.clone()).chain(more.map(normalize)).map(|folder| RelocatablePath::reported(&folder)).collect()
}

fn track_linked(attempt: &mut BuildAttempt<'_>, reported: &Verbose<'_>, files: &[PathBuf]) {
    /// Watching all of the system's folders for these would slow every hit.
    const RUNTIME: [&str; 6] = ["libc", "libc_nonshared", "libgcc", "libgcc_s", "libm", "libstdc++"];
    let resolved = attempt.resolved;
    let plain =
        resolved.arguments.iter().filter_map(|word| if let Argument::Plain(text) = word { Some(text) } else { None });
    let given = Options::gather(
        &mut attempt.tracker,
        resolved.compiler.words[1..].iter().chain(plain).map(OsString::as_os_str),
    );
    let passed = Options::printed(&reported.commands);
    let (indirect, mut others) = (given.paths(&LIBRARY_FOLDERS), passed.paths(&LIBRARY_FOLDERS));
    let asked: Vec<&RelocatablePath> = with_role(&resolved.arguments, Role::Libraries).collect();
    others.retain(|other| asked.iter().all(|folder| resolved.folders.path(folder) != resolved.folders.path(other)));
    for file in files.iter().filter(|file| !file.starts_with(attempt.scratch.path())) {
        let Some(name) = file.file_name().map(Path::new) else { continue };
        let folder = asked.iter().find(|folder| Some(resolved.folders.path(folder).as_path()) == file.parent());
        let location = folder.map_or_else(|| RelocatablePath::reported(&normalize(file)), |folder| folder.join(name));
        let is_shared = find(name.as_os_str().as_bytes(), b".so").is_some();
        attempt.tracker.add(if is_shared { InputKind::Library } else { InputKind::File }, &location);
        // A library of the same name in another folder could be found first.
        let exact = [b"-l:", name.as_os_str().as_bytes()].concat();
        let candidates = match given.has(&exact) || passed.has(&exact) {
            true => vec![name.to_owned()],
            false => ["so", "a"].map(|extension| name.with_extension(extension)).into(),
        };
        if candidates.iter().any(|candidate| candidate == name) {
            let is_runtime = RUNTIME.iter().any(|stem| name.file_stem() == Some(stem.as_ref()));
            // The linker tries its own folders last, so they matter only for a library that came from one of them.
            let is_listed = folder.is_some() || others.iter().any(|other| is_in(&resolved.folders.path(other), file));
            let own = if is_listed { Vec::new() } else { linker_folders(file.parent()) };
            let system = others.iter().chain(&own).filter(|_| !is_runtime);
            let folders = asked.iter().copied().chain(&indirect).chain(system);
            let locations = folders.flat_map(|folder| candidates.iter().map(|candidate| folder.join(candidate)));
            locations.for_each(|location| _ = attempt.tracker.add(InputKind::Presence, &location));
        }
    }
}

/// A compiler hands a file whose extension it does not know to the linker, whose error is confusing.
fn check_language(resolved: &ResolvedRequest) -> Result<()> {
    const KNOWN: &str = "c i ii cc cp cpp cxx c++ C CPP s S sx m mm M ll bc f for f90 f95 f03 f08 F F90 F95 F03 F08";
    let may_name_it =
        |word: &OsString| ["-x", "--language", "@"].iter().any(|start| word.as_bytes().starts_with(start.as_bytes()));
    if resolved.request.args.iter().chain(&resolved.compiler.words[1..]).any(may_name_it) {
        return Ok(());
    }
    let hint = match Path::new(&resolved.name).extension().and_then(OsStr::to_str).unwrap_or_default() {
        extension if KNOWN.split(' ').any(|known| known == extension) => return Ok(()),
        "cu" => "it is CUDA: set the device to gpu, and name a target such as sm_80 if there is none here",
        "cl" => "it is OpenCL: set the device, such as opencl0",
        "h" | "hh" | "hpp" | "hxx" | "H" | "cuh" => {
            "it is a header: compile a source that includes it, or add -x c or -x c++ to the arguments"
        }
        _ => "its name gives no language: end it in .c or .cpp, or add -x c or -x c++ to the arguments",
    };
    bail!(Argument, "the host's compiler cannot build {:?}; {hint}", resolved.name)
}

/// `needs_libstdcxx` is for a C++ source that is given to a C compiler.
pub(super) fn build(attempt: &mut BuildAttempt<'_>, needs_libstdcxx: bool) -> Result<Build> {
    check_language(attempt.resolved)?;
    let source = attempt.source()?;
    let arguments = arguments(attempt, &source, needs_libstdcxx)?;
    let with =
        |more: &[&OsStr]| compiler_command(attempt, arguments.iter().cloned().chain(more.iter().map(Into::into)));
    let [verbose, list_linked, list_headers, list_in, write_to] = ["-v", "-Wl,-t", "-MD", "-MF", "-o"].map(OsStr::new);
    let (depfile, output, preprocessed) = (attempt.depfile(), attempt.output(), attempt.preprocessed());
    let command = with(&[verbose, list_linked, list_headers, list_in, depfile.as_ref(), write_to, output.as_ref()])?;
    let preprocess = with(&[write_to, preprocessed.as_ref()])?;
    let (root, folder) = (attempt.resolved.folders.root(), attempt.scratch.path());
    let linked = |finished: &Finished| linked(root, folder, finished);
    let scratch = folder.file_name().unwrap_or_default().as_bytes();
    let explain =
        |finished: &Finished| [Verbose::parse(&finished.errors, scratch).diagnostics, linked(finished).1].concat();
    let finished = attempt.run(&command, explain)?;
    let diagnostics = explain(&finished);
    let mut image = attempt.collect(&command, &finished, &diagnostics)?;
    memory_library::prepare(&mut image)
        .map_err(|why| failure(format_args!("wrote an output, but {why}"), &command, &diagnostics))?;

    let reported = Verbose::parse(&finished.errors, scratch);
    if reported.searches != 1 {
        attempt
            .tracker
            .mark_uncacheable(format!("under -v the compiler showed {} search lists, and not one", reported.searches));
    }
    attempt.track_compiler();
    attempt.tracker.check_for_native(&finished.errors);
    track_passes(attempt, &reported);
    let (search, read) = (search_list(attempt, &reported), attempt.dependencies());
    includes::trace(&mut attempt.tracker, source, &search, read.as_deref());
    attempt.track_assembly(preprocess, true, &search, &Options::printed(&reported.commands));
    track_linked(attempt, &reported, &linked(&finished).0);

    let mut features = String::new();
    if attempt.target != ARCH {
        let list_macros = compiler_command(attempt, ["-dM", "-E", "-xc", "/dev/null"].map(Into::into))?;
        features = target::features_assumed(&String::from_utf8_lossy(&attempt.run(&list_macros, printed)?.output));
    }
    Ok(Build { image, compiler: reported.version, warnings: abridged(&diagnostics), features, ..Build::default() })
}
