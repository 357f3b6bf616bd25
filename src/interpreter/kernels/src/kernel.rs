//! Kernels: work that reads strided inputs and writes one dense output.

use crate::{Element, Expression, View};

/// All that is known of a piece of work but the addresses of its memory.
///
/// Its results depend on nothing but this and the inputs' values: not on their views or addresses, the number of
/// threads, or whether an expression was computed in one kernel or in several. A matrix product alone may round
/// differently for other strides.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    /// What is done.
    pub work: Work,
    /// What it reads. None is empty.
    pub inputs: Vec<Operand>,
    /// The output's type.
    pub element: Element,
    /// The output's elements, never 0.
    pub count: usize,
}

/// An input of a [`Kernel`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Operand {
    /// Its type.
    pub element: Element,
    /// Where its elements lie.
    pub view: View,
}

/// Row-major positions seen as `[outer, length, inner]`. A *line* is the `length` of them that share the other two.
/// None of the three is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Lines {
    pub outer: usize,
    pub length: usize,
    pub inner: usize,
}

/// What a [`Kernel`] does. Arithmetic is on [`Element::widened`] types only.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Work {
    /// The expression at each position. The output may be the very memory of a dense input with elements of the same
    /// size. No other work's output overlaps an input.
    Map(Expression),
    /// One element for each line of the expression's values, in an order that depends on the lines alone.
    Reduce(Expression, Reduction, Lines),
    /// The running sums along each line of a dense input of integers or reals. Those of `F32` accumulate with at
    /// least twice its precision.
    Scan(Lines),
    /// Picks `picks` elements of any type from each line of input 0, which is dense. Input 1 has an `I64` index for
    /// each position of `[outer, picks, inner]`. A negative one counts from the end, and one out of range is a failure.
    #[allow(missing_docs)]
    Gather { lines: Lines, picks: usize, trusted: bool },
    /// Copies input 0, and then combines input 2 into it at the indices of input 1, which are as for `Gather`, in the
    /// order of `picks`. `trusted` says that no index can be out of range, so nobody need wait to hear of one.
    #[allow(missing_docs)]
    Scatter { lines: Lines, picks: usize, trusted: bool, combine: Combine },
    /// Copies each input, of any type, to its region of the output, in order. Together they cover it.
    Assemble(Vec<Region>),
    /// Matrix products of integers, reals or complex numbers. Each input's view gives the starts of its matrices.
    MatMul(Product),
    /// A function of each row of a dense input of reals. Only the CPU has these: devices run their decompositions.
    #[allow(missing_docs)]
    Rows { function: RowFunction, length: usize },
}

/// How a line becomes one element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reduction {
    /// Integers, reals and complex numbers. The error of a long sum grows no faster than a pairwise one's.
    Sum,
    /// Integers and reals.
    Product,
    /// Integers and reals. NaN wins.
    Max,
    /// Integers and reals. NaN wins.
    Min,
    /// The `I64` index of what `Max` gives. Of equals it is the first, or the `last`.
    #[allow(missing_docs)]
    ArgMax { last: bool },
    /// As `ArgMax`.
    #[allow(missing_docs)]
    ArgMin { last: bool },
}

/// How a scattered element meets the one in its place. `Replace` takes any type, and the rest integers and reals.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Combine {
    Replace,
    Add,
    Mul,
    Max,
    Min,
}

/// The places in an output that one input is copied to. No two of them are the same.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Region {
    /// The place of position 0.
    pub start: usize,
    /// The others, from there.
    pub view: View,
}

/// The sizes of `batch` products of `[m, k]` by `[k, n]`. None is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Product {
    pub batch: usize,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    /// For each input, the strides from row to row and from column to column. They may be zero or negative.
    pub strides: [[isize; 2]; 2],
}

/// A hot composite that reads each row from the cache, where its decomposition would make several passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RowFunction {
    /// `exp(x - max) / sum(exp(x - max))`.
    Softmax,
    /// `x - max - log(sum(exp(x - max)))`.
    LogSoftmax,
    /// `d / sqrt(mean(d * d) + epsilon)`, where `d` is `x` less its mean if `center`, and else `x`.
    #[allow(missing_docs)]
    Normalize { center: bool, epsilon_f32_bits: u32 },
}
