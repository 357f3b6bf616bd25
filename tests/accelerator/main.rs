//! Generated kernels against the CPU's, on OpenCL and on the stand-in CUDA driver.

#![cfg(all(feature = "eager", feature = "faults"))]
#![allow(unsafe_code)]

mod chance;
mod elementwise;
mod lines;
mod movement;
mod products;
mod rig;
