//! Arithmetic on contiguous rows that are in the cache, as calls of block functions.

use crate::cpu::block::{BlockFn, Elementwise, call, vectorised};
use crate::cpu::fold::PairwiseFold;
use crate::cpu::functions::{self, MulFn, SubFn};
use crate::cpu::instruction_set::InstructionSet;
use crate::cpu::number::Real;
use crate::{Element, Function};
use std::marker::PhantomData;

/// Each method works on `count` elements, and its output may be one of its inputs.
pub(super) struct RowMath<T> {
    pub max: PairwiseFold,
    pub sum: PairwiseFold,
    pub sum_of_squares: PairwiseFold,
    exp: BlockFn,
    tanh: BlockFn,
    add: BlockFn,
    multiply: BlockFn,
    /// The second argument of these two is a single element.
    shift: BlockFn,
    scale: BlockFn,
    of: PhantomData<T>,
}

impl<T: Real> RowMath<T> {
    pub fn new(set: InstructionSet, element: Element) -> Self {
        let block = |function| functions::block(set, function, element, element);
        Self {
            max: PairwiseFold::new(set, Function::Max, element),
            sum: PairwiseFold::new(set, Function::Add, element),
            sum_of_squares: PairwiseFold::sum_of_squares::<T>(set, element),
            exp: block(Function::Exp),
            tanh: block(Function::Tanh),
            add: block(Function::Add),
            multiply: block(Function::Mul),
            shift: vectorised::<Elementwise<SubFn<T>, 2>>(set),
            scale: vectorised::<Elementwise<MulFn<T>, 2>>(set),
            of: PhantomData,
        }
    }

    pub unsafe fn exp(&self, output: *mut T, row: *const T, count: usize) {
        call(self.exp, output.cast(), [row.cast()], count);
    }

    pub unsafe fn tanh(&self, output: *mut T, row: *const T, count: usize) {
        call(self.tanh, output.cast(), [row.cast()], count);
    }

    pub unsafe fn add(&self, output: *mut T, a: *const T, b: *const T, count: usize) {
        call(self.add, output.cast(), [a.cast(), b.cast()], count);
    }

    pub unsafe fn multiply(&self, output: *mut T, a: *const T, b: *const T, count: usize) {
        call(self.multiply, output.cast(), [a.cast(), b.cast()], count);
    }

    /// Subtracts a number from each element.
    pub unsafe fn shift(&self, output: *mut T, row: *const T, by: T, count: usize) {
        call(self.shift, output.cast(), [row.cast(), (&raw const by).cast()], count);
    }

    pub unsafe fn scale(&self, output: *mut T, row: *const T, by: T, count: usize) {
        call(self.scale, output.cast(), [row.cast(), (&raw const by).cast()], count);
    }

    /// `y * (dy - sum(dy * y))`. `spare` is overwritten, and may be `output` unless `dy` is.
    pub unsafe fn softmax_gradient(&self, [output, spare]: [*mut T; 2], y: *const T, dy: *const T, count: usize) {
        self.multiply(spare, y, dy, count);
        self.shift(output, dy, self.sum.line(spare, count), count);
        self.multiply(output, output, y, count);
    }
}
