//! Blocks that convert between types.

use super::block::{BlockFn, Elementwise, Guarded, PartialFn, scalar_fn, unvectorised, vectorised};
use super::functions::IdentityFn;
use super::half_float::{Stored, Widened};
use super::instruction_set::InstructionSet;
use super::number::with_type;
use crate::Element;
use half::{bf16, f16};
use num_complex::Complex;
use std::hint::select_unpredictable as select;

/// Whether [`block`] can cast between these types in one step. Any other cast first widens the source, which is exact.
pub(super) fn is_direct(from: Element, to: Element) -> bool {
    use Element::*;
    from == from.widened()
        || to == from.widened()
        || matches!((from, to), (Bool | U8 | I8, Bool | U8 | I8 | F32) | (I16, F32))
}

pub(super) fn block(set: InstructionSet, from: Element, to: Element) -> BlockFn {
    use Element::*;
    fn vector<A: Convert, B: Convert>(set: InstructionSet) -> BlockFn {
        vectorised::<Elementwise<Cast<A, B>>>(set)
    }
    match (from, to) {
        (U8 | I8, U8 | I8) => vector::<u8, u8>(set),
        (Bool | U8 | I8, Bool | U8 | I8) => vector::<BoolByte, BoolByte>(set),
        (Bool, I32) => vector::<BoolByte, i32>(set),
        (Bool, F32) => vector::<BoolByte, f32>(set),
        (U8, I32) => vector::<u8, i32>(set),
        (U8, F32) => vector::<u8, f32>(set),
        (U16, I32) => vector::<u16, i32>(set),
        (I8, I32) => vector::<i8, i32>(set),
        (I16, I32) => vector::<i16, i32>(set),
        (I8, F32) => vector::<i8, f32>(set),
        (I16, F32) => vector::<i16, f32>(set),
        (F16 | Bf16, F32) => with_type!(half from, A => vectorised::<Widened<IdentityFn<f32>, A, (), f32>>(set)),
        (F32, F16 | Bf16) => with_type!(half to, B => vectorised::<Widened<IdentityFn<f32>, f32, (), B>>(set)),
        (F64, F16 | Bf16) => with_type!(half to, B => vectorised::<Widened<RoundedToOdd, f64, (), B>>(set)),
        (I32, F16 | Bf16) => with_type!(half to, B => vectorised::<Guarded<SmallCast<i32, B>>>(set)),
        (I32 | I64, Bool | U8 | I8 | U16 | I16 | U32 | I32 | U64 | I64) => {
            with_type!(@ from, A, with_type!(@ to, B, vector::<A, B>(set),
                Bool BoolByte, U8 u8, I8 u8, U16 u16, I16 u16, U32 u32, I32 u32, U64 u64, I64 u64), I32 i32, I64 i64)
        }
        (I32, F32 | F64) => with_type!(real to, B => vector::<i32, B>(set)),
        (I64, F16 | Bf16 | F32 | F64) => with_type!(@ to, B, vectorised::<Guarded<SmallCast<i64, B>>>(set),
            F16 f16, Bf16 bf16, F32 f32, F64 f64),
        (F32 | F64, I64) => with_type!(real from, A => vectorised::<Guarded<SmallCast<A, i64>>>(set)),
        (F32 | F64, Bool | U8 | I8 | U16 | I16 | I32 | F32 | F64) => with_type!(real from, A => {
            with_type!(@ to, B, vector::<A, B>(set),
                Bool BoolByte, U8 u8, I8 i8, U16 u16, I16 i16, I32 i32, F32 f32, F64 f64)
        }),
        _ => with_type!(number from, A => with_type!(@ to, B, unvectorised::<Cast<A, B>>(),
            Bool BoolByte, U8 u8, U16 u16, U32 u32, U64 u64, I8 i8, I16 i16, I32 i32, I64 i64,
            F16 f16, Bf16 bf16, F32 f32, F64 f64, C64 Complex<f32>, C128 Complex<f64>)),
    }
}

#[inline(always)]
pub(super) fn converted<A: Convert, B: Convert>(value: A) -> B {
    B::from_exact(value.exact())
}

scalar_fn!(Cast<A: Convert, B: Convert>(a: A) -> B = converted(a));
scalar_fn!(RoundedToOdd(a: f64) -> f32 = rounded_to_odd(a.exact()));

// A cast by way of an `i32`, for which every instruction set has vector conversions.
scalar_fn!(SmallCast<A: Convert, B: Convert>(a: A) -> B = match size_of::<B>() {
    2 => converted(converted::<A, i32>(a) as f32),
    _ => converted(converted::<A, i32>(a)),
});

impl<A: Convert, B: Convert> PartialFn for SmallCast<A, B> {
    #[inline(always)]
    fn covers<const FMA: bool>(a: A, _: ()) -> bool {
        // On the way to a 16-bit real, the `f32` must be exact.
        let limit: i64 = if size_of::<B>() == 2 { 1 << 24 } else { 1 << 31 };
        match a.exact() {
            Exact::Signed(value) => (-limit < value) & (value < limit),
            Exact::Unsigned(value) => value < limit as u64,
            Exact::Single(value, _) => value.abs() < limit as f32,
            Exact::Double(value, _) => value.abs() < limit as f64,
        }
    }

    fn general(a: A, _: ()) -> B {
        converted(a)
    }
}

/// A value of any type, with nothing lost. The variant is known where a cast is compiled, so it costs nothing.
#[derive(Clone, Copy)]
pub(super) enum Exact {
    Signed(i64),
    Unsigned(u64),
    Single(f32, f32),
    Double(f64, f64),
}

pub(super) trait Convert: Copy {
    fn exact(self) -> Exact;
    fn from_exact(value: Exact) -> Self;
}

/// Converts a real to `Self`, an integer whose range is within that of an `i32`.
macro_rules! saturated {
    ($value:ident, $real:ty) => {{
        let (low, high) = (Self::MIN as $real, Self::MAX as $real);
        let within = select($value < high, select($value > low, $value, low), 0.0);
        // SAFETY: it is not NaN, and is at least `low` and below `high`.
        let whole: i32 = unsafe { within.to_int_unchecked() };
        select($value >= high, Self::MAX as i32, whole) as Self
    }};
}

macro_rules! convert {
    ($t:ty, |$own:ident| $exact:expr, |$value:ident| $from_exact:expr) => {
        impl Convert for $t {
            #[inline(always)]
            fn exact(self) -> Exact {
                let $own = self;
                $exact
            }

            #[inline(always)]
            fn from_exact($value: Exact) -> Self {
                $from_exact
            }
        }
    };
    // `as` would saturate too, but one element at a time.
    (saturating $($t:ty),+: |$own:ident| $exact:expr) => {$(
        convert!($t, |$own| $exact, |value| match value {
            Exact::Signed(value) => value as Self,
            Exact::Unsigned(value) => value as Self,
            Exact::Single(value, _) => saturated!(value, f32),
            Exact::Double(value, _) => saturated!(value, f64),
        });
    )+};
    // Rust's `as` rounds, wraps and saturates just as a cast must.
    ($($t:ty),+: |$own:ident| $exact:expr) => {$(
        convert!($t, |$own| $exact, |value| match value {
            Exact::Signed(value) => value as Self,
            Exact::Unsigned(value) => value as Self,
            Exact::Single(value, _) => value as Self,
            Exact::Double(value, _) => value as Self,
        });
    )+};
}

/// A `Bool`, which unlike a `bool` may be any byte.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct BoolByte(u8);

convert!(saturating i8, i16, i32: |own| Exact::Signed(own.into()));
convert!(saturating u8, u16: |own| Exact::Unsigned(own.into()));
convert!(i64: |own| Exact::Signed(own));
convert!(u32, u64: |own| Exact::Unsigned(own as u64));
convert!(f32: |own| Exact::Single(own, 0.0));
convert!(f64: |own| Exact::Double(own, 0.0));
convert!(f16, |own| Exact::Single(own.widen(), 0.0), |value| Self::narrow(rounded_to_odd(value)));
convert!(bf16, |own| Exact::Single(own.widen(), 0.0), |value| Self::narrow(rounded_to_odd(value)));
convert!(Complex<f32>, |own| Exact::Single(own.re, own.im), |value| complex(value));
convert!(Complex<f64>, |own| Exact::Double(own.re, own.im), |value| complex(value));
convert!(BoolByte, |own| Exact::Signed((own.0 != 0).into()), |value| Self(u8::from(match value {
    Exact::Signed(value) => value != 0,
    Exact::Unsigned(value) => value != 0,
    Exact::Single(re, im) => re != 0.0 || im != 0.0,
    Exact::Double(re, im) => re != 0.0 || im != 0.0,
})));

#[inline(always)]
fn complex<T: Convert>(value: Exact) -> Complex<T> {
    let imaginary = match value {
        Exact::Single(_, im) => Exact::Single(im, 0.0),
        Exact::Double(_, im) => Exact::Double(im, 0.0),
        Exact::Signed(_) | Exact::Unsigned(_) => Exact::Signed(0),
    };
    Complex::new(T::from_exact(value), T::from_exact(imaginary))
}

/// Rounds to odd: truncates to an `f32`, and sets its last bit if anything was lost. This avoids double rounding.
/// Rounding the result to a 16-bit type gives what rounding the original would, whereas the nearest `f32` might have
/// landed on a tie.
#[inline(always)]
fn rounded_to_odd(value: Exact) -> f32 {
    let whole = |magnitude: u64| {
        let lost = 40_u32.saturating_sub(magnitude.leading_zeros());
        (((magnitude >> lost) | u64::from(magnitude.trailing_zeros() < lost)) << lost) as f32
    };
    match value {
        Exact::Signed(value) => whole(value.unsigned_abs()).copysign(value as f32),
        Exact::Unsigned(value) => whole(value),
        Exact::Single(value, _) => value,
        Exact::Double(value, _) => {
            let nearest = value as f32;
            let cut = nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs());
            f32::from_bits(cut | u32::from(f64::from(nearest) != value))
        }
    }
}
