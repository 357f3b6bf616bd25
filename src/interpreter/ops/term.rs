//! Values of a graph, and arithmetic on them.

use std::ops;
use std::rc::Rc;

use stoker_kernels::{Function, Reduction};

use super::graph::{Graph, Rule};
use super::number::Number;
use super::{Description, Node, Primitive, Shape, Value};
use crate::dtype::{Dtype, Quantization};
use crate::error::error;

/// A value in a [`Graph`]. Functions of several terms broadcast them, and expect them to have one type.
#[derive(Clone, Copy)]
pub(super) struct Term<'g> {
    pub graph: &'g Graph,
    pub value: Value,
}

/// A term, or a number that takes the type of the term that it meets.
pub(super) trait Operand<'g> {
    fn beside(self, other: Term<'g>) -> Term<'g>;
}

impl<'g> Operand<'g> for Term<'g> {
    fn beside(self, _: Term<'g>) -> Term<'g> {
        self
    }
}

impl<'g, T: Into<Number>> Operand<'g> for T {
    fn beside(self, other: Term<'g>) -> Term<'g> {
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

impl<'g> Term<'g> {
    pub fn description(self) -> Description {
        self.graph.description(self.value)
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

    /// The primitive that made this term, and its first input.
    pub fn origin(self) -> Option<(Primitive, Self)> {
        match self.graph.maker(self.value)? {
            Node::Primitive(primitive, inputs, _) => Some((primitive, self.graph.term(*inputs.first()?))),
            Node::Custom { .. } => None,
        }
    }

    /// A constant of this term's type.
    pub fn scalar(self, number: impl Into<Number>) -> Self {
        self.graph.scalar(self.dtype(), number)
    }

    /// A constant of this term's type and shape.
    pub fn filled(self, number: impl Into<Number>) -> Self {
        self.scalar(number).expand(&self.shape())
    }

    /// Stops gradients at this term, which must be a new one.
    pub fn detached(self) -> Self {
        self.graph.detach(self.value);
        self
    }

    /// Gives the primitives from `input` to this term one gradient rule, which is faster or saves less than theirs.
    pub fn with_rule(
        self,
        input: Self,
        rule: impl for<'a> Fn(Term<'a>, Term<'a>, Term<'a>) -> Term<'a> + 'static,
    ) -> Self {
        self.graph.set_rule(self.value, Rule { input: input.value, gradient: Rc::new(rule), is_shortcut: true });
        self
    }

    /// As `with_rule`, where the primitives' rules would give a wrong gradient. No flag turns it off.
    pub fn with_required_rule(
        self,
        input: Self,
        rule: impl for<'a> Fn(Term<'a>, Term<'a>, Term<'a>) -> Term<'a> + 'static,
    ) -> Self {
        self.graph.set_rule(self.value, Rule { input: input.value, gradient: Rc::new(rule), is_shortcut: false });
        self
    }

    fn apply(function: Function, inputs: &[Self], dtype: Dtype) -> Self {
        let graph = inputs[0].graph;
        let shape = inputs.iter().fold(Shape::new(), |shape, input| broadcast(graph, &shape, &input.shape()));
        let shape = if graph.check().is_ok() { shape } else { Shape::from_elem(1, shape.len()) };
        let inputs: Vec<Self> = inputs.iter().map(|input| input.expand(&shape)).collect();
        graph.apply(Primitive::Map(function), &inputs, Description::new(dtype, &shape))
    }

    pub fn map(self, function: Function) -> Self {
        Self::apply(function, &[self], self.dtype())
    }

    pub fn zip(self, function: Function, other: impl Operand<'g>) -> Self {
        let dtype = match function {
            Function::Equal | Function::Less | Function::LessOrEqual => Dtype::Bool,
            Function::Random => Dtype::Float32,
            _ => self.dtype(),
        };
        Self::apply(function, &[self, other.beside(self)], dtype)
    }

    pub fn cast(self, dtype: Dtype) -> Self {
        if self.dtype() == dtype { self } else { Self::apply(Function::Cast, &[self], dtype) }
    }

    /// In `float32` if it is a 16-bit real, so that a formula rounds once.
    pub fn widened(self) -> Self {
        if matches!(self.dtype(), Dtype::Float16 | Dtype::Bfloat16) { self.cast(Dtype::Float32) } else { self }
    }

    pub fn relabel(self, quantization: Option<Quantization>) -> Self {
        let description = self.description();
        if description.quantization == quantization {
            return self;
        }
        self.graph.apply(Primitive::Relabel, &[self], Description { quantization, ..description })
    }

    /// The numbers that a quantised term stands for, as `dtype`. Any other term is left as it is.
    pub fn dequantized(self, dtype: Dtype) -> Self {
        let Some(Quantization { scale, zero_point }) = self.description().quantization else { return self };
        (self.relabel(None).cast(dtype) - i64::from(zero_point)) * f64::from(scale)
    }

    /// Multiplies, unless that would change nothing.
    pub fn scaled(self, factor: f64) -> Self {
        if factor == 1.0 { self } else { self * factor }
    }

    pub fn exp(self) -> Self {
        self.map(Function::Exp)
    }

    /// A tie's gradient goes to `self`.
    pub fn max(self, other: impl Operand<'g>) -> Self {
        self.zip(Function::Max, other)
    }

    /// A tie's gradient goes to `self`.
    pub fn min(self, other: impl Operand<'g>) -> Self {
        self.zip(Function::Min, other)
    }

    pub fn equals(self, other: impl Operand<'g>) -> Self {
        self.zip(Function::Equal, other)
    }

    pub fn below(self, other: impl Operand<'g>) -> Self {
        self.zip(Function::Less, other)
    }

    pub fn at_most(self, other: impl Operand<'g>) -> Self {
        self.zip(Function::LessOrEqual, other)
    }

    pub fn above(self, other: impl Operand<'g>) -> Self {
        other.beside(self).below(self)
    }

    pub fn at_least(self, other: impl Operand<'g>) -> Self {
        other.beside(self).at_most(self)
    }

    /// This term where `condition` holds, and `other` elsewhere.
    pub fn when(self, condition: Self, other: impl Operand<'g>) -> Self {
        Self::apply(Function::Where, &[condition, self, other.beside(self)], self.dtype())
    }

    /// `other` where `condition` holds, and this term elsewhere.
    pub fn unless(self, condition: Self, other: impl Operand<'g>) -> Self {
        other.beside(self).when(condition, self)
    }

    /// Zero and NaN stay as they are.
    pub fn sign(self) -> Self {
        self.unless(self.above(0), 1).unless(self.below(0), -1).detached()
    }

    /// Over rising `axes`, which keep extent 1. No elements give the reduction's identity.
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

    /// Running sums.
    pub fn scan(self, axis: usize) -> Self {
        self.graph.apply(Primitive::Scan { axis }, &[self], self.description())
    }

    /// Of matrices whose inner extents agree. Their leading axes broadcast.
    pub fn matmul(self, other: Self) -> Self {
        let (a, b) = (self.shape(), other.shape());
        let ((a_batch, a), (b_batch, b)) = (a.split_at(a.len() - 2), b.split_at(b.len() - 2));
        let batch = broadcast(self.graph, a_batch, b_batch);
        let batched = |matrix: &[i64]| [&batch[..], matrix].concat();
        let shape = batched(&[a[0], b[1]]);
        if a[1] == 0 {
            return self.scalar(0).expand(&shape);
        }
        let inputs = [self.expand(&batched(a)), other.expand(&batched(b))];
        self.graph.apply(Primitive::MatMul, &inputs, Description::new(self.dtype(), &shape))
    }
}

macro_rules! binary {
    ($($trait:ident $method:ident $function:ident;)*) => {$(
        impl<'g, T: Operand<'g>> ops::$trait<T> for Term<'g> {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                self.zip(Function::$function, other)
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

impl ops::Neg for Term<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.map(Function::Neg)
    }
}

impl ops::Not for Term<'_> {
    type Output = Self;
    fn not(self) -> Self {
        self.map(Function::Not)
    }
}
