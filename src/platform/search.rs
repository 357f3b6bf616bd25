//! Where a library's name leads: the loader's own rules, between `STOKER_LIBRARY_PATH` and CUDA's folders.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::{Library, toolkit};
use crate::flags;
use crate::sys::{elf, loader};

/// A file, and how it is reached.
pub(super) struct Found {
    pub(super) path: PathBuf,
    /// The loader would not look there, so it must be loaded before whatever needs it.
    pub(super) preload: bool,
}

/// One library that another needs, directly or not.
pub(super) struct Dependency {
    pub(super) name: String,
    pub(super) needed_by: PathBuf,
    /// Or the folders that were tried.
    pub(super) found: Result<Found, Vec<PathBuf>>,
}

/// Finds a library by name, or gives the folders that were tried.
pub(super) fn locate(name: &str, rpath: &[PathBuf], runpath: &[PathBuf]) -> Result<Found, Vec<PathBuf>> {
    if name.contains('/') {
        return Some(Found { path: name.into(), preload: false })
            .filter(|found| found.path.exists())
            .ok_or_else(Vec::new);
    }
    if let Some(path) = Library::loaded(name).and_then(Library::path) {
        return Ok(Found { path, preload: false });
    }
    let mut tried = Vec::new();
    let mut look = |folders: Vec<PathBuf>, preload| {
        let path = folders.iter().map(|folder| folder.join(name)).find(|path| elf::ends_search(path));
        tried.extend(folders);
        path.map(|path| Found { path, preload })
    };
    let cached = || loader::cached(name).iter().filter_map(|path| path.parent()).map(Path::to_owned).collect();
    look(flags::LIBRARY_PATH.get().0, true)
        .or_else(|| look([rpath, &loader::environment_folders(), runpath].concat(), false))
        .or_else(|| look(cached(), false))
        .or_else(|| look(loader::default_folders(), false))
        .or_else(|| look(toolkit::folders_for(name), true))
        .ok_or(tried)
}

/// Everything that a library needs, each after what it needs itself.
pub(super) fn dependencies(library: &Path) -> Vec<Dependency> {
    fn visit(library: &Path, inherited: &[PathBuf], seen: &mut HashSet<String>, list: &mut Vec<Dependency>) {
        let needs = elf::needs(library).unwrap_or_default();
        let own_rpath = if needs.runpath.is_empty() { &needs.rpath[..] } else { &[] };
        let chain = [own_rpath, inherited].concat();
        let rpath = if needs.runpath.is_empty() { &chain[..] } else { &[] };
        // The loader settles all of a library's names before it looks into any of them.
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
