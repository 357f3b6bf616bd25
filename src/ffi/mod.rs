//! The C interface. Each export checks its arguments, calls one safe function and writes its outputs.
//!
//! Doc comments on exports become `stoker.h`, so they address the C reader.
//!
//! Every export has the same safety contract, which `docs/conventions.md` states for users: a pointer is NULL, or valid
//! for its declared type and count until the call returns. The helpers in `arguments` turn NULL and misalignment into
//! errors, and each `SAFETY` comment says what the contract guarantees of the pointers used there.

#![allow(unsafe_code, clippy::missing_safety_doc)]

#[cfg(feature = "eager")]
mod active_calls;
mod arguments;
mod boundary;
mod handles;
mod hold;
mod limits;

pub mod base;
#[cfg(feature = "eager")]
pub mod buckets;
pub mod buffer;
pub mod cache;
#[cfg(feature = "eager")]
pub mod callbacks;
#[cfg(feature = "eager")]
pub mod channel;
pub mod compile;
pub mod counter;
pub mod device;
pub mod dtype;
pub mod event;
pub mod flags;
#[cfg(feature = "redis")]
pub mod group;
pub mod log;
#[cfg(feature = "eager")]
pub mod op;
pub mod platform;
pub mod profile;
pub mod queue;
#[cfg(feature = "eager")]
pub mod registration;
#[cfg(feature = "eager")]
pub mod scope;
pub mod stream;
#[cfg(feature = "eager")]
pub mod tape;
#[cfg(feature = "eager")]
pub mod tensor;
pub mod tune;
pub mod workers;
