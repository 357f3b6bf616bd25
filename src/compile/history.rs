//! The recent keys of each source. They explain why a request missed, and find a build whose source file is absent.

use std::os::unix::ffi::OsStrExt;

use super::bytes::digest;
use super::categories::{BUILDS, HISTORY};
use super::context::BuildContext;
use super::encoding::{Reader, Writer};
use super::key::Key;
use super::record;
use super::request::Source;

const MAX_REASONS: usize = 5;

/// The cache key that lists the latest keys of sources with this file name.
fn by_name(context: BuildContext<'_>) -> Vec<u8> {
    [b"name:", context.resolved.name.as_bytes()].concat()
}

/// The cache key that lists the digests of the sources that were built from this path, with the rest of `key` equal.
fn by_path(context: BuildContext<'_>, key: &Key) -> Option<Vec<u8>> {
    let Source::File(given) = &context.resolved.request.source else { return None };
    let path = super::folders::normalize(given.strip_prefix(context.resolved.folders.root()).unwrap_or(given));
    Some(
        [b"path:", &digest(&Writer(key.with_source("").encode()).bytes(path.as_os_str().as_bytes()).finish())[..]]
            .concat(),
    )
}

pub(super) fn add(context: BuildContext<'_>, key: &Key) {
    let entries = [(Some(by_name(context)), key.encode()), (by_path(context, key), key.source().into())];
    for (name, item) in entries.into_iter().filter_map(|(name, item)| Some((name?, item))) {
        let stored = context.cached(HISTORY, &name).unwrap_or_default();
        // A failure to store the history must not fail the build.
        let _ = record::with_item(&stored, &item).map(|record| context.cache.put(HISTORY, &name, &record));
    }
}

/// The keys that a request could mean, which are several only if its source is absent.
pub(super) fn candidates(context: BuildContext<'_>, key: &Key) -> Vec<Key> {
    if context.resolved.text.is_some() {
        return vec![key.clone()];
    }
    let stored = by_path(context, key).and_then(|name| context.cached(HISTORY, &name)).unwrap_or_default();
    record::items(&stored).map(|source| key.with_source(&String::from_utf8_lossy(source))).collect()
}

/// Why there is no build for a request, as sentences.
pub(super) fn reasons(context: BuildContext<'_>, key: &Key) -> Vec<String> {
    let stored =
        candidates(context, key).iter().find_map(|key| context.cached(BUILDS, &key.digest())).unwrap_or_default();
    let changes = |item| {
        let mut changes: Vec<String> = context.changes(record::inputs(item)).collect();
        changes.dedup();
        changes
    };
    if let Some(nearest) = record::items(&stored).map(changes).min_by_key(Vec::len) {
        return nearest.into_iter().take(MAX_REASONS).collect();
    }
    let differences = |stored| {
        let differing = key.0.iter().zip(Reader(stored)).filter(|((_, now), then)| now.as_bytes() != *then);
        let sentence = |((part, now), then): (&(&str, String), &[u8])| match *part {
            "source" if now.is_empty() => "the source is absent".to_owned(),
            "source" | "in-memory headers" | "environment" => format!("the {part} changed"),
            _ => format!("the {part} changed from [{}] to [{now}]", String::from_utf8_lossy(then)),
        };
        differing.map(sentence).collect::<Vec<_>>()
    };
    let history = context.cached(HISTORY, &by_name(context)).unwrap_or_default();
    match record::items(&history).map(differences).min_by_key(Vec::len) {
        Some(nearest) if !nearest.is_empty() => nearest,
        Some(_) => vec!["its earlier build is no longer in the cache".to_owned()],
        None => vec!["the cache has no earlier build of it".to_owned()],
    }
}
