//! The machine, this build and shared libraries, for C.

use std::ffi::c_char;

use super::arguments::{optional_os_str, optional_text, output, text, write_sized};
use super::boundary::boundary;
use super::hold::return_text;
use crate::abi::{stoker_handle, stoker_platform, stoker_status};
use crate::error::bail;
use crate::platform::{self, BUILD, CpuFeatures};

/// Describes the machine and this build. Set `platform->struct_size` first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_platform_get(platform: *mut stoker_platform) -> stoker_status {
    boundary(|| {
        let (libc, libc_version) = platform::c_library();
        let found = stoker_platform {
            struct_size: 0,
            cpu_features: CpuFeatures::present().0,
            build_cpu_features: CpuFeatures::of_build().0,
            libc: libc.as_ptr(),
            libc_version: libc_version.as_ptr(),
            build_target: BUILD.target.as_ptr(),
            build_compiler: BUILD.compiler.as_ptr(),
            build_profile: BUILD.profile.as_ptr(),
            build_features: BUILD.features.as_ptr(),
        };
        // SAFETY: `platform` is NULL or writable for its `struct_size`.
        unsafe { write_sized(platform, &found, "platform") }
    })
}

/// Sets `*order` to -1, 0 or 1 as version `a` is older than, the same as or newer than `b`. Any text is a version.
///
/// Whatever precedes the first digit is ignored, and "2.9" < "2.10rc1" < "2.10" = "v2.10.0" < "2.10-ubuntu1".
///
/// The suffixes `dev`, `a`, `alpha`, `b`, `beta`, `pre` and `rc` come before a release, and any other suffix after it.
/// Numbers may have any length.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_version_compare(a: *const c_char, b: *const c_char, order: *mut i32) -> stoker_status {
    boundary(|| {
        // SAFETY: `a` and `b` are NULL or C strings; `order` is NULL or writable.
        let (a, b, order) =
            unsafe { (optional_os_str(a, "version a")?, optional_os_str(b, "version b")?, output(order, "order")?) };
        let Some((a, b)) = a.zip(b) else { bail!(Argument, "version a or b is NULL") };
        order.write(platform::compare_versions(&a.to_string_lossy(), &b.to_string_lossy()) as i32);
        Ok(())
    })
}

/// Finds a shared library without loading it. `*path` is valid until the caller releases `hold`.
///
/// With a NULL `needed_by`, it finds the file that `stoker_library_preload` would load. Otherwise it resolves the
/// dependency `name` of the library `needed_by`, and `name` may stop at any dot, as "libgomp" does. It gives
/// `STOKER_E_NOT_FOUND` if there is no such library or dependency, and `STOKER_E_UNAVAILABLE` if the dependency is
/// declared but its file is missing.
///
/// It does not know `glibc-hwcaps` folders, the program's own `RPATH`, or `$LIB` and `$PLATFORM` in a path, all of
/// which loading leaves to the loader.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_library_find(
    name: *const c_char,
    needed_by: *const c_char,
    path: *mut *const c_char,
    hold: *mut stoker_handle,
) -> stoker_status {
    // SAFETY: `name` and `needed_by` are NULL or C strings; `path` and `hold` are NULL or writable.
    boundary(|| unsafe {
        let name = text(name, "name")?;
        let found = match optional_text(needed_by, "needed_by")? {
            Some(library) => platform::find_dependency(library, name),
            None => platform::find_library(name),
        };
        return_text(&found?.to_string_lossy(), path, "path", hold)
    })
}

/// Loads a shared library and never unloads it, so that libraries loaded later find it and its symbols.
///
/// A name with a slash is a path. Other names, and the library's dependencies, are looked for in `STOKER_LIBRARY_PATH`,
/// then where the dynamic loader looks, then in CUDA's folders and pip's wheels. A library that exists but cannot be
/// loaded gives `STOKER_E_UNAVAILABLE`, and the message names the missing dependency or symbol.
///
/// pip's wheels are looked for beside Stoker, on `PYTHONPATH`, in the virtual environment, in `~/.local` and in the
/// system's Python. A file that is cut short, is no library or is for another processor is refused before the loader
/// sees it. Stoker never opens one of CUDA's libraries by a name without a version.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_library_preload(name: *const c_char) -> stoker_status {
    // SAFETY: `name` is NULL or a C string, and the library's initialisers are safe to run in this process.
    boundary(|| unsafe { platform::preload(text(name, "name")?) }.map(drop))
}
