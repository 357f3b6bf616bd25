//! Arithmetic and reductions on a [`Var`]. A function of several broadcasts them, and expects them to have one dtype.

use std::ops;
use std::rc::Rc;

use stoker_kernels::{Function, Reduction};

use super::graph::{CompositeVjp, Graph, Var};
use super::number::Number;
use super::{Description, Node, Primitive, Shape};
use crate::dtype::{Dtype, Quantization};
use crate::error::error;

/// An operand: a [`Var`], or a number that becomes a constant with the dtype of the other operand.
pub(super) trait IntoVar<'g> {
    fn into_var(self, other: Var<'g>) -> Var<'g>;
}

impl<'g> IntoVar<'g> for Var<'g> {
    fn into_var(self, _: Var<'g>) -> Var<'g> {
        self
    }
}

impl<'g, T: Into<Number>> IntoVar<'g> for T {
    fn into_var(self, other: Var<'g>) -> Var<'g> {
        other.scalar(self)
    }
}

/// The shape that both of these broadcast to.
pub(super) fn broadcast(graph: &Graph, a: &[i64], b: &[i64]) -> Shape {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = Shape::from_slice(long);
    for (extent, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *extent == 1 {
            *extent = other;
        } else if other != 1 && other != *extent {
            graph.fail(error!(Argument, "shapes {a:?} and {b:?} do not broadcast: {extent} meets {other}"));
        }
    }
    shape
}

impl<'g> Var<'g> {
    pub fn description(self) -> Description {
        self.graph.description(self.id)
    }

    pub fn dtype(self) -> Dtype {
        self.description().dtype
    }

    pub fn shape(self) -> Shape {
        self.description().shape
    }

    pub fn rank(self) -> usize {
        self.shape().len()
    }

    pub fn count(self) -> i64 {
        self.shape().iter().product()
    }

    /// The primitive that produced this tensor, and that primitive's first input.
    pub fn producing_primitive(self) -> Option<(Primitive, Self)> {
        match self.graph.producer(self.id)? {
            Node::Primitive(primitive, inputs, _) => Some((primitive, self.graph.var(*inputs.first()?))),
            Node::Fused { .. } | Node::Custom { .. } => None,
        }
    }

    /// A constant of rank 0 with the same dtype.
    pub fn scalar(self, number: impl Into<Number>) -> Self {
        self.graph.scalar(self.dtype(), number)
    }

    /// A constant with the same dtype and shape.
    pub fn full_like(self, number: impl Into<Number>) -> Self {
        self.scalar(number).expand(&self.shape())
    }

    /// Stops gradients here. It marks the value itself, so that must be a new one which nothing else uses.
    pub fn detached(self) -> Self {
        self.graph.detach(self.id);
        self
    }

    /// Sets a custom VJP for the primitives from `input` to this tensor, which is faster or saves fewer tensors than
    /// theirs. `rule` takes the input, the output and the output's gradient.
    pub fn with_rule(self, input: Self, rule: impl for<'a> Fn(Var<'a>, Var<'a>, Var<'a>) -> Var<'a> + 'static) -> Self {
        self.with_rules(&[input], move |inputs, y, dy| vec![rule(inputs[0], y, dy)])
    }

    /// As `with_rule`, for several inputs. The gradients that are not needed are dropped as dead code.
    pub fn with_rules(
        self,
        inputs: &[Self],
        rule: impl for<'a> Fn(&[Var<'a>], Var<'a>, Var<'a>) -> Vec<Var<'a>> + 'static,
    ) -> Self {
        let inputs = inputs.iter().map(|input| input.id).collect();
        self.graph.set_rule(self.id, CompositeVjp { inputs, gradient: Rc::new(rule), is_optional: true });
        self
    }

    /// Marks this tensor's rule as one that no flag turns off, because the primitives' rules would be wrong.
    pub fn requiring_rule(self) -> Self {
        let rule = self.graph.rule(self.id).expect("a rule has been set");
        self.graph.set_rule(self.id, CompositeVjp { is_optional: false, ..rule });
        self
    }

    fn apply(function: Function, inputs: &[Self], dtype: Dtype) -> Self {
        let graph = inputs[0].graph;
        let shape = inputs.iter().fold(Shape::new(), |shape, input| broadcast(graph, &shape, &input.shape()));
        let shape = if graph.check().is_ok() { shape } else { Shape::from_elem(1, shape.len()) };
        let inputs: Vec<Self> = inputs.iter().map(|input| input.expand(&shape)).collect();
        graph.apply(Primitive::Map(function), &inputs, Description::new(dtype, &shape))
    }

    pub fn unary(self, function: Function) -> Self {
        Self::apply(function, &[self], self.dtype())
    }

    pub fn binary(self, function: Function, other: impl IntoVar<'g>) -> Self {
        let dtype = match function {
            Function::Equal | Function::Less | Function::LessOrEqual => Dtype::Bool,
            Function::Random => Dtype::Float32,
            _ => self.dtype(),
        };
        Self::apply(function, &[self, other.into_var(self)], dtype)
    }

    pub fn cast(self, dtype: Dtype) -> Self {
        if self.dtype() == dtype { self } else { Self::apply(Function::Cast, &[self], dtype) }
    }

    /// The same bits as another type of the same size. A `bool` is 0 or 1.
    pub fn reinterpret(self, dtype: Dtype) -> Self {
        if self.dtype() == dtype || [self.dtype(), dtype].contains(&Dtype::Bool) {
            return self.cast(dtype);
        }
        self.graph.apply(Primitive::Reinterpret, &[self], Description::new(dtype, &self.shape()))
    }

    /// Casts a 16-bit real to `float32`, so that a formula rounds only once.
    pub fn widened(self) -> Self {
        if matches!(self.dtype(), Dtype::Float16 | Dtype::Bfloat16) { self.cast(Dtype::Float32) } else { self }
    }

    /// The same bytes with another quantisation, or none.
    pub fn relabel(self, quantization: Option<Quantization>) -> Self {
        let description = self.description();
        if description.quantization == quantization {
            return self;
        }
        self.graph.apply(Primitive::Relabel, &[self], Description { quantization, ..description })
    }

    /// Dequantises to `dtype`. A tensor that is not quantised is returned as it is.
    pub fn dequantized(self, dtype: Dtype) -> Self {
        let Some(Quantization { scale, zero_point }) = self.description().quantization else { return self };
        (self.relabel(None).cast(dtype) - i64::from(zero_point)) * f64::from(scale)
    }

    /// Multiplies, unless that would change nothing.
    pub fn scaled(self, factor: f64) -> Self {
        if factor == 1.0 { self } else { self * factor }
    }

    pub fn exp(self) -> Self {
        self.unary(Function::Exp)
    }

    /// `exp(x) - 1`, without cancellation near 0.
    pub fn exp_m1(self) -> Self {
        (self * 0.5).unary(Function::Tanh) * (self.exp() + 1)
    }

    /// A tie's gradient goes to `self`.
    pub fn max(self, other: impl IntoVar<'g>) -> Self {
        self.binary(Function::Max, other)
    }

    /// A tie's gradient goes to `self`.
    pub fn min(self, other: impl IntoVar<'g>) -> Self {
        self.binary(Function::Min, other)
    }

    pub fn equal(self, other: impl IntoVar<'g>) -> Self {
        self.binary(Function::Equal, other)
    }

    pub fn less(self, other: impl IntoVar<'g>) -> Self {
        self.binary(Function::Less, other)
    }

    pub fn less_equal(self, other: impl IntoVar<'g>) -> Self {
        self.binary(Function::LessOrEqual, other)
    }

    pub fn greater(self, other: impl IntoVar<'g>) -> Self {
        other.into_var(self).less(self)
    }

    pub fn greater_equal(self, other: impl IntoVar<'g>) -> Self {
        other.into_var(self).less_equal(self)
    }

    /// `self` where `condition` holds, and `other` elsewhere.
    pub fn where_(self, condition: Self, other: impl IntoVar<'g>) -> Self {
        Self::apply(Function::Where, &[condition, self, other.into_var(self)], self.dtype())
    }

    /// `other` where `condition` holds, and `self` elsewhere.
    pub fn masked_fill(self, condition: Self, other: impl IntoVar<'g>) -> Self {
        other.into_var(self).where_(condition, self)
    }

    /// Flips every bit of an integer, which reverses the order.
    pub fn complement(self) -> Self {
        let ones = Number::lowest(self.dtype()).integer() | Number::highest(self.dtype()).integer();
        self.binary(Function::BitXor, Number::Integer(ones))
    }

    /// Zero and NaN stay as they are.
    pub fn sign(self) -> Self {
        self.masked_fill(self.greater(0), 1).masked_fill(self.less(0), -1).detached()
    }

    /// Reduces the sorted `axes`, which keep extent 1. Reducing no elements gives the reduction's identity.
    pub fn reduce(self, reduction: Reduction, axes: &[usize]) -> Self {
        let (mut shape, length) = (self.shape(), self.length(axes));
        axes.iter().for_each(|&axis| shape[axis] = 1);
        let (dtype, identity) = match reduction {
            Reduction::ArgMax { .. } | Reduction::ArgMin { .. } => (Dtype::Int64, None),
            Reduction::Sum => (self.dtype(), Some(0.into())),
            Reduction::Product => (self.dtype(), Some(1.into())),
            Reduction::Max => (self.dtype(), Some(Number::lowest(self.dtype()))),
            Reduction::Min => (self.dtype(), Some(Number::highest(self.dtype()))),
        };
        match (length, identity) {
            (0, Some(identity)) => self.scalar(identity).expand(&shape),
            (1, Some(_)) => self,
            _ => {
                let primitive = Primitive::Reduce { reduction, axes: axes.to_vec() };
                self.graph.apply(primitive, &[self], Description::new(dtype, &shape))
            }
        }
    }

    /// How many elements a reduction over `axes` takes.
    pub fn length(self, axes: &[usize]) -> i64 {
        let shape = self.shape();
        axes.iter().map(|&axis| shape[axis]).product()
    }

    pub fn sum(self, axes: &[usize]) -> Self {
        self.reduce(Reduction::Sum, axes)
    }

    pub fn mean(self, axes: &[usize]) -> Self {
        self.sum(axes) / self.length(axes)
    }

    /// The inclusive prefix sum along `axis`.
    pub fn scan(self, axis: usize) -> Self {
        self.graph.apply(Primitive::Scan { axis }, &[self], self.description())
    }

    /// Multiplies `[..., m, k]` by `[..., k, n]`. The leading axes broadcast.
    pub fn matmul(self, other: Self) -> Self {
        self.matmul_as(other, self.dtype())
    }

    /// As `matmul`, of factors that may be narrower than the product's `dtype`.
    pub fn matmul_as(self, other: Self, dtype: Dtype) -> Self {
        let (a, b) = (self.shape(), other.shape());
        let ((a_batch, a), (b_batch, b)) = (a.split_at(a.len() - 2), b.split_at(b.len() - 2));
        let batch = broadcast(self.graph, a_batch, b_batch);
        let batched = |matrix: &[i64]| [&batch[..], matrix].concat();
        let shape = batched(&[a[0], b[1]]);
        if a[1] == 0 {
            return self.graph.scalar(dtype, 0).expand(&shape);
        }
        let inputs = [self.expand(&batched(a)), other.expand(&batched(b))];
        self.graph.apply(Primitive::MatMul, &inputs, Description::new(dtype, &shape))
    }
}

macro_rules! binary {
    ($($trait:ident $method:ident $function:ident;)*) => {$(
        impl<'g, T: IntoVar<'g>> ops::$trait<T> for Var<'g> {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                self.binary(Function::$function, other)
            }
        }
    )*};
}

binary! {
    Add add Add;
    Sub sub Sub;
    Mul mul Mul;
    Div div Div;
    Rem rem Rem;
    BitAnd bitand And;
    BitOr bitor Or;
}

impl ops::Neg for Var<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.unary(Function::Neg)
    }
}

impl ops::Not for Var<'_> {
    type Output = Self;
    fn not(self) -> Self {
        self.unary(Function::Not)
    }
}
