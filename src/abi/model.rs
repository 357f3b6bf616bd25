//! Models' handles and structs.

use std::ffi::c_char;

use super::stoker_handle;

/// An ONNX model with its weights. Several threads may run it at once, each on a channel of its own.
pub type stoker_model = stoker_handle;
/// An immutable list of tensors, which some models take or give.
pub type stoker_sequence = stoker_handle;

/// Model flag: run the nodes exactly as the file has them, with nothing folded, recognised or packed.
pub const STOKER_MODEL_UNOPTIMIZED: u32 = 1;

/// A model's list of the inputs that have no initializer.
pub const STOKER_MODEL_INPUTS: u32 = 0;
/// A model's list of outputs.
pub const STOKER_MODEL_OUTPUTS: u32 = 1;
/// A model's list of weights, which are the initializers of its main graph.
pub const STOKER_MODEL_WEIGHTS: u32 = 2;

/// Value flag: it is a `stoker_sequence` of such tensors.
pub const STOKER_VALUE_SEQUENCE: u32 = 1;
/// Value flag: it may be absent, which the handle 0 stands for.
pub const STOKER_VALUE_OPTIONAL: u32 = 2;
/// Value flag: the model does not declare its rank.
pub const STOKER_VALUE_ANY_RANK: u32 = 4;
/// Value flag: it is a weight that looks trainable, and not like a running statistic, a mask or another constant. ONNX
/// does not record that, so this is a guess from how the graph uses it.
pub const STOKER_VALUE_PARAMETER: u32 = 8;

/// For `stoker_model_load` and `stoker_model_load_bytes`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct stoker_model_options {
    /// The size of this struct.
    pub struct_size: usize,
    /// The folder that has the model's external weights. NULL is that of the model's file.
    pub folder: *const c_char,
    /// 0 or `STOKER_MODEL_UNOPTIMIZED`.
    pub flags: u64,
}

/// The name and declared type of an input, an output or a weight. Its pointers are valid until the model is released.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct stoker_value_info {
    /// Set it to the size of the struct.
    pub struct_size: usize,
    /// Its name in the file.
    pub name: *const c_char,
    /// `rank` extents. A symbolic one is -1.
    pub shape: *const i64,
    /// `rank` names, such as `batch`. That of a fixed or unnamed extent is empty.
    pub axis_names: *const *const c_char,
    /// How many dimensions it has.
    pub rank: usize,
    /// The elements' type, or 0 if the model does not declare one.
    pub dtype: u32,
    /// `STOKER_VALUE_*` flags.
    pub flags: u32,
}
