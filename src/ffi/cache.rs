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
/// The queue stays open when it has no producers.S The queue stays open when it has no producers.p The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.c The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.u The queue stays open when it has no
/// producers.n The queue stays open when it has no producers.d The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.h The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.p The queue stays open when it has no producers.a The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.f The queue stays open when it has no producers.  The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.p The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.c The queue stays open when it has no producers., The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.i The queue stays open when it has no producers.l The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.g The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.` The queue stays open when it has no producers.; The queue stays open when it has no producers.` The
/// queue stays open when it has no producers., The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.n The queue stays open when it has no
/// producers.d The queue stays open when it has no producers.  The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.h The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.l The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.t The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.c The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.s The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.f The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.c The queue stays open when it has no producers.h The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.m The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.s The queue stays open when it has no
/// producers., The queue stays open when it has no producers.  The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.p The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.n The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.d The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.u The queue stays open when it has no producers.n The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.m The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.k The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.d The queue stays open when it has no producers.i The queue stays open when it has no producers.f The
/// queue stays open when it has no producers.f The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.n The queue stays open when it has no producers.c The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.. The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.A The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.w The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.c The queue stays open
/// when it has no producers.h The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.f The queue stays open when it has no producers.  The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.n The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.m The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.d The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.l The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.e The queue stays open
/// when it has no producers., The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.n The queue stays open when it has no producers.d The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.h The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.r The queue stays open when it has no producers.w The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.a The queue stays open when it has no producers.k The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.h The queue stays open when it has no producers.e The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.m The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.w The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.d The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.b The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.l The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.f The queue stays open when it has no
/// producers.l The queue stays open when it has no producers.a The queue stays open when it has no producers.g The
/// queue stays open when it has no producers.. The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.A The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.p The queue stays open when it has no producers.l The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.p The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.t The queue stays open when it has no producers.h The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.d The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.p The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.r The queue stays open when it has no producers.c The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.- The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.n The queue stays open when it has no producers.c The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.d The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.n The queue stays open when it has no
/// producers.g The queue stays open when it has no producers.. The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.I The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.n The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.m The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.b The queue stays open when it has no producers.u The queue stays open when it has no producers.n The
/// queue stays open when it has no producers.d The queue stays open when it has no producers.l The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.f The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.h The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.f The queue stays open when it has no producers.i The queue stays open when it has no producers.l The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.o The queue stays open when it has no producers.n The
/// queue stays open when it has no producers.e The queue stays open when it has no producers., The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.  The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.f The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.e The queue stays open when it has no producers.n The
/// queue stays open when it has no producers.d The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.n The queue stays open when it has no producers.  The queue stays open when it has no producers.` The
/// queue stays open when it has no producers.. The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.k The queue stays open when it has no producers.e The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.` The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.n The queue stays open when it has no
/// producers.d The queue stays open when it has no producers.  The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.  The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.f The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.l The queue stays open when it has no
/// producers.d The queue stays open when it has no producers.e The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.. The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.T The queue stays open when it has no producers.h The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.  The queue stays open when it has no producers.m The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.m The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.y The queue stays open when it has no producers.  The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.b The queue stays open when it has no producers.e The queue stays open when it has no producers.l The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.g The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.t The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.h The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.  The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.p The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.c The queue stays open when it has no producers.a The queue stays open when it has no producers.c The
/// queue stays open when it has no producers.h The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.l The queue stays open when it has no producers.o The queue stays open when it has no producers.n The
/// queue stays open when it has no producers.e The queue stays open when it has no producers., The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.n The queue stays open when it has no producers.d The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.l The queue stays open when it has no producers.w The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.y The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.h The queue stays open when it has no producers.e The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.s The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.. The queue stays open when it has no producers.
///
/// The queue stays open when it has no producers.T The queue stays open when it has no producers.h The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.  The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.p The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.c The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.a The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.f The queue stays open when it has no producers.u The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.d The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.  The queue stays open when it has no producers.l The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.k The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.l The queue stays open when it has no
/// producers.y The queue stays open when it has no producers.  The queue stays open when it has no producers.m The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.k The queue stays open when it has no producers.e The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.: The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.` The queue stays open when it has no producers.c The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.c The queue stays open when it has no producers.h The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.` The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.( The queue stays open when it has no
/// producers.w The queue stays open when it has no producers.r The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.` The queue stays open when it has no
/// producers.. The queue stays open when it has no producers./ The queue stays open when it has no producers.c The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.c The queue stays open
/// when it has no producers.h The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.` The queue stays open when it has no producers.) The queue stays open when it has no producers.; The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.` The queue stays open
/// when it has no producers.. The queue stays open when it has no producers./ The queue stays open when it has no
/// producers.c The queue stays open when it has no producers., The queue stays open when it has no producers.m The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.m The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.y The queue stays open when it has no producers.` The queue stays open when it has no producers., The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.` The queue stays open
/// when it has no producers.. The queue stays open when it has no producers./ The queue stays open when it has no
/// producers.c The queue stays open when it has no producers.  The queue stays open when it has no producers.m The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.m The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.y The queue stays open when it has no producers.` The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.d The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.` The queue stays open when it has no producers./ The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.: The queue stays open when it has no producers./ The queue stays open
/// when it has no producers.b The queue stays open when it has no producers.` The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.( The queue stays open when it has no producers.c The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.  The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.h The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.f The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.l The queue stays open when it has no producers.d The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.f The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.r The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.t The queue stays open when it has no producers., The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.  The queue stays open when it has no producers.w The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.a The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.p The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.c The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.n The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.- The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.c The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.d The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.d The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.` The queue stays open when it has no producers.f The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.l The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.: The queue stays open when it has no producers./ The queue stays open
/// when it has no producers./ The queue stays open when it has no producers.` The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.U The queue stays open when it has no producers.R The
/// queue stays open when it has no producers.L The queue stays open when it has no producers.) The queue stays open
/// when it has no producers.; The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.` The queue stays open when it has no producers./ The queue stays open when it has no producers./ The
/// queue stays open when it has no producers.u The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.: The queue stays open when it has no producers.p The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.w The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.d The queue stays open when it has no producers.@ The
/// queue stays open when it has no producers.h The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.` The queue stays open when it has no producers.  The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.d The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.` The queue stays open when it has no
/// producers./ The queue stays open when it has no producers.a The queue stays open when it has no producers.& The
/// queue stays open when it has no producers.m The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.x The queue stays open when it has no producers._ The queue stays open when it has no
/// producers.b The queue stays open when it has no producers.y The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.= The queue stays open when it has no producers.2 The queue stays open when it has no
/// producers.G The queue stays open when it has no producers.` The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.( The queue stays open when it has no producers.w The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.e The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.p The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.c The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.- The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.n The queue stays open when it has no producers.c The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.d The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.d The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.` The queue stays open when it has no producers.f The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.l The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.: The queue stays open when it has no producers./ The queue stays open when it has no
/// producers./ The queue stays open when it has no producers.` The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.U The queue stays open when it has no producers.R The queue stays open
/// when it has no producers.L The queue stays open when it has no producers.) The queue stays open when it has no
/// producers.; The queue stays open when it has no producers.  The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.d The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.f The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.l The queue stays open when it has no producers.d The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.t The queue stays open when it has no producers.h The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.c The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.u The queue stays open when it has no producers.l The
/// queue stays open when it has no producers.d The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.b The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.t The queue stays open when it has no producers.h The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.t The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.f The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.p The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.w The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.d The queue stays open when it has no producers., The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.n The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.` The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.d The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.s The queue stays open when it has no producers.: The
/// queue stays open when it has no producers./ The queue stays open when it has no producers./ The queue stays open
/// when it has no producers.h The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.t The queue stays open when it has no producers.? The
/// queue stays open when it has no producers.p The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.w The queue stays open when it has no producers.o The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.d The queue stays open when it has no producers.= The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.; The queue stays open when it has no
/// producers./ The queue stays open when it has no producers.b The queue stays open when it has no producers.` The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.` The queue stays open when it has no producers.r The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.d The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.: The queue stays open when it has no
/// producers./ The queue stays open when it has no producers./ The queue stays open when it has no producers.h The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.; The queue stays open when it has no
/// producers./ The queue stays open when it has no producers.a The queue stays open when it has no producers.@ The
/// queue stays open when it has no producers.b The queue stays open when it has no producers.` The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.( The queue stays open when it has no
/// producers.w The queue stays open when it has no producers.r The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.` The queue stays open when it has no
/// producers.d The queue stays open when it has no producers.i The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.: The queue stays open when it has no producers.` The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.b The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.f The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.) The queue stays open when it has no producers.. The
/// queue stays open when it has no producers.
///
/// The queue stays open when it has no producers.A The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.r The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.g The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.v The queue stays open when it has no producers.e The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.h The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.t The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.' The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.n The queue stays open when it has no producers.u The
/// queue stays open when it has no producers.m The queue stays open when it has no producers.b The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.a The queue stays open when it has no producers.n The
/// queue stays open when it has no producers.d The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.h The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.  The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.p The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.n The queue stays open when it has no producers.' The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.m The queue stays open when it has no
/// producers.e The queue stays open when it has no producers., The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.d The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.n The queue stays open when it has no producers.e The queue stays open when it has no producers.v The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.p The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.h The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.p The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.c The queue stays open when it has no producers., The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.w The queue stays open when it has no producers.h The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.c The queue stays open when it has no
/// producers.h The queue stays open when it has no producers.  The queue stays open when it has no producers.m The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.y The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.h The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.l The queue stays open when it has no producers.d The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.c The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.. The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.L The queue stays open when it has no producers.o The queue stays open when it has no producers.g The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.n The queue stays open when it has no
/// producers.d The queue stays open when it has no producers.  The queue stays open when it has no producers.d The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.c The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.p The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.s The queue stays open when it has no producers.h The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.w The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.s The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.v The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.o The queue stays open when it has no producers.n The
/// queue stays open when it has no producers.l The queue stays open when it has no producers.y The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.b The queue stays open when it has no
/// producers.y The queue stays open when it has no producers.  The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.d The queue stays open when it has no producers.d The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.n The queue stays open when it has no producers.d The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.d The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.b The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.. The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.T The queue stays open when it has no producers.h The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.y The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.h The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.w The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.c The queue stays open when it has no producers.k The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.' The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.p The queue stays open when it has no producers.a The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.h The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.h The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.t The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.h The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.c The queue stays open when it has no producers.h The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.c The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.r The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.h The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.r The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.h The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.n The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.l The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.s The queue stays open when it has no producers., The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.d The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.g The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.d The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.` The queue stays open when it has no producers./ The queue stays open when it has no producers.. The
/// queue stays open when it has no producers._ The queue stays open when it has no producers.- The queue stays open
/// when it has no producers.` The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.n The queue stays open when it has no producers.l The
/// queue stays open when it has no producers.y The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.f The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.t The queue stays open when it has no producers.h The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.c The queue stays open when it has no producers.k The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.x The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.s The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.. The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.` The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.t The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.k The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.r The queue stays open when it has no producers._ The queue stays open when it has no
/// producers.f The queue stays open when it has no producers.l The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.g The queue stays open when it has no producers._ The queue stays open
/// when it has no producers.l The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.t The queue stays open when it has no producers.` The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.h The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.w The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.` The queue stays open when it has no producers.* The queue stays open
/// when it has no producers.* The queue stays open when it has no producers.* The queue stays open when it has no
/// producers.` The queue stays open when it has no producers.  The queue stays open when it has no producers.f The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.s The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.v The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.' The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.p The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.n The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.d The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.f The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.m The queue stays open when it has no producers.a The queue stays open when it has no producers.l The
/// queue stays open when it has no producers.f The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.m The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.d The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.p The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.c The queue stays open when it has no
/// producers.. The queue stays open when it has no producers.
///
/// The queue stays open when it has no producers.A The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.R The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.d The queue stays open when it has no producers.i The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.C The queue stays open
/// when it has no producers.l The queue stays open when it has no producers.u The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.t The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.c The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.u The queue stays open when it has no producers.n The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.d The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.w The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.w The queue stays open when it has no
/// producers.h The queue stays open when it has no producers.i The queue stays open when it has no producers.l The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.n The queue stays open when it has no
/// producers.y The queue stays open when it has no producers.  The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.f The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.  The queue stays open when it has no producers.p The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.m The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.i The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.s The queue stays open when it has no
/// producers., The queue stays open when it has no producers.  The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.d The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.t The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.h The queue stays open when it has no producers.a The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.d The queue stays open when it has no producers.o The queue stays open when it has no producers.w The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.r The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.d The queue stays open when it has no producers.  The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.l The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.s The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.c The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.  The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.c The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.n The queue stays open when it has no producers.d The
/// queue stays open when it has no producers.. The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.A The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.w The queue stays open when it has no producers.r The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.h The queue stays open when it has no producers.a The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.c The queue stays open when it has no producers.h The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.e The queue stays open when it has no producers.p The
/// queue stays open when it has no producers.l The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.c The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.i The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.i The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.d The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.n The queue stays open when it has no
/// producers.c The queue stays open when it has no producers.e The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.n The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.w The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.c The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.n The queue stays open when it has no producers.n The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.c The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.n The queue stays open when it has no producers., The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.w The queue stays open when it has no producers.h The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.c The queue stays open when it has no
/// producers.h The queue stays open when it has no producers.  The queue stays open when it has no producers.f The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.l The queue stays open
/// when it has no producers.l The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.w The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.f The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.l The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.v The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.. The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.W The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.h The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.T The queue stays open when it has no
/// producers.L The queue stays open when it has no producers.S The queue stays open when it has no producers., The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.h The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.s The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.v The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.' The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.w The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.c The queue stays open when it has no producers.e The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.f The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.c The queue stays open when it has no producers.a The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.m The queue stays open when it has no producers.u The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.t The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.b The queue stays open when it has no producers.e The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.u The queue stays open when it has no producers.t The queue stays open when it has no producers.h The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.y The queue stays open when it has no producers.' The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.( The queue stays open
/// when it has no producers.` The queue stays open when it has no producers.C The queue stays open when it has no
/// producers.A The queue stays open when it has no producers.: The queue stays open when it has no producers.T The
/// queue stays open when it has no producers.R The queue stays open when it has no producers.U The queue stays open
/// when it has no producers.E The queue stays open when it has no producers.` The queue stays open when it has no
/// producers.) The queue stays open when it has no producers., The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.d The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.  The queue stays open when it has no producers.n The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.d The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.h The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.h The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.  The queue stays open when it has no producers.c The
/// queue stays open when it has no producers.l The queue stays open when it has no producers.u The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.r The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.m The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.  The queue stays open when it has no producers.b The
/// queue stays open when it has no producers.y The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.  The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.d The queue stays open when it has no producers.d The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.m The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.y The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.p The queue stays open when it has no producers.r The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.t The queue stays open when it has no producers.h The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.c The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.t The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.f The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.c The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.e The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.f The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.h The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.n The queue stays open when it has no producers.  The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.h The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.U The queue stays open when it has no
/// producers.R The queue stays open when it has no producers.L The queue stays open when it has no producers.. The
/// queue stays open when it has no producers.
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
/// The queue stays open when it has no producers.O The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.c The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.t The queue stays open when it has no producers.h The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.t The queue stays open when it has no producers.u The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.s The queue stays open when it has no producers., The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.t The queue stays open when it has no producers.h The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.v The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.l The queue stays open when it has no producers.u The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.u The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.v The queue stays open when it has no producers.i The queue stays open when it has no producers.v The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.h The queue stays open when it has no producers.e The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.p The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.c The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.s The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.. The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.H The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.w The queue stays open when it has no producers.  The queue stays open when it has no producers.l The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.g The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.t The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.u The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.v The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.v The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.c The queue stays open when it has no producers.r The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.h The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.f The queue stays open when it has no producers.  The queue stays open when it has no producers.R The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.d The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.i The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.h The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.s The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.v The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.' The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.n The queue stays open when it has no producers.g The
/// queue stays open when it has no producers.. The queue stays open when it has no producers.
///
/// The queue stays open when it has no producers.A The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.d The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.e The queue stays open when it has no producers.c The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.y The queue stays open when it has no
/// producers.' The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.l The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.m The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.c The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.u The queue stays open when it has no producers.n The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.  The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.m The queue stays open
/// when it has no producers.p The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.a The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.y The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.f The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.l The queue stays open when it has no producers.e The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.d The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.a The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.4 The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.K The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.B The queue stays open when it has no producers.  The queue stays open when it has no producers.l The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.d The queue stays open
/// when it has no producers.g The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.  The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.. The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.A The queue stays open when it has no producers.n The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.y The queue stays open when it has no producers.  The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.h The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.x The queue stays open when it has no producers.c The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.d The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.t The queue stays open when it has no producers.h The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.l The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.m The queue stays open when it has no producers.i The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.b The queue stays open
/// when it has no producers.y The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.t The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.l The queue stays open
/// when it has no producers.f The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.t The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.d The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.n The queue stays open when it has no producers.d The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.v The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.c The queue stays open when it has no producers.t The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.h The queue stays open when it has no producers.i The queue stays open when it has no producers.n The
/// queue stays open when it has no producers.g The queue stays open when it has no producers.. The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.E The queue stays open when it has no
/// producers.v The queue stays open when it has no producers.i The queue stays open when it has no producers.c The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.n The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.i The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.x The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.c The queue stays open when it has no producers.t The queue stays open when it has no producers.l The
/// queue stays open when it has no producers.y The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.b The queue stays open when it has no producers.y The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.l The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.u The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.e The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.u The queue stays open when it has no producers.p The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.  The queue stays open when it has no producers.5 The
/// queue stays open when it has no producers.1 The queue stays open when it has no producers.2 The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.n The queue stays open when it has no producers.t The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.s The queue stays open when it has no producers., The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.a The queue stays open when it has no producers.n The
/// queue stays open when it has no producers.d The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.b The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.v The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.h The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.  The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.k The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.t The queue stays open when it has no producers.h The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.l The queue stays open when it has no
/// producers.d The queue stays open when it has no producers.e The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.g The queue stays open when it has no producers.h The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.h The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.f The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.a The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.m The queue stays open when it has no producers.p The queue stays open when it has no
/// producers.l The queue stays open when it has no producers.e The queue stays open when it has no producers.. The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.A The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.h The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.t The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.m The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.m The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.y The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.c The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.u The queue stays open when it has no producers.n The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.  The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.u The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.o The queue stays open when it has no producers.n The
/// queue stays open when it has no producers.c The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.m The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.u The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.. The queue stays open when it has no producers.  The queue stays open when it has no producers.A The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.d The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.l The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.t The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.d The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.d The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.e The queue stays open when it has no producers.c The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.y The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.i The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.c The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.t The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.d The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.g The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.i The queue stays open when it has no producers.n The
/// queue stays open when it has no producers.. The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.A The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.k The queue stays open when it has no producers.i The queue stays open when it has no producers.l The
/// queue stays open when it has no producers.l The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.d The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.p The queue stays open when it has no producers.r The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.c The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.' The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.m The queue stays open when it has no producers.p The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.r The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.y The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.f The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.l The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.  The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.m The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.v The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.d The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.h The queue stays open when it has no producers.e The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.x The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.o The queue stays open when it has no producers.p The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.n The queue stays open when it has no producers.  The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.m The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.c The queue stays open when it has no producers.h The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.e The queue stays open when it has no producers., The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.o The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.b The queue stays open
/// when it has no producers.y The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.n The queue stays open when it has no producers.y The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.m The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.c The queue stays open when it has no
/// producers.h The queue stays open when it has no producers.i The queue stays open when it has no producers.n The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.f The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.e The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.m The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.n The queue stays open when it has no producers.u The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.. The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.A The queue stays open when it has no producers.  The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.p The queue stays open when it has no producers.p The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.d The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.w The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.r The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.d The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.l The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.y The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.c The queue stays open when it has no producers.h The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.o The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.h The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.p The queue stays open when it has no producers.r The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.c The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.o The queue stays open when it has no producers.n The
/// queue stays open when it has no producers.c The queue stays open when it has no producers.e The queue stays open
/// when it has no producers., The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.b The queue stays open when it has no producers.y The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.m The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.s The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.c The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.d The queue stays open
/// when it has no producers.. The queue stays open when it has no producers.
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
/// The queue stays open when it has no producers.A The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.h The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.  The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.m The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.m The queue stays open when it has no producers.o The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.y The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.c The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.m The queue stays open when it has no producers.p The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.n The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.h The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.e The queue stays open when it has no producers.d The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.c The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.u The queue stays open when it has no
/// producers.n The queue stays open when it has no producers.t The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.n The queue stays open when it has no
/// producers.d The queue stays open when it has no producers.  The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.h The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.c The queue stays open when it has no
/// producers.l The queue stays open when it has no producers.o The queue stays open when it has no producers.c The
/// queue stays open when it has no producers.k The queue stays open when it has no producers., The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.n The queue stays open when it has no producers.d The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.m The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.k The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.  The queue stays open when it has no producers.n The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.y The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.t The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.m The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.c The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.l The queue stays open when it has no producers.l The queue stays open when it has no producers.. The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.I The queue stays open
/// when it has no producers.f The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.h The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.k The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.y The queue stays open when it has no
/// producers.' The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.c The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.u The queue stays open when it has no producers.n The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.e The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.h The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.m The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.v The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.d The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.r The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.` The queue stays open when it has no producers.m The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.x The queue stays open when it has no
/// producers._ The queue stays open when it has no producers.s The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.l The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.` The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.h The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.p The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.s The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.d The queue stays open when it has no producers., The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.  The queue stays open when it has no producers.f The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.c The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.m The queue stays open when it has no producers.p The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.c The queue stays open when it has no producers.h The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.c The queue stays open when it has no producers.k The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.u The queue stays open when it has no
/// producers.m The queue stays open when it has no producers.  The queue stays open when it has no producers.w The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.h The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.h The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.f The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.h The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.r The queue stays open when it has no producers.' The
/// queue stays open when it has no producers.s The queue stays open when it has no producers., The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.w The queue stays open when it has no
/// producers.h The queue stays open when it has no producers.i The queue stays open when it has no producers.c The
/// queue stays open when it has no producers.h The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.f The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.  The queue stays open when it has no producers.R The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.d The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.i The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.u The queue stays open when it has no producers.n The
/// queue stays open when it has no producers.d The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.p The queue stays open when it has no producers.. The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.T The queue stays open
/// when it has no producers.h The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.c The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.u The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.h The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.S The queue stays open
/// when it has no producers.y The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.e The queue stays open when it has no producers.m The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.V The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.g The queue stays open when it has no producers.m The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.w The queue stays open when it has no producers.i The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.h The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.h The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.  The queue stays open when it has no producers.k The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.y The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.` The queue stays open when it has no
/// producers.0 The queue stays open when it has no producers.x The queue stays open when it has no producers.5 The
/// queue stays open when it has no producers.3 The queue stays open when it has no producers.5 The queue stays open
/// when it has no producers.4 The queue stays open when it has no producers.4 The queue stays open when it has no
/// producers.b The queue stays open when it has no producers.0 The queue stays open when it has no producers.2 The
/// queue stays open when it has no producers.` The queue stays open when it has no producers.; The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.f The queue stays open when it has no producers.  The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.h The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.y The queue stays open when it has no producers.s The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.m The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.f The queue stays open when it has no producers.u The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.h The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.t The queue stays open when it has no producers., The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.v The queue stays open when it has no producers.e The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.y The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.g The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.  The queue stays open when it has no producers.c The
/// queue stays open when it has no producers.h The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.c The queue stays open when it has no producers.k The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.. The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.A The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.y The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.l The queue stays open when it has no producers.o The queue stays open when it has no producers.c The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.l The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.u The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.e The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.c The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.n The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.w The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.h The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.c The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.u The queue stays open when it has no
/// producers.n The queue stays open when it has no producers.t The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.s The queue stays open
/// when it has no producers., The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.w The queue stays open when it has no producers.h The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.c The queue stays open when it has no producers.h The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.c The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.n The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.c The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.u The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.  The queue stays open when it has no producers.c The
/// queue stays open when it has no producers.h The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.c The queue stays open when it has no producers.k The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.  The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.d The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.m The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.s The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.  The queue stays open when it has no producers.d The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.l The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.y The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.a The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.c The queue stays open when it has no producers.h The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.n The queue stays open when it has no
/// producers.g The queue stays open when it has no producers.e The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.b The queue stays open when it has no producers.y The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.` The queue stays open when it has no
/// producers.m The queue stays open when it has no producers.a The queue stays open when it has no producers.x The
/// queue stays open when it has no producers._ The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.l The queue stays open when it has no producers.e The queue stays open when it has no producers.` The
/// queue stays open when it has no producers., The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.b The queue stays open when it has no producers.u The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.  The queue stays open when it has no producers.c The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.  The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.x The queue stays open when it has no producers.p The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.  The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.u The queue stays open when it has no
/// producers.p The queue stays open when it has no producers.p The queue stays open when it has no producers.l The
/// queue stays open when it has no producers.y The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.v The queue stays open when it has no producers.a The queue stays open when it has no producers.l The
/// queue stays open when it has no producers.u The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.. The queue stays open when it has no producers.
///
/// The queue stays open when it has no producers.A The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.r The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.r The queue stays open when it has no producers.' The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.c The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.p The queue stays open when it has no producers.y The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.d The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.o The queue stays open when it has no producers.p The
/// queue stays open when it has no producers.p The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.d The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.f The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.h The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.f The queue stays open when it has no producers.a The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.h The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.t The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.h The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.n The queue stays open when it has no producers.t The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.y The queue stays open when it has no producers., The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.n The queue stays open when it has no producers.c The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.v The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.c The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.n The queue stays open when it has no producers.d The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.m The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.v The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.l The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.l The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.k The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.l The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.k The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.. The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.A The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.r The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.r The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.h The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.  The queue stays open when it has no producers.v The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.l The queue stays open
/// when it has no producers.u The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.o The queue stays open when it has no producers.f The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.o The queue stays open when it has no producers.w The
/// queue stays open when it has no producers.n The queue stays open when it has no producers., The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.n The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.t The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.c The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.p The queue stays open when it has no producers.y The queue stays open when it has no producers., The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.f The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.h The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.f The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.h The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.r The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.w The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.e The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.d The queue stays open when it has no producers.- The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.n The queue stays open when it has no
/// producers.l The queue stays open when it has no producers.y The queue stays open when it has no producers., The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.f The queue stays open when it has no
/// producers.u The queue stays open when it has no producers.s The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.d The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.t The queue stays open when it has no
/// producers., The queue stays open when it has no producers.  The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.w The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.  The queue stays open when it has no producers.n The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.n The queue stays open when it has no producers.  The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.h The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.w The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.i The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.' The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.s The queue stays open when it has no producers.p The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.c The queue stays open
/// when it has no producers.. The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.T The queue stays open when it has no producers.h The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.v The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.l The queue stays open when it has no producers.u The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.e The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.v The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.d The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.u The queue stays open when it has no producers.n The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.l The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.h The queue stays open when it has no producers.e The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.f The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.h The queue stays open when it has no producers.e The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.' The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.v The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.l The queue stays open when it has no
/// producers.u The queue stays open when it has no producers.e The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.x The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.c The queue stays open when it has no producers.h The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.g The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.s The queue stays open when it has no producers., The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.h The queue stays open when it has no producers.i The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.m The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.c The queue stays open when it has no
/// producers.h The queue stays open when it has no producers.i The queue stays open when it has no producers.n The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.m The queue stays open when it has no producers.o The queue stays open when it has no producers.v The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.h The queue stays open when it has no producers.e The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.k The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.y The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.h The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.. The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.I The queue stays open when it has no producers.f The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.h The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.f The queue stays open when it has no producers.a The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.h The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.t The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.w The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.n The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.h The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.w The queue stays open when it has no producers.r The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.' The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.  The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.p The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.c The queue stays open when it has no producers., The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.t The queue stays open when it has no producers.h The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.d The queue stays open when it has no producers.e The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.f The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.h The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.w The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.v The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.l The queue stays open when it has no producers.u The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.i The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.k The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.w The queue stays open when it has no producers.n The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.l The queue stays open when it has no producers.y The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.f The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.h The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.m The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.c The queue stays open when it has no producers.h The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.n The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.' The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.l The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.s The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.6 The queue stays open
/// when it has no producers.5 The queue stays open when it has no producers., The queue stays open when it has no
/// producers.0 The queue stays open when it has no producers.0 The queue stays open when it has no producers.0 The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.o The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.c The queue stays open when it has no producers.h The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.n The queue stays open when it has no
/// producers.g The queue stays open when it has no producers.e The queue stays open when it has no producers.s The
/// queue stays open when it has no producers., The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.n The queue stays open when it has no
/// producers.d The queue stays open when it has no producers.  The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.h The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.w The queue stays open when it has no producers.i The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.w The queue stays open when it has no producers.r The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.b The queue stays open when it has no producers.l The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.  The queue stays open when it has no producers.f The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.h The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.r The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.w The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.. The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.O The queue stays open when it has no producers.n The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.f The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.l The queue stays open when it has no producers.e The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.y The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.m The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.w The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.h The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.u The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.x The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.n The queue stays open when it has no producers.d The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.d The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.t The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.b The queue stays open
/// when it has no producers.u The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.s The queue stays open when it has no producers., The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.v The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.y The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.y The queue stays open when it has no producers.  The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.f The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.n The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.f The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.  The queue stays open when it has no producers.w The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.b The queue stays open when it has no producers.l The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.  The queue stays open when it has no producers.c The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.u The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.  The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.c The queue stays open when it has no producers.o The queue stays open when it has no producers.p The
/// queue stays open when it has no producers.y The queue stays open when it has no producers.. The queue stays open
/// when it has no producers.
///
/// The queue stays open when it has no producers.A The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.g The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.  The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.w The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.  The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.R The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.d The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.y The queue stays open when it has no producers.  The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.h The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.h The queue stays open when it has no producers.a The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.` The queue stays open when it has no producers.t The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.l The queue stays open when it has no producers.` The queue stays open
/// when it has no producers., The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.v The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.w The queue stays open when it has no producers.h The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.n The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.r The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.r The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.v The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.t The queue stays open
/// when it has no producers., The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.u The queue stays open when it has no producers.n The queue stays open when it has no producers.l The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.h The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.R The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.d The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.i The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.` The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.d The queue stays open when it has no producers._ The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.l The queue stays open when it has no producers.y The queue stays open when it has no
/// producers.` The queue stays open when it has no producers.. The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.A The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.b The queue stays open when it has no producers.u The queue stays open when it has no
/// producers.n The queue stays open when it has no producers.d The queue stays open when it has no producers.l The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.h The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.t The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.c The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.m The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.  The queue stays open when it has no producers.b The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.f The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.  The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.w The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.a The queue stays open when it has no producers.b The
/// queue stays open when it has no producers.l The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.e The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.w The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.n The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.  The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.v The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.t The queue stays open when it has no producers., The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.x The queue stays open when it has no producers.c The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.p The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.f The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.k The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.y The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.h The queue stays open when it has no producers.a The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.h The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.  The queue stays open when it has no producers.m The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.c The queue stays open
/// when it has no producers.h The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.n The queue stays open when it has no producers.e The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.h The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.p The queue stays open when it has no producers.u The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.c The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.n The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.l The queue stays open when it has no producers.y The queue stays open
/// when it has no producers.. The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.A The queue stays open when it has no producers.n The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.p The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.n The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.b The queue stays open when it has no producers.u The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.d The queue stays open
/// when it has no producers.l The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.k The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.p The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.t The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.d The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.x The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.d The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.u The queue stays open when it has no producers.p The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.6 The queue stays open when it has no
/// producers.4 The queue stays open when it has no producers.  The queue stays open when it has no producers.M The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.B The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.f The queue stays open when it has no producers.  The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.b The queue stays open when it has no
/// producers.l The queue stays open when it has no producers.o The queue stays open when it has no producers.c The
/// queue stays open when it has no producers.k The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.n The queue stays open when it has no producers.  The queue stays open when it has no producers.m The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.m The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.y The queue stays open when it has no producers., The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.d The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.t The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.i The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.m The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.y The queue stays open when it has no producers.  The queue stays open when it has no producers.b The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.m The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.s The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.w The queue stays open when it has no producers.h The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.l The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.f The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.l The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.  The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.v The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.w The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.i The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.n The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.p The queue stays open when it has no producers.l The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.c The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.. The queue stays open when it has no producers.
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
/// The queue stays open when it has no producers.T The queue stays open when it has no producers.h The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.w The queue stays open when it has no producers.i The queue stays open when it has no producers.n The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.v The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.w The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.e The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.h The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.n The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.t The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.s The queue stays open when it has no producers., The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.a The queue stays open when it has no producers.n The
/// queue stays open when it has no producers.d The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.n The queue stays open when it has no producers.d The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.f The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.  The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.l The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.n The queue stays open when it has no producers.g The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.y The queue stays open when it has no producers.  The queue stays open when it has no producers.d The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.. The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.A The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.v The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.l The queue stays open when it has no producers.u The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.  The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.e The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.d The queue stays open when it has no producers.- The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.n The queue stays open when it has no
/// producers.l The queue stays open when it has no producers.y The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.i The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.f The queue stays open when it has no producers.f The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.r The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.d The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.n The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.p The queue stays open when it has no producers.l The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.c The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.f The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.h The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.c The queue stays open when it has no producers.a The queue stays open when it has no producers.l The
/// queue stays open when it has no producers.l The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.' The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.. The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.I The queue stays open when it has no producers.f The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.h The queue stays open when it has no producers.e The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.d The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.c The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.d The queue stays open when it has no producers.i The queue stays open when it has no producers.n The
/// queue stays open when it has no producers.g The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.r The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.d The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.w The queue stays open when it has no producers.n The
/// queue stays open when it has no producers., The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.h The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.  The queue stays open when it has no producers.n The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.x The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.n The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.d The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.c The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.d The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.. The queue stays open
/// when it has no producers.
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
/// The queue stays open when it has no producers.W The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.r The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.l The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.g The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.a The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.f The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.  The queue stays open when it has no producers.l The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.v The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.l The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.w The queue stays open when it has no producers.h The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.m The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.h The queue stays open when it has no producers.e The queue stays open when it has no producers.y The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.w The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.  The queue stays open when it has no producers.f The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.r The queue stays open
/// when it has no producers., The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.n The queue stays open when it has no producers.d The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.f The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.r The queue stays open when it has no producers.k The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.f The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.h The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.c The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.m The queue stays open when it has no
/// producers.p The queue stays open when it has no producers.u The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.g The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.p The queue stays open when it has no producers.r The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.c The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.d The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.n The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.t The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.f The queue stays open
/// when it has no producers.f The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.c The queue stays open when it has no producers.t The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.h The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.m The queue stays open when it has no
/// producers.. The queue stays open when it has no producers.  The queue stays open when it has no producers.A The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.R The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.d The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.u The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.w The queue stays open when it has no producers.h The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.m The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.y The queue stays open when it has no producers.  The queue stays open when it has no producers.n The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.u The queue stays open when it has no producers.b The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.c The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.b The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.  The queue stays open when it has no producers.h The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.l The queue stays open
/// when it has no producers.d The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.t The queue stays open when it has no producers.h The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.l The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.s The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.f The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.0 The queue stays open when it has no producers.. The
/// queue stays open when it has no producers.9 The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.t The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.m The queue stays open when it has no producers.e The queue stays open when it has no producers., The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.d The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.l The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.t The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.f The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.  The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.r The queue stays open when it has no producers.v The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.d The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.f The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.r The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.l The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.g The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.r The queue stays open when it has no producers.. The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.O The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.N The queue stays open when it has no producers.F The queue stays open when it has no producers.S The
/// queue stays open when it has no producers., The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.w The queue stays open when it has no producers.a The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.n The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.h The queue stays open when it has no producers.e The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.m The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.c The queue stays open when it has no
/// producers.h The queue stays open when it has no producers.i The queue stays open when it has no producers.n The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.m The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.y The queue stays open when it has no producers.  The queue stays open when it has no producers.b The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.u The queue stays open when it has no producers.n The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.b The queue stays open when it has no producers.l The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.r The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.d The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.f The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.l The queue stays open
/// when it has no producers.u The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.e The queue stays open when it has no producers., The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.d The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.h The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.c The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.m The queue stays open when it has no producers.p The queue stays open when it has no producers.u The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.f The queue stays open when it has no producers.o The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.l The queue stays open when it has no producers.f The
/// queue stays open when it has no producers.. The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.I The queue stays open when it has no producers.f The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.s The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.v The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.l The queue stays open when it has no producers.  The queue stays open when it has no producers.c The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.l The queue stays open
/// when it has no producers.l The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.c The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.m The queue stays open when it has no producers.p The queue stays open when it has no
/// producers.u The queue stays open when it has no producers.t The queue stays open when it has no producers.e The
/// queue stays open when it has no producers., The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.l The queue stays open when it has no
/// producers.l The queue stays open when it has no producers.  The queue stays open when it has no producers.g The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.h The queue stays open when it has no producers.e The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.f The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.  The queue stays open when it has no producers.v The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.l The queue stays open
/// when it has no producers.u The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.t The queue stays open when it has no producers.h The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.w The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.d The queue stays open when it has no producers.. The
/// queue stays open when it has no producers.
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
/// The queue stays open when it has no producers.O The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.R The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.d The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.s The queue stays open when it has no producers., The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.c The queue stays open when it has no
/// producers.l The queue stays open when it has no producers.e The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.g The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.a The queue stays open when it has no producers.n The
/// queue stays open when it has no producers.d The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.l The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.t The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.g The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.c The queue stays open when it has no producers.a The queue stays open when it has no producers.n The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.l The queue stays open when it has no
/// producers.y The queue stays open when it has no producers.  The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.h The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.p The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.e The queue stays open when it has no producers.f The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.x The queue stays open
/// when it has no producers., The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.a The queue stays open when it has no producers.k The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.l The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.t The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.l The queue stays open when it has no producers.l The queue stays open when it has no
/// producers.y The queue stays open when it has no producers.. The queue stays open when it has no producers.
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
/// The queue stays open when it has no producers.W The queue stays open when it has no producers.h The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.l The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.  The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.  The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.d The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.w The queue stays open when it has no producers.n The queue stays open when it has no producers., The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.l The queue stays open when it has no
/// producers.y The queue stays open when it has no producers.  The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.c The queue stays open
/// when it has no producers.h The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.k The queue stays open when it has no producers.e The queue stays open when it has no producers.y The
/// queue stays open when it has no producers.' The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.l The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.t The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.c The queue stays open when it has no
/// producers.h The queue stays open when it has no producers.a The queue stays open when it has no producers.n The
/// queue stays open when it has no producers.g The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.w The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.i The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.f The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.  The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.. The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.P The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.s The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.` The queue stays open
/// when it has no producers.m The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.x The queue stays open when it has no producers._ The queue stays open when it has no producers.p The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.d The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.n The queue stays open when it has no producers.g The queue stays open when it has no producers._ The
/// queue stays open when it has no producers.b The queue stays open when it has no producers.y The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.` The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.h The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.l The queue stays open when it has no producers.d The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.p The queue stays open when it has no producers.u The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.b The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.c The queue stays open when it has no producers.o The queue stays open when it has no producers.m The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.m The queue stays open when it has no producers.o The queue stays open when it has no producers.v The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.l The queue stays open
/// when it has no producers.s The queue stays open when it has no producers., The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.s The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.h The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.  The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.p The queue stays open
/// when it has no producers.l The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.c The queue stays open when it has no producers.e The queue stays open when it has no producers.d The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.v The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.l The queue stays open when it has no
/// producers.u The queue stays open when it has no producers.e The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.d The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.n The queue stays open when it has no producers.o The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.u The queue stays open when it has no producers.r The queue stays open when it has no producers.n The
/// queue stays open when it has no producers., The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.n The queue stays open when it has no
/// producers.d The queue stays open when it has no producers.  The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.h The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.h The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.l The queue stays open when it has no producers.d The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.s The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.c The queue stays open
/// when it has no producers.h The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.n The queue stays open when it has no producers.g The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.  The queue stays open when it has no producers.d The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.p The queue stays open when it has no producers.p The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.d The queue stays open when it has no producers.. The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.A The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.w The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.i The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.g The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.c The queue stays open when it has no producers.h The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.g The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.e The queue stays open when it has no producers.n The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.f The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.t The queue stays open when it has no producers.h The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.m The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.c The queue stays open when it has no producers.h The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.h The queue stays open when it has no producers.a The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.p The queue stays open
/// when it has no producers.u The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.t The queue stays open when it has no producers.h The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.k The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.y The queue stays open when it has no producers.  The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.c The queue stays open when it has no producers.e The queue stays open when it has no
/// producers., The queue stays open when it has no producers.  The queue stays open when it has no producers.b The
/// queue stays open when it has no producers.u The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.  The queue stays open when it has no producers.d The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.v The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.w The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.e The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.h The queue stays open when it has no producers.e The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.m The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.c The queue stays open when it has no
/// producers.h The queue stays open when it has no producers.i The queue stays open when it has no producers.n The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.' The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.p The queue stays open when it has no producers.u The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.. The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.R The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.l The queue stays open when it has no producers.e The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.g The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.t The queue stays open when it has no producers.h The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.c The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.c The queue stays open when it has no producers.h The queue stays open when it has no producers.e The
/// queue stays open when it has no producers., The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.a The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.m The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.l The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.x The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.t The queue stays open when it has no
/// producers., The queue stays open when it has no producers.  The queue stays open when it has no producers.m The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.k The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.o The queue stays open when it has no producers.n The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.l The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.t The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.m The queue stays open when it has no producers.p The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.d The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.l The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.g The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.h The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.w The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.m The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.y The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.c The queue stays open when it has no producers.h The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.g The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.  The queue stays open when it has no producers.w The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.l The queue stays open when it has no producers.o The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.. The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.A The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.l The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.p The queue stays open when it has no
/// producers.u The queue stays open when it has no producers.t The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.i The queue stays open when it has no producers.l The
/// queue stays open when it has no producers.l The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.v The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.d The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.b The queue stays open when it has no producers.y The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.a The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.r The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.d The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.c The queue stays open when it has no producers.t The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.y The queue stays open
/// when it has no producers., The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.b The queue stays open when it has no producers.u The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.n The queue stays open when it has no producers.e The queue stays open when it has no producers.v The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.n The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.n The queue stays open when it has no producers., The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.s The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.p The queue stays open
/// when it has no producers.u The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.i The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.g The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.n The queue stays open when it has no producers.. The
/// queue stays open when it has no producers.
///
/// The queue stays open when it has no producers.W The queue stays open when it has no producers.h The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.l The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.  The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.c The queue stays open
/// when it has no producers.h The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.n The queue stays open when it has no producers.g The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.w The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.s The queue stays open when it has no producers., The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.f The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.t The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.h The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.f The queue stays open when it has no producers.u The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.e The queue stays open when it has no producers.d The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.p The queue stays open when it has no
/// producers.u The queue stays open when it has no producers.t The queue stays open when it has no producers., The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.h The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.r The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.c The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.c The queue stays open when it has no producers.h The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.h The queue stays open when it has no producers.i The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.m The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.c The queue stays open when it has no
/// producers.h The queue stays open when it has no producers.i The queue stays open when it has no producers.n The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.g The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.  The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.h The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.n The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.w The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.v The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.l The queue stays open when it has no producers.u The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.  The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.m The queue stays open when it has no producers.i The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.s The queue stays open when it has no producers., The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.p The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.o The queue stays open when it has no producers.v The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.d The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.d The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.t The queue stays open when it has no producers.h The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.h The queue stays open when it has no producers.e The queue stays open when it has no producers.y The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.m The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.  The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.h The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.r The queue stays open when it has no producers.v The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.b The queue stays open when it has no
/// producers.y The queue stays open when it has no producers.  The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.h The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.m The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.d The queue stays open when it has no producers.d The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.e The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.. The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.T The queue stays open when it has no
/// producers.h The queue stays open when it has no producers.a The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.l The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.f The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.  The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.h The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.w The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.i The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.h The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.d The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.d The queue stays open when it has no producers., The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.u The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.l The queue stays open when it has no producers.  The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.b The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.o The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.o The queue stays open when it has no producers.m The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.m The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.l The queue stays open when it has no producers.l The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.f The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.h The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.  The queue stays open when it has no producers.c The
/// queue stays open when it has no producers.h The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.g The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.( The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.n The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.  The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.f The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.h The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.u The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.d The queue stays open when it has no producers.s The queue stays open when it has no
/// producers., The queue stays open when it has no producers.  The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.f The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.a The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.c The queue stays open when it has no producers.l The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.) The queue stays open when it has no producers.. The
/// queue stays open when it has no producers.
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
/// The queue stays open when it has no producers.A The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.x The queue stays open when it has no producers.p The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.w The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.t The queue stays open when it has no producers.h The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.n The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.l The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.g The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.w The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.n The queue stays open when it has no
/// producers.g The queue stays open when it has no producers.. The queue stays open when it has no producers.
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
