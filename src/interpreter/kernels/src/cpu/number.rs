//! The arithmetic of each type.

use super::half_float::Stored;
use num_complex::Complex;
use std::hint::select_unpredictable as select;
use std::ops::{Div, Neg};

/// Integers, reals and complex numbers.
pub(super) trait Number: Copy + PartialEq + Send + Sync + 'static {
    const ZERO: Self;
    const ONE: Self;
    /// Adding this changes nothing, not even the sign of a zero. For reals it is `-0.0`.
    const ADDITIVE_IDENTITY: Self;
    const IS_INTEGER: bool = false;

    fn negated(self) -> Self;
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn divided_by(self, other: Self) -> Self;
}

/// Integers and reals.
pub(super) trait Ordered: Number + PartialOrd {
    const LOWEST: Self;
    const HIGHEST: Self;

    fn magnitude(self) -> Self;
    fn remainder(self, other: Self) -> Self;
    fn power(self, exponent: Self) -> Self;

    #[inline(always)]
    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }

    /// `result`, or NaN if this is NaN.
    #[inline(always)]
    fn keeping_nan(self, result: Self) -> Self {
        result
    }

    #[inline(always)]
    fn max_or_nan(self, other: Self) -> Self {
        self.keeping_nan(if self > other { self } else { other })
    }

    #[inline(always)]
    fn min_or_nan(self, other: Self) -> Self {
        self.keeping_nan(if self < other { self } else { other })
    }
}

/// `f32` and `f64`.
pub(super) trait Real:
    Ordered + Stored<Value = Self> + Neg<Output = Self> + Div<Output = Self> + From<f32> + Into<f64>
{
    fn nearest(value: f64) -> Self;
    fn rounded_down(self) -> Self;
    fn with_sign_of(self, other: Self) -> Self;
    /// `self * factor + term`, rounded once. It is slow where that is not an instruction.
    fn fused_mul_add(self, factor: Self, term: Self) -> Self;
}

macro_rules! integer {
    ($($t:ty),+) => {$(
        impl Number for $t {
            const ZERO: Self = 0;
            const ONE: Self = 1;
            const ADDITIVE_IDENTITY: Self = 0;
            const IS_INTEGER: bool = true;

            #[inline]
            fn negated(self) -> Self {
                self.wrapping_neg()
            }
            #[inline]
            fn plus(self, other: Self) -> Self {
                self.wrapping_add(other)
            }
            #[inline]
            fn minus(self, other: Self) -> Self {
                self.wrapping_sub(other)
            }
            #[inline]
            fn times(self, other: Self) -> Self {
                self.wrapping_mul(other)
            }
            #[inline]
            fn divided_by(self, other: Self) -> Self {
                if other == 0 { 0 } else { self.wrapping_div(other) }
            }
        }

        impl Ordered for $t {
            const LOWEST: Self = Self::MIN;
            const HIGHEST: Self = Self::MAX;

            #[inline]
            fn magnitude(self) -> Self {
                if self < Self::ZERO { self.wrapping_neg() } else { self }
            }
            fn remainder(self, other: Self) -> Self {
                if other == 0 { 0 } else { self.wrapping_rem(other) }
            }
            fn power(self, exponent: Self) -> Self {
                if exponent < Self::ZERO && self.magnitude() != 1 {
                    return 0;
                }
                // The bits of a negative exponent have its parity, which is all that 1 and -1 depend on.
                let (mut result, mut square, mut bits) = (Self::ONE, self, exponent as u64);
                while bits != 0 {
                    if bits & 1 != 0 {
                        result = result.wrapping_mul(square);
                    }
                    square = square.wrapping_mul(square);
                    bits >>= 1;
                }
                result
            }
        }
    )+};
}
integer!(i8, u8, i16, u16, i32, u32, i64, u64);

macro_rules! ring_operations {
    () => {
        #[inline]
        fn negated(self) -> Self {
            -self
        }
        #[inline]
        fn plus(self, other: Self) -> Self {
            self + other
        }
        #[inline]
        fn minus(self, other: Self) -> Self {
            self - other
        }
        #[inline]
        fn times(self, other: Self) -> Self {
            self * other
        }
    };
}

macro_rules! real {
    ($($t:ty),+) => {$(
        impl Number for $t {
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;
            const ADDITIVE_IDENTITY: Self = -0.0;

            ring_operations!();
            #[inline]
            fn divided_by(self, other: Self) -> Self {
                self / other
            }
        }

        impl Ordered for $t {
            const LOWEST: Self = Self::NEG_INFINITY;
            const HIGHEST: Self = Self::INFINITY;

            #[inline]
            fn magnitude(self) -> Self {
                self.abs()
            }
            fn remainder(self, other: Self) -> Self {
                self % other
            }
            #[inline(always)]
            fn keeping_nan(self, result: Self) -> Self {
                select(self.is_nan(), Self::NAN, result)
            }
            #[inline(always)]
            fn power(self, exponent: Self) -> Self {
                let root = || if self == Self::NEG_INFINITY { Self::INFINITY } else { self.sqrt().abs() };
                match exponent {
                    -1.0 => 1.0 / self,
                    -0.5 => 1.0 / root(),
                    0.5 => root(),
                    1.0 => self,
                    2.0 => self * self,
                    3.0 => self * self * self,
                    _ => self.powf(exponent),
                }
            }
        }

        impl Real for $t {
            #[inline]
            fn nearest(value: f64) -> Self {
                value as Self
            }
            #[inline(always)]
            fn rounded_down(self) -> Self {
                self.floor()
            }
            #[inline(always)]
            fn with_sign_of(self, other: Self) -> Self {
                self.copysign(other)
            }
            #[inline(always)]
            fn fused_mul_add(self, factor: Self, term: Self) -> Self {
                self.mul_add(factor, term)
            }
        }

        impl Number for Complex<$t> {
            const ZERO: Self = Self::new(0.0, 0.0);
            const ONE: Self = Self::new(1.0, 0.0);
            const ADDITIVE_IDENTITY: Self = Self::new(-0.0, -0.0);

            ring_operations!();
            /// Smith's method, since the square of the divisor's length overflows long before the quotient does.
            #[inline]
            fn divided_by(self, other: Self) -> Self {
                if other == <Self as Number>::ZERO {
                    Self::new(self.re / other.re.abs(), self.im / other.re.abs())
                } else if other.re.abs() >= other.im.abs() {
                    let ratio = other.im / other.re;
                    Self::new(self.re + self.im * ratio, self.im - self.re * ratio) / (other.re + other.im * ratio)
                } else {
                    let ratio = other.re / other.im;
                    Self::new(self.re * ratio + self.im, self.im * ratio - self.re) / (other.re * ratio + other.im)
                }
            }
        }
    )+};
}
real!(f32, f64);

/// Type dispatch: `with_type!(real element, T => body)` evaluates `body` with `T` as the Rust type of `element`. The
/// first word says which types are allowed.
macro_rules! with_type {
    (real $element:expr, $t:ident => $body:expr) => {
        with_type!(@ $element, $t, $body, F32 f32, F64 f64)
    };
    (ordered $element:expr, $t:ident => $body:expr) => {
        with_type!(@ $element, $t, $body, I32 i32, U32 u32, I64 i64, U64 u64, F32 f32, F64 f64)
    };
    (number $element:expr, $t:ident => $body:expr) => {
        with_type!(@ $element, $t, $body, I32 i32, U32 u32, I64 i64, U64 u64, F32 f32, F64 f64,
            C64 num_complex::Complex32, C128 num_complex::Complex64)
    };
    // Reals, and integers of every width.
    (any_ordered $element:expr, $t:ident => $body:expr) => {
        with_type!(@ $element, $t, $body, I8 i8, U8 u8, I16 i16, U16 u16, I32 i32, U32 u32, I64 i64, U64 u64,
            F32 f32, F64 f64)
    };
    // For work in which an integer's sign makes no difference.
    (wrapping $element:expr, $t:ident => $body:expr) => {
        with_type!(@ $element, $t, $body, I8 u8, U8 u8, I16 u16, U16 u16, I32 u32, U32 u32, I64 u64, U64 u64,
            F32 f32, F64 f64)
    };
    (half $element:expr, $t:ident => $body:expr) => {
        with_type!(@ $element, $t, $body, F16 half::f16, Bf16 half::bf16)
    };
    // The unsigned integer of a size in bytes, for work that only moves elements.
    (bits $size:expr, $t:ident => $body:expr) => {
        match $size {
            1 => { type $t = u8; $body }
            2 => { type $t = u16; $body }
            4 => { type $t = u32; $body }
            8 => { type $t = u64; $body }
            _ => { type $t = u128; $body }
        }
    };
    (@ $element:expr, $t:ident, $body:expr, $($name:ident $type:ty),+) => {
        match $element {
            $($crate::Element::$name => { type $t = $type; $body })+
            #[allow(unreachable_patterns)]
            other => panic!("a kernel applies a function to {other:?}, which it is not defined for"),
        }
    };
}
pub(super) use with_type;
