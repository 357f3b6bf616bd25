//! Finding a checkpoint's files: one safetensors file, or the shards that Hugging Face's `index.json` lists.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde_json::Value as Json;

use super::format::MAX_HEADER_BYTES;
use super::header::no_tensor;
use crate::error::{Result, bail, error};
use crate::interpreter::weight_file::{io_error, open, stays_in_folder};
use crate::sys::file::Metadata;

/// What a folder is searched for, in the order in which Hugging Face's Transformers searches.
const NAMES_IN_FOLDER: [&str; 2] = ["model.safetensors", "model.safetensors.index.json"];

/// A file, and the tensors to take from it.
pub(super) struct Shard {
    pub(super) path: PathBuf,
    /// `None` is all that it has.
    pub(super) names: Option<Vec<String>>,
}

/// `path`, or the checkpoint that is in it if it is a folder.
fn file_at(path: &Path) -> Result<PathBuf> {
    if !Metadata::of_target(path).is_ok_and(|metadata| metadata.is_folder()) {
        return Ok(path.to_owned());
    }
    let [whole, index] = NAMES_IN_FOLDER;
    let found = NAMES_IN_FOLDER.iter().map(|name| path.join(name)).find(|file| Metadata::of(file).is_ok());
    found.ok_or_else(|| error!(Io, "it is not an ordinary file, nor a folder that has {whole} or {index}"))
}

/// The name of each tensor's shard.
fn read_index(path: &Path) -> Result<BTreeMap<String, String>> {
    let (file, size, _) = open(path)?;
    if size > MAX_HEADER_BYTES {
        bail!(Io, "the index has {size} bytes, but the most is {MAX_HEADER_BYTES}");
    }
    let text = String::from_utf8(file.read(0, size as usize).map_err(io_error)?);
    let text = text.map_err(|_| error!(Io, "the index is not UTF-8; save it in that encoding"))?;
    let mut index: Json = serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|why| {
        error!(Io, "the index is {}: {why}", if why.is_eof() { "truncated" } else { "not valid JSON" })
    })?;
    let Some(Json::Object(map)) = index.get_mut("weight_map").map(Json::take) else {
        bail!(Io, "it has no object \"weight_map\", so it is not the index of a sharded checkpoint");
    };
    let checked = |(name, shard)| match shard {
        Json::String(shard) if stays_in_folder(&shard) => Ok((name, shard)),
        _ => bail!(Io, "the index puts {name:?} in {shard}, which is not the name of a file within its folder"),
    };
    map.into_iter().map(checked).collect()
}

/// The files that have these tensors, or every tensor.
pub(super) fn find(path: &Path, names: Option<&BTreeSet<&str>>) -> Result<Vec<Shard>> {
    let path = file_at(path)?;
    if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
        let names = names.map(|names| names.iter().map(|&name| name.to_owned()).collect());
        return Ok(vec![Shard { path, names }]);
    }
    let index = read_index(&path)?;
    if let Some(missing) = names.into_iter().flatten().find(|&&name| !index.contains_key(name)) {
        return Err(no_tensor(missing, index.keys().map(String::as_str)));
    }
    let mut shards = BTreeMap::<_, Vec<_>>::new();
    for (name, shard) in index.into_iter().filter(|(name, _)| names.is_none_or(|names| names.contains(name.as_str()))) {
        // Links are not resolved first: in Hugging Face's cache they lead to a folder of files that are named by hash.
        shards.entry(path.with_file_name(shard)).or_default().push(name);
    }
    Ok(shards.into_iter().map(|(path, names)| Shard { path, names: Some(names) }).collect())
}
