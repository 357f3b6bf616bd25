//! A request resolved against this machine: its source is read, its compiler is found and its paths are numbered.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, io};

use super::bytes::{find, hex, read_file};
use super::compiler::{self, Compiler, Toolchain};
use super::encoding::Writer;
use super::environment::Environment;
use super::folders::{self, Argument, Folders, RelocatablePath, normalize};
use super::key::Key;
use super::request::{Request, Source};
use super::target::{self, Hardware};
use crate::cache::Cache;
use crate::error::{Error, Result, bail};
use crate::flags;
use crate::sys::Timeout;
use crate::sys::fallible;

pub(super) struct ResolvedRequest {
    pub request: Request,
    pub hardware: Hardware,
    pub targets: Vec<String>,
    pub toolchain: Toolchain,
    pub compiler: Compiler,
    pub environment: Environment,
    pub folders: Folders,
    /// An external command's arguments, followed by the request's.
    pub arguments: Vec<Argument>,
    /// The source's file name.
    pub name: OsString,
    /// `None` for source text.
    pub path: Option<PathBuf>,
    /// `None` if a prebuilt request's file is absent.
    pub text: Option<Vec<u8>>,
    pub limit: Timeout,
    pub prebuilt: bool,
}

/// Joins words so that different lists never give the same text, and people can still read it.
fn quoted(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> String {
    let quote = |word: &OsStr| format!("\"{}\"", word.as_bytes().escape_ascii());
    words.into_iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" ")
}

fn root_of(request: &Request) -> PathBuf {
    let root = request.root.clone().unwrap_or_else(|| flags::COMPILE_ROOT.get().into());
    // A deleted working directory must not fail a request that uses no relative path.
    let start = if root.is_absolute() { PathBuf::new() } else { env::current_dir().unwrap_or_else(|_| "/".into()) };
    normalize(&start.join(root))
}

impl ResolvedRequest {
    pub fn new(request: &Request, cache: &Cache) -> Result<Self> {
        request.check()?;
        let prebuilt = request.prebuilt || cache.fails_on_miss() || flags::COMPILE_PREBUILT.get();
        let (root, hardware) = (root_of(request), Hardware::find(request)?);
        let for_host = request.command.is_empty() && matches!(hardware, Hardware::Cpu);
        let environment = Environment::new(&request.environment, for_host);
        let targets = hardware.targets(request)?;
        let (toolchain, compiler) = compiler::choose(request, &hardware, &environment, &root)?;
        let (path, name, text) = match &request.source {
            Source::Text { text, name } => (
                None,
                name.as_deref().unwrap_or(toolchain.default_source_name()).into(),
                Some(fallible::copy_of(text)?),
            ),
            Source::File(given) => {
                let path = normalize(&root.join(given));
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
        let arguments = folders.parse(&[request.command.get(1..).unwrap_or_default(), &request.args].concat());
        let default_limit =
            || Some(Duration::from_millis(flags::COMPILE_LIMIT_MS.get())).filter(|limit| !limit.is_zero());
        let (request, limit) = (request.try_clone()?, request.limit.unwrap_or_else(default_limit));
        Ok(Self {
            request,
            hardware,
            targets,
            toolchain,
            compiler,
            environment,
            folders,
            arguments,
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
        let numbered = |location: &RelocatablePath| {
            OsString::from_iter([format!("{{{}}}", location.base).as_ref(), location.rest.as_os_str()])
        };
        let arguments = quoted(folders::render(&self.arguments, numbered));
        let is_native = target == "native" || find(arguments.as_bytes(), b"=native").is_some();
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

    /// Distinguishes requests that share a key but have other folders, compilers or variables, and so may fail
    /// differently.
    pub fn fingerprint(&self, key: &Key) -> String {
        let mut all = Writer(key.encode());
        all.list(self.folders.all().map(|(_, folder)| folder.as_os_str().as_bytes()));
        all.list(self.compiler.file.iter().map(|file| file.as_os_str().as_bytes())).bytes(self.compiler.spelling());
        all.list(self.environment.tracked.iter().map(|name| self.environment.get(name).unwrap_or_default().as_bytes()));
        hex(&all.0)[..16].to_owned()
    }
}
