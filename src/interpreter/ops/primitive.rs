//! The primitives: all that an interpreter has to run.

use std::sync::Arc;

use stoker_kernels::{Combine, Function, Fused, Reduction};

use super::{Custom, Description, Shape};

/// An operation that operators decompose into. Each has one output, whose [`Description`] its [`Node`] gives.
///
/// A primitive accepts a narrow type wherever a kernel accepts its widened one, and rounds its result once. Any extent
/// may be 0. No primitive broadcasts or promotes its inputs, and only `Relabel` and the views take a quantised tensor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Primitive {
    /// A dense tensor with these bytes. It has no inputs.
    Constant(Arc<[u8]>),
    /// An iota: each `int64` element is its own row-major position. It has no inputs.
    Positions,
    /// A `uint64` scalar for [`Function::Random`], which is new on each run. It is drawn from the sequence that the
    /// operator's `seed` attribute starts, or else from the channel's. It has no inputs.
    Seed(Option<i64>),
    /// An elementwise function of inputs that all have the output's shape.
    Map(Function),
    /// A view of the same bytes with another quantisation, or none.
    Relabel,
    /// A view of the same bytes as another type of the same size. Neither type is `bool`.
    Reinterpret,
    /// The same elements in the output's shape. It is a view wherever strides can express it.
    Reshape,
    /// A view whose axis `i` is the input's axis `self.0[i]`.
    Transpose(Vec<usize>),
    /// A broadcast: a view that repeats axes of extent 1, and adds axes in front.
    Expand,
    /// A view of a strided slice of the input.
    Slice(SliceSpec),
    /// A view of sliding windows. `axis` counts them, `step` apart, and a new last axis runs within each.
    #[allow(missing_docs)]
    Windows { axis: usize, step: i64, dilation: i64 },
    /// Writes each input to its slice of the output, in order. Together they cover the output.
    Assemble(Vec<SliceSpec>),
    /// Reduces these axes, which are sorted and hold at least one element. The output keeps them with extent 1. The
    /// index that `ArgMax` or `ArgMin` gives is row-major over them.
    #[allow(missing_docs)]
    Reduce { reduction: Reduction, axes: Vec<usize> },
    /// The inclusive prefix sum along an axis.
    #[allow(missing_docs)]
    Scan { axis: usize },
    /// ONNX's `GatherElements` of data and `int64` indices. The indices have the output's shape, which is the data's
    /// except on `axis`. There the data's extent is not 0 unless the indices are empty. `in_bounds` promises that no
    /// index is out of range.
    #[allow(missing_docs)]
    Gather { axis: usize, in_bounds: bool },
    /// ONNX's `ScatterElements` of data, indices as for `Gather`, and updates of the indices' shape.
    #[allow(missing_docs)]
    Scatter { axis: usize, in_bounds: bool, combine: Combine },
    /// Multiplies `[..., m, k]` by `[..., k, n]`, whose leading axes are equal. `k` is not 0. The inputs may be
    /// narrower than the output.
    MatMul,
}

/// A strided slice of a larger tensor of the same rank. On each axis, index `i` of the slice is `start + i * step`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SliceSpec {
    /// Within the larger tensor, unless the smaller is empty.
    pub starts: Shape,
    /// Not zero, and perhaps negative.
    pub steps: Shape,
}

/// An index into [`Lowered::values`].
pub type ValueId = usize;

/// One step of a [`Lowered`] operator.
#[derive(Clone)]
pub enum Node {
    /// A primitive, with its inputs and its output.
    Primitive(Primitive, Vec<ValueId>, ValueId),
    /// A fused primitive, which runs as its decomposition unless the device has a kernel for it.
    #[allow(missing_docs)]
    Fused { primitive: Fused, decomposition: Arc<Lowered>, inputs: Vec<ValueId>, outputs: Vec<ValueId> },
    /// A custom operator.
    #[allow(missing_docs)]
    Custom { custom: Arc<dyn Custom>, attributes: Arc<str>, inputs: Vec<Option<ValueId>>, outputs: Vec<ValueId> },
}

/// An operator decomposed into primitives, for inputs of given dtypes and shapes.
#[derive(Clone, Default)]
pub struct Lowered {
    /// The description of each value.
    pub values: Vec<Description>,
    /// The value of each input of the operator that was not omitted.
    pub inputs: Vec<Option<ValueId>>,
    /// In topological order. Each is needed for an output.
    pub nodes: Vec<Node>,
    /// As many as were asked for. One may be an input, or appear twice.
    pub outputs: Vec<ValueId>,
    /// The types of the composite operators whose own gradient rules were bypassed.
    pub decomposed: Vec<&'static str>,
}
