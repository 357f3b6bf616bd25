//! Opening the files that checkpoints and models come in.

use std::io;
use std::path::{Component, Path};

use crate::error::{Error, Result, Status, bail};
use crate::sys::file::File;

/// Enough of a file's start to tell what it is.
const SIGNATURE_BYTES: usize = 64;

pub(super) fn io_error(cause: io::Error) -> Error {
    let status = match cause.kind() {
        io::ErrorKind::NotFound => Status::NotFound,
        io::ErrorKind::OutOfMemory => Status::Memory,
        _ => Status::Io,
    };
    Error::new(status, cause)
}

/// Opens an ordinary file that is not a placeholder, and gives its size and its first bytes.
pub(super) fn open(path: &Path) -> Result<(File, u64, Vec<u8>)> {
    let file = File::open(path).map_err(io_error)?;
    let status = file.metadata().map_err(io_error)?;
    if !status.is_file() {
        bail!(Io, "it is not an ordinary file");
    }
    let start = file.read(0, SIGNATURE_BYTES).map_err(io_error)?;
    check_is_not_placeholder(&start).map(|()| (file, status.size, start))
}

/// Fails if a file starts as one of the things that people get by mistake when they download weights.
pub(super) fn check_is_not_placeholder(start: &[u8]) -> Result<()> {
    let text = start.strip_prefix(b"\xef\xbb\xbf").unwrap_or(start).trim_ascii_start().to_ascii_lowercase();
    if text.starts_with(b"version https://git-lfs") {
        bail!(Io, "it is a Git LFS pointer, and not the file itself; run `git lfs pull`");
    }
    if text.starts_with(b"<!doctype html") || text.starts_with(b"<html") {
        bail!(Io, "it is a web page, and not the file itself; download that from its direct link");
    }
    Ok(())
}

/// Whether a name that one file gives for another is neither absolute nor has `..`. What it names may still be a link.
pub(super) fn stays_in_folder(name: &str) -> bool {
    let parts = || Path::new(name).components().filter(|part| *part != Component::CurDir);
    parts().next().is_some() && parts().all(|part| matches!(part, Component::Normal(_)))
}
