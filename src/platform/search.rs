//! Where a library's name leads: the loader's own rules, between `STOKER_LIBRARY_PATH` and CUDA's folders.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::{Library, toolkit};
use crate::flags;
use crate::sys::{elf, loader};

/// A file, and how it is reached.
pub(super) struct Found {
    pub(super) path: PathBuf,
    pub(super) origin: Origin,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Loaded,
    /// The loader finds it by itself.
    Usual,
    /// The loader would not look there, so it must be loaded before whatever needs it.
    Hidden,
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
        return Some(Found { path: name.into(), origin: Origin::Usual })
            .filter(|found| found.path.exists())
            .ok_or_else(Vec::new);
    }
    if let Some(path) = Library::loaded(name).and_then(Library::path) {
        return Ok(Found { path, origin: Origin::Loaded });
    }
    let mut tried = Vec::new();
    let mut look = |folders: Vec<PathBuf>, origin| {
        let path = folders.iter().map(|folder| folder.join(name)).find(|path| elf::ends_search(path));
        tried.extend(folders);
        path.map(|path| Found { path, origin })
    };
    let cached = || loader::cached(name).iter().filter_map(|path| path.parent()).map(Path::to_owned).collect();
    look(flags::LIBRARY_PATH.get().0, Origin::Hidden)
        .or_else(|| look([rpath, &loader::environment_folders(), runpath].concat(), Origin::Usual))
        .or_else(|| look(cached(), Origin::Usual))
        .or_else(|| look(loader::default_folders(), Origin::Usual))
        .or_else(|| look(toolkit::folders_for(name), Origin::Hidden))
        .ok_or(tried)
}

/// Everything that a library needs, each after what it needs itself.
pub(super) fn dependencies(library: &Path) -> Vec<Dependency> {
    fn visit(library: &Path, inherited: &[PathBuf], seen: &mut HashSet<String>, list: &mut Vec<Dependency>) {
        let needs = elf::dependencies(library).unwrap_or_default();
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
