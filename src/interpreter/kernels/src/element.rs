//! The types that kernels read and write.

/// The type of an element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Element {
    /// One byte. Kernels write 0 or 1, and read anything but 0 as true, since a host's memory may hold any byte.
    Bool,
    U8,
    U16,
    U32,
    U64,
    I8,
    I16,
    I32,
    I64,
    F16,
    Bf16,
    F32,
    F64,
    C64,
    C128,
}

impl Element {
    /// The size in bytes. Memory is aligned to this, or to half of it for a complex type.
    pub const fn size(self) -> usize {
        match self {
            Self::Bool | Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::Bf16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 | Self::C64 => 8,
            Self::C128 => 16,
        }
    }

    /// The type in which arithmetic on this one is done. Kernels only copy, select and cast the narrower types.
    pub const fn widened(self) -> Self {
        match self {
            Self::Bool | Self::U8 | Self::U16 | Self::I8 | Self::I16 => Self::I32,
            Self::F16 | Self::Bf16 => Self::F32,
            wide => wide,
        }
    }
}

/// The bytes of one element of any type, padded with zeroes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(align(8))]
pub struct Scalar(pub [u8; 16]);

impl Scalar {
    /// The element that has these bytes.
    pub fn new(bytes: &[u8]) -> Self {
        let mut scalar = Self::default();
        scalar.0[..bytes.len()].copy_from_slice(bytes);
        scalar
    }
}
