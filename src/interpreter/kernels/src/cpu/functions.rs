//! The block for each [`Function`] and type.

use super::block::{Block, Body, Each, Formula, formula, serial, vectorised};
use super::instruction_set::InstructionSet;
use super::number::{Number, Ordered, Real, with_type};
use super::team::Picoseconds;
use super::{cast, transcendental};
use crate::{Element, Function};
use std::marker::PhantomData;

formula!(Same<T: Copy>(a: T) -> T = a);
formula!(Negated<T: Number>(a: T) -> T = a.negated());
formula!(Magnitude<T: Ordered>(a: T) -> T = a.magnitude());
formula!(Plus<T: Number>(a: T, b: T) -> T = a.plus(b));
formula!(Minus<T: Number>(a: T, b: T) -> T = a.minus(b));
formula!(Times<T: Number>(a: T, b: T) -> T = a.times(b));
formula!(Over<T: Number>(a: T, b: T) -> T = a.over(b));
formula!(Remainder<T: Ordered>(a: T, b: T) -> T = a.remainder(b));
formula!(Power<T: Ordered>(a: T, b: T) -> T = a.power(b));
formula!(Square<T: Number>(a: T) -> T = a.times(a));
formula!(Cube<T: Number>(a: T) -> T = a.times(a).times(a));
formula!(Greater<T: Ordered>(a: T, b: T) -> T = a.greater(b));
formula!(Lesser<T: Ordered>(a: T, b: T) -> T = a.lesser(b));
formula!(IsEqual<T: Number>(a: T, b: T) -> bool = a == b);
formula!(IsLess<T: Ordered>(a: T, b: T) -> bool = a < b);
formula!(IsAtMost<T: Ordered>(a: T, b: T) -> bool = a <= b);
formula!(IsFalse(a: u8) -> bool = a == 0);
formula!(Both(a: u8, b: u8) -> bool = (a != 0) & (b != 0));
formula!(Either(a: u8, b: u8) -> bool = (a | b) != 0);
formula!(Choice<T: Copy>(a: u8, b: T, c: T) -> T = if a != 0 { b } else { c });
formula!(Uniform(seed: u64, position: u64) -> f32 = {
    let state = seed.wrapping_add(position.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let mixed = (state ^ (state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    // SplitMix64's last step leaves the top 31 bits as they are.
    (mixed >> 40) as i32 as f32 / 16_777_216.0
});

/// The block of a function whose last argument is `from`, and whose result is `to`.
pub(super) fn block(set: InstructionSet, function: Function, from: Element, to: Element) -> Block {
    macro_rules! each {
        ($family:ident $formula:ident) => {
            with_type!($family from, T => vectorised::<Each<$formula<T>>>(set))
        };
    }
    macro_rules! arithmetic {
        ($formula:ident) => {
            match from {
                Element::C64 => serial::<$formula<num_complex::Complex32>>(),
                Element::C128 => serial::<$formula<num_complex::Complex64>>(),
                _ => each!(ordered $formula),
            }
        };
    }
    macro_rules! real {
        (vector $method:ident) => {
            with_type!(real from, T => {
                formula!(Method(a: T) -> T = a.$method());
                vectorised::<Each<Method>>(set)
            })
        };
        (serial $method:ident) => {
            with_type!(real from, T => {
                formula!(Method(a: T) -> T = a.$method());
                serial::<Method>()
            })
        };
        ($single:ident, $double:path) => {{
            formula!(Single(a: f32) -> f32 = transcendental::$single::<FMA>(a));
            formula!(Double(a: f64) -> f64 = $double(a));
            with_type!(real from, T => match size_of::<T>() {
                4 => vectorised::<Each<Single>>(set),
                _ => serial::<Double>(),
            })
        }};
    }
    match function {
        Function::Cast => cast::block(set, from, to),
        Function::Neg => arithmetic!(Negated),
        Function::Abs => each!(ordered Magnitude),
        Function::Floor => real!(vector floor),
        Function::Ceil => real!(vector ceil),
        Function::Round => real!(vector round_ties_even),
        Function::Sqrt => real!(vector sqrt),
        Function::Exp => real!(exp, f64::exp),
        Function::Log => real!(log, f64::ln),
        Function::Log1p => real!(serial ln_1p),
        Function::Sin => real!(serial sin),
        Function::Cos => real!(serial cos),
        Function::Tanh => real!(tanh, f64::tanh),
        Function::Erf => real!(erf, libm::erf),
        Function::Not => vectorised::<Each<IsFalse>>(set),
        Function::Add => arithmetic!(Plus),
        Function::Sub => arithmetic!(Minus),
        Function::Mul => arithmetic!(Times),
        Function::Div if is_real(from) => each!(real Over),
        Function::Div => with_type!(number from, T => serial::<Over<T>>()),
        Function::Rem => with_type!(ordered from, T => serial::<Remainder<T>>()),
        Function::Pow => with_type!(ordered from, T => serial::<Power<T>>()),
        Function::Max => each!(ordered Greater),
        Function::Min => each!(ordered Lesser),
        Function::Equal => arithmetic!(IsEqual),
        Function::Less => each!(ordered IsLess),
        Function::LessOrEqual => each!(ordered IsAtMost),
        Function::And => vectorised::<Each<Both>>(set),
        Function::Or => vectorised::<Each<Either>>(set),
        Function::Random => vectorised::<Each<Uniform>>(set),
        Function::Where => with_type!(bits from.size(), T => vectorised::<Each<Choice<T>>>(set)),
    }
}

/// A [`block`] that takes a single element for each argument whose bit is set in `uniform`. Only hot ones exist.
pub(super) fn block_with_uniform(set: InstructionSet, function: Function, from: Element, uniform: u8) -> Option<Block> {
    fn either<F: Formula>(set: InstructionSet, uniform: u8) -> Block {
        if uniform == 1 { vectorised::<Each<F, 1>>(set) } else { vectorised::<Each<F, 2>>(set) }
    }
    Some(match (function, from, uniform) {
        (Function::Add, Element::F32, 1 | 2) => either::<Plus<f32>>(set, uniform),
        (Function::Sub, Element::F32, 1 | 2) => either::<Minus<f32>>(set, uniform),
        (Function::Mul, Element::F32, 1 | 2) => either::<Times<f32>>(set, uniform),
        (Function::Div, Element::F32, 1 | 2) => either::<Over<f32>>(set, uniform),
        (Function::Max, Element::F32, 1 | 2) => either::<Greater<f32>>(set, uniform),
        (Function::Min, Element::F32, 1 | 2) => either::<Lesser<f32>>(set, uniform),
        (Function::Equal, Element::F32, 1 | 2) => either::<IsEqual<f32>>(set, uniform),
        (Function::Less, Element::F32, 1 | 2) => either::<IsLess<f32>>(set, uniform),
        (Function::LessOrEqual, Element::F32, 1 | 2) => either::<IsAtMost<f32>>(set, uniform),
        (Function::Pow, Element::F32, 2) => vectorised::<UniformPower<f32>>(set),
        (Function::Pow, Element::F64, 2) => vectorised::<UniformPower<f64>>(set),
        (Function::Where, Element::F32, 2) => vectorised::<Each<Choice<u32>, 2>>(set),
        (Function::Where, Element::F32, 4) => vectorised::<Each<Choice<u32>, 4>>(set),
        _ => return None,
    })
}

/// The block that repeats a single element.
pub(super) fn fill(set: InstructionSet, element: Element) -> Block {
    with_type!(bits element.size(), T => vectorised::<Each<Same<T>, 1>>(set))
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

/// Models write the squares of a variance and the cubes of a GELU as powers.
struct UniformPower<T>(PhantomData<T>);

impl<T: Real> Body for UniformPower<T> {
    #[inline(always)]
    unsafe fn run<const FMA: bool>(output: *mut u8, arguments: [*const u8; 3], count: usize) {
        match arguments[1].cast::<T>().read().into() {
            2.0 => Each::<Square<T>>::run::<FMA>(output, arguments, count),
            3.0 => Each::<Cube<T>>::run::<FMA>(output, arguments, count),
            _ => Each::<Power<T>, 2, 1>::run::<FMA>(output, arguments, count),
        }
    }
}
