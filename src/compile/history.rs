//! Notes of earlier keys: to say why a request missed, and to find a build whose source is absent.

use std::os::unix::ffi::OsStrExt;

use super::inputs::World;
use super::plan::Key;
use super::wire::{Reader, Writer};
use super::{BUILDS, HISTORY, Source, digest, record};

const MAX_REASONS: usize = 5;

/// Under this lie the latest keys of sources of this name.
fn by_name(world: World<'_>) -> Vec<u8> {
    [b"name:", world.plan.name.as_bytes()].concat()
}

/// Under this lie the digests of the sources that were built from this path with the rest of this key.
fn by_path(world: World<'_>, key: &Key) -> Option<Vec<u8>> {
    let Source::File(given) = &world.plan.request.source else { return None };
    let path = super::folders::tidy(given.strip_prefix(world.plan.folders.root()).unwrap_or(given));
    Some(
        [b"path:", &digest(&Writer(key.with_source("").encode()).bytes(path.as_os_str().as_bytes()).finish())[..]]
            .concat(),
    )
}

pub(super) fn remember(world: World<'_>, key: &Key) {
    let notes = [(Some(by_name(world)), key.encode()), (by_path(world, key), key.source().into())];
    for (name, item) in notes.into_iter().filter_map(|(name, item)| Some((name?, item))) {
        let stored = world.remembered(HISTORY, &name).unwrap_or_default();
        // The build itself does not depend on the note.
        let _ = record::with_item(&stored, &item).map(|record| world.cache.put(HISTORY, &name, &record));
    }
}

/// The keys that a request could mean, which are several only if its source is absent.
pub(super) fn candidates(world: World<'_>, key: &Key) -> Vec<Key> {
    if world.plan.text.is_some() {
        return vec![key.clone()];
    }
    let stored = by_path(world, key).and_then(|name| world.remembered(HISTORY, &name)).unwrap_or_default();
    record::items(&stored).map(|source| key.with_source(&String::from_utf8_lossy(source))).collect()
}

/// Why there is no build for a request, as sentences.
pub(super) fn reasons(world: World<'_>, key: &Key) -> Vec<String> {
    let stored =
        candidates(world, key).iter().find_map(|key| world.remembered(BUILDS, &key.digest())).unwrap_or_default();
    let changes = |item| {
        let mut changes: Vec<String> = world.changes(record::inputs(item)).collect();
        changes.dedup();
        changes
    };
    if let Some(nearest) = record::items(&stored).map(changes).min_by_key(Vec::len) {
        return nearest.into_iter().take(MAX_REASONS).collect();
    }
    let differences = |earlier| {
        let differing = key.0.iter().zip(Reader(earlier)).filter(|((_, now), then)| now.as_bytes() != *then);
        let sentence = |((part, now), then): (&(&str, String), &[u8])| match *part {
            "source" if now.is_empty() => "the source is absent".to_owned(),
            "source" | "in-memory headers" | "environment" => format!("the {part} changed"),
            _ => format!("the {part} changed from [{}] to [{now}]", String::from_utf8_lossy(then)),
        };
        differing.map(sentence).collect::<Vec<_>>()
    };
    let history = world.remembered(HISTORY, &by_name(world)).unwrap_or_default();
    match record::items(&history).map(differences).min_by_key(Vec::len) {
        Some(nearest) if !nearest.is_empty() => nearest,
        Some(_) => vec!["its earlier build is no longer in the cache".to_owned()],
        None => vec!["the cache has no earlier build of it".to_owned()],
    }
}
