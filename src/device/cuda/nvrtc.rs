//! Compiling CUDA C with NVRTC.

use std::ffi::{CStr, c_char};
use std::ptr;

use cudarc::nvrtc::sys::{self, nvrtcProgram, nvrtcResult};

use crate::device::backend::{Compiled, Source};
use crate::error::{Result, bail, error};
use crate::platform::{self, toolkit};
use crate::sys::loader;

/// Every entry point that we call. cudarc panics on one that is missing.
const ENTRY_POINTS: &str = "nvrtcCreateProgram nvrtcDestroyProgram nvrtcCompileProgram nvrtcGetProgramLogSize \
    nvrtcGetProgramLog nvrtcGetCUBINSize nvrtcGetCUBIN nvrtcGetPTXSize nvrtcGetPTX nvrtcGetNumSupportedArchs \
    nvrtcGetSupportedArchs";

/// Loads NVRTC by its path, after which cudarc finds it by name.
fn load() -> Result<()> {
    let path = toolkit::find(toolkit::NVRTC).map_err(|absent| error!(Unavailable, "{absent}"))?;
    // NVRTC opens its built-ins by name, which does not reach a folder that only we know.
    let siblings = loader::entries(path.parent().unwrap_or(&path)).into_iter();
    let builtins = siblings.filter(|file| file.to_string_lossy().contains("/libnvrtc-builtins.so."));
    // SAFETY: these are NVIDIA's libraries, and the symbols are only looked for.
    unsafe {
        builtins.for_each(|file| _ = platform::load(file));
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

struct Program(nvrtcProgram);

impl Program {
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

impl Drop for Program {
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

/// Gives a cubin, which loads even where NVRTC is newer than the driver. For a GPU that is newer than NVRTC, PTX.
pub(super) fn compile(source: &Source<'_>, architecture: u32) -> Result<Compiled> {
    load()?;
    let Some(target) = nearest_known(architecture) else {
        bail!(Unsupported, "this NVRTC no longer compiles for sm_{architecture}; install an older one");
    };
    let exact = target == architecture;
    let target = format!("--gpu-architecture={}_{target}", if exact { "sm" } else { "compute" });
    let options = [&[target.as_str()], source.options].concat();
    Source { options: &options, ..*source }.with_c_text(|text, options| {
        let mut program = Program(ptr::null_mut());
        // SAFETY: the strings outlive the calls.
        let code = unsafe {
            match sys::nvrtcCreateProgram(&mut program.0, text, c"source.cu".as_ptr(), 0, ptr::null(), ptr::null())
                as u32
            {
                0 => sys::nvrtcCompileProgram(program.0, options.len() as i32, options.as_ptr()) as u32,
                code => code,
            }
        };
        let log = program.fetch(sys::nvrtcGetProgramLogSize, sys::nvrtcGetProgramLog);
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy().into_owned();
        let image = match (code, exact) {
            (0, true) => program.fetch(sys::nvrtcGetCUBINSize, sys::nvrtcGetCUBIN),
            (0, false) => program.fetch(sys::nvrtcGetPTXSize, sys::nvrtcGetPTX),
            _ => bail!(Compile, "NVRTC failed with error {code}: {log}"),
        };
        Ok(Compiled { image, log })
    })
}
