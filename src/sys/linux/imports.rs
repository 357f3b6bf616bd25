//! Redirecting a function that a loaded library imports, by rewriting its slot in the global offset table.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{ptr, slice};

use elf::abi::{DT_JMPREL, DT_NULL, DT_PLTRELSZ, DT_RELA, DT_RELACOUNT, DT_RELASZ, DT_STRTAB, DT_SYMTAB};
use libc::{Elf64_Phdr, Elf64_Rela, Elf64_Sym, PT_DYNAMIC, PT_GNU_RELRO, PT_LOAD, dl_phdr_info};
use rustix::mm::{MprotectFlags, mprotect};

use super::fork::PerProcess;
use super::loader_guard;
use crate::sys::lock::Mutex;

/// The relocations that fill a slot with a function's address.
const SLOT_RELOCATIONS: [u32; 2] = if cfg!(target_arch = "aarch64") {
    [elf::abi::R_AARCH64_GLOB_DAT, elf::abi::R_AARCH64_JUMP_SLOT]
} else {
    [elf::abi::R_X86_64_GLOB_DAT, elf::abi::R_X86_64_JUMP_SLOT]
};

/// Selects some of the loaded libraries.
#[derive(Clone, Copy)]
pub enum Libraries {
    /// The one that holds the address.
    At(*const c_void),
    /// That one and all that were loaded after it, which include those that it loaded itself.
    Since(*const c_void),
    /// Those whose file's name starts with one of these.
    Named(&'static [&'static str]),
}

/// A library as the loader has mapped it.
struct LoadedObject<'a> {
    name: &'a CStr,
    base: usize,
    segments: &'a [Elf64_Phdr],
}

/// Visits the loaded libraries in load order. `visit` must not load or unload one.
fn for_each_library(mut visit: &mut dyn FnMut(&LoadedObject<'_>)) {
    unsafe extern "C" fn each(info: *mut dl_phdr_info, _size: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader's description is valid during this call, and `visit` is the closure passed below.
        unsafe {
            let info = &*info;
            let name = if info.dlpi_name.is_null() { c"" } else { CStr::from_ptr(info.dlpi_name) };
            let segments = slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            (*visit.cast::<&mut dyn FnMut(&LoadedObject<'_>)>())(&LoadedObject {
                name,
                base: info.dlpi_addr as usize,
                segments,
            });
        }
        0
    }
    // SAFETY: the last argument points to `visit`, which is the type that `each` expects and outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut visit).cast()) };
}

impl LoadedObject<'_> {
    fn ranges(&self, kind: u32) -> impl Iterator<Item = Range<usize>> {
        self.segments.iter().filter(move |segment| segment.p_type == kind).map(|segment| {
            let start = self.base.wrapping_add(segment.p_vaddr as usize);
            start..start + segment.p_memsz as usize
        })
    }

    fn contains(&self, address: usize) -> bool {
        self.ranges(PT_LOAD).any(|range| range.contains(&address))
    }

    /// The value of an entry of its dynamic section.
    fn entry(&self, tag: i64) -> Option<usize> {
        let section = self.ranges(PT_DYNAMIC).next()?;
        // SAFETY: the segment is mapped, and consists of pairs of a tag and a value.
        let entries: &[[i64; 2]] =
            unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(section.start), section.len() / 16) };
        let entry = entries.iter().take_while(|entry| entry[0] != DT_NULL).find(|entry| entry[0] == tag)?;
        Some(entry[1] as usize)
    }

    /// The table that an entry points to. Some loaders add the base to such entries, and some do not.
    fn table<T>(&self, tag: i64) -> Option<*const T> {
        let value = self.entry(tag)?;
        let address = [value, self.base.wrapping_add(value)].into_iter().find(|&address| self.contains(address))?;
        Some(ptr::with_exposed_provenance(address))
    }

    fn relocations(&self, table: i64, size: i64) -> &[Elf64_Rela] {
        let Some((start, bytes)) = self.table(table).zip(self.entry(size)) else { return &[] };
        // SAFETY: the dynamic section gives the place and the size of this table, which is mapped.
        unsafe { slice::from_raw_parts(start, bytes / size_of::<Elf64_Rela>()) }
    }

    /// The addresses of the slots through which it calls a function.
    fn slots(&self, function: &CStr) -> Vec<usize> {
        let (symbols, names) = (self.table::<Elf64_Sym>(DT_SYMTAB), self.table::<c_char>(DT_STRTAB));
        let Some((symbols, names)) = symbols.zip(names) else { return Vec::new() };
        let is_for_function = |relocation: &&Elf64_Rela| {
            // SAFETY: a relocation's symbol is in the symbol table, and that symbol's name is in the string table.
            let name = || unsafe {
                CStr::from_ptr(names.add((*symbols.add((relocation.r_info >> 32) as usize)).st_name as usize))
            };
            SLOT_RELOCATIONS.contains(&(relocation.r_info as u32)) && name() == function
        };
        // Skips the relative relocations, which come first and name no symbol. LLVM has hundreds of thousands.
        let eager = self.relocations(DT_RELA, DT_RELASZ).iter().skip(self.entry(DT_RELACOUNT).unwrap_or(0));
        let found = eager.chain(self.relocations(DT_JMPREL, DT_PLTRELSZ)).filter(is_for_function);
        found.map(|relocation| self.base.wrapping_add(relocation.r_offset as usize)).collect()
    }

    /// # Safety
    /// The loader has finished with the library, `slot` is one of its slots, and no other thread is in this function.
    unsafe fn write(&self, slot: usize, function: usize) {
        let page_size = rustix::param::page_size();
        let page_of = |address: usize| address - address % page_size;
        let is_read_only =
            self.ranges(PT_GNU_RELRO).any(|range| (page_of(range.start)..page_of(range.end)).contains(&slot));
        // SAFETY: a slot is an aligned word, in a writable segment unless the loader has protected its page as RELRO.
        // That page gets its protection back.
        unsafe {
            let word = AtomicUsize::from_ptr(ptr::with_exposed_provenance_mut(slot));
            let protect = |access| mprotect(ptr::with_exposed_provenance_mut(page_of(slot)), page_size, access);
            if !is_read_only {
                word.store(function, SeqCst);
            } else if protect(MprotectFlags::READ | MprotectFlags::WRITE).is_ok() {
                word.store(function, SeqCst);
                let _ = protect(MprotectFlags::READ);
            }
        }
    }
}

/// Makes the libraries call `replacement` in place of `function`. The program itself, Stoker and any library whose
/// slot cannot be written stay as they are.
///
/// # Safety
/// `replacement` has the signature and the contract of `function`, and is never unloaded.
pub(super) unsafe fn redirect(libraries: Libraries, function: &CStr, replacement: *const c_void) {
    static WRITING: PerProcess<Mutex<()>> = PerProcess::new();
    let (mut names, mut is_chosen) = (Vec::<CString>::new(), false);
    for_each_library(&mut |library| {
        is_chosen = match libraries {
            Libraries::At(address) => library.contains(address.addr()),
            Libraries::Since(address) => is_chosen || library.contains(address.addr()),
            Libraries::Named(starts) => {
                let file = library.name.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
                starts.iter().any(|start| file.starts_with(start.as_bytes()))
            }
        };
        if is_chosen && !library.name.is_empty() && !library.contains(replacement.addr()) {
            names.push(library.name.to_owned());
        }
    });
    for name in names {
        // SAFETY: with `RTLD_NOLOAD`, `dlopen` runs no initialiser. It waits for a thread that is still loading the
        // library, and keeps it loaded until the `dlclose`. `WRITING` keeps other threads out of `write`.
        loader_guard::during(|| unsafe {
            let handle = libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            if handle.is_null() {
                return;
            }
            let writing = WRITING.get().lock();
            for_each_library(&mut |library| {
                if library.name == &*name {
                    library.slots(function).into_iter().for_each(|slot| library.write(slot, replacement.addr()));
                }
            });
            drop(writing);
            libc::dlclose(handle);
        });
    }
}
