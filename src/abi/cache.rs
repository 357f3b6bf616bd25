//! The cache's handle, listing and callback.

use std::ffi::{c_char, c_void};

use super::{stoker_handle, stoker_status};

/// An open cache. Any thread may use it, and so may a forked child.
///
/// A forked child gets connections and locks of its own, and leaves its parent's waiting changes to the parent.
/// `stoker_describe` gives for each tier `live`, its settings, `hits`, `misses`, `puts`, `damaged`, `errors`, `pending`
/// and `last_error`.
pub type stoker_cache = stoker_handle;

/// From `stoker_cache_put_if_absent`: this call's value was the one stored.
pub const STOKER_CACHE_WON: u32 = 1;
/// From `stoker_cache_put_if_absent`: the farthest writable tier could not be used, so a nearer one chose the value.
/// Other users of that tier may have got a different value.
pub const STOKER_CACHE_ONLY_LOCAL: u32 = 2;

/// For `stoker_cache_verify`: remove the entries that are damaged.
pub const STOKER_CACHE_REPAIR: u32 = 1;

/// One entry of a listing. This struct never grows.
#[repr(C)]
#[derive(Debug)]
pub struct stoker_cache_item {
    /// Its category.
    pub category: *const c_char,
    /// Its key.
    pub key: *const c_void,
    /// The size of the key, in bytes.
    pub key_size: usize,
    /// The size of the value, in bytes.
    pub value_size: usize,
}

/// Computes a value for `stoker_cache_get_or_compute`, on the calling thread.
///
/// To succeed, pass the value to `stoker_cache_set_result(result, ...)` and return `STOKER_OK`. To fail, pass a message
/// there and return an error: every waiting caller gets both. A positive status, such as `STOKER_CLOSED`, is returned
/// only to this caller, and one of the waiting callers computes the value instead.
///
/// The library owns `result`, and releases it when the callback returns.
pub type stoker_cache_compute_fn =
    Option<unsafe extern "C" fn(user: *mut c_void, result: stoker_handle) -> stoker_status>;
