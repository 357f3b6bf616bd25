//! Opening files of weights, which usually come from a download, and often name one another.

use std::io;
use std::path::{Component, Path};

use crate::error::{Error, Result, Status, bail};
use crate::sys::file::File;

pub(super) fn io_error(cause: io::Error) -> Error {
    let status = match cause.kind() {
        io::ErrorKind::NotFound => Status::NotFound,
        io::ErrorKind::OutOfMemory => Status::Memory,
        _ => Status::Io,
    };
    Error::new(status, cause)
}

/// Opens an ordinary file, and gives its size.
pub(super) fn open(path: &Path) -> Result<(File, u64)> {
    let file = File::open(path).map_err(io_error)?;
    let metadata = file.metadata().map_err(io_error)?;
    if !metadata.is_file() {
        bail!(Io, "it is not an ordinary file");
    }
    Ok((file, metadata.size))
}

/// Fails if a file that starts with these bytes is one of the things that people download by mistake.
pub(super) fn check_is_not_placeholder(start: &[u8]) -> Result<()> {
    let text = start.strip_prefix(b"\xef\xbb\xbf").unwrap_or(start).trim_ascii_start();
    let starts_with = |prefix: &[u8]| text.get(..prefix.len()).is_some_and(|first| first.eq_ignore_ascii_case(prefix));
    if starts_with(b"version https://git-lfs") {
        bail!(Io, "it is a Git LFS pointer, and not the file itself; run `git lfs pull`");
    }
    if starts_with(b"<!doctype html") || starts_with(b"<html") {
        bail!(Io, "it is a web page, and not the file itself; download that from its direct link");
    }
    Ok(())
}

/// Whether one file may name another like this: by a relative path without `..`. That file may still be a link.
pub(super) fn is_within_folder(name: &str) -> bool {
    let parts = || Path::new(name).components().filter(|part| *part != Component::CurDir);
    parts().next().is_some() && parts().all(|part| matches!(part, Component::Normal(_)))
}
