//! The machine, this build, and shared libraries. Nothing here starts a process or changes the environment.

mod cpu;
mod cuda_folders;
mod library;
mod search;
pub mod toolkit;
mod version;

use std::ffi::CStr;

pub use cpu::CpuFeatures;
pub use library::{dependencies, find_dependency, find_library, load, preload};
pub use version::compare_versions;

pub use crate::sys::loader::Library;
pub use crate::sys::machine::c_library;
use crate::sys::{loader, machine};

/// What this build was compiled with.
#[derive(Clone, Copy, Debug)]
pub struct Build {
    /// Rust's name for the platform.
    pub target: &'static CStr,
    /// The compiler's name and version.
    pub compiler: &'static CStr,
    /// `release` or `debug`.
    pub profile: &'static CStr,
    /// Cargo features, separated by commas.
    pub features: &'static CStr,
}

macro_rules! from_build_script {
    ($name:literal) => {
        match CStr::from_bytes_with_nul(concat!(env!($name), "\0").as_bytes()) {
            Ok(text) => text,
            Err(_) => c"",
        }
    };
}

/// This build.
pub const BUILD: Build = Build {
    target: from_build_script!("BUILT_FOR"),
    compiler: from_build_script!("BUILT_BY"),
    profile: from_build_script!("BUILT_AS"),
    features: from_build_script!("BUILT_WITH"),
};

/// The machine and this build, as JSON.
pub fn describe() -> serde_json::Value {
    let (libc, libc_version) = c_library();
    let features = BUILD.features.to_string_lossy();
    serde_json::json!({
        "processor": machine::processor_name(),
        "cpu_features": CpuFeatures::present().names(),
        "kernel": machine::kernel_version(),
        "libc": libc.to_string_lossy(),
        "libc_version": libc_version.to_string_lossy(),
        "build": {
            "version": env!("CARGO_PKG_VERSION"),
            "file": loader::own_file().map(|file| file.display().to_string()),
            "target": BUILD.target.to_string_lossy(),
            "compiler": BUILD.compiler.to_string_lossy(),
            "profile": BUILD.profile.to_string_lossy(),
            "features": features.split_terminator(',').collect::<Vec<_>>(),
            "cpu_features": CpuFeatures::of_build().names(),
        },
    })
}
