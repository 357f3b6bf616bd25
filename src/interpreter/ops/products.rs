//! Products of some of the factors: `CumProd`, and the gradients of `ReduceProd` and of a multiplying scatter.
//!
//! A factor's gradient is the product of all the other factors. That may be in range although the whole product
//! underflows or overflows, so it cannot be found by dividing the whole product.

use std::array::from_fn;

use stoker_kernels::{Combine, Function};

use super::SliceSpec;
use super::graph::Var;
use super::movement::inverse;
use crate::dtype::Dtype;

/// Floats with an extended exponent range: `mantissa * radix^exponent`. The radix is a power of two, so scaling by it
/// is exact.
///
/// A mantissa that is finite and not zero is within a factor of the radix's square root of 1, so two can be multiplied
/// safely.
#[derive(Clone, Copy)]
struct Extended<'g> {
    mantissa: Var<'g>,
    exponent: Var<'g>,
}

impl<'g> Extended<'g> {
    fn new(x: Var<'g>, exponent_type: Dtype) -> Self {
        // The least subnormal number needs two steps.
        Self { mantissa: x, exponent: x.graph.scalar(exponent_type, 0) }.normalized().normalized()
    }

    fn radix(self) -> f64 {
        2_f64.powi(if self.mantissa.dtype() == Dtype::Float64 { 512 } else { 64 })
    }

    /// The mantissa, divided by the radix where `down` holds and multiplied by it where `up` does.
    fn shifted(self, down: Var<'g>, up: Var<'g>) -> Var<'g> {
        self.mantissa * self.mantissa.scalar(self.radix()).where_(up, 1).masked_fill(down, self.radix().recip())
    }

    /// Moves each mantissa by at most one step of the radix.
    fn normalized(self) -> Self {
        let (size, limit) = (self.mantissa.unary(Function::Abs), self.radix().sqrt());
        let (is_large, is_small) = (size.greater(limit), size.less(limit.recip()) & size.greater(0));
        let steps = |condition: Var<'g>| condition.cast(self.exponent.dtype());
        let exponent = self.exponent + steps(is_large) - steps(is_small);
        Self { mantissa: self.shifted(is_large, is_small), exponent }
    }

    fn times(self, other: Self) -> Self {
        Self { mantissa: self.mantissa * other.mantissa, exponent: self.exponent + other.exponent }.normalized()
    }

    /// Three steps of the radix take any mantissa to zero or to infinity.
    fn rounded(self) -> Var<'g> {
        let step = |mantissa, done: i64| {
            Self { mantissa, ..self }.shifted(self.exponent.less(-done), self.exponent.greater(done))
        };
        (0..3).fold(self.mantissa, step)
    }

    fn viewed(self, view: impl Fn(Var<'g>) -> Var<'g>) -> Self {
        Self { mantissa: view(self.mantissa), exponent: view(self.exponent) }
    }

    /// For each row of `[rows, columns]`, the product of the other rows and `seed`, which is `[1, columns]`.
    ///
    /// It is the two sweeps of Blelloch's scan. Without a division, zeros and infinities need no special case.
    fn others(self, rows: i64, columns: i64, seed: Self) -> Self {
        if rows <= 1 {
            return seed;
        }
        let (half, padding) = ((rows + 1) / 2, [(0, rows % 2), (0, 0)]);
        let even = Self { mantissa: self.mantissa.pad(&padding, 1), exponent: self.exponent.pad(&padding, 0) };
        let [first, second] = [0, half].map(|start| even.viewed(|x| x.narrow(0, start, half)));
        let outside = first.times(second).others(half, columns, seed);
        let partners = even.viewed(|x| x.reshape(&[2, half, columns]).reversed(0));
        partners.times(outside).viewed(|x| x.reshape(&[2 * half, columns]).narrow(0, 0, rows))
    }
}

/// The inclusive prefix product along `axis`. Its partial products are not prefixes, and may be out of range although no
/// prefix is.
pub(super) fn prefix_product<'g>(x: Var<'g>, axis: usize) -> Var<'g> {
    if x.dtype().is_integer() {
        return scan([x], [1.0], axis, |[a], [b]| [a * b])[0];
    }
    let joined = |[mantissa, exponent]: [_; 2]| Extended { mantissa, exponent };
    let parts = |x: Extended<'g>| [x.mantissa, x.exponent];
    let factors = parts(Extended::new(x, Dtype::Int32));
    joined(scan(factors, [1.0, 0.0], axis, |a, b| parts(joined(a).times(joined(b))))).rounded()
}

/// Brent and Kung's inclusive scan, of numbers that have `N` parts.
pub(super) fn scan<'g, const N: usize>(
    x: [Var<'g>; N],
    identity: [f64; N],
    axis: usize,
    times: impl Fn([Var<'g>; N], [Var<'g>; N]) -> [Var<'g>; N] + Copy,
) -> [Var<'g>; N] {
    let shape = x[0].shape();
    if shape[axis] <= 1 {
        return x;
    }
    let (pairs, alternate) = (shape[axis] / 2, |start| SliceSpec::along(shape.len(), axis, start, 2));
    let taken = |start, count| x.map(|part| part.slice(alternate(start), &part.shape_with(axis, count)));
    let odd = scan(times(taken(0, pairs), taken(1, pairs)), identity, axis, times);
    let mut amounts = vec![(0, 0); shape.len()];
    amounts[axis] = (1, shape[axis] % 2 - 1);
    let even = times(from_fn(|part| odd[part].pad(&amounts, identity[part])), taken(0, shape[axis] - pairs));
    from_fn(|part| Var::assemble(vec![(even[part], alternate(0)), (odd[part], alternate(1))], &shape))
}

/// The gradient of `x`, given that of its product over `axes`.
pub(super) fn of_reduction<'g>(x: Var<'g>, axes: &[usize], dy: Var<'g>) -> Var<'g> {
    let order = Vec::from_iter(axes.iter().copied().chain((0..x.rank()).filter(|axis| !axes.contains(axis))));
    let (transposed, rows, columns) = (x.transpose(&order), x.length(axes), dy.count());
    let exponent_type = if rows < 1 << 28 { Dtype::Int32 } else { Dtype::Int64 };
    let matrix = |x: Var<'g>, rows| Extended::new(x.reshape(&[rows, columns]).widened(), exponent_type);
    let gradient = matrix(transposed, rows).others(rows, columns, matrix(dy, 1)).rounded().cast(x.dtype());
    gradient.reshape(&transposed.shape()).transpose(&inverse(&order))
}

/// The gradient of the `updates` that a scatter multiplies into `data`.
///
/// `put` is that scatter with any way of combining, and `take` is the gather at the same indices.
pub(super) fn of_scatter<'g>(
    data: Var<'g>,
    updates: Var<'g>,
    dy: Var<'g>,
    put: impl Fn(Var<'g>, Var<'g>, Combine) -> Var<'g>,
    take: impl Fn(Var<'g>) -> Var<'g>,
) -> Var<'g> {
    let (dtype, data, updates) = (updates.dtype(), data.widened(), updates.widened());
    let combined = |first: Var<'g>, each: Var<'g>, combine| take(put(first, each, combine));
    let sum_of_others = |each: Var<'g>| combined(each.scalar(0).expand(&data.shape()), each, Combine::Add) - each;
    let is_zero = updates.equal(0);
    let factors = updates.masked_fill(is_zero, 1);

    // Indices may repeat in any pattern, so there is no tree. Logarithms never leave the range, but lose some digits.
    let size = |x: Var<'g>| x.unary(Function::Abs);
    let log = |x: Var<'g>| size(x).unary(Function::Log);
    let sign = combined(data.sign(), factors.sign(), Combine::Mul) * factors.sign();
    let by_logs = ((combined(log(data), log(factors), Combine::Add) - log(factors)).exp() * sign).detached();
    // Division is more precise, so it is used unless the logarithms show that the running product left the range.
    let by_division = combined(data, factors, Combine::Mul) / factors;
    let tolerance = size(by_logs) * if data.dtype() == Dtype::Float64 { 1e-12 } else { 1e-4 };
    let agrees = size(by_division - by_logs).less(tolerance);
    let nonzero = by_division.where_(agrees | take(data).equal(0), by_logs);

    // If exactly one other factor is zero, it stays in the formula, so that the second derivative by it is right.
    let (zeros, only_zero) = (sum_of_others(is_zero.cast(Dtype::Int64)), sum_of_others(updates.where_(is_zero, 0)));
    let vanishes = zeros.greater(1) | (zeros.equal(1) & size(nonzero).equal(f64::INFINITY));
    (take(dy).widened() * nonzero.masked_fill(vanishes, 0) * only_zero.where_(zeros.equal(1), 1)).cast(dtype)
}
