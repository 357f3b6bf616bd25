//! Blocks for `Pow`.
//!
//! Models write squares, cubes, roots and reciprocals as powers, so those exponents have formulas of their own in
//! [`Ordered::power`]. They apply whether or not the exponent is uniform, so that its view changes no result.

use super::block::{
    BlockFn, BlockLoop, Elementwise, Guarded, PartialFn, ScalarFn, scalar_fn, unvectorised, vectorised,
};
use super::functions::SquareFn;
use super::instruction_set::InstructionSet;
use super::number::{Ordered, Real, with_type};
use super::transcendental::{self, double};
use crate::Element;
use std::hint::select_unpredictable as select;
use std::marker::PhantomData;

pub(super) fn block(set: InstructionSet, element: Element) -> BlockFn {
    match element {
        Element::F32 | Element::F64 => with_type!(real element, T => vectorised::<Guarded<RealPower<T>>>(set)),
        _ => with_type!(ordered element, T => unvectorised::<PowFn<T>>()),
    }
}

/// The block for a single exponent.
pub(super) fn block_with_uniform(set: InstructionSet, element: Element) -> Option<BlockFn> {
    match element {
        Element::F32 | Element::F64 => Some(with_type!(real element, T => vectorised::<UniformPower<T>>(set))),
        Element::I32 => Some(vectorised::<UniformIntegerPower<i32>>(set)),
        Element::I64 => Some(vectorised::<UniformIntegerPower<i64>>(set)),
        _ => None,
    }
}

scalar_fn!(PowFn<T: Ordered>(a: T, b: T) -> T = a.power(b));
scalar_fn!(CubeFn<T: Ordered>(a: T) -> T = a.times(a).times(a));

scalar_fn!(RealPower<T: Real>(a: T, b: T) -> T = {
    let (base, exponent): (f64, f64) = (a.magnitude().into(), b.into());
    let size = T::nearest(match size_of::<T>() {
        4 => transcendental::power::<FMA>(base as f32, exponent as f32).into(),
        _ => double::power::<FMA>(base, exponent),
    });
    let size = select(a == T::ZERO, select(b > T::ZERO, T::ZERO, T::HIGHEST), size);
    let (is_whole, half) = (b.rounded_down() == b, b.times(0.5.into()));
    let signed = select(is_whole & (half.rounded_down() != half), size.with_sign_of(a), size);
    select((a < T::ZERO) & !is_whole, f32::NAN.into(), signed)
});

impl<T: Real> PartialFn for RealPower<T> {
    #[inline(always)]
    fn covers<const FMA: bool>(a: T, b: T) -> bool {
        let is = |exponent: f32| b == exponent.into();
        let is_simple = is(-1.0) | is(-0.5) | is(0.0) | is(0.5) | is(1.0) | is(2.0) | is(3.0);
        let is_subnormal = (a != T::ZERO) & (a.magnitude() < T::nearest(f64::MIN_POSITIVE));
        FMA & !is_simple & !is_subnormal & (a.magnitude() < T::HIGHEST) & (b.magnitude() < T::HIGHEST)
    }

    fn general(a: T, b: T) -> T {
        a.power(b)
    }
}

/// The power whose exponent is `HALVES / 2`.
struct FixedPower<T, const HALVES: i8>(PhantomData<T>);

impl<T: Real, const HALVES: i8> ScalarFn for FixedPower<T, HALVES> {
    type A = T;
    type B = ();
    type C = ();
    type Output = T;

    #[inline(always)]
    fn at<const FMA: bool>(a: T, _: (), _: ()) -> T {
        a.power((f32::from(HALVES) / 2.0).into())
    }
}

struct UniformPower<T>(PhantomData<T>);

impl<T: Real> BlockLoop for UniformPower<T> {
    #[inline(always)]
    unsafe fn run<const FMA: bool>(output: *mut u8, arguments: [*const u8; 3], count: usize) {
        match arguments[1].cast::<T>().read().into() {
            -1.0 => Elementwise::<FixedPower<T, -2>>::run::<FMA>(output, arguments, count),
            -0.5 => Elementwise::<FixedPower<T, -1>>::run::<FMA>(output, arguments, count),
            0.5 => Elementwise::<FixedPower<T, 1>>::run::<FMA>(output, arguments, count),
            1.0 => Elementwise::<FixedPower<T, 2>>::run::<FMA>(output, arguments, count),
            2.0 => Elementwise::<FixedPower<T, 4>>::run::<FMA>(output, arguments, count),
            3.0 => Elementwise::<FixedPower<T, 6>>::run::<FMA>(output, arguments, count),
            _ => Guarded::<RealPower<T>, 2>::run::<FMA>(output, arguments, count),
        }
    }
}

struct UniformIntegerPower<T>(PhantomData<T>);

impl<T: Ordered + Into<i64>> BlockLoop for UniformIntegerPower<T> {
    #[inline(always)]
    unsafe fn run<const FMA: bool>(output: *mut u8, arguments: [*const u8; 3], count: usize) {
        match arguments[1].cast::<T>().read().into() {
            2 => Elementwise::<SquareFn<T>>::run::<FMA>(output, arguments, count),
            3 => Elementwise::<CubeFn<T>>::run::<FMA>(output, arguments, count),
            _ => Elementwise::<PowFn<T>, 2, 1>::run::<FMA>(output, arguments, count),
        }
    }
}
