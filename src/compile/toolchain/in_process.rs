//! Compilers that run inside this process: NVRTC, and a plug-in's driver.
//!
//! They write no dependency file, so every header that the source could reach counts as an input.

use std::env;
use std::sync::Arc;

use super::attempt::{BuildAttempt, abridged, written};
use crate::compile::dependencies::includes::{self, Search};
use crate::compile::folders::{self, ABSOLUTE, ROOT, RelocatablePath, SOURCE};
use crate::compile::inputs::InputKind;
use crate::compile::parse::source::{BYTE_ORDER_MARK, scan};
use crate::compile::record::Build;
use crate::device::{self, Device, nvrtc};
use crate::error::{Error, Result, bail, error};
use crate::sys::fallible;
use crate::sys::lock::Mutex;
use crate::sys::thread::Joinable;

/// A source as these compilers take it.
struct Unit {
    text: String,
    options: Vec<String>,
    source: RelocatablePath,
    search: Search,
}

impl Unit {
    fn new(attempt: &BuildAttempt<'_>) -> Result<Self> {
        let resolved = attempt.resolved;
        let given = resolved.text.as_deref().unwrap_or_default();
        let given = String::from_utf8_lossy(given.strip_prefix(BYTE_ORDER_MARK).unwrap_or(given));
        let name = serde_json::Value::from(resolved.name.to_string_lossy());
        let text = fallible::joined_text(&[&format!("#line 1 {name}\n"), &given])?;
        // Folders are passed as short symbolic links, since some drivers cannot take a path with a space.
        for (base, folder) in resolved.folders.all() {
            written(attempt.scratch.link(&base.to_string(), folder))?;
        }
        let link = |location: &RelocatablePath| match location.base {
            ABSOLUTE => location.rest.clone().into_os_string(),
            base => folders::normalize(&attempt.scratch.path().join(base.to_string()).join(&location.rest)).into(),
        };
        let first: Vec<RelocatablePath> = attempt
            .headers()?
            .map(|folder| RelocatablePath::new(ABSOLUTE, folder))
            .into_iter()
            .chain([RelocatablePath::new(SOURCE, "")])
            .collect();
        let found = scan(text.as_bytes());
        // A plug-in's compiler need not know the option.
        let searched = first.iter().filter(|_| found.computed || !found.lookups.is_empty());
        let mut options: Vec<String> = searched.map(|location| format!("-I{}", link(location).display())).collect();
        for word in folders::render(&resolved.arguments, link) {
            options.push(word.into_string().map_err(|word| error!(Argument, "the argument {word:?} is not UTF-8"))?);
        }
        let mut search = Search::of_arguments(&resolved.arguments);
        search.angled.splice(..0, first);
        Ok(Self { source: attempt.write_source(text.as_bytes())?, text, options, search })
    }

    /// Runs the compiler on a new thread. It cannot be killed, so at the time limit that thread is abandoned.
    fn compile<R: Send + 'static>(
        &self,
        attempt: &BuildAttempt<'_>,
        compile: impl FnOnce(&device::Source<'_>) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        let result = Arc::new(Mutex::new(None));
        let (text, options, theirs) = (fallible::joined_text(&[&self.text])?, self.options.clone(), result.clone());
        let running = Joinable::start(c"stoker-compiler", move || {
            let (options, mut source) =
                (options.iter().map(String::as_str).collect::<Vec<_>>(), device::Source::new(&text));
            source.options = &options;
            let compiled = compile(&source);
            *theirs.lock() = Some(compiled);
        });
        running.map_err(|cause| Error::io("cannot start a thread for the compiler", &cause))?.wait(attempt.deadline);
        let result =
            result.lock().take().unwrap_or_else(|| Err(error!(Compile, "the compiler {}", attempt.too_slow())));
        result.map_err(|error| {
            let command = format!("{} {}", attempt.resolved.compiler.spelling(), self.options.join(" "));
            Error::new(error.status(), format_args!("{}\ncommand: {command}", abridged(error.message().as_bytes())))
        })
    }
}

pub(super) fn build_with_nvrtc(attempt: &mut BuildAttempt<'_>) -> Result<Build> {
    let (library, unit) = (attempt.compiler()?, Unit::new(attempt)?);
    let program = nvrtc::Program {
        // NVRTC searches the folder of this name, which holds nothing else.
        name: unit.source.rest.to_string_lossy().into_owned(),
        target: attempt.target.to_owned(),
        name_expressions: attempt.resolved.request.name_expressions.clone(),
    };
    let (compiled, symbols) = unit.compile(attempt, move |source| program.compile(source))?;
    attempt.tracker.add_absolute(InputKind::Compiler, "");
    nvrtc::builtins(library)
        .into_iter()
        .for_each(|builtins| _ = attempt.tracker.add_absolute(InputKind::Library, builtins));
    attempt.track_arguments();
    includes::trace(&mut attempt.tracker, unit.source, &unit.search, None);
    let (image, warnings) = (compiled.image, abridged(compiled.log.as_bytes()));
    Ok(Build { image, compiler: format!("NVRTC {}", nvrtc::version()?), warnings, symbols, ..Build::default() })
}

pub(super) fn build_with_driver(
    attempt: &mut BuildAttempt<'_>,
    device: &Device,
    name: &str,
    architecture: &str,
) -> Result<Build> {
    let device = device.clone();
    if attempt.target != architecture {
        bail!(
            Unsupported,
            "{device} compiles only for itself, which is {:?}, and not for {:?}",
            architecture,
            attempt.target
        );
    }
    let mut unit = Unit::new(attempt)?;
    let compiled = unit.compile(attempt, move |source| device.compile(source))?;
    attempt.track_arguments();
    includes::trace(&mut attempt.tracker, unit.source.clone(), &unit.search, None);
    // Some drivers also search the working directory, and may do so first.
    let working = env::current_dir().unwrap_or_default();
    let working = if working == attempt.resolved.folders.root() {
        RelocatablePath::new(ROOT, "")
    } else {
        RelocatablePath::new(ABSOLUTE, working)
    };
    unit.search.angled.insert(0, working);
    includes::trace(&mut attempt.tracker, unit.source, &unit.search, None);
    if attempt.tracker.assembly.is_possible() {
        attempt
            .tracker
            .mark_uncacheable("its assembly may read a file, and a driver's compiler does not say".to_owned());
    }
    let warnings = abridged(compiled.log.as_bytes());
    Ok(Build { image: compiled.image, compiler: name.to_owned(), warnings, ..Build::default() })
}
