//! Shared libraries that are loaded from bytes, so that the bytes that were checked are the ones that run.

use std::ffi::{CStr, CString, c_void};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{fs, io};

use elf::endian::NativeEndian;
use elf::{ElfBytes, abi};

use super::file::File;
use super::scratch::Scratch;
use super::{checked, fault};

/// The parsed headers, unless the loader would refuse the bytes or die of SIGBUS on them.
fn parse(image: &[u8]) -> Result<ElfBytes<'_, NativeEndian>, String> {
    let file = ElfBytes::minimal_parse(image).map_err(|why| format!("it is not a whole shared library ({why})"))?;
    let fits =
        |segment: elf::segment::ProgramHeader| segment.p_offset.saturating_add(segment.p_filesz) <= image.len() as u64;
    match file.segments() {
        Some(segments) if file.ehdr.e_type == abi::ET_DYN && segments.iter().all(fits) => Ok(file),
        _ => Err("it is not a whole shared library".to_owned()),
    }
}

/// Checks a compiler's output, and gives it statics of its own.
///
/// gcc marks the statics of inline functions as unique, which makes all modules of a process share them and keeps
/// the first loaded for good. Weak symbols are what `-fno-gnu-unique` gives, and clang does not take that option.
pub fn prepare(image: &mut [u8]) -> Result<(), String> {
    const INFO_OFFSET: usize = 4;
    let sections = parse(image)?.section_headers();
    let table = sections.and_then(|sections| sections.iter().find(|section| section.sh_type == abi::SHT_DYNSYM));
    let symbols = table.and_then(|table| image.get_mut(table.sh_offset as usize..)?.get_mut(..table.sh_size as usize));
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
// SAFETY: as above.
unsafe impl Sync for MemoryLibrary {}

/// A file in memory, and a path to it that no library of this process has had.
fn in_memory(image: &[u8]) -> io::Result<(OwnedFd, PathBuf)> {
    static LOADS: AtomicU64 = AtomicU64::new(0);
    fault::check("sys.memory_library.memfd")?;
    // SAFETY: the name is a C string, and the new descriptor is ours alone.
    let fd =
        unsafe { OwnedFd::from_raw_fd(checked(libc::memfd_create(c"stoker-module".as_ptr(), libc::MFD_CLOEXEC))?) };
    File::from_fd(fd.as_raw_fd()).write(0, image)?;
    // The loader knows a library by its path, and descriptors' numbers recur, so each load spells its count in steps
    // that lead nowhere. A debugger would take `self` for itself.
    let count = format!("{:b}", LOADS.fetch_add(1, Relaxed)).replace('0', "./").replace('1', ".//");
    let path = format!("/proc/{}/fd/{count}{}", fs::read_link("/proc/self")?.display(), fd.as_raw_fd());
    Ok((fd, path.into()))
}

impl MemoryLibrary {
    /// Loads a library with all its symbols bound. Where it was stored, and whether that is `noexec`, plays no part.
    ///
    /// # Safety
    /// The library's initialisers and finalisers run, and must be sound.
    pub unsafe fn new(image: &[u8]) -> Result<Self, String> {
        parse(image)?;
        // SAFETY: the caller vouches for the library.
        let from_memory = in_memory(image).ok().map(|(_open, path)| unsafe { Self::open(path) });
        let is_refusal = |why: &str| why.contains("failed to map") || why.starts_with("cannot open");
        if let Some(loaded) = from_memory.filter(|loaded| !loaded.as_ref().is_err_and(|why| is_refusal(why))) {
            return loaded;
        }
        // There is no /proc, or a policy forbids running files in memory.
        let written = Scratch::new().and_then(|scratch| Ok((scratch.write("module.so", image)?, scratch)));
        let (path, _scratch) = written.map_err(|cause| cause.to_string())?;
        // SAFETY: as above.
        unsafe { Self::open(path) }.map_err(|why| match is_refusal(&why) {
            true => format!("{why}; memory files cannot be run here, and TMPDIR is noexec: set it to one that is not"),
            false => why,
        })
    }

    unsafe fn open(path: PathBuf) -> Result<Self, String> {
        let name = format!("{}: ", path.display());
        // SAFETY: the caller vouches for the library.
        let library = unsafe { super::loader::Library::open(&path, false) };
        let handle = library.map_err(|why| why.replace(&name, ""))?.into_raw();
        Ok(Self { handle, path: CString::new(path.into_os_string().into_vec()).unwrap_or_default() })
    }

    /// The address of one of its own symbols. Those of the libraries that it needs do not count.
    pub fn symbol(&self, name: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: the handle is open, and all zeroes is a valid `Dl_info`, whose name `dladdr` sets if it succeeds.
        unsafe {
            let address = super::loader::symbol(self.handle, name)?;
            let mut place: libc::Dl_info = std::mem::zeroed();
            let known = libc::dladdr(address.as_ptr(), &mut place) != 0;
            (!known || CStr::from_ptr(place.dli_fname) == self.path.as_c_str()).then_some(address)
        }
    }
}

impl Drop for MemoryLibrary {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and this is its one close.
        super::loader::guarded(|| unsafe { libc::dlclose(self.handle.as_ptr()) });
    }
}
