//! Fuzz harnesses for specs and stored entries. They open no tier and touch no path.

use std::convert::Infallible;
use std::sync::Arc;

use super::compute_lock::LockState;
use super::entry::{Entry, KeyDigest, ListedEntry};
use super::spec::{TierLocation, parse_with};
use crate::flags::cache_spec::Files;

/// Parses a spec. Returns all the text that a message or a listing could show of it, as `Err` if it is invalid.
pub fn spec(text: &str) -> Result<String, String> {
    let tiers = parse_with(text, Files { exists: |_| false, is_bundle: |_| false }).map_err(|error| error.to_string());
    let tiers = tiers.inspect_err(|message| assert!(message.starts_with("cache spec"), "{message}"))?;
    assert!(!tiers.is_empty());
    for tier in &tiers {
        let options = &tier.options;
        assert!(options.max_bytes > 0 && options.max_entries > 0 && options.max_entry_bytes > 0);
        if let TierLocation::Directory(path) | TierLocation::Bundle(path) = &tier.location {
            assert!(path.is_absolute() || path.as_os_str().is_empty(), "{path:?} depends on the working directory");
        }
        assert!(options.read_only || !matches!(tier.location, TierLocation::Bundle(_)));
    }
    Ok(format!("{tiers:?}"))
}

/// Reads an entry in each way that a tier does, all of which must agree. Gives its category, key and value.
pub fn entry(bytes: &[u8]) -> Option<(String, Vec<u8>, Vec<u8>)> {
    let surrounded = Arc::new([&[0; 16], bytes, b"more"].concat());
    let [entry, small, within] = [
        Entry::decode(bytes.to_vec()),
        Entry::decode_small(bytes),
        Entry::decode_within(&surrounded, 16..16 + bytes.len()),
    ];
    let start = |size: usize| Ok::<_, Infallible>(bytes[..size.min(bytes.len())].to_vec());
    let Ok(item) = ListedEntry::read(bytes.len() as u64, start);
    assert_eq!(LockState::from_note(bytes.to_vec()).is_some(), entry.is_some());
    for other in [&small, &within] {
        assert_eq!(other.as_ref().map(Entry::encoded), entry.as_ref().map(|_| bytes));
    }
    let entry = entry?;
    let key = entry.key();
    assert!(entry.has_key(key) && item == ListedEntry::new(key, entry.value().len()).ok());
    assert_eq!(KeyDigest::parse(key.digest().to_string().as_bytes()), Some(key.digest()));
    Some((key.category.to_owned(), key.bytes.to_vec(), entry.value().to_vec()))
}

/// A file's name is taken for an entry's only if it is the one that the entry would have.
pub fn file_name(name: &[u8]) {
    assert!(KeyDigest::parse(name).is_none_or(|digest| digest.to_string().as_bytes() == name));
}
