//! The folders in which CUDA's installers and pip put its libraries, and which the loader does not search.

use std::env;
use std::path::{Path, PathBuf};

use super::compare_versions;
use crate::sys::loader::{self, entries};

/// Where one of the toolkit's libraries may be. The driver is not among them: a toolkit has only its stub.
pub(super) fn folders_for(name: &str) -> Vec<PathBuf> {
    if !(name.starts_with("libcu") || name.starts_with("libnv")) || name.starts_with("libcuda.") {
        return Vec::new();
    }
    let named = paths_in(&["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"]);
    let mut usual = [starting_with(Path::new("/usr/local"), "cuda"), starting_with(Path::new("/opt"), "cuda")].concat();
    // The folder without a version is the machine's default, so it comes first. The rest follow, newest first.
    usual.sort_by(|a, b| compare_versions(&b.to_string_lossy(), &a.to_string_lossy()));
    usual.sort_by_key(|toolkit| !toolkit.ends_with("cuda"));

    let in_toolkit = |toolkit: &PathBuf| ["lib64", "lib"].map(|folder| toolkit.join(folder));
    let wheels =
        site_packages().into_iter().flat_map(|site| entries(&site.join("nvidia"))).map(|wheel| wheel.join("lib"));
    let folders = named.iter().flat_map(in_toolkit).chain(wheels).chain(usual.iter().flat_map(in_toolkit));
    folders.filter(|folder| folder.is_dir()).collect()
}

/// Where pip may have put wheels, found without running Python.
fn site_packages() -> Vec<PathBuf> {
    let program = env::current_exe().ok();
    let prefixes = (paths_in(&["VIRTUAL_ENV", "CONDA_PREFIX"]).into_iter())
        .chain(program.iter().filter_map(|program| program.ancestors().nth(2)).map(Path::to_owned))
        .chain(paths_in(&["HOME"]).into_iter().map(|home| home.join(".local")))
        .chain(["/usr/local", "/usr"].map(PathBuf::from));
    let pythons = prefixes.flat_map(|prefix| starting_with(&prefix.join("lib"), "python3"));
    let sites = pythons.flat_map(|python| ["site-packages", "dist-packages"].map(|site| python.join(site)));

    let own_file = loader::own_file().unwrap_or_default();
    let enclosing = own_file.ancestors().filter(|folder| folder.to_string_lossy().ends_with("-packages"));
    enclosing.map(Path::to_owned).chain(paths_in(&["PYTHONPATH"])).chain(sites).collect()
}

fn paths_in(variables: &[&str]) -> Vec<PathBuf> {
    let values: Vec<_> = variables.iter().filter_map(env::var_os).collect();
    values.iter().flat_map(env::split_paths).filter(|path| path.is_absolute()).collect()
}

fn starting_with(folder: &Path, start: &str) -> Vec<PathBuf> {
    let starts = |path: &PathBuf| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(start));
    entries(folder).into_iter().filter(starts).collect()
}
