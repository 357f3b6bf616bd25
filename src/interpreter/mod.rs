//! The eager interpreter: operators, tensors and gradients, on the CPU and on accelerators.
//!
//! A module uses only those declared before it. All of them use the crate in `kernels/`, which describes a kernel and
//! runs it on the CPU.

pub mod codegen;

pub mod accelerator;

pub mod ops;

pub mod eager;
