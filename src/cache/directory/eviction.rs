//! Sampled LRU eviction, whose cost for each put does not grow with the size of the folder.
//!
//! Keys are spread evenly over the shards, so a few shards are a fair sample of the whole. The least recently used
//! eighth of a sample are the next victims: eight look-ups for each eviction, however many entries there are.

use std::io;

use super::layout::{FolderLayout, WorkFile};
use super::usage::{Usage, UsageFile, WORK_ROW};
use crate::cache::entry::KeyDigest;
use crate::sys::file::{self, File, Metadata};
use crate::sys::identity;

/// A folder with no more entries than this is sampled whole, and so is evicted in exact order.
const SAMPLE: usize = 512;
const VICTIMS_ONE_IN: usize = 8;
/// A work file that nobody has written for this long, and that nobody has locked, was left by a dead process.
const ORPHAN_SECONDS: i64 = 60;

struct SampledEntry {
    last_use: i128,
    digest: KeyDigest,
}

/// What one process remembers between puts. Losing it costs one sample.
pub(super) struct Eviction {
    /// The next victim is last.
    victims: Vec<SampledEntry>,
    next_shard: u8,
    puts_until_audit: usize,
}

impl Default for Eviction {
    fn default() -> Self {
        Self { victims: Vec::new(), next_shard: identity::fresh_token() as u8, puts_until_audit: 0 }
    }
}

/// Lists a shard and corrects its row in the usage file.
fn recount(layout: &FolderLayout, usage_file: &mut UsageFile, shard: u8) -> io::Result<Vec<SampledEntry>> {
    let (mut usage, mut candidates) = (Usage::default(), Vec::new());
    for digest in layout.digests(shard)? {
        if let Some(metadata) = Metadata::of(&layout.entry(digest)).ok().filter(Metadata::is_file) {
            usage = usage.plus(Usage::entry(metadata.size));
            candidates.push(SampledEntry { last_use: metadata.modified, digest });
        }
    }
    usage_file.set(shard.into(), usage)?;
    Ok(candidates)
}

/// Removes the work files of dead processes, and counts the rest.
pub(super) fn remove_orphans(layout: &FolderLayout, usage_file: &mut UsageFile) -> io::Result<()> {
    let mut bytes = 0;
    for (path, kind, metadata) in layout.work_files()? {
        let old = metadata.age_seconds().abs() > ORPHAN_SECONDS;
        let remove_unless_locked = || {
            let file = File::open_or_create(&path, layout.umask)?;
            let removed = file.try_lock()? && file::remove(&path).is_ok();
            file.unlock();
            io::Result::Ok(removed)
        };
        let removed = match kind {
            // A writer that was only stopped finds its file gone, and writes it again.
            WorkFile::Temporary { .. } if old => file::remove(&path).is_ok(),
            // A live writer holds the usage file's lock or that of its own file. Only this host's locks are sure to be
            // seen.
            WorkFile::Temporary { made_on_this_host } => {
                made_on_this_host && usage_file.locked && remove_unless_locked().unwrap_or(false)
            }
            WorkFile::Lock => old && remove_unless_locked().unwrap_or_else(|_| file::remove(&path).is_ok()),
        };
        bytes += if removed { 0 } else { metadata.size };
    }
    usage_file.set(WORK_ROW, Usage::only_bytes(bytes))
}

impl Eviction {
    /// Recounts the shards whose rows are missing or damaged. Periodically it recounts a random one, so no error lasts.
    pub fn audit(&mut self, layout: &FolderLayout, usage_file: &mut UsageFile) -> io::Result<()> {
        for shard in 0..=u8::MAX {
            if usage_file.row(shard.into()).is_none() {
                recount(layout, usage_file, shard)?;
            }
        }
        if self.puts_until_audit == 0 || usage_file.row(WORK_ROW).is_none() {
            remove_orphans(layout, usage_file)?;
            self.puts_until_audit = 64 + 4 * recount(layout, usage_file, identity::fresh_token() as u8)?.len();
        }
        self.puts_until_audit -= 1;
        Ok(())
    }

    /// Evicts until `wanted` more fits within `limits`.
    pub fn evict_until_fits(
        &mut self,
        layout: &FolderLayout,
        usage_file: &mut UsageFile,
        wanted: Usage,
        limits: Usage,
    ) -> io::Result<()> {
        let mut fruitless_samples = 0;
        let mut may_have_orphans = usage_file.row(WORK_ROW) != Some(Usage::default());
        loop {
            let total = usage_file.total().plus(wanted);
            if total.bytes <= limits.bytes && total.entries <= limits.entries {
                return Ok(());
            }
            // Space that a dead or failed writer reserved is reclaimed before any entry is evicted.
            if std::mem::take(&mut may_have_orphans) {
                remove_orphans(layout, usage_file)?;
                continue;
            }
            let Some(victim) = self.victims.pop() else {
                if fruitless_samples == 3 {
                    return Err(io::Error::other("max_bytes or max_entries is reached, and nothing can be evicted"));
                }
                fruitless_samples += 1;
                self.sample(layout, usage_file)?;
                continue;
            };
            let path = layout.entry(victim.digest);
            match Metadata::of(&path) {
                Ok(metadata) if metadata.modified == victim.last_use && file::remove(&path).is_ok() => {
                    usage_file.subtract(victim.digest.first_byte().into(), Usage::entry(metadata.size));
                    fruitless_samples = 0;
                }
                _ => {}
            }
        }
    }

    fn sample(&mut self, layout: &FolderLayout, usage_file: &mut UsageFile) -> io::Result<()> {
        remove_orphans(layout, usage_file)?;
        let counted = usage_file.total().entries;
        let mut sample = Vec::new();
        let mut whole = true;
        for _ in 0..=u8::MAX {
            // If another program has deleted many entries, only a full count shows whether eviction is needed.
            let vanished = counted.saturating_sub(usage_file.total().entries) as usize;
            if sample.len() > SAMPLE && vanished <= sample.len() / VICTIMS_ONE_IN {
                whole = false;
                break;
            }
            sample.extend(recount(layout, usage_file, self.next_shard)?);
            self.next_shard = self.next_shard.wrapping_add(1);
        }
        sample.sort_unstable_by_key(|candidate| candidate.last_use);
        sample.truncate(if whole { SAMPLE } else { sample.len() / VICTIMS_ONE_IN });
        sample.reverse();
        self.victims = sample;
        Ok(())
    }
}
