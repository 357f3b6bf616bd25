//! Pairwise reduction, in an order that depends only on the number of values.
//!
//! Values are cut into *leaves*, each reduced in vector lanes. The leaves are joined as a binary tree whose left
//! subtrees are full. So any run of 2^n leaves that starts at a multiple of 2^n is a subtree, which a thread can reduce
//! by itself.

use super::block::{BlockFn, BlockLoop, ScalarFn, call, iteration_barrier, vectorised};
use super::functions::{self, AddFn, IdentityFn, MaxFn, MinFn, MulFn, SquareFn};
use super::instruction_set::InstructionSet;
use super::number::{Number, Ordered, Real, with_type};
use super::strided::StackBuffer;
use crate::{Element, Function};
use std::marker::PhantomData;

/// The values in a leaf of a dense line.
pub(super) const LEAF: usize = 512;

/// The block functions that reduce one type with one function.
#[derive(Clone, Copy)]
pub(super) struct PairwiseFold {
    /// Reduces up to `LEAF` contiguous values to one element.
    pub leaf: BlockFn,
    /// Combines two arrays of partial results elementwise.
    pub join: BlockFn,
    pub size: usize,
}

impl PairwiseFold {
    /// Folds with `Add`, `Mul`, `Max` or `Min`.
    pub fn new(set: InstructionSet, function: Function, element: Element) -> Self {
        let leaf = match function {
            Function::Add => with_type!(number element, T => vectorised::<Leaf<T, AddFn<T>>>(set)),
            Function::Mul => with_type!(ordered element, T => vectorised::<Leaf<T, MulFn<T>>>(set)),
            Function::Max => with_type!(ordered element, T => vectorised::<Leaf<T, MaxFn<T>>>(set)),
            _ => with_type!(ordered element, T => vectorised::<Leaf<T, MinFn<T>>>(set)),
        };
        Self { leaf, join: functions::block(set, function, element, element), size: element.size() }
    }

    pub fn sum_of_squares<T: Real>(set: InstructionSet, element: Element) -> Self {
        Self { leaf: vectorised::<Leaf<T, AddFn<T>, SquareFn<T>>>(set), ..Self::new(set, Function::Add, element) }
    }

    /// Reduces `[leaves, width]` to `[width]`, at the start of `stack`. `leaf` writes one leaf's row. `stack` must hold
    /// [`levels`] rows.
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
        let mut stack = StackBuffer::<{ 64 * 16 }>::new();
        self.tree(length.div_ceil(LEAF), 1, stack.start(), |number, result| {
            call(self.leaf, result, [values.add(number * LEAF).cast()], LEAF.min(length - number * LEAF));
        });
        stack.start().cast::<T>().read()
    }
}

/// How many partial results are on the stack at once.
pub(super) fn levels(leaves: usize) -> usize {
    leaves.ilog2() as usize + 1
}

/// A binary function with an identity element.
trait Monoid<T>: ScalarFn<A = T, B = T, C = (), Output = T> {
    const IDENTITY: T;
}

impl<T: Number> Monoid<T> for AddFn<T> {
    const IDENTITY: T = T::ADDITIVE_IDENTITY;
}

impl<T: Number> Monoid<T> for MulFn<T> {
    const IDENTITY: T = T::ONE;
}

impl<T: Ordered> Monoid<T> for MaxFn<T> {
    const IDENTITY: T = T::LOWEST;
}

impl<T: Ordered> Monoid<T> for MinFn<T> {
    const IDENTITY: T = T::HIGHEST;
}

/// Folds `F` of each value with `M`.
struct Leaf<T, M, F = IdentityFn<T>>(PhantomData<(T, M, F)>);

impl<T: Copy, M: Monoid<T>, F: ScalarFn<A = T, B = (), C = (), Output = T>> BlockLoop for Leaf<T, M, F> {
    #[inline(always)]
    unsafe fn run<const FMA: bool>(output: *mut u8, [values, ..]: [*const u8; 3], count: usize) {
        let join = |a: T, b: T| M::at::<FMA>(a, b, ());
        let value = |position: usize| F::at::<FMA>(values.cast::<T>().add(position).read(), (), ());
        let (mut result, mut done) = (M::IDENTITY, 0);
        if count >= 8 {
            let mut eight = [M::IDENTITY; 8];
            if count >= 32 {
                let mut lanes = [M::IDENTITY; 32];
                while done + 32 <= count {
                    for (lane, held) in lanes.iter_mut().enumerate() {
                        *held = join(*held, value(done + lane));
                    }
                    done += 32;
                    iteration_barrier();
                }
                eight = std::array::from_fn(|n| join(join(lanes[n], lanes[n + 8]), join(lanes[n + 16], lanes[n + 24])));
            }
            while done + 8 <= count {
                for (lane, held) in eight.iter_mut().enumerate() {
                    *held = join(*held, value(done + lane));
                }
                done += 8;
                iteration_barrier();
            }
            // If the compiler saw that the lanes end in one value, it would use narrower vectors in the loop.
            std::hint::black_box(&mut eight);
            let four: [T; 4] = std::array::from_fn(|n| join(eight[n], eight[n + 4]));
            result = join(join(four[0], four[2]), join(four[1], four[3]));
        }
        for position in done..count {
            result = join(result, value(position));
            iteration_barrier();
        }
        output.cast::<T>().write(result);
    }
}
