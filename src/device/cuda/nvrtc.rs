//! Compiling CUDA C with NVRTC.

use std::ffi::{CStr, CString, c_char};
use std::path::{Path, PathBuf};
use std::ptr;

use cudarc::nvrtc::sys::{self, nvrtcProgram, nvrtcResult};

use crate::device::backend::{Compiled, Source};
use crate::error::{Result, bail, error};
use crate::platform::{self, toolkit};
use crate::sys::loader;

/// Every entry point that we call. cudarc panics on one that is missing.
const ENTRY_POINTS: &str = "nvrtcCreateProgram nvrtcDestroyProgram nvrtcCompileProgram nvrtcGetProgramLogSize \
    nvrtcGetProgramLog nvrtcGetCUBINSize nvrtcGetCUBIN nvrtcGetPTXSize nvrtcGetPTX nvrtcGetNumSupportedArchs \
    nvrtcGetSupportedArchs nvrtcAddNameExpression nvrtcGetLoweredName nvrtcVersion";

/// The library's file. It is not loaded.
pub fn find() -> Result<PathBuf> {
    toolkit::find(toolkit::NVRTC).map_err(|absent| error!(Unavailable, "{absent}"))
}

/// The libraries of built-in functions that lie beside it.
pub fn builtins(library: &Path) -> Vec<PathBuf> {
    let siblings = loader::entries(library.parent().unwrap_or(library)).into_iter();
    siblings.filter(|file| file.to_string_lossy().contains("/libnvrtc-builtins.so.")).collect()
}

/// Such as `13.0`.
pub fn version() -> Result<String> {
    let (mut major, mut minor) = (0, 0);
    load()?;
    // SAFETY: the library is loaded, and both numbers are writable.
    unsafe { sys::nvrtcVersion(&mut major, &mut minor) };
    Ok(format!("{major}.{minor}"))
}

/// Loads NVRTC by its path, after which cudarc finds it by name.
fn load() -> Result<()> {
    let path = find()?;
    // SAFETY: these are NVIDIA's libraries, and the symbols are only looked for.
    unsafe {
        // NVRTC opens its built-ins by name, which does not reach a folder that only we know.
        builtins(&path).into_iter().for_each(|file| _ = platform::load(file));
        platform::load(&path)?;
        if !sys::is_culib_present() {
            bail!(Unavailable, "{} is not NVRTC 12 or 13; reinstall it", path.display());
        }
        match ENTRY_POINTS.split(' ').find(|name| sys::culib().get::<*const ()>(*name).is_err()) {
            Some(missing) => bail!(Unavailable, "{} lacks {missing}; install NVRTC 12 or 13", path.display()),
            None => Ok(()),
        }
    }
}

struct Compilation(nvrtcProgram);

impl Compilation {
    fn symbol(&self, name_expression: &CStr) -> String {
        let mut symbol = c"".as_ptr();
        // SAFETY: the program is compiled, and the symbol lives as long as it does.
        unsafe {
            sys::nvrtcGetLoweredName(self.0, name_expression.as_ptr(), &mut symbol);
            CStr::from_ptr(symbol).to_string_lossy().into_owned()
        }
    }

    /// One of the program's results, which NVRTC gives in two calls.
    fn fetch(
        &self,
        size_of: unsafe fn(nvrtcProgram, *mut usize) -> nvrtcResult,
        read: unsafe fn(nvrtcProgram, *mut c_char) -> nvrtcResult,
    ) -> Vec<u8> {
        let mut size = 0;
        // SAFETY: the program is live, and the bytes are as many as NVRTC asked for.
        unsafe {
            size_of(self.0, &mut size);
            let mut bytes = vec![0; size];
            if size > 0 {
                read(self.0, bytes.as_mut_ptr().cast());
            }
            bytes
        }
    }
}

impl Drop for Compilation {
    fn drop(&mut self) {
        // SAFETY: the program is ours.
        unsafe { sys::nvrtcDestroyProgram(&mut self.0) };
    }
}

/// The newest architecture that NVRTC knows and that is no newer than `wanted`.
fn nearest_known(wanted: u32) -> Option<u32> {
    let mut count = 0;
    // SAFETY: the list has room for as many as NVRTC counted.
    unsafe {
        sys::nvrtcGetNumSupportedArchs(&mut count);
        let mut known = vec![0_u32; count as usize];
        sys::nvrtcGetSupportedArchs(known.as_mut_ptr().cast());
        known.into_iter().filter(|&known| known <= wanted).max()
    }
}

/// `sm_90` gives a cubin, which loads even where NVRTC is newer than the driver. A card that is newer than NVRTC gets
/// the newest PTX.
fn architecture_for(target: &str) -> Result<String> {
    let number = target.strip_prefix("sm_").and_then(|rest| rest.trim_end_matches(['a', 'f']).parse().ok());
    match number.map(|number| (number, nearest_known(number))) {
        None if target.starts_with("compute_") => Ok(target.to_owned()),
        None => bail!(Argument, "{target:?} is not a CUDA target, such as sm_90 or compute_90"),
        Some((_, None)) => bail!(Unsupported, "this NVRTC no longer compiles for {target}; install an older one"),
        Some((number, Some(known))) => Ok(if known == number { target.to_owned() } else { format!("compute_{known}") }),
    }
}

/// What NVRTC needs beside a source. It needs no GPU.
pub struct Program {
    /// The source's file name. Its folder is searched for headers.
    pub name: String,
    /// Such as `sm_90` or `compute_90`.
    pub target: String,
    /// Templates to instantiate.
    pub name_expressions: Vec<String>,
}

impl Program {
    /// Also gives the symbol of each name expression.
    pub fn compile(&self, source: &Source<'_>) -> Result<(Compiled, Vec<String>)> {
        load()?;
        let architecture = architecture_for(&self.target)?;
        let option = format!("--gpu-architecture={architecture}");
        let options = [&[option.as_str()], source.options].concat();
        let names = [&self.name].into_iter().chain(&self.name_expressions).map(|name| CString::new(name.as_str()));
        let names: Vec<_> = names.collect::<Result<_, _>>().map_err(|_| error!(Argument, "a name has a NUL"))?;
        Source { options: &options, ..*source }.with_c_text(|text, options| {
            let mut made = Compilation(ptr::null_mut());
            // SAFETY: the strings outlive the calls, and the program is used only if it was created.
            let code = unsafe {
                let create =
                    sys::nvrtcCreateProgram(&mut made.0, text, names[0].as_ptr(), 0, ptr::null(), ptr::null()) as u32;
                let add = names[1..].iter().map(|name| sys::nvrtcAddNameExpression(made.0, name.as_ptr()) as u32);
                let failure = [create].into_iter().chain(add).find(|&code| code != 0);
                failure
                    .unwrap_or_else(|| sys::nvrtcCompileProgram(made.0, options.len() as i32, options.as_ptr()) as u32)
            };
            let log = made.fetch(sys::nvrtcGetProgramLogSize, sys::nvrtcGetProgramLog);
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy().into_owned();
            let image = match code {
                0 if architecture.starts_with("sm_") => made.fetch(sys::nvrtcGetCUBINSize, sys::nvrtcGetCUBIN),
                0 => made.fetch(sys::nvrtcGetPTXSize, sys::nvrtcGetPTX),
                _ => bail!(Compile, "NVRTC failed with error {code} for {architecture}:\n{log}"),
            };
            if image.is_empty() {
                bail!(
                    Compile,
                    "NVRTC made no code for {architecture}; name the target as such, and not in an argument"
                );
            }
            Ok((Compiled { image, log }, names[1..].iter().map(|name| made.symbol(name)).collect()))
        })
    }
}
