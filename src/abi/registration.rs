//! Operators that a host brings.

use std::ffi::{c_char, c_void};

use super::{
    STOKER_MAX_RANK, stoker_array, stoker_handle, stoker_module, stoker_release_fn, stoker_status, stoker_stream,
};

/// Keeps a host's type of operator known by its name.
pub type stoker_registration = stoker_handle;

/// What a shape rule or a kernel is given. It lasts until the callback returns.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct stoker_op_call {
    /// The size of this struct.
    pub struct_size: usize,
    /// The operator's attributes, as a JSON object.
    pub attributes: *const c_char,
    /// Dense and read-only. An omitted one is all zeroes. A shape rule has the data only of `value_inputs`.
    pub inputs: *const stoker_array,
    /// How many inputs there are.
    pub input_count: usize,
    /// Dense, and for a kernel to fill. NULL for a shape rule.
    pub outputs: *const stoker_array,
    /// How many outputs there are.
    pub output_count: usize,
    /// 0 if the arrays are in host memory. Otherwise they are on this stream's device, and the work is queued on it.
    pub stream: stoker_stream,
    /// A callback that returns an error writes its reason here, as by `snprintf`.
    pub message: *mut c_char,
    /// The bytes at `message`.
    pub message_size: usize,
}

/// What a shape rule says of one output. This struct never grows.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct stoker_op_output {
    /// The first `rank` are the extents.
    pub shape: [i64; STOKER_MAX_RANK],
    /// How many dimensions it has.
    pub rank: u32,
    /// The elements' type.
    pub dtype: u32,
}

/// A shape rule: describes each of `outputs`, which start as the first input is, and returns `STOKER_OK` or an error.
///
/// It runs in the call that applies the operator. Its answer is remembered, so it must depend only on `call`.
pub type stoker_op_shape_fn = Option<
    unsafe extern "C" fn(
        user: *mut c_void,
        call: *const stoker_op_call,
        outputs: *mut stoker_op_output,
    ) -> stoker_status,
>;

/// A kernel: fills the outputs and returns `STOKER_OK`, or returns an error, which attaches to them.
///
/// It runs on the channel's worker, and is left out if an input has failed. Several channels may run it at once.
pub type stoker_op_kernel_fn =
    Option<unsafe extern "C" fn(user: *mut c_void, call: *const stoker_op_call) -> stoker_status>;

/// For `stoker_op_register`. It needs a name, and `kernel` or `module`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct stoker_op_definition {
    /// The size of this struct.
    pub struct_size: usize,
    /// What `stoker_op_create` will know it by.
    pub type_name: *const c_char,
    /// How many inputs it takes, none of them omitted. 0 leaves that to the shape rule.
    pub input_count: usize,
    /// How many outputs its callbacks always get. 0 is as many as are asked for.
    pub output_count: usize,
    /// NULL is elementwise: the inputs must all have one dtype and shape, which the outputs get.
    pub shape: stoker_op_shape_fn,
    /// Bit `i` gives the shape rule the elements of input `i`, for which applying the operator then waits.
    pub value_inputs: u64,
    /// It gets host memory, through copies if the tensors are elsewhere, except on `device`.
    pub kernel: stoker_op_kernel_fn,
    /// A device, or a type of them, whose memory `kernel` gets, with a stream. May be NULL.
    pub device: *const c_char,
    /// A module that has the kernel, or 0. It may be released at once.
    pub module: stoker_module,
    /// The kernel's name in `module`. For the CPU it is a `stoker_op_kernel_fn`, in place of `kernel`.
    ///
    /// For a device it takes the address of each input and each output, and then the first output's number of
    /// elements as an `int64_t`. It runs with at least that many threads, along the first axis. `input_count` and
    /// `output_count` must be set, and `kernel`, if there is one, serves the other devices.
    pub symbol: *const c_char,
    /// The type of operator that gives its gradients, or NULL. Register it before this type's operators are created.
    ///
    /// It gets the same attributes. It takes the saved inputs, the saved outputs and every output's gradient, and
    /// gives a gradient for each input of a real type.
    pub gradient: *const c_char,
    /// Bit `i` saves input `i` for `gradient`.
    pub saved_inputs: u64,
    /// Bit `i` saves output `i` for `gradient`.
    pub saved_outputs: u64,
    /// Called once the registration and its operators have been released, and no pending work or tape needs them.
    /// May be NULL.
    pub release: stoker_release_fn,
    /// For the callbacks.
    pub user: *mut c_void,
}
