//! The single-flight lock of a key, as a locked file that the kernel frees when its holder dies.
//!
//! A holder removes the file when it is done, having written its failure there if it had one. Waiters keep the file
//! open, so they can still read that failure, while later callers make a new file and never see it.

use std::io;
use std::path::PathBuf;

use super::layout::FolderLayout;
use crate::cache::compute_lock::{ComputeLock, LockState};
use crate::cache::entry::{Entry, KeyDigest};
use crate::error::{Error, Result};
use crate::sys::Interrupt;
use crate::sys::file::{self, File, LockFd, Metadata};

pub(super) struct LockFile<'a> {
    layout: &'a FolderLayout,
    digest: KeyDigest,
    path: PathBuf,
    file: Option<File<LockFd>>,
    held: bool,
}

impl<'a> LockFile<'a> {
    pub fn new(layout: &'a FolderLayout, digest: KeyDigest) -> Self {
        Self { layout, digest, path: layout.lock(digest), file: None, held: false }
    }

    /// Whether the path still names this file. In a forked child it never does, as the descriptor is closed.
    fn is_current(&self, file: &File<LockFd>) -> bool {
        matches!((file.metadata(), Metadata::of(&self.path)), (Ok(open), Ok(named)) if open.identity == named.identity)
    }

    fn leave_note(&self, note: &Entry) -> io::Result<()> {
        let Some(file) = &self.file else { return Ok(()) };
        file.write(0, note.encoded()).and_then(|()| file.resize(note.encoded().len() as u64))
    }

    fn contend(&mut self) -> io::Result<LockState> {
        // Each round but the last means that a holder has just finished.
        for _ in 0..8 {
            let open = || File::open_or_create_private(&self.path, self.layout.umask);
            let file = self.file.take().map_or_else(|| self.layout.making_folder(&self.path, open), Ok)?;
            let locked = match file.try_lock() {
                Err(cause) if file::is_gone(&cause) => continue,
                Err(cause) => return file::remove(&self.path).and(Err(cause)),
                Ok(locked) => locked,
            };
            let current = self.is_current(&file);
            let note = file
                .metadata()
                .and_then(|metadata| file.read(0, metadata.size as usize))
                .ok()
                .and_then(LockState::from_note);
            let state = match note {
                Some(failed @ LockState::Failed(_)) if !current => return Ok(failed),
                _ if !current => continue,
                _ if locked => LockState::Acquired,
                Some(theirs @ LockState::HeldBy(_)) => theirs,
                _ => LockState::unknown_holder(),
            };
            (self.file, self.held) = (Some(file), locked);
            return Ok(state);
        }
        Err(io::Error::other("the file keeps vanishing"))
    }
}

impl ComputeLock for LockFile<'_> {
    fn try_acquire(&mut self, holder: &str, _: &Interrupt) -> Result<LockState> {
        let state = self.contend().map_err(|cause| Error::io(format_args!("cannot lock {:?}", self.path), &cause))?;
        if self.held {
            // On a full disk the lock still works, and only the holder's name is lost.
            let _ = self.leave_note(&LockState::held_by(holder)?);
            // NFS remembers a miss until the folder is opened again.
            let _ = File::open(&self.layout.shard(self.digest.first_byte()));
        }
        Ok(state)
    }

    fn fail(&mut self, failure: &Error) -> Result<()> {
        let left = self.leave_note(&LockState::failed_with(failure)?);
        left.map_err(|cause| Error::io(format_args!("cannot write to {:?}", self.path), &cause))
    }
}

impl Drop for LockFile<'_> {
    fn drop(&mut self) {
        if self.held && self.file.as_ref().is_some_and(|file| self.is_current(file)) {
            let _ = file::remove(&self.path);
        }
    }
}
