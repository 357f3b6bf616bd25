//! Any external compiler, given as a list of arguments with placeholders.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use super::host::linker_folders;
use super::site::{abridged, printed};
use super::{Site, Toolchain};
use crate::compile::folders::{ABSOLUTE, Place, Role, Word, with_role};
use crate::compile::includes::{self, Search, Unknown};
use crate::compile::inputs::Kind;
use crate::compile::options::{HEADER_FOLDERS, LIBRARIES, LIBRARY_FOLDERS, Options, PRELUDES};
use crate::compile::plan::{Plan, hex};
use crate::compile::record::Build;
use crate::compile::wire::Writer;
use crate::compile::{VERSIONS, folders};
use crate::error::{Result, error};
use crate::sys::process::Exit;

/// Holds the program's name.
pub(super) struct External(pub String);

/// One pass, so that a path that looks like a placeholder stays a path.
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
fn search_of(plan: &Plan, arguments: &[OsString]) -> Search {
    let mut folders = plan.folders.clone();
    let mut search = Search::of_words(&folders.parse(arguments));
    for place in search.quoted.iter_mut().chain(&mut search.angled) {
        if plan.folders.resolve(place.base, &place.rest).is_none() {
            *place = Place::new(ABSOLUTE, folders.path(place));
        }
    }
    search
}

/// Adds what the compiler is told in other ways than by the usual options.
fn widen(site: &mut Site<'_>, search: &mut Search, words: &[Word]) -> Options {
    let plan = site.plan;
    // The folder of an `-I` may be a list of nvcc's.
    let is_understood = |word: &&Word| matches!(word, Word::Path { place, .. } if !plan.folders.path(place).as_os_str().as_bytes().contains(&b','));
    let others: Vec<Word> = words.iter().filter(|word| !is_understood(word)).cloned().collect();
    let others = folders::render(&others, |place| plan.folders.path(place).into());
    let options = Options::gather(&mut site.evidence, others.iter().map(OsString::as_os_str));
    (search.unordered, search.preludes) = (options.paths(&HEADER_FOLDERS), options.paths(&PRELUDES));
    let is_computed = |place: &Place| place.rest.as_os_str().as_bytes().iter().any(|byte| b"$`".contains(byte));
    search.unknown = if search.unordered.iter().any(is_computed) { Unknown::Searched } else { Unknown::Unlisted };
    options
}

/// Notes each library that `-l` names, in every folder where a linker may look for it.
fn note_libraries(site: &mut Site<'_>, options: &Options) {
    let plan = site.plan;
    let mut folders: Vec<Place> = with_role(&plan.words, Role::Libraries).cloned().collect();
    folders.extend(options.paths(&LIBRARY_FOLDERS).into_iter().chain(linker_folders(None)));
    for library in options.paths(&LIBRARIES) {
        let library = library.rest.to_string_lossy();
        let names = match library.strip_prefix(':') {
            Some(exact) => vec![exact.to_owned()],
            None => ["so", "a"].map(|extension| format!("lib{library}.{extension}")).into(),
        };
        for place in folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name.as_ref()))) {
            let kind =
                match site.evidence.metadata(&plan.folders.path(&place)).is_some_and(|metadata| metadata.is_file()) {
                    true if place.rest.extension().is_some_and(|extension| extension == "so") => Kind::Library,
                    true => Kind::File,
                    false => Kind::Presence,
                };
            site.evidence.note(kind, &place);
        }
    }
}

/// Whether C, C++ or assembly was built into machine code, as gcc and clang do. CUDA does not count: its own headers
/// make PTX with macros, and nvcc preprocesses only for the device.
fn is_c_like(plan: &Plan, image: &[u8]) -> bool {
    let extension = Path::new(&plan.name).extension().unwrap_or_default();
    "c i ii cc cp cpp cxx c++ s sx m mm".split(' ').any(|known| extension.eq_ignore_ascii_case(known))
        && (image.starts_with(b"\x7fELF") || image.starts_with(b"!<arch>"))
}

/// Runs the version command. A hit cannot, so the answer is kept in the cache: once any build has seen a new version,
/// all builds of the old one are stale.
fn version(site: &mut Site<'_>) -> Result<String> {
    let (plan, world) = (site.plan, site.evidence.world);
    let words = &plan.request.version_command;
    let Some(name) = words.first() else { return Ok(plan.compiler.spelling()) };
    let program = plan.environment.find_program(name, plan.folders.root());
    let program = program.ok_or_else(|| error!(Compile, "the version command {name:?} was not found"))?;
    let said = printed(&site.run(&site.command(&program, words.clone()), printed)?);

    let compiler = world.observe(Kind::Compiler, ABSOLUTE, "".as_ref(), Some(site.compiler()?));
    let key = hex(&Writer(compiler).list(words.iter().map(|word| word.as_bytes())).finish());
    world.cache.put(VERSIONS, key.as_bytes(), hex(&said).as_bytes())?;
    site.evidence.fact(Kind::Version, key);
    // A script that is the compiler too may mention files that it writes.
    if let Some(script) =
        (Ok(&program) != plan.compiler.file.as_ref()).then(|| site.evidence.program(name.as_ref())).flatten()
    {
        site.evidence.named_in_script(&script);
    }
    words[1..].iter().for_each(|word| site.evidence.named_in(word.as_bytes()));
    Ok(abridged(&said))
}

impl Toolchain for External {
    fn name(&self) -> String {
        format!("the command {}", self.0)
    }

    fn usual_name(&self) -> &'static str {
        "source.c"
    }

    fn build(&self, site: &mut Site<'_>) -> Result<Build> {
        let (plan, program, source) = (site.plan, site.compiler()?, site.source()?);
        let compiler = version(site)?;
        let (source_path, depfile, headers) = (plan.folders.path(&source), site.depfile(), site.headers()?);
        let writing = |output: PathBuf| {
            let values: [(&str, &OsStr); _] = [
                ("{source}", source_path.as_ref()),
                ("{output}", output.as_ref()),
                ("{depfile}", depfile.as_ref()),
                ("{target}", site.target.as_ref()),
                ("{targets}", site.target.as_ref()),
            ];
            let filled = |word: &Word| match word {
                // With -MMD the dependency file would leave out the headers of `-isystem` and the system.
                Word::Plain(text) if text == "-MMD" => Word::Plain("-MD".into()),
                Word::Plain(text) => Word::Plain(fill(text, &values)),
                _ => word.clone(),
            };
            let filled: Vec<Word> = plan.words.iter().map(filled).collect();
            let mut words = plan.compiler.words.clone();
            words.extend(folders::render(&filled, |place| plan.folders.path(place).into()));
            words.extend(headers.iter().map(|headers| OsString::from_iter(["-I".as_ref(), headers.as_os_str()])));
            (site.command(program, words), filled)
        };
        let ((command, filled), (preprocess, _)) = (writing(site.output()), writing(site.preprocessed()));
        let mut search = search_of(plan, &command.words[1..]);
        let finished = site.run(&command, printed)?;
        let image = site.collect(&command, &finished, &printed(&finished))?;
        if finished.exit == Some(Exit::Unknown) {
            site.evidence.give_up("the compiler's exit code was lost, since this process ignores SIGCHLD".to_owned());
        }
        site.note_surroundings();
        let options = widen(site, &mut search, &filled);
        let is_partial = ["-MMD", "-MM", "--generate-nonsystem-dependencies-with-compile"]
            .iter()
            .any(|option| options.has(option.as_bytes()));
        let read = (plan.request.mentions("{depfile}") && !is_partial).then(|| site.dependencies()).flatten();
        includes::trace(&mut site.evidence, source, &search, read.as_deref());
        site.note_assembly(preprocess, is_c_like(plan, &image), &search, &options);
        note_libraries(site, &options);
        Ok(Build { image, compiler, warnings: abridged(&printed(&finished)), ..Build::default() })
    }
}
