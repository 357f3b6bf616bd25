//! Private temporary folders. If a killed process leaves one behind, the next process that makes one removes it.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::{env, fs};

use super::file::{self, File, LockFd, Metadata, Umask};
use super::{fork, identity, process};

const LOCK: &str = ".lock";
/// A younger folder is never removed, since its owner may not have locked it yet.
const GRACE_SECONDS: i64 = 60;

/// A folder under `TMPDIR` that is removed when this is dropped.
#[derive(Debug)]
pub struct Scratch {
    path: PathBuf,
    epoch: u32,
    _lock: File<LockFd>,
}

fn lock(folder: &Path) -> io::Result<(File<LockFd>, bool)> {
    let file = File::open_or_create_private(&folder.join(LOCK), Umask::PRIVATE)?;
    let locked = file.try_lock().unwrap_or(false);
    Ok((file, locked))
}

fn remove_abandoned(parent: &Path) {
    // Only this host's folders are checked, since locks may not reach other machines that share `parent`.
    let ours = format!("{}-", identity::host());
    for name in file::names(parent).unwrap_or_default().iter().filter(|name| name.to_string_lossy().starts_with(&ours))
    {
        let folder = parent.join(name);
        let old =
            Metadata::of(&folder).is_ok_and(|metadata| metadata.is_folder() && metadata.age_seconds() > GRACE_SECONDS);
        if old && lock(&folder).is_ok_and(|(_, locked)| locked) {
            let _ = fs::remove_dir_all(folder);
        }
    }
}

impl Scratch {
    /// Makes an empty folder. Its path is absolute.
    pub fn new() -> io::Result<Self> {
        let named = Some(env::temp_dir()).filter(|folder| folder.is_dir());
        let temporary = std::path::absolute(named.unwrap_or_else(|| "/tmp".into()))?;
        let parent = temporary.join(format!("stoker-{}", process::user()));
        let name = format!("{}-{:016x}", identity::host(), identity::fresh_token());
        let _ = file::make_folder(&parent, Umask::PRIVATE);
        // Another user may have taken the parent's name.
        let path = if Metadata::of(&parent).is_ok_and(|metadata| metadata.is_folder() && !metadata.others_can_write()) {
            remove_abandoned(&parent);
            parent.join(name)
        } else {
            temporary.join(format!("stoker-{name}"))
        };
        let made = file::make_folder(&path, Umask::PRIVATE).and_then(|()| lock(&path));
        let (_lock, _) = made.map_err(|cause| {
            let _ = fs::remove_dir(&path);
            io::Error::new(
                cause.kind(),
                format!("{cause} in {temporary:?}; set TMPDIR to a folder that can be written"),
            )
        })?;
        Ok(Self { path, epoch: fork::epoch(), _lock })
    }

    /// The folder's absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes a new file at a relative path, and returns its absolute path.
    pub fn write(&self, name: impl AsRef<Path>, bytes: &[u8]) -> io::Result<PathBuf> {
        let path = self.path.join(name);
        file::make_folder(path.parent().ok_or(ErrorKind::InvalidInput)?, Umask::PRIVATE)?;
        let file = File::create(&path, Umask::PRIVATE)?;
        file.write(0, bytes).and_then(|()| file.close()).map(|()| path)
    }

    /// Makes a symbolic link to `target` in this folder, and returns the link's absolute path.
    pub fn link(&self, name: &str, target: &Path) -> io::Result<PathBuf> {
        let path = self.path.join(name);
        std::os::unix::fs::symlink(target, &path).map(|()| path)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if self.epoch == fork::epoch() {
            let _ = fs::remove_dir_all(&self.path);
        }
    }
}
