//! Shared libraries that are loaded from bytes, so that nobody can replace the code between its check and its use.

use std::ffi::{CStr, CString, c_void};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{fs, io};

use elf::endian::NativeEndian;
use elf::{ElfBytes, abi};

use super::file::File;
use super::scratch::Scratch;
use super::shared_file::memfd;
use crate::sys::fault;

/// The parsed headers, unless the loader would refuse the bytes or die of SIGBUS on them.
fn parse(bytes: &[u8]) -> Result<ElfBytes<'_, NativeEndian>, String> {
    let file = ElfBytes::minimal_parse(bytes).map_err(|why| format!("it is not a whole shared library ({why})"))?;
    let fits =
        |segment: elf::segment::ProgramHeader| segment.p_offset.saturating_add(segment.p_filesz) <= bytes.len() as u64;
    match file.segments() {
        Some(segments) if file.ehdr.e_type == abi::ET_DYN && segments.iter().all(fits) => Ok(file),
        _ => Err("it is not a whole shared library".to_owned()),
    }
}

/// Checks a compiler's output, and turns its `STB_GNU_UNIQUE` symbols into weak ones.
///
/// gcc marks the statics of inline functions as unique, which makes all modules of a process share them and keeps
/// the first one loaded for ever. Weak symbols are what `-fno-gnu-unique` gives, and clang does not take that option.
pub fn prepare(bytes: &mut [u8]) -> Result<(), String> {
    const INFO_OFFSET: usize = 4;
    let sections = parse(bytes)?.section_headers();
    let table = sections.and_then(|sections| sections.iter().find(|section| section.sh_type == abi::SHT_DYNSYM));
    let symbols = table.and_then(|table| bytes.get_mut(table.sh_offset as usize..)?.get_mut(..table.sh_size as usize));
    for symbol in symbols.unwrap_or_default().chunks_exact_mut(size_of::<libc::Elf64_Sym>()) {
        if symbol[INFO_OFFSET] >> 4 == abi::STB_GNU_UNIQUE {
            symbol[INFO_OFFSET] = abi::STB_WEAK << 4 | symbol[INFO_OFFSET] & 0xf;
        }
    }
    Ok(())
}

/// A library that is unloaded when this is dropped.
#[derive(Debug)]
pub struct MemoryLibrary {
    handle: NonNull<c_void>,
    path: CString,
}

// SAFETY: the loader's handles are valid on every thread.
unsafe impl Send for MemoryLibrary {}
// SAFETY: the loader's functions are thread-safe, and the fields are never changed.
unsafe impl Sync for MemoryLibrary {}

/// A memfd with the bytes, and a path to it that this process has never loaded a library from.
fn in_memory(bytes: &[u8]) -> io::Result<(File, PathBuf)> {
    static LOADS: AtomicU64 = AtomicU64::new(0);
    fault::check("sys.memory_library.memfd")?;
    let fd = memfd(c"stoker-module", libc::MFD_CLOEXEC)?;
    let (number, file) = (fd.as_raw_fd(), File::from_fd(fd));
    file.write(0, bytes)?;
    // The loader identifies a library by its path, and descriptor numbers are reused. So each path includes the count
    // of loads in binary, with `./` for 0 and `.//` for 1. It names our pid, since `self` would mean a debugger's own.
    let count = format!("{:b}", LOADS.fetch_add(1, Relaxed)).replace('0', "./").replace('1', ".//");
    let path = format!("/proc/{}/fd/{count}{}", fs::read_link("/proc/self")?.display(), number);
    Ok((file, path.into()))
}

impl MemoryLibrary {
    /// Loads a library with all its symbols bound. It works even if the bytes came from a `noexec` mount.
    ///
    /// # Safety
    /// The library's initialisers and finalisers run, and must be sound.
    pub unsafe fn new(bytes: &[u8]) -> Result<Self, String> {
        parse(bytes)?;
        // SAFETY: `path` holds `bytes`, whose initialisers and finalisers are sound by this function's contract.
        let from_memory = in_memory(bytes).ok().map(|(_open, path)| unsafe { Self::open(path) });
        let is_refusal = |why: &str| why.contains("failed to map") || why.starts_with("cannot open");
        if let Some(loaded) = from_memory.filter(|loaded| !loaded.as_ref().is_err_and(|why| is_refusal(why))) {
            return loaded;
        }
        // There is no /proc, or a policy forbids running files in memory.
        let written = Scratch::new().and_then(|scratch| Ok((scratch.write("module.so", bytes)?, scratch)));
        let (path, _scratch) = written.map_err(|cause| cause.to_string())?;
        // SAFETY: `path` holds the same `bytes`, in a folder that only this user can write.
        unsafe { Self::open(path) }.map_err(|why| match is_refusal(&why) {
            true => format!("{why}; memory files cannot be run here, and TMPDIR is noexec: set it to one that is not"),
            false => why,
        })
    }

    /// # Safety
    /// The library's initialisers and finalisers are sound.
    unsafe fn open(path: PathBuf) -> Result<Self, String> {
        let name = format!("{}: ", path.display());
        // SAFETY: the library's initialisers are sound, by this function's contract.
        let library = unsafe { super::loader::Library::open(&path, false) };
        let handle = library.map_err(|why| why.replace(&name, ""))?.into_raw();
        Ok(Self { handle, path: CString::new(path.into_os_string().into_vec()).unwrap_or_default() })
    }

    /// The address of one of its own symbols. Those of the libraries that it needs do not count.
    pub fn symbol(&self, name: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: the handle is open, and all zeroes is a valid `Dl_info`, whose name `dladdr` sets if it succeeds.
        unsafe {
            let address = super::loader::symbol(self.handle, name)?;
            let mut info: libc::Dl_info = std::mem::zeroed();
            let known = libc::dladdr(address.as_ptr(), &mut info) != 0;
            (!known || CStr::from_ptr(info.dli_fname) == self.path.as_c_str()).then_some(address)
        }
    }
}

impl Drop for MemoryLibrary {
    fn drop(&mut self) {
        // SAFETY: the handle is open and is closed only here. The finalisers are sound, by the contract of `new`.
        super::loader::guarded(|| unsafe { libc::dlclose(self.handle.as_ptr()) });
    }
}
