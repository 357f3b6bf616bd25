//! Stoker keeps an accelerator fed with batches, kernels and operators.
//!
//! The C interface in `stoker.h` is a thin layer over the modules here, which Rust programs can use directly.
//! A module uses only those declared before it.

pub mod abi;

pub mod error;

#[doc(hidden)]
pub mod sys;

pub mod flags;

pub mod log;

pub mod profile;

pub mod platform;

pub mod dtype;

#[cfg(feature = "redis")]
#[doc(hidden)]
pub mod redis;

pub mod cache;

pub mod array;

pub mod device;

pub mod queue;

pub mod compile;

pub mod tune;

#[cfg(feature = "eager")]
pub mod interpreter;

#[cfg(feature = "redis")]
pub mod group;

#[doc(hidden)]
pub mod ffi;

pub use error::{Error, Result, Status};
