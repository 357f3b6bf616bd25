//! Files that take their name only once they are whole and on the disk.

use std::io;
use std::path::{Path, PathBuf};

use super::file::{self, File, Metadata, Umask};
use super::identity;

/// A file in the making, beside the one that it will replace. Dropping it unfinished leaves nothing, and where the file
/// system has files without names, neither does the death of its process.
pub struct AtomicFile {
    /// Write it all before `commit`.
    pub file: File,
    is_unnamed: bool,
    names: Names,
}

struct Names {
    temporary: PathBuf,
    lasting: PathBuf,
}

impl AtomicFile {
    /// For a file that a user names. As with an ordinary write, a link is followed and permissions stay as they were.
    pub fn create_like_existing(path: &Path) -> io::Result<Self> {
        let Some(old) = old_file(path)? else { return Self::beside(path, None) };
        Self::beside(&path.canonicalize()?, Some(old.umask()))
    }

    /// For a file with permissions of our choosing.
    pub fn create(path: &Path, umask: Umask) -> io::Result<Self> {
        old_file(path).and_then(|_| Self::beside(path, Some(umask)))
    }

    fn beside(path: &Path, umask: Option<Umask>) -> io::Result<Self> {
        let temporary = path.with_file_name(format!(".stoker-{:016x}.tmp", identity::fresh_token()));
        let names = Names { temporary, lasting: path.to_owned() };
        match File::create_unnamed(&path.with_file_name("."), umask) {
            Ok(file) => Ok(Self { file, is_unnamed: true, names }),
            Err(_) => Ok(Self { file: File::create_named(&names.temporary, umask)?, is_unnamed: false, names }),
        }
    }

    /// Gives it the name, in one step.
    pub fn commit(self) -> io::Result<()> {
        let Self { file, is_unnamed, names } = self;
        file.sync()?;
        // A link cannot replace a file, so a temporary name is still needed, but only for a moment.
        if is_unnamed {
            file.give_name(&names.temporary)?;
        }
        file.close()?;
        file::rename(&names.temporary, &names.lasting)?;
        // Not every file system can sync a folder, and the file is whole either way.
        let _ = File::open(&names.lasting.with_file_name(".")).and_then(|folder| folder.sync());
        Ok(())
    }
}

/// Any doubt is an error: taking a private file for none would publish its successor.
fn old_file(path: &Path) -> io::Result<Option<Metadata>> {
    match Metadata::of_target(path) {
        Ok(metadata) if metadata.is_file() => Ok(Some(metadata)),
        Ok(_) => Err(io::Error::other("it exists and is not an ordinary file; name a file")),
        Err(cause) if file::is_gone(&cause) => Ok(None),
        Err(cause) => Err(cause),
    }
}

impl Drop for Names {
    fn drop(&mut self) {
        let _ = file::remove(&self.temporary);
    }
}
