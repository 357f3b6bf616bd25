//! Folds values into one, in an order that depends only on how many there are.
//!
//! Values are cut into *leaves*, each folded in vector lanes, and the leaves are joined as a binary tree whose left
//! branches are full. So any run of 2^n leaves that starts at a multiple of 2^n can be folded by itself.

use super::block::{Block, Body, Formula, call, keep_turns_apart, vectorised};
use super::functions::{self, Greater, Lesser, Plus, Same, Square, Times};
use super::instruction_set::InstructionSet;
use super::number::{Number, Ordered, Real, with_type};
use super::strided::Buffer;
use crate::{Element, Function};
use std::marker::PhantomData;

/// The values in a leaf of a dense line.
pub(super) const LEAF: usize = 512;

/// One way of folding one type.
#[derive(Clone, Copy)]
pub(super) struct Fold {
    /// Writes one element for `count`, of at most a leaf.
    pub leaf: Block,
    /// Joins two results at each position.
    pub join: Block,
    pub size: usize,
}

impl Fold {
    /// Folds with `Add`, `Mul`, `Max` or `Min`.
    pub fn new(set: InstructionSet, function: Function, element: Element) -> Self {
        let leaf = match function {
            Function::Add => with_type!(number element, T => vectorised::<Leaf<T, Plus<T>>>(set)),
            Function::Mul => with_type!(ordered element, T => vectorised::<Leaf<T, Times<T>>>(set)),
            Function::Max => with_type!(ordered element, T => vectorised::<Leaf<T, Greater<T>>>(set)),
            _ => with_type!(ordered element, T => vectorised::<Leaf<T, Lesser<T>>>(set)),
        };
        Self { leaf, join: functions::block(set, function, element, element), size: element.size() }
    }

    pub fn sum_of_squares<T: Real>(set: InstructionSet, element: Element) -> Self {
        Self { leaf: vectorised::<Leaf<T, Plus<T>, Square<T>>>(set), ..Self::new(set, Function::Add, element) }
    }

    /// Folds `leaves` of `width` results each into the start of `stack`, which has room for [`levels`] of them.
    #[inline]
    pub unsafe fn tree(&self, leaves: usize, width: usize, stack: *mut u8, mut leaf: impl FnMut(usize, *mut u8)) {
        let level = |depth: usize| stack.add(depth * width * self.size);
        let mut depth = 0;
        for number in 0..leaves {
            leaf(number, level(depth));
            for _ in 0..if number + 1 == leaves { depth } else { number.trailing_ones() as usize } {
                depth -= 1;
                call(self.join, level(depth), [level(depth).cast_const(), level(depth + 1)], width);
            }
            depth += 1;
        }
    }

    /// The fold of a dense line.
    #[inline]
    pub unsafe fn line<T: Copy>(&self, values: *const T, length: usize) -> T {
        let mut stack = Buffer::<{ 64 * 16 }>::new();
        self.tree(length.div_ceil(LEAF), 1, stack.start(), |number, result| {
            call(self.leaf, result, [values.add(number * LEAF).cast()], LEAF.min(length - number * LEAF));
        });
        stack.start().cast::<T>().read()
    }
}

/// How many results a tree holds at once.
pub(super) fn levels(leaves: usize) -> usize {
    leaves.ilog2() as usize + 1
}

/// A formula of two values, with one that it leaves any other unchanged by.
trait Monoid<T>: Formula<A = T, B = T, C = (), Output = T> {
    const IDENTITY: T;
}

impl<T: Number> Monoid<T> for Plus<T> {
    const IDENTITY: T = T::NOTHING;
}

impl<T: Number> Monoid<T> for Times<T> {
    const IDENTITY: T = T::ONE;
}

impl<T: Ordered> Monoid<T> for Greater<T> {
    const IDENTITY: T = T::LEAST;
}

impl<T: Ordered> Monoid<T> for Lesser<T> {
    const IDENTITY: T = T::GREATEST;
}

/// Folds `F` of each value with `M`.
struct Leaf<T, M, F = Same<T>>(PhantomData<(T, M, F)>);

impl<T: Copy, M: Monoid<T>, F: Formula<A = T, B = (), C = (), Output = T>> Body for Leaf<T, M, F> {
    #[inline(always)]
    unsafe fn run<const FMA: bool>(output: *mut u8, [values, ..]: [*const u8; 3], count: usize) {
        let join = |a: T, b: T| M::at::<FMA>(a, b, ());
        let value = |position: usize| F::at::<FMA>(values.cast::<T>().add(position).read(), (), ());
        let (mut result, mut done) = (M::IDENTITY, 0);
        if count >= 32 {
            let mut lanes = [M::IDENTITY; 32];
            while done + 32 <= count {
                for (lane, held) in lanes.iter_mut().enumerate() {
                    *held = join(*held, value(done + lane));
                }
                done += 32;
                keep_turns_apart();
            }
            let mut eight: [T; 8] =
                std::array::from_fn(|n| join(join(lanes[n], lanes[n + 8]), join(lanes[n + 16], lanes[n + 24])));
            // Left to see the lanes end in one value, the compiler would narrow the vectors of the loop.
            std::hint::black_box(&mut eight);
            let four: [T; 4] = std::array::from_fn(|n| join(eight[n], eight[n + 4]));
            result = join(join(four[0], four[2]), join(four[1], four[3]));
        }
        for position in done..count {
            result = join(result, value(position));
            keep_turns_apart();
        }
        output.cast::<T>().write(result);
    }
}
