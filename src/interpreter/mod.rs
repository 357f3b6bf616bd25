//! The eager interpreter: operators, tensors and gradients, on the CPU and on accelerators.
//!
//! A module uses only those declared before it. All of them use the crate in `kernels/`, which describes a kernel and
//! runs it on the CPU. `eager/apply.rs` lists the steps by which an operator reaches its kernel.

pub mod codegen;

pub mod accelerator;

pub mod ops;

mod planning;

pub mod eager;

pub mod format;

pub mod operand;

pub mod invoke;

pub mod indexing;

mod weight_file;

pub mod checkpoint;

pub mod scope;

pub mod buckets;

pub mod model;
