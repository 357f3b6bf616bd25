//! A request as it stands on this machine at this moment, and its key.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, io};

use super::environment::Environment;
use super::folders::{self, Folders, Place, Word, tidy};
use super::target::{self, Hardware};
use super::toolchain::{self, Compiler, Toolchain};
use super::wire::Writer;
use super::{Digest, Request, Source, digest, scan};
use crate::cache::Cache;
use crate::error::{Error, Result, bail};
use crate::flags;
use crate::sys::Timeout;
use crate::sys::fallible;
use crate::sys::file::File;

pub(super) struct Plan {
    pub request: Request,
    pub hardware: Hardware,
    pub targets: Vec<String>,
    pub toolchain: Box<dyn Toolchain>,
    pub compiler: Compiler,
    pub environment: Environment,
    pub folders: Folders,
    /// The arguments, after those of an external command.
    pub words: Vec<Word>,
    /// The source's file name.
    pub name: OsString,
    /// `None` for source text.
    pub path: Option<PathBuf>,
    /// `None` if a prebuilt request's file is absent.
    pub text: Option<Vec<u8>>,
    pub limit: Timeout,
    pub prebuilt: bool,
}

/// All that is known of a build before it runs, part by part. Inputs that only the compiler can tell are kept with
/// the build, and so is the compiler, which a prebuilt request lacks.
#[derive(Clone)]
pub(super) struct Key(pub Vec<(&'static str, String)>);

impl Key {
    pub fn encode(&self) -> Vec<u8> {
        Writer::default().list(self.0.iter().map(|(_, value)| value)).finish()
    }

    pub fn digest(&self) -> Digest {
        digest(&self.encode())
    }

    pub fn source(&self) -> &str {
        &self.0[0].1
    }

    pub fn with_source(&self, source: &str) -> Self {
        let mut key = self.clone();
        source.clone_into(&mut key.0[0].1);
        key
    }
}

pub(super) fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    match file.metadata()? {
        metadata if metadata.is_file() => file.read(0, metadata.size as usize),
        _ => Err(io::Error::other("it is not a file")),
    }
}

pub(super) fn hex(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex().to_string()
}

/// Unambiguous, and still readable.
fn quoted(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> String {
    let quote = |word: &OsStr| format!("\"{}\"", word.as_bytes().escape_ascii());
    words.into_iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" ")
}

fn root_of(request: &Request) -> PathBuf {
    let root = request.root.clone().unwrap_or_else(|| flags::COMPILE_ROOT.get().into());
    // A working directory that has been deleted holds nothing, and must not stop a request that needs none.
    let start = if root.is_absolute() { PathBuf::new() } else { env::current_dir().unwrap_or_else(|_| "/".into()) };
    tidy(&start.join(root))
}

impl Plan {
    pub fn new(request: &Request, cache: &Cache) -> Result<Self> {
        request.check()?;
        let prebuilt = request.prebuilt || cache.fails_on_miss() || flags::COMPILE_PREBUILT.get();
        let (root, hardware) = (root_of(request), Hardware::find(request)?);
        let for_host = request.command.is_empty() && matches!(hardware, Hardware::Cpu);
        let environment = Environment::new(&request.environment, for_host);
        let targets = hardware.targets(request)?;
        let (toolchain, compiler) = toolchain::choose(request, &hardware, &environment, &root)?;
        let (path, name, text) = match &request.source {
            Source::Text { text, name } => {
                (None, name.as_deref().unwrap_or(toolchain.usual_name()).into(), Some(fallible::copy_of(text)?))
            }
            Source::File(given) => {
                let path = tidy(&root.join(given));
                let text = match read_file(&path) {
                    Ok(text) => Some(text),
                    Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                        return Err(Error::io(format_args!("cannot read the source {path:?}"), &cause));
                    }
                    Err(_) if prebuilt => None,
                    Err(_) => bail!(NotFound, "the source {path:?} does not exist; relative paths start from {root:?}"),
                };
                (Some(path), given.file_name().unwrap_or_default().to_owned(), text)
            }
        };
        let mut folders = Folders::new(&root, path.as_deref().and_then(Path::parent).unwrap_or(&root));
        let words = folders.parse(&[request.command.get(1..).unwrap_or_default(), &request.args].concat());
        let usual_limit =
            || Some(Duration::from_millis(flags::COMPILE_LIMIT_MS.get())).filter(|limit| !limit.is_zero());
        let (request, limit) = (request.try_clone()?, request.limit.unwrap_or_else(usual_limit));
        Ok(Self {
            request,
            hardware,
            targets,
            toolchain,
            compiler,
            environment,
            folders,
            words,
            name,
            path,
            text,
            limit,
            prebuilt,
        })
    }

    /// What messages call the source.
    pub fn label(&self) -> String {
        self.path.as_deref().unwrap_or(self.name.as_ref()).display().to_string()
    }

    pub fn key(&self, target: &str) -> Key {
        let request = &self.request;
        let numbered =
            |place: &Place| OsString::from_iter([format!("{{{}}}", place.base).as_ref(), place.rest.as_os_str()]);
        let arguments = quoted(folders::render(&self.words, numbered));
        let is_native = target == "native" || scan::find(arguments.as_bytes(), b"=native").is_some();
        let processor = if is_native { format!(" on {}", hex(target::processor().as_bytes())) } else { String::new() };
        let headers = request.headers.iter().map(|(name, text)| format!("{}={}", quoted([name]), hex(text)));
        let settings = Writer::default().list(request.environment.iter().map(|entry| entry.as_bytes())).finish();
        Key(vec![
            ("source", self.text.as_deref().map(hex).unwrap_or_default()),
            ("source's name", quoted([&self.name]) + if self.path.is_some() { "" } else { " (text)" }),
            ("toolchain", self.toolchain.name()),
            ("target", format!("{target}{processor}")),
            ("arguments", arguments),
            ("in-memory headers", headers.collect::<Vec<_>>().join(" ")),
            ("name expressions", quoted(&request.name_expressions)),
            ("environment", if settings.is_empty() { String::new() } else { hex(&settings) }),
            ("version command", quoted(&request.version_command)),
        ])
    }

    /// Tells this request from others with its key, whose headers or compiler may differ and fail differently.
    pub fn fingerprint(&self, key: &Key) -> String {
        let mut all = Writer(key.encode());
        all.list(self.folders.all().map(|(_, folder)| folder.as_os_str().as_bytes()));
        all.list(self.compiler.file.iter().map(|file| file.as_os_str().as_bytes())).bytes(self.compiler.spelling());
        all.list(
            self.environment.mattering.iter().map(|name| self.environment.get(name).unwrap_or_default().as_bytes()),
        );
        hex(&all.0)[..16].to_owned()
    }
}
