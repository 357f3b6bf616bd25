//! Literals and subscripts, for the calls that take an operator by its name.

use std::ffi::{c_char, c_void};

use super::stoker_tensor;

/// Operand kind: an omitted input, or an attribute's default.
pub const STOKER_OPERAND_NONE: u32 = 0;
/// Operand kind: `tensor`.
pub const STOKER_OPERAND_TENSOR: u32 = 1;
/// Operand kind: false if `integer` is 0, and otherwise true.
pub const STOKER_OPERAND_BOOL: u32 = 2;
/// Operand kind: `integer`.
pub const STOKER_OPERAND_INT: u32 = 3;
/// Operand kind: `integer`, converted to `uint64_t`.
pub const STOKER_OPERAND_UINT: u32 = 4;
/// Operand kind: `real`.
pub const STOKER_OPERAND_REAL: u32 = 5;
/// Operand kind: `count` numbers of type `dtype` at `data`.
pub const STOKER_OPERAND_LIST: u32 = 6;
/// Operand kind: `count` bytes of text at `data`. Only an attribute can be text.
pub const STOKER_OPERAND_TEXT: u32 = 7;
/// Operand kind: `count` strings, where `data` is an array of `const char *`.
pub const STOKER_OPERAND_TEXTS: u32 = 8;

/// An operator's input or an attribute's value: a tensor, or a literal. Fields that its kind does not use are ignored.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct stoker_operand {
    /// One of `STOKER_OPERAND_*`.
    pub kind: u32,
    /// The type of a list's elements, or the type that a number has unless a tensor decides. For a number, 0 is `bool`,
    /// `int64` or `float32`.
    pub dtype: u32,
    /// A tensor. The caller still owns it.
    pub tensor: stoker_tensor,
    /// An integer or a boolean.
    pub integer: i64,
    /// A real number.
    pub real: f64,
    /// The items of a list, or the bytes of text.
    pub data: *const c_void,
    /// How many there are.
    pub count: usize,
}

/// One attribute of an operator.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct stoker_attribute {
    /// ONNX's name for it.
    pub name: *const c_char,
    /// Its value. A dtype is given by its number or its name.
    pub value: stoker_operand,
}

/// Index kind: the position `start`, which drops its axis. A negative one counts from the end.
pub const STOKER_INDEX_POSITION: u32 = 0;
/// Index kind: Python's `start:stop:step`.
pub const STOKER_INDEX_SLICE: u32 = 1;
/// Index kind: a new axis of extent 1.
pub const STOKER_INDEX_NEW_AXIS: u32 = 2;
/// Index kind: as many whole axes as the other items leave.
pub const STOKER_INDEX_ELLIPSIS: u32 = 3;
/// Index kind: `tensor`, which has integer positions or is a boolean mask.
pub const STOKER_INDEX_TENSOR: u32 = 4;

/// Index flag: the slice ignores `start`, and begins at the end of the axis from which `step` leads away.
pub const STOKER_INDEX_NO_START: u32 = 1;
/// Index flag: the slice ignores `stop`, and runs to the end of the axis.
pub const STOKER_INDEX_NO_STOP: u32 = 2;

/// One item of a subscript. Fields that its kind does not use are ignored.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct stoker_index {
    /// One of the index kinds.
    pub kind: u32,
    /// Any of the index flags.
    pub flags: u32,
    /// A position, or the first one of a slice.
    pub start: i64,
    /// The position before which a slice ends.
    pub stop: i64,
    /// The distance between a slice's positions. It may be negative, but not 0.
    pub step: i64,
    /// A tensor of the same channel. The caller still owns it.
    pub tensor: stoker_tensor,
}
