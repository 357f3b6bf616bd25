//! Operators, as data: each has a shape rule, a decomposition into primitives and a gradient rule. Nothing runs here.

mod attributes;
mod backward;
mod custom;
mod derivative;
mod description;
#[cfg(feature = "faults")]
#[doc(hidden)]
pub mod exercise;
mod graph;
mod movement;
mod number;
mod op;
mod operator;
mod policy;
mod primitive;
mod product;
mod promotion;
mod registry;
mod site;
mod table;
mod term;
#[cfg(test)]
mod tests;

pub use backward::Backward;
pub use custom::{Custom, CustomArgs, CustomGradient};
pub use description::{Argument, Description, Shape};
#[doc(hidden)]
pub use number::element;
pub use op::Op;
#[doc(hidden)]
pub use policy::{Policy, decomposed, forget_decomposed, record_decomposed};
#[doc(hidden)]
pub use primitive::{Lowered, Node, Placement, Primitive, Value};
pub use registry::{Registration, list, register};
