//! The block function for each [`Function`] and type.

use super::block::{BlockFn, Elementwise, Guarded, PartialFn, ScalarFn, scalar_fn, unvectorised, vectorised};
use super::division::{self, DivFn};
use super::half_float::Widened;
use super::instruction_set::InstructionSet;
use super::number::{Number, Ordered, with_type};
use super::parallel::Picoseconds;
use super::transcendental::{self, MAX_ANGLE, double};
use super::{cast, power};
use crate::{Element, Function};

scalar_fn!(IdentityFn<T: Copy>(a: T) -> T = a);
scalar_fn!(NegFn<T: Number>(a: T) -> T = a.negated());
scalar_fn!(AbsFn<T: Ordered>(a: T) -> T = a.magnitude());
scalar_fn!(AddFn<T: Number>(a: T, b: T) -> T = a.plus(b));
scalar_fn!(SubFn<T: Number>(a: T, b: T) -> T = a.minus(b));
scalar_fn!(MulFn<T: Number>(a: T, b: T) -> T = a.times(b));
scalar_fn!(SquareFn<T: Number>(a: T) -> T = a.times(a));
scalar_fn!(MaxFn<T: Ordered>(a: T, b: T) -> T = a.max_or_nan(b));
scalar_fn!(MinFn<T: Ordered>(a: T, b: T) -> T = a.min_or_nan(b));
scalar_fn!(EqualFn<T: Number>(a: T, b: T) -> bool = a == b);
scalar_fn!(LessFn<T: Ordered>(a: T, b: T) -> bool = a < b);
scalar_fn!(LessOrEqualFn<T: Ordered>(a: T, b: T) -> bool = a <= b);
scalar_fn!(HalfNegFn(a: u16) -> u16 = a ^ 0x8000);
scalar_fn!(HalfAbsFn(a: u16) -> u16 = a & 0x7fff);
scalar_fn!(HalfSqrtFn(a: f32) -> f32 = a.sqrt());
scalar_fn!(SameTruthFn(a: u8, b: u8) -> bool = (a == 0) == (b == 0));
scalar_fn!(NotFn(a: u8) -> bool = a == 0);
scalar_fn!(AndFn(a: u8, b: u8) -> bool = (a != 0) & (b != 0));
scalar_fn!(OrFn(a: u8, b: u8) -> bool = (a | b) != 0);
scalar_fn!(DoubleAtanFn(a: f64) -> f64 = a.atan());
scalar_fn!(AtanFn(a: f32) -> f32 = transcendental::atan::<FMA>(a));
scalar_fn!(WhereFn<T: Copy>(a: u8, b: T, c: T) -> T = if a != 0 { b } else { c });
scalar_fn!(RandomFn(seed: u64, position: u64) -> f32 = {
    let state = seed.wrapping_add(position.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let mixed = (state ^ (state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    // SplitMix64's last step leaves the top 31 bits as they are.
    (mixed >> 40) as i32 as f32 / 16_777_216.0
});

/// Whether [`block`] has `function` for a type that is narrower than the one in which its arithmetic is defined.
pub(super) fn takes_narrow(function: Function, element: Element) -> bool {
    use Function::*;
    match element {
        Element::Bool => function == Equal,
        _ if element == element.widened() => false,
        _ if matches!(function, Div | Sqrt) => is_half(element),
        _ if matches!(function, BitAnd | BitOr | BitXor) => true,
        _ => matches!(function, Neg | Abs | Add | Sub | Mul | Max | Min | Equal | Less | LessOrEqual),
    }
}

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
                _ => each!(wrapping $scalar_fn),
            }
        };
    }
    macro_rules! method {
        ($method:ident) => {
            with_type!(real from, T => {
                scalar_fn!(Method(a: T) -> T = a.$method());
                vectorised::<Elementwise<Method>>(set)
            })
        };
    }
    macro_rules! transcendental {
        ($name:ident) => {{
            scalar_fn!(Single(a: f32) -> f32 = transcendental::$name::<FMA>(a));
            scalar_fn!(Double(a: f64) -> f64 = double::$name::<FMA>(a));
            with_type!(real from, T => match size_of::<T>() {
                4 => vectorised::<Elementwise<Single>>(set),
                _ => vectorised::<Elementwise<Double, 0, 16>>(set),
            })
        }};
    }
    macro_rules! sine {
        ($quarters:literal, $general:ident) => {
            match from {
                Element::F32 => sine!(f32, transcendental, $quarters, $general),
                _ => sine!(f64, double, $quarters, $general),
            }
        };
        ($t:ty, $module:ident, $quarters:literal, $general:ident) => {{
            scalar_fn!(Sine(a: $t) -> $t = $module::sine::<FMA, $quarters>(a));
            impl PartialFn for Sine {
                #[inline(always)]
                fn covers<const FMA: bool>(a: $t, _: ()) -> bool {
                    a.abs() < <$t>::from(MAX_ANGLE)
                }

                fn general(a: $t, _: ()) -> $t {
                    a.$general()
                }
            }
            vectorised::<Guarded<Sine>>(set)
        }};
    }
    macro_rules! bitwise {
        ($operator:tt) => {
            with_type!(@ from, T, {
                scalar_fn!(Bitwise(a: T, b: T) -> T = a $operator b);
                vectorised::<Elementwise<Bitwise>>(set)
            }, I8 u8, U8 u8, I16 u16, U16 u16, I32 u32, U32 u32, I64 u64, U64 u64)
        };
    }
    macro_rules! shift {
        ($method:ident) => {
            with_type!(@ from, T, {
                scalar_fn!(Shift(a: T, b: T) -> T = a.$method((b as u64).min(T::BITS.into()) as u32));
                vectorised::<Elementwise<Shift>>(set)
            }, I32 i32, U32 u32, I64 i64, U64 u64)
        };
    }
    match function {
        Function::Cast => cast::block(set, from, to),
        Function::Where => with_type!(bits from.size(), T => vectorised::<Elementwise<WhereFn<T>>>(set)),
        _ if is_half(from) => half_block(set, function, from),
        Function::Floor => method!(floor),
        Function::Ceil => method!(ceil),
        Function::Round => method!(round_ties_even),
        Function::Sqrt => method!(sqrt),
        Function::Neg => arithmetic!(NegFn),
        Function::Abs => each!(any_ordered AbsFn),
        Function::Exp => transcendental!(exp),
        Function::Log => transcendental!(log),
        Function::Log1p => transcendental!(log1p),
        Function::Sin => sine!(0, sin),
        Function::Cos => sine!(1, cos),
        Function::Tanh => transcendental!(tanh),
        Function::Erf => transcendental!(erf),
        Function::Atan if from == Element::F32 => vectorised::<Elementwise<AtanFn>>(set),
        Function::Atan => unvectorised::<DoubleAtanFn>(),
        Function::BitAnd => bitwise!(&),
        Function::BitOr => bitwise!(|),
        Function::BitXor => bitwise!(^),
        Function::ShiftLeft => shift!(unbounded_shl),
        Function::ShiftRight => shift!(unbounded_shr),
        Function::Not => vectorised::<Elementwise<NotFn>>(set),
        Function::Add => arithmetic!(AddFn),
        Function::Sub => arithmetic!(SubFn),
        Function::Mul => arithmetic!(MulFn),
        Function::Div => division::quotient(set, from),
        Function::Rem => division::remainder(set, from),
        Function::Pow => power::block(set, from),
        Function::Max => each!(any_ordered MaxFn),
        Function::Min => each!(any_ordered MinFn),
        Function::Equal if from == Element::Bool => vectorised::<Elementwise<SameTruthFn>>(set),
        Function::Equal => arithmetic!(EqualFn),
        Function::Less => each!(any_ordered LessFn),
        Function::LessOrEqual => each!(any_ordered LessOrEqualFn),
        Function::And => vectorised::<Elementwise<AndFn>>(set),
        Function::Or => vectorised::<Elementwise<OrFn>>(set),
        Function::Random => vectorised::<Elementwise<RandomFn>>(set),
    }
}

/// Evaluates `body` with `F` as the scalar function for the arithmetic of `function` on `T`, or else gives `otherwise`.
macro_rules! with_arithmetic {
    ($function:expr, $f:ident<$t:ty> => $body:expr, else $otherwise:expr) => {
        with_arithmetic!($function, $f, $t, $body, $otherwise,
            Add AddFn, Sub SubFn, Mul MulFn, Div DivFn, Max MaxFn, Min MinFn)
    };
    ($function:expr, $f:ident, $t:ty, $body:expr, $otherwise:expr, $($name:ident $scalar_fn:ident),+) => {
        match $function {
            $(Function::$name => { type $f = $scalar_fn<$t>; $body })+
            _ => $otherwise,
        }
    };
}

fn half_block(set: InstructionSet, function: Function, element: Element) -> BlockFn {
    with_type!(half element, H => match function {
        Function::Neg => vectorised::<Elementwise<HalfNegFn>>(set),
        Function::Abs => vectorised::<Elementwise<HalfAbsFn>>(set),
        Function::Sqrt => vectorised::<Widened<HalfSqrtFn, H, (), H>>(set),
        Function::Equal => vectorised::<Widened<EqualFn<f32>, H, H, bool>>(set),
        Function::Less => vectorised::<Widened<LessFn<f32>, H, H, bool>>(set),
        Function::LessOrEqual => vectorised::<Widened<LessOrEqualFn<f32>, H, H, bool>>(set),
        _ => with_arithmetic!(function, F<f32> => vectorised::<Widened<F, H, H, H>>(set),
            else panic!("a kernel applies {function:?} to {element:?}, which it is not defined for")),
    })
}

/// A [`block`] for arguments of these `types`, which broadcasts a single element for each one whose bit is set in
/// `uniform`. Only the most common cases have one. A 16-bit real may meet a single `F32`, and is then the result's
/// type.
pub(super) fn block_with_uniform(
    set: InstructionSet,
    function: Function,
    types: [Element; 3],
    uniform: u8,
) -> Option<BlockFn> {
    use Element::*;
    use Function::*;
    fn either<F: ScalarFn>(set: InstructionSet, uniform: u8) -> BlockFn {
        if uniform == 1 { vectorised::<Elementwise<F, 1>>(set) } else { vectorised::<Elementwise<F, 2>>(set) }
    }
    Some(match (function, types, uniform) {
        (Where, [_, element, _], 2 | 4) if matches!(element.size(), 2 | 4 | 8) => match (element.size(), uniform) {
            (2, 2) => vectorised::<Elementwise<WhereFn<u16>, 2>>(set),
            (2, _) => vectorised::<Elementwise<WhereFn<u16>, 4>>(set),
            (4, 2) => vectorised::<Elementwise<WhereFn<u32>, 2>>(set),
            (4, _) => vectorised::<Elementwise<WhereFn<u32>, 4>>(set),
            (_, 2) => vectorised::<Elementwise<WhereFn<u64>, 2>>(set),
            (_, _) => vectorised::<Elementwise<WhereFn<u64>, 4>>(set),
        },
        _ if function.arity() != 2 => return None,
        (_, [half @ (F16 | Bf16), F32, _], _) => with_type!(half half, H => {
            with_arithmetic!(function, F<f32> => vectorised::<Widened<F, H, f32, H, 2>>(set), else return None)
        }),
        (_, [F32, half @ (F16 | Bf16), _], _) => with_type!(half half, H => {
            with_arithmetic!(function, F<f32> => vectorised::<Widened<F, f32, H, H, 1>>(set), else return None)
        }),
        (Pow, [element, ..], 2) => power::block_with_uniform(set, element)?,
        (_, [element @ (F32 | F64), ..], 1 | 2) => with_type!(real element, T => match function {
            Equal => either::<EqualFn<T>>(set, uniform),
            Less => either::<LessFn<T>>(set, uniform),
            LessOrEqual => either::<LessOrEqualFn<T>>(set, uniform),
            _ => with_arithmetic!(function, F<T> => either::<F>(set, uniform), else return None),
        }),
        (Add | Sub | Mul, [element @ (I8 | U8 | I32 | U32 | I64 | U64), ..], 1 | 2) => {
            with_type!(@ element, T, with_arithmetic!(function, F, T, either::<F>(set, uniform), return None,
                Add AddFn, Sub SubFn, Mul MulFn), I8 u8, U8 u8, I32 u32, U32 u32, I64 u64, U64 u64)
        }
        (Max | Min, [element @ (I8 | U8 | I32 | I64), ..], 1 | 2) => {
            with_type!(@ element, T, with_arithmetic!(function, F, T, either::<F>(set, uniform), return None,
                Max MaxFn, Min MinFn), I8 i8, U8 u8, I32 i32, I64 i64)
        }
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
        Exp | Log | Tanh | Erf | Atan | Log1p | Sin | Cos | Rem => 150 * from.size(),
        Pow => 500 * from.size(),
        Div if !matches!(from.widened(), Element::F32 | Element::F64) => 600,
        Random => 1000,
        Div | Sqrt | Cast => 40 * from.size(),
        _ => 12 * from.size(),
    }
}

fn is_half(element: Element) -> bool {
    matches!(element, Element::F16 | Element::Bf16)
}
