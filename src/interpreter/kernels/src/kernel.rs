//! Kernels: work that reads strided inputs and writes dense outputs.

use crate::{Element, Expression, FusedWork, View};

/// A complete description of one computation, except for the addresses of its inputs and output.
///
/// Results depend only on this description and the inputs' values. They do not depend on the inputs' views or
/// addresses, on the number of threads, or on whether an expression was fused. Only a matrix multiplication or a
/// fused primitive may round differently for other strides.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    /// What is done.
    pub work: Work,
    /// What it reads. Each input has at least one element.
    pub inputs: Vec<Operand>,
    /// The first output's type.
    pub element: Element,
    /// The number of elements in the first output, never 0.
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

/// A shape collapsed around one axis, to `[outer, length, inner]`. No extent is 0.
///
/// A *line* is the 1-D slice `[o, :, i]`. For example, reducing axis 1 of `[2, 3, 4, 5]` has the lines `[2, 3, 20]`.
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
    /// Evaluates the expression elementwise. It can run in place: the output may be exactly the memory of a dense input
    /// whose elements have the same size. Otherwise only an optimiser's update may.
    Map(Expression),
    /// Reduces the expression's values from `[outer, length, inner]` to `[outer, inner]`. The order in which values are
    /// combined depends only on that shape.
    Reduce(Expression, Reduction, Lines),
    /// The inclusive prefix sum along each line of a dense input of integers or reals. Sums of `F32` accumulate with at
    /// least twice its precision.
    Scan(Lines),
    /// `output[o, p, i] = data[o, indices[o, p, i], i]`, for any type. Input 0 is the dense data, `[outer, length,
    /// inner]`. Input 1 is the `I64` indices, `[outer, index_count, inner]`. A negative index counts from the end, and
    /// one out of range is an error. `in_bounds` promises that there is no such index, so a device's caller need not
    /// wait for the check.
    #[allow(missing_docs)]
    Gather { lines: Lines, index_count: usize, in_bounds: bool },
    /// Copies input 0 to the output, and then combines each `updates[o, p, i]` (input 2) into `output[o, indices[o, p,
    /// i], i]`, in rising order of `p`. The indices (input 1) and `in_bounds` are as for `Gather`.
    #[allow(missing_docs)]
    Scatter { lines: Lines, index_count: usize, in_bounds: bool, combine: Combine },
    /// Copies each input, of any type, to its region of the output, in order. Together the regions cover the output.
    /// Concatenation and padding are done this way.
    Assemble(Vec<Region>),
    /// Batched matrix multiplication of integers, reals or complex numbers. Each input's view maps an index in the
    /// batch to the start of that matrix. The CPU also takes some narrow inputs: see `cpu::multiplies_directly`.
    MatMul(MatMul),
    /// A `MatMul` of inputs 0 and 1, and then a `Map` whose input 0 is that product. Only the CPU has this.
    MatMulWithEpilogue(MatMul, Expression),
    /// A convolution of inputs 0 and 1, and then a `Map` whose input 0 is its result as that lies in memory. Only the CPU
    /// has this.
    ConvWithEpilogue(Box<FusedWork>, Expression),
    /// A fused primitive, for a device that has said that it has a kernel. Only this work has several outputs.
    Fused(Box<FusedWork>),
}

/// How a line becomes one element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reduction {
    /// Integers, reals and complex numbers. The error of a long sum grows no faster than a pairwise one's.
    Sum,
    /// Integers and reals.
    Product,
    /// Integers and reals. NaN propagates.
    Max,
    /// Integers and reals. NaN propagates.
    Min,
    /// The `I64` index of the maximum. A tie gives the first index, or the last one if `last` is set.
    #[allow(missing_docs)]
    ArgMax { last: bool },
    /// As `ArgMax`, for the minimum.
    #[allow(missing_docs)]
    ArgMin { last: bool },
}

/// How a scatter combines an update with the element that is there. `Replace` takes any type, and the rest take
/// integers and reals.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Combine {
    Replace,
    Add,
    Mul,
    Max,
    Min,
}

/// The part of an output that one input is copied to. No two of its positions have the same offset.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Region {
    /// The offset of position 0 in the output, in elements.
    pub start: usize,
    /// The offsets of all positions, relative to `start`.
    pub view: View,
}

/// The shapes of a multiplication of `[batch, m, k]` by `[batch, k, n]`. No extent is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct MatMul {
    pub batch: usize,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    /// For each input, the strides from row to row and from column to column. They may be zero or negative.
    pub strides: [[isize; 2]; 2],
    /// Whether input 1 is `F32` in the form that `cpu::pack_panels` gives it. Only the CPU has this.
    pub has_panels: bool,
}
