//! Files of format 1 stay readable, and new ones are written the same way. The fixtures are never regenerated.

use std::fs;
use std::path::{Path, PathBuf};

use stoker::cache::Cache;

const ENTRIES: [(&str, &[u8], &[u8]); 4] = [
    ("", b"", b""),
    ("code:kernels", b"\x00\xff\x10", b"\x7fELF, or so it says"),
    ("tuning", b"gemm 128x128", b"tile=32"),
    ("模型/../x", b"weights", &[0xa5; 300]),
];

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cache-format-1").join(name)
}

/// Every file below a folder, by its path within it.
fn files(folder: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let mut found = Vec::new();
    for item in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = PathBuf::from(item.file_name());
        match fs::read(item.path()) {
            Ok(bytes) => found.push((name, bytes)),
            Err(_) => found.extend(files(&item.path()).into_iter().map(|(path, bytes)| (name.join(path), bytes))),
        }
    }
    found.sort();
    found
}

#[test]
fn a_folder_and_a_bundle_of_format_1_are_read() {
    let (folder, bundle) = (fixture("folder"), fixture("bundle"));
    for spec in [format!("{}?read_only&trusted", folder.display()), format!("bundle:{}?trusted", bundle.display())] {
        let cache = Cache::open(Some(&spec)).unwrap();
        for (category, key, value) in ENTRIES {
            assert_eq!(cache.get(category, key).unwrap().unwrap().value(), value);
        }
        assert_eq!(cache.list(None).unwrap().len(), ENTRIES.len());
        assert_eq!(cache.describe()["tiers"][0]["entries"], ENTRIES.len());
    }
}

#[test]
fn the_same_entries_give_the_same_files() {
    let scratch = tempfile::tempdir().unwrap();
    let cache = Cache::open(scratch.path().join("folder").to_str()).unwrap();
    for (category, key, value) in ENTRIES {
        cache.put(category, key, value).unwrap();
    }
    cache.export(&scratch.path().join("bundle"), None, &mut |_, _| ()).unwrap();
    assert!(files(scratch.path()) == files(&fixture("")));
}

#[test]
fn a_bundle_of_a_later_format_is_refused_by_its_number() {
    let scratch = tempfile::tempdir().unwrap();
    let mut bytes = fs::read(fixture("bundle")).unwrap();
    bytes[8] = 2;
    fs::write(scratch.path().join("bundle"), bytes).unwrap();
    let error =
        Cache::open(Some("memory")).unwrap().import(&scratch.path().join("bundle"), &mut |_, _| ()).unwrap_err();
    assert!(error.message().contains("format 2"), "{error}");
}
