//! Compiled code: its bytes for each target, and its symbols once it is loaded.

#![allow(unsafe_code)]

use std::ffi::{CString, c_void};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use serde_json::{Value as Json, json};

use super::builder::BuildResult;
use super::inputs::{Input, InputKind};
use super::key::Key;
use super::resolved::ResolvedRequest;
use super::target::Hardware;
use crate::device::{self, Kernel};
use crate::error::{Error, Result, bail, error};
use crate::sys::identity;
use crate::sys::memory_library::MemoryLibrary;
use crate::sys::scratch::Scratch;

/// What a request compiled to. Each is loaded by itself, with statics of its own, and is unloaded when dropped.
pub struct Module {
    resolved: Arc<ResolvedRequest>,
    artifacts: Vec<Artifact>,
    code: OnceLock<Code>,
    token: u64,
}

struct Artifact {
    target: String,
    key: Key,
    result: BuildResult,
    file: OnceLock<(PathBuf, Scratch)>,
}

enum Code {
    Host(MemoryLibrary),
    /// With the index of its artifact.
    Device(device::Module, usize),
}

/// As `get_or_init`, for a value that can fail to be made and whose making may run the user's code.
fn once<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    cell.get().map_or_else(|| make().map(|result| cell.get_or_init(|| result)), Ok)
}

impl Module {
    pub(super) fn new(resolved: Arc<ResolvedRequest>, result: Vec<(Key, BuildResult)>) -> Result<Self> {
        let artifact = |(target, (key, result)): (&String, _)| Artifact {
            target: target.clone(),
            key,
            result,
            file: OnceLock::new(),
        };
        let artifacts = resolved.targets.iter().zip(result).map(artifact).collect();
        let module = Self { resolved, artifacts, code: OnceLock::new(), token: identity::fresh_token() };
        // What an external command makes need not be loadable at all.
        if !module.resolved.request.load_later
            && module.resolved.request.command.is_empty()
            && module.best_artifact().is_ok()
        {
            module.code()?;
        }
        Ok(module)
    }

    fn with_label(&self, error: Error) -> Error {
        error.on(format_args!("module {}", self.resolved.label()))
    }

    fn targets(&self) -> String {
        self.resolved.targets.join(",")
    }

    /// The index of the artifact that suits the hardware best.
    fn best_artifact(&self) -> Result<usize> {
        let fit = |artifact: &Artifact| self.resolved.hardware.fit(&artifact.target, &artifact.result.build.features);
        let fits: Vec<_> = self.artifacts.iter().map(fit).collect::<Result<_>>()?;
        let best = fits
            .into_iter()
            .enumerate()
            .rev()
            .filter_map(|(index, fit)| Some((index, fit?)))
            .max_by_key(|(_, fit)| *fit);
        best.map(|(index, _)| index)
            .ok_or_else(|| error!(Unavailable, "this hardware runs none of its targets, {}", self.targets()))
    }

    fn code(&self) -> Result<&Code> {
        let load = || {
            let index = self.best_artifact()?;
            let image = &self.artifacts[index].result.build.image;
            // SAFETY: the bytes are a compiler's, from this process or checked by a cache that is trusted for code.
            unsafe {
                match &self.resolved.hardware {
                    Hardware::Device(device) => Ok(Code::Device(device.load_module(image)?, index)),
                    _ => MemoryLibrary::new(image)
                        .map(Code::Host)
                        .map_err(|why| error!(Compile, "it cannot be loaded: {why}")),
                }
            }
        };
        once(&self.code, load).map_err(|error| self.with_label(error))
    }

    /// The address of a function or variable. On a device, the driver's handle of a kernel.
    pub fn symbol(&self, name: &str) -> Result<*mut c_void> {
        let Code::Host(library) = self.code()? else { return Ok(self.kernel(name)?.raw()) };
        let found = CString::new(name).ok().and_then(|name| library.symbol(&name));
        let advice = "it must not be static, and in C++ it needs extern \"C\"";
        Ok(found.ok_or_else(|| self.with_label(error!(NotFound, "it has no symbol {name:?}; {advice}")))?.as_ptr())
    }

    /// A kernel of a device's module, by its name or by one of the request's name expressions.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let Code::Device(module, index) = self.code()? else {
            return Err(self.with_label(error!(Unsupported, "code for the CPU is not launched; call its symbol")));
        };
        let mut lowered =
            self.resolved.request.name_expressions.iter().zip(&self.artifacts[*index].result.build.symbols);
        let symbol = lowered.find(|(expression, _)| *expression == name).map_or(name, |(_, symbol)| symbol);
        module.kernel(symbol).map_err(|error| self.with_label(error))
    }

    fn artifact(&self, target: Option<&str>) -> Result<&Artifact> {
        let Some(target) = target else { return Ok(&self.artifacts[self.best_artifact().unwrap_or(0)]) };
        let holds =
            |artifact: &&Artifact| artifact.target == target || artifact.target.split(',').any(|one| one == target);
        let missing =
            || self.with_label(error!(NotFound, "it was built for {}, and not for {target:?}", self.targets()));
        self.artifacts.iter().find(holds).ok_or_else(missing)
    }

    /// The compiler's output for a target. `None` is the one that suits the hardware, else the first.
    pub fn image(&self, target: Option<&str>) -> Result<&[u8]> {
        Ok(&self.artifact(target)?.result.build.image)
    }

    /// A private file that holds `image`, until the module is dropped.
    pub fn path(&self, target: Option<&str>) -> Result<&Path> {
        let artifact = self.artifact(target)?;
        let write =
            || Scratch::new().and_then(|scratch| Ok((scratch.write("module", &artifact.result.build.image)?, scratch)));
        Ok(&once(&artifact.file, || {
            write().map_err(|cause| self.with_label(Error::io("cannot write it to a file", &cause)))
        })?
        .0)
    }

    /// Whether its symbols are called, and not launched.
    pub fn is_for_cpu(&self) -> bool {
        matches!(self.resolved.hardware, Hardware::Cpu)
    }

    /// What a worker process can load, with a token that is unique to this module.
    pub(crate) fn for_worker(&self) -> Result<(&[u8], u64)> {
        if !self.is_for_cpu() {
            bail!(Argument, "module {} is not for the CPU; time a function that launches it", self.resolved.label());
        }
        Ok((
            &self.artifacts[self.best_artifact().map_err(|error| self.with_label(error))?].result.build.image,
            self.token,
        ))
    }

    /// As `compile::identity` of its request.
    pub(crate) fn identity(&self) -> Vec<u8> {
        self.artifacts.iter().flat_map(|artifact| artifact.key.digest()).collect()
    }

    /// Where it came from and why, with all that was hashed, as JSON.
    pub fn describe(&self) -> Json {
        let describe = |Artifact { target, key, result, .. }: &Artifact| {
            let inputs = Input::all(&result.build.inputs)
                .flatten()
                .filter(|input| input.kind != InputKind::Presence && !input.value.is_empty());
            let mut inputs: Vec<String> = inputs.map(|input| input.subject(&self.resolved)).collect();
            inputs.dedup();
            json!({
                "target": target,
                "bytes": result.build.image.len(),
                "compiler": result.build.compiler,
                "key": key.0.iter().map(|(part, value)| (*part, value.as_str())).collect::<Json>(),
                "inputs": inputs,
            })
        };
        let result = || self.artifacts.iter().map(|artifact| &artifact.result);
        json!({
            "source": self.resolved.label(),
            "built": result().any(|result| !result.reasons.is_empty()),
            "reasons": result().flat_map(|result| &result.reasons).collect::<Vec<_>>(),
            "warnings": result().map(|result| result.build.warnings.as_str()).collect::<String>(),
            "loaded": self.code.get().is_some(),
            "artifacts": self.artifacts.iter().map(describe).collect::<Json>(),
        })
    }
}
