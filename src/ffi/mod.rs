//! The C interface. Each export checks its arguments, calls one safe function and writes its outputs.
//!
//! Doc comments here become `stoker.h`, so they address the C reader. What makes a call safe is stated once, in
//! `docs/conventions.md`: pointers are NULL or valid for what they are declared to point at.

#![allow(unsafe_code, clippy::missing_safety_doc)]

mod arguments;
#[cfg(feature = "eager")]
mod gate;
mod guard;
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
pub mod watch;
