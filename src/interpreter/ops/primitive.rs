//! The primitives: all that an interpreter has to run.

use std::sync::Arc;

use stoker_kernels::{Combine, Function, Reduction, RowFunction};

use super::{Custom, Description, Shape};

/// What every operator comes down to. Each has one output, whose [`Description`] its [`Node`] gives.
///
/// A primitive takes the narrow types wherever a kernel takes their widened ones, and rounds its result once. Any
/// extent may be 0. Nothing broadcasts or promotes, and only `Relabel` and the views see a quantised tensor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Primitive {
    /// No inputs. These dense bytes.
    Constant(Arc<[u8]>),
    /// No inputs. Each `int64` element is its own row-major position.
    Positions,
    /// No inputs. A `uint64` scalar that is new on each run, for [`Function::Random`]. It is the next of the
    /// sequence that the operator's own seed starts, or without one of the channel's.
    Seed(Option<i64>),
    /// A function of inputs that all have the output's shape.
    Map(Function),
    /// A view of the same bytes with another quantisation, or none.
    Relabel,
    /// The same elements in the output's shape: a view wherever strides can express it.
    Reshape,
    /// A view whose axis `i` is the input's axis `self.0[i]`.
    Transpose(Vec<usize>),
    /// A view that repeats axes of extent 1, and adds axes in front.
    Expand,
    /// A view of the elements that lie at this placement in the input.
    Slice(Placement),
    /// A view of sliding windows. `axis` counts them, `step` apart, and a new last axis runs within each.
    #[allow(missing_docs)]
    Windows { axis: usize, step: i64, dilation: i64 },
    /// Each input at its placement in the output, later ones over earlier ones. Together they cover it.
    Assemble(Vec<Placement>),
    /// Over these axes, in rising order, which the output keeps with extent 1. An index counts row-major over them.
    /// They hold at least one element.
    #[allow(missing_docs)]
    Reduce { reduction: Reduction, axes: Vec<usize> },
    /// Running sums along an axis.
    #[allow(missing_docs)]
    Scan { axis: usize },
    /// Of data and `int64` indices that have the output's shape, which is the data's but for `axis`. There the data's
    /// extent is not 0 unless the indices are empty. `in_bounds` says that no index can be out of range.
    #[allow(missing_docs)]
    Gather { axis: usize, in_bounds: bool },
    /// Of data, indices as for `Gather`, and updates of the indices' shape.
    #[allow(missing_docs)]
    Scatter { axis: usize, in_bounds: bool, combine: Combine },
    /// Of `[..., m, k]` and `[..., k, n]`, whose leading axes are equal. `k` is not 0.
    MatMul,
    /// A direct kernel over the last axis, on the CPU. It is not among the primitives that a decomposition ends in.
    Rows(RowFunction),
}

/// Where a smaller tensor lies in a larger one of the same rank: its index `i` is `start + i * step` on each axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Placement {
    /// Within the larger tensor, unless the smaller is empty.
    pub starts: Shape,
    /// Not zero, and perhaps negative.
    pub steps: Shape,
}

/// An index into [`Lowered::values`].
pub type Value = usize;

/// One step of a [`Lowered`] operator.
#[derive(Clone)]
pub enum Node {
    /// A primitive, with its inputs and its output.
    Primitive(Primitive, Vec<Value>, Value),
    /// A host's operator.
    #[allow(missing_docs)]
    Custom { custom: Arc<dyn Custom>, attributes: Arc<str>, inputs: Vec<Option<Value>>, outputs: Vec<Value> },
}

/// An operator, for inputs of given descriptions, as primitives.
#[derive(Clone, Default)]
pub struct Lowered {
    /// The description of each value.
    pub values: Vec<Description>,
    /// The value of each input of the operator that was not omitted.
    pub inputs: Vec<Option<Value>>,
    /// In an order in which they can run. Each is needed for an output.
    pub nodes: Vec<Node>,
    /// As many as were asked for. One may be an input, or appear twice.
    pub outputs: Vec<Value>,
    /// The types of the composite operators that were decomposed although they have a direct kernel.
    pub decomposed: Vec<&'static str>,
}
