//! Seeded random values, views and lines.

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use stoker_kernels::Element::{self, *};
use stoker_kernels::{Axis, Function, Lines, Operand, Operation, View};

use crate::rig::{Case, Input, identity};

pub struct Generator(TestRng);

fn converted(from: Input, to: Element) -> Vec<u8> {
    let (mut expression, count) = (identity(from.operand.element), from.operand.view.count());
    expression.push(Operation::Apply(Function::Cast, [0; 3]), to);
    Case::map(expression, vec![from], count).on_cpu()
}

/// Converts reals to the bytes of elements. A complex element takes two of them.
pub fn from_reals(element: Element, values: impl IntoIterator<Item = f64>) -> Vec<u8> {
    let part = match element {
        C64 => F32,
        C128 => F64,
        other => other,
    };
    converted(Input::dense(F64, values.into_iter().flat_map(f64::to_ne_bytes).collect()), part)
}

impl Generator {
    pub fn new(seed: u8) -> Self {
        Self(TestRng::from_seed(RngAlgorithm::XorShift, &std::array::from_fn::<u8, 16, _>(|i| seed ^ (i * 17) as u8)))
    }

    pub fn below(&mut self, end: usize) -> usize {
        (self.0.next_u64() % end as u64) as usize
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn among(&mut self, element: Element, count: usize, choices: &[f64]) -> Vec<u8> {
        let parts = if matches!(element, C64 | C128) { 2 } else { 1 };
        from_reals(element, (0..count * parts).map(|_| self.pick(choices)))
    }

    /// Numbers whose sums and products are exact in any order.
    pub fn small_integers(&mut self, element: Element, count: usize) -> Vec<u8> {
        self.among(element, count, &[-3.0, -2.0, -1.0, 1.0, 2.0, 3.0, 4.0])
    }

    /// Any bytes at all.
    pub fn random_bytes(&mut self, element: Element, count: usize) -> Vec<u8> {
        (0..count * element.size()).map(|_| self.0.next_u32() as u8).collect()
    }

    /// Ordinary numbers, the ends of each type's range, and numbers at or beside a tie in some type's rounding.
    pub fn edge_cases(&mut self, element: Element, count: usize) -> Vec<u8> {
        match element {
            Bool => (0..count).map(|_| self.pick(&[0, 0, 1, 2, 255])).collect(),
            F16 | Bf16 => self.random_bytes(element, count),
            F32 | F64 => from_reals(element, (0..count).map(|_| self.edge_case_real())),
            C64 | C128 => from_reals(element, (0..2 * count).map(|_| self.edge_case_real())),
            _ => converted(
                Input::dense(I64, (0..count).flat_map(|_| self.edge_case_integer().to_ne_bytes()).collect()),
                element,
            ),
        }
    }

    fn edge_case_integer(&mut self) -> i64 {
        let power = 1_i64 << self.below(64);
        let size = match self.below(4) {
            0 => self.below(5) as i64,
            1 => self.0.next_u64() as i64,
            2 => (1_i64 << self.pick(&[7, 15, 31, 63])).wrapping_sub(self.pick(&[0, 1])),
            _ => (power | (power as u64 >> self.pick(&[8, 11, 24, 53])) as i64).wrapping_add(self.pick(&[-1, 0, 1])),
        };
        size.wrapping_mul(self.pick(&[1, -1]))
    }

    fn edge_case_real(&mut self) -> f64 {
        let size = match self.below(5) {
            0 => self.pick(&[0.0, 0.5, 1.0, 1.5, 2.5, 65504.0, 65520.0, 1e-40, 1e-310, 1e300, f64::INFINITY, f64::NAN]),
            1 => self.edge_case_integer() as f64,
            2 => {
                let tie = 1.0 + self.pick(&[1.0, 3.0]) * 0.5_f64.powi(self.pick(&[8, 11, 24]));
                (tie + self.pick(&[-1e-12, 0.0, 1e-12])) * 2_f64.powi(self.below(45) as i32 - 27)
            }
            _ => self.below(1 << 30) as f64 / f64::from(1 << 27),
        };
        size * self.pick(&[1.0, -1.0])
    }

    /// Axes with random strides: permuted, padded and reversed, and also broadcast if `broadcast` is set.
    pub fn axes(&mut self, extents: &[usize], broadcast: bool) -> Vec<Axis> {
        let mut axes: Vec<_> = extents.iter().map(|&extent| Axis { extent, stride: 0 }).collect();
        let (mut left, mut step): (Vec<_>, _) = ((0..axes.len()).collect(), self.pick(&[1, 1, 2]));
        while !left.is_empty() {
            let axis = &mut axes[left.swap_remove(self.below(left.len()))];
            axis.stride = step * self.pick(&[1, 1, 1, 1, -1, isize::from(!broadcast)]);
            step = step * axis.extent as isize + self.pick(&[0, 0, 1]);
        }
        axes
    }

    /// An input of this shape, in any layout.
    pub fn strided(&mut self, element: Element, extents: &[usize], values: impl Values) -> Input {
        let axes = self.axes(extents, true);
        self.input(element, &axes, axes.len(), values)
    }

    /// An input with memory for all of `axes`, whose view has only the first `seen` of them.
    pub fn input(&mut self, element: Element, axes: &[Axis], seen: usize, values: impl Values) -> Input {
        let (before, all) = reach(axes);
        let operand = Operand { element, view: View::new(axes[..seen].iter().copied()) };
        Input { operand, bytes: values(self, element, all), start: before * element.size() }
    }

    pub fn lines(&mut self, lengths: &[usize]) -> Lines {
        Lines { outer: self.pick(&[1, 3]), length: self.pick(lengths), inner: self.pick(&[1, 1, 2, 5]) }
    }
}

/// Generates the bytes of a number of elements of a type.
pub trait Values: FnOnce(&mut Generator, Element, usize) -> Vec<u8> {}

impl<F: FnOnce(&mut Generator, Element, usize) -> Vec<u8>> Values for F {}

/// How many elements lie before position 0, and how many the axes span.
pub fn reach(axes: &[Axis]) -> (usize, usize) {
    let span = |axis: &Axis| (axis.extent - 1) * axis.stride.unsigned_abs();
    (axes.iter().filter(|axis| axis.stride < 0).map(span).sum(), axes.iter().map(span).sum::<usize>() + 1)
}
