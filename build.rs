//! Gives the shared library its SONAME and keeps it loaded for good.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libstoker.so.{}", env!("CARGO_PKG_VERSION_MAJOR"));
    // Our threads, thread-local destructors and fork handlers outlive any `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
