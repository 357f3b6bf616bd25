//! Calls on all of a cache's entries: list, clear, verify, export and import.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use serde_json::{Value as Json, json};

use super::Cache;
use super::bundle::{BundleReader, BundleWriter};
use super::coherence::WriteScope;
use super::entry::{Entry, Key, ListedEntry};
use super::store::{Purpose, ReadResult, Visitor};
use super::tier::Tier;
use crate::error::{Error, Result, bail, error};
use crate::log::emit;
use crate::sys::fallible;

/// A callback that gets the number of entries done, and the total if that is known.
pub type Progress<'a> = &'a mut dyn FnMut(usize, Option<usize>);

/// What [`Cache::verify`] found in one tier.
#[derive(Debug)]
pub struct VerifyReport {
    /// The kind of tier, such as `directory`.
    pub kind: &'static str,
    /// Its path or address.
    pub location: String,
    /// How many entries are whole.
    pub intact: usize,
    /// How many are not.
    pub damaged: usize,
    /// How many of those were removed.
    pub removed: usize,
    /// Why the tier could not be read to its end.
    pub error: Option<Error>,
}

impl VerifyReport {
    /// The same, as a JSON object.
    pub fn describe(&self) -> Json {
        json!({
            "type": self.kind,
            "location": self.location,
            "intact": self.intact,
            "damaged": self.damaged,
            "removed": self.removed,
            "error": self.error.as_ref().map(Error::message),
        })
    }
}

impl Cache {
    fn check_not_closed(&self) -> Result<()> {
        if self.interrupt.raised() {
            bail!(Closed, "the cache was closed during the call");
        }
        Ok(())
    }

    fn visit(&self, tier: &Tier, visitor: Visitor<'_>) -> Result<()> {
        tier.store.retain(&mut |item| self.check_not_closed().and_then(|()| visitor(item)), &self.interrupt)
    }

    /// The entries of one category or of all, each once, sorted by category and key. Values are not read.
    #[doc(hidden)]
    pub fn list(&self, category: Option<&str>) -> Result<Vec<ListedEntry>> {
        let listed = self.list_with_tiers(category, |tier, visited| tier.tolerate(visited).map(drop))?;
        Ok(fallible::collected(listed.into_iter().map(|(_, item)| item))?)
    }

    /// Lists each entry with the index of the tier that has its current value. `on_result` decides whether a tier's
    /// failure fails the call.
    fn list_with_tiers(
        &self,
        category: Option<&str>,
        on_result: fn(&Tier, Result<()>) -> Result<()>,
    ) -> Result<Vec<(usize, ListedEntry)>> {
        let mut nearest = BTreeMap::new();
        for (index, tier) in self.tiers().iter().enumerate() {
            let mut add = |item: Option<ListedEntry>| {
                if let Some(item) = item.filter(|item| category.is_none_or(|wanted| wanted == item.category)) {
                    nearest.entry((item.category, item.key)).or_insert((index, item.value_size));
                }
                Ok(true)
            };
            tier.backlog.each_put(|entry| add(Some(ListedEntry::new(entry.key(), entry.value().len())?)).map(drop))?;
            on_result(tier, self.visit(tier, &mut add))?;
        }
        let mut listed = fallible::with_capacity(nearest.len())?;
        for ((category, key), (index, value_size)) in nearest {
            self.check_not_closed()?;
            let (tier, item) = (&self.tiers()[index], ListedEntry { category, key, value_size });
            let is_final =
                index + 1 == self.tiers().len() && tier.backlog.is_empty() && !tier.has_unapplied_write(item.as_key());
            if is_final || !tier.serves(item.as_key()) {
                listed.push((index, item));
            } else if let Some((index, value_size)) = self.locate(index, item.as_key())? {
                listed.push((index, ListedEntry { value_size, ..item }));
            }
        }
        Ok(listed)
    }

    /// Removes one category, or everything, from the writable tiers. Returns how many keys that was.
    ///
    /// If a tier fails, entries may remain, so the call fails once it has tried the others. A tier that is down is
    /// cleared when it is back.
    #[doc(hidden)]
    pub fn clear(&self, category: Option<&str>, progress: Progress<'_>) -> Result<usize> {
        let mut removed = HashSet::new();
        let cleared = self.remove_from_each(WriteScope::Category(category), |tier| {
            self.visit(tier, &mut |item| {
                let should_remove =
                    category.is_none_or(|wanted| item.as_ref().is_some_and(|item| item.category == wanted));
                removed
                    .try_reserve(1)
                    .map_err(|_| error!(Memory, "no memory to count more than {} keys", removed.len()))?;
                removed.extend(item.filter(|_| should_remove).map(|item| item.as_key().digest()));
                progress(removed.len(), None);
                Ok(!should_remove)
            })
        });
        cleared.map(|()| removed.len()).map_err(|error| error.on("some entries may remain"))
    }

    /// Reads and checks every entry of every persistent tier. With `repair`, damaged ones are removed where they can
    /// be.
    #[doc(hidden)]
    pub fn verify(&self, repair: bool, progress: Progress<'_>) -> Result<Vec<VerifyReport>> {
        let (mut reports, mut done) = (Vec::new(), 0);
        for tier in self.tiers().iter().filter(|tier| tier.persistent) {
            let repair = repair && !tier.options.read_only;
            let (mut intact, mut damaged, mut removing) = (0, 0, false);
            let visited = self.visit(tier, &mut |item| {
                (done, removing) = (done + 1, false);
                progress(done, None);
                let read = |item: &ListedEntry| tier.store.read(item.as_key(), Purpose::Inspect, &self.interrupt);
                match item.as_ref().map_or(Ok(ReadResult::Damaged), read)? {
                    ReadResult::Miss => {}
                    ReadResult::Hit(_) | ReadResult::HitUnseen(_) | ReadResult::Copy(..) => intact += 1,
                    ReadResult::Damaged => {
                        (damaged, removing) = (damaged + 1, true);
                        return Ok(!repair);
                    }
                }
                Ok(true)
            });
            self.check_not_closed()?;
            // A visit ends at the first entry that cannot be removed.
            let removed = if repair { damaged - usize::from(removing && visited.is_err()) } else { 0 };
            let (kind, location) = (tier.kind, tier.location.clone());
            reports.push(VerifyReport { kind, location, intact, damaged, removed, error: visited.err() });
        }
        Ok(reports)
    }

    /// Writes one category, or everything, to a bundle that any user can read. Returns the number of entries.
    ///
    /// The same entries always give the same file. One that is at `path` is replaced only by a whole bundle: the
    /// call fails if a tier cannot be read, or if an entry turns out to be damaged in every tier that has it.
    #[doc(hidden)]
    pub fn export(&self, path: &Path, category: Option<&str>, progress: Progress<'_>) -> Result<usize> {
        let failed = |cause| Error::io(format_args!("cannot write the bundle {path:?}"), &cause);
        let mut bundle = BundleWriter::create(path).map_err(failed)?;
        let unwritten = format!("the bundle {path:?} was not written");
        let items = self.list_with_tiers(category, Tier::require).map_err(|error| error.on(&unwritten))?;
        for (done, (index, item)) in items.iter().enumerate() {
            self.check_not_closed()?;
            if let Some(entry) = self.read_for_export(*index, item.as_key()).map_err(|error| error.on(&unwritten))? {
                bundle.add(&entry.marked(false)?).map_err(failed)?;
            }
            progress(done + 1, Some(items.len()));
        }
        let count = bundle.finish().map_err(failed)?;
        if count == 0 {
            emit!(Warn, "the bundle {path:?} has no entries; check the cache's spec and the category");
        }
        Ok(count)
    }

    /// `None` if the entry has gone since it was listed, or is code in a tier that is not trusted.
    fn read_for_export(&self, start: usize, key: Key<'_>) -> Result<Option<Entry>> {
        let mut damaged = false;
        for tier in self.tiers()[start..].iter().filter(|tier| tier.serves(key)) {
            if let Some(Some(entry)) = tier.pending_value(key) {
                return Ok(Some(entry));
            }
            match tier.read(key, Purpose::Inspect, &self.interrupt)? {
                None => bail!(Io, "{tier} failed to read {key}; the log says why"),
                Some(ReadResult::Hit(entry) | ReadResult::HitUnseen(entry) | ReadResult::Copy(entry, ..)) => {
                    return Ok(Some(entry));
                }
                Some(ReadResult::Damaged) => damaged = true,
                Some(ReadResult::Miss) => {}
            }
        }
        if damaged {
            bail!(Io, "{key} is damaged; run `stoker cache verify --repair`, and export again");
        }
        Ok(None)
    }

    /// Puts every entry of a bundle, code included, and returns their number.
    ///
    /// If some are damaged, it fails after putting the others.
    #[doc(hidden)]
    pub fn import(&self, path: &Path, progress: Progress<'_>) -> Result<usize> {
        if self.writable().next().is_none() {
            bail!(State, "cannot import {path:?}: the cache has no writable tier");
        }
        let failed = |cause| Error::io(format_args!("cannot read the bundle {path:?}"), &cause);
        let bundle = BundleReader::open(path).map_err(failed)?;
        let entries = bundle.entries()?;
        let (total, mut damaged) = (entries.len(), 0);
        for (done, entry) in entries.enumerate() {
            self.check_not_closed()?;
            match entry.map_err(failed)? {
                Some(entry) => self.replace(&entry.marked(self.shared.fixed_lifetime)?)?,
                None => damaged += 1,
            }
            progress(done + 1, Some(total));
        }
        if damaged > 0 {
            bail!(Io, "{damaged} of the {total} entries in the bundle {path:?} are damaged; the others were imported");
        }
        Ok(total)
    }
}
