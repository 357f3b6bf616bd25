//! Where the directory tier keeps what. It touches only names that it could have made here.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use crate::cache::entry::Digest;
use crate::sys::file::{self, Metadata, Umask};
use crate::sys::identity;

pub(super) struct Layout {
    /// The folder that the spec names, which may hold other things too.
    pub root: PathBuf,
    /// Our folder within it.
    pub home: PathBuf,
    pub ledger: PathBuf,
    /// Temporary files and lock files.
    pub work: PathBuf,
    pub umask: Umask,
}

/// What a name in the work folder is.
#[derive(PartialEq, Eq)]
pub(super) enum WorkFile {
    Lock,
    Temporary { made_on_this_host: bool },
}

fn host_mark() -> String {
    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(identity::host().as_bytes()))
}

impl Layout {
    pub fn new(root: PathBuf, umask: Umask) -> Self {
        let home = root.join("stoker-v1");
        Self { ledger: home.join("ledger"), work: home.join("work"), root, home, umask }
    }

    /// Tells our folder from others, however its path is spelt. It fails if the folder cannot be entered.
    pub fn identity(&self) -> io::Result<u64> {
        let home = self.home.join(".");
        let (device, inode) = Metadata::of_target(&home)?.identity;
        // A new folder often gets the inode of a deleted one, and must not inherit the records of its writes.
        let created = home.metadata()?.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let words = [inode, created.unwrap_or_default().as_nanos() as u64].map(u64::to_le_bytes);
        Ok(xxhash_rust::xxh3::xxh3_64_with_seed(words.as_flattened(), device))
    }

    pub fn shard(&self, shard: u8) -> PathBuf {
        self.home.join(format!("{shard:02x}"))
    }

    pub fn entry(&self, digest: Digest) -> PathBuf {
        self.home.join(format!("{:02x}/{digest}", digest.first_byte()))
    }

    pub fn lock(&self, digest: Digest) -> PathBuf {
        self.work.join(format!("{digest}.lock"))
    }

    pub fn fresh_temporary(&self) -> PathBuf {
        self.work.join(format!("{}{:016x}.tmp", host_mark(), identity::fresh_token()))
    }

    /// Runs `step`, which makes the file `path`. If the file's folder is missing, makes that and runs it again.
    pub fn making_folder<T>(&self, path: &Path, mut step: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        match (step(), path.parent()) {
            (Err(cause), Some(folder)) if file::is_gone(&cause) => {
                file::make_folder(folder, self.umask).and_then(|()| step())
            }
            (done, _) => done,
        }
    }

    pub fn digests(&self, shard: u8) -> io::Result<impl Iterator<Item = Digest> + use<>> {
        let digests = file::names(&self.shard(shard))?.into_iter().filter_map(|name| Digest::parse(name.as_bytes()));
        Ok(digests.filter(move |digest| digest.first_byte() == shard))
    }

    pub fn work_files(&self) -> io::Result<Vec<(PathBuf, WorkFile, Metadata)>> {
        let host = host_mark();
        let judge = |name: std::ffi::OsString| {
            let (stem, extension) = name.to_str()?.split_once('.')?;
            Digest::parse(stem.as_bytes())?;
            let kind = match extension {
                "lock" => WorkFile::Lock,
                "tmp" => WorkFile::Temporary { made_on_this_host: stem.starts_with(&host) },
                _ => return None,
            };
            let path = self.work.join(name);
            Metadata::of(&path).ok().filter(Metadata::is_file).map(|metadata| (path, kind, metadata))
        };
        Ok(file::names(&self.work)?.into_iter().filter_map(judge).collect())
    }
}
