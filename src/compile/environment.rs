//! The variables that a compiler gets, as they were when the request was made.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::sys::process::find_program;

/// What gcc, clang and their linkers read, and that can change their output.
const HOST_VARIABLES: [&str; 9] = [
    "CPATH",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
    "LIBRARY_PATH",
    "COMPILER_PATH",
    "GCC_EXEC_PREFIX",
    "CCC_OVERRIDE_OPTIONS",
    "LD_RUN_PATH",
    "LDEMULATION",
];

pub(super) struct Environment {
    /// If a name occurs twice, the last one counts.
    pub variables: Vec<(OsString, OsString)>,
    /// The names of the variables that are inputs of the build.
    pub tracked: Vec<OsString>,
}

impl Environment {
    /// An external command gets only `PATH` and `entries`. The host's compiler gets every variable, since it may be a
    /// wrapper that needs any of them.
    pub fn new(entries: &[OsString], for_host: bool) -> Self {
        let (mut variables, mut tracked): (Vec<_>, Vec<_>) = match for_host {
            true => (env::vars_os().collect(), HOST_VARIABLES.map(OsString::from).into()),
            false => (env::var_os("PATH").map(|path| ("PATH".into(), path)).into_iter().collect(), Vec::new()),
        };
        for entry in entries {
            let mut halves =
                entry.as_bytes().splitn(2, |&byte| byte == b'=').map(|half| OsStr::from_bytes(half).to_owned());
            let name = halves.next().unwrap_or_default();
            variables.extend(halves.next().or_else(|| env::var_os(&name)).map(|value| (name.clone(), value)));
            tracked.push(name);
        }
        Self { variables, tracked }
    }

    pub fn get(&self, name: impl AsRef<OsStr>) -> Option<&OsStr> {
        self.variables.iter().rfind(|(known, _)| known == name.as_ref()).map(|(_, value)| value.as_os_str())
    }

    pub fn find_program(&self, name: &OsStr, root: &Path) -> Option<PathBuf> {
        find_program(name, self.get("PATH"), root)
    }
}
