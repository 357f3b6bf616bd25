//! Devices, streams, events and memory.

use std::ffi::{c_char, c_void};

use super::{stoker_handle, stoker_status};

/// A queue of work on one device. The work runs in order, asynchronously with the caller.
pub type stoker_stream = stoker_handle;

/// A point in a stream's work, which the host and other streams can wait for.
pub type stoker_event = stoker_handle;

/// A copy from host memory to host memory.
pub const STOKER_COPY_ON_HOST: u32 = 0;
/// A copy from host memory to the stream's device.
pub const STOKER_COPY_TO_DEVICE: u32 = 1;
/// A copy from the stream's device to host memory.
pub const STOKER_COPY_TO_HOST: u32 = 2;
/// A copy within the stream's device.
pub const STOKER_COPY_ON_DEVICE: u32 = 3;

/// Event flag: the event records the time at which its stream reached it, for `stoker_event_elapsed`.
pub const STOKER_EVENT_TIMED: u32 = 1;

/// Called when a stream's earlier work has finished. If `status` is an error, `stoker_last_error` has its message.
pub type stoker_stream_fn = Option<unsafe extern "C" fn(user: *mut c_void, status: stoker_status)>;

/// Memory from a pool, on a device or pinned on the host.
pub type stoker_buffer = stoker_handle;

/// A device's pool of its own memory.
pub const STOKER_POOL_DEVICE: u32 = 0;
/// A device's pool of pinned host memory.
pub const STOKER_POOL_PINNED: u32 = 1;

/// The device runs on the host's CPU, as PoCL's does, so `xpux` never chooses it.
pub const STOKER_DEVICE_EMULATED: u32 = 1;
/// The device's compiler has no double precision, so the interpreter runs such operators on the CPU.
pub const STOKER_DEVICE_LACKS_F64: u32 = 2;

/// A device's name and its parts. This struct never grows.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct stoker_device_id {
    /// The canonical name, such as `"gpu1"`.
    pub name: [c_char; 48],
    /// Such as `"gpu"`.
    pub type_name: [c_char; 32],
    /// The device's number within its type, or -1 if the name has none.
    pub index: i64,
}

/// A device's properties. Where the driver does not report one, text is empty and a number is 0.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct stoker_device_properties {
    /// Set it to the size of the struct.
    pub struct_size: usize,
    /// The product's name.
    pub name: [c_char; 256],
    /// What code is compiled for, such as `"sm_90"`.
    pub architecture: [c_char; 128],
    /// On CUDA, the newest version of CUDA that the driver supports.
    pub driver_version: [c_char; 128],
    /// The language of its kernels: `"cuda"`, `"opencl"`, or a name that its plug-in chooses.
    pub language: [c_char; 32],
    /// Its total memory, in bytes.
    pub memory: u64,
    /// Cores, multiprocessors or the like.
    pub compute_units: u32,
    /// Any of `STOKER_DEVICE_EMULATED` and `STOKER_DEVICE_LACKS_F64`.
    pub flags: u32,
}

/// A memory pool's statistics. Sizes are in bytes, and each buffer's size is rounded up to a multiple of 256.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct stoker_pool_statistics {
    /// Set it to the size of the struct.
    pub struct_size: usize,
    /// The memory that live buffers occupy.
    pub in_use: usize,
    /// The memory that the pool has allocated from the driver.
    pub reserved: usize,
    /// The highest value that `in_use` has had.
    pub peak: usize,
    /// The largest free range.
    pub largest_free_block: usize,
    /// The limit on `reserved`, or 0 if there is none.
    pub limit: usize,
    /// How many buffers there are.
    pub buffers: usize,
    /// How many of the driver's allocations make up `reserved`.
    pub chunks: usize,
}
