//! Elementwise expressions, in SSA form. A *position* is an element's index in row-major order.

use crate::{Element, Scalar};

/// A function of one, two or three elements. No function fails, and a multiplication is never contracted with an
/// addition into an FMA.
///
/// *Integers* are `I32`, `U32`, `I64` and `U64`, and wrap. *Reals* are `F32` and `F64`. Each variant lists the types
/// that it takes. The arguments and the result have one type unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Function {
    /// From any type to any other. A real rounds once, to the nearest even. A real becomes an integer by dropping its
    /// fraction and saturating, with 0 for NaN; an integer becomes another by wrapping. A complex number loses its
    /// imaginary part. Whatever is not zero is true.
    Cast,
    /// Integers, reals and complex numbers.
    Neg,
    /// Integers and reals.
    Abs,
    /// Reals.
    Floor,
    /// Reals.
    Ceil,
    /// Reals. Ties round to even.
    Round,
    /// Reals.
    Sqrt,
    /// Reals.
    Exp,
    /// Reals.
    Log,
    /// Reals: `log(1 + x)`.
    Log1p,
    /// Reals.
    Sin,
    /// Reals.
    Cos,
    /// Reals.
    Tanh,
    /// Reals.
    Erf,
    /// Reals.
    Atan,
    /// `Bool`.
    Not,
    /// Integers, reals and complex numbers.
    Add,
    /// Integers, reals and complex numbers.
    Sub,
    /// Integers, reals and complex numbers.
    Mul,
    /// Integers, reals and complex numbers. Integers round towards zero, and dividing one by zero gives zero.
    Div,
    /// Integers and reals, with the sign of the first argument. An integer's remainder by zero is zero.
    Rem,
    /// Integers and reals. An integer to a negative power is zero, unless it is 1 or -1.
    Pow,
    /// Integers and reals. NaN propagates.
    Max,
    /// Integers and reals. NaN propagates.
    Min,
    /// From integers, reals or complex numbers to `Bool`.
    Equal,
    /// From integers or reals to `Bool`.
    Less,
    /// From integers or reals to `Bool`.
    LessOrEqual,
    /// `Bool`.
    And,
    /// `Bool`.
    Or,
    /// Integers.
    BitAnd,
    /// Integers.
    BitOr,
    /// Integers.
    BitXor,
    /// Integers. A negative amount, or one of at least the width, shifts every bit out.
    ShiftLeft,
    /// Integers, with amounts as for `ShiftLeft`. A signed integer keeps its sign.
    ShiftRight,
    /// From a `U64` seed and an `I64` position to an `F32` in [0, 1), the same on every device: the top 24 bits of
    /// SplitMix64's output for the state `seed + (position + 1) * 0x9e3779b97f4a7c15`, over 2^24.
    Random,
    /// The second argument where the first, a `Bool`, is true, and else the third. Any type.
    Where,
}

impl Function {
    /// How many arguments it takes.
    pub const fn arity(self) -> usize {
        use Function::*;
        match self {
            Cast | Neg | Abs | Floor | Ceil | Round | Sqrt | Exp | Log | Log1p | Sin | Cos | Tanh | Erf | Atan => 1,
            Not => 1,
            Add | Sub | Mul | Div | Rem | Pow | Max | Min | Equal | Less | LessOrEqual | And | Or | Random => 2,
            BitAnd | BitOr | BitXor | ShiftLeft | ShiftRight => 2,
            Where => 3,
        }
    }
}

/// Where an [`Instruction`]'s value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    /// The element of this input of the kernel.
    Input(u16),
    /// The same value at every position.
    Constant(Scalar),
    /// The position itself, as an `I64`.
    Position,
    /// A function of earlier instructions. Arguments beyond its arity are 0.
    Apply(Function, [u16; 3]),
}

/// One value of an [`Expression`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Instruction {
    /// How the value is computed.
    pub operation: Operation,
    /// Its type.
    pub element: Element,
}

impl Instruction {
    /// The instructions that it reads.
    pub fn arguments(&self) -> &[u16] {
        match &self.operation {
            Operation::Apply(function, arguments) => &arguments[..function.arity()],
            _ => &[],
        }
    }
}

/// Instructions in order. The last is the result, and every other is used.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Expression(pub Vec<Instruction>);

impl Expression {
    /// The most instructions in an expression.
    pub const MAX_INSTRUCTIONS: usize = 96;
    /// The most inputs that an expression reads.
    pub const MAX_INPUTS: usize = 12;

    /// Appends an instruction, and returns its index.
    pub fn push(&mut self, operation: Operation, element: Element) -> u16 {
        self.0.push(Instruction { operation, element });
        (self.0.len() - 1) as u16
    }

    /// Appends a cast of an instruction, unless that has the type already.
    pub fn cast(&mut self, value: u16, element: Element) -> u16 {
        if self.0[usize::from(value)].element == element {
            return value;
        }
        self.push(Operation::Apply(Function::Cast, [value, 0, 0]), element)
    }

    /// The result's type.
    pub fn element(&self) -> Element {
        self.0.last().expect("an expression has a result").element
    }
}
