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

mod base;
#[cfg(feature = "eager")]
mod buckets;
mod buffer;
mod cache;
#[cfg(feature = "eager")]
mod callbacks;
#[cfg(feature = "eager")]
mod channel;
mod compile;
mod counter;
mod device;
mod dtype;
mod event;
mod flags;
#[cfg(feature = "redis")]
mod group;
mod log;
#[cfg(feature = "eager")]
mod model;
#[cfg(feature = "eager")]
mod op;
#[cfg(feature = "eager")]
mod operand;
mod platform;
mod profile;
mod queue;
#[cfg(feature = "eager")]
mod registration;
#[cfg(feature = "eager")]
mod scope;
mod stream;
#[cfg(feature = "eager")]
mod tape;
#[cfg(feature = "eager")]
mod tensor;
mod tune;
mod workers;
