//! Compiling CUDA C with NVRTC.

use std::ffi::{CStr, CString, c_char};
use std::path::{Path, PathBuf};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cudarc::nvrtc::sys::{self, nvrtcProgram};

use super::entry_points;
use crate::device::backend::{Compiled, Source};
use crate::error::{Error, Result, bail, error};
use crate::platform::{self, toolkit};
use crate::sys::exit::{self, Libraries};
use crate::sys::{fallible, loader};

entry_points! {
    struct Nvrtc like sys {
        nvrtcVersion(*mut i32, *mut i32);
        nvrtcGetNumSupportedArchs(*mut i32);
        nvrtcGetSupportedArchs(*mut i32);
        nvrtcCreateProgram(*mut nvrtcProgram, Text, Text, i32, *const Text, *const Text);
        nvrtcDestroyProgram(*mut nvrtcProgram);
        nvrtcAddNameExpression(nvrtcProgram, Text);
        nvrtcCompileProgram(nvrtcProgram, i32, *const Text);
        nvrtcGetLoweredName(nvrtcProgram, Text, *mut Text);
        nvrtcGetProgramLogSize(nvrtcProgram, *mut usize);
        nvrtcGetProgramLog(nvrtcProgram, *mut c_char);
        nvrtcGetCUBINSize(nvrtcProgram, *mut usize);
        nvrtcGetCUBIN(nvrtcProgram, *mut c_char);
        nvrtcGetPTXSize(nvrtcProgram, *mut usize);
        nvrtcGetPTX(nvrtcProgram, *mut c_char);
    }
}

type Text = *const c_char;

const OUT_OF_MEMORY: u32 = sys::nvrtcResult::NVRTC_ERROR_OUT_OF_MEMORY as u32;

/// Otherwise NVRTC lifts the whole process's `RLIMIT_STACK` while it compiles, which does nothing for our thread.
const KEEP_STACK_LIMIT: &str = "--modify-stack-limit=false";

/// The library's file. It is not loaded. One that is too new for this machine can still build for another.
pub fn find() -> Result<PathBuf> {
    toolkit::find(toolkit::NVRTC).or_else(|why| toolkit::find_any(toolkit::NVRTC).or(Err(absent(why))))
}

pub(super) fn absent(why: Error) -> Error {
    error!(Unavailable, "{why}; to get NVRTC, {}", toolkit::nvrtc_remedy())
}

/// The libraries of built-in functions that lie beside it.
pub fn builtins(library: &Path) -> Vec<PathBuf> {
    let siblings = loader::entries(library.parent().unwrap_or(library)).into_iter();
    siblings.filter(|file| file.to_string_lossy().contains("/libnvrtc-builtins.so.")).collect()
}

/// Such as `13.0`.
pub fn version() -> Result<String> {
    let (mut major, mut minor) = (0, 0);
    let nvrtc = load()?;
    // SAFETY: the library is loaded, and both numbers are writable.
    unsafe { (nvrtc.nvrtcVersion)(&mut major, &mut minor) };
    Ok(format!("{major}.{minor}"))
}

/// Loads it now if it can, so that no thread of ours has to. Its initialisers register destructors, which an exit from
/// a thread other than the main one could run in mid-load.
pub fn preload() {
    static IS_LOADED: AtomicBool = AtomicBool::new(false);
    if !IS_LOADED.load(Relaxed) && load().is_ok() {
        IS_LOADED.store(true, Relaxed);
    }
}

fn load() -> Result<Nvrtc> {
    let path = find()?;
    exit::while_loading(|| {
        // SAFETY: these are NVIDIA's libraries.
        let library = unsafe {
            // NVRTC opens its built-ins by name, which does not reach a folder that only we know.
            builtins(&path).into_iter().for_each(|file| _ = platform::load(file));
            platform::load(&path)?
        };
        let lacks = |missing| error!(Unavailable, "{} lacks {missing}; reinstall it", path.display());
        let nvrtc = Nvrtc::of(library).map_err(lacks)?;
        exit::precede_destructors(Libraries::At(nvrtc.nvrtcVersion as *const _));
        Ok(nvrtc)
    })
}

struct Compilation<'a>(nvrtcProgram, &'a Nvrtc);

impl Compilation<'_> {
    fn symbol(&self, name_expression: &CStr) -> String {
        let mut symbol = c"".as_ptr();
        // SAFETY: the program is compiled, and the symbol lives as long as it does.
        unsafe {
            (self.1.nvrtcGetLoweredName)(self.0, name_expression.as_ptr(), &mut symbol);
            CStr::from_ptr(symbol).to_string_lossy().into_owned()
        }
    }

    /// One of the program's results, which NVRTC gives in two calls.
    fn fetch(
        &self,
        size_of: unsafe extern "C" fn(nvrtcProgram, *mut usize) -> u32,
        read: unsafe extern "C" fn(nvrtcProgram, *mut c_char) -> u32,
    ) -> Result<Vec<u8>> {
        let mut size = 0;
        // SAFETY: the program is live, and the bytes are as many as NVRTC asked for.
        unsafe {
            size_of(self.0, &mut size);
            let mut bytes = fallible::collected(std::iter::repeat_n(0, size))?;
            if size > 0 {
                read(self.0, bytes.as_mut_ptr().cast());
            }
            Ok(bytes)
        }
    }
}

impl Drop for Compilation<'_> {
    fn drop(&mut self) {
        // SAFETY: the program is ours.
        unsafe { (self.1.nvrtcDestroyProgram)(&mut self.0) };
    }
}

/// The newest architecture that NVRTC knows and that is no newer than `wanted`.
fn nearest_known(nvrtc: &Nvrtc, wanted: u32) -> Option<u32> {
    let mut count = 0;
    // SAFETY: the list has as many items as NVRTC counted.
    unsafe {
        (nvrtc.nvrtcGetNumSupportedArchs)(&mut count);
        let mut known = vec![0_u32; count as usize];
        (nvrtc.nvrtcGetSupportedArchs)(known.as_mut_ptr().cast());
        known.into_iter().filter(|&known| known <= wanted).max()
    }
}

/// `sm_90` gives a cubin, which loads even where NVRTC's minor version is above the driver's. A card that is newer than
/// NVRTC gets the newest PTX.
fn architecture_for(nvrtc: &Nvrtc, target: &str) -> Result<String> {
    let number = target.strip_prefix("sm_").and_then(|rest| rest.trim_end_matches(['a', 'f']).parse().ok());
    match number.map(|number| (number, nearest_known(nvrtc, number))) {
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
        let nvrtc = load()?;
        exit::while_compiling(|| self.compile_with(&nvrtc, source))
    }

    fn compile_with(&self, nvrtc: &Nvrtc, source: &Source<'_>) -> Result<(Compiled, Vec<String>)> {
        let architecture = architecture_for(nvrtc, &self.target)?;
        let option = format!("--gpu-architecture={architecture}");
        let mut options = [&[option.as_str()], source.options].concat();
        if !options.iter().any(|option| option.contains("-modify-stack-limit")) {
            options.insert(0, KEEP_STACK_LIMIT);
        }
        let names = [&self.name].into_iter().chain(&self.name_expressions).map(|name| CString::new(name.as_str()));
        let names: Vec<_> = names.collect::<Result<_, _>>().map_err(|_| error!(Argument, "a name has a NUL"))?;
        Source { options: &options, ..*source }.with_c_text(|text, options| {
            let mut made = Compilation(ptr::null_mut(), nvrtc);
            // SAFETY: the strings outlive the calls, and the program is used only if it was created.
            let code = unsafe {
                let create =
                    (nvrtc.nvrtcCreateProgram)(&mut made.0, text, names[0].as_ptr(), 0, ptr::null(), ptr::null());
                let add = names[1..].iter().map(|name| (nvrtc.nvrtcAddNameExpression)(made.0, name.as_ptr()));
                let failure = [create].into_iter().chain(add).find(|&code| code != 0);
                failure.unwrap_or_else(|| (nvrtc.nvrtcCompileProgram)(made.0, options.len() as i32, options.as_ptr()))
            };
            let log = made.fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)?;
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy().into_owned();
            let image = match code {
                0 if architecture.starts_with("sm_") => made.fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)?,
                0 => made.fetch(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)?,
                OUT_OF_MEMORY => bail!(Memory, "NVRTC ran out of memory:\n{log}"),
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
