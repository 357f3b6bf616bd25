//! Gives the shared library its SONAME and keeps it loaded for good, and notes how it was built.

use std::env;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Cargo passes these arguments on to the shared library of any crate that depends on this one.
    if option_env!("CARGO_PRIMARY_PACKAGE").is_some() {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libstoker.so.{}", env!("CARGO_PKG_VERSION_MAJOR"));
    }
    // Our threads, thread-local destructors and fork handlers outlive any `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");

    let cargo = |name| env::var(name).unwrap_or_default();
    let compiler = Command::new(cargo("RUSTC")).arg("--version").output().map(|done| done.stdout).unwrap_or_default();
    println!("cargo::rustc-env=BUILT_BY={}", String::from_utf8_lossy(&compiler).trim());
    println!("cargo::rustc-env=BUILT_FOR={}", cargo("TARGET"));
    println!("cargo::rustc-env=BUILT_AS={}", cargo("PROFILE"));
    let features = cargo("CARGO_CFG_FEATURE");
    let features: Vec<_> = features.split(',').filter(|&feature| feature != "default").collect();
    println!("cargo::rustc-env=BUILT_WITH={}", features.join(","));
}
