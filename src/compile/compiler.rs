//! Choosing the compiler for a request. `toolchain` runs it.

use std::env::consts::ARCH;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::environment::Environment;
use super::request::{Request, Source};
use super::target::Hardware;
use crate::device::{Device, Properties, nvrtc};
use crate::error::{Result, bail};

/// A kind of compiler.
pub(super) enum Toolchain {
    /// gcc, clang or a wrapper around one.
    Host {
        is_cpp_compiler: bool,
        is_cpp_source: bool,
    },
    /// A command line that the user gives.
    External {
        program: String,
    },
    Nvrtc,
    /// The compiler inside a plug-in's driver. `name` has the device and the driver's version, which identify it.
    Driver {
        device: Device,
        name: String,
        architecture: String,
    },
}

impl Toolchain {
    /// Its part of the key.
    pub fn name(&self) -> String {
        match self {
            Self::Host { .. } => format!("the host's compiler on {ARCH}"),
            Self::External { program } => format!("the command {program}"),
            Self::Nvrtc => "NVRTC".to_owned(),
            Self::Driver { name, .. } => name.clone(),
        }
    }

    /// The file name for source text that was given none.
    pub fn default_source_name(&self) -> &'static str {
        match self {
            Self::Host { is_cpp_compiler: true, .. } => "source.cpp",
            Self::Host { .. } | Self::External { .. } => "source.c",
            Self::Nvrtc => "source.cu",
            Self::Driver { .. } => "source.cl",
        }
    }

    /// Loads a compiler that is a library, on the caller's thread: a background thread could still be loading it when
    /// the process exits. A failure is reported by the build.
    pub fn preload(&self) {
        if matches!(self, Self::Nvrtc) {
            nvrtc::preload();
        }
    }
}

/// The program or library that a toolchain starts from.
pub(super) struct Compiler {
    /// As the user named it, with any words of its own.
    pub words: Vec<OsString>,
    /// Or why there is none.
    pub file: Result<PathBuf, String>,
}

impl Compiler {
    fn program(words: Vec<OsString>, environment: &Environment, root: &Path) -> Self {
        let name = words.first().cloned().unwrap_or_default();
        let file = environment.find_program(&name, root);
        Self { words, file: file.ok_or_else(|| format!("the compiler {name:?} was not found, or cannot be run")) }
    }

    /// One file can be several compilers, as clang is clang++. Its folder is left out, so that it can move with a tree.
    pub fn spelling(&self) -> String {
        let name = self.words.first().and_then(|name| Path::new(name).file_name());
        let words = name.into_iter().chain(self.words.iter().skip(1).map(OsString::as_os_str));
        words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ")
    }
}

/// The toolchain for a request, and its compiler.
pub(super) fn choose(
    request: &Request,
    hardware: &Hardware,
    environment: &Environment,
    root: &Path,
) -> Result<(Toolchain, Compiler)> {
    let on_cpu = matches!(hardware, Hardware::Cpu);
    let wants_gpu = match hardware {
        Hardware::Device(device) => device.kind() == "gpu",
        _ => request.device.as_ref().is_some_and(|name| name.kind() == Some("gpu")),
    };
    if !request.name_expressions.is_empty() && (!wants_gpu || !request.command.is_empty()) {
        bail!(Argument, "name_expressions are for NVRTC alone; set device to a GPU");
    }
    if request.compiler.is_some() && !on_cpu {
        bail!(Argument, "compiler is for the CPU; give a device's external compiler as command");
    }
    match (request.command.first(), hardware) {
        (Some(program), _) => {
            let compiler = Compiler::program(vec![program.clone()], environment, root);
            Ok((Toolchain::External { program: compiler.spelling() }, compiler))
        }
        (None, Hardware::Cpu) => Ok(choose_host(request, environment, root)),
        (None, _) if wants_gpu => {
            let file = nvrtc::find().map_err(|why| why.to_string());
            Ok((Toolchain::Nvrtc, Compiler { words: vec!["NVRTC".into()], file }))
        }
        (None, Hardware::Device(device)) => {
            let Properties { name, architecture, driver_version, .. } = device.properties()?;
            let name = format!("the {} compiler of {name}, version {driver_version}", device.kind());
            let file = Err("it is part of the driver".to_owned());
            let compiler = Compiler { words: vec![device.kind().into()], file };
            Ok((Toolchain::Driver { device: device.clone(), name, architecture }, compiler))
        }
        (None, Hardware::Absent(why)) => bail!(Unavailable, "{why}; its compiler needs it, unless you give a command"),
    }
}

/// `CC` may be a program with arguments, such as `ccache gcc`, or a path with spaces.
pub(super) fn named(name: &OsStr, environment: &Environment, root: &Path) -> Compiler {
    let whole = Compiler::program(vec![name.to_owned()], environment, root);
    let words = name.as_bytes().split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let words: Vec<OsString> = words.map(|word| OsStr::from_bytes(word).to_owned()).collect();
    let split = (whole.file.is_err() && words.len() > 1).then(|| Compiler::program(words, environment, root));
    split.filter(|split| split.file.is_ok()).unwrap_or(whole)
}

fn choose_host(request: &Request, environment: &Environment, root: &Path) -> (Toolchain, Compiler) {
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
    (Toolchain::Host { is_cpp_compiler: compiler.spelling().contains("++"), is_cpp_source: is_cpp }, compiler)
}
