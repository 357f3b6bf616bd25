//! The cache, for C.

use std::ffi::{CString, c_char, c_void};
use std::mem::MaybeUninit;

use super::arguments::{
    self, c_text, file_path, items, key_bytes, known_flags, optional_os_str, optional_text, output, text,
    write_optional,
};
use super::boundary::boundary;
use super::handles::{self, Kind, Object, ReservedHandle, Typed};
use super::hold::{Hold, return_text};
use crate::abi::*;
use crate::cache::{Cache, Entry, VerifyReport};
use crate::error::{Error, Result, Status, bail, error};
use crate::flags::{CacheSpec, Value};
use crate::sys::fallible;
use crate::sys::fork::Resettable;

impl Object for Cache {
    fn describe(&self) -> serde_json::Value {
        Cache::describe(self)
    }

    fn released(&self) {
        self.close();
    }
}

// SAFETY: no other type has this kind.
unsafe impl Typed for Cache {
    const KIND: Kind = Kind::Cache;
    const SURVIVES_FORK: bool = true;
}

impl Object for Entry {
    fn describe(&self) -> serde_json::Value {
        serde_json::json!({"bytes": self.value().len()})
    }
}

// SAFETY: no other type has this kind.
unsafe impl Typed for Entry {
    const KIND: Kind = Kind::CacheValue;
    const SURVIVES_FORK: bool = true;
}

/// The bytes that a compute callback last passed to `stoker_cache_set_result`.
#[derive(Default)]
struct ComputeResult(Resettable<Option<Vec<u8>>>);

impl Object for ComputeResult {
    fn describe(&self) -> serde_json::Value {
        serde_json::json!({})
    }
}

// SAFETY: no other type has this kind.
unsafe impl Typed for ComputeResult {
    const KIND: Kind = Kind::CacheResult;
    const SURVIVES_FORK: bool = true;
}

/// The output parameters for a value and its hold, checked before the work starts.
struct ValueOutput<'a>(&'a mut MaybeUninit<stoker_array>, &'a mut MaybeUninit<stoker_handle>, ReservedHandle);

impl ValueOutput<'_> {
    #[inline(always)]
    unsafe fn new(value: *mut stoker_array, what: &str, hold: *mut stoker_handle) -> Result<Self> {
        // SAFETY: `value` and `hold` are NULL or writable.
        unsafe { Ok(Self(output(value, what)?, output(hold, "hold")?, ReservedHandle::new()?)) }
    }

    #[inline(always)]
    fn write(self, entry: Entry) {
        let value = entry.value();
        let (data, size) = (value.as_ptr().cast_mut().cast(), value.len());
        self.0.write(stoker_array { data, size, ..stoker_array::default() });
        self.1.write(self.2.fill(entry));
    }
}

#[inline]
unsafe fn bytes<'a>(data: *const c_void, size: usize, what: &str) -> Result<&'a [u8]> {
    // SAFETY: `data` is NULL or points to `size` bytes.
    unsafe { items(data.cast(), size, what) }
}

fn miss() -> Error {
    Error::new(Status::Miss, "")
}

/// Opens a cache. `spec` lists its tiers, or levels of storage, in the order in which they are searched, nearest first:
/// `"memory;/var/cache/app?max_bytes=2GiB;redis://host/0"`.
///
/// NULL uses `STOKER_CACHE`, or if that is unset, memory and the user's cache directory. A tier that cannot be opened
/// is skipped with one warning and retried later, unless it has the option `required`. `stoker_describe` lists the
/// tiers. A path in the spec need not be UTF-8.
///
/// Spaces around the parts of a spec, a trailing `;`, and the letter case of schemes, options and units make no
/// difference. A switch is on if it is named alone, and otherwise takes the same words as a boolean flag. A plain path
/// needs no percent-encoding. It names a bundle if the file is one, or if it ends in `.stoker` and is not a folder. The
/// memory tier belongs to this open cache alone, and is always the nearest.
///
/// These specs are refused as likely mistakes: `cache` (write `./cache`); `./c,memory`, `./c memory` and `/a:/b`
/// (create the folder first, or write a percent-encoded `file://` URL); `//user:password@host` and `/a&max_bytes=2G`
/// (write a percent-encoded `file://` URL); and a folder that could be the rest of a password, as in
/// `redis://host?password=a;/b` or `redis://host;/a@b` (write `dir:` before it).
///
/// An error gives the tier's number and the option's name, and never repeats the spec, which may hold a secret. Logs
/// and descriptions show a server only by its address and database. They show a socket's path that has characters other
/// than letters, digits and `/._-` only if the socket exists. `stoker_flag_list` shows `***` for a server's options and
/// for a malformed spec.
///
/// A Redis Cluster counts as down while any of its primaries is, and a tier that is down is retried at least once a
/// second. A write that reaches a replica is retried once on a new connection, which follows a failover. With TLS, the
/// server's own certificate must not be an authority's (`CA:TRUE`), and a node that the cluster names by its address
/// may present the certificate of a host in the URL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_cache_open(spec: *const c_char, cache: *mut stoker_cache) -> stoker_status {
    boundary(|| {
        // SAFETY: `spec` is NULL or a C string; `cache` is NULL or writable.
        let (spec, cache) = unsafe { (optional_os_str(spec, "spec")?, output(cache, "cache")?) };
        cache.write(handles::insert(Cache::open(spec.and_then(CacheSpec::text_of).as_deref())?)?);
        Ok(())
    })
}

/// Returns a spec that opens the same tiers in another process, whatever its working directory and environment.
///
/// Its paths are absolute. It contains the tiers' passwords, so do not log it. It is valid until the caller releases
/// `hold`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_cache_get_spec(
    cache: stoker_cache,
    spec: *mut *const c_char,
    hold: *mut stoker_handle,
) -> stoker_status {
    // SAFETY: `spec` and `hold` are NULL or writable.
    boundary(|| unsafe { return_text(handles::borrow::<Cache>(cache)?.spec(), spec, "spec", hold) })
}

/// Stores a copy of a value in every writable tier, replacing any value under the key.
///
/// A tier's failure is logged, and fails the call only if the tier is `required`. A tier that is down is sent the value
/// when it comes back, if the cache is still open: see `stoker_cache_flush`.
///
/// Once this returns, the value survives the process. How long it survives a crash of Redis is the server's setting.
///
/// A directory's limits count temporary files and a 4 KiB `ledger` file too. An entry that exceeds the limit by itself
/// is not stored and evicts nothing. Eviction is exactly by last use up to 512 entries, and above that takes the oldest
/// eighth of a sample.
///
/// A hit in memory counts as a use once a minute. A deleted directory is created again. A killed process's temporary
/// files are removed at the next open on its machine, or by any machine after a minute. A stopped writer delays each
/// other process once, by at most a second.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_cache_put(
    cache: stoker_cache,
    category: *const c_char,
    key: *const c_void,
    key_size: usize,
    value: *const c_void,
    value_size: usize,
) -> stoker_status {
    boundary(|| {
        let cache = handles::borrow::<Cache>(cache)?;
        // SAFETY: `category` is NULL or a C string; `key` is NULL or points to `key_size` bytes; `value` is NULL or
        // points to `value_size` bytes.
        unsafe { cache.put(text(category, "category")?, key_bytes(key, key_size)?, bytes(value, value_size, "value")?) }
    })
}

/// Returns the value that was last put under a key, or `STOKER_MISS`.
///
/// The value is read-only, is aligned as by `malloc`, and is valid until the caller releases `hold`.
///
/// A change on this machine is seen at once, and one on another machine within the spec's `max_stale`, which is 5 s by
/// default. If the spec has `fail_on_miss`, a miss is `STOKER_E_NOT_FOUND`.
///
/// A hit in memory compares one shared counter and the clock, and makes no system call. If the key's counter has moved
/// or `max_stale` has passed, it first compares its checksum with the farther tier's, which for Redis is a round trip.
///
/// The counters are the System V segment with the key `0x53544b02`; if the system refuses that, every get checks. Any
/// local user can write the counters, which can cause checks and misses or delay a change by `max_stale`, but cannot
/// expose or supply a value.
///
/// A nearer tier's copy is dropped if the farther tier has no entry, since eviction and removal look alike. A nearer
/// tier has a value of its own, not a copy, if the farther tier was read-only, refused it, or was not in the writer's
/// spec. That value is served until the farther tier's value next changes, or this machine removes the key there.
///
/// If the farther tier was not in the writer's spec, the order of the two values is known only for this machine's last
/// 65,000 or so changes, and otherwise a writable farther tier wins. On a file system without extended attributes,
/// every entry in front of a writable tier counts as a copy.
///
/// A get renews a Redis entry that has no `ttl`, even when a nearer tier serves it, unless the Redis tier is
/// `read_only`. A bundle that comes before a writable tier wins over it, except for keys that this machine has put
/// recently. An open bundle keeps its index and up to 64 MiB of its blocks in memory, and its entries may be misses
/// while its file is overwritten in place.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_cache_get(
    cache: stoker_cache,
    category: *const c_char,
    key: *const c_void,
    key_size: usize,
    value: *mut stoker_array,
    hold: *mut stoker_handle,
) -> stoker_status {
    boundary(|| {
        let cache = handles::borrow::<Cache>(cache)?;
        // SAFETY: `category` is NULL or a C string; `key` is NULL or points to `key_size` bytes; `value` and `hold` are
        // NULL or writable.
        let (category, key, value) = unsafe {
            (text(category, "category")?, key_bytes(key, key_size)?, ValueOutput::new(value, "value", hold)?)
        };
        value.write(cache.get(category, key)?.ok_or_else(miss)?);
        Ok(())
    })
}

/// Stores a value unless the key already has one. `winner` receives the value that the key has afterwards, which is
/// valid until the caller releases `hold`.
///
/// The farthest writable tier decides atomically, so all callers that share it get the same winner. `flags` may be
/// NULL, and receives `STOKER_CACHE_WON` and `STOKER_CACHE_ONLY_LOCAL` where they apply.
///
/// The winner overwrites the nearer tiers, and stands for as long as its entry does. A value in a read-only tier is
/// offered in place of the caller's. If the deciding tier is down, the next one decides.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_cache_put_if_absent(
    cache: stoker_cache,
    category: *const c_char,
    key: *const c_void,
    key_size: usize,
    value: *const c_void,
    value_size: usize,
    winner: *mut stoker_array,
    flags: *mut u32,
    hold: *mut stoker_handle,
) -> stoker_status {
    boundary(|| {
        let cache = handles::borrow::<Cache>(cache)?;
        // SAFETY: `category` is NULL or a C string; `key` is NULL or points to `key_size` bytes; `value` is NULL or
        // points to `value_size` bytes; `winner`, `hold` and `flags` are NULL or writable.
        unsafe {
            let output = ValueOutput::new(winner, "winner", hold)?;
            let (key, value) = (key_bytes(key, key_size)?, bytes(value, value_size, "value")?);
            let winner = cache.put_if_absent(text(category, "category")?, key, value)?;
            let won = u32::from(winner.ours) * STOKER_CACHE_WON;
            write_optional(flags, won | (u32::from(winner.only_local) * STOKER_CACHE_ONLY_LOCAL));
            output.write(winner.entry);
        }
        Ok(())
    })
}

/// As `stoker_cache_get`, but on a miss it calls `compute` and stores the value. This is single-flight: of all the
/// threads and processes that share the cache and ask for the key, only one computes.
///
/// The others wait for its value or its error, each for at most its own `timeout_ms`. If the computing process dies,
/// one of them takes over. An error is not stored.
///
/// `timeout_ms` does not limit the caller's own callback. Nor does it interrupt a command to Redis, which may take as
/// long as that tier's `timeout`.
///
/// Waiters log at info level whom they wait for, and a fork of the computing process does not affect them. A Redis user
/// who may not subscribe holds the lease for 0.9 s at a time, and loses it if it is starved for longer. On NFS, a
/// waiter on another machine may be unable to read a failure, and then computes for itself. If several callers compute,
/// all get the first value that was stored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_cache_get_or_compute(
    cache: stoker_cache,
    category: *const c_char,
    key: *const c_void,
    key_size: usize,
    compute: stoker_cache_compute_fn,
    user: *mut c_void,
    timeout_ms: i64,
    value: *mut stoker_array,
    hold: *mut stoker_handle,
) -> stoker_status {
    boundary(|| {
        let (cache, timeout) = (handles::borrow::<Cache>(cache)?, arguments::timeout(timeout_ms)?);
        let Some(compute) = compute else { bail!(Argument, "compute is NULL") };
        // SAFETY: `category` is NULL or a C string; `key` is NULL or points to `key_size` bytes; `value` and `hold` are
        // NULL or writable; `compute` accepts `user`.
        unsafe {
            let (category, key) = (text(category, "category")?, key_bytes(key, key_size)?);
            let output = ValueOutput::new(value, "value", hold)?;
            output.write(
                cache.get_or_compute(category, key, timeout, || invoke_callback(|result| compute(user, result)))?,
            );
        }
        Ok(())
    })
}

fn invoke_callback(compute: impl FnOnce(stoker_handle) -> stoker_status) -> Result<Vec<u8>> {
    let handle = handles::insert(ComputeResult::default())?;
    let result = handles::borrow::<ComputeResult>(handle)?;
    let number = compute(handle);
    // This fails, harmlessly, if the callback released the handle itself.
    let _ = handles::release(handle);
    let bytes = result.0.lock().take();
    match (Status::from_number(number), bytes) {
        (Some(Status::Ok), Some(value)) => Ok(value),
        (Some(Status::Ok), None) => bail!(State, "the compute callback returned STOKER_OK without setting its result"),
        (Some(status), Some(message)) => Err(Error::new(status, String::from_utf8_lossy(&message))),
        (Some(status), None) => Err(Error::new(status, "the compute callback failed, and set no message")),
        (None, _) => bail!(Argument, "the compute callback returned {number}, which is not a status"),
    }
}

/// Sets the result of a compute callback to a copy of `data`: the value, or the message if the callback will return an
/// error. A later call replaces it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_cache_set_result(
    result: stoker_handle,
    data: *const c_void,
    size: usize,
) -> stoker_status {
    boundary(|| {
        let result = handles::borrow::<ComputeResult>(result)?;
        // SAFETY: `data` is NULL or points to `size` bytes.
        let data = unsafe { bytes(data, size, "data") }?;
        let copy =
            fallible::copy_of(data).map_err(|_| error!(Memory, "no memory for a copy of a result of {size} bytes"))?;
        *result.0.lock() = Some(copy);
        Ok(())
    })
}

/// Removes an entry from every writable tier. Returns `STOKER_MISS` if none had it.
///
/// If a tier is down or refuses, the call still tries the other tiers and then fails, since the entry may remain. A
/// tier that is down is sent the removal when it comes back.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_cache_remove(
    cache: stoker_cache,
    category: *const c_char,
    key: *const c_void,
    key_size: usize,
) -> stoker_status {
    boundary(|| {
        let cache = handles::borrow::<Cache>(cache)?;
        // SAFETY: `category` is NULL or a C string; `key` is NULL or points to `key_size` bytes.
        let found = unsafe { cache.remove(text(category, "category")?, key_bytes(key, key_size)?) }?;
        found.then_some(()).ok_or_else(miss)
    })
}

/// The memory behind a listing.
struct Listing {
    items: Vec<stoker_cache_item>,
    _names: Vec<(CString, Vec<u8>)>,
}

// SAFETY: the items point only into `_names`, and nothing changes either.
unsafe impl Send for Listing {}
// SAFETY: the items point only into `_names`, and nothing changes either.
unsafe impl Sync for Listing {}

/// Lists the entries of a category, or of all categories if it is NULL, sorted by category and key.
///
/// The `count` items, and what they point to, are valid until the caller releases `hold`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_cache_list(
    cache: stoker_cache,
    category: *const c_char,
    items: *mut *const stoker_cache_item,
    count: *mut usize,
    hold: *mut stoker_handle,
) -> stoker_status {
    boundary(|| {
        let cache = handles::borrow::<Cache>(cache)?;
        // SAFETY: `category` is NULL or a C string; `items`, `count` and `hold` are NULL or writable.
        let (category, items, count, hold) = unsafe {
            (
                optional_text(category, "category")?,
                output(items, "items")?,
                output(count, "count")?,
                output(hold, "hold")?,
            )
        };
        let for_c = cache.list(category)?.into_iter().map(|item| {
            let names = (c_text(&item.category), item.key);
            let (category, key, key_size) = (names.0.as_ptr(), names.1.as_ptr().cast(), names.1.len());
            (stoker_cache_item { category, key, key_size, value_size: item.value_size }, names)
        });
        let mut parts = (fallible::with_capacity(for_c.len())?, fallible::with_capacity(for_c.len())?);
        parts.extend(for_c);
        let (listed, _names) = parts;
        let (listing, reserved) = (Listing { items: listed, _names }, ReservedHandle::new()?);
        items.write(listing.items.as_ptr());
        count.write(listing.items.len());
        hold.write(reserved.fill(Hold::new(listing)));
        Ok(())
    })
}

/// Removes a category's entries, or all entries if it is NULL, from the writable tiers. `count` receives their number,
/// and may be NULL.
///
/// If a tier is down or refuses, the call still clears the other tiers and then fails, without writing `count`. A tier
/// that is down is cleared when it comes back.
///
/// On Redis, clearing and listing scan only the prefix, taken literally.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_cache_clear(
    cache: stoker_cache,
    category: *const c_char,
    count: *mut usize,
) -> stoker_status {
    boundary(|| {
        let cache = handles::borrow::<Cache>(cache)?;
        // SAFETY: `category` is NULL or a C string; `count` is NULL or writable.
        unsafe { write_optional(count, cache.clear(optional_text(category, "category")?, &mut |_, _| ())?) };
        Ok(())
    })
}

/// Waits until this process's changes have reached every tier, and those in directories are synced to disk.
///
/// It gives `STOKER_E_IO` if that fails, or while changes are waiting for a tier that is down. It also gives that
/// error, once, if such changes were dropped, or if a put since the last flush reached neither a directory nor Redis.
///
/// While a tier is down, only each key's latest change waits for it. Past `max_pending_bytes` the oldest puts become
/// removals, so that replaced values do not return, and then the oldest changes are dropped.
///
/// A waiting change is not sent if this machine has put the key since, but it does overwrite another machine's put.
/// Releasing the cache, or a normal exit, makes one last attempt and logs how many changes were lost.
///
/// A lost put is still served by a nearer directory, but is never sent on, so put it again.
///
/// While a change waits, or after a tier has refused a put, other caches on this machine get the new value or a miss,
/// provided that they name the server by the same address. That lasts after the writer has ended, until a reboot or
/// some millions of other changes (tens of thousands, after a clear).
#[unsafe(no_mangle)]
pub extern "C" fn stoker_cache_flush(cache: stoker_cache) -> stoker_status {
    boundary(|| handles::borrow::<Cache>(cache)?.flush())
}

/// Reads and checks every stored entry. `flags` is 0 or `STOKER_CACHE_REPAIR`.
///
/// The report is valid until the caller releases `hold`. It is a JSON array with an object for each tier but memory:
/// `type`, `location`, `intact`, `damaged`, `removed` and `error`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_cache_verify(
    cache: stoker_cache,
    flags: u32,
    json: *mut *const c_char,
    hold: *mut stoker_handle,
) -> stoker_status {
    boundary(|| {
        let cache = handles::borrow::<Cache>(cache)?;
        known_flags(flags, STOKER_CACHE_REPAIR, "flags")?;
        // SAFETY: `json` and `hold` are NULL or writable.
        unsafe {
            output(json, "json").and(output(hold, "hold"))?;
            let tier_reports = cache.verify(flags == STOKER_CACHE_REPAIR, &mut |_, _| ())?;
            let report: serde_json::Value = tier_reports.iter().map(VerifyReport::describe).collect();
            return_text(&report.to_string(), json, "json", hold)
        }
    })
}

/// Writes a category, or all entries if it is NULL, to a bundle: one file, which any user can read. `count` receives
/// the number of entries, and may be NULL.
///
/// The file can be moved, imported, or used as a tier with `bundle:PATH`. If a tier or an entry cannot be read, the
/// call fails and leaves any old file at `path` unchanged.
///
/// An export with no entries logs a warning.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_cache_export(
    cache: stoker_cache,
    path: *const c_char,
    category: *const c_char,
    count: *mut usize,
) -> stoker_status {
    boundary(|| {
        let cache = handles::borrow::<Cache>(cache)?;
        // SAFETY: `path` and `category` are NULL or C strings; `count` is NULL or writable.
        unsafe {
            write_optional(count, cache.export(file_path(path)?, optional_text(category, "category")?, &mut |_, _| ())?)
        };
        Ok(())
    })
}

/// Puts every entry of a bundle into the cache. `count` receives their number, and may be NULL.
///
/// Entries can hold compiled code, so import only a bundle that you trust. If some entries are damaged, the others are
/// put and the call gives `STOKER_E_IO`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_cache_import(
    cache: stoker_cache,
    path: *const c_char,
    count: *mut usize,
) -> stoker_status {
    boundary(|| {
        let cache = handles::borrow::<Cache>(cache)?;
        // SAFETY: `path` is NULL or a C string; `count` is NULL or writable.
        unsafe { write_optional(count, cache.import(file_path(path)?, &mut |_, _| ())?) };
        Ok(())
    })
}

/// Sets the process's default cache, which calls use when their `cache` is 0. Passing 0 here unsets it.
///
/// The default keeps the cache open, so the caller may release its handle.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_cache_set_default(cache: stoker_cache) -> stoker_status {
    boundary(|| {
        let cache = (cache != 0).then(|| handles::borrow::<Cache>(cache)).transpose()?;
        Cache::set_process_default(cache.as_deref());
        Ok(())
    })
}

/// Returns a new handle to the default cache, which the caller releases.
///
/// If there is no default, it opens a cache with a NULL spec and makes that the default.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_cache_get_default(cache: *mut stoker_cache) -> stoker_status {
    boundary(|| {
        // SAFETY: `cache` is NULL or writable.
        unsafe { output(cache, "cache") }?.write(handles::insert(Cache::process_default()?)?);
        Ok(())
    })
}
