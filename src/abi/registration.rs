//! Operator types that the host defines.

use std::ffi::{c_char, c_void};

use super::{
    STOKER_MAX_RANK, stoker_array, stoker_handle, stoker_module, stoker_release_fn, stoker_status, stoker_stream,
};

/// The registration of an operator type that the host defines. Releasing it frees the type's name.
pub type stoker_registration = stoker_handle;

/// The arguments of a shape rule or a kernel. It and all that it points to are valid until the callback returns.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct stoker_op_call {
    /// The size of this struct.
    pub struct_size: usize,
    /// The operator's attributes, as a JSON object.
    pub attributes: *const c_char,
    /// The inputs, dense and read-only. An omitted input's struct is all zeroes. A shape rule gets `data` only for the
    /// inputs in `value_inputs`.
    pub inputs: *const stoker_array,
    /// How many inputs there are.
    pub input_count: usize,
    /// The dense outputs that a kernel must fill. NULL for a shape rule.
    pub outputs: *const stoker_array,
    /// How many outputs there are.
    pub output_count: usize,
    /// 0 if the arrays are in host memory. Otherwise they are on this stream's device, and the kernel must queue its
    /// work on this stream. The library releases the handle.
    pub stream: stoker_stream,
    /// A callback that returns an error writes its reason here, as by `snprintf`.
    pub message: *mut c_char,
    /// The size of `message`, in bytes.
    pub message_size: usize,
}

/// The shape and dtype of one output, which a shape rule fills in. This struct never grows.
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

/// A shape rule: fills in each of `outputs`, and returns `STOKER_OK` or an error. On entry each has the first input's
/// shape and dtype.
///
/// It runs within the call that applies the operator. Its result is cached, so it must depend only on `call`.
pub type stoker_op_shape_fn = Option<
    unsafe extern "C" fn(
        user: *mut c_void,
        call: *const stoker_op_call,
        outputs: *mut stoker_op_output,
    ) -> stoker_status,
>;

/// A kernel: fills the outputs and returns `STOKER_OK`, or returns an error, which reading any output then returns.
///
/// It runs on the channel's worker thread, and is not called if an input has failed. Several channels may call it at
/// once.
///
/// A call from within it that would wait for its own channel gives `STOKER_E_STATE`.
pub type stoker_op_kernel_fn =
    Option<unsafe extern "C" fn(user: *mut c_void, call: *const stoker_op_call) -> stoker_status>;

/// For `stoker_op_register`. It needs a name, and `kernel` or `module`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct stoker_op_definition {
    /// The size of this struct.
    pub struct_size: usize,
    /// The name to pass to `stoker_op_create`.
    pub type_name: *const c_char,
    /// How many inputs it takes, none of which may be omitted. 0 accepts any number, for the shape rule to check.
    pub input_count: usize,
    /// How many outputs its callbacks always get. With 0, they get as many as `stoker_op_apply` asks for.
    pub output_count: usize,
    /// The shape rule. NULL means elementwise: all inputs must have the same dtype and shape, which the outputs get.
    pub shape: stoker_op_shape_fn,
    /// If bit `i` is set, the shape rule gets the elements of input `i`. Applying the operator then waits for that
    /// input.
    pub value_inputs: u64,
    /// The kernel. Except on `device`, it gets host memory: tensors on other devices are copied to the host and back.
    pub kernel: stoker_op_kernel_fn,
    /// NULL, or a device or type of device on which `kernel` gets device memory and a stream.
    pub device: *const c_char,
    /// 0, or a module that has the kernel. The caller may release its handle as soon as `stoker_op_register` returns.
    pub module: stoker_module,
    /// The kernel's name in `module`. For the CPU it is a `stoker_op_kernel_fn`, in place of `kernel`.
    ///
    /// For a device it takes the address of each input and each output, and then the first output's number of
    /// elements as an `int64_t`. It runs with at least that many threads, along the first axis. `input_count` and
    /// `output_count` must be set, and `kernel`, if there is one, serves the other devices.
    pub symbol: *const c_char,
    /// NULL, or the operator type that computes this type's gradients. Register it before creating operators of this
    /// type.
    ///
    /// It gets the same attributes. Its inputs are the saved inputs, the saved outputs and every output's gradient. Its
    /// outputs are a gradient for each floating-point input.
    pub gradient: *const c_char,
    /// Bit `i` saves input `i` for `gradient`.
    pub saved_inputs: u64,
    /// Bit `i` saves output `i` for `gradient`.
    pub saved_outputs: u64,
    /// Called once the registration and its operators have been released, and no pending work or tape needs them.
    /// May be NULL.
    pub release: stoker_release_fn,
    /// The first argument of every callback.
    pub user: *mut c_void,
}
