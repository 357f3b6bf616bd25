//! The compilers, behind one interface.

mod command;
mod device;
mod host;
mod site;
pub(super) mod verbose;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub(super) use host::installed;
pub(super) use site::Site;

use super::Request;
use super::environment::Environment;
use super::record::Build;
use super::target::Hardware;
use crate::error::{Result, bail};

pub(super) trait Toolchain: Send + Sync {
    /// Its part of the key.
    fn name(&self) -> String;

    /// The name of source text that was given none.
    fn usual_name(&self) -> &'static str;

    /// Does the part of a build that must not be left running in the background. A failure shows in `build`.
    fn prepare(&self) {}

    /// Compiles for the site's target, and leaves what that depended on in the site's evidence.
    fn build(&self, site: &mut Site<'_>) -> Result<Build>;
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

pub(super) fn choose(
    request: &Request,
    hardware: &Hardware,
    environment: &Environment,
    root: &Path,
) -> Result<(Box<dyn Toolchain>, Compiler)> {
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
            Ok((Box::new(command::External(compiler.spelling())), compiler))
        }
        (None, Hardware::Cpu) => Ok(host::choose(request, environment, root)),
        (None, _) if wants_gpu => Ok(device::nvrtc()),
        (None, Hardware::Device(device)) => device::own(device),
        (None, Hardware::Absent(why)) => bail!(Unavailable, "{why}; its compiler needs it, unless you give a command"),
    }
}
