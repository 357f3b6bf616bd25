//! Finding and loading shared libraries, and explaining why one will not load.

#![allow(unsafe_code)]

use std::path::{Path, PathBuf};

use super::search::{self, Dependency, FoundBy};
use super::{Library, c_library};
use crate::error::{Error, Result, bail, error};
use crate::sys::elf;

/// The file that [`load`] would take for a name. A name with a slash is a path.
pub fn find_library(name: &str) -> Result<PathBuf> {
    if name.is_empty() {
        bail!(Argument, "a library's name cannot be empty");
    }
    if name.contains('/') && Path::new(name).try_exists().map_err(|cause| Error::io(name, &cause))? {
        return Ok(name.into());
    }
    search::locate(name, &[], &[])
        .map(|found| found.path)
        .map_err(|tried| error!(NotFound, "{}", not_found_message(name, &tried)))
}

/// The file that one of a library's dependencies resolves to. Nothing is loaded.
///
/// The dependency may be indirect, and its name may stop at any dot: `libgomp` finds `libgomp.so.1`.
pub fn find_dependency(library: &str, dependency: &str) -> Result<PathBuf> {
    let path = find_library(library)?;
    elf::dependencies(&path).map_err(|why| error!(Argument, "cannot read {}: {why}", path.display()))?;
    let matches =
        |name: &str| name.strip_prefix(dependency).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
    match search::dependencies(&path).into_iter().find(|needed| matches(&needed.name)) {
        Some(Dependency { found: Ok(found), .. }) => Ok(found.path),
        Some(missing) => bail!(Unavailable, "{}", missing_dependency_message(&missing).unwrap_or_default()),
        None => bail!(NotFound, "{} does not depend on {dependency}", path.display()),
    }
}

/// The files of all the libraries that a program or library needs, where they can be found. Nothing is loaded.
pub fn dependencies(path: &Path) -> Vec<PathBuf> {
    search::dependencies(path).into_iter().filter_map(|needed| Some(needed.found.ok()?.path)).collect()
}

/// Loads a library permanently, after any dependencies that only our search can find.
///
/// # Safety
/// The initialisers of all those libraries run, and must be sound.
pub unsafe fn load(name: impl AsRef<Path>) -> Result<Library> {
    // SAFETY: the initialisers of the library and its dependencies are sound, by this function's contract.
    unsafe { open(name.as_ref(), false) }
}

/// As [`load`], and makes the library's symbols available to those loaded later (`RTLD_GLOBAL`).
///
/// # Safety
/// The initialisers of the library and its dependencies run, and must be sound.
pub unsafe fn preload(name: impl AsRef<Path>) -> Result<Library> {
    // SAFETY: the initialisers of the library and its dependencies are sound, by this function's contract.
    unsafe { open(name.as_ref(), true) }
}

/// # Safety
/// The initialisers of the library and its dependencies are sound.
unsafe fn open(name: &Path, global: bool) -> Result<Library> {
    let path = match name.to_str().map_or_else(|| Ok(name.to_owned()), find_library) {
        Ok(path) => path,
        // The loader also knows the program's own search path.
        Err(absent) if name.file_name() == Some(name.as_os_str()) => {
            // SAFETY: the initialisers of whichever library has this name are sound, by this function's contract.
            return unsafe { Library::open(name, global) }.or(Err(absent));
        }
        Err(absent) => return Err(absent),
    };
    let dependencies = search::dependencies(&path);
    let found = || dependencies.iter().filter_map(|needed| needed.found.as_ref().ok());
    for file in
        [&path].into_iter().chain(found().filter(|found| found.found_by != FoundBy::Loaded).map(|found| &found.path))
    {
        elf::dependencies(file)
            .map_err(|why| error!(Unavailable, "cannot load {}: {why}; reinstall it", file.display()))?;
    }
    let extra = found().filter(|found| found.found_by == FoundBy::ExtraPath);
    // SAFETY: these are the library and its dependencies, whose initialisers are sound by this function's contract.
    let loaded = unsafe {
        let first = extra.map(|found| Library::open(&found.path, false)).find_map(Result::err);
        Library::open(&path, global).map_err(|why| first.unwrap_or(why))
    };
    loaded.map_err(|why| explain(&path, &why, &dependencies))
}

fn not_found_message(name: &str, tried: &[PathBuf]) -> String {
    if name.contains('/') {
        return format!("{name} does not exist");
    }
    let tried: Vec<_> = tried.iter().map(|folder| folder.to_string_lossy()).collect();
    format!(
        "{name} was not found in the loader's cache or in {}; install it, or add its folder to STOKER_LIBRARY_PATH",
        tried.join(", ")
    )
}

fn missing_dependency_message(dependency: &Dependency) -> Option<String> {
    let Dependency { name, needed_by, found } = dependency;
    Some(format!("{} needs {name}, but {}", needed_by.display(), not_found_message(name, found.as_ref().err()?)))
}

/// Adds a remedy to what the loader said.
fn explain(path: &Path, why: &str, dependencies: &[Dependency]) -> Error {
    let path = path.display();
    if let Some(unmet) =
        dependencies.iter().filter(|needed| why.contains(&needed.name)).find_map(missing_dependency_message)
    {
        return error!(Unavailable, "cannot load {path}: {unmet}");
    }
    let remedy = if why.contains("undefined symbol") || why.contains("symbol not found") {
        "preload the library that defines that symbol, or rebuild against the libraries installed here".to_owned()
    } else if why.contains("GLIBC_") {
        let (libc, version) = c_library();
        format!("this machine has {} {}: use a build for it", libc.to_string_lossy(), version.to_string_lossy())
    } else if why.contains("version `") {
        "that dependency is too old: put a newer one's folder in STOKER_LIBRARY_PATH, or rebuild".to_owned()
    } else if why.contains("static TLS") {
        "load it before other libraries, or name it in LD_PRELOAD".to_owned()
    } else if why.contains("failed to map segment") {
        "its file system may be mounted noexec: move it to one that is not".to_owned()
    } else {
        "reinstall it".to_owned()
    };
    error!(Unavailable, "cannot load {path}: {why}; {remedy}")
}
