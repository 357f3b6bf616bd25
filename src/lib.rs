//! Stoker keeps an accelerator fed with batches, kernels and operators.
//!
//! The library's interface is the C header, `stoker.h`. The Rust API is a small part of it: a [`queue`] of batches
//! between threads, and a [`cache`] of computed values. `examples/feed_crate.rs` uses both.

// A build without some of the default features leaves the code that only those features call.
#![cfg_attr(not(all(feature = "cli", feature = "eager", feature = "redis")), allow(dead_code, unused_imports))]

// Each module uses only those declared before it, which tests/layers.rs checks.

mod abi;

mod error;

mod sys;

mod flags;

mod log;

mod profile;

mod platform;

mod dtype;

#[cfg(feature = "redis")]
mod redis;

pub mod cache;

pub mod array;

mod device;

pub mod queue;

mod compile;

mod tune;

#[cfg(feature = "eager")]
mod interpreter;

#[cfg(feature = "redis")]
mod group;

mod ffi;

#[cfg(any(feature = "cli", feature = "faults"))]
#[doc(hidden)]
pub mod internal;

pub use error::{Error, Result, Status};
