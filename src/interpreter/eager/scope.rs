//! Scopes: a tree of named tensors, with the metadata that their checkpoints carry.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::channel::Channel;
use super::checkpoint::{self, Contents, RESERVED_PREFIX};
use super::tensor::Tensor;
use crate::device::Wait;
use crate::error::{Result, bail};
use crate::profile;
use crate::sys::lock::Mutex;

/// Each scope lists its own, so a chain takes memory by the square of its depth.
const MAX_ANCESTORS: usize = 1024;

/// Where a name is looked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// In the scope, and then in each of its ancestors.
    Inherited,
    /// In the scope alone.
    Local,
}

/// Names for the tensors of one channel. Any thread may use it. A scope keeps its ancestors alive, and not they it.
pub struct Scope {
    channel: Channel,
    /// Its own names, then its parent's, and so on. A tensor is dropped only outside their locks.
    lineage: Vec<Arc<Mutex<Contents>>>,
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
        Self { channel: channel.clone(), lineage: vec![Arc::default()] }
    }

    /// An empty scope that sees this one's names.
    pub fn child(&self) -> Result<Self> {
        if self.lineage.len() > MAX_ANCESTORS {
            bail!(Limit, "the scope would have {} ancestors, but the most is {MAX_ANCESTORS}", self.lineage.len());
        }
        let lineage = std::iter::once(Arc::default()).chain(self.lineage.iter().cloned()).collect();
        Ok(Self { channel: self.channel.clone(), lineage })
    }

    fn own(&self) -> &Mutex<Contents> {
        &self.lineage[0]
    }

    fn within(&self, reach: Reach) -> &[Arc<Mutex<Contents>>] {
        if reach == Reach::Local { &self.lineage[..1] } else { &self.lineage }
    }

    /// Names a tensor here, in place of any that had the name here, and hiding any that has it in an ancestor.
    pub fn set(&self, name: &str, tensor: &Tensor) -> Result<()> {
        check_name(name)?;
        self.channel.0.check_owns(tensor)?;
        let _replaced = self.own().lock().tensors.insert(name.to_owned(), tensor.clone());
        Ok(())
    }

    /// The nearest tensor of this name.
    pub fn get(&self, name: &str, reach: Reach) -> Option<Tensor> {
        self.within(reach).iter().find_map(|contents| contents.lock().tensors.get(name).cloned())
    }

    /// Takes a name out of this scope alone.
    pub fn remove(&self, name: &str) -> Option<Tensor> {
        self.own().lock().tensors.remove(name)
    }

    /// Changes a name of this scope's own to one that it does not have.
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
    fn merged<T: Clone>(&self, reach: Reach, map: fn(&Contents) -> &BTreeMap<String, T>) -> BTreeMap<String, T> {
        let mut all = BTreeMap::new();
        for contents in self.within(reach) {
            for (key, value) in map(&contents.lock()) {
                all.entry(key.clone()).or_insert_with(|| value.clone());
            }
        }
        all
    }

    /// What `get` would give for each name.
    pub fn list(&self, reach: Reach) -> BTreeMap<String, Tensor> {
        self.merged(reach, |contents| &contents.tensors)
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
    pub fn get_metadata(&self, key: &str, reach: Reach) -> Option<String> {
        self.within(reach).iter().find_map(|contents| contents.lock().metadata.get(key).cloned())
    }

    /// What `get_metadata` would give for each key.
    pub fn list_metadata(&self, reach: Reach) -> BTreeMap<String, String> {
        self.merged(reach, |contents| &contents.metadata)
    }

    /// Writes what `list` and `list_metadata` give as a safetensors file, which replaces any other in one step.
    ///
    /// `wait` bounds the wait for the tensors to be computed.
    pub fn save(&self, path: &Path, reach: Reach, wait: &Wait<'_>) -> Result<()> {
        let _span = profile::span_with("scope.save", |label| label.text("path", path.display()));
        let contents = Contents { tensors: self.list(reach), metadata: self.list_metadata(reach) };
        checkpoint::save(&contents, path, wait).map_err(|error| error.on(format_args!("cannot save {path:?}")))
    }

    /// Sets every tensor of a safetensors file, on the channel's device, and every key of its metadata, or nothing.
    pub fn load(&self, path: &Path, wait: &Wait<'_>) -> Result<()> {
        let _span = profile::span_with("scope.load", |label| label.text("path", path.display()));
        let loaded = checkpoint::load(&self.channel, path, wait);
        let Contents { tensors, metadata } = loaded.map_err(|error| error.on(format_args!("cannot load {path:?}")))?;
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
        serde_json::json!({ "tensors": names.len(), "bytes": bytes, "ancestors": self.lineage.len() - 1 })
    }
}
