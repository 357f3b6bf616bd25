//! Operators, as data: each has a shape rule, a decomposition into primitives and a gradient rule. Nothing runs here.

mod custom;
mod description;
mod primitive;

pub use custom::{Call, Custom, CustomGradient};
pub use description::{Argument, Description, Shape};
pub use primitive::{Lowered, Node, Placement, Primitive, Value};
