//! Entries and the ledger, against a second reading of `docs/reference/formats.md`.

use std::fs;
use std::path::Path;

use stoker::internal::cache::{self, Cache};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

/// A category, a key and a value.
pub type Parts = (String, Vec<u8>, Vec<u8>);

/// A little-endian number, or 0 where the bytes end.
pub fn number(bytes: &[u8], at: usize, size: usize) -> usize {
    let field = bytes.get(at..).and_then(|rest| rest.get(..size)).unwrap_or_default();
    field.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte))
}

/// What these bytes hold, if they are a whole entry.
pub fn parts(bytes: &[u8]) -> Option<Parts> {
    let (category, rest) = bytes.get(48..)?.split_at_checked(number(bytes, 28, 4))?;
    let key = rest.get(..number(bytes, 32, 4))?;
    let value = bytes.get((48 + category.len() + key.len()).next_multiple_of(16)..)?;
    let whole = bytes.starts_with(b"STOKERen")
        && (number(bytes, 24, 4), number(bytes, 40, 8)) == (1, value.len())
        && bytes[8..24] == xxh3_128(&bytes[24..]).to_le_bytes();
    whole.then_some((String::from_utf8(category.into()).ok()?, key.into(), value.into()))
}

/// With the checksum that the rest calls for.
pub fn sealed(bytes: &[u8]) -> Vec<u8> {
    match bytes.get(24..) {
        Some(rest) => [&bytes[..8], &xxh3_128(rest).to_le_bytes(), rest].concat(),
        None => bytes.to_vec(),
    }
}

pub fn raw(bytes: &[u8]) {
    assert_eq!(cache::fuzz::entry(bytes), parts(bytes));
}

/// A cache in a new folder, whose ledger has these changes to lines that are otherwise right.
fn open(folder: &Path, changes: impl FnOnce(&mut Vec<u8>)) -> Cache {
    let mut ledger = [b"STOKERld\x01\0\0\0\0\0\0\0", &line(&[0; 12]).repeat(257)[..]].concat();
    changes(&mut ledger);
    fs::create_dir(folder.join("stoker-v1")).unwrap();
    fs::write(folder.join("stoker-v1/ledger"), ledger).unwrap();
    Cache::open(Some(&format!("dir:{}?required&max_entries=2&max_bytes=1M", folder.display()))).unwrap()
}

fn line(counts: &[u8]) -> Vec<u8> {
    [counts, &(xxh3_64(counts) as u32).to_le_bytes()].concat()
}

fn value(cache: &Cache, key: &[u8]) -> Option<Vec<u8>> {
    cache.get("c", key).unwrap().map(|entry| entry.value().to_vec())
}

/// Replaces the file of a key. A get gives its value or a miss, and the key can be put again.
pub fn file(bytes: &[u8]) {
    let (folder, bytes) = (tempfile::tempdir().unwrap(), sealed(bytes));
    let cache = open(folder.path(), |_| ());
    cache.put("c", b"k", b"old").unwrap();
    let children = |folder: &Path| fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let file = children(&folder.path().join("stoker-v1")).flat_map(|shard| children(&shard)).next().unwrap();
    fs::write(file, &bytes).unwrap();
    let expected = parts(&bytes).filter(|(category, key, _)| category == "c" && key == b"k").map(|(.., value)| value);
    assert_eq!(value(&cache, b"k"), expected);
    assert_eq!(cache.put_if_absent("c", b"k", b"new").unwrap().entry.value(), expected.as_deref().unwrap_or(b"new"));
}

/// Each change is a line's number, a letter, and 12 bytes. However wrong the counts, no entry that fits is lost.
pub fn ledger(changes: &[u8]) {
    let folder = tempfile::tempdir().unwrap();
    let cache = open(folder.path(), |ledger| {
        for [number, how, counts @ ..] in changes.as_chunks::<14>().0 {
            let at = 16 * if *how == b'w' { 257 } else { usize::from(*number) + usize::from(*how != b'h') };
            match (how, ledger.get_mut(at..at + 16)) {
                (b'c', _) => ledger.truncate(at + usize::from(counts[0] % 16)),
                (b'r' | b'h', Some(place)) => place[..12].copy_from_slice(counts),
                (_, Some(place)) => place.copy_from_slice(&line(counts)),
                _ => {}
            }
        }
    });
    assert!(cache.describe().is_object());
    let keys = [b"a", b"b"];
    keys.iter().for_each(|key| cache.put("c", *key, *key).unwrap());
    keys.iter().for_each(|key| assert_eq!(value(&cache, *key), Some(key.to_vec())));
    assert!(cache.remove("c", b"a").unwrap());
}
