//! The dynamic loader, and its search paths.

use std::ffi::{CStr, CString, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::{env, fs};

use crate::sys::float_environment;

/// A shared library that is never unloaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Library(NonNull<c_void>);

// SAFETY: the loader's handles are valid on every thread.
unsafe impl Send for Library {}
// SAFETY: the loader's functions are thread-safe, and the handle is never changed.
unsafe impl Sync for Library {}

impl Library {
    /// Loads a library and binds all its symbols. With `global`, libraries that are loaded later can use them.
    ///
    /// # Safety
    /// The library's initialisers run, and must be sound.
    pub unsafe fn open(path: &Path, global: bool) -> Result<Self, String> {
        // SAFETY: the library's initialisers are sound, by this function's contract.
        unsafe { Self::with_flags(path, libc::RTLD_NOW | if global { libc::RTLD_GLOBAL } else { libc::RTLD_LOCAL }) }
    }

    /// The library of that name that is loaded already.
    pub fn loaded(name: &str) -> Option<Self> {
        // SAFETY: with `RTLD_NOLOAD` nothing is loaded, so no initialiser runs.
        unsafe { Self::with_flags(Path::new(name), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }.ok()
    }

    /// # Safety
    /// Any initialisers that `dlopen` runs with these flags are sound.
    unsafe fn with_flags(path: &Path, flags: i32) -> Result<Self, String> {
        let path = CString::new(path.as_os_str().as_bytes()).map_err(|_| "its path has a NUL".to_owned())?;
        // SAFETY: the initialisers are sound, `path` is a C string, and `dlerror`'s text is copied before this thread's
        // next call to the loader.
        unsafe {
            NonNull::new(guarded(|| libc::dlopen(path.as_ptr(), flags))).map(Self).ok_or_else(|| {
                let why = NonNull::new(libc::dlerror());
                why.map(|why| CStr::from_ptr(why.as_ptr()).to_string_lossy().into_owned()).unwrap_or_default()
            })
        }
    }

    /// The address of one of its symbols, or of its dependencies'.
    pub fn symbol(self, name: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: the handle is never closed.
        unsafe { symbol(self.0, name) }
    }

    /// The loader's handle, for an owner that will close it.
    pub(super) fn into_raw(self) -> NonNull<c_void> {
        self.0
    }

    /// The file that it came from.
    pub fn path(self) -> Option<PathBuf> {
        /// How `struct link_map` starts.
        #[repr(C)]
        struct LinkMap {
            offset: usize,
            name: *const c_char,
        }
        let mut map: *const LinkMap = std::ptr::null();
        // SAFETY: the request writes one pointer, to a map that lives as long as the library.
        unsafe {
            libc::dlinfo(self.0.as_ptr(), libc::RTLD_DI_LINKMAP, (&raw mut map).cast());
            Some(path_of(CStr::from_ptr(map.as_ref()?.name).to_bytes()))
        }
    }
}

/// Wraps a call that runs a library's initialisers or finalisers: it delays forks, and restores the floating-point
/// environment.
pub(super) fn guarded<R>(call: impl FnOnce() -> R) -> R {
    super::loader_guard::during(|| float_environment::preserved(call))
}

/// `dlsym`, which runs the library's own code if the symbol is an indirect function.
///
/// # Safety
/// `handle` is open.
pub(super) unsafe fn symbol(handle: NonNull<c_void>, name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: the handle is open, and the name is a C string.
    NonNull::new(float_environment::preserved(|| unsafe { libc::dlsym(handle.as_ptr(), name.as_ptr()) }))
}

fn path_of(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

/// The file that is mapped at an address. The path is absolute, however the file was opened.
pub fn file_at(address: *const c_void) -> Option<PathBuf> {
    fs::read("/proc/self/maps").ok()?.split(|&byte| byte == b'\n').find_map(|line| {
        let (start, end) = str::from_utf8(line.split(|&byte| byte == b' ').next()?).ok()?.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        let path = &line[line.iter().position(|&byte| byte == b'/')?..];
        range.contains(&address.addr()).then(|| path_of(path.strip_suffix(b" (deleted)").unwrap_or(path)))
    })
}

/// The file that holds this code: `libstoker.so`, or the program that was linked with the static library.
pub fn own_file() -> Option<PathBuf> {
    file_at(own_file as *const c_void)
}

/// The folders of `LD_LIBRARY_PATH`.
pub fn environment_folders() -> Vec<PathBuf> {
    env::var_os("LD_LIBRARY_PATH").filter(|list| !list.is_empty()).iter().flat_map(env::split_paths).collect()
}

/// The folders that the loader tries last.
pub fn default_folders() -> Vec<PathBuf> {
    let own = format!("lib/{}-linux-gnu", env::consts::ARCH);
    let names = [own.as_str(), "lib64", "lib"].into_iter();
    names.flat_map(|name| ["/", "/usr"].map(|root| Path::new(root).join(name))).collect()
}

/// The files that `ldconfig` has listed under a name, for any architecture.
pub fn cached(name: &str) -> Vec<PathBuf> {
    listed_in(&fs::read("/etc/ld.so.cache").unwrap_or_default(), name)
}

/// The same, from the bytes of `ldconfig`'s file.
pub fn listed_in(file: &[u8], name: &str) -> Vec<PathBuf> {
    const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
    const HEADER_BYTES: usize = 48;
    // Before glibc 2.32, a table in an older format comes first.
    let Some(start) = file.windows(MAGIC.len()).position(|window| window == MAGIC) else { return Vec::new() };
    let cache = &file[start..];
    let number = |bytes: &[u8], at: usize| Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?) as usize);
    let text = |at: usize| Some(CStr::from_bytes_until_nul(cache.get(at..)?).ok()?.to_bytes());
    // Each entry has flags, the offsets of its name and path, a spare word, and the processor features that it needs.
    let entries = cache.get(HEADER_BYTES..).unwrap_or_default().chunks_exact(24);
    let wanted = entries.take(number(cache, MAGIC.len()).unwrap_or(0)).filter(|entry| entry[16..] == [0; 8]);
    wanted
        .filter(|entry| number(entry, 4).and_then(text) == Some(name.as_bytes()))
        .filter_map(|entry| number(entry, 8).and_then(text).map(path_of))
        .collect()
}

/// The paths in a folder, sorted by name. The list is empty if the folder cannot be read.
pub fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut entries: Vec<_> = super::file::names(folder).iter().flatten().map(|name| folder.join(name)).collect();
    entries.sort();
    entries
}
