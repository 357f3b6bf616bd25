//! Operators as data. Each has a shape rule, a decomposition into primitives and a gradient rule. Nothing runs here.
//!
//! [`Op::new`] finds a type's row in `table/`, or a [`Custom`] type in the registry. [`Op::lower`] calls the row's
//! decomposition, which builds a graph of [`Primitive`]s from symbolic tensors, and returns that graph as a
//! [`Lowered`]. [`Op::backward`] differentiates the same graph in reverse mode.

mod attributes;
mod autodiff;
mod backward_cache;
mod context;
mod custom;
mod description;
#[cfg(feature = "faults")]
pub mod fuzz;
mod graph;
mod math;
mod movement;
mod number;
mod onnx_names;
mod op;
mod op_def;
mod ordering;
mod panels;
mod policy;
mod primitive;
mod products;
mod promotion;
mod registry;
mod schema;
mod search;
mod signature;
mod table;
#[cfg(test)]
mod tests;
mod type_constraint;
mod vjp;

pub use custom::{Custom, CustomArgs, CustomGradient};
pub use description::{Description, OpInput, Shape};
pub use number::{Number, element};
pub(crate) use op::SearchSteps;
pub use op::{Backward, Op};
pub use policy::{Policy, decomposed, forget_decomposed, record_decomposed};
pub use primitive::{Lowered, Node, Primitive, SliceSpec, ValueId};
pub use registry::{Registration, list, register};
pub use schema::{AttributeKind, AttributeSchema, Parameter, Schema};
pub use search::{Found, SearchOperand};
pub use table::families;
