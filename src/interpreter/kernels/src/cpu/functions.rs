//! The block function for each [`Function`] and type.

use super::block::{BlockFn, BlockLoop, Elementwise, ScalarFn, scalar_fn, unvectorised, vectorised};
use super::instruction_set::InstructionSet;
use super::number::{Number, Ordered, Real, with_type};
use super::parallel::Picoseconds;
use super::{cast, transcendental};
use crate::{Element, Function};
use std::marker::PhantomData;

scalar_fn!(IdentityFn<T: Copy>(a: T) -> T = a);
scalar_fn!(NegFn<T: Number>(a: T) -> T = a.negated());
scalar_fn!(AbsFn<T: Ordered>(a: T) -> T = a.magnitude());
scalar_fn!(AddFn<T: Number>(a: T, b: T) -> T = a.plus(b));
scalar_fn!(SubFn<T: Number>(a: T, b: T) -> T = a.minus(b));
scalar_fn!(MulFn<T: Number>(a: T, b: T) -> T = a.times(b));
scalar_fn!(DivFn<T: Number>(a: T, b: T) -> T = a.divided_by(b));
scalar_fn!(RemFn<T: Ordered>(a: T, b: T) -> T = a.remainder(b));
scalar_fn!(PowFn<T: Ordered>(a: T, b: T) -> T = a.power(b));
scalar_fn!(SquareFn<T: Number>(a: T) -> T = a.times(a));
scalar_fn!(CubeFn<T: Number>(a: T) -> T = a.times(a).times(a));
scalar_fn!(MaxFn<T: Ordered>(a: T, b: T) -> T = a.max_or_nan(b));
scalar_fn!(MinFn<T: Ordered>(a: T, b: T) -> T = a.min_or_nan(b));
scalar_fn!(EqualFn<T: Number>(a: T, b: T) -> bool = a == b);
scalar_fn!(LessFn<T: Ordered>(a: T, b: T) -> bool = a < b);
scalar_fn!(LessOrEqualFn<T: Ordered>(a: T, b: T) -> bool = a <= b);
scalar_fn!(NotFn(a: u8) -> bool = a == 0);
scalar_fn!(AndFn(a: u8, b: u8) -> bool = (a != 0) & (b != 0));
scalar_fn!(OrFn(a: u8, b: u8) -> bool = (a | b) != 0);
scalar_fn!(WhereFn<T: Copy>(a: u8, b: T, c: T) -> T = if a != 0 { b } else { c });
scalar_fn!(RandomFn(seed: u64, position: u64) -> f32 = {
    let state = seed.wrapping_add(position.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let mixed = (state ^ (state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    // SplitMix64's last step leaves the top 31 bits as they are.
    (mixed >> 40) as i32 as f32 / 16_777_216.0
});

/// The block function for `function`, whose last argument has the type `from` and whose result has the type `to`.
pub(super) fn block(set: InstructionSet, function: Function, from: Element, to: Element) -> BlockFn {
    macro_rules! each {
        ($family:ident $scalar_fn:ident) => {
            with_type!($family from, T => vectorised::<Elementwise<$scalar_fn<T>>>(set))
        };
    }
    macro_rules! arithmetic {
        ($scalar_fn:ident) => {
            match from {
                Element::C64 => unvectorised::<$scalar_fn<num_complex::Complex32>>(),
                Element::C128 => unvectorised::<$scalar_fn<num_complex::Complex64>>(),
                _ => each!(ordered $scalar_fn),
            }
        };
    }
    macro_rules! real {
        (vector $method:ident) => {
            with_type!(real from, T => {
                scalar_fn!(Method(a: T) -> T = a.$method());
                vectorised::<Elementwise<Method>>(set)
            })
        };
        (unvectorised $method:ident) => {
            with_type!(real from, T => {
                scalar_fn!(Method(a: T) -> T = a.$method());
                unvectorised::<Method>()
            })
        };
        ($single:ident, $double:path) => {{
            scalar_fn!(Single(a: f32) -> f32 = transcendental::$single::<FMA>(a));
            scalar_fn!(Double(a: f64) -> f64 = $double(a));
            with_type!(real from, T => match size_of::<T>() {
                4 => vectorised::<Elementwise<Single>>(set),
                _ => unvectorised::<Double>(),
            })
        }};
    }
    match function {
        Function::Cast => cast::block(set, from, to),
        Function::Neg => arithmetic!(NegFn),
        Function::Abs => each!(ordered AbsFn),
        Function::Floor => real!(vector floor),
        Function::Ceil => real!(vector ceil),
        Function::Round => real!(vector round_ties_even),
        Function::Sqrt => real!(vector sqrt),
        Function::Exp => real!(exp, f64::exp),
        Function::Log => real!(log, f64::ln),
        Function::Log1p => real!(unvectorised ln_1p),
        Function::Sin => real!(unvectorised sin),
        Function::Cos => real!(unvectorised cos),
        Function::Tanh => real!(tanh, f64::tanh),
        Function::Erf => real!(erf, libm::erf),
        Function::Not => vectorised::<Elementwise<NotFn>>(set),
        Function::Add => arithmetic!(AddFn),
        Function::Sub => arithmetic!(SubFn),
        Function::Mul => arithmetic!(MulFn),
        Function::Div if is_real(from) => each!(real DivFn),
        Function::Div => with_type!(number from, T => unvectorised::<DivFn<T>>()),
        Function::Rem => with_type!(ordered from, T => unvectorised::<RemFn<T>>()),
        Function::Pow => with_type!(ordered from, T => unvectorised::<PowFn<T>>()),
        Function::Max => each!(ordered MaxFn),
        Function::Min => each!(ordered MinFn),
        Function::Equal => arithmetic!(EqualFn),
        Function::Less => each!(ordered LessFn),
        Function::LessOrEqual => each!(ordered LessOrEqualFn),
        Function::And => vectorised::<Elementwise<AndFn>>(set),
        Function::Or => vectorised::<Elementwise<OrFn>>(set),
        Function::Random => vectorised::<Elementwise<RandomFn>>(set),
        Function::Where => with_type!(bits from.size(), T => vectorised::<Elementwise<WhereFn<T>>>(set)),
    }
}

/// A [`block`] that broadcasts a single element for each argument whose bit is set in `uniform`. Only the most common
/// cases have one.
pub(super) fn block_with_uniform(
    set: InstructionSet,
    function: Function,
    from: Element,
    uniform: u8,
) -> Option<BlockFn> {
    fn either<F: ScalarFn>(set: InstructionSet, uniform: u8) -> BlockFn {
        if uniform == 1 { vectorised::<Elementwise<F, 1>>(set) } else { vectorised::<Elementwise<F, 2>>(set) }
    }
    Some(match (function, from, uniform) {
        (Function::Add, Element::F32, 1 | 2) => either::<AddFn<f32>>(set, uniform),
        (Function::Sub, Element::F32, 1 | 2) => either::<SubFn<f32>>(set, uniform),
        (Function::Mul, Element::F32, 1 | 2) => either::<MulFn<f32>>(set, uniform),
        (Function::Div, Element::F32, 1 | 2) => either::<DivFn<f32>>(set, uniform),
        (Function::Max, Element::F32, 1 | 2) => either::<MaxFn<f32>>(set, uniform),
        (Function::Min, Element::F32, 1 | 2) => either::<MinFn<f32>>(set, uniform),
        (Function::Equal, Element::F32, 1 | 2) => either::<EqualFn<f32>>(set, uniform),
        (Function::Less, Element::F32, 1 | 2) => either::<LessFn<f32>>(set, uniform),
        (Function::LessOrEqual, Element::F32, 1 | 2) => either::<LessOrEqualFn<f32>>(set, uniform),
        (Function::Pow, Element::F32, 2) => vectorised::<UniformPower<f32>>(set),
        (Function::Pow, Element::F64, 2) => vectorised::<UniformPower<f64>>(set),
        (Function::Where, Element::F32, 2) => vectorised::<Elementwise<WhereFn<u32>, 2>>(set),
        (Function::Where, Element::F32, 4) => vectorised::<Elementwise<WhereFn<u32>, 4>>(set),
        _ => return None,
    })
}

/// The block function that broadcasts a single element.
pub(super) fn fill(set: InstructionSet, element: Element) -> BlockFn {
    with_type!(bits element.size(), T => vectorised::<Elementwise<IdentityFn<T>, 1>>(set))
}

/// How long a [`block`] takes for each element.
pub(super) fn time(function: Function, from: Element) -> Picoseconds {
    use Function::*;
    match function {
        Exp | Log | Tanh | Erf if from == Element::F32 => 600,
        Exp | Log | Tanh | Erf | Log1p | Sin | Cos | Rem | Pow => 6000,
        Div if !is_real(from) => 3000,
        Random => 1000,
        Div | Sqrt | Cast => 40 * from.size(),
        _ => 12 * from.size(),
    }
}

fn is_real(element: Element) -> bool {
    matches!(element, Element::F32 | Element::F64)
}

/// `Pow` with a scalar exponent. It has fast paths for 2 and 3, because models write the squares of a variance and the
/// cubes of a GELU as powers.
struct UniformPower<T>(PhantomData<T>);

impl<T: Real> BlockLoop for UniformPower<T> {
    #[inline(always)]
    unsafe fn run<const FMA: bool>(output: *mut u8, arguments: [*const u8; 3], count: usize) {
        match arguments[1].cast::<T>().read().into() {
            2.0 => Elementwise::<SquareFn<T>>::run::<FMA>(output, arguments, count),
            3.0 => Elementwise::<CubeFn<T>>::run::<FMA>(output, arguments, count),
            _ => Elementwise::<PowFn<T>, 2, 1>::run::<FMA>(output, arguments, count),
        }
    }
}
