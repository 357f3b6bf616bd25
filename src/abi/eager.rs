//! The interpreter's handles and structs.

use std::ffi::c_char;

use super::{stoker_device_id, stoker_handle, stoker_stream};

/// An asynchronous executor: it runs operators in the order in which they were applied. Any thread may use it.
pub type stoker_channel = stoker_handle;
/// An immutable array, whose elements may not have been computed yet. It belongs to one channel.
pub type stoker_tensor = stoker_handle;
/// An operator: a type, such as `Conv`, with its attributes. It works on any channel, and a forked child may use it.
pub type stoker_op = stoker_handle;
/// A gradient tape: a record of the operators that lead from some tensors to a result.
pub type stoker_tape = stoker_handle;
/// A map from names to the tensors of one channel. A child scope also sees its ancestors' names.
pub type stoker_scope = stoker_handle;
/// Copies of some tensors, packed into a few flat buffers for a collective call such as an all-reduce.
pub type stoker_buckets = stoker_handle;

/// Scope flag: use only the scope's own names, and not its ancestors'.
pub const STOKER_SCOPE_LOCAL: u32 = 1;

/// Tensor flag: the tensor has no dimensions, and stands for a literal such as the 0.1 in `x * 0.1`. Combined with a
/// `float16` or `bfloat16` tensor, it takes part in the arithmetic as a `float32`, and the result has the other
/// tensor's type. With any other type it is promoted as usual.
pub const STOKER_TENSOR_SCALAR: u32 = 1;

/// For `stoker_channel_create`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct stoker_channel_options {
    /// The size of this struct.
    pub struct_size: usize,
    /// The limit on operators that are waiting to run. At the limit, applying another one waits. 0 is 1024.
    pub max_pending: usize,
    /// The limit on the bytes that waiting operators will write, or keep from being freed. 0 is 1 GiB.
    pub max_pending_bytes: usize,
    /// The timeout of calls that have no `timeout_ms`. They wait while the channel is at one of the limits above, or
    /// for a pending value that determines a shape. 0 and `STOKER_FOREVER` wait for ever.
    pub timeout_ms: i64,
    /// The stream on which the device's kernels are queued. 0 creates one.
    pub stream: stoker_stream,
    /// The seed of the channel's random numbers. 0 picks a new seed for each channel.
    pub seed: u64,
}

/// For `stoker_tensor_put_as`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct stoker_tensor_options {
    /// The size of this struct.
    pub struct_size: usize,
    /// The tensor's device. NULL is the channel's.
    pub device: *const c_char,
    /// NULL, or the scale and zero point of the array's quantised integers.
    pub quantization: *const super::stoker_quantization,
    /// The elements are converted to this type, as by `Cast`. 0 keeps the array's.
    pub dtype: u32,
    /// 0 or `STOKER_TENSOR_SCALAR`.
    pub flags: u32,
}

/// Load flag: map the files instead of reading them, so that all processes that do so share one copy of the elements.
///
/// While any of the tensors lives, the files must not be overwritten or truncated, or the tensors change and the
/// process may die of SIGBUS. Removing a file, or replacing it as `stoker_scope_save` does, is safe. A tensor is read
/// as usual if it goes to an accelerator, or if the file does not align it for its dtype.
pub const STOKER_LOAD_MAP: u32 = 1;

/// For `stoker_scope_load_with`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct stoker_load_options {
    /// The size of this struct.
    pub struct_size: usize,
    /// The names of the tensors to load. NULL is all of them.
    pub names: *const *const c_char,
    /// How many names there are.
    pub name_count: usize,
    /// 0 or `STOKER_LOAD_MAP`.
    pub flags: u32,
    /// Must be 0.
    pub reserved: u32,
}

/// A tensor's dtype, shape and device. `shape` and `strides` are valid until the tensor's handle is released.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct stoker_tensor_properties {
    /// Set it to the size of the struct.
    pub struct_size: usize,
    /// The size of its elements in bytes, if they were stored densely.
    pub size: usize,
    /// `rank` extents.
    pub shape: *const i64,
    /// `rank` strides, in elements. A view's may be zero or negative.
    pub strides: *const i64,
    /// How many dimensions it has.
    pub rank: u32,
    /// The elements' type. For a quantised tensor it is the stored integer type.
    pub dtype: u32,
    /// A quantised tensor's scale, and otherwise 0.
    pub scale: f32,
    /// A quantised tensor's zero point.
    pub zero_point: i32,
    /// The device that holds it.
    pub device: stoker_device_id,
}
