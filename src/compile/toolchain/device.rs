//! Compilers that run within this process: NVRTC, and a plug-in's own. They do not say what they read, so every
//! header that the source could reach counts.

use std::env;
use std::sync::Arc;

use super::site::{abridged, written};
use super::{Compiler, Site, Toolchain};
use crate::compile::folders::{self, ABSOLUTE, Place, ROOT, SOURCE};
use crate::compile::includes::{self, Search};
use crate::compile::inputs::Kind;
use crate::compile::record::Build;
use crate::compile::scan::{BYTE_ORDER_MARK, scan};
use crate::device::{self, Device, nvrtc};
use crate::error::{Error, Result, bail, error};
use crate::sys::fallible;
use crate::sys::lock::Mutex;
use crate::sys::thread::Joinable;

struct Nvrtc;

struct Own {
    device: Device,
    /// The device and its driver, which are all that identifies its compiler.
    name: String,
    architecture: String,
}

pub(super) fn nvrtc() -> (Box<dyn Toolchain>, Compiler) {
    (Box::new(Nvrtc), Compiler { words: vec!["NVRTC".into()], file: nvrtc::find().map_err(|why| why.to_string()) })
}

pub(super) fn own(device: &Device) -> Result<(Box<dyn Toolchain>, Compiler)> {
    let device::Properties { name, architecture, driver_version, .. } = device.properties()?;
    let name = format!("the {} compiler of {name}, version {driver_version}", device.kind());
    let compiler = Compiler { words: vec![device.kind().into()], file: Err("it is part of the driver".to_owned()) };
    Ok((Box::new(Own { device: device.clone(), name, architecture }), compiler))
}

/// A source as these compilers take it.
struct Unit {
    text: String,
    options: Vec<String>,
    source: Place,
    search: Search,
}

impl Unit {
    fn new(site: &Site<'_>) -> Result<Self> {
        let plan = site.plan;
        let given = plan.text.as_deref().unwrap_or_default();
        let given = String::from_utf8_lossy(given.strip_prefix(BYTE_ORDER_MARK).unwrap_or(given));
        let name = serde_json::Value::from(plan.name.to_string_lossy());
        let text = fallible::joined_text(&[&format!("#line 1 {name}\n"), &given])?;
        // Folders go by short links, since some drivers cannot take a path with a space.
        for (base, folder) in plan.folders.all() {
            written(site.scratch.link(&base.to_string(), folder))?;
        }
        let link = |place: &Place| match place.base {
            ABSOLUTE => place.rest.clone().into_os_string(),
            base => folders::tidy(&site.scratch.path().join(base.to_string()).join(&place.rest)).into(),
        };
        let first: Vec<Place> = site
            .headers()?
            .map(|folder| Place::new(ABSOLUTE, folder))
            .into_iter()
            .chain([Place::new(SOURCE, "")])
            .collect();
        let found = scan(text.as_bytes());
        // A plug-in's compiler need not know the option.
        let searched = first.iter().filter(|_| found.computed || !found.lookups.is_empty());
        let mut options: Vec<String> = searched.map(|place| format!("-I{}", link(place).display())).collect();
        for word in folders::render(&plan.words, link) {
            options.push(word.into_string().map_err(|word| error!(Argument, "the argument {word:?} is not UTF-8"))?);
        }
        let mut search = Search::of_words(&plan.words);
        search.angled.splice(..0, first);
        Ok(Self { source: site.write_source(text.as_bytes())?, text, options, search })
    }

    /// Such a compiler cannot be killed, so at the limit it is left to its thread.
    fn compile<R: Send + 'static>(
        &self,
        site: &Site<'_>,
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
        running.map_err(|cause| Error::io("cannot start a thread for the compiler", &cause))?.wait(site.deadline);
        let result = result.lock().take().unwrap_or_else(|| Err(error!(Compile, "the compiler {}", site.too_slow())));
        result.map_err(|error| {
            let command = format!("{} {}", site.plan.compiler.spelling(), self.options.join(" "));
            Error::new(error.status(), format_args!("{}\ncommand: {command}", abridged(error.message().as_bytes())))
        })
    }
}

impl Toolchain for Nvrtc {
    fn name(&self) -> String {
        "NVRTC".to_owned()
    }

    fn usual_name(&self) -> &'static str {
        "source.cu"
    }

    fn prepare(&self) {
        nvrtc::preload();
    }

    fn build(&self, site: &mut Site<'_>) -> Result<Build> {
        let (library, unit) = (site.compiler()?, Unit::new(site)?);
        let program = nvrtc::Program {
            // NVRTC searches the folder of this name, which holds nothing else.
            name: unit.source.rest.to_string_lossy().into_owned(),
            target: site.target.to_owned(),
            name_expressions: site.plan.request.name_expressions.clone(),
        };
        let (compiled, symbols) = unit.compile(site, move |source| program.compile(source))?;
        site.evidence.fact(Kind::Compiler, "");
        nvrtc::builtins(library).into_iter().for_each(|builtins| _ = site.evidence.fact(Kind::Library, builtins));
        site.note_arguments();
        includes::trace(&mut site.evidence, unit.source, &unit.search, None);
        let (image, warnings) = (compiled.image, abridged(compiled.log.as_bytes()));
        Ok(Build { image, compiler: format!("NVRTC {}", nvrtc::version()?), warnings, symbols, ..Build::default() })
    }
}

impl Toolchain for Own {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn usual_name(&self) -> &'static str {
        "source.cl"
    }

    fn build(&self, site: &mut Site<'_>) -> Result<Build> {
        let device = self.device.clone();
        if site.target != self.architecture {
            bail!(
                Unsupported,
                "{device} compiles only for itself, which is {:?}, and not for {:?}",
                self.architecture,
                site.target
            );
        }
        let mut unit = Unit::new(site)?;
        let compiled = unit.compile(site, move |source| device.compile(source))?;
        site.note_arguments();
        includes::trace(&mut site.evidence, unit.source.clone(), &unit.search, None);
        // Some drivers also search the working directory, and may do so first.
        let working = env::current_dir().unwrap_or_default();
        let working =
            if working == site.plan.folders.root() { Place::new(ROOT, "") } else { Place::new(ABSOLUTE, working) };
        unit.search.angled.insert(0, working);
        includes::trace(&mut site.evidence, unit.source, &unit.search, None);
        if site.evidence.assembly.is_possible() {
            site.evidence.give_up("its assembly may read a file, and a driver's compiler does not say".to_owned());
        }
        let warnings = abridged(compiled.log.as_bytes());
        Ok(Build { image: compiled.image, compiler: self.name.clone(), warnings, ..Build::default() })
    }
}
