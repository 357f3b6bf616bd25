//! The interpreter: operators that return at once, on tensors that never change.
//!
//! ```
//! use stoker::array::Array;
//! use stoker::internal::device::{Device, DeviceName, Wait};
//! use stoker::internal::dtype::Dtype;
//! use stoker::internal::eager::{Channel, Options};
//! use stoker::internal::ops::Op;
//!
//! let channel = Channel::new(&Device::open(&DeviceName::parse(Some("cpu"))?)?, Options::default())?;
//! let x = channel.put(Array::new(&[1, 2, 3], Dtype::Uint8, &[3]))?;
//! let doubled = channel.apply(&Op::new("Add", None)?, &[&x, &x])?;
//! assert_eq!(doubled.on_host()?.value(&Wait::forever())?.data(), [2, 4, 6]);
//! # Ok::<(), stoker::Error>(())
//! ```
//!
//! `apply` finds the *plan* for an operator and its inputs' layouts, and makes a *call* of it: a list of *tasks*, each
//! of which runs one kernel. Calls get tickets in order, and a tensor is ready once its call's ticket is done.
//! Whoever has the channel's *turn* runs calls: usually the worker, and sometimes a thread that would only be waiting.

#![allow(unsafe_code)]

mod action;
mod apply;
mod buckets;
mod channel;
mod checkpoint;
mod dlpack;
mod failure;
mod fusion;
mod intake;
mod layout;
mod lineage;
mod memo;
mod plan;
mod planner;
mod random;
mod recording;
mod runner;
mod sanity;
mod schedule;
mod scope;
mod settings;
mod shortcut;
mod site;
mod storage;
mod tape;
mod task;
mod team;
mod tensor;
mod unregistered;

pub use buckets::{Buckets, Limits};
pub use channel::{Channel, Options};
pub use intake::Conversion;
pub use scope::{Reach, Scope};
pub use tape::Tape;
pub use tensor::Tensor;
pub use unregistered::drop_unregistered_plans;
