//! The interpreter's handles and structs.

use std::ffi::c_char;

use super::{stoker_device_id, stoker_handle, stoker_stream};

/// An order of operators. Any thread may use it.
pub type stoker_channel = stoker_handle;
/// Elements that never change, and may not have been computed yet. It belongs to one channel.
pub type stoker_tensor = stoker_handle;
/// A type of operator with its attributes. It serves any channel, and a forked child may use it.
pub type stoker_op = stoker_handle;
/// A record of the operators that lead from some tensors to a result.
pub type stoker_tape = stoker_handle;
/// Names for the tensors of one channel, in a tree.
pub type stoker_scope = stoker_handle;
/// Tensors packed into a few buffers.
pub type stoker_buckets = stoker_handle;

/// Only the scope's own names count, and not its ancestors'.
pub const STOKER_SCOPE_LOCAL: u32 = 1;

/// The tensor, which has no axes, stands for a number in the program. With `float16` or `bfloat16` tensors the result
/// has their type, and arithmetic sees the number as a `float32`. With any others it is promoted as usual.
pub const STOKER_TENSOR_SCALAR: u32 = 1;

/// For `stoker_channel_create`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct stoker_channel_options {
    /// The size of this struct.
    pub struct_size: usize,
    /// The most operators that wait to run. 0 is 1024.
    pub max_pending: usize,
    /// The most bytes that waiting operators will write, or keep from being freed. 0 is 1 GiB.
    pub max_pending_bytes: usize,
    /// How long a call that has no timeout of its own waits: for room among the pending operators, or for a value
    /// that decides a shape. 0 and `STOKER_FOREVER` wait for ever.
    pub timeout_ms: i64,
    /// The stream for the device's kernels. 0 is a new one.
    pub stream: stoker_stream,
    /// Starts the channel's random numbers. 0 is a new seed for each channel.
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
    /// What the array's integers stand for, if they are quantised.
    pub quantization: *const super::stoker_quantization,
    /// The elements are converted to this type, as by `Cast`. 0 keeps the array's.
    pub dtype: u32,
    /// 0 or `STOKER_TENSOR_SCALAR`.
    pub flags: u32,
}

/// What a tensor is. Its lists live until its release.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct stoker_tensor_properties {
    /// Set it to the size of the struct.
    pub struct_size: usize,
    /// The bytes of its elements, when they are dense.
    pub size: usize,
    /// `rank` extents.
    pub shape: *const i64,
    /// `rank` strides, in elements. A view's may be zero or negative.
    pub strides: *const i64,
    /// How many dimensions it has.
    pub rank: u32,
    /// The type that is stored.
    pub dtype: u32,
    /// A quantised tensor's scale, and otherwise 0.
    pub scale: f32,
    /// A quantised tensor's zero point.
    pub zero_point: i32,
    /// Where it is.
    pub device: stoker_device_id,
}
