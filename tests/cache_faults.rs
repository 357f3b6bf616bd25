//! Fails each file system call of the cache in turn. The plan of faults is the whole process's, hence the lock.
#![cfg(feature = "faults")]

use std::fs;
use std::path::Path;

use stoker::Status;
use stoker::cache::Cache;
use stoker::internal::sys::fault;
use stoker::internal::sys::lock::Mutex;

static PLAN: Mutex<()> = Mutex::new(());

fn open(folder: &Path, options: &str) -> Cache {
    Cache::open(Some(&format!("{}?{options}", folder.display()))).unwrap()
}

fn value(cache: &Cache, key: &str) -> Option<Vec<u8>> {
    cache.get("c", key.as_bytes()).unwrap().map(|entry| entry.value().to_vec())
}

/// A job's calls, none of which may give bytes that were not put. Only a removal may fail.
fn work(folder: &Path) {
    let (cache, large) = (open(folder, "max_entries=3"), vec![7; 70_000]);
    cache.put("c", b"small", b"new").unwrap();
    cache.put("c", b"large", &large).unwrap();
    assert!(value(&cache, "small").is_none_or(|bytes| bytes == b"old" || bytes == b"new"));
    assert!(value(&cache, "large").is_none_or(|bytes| bytes == large));
    assert_eq!(cache.put_if_absent("c", b"winner", b"first").unwrap().entry.value(), b"first");
    assert_eq!(cache.get_or_compute("c", b"built", None, || Ok(b"built".to_vec())).unwrap().value(), b"built");
    if cache.remove("c", b"built").is_ok() {
        assert_eq!(value(&cache, "built"), None);
    }
}

#[test]
fn no_failed_call_stops_the_job_or_spoils_the_folder() {
    let _alone = PLAN.lock();
    stoker::internal::log::set_level(stoker::internal::log::Level::Off).unwrap();
    let scratch = tempfile::tempdir().unwrap();
    let sites =
        ["open", "stat", "read", "write", "resize", "close", "touch", "lock", "link", "rename", "remove", "mkdir"];
    for (errno, onwards) in [(libc::ESTALE, ""), (libc::EBUSY, "+"), (libc::ENOLCK, ""), (libc::ENOSPC, "+")] {
        for site in sites {
            for nth in 1.. {
                let folder = scratch.path().join("cache");
                open(&folder, "").put("c", b"small", b"old").unwrap();
                fault::plan(&format!("sys.file.{site}:{errno}:{nth}{onwards}"));
                work(&folder);
                let fired = fault::fired();
                fault::plan("");

                let cache = open(&folder, "max_entries=3&required");
                assert_eq!(cache.verify(false, &mut |_, _| ()).unwrap()[0].damaged, 0);
                cache.put("c", b"after", b"works").unwrap();
                assert_eq!(value(&cache, "after").unwrap(), b"works");
                fs::remove_dir_all(folder).unwrap();
                if fired == 0 {
                    assert!(nth > 1, "nothing calls {site}");
                    break;
                }
            }
        }
    }
}

#[test]
fn a_passing_error_of_nfs_loses_no_put_and_no_hit() {
    let _alone = PLAN.lock();
    let scratch = tempfile::tempdir().unwrap();
    let cache = open(scratch.path(), "required");
    for errno in [libc::ESTALE, libc::EBUSY] {
        for nth in 1.. {
            let bytes = format!("{errno} {nth}").into_bytes();
            fault::plan(&format!("sys.file.*:{errno}:{nth}"));
            cache.put("c", b"k", &bytes).unwrap();
            assert_eq!(value(&cache, "k").unwrap(), bytes);
            if fault::fired() == 0 {
                break;
            }
        }
    }
    fault::plan("");
}

#[test]
fn a_flush_syncs_each_change_and_repeats_a_sync_that_failed() {
    let _alone = PLAN.lock();
    let scratch = tempfile::tempdir().unwrap();
    let cache = open(scratch.path(), "");
    // One entry needs its file, its shard and both our folders. Many need one sync of the file system.
    for (puts, last_sync) in [(1, 4), (100, 1)] {
        (0..puts).for_each(|key| cache.put("c", &[key], b"v").unwrap());
        for _ in 0..2 {
            fault::plan(&format!("sys.file.sync:{}:{last_sync}", libc::EIO));
            assert_eq!(cache.flush().unwrap_err().status(), Status::Io);
        }
        fault::plan("");
        cache.flush().unwrap();
        fault::plan(&format!("sys.file.sync:{}", libc::EIO));
        cache.flush().unwrap();
    }
    fault::plan("");
}

#[test]
fn a_computation_that_panics_frees_its_lock_and_a_refused_value_is_replaced_in_every_tier() {
    let _alone = PLAN.lock();
    let scratch = tempfile::tempdir().unwrap();
    let cache = Cache::open(Some(&format!("memory;{}", scratch.path().display()))).unwrap();
    let is = |wanted: &'static [u8]| move |stored: &[u8]| stored == wanted;
    cache.put("c", b"k", b"stale").unwrap();
    let panicking = || cache.get_if_or_compute("c", b"k", None, &is(b"fresh"), || panic!("on purpose"));
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(panicking)).is_err());

    let fresh = cache.get_if_or_compute("c", b"k", None, &is(b"fresh"), || Ok(b"fresh".to_vec()));
    assert_eq!(fresh.unwrap().value(), b"fresh");
    let behind = open(scratch.path(), "");
    assert_eq!(value(&behind, "k").unwrap(), b"fresh");
    behind.put("c", b"k", b"fresher").unwrap();
    assert!(cache.get_if("c", b"k", &is(b"fresher")).unwrap().is_some());
    assert_eq!(value(&cache, "k").unwrap(), b"fresher");
}
