//! A shared library's dependencies, read from its ELF file without loading it.

use std::error::Error;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use elf::endian::NativeEndian;
use elf::{ElfStream, abi};

const THIS_MACHINE: u16 = if cfg!(target_arch = "aarch64") { abi::EM_AARCH64 } else { abi::EM_X86_64 };

const MAX_STRING_BYTES: u64 = 1 << 20;

const WRONG_MACHINE: &str = "it was built for another processor";

/// A library's dependencies, and its search paths for them.
#[derive(Debug, Default)]
pub struct Dependencies {
    /// Their names.
    pub libraries: Vec<String>,
    /// Tried before `LD_LIBRARY_PATH`, for the dependencies' own dependencies too.
    pub rpath: Vec<PathBuf>,
    /// Tried after `LD_LIBRARY_PATH`. If there is any, `rpath` is not used.
    pub runpath: Vec<PathBuf>,
}

/// Whether the loader's search would stop at a file. It skips a file for another processor, but not a damaged one.
pub fn ends_search(path: &Path) -> bool {
    path.exists() && !dependencies(path).is_err_and(|why| why.to_string() == WRONG_MACHINE)
}

/// Reads a library, or says why this process cannot load it.
pub fn dependencies(path: &Path) -> Result<Dependencies, Box<dyn Error>> {
    // Opening a pipe could block.
    let status = fs::metadata(path)?;
    if !status.is_file() {
        return Err("it is not a file".into());
    }
    let bytes = File::open(path)?;
    let opened = ElfStream::<NativeEndian, _>::open_stream(&bytes);
    let mut file = opened.map_err(|why| format!("it is not a whole shared library ({why})"))?;
    if file.ehdr.e_machine != THIS_MACHINE {
        return Err(WRONG_MACHINE.into());
    }
    // The loader would map the missing pages, and die of SIGBUS on touching them.
    if file.segments().iter().any(|segment| segment.p_offset.saturating_add(segment.p_filesz) > status.len()) {
        return Err("it has been cut short".into());
    }

    let sections = file.section_headers();
    let dynamic = sections.iter().find(|section| section.sh_type == abi::SHT_DYNAMIC);
    let Some(&strings) = dynamic.and_then(|dynamic| sections.get(dynamic.sh_link as usize)) else {
        return Ok(Dependencies::default());
    };
    let entries: Vec<_> = file.dynamic()?.into_iter().flatten().collect();
    // The table also holds the names of the symbols, which can be megabytes.
    let text_at = |offset: u64| {
        (&bytes).seek(SeekFrom::Start(strings.sh_offset.saturating_add(offset)))?;
        let (rest, mut text) =
            ((&bytes).take(strings.sh_size.saturating_sub(offset).min(MAX_STRING_BYTES)), Vec::new());
        BufReader::new(rest).read_until(0, &mut text)?;
        io::Result::Ok(text.pop_if(|last| *last == 0).and_then(|_| String::from_utf8(text).ok()))
    };
    let texts = |tag| -> io::Result<Vec<String>> {
        let tagged = entries.iter().filter(|entry| entry.d_tag == tag);
        tagged.filter_map(|entry| text_at(entry.d_val()).transpose()).collect()
    };
    let origin = path.parent().unwrap_or(path).to_string_lossy();
    let expand = |folder: &str| PathBuf::from(folder.replace("${ORIGIN}", "$ORIGIN").replace("$ORIGIN", &origin));
    let folders = |tag| texts(tag).map(|lists| lists.iter().flat_map(|list| list.split(':')).map(expand).collect());
    Ok(Dependencies {
        libraries: texts(abi::DT_NEEDED)?,
        rpath: folders(abi::DT_RPATH)?,
        runpath: folders(abi::DT_RUNPATH)?,
    })
}
