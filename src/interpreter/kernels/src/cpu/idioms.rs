//! Superinstructions: the formulas of common activations and their gradients, each as one block function.
//!
//! A chain of cheap block functions spends its time passing values through the cache. An *idiom* keeps them in
//! registers. It is written once, as a type (an expression template), which both recognises the formula in an
//! [`Expression`] and computes it by the same operations in the same order. So it changes no bit of the result.

use super::block::{BlockFn, Elementwise, ScalarFn, vectorised};
use super::functions;
use super::instruction_set::InstructionSet;
use super::number::{Ordered, with_type};
use super::parallel::Picoseconds;
use super::transcendental;
use crate::{Element, Expression, Function, Operation, Scalar};
use std::hint::select_unpredictable as select;
use std::marker::PhantomData;

type Clip = Min<Max<X, K<0>>, K<1>>;
type Affine = Add<Mul<X, K<0>>, K<1>>;
type Sign = Where<Less<X, K<0>>, K<1>, Where<Less<K<0>, X>, K<2>, X>>;
type AbsGradient = Mul<Y, Sign>;
type ReluGradient = Where<Less<K<0>, X>, Y, K<1>>;
/// With `Y` as the output's gradient, this is the gradient too.
type LeakyRelu = Where<Less<K<0>, X>, Y, Mul<Y, K<1>>>;
type HardSigmoid = Min<Max<Affine, K<2>>, K<3>>;
type HardSigmoidGradient = Where<And<Less<K<0>, X>, Less<X, K<1>>>, Mul<Y, K<2>>, K<3>>;
type HardSwish = Mul<X, HardSigmoid>;
type HardSwishGradient = Where<LessOrEqual<K<2>, X>, Y, Where<LessOrEqual<X, K<3>>, K<4>, Mul<Y, Affine>>>;
type SigmoidGradient = Mul<Mul<Y, X>, Sub<K<0>, X>>;
type TanhGradient = Mul<Y, Sub<K<0>, Mul<X, X>>>;
type SignsDiffer = Or<And<Less<X, K<0>>, Less<K<0>, Y>>, And<Less<K<0>, X>, Less<Y, K<0>>>>;
/// Gives the remainder `X` the sign of the divisor `Y`.
type FlooredRemainder = Add<X, Where<SignsDiffer, Y, K<1>>>;
type ExpNegAbs = Exp<Min<Neg<X>, X>>;
type Sigmoid = Div<Where<Less<X, K<0>>, ExpNegAbs, K<1>>, Add<ExpNegAbs, K<1>>>;
type Swish = Mul<X, Sigmoid>;
type SwishGradient = Mul<Mul<Y, Sigmoid>, Add<Mul<X, Sub<K<1>, Sigmoid>>, K<1>>>;
type TwiceNormalCdf = Add<Erf<Mul<X, K<0>>>, K<1>>;
type Gelu = Mul<Mul<X, K<2>>, TwiceNormalCdf>;
type GeluGradient = Mul<Y, Mul<Add<TwiceNormalCdf, Mul<X, Mul<Exp<Mul<Mul<X, X>, K<3>>>, K<4>>>>, K<2>>>;

/// The idiom whose result is the instruction `root`, if there is one.
fn recognise(search: &Search, root: u16) -> Option<Idiom> {
    macro_rules! attempt {
        ($t:ty: $($pattern:ty),+) => {
            None$(.or_else(|| search.attempt::<$t, $pattern>(root)))+
        };
    }
    let element = search.expression.0[usize::from(root)].element;
    let heavy = || attempt!(f32: SwishGradient, Swish, Sigmoid, GeluGradient, Gelu);
    (element == Element::F32).then(heavy).flatten().or_else(|| match element {
        Element::F32 | Element::F64 => with_type!(real element, T => attempt!(T: HardSwish, HardSwishGradient,
            HardSigmoid, HardSigmoidGradient, LeakyRelu, ReluGradient, AbsGradient, SigmoidGradient, TanhGradient,
            FlooredRemainder, Sign, Clip, Affine)),
        Element::U8 | Element::I8 | Element::I32 | Element::I64 => {
            with_type!(@ element, T, attempt!(T: Sign, Clip, FlooredRemainder), U8 u8, I8 i8, I32 i32, I64 i64)
        }
        _ => None,
    })
}

const MAX_CONSTANTS: usize = 5;

/// A set of instructions, with a bit for each.
pub(super) type Instructions = u128;

/// A formula that was found in an expression.
pub(super) struct Idiom {
    /// The instruction whose value it computes.
    pub root: u16,
    /// Its arguments are those of `variables`, and then `constants`.
    pub block: BlockFn,
    pub variables: [u16; 2],
    pub constants: Box<[u8]>,
    pub time: Picoseconds,
}

/// The idioms of an expression, and the instructions that they make unnecessary.
pub(super) fn find(set: InstructionSet, expression: &Expression) -> (Vec<Idiom>, Instructions) {
    let (mut idioms, mut absorbed) = (Vec::new(), 0);
    let mut search = Search { set, expression, users: [0; _] };
    for (number, instruction) in expression.0.iter().enumerate() {
        instruction.arguments().iter().for_each(|&argument| search.users[usize::from(argument)] |= 1 << number);
    }
    // The last instruction is the result, and an instruction is needed if a needed one reads it.
    let mut needed: Instructions = 1 << (expression.0.len() - 1);
    for (number, instruction) in expression.0.iter().enumerate().rev() {
        if needed >> number & 1 == 0 {
            absorbed |= 1 << number;
        } else if let Some(idiom) = recognise(&search, number as u16) {
            idiom.variables.iter().for_each(|variable| needed |= 1 << variable);
            idioms.push(idiom);
        } else {
            instruction.arguments().iter().for_each(|argument| needed |= 1 << argument);
        }
    }
    (idioms, absorbed)
}

struct Search<'a> {
    set: InstructionSet,
    expression: &'a Expression,
    /// Those that read each instruction.
    users: [Instructions; Expression::MAX_INSTRUCTIONS],
}

impl Search<'_> {
    fn attempt<T: Ordered, P: Pattern<T, Output = T>>(&self, root: u16) -> Option<Idiom> {
        let (expression, element) = (self.expression, self.expression.0[usize::from(root)].element);
        let mut found = Bindings { expression, element, variables: [None; _], constants: [None; _], functions: 0 };
        P::bind(&mut found, root)
            .then(|| self.idiom(&found, root, vectorised::<Elementwise<Formula<T, P>, 4>>(self.set)))?
    }

    /// There is none if a value within the formula is also read elsewhere, since it would be computed twice.
    #[inline(never)]
    fn idiom(&self, found: &Bindings, root: u16, block: BlockFn) -> Option<Idiom> {
        let (size, mut time) = (found.element.size(), 0);
        for number in (0..=usize::from(root)).filter(|number| found.functions >> number & 1 != 0) {
            if number != usize::from(root) && self.users[number] & !found.functions != 0 {
                return None;
            }
            if let Operation::Apply(function, _) = self.expression.0[number].operation {
                time += functions::time(function, found.element);
            }
        }
        let constants = found.constants.iter().flat_map(|value| value.unwrap_or_default().0.into_iter().take(size));
        let variables = [found.variables[0]?, found.variables[1].or(found.variables[0])?];
        Some(Idiom { root, block, variables, constants: constants.collect(), time })
    }
}

/// What the leaves of a pattern stand for.
struct Bindings<'a> {
    expression: &'a Expression,
    /// The type of every leaf.
    element: Element,
    variables: [Option<u16>; 2],
    constants: [Option<Scalar>; MAX_CONSTANTS],
    /// The instructions that match the pattern's functions.
    functions: Instructions,
}

impl Bindings<'_> {
    /// The arguments of an instruction, if it applies `function`.
    fn arguments(&mut self, number: u16, function: Function) -> Option<[u16; 3]> {
        let Operation::Apply(found, arguments) = self.expression.0[usize::from(number)].operation else { return None };
        self.functions |= 1 << number;
        (found == function).then_some(arguments)
    }
}

/// A formula of two variables and some constants, all of the type `T`.
trait Pattern<T> {
    type Output;

    /// Whether an instruction has this form, with the leaves that are bound already.
    fn bind(bindings: &mut Bindings, number: u16) -> bool;
    fn at<const FMA: bool>(variables: [T; 2], constants: [T; MAX_CONSTANTS]) -> Self::Output;
}

struct Formula<T, P>(PhantomData<(T, P)>);

impl<T: Copy, P: Pattern<T, Output = T>> ScalarFn for Formula<T, P> {
    type A = T;
    type B = T;
    type C = [T; MAX_CONSTANTS];
    type Output = T;

    #[inline(always)]
    fn at<const FMA: bool>(x: T, y: T, constants: Self::C) -> T {
        P::at::<FMA>([x, y], constants)
    }
}

/// Any instruction, but the same one wherever it appears.
struct Variable<const N: usize>;
type X = Variable<0>;
type Y = Variable<1>;

impl<T: Copy, const N: usize> Pattern<T> for Variable<N> {
    type Output = T;

    fn bind(bindings: &mut Bindings, number: u16) -> bool {
        bindings.expression.0[usize::from(number)].element == bindings.element
            && *bindings.variables[N].get_or_insert(number) == number
    }

    #[inline(always)]
    fn at<const FMA: bool>(variables: [T; 2], _: [T; MAX_CONSTANTS]) -> T {
        variables[N]
    }
}

/// Any constant, but the same value wherever it appears.
struct K<const N: usize>;

impl<T: Copy, const N: usize> Pattern<T> for K<N> {
    type Output = T;

    fn bind(bindings: &mut Bindings, number: u16) -> bool {
        let instruction = bindings.expression.0[usize::from(number)];
        let Operation::Constant(value) = instruction.operation else { return false };
        instruction.element == bindings.element && *bindings.constants[N].get_or_insert(value) == value
    }

    #[inline(always)]
    fn at<const FMA: bool>(_: [T; 2], constants: [T; MAX_CONSTANTS]) -> T {
        constants[N]
    }
}

/// Declares the pattern for the [`Function`] of the same name.
macro_rules! pattern {
    ($name:ident for $t:ty $(where $generic:ident)?, ($($value:ident $part:ident: $type:ty),+) -> $output:ty
        = $body:expr) => {
        struct $name<$($part),+>(PhantomData<($($part,)+)>);

        impl<$($generic: Ordered,)? $($part: Pattern<$t, Output = $type>),+> Pattern<$t> for $name<$($part),+> {
            type Output = $output;

            fn bind(bindings: &mut Bindings, number: u16) -> bool {
                matches!(bindings.arguments(number, Function::$name), Some([$($value,)+ ..])
                    if $($part::bind(bindings, $value))&&+)
            }

            #[inline(always)]
            fn at<const FMA: bool>(variables: [$t; 2], constants: [$t; MAX_CONSTANTS]) -> $output {
                $(let $value = $part::at::<FMA>(variables, constants);)+
                $body
            }
        }
    };
}

pattern!(Neg for T where T, (a A: T) -> T = a.negated());
pattern!(Add for T where T, (a A: T, b B: T) -> T = a.plus(b));
pattern!(Sub for T where T, (a A: T, b B: T) -> T = a.minus(b));
pattern!(Mul for T where T, (a A: T, b B: T) -> T = a.times(b));
pattern!(Div for T where T, (a A: T, b B: T) -> T = a.divided_by(b));
pattern!(Max for T where T, (a A: T, b B: T) -> T = a.max_or_nan(b));
pattern!(Min for T where T, (a A: T, b B: T) -> T = a.min_or_nan(b));
pattern!(Less for T where T, (a A: T, b B: T) -> bool = a < b);
pattern!(LessOrEqual for T where T, (a A: T, b B: T) -> bool = a <= b);
pattern!(And for T where T, (a A: bool, b B: bool) -> bool = a & b);
pattern!(Or for T where T, (a A: bool, b B: bool) -> bool = a | b);
pattern!(Where for T where T, (a A: bool, b B: T, c C: T) -> T = select(a, b, c));
pattern!(Exp for f32, (a A: f32) -> f32 = transcendental::exp::<FMA>(a));
pattern!(Erf for f32, (a A: f32) -> f32 = transcendental::erf::<FMA>(a));
