//! Quotients of integers, and remainders, by floating-point division, which has vector instructions.

use super::block::{BlockFn, Elementwise, Guarded, PartialFn, scalar_fn, unvectorised, vectorised};
use super::instruction_set::InstructionSet;
use super::number::{Number, Ordered, Real, with_type};
use crate::Element;
use std::hint::select_unpredictable as select;

scalar_fn!(DivFn<T: Number>(a: T, b: T) -> T = a.divided_by(b));
scalar_fn!(RemFn<T: Ordered>(a: T, b: T) -> T = a.remainder(b));

pub(super) fn quotient(set: InstructionSet, element: Element) -> BlockFn {
    match element {
        Element::F32 | Element::F64 => with_type!(real element, T => vectorised::<Elementwise<DivFn<T>>>(set)),
        Element::I32 => vectorised::<Elementwise<Quotient32>>(set),
        Element::I64 => vectorised::<Guarded<Quotient64>>(set),
        _ => with_type!(number element, T => unvectorised::<DivFn<T>>()),
    }
}

pub(super) fn remainder(set: InstructionSet, element: Element) -> BlockFn {
    match element {
        Element::F32 | Element::F64 => with_type!(real element, T => vectorised::<Guarded<RealRemainder<T>>>(set)),
        Element::I32 => vectorised::<Elementwise<Remainder32>>(set),
        Element::I64 => vectorised::<Guarded<Remainder64>>(set),
        _ => with_type!(ordered element, T => unvectorised::<RemFn<T>>()),
    }
}

// An `f64` has enough digits that rounding never carries a quotient of two `i32`s up to the next integer.
scalar_fn!(Quotient32(a: i32, b: i32) -> i32 = {
    let is_trivial = (b == 0) | (b == -1);
    // SAFETY: the divisor is neither 0 nor -1, so the quotient is finite and within the range of an `i32`.
    let quotient = unsafe { (f64::from(a) / f64::from(select(is_trivial, 1, b))).to_int_unchecked() };
    select(is_trivial, a.wrapping_neg() & b, quotient)
});
scalar_fn!(Remainder32(a: i32, b: i32) -> i32 =
    select(b == 0, 0, a.wrapping_sub(Quotient32::at::<FMA>(a, b, ()).wrapping_mul(b))));

macro_rules! for_small_values {
    ($name:ident, $narrow:ident, $general:ident) => {
        scalar_fn!($name(a: i64, b: i64) -> i64 = $narrow::at::<FMA>(a as i32, b as i32, ()).into());

        impl PartialFn for $name {
            #[inline(always)]
            fn covers<const FMA: bool>(a: i64, b: i64) -> bool {
                let limit = 1 << 31;
                (-limit < a) & (a < limit) & (-limit < b) & (b < limit)
            }

            fn general(a: i64, b: i64) -> i64 {
                a.$general(b)
            }
        }
    };
}
for_small_values!(Quotient64, Quotient32, divided_by);
for_small_values!(Remainder64, Remainder32, remainder);

// The rounded quotient is right or one too large, and either way the FMA is exact.
scalar_fn!(RealRemainder<T: Real>(a: T, b: T) -> T = {
    let (size, divisor) = (a.magnitude(), b.magnitude());
    let rest = (size / divisor).rounded_down().fused_mul_add(-divisor, size);
    select(rest < T::ZERO, rest.plus(divisor), rest).with_sign_of(a)
});

impl<T: Real> PartialFn for RealRemainder<T> {
    #[inline(always)]
    fn covers<const FMA: bool>(a: T, b: T) -> bool {
        FMA & (a.magnitude() < b.magnitude().times(4_194_304.0.into())) & (b.magnitude() < T::HIGHEST)
    }

    fn general(a: T, b: T) -> T {
        a.remainder(b)
    }
}
