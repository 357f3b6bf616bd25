//! Single elements on the host: constants, and the values that decide a shape.

use half::{bf16, f16};
use stoker_kernels::Element;

use crate::dtype::Dtype;

/// The type that kernels see. Those with no arithmetic, such as the 8-bit floats, are only moved, as bytes.
#[inline]
pub fn element(dtype: Dtype) -> Element {
    match dtype {
        Dtype::Bool => Element::Bool,
        Dtype::Uint16 => Element::U16,
        Dtype::Uint32 => Element::U32,
        Dtype::Uint64 => Element::U64,
        Dtype::Int8 => Element::I8,
        Dtype::Int16 => Element::I16,
        Dtype::Int32 => Element::I32,
        Dtype::Int64 => Element::I64,
        Dtype::Float16 => Element::F16,
        Dtype::Bfloat16 => Element::Bf16,
        Dtype::Float32 => Element::F32,
        Dtype::Float64 => Element::F64,
        Dtype::Complex64 => Element::C64,
        Dtype::Complex128 => Element::C128,
        _ => Element::U8,
    }
}

/// An element of any type but a complex one, exactly.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    /// An integer or a boolean.
    Integer(i128),
    /// A real number.
    Real(f64),
}

impl Number {
    /// The least value of the type. For a real type it is negative infinity.
    pub fn lowest(dtype: Dtype) -> Self {
        dtype.integers().map_or(Self::Real(f64::NEG_INFINITY), |range| Self::Integer(*range.start()))
    }

    /// The greatest value of the type. For a real type it is infinity.
    pub fn highest(dtype: Dtype) -> Self {
        dtype.integers().map_or(Self::Real(f64::INFINITY), |range| Self::Integer(*range.end()))
    }

    pub fn real(self) -> f64 {
        match self {
            Self::Integer(integer) => integer as f64,
            Self::Real(real) => real,
        }
    }

    pub fn integer(self) -> i128 {
        match self {
            Self::Integer(integer) => integer,
            Self::Real(real) => real as i128,
        }
    }

    /// A real is rounded by `round`, and an integer stays as it is.
    pub fn rounded(self, round: fn(f64) -> f64) -> Self {
        if let Self::Real(real) = self { Self::Real(round(real)) } else { self }
    }

    /// The bytes of this number as an element of `dtype`. An integer type saturates.
    pub fn encode(self, dtype: Dtype) -> Vec<u8> {
        let mut bytes = match (dtype, dtype.integers()) {
            (_, Some(range)) => {
                let mut low = self.integer().clamp(*range.start(), *range.end()).to_le_bytes()[..dtype.size()].to_vec();
                if cfg!(target_endian = "big") {
                    low.reverse();
                }
                low
            }
            (Dtype::Float16, _) => f16::from_f64(self.real()).to_ne_bytes().to_vec(),
            (Dtype::Bfloat16, _) => bf16::from_f64(self.real()).to_ne_bytes().to_vec(),
            (Dtype::Float32 | Dtype::Complex64, _) => (self.real() as f32).to_ne_bytes().to_vec(),
            (Dtype::Float64 | Dtype::Complex128, _) => self.real().to_ne_bytes().to_vec(),
            _ => Vec::new(),
        };
        bytes.resize(dtype.size(), 0);
        bytes
    }

    /// The element that has these bytes, if its type is one that a `Number` holds.
    pub fn decode(dtype: Dtype, bytes: &[u8]) -> Option<Self> {
        macro_rules! read {
            ($variant:ident, $type:ty) => {
                Self::$variant(<$type>::from_ne_bytes(bytes.try_into().ok()?).into())
            };
        }
        Some(match dtype {
            Dtype::Bool => Self::Integer((*bytes.first()? != 0).into()),
            Dtype::Uint8 => read!(Integer, u8),
            Dtype::Uint16 => read!(Integer, u16),
            Dtype::Uint32 => read!(Integer, u32),
            Dtype::Uint64 => read!(Integer, u64),
            Dtype::Int8 => read!(Integer, i8),
            Dtype::Int16 => read!(Integer, i16),
            Dtype::Int32 => read!(Integer, i32),
            Dtype::Int64 => read!(Integer, i64),
            Dtype::Float16 => read!(Real, f16),
            Dtype::Bfloat16 => read!(Real, bf16),
            Dtype::Float32 => read!(Real, f32),
            Dtype::Float64 => read!(Real, f64),
            _ => return None,
        })
    }
}

impl From<f64> for Number {
    fn from(real: f64) -> Self {
        Self::Real(real)
    }
}

impl From<i64> for Number {
    fn from(integer: i64) -> Self {
        Self::Integer(integer.into())
    }
}
