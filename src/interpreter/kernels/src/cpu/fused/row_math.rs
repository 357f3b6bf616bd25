//! Vector loops over contiguous rows that are in the cache.

use crate::cpu::block::{BlockFn, call};
use crate::cpu::parallel::chunks;
use crate::cpu::simd::{Lane, Simd, Vector, for_vectors};

/// So many elements are summed at a time, which keeps the rounding error of a long sum small.
const SUM_CHUNK: usize = 2048;

/// `row_map!(simd, output, count, [a = row, b = other] => a + b)` computes a row from others, which `output` may be one of.
macro_rules! row_map {
    ($simd:expr, $output:expr, $count:expr, [$($name:ident = $row:expr),+] => $body:expr) => {
        $crate::cpu::fused::row_math::map($simd, $output, [$($row as *const _),+], $count, #[inline(always)] |[$($name),+]| $body)
    };
}
pub(super) use row_map;

/// The sum of an expression as for [`row_map`]. Beyond the end of the rows, each element is 0 and so must the expression
/// be. For that it may use a vector that is named before it, which is 1 within the rows and 0 beyond them.
macro_rules! row_sum {
    ($simd:expr, $count:expr, [$($name:ident = $row:expr),+] => $body:expr) => {
        row_sum!($simd, $count, _ones, [$($name = $row),+] => $body)
    };
    ($simd:expr, $count:expr, $ones:ident, [$($name:ident = $row:expr),+] => $body:expr) => {
        $crate::cpu::fused::row_math::sum($simd, [$($row as *const _),+], $count, #[inline(always)] |[$($name),+], $ones| $body)
    };
}
pub(super) use row_sum;

#[inline(always)]
unsafe fn load<S: Simd, T: Lane, const N: usize>(
    simd: S,
    rows: [*const T; N],
    at: usize,
    lanes: usize,
) -> [Vector<S, T>; N] {
    let mut vectors = [Vector::splat(simd, T::ZERO); N];
    for (vector, row) in vectors.iter_mut().zip(rows) {
        *vector = Vector::load_first(simd, row.add(at), lanes);
    }
    vectors
}

#[inline(always)]
pub(super) unsafe fn map<S: Simd, T: Lane, const ROWS: usize>(
    simd: S,
    output: *mut T,
    rows: [*const T; ROWS],
    count: usize,
    function: impl Fn([Vector<S, T>; ROWS]) -> Vector<S, T>,
) {
    for_vectors!(of T, S, count, 1, |at, _N, lanes| function(load(simd, rows, at, lanes)).store_first(output.add(at), lanes));
}

#[inline(always)]
pub(super) unsafe fn sum<S: Simd, T: Lane, const ROWS: usize>(
    simd: S,
    rows: [*const T; ROWS],
    count: usize,
    function: impl Fn([Vector<S, T>; ROWS], Vector<S, T>) -> Vector<S, T>,
) -> T {
    let (zero, ones) = (Vector::splat(simd, T::ZERO), [T::ONE; 16]);
    let mut total = zero;
    for (start, count) in chunks(0..count, SUM_CHUNK) {
        let mut sums = [zero; 4];
        for_vectors!(of T, S, count, 4, |first, N, lanes| for (vector, sum) in sums[..N].iter_mut().enumerate() {
            let values = load(simd, rows, start + first + vector * lanes, lanes);
            *sum = *sum + function(values, Vector::load_first(simd, ones.as_ptr(), lanes));
        });
        total = total + ((sums[0] + sums[1]) + (sums[2] + sums[3]));
    }
    total.sum()
}

/// The greatest element. NaN may or may not propagate.
#[inline(always)]
pub(super) unsafe fn max_of<S: Simd, T: Lane>(simd: S, row: *const T, count: usize) -> T {
    let Some(last) = count.checked_sub(Vector::<S, T>::LANES) else {
        return (1..count).fold(row.read(), |max, at| max.max_or_nan(row.add(at).read()));
    };
    // The last vector may overlap the one before.
    let mut maxima = [Vector::load(simd, row.add(last)); 4];
    for_vectors!(of T, S, last.next_multiple_of(Vector::<S, T>::LANES), 4, |first, N, lanes| {
        for (vector, max) in maxima[..N].iter_mut().enumerate() {
            *max = max.quick_max(Vector::load(simd, row.add(first + vector * lanes)));
        }
    });
    maxima[0].quick_max(maxima[1]).quick_max(maxima[2].quick_max(maxima[3])).greatest()
}

/// Calls a block function of one argument.
#[inline(always)]
pub(super) unsafe fn apply<T>(function: BlockFn, output: *mut T, row: *const T, count: usize) {
    call(function, output.cast(), [row.cast()], count);
}

/// `y * (dy - sum(dy * y)) * scale`.
#[inline(always)]
pub(super) unsafe fn softmax_gradient<S: Simd, T: Lane>(
    simd: S,
    dx: *mut T,
    [y, dy]: [*const T; 2],
    scale: T,
    count: usize,
) {
    let dot = row_sum!(simd, count, [y = y, dy = dy] => y * dy);
    row_map!(simd, dx, count, [y = y, dy = dy] => y * (dy - dot) * scale);
}
