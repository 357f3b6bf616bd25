//! How long each shard has been unchanged. One `stat` of a shard's folder then validates the copies of all its entries.

use std::time::Duration;

use super::layout::FolderLayout;
use crate::cache::coherence::UnchangedInterval;
use crate::sys::clock;
use crate::sys::file::{self, File};
use crate::sys::fork::Resettable;

/// The coarsest timestamps that a local file system gives its folders, and a tick of the clock.
const GRANULARITY: Duration = Duration::from_millis(1020);

#[derive(Default)]
pub(super) struct ShardTimes(Resettable<Vec<Option<UnchangedInterval>>>);

impl ShardTimes {
    /// Checks the shard, unless that was done at `recent` or later. `home` is the identity that the folder had.
    pub fn get(&self, layout: &FolderLayout, home: u64, shard: u8, recent: u64) -> UnchangedInterval {
        let known = self.0.lock().get(usize::from(shard)).copied().flatten();
        if let Some(known) = known.filter(|known| known.until >= recent) {
            return known;
        }
        let until = clock::coarse_milliseconds();
        let unchanged = UnchangedInterval {
            since: until.saturating_sub(idle_milliseconds(layout, home, shard).unwrap_or(0)),
            until,
        };
        let mut shards = self.0.lock();
        shards.resize(256, None);
        shards[usize::from(shard)] = Some(unchanged);
        unchanged
    }
}

/// `None` if that cannot be told, as on a file system whose times come from another machine's clock.
fn idle_milliseconds(layout: &FolderLayout, home: u64, shard: u8) -> Option<u64> {
    let now = file::clock();
    let folder = File::open(&layout.shard(shard)).ok().filter(File::is_local)?;
    // A whole cache that is moved into place keeps the times of its shards.
    layout.identity().ok().filter(|&identity| identity == home)?;
    let changed = folder.metadata().ok()?.changed;
    u64::try_from((now - changed - GRANULARITY.as_nanos() as i128) / 1_000_000).ok()
}
