//! What every part shares: statuses, handles and arrays.

use std::ffi::c_void;

/// Zero is success, a positive number is an ordinary outcome, and a negative one is an error.
pub type stoker_status = i32;

/// Refers to one object of the library, until it is passed to `stoker_release`. 0 is never a valid handle.
pub type stoker_handle = u64;

/// The call succeeded, and wrote its outputs.
pub const STOKER_OK: stoker_status = 0;
/// Nothing is stored under the key.
pub const STOKER_MISS: stoker_status = 1;
/// The deadline passed, and the call can be repeated. Nothing was changed, unless the call says otherwise.
pub const STOKER_TIMEOUT: stoker_status = 2;
/// From `stoker_queue_front`: the previous batch was the last of its epoch.
pub const STOKER_END: stoker_status = 3;
/// The object was shut down, or its handle was released during the wait.
pub const STOKER_CLOSED: stoker_status = 4;

/// An argument is invalid.
pub const STOKER_E_ARGUMENT: stoker_status = -1;
/// A handle is zero, was never issued, has been released, or refers to another kind of object.
pub const STOKER_E_HANDLE: stoker_status = -2;
/// The name or role is already taken.
pub const STOKER_E_EXISTS: stoker_status = -3;
/// Nothing has that name.
pub const STOKER_E_NOT_FOUND: stoker_status = -4;
/// The call is not allowed in the object's present state.
pub const STOKER_E_STATE: stoker_status = -5;
/// A size or count is above a limit.
pub const STOKER_E_LIMIT: stoker_status = -6;
/// There is not enough host or device memory.
pub const STOKER_E_MEMORY: stoker_status = -7;
/// A file, socket or other call to the operating system failed.
pub const STOKER_E_IO: stoker_status = -8;
/// A device or its driver reported a failure.
pub const STOKER_E_DEVICE: stoker_status = -9;
/// A driver, library or service that the call needs is missing or cannot start.
pub const STOKER_E_UNAVAILABLE: stoker_status = -10;
/// This build, version or device cannot do what was asked.
pub const STOKER_E_UNSUPPORTED: stoker_status = -11;
/// A compiler failed.
pub const STOKER_E_COMPILE: stoker_status = -12;
/// Another thread or process that the call depends on failed or died.
pub const STOKER_E_PEER: stoker_status = -13;
/// The handle was inherited through `fork` and cannot be used in the child.
pub const STOKER_E_FORKED: stoker_status = -14;
/// A bug in Stoker.
pub const STOKER_E_INTERNAL: stoker_status = -15;

/// As a `timeout_ms`: wait without a deadline. 0 polls.
pub const STOKER_FOREVER: i64 = -1;

/// The header's major version, which is also the number in the library's SONAME.
pub const STOKER_VERSION_MAJOR: u32 = 1;
/// The header's minor version. Later minor versions only add to the interface.
pub const STOKER_VERSION_MINOR: u32 = 0;
/// The header's patch version.
pub const STOKER_VERSION_PATCH: u32 = 0;
/// The header's version, in the form that `stoker_version` returns.
pub const STOKER_VERSION: u32 = STOKER_VERSION_MAJOR * 10000 + STOKER_VERSION_MINOR * 100 + STOKER_VERSION_PATCH;

/// The most dimensions that an array or a tensor has.
pub const STOKER_MAX_RANK: usize = 16;

/// A dense row-major array, or plain bytes when `dtype` is 0. It owns neither its data nor its shape. This struct never
/// grows.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct stoker_array {
    /// The first byte. May be NULL when `size` is 0.
    pub data: *mut c_void,
    /// The size of `data` in bytes.
    pub size: usize,
    /// `rank` extents. A shape that the library returns lives as long as its data.
    pub shape: *const i64,
    /// The number of dimensions: 0 for a scalar, and for plain bytes.
    pub rank: u32,
    /// One of `STOKER_DTYPE_*`.
    pub dtype: u32,
}

/// Tells the host that the library no longer uses something that the host lent it, which the host may now free.
///
/// It is called exactly once if the call that it was passed to succeeded, and never otherwise. It may run on any
/// thread.
pub type stoker_release_fn = Option<unsafe extern "C" fn(user: *mut c_void)>;
