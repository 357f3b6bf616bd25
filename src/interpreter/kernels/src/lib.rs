//! One description of a [`Kernel`], which the CPU runs and from which a device's source is generated.
//!
//! It is a crate of its own so that it is optimised in every profile, and compiled again only when it changes. It makes
//! no system call: its caller provides the memory and the threads.

pub mod cpu;
mod element;
mod expression;
mod fused;
mod kernel;
mod view;

pub use element::{Element, Scalar};
pub use expression::{Expression, Function, Instruction, Operation};
pub use fused::{
    Attention, AxisOrder, Cell, Convolution, Float, Fused, FusedWork, KernelQuery, Layouts, Optimizer, RowFunction,
    Strided, WindowAxis,
};
pub use kernel::{Combine, Kernel, Lines, MatMul, Operand, Reduction, Region, Work};
pub use view::{Axis, View};
