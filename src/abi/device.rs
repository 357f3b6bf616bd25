//! Devices, streams, events and memory.

use std::ffi::{c_char, c_void};

use super::{stoker_handle, stoker_status};

/// A queue of work on one device, which runs in order while the caller carries on.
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

/// The event keeps the time at which it was reached, for `stoker_event_elapsed`.
pub const STOKER_EVENT_TIMED: u32 = 1;

/// Told that a stream's earlier work has ended. If `status` is an error, `stoker_last_error` has its message.
pub type stoker_stream_fn = Option<unsafe extern "C" fn(user: *mut c_void, status: stoker_status)>;

/// Memory from a pool, on a device or pinned on the host.
pub type stoker_buffer = stoker_handle;

/// A device's pool of its own memory.
pub const STOKER_POOL_DEVICE: u32 = 0;
/// A device's pool of pinned host memory.
pub const STOKER_POOL_PINNED: u32 = 1;

/// The device is the host's own processor under another name, so `xpux` never chooses it.
pub const STOKER_DEVICE_EMULATED: u32 = 1;
/// The device's compiler refuses double precision, so the interpreter leaves such work to the CPU.
pub const STOKER_DEVICE_LACKS_F64: u32 = 2;

/// A device's name and its parts. This struct never grows.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct stoker_device_id {
    /// In its usual spelling, such as `"gpu1"`.
    pub name: [c_char; 48],
    /// Such as `"gpu"`.
    pub type_name: [c_char; 32],
    /// The number, or -1 if the name has none.
    pub index: i64,
}

/// What a device is. Text that its driver does not give is empty, and such numbers are 0.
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
    /// The language of its kernels: `"cuda"`, `"opencl"`, or a plug-in's own word.
    pub language: [c_char; 32],
    /// In bytes.
    pub memory: u64,
    /// Cores, multiprocessors or the like.
    pub compute_units: u32,
    /// Any of `STOKER_DEVICE_EMULATED` and `STOKER_DEVICE_LACKS_F64`.
    pub flags: u32,
}

/// A pool's figures. Sizes are in bytes, and each buffer's is rounded up to 256.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct stoker_pool_statistics {
    /// Set it to the size of the struct.
    pub struct_size: usize,
    /// Held by buffers.
    pub in_use: usize,
    /// Taken from the driver.
    pub reserved: usize,
    /// The most that `in_use` has been.
    pub peak: usize,
    /// The largest free range.
    pub largest_free_block: usize,
    /// The most that may be reserved, or 0 for no limit.
    pub limit: usize,
    /// How many buffers there are.
    pub buffers: usize,
    /// How many of the driver's allocations make up `reserved`.
    pub chunks: usize,
}
