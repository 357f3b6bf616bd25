//! Ordering the elements of a [`Var`]: integer sort keys, and the indices of the greatest.

use stoker_kernels::{Function, Fused, Reduction};

use super::graph::{Var, fused};
use super::number::Number;
use crate::dtype::Dtype;

impl Var<'_> {
    /// An `int32` or `int64` for each element, in the same order. The zeros are equal, and so are all NaNs, which are
    /// the greatest.
    pub fn sort_keys(self) -> Self {
        let x = self.widened();
        let dtype = if x.dtype().size() == 8 || x.dtype() == Dtype::Uint32 { Dtype::Int64 } else { Dtype::Int32 };
        let infinity = match x.dtype() {
            Dtype::Float32 => f32::INFINITY.to_bits().into(),
            Dtype::Float64 => f64::INFINITY.to_bits().cast_signed(),
            Dtype::Uint64 => return x.cast(dtype) + i64::MIN,
            _ => return x.cast(dtype),
        };
        let (bits, highest) = (x.reinterpret(dtype), Number::highest(dtype));
        let size = bits.binary(Function::BitAnd, highest);
        size.masked_fill(bits.less(0), -size).masked_fill(size.greater(infinity), highest)
    }

    /// The indices of the `k` greatest sort keys in each row of a matrix, in falling order. A tie goes to the lower
    /// index.
    pub fn top_k(self, k: i64) -> Self {
        match k {
            _ if k == 0 || self.count() == 0 => self.graph.scalar(Dtype::Int64, 0).expand(&self.shape_with(1, k)),
            1 => self.reduce(Reduction::ArgMax { last: false }, &[1]),
            _ => fused(Fused::TopK, [self], |[keys]| [bitonic_top_k(keys, k)])[0],
        }
    }
}

/// Keys, with the index that each started at. Their shape changes, but they stay in row-major order.
#[derive(Clone, Copy)]
struct Entries<'g> {
    keys: Var<'g>,
    indices: Var<'g>,
}

impl<'g> Entries<'g> {
    fn viewed(self, view: impl Fn(Var<'g>) -> Var<'g>) -> Self {
        Self { keys: view(self.keys), indices: view(self.indices) }
    }

    fn beats(self, other: Self) -> Var<'g> {
        self.keys.greater(other.keys) | (self.keys.equal(other.keys) & self.indices.less(other.indices))
    }

    fn where_(self, condition: Var<'g>, other: Self) -> Self {
        Self { keys: self.keys.where_(condition, other.keys), indices: self.indices.where_(condition, other.indices) }
    }

    /// Splits the rows into runs of `2 * half`, as `[runs, 2, half]`. Also gives each entry's partner in the other half,
    /// which is at the same place there, or with `mirrored` at the opposite one.
    fn paired(self, half: i64, mirrored: bool) -> (Self, Self) {
        let own = self.viewed(|x| x.reshape(&[x.count() / (2 * half), 2, half]));
        (own, own.viewed(|x| if mirrored { x.reversed(1).reversed(2) } else { x.reversed(1) }))
    }

    /// One layer of comparators, which moves the better of each pair to the first half of its run.
    fn exchanged(self, half: i64, mirrored: bool) -> Self {
        let (own, partner) = self.paired(half, mirrored);
        own.where_(own.beats(partner).equal(own.keys.indices(1).equal(0)), partner)
    }

    /// Sorts each bitonic run of this length.
    fn merged(self, length: i64) -> Self {
        (0..length.ilog2()).rev().fold(self, |entries, power| entries.exchanged(1 << power, false))
    }
}

/// A bitonic network. It sorts runs of at least `k` entries, and then keeps the better half of each two runs until one
/// is left.
fn bitonic_top_k(keys: Var<'_>, k: i64) -> Var<'_> {
    let (rows, length) = (keys.shape()[0], keys.shape()[1]);
    let [run, padded] = [k, length].map(|count| count.cast_unsigned().next_power_of_two().cast_signed());
    let keys = keys.pad(&[(0, 0), (0, padded - length)], Number::lowest(keys.dtype()));
    let mut entries = Entries { keys, indices: keys.indices(1).expand(&keys.shape()) };
    if keys.graph.check().is_err() {
        return keys.graph.scalar(Dtype::Int64, 0).expand(&[rows, k]);
    }
    for half in (0..run.ilog2()).map(|power| 1 << power) {
        entries = entries.exchanged(half, true).merged(half);
    }
    for _ in run.ilog2()..padded.ilog2() {
        let (own, partner) = entries.paired(run, true);
        let [own, partner] = [own, partner].map(|entries| entries.viewed(|x| x.narrow(1, 0, 1)));
        entries = own.where_(own.beats(partner), partner).merged(run);
    }
    entries.indices.reshape(&[rows, run]).narrow(1, 0, k)
}
