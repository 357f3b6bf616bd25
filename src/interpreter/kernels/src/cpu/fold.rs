//! Pairwise reduction, in an order that depends only on the number of values.
//!
//! Values are cut into *leaves*, each reduced in vector lanes. The leaves are joined as a binary tree whose left
//! subtrees are full. So any run of 2^n leaves that starts at a multiple of 2^n is a subtree, which a thread can reduce
//! by itself.

use super::block::{BlockFn, BlockLoop, Elementwise, ScalarFn, call, iteration_barrier, vectorised};
use super::cast::Cast;
use super::functions::{self, AddFn, IdentityFn, MaxFn, MinFn, MulFn};
use super::half_float::{LANES, Stored};
use super::instruction_set::InstructionSet;
use super::number::{Number, Ordered, with_type};
use crate::{Element, Function};
use std::marker::PhantomData;

/// The values in a leaf of a dense line.
pub(super) const LEAF: usize = 1024;

/// The block functions that reduce one type with one function.
#[derive(Clone, Copy)]
pub(super) struct PairwiseFold {
    /// Reduces a leaf of contiguous values to one element.
    pub leaf: BlockFn,
    /// Combines two arrays of partial results elementwise.
    pub join: BlockFn,
    /// Combines three, from left to right.
    pub join_three: BlockFn,
    /// The size of a result.
    pub size: usize,
}

impl PairwiseFold {
    /// Folds with `Add`, `Mul`, `Max` or `Min`.
    pub fn new(set: InstructionSet, function: Function, element: Element) -> Self {
        macro_rules! each {
            ($family:ident $monoid:ident) => {
                with_type!($family element, T => {
                    (vectorised::<Leaf<T, $monoid<T>>>(set), vectorised::<Elementwise<Twice<$monoid<T>>>>(set))
                })
            };
        }
        let (leaf, join_three) = match function {
            Function::Add => each!(number AddFn),
            Function::Mul => each!(ordered MulFn),
            Function::Max => each!(any_ordered MaxFn),
            _ => each!(any_ordered MinFn),
        };
        Self { leaf, join: functions::block(set, function, element, element), join_three, size: element.size() }
    }

    /// The sum whose leaves widen values of a narrow type as they read them.
    pub fn widening_sum(set: InstructionSet, narrow: Element) -> Self {
        let leaf = match narrow.widened() {
            Element::F32 => with_type!(half narrow, H => vectorised::<Leaf<H, AddFn<f32>, IdentityFn<f32>>>(set)),
            _ => {
                with_type!(@ narrow, T, vectorised::<Leaf<T, AddFn<i32>, Cast<T, i32>>>(set),
                U8 u8, I8 i8, U16 u16, I16 i16)
            }
        };
        Self { leaf, ..Self::new(set, Function::Add, narrow.widened()) }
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

/// `M(M(a, b), c)`.
struct Twice<M>(PhantomData<M>);

impl<T: Copy, M: ScalarFn<A = T, B = T, C = (), Output = T>> ScalarFn for Twice<M> {
    type A = T;
    type B = T;
    type C = T;
    type Output = T;

    #[inline(always)]
    fn at<const FMA: bool>(a: T, b: T, c: T) -> T {
        M::at::<FMA>(M::at::<FMA>(a, b, ()), c, ())
    }
}

/// Folds `F` of each value with `M`. The values are stored as `S`.
struct Leaf<S, M, F = IdentityFn<S>>(PhantomData<(S, M, F)>);

impl<T: Number, S: Stored, M: Monoid<T>, F: ScalarFn<A = S::Value, B = (), C = (), Output = T>> BlockLoop
    for Leaf<S, M, F>
{
    #[inline(always)]
    unsafe fn run<const FMA: bool>(output: *mut u8, [values, ..]: [*const u8; 3], count: usize) {
        let (values, join) = (values.cast::<S>(), |a: T, b: T| M::at::<FMA>(a, b, ()));
        let value = |position: usize| F::at::<FMA>(values.add(position).read().widen(), (), ());
        if T::IS_INTEGER && size_of::<T>() <= 4 {
            // The order makes no difference, so the compiler chooses it.
            let mut result = M::IDENTITY;
            for position in 0..count {
                result = join(result, value(position));
            }
            return output.cast::<T>().write(result);
        }
        let (mut result, mut done) = (M::IDENTITY, 0);
        if count >= 8 {
            let mut eight = [M::IDENTITY; 8];
            if count >= 32 {
                let mut lanes = [M::IDENTITY; 32];
                while done + 32 <= count {
                    for lanes in lanes.as_chunks_mut::<LANES>().0 {
                        let values = S::widen_lanes::<FMA>(values.add(done).cast::<[S; LANES]>().read());
                        for lane in 0..LANES {
                            // The new value comes first, so that `Max` tests it for NaN and not the running result.
                            lanes[lane] = join(F::at::<FMA>(values[lane], (), ()), lanes[lane]);
                        }
                        done += LANES;
                    }
                    iteration_barrier();
                }
                // Storing a copy makes the compiler keep the loop's lanes in whole vectors.
                let lanes = std::hint::black_box(lanes);
                for (n, held) in eight.iter_mut().enumerate() {
                    *held = join(join(lanes[n], lanes[n + 8]), join(lanes[n + 16], lanes[n + 24]));
                }
            }
            while done + 8 <= count {
                for (lane, held) in eight.iter_mut().enumerate() {
                    *held = join(value(done + lane), *held);
                }
                done += 8;
                iteration_barrier();
            }
            // If the compiler saw that the lanes end in one value, it would use narrower vectors.
            std::hint::black_box(&mut eight);
            let four: [T; 4] = std::array::from_fn(|n| join(eight[n], eight[n + 4]));
            result = join(join(four[0], four[2]), join(four[1], four[3]));
        }
        for position in done..count {
            result = join(value(position), result);
            iteration_barrier();
        }
        output.cast::<T>().write(result);
    }
}
