//! Any external compiler, given as a list of arguments with placeholders.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use super::attempt::{BuildAttempt, abridged, printed};
use super::host::linker_folders;
use crate::compile::bytes::hex;
use crate::compile::categories::VERSIONS;
use crate::compile::dependencies::includes::{self, Search, Unknown};
use crate::compile::dependencies::options::{FORCED_INCLUDES, HEADER_FOLDERS, LIBRARIES, LIBRARY_FOLDERS, Options};
use crate::compile::encoding::Writer;
use crate::compile::folders::{self, ABSOLUTE, Argument, RelocatablePath, Role, with_role};
use crate::compile::inputs::InputKind;
use crate::compile::record::Build;
use crate::compile::resolved::ResolvedRequest;
use crate::error::{Result, error};
use crate::sys::process::Exit;

/// Replaces placeholders in one pass, so that a path that looks like a placeholder stays a path.
fn fill(word: &OsStr, values: &[(&str, &OsStr)]) -> OsString {
    let (mut filled, mut left) = (Vec::new(), word.as_bytes());
    while let Some((byte, after_byte)) = left.split_first() {
        let placeholder =
            values.iter().find_map(|(name, value)| Some((value.as_bytes(), left.strip_prefix(name.as_bytes())?)));
        let (bytes, rest) = placeholder.unwrap_or((std::slice::from_ref(byte), after_byte));
        filled.extend(bytes);
        left = rest;
    }
    OsString::from_vec(filled)
}

/// The folders of a whole command line. Those that the request has not numbered, such as a target's, are absolute.
fn search_of(resolved: &ResolvedRequest, arguments: &[OsString]) -> Search {
    let mut folders = resolved.folders.clone();
    let mut search = Search::of_arguments(&folders.parse(arguments));
    for location in search.quoted.iter_mut().chain(&mut search.angled) {
        if resolved.folders.resolve(location.base, &location.rest).is_none() {
            *location = RelocatablePath::new(ABSOLUTE, folders.path(location));
        }
    }
    search
}

/// Adds to `search` the folders and forced includes that reach the compiler indirectly.
fn add_indirect_options(attempt: &mut BuildAttempt<'_>, search: &mut Search, words: &[Argument]) -> Options {
    let resolved = attempt.resolved;
    // The folder of an `-I` may be a list of nvcc's.
    let is_understood = |word: &&Argument| matches!(word, Argument::Path { location, .. } if !resolved.folders.path(location).as_os_str().as_bytes().contains(&b','));
    let others: Vec<Argument> = words.iter().filter(|word| !is_understood(word)).cloned().collect();
    let others = folders::render(&others, |location| resolved.folders.path(location).into());
    let options = Options::gather(&mut attempt.tracker, others.iter().map(OsString::as_os_str));
    (search.unordered, search.forced_includes) = (options.paths(&HEADER_FOLDERS), options.paths(&FORCED_INCLUDES));
    let is_computed =
        |location: &RelocatablePath| location.rest.as_os_str().as_bytes().iter().any(|byte| b"$`".contains(byte));
    search.unknown = if search.unordered.iter().any(is_computed) { Unknown::Searched } else { Unknown::Unlisted };
    options
}

/// Records each library that `-l` names, in every folder where a linker may look for it.
fn track_libraries(attempt: &mut BuildAttempt<'_>, options: &Options) {
    let resolved = attempt.resolved;
    let mut folders: Vec<RelocatablePath> = with_role(&resolved.arguments, Role::Libraries).cloned().collect();
    folders.extend(options.paths(&LIBRARY_FOLDERS).into_iter().chain(linker_folders(None)));
    for library in options.paths(&LIBRARIES) {
        let library = library.rest.to_string_lossy();
        let names = match library.strip_prefix(':') {
            Some(exact) => vec![exact.to_owned()],
            None => ["so", "a"].map(|extension| format!("lib{library}.{extension}")).into(),
        };
        for location in folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name.as_ref()))) {
            let kind = match attempt
                .tracker
                .metadata(&resolved.folders.path(&location))
                .is_some_and(|metadata| metadata.is_file())
            {
                true if location.rest.extension().is_some_and(|extension| extension == "so") => InputKind::Library,
                true => InputKind::File,
                false => InputKind::Presence,
            };
            attempt.tracker.add(kind, &location);
        }
    }
}

/// Whether C, C++ or assembly was built into machine code, as gcc and clang do. CUDA does not count: its own headers
/// make PTX with macros, and nvcc preprocesses only for the device.
fn is_c_like(resolved: &ResolvedRequest, image: &[u8]) -> bool {
    let extension = Path::new(&resolved.name).extension().unwrap_or_default();
    "c i ii cc cp cpp cxx c++ s sx m mm".split(' ').any(|known| extension.eq_ignore_ascii_case(known))
        && (image.starts_with(b"\x7fELF") || image.starts_with(b"!<arch>"))
}

/// Runs the version command. A cache hit starts no process, so the answer is stored in the cache: once any build has
/// seen a new version, all builds of the old one are stale.
fn version(attempt: &mut BuildAttempt<'_>) -> Result<String> {
    let (resolved, context) = (attempt.resolved, attempt.tracker.context);
    let words = &resolved.request.version_command;
    let Some(name) = words.first() else { return Ok(resolved.compiler.spelling()) };
    let program = resolved.environment.find_program(name, resolved.folders.root());
    let program = program.ok_or_else(|| error!(Compile, "the version command {name:?} was not found"))?;
    let reported = printed(&attempt.run(&attempt.command(&program, words.clone()), printed)?);

    let compiler = context.observe(InputKind::Compiler, ABSOLUTE, "".as_ref(), Some(attempt.compiler()?));
    let key = hex(&Writer(compiler).list(words.iter().map(|word| word.as_bytes())).finish());
    context.cache.put(VERSIONS, key.as_bytes(), hex(&reported).as_bytes())?;
    attempt.tracker.add_absolute(InputKind::Version, key);
    // A script that is the compiler too may mention files that it writes.
    if let Some(script) =
        (Ok(&program) != resolved.compiler.file.as_ref()).then(|| attempt.tracker.add_program(name.as_ref())).flatten()
    {
        attempt.tracker.add_files_in_script(&script);
    }
    words[1..].iter().for_each(|word| attempt.tracker.add_files_in(word.as_bytes()));
    Ok(abridged(&reported))
}

pub(super) fn build(attempt: &mut BuildAttempt<'_>) -> Result<Build> {
    let (resolved, program, source) = (attempt.resolved, attempt.compiler()?, attempt.source()?);
    let compiler = version(attempt)?;
    let (source_path, depfile, headers) = (resolved.folders.path(&source), attempt.depfile(), attempt.headers()?);
    let writing = |output: PathBuf| {
        let values: [(&str, &OsStr); _] = [
            ("{source}", source_path.as_ref()),
            ("{output}", output.as_ref()),
            ("{depfile}", depfile.as_ref()),
            ("{target}", attempt.target.as_ref()),
            ("{targets}", attempt.target.as_ref()),
        ];
        let filled = |word: &Argument| match word {
            // With -MMD the dependency file would leave out the headers of `-isystem` and the system.
            Argument::Plain(text) if text == "-MMD" => Argument::Plain("-MD".into()),
            Argument::Plain(text) => Argument::Plain(fill(text, &values)),
            _ => word.clone(),
        };
        let filled: Vec<Argument> = resolved.arguments.iter().map(filled).collect();
        let mut words = resolved.compiler.words.clone();
        words.extend(folders::render(&filled, |location| resolved.folders.path(location).into()));
        words.extend(headers.iter().map(|headers| OsString::from_iter(["-I".as_ref(), headers.as_os_str()])));
        (attempt.command(program, words), filled)
    };
    let ((command, filled), (preprocess, _)) = (writing(attempt.output()), writing(attempt.preprocessed()));
    let mut search = search_of(resolved, &command.words[1..]);
    let finished = attempt.run(&command, printed)?;
    let image = attempt.collect(&command, &finished, &printed(&finished))?;
    if finished.exit == Some(Exit::Unknown) {
        attempt
            .tracker
            .mark_uncacheable("the compiler's exit code was lost, since this process ignores SIGCHLD".to_owned());
    }
    attempt.track_compiler();
    let options = add_indirect_options(attempt, &mut search, &filled);
    let is_partial = ["-MMD", "-MM", "--generate-nonsystem-dependencies-with-compile"]
        .iter()
        .any(|option| options.has(option.as_bytes()));
    let read = (resolved.request.mentions("{depfile}") && !is_partial).then(|| attempt.dependencies()).flatten();
    includes::trace(&mut attempt.tracker, source, &search, read.as_deref());
    attempt.track_assembly(preprocess, is_c_like(resolved, &image), &search, &options);
    track_libraries(attempt, &options);
    Ok(Build { image, compiler, warnings: abridged(&printed(&finished)), ..Build::default() })
}
