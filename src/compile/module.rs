//! Compiled code: its bytes for each target, and its symbols once it is loaded.

#![allow(unsafe_code)]

use std::ffi::{CString, c_void};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use serde_json::{Value as Json, json};

use super::builder::Made;
use super::inputs::{Input, Kind};
use super::plan::{Key, Plan};
use super::target::Hardware;
use crate::device::{self, Kernel};
use crate::error::{Error, Result, bail, error};
use crate::sys::identity;
use crate::sys::memory_library::MemoryLibrary;
use crate::sys::scratch::Scratch;

/// What a request compiled to. Each is loaded by itself, with statics of its own, and is unloaded when dropped.
pub struct Module {
    plan: Arc<Plan>,
    artifacts: Vec<Artifact>,
    code: OnceLock<Code>,
    token: u64,
}

struct Artifact {
    target: String,
    key: Key,
    made: Made,
    file: OnceLock<(PathBuf, Scratch)>,
}

enum Code {
    Host(MemoryLibrary),
    /// With the place of its artifact.
    Device(device::Module, usize),
}

/// As `get_or_init`, for a value that can fail to be made and whose making may run the user's code.
fn once<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    cell.get().map_or_else(|| make().map(|made| cell.get_or_init(|| made)), Ok)
}

impl Module {
    pub(super) fn new(plan: Arc<Plan>, made: Vec<(Key, Made)>) -> Result<Self> {
        let artifact =
            |(target, (key, made)): (&String, _)| Artifact { target: target.clone(), key, made, file: OnceLock::new() };
        let artifacts = plan.targets.iter().zip(made).map(artifact).collect();
        let module = Self { plan, artifacts, code: OnceLock::new(), token: identity::fresh_token() };
        // What an external command makes need not be loadable at all.
        if !module.plan.request.load_later && module.plan.request.command.is_empty() && module.fittest().is_ok() {
            module.code()?;
        }
        Ok(module)
    }

    fn blame(&self, error: Error) -> Error {
        error.on(format_args!("module {}", self.plan.label()))
    }

    fn targets(&self) -> String {
        self.plan.targets.join(",")
    }

    /// The place of the artifact that suits the hardware best.
    fn fittest(&self) -> Result<usize> {
        let fit = |artifact: &Artifact| self.plan.hardware.fit(&artifact.target, &artifact.made.build.features);
        let fits: Vec<_> = self.artifacts.iter().map(fit).collect::<Result<_>>()?;
        let best = fits
            .into_iter()
            .enumerate()
            .rev()
            .filter_map(|(place, fit)| Some((place, fit?)))
            .max_by_key(|(_, fit)| *fit);
        best.map(|(place, _)| place)
            .ok_or_else(|| error!(Unavailable, "this hardware runs none of its targets, {}", self.targets()))
    }

    fn code(&self) -> Result<&Code> {
        let load = || {
            let place = self.fittest()?;
            let image = &self.artifacts[place].made.build.image;
            // SAFETY: the bytes are a compiler's, from this process or checked by a cache that is trusted for code.
            unsafe {
                match &self.plan.hardware {
                    Hardware::Device(device) => Ok(Code::Device(device.load_module(image)?, place)),
                    _ => MemoryLibrary::new(image)
                        .map(Code::Host)
                        .map_err(|why| error!(Compile, "it cannot be loaded: {why}")),
                }
            }
        };
        once(&self.code, load).map_err(|error| self.blame(error))
    }

    /// The address of a function or variable. On a device, the driver's handle of a kernel.
    pub fn symbol(&self, name: &str) -> Result<*mut c_void> {
        let Code::Host(library) = self.code()? else { return Ok(self.kernel(name)?.raw()) };
        let found = CString::new(name).ok().and_then(|name| library.symbol(&name));
        let advice = "it must not be static, and in C++ it needs extern \"C\"";
        Ok(found.ok_or_else(|| self.blame(error!(NotFound, "it has no symbol {name:?}; {advice}")))?.as_ptr())
    }

    /// A kernel of a device's module, by its name or by one of the request's name expressions.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let Code::Device(module, place) = self.code()? else {
            return Err(self.blame(error!(Unsupported, "code for the CPU is not launched; call its symbol")));
        };
        let mut lowered = self.plan.request.name_expressions.iter().zip(&self.artifacts[*place].made.build.symbols);
        let symbol = lowered.find(|(expression, _)| *expression == name).map_or(name, |(_, symbol)| symbol);
        module.kernel(symbol).map_err(|error| self.blame(error))
    }

    fn artifact(&self, target: Option<&str>) -> Result<&Artifact> {
        let Some(target) = target else { return Ok(&self.artifacts[self.fittest().unwrap_or(0)]) };
        let holds =
            |artifact: &&Artifact| artifact.target == target || artifact.target.split(',').any(|one| one == target);
        let missing = || self.blame(error!(NotFound, "it was built for {}, and not for {target:?}", self.targets()));
        self.artifacts.iter().find(holds).ok_or_else(missing)
    }

    /// The compiler's output for a target. `None` is the one that suits the hardware, else the first.
    pub fn image(&self, target: Option<&str>) -> Result<&[u8]> {
        Ok(&self.artifact(target)?.made.build.image)
    }

    /// A private file that holds `image`, until the module is dropped.
    pub fn path(&self, target: Option<&str>) -> Result<&Path> {
        let artifact = self.artifact(target)?;
        let write =
            || Scratch::new().and_then(|scratch| Ok((scratch.write("module", &artifact.made.build.image)?, scratch)));
        Ok(&once(&artifact.file, || {
            write().map_err(|cause| self.blame(Error::io("cannot write it to a file", &cause)))
        })?
        .0)
    }

    /// Whether its symbols are called, and not launched.
    pub fn is_for_cpu(&self) -> bool {
        matches!(self.plan.hardware, Hardware::Cpu)
    }

    /// What a worker process can load, with a number that no other module has.
    pub(crate) fn for_worker(&self) -> Result<(&[u8], u64)> {
        if !self.is_for_cpu() {
            bail!(Argument, "module {} is not for the CPU; time a function that launches it", self.plan.label());
        }
        Ok((&self.artifacts[self.fittest().map_err(|error| self.blame(error))?].made.build.image, self.token))
    }

    /// As `compile::identity` of its request.
    pub(crate) fn identity(&self) -> Vec<u8> {
        self.artifacts.iter().flat_map(|artifact| artifact.key.digest()).collect()
    }

    /// Where it came from and why, with all that was hashed, as JSON.
    pub fn describe(&self) -> Json {
        let describe = |Artifact { target, key, made, .. }: &Artifact| {
            let inputs = Input::all(&made.build.inputs)
                .flatten()
                .filter(|input| input.kind != Kind::Presence && !input.value.is_empty());
            let mut inputs: Vec<String> = inputs.map(|input| input.subject(&self.plan)).collect();
            inputs.dedup();
            json!({
                "target": target,
                "bytes": made.build.image.len(),
                "compiler": made.build.compiler,
                "key": key.0.iter().map(|(part, value)| (*part, value.as_str())).collect::<Json>(),
                "inputs": inputs,
            })
        };
        let made = || self.artifacts.iter().map(|artifact| &artifact.made);
        json!({
            "source": self.plan.label(),
            "built": made().any(|made| !made.reasons.is_empty()),
            "reasons": made().flat_map(|made| &made.reasons).collect::<Vec<_>>(),
            "warnings": made().map(|made| made.build.warnings.as_str()).collect::<String>(),
            "loaded": self.code.get().is_some(),
            "artifacts": self.artifacts.iter().map(describe).collect::<Json>(),
        })
    }
}
