//! Generated kernels against the CPU's, on OpenCL and on the stand-in CUDA driver.

#![cfg(all(feature = "eager", feature = "faults"))]
#![allow(unsafe_code)]

mod elementwise;
mod lines;
mod matmul;
mod movement;
mod random;
mod rig;
