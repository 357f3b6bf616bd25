//! Files that take their name only once they are whole and on the disk.

use std::io;
use std::path::{Path, PathBuf};

use super::file::{self, Facts, File};
use super::identity;

/// A file in the making, beside the one that it will replace. Dropping it unfinished leaves nothing.
pub struct Replacement {
    /// Write it all before `finish`.
    pub file: File,
    names: Names,
}

struct Names {
    temporary: PathBuf,
    lasting: PathBuf,
}

impl Replacement {
    /// For a file that a user names. As with an ordinary write, a link is followed and permissions stay as they were.
    pub fn begin_plainly(path: &Path) -> io::Result<Self> {
        let Ok(old) = Facts::of_target(path) else { return Self::begin(path, File::create_plainly) };
        let path = if old.is_file() { path.canonicalize()? } else { path.to_owned() };
        Self::begin(&path, |temporary| File::create_like(temporary, &old))
    }

    /// `create` makes the file, with the permissions that it should have.
    pub fn begin(path: &Path, create: impl FnOnce(&Path) -> io::Result<File>) -> io::Result<Self> {
        if Facts::of_target(path).is_ok_and(|facts| !facts.is_file()) {
            return Err(io::Error::other("it exists and is not an ordinary file; name a file"));
        }
        let temporary = path.with_file_name(format!(".stoker-{:016x}.tmp", identity::fresh_token()));
        let names = Names { temporary, lasting: path.to_owned() };
        Ok(Self { file: create(&names.temporary)?, names })
    }

    /// Gives it the name, in one step.
    pub fn finish(self) -> io::Result<()> {
        let Self { file, names } = self;
        file.sync()?;
        file.close()?;
        file::rename(&names.temporary, &names.lasting)?;
        // Not every file system can sync a folder, and the file is whole either way.
        let _ = File::open(&names.lasting.with_file_name(".")).and_then(|folder| folder.sync());
        Ok(())
    }
}

impl Drop for Names {
    fn drop(&mut self) {
        let _ = file::remove(&self.temporary);
    }
}
