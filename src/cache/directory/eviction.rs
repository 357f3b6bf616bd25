//! Keeping the folder within its limits, at a cost for each put that does not grow with its size.
//!
//! Keys are spread evenly over the shards, so a few shards are a fair sample of the whole. The least recently used
//! eighth of a sample are the next victims: eight look-ups for each eviction, however many entries there are.

use std::io;

use super::layout::{Layout, WorkFile};
use super::ledger::{Ledger, Usage, WORK};
use crate::cache::entry::Digest;
use crate::sys::file::{self, File, Metadata};
use crate::sys::identity;

/// A folder with no more entries than this is sampled whole, and so is evicted in exact order.
const SAMPLE: usize = 512;
const VICTIMS_ONE_IN: usize = 8;
/// A work file that nobody has written for this long, and that nobody has locked, was left by a dead process.
const ORPHAN_SECONDS: i64 = 60;

struct Candidate {
    last_use: i128,
    digest: Digest,
}

/// What one process remembers between puts. Losing it costs one sample.
pub(super) struct Eviction {
    /// The next victim is last.
    victims: Vec<Candidate>,
    next_shard: u8,
    puts_until_audit: usize,
}

impl Default for Eviction {
    fn default() -> Self {
        Self { victims: Vec::new(), next_shard: identity::fresh_token() as u8, puts_until_audit: 0 }
    }
}

/// Lists a shard and corrects its line.
fn recount(layout: &Layout, ledger: &mut Ledger, shard: u8) -> io::Result<Vec<Candidate>> {
    let (mut usage, mut candidates) = (Usage::default(), Vec::new());
    for digest in layout.digests(shard)? {
        if let Some(metadata) = Metadata::of(&layout.entry(digest)).ok().filter(Metadata::is_file) {
            usage = usage.plus(Usage::entry(metadata.size));
            candidates.push(Candidate { last_use: metadata.modified, digest });
        }
    }
    ledger.set(shard.into(), usage)?;
    Ok(candidates)
}

/// Removes the work files of dead processes, and counts the rest.
pub(super) fn remove_orphans(layout: &Layout, ledger: &mut Ledger) -> io::Result<()> {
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
            // A live writer holds the ledger's lock or its file's. Only this host's locks are sure to be seen.
            WorkFile::Temporary { made_on_this_host } => {
                made_on_this_host && ledger.locked && remove_unless_locked().unwrap_or(false)
            }
            WorkFile::Lock => old && remove_unless_locked().unwrap_or_else(|_| file::remove(&path).is_ok()),
        };
        bytes += if removed { 0 } else { metadata.size };
    }
    ledger.set(WORK, Usage::only_bytes(bytes))
}

impl Eviction {
    /// Counts what the ledger has lost track of. Now and then it checks one shard, so that no error lasts.
    pub fn audit(&mut self, layout: &Layout, ledger: &mut Ledger) -> io::Result<()> {
        for shard in 0..=u8::MAX {
            if ledger.line(shard.into()).is_none() {
                recount(layout, ledger, shard)?;
            }
        }
        if self.puts_until_audit == 0 || ledger.line(WORK).is_none() {
            remove_orphans(layout, ledger)?;
            self.puts_until_audit = 64 + 4 * recount(layout, ledger, identity::fresh_token() as u8)?.len();
        }
        self.puts_until_audit -= 1;
        Ok(())
    }

    /// Evicts until `wanted` more fits within `limits`.
    pub fn make_room(&mut self, layout: &Layout, ledger: &mut Ledger, wanted: Usage, limits: Usage) -> io::Result<()> {
        let mut samples_in_vain = 0;
        let mut work_in_doubt = ledger.line(WORK) != Some(Usage::default());
        loop {
            let total = ledger.total().plus(wanted);
            if total.bytes <= limits.bytes && total.entries <= limits.entries {
                return Ok(());
            }
            // No entry goes for the sake of room that a dead or failed writer had reserved.
            if std::mem::take(&mut work_in_doubt) {
                remove_orphans(layout, ledger)?;
                continue;
            }
            let Some(victim) = self.victims.pop() else {
                if samples_in_vain == 3 {
                    return Err(io::Error::other("max_bytes or max_entries is reached, and nothing can be evicted"));
                }
                samples_in_vain += 1;
                self.sample(layout, ledger)?;
                continue;
            };
            let path = layout.entry(victim.digest);
            match Metadata::of(&path) {
                Ok(metadata) if metadata.modified == victim.last_use && file::remove(&path).is_ok() => {
                    ledger.subtract(victim.digest.first_byte().into(), Usage::entry(metadata.size));
                    samples_in_vain = 0;
                }
                _ => {}
            }
        }
    }

    fn sample(&mut self, layout: &Layout, ledger: &mut Ledger) -> io::Result<()> {
        remove_orphans(layout, ledger)?;
        let counted = ledger.total().entries;
        let mut sample = Vec::new();
        let mut whole = true;
        for _ in 0..=u8::MAX {
            // Where much has been deleted behind our back, only a full count shows whether there is room.
            let vanished = counted.saturating_sub(ledger.total().entries) as usize;
            if sample.len() > SAMPLE && vanished <= sample.len() / VICTIMS_ONE_IN {
                whole = false;
                break;
            }
            sample.extend(recount(layout, ledger, self.next_shard)?);
            self.next_shard = self.next_shard.wrapping_add(1);
        }
        sample.sort_unstable_by_key(|candidate| candidate.last_use);
        sample.truncate(if whole { SAMPLE } else { sample.len() / VICTIMS_ONE_IN });
        sample.reverse();
        self.victims = sample;
        Ok(())
    }
}
