//! Element types. The numbers are those of ONNX's `TensorProto.DataType`.

/// Plain bytes, with no element type or shape.
pub const STOKER_DTYPE_BYTES: u32 = 0;
/// IEEE single precision.
pub const STOKER_DTYPE_FLOAT32: u32 = 1;
/// Unsigned 8-bit integer.
pub const STOKER_DTYPE_UINT8: u32 = 2;
/// Signed 8-bit integer.
pub const STOKER_DTYPE_INT8: u32 = 3;
/// Unsigned 16-bit integer.
pub const STOKER_DTYPE_UINT16: u32 = 4;
/// Signed 16-bit integer.
pub const STOKER_DTYPE_INT16: u32 = 5;
/// Signed 32-bit integer.
pub const STOKER_DTYPE_INT32: u32 = 6;
/// Signed 64-bit integer.
pub const STOKER_DTYPE_INT64: u32 = 7;
/// One byte, 0 or 1.
pub const STOKER_DTYPE_BOOL: u32 = 9;
/// IEEE half precision.
pub const STOKER_DTYPE_FLOAT16: u32 = 10;
/// IEEE double precision.
pub const STOKER_DTYPE_FLOAT64: u32 = 11;
/// Unsigned 32-bit integer.
pub const STOKER_DTYPE_UINT32: u32 = 12;
/// Unsigned 64-bit integer.
pub const STOKER_DTYPE_UINT64: u32 = 13;
/// Two `FLOAT32`, real part first.
pub const STOKER_DTYPE_COMPLEX64: u32 = 14;
/// Two `FLOAT64`, real part first.
pub const STOKER_DTYPE_COMPLEX128: u32 = 15;
/// The upper half of a `FLOAT32`.
pub const STOKER_DTYPE_BFLOAT16: u32 = 16;
/// 8-bit float with 4 exponent bits and no infinities.
pub const STOKER_DTYPE_FLOAT8_E4M3FN: u32 = 17;
/// 8-bit float with 4 exponent bits, no infinities and no negative zero.
pub const STOKER_DTYPE_FLOAT8_E4M3FNUZ: u32 = 18;
/// 8-bit float with 5 exponent bits.
pub const STOKER_DTYPE_FLOAT8_E5M2: u32 = 19;
/// 8-bit float with 5 exponent bits, no infinities and no negative zero.
pub const STOKER_DTYPE_FLOAT8_E5M2FNUZ: u32 = 20;

/// The number of bytes that `stoker_dtype_serialize` writes.
pub const STOKER_SERIALIZED_DTYPE_SIZE: usize = 16;

/// Makes an integer dtype a quantised one, whose elements stand for `(stored - zero_point) * scale`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct stoker_quantization {
    /// `sizeof(stoker_quantization)`.
    pub struct_size: usize,
    /// Finite and above zero, or 0 if the type is not quantised.
    pub scale: f32,
    /// Within the range of the stored type.
    pub zero_point: i32,
}
