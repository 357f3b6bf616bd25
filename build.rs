//! Sets the shared library's SONAME, stops it from being unloaded, records how it was built, and lists the operators.
//! With the feature `headers`, it also runs cbindgen.

#[cfg(feature = "headers")]
#[path = "scripts/header/generate.rs"]
mod header;

use std::process::Command;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "headers")]
    header::check_or_rewrite();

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
    let features: Vec<_> = features.split(',').filter(|feature| !["default", "headers"].contains(feature)).collect();
    println!("cargo::rustc-env=BUILT_WITH={}", features.join(","));
    println!("cargo::rustc-env=OPERATOR_NAMES={}", operator_names().join(" "));
}

/// The name in each row of the table of operators, sorted, for `src/flags/operator_types.rs`.
fn operator_names() -> Vec<String> {
    const TABLE: &str = "src/interpreter/ops/table";
    println!("cargo::rerun-if-changed={TABLE}");
    let files = fs::read_dir(TABLE).expect(TABLE).map(|entry| entry.expect(TABLE).path());
    let mut names = Vec::new();
    for file in files.filter(|file| file.extension().is_some_and(|extension| extension == "rs")) {
        let text = fs::read_to_string(file).expect(TABLE);
        let code: String = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
        names.extend(code.split("OpDef::new(").skip(1).filter_map(|row| Some(row.split('"').nth(1)?.to_owned())));
    }
    names.sort();
    names
}
