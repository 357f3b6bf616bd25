//! Calls on all of a cache's entries: list, clear, verify, export and import.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use serde_json::{Value as Json, json};

use super::Cache;
use super::bundle::{Reader, Writer};
use super::changes::Scope;
use super::entry::{Entry, Item, Key};
use super::mount::Mount;
use super::tier::{Found, Purpose, Visitor};
use crate::error::{Error, Result, bail, error};
use crate::log::emit;
use crate::sys::fallible;

/// Is told how many entries are done, and of how many if that is known.
pub type Progress<'a> = &'a mut dyn FnMut(usize, Option<usize>);

/// What [`Cache::verify`] found in one tier.
#[derive(Debug)]
#[non_exhaustive]
pub struct Verdict {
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

impl Verdict {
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

    fn visit(&self, mount: &Mount, visitor: Visitor<'_>) -> Result<()> {
        mount.tier.retain(&mut |item| self.check_not_closed().and_then(|()| visitor(item)), &self.interrupt)
    }

    /// The entries of one category or of all, each once, sorted by category and key. Values are not read.
    pub fn list(&self, category: Option<&str>) -> Result<Vec<Item>> {
        let listed = self.list_judging(category, |mount, visited| mount.attempt(visited).map(drop))?;
        Ok(fallible::collected(listed.into_iter().map(|(_, item)| item))?)
    }

    /// Each item comes with the place of the tier that has its current value.
    fn list_judging(
        &self,
        category: Option<&str>,
        judge: fn(&Mount, Result<()>) -> Result<()>,
    ) -> Result<Vec<(usize, Item)>> {
        let mut nearest = BTreeMap::new();
        for (place, mount) in self.mounts().iter().enumerate() {
            let mut add = |item: Option<Item>| {
                if let Some(item) = item.filter(|item| category.is_none_or(|wanted| wanted == item.category)) {
                    nearest.entry((item.category, item.key)).or_insert((place, item.value_size));
                }
                Ok(true)
            };
            mount.backlog.each_put(|entry| add(Some(Item::new(entry.key(), entry.value().len())?)).map(drop))?;
            judge(mount, self.visit(mount, &mut add))?;
        }
        let mut listed = fallible::with_capacity(nearest.len())?;
        for ((category, key), (place, value_size)) in nearest {
            self.check_not_closed()?;
            let (mount, item) = (&self.mounts()[place], Item { category, key, value_size });
            let is_final = place + 1 == self.mounts().len() && mount.backlog.is_empty() && !mount.lags(item.as_key());
            if is_final || !mount.serves(item.as_key()) {
                listed.push((place, item));
            } else if let Some((place, value_size)) = self.locate(place, item.as_key())? {
                listed.push((place, Item { value_size, ..item }));
            }
        }
        Ok(listed)
    }

    /// Removes one category, or everything, from the writable tiers. Returns how many keys that was.
    ///
    /// If a tier fails, entries may remain, so the call fails once it has tried the others. A tier that is down is
    /// cleared when it is back.
    pub fn clear(&self, category: Option<&str>, progress: Progress<'_>) -> Result<usize> {
        let mut removed = HashSet::new();
        let cleared = self.remove_from_each(Scope::Category(category), |mount| {
            self.visit(mount, &mut |item| {
                let doomed = category.is_none_or(|wanted| item.as_ref().is_some_and(|item| item.category == wanted));
                removed
                    .try_reserve(1)
                    .map_err(|_| error!(Memory, "no memory to count more than {} keys", removed.len()))?;
                removed.extend(item.filter(|_| doomed).map(|item| item.as_key().digest()));
                progress(removed.len(), None);
                Ok(!doomed)
            })
        });
        cleared.map(|()| removed.len()).map_err(|error| error.on("some entries may remain"))
    }

    /// Reads and checks every entry of every lasting tier. With `repair`, damaged ones are removed where they can be.
    pub fn verify(&self, repair: bool, progress: Progress<'_>) -> Result<Vec<Verdict>> {
        let (mut verdicts, mut done) = (Vec::new(), 0);
        for mount in self.mounts().iter().filter(|mount| mount.lasting) {
            let repair = repair && !mount.settings.read_only;
            let (mut intact, mut damaged, mut removing) = (0, 0, false);
            let visited = self.visit(mount, &mut |item| {
                (done, removing) = (done + 1, false);
                progress(done, None);
                let read = |item: &Item| mount.tier.read(item.as_key(), Purpose::Inspect, &self.interrupt);
                match item.as_ref().map_or(Ok(Found::Damaged), read)? {
                    Found::Miss => {}
                    Found::Hit(_) | Found::HitUnseen(_) | Found::Copy(..) => intact += 1,
                    Found::Damaged => {
                        (damaged, removing) = (damaged + 1, true);
                        return Ok(!repair);
                    }
                }
                Ok(true)
            });
            self.check_not_closed()?;
            // A visit ends at the first entry that cannot be removed.
            let removed = if repair { damaged - usize::from(removing && visited.is_err()) } else { 0 };
            let (kind, location) = (mount.kind, mount.location.clone());
            verdicts.push(Verdict { kind, location, intact, damaged, removed, error: visited.err() });
        }
        Ok(verdicts)
    }

    /// Writes one category, or everything, to a bundle that any user can read. Returns the number of entries.
    ///
    /// The same entries always give the same file. One that is at `path` is replaced only by a whole bundle: the
    /// call fails if a tier cannot be read, or if an entry turns out to be damaged in every tier that has it.
    pub fn export(&self, path: &Path, category: Option<&str>, progress: Progress<'_>) -> Result<usize> {
        let failed = |cause| Error::io(format_args!("cannot write the bundle {path:?}"), &cause);
        let mut bundle = Writer::create(path).map_err(failed)?;
        let unwritten = format!("the bundle {path:?} was not written");
        let items = self.list_judging(category, Mount::insist).map_err(|error| error.on(&unwritten))?;
        for (done, (place, item)) in items.iter().enumerate() {
            self.check_not_closed()?;
            if let Some(entry) = self.read_for_export(*place, item.as_key()).map_err(|error| error.on(&unwritten))? {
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
        for mount in self.mounts()[start..].iter().filter(|mount| mount.serves(key)) {
            if let Some(Some(entry)) = mount.waiting(key) {
                return Ok(Some(entry));
            }
            match mount.read(key, Purpose::Inspect, &self.interrupt)? {
                None => bail!(Io, "{mount} failed to read {key}; the log says why"),
                Some(Found::Hit(entry) | Found::HitUnseen(entry) | Found::Copy(entry, ..)) => return Ok(Some(entry)),
                Some(Found::Damaged) => damaged = true,
                Some(Found::Miss) => {}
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
    pub fn import(&self, path: &Path, progress: Progress<'_>) -> Result<usize> {
        if self.writable().next().is_none() {
            bail!(State, "cannot import {path:?}: the cache has no writable tier");
        }
        let failed = |cause| Error::io(format_args!("cannot read the bundle {path:?}"), &cause);
        let bundle = Reader::open(path).map_err(failed)?;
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
