//! Choosing the versions of CUDA's libraries that work with this machine's driver and GPUs.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::find_library;
use crate::error::{Result, bail};

/// The names of NVRTC that we can use, best first.
pub const NVRTC: &[&str] = &["libnvrtc.so.13", "libnvrtc.so.12"];
/// The names of cuBLAS that we can use, best first.
pub const CUBLAS: &[&str] = &["libcublas.so.13", "libcublas.so.12"];

/// The newest major version of CUDA whose code runs here. There is no limit until the driver has started.
static MAX_MAJOR_VERSION: AtomicU32 = AtomicU32::new(u32::MAX);

/// Rules out toolkits after this major version. A toolkit needs a driver that is at least as new, and a GPU that it
/// still supports.
pub(crate) fn limit_to(major: u32) {
    MAX_MAJOR_VERSION.store(major, Relaxed);
}

/// Whether some of the names above are ruled out.
pub(crate) fn is_limited() -> bool {
    MAX_MAJOR_VERSION.load(Relaxed) < 13
}

/// How to get an NVRTC whose code runs here.
pub fn nvrtc_remedy() -> &'static str {
    match MAX_MAJOR_VERSION.load(Relaxed) {
        ..12 => "install NVIDIA's driver for CUDA 12 or later, and NVRTC",
        12 => "pip install nvidia-cuda-nvrtc-cu12, as this driver or GPU needs CUDA 12",
        _ => "pip install nvidia-cuda-nvrtc",
    }
}

/// As `find_any`, but skips the versions that are ruled out.
pub fn find(names: &[&str]) -> Result<PathBuf> {
    let newest = MAX_MAJOR_VERSION.load(Relaxed);
    let runs = |name: &&str| name.rsplit('.').next().and_then(|major| major.parse().ok()) <= Some(newest);
    match names.iter().position(runs) {
        Some(best) => find_any(&names[best..]),
        None => bail!(NotFound, "the driver is for CUDA {newest}, which is too old for {}", names.join(" and ")),
    }
}

/// The file of the first name that can be found.
pub(crate) fn find_any(names: &[&str]) -> Result<PathBuf> {
    let best = find_library(names[0]);
    names[1..].iter().fold(best, |found, name| found.or_else(|absent| find_library(name).or(Err(absent))))
}
