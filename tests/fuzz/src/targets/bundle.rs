//! Bundles, against a second reading of `docs/reference/formats.md`.

use std::path::Path;

use stoker::cache::Cache;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed, xxh3_128};

use super::entry::{self, Parts, number};

const HEADER: usize = 48;
const LINE: usize = 24;

fn hash((category, key, _): &Parts) -> u64 {
    xxh3_64_with_seed(key, xxh3_64(category.as_bytes()))
}

fn set(bytes: &mut [u8], at: usize, number: usize) {
    bytes[at..at + 8].copy_from_slice(&number.to_le_bytes());
}

fn place(line: &[u8]) -> std::ops::Range<usize> {
    number(line, 8, 8)..number(line, 8, 8).saturating_add(number(line, 16, 8))
}

/// Mends the checksums, the hashes that are 0 and the index's offset, so that the other fields are reached.
///
/// The first byte moves the entries toward the end of the reader's first block.
pub fn sealed(bytes: &[u8]) {
    let Some((&shift, bytes)) = bytes.split_first().filter(|(_, bytes)| bytes.len() >= HEADER) else { return };
    let gap = if shift < 0xe0 { 0 } else { (64 << 10) - 16 * usize::from(0xff - shift) - HEADER };
    let mut file = [&bytes[..HEADER], &vec![0; gap], &bytes[HEADER..]].concat();
    let index_at = file.len() - number(bytes, 16, 8).min((bytes.len() - HEADER) / LINE) * LINE;
    let (body, index) = file.split_at_mut(index_at);
    for line in index.chunks_exact_mut(LINE) {
        set(line, 8, number(line, 8, 8).wrapping_add(gap));
        let Some(stored) = body.get_mut(place(line)) else { continue };
        stored.copy_from_slice(&entry::sealed(stored));
        if let Some(parts) = entry::parts(stored).filter(|_| number(line, 0, 8) == 0) {
            set(line, 0, hash(&parts) as usize);
        }
    }
    set(body, 24, index_at);
    body[32..HEADER].copy_from_slice(&xxh3_128(index).to_le_bytes());
    raw(&file);
}

pub fn raw(file: &[u8]) {
    super::with_file(file, |path| check(file, path));
}

/// Every way of reading gives only what the file holds, and a get finds all that the index leads to.
fn check(file: &[u8], path: &Path) {
    let memory = Cache::open(Some("memory")).unwrap();
    let imported = memory.import(path, &mut |_, _| ());
    let Ok(cache) = Cache::open(Some(&format!("bundle:{}?required&trusted", path.display()))) else {
        return assert!(imported.is_err() && memory.list(None).unwrap().is_empty());
    };
    let index = &file[number(file, 24, 8)..];
    assert_eq!(file[32..HEADER], xxh3_128(index).to_le_bytes());
    let whole = |line: &[u8]| Some((number(line, 0, 8) as u64, entry::parts(&file[place(line)])?));
    let (entries, count) = (Vec::from_iter(index.chunks(LINE).filter_map(whole)), index.len() / LINE);
    assert_eq!(imported.ok(), (entries.len() == count).then_some(count));

    let listed = cache.list(None).unwrap();
    for (indexed_as, parts @ (category, key, _)) in &entries {
        let holds = |value: &[u8]| entries.iter().any(|(_, it)| (&it.0, &it.1, &it.2[..]) == (category, key, value));
        assert!(holds(memory.get(category, key).unwrap().unwrap().value()));
        let found = cache.get(category, key).unwrap();
        assert!(found.as_ref().is_none_or(|entry| holds(entry.value())));
        if *indexed_as == hash(parts) {
            assert!(found.is_some() && listed.iter().any(|item| (&item.category, &item.key) == (category, key)));
        }
    }
    let verdict = cache.verify(false, &mut |_, _| ()).unwrap().remove(0);
    assert_eq!(verdict.intact + verdict.damaged, count);
}
