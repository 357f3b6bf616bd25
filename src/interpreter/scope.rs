//! Scopes: a tree of named tensors, with the metadata that their checkpoints carry.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::checkpoint::{self, Checkpoint, LoadOptions, RESERVED_PREFIX};
use super::eager::{Channel, Tensor};
use crate::device::Wait;
use crate::error::{Result, bail};
use crate::profile;
use crate::sys::lock::Mutex;

/// Each scope lists all its ancestors, so a chain of scopes takes memory that is quadratic in its depth.
const MAX_ANCESTORS: usize = 1024;

/// Where a name is looked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lookup {
    /// In the scope, and then in each of its ancestors.
    Inherited,
    /// In the scope alone.
    Local,
}

/// Names for the tensors of one channel. Any thread may use it. A scope keeps its ancestors alive.
pub struct Scope {
    channel: Channel,
    /// Its own names, then its parent's, and so on. A tensor is dropped only outside their locks.
    levels: Vec<Arc<Mutex<Checkpoint>>>,
}

fn check_name(name: &str) -> Result<()> {
    if name.is_empty() {
        bail!(Argument, "a tensor's name cannot be empty");
    }
    Ok(())
}

impl Scope {
    /// The root of a tree.
    pub fn new(channel: &Channel) -> Self {
        Self { channel: channel.clone(), levels: vec![Arc::default()] }
    }

    /// An empty scope that sees this one's names.
    pub fn child(&self) -> Result<Self> {
        if self.levels.len() > MAX_ANCESTORS {
            bail!(Limit, "the scope would have {} ancestors, but the most is {MAX_ANCESTORS}", self.levels.len());
        }
        let levels = std::iter::once(Arc::default()).chain(self.levels.iter().cloned()).collect();
        Ok(Self { channel: self.channel.clone(), levels })
    }

    fn own(&self) -> &Mutex<Checkpoint> {
        &self.levels[0]
    }

    fn searched_levels(&self, lookup: Lookup) -> &[Arc<Mutex<Checkpoint>>] {
        if lookup == Lookup::Local { &self.levels[..1] } else { &self.levels }
    }

    /// Binds a name in this scope. It replaces an earlier binding here, and shadows any in an ancestor.
    pub fn set(&self, name: &str, tensor: &Tensor) -> Result<()> {
        check_name(name)?;
        self.channel.check_owns(tensor)?;
        let _replaced = self.own().lock().tensors.insert(name.to_owned(), tensor.clone());
        Ok(())
    }

    /// The nearest tensor of this name.
    pub fn get(&self, name: &str, lookup: Lookup) -> Option<Tensor> {
        self.searched_levels(lookup).iter().find_map(|contents| contents.lock().tensors.get(name).cloned())
    }

    /// Takes a name out of this scope alone.
    pub fn remove(&self, name: &str) -> Option<Tensor> {
        self.own().lock().tensors.remove(name)
    }

    /// Renames a tensor of this scope. It fails if this scope already has the new name.
    pub fn rename(&self, from: &str, to: &str) -> Result<()> {
        check_name(to)?;
        let names = &mut self.own().lock().tensors;
        match (names.contains_key(from), from != to && names.contains_key(to)) {
            (false, _) => bail!(NotFound, "cannot rename {from:?}: the scope has no such tensor of its own"),
            (_, true) => bail!(Exists, "cannot rename {from:?} to {to:?}: the scope has that name; remove it first"),
            _ => {}
        }
        let renamed = names.remove(from).map(|tensor| (to.to_owned(), tensor));
        names.extend(renamed);
        Ok(())
    }

    /// The nearest value for each key of one of the scopes' maps.
    fn merged<T: Clone>(&self, lookup: Lookup, map: fn(&Checkpoint) -> &BTreeMap<String, T>) -> BTreeMap<String, T> {
        let mut all = BTreeMap::new();
        for contents in self.searched_levels(lookup) {
            for (key, value) in map(&contents.lock()) {
                all.entry(key.clone()).or_insert_with(|| value.clone());
            }
        }
        all
    }

    /// What `get` would give for each name.
    pub fn list(&self, lookup: Lookup) -> BTreeMap<String, Tensor> {
        self.merged(lookup, |contents| &contents.tensors)
    }

    /// Sets a key of this scope's own metadata, or with `None` removes it.
    pub fn set_metadata(&self, key: &str, value: Option<&str>) -> Result<()> {
        if key.starts_with(RESERVED_PREFIX) {
            bail!(Argument, "cannot set the metadata {key:?}: keys that start with {RESERVED_PREFIX:?} are reserved");
        }
        let metadata = &mut self.own().lock().metadata;
        match value {
            Some(value) => metadata.insert(key.to_owned(), value.to_owned()),
            None => metadata.remove(key),
        };
        Ok(())
    }

    /// The nearest value for this key of the metadata.
    pub fn get_metadata(&self, key: &str, lookup: Lookup) -> Option<String> {
        self.searched_levels(lookup).iter().find_map(|contents| contents.lock().metadata.get(key).cloned())
    }

    /// What `get_metadata` would give for each key.
    pub fn list_metadata(&self, lookup: Lookup) -> BTreeMap<String, String> {
        self.merged(lookup, |contents| &contents.metadata)
    }

    /// Writes what `list` and `list_metadata` give as a safetensors file, which replaces any other in one step.
    ///
    /// `wait` bounds the wait for the tensors to be computed.
    pub fn save(&self, path: &Path, lookup: Lookup, wait: &Wait<'_>) -> Result<()> {
        let _span = profile::span_with("scope.save", |label| label.text("path", path.display()));
        let contents = Checkpoint { tensors: self.list(lookup), metadata: self.list_metadata(lookup) };
        checkpoint::save(&contents, path, wait).map_err(|error| error.on(format_args!("cannot save {path:?}")))
    }

    /// Sets every tensor of a checkpoint, on the channel's device, and every key of its metadata, or nothing.
    pub fn load(&self, path: &Path, wait: &Wait<'_>) -> Result<()> {
        self.load_with(path, &LoadOptions::default(), wait)
    }

    /// As `load`, with options.
    pub fn load_with(&self, path: &Path, options: &LoadOptions<'_>, wait: &Wait<'_>) -> Result<()> {
        let _span = profile::span_with("scope.load", |label| label.text("path", path.display()));
        let loaded = checkpoint::load(&self.channel, path, options, wait);
        let Checkpoint { tensors, metadata } =
            loaded.map_err(|error| error.on(format_args!("cannot load {path:?}")))?;
        let mut own = self.own().lock();
        let _replaced =
            Vec::from_iter(tensors.into_iter().filter_map(|(name, tensor)| own.tensors.insert(name, tensor)));
        own.metadata.extend(metadata);
        drop(own);
        Ok(())
    }

    /// Its size and depth, as JSON.
    pub fn describe(&self) -> serde_json::Value {
        let names = &self.own().lock().tensors;
        let bytes = names.values().map(|tensor| tensor.description().bytes()).fold(0, usize::saturating_add);
        serde_json::json!({ "tensors": names.len(), "bytes": bytes, "ancestors": self.levels.len() - 1 })
    }
}
