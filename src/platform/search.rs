//! Resolving a library's name to a file: first `STOKER_LIBRARY_PATH`, then the loader's own rules, then CUDA's folders.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::{Library, cuda_folders};
use crate::flags;
use crate::sys::{elf, loader};

/// A library's file, and which search found it.
pub(super) struct Found {
    pub(super) path: PathBuf,
    pub(super) found_by: FoundBy,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FoundBy {
    /// The process has loaded it already.
    Loaded,
    /// The loader finds it by itself.
    LoaderPath,
    /// The loader would not look there, so it must be loaded before whatever needs it.
    ExtraPath,
}

/// One library that another needs, directly or not.
pub(super) struct Dependency {
    pub(super) name: String,
    pub(super) needed_by: PathBuf,
    /// Its file, or the folders that were searched in vain.
    pub(super) found: Result<Found, Vec<PathBuf>>,
}

/// Finds a library by name, or gives the folders that were tried.
pub(super) fn locate(name: &str, rpath: &[PathBuf], runpath: &[PathBuf]) -> Result<Found, Vec<PathBuf>> {
    if name.contains('/') {
        return Some(Found { path: name.into(), found_by: FoundBy::LoaderPath })
            .filter(|found| found.path.exists())
            .ok_or_else(Vec::new);
    }
    if let Some(path) = Library::loaded(name).and_then(Library::path) {
        return Ok(Found { path, found_by: FoundBy::Loaded });
    }
    let mut tried = Vec::new();
    let mut search = |folders: Vec<PathBuf>, found_by| {
        let path = folders.iter().map(|folder| folder.join(name)).find(|path| elf::ends_search(path));
        tried.extend(folders);
        path.map(|path| Found { path, found_by })
    };
    let cached = || loader::cached(name).iter().filter_map(|path| path.parent()).map(Path::to_owned).collect();
    search(flags::LIBRARY_PATH.get().0, FoundBy::ExtraPath)
        .or_else(|| search([rpath, &loader::environment_folders(), runpath].concat(), FoundBy::LoaderPath))
        .or_else(|| search(cached(), FoundBy::LoaderPath))
        .or_else(|| search(loader::default_folders(), FoundBy::LoaderPath))
        .or_else(|| search(cuda_folders::folders_for(name), FoundBy::ExtraPath))
        .ok_or(tried)
}

/// A library's transitive dependencies, each listed after its own.
pub(super) fn dependencies(library: &Path) -> Vec<Dependency> {
    fn visit(library: &Path, inherited: &[PathBuf], seen: &mut HashSet<String>, list: &mut Vec<Dependency>) {
        let needs = elf::dependencies(library).unwrap_or_default();
        let own_rpath = if needs.runpath.is_empty() { &needs.rpath[..] } else { &[] };
        let chain = [own_rpath, inherited].concat();
        let rpath = if needs.runpath.is_empty() { &chain[..] } else { &[] };
        // The loader resolves all of a library's direct dependencies before any of theirs.
        let fresh: Vec<_> = needs.libraries.into_iter().filter(|name| seen.insert(name.clone())).collect();
        for name in fresh {
            let found = locate(&name, rpath, &needs.runpath);
            if let Ok(found) = &found {
                visit(&found.path, &chain, seen, list);
            }
            list.push(Dependency { name, needed_by: library.to_owned(), found });
        }
    }
    let mut list = Vec::new();
    visit(library, &[], &mut HashSet::new(), &mut list);
    list
}
