//! Fused primitives: composite operations that a device may run as one kernel.

use crate::Element;

/// A composite operation with any number of outputs. Each also has a decomposition into the plain primitives, which
/// defines it, and which runs wherever a device has no kernel for it.
///
/// An *image* is `[batch, channels, spatial...]`. `dy` is the gradient of the forward primitive's output.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Fused {
    /// `x, w -> y`, where `w` is `[filters, channels / groups, window...]`.
    Conv(Convolution),
    /// As `Conv` of one group, where `w` is given as `[panels, window * channels, width]`. The panels hold the filters.
    PanelConv(Convolution),
    /// `dy, w -> dx`, which is also a transposed convolution.
    ConvInputGradient(Convolution),
    /// `x, dy -> dw`.
    ConvWeightGradient(Convolution),
    /// `x -> y`. NaN propagates.
    MaxPool(Vec<WindowAxis>),
    /// `x, dy -> dx`. Tied elements share a window's gradient.
    MaxPoolGradient(Vec<WindowAxis>),
    /// `x -> y`: the sum of each window.
    SumPool(Vec<WindowAxis>),
    /// `dy -> dx`.
    SumPoolGradient(Vec<WindowAxis>),
    /// A function of each line along this axis.
    Rows(RowFunction, usize),
    /// The statistics of `x`, which is `[batch, channels, positions]`, in each group of channels. They cover one
    /// sample, or with `whole_batch` all. Each output is `[batch or 1, channels, 1]`.
    ///
    /// It is `x -> mean, variance`, or `x, dy -> mean, variance, sum(dy), sum(dy * (x - mean))`. The two sums are of
    /// one channel.
    #[allow(missing_docs)]
    Moments { groups: usize, whole_batch: bool },
    /// `q, k, v[, bias] -> y`, each `[batch, heads, sequence, size]`. `k` and `v` may have fewer heads. `bias` has the
    /// shape of the scores.
    Attention(Attention),
    /// `dy, q, k, v[, bias] -> dq, dk, dv`.
    AttentionGradient(Attention),
    /// `x, cos, sin -> y`: rotates pairs among the first elements of each row of `x`, which has rank 4. `cos` and `sin`
    /// have an element for each pair. A pair is two neighbours if `interleaved`, and otherwise one from each half.
    #[allow(missing_docs)]
    Rotate { interleaved: bool },
    /// `keys -> indices`: where each row of a matrix of `I32` or `I64` has its greatest elements, in falling order. A tie
    /// goes to the lower index.
    TopK,
    /// `a, b -> a @ b`, where `b` is given as `[panels, k, width]`. The CPU runs it as a [`crate::MatMul`].
    PanelMatMul,
    /// An optimiser's update of one tensor. It can run in place.
    Update(Optimizer),
    /// `x -> y, scale, zero_point`: ONNX's `DynamicQuantizeLinear`.
    DynamicQuantize,
    /// `a, b, a_zero_point, b_zero_point[, scale, bias] -> y`: the `I32` product of bytes less their zero points, or
    /// else that times `scale` plus `bias`. `a` is `[m, k]`, and `b` is `[k..., n]`, with `k` on any number of axes.
    /// `a_zero_point` is `[m]`, and the rest are `[n]`.
    QuantizedMatMul,
    /// `x, w, x_zero_point, w_zero_point[, bias, x_scale, w_scale, y_scale, y_zero_point] -> y`: ONNX's `ConvInteger`,
    /// or with all the inputs its `QLinearConv`. The zero points of `x` and `y` are `[1]`, and the other parameters are
    /// `[filters]`. The `I32` bias is added as a real, so that it cannot overflow.
    QuantizedConv(Convolution),
    /// Steps of a recurrent layer, from the last to the first if `reverse`. `x` is `[steps, batch, gates * size]` and has
    /// been through the input weights, and `r` is `[gates * size, size]`. Where `is_active`, which is `[steps, batch, 1]`,
    /// is false, a sample keeps its state. `y` is `h` after each step.
    #[allow(missing_docs)]
    Recurrent { cell: Cell, reverse: bool },
}

/// A recurrent cell, with ONNX's order of gates and its default activations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cell {
    /// `x, r, is_active, h, c -> y, h, c`.
    Lstm,
    /// `x, r, is_active, h, bias -> y, h`. The reset gate multiplies the recurrent product plus `bias`.
    Gru,
}

/// A `float32` that can be compared and hashed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Float(u32);

impl Float {
    /// Rounds a number to `float32`.
    pub fn new(value: f64) -> Self {
        Self((value as f32).to_bits())
    }

    /// The number.
    pub fn get(self) -> f32 {
        f32::from_bits(self.0)
    }
}

/// The geometry of a sliding window on one spatial axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WindowAxis {
    /// The input's extent.
    pub extent: i64,
    /// The window's extent, before dilation.
    pub length: i64,
    /// The distance between windows.
    pub stride: i64,
    /// The distance between a window's elements.
    pub dilation: i64,
    /// The padding at the start.
    pub before: i64,
    /// The padding that was asked for at the end. The last window may need more or less.
    pub after: i64,
    /// The number of windows, which is the extent of the output.
    pub count: i64,
}

/// A convolution's geometry.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Convolution {
    pub groups: usize,
    pub axes: Vec<WindowAxis>,
}

/// A function that finishes each row while that row is in the cache, where its decomposition would make several passes
/// over the whole tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RowFunction {
    /// `x -> exp(x - max) / sum(exp(x - max))`.
    Softmax,
    /// `y, dy -> y * (dy - sum(dy * y))`.
    SoftmaxGradient,
    /// `x -> x - max - log(sum(exp(x - max)))`.
    LogSoftmax,
    /// `y, dy -> dy - exp(y) * sum(dy)`.
    LogSoftmaxGradient,
    /// `y, label, dy -> (one_hot(label) - exp(y)) * dy`, with one `I64` label and one `dy` for each row.
    LogLikelihoodGradient,
    /// `x, scale[, bias] -> d / sqrt(mean(d * d) + epsilon) * scale + bias`, where `d` is `x` less its mean if
    /// `center`, and else `x`. `x` is a matrix, and the others are one row.
    #[allow(missing_docs)]
    Normalize { center: bool, epsilon: Float },
    /// `x, scale, dy -> dx, dscale, dbias`.
    #[allow(missing_docs)]
    NormalizeGradient { center: bool, epsilon: Float },
}

/// `softmax(cap(q k^T * scale) + bias) v`. A query whose scores are all `-inf` gives zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Attention {
    /// Multiplies the scores.
    pub scale: Float,
    /// If it is above 0, a score `s` becomes `softcap * tanh(s / softcap)`.
    pub softcap: Float,
    /// If it is given, query `i` sees only the keys up to `i` plus this.
    pub causal_offset: Option<usize>,
}

/// The formula of an update. Its inputs are the weights `x`, their gradient, the state, and then some single numbers.
/// Its outputs are the new weights and the new state. `g` is the gradient plus `decay * x`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Optimizer {
    /// The state is `v`, and the numbers are `rate, beta`. `v` becomes `alpha * v + beta * g`, and `x` loses `rate * v`,
    /// or with `nesterov`, `rate * (g + alpha * v)`.
    Momentum { decay: Float, alpha: Float, nesterov: bool },
    /// The state is `h`, and the numbers are `rate, epsilon`. `h` gains `g * g`, and `x` loses `rate * g / (sqrt(h) +
    /// epsilon)`.
    Adagrad { decay: Float },
    /// The state is `v, h`, and the numbers are `rate, epsilon, keep`. `v` and `h` are moving averages of `g` and `g *
    /// g`, and `x` becomes `keep * x - rate * v / (sqrt(h) + epsilon)`.
    Adam { decay: Float, alpha: Float, beta: Float },
}

/// A tensor's type, shape and strides. No extent is 0.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Strided {
    pub element: Element,
    pub shape: Vec<usize>,
    pub strides: Vec<isize>,
}

/// A tensor's axes as they lie in memory, outermost first. Channels-last is `[0, 2, 3, 1]`.
pub type AxisOrder = Vec<usize>;

impl Strided {
    /// How many elements it has.
    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// The order of its axes in memory, unless its elements overlap. An axis of extent 1 keeps its place.
    pub fn memory_order(&self) -> Option<AxisOrder> {
        let long = || (0..self.shape.len()).filter(|&axis| self.shape[axis] != 1);
        let mut sorted = Vec::from_iter(long());
        sorted.sort_by_key(|&axis| std::cmp::Reverse(self.strides[axis].unsigned_abs()));
        sorted.iter().rev().try_fold(1, |span: usize, &axis| {
            let stride = self.strides[axis].unsigned_abs();
            (stride >= span).then(|| span + stride * (self.shape[axis] - 1))
        })?;
        let mut order = Vec::from_iter(0..self.shape.len());
        long().zip(sorted).for_each(|(place, axis)| order[place] = axis);
        Some(order)
    }
}

/// How a device's kernel for a fused primitive wants its tensors to lie in memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layouts {
    /// Each input must be dense in this order. With `None`, it is read as it is.
    pub inputs: Vec<Option<AxisOrder>>,
    /// Each output is dense in this order.
    pub outputs: Vec<AxisOrder>,
}

/// Asks a device whether it has a kernel for a fused primitive with these inputs.
pub type KernelQuery = fn(&Fused, &[Strided]) -> Option<Layouts>;

/// A fused primitive, with tensors that lie as its device asked.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct FusedWork {
    pub primitive: Fused,
    pub inputs: Vec<Strided>,
    pub outputs: Vec<Strided>,
}

impl FusedWork {
    /// About how many multiply-adds or comparisons it takes, besides reading and writing each tensor once.
    pub fn operations(&self) -> usize {
        let (inputs, outputs) = (&self.inputs, &self.outputs);
        let convolution = |y: &Strided, w: &Strided| y.count().saturating_mul(w.count() / w.shape[0]);
        let attention = |q: &Strided, k: &Strided| q.count().saturating_mul(2 * k.shape[2]);
        match &self.primitive {
            Fused::Conv(_) => convolution(&outputs[0], &inputs[1]),
            Fused::PanelConv(_) => outputs[0].count().saturating_mul(inputs[1].shape[1]),
            Fused::ConvInputGradient(_) => convolution(&inputs[0], &inputs[1]),
            Fused::ConvWeightGradient(_) => convolution(&inputs[1], &outputs[0]),
            Fused::MaxPool(axes)
            | Fused::MaxPoolGradient(axes)
            | Fused::SumPool(axes)
            | Fused::SumPoolGradient(axes) => {
                let times = |count: usize, axis: &WindowAxis| count.saturating_mul((axis.count * axis.length) as usize);
                axes.iter().fold(inputs[0].shape[0] * inputs[0].shape[1], times)
            }
            Fused::TopK => inputs[0].count().saturating_mul(4).saturating_add(outputs[0].count().saturating_mul(500)),
            Fused::Attention(_) => attention(&inputs[0], &inputs[1]),
            Fused::AttentionGradient(_) => attention(&inputs[1], &inputs[2]).saturating_mul(3),
            Fused::QuantizedConv(_) => convolution(&outputs[0], &inputs[1]) / 4,
            Fused::QuantizedMatMul => inputs[0].shape[0].saturating_mul(inputs[1].count()) / 8,
            Fused::Recurrent { .. } => inputs[0].count().saturating_mul(inputs[1].shape[1]),
            _ => 0,
        }
    }

    /// The input whose memory this output may be written over, if there is one.
    pub fn overwritable_input(&self, output: usize) -> Option<usize> {
        matches!(self.primitive, Fused::Update(_)).then_some(if output == 0 { 0 } else { output + 1 })
    }
}
