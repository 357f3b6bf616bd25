//! The cache's handle, listing and callback.

use std::ffi::{c_char, c_void};

use super::{stoker_handle, stoker_status};

/// An open cache. Any thread may use it, and so may a forked child.
pub type stoker_cache = stoker_handle;

/// From `stoker_cache_put_if_absent`: the winner is this call's value.
pub const STOKER_CACHE_WON: u32 = 1;
/// From `stoker_cache_put_if_absent`: the tier that should have decided could not, so others may have another winner.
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
    /// In bytes.
    pub key_size: usize,
    /// In bytes.
    pub value_size: usize,
}

/// Computes a value for `stoker_cache_get_or_compute`, on the calling thread.
///
/// It passes the value to `stoker_cache_set_result(result, ...)` and returns `STOKER_OK`. To fail, it passes a
/// message there and returns an error, and every waiter gets both. An ordinary outcome, such as `STOKER_CLOSED`,
/// goes to its own caller only, and a waiter takes over. `result` ends when the callback returns.
pub type stoker_cache_compute_fn =
    Option<unsafe extern "C" fn(user: *mut c_void, result: stoker_handle) -> stoker_status>;
