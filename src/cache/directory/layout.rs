//! The paths of the directory tier's files. The tier touches only names that it could have created.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use crate::cache::entry::KeyDigest;
use crate::sys::file::{self, Metadata, Umask};
use crate::sys::identity;

pub(super) struct FolderLayout {
    /// The folder that the spec names, which may hold other things too.
    pub root: PathBuf,
    /// Our folder within it.
    pub home: PathBuf,
    /// Its name, `ledger`, is part of the stored format.
    pub usage_file: PathBuf,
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

fn host_hash() -> String {
    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(identity::host().as_bytes()))
}

impl FolderLayout {
    pub fn new(root: PathBuf, umask: Umask) -> Self {
        let home = root.join("stoker-v1");
        Self { usage_file: home.join("ledger"), work: home.join("work"), root, home, umask }
    }

    /// A hash of the folder's device, inode and birth time, which does not depend on its path. It fails if the folder
    /// cannot be entered.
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

    pub fn entry(&self, digest: KeyDigest) -> PathBuf {
        self.home.join(format!("{:02x}/{digest}", digest.first_byte()))
    }

    pub fn lock(&self, digest: KeyDigest) -> PathBuf {
        self.work.join(format!("{digest}.lock"))
    }

    pub fn fresh_temporary(&self) -> PathBuf {
        self.work.join(format!("{}{:016x}.tmp", host_hash(), identity::fresh_token()))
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

    pub fn digests(&self, shard: u8) -> io::Result<impl Iterator<Item = KeyDigest> + use<>> {
        let digests = file::names(&self.shard(shard))?.into_iter().filter_map(|name| KeyDigest::parse(name.as_bytes()));
        Ok(digests.filter(move |digest| digest.first_byte() == shard))
    }

    pub fn work_files(&self) -> io::Result<Vec<(PathBuf, WorkFile, Metadata)>> {
        let host = host_hash();
        let classify = |name: std::ffi::OsString| {
            let (stem, extension) = name.to_str()?.split_once('.')?;
            KeyDigest::parse(stem.as_bytes())?;
            let kind = match extension {
                "lock" => WorkFile::Lock,
                "tmp" => WorkFile::Temporary { made_on_this_host: stem.starts_with(&host) },
                _ => return None,
            };
            let path = self.work.join(name);
            Metadata::of(&path).ok().filter(Metadata::is_file).map(|metadata| (path, kind, metadata))
        };
        Ok(file::names(&self.work)?.into_iter().filter_map(classify).collect())
    }
}
