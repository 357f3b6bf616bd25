//! The changes that the next flush must sync to disk.

use std::collections::BTreeSet;
use std::io;

use super::layout::FolderLayout;
use crate::cache::entry::KeyDigest;
use crate::sys::file::{self, File};
use crate::sys::fork::Resettable;

/// Past this many changes, one sync of the whole file system is the quicker way.
const MAX_NAMED: usize = 64;

/// Changes are numbered from 1, so that a flush forgets only those that it has itself synced.
#[derive(Clone)]
struct Changes {
    last: u64,
    named: Vec<(u64, KeyDigest)>,
    last_unnamed: Option<u64>,
}

impl Default for Changes {
    /// What a forked child assumes if it cannot trust its parent's list.
    fn default() -> Self {
        Self { last: 0, named: Vec::new(), last_unnamed: Some(0) }
    }
}

pub(super) struct Unsynced(Resettable<Changes>);

impl Unsynced {
    pub fn new() -> Self {
        Self(Resettable::new(Changes { last_unnamed: None, ..Changes::default() }))
    }

    /// Notes that an entry was written or removed.
    pub fn note(&self, digest: KeyDigest) {
        let changes = &mut *self.0.lock();
        changes.last += 1;
        if changes.named.len() < MAX_NAMED {
            changes.named.push((changes.last, digest));
        } else {
            changes.last_unnamed = Some(changes.last);
        }
    }

    pub fn sync(&self, layout: &FolderLayout) -> io::Result<()> {
        let seen = self.0.lock().clone();
        let unless_gone = |synced: io::Result<()>| synced.or_else(|e| if file::is_gone(&e) { Ok(()) } else { Err(e) });
        if seen.last_unnamed.is_some() {
            unless_gone(File::open(&layout.home).and_then(|home| home.sync_file_system()))?;
        } else {
            let entries: Vec<_> = seen.named.iter().map(|&(_, digest)| layout.entry(digest)).collect();
            // Any of the folders above an entry may be new. Deepest first, so that a synced name never points to an
            // unsynced file.
            let paths: BTreeSet<_> = entries.iter().flat_map(|entry| entry.ancestors()).collect();
            for path in paths.into_iter().rev() {
                let synced = File::open(path).and_then(|file| file.sync());
                if path.starts_with(&layout.root) {
                    unless_gone(synced)?;
                }
            }
        }
        let mut changes = self.0.lock();
        changes.named.retain(|&(number, _)| number > seen.last);
        changes.last_unnamed.take_if(|number| *number <= seen.last);
        Ok(())
    }
}
