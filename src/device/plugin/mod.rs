//! Device plug-ins: shared libraries that return a table of functions.

mod backend;
mod streams;
mod table;

use std::ffi::c_void;
use std::path::{Path, PathBuf};

use self::table::PluginTable;
use super::kind::DeviceKind;
use crate::error::{Error, Result, bail, error};
use crate::platform::{self, Library};
use crate::sys::fork::{Inherited, PerProcess};
use crate::sys::lock::Mutex;
use crate::sys::{file, float_environment, loader};
use crate::{flags, log};

/// A plug-in that has been loaded, and stays so.
pub(super) struct Plugin {
    pub(super) kind: DeviceKind,
    pub(super) path: PathBuf,
    library: Library,
}

static LOADED: Inherited<Vec<&'static Plugin>> = Inherited::new(Vec::new());
/// Held while a plug-in is loaded. It lists the files whose failure has been logged.
static LOADING: PerProcess<Mutex<Vec<PathBuf>>> = PerProcess::new();

pub(super) fn loaded() -> Vec<&'static Plugin> {
    LOADED.with(|loaded| loaded.clone())
}

/// Where plug-ins are looked for: `STOKER_DEVICE_PATH`, or else beside the library.
pub fn plugin_folders() -> Vec<PathBuf> {
    log::report_flag_problems();
    let chosen = flags::DEVICE_PATH.get().0;
    if !chosen.is_empty() {
        return chosen;
    }
    let own_file = loader::own_file().unwrap_or_default();
    let Some(folder) = own_file.parent() else { return Vec::new() };
    // A program that has the library within it, as the `stoker` command does, lies in `bin`.
    let libraries = if folder.ends_with("bin") { folder.with_file_name("lib") } else { folder.to_owned() };
    vec![libraries.join("stoker/devices")]
}

/// Loads a plug-in, starts it, and gives its type. Loading one again changes nothing.
///
/// A name without a slash is looked for in `plugin_folders`, never in the working directory.
///
/// # Safety
/// The file's code runs, and must keep to `stoker_plugin.h`.
pub unsafe fn load_plugin(path: &Path) -> Result<&'static str> {
    let path = if path.file_name() == Some(path.as_os_str()) {
        let folders = plugin_folders();
        let found = folders.iter().map(|folder| folder.join(path)).find(|path| path.exists());
        found.ok_or_else(|| error!(NotFound, "plug-in {} is not in {folders:?}; give its path", path.display()))?
    } else {
        std::path::absolute(path).map_err(|cause| error!(Argument, "plug-in {path:?}: {cause}"))?
    };
    // SAFETY: the file is a plug-in whose code keeps to `stoker_plugin.h`.
    let plugin = unsafe { load(&path) }?;
    plugin.kind.devices().map_err(|error| error.on(format_args!("plug-in {}", path.display())))?;
    Ok(plugin.kind.name)
}

/// Loads the plug-ins of the folders without starting them, and gives the errors of those that will not load.
///
/// A folder that the host chose and that cannot be listed is an error too. The default one need not exist.
pub(super) fn scan() -> Vec<Error> {
    let unlisted = flags::DEVICE_PATH.get().0.into_iter().filter_map(|folder| {
        let cause = file::Metadata::of_target(&folder).and_then(|_| file::names(&folder)).err()?;
        let remedy = "name the folder that holds the plug-ins";
        let error = error!(NotFound, "cannot list {folder:?} of STOKER_DEVICE_PATH: {cause}; {remedy}");
        Some((folder, error))
    });
    let files = plugin_folders().into_iter().flat_map(|folder| loader::entries(&folder));
    let unloaded =
        files.filter(|path| path.extension().is_some_and(|extension| extension == "so")).filter_map(|path| {
            // SAFETY: these folders are the installation's, or the host chose them.
            let error = unsafe { load(&path) }.err()?;
            Some((path, error))
        });
    let log_once = |(path, error): (PathBuf, Error)| {
        let mut logged = LOADING.get().lock();
        if !logged.contains(&path) {
            logged.push(path);
            drop(logged);
            log::emit!(Warn, "{error}");
        }
        error
    };
    unlisted.chain(unloaded).map(log_once).collect()
}

unsafe fn load(path: &Path) -> Result<&'static Plugin> {
    let _one_at_a_time = LOADING.get().lock();
    let loaded = loaded();
    if let Some(known) = loaded.iter().find(|known| known.path == path) {
        return Ok(known);
    }
    // SAFETY: the file is a plug-in whose code keeps to `stoker_plugin.h`.
    let library = unsafe { platform::load(path) }.map_err(|error| error.on("plug-in"))?;
    if let Some(known) = loaded.iter().find(|known| known.library == library) {
        return Ok(known);
    }
    // SAFETY: the library keeps to `stoker_plugin.h`, so its entry function returns NULL or a table.
    let table = unsafe { read_table(library, &loaded) };
    let table = &*Box::leak(Box::new(table.map_err(|error| error.on(format_args!("plug-in {}", path.display())))?));
    let plugin =
        &*Box::leak(Box::new(Plugin { kind: DeviceKind::new(&table.kind, table), path: path.to_owned(), library }));
    LOADED.with(|loaded| loaded.push(plugin));
    Ok(plugin)
}

unsafe fn read_table(library: Library, loaded: &[&Plugin]) -> Result<PluginTable> {
    let Some(entry) = library.symbol(c"stoker_plugin_entry") else {
        bail!(Argument, "it does not export stoker_plugin_entry; if it is no plug-in, move it to another folder");
    };
    // SAFETY: the header gives the function this type.
    let table = unsafe {
        let entry = std::mem::transmute::<*mut c_void, unsafe extern "C" fn() -> *const u8>(entry.as_ptr());
        PluginTable::read(float_environment::preserved(|| entry()))?
    };
    match loaded.iter().find(|known| known.kind.name == table.kind) {
        Some(known) => bail!(Exists, "the type {:?} is {}'s; remove one of the two", table.kind, known.path.display()),
        None => Ok(table),
    }
}
