//! Replacing a file atomically: write a temporary file, sync it, and rename it over the old one.

use std::io;
use std::path::{Path, PathBuf};

use super::file::{self, File, Metadata, Umask};
use super::identity;

/// A new file in the folder of the one that it will replace. Dropping it before `commit` deletes it. If the file system
/// supports unnamed files, so does the death of the process.
pub struct AtomicFile {
    /// Write the contents to this before `commit`.
    pub file: File,
    is_unnamed: bool,
    paths: Paths,
}

struct Paths {
    temporary: PathBuf,
    destination: PathBuf,
}

impl AtomicFile {
    /// For a file that a user paths. As with an ordinary write, a link is followed and permissions stay as they were.
    pub fn create_like_existing(path: &Path) -> io::Result<Self> {
        let Some(old) = existing_file(path)? else { return Self::beside(path, None) };
        Self::beside(&path.canonicalize()?, Some(old.umask()))
    }

    /// For a file with permissions of our choosing.
    pub fn create(path: &Path, umask: Umask) -> io::Result<Self> {
        existing_file(path).and_then(|_| Self::beside(path, Some(umask)))
    }

    fn beside(path: &Path, umask: Option<Umask>) -> io::Result<Self> {
        let temporary = path.with_file_name(format!(".stoker-{:016x}.tmp", identity::fresh_token()));
        let paths = Paths { temporary, destination: path.to_owned() };
        match File::create_unnamed(&path.with_file_name("."), umask) {
            Ok(file) => Ok(Self { file, is_unnamed: true, paths }),
            Err(_) => Ok(Self { file: File::create_named(&paths.temporary, umask)?, is_unnamed: false, paths }),
        }
    }

    /// Syncs the file, and renames it to its destination.
    pub fn commit(self) -> io::Result<()> {
        let Self { file, is_unnamed, paths } = self;
        file.sync()?;
        // A link cannot replace a file, so a temporary name is still needed, but only for a moment.
        if is_unnamed {
            file.link_as(&paths.temporary)?;
        }
        file.close()?;
        file::rename(&paths.temporary, &paths.destination)?;
        // Not every file system can sync a folder, and the file is complete either way.
        let _ = File::open(&paths.destination.with_file_name(".")).and_then(|folder| folder.sync());
        Ok(())
    }
}

/// Only a missing file gives `None`. Ignoring another error could replace a private file with one that others can read.
fn existing_file(path: &Path) -> io::Result<Option<Metadata>> {
    match Metadata::of_target(path) {
        Ok(metadata) if metadata.is_file() => Ok(Some(metadata)),
        Ok(_) => Err(io::Error::other("it exists and is not an ordinary file; name a file")),
        Err(cause) if file::is_gone(&cause) => Ok(None),
        Err(cause) => Err(cause),
    }
}

impl Drop for Paths {
    fn drop(&mut self) {
        let _ = file::remove(&self.temporary);
    }
}
